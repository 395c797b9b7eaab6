//! Merging nodes into clusters, one pair at a time, without ever making a cycle.

mod quotient;
mod set;

use std::borrow::Borrow;

pub(crate) use quotient::Quotient;
pub(crate) use set::Set;

use crate::budget::Budget;
use crate::dag::expect_pairs;
use crate::{Cancel, Dag, Error, Result};

/// The nodes of a graph, each alone at first. `D` is a [`Dag`], a reference to one or an `Arc`.
///
/// ```
/// use passmgr_core::{ClusterGraph, Dag, Error, Cancel};
///
/// let dag = Dag::new(3, &[0, 1, 0], &[1, 2, 2], Cancel::NEVER)?;
/// let mut clusters = ClusterGraph::new(&dag, Cancel::NEVER)?;
/// assert_eq!(clusters.second_path(2, 0, Cancel::NEVER)?, Some(vec![0, 1, 2]));
/// clusters.merge(1, 2, Cancel::NEVER)?;
/// assert_eq!(clusters.labels(Cancel::NEVER)?, [0, 1, 1]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ClusterGraph<D> {
    dag: D,
    quotient: Quotient,
    /// The members of each cluster form a ring.
    next_member: Vec<u32>,
}

impl<D: Borrow<Dag>> ClusterGraph<D> {
    /// Puts each node in a cluster of its own.
    pub fn new(dag: D, cancel: Cancel) -> Result<Self> {
        let quotient = Quotient::new(&dag.borrow().sorted, cancel)?;
        let next_member = (0..dag.borrow().len() as u32).collect();
        Ok(Self { dag, quotient, next_member })
    }

    /// A path between the clusters of `a` and `b`, in either direction, through a third.
    ///
    /// Each step follows an edge, or leads from where the path enters a cluster to where it leaves.
    pub fn second_path(&mut self, a: u32, b: u32, cancel: Cancel) -> Result<Option<Vec<u32>>> {
        let Some((a, b)) = self.roots(a, b)? else { return Ok(None) };
        let Some(clusters) = self.quotient.second_path(a, b, cancel)? else { return Ok(None) };
        let mut budget = Budget::new(usize::MAX, cancel);
        let mut path = Vec::new();
        for step in clusters.windows(2) {
            path.extend(self.edge_between(step[0], step[1], &mut budget, cancel)?);
        }
        path.dedup();
        Ok(Some(self.dag.borrow().nodes(path)))
    }

    /// Joins the clusters of `a` and `b`, or changes nothing and returns [`Error::SecondPath`].
    pub fn merge(&mut self, a: u32, b: u32, cancel: Cancel) -> Result<()> {
        let Some((first, second)) = self.roots(a, b)? else { return Ok(()) };
        if self.quotient.merge(first, second, |_| false, cancel)?.is_none() {
            return Err(Error::SecondPath(self.second_path(a, b, cancel)?.unwrap_or_default()));
        }
        self.next_member.swap(first as usize, second as usize);
        Ok(())
    }

    /// Each node's cluster, numbered from 0 in an order in which the clusters can run.
    pub fn labels(&self, cancel: Cancel) -> Result<Vec<u32>> {
        self.dag.borrow().by_node(self.quotient.labels(cancel)?, cancel)
    }

    /// `None` where both are in one cluster.
    fn roots(&self, a: u32, b: u32) -> Result<Option<(u32, u32)>> {
        let dag = self.dag.borrow();
        expect_pairs(dag.len(), &[a], &[b])?;
        let (a, b) = (self.quotient.find(dag.rank(a)), self.quotient.find(dag.rank(b)));
        Ok((a != b).then_some((a, b)))
    }

    /// Looks among the edges of the smaller cluster.
    fn edge_between(
        &self,
        from: u32,
        to: u32,
        budget: &mut Budget,
        cancel: Cancel,
    ) -> Result<[u32; 2]> {
        let graph = &self.dag.borrow().sorted;
        let forward = self.quotient.bulk(from) < self.quotient.bulk(to);
        let (mut member, wanted, edges) =
            if forward { (from, to, graph.children(cancel)?) } else { (to, from, &graph.parents) };
        loop {
            let row = edges.row(member);
            budget.spend(1 + row.len())?;
            if let Some(&other) = row.iter().find(|&&other| self.quotient.find(other) == wanted) {
                return Ok(if forward { [member, other] } else { [other, member] });
            }
            member = self.next_member[member as usize];
        }
    }
}
