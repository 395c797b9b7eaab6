//! Cutting a coloured graph into partitions that can run in order.
//!
//! The problem is first made plain: nodes become ranks, colours become small numbers, and nodes
//! that must stay together become one unit. The strategies see only that [`Task`].

mod alternate;
mod beam;
mod bound;
mod capped;
mod compact;
mod detours;
mod fewest;
mod greedy;
mod liveness;
mod merge;
mod slots;
mod stable;
mod subsets;
mod task;
mod units;
mod witness;

use liveness::Values;
use task::{Cap, Palette, Task};
use units::Units;
pub use witness::most_runs;

use crate::dag::gather;
use crate::error::expect_per_node;
use crate::parallel::join;
use crate::sorted::Sorted;
use crate::{Cancel, Conflict, Dag, Error, Result, check_partition};

/// What to cut. Each array has one entry for each node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Problem<'a> {
    /// Only nodes of one colour may share a partition.
    pub colors: &'a [u32],
    /// What counts toward `max_weight`; 1 for each node by default.
    pub weights: Option<&'a [u64]>,
    /// The most that one partition may weigh.
    pub max_weight: Option<u64>,
    /// Nodes with the same number, other than [`NONE`](crate::NONE), stay together.
    pub groups: Option<&'a [u32]>,
    /// The size of each node's result; 1 by default.
    pub sizes: Option<&'a [u64]>,
}

impl<'a> Problem<'a> {
    /// A problem with no limits.
    pub fn new(colors: &'a [u32]) -> Self {
        Self { colors, ..Self::default() }
    }

    pub(crate) fn expect_fit(&self, dag: &Dag) -> Result<()> {
        let nodes = dag.len();
        expect_per_node("colors", self.colors.len(), nodes)?;
        expect_per_node("weights", self.weights.map_or(nodes, <[_]>::len), nodes)?;
        expect_per_node("groups", self.groups.map_or(nodes, <[_]>::len), nodes)?;
        expect_per_node("sizes", self.sizes.map_or(nodes, <[_]>::len), nodes)
    }
}

/// How to cut.
#[derive(Clone, Copy, Debug)]
pub enum Strategy<'a> {
    /// The minimum for two colours, and the result of a bounded search otherwise.
    Fewest,
    /// GE's method, visiting the nodes in the given order, or else the stable one.
    Merge(Option<&'a [u32]>),
    /// Runs of one colour in the given order, or else the stable one.
    Stable(Option<&'a [u32]>),
}

/// A checked answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partitioning {
    /// Each node's partition. The numbers are a valid run order.
    pub labels: Vec<u32>,
    /// The number of partitions.
    pub count: u32,
    /// No valid answer has fewer partitions.
    pub lower_bound: u32,
}

/// Cuts the graph, and has [`check_partition`] prove the answer.
///
/// Fails with [`Error::Limit`] exactly where no answer meets the groups and the cap.
///
/// ```
/// use passmgr_core::{Dag, Problem, Cancel, Strategy, partition};
///
/// let diamond = Dag::new(4, &[0, 0, 1, 2], &[1, 2, 3, 3], Cancel::NEVER)?;
/// let found = partition(&diamond, &Problem::new(&[0, 1, 0, 0]), Strategy::Fewest, Cancel::NEVER)?;
/// assert_eq!((found.count, found.lower_bound), (3, 3));
/// # Ok::<(), passmgr_core::Error>(())
/// ```
pub fn partition(
    dag: &Dag,
    problem: &Problem,
    strategy: Strategy,
    cancel: Cancel,
) -> Result<Partitioning> {
    problem.expect_fit(dag)?;
    let (labels, lower_bound) = match strategy {
        _ if dag.is_empty() => (Vec::new(), 0),
        Strategy::Merge(Some(order)) | Strategy::Stable(Some(order)) => {
            solve(&dag.reordered(order, cancel)?, problem, strategy, cancel)?
        }
        _ => solve(dag, problem, strategy, cancel)?,
    };
    let count = check_partition(dag, problem, &labels, cancel)?;
    Ok(Partitioning { labels, count, lower_bound })
}

/// Cuts a graph in two colours with every node as late as possible, as torch.fx does.
///
/// The `chosen` nodes get the fewest partitions that they can. Returns checked labels.
///
/// ```
/// use passmgr_core::{Dag, Cancel, partition_late};
///
/// let dag = Dag::new(4, &[1, 2], &[2, 3], Cancel::NEVER)?;
/// assert_eq!(partition_late(&dag, &[true, true, false, true], Cancel::NEVER)?, [2, 0, 1, 2]);
/// # Ok::<(), passmgr_core::Error>(())
/// ```
pub fn partition_late(dag: &Dag, chosen: &[bool], cancel: Cancel) -> Result<Vec<u32>> {
    expect_per_node("chosen", chosen.len(), dag.len())?;
    let colors: Vec<u32> = chosen.iter().map(|&chosen| u32::from(chosen)).collect();
    // More slots than any path needs, of which the last is even, and so for the other nodes.
    let slots = 2 * dag.len() as u32 + 1;
    let mut labels =
        alternate::latest(&dag.sorted, &dag.by_rank(&colors, cancel)?, 0, slots, cancel)?;
    slots::close_gaps(&mut labels);
    let labels = dag.by_node(labels, cancel)?;
    check_partition(dag, &Problem::new(&colors), &labels, cancel)?;
    Ok(labels)
}

/// Valid labels by rank for a graph that is not empty, without any search: the fewest for two
/// colours, and a first answer for more.
pub(crate) fn quick_labels(graph: &Sorted, colors: &[u32], cancel: Cancel) -> Result<Vec<u32>> {
    let palette = Palette::new(colors.into(), cancel)?;
    let task = Task { graph, colors: &palette.colors, palette: palette.len, cap: None, cancel };
    if palette.len > 2 {
        return greedy::waves(&task, &bound::Runs::new(&task)?);
    }
    let earliest = alternate::Earliest::new(&task)?;
    Ok(earliest.labels(earliest.firsts().next().unwrap_or(0)))
}

/// For one or two colours, the `price` of the default strategy's partitions, unless it matters
/// which colour goes first. `price` gets labels by rank, and may only count those of each colour.
pub(crate) fn price_of_fewest(
    graph: &Sorted,
    colors: &[u32],
    price: impl Fn(&[u32]) -> f64,
    cancel: Cancel,
) -> Result<Option<f64>> {
    let palette = Palette::new(colors.into(), cancel)?;
    if palette.len > 2 {
        return Ok(None);
    }
    let task = Task { graph, colors: &palette.colors, palette: palette.len, cap: None, cancel };
    let earliest = alternate::Earliest::new(&task)?;
    let mut prices = earliest.firsts().map(|first| price(&earliest.labels(first)));
    Ok(prices.next().filter(|&first| prices.all(|other| other == first)))
}

/// Returns labels by node, and a lower bound.
fn solve(
    dag: &Dag,
    problem: &Problem,
    strategy: Strategy,
    cancel: Cancel,
) -> Result<(Vec<u32>, u32)> {
    let palette = Palette::new(dag.by_rank(problem.colors, cancel)?, cancel)?;
    let weights = problem.weights.map(|weights| dag.by_rank(weights, cancel)).transpose()?;
    let sizes = problem
        .sizes
        .map(|sizes| dag.by_rank(sizes, cancel).map(|sizes| liveness::scaled(&sizes)))
        .transpose()?;
    let cap = problem.max_weight.map(|limit| Cap { weights: weights.as_deref(), limit });
    let nodes =
        Task { graph: &dag.sorted, colors: &palette.colors, palette: palette.len, cap, cancel };
    if let Some(cap) = cap
        && let Some(heavy) = (0..dag.len() as u32).find(|&rank| cap.weight(rank) > cap.limit)
    {
        let conflict = Conflict::Weight(cap.weight(heavy).into());
        return Err(Error::Limit { conflict, nodes: vec![dag.node(heavy)], path: Vec::new() });
    }
    let units = match problem.groups {
        Some(groups) => Units::new(dag, &nodes, &dag.by_rank(groups, cancel)?)?,
        None => None,
    };
    let task = units.as_ref().map_or(nodes, |units| units.task(&nodes));
    let unit_of = units.as_ref().map(|units| &units.of_rank[..]);
    let bound = || bound::lower_bound(&task);
    let (labels, lower_bound) = match strategy {
        Strategy::Fewest => {
            fewest::fewest(&task, &Values { graph: &dag.sorted, sizes: sizes.as_deref(), unit_of })?
        }
        Strategy::Merge(_) => join(cancel, task.graph.size(), || merge::merge(&task), bound)?,
        Strategy::Stable(_) => (stable::runs(&task, 0..task.len() as u32)?, bound()?),
    };
    let labels = match unit_of {
        Some(unit_of) => gather(&labels, unit_of, cancel)?,
        None => labels,
    };
    Ok((dag.by_node(labels, cancel)?, lower_bound))
}
