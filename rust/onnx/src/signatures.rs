//! Typing a graph one signature at a time.
//!
//! A node's signature is its operator, attributes and marks, the types and small constants that it
//! reads, which of its inputs are one value, and what the file declares of its results. The caller
//! types the first node of each signature, and the others take their types from that one.
//!
//! The scales and biases of layers all differ, so to the nodes that only compute with them, only the
//! type and shape of an initializer count. Nor does the tensor of a `Constant` that no other reads.

use passmgr_core::NONE;
use prost::bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Graph, Node};
use crate::tag::model::{IR_VERSION, OPSET_IMPORT};
use crate::tag::{attribute, entry, info, node};
use crate::tensors::put_signature;
use crate::wire::{Fields, all, one, put, put_integer, put_those};
use crate::wiring::{Value, Wiring};
use crate::{Model, Result, misuse};

/// The type of a result, twice, each an encoded `TypeProto`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Types {
    /// All that inference knows, from which it goes on.
    pub inferred: Vec<u8>,
    /// What engines see: the file's declaration, if there is one.
    pub shown: Vec<u8>,
}

/// Values of one class are alike to the nodes that read them.
#[derive(PartialEq, Eq, Hash)]
enum Class {
    Given(Vec<u8>),
    /// The result of a `Constant` of this signature.
    Constant(usize),
    Computed(Types),
}

/// The signatures of a sorted model without bodies, as far as they have been found.
#[derive(Default)]
pub struct Signatures {
    /// The keys of metadata that matter, besides those that start with an underscore.
    marks: FxHashSet<Vec<u8>>,
    /// All of the model's header that inference reads. The rest may be large.
    versions: Bytes,
    numbers: FxHashMap<Vec<u8>, u32>,
    classes: FxHashMap<Class, u32>,
    /// By class.
    types: Vec<Types>,
    /// By value.
    class_of: Vec<u32>,
    /// By input and initializer, its class if its content does not count.
    loose_class_of: Vec<u32>,
    /// By node: the content of its operands does not count.
    only_computes: Vec<bool>,
    /// By value: some other node reads it.
    is_looked_at: Vec<bool>,
    /// By value: where the inputs of the latest node to read it first have it.
    last_read: Vec<(usize, usize)>,
    /// By signature, the classes of its results.
    results: Vec<Vec<u32>>,
    /// The first node of each signature.
    firsts: Vec<u32>,
    /// The signature of each node.
    pub of_node: Vec<u32>,
}

fn parts(model: &Model) -> Result<(&Graph, &Wiring)> {
    match (&model.order[..], model.wirings.first()) {
        ([_], Some(wiring)) => Ok((&model.graphs[0], wiring)),
        _ => misuse("Signatures are for a sorted model without bodies."),
    }
}

fn at(items: &[Bytes], place: u32) -> Option<&Bytes> {
    items.get(place as usize)
}

/// Whether no operand's content bears on the types of the results, nor may on an engine's verdict.
fn only_computes(node: &Node) -> bool {
    match node.get(node::OP_TYPE) {
        b"QuantizeLinear" | b"DequantizeLinear" => true,
        b"Add"
        | b"Sub"
        | b"Mul"
        | b"Div"
        | b"PRelu"
        | b"MatMul"
        | b"Gemm"
        | b"Conv"
        | b"ConvTranspose"
        | b"BatchNormalization"
        | b"InstanceNormalization"
        | b"LayerNormalization"
        | b"RMSNormalization" => matches!(node.get(node::DOMAIN), b"" | b"ai.onnx"),
        _ => false,
    }
}

/// Appends the types that the file declares for a value.
fn put_declared(key: &mut Vec<u8>, graph: &Graph, value: Value) {
    let lists =
        [(&graph.inputs, value.input), (&graph.infos, value.info), (&graph.outputs, value.output)];
    for (number, (list, place)) in (1..).zip(lists) {
        if let Some(described) = at(list, place) {
            put(key, number, one(described, info::TYPE));
        }
    }
    key.push(0);
}

impl Signatures {
    /// Starts on a model, unless it has bodies or a value with a mark. The model must not change.
    pub fn new(model: &Model, marks: Vec<String>) -> Option<Self> {
        let (graph, wiring) = parts(model).ok()?;
        let marks = marks.into_iter().map(String::into_bytes).collect();
        let mut versions = Vec::new();
        put_those(&mut versions, &model.header, |f| matches!(f.number, IR_VERSION | OPSET_IMPORT));
        let mut found = Self {
            marks,
            versions: versions.into(),
            last_read: vec![(usize::MAX, 0); wiring.values.len()],
            only_computes: graph.nodes.iter().map(only_computes).collect(),
            is_looked_at: vec![false; wiring.values.len()],
            ..Self::default()
        };
        for number in (0..graph.nodes.len()).filter(|&number| !found.only_computes[number]) {
            for &value in wiring.reads.of(number).iter().filter(|&&value| value != NONE) {
                found.is_looked_at[value as usize] = true;
            }
        }
        let described = [&graph.inputs, &graph.infos, &graph.outputs].into_iter().flatten();
        if described.flat_map(|each| all(each, info::METADATA)).any(|pair| found.is_mark(pair)) {
            return None;
        }
        for &value in wiring.values.iter().take_while(|value| value.producer == NONE) {
            let [exact, loose] = [true, false].map(|with_content| {
                let mut key = Vec::new();
                put_declared(&mut key, graph, value);
                if let Some(held) = at(&graph.initializers, value.initializer) {
                    put_signature(&mut key, held, with_content);
                }
                found.class(Class::Given(key), Types::default())
            });
            found.class_of.push(exact);
            found.loose_class_of.push(loose);
        }
        found.class_of.resize(wiring.values.len(), NONE);
        Some(found)
    }

    fn is_mark(&self, pair: &[u8]) -> bool {
        let key = one(pair, entry::KEY);
        key.starts_with(b"_") || self.marks.contains(key)
    }

    fn class(&mut self, class: Class, types: Types) -> u32 {
        *self.classes.entry(class).or_insert_with(|| {
            self.types.push(types);
            self.types.len() as u32 - 1
        })
    }

    /// Goes on to the next node of a new signature, and returns that as a model to be typed.
    pub fn next(&mut self, model: &Model) -> Result<Option<Model>> {
        let ((graph, wiring), mut key) = (parts(model)?, Vec::new());
        if self.results.len() < self.firsts.len() {
            return misuse("The last signature has not been given its types.");
        }
        for number in self.of_node.len()..graph.nodes.len() {
            key.clear();
            self.put_key(&mut key, graph, wiring, number);
            let Some(&signature) = self.numbers.get(&key) else {
                self.numbers.insert(key, self.firsts.len() as u32);
                self.firsts.push(number as u32);
                return self.extract(model, &[number as u32], false).map(Some);
            };
            for (&value, &class) in
                wiring.results.of(number).iter().zip(&self.results[signature as usize])
            {
                if value != NONE {
                    self.class_of[value as usize] = class;
                }
            }
            self.of_node.push(signature);
        }
        Ok(None)
    }

    /// Gives the latest signature the types of its results, those that are left out too.
    pub fn resolve(&mut self, model: &Model, types: Vec<Types>) -> Result<()> {
        let ((graph, wiring), signature) = (parts(model)?, self.results.len());
        let first = self.firsts.get(signature).map(|&first| first as usize);
        let Some(first) = first.filter(|&first| wiring.results.of(first).len() == types.len())
        else {
            return misuse("Give one type for each result of the latest signature.");
        };
        let is_constant = graph.nodes[first].is_constant();
        let class = |types: Types| match is_constant {
            true => self.class(Class::Constant(signature), types),
            false => self.class(Class::Computed(types.clone()), types),
        };
        let classes = types.into_iter().map(class).collect();
        self.results.push(classes);
        Ok(())
    }

    fn put_key(&mut self, key: &mut Vec<u8>, graph: &Graph, wiring: &Wiring, number: usize) {
        let is_loose = self.only_computes[number];
        let has_content = !graph.nodes[number].is_constant()
            || wiring
                .results
                .of(number)
                .iter()
                .any(|&v| self.is_looked_at.get(v as usize) == Some(&true));
        for field in Fields(&graph.nodes[number].bytes).filter(|field| field.is(field.number)) {
            match field.number {
                node::OP_TYPE | node::DOMAIN | node::OVERLOAD => key.extend(field.whole),
                node::METADATA if self.is_mark(field.content) => key.extend(field.whole),
                node::ATTRIBUTE => {
                    let mut held = Vec::new();
                    put_signature(&mut held, one(field.content, attribute::T), has_content);
                    put(key, node::ATTRIBUTE, &held);
                    held.clear();
                    put_those(&mut held, field.content, |field| !field.is(attribute::T));
                    put(key, node::ATTRIBUTE, &held);
                }
                _ => {}
            }
        }
        for (position, &value) in wiring.reads.of(number).iter().enumerate() {
            let Some(last) = self.last_read.get_mut(value as usize) else {
                put_integer(key, node::INPUT, NONE.into());
                continue;
            };
            if last.0 != number {
                *last = (number, position);
            }
            let loose = self.loose_class_of.get(value as usize).filter(|_| is_loose);
            put_integer(
                key,
                node::INPUT,
                (*loose.unwrap_or(&self.class_of[value as usize])).into(),
            );
            put_integer(key, node::INPUT, last.1 as u64);
        }
        for &value in wiring.results.of(number) {
            put_integer(key, node::OUTPUT, (value == NONE).into());
            wiring.values.get(value as usize).inspect(|&&value| put_declared(key, graph, value));
        }
    }

    /// Some nodes, given in order, as one model with the types that engines see.
    pub fn sample(&self, model: &Model, nodes: &[u32]) -> Result<Model> {
        if !nodes.is_sorted() || nodes.last().is_some_and(|&n| n as usize >= self.of_node.len()) {
            return misuse("Give nodes in order, and only those whose signatures are known.");
        }
        self.extract(model, nodes, true)
    }

    /// Some nodes, with the constants that they read. What other nodes make for them is an input.
    fn extract(&self, model: &Model, chosen: &[u32], as_shown: bool) -> Result<Model> {
        let (graph, wiring) = parts(model)?;
        let used =
            chosen.iter().flat_map(|&n| [&wiring.reads, &wiring.results].map(|l| l.of(n as usize)));
        let mut values: Vec<_> =
            used.flatten().filter(|&&v| v != NONE).map(|&v| v as usize).collect();
        values.sort_unstable();
        values.dedup();
        let (mut part, mut nodes) = (graph.emptied(), chosen.to_vec());
        for number in values {
            let value = wiring.values[number];
            let is_chosen = chosen.binary_search(&value.producer).is_ok();
            let is_computed =
                graph.nodes.get(value.producer as usize).is_some_and(|n| !n.is_constant());
            if is_computed && (as_shown || !is_chosen) {
                let Some(types) = self.types.get(self.class_of[number] as usize) else {
                    return misuse("Signatures are for a sorted model.");
                };
                let mut described = Vec::new();
                put(&mut described, info::NAME, &wiring.names[number]);
                put(
                    &mut described,
                    info::TYPE,
                    if as_shown { &types.shown } else { &types.inferred },
                );
                (if is_chosen { &mut part.infos } else { &mut part.inputs }).push(described.into());
                continue;
            }
            nodes.extend((value.producer != NONE).then_some(value.producer));
            part.inputs.extend(at(&graph.inputs, value.input).cloned());
            part.initializers.extend(at(&graph.initializers, value.initializer).cloned());
            part.infos.extend(at(&graph.infos, value.info).cloned());
            part.outputs.extend(at(&graph.outputs, value.output).cloned());
        }
        nodes.sort_unstable();
        nodes.dedup();
        part.nodes = nodes.into_iter().map(|number| graph.nodes[number as usize].clone()).collect();
        Ok(Model::of(if as_shown { &model.header } else { &self.versions }.clone(), part))
    }

    /// The graph's inputs with their initializers, as a model without nodes.
    pub fn inputs(model: &Model) -> Result<Model> {
        let (graph, wiring) = parts(model)?;
        let mut part = graph.emptied();
        part.inputs.clone_from(&graph.inputs);
        let given = wiring.values.iter().filter(|value| value.input != NONE);
        part.initializers
            .extend(given.filter_map(|v| at(&graph.initializers, v.initializer)).cloned());
        Ok(Model::of(model.header.clone(), part))
    }

    /// The values that the nodes read and those that they make, node by node, and the graph's
    /// outputs. What a node leaves out is not listed.
    pub fn ports(model: &Model) -> Result<[Vec<u32>; 3]> {
        let (graph, wiring) = parts(model)?;
        let [reads, results] = [&wiring.reads, &wiring.results].map(|lists| {
            let all = (0..graph.nodes.len()).flat_map(|number| lists.of(number));
            all.copied().filter(|&value| value != NONE).collect()
        });
        let named = (0..).zip(&wiring.values).filter(|(_, value)| value.output != NONE);
        let named: FxHashMap<_, _> =
            named.map(|(n, _)| (&wiring.names[n as usize][..], n)).collect();
        let outputs = graph.outputs.iter().filter_map(|output| named.get(one(output, info::NAME)));
        Ok([reads, results, outputs.copied().collect()])
    }

    /// The name of a value.
    pub fn value_name(model: &Model, value: u32) -> Result<String> {
        match at(&parts(model)?.1.names, value) {
            Some(name) => Ok(String::from_utf8_lossy(name).into_owned()),
            None => misuse("There is no value of that number."),
        }
    }

    /// The sources, targets and values of the edges, in the order of the inputs that they feed.
    pub fn edges(model: &Model) -> Result<(Vec<u32>, Vec<u32>, Vec<u32>)> {
        Ok(parts(model)?.1.edges().collect())
    }
}
