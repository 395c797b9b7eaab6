//! Choosing an engine for each node, so that the estimated time is least.
//!
//! The estimate is compute, plus transfers, plus one launch for each partition. Without launches
//! it is a sum of terms that a minimum cut can weigh: exactly for two engines, and one engine at a
//! time for more. Launches are brought into the cut through an order of the nodes, whose runs of
//! one engine bound the partitions from above. Local moves and, on small graphs, a complete search
//! finish the job. Only the real partitioner's count decides which answer is returned.

mod exact;
mod expand;
mod min_cut;
mod model;
mod search;
mod trees;

use model::Model;

use crate::parallel::join;
use crate::{Cancel, Result};

/// The most engines that a placement may choose from.
pub const MAX_ENGINES: usize = 64;

/// What moving a value between engines costs.
#[derive(Clone, Copy, Debug)]
pub enum Transfer<'a> {
    /// For each value: paid once for each other engine that reads it.
    PerReader(&'a [f64]),
    /// For each value, a row of engines: a value that moves at all pays for the link of its
    /// producer's engine, and for that of each other engine that reads it.
    PerLink(&'a [f64]),
}

/// A graph and its costs. No cost is negative, and only `compute` may be infinite.
#[derive(Clone, Copy, Debug)]
pub struct Costs<'a> {
    /// For each node, a row of engines. Infinite where the engine does not take the node.
    pub compute: &'a [f64],
    /// The node that makes each value, or [`NONE`](crate::NONE) for an input of the model.
    pub value_producer: &'a [u32],
    /// The value of each read.
    pub reader_value: &'a [u32],
    /// The node of each read, or [`NONE`](crate::NONE) for an output of the model.
    pub reader_node: &'a [u32],
    /// What moving each value costs.
    pub transfer: Transfer<'a>,
    /// For each engine, the cost of one partition.
    pub launch: &'a [f64],
    /// Nodes with the same number, other than [`NONE`](crate::NONE), share an engine.
    pub groups: Option<&'a [u32]>,
    /// The engine that has the model's inputs and wants its outputs. Without one they move freely.
    pub host: Option<u32>,
}

/// The answer of [`place_by_cost`].
#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    /// Each node's engine.
    pub engines: Vec<u32>,
    /// Its estimate, which is never above `start_cost`.
    pub cost: f64,
    /// The estimate of the placement that the search began with.
    pub start_cost: f64,
}

/// Estimates one placement. It is infinite where an engine does not take its node.
pub fn placement_cost(costs: &Costs, engines: &[u32], cancel: Cancel) -> Result<f64> {
    let model = Model::new(costs, cancel)?;
    model.cost(&model.by_unit(engines)?)
}

/// Improves on the placement `start`, within a budget of work that is linear in the graph.
///
/// ```
/// use passmgr_core::place::{Costs, Transfer, place_by_cost};
///
/// // Engine 1 is faster at the second node, but not by enough to pay for the transfer.
/// let costs = Costs {
///     compute: &[1.0, f64::INFINITY, 3.0, 2.0],
///     value_producer: &[0],
///     reader_value: &[0],
///     reader_node: &[1],
///     transfer: Transfer::PerReader(&[5.0]),
///     launch: &[0.0, 0.0],
///     groups: None,
///     host: None,
/// };
/// let placed = place_by_cost(&costs, &[0, 1], passmgr_core::Cancel::NEVER)?;
/// assert_eq!((placed.engines, placed.cost, placed.start_cost), (vec![0, 0], 4.0, 8.0));
/// # Ok::<(), passmgr_core::Error>(())
/// ```
pub fn place_by_cost(costs: &Costs, start: &[u32], cancel: Cancel) -> Result<Placed> {
    let model = Model::new(costs, cancel)?;
    let start = model.by_unit(start)?;
    model.expect_taken(&start)?;
    if model.dag.is_empty() {
        return Ok(Placed { engines: Vec::new(), cost: 0.0, start_cost: 0.0 });
    }
    let (candidates, start_cost) =
        join(cancel, model.size(), || search::candidates(&model, &start), || model.cost(&start))?;
    let mut best = Best { engines: start, cost: start_cost };
    candidates.iter().try_for_each(|engines| best.offer(&model, engines))?;
    exact::improve(&model, &mut best)?;
    Ok(Placed { engines: model.by_node(&best.engines), cost: best.cost, start_cost })
}

/// The cheapest placement of the units so far, by the real estimate.
struct Best {
    engines: Vec<u32>,
    cost: f64,
}

impl Best {
    fn offer(&mut self, model: &Model, engines: &[u32]) -> Result<()> {
        if engines != self.engines {
            let cost = model.cost(engines)?;
            if is_cheaper(cost, self.cost) {
                *self = Self { engines: engines.to_vec(), cost };
            }
        }
        Ok(())
    }
}

/// A gain that rounding could explain moves no node.
fn is_cheaper(cost: f64, than: f64) -> bool {
    cost < than * (1.0 - 1e-12)
}
