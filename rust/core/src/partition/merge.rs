//! GE's method: grow clusters along edges, in one visit to each node.
//!
//! No second path can pass a node that is yet to be visited, so the graph of clusters holds only
//! the visited ones. Most nodes join a cluster at once, and are never a cluster of their own.

use std::mem::take;

use super::detours::Detours;
use super::task::{Cap, Task};
use crate::cluster::{Quotient, Set};
use crate::dag::gather;
use crate::prefetch::{AHEAD, prefetch};
use crate::rows::Rows;
use crate::{NONE, Result};

/// A node with this many parents to join is wide.
const WIDE: usize = 8;
/// Searches that take more than this have begun to walk long paths.
const STEPS_PER_NODE: usize = 2;

/// Each node joins its parents' clusters of its colour, those with the fewest successors first,
/// unless a second path or the cap forbids it.
pub(super) fn merge(task: &Task) -> Result<Vec<u32>> {
    let mut growth = Growth {
        task,
        cap: task.cap.unwrap_or(Cap::NONE),
        children: task.graph.children(task.cancel)?,
        quotient: Quotient::with_capacity(task.len()),
        clusters: Vec::with_capacity(task.len()),
        inputs: vec![Set::default(); task.len()],
        next_feeder: Vec::with_capacity(task.len()),
        candidates: Vec::new(),
        detours: None,
    };
    let mut homes = Vec::with_capacity(task.len());
    for node in 0..task.len() as u32 {
        task.cancel.poll(node as usize)?;
        prefetch(&growth.inputs, node as usize + AHEAD);
        for child in growth.children.four_from(node as usize + AHEAD) {
            prefetch(&growth.inputs, child as usize);
        }
        let allowed = task.len() / 8 + STEPS_PER_NODE * node as usize;
        if growth.quotient.steps() > allowed && growth.detours.is_none() {
            growth.detours = Some(Detours::new(task)?);
        }
        let home = growth.visit(node)?;
        growth.feed(node, home);
        homes.push(home);
    }
    gather(&growth.quotient.labels(task.cancel)?, &homes, task.cancel)
}

#[derive(Clone, Copy)]
struct Cluster {
    load: u64,
    color: u32,
    /// The lowest member.
    first: u32,
    /// The number of unvisited nodes that it has an edge to.
    waiting: u32,
    /// The start of a list that holds at least the members with such an edge.
    feeder: u32,
}

struct Growth<'a> {
    task: &'a Task<'a>,
    cap: Cap<'a>,
    children: &'a Rows,
    quotient: Quotient,
    /// Numbered as in `quotient`.
    clusters: Vec<Cluster>,
    /// For each unvisited node, the clusters that have an edge to it.
    inputs: Vec<Set>,
    next_feeder: Vec<u32>,
    /// Each cluster that the node may join, after its key: its successors, then its lowest member.
    candidates: Vec<(u64, u32)>,
    detours: Option<Detours>,
}

impl Growth<'_> {
    /// Returns the cluster that the node ends up in.
    #[inline]
    fn visit(&mut self, node: u32) -> Result<u32> {
        let parents = &mut self.inputs[node as usize];
        let (color, weight) = (self.task.color(node), self.cap.weight(node));
        self.candidates.clear();
        for &parent in parents.items() {
            let cluster = &mut self.clusters[parent as usize];
            cluster.waiting -= 1;
            if cluster.color == color {
                let successors = self.quotient.successors(parent).len() as u32 + cluster.waiting;
                let key = u64::from(successors) << 32 | u64::from(cluster.first);
                self.candidates.push((key, parent));
            }
        }
        self.candidates.sort_unstable_by_key(|candidate| candidate.0);
        let last = self.quotient.last(parents);
        let load = |root: u32| self.clusters[root as usize].load;
        // A parent with an edge to the last one has a second path to the node.
        let refused = |&(_, parent): &(u64, u32)| {
            self.cap.add(load(parent), weight).is_none()
                || parent != last && self.quotient.has_edge(parent, last)
        };
        let mut tried = self.candidates.iter().take_while(|candidate| refused(candidate)).count();
        // Two parents with no edge between them end up the same whichever is tried first, unless
        // the cap decides. Starting with the last saves making the node a cluster.
        if let [(_, earlier), (_, later)] = self.candidates[..]
            && parents.items().len() == 2
            && tried == 0
            && later == last
            && self.cap.add(load(earlier) + weight, load(later)).is_some()
        {
            self.candidates.swap(0, 1);
        }
        let bulk = (1 + parents.items().len() + self.children.row(node).len()) as u32;
        let mut home = last;
        if self.candidates.get(tried).is_some_and(|candidate| candidate.1 == last) {
            self.quotient.join(last, parents, bulk);
            self.clusters[last as usize].load += weight;
            tried += 1;
        } else {
            let parents = take(parents);
            let parents = self.without_own(parents, weight);
            home = self.quotient.add(parents, bulk);
            self.clusters.push(Cluster {
                load: weight,
                color,
                first: node,
                waiting: 0,
                feeder: NONE,
            });
        }
        for index in tried..self.candidates.len() {
            let parent = self.candidates[index].1;
            let [theirs, own] = [parent, home].map(|root| self.clusters[root as usize].load);
            let leads = |cluster: u32| {
                let proves =
                    |known: &Detours| known.leads(self.clusters[cluster as usize].first, node);
                self.detours.as_ref().is_some_and(proves)
            };
            if self.cap.add(theirs, own).is_some()
                && let Some(root) = self.quotient.merge(parent, home, leads, self.task.cancel)?
            {
                self.absorb(root, if root == home { parent } else { home }, node);
                home = root;
            }
        }
        Ok(home)
    }

    /// Parents that feed only this node come first, and nothing but the cap can refuse them. Where
    /// they are most of many, leaving their edges out costs less than removing each in its merge.
    #[inline]
    fn without_own(&self, parents: Set, weight: u64) -> Set {
        if self.candidates.len() < WIDE {
            return parents;
        }
        let own = &self.candidates[..self.candidates.partition_point(|&(key, _)| key >> 32 == 0)];
        let add = |load, &(_, parent): &(u64, u32)| {
            self.cap.add(load, self.clusters[parent as usize].load)
        };
        if 2 * own.len() < parents.items().len() || own.iter().try_fold(weight, add).is_none() {
            return parents;
        }
        let color = self.clusters[own[0].1 as usize].color;
        let mut others = Set::default();
        for &parent in parents.items() {
            let cluster = &self.clusters[parent as usize];
            if cluster.color != color
                || cluster.waiting > 0
                || !self.quotient.successors(parent).is_empty()
            {
                others.push(parent);
            }
        }
        others
    }

    /// Tells the children of a node that has just been visited which cluster it is in.
    #[inline]
    fn feed(&mut self, node: u32, home: u32) {
        let cluster = &mut self.clusters[home as usize];
        for &child in self.children.row(node) {
            cluster.waiting += u32::from(self.inputs[child as usize].insert(home));
        }
        self.next_feeder.push(cluster.feeder);
        cluster.feeder = node;
    }

    /// Follows a merge in `quotient`, made on the visit to `node`.
    fn absorb(&mut self, root: u32, absorbed: u32, node: u32) {
        let Cluster { load, first, waiting, feeder, .. } = self.clusters[absorbed as usize];
        let cluster = &mut self.clusters[root as usize];
        cluster.load += load;
        cluster.first = cluster.first.min(first);
        let mut feeder = if waiting == 0 { NONE } else { feeder };
        while feeder != NONE {
            let next = self.next_feeder[feeder as usize];
            let children = self.children.row(feeder);
            for &child in children.iter().rev().take_while(|&&child| child > node) {
                let inputs = &mut self.inputs[child as usize];
                if inputs.contains(absorbed) {
                    cluster.waiting += u32::from(inputs.rename(absorbed, root));
                }
            }
            if children.last().is_some_and(|&child| child > node) {
                self.next_feeder[feeder as usize] = cluster.feeder;
                cluster.feeder = feeder;
            }
            feeder = next;
        }
    }
}
