//! Which node makes and reads each value: checking that, and sorting the nodes by it.

use std::collections::hash_map::Entry;

use passmgr_core::{self as core, Cancel, Dag, NONE, Order};
use prost::bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::Graph;
use crate::tag::{info, node};
use crate::wire::one;
use crate::{Error, Model, Result, refuse};

const MOST_SHOWN_OF_A_CYCLE: usize = 20;

/// Lists of values, one for each node.
#[derive(Clone, Default)]
pub(crate) struct Lists {
    values: Vec<u32>,
    ends: Vec<usize>,
}

impl Lists {
    pub fn of(&self, node: usize) -> &[u32] {
        &self.values[node.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[node]]
    }

    fn end(&mut self) {
        self.ends.push(self.values.len());
    }
}

/// Where a value comes from and is described: places in the lists of its graph, or `NONE`.
#[derive(Clone, Copy)]
pub(crate) struct Value {
    pub producer: u32,
    pub input: u32,
    pub initializer: u32,
    pub info: u32,
    pub output: u32,
}

const OUTER: Value =
    Value { producer: NONE, input: NONE, initializer: NONE, info: NONE, output: NONE };

/// One graph's values, by number. What a node leaves out is `NONE`.
#[derive(Clone, Default)]
pub(crate) struct Wiring {
    pub values: Vec<Value>,
    pub names: Vec<Bytes>,
    /// A node's inputs, and then what its bodies capture.
    pub reads: Lists,
    pub results: Lists,
    /// The values that come from an outer graph, each with the name of a node that reads it.
    free: Vec<(Bytes, Bytes)>,
}

type Numbers<'a> = FxHashMap<&'a [u8], u32>;

impl Wiring {
    fn of(graph: &Graph, bodies: &[Wiring]) -> Result<Self> {
        let (mut wiring, mut numbers) = (Self::default(), Numbers::default());
        numbers.reserve(graph.nodes.len() + graph.initializers.len() + graph.inputs.len());
        wiring.add_given(graph, &mut numbers)?;
        wiring.add_results(graph, &mut numbers)?;
        for (at, output) in graph.outputs.iter().enumerate() {
            let name = one(output, info::NAME);
            let Some(&value) = numbers.get(name) else {
                let message = "output {!r} of graph {!r} is not defined in that graph. \
                    Add the node that makes it (an Identity, for a value of an outer graph).";
                return refuse(message, &[name, graph.name()]);
            };
            wiring.values[value as usize].output = at as u32;
        }
        for (at, described) in graph.infos.iter().enumerate() {
            if let Some(&value) = numbers.get(one(described, info::NAME)) {
                wiring.values[value as usize].info = at as u32;
            }
        }
        for node in &graph.nodes {
            let own = node.all(node::INPUT).map(|name| (name, &node.bytes, None));
            let captured = node.bodies.clone().flat_map(|body| &bodies[body as usize].free);
            let captured = captured.map(|(name, reader)| (&name[..], name, Some(reader)));
            for (name, holder, reader) in own.chain(captured) {
                let value = match name {
                    [] => NONE,
                    _ => *numbers.entry(name).or_insert_with(|| {
                        let own = || node.bytes.slice_ref(node.get(node::NAME));
                        let name = holder.slice_ref(name);
                        wiring.free.push((name.clone(), reader.cloned().unwrap_or_else(own)));
                        wiring.add(name, OUTER)
                    }),
                };
                wiring.reads.values.push(value);
            }
            wiring.reads.end();
        }
        Ok(wiring)
    }

    fn add(&mut self, name: Bytes, value: Value) -> u32 {
        self.names.push(name);
        self.values.push(value);
        self.values.len() as u32 - 1
    }

    fn add_given<'a>(&mut self, graph: &'a Graph, numbers: &mut Numbers<'a>) -> Result<()> {
        let inputs = graph.input_names().enumerate().map(|(at, name)| ("input", at, name));
        let initializers = graph.initializer_names().enumerate();
        let mut seen = FxHashSet::default();
        for (kind, at, name) in inputs.chain(initializers.map(|(at, n)| ("initializer", at, n))) {
            if name.is_empty() || !seen.insert((kind, name)) {
                let fault = if name.is_empty() { "has no name" } else { "{!r} is listed twice" };
                let message = format!("in graph {{!r}}, an {kind} {fault}. Export it again.");
                return refuse(message, &[graph.name(), name]);
            }
            let add = || self.add(Bytes::copy_from_slice(name), OUTER);
            let number = *numbers.entry(name).or_insert_with(add);
            let value = &mut self.values[number as usize];
            *(if kind == "input" { &mut value.input } else { &mut value.initializer }) = at as u32;
        }
        Ok(())
    }

    fn add_results<'a>(&mut self, graph: &'a Graph, numbers: &mut Numbers<'a>) -> Result<()> {
        for (at, node) in graph.nodes.iter().enumerate() {
            for name in node.all(node::OUTPUT) {
                let value = match numbers.entry(name) {
                    _ if name.is_empty() => NONE,
                    Entry::Vacant(entry) => {
                        let value = Value { producer: at as u32, ..OUTER };
                        *entry.insert(self.add(node.bytes.slice_ref(name), value))
                    }
                    Entry::Occupied(entry) => {
                        let first = self.values[*entry.get() as usize].producer;
                        let first = graph.nodes.get(first as usize).map(|n| n.get(node::NAME));
                        let by = first.map_or("an input or initializer", |_| "node {2!r}");
                        let message = format!(
                            "value {{0!r}} is defined twice: by {by} and by node {{1!r}}. \
                             Rename one."
                        );
                        let names = [name, node.get(node::NAME), first.unwrap_or_default()];
                        return refuse(message, &names);
                    }
                };
                self.results.values.push(value);
            }
            self.results.end();
        }
        Ok(())
    }

    /// The maker, the reader and the value of each input that a node makes, in the inputs' order.
    pub fn edges(&self) -> impl Iterator<Item = (u32, u32, u32)> {
        (0..self.reads.ends.len()).flat_map(move |reader| {
            self.reads.of(reader).iter().filter_map(move |&value| {
                let maker = self.values.get(value as usize)?.producer;
                (maker != NONE).then_some((maker, reader as u32, value))
            })
        })
    }
}

fn sort(graph: &mut Graph, wiring: &Wiring, cancel: Cancel) -> Result<()> {
    let (sources, targets): (Vec<_>, Vec<_>) =
        wiring.edges().map(|(source, target, _)| (source, target)).unzip();
    let dag = Dag::new(graph.nodes.len(), &sources, &targets, cancel);
    match dag.and_then(|dag| dag.topological_order(Order::Stable, cancel)) {
        Ok(order) => graph.nodes = order.iter().map(|&n| graph.nodes[n as usize].clone()).collect(),
        Err(core::Error::Cycle(ring)) => {
            let shown = ring.len().min(MOST_SHOWN_OF_A_CYCLE);
            let mut path = "{!r} -> ".repeat(shown);
            if shown < ring.len() {
                path += &format!("({} more) -> ", with_commas(ring.len() - shown));
            }
            let message = format!(
                "the nodes form a cycle: {path}{{!r}}. No node may depend on its own result; \
                 write feedback as a Loop."
            );
            let names = ring[..shown].iter().chain(ring.first());
            let names: Vec<_> = names.map(|&n| graph.nodes[n as usize].get(node::NAME)).collect();
            return refuse(message, &names);
        }
        Err(error) => return Err(Error::Core(error)),
    }
    Ok(())
}

fn with_commas(number: usize) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

impl Model {
    /// Sorts every graph, moving as few nodes as possible. O(length) if they are in order.
    ///
    /// Refuses cycles, and values that are not defined exactly once.
    pub fn sort(&mut self, cancel: Cancel) -> Result<()> {
        self.wire(Some(cancel))?;
        if self.order.len() > 1 {
            self.walk(|_| Ok(()))?; // bodies are numbered in the order of their nodes
        }
        Ok(())
    }

    /// Fills in `wirings` unless they are there, and sorts the nodes if `sorting`.
    pub(crate) fn wire(&mut self, sorting: Option<Cancel>) -> Result<()> {
        if sorting.is_none() && !self.wirings.is_empty() {
            return Ok(());
        }
        self.wirings.clear();
        let mut wirings = vec![Wiring::default(); self.graphs.len()];
        for &number in self.order.iter().rev() {
            let graph = &mut self.graphs[number];
            let mut wiring = Wiring::of(graph, &wirings)?;
            if let Some(cancel) = sorting
                && wiring.edges().any(|(source, target, _)| source >= target)
            {
                sort(graph, &wiring, cancel)?;
                wiring = Wiring::of(graph, &wirings)?;
            }
            wirings[number] = wiring;
        }
        if let Some((name, reader)) = wirings[0].free.first() {
            let message = "node {!r} reads {!r}, which no input, initializer or node defines. \
                Export the model again, or add what is missing.";
            return refuse(message, &[reader, name]);
        }
        self.wirings = wirings;
        Ok(())
    }
}
