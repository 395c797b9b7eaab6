//! Moving each partition's nodes into a local function, which one node then calls.

use std::mem::take;

use passmgr_core::NONE;
use prost::bytes::Bytes;

use crate::model::{Graph, Node};
use crate::tag::{attribute, entry, function, graph::NODE, kind, model, node};
use crate::wire::{put, put_integer};
use crate::wiring::Wiring;
use crate::{Gaps, Model, Result, misuse};

/// The attribute of a call with the places that its nodes had in their graph.
pub(crate) const POSITIONS: &[u8] = b"positions";
/// The metadata with the place of a node that was put in run order, but in no function.
pub(crate) const POSITION: &[u8] = b"passmgr.position";

/// The encoded fields that alike partitions share.
pub struct Region {
    /// Those of their functions.
    pub function: Vec<u8>,
    /// Those of their calls.
    pub call: Vec<u8>,
}

/// Partitions, each within one graph. Those of one graph come in an order in which they can run.
pub struct Regions<'a> {
    /// The numbers of their nodes, one partition after another, each in run order.
    pub nodes: &'a [u32],
    /// Where each ends in `nodes`.
    pub ends: &'a [u32],
    /// Each one's place in `shared`, or `NONE` if it gets no function and stays in its graph.
    pub kinds: &'a [u32],
    /// What they share.
    pub shared: &'a [Region],
}

struct Part<'a> {
    rank: usize,
    nodes: &'a [u32],
    /// The number of its graph's first node.
    first: usize,
    shared: Option<&'a Region>,
}

impl Part<'_> {
    /// The positions of its nodes in their graph.
    fn places(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.nodes.iter().map(|&number| number as usize - self.first)
    }
}

impl Model {
    /// Outlines the partitions, as functions named by their ranks. O(length).
    ///
    /// The bodies are closed, so the model can then only be encoded.
    pub fn outline(&mut self, regions: &Regions) -> Result<()> {
        self.wire(None)?;
        let (parts, wirings) = (self.parts(regions)?, take(&mut self.wirings));
        let mut functions = Vec::new();
        let mut encoded = vec![Vec::new(); self.graphs.len()];
        // Inner graphs first: moving a node copies its bodies.
        for (&number, parts) in self.order.iter().zip(&parts).rev() {
            let graph = &mut self.graphs[number];
            graph.nodes.iter_mut().for_each(|node| node.close(&mut encoded));
            let own = outline(graph, &wirings[number], parts);
            functions.extend(parts.first().map(|first| (first.rank, own)));
            if number > 0 {
                encoded[number] = graph.encode(&mut [], &Gaps::new()).joined();
            }
        }
        self.order.truncate(1);
        self.graphs.truncate(1);
        functions.sort_unstable_by_key(|(rank, _)| *rank);
        self.outlined.extend(functions.into_iter().map(|(_, own)| own));
        Ok(())
    }

    /// Checks the regions, and deals them to their graphs.
    fn parts<'a>(&self, regions: &Regions<'a>) -> Result<Vec<Vec<Part<'a>>>> {
        let mut starts = vec![0];
        for &number in &self.order {
            starts.push(starts[starts.len() - 1] + self.graphs[number].nodes.len());
        }
        let mut is_free = vec![true; starts[self.order.len()]];
        let mut parts: Vec<_> = self.order.iter().map(|_| Vec::new()).collect();
        let mut start = 0;
        for (rank, (&end, &kind)) in regions.ends.iter().zip(regions.kinds).enumerate() {
            let nodes = regions.nodes.get(start..end as usize).unwrap_or_default();
            let first = nodes.first().map_or(usize::MAX, |&first| first as usize);
            let home = starts.partition_point(|&start| start <= first).min(self.order.len()) - 1;
            let (own, shared) = (starts[home]..starts[home + 1], regions.shared.get(kind as usize));
            let is_own = |&n: &u32| own.contains(&(n as usize)) && take(&mut is_free[n as usize]);
            if nodes.is_empty() || !nodes.iter().all(is_own) || (shared.is_none() && kind != NONE) {
                return misuse("A partition needs a kind, and nodes of its own from one graph.");
            }
            parts[home].push(Part { rank, nodes, first: own.start, shared });
            start = end as usize;
        }
        Ok(parts)
    }
}

fn present(values: &[u32]) -> impl DoubleEndedIterator<Item = usize> {
    values.iter().filter(|&&value| value != NONE).map(|&value| value as usize)
}

/// Returns the functions, as fields of the model. There may be a million, so they share a buffer,
/// as do their calls.
fn outline(graph: &mut Graph, wiring: &Wiring, parts: &[Part]) -> Bytes {
    let mut rank_of = vec![usize::MAX; graph.nodes.len()];
    for part in parts {
        part.places().for_each(|node| rank_of[node] = part.rank);
    }
    let home = |value: usize| rank_of.get(wiring.values[value].producer as usize).copied();
    let mut leaves: Vec<_> = wiring.values.iter().map(|value| value.output != NONE).collect();
    for (node, &rank) in rank_of.iter().enumerate() {
        present(wiring.reads.of(node)).for_each(|value| leaves[value] |= home(value) != Some(rank));
    }
    let (old, mut infos) =
        (take(&mut graph.nodes), Vec::from_iter(graph.infos.drain(..).map(Some)));
    let outside = old.iter().zip(&rank_of).filter(|(_, rank)| **rank == usize::MAX);
    graph.nodes.extend(outside.map(|(node, _)| node.clone()));
    let mut last_reader = vec![usize::MAX; wiring.values.len()];
    let [mut functions, mut calls, mut body, mut call, mut positions] = [const { Vec::new() }; 5];
    for part in parts {
        let Some(shared) = part.shared else {
            part.places().for_each(|at| put(&mut calls, NODE, &with_position(&old[at], at)));
            continue;
        };
        let mut is_new =
            |value: usize| std::mem::replace(&mut last_reader[value], part.rank) != part.rank;
        let read = part.places().flat_map(|node| present(wiring.reads.of(node)));
        let inputs: Vec<_> = read.filter(|&v| home(v) != Some(part.rank) && is_new(v)).collect();
        let results = || part.places().flat_map(|node| present(wiring.results.of(node)));
        // Dead code still needs a result, for a function without one is not valid.
        if !results().any(|value| leaves[value]) {
            results().next_back().inspect(|&last| leaves[last] = true);
        }
        let name = format!("partition_{}", part.rank);
        [&mut body, &mut call, &mut positions].into_iter().for_each(Vec::clear);
        put(&mut body, function::NAME, name.as_bytes());
        for value in inputs {
            put(&mut body, function::INPUT, &wiring.names[value]);
            put(&mut call, node::INPUT, &wiring.names[value]);
        }
        for value in results().filter(|&value| leaves[value]) {
            put(&mut body, function::OUTPUT, &wiring.names[value]);
            put(&mut call, node::OUTPUT, &wiring.names[value]);
        }
        part.places().for_each(|node| put(&mut body, function::NODE, &old[node].bytes));
        body.extend(&shared.function);
        for value in results().filter(|&value| !leaves[value]) {
            if let Some(described) =
                infos.get_mut(wiring.values[value].info as usize).and_then(take)
            {
                put(&mut body, function::VALUE_INFO, &described);
            }
        }
        put(&mut functions, model::FUNCTIONS, &body);
        put(&mut call, node::NAME, name.as_bytes());
        put(&mut call, node::OP_TYPE, name.as_bytes());
        call.extend(&shared.call);
        put(&mut positions, attribute::NAME, POSITIONS);
        part.places().for_each(|at| put_integer(&mut positions, attribute::INTS, at as u64));
        put_integer(&mut positions, attribute::TYPE, kind::INTS as u64);
        put(&mut call, node::ATTRIBUTE, &positions);
        put(&mut calls, NODE, &call);
    }
    graph.rest.insert(0, (NODE, calls.into()));
    graph.infos.extend(infos.into_iter().flatten());
    functions.into()
}

fn with_position(node: &Node, position: usize) -> Vec<u8> {
    let (mut pair, mut noted) = (Vec::new(), node.bytes.to_vec());
    put(&mut pair, entry::KEY, POSITION);
    put(&mut pair, entry::VALUE, position.to_string().as_bytes());
    put(&mut noted, node::METADATA, &pair);
    noted
}
