//! A quick proof that one node reaches another. A search for a second path would otherwise walk all
//! of a long path, for each edge that skips it.
//!
//! The paths are those of a forest, in which each node hangs on its deepest parent.

use super::task::Task;
use crate::{NONE, Result};

#[derive(Clone, Copy)]
struct Place {
    depth: u32,
    /// The subtree has the numbers `first..first + size`.
    first: u32,
    size: u32,
    /// The node with the largest subtree that this one reaches in the graph.
    trunk: u32,
}

pub(super) struct Detours(Vec<Place>);

impl Detours {
    pub fn new(task: &Task) -> Result<Self> {
        let (parents, ranks) = (&task.graph.parents, 0..task.len());
        let (mut places, mut hangs_on) = (Vec::<Place>::new(), Vec::new());
        for (row, node) in parents.iter().zip(0..) {
            task.cancel.poll(node as usize)?;
            let below = row.iter().map(|&parent| (places[parent as usize].depth + 1, parent));
            let (depth, parent) = below.max().unwrap_or((0, NONE));
            places.push(Place { depth, first: 0, size: 1, trunk: node });
            hangs_on.push(parent);
        }
        for node in ranks.clone().rev() {
            task.cancel.poll(node)?;
            let Place { size, trunk, .. } = places[node];
            let own_is_best = trunk as usize == node || size > places[trunk as usize].size;
            let trunk = if own_is_best { node as u32 } else { trunk };
            places[node].trunk = trunk;
            if let Some(parent) = places.get_mut(hangs_on[node] as usize) {
                // For now, counted from the parent's own number.
                let first = parent.size;
                parent.size += size;
                places[node].first = first;
            }
            for &parent in parents.row(node as u32) {
                let known = places[parent as usize].trunk;
                if known == parent || places[trunk as usize].size > places[known as usize].size {
                    places[parent as usize].trunk = trunk;
                }
            }
        }
        let mut free = 0;
        for node in ranks {
            task.cancel.poll(node)?;
            if let Some(parent) = places.get(hangs_on[node] as usize) {
                places[node].first += parent.first;
            } else {
                places[node].first = free;
                free += places[node].size;
            }
        }
        Ok(Self(places))
    }

    /// If true, there is a path from `from` to `to`. If false, there still may be.
    #[inline]
    pub fn leads(&self, from: u32, to: u32) -> bool {
        let end = self.0[to as usize];
        [from, self.0[from as usize].trunk].into_iter().any(|start| {
            let Place { first, size, .. } = self.0[start as usize];
            (first..first + size).contains(&end.first)
        })
    }
}
