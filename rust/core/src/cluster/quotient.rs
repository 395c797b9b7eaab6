//! The graph of clusters, kept acyclic and in topological order while they merge.
//!
//! A second path between two clusters can pass only clusters that lie between them in the order
//! (Pearce and Kelly). The search runs from both ends, an edge at a time, until the sides meet or
//! one runs dry. What that side found then steps out of the way, so a merge costs about as much as
//! its cheaper side, however many neighbours the other has.

use std::mem::take;

use super::set::Set;
use crate::order_list::OrderList;
use crate::prefetch::prefetch;
use crate::sorted::{Sorted, distinct};
use crate::{Cancel, NONE, Result};

const FORWARD: usize = 0;
const BACKWARD: usize = 1;
const EDGES_PER_TURN: usize = 8;

/// One end of a search.
#[derive(Clone, Debug, Default)]
struct Side {
    /// The clusters met, each with the index here of the one that it was met from.
    met: Vec<(u32, u32)>,
    /// The entry of `met` whose edges are being followed, and the next of those edges.
    open: usize,
    edge: usize,
}

impl Side {
    /// From the entry `index` back to the side's own end.
    fn trail(&self, index: usize) -> impl Iterator<Item = u32> {
        let back = |&index: &usize| (index > 0).then(|| self.met[index].1 as usize);
        std::iter::successors(Some(index), back).map(|index| self.met[index].0)
    }
}

enum Outcome {
    /// The open cluster of `side` has an edge to `cluster`, which the other side has met.
    Met { side: usize, cluster: u32 },
    /// This side has nowhere left to go, so there is no second path.
    Dry(usize),
}

/// Clusters are numbered as they are added. A merged one keeps one of its numbers, its root.
#[derive(Clone, Debug)]
pub(crate) struct Quotient {
    /// Each cluster's successors and predecessors.
    neighbours: Vec<[Set; 2]>,
    leader: Vec<u32>,
    /// The nodes and edge ends in each cluster. The smaller one is renamed in a merge.
    bulk: Vec<u32>,
    /// A cluster on the last second path found from each. Large neighbours are tried again and
    /// again, and the same path mostly still parts them.
    detour: Vec<u32>,
    list: OrderList,
    sides: [Side; 2],
    /// 0 for a cluster that no side has met, or 1 plus the side.
    owner: Vec<u8>,
    moved: Vec<u32>,
    steps: usize,
}

impl Quotient {
    /// A graph without clusters.
    pub fn with_capacity(clusters: usize) -> Self {
        Self {
            neighbours: Vec::with_capacity(clusters),
            leader: Vec::with_capacity(clusters),
            bulk: Vec::with_capacity(clusters),
            detour: Vec::with_capacity(clusters),
            list: OrderList::with_capacity(clusters),
            sides: Default::default(),
            owner: Vec::with_capacity(clusters),
            moved: Vec::new(),
            steps: 0,
        }
    }

    /// Each node in a cluster of its own, numbered by its rank.
    pub fn new(graph: &Sorted, cancel: Cancel) -> Result<Self> {
        let mut quotient = Self::with_capacity(graph.len());
        let mut sorted = Vec::new();
        for (rank, row) in graph.parents.iter().enumerate() {
            cancel.poll(rank)?;
            row.clone_into(&mut sorted);
            sorted.sort_unstable();
            let mut parents = Set::default();
            for parent in distinct(&sorted) {
                parents.push(parent);
                quotient.bulk[parent as usize] += 1;
            }
            quotient.add(parents, 1 + row.len() as u32);
        }
        Ok(quotient)
    }

    /// Makes a new node, with an edge from each of `parents`, a cluster, and returns its number.
    #[inline]
    pub fn add(&mut self, parents: Set, bulk: u32) -> u32 {
        let root = self.leader.len() as u32;
        for &parent in parents.items() {
            self.neighbours[parent as usize][FORWARD].push(root);
        }
        self.neighbours.push([Set::default(), parents]);
        self.leader.push(root);
        self.bulk.push(bulk);
        self.detour.push(root);
        self.owner.push(0);
        self.list.push();
        root
    }

    /// Puts such a node straight into the [`last`](Self::last) of its parents. No path leads from
    /// there to the others, so this needs no search, and the order stays valid.
    #[inline]
    pub fn join(&mut self, last: u32, parents: &Set, bulk: u32) {
        self.bulk[last as usize] += bulk;
        for &parent in parents.items() {
            if parent != last && !self.has_edge(parent, last) {
                self.neighbours[parent as usize][FORWARD].push(last);
                self.neighbours[last as usize][BACKWARD].push(parent);
            }
        }
    }

    /// The one of `roots` that comes last in the order, or `NONE` if there are none.
    #[inline]
    pub fn last(&self, roots: &Set) -> u32 {
        roots.items().iter().copied().max_by_key(|&root| self.list.position(root)).unwrap_or(NONE)
    }

    #[inline]
    pub fn has_edge(&self, from: u32, to: u32) -> bool {
        match &self.neighbours[from as usize][FORWARD] {
            few @ Set::Few { .. } => few.contains(to),
            Set::Many(_) => self.neighbours[to as usize][BACKWARD].contains(from),
        }
    }

    /// The root of the cluster that holds `rank`.
    pub fn find(&self, mut rank: u32) -> u32 {
        while self.leader[rank as usize] != rank {
            rank = self.leader[rank as usize];
        }
        rank
    }

    pub fn successors(&self, root: u32) -> &[u32] {
        self.neighbours[root as usize][FORWARD].items()
    }

    fn predecessors(&self, root: u32) -> &[u32] {
        self.neighbours[root as usize][BACKWARD].items()
    }

    /// Asks for the memory that merging `root` will touch.
    #[inline(always)]
    fn prefetch_around(&self, root: u32) {
        let Some([successors, predecessors]) = self.neighbours.get(root as usize) else { return };
        let sets = self.neighbours.as_flattened();
        for other in successors.first_few() {
            prefetch(sets, (other as usize).wrapping_mul(2) + BACKWARD);
        }
        for other in predecessors.first_few() {
            prefetch(sets, (other as usize).wrapping_mul(2) + FORWARD);
        }
    }

    /// The turns that all searches for second paths have taken.
    pub fn steps(&self) -> usize {
        self.steps
    }

    pub fn bulk(&self, root: u32) -> u32 {
        self.bulk[root as usize]
    }

    /// For each cluster ever added, the one that now holds it, numbered in an order in which the clusters can run.
    pub fn labels(&self, cancel: Cancel) -> Result<Vec<u32>> {
        let mut labels = vec![0; self.leader.len()];
        for (root, label) in self.list.iter().zip(0..) {
            cancel.poll(label as usize)?;
            labels[root as usize] = label;
        }
        for (rank, &leader) in self.leader.iter().enumerate() {
            cancel.poll(rank)?;
            // Most nodes are within two steps of their root, and taking those needs no branch.
            labels[rank] = labels[self.find(self.leader[leader as usize]) as usize];
        }
        Ok(labels)
    }

    /// The roots on a path between two distinct clusters through a third, ends included.
    pub fn second_path(&mut self, a: u32, b: u32, cancel: Cancel) -> Result<Option<Vec<u32>>> {
        let Outcome::Met { side, cluster } = self.search(self.in_order(a, b), |_| false, cancel)?
        else {
            return Ok(None);
        };
        let (near, far) = (&self.sides[side], &self.sides[1 - side]);
        let meeting = far.met.iter().position(|met| met.0 == cluster).unwrap_or(0);
        let mut path: Vec<u32> = near.trail(near.open).collect();
        path.reverse();
        path.extend(far.trail(meeting));
        if side == BACKWARD {
            path.reverse();
        }
        Ok(Some(path))
    }

    /// Joins two distinct clusters and returns the new root, unless there is a second path.
    ///
    /// `leads` may tell of some clusters that they reach the later of the two.
    pub fn merge(
        &mut self,
        a: u32,
        b: u32,
        leads: impl Fn(u32) -> bool,
        cancel: Cancel,
    ) -> Result<Option<u32>> {
        let (root, absorbed) = if self.bulk(a) >= self.bulk(b) { (a, b) } else { (b, a) };
        let ends = self.in_order(a, b);
        let detour = &self.neighbours[self.detour[ends[0] as usize] as usize];
        if detour[FORWARD].contains(ends[1]) && detour[BACKWARD].contains(ends[0]) {
            return Ok(None);
        }
        self.prefetch_around(absorbed);
        let side = match self.search(ends, leads, cancel)? {
            Outcome::Dry(side) => side,
            Outcome::Met { side, cluster } => {
                let Side { met, open, .. } = &self.sides[side];
                self.detour[ends[0] as usize] = if *open > 0 { met[*open].0 } else { cluster };
                return Ok(None);
            }
        };
        self.reorder(ends, side, root);
        self.absorb(root, absorbed);
        Ok(Some(root))
    }

    fn in_order(&self, a: u32, b: u32) -> [u32; 2] {
        if self.list.position(a) < self.list.position(b) { [a, b] } else { [b, a] }
    }

    #[inline(always)]
    fn search(
        &mut self,
        ends: [u32; 2],
        leads: impl Fn(u32) -> bool,
        cancel: Cancel,
    ) -> Result<Outcome> {
        for (side, end) in self.sides.iter_mut().zip(ends) {
            side.met.drain(..).for_each(|(cluster, _)| self.owner[cluster as usize] = 0);
            side.met.push((end, 0));
            (side.open, side.edge) = (0, 0);
        }
        let between = self.list.position(ends[0]) + 1..self.list.position(ends[1]);
        // The side with fewer edges may well finish within its first turn.
        let mut turn =
            usize::from(self.predecessors(ends[1]).len() <= self.successors(ends[0]).len());
        loop {
            self.steps = self.steps.wrapping_add(1);
            cancel.poll(self.steps)?;
            let side = &mut self.sides[turn];
            for _ in 0..EDGES_PER_TURN {
                let Some(&(open, _)) = side.met.get(side.open) else {
                    return Ok(Outcome::Dry(turn));
                };
                let Some(&cluster) = self.neighbours[open as usize][turn].items().get(side.edge)
                else {
                    (side.open, side.edge) = (side.open + 1, 0);
                    continue;
                };
                side.edge += 1;
                if !between.contains(&self.list.position(cluster)) {
                    continue;
                }
                let owner = usize::from(self.owner[cluster as usize]);
                if owner == 2 - turn {
                    return Ok(Outcome::Met { side: turn, cluster });
                } else if owner == 0 {
                    self.owner[cluster as usize] = 1 + turn as u8;
                    side.met.push((cluster, side.open as u32));
                    if self.neighbours[cluster as usize][turn].contains(ends[1 - turn])
                        || turn == FORWARD && leads(cluster)
                    {
                        side.open = side.met.len() - 1;
                        return Ok(Outcome::Met { side: turn, cluster: ends[1 - turn] });
                    }
                }
            }
            turn = 1 - turn;
        }
    }

    /// Puts `root` at the end that the dry side was heading for, and what it met beyond that.
    fn reorder(&mut self, ends: [u32; 2], dry: usize, root: u32) {
        self.list.remove(ends[dry]);
        if root == ends[dry] {
            self.list.replace(ends[1 - dry], root);
        }
        if self.sides[dry].met.len() == 1 {
            return;
        }
        self.moved.clear();
        self.moved.extend(self.sides[dry].met[1..].iter().map(|met| met.0));
        self.moved.sort_unstable_by_key(|&cluster| self.list.position(cluster));
        self.moved.iter().for_each(|&cluster| self.list.remove(cluster));
        let anchor = if dry == FORWARD { root } else { self.list.previous(root) };
        self.list.insert_after(anchor, &self.moved);
    }

    fn absorb(&mut self, root: u32, absorbed: u32) {
        self.leader[absorbed as usize] = root;
        self.bulk[root as usize] += self.bulk[absorbed as usize];
        for way in [FORWARD, BACKWARD] {
            let set = take(&mut self.neighbours[absorbed as usize][way]);
            for &other in set.items() {
                let back = &mut self.neighbours[other as usize][1 - way];
                if other == root {
                    back.remove(absorbed);
                } else if back.rename(absorbed, root) {
                    self.neighbours[root as usize][way].push(other);
                }
            }
        }
    }
}
