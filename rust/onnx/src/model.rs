//! A model, parted into graphs and their nodes, and put together again.

use std::mem::take;

use prost::bytes::Bytes;
use rustc_hash::FxHashSet;

use crate::tag::{attribute, graph, info, kind, model, node, sparse, tensor};
use crate::tensors::{Gaps, with_gap};
use crate::wire::{Fields, Rope, all, code, edited, one, put};
use crate::wiring::Wiring;
use crate::{Result, refuse};

/// How deep bodies may nest. Protobuf itself reads no more than 31.
pub const MAX_NESTING: usize = 30;

#[derive(Clone)]
pub(crate) struct Node {
    /// The bodies in here are out of date: see `bodies`.
    pub bytes: Bytes,
    /// Its bodies, as numbers in [`Model::graphs`].
    pub bodies: std::ops::Range<u32>,
    pub name_is_made_up: bool,
}

impl Node {
    pub fn new(bytes: Bytes) -> Self {
        Self { bytes, bodies: 0..0, name_is_made_up: false }
    }

    pub fn get(&self, number: u32) -> &[u8] {
        one(&self.bytes, number)
    }

    pub fn all(&self, number: u32) -> impl Iterator<Item = &[u8]> {
        all(&self.bytes, number)
    }

    /// Tells whether it is a `Constant`, which belongs to no partition.
    pub fn is_constant(&self) -> bool {
        self.get(node::OP_TYPE) == b"Constant" && matches!(self.get(node::DOMAIN), b"" | b"ai.onnx")
    }

    /// Puts its bodies, which are encoded by now, back into its bytes.
    pub fn close(&mut self, encoded: &mut [Vec<u8>]) {
        if self.bodies.is_empty() {
            return;
        }
        let mut bodies = take(&mut self.bodies).map(|body| take(&mut encoded[body as usize]));
        let closed = edited(&self.bytes, node::ATTRIBUTE, |held| {
            edited(held, body_field(held)?, |_| bodies.next())
        });
        self.bytes = closed.map_or_else(|| self.bytes.clone(), Bytes::from);
    }
}

fn body_field(held: &[u8]) -> Option<u32> {
    match code(held, attribute::TYPE) {
        kind::GRAPH if one(held, attribute::REF_ATTR_NAME).is_empty() => Some(attribute::G),
        kind::GRAPHS => Some(attribute::GRAPHS),
        _ => None,
    }
}

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub initializers: Vec<Bytes>,
    pub inputs: Vec<Bytes>,
    pub outputs: Vec<Bytes>,
    pub infos: Vec<Bytes>,
    /// Its other fields, each whole, with its number.
    pub rest: Vec<(u32, Bytes)>,
}

impl Graph {
    fn parse(bytes: &Bytes) -> Self {
        let mut parsed = Self::default();
        for field in Fields(bytes) {
            let content = bytes.slice_ref(field.content);
            match field.number {
                number if !field.is(number) => {
                    parsed.rest.push((u32::MAX, bytes.slice_ref(field.whole)));
                }
                graph::NODE => parsed.nodes.push(Node::new(content)),
                graph::INITIALIZER => parsed.initializers.push(content),
                graph::INPUT => parsed.inputs.push(content),
                graph::OUTPUT => parsed.outputs.push(content),
                graph::VALUE_INFO => parsed.infos.push(content),
                number => parsed.rest.push((number, bytes.slice_ref(field.whole))),
            }
        }
        parsed
    }

    pub fn others(&self, number: u32) -> impl Iterator<Item = &[u8]> {
        self.rest.iter().flat_map(move |(_, whole)| all(whole, number))
    }

    pub fn name(&self) -> &[u8] {
        self.others(graph::NAME).next().unwrap_or_default()
    }

    pub fn input_names(&self) -> impl Iterator<Item = &[u8]> {
        self.inputs.iter().map(|input| one(input, info::NAME))
    }

    /// Those of the dense ones come first.
    pub fn initializer_names(&self) -> impl Iterator<Item = &[u8]> {
        let sparse = self.others(graph::SPARSE_INITIALIZER).map(|held| one(held, sparse::VALUES));
        self.initializers.iter().map(|t| &t[..]).chain(sparse).map(|t| one(t, tensor::NAME))
    }

    /// A graph with only its name and metadata.
    pub fn emptied(&self) -> Self {
        let rest = self.rest.iter().filter(|(n, _)| matches!(*n, graph::NAME | graph::METADATA));
        Self { rest: rest.cloned().collect(), ..Self::default() }
    }

    /// Encodes it, given its nodes' bodies. Fields come in the order of their numbers.
    pub fn encode(&self, encoded: &mut [Vec<u8>], gaps: &Gaps) -> Rope {
        let (mut out, mut rest) = (Rope::default(), self.rest.iter().peekable());
        for node in &self.nodes {
            let mut closed = node.clone();
            closed.close(encoded);
            out.put(graph::NODE, &closed.bytes);
        }
        for (number, items) in [
            (graph::INITIALIZER, &self.initializers),
            (graph::INPUT, &self.inputs),
            (graph::OUTPUT, &self.outputs),
            (graph::VALUE_INFO, &self.infos),
        ] {
            while let Some((_, whole)) = rest.next_if(|(other, _)| *other < number) {
                out.extend(whole);
            }
            for item in items {
                match (number == graph::INITIALIZER).then(|| with_gap(item, gaps)).flatten() {
                    Some(spliced) => out.nest(number, spliced),
                    None => out.put(number, item),
                }
            }
        }
        rest.for_each(|(_, whole)| out.extend(whole));
        out
    }
}

/// A model whose graphs can be edited. It shares the bytes that it was read from.
///
/// Nodes are numbered graph by graph, each graph just before those that it holds.
pub struct Model {
    /// The length of the bytes that it was opened from, if it was.
    pub size: usize,
    /// The fields of the model but for its graph and functions.
    pub(crate) header: Bytes,
    /// The main graph is the first.
    pub(crate) graphs: Vec<Graph>,
    /// The graphs that are in use, depth first.
    pub(crate) order: Vec<usize>,
    pub(crate) functions: Vec<Bytes>,
    /// The functions that [`Self::outline`] made, as runs of whole fields.
    pub(crate) outlined: Vec<Bytes>,
    /// One for each graph, or none while they are not known.
    pub(crate) wirings: Vec<Wiring>,
}

impl Model {
    /// Parts a model that [`crate::Schema`] has checked, unless it has no graph.
    pub fn open(bytes: &Bytes) -> Result<Option<Self>> {
        let Some(main) = all(bytes, model::GRAPH).next() else { return Ok(None) };
        let mut opened = Self::of(Bytes::new(), Graph::parse(&bytes.slice_ref(main)));
        opened.functions = all(bytes, model::FUNCTIONS).map(|f| bytes.slice_ref(f)).collect();
        opened.set_header(bytes);
        opened.size = bytes.len();
        opened.walk(|_| Ok(()))?;
        Ok(Some(opened))
    }

    pub(crate) fn of(header: Bytes, main: Graph) -> Self {
        Self {
            size: 0,
            header,
            graphs: vec![main],
            order: vec![0],
            functions: Vec::new(),
            outlined: Vec::new(),
            wirings: Vec::new(),
        }
    }

    /// Shows each graph to `edit`, and then opens the bodies of the nodes that it has by then.
    pub(crate) fn walk(&mut self, mut edit: impl FnMut(&mut Graph) -> Result<()>) -> Result<()> {
        let (mut pending, mut order) = (vec![(0, 0)], Vec::new());
        while let Some((number, depth)) = pending.pop() {
            if depth > MAX_NESTING {
                let message = format!(
                    "graph {{!r}} is nested more than {MAX_NESTING} deep, which is the limit. \
                     Flatten the model's control flow."
                );
                return refuse(message, &[self.graphs[number].name()]);
            }
            order.push(number);
            edit(&mut self.graphs[number])?;
            let mut nodes = take(&mut self.graphs[number].nodes);
            for node in nodes.iter_mut().rev() {
                if node.bodies.is_empty() {
                    let first = self.graphs.len() as u32;
                    for held in node.all(node::ATTRIBUTE) {
                        let bodies = body_field(held).into_iter().flat_map(|at| all(held, at));
                        self.graphs.extend(bodies.map(|b| Graph::parse(&node.bytes.slice_ref(b))));
                    }
                    node.bodies = first..self.graphs.len() as u32;
                }
                pending.extend(node.bodies.clone().rev().map(|body| (body as usize, depth + 1)));
            }
            self.graphs[number].nodes = nodes;
        }
        self.order = order;
        Ok(())
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.order.iter().flat_map(|&number| &self.graphs[number].nodes)
    }

    /// How many nodes the main graph has.
    pub fn node_count(&self) -> usize {
        self.graphs[0].nodes.len()
    }

    /// Tells whether no node has a body.
    pub fn is_flat(&self) -> bool {
        self.order.len() == 1
    }

    /// Tells whether it defines local functions.
    pub fn has_functions(&self) -> bool {
        !self.functions.is_empty()
    }

    /// The model without functions, and with only the interface of its graph: the inputs, the
    /// outputs, and the names of the inputs that have defaults.
    pub fn header(&self) -> Rope {
        let main = &self.graphs[0];
        let inputs: FxHashSet<_> = main.input_names().collect();
        let defaults = main.initializer_names().filter(|name| inputs.contains(name)).map(|name| {
            let mut named = Vec::new();
            put(&mut named, tensor::NAME, name);
            named.into()
        });
        let (inputs, outputs) = (main.inputs.clone(), main.outputs.clone());
        let interface =
            Graph { initializers: defaults.collect(), inputs, outputs, ..main.emptied() };
        Self::of(self.header.clone(), interface).encode()
    }

    /// Takes all but the graph and the functions from another model.
    pub fn set_header(&mut self, other: &[u8]) {
        let kept = Fields(other).filter(|f| !f.is(model::GRAPH) && !f.is(model::FUNCTIONS));
        self.header = kept.map(|field| field.whole).collect::<Vec<_>>().concat().into();
    }

    /// Encodes it. O(length), and weights are copied only if they are in a body.
    pub fn encode(&self) -> Rope {
        self.encode_with(&Gaps::new())
    }

    /// Likewise, with gaps for the raw data of the main graph's initializers that refer to one.
    pub fn encode_with(&self, gaps: &Gaps) -> Rope {
        let mut encoded = vec![Vec::new(); self.graphs.len()];
        for &number in self.order[1..].iter().rev() {
            encoded[number] = self.graphs[number].encode(&mut encoded, &Gaps::new()).joined();
        }
        let (mut out, mut header) = (Rope::default(), Fields(&self.header).peekable());
        let mut copy_before = |number, out: &mut Rope| {
            while let Some(field) = header.next_if(|field| field.number < number) {
                out.extend(&self.header.slice_ref(field.whole));
            }
        };
        copy_before(model::GRAPH, &mut out);
        out.nest(model::GRAPH, self.graphs[0].encode(&mut encoded, gaps));
        copy_before(model::FUNCTIONS, &mut out);
        self.functions.iter().for_each(|function| out.put(model::FUNCTIONS, function));
        self.outlined.iter().for_each(|fields| out.extend(fields));
        copy_before(u32::MAX, &mut out);
        out
    }
}
