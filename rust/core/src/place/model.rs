//! The costs in the plain form that the searches take, and the estimate itself.
//!
//! A group is one *unit*, and the host is one more, which cannot move. A value's cost depends only
//! on the set of engines that make or read it, so a value is just a set of units: its *pins*.

use rustc_hash::FxHashMap;

use super::{Costs, MAX_ENGINES, Transfer};
use crate::error::expect_per_node;
use crate::partition::{price_of_fewest, quick_labels};
use crate::rows::Rows;
use crate::{Cancel, Dag, Error, MAX_EDGES, NONE, Problem, Result, Strategy, partition};

pub(super) struct Model<'a> {
    pub dag: Dag,
    pub launch: &'a [f64],
    pub transfer: Transfer<'a>,
    /// The unit of each rank.
    pub unit_of: Vec<u32>,
    /// For each value, its distinct units; none where it can never move.
    pub pins: Rows,
    /// For each unit, the values that it is a pin of.
    pub values: Rows,
    /// The engine of the last unit, which stands for the outside of the model.
    pub host: u32,
    pub cancel: Cancel<'a>,
    node_compute: &'a [f64],
    unit_compute: Vec<f64>,
}

impl<'a> Model<'a> {
    pub fn new(costs: &Costs<'a>, cancel: Cancel<'a>) -> Result<Self> {
        let (nodes, engines) = (expect_fit(costs)?, costs.launch.len());
        let reads = costs.reader_value.iter().zip(costs.reader_node);
        let edges = reads.map(|(&value, &node)| (costs.value_producer[value as usize], node));
        let (src, dst): (Vec<_>, Vec<_>) =
            edges.filter(|&(from, to)| from != NONE && to != NONE).unzip();
        let dag = Dag::new(nodes, &src, &dst, cancel)?;

        let (mut unit_of, mut unit_compute) = (Vec::with_capacity(nodes), Vec::new());
        let mut unit_of_group = FxHashMap::default();
        for rank in 0..nodes {
            cancel.poll(rank)?;
            let (node, next) = (dag.node(rank as u32) as usize, unit_compute.len() / engines);
            let unit = match costs.groups.map_or(NONE, |groups| groups[node]) {
                NONE => next,
                group => *unit_of_group.entry(group).or_insert(next),
            };
            unit_compute.resize(unit_compute.len().max((unit + 1) * engines), 0.0);
            let own = &costs.compute[node * engines..][..engines];
            unit_compute[unit * engines..].iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
            unit_of.push(unit as u32);
        }
        let (outside, host) = ((unit_compute.len() / engines) as u32, costs.host.unwrap_or(0));
        unit_compute
            .extend((0..engines as u32).map(|e| if e == host { 0.0 } else { f64::INFINITY }));

        let readers =
            Rows::group(costs.value_producer.len(), costs.reader_value, costs.reader_node, cancel)?;
        let (mut pin_values, mut pin_units) = (Vec::new(), Vec::new());
        let mut last_value = vec![NONE; outside as usize + 1];
        for ((readers, &producer), value) in readers.iter().zip(costs.value_producer).zip(0..) {
            cancel.poll(value as usize)?;
            if producer == NONE && costs.host.is_none() {
                continue;
            }
            for &node in readers.iter().chain([&producer]) {
                let unit = match node {
                    NONE if costs.host.is_none() => continue,
                    NONE => outside,
                    node => unit_of[dag.rank(node) as usize],
                };
                if std::mem::replace(&mut last_value[unit as usize], value) != value {
                    pin_units.push(unit);
                }
            }
            if pin_units.len() == pin_values.len() + 1 {
                pin_units.pop();
            }
            pin_values.resize(pin_units.len(), value);
        }
        Ok(Self {
            pins: Rows::group(readers.len(), &pin_values, &pin_units, cancel)?,
            values: Rows::group(outside as usize + 1, &pin_units, &pin_values, cancel)?,
            launch: costs.launch,
            transfer: costs.transfer,
            node_compute: costs.compute,
            dag,
            unit_of,
            unit_compute,
            host,
            cancel,
        })
    }

    pub fn engines(&self) -> u32 {
        self.launch.len() as u32
    }

    pub fn units(&self) -> usize {
        self.values.len()
    }

    /// The steps of one sweep.
    pub fn size(&self) -> usize {
        self.dag.len() + self.pins.len() + self.pins.total()
    }

    pub fn has_launches(&self) -> bool {
        self.launch.iter().any(|&launch| launch > 0.0)
    }

    #[inline]
    pub fn compute(&self, unit: u32, engine: u32) -> f64 {
        self.unit_compute[unit as usize * self.launch.len() + engine as usize]
    }

    /// What a value costs whose pins are on the engines in the bit set `present`.
    #[inline]
    pub fn moving(&self, value: u32, present: u64) -> f64 {
        match self.transfer {
            _ if present & present.wrapping_sub(1) == 0 => 0.0,
            Transfer::PerReader(costs) => {
                costs[value as usize] * f64::from(present.count_ones() - 1)
            }
            Transfer::PerLink(links) => {
                let row = &links[value as usize * self.launch.len()..];
                members(present).map(|engine| row[engine as usize]).sum()
            }
        }
    }

    /// The placement `engines`, with all that `target` takes moved there.
    pub fn all_on(&self, target: u32, engines: &[u32]) -> Vec<u32> {
        let moved =
            |(&engine, unit)| if self.compute(unit, target).is_finite() { target } else { engine };
        engines.iter().zip(0..).map(moved).collect()
    }

    /// Compute and transfers.
    pub fn without_launches(&self, engines: &[u32]) -> f64 {
        let compute = engines.iter().zip(0..).map(|(&engine, unit)| self.compute(unit, engine));
        let moving = self.pins.iter().zip(0..);
        compute.chain(moving.map(|(pins, value)| self.moving(value, present(pins, engines)))).sum()
    }

    /// The real estimate, with partitions as the default strategy cuts them.
    pub fn cost(&self, engines: &[u32]) -> Result<f64> {
        let cost = self.without_launches(engines);
        if !self.has_launches() {
            return Ok(cost);
        }
        let colors = self.by_rank(engines);
        let price = |labels: &[u32]| self.launches(&colors, labels);
        if let Some(launches) = price_of_fewest(&self.dag.sorted, &colors, price, self.cancel)? {
            return Ok(cost + launches);
        }
        let colors = self.by_node(engines);
        let cut = partition(&self.dag, &Problem::new(&colors), Strategy::Fewest, self.cancel)?;
        Ok(cost + self.launches(&colors, &cut.labels))
    }

    /// A valid cut, by rank, found without any search; and what its launches cost.
    pub fn quick_cut(&self, engines: &[u32]) -> Result<(Vec<u32>, f64)> {
        let colors = self.by_rank(engines);
        let labels = quick_labels(&self.dag.sorted, &colors, self.cancel)?;
        let launches = self.launches(&colors, &labels);
        Ok((labels, launches))
    }

    fn launches(&self, colors: &[u32], labels: &[u32]) -> f64 {
        let mut costs = vec![0.0; labels.iter().max().map_or(0, |&last| last as usize + 1)];
        for (&label, &color) in labels.iter().zip(colors) {
            costs[label as usize] = self.launch[color as usize];
        }
        costs.iter().sum()
    }

    fn by_rank(&self, engines: &[u32]) -> Vec<u32> {
        self.unit_of.iter().map(|&unit| engines[unit as usize]).collect()
    }

    pub fn by_node(&self, engines: &[u32]) -> Vec<u32> {
        let ranks = (0..self.dag.len() as u32).map(|node| self.dag.rank(node));
        ranks.map(|rank| engines[self.unit_of[rank as usize] as usize]).collect()
    }

    /// Refuses a placement of the nodes that splits a group.
    pub fn by_unit(&self, engines: &[u32]) -> Result<Vec<u32>> {
        expect_per_node("start", engines.len(), self.dag.len())?;
        let mut firsts = Vec::with_capacity(self.units());
        for (&unit, rank) in self.unit_of.iter().zip(0..) {
            let node = self.dag.node(rank) as usize;
            if unit as usize == firsts.len() {
                firsts.push(node);
            }
            let (first, engine) = (firsts[unit as usize], engines[node]);
            if engine >= self.engines() {
                return Err(Error::Argument(format!(
                    "There is no engine {engine} for node {node}."
                )));
            }
            if engine != engines[first] {
                return Err(Error::Argument(format!(
                    "Nodes {first} and {node} are in one group, but start puts them on engines {} \
                     and {engine}. Start each group on one engine.",
                    engines[first]
                )));
            }
        }
        Ok(firsts.into_iter().map(|node| engines[node]).chain([self.host]).collect())
    }

    /// Refuses a placement that gives a node to an engine that does not take it.
    pub fn expect_taken(&self, engines: &[u32]) -> Result<()> {
        let rows = self.node_compute.chunks(self.launch.len()).zip(self.by_node(engines));
        match rows.enumerate().find(|(_, (row, engine))| row[*engine as usize].is_infinite()) {
            None => Ok(()),
            Some((node, (_, engine))) => Err(Error::Argument(format!(
                "start puts node {node} on engine {engine}, where its compute is infinite. \
                 Start each node on an engine that takes it."
            ))),
        }
    }
}

/// The engines of some units, as a bit set.
#[inline]
pub(super) fn present(units: &[u32], engines: &[u32]) -> u64 {
    units.iter().fold(0, |set, &unit| set | 1 << engines[unit as usize])
}

pub(super) fn members(set: u64) -> impl Iterator<Item = u32> {
    let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(u64::trailing_zeros)
}

/// Returns the number of nodes, if the arrays agree with each other.
fn expect_fit(costs: &Costs) -> Result<usize> {
    let require = |holds: bool, rule: &str| match holds {
        true => Ok(()),
        false => Err(Error::Argument(format!("{rule}."))),
    };
    let (engines, values) = (costs.launch.len(), costs.value_producer.len());
    require((1..=MAX_ENGINES).contains(&engines), "There must be 1 to 64 engines")?;
    let (nodes, reads) = (costs.compute.len() / engines, costs.reader_value.len());
    let (transfer, width) = match costs.transfer {
        Transfer::PerReader(costs) => (costs, 1),
        Transfer::PerLink(links) => (links, engines),
    };
    require(values.max(reads) <= MAX_EDGES, "There are too many values or reads")?;
    require(costs.compute.len() == nodes * engines, "compute must have a column for each engine")?;
    require(transfer.len() == values * width, "transfer must have a row for each value")?;
    require(costs.reader_node.len() == reads, "Each read must have a value and a node")?;
    require(costs.reader_value.iter().all(|&v| (v as usize) < values), "A read has no such value")?;
    let mut ends = costs.value_producer.iter().chain(costs.reader_node);
    require(ends.all(|&node| node == NONE || (node as usize) < nodes), "A value has no such node")?;
    require(costs.host.is_none_or(|host| (host as usize) < engines), "host must be an engine")?;
    expect_per_node("groups", costs.groups.map_or(nodes, <[_]>::len), nodes)?;
    let taken = costs.compute.iter().filter(|&&cost| cost != f64::INFINITY);
    let mut finite = taken.chain(transfer).chain(costs.launch);
    require(finite.all(|cost| (0.0..=1e200).contains(cost)), "Costs must be from 0 to 1e200")?;
    Ok(nodes)
}
