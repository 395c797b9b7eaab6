//! The dense tensors of initializers and attributes, and keeping their weights out of the way.

use std::collections::HashMap;

use prost::bytes::Bytes;
use rustc_hash::FxHashSet;

use crate::model::Graph;
use crate::tag::{attribute, entry, graph, kind, node, tensor};
use crate::wire::{Fields, Rope, all, code, edited, integers, one, put, put_integer, put_those};
use crate::{Model, text};

const INT32: i32 = 6;
const INT64: i32 = 7;
const STRING: i32 = 8;
const EXTERNAL: i32 = 1;

/// Tells whether a tensor is bulk data, and not a shape or axes that inference must read.
pub fn is_weight(data_type: i32, dims: impl IntoIterator<Item = i64>) -> bool {
    let grow = |(rank, size): (usize, i64), dim| (rank + 1, size.saturating_mul(dim));
    match (data_type, dims.into_iter().fold((0, 1), grow)) {
        (INT32 | INT64, (0 | 1, size)) => size > 4096,
        (_, (_, size)) => size > 8 && data_type != STRING,
    }
}

fn holds_weight(held: &[u8]) -> bool {
    is_weight(code(held, tensor::DATA_TYPE), integers(held, tensor::DIMS))
}

fn is_external(held: &[u8]) -> bool {
    code(held, tensor::DATA_LOCATION) == EXTERNAL
}

/// The raw data of a weight that is in the model itself.
fn embedded(held: &[u8]) -> Option<&[u8]> {
    all(held, tensor::RAW_DATA).next().filter(|_| holds_weight(held) && !is_external(held))
}

fn raw_length(held: &[u8]) -> Option<usize> {
    all(held, tensor::RAW_DATA).next().map(<[u8]>::len)
}

/// Appends all that a signature says of a tensor: of a weight, only the type and the shape.
pub(crate) fn put_signature(key: &mut Vec<u8>, held: &[u8], with_content: bool) {
    let with_content = with_content && !holds_weight(held);
    put_those(key, held, |field| match field.number {
        tensor::DIMS | tensor::DATA_TYPE => true,
        number => number != tensor::NAME && with_content,
    });
}

/// The lengths of weights that the caller will write itself, by the locations that refer to them.
pub type Gaps = HashMap<String, usize>;

/// If the tensor refers to one of the gaps, encodes it with that as its raw data.
pub(crate) fn with_gap(held: &Bytes, gaps: &Gaps) -> Option<Rope> {
    let location = str::from_utf8(one(one(held, tensor::EXTERNAL_DATA), entry::VALUE)).ok()?;
    let (mut gap, mut out) = (Some(*gaps.get(location)?), Rope::default());
    for field in Fields(held) {
        if let Some(length) = gap.take_if(|_| field.number > tensor::RAW_DATA) {
            out.put_gap(tensor::RAW_DATA, length, location.into());
        }
        if !matches!(field.number, tensor::EXTERNAL_DATA | tensor::DATA_LOCATION) {
            out.extend(&held.slice_ref(field.whole));
        }
    }
    Some(out)
}

/// A tensor without its raw data, and where it is.
pub struct Stored {
    /// Its own name, or else that of its node's result.
    pub name: String,
    /// Its other fields.
    pub fields: Vec<u8>,
    /// The length of its raw data, if it has any.
    pub length: Option<usize>,
    /// It would move into a function with its node: it is in a body, or in an operator's attribute.
    pub is_inner: bool,
}

struct Place<'a> {
    /// The node whose attribute it is, or nothing.
    node: &'a [u8],
    holder: &'a Bytes,
    is_inner: bool,
}

impl Place<'_> {
    fn stored(&self, held: &[u8]) -> Stored {
        let own = one(held, tensor::NAME);
        let name = text(if own.is_empty() { one(self.node, node::OUTPUT) } else { own });
        let mut fields = Vec::new();
        put_those(&mut fields, held, |field| !field.is(tensor::RAW_DATA));
        Stored { name, fields, length: raw_length(held), is_inner: self.is_inner }
    }
}

impl Model {
    /// Shows each tensor to `edit`, which may return another.
    fn edit_tensors(&mut self, mut edit: impl FnMut(&[u8], &Place) -> Option<Vec<u8>>) {
        for &number in &self.order {
            let graph = &mut self.graphs[number];
            for holder in &mut graph.initializers {
                if let Some(new) = edit(holder, &Place { node: &[], holder, is_inner: number > 0 })
                {
                    *holder = new.into();
                }
            }
            for node in &mut graph.nodes {
                let new = edited(&node.bytes, node::ATTRIBUTE, |held| {
                    (code(held, attribute::TYPE) == kind::TENSOR).then_some(())?;
                    let is_inner = number > 0 || !node.is_constant();
                    let place = Place { node: &node.bytes, holder: &node.bytes, is_inner };
                    edited(held, attribute::T, |held| edit(held, &place))
                });
                if let Some(new) = new {
                    node.bytes = new.into();
                }
            }
        }
    }

    /// Returns a copy with a reference in place of each embedded weight, and those weights.
    ///
    /// A reference's location is `prefix` and then the weight's number.
    pub fn without_weights(&self, prefix: &str) -> (Self, Vec<Bytes>) {
        let mut hollow = Self::of(self.header.clone(), Graph::default());
        (hollow.graphs, hollow.order) = (self.graphs.clone(), self.order.clone());
        hollow.functions.clone_from(&self.functions);
        let mut weights = Vec::new();
        hollow.edit_tensors(|held, place| {
            let (data, mut out, mut location) = (embedded(held)?, Vec::new(), Vec::new());
            put_those(&mut out, held, |field| {
                !matches!(
                    field.number,
                    tensor::RAW_DATA | tensor::EXTERNAL_DATA | tensor::DATA_LOCATION
                )
            });
            put(&mut location, entry::KEY, b"location");
            put(&mut location, entry::VALUE, format!("{prefix}{}", weights.len()).as_bytes());
            put(&mut out, tensor::EXTERNAL_DATA, &location);
            put_integer(&mut out, tensor::DATA_LOCATION, EXTERNAL as u64);
            weights.push(place.holder.slice_ref(data));
            Some(out)
        });
        (hollow, weights)
    }

    /// The tensors whose data is external.
    pub fn external_tensors(&mut self) -> Vec<Stored> {
        let mut found = Vec::new();
        self.edit_tensors(|held, place| {
            if is_external(held) {
                found.push(place.stored(held));
            }
            None
        });
        found
    }

    /// Replaces each of [`Self::external_tensors`] for which another is given.
    pub fn replace_external_tensors(&mut self, others: Vec<Option<Vec<u8>>>) {
        let mut others = others.into_iter();
        self.edit_tensors(|held, _| is_external(held).then(|| others.next()?)?);
    }

    /// One of each set of tensors that are valid or not together: they differ only in their names
    /// and in their raw data, but not in its length.
    pub fn unlike_tensors(&mut self) -> Vec<Stored> {
        let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
        self.edit_tensors(|held, place| {
            let mut key = Vec::new();
            put_those(&mut key, held, |f| !f.is(tensor::NAME) && !f.is(tensor::RAW_DATA));
            if seen.insert((key, raw_length(held))) {
                found.push(place.stored(held));
            }
            None
        });
        found
    }

    /// Tells whether it has a tensor that the methods above pass over: a sparse one, or one of a
    /// list.
    pub fn has_other_tensors(&self) -> bool {
        let is_other = |held| {
            matches!(
                code(held, attribute::TYPE),
                kind::TENSORS | kind::SPARSE_TENSOR | kind::SPARSE_TENSORS
            )
        };
        self.graphs.iter().any(|graph| graph.others(graph::SPARSE_INITIALIZER).next().is_some())
            || self.nodes().any(|node| node.all(node::ATTRIBUTE).any(is_other))
    }
}
