//! Grouping the nodes that are valid or not together.

use rustc_hash::FxHashMap;

use crate::tag::{attribute, kind, node};
use crate::wire::{Fields, code, edited, one, put, put_integer, put_those};
use crate::{Model, text};

/// As many as a message lists.
const MOST_NAMES: usize = 8;

/// The nodes with one operator, the same inputs and outputs left out, and attributes of the same
/// names and types.
pub struct Form {
    /// The first of them, without its bodies and its tensor.
    pub node: Vec<u8>,
    /// The names of the first few.
    pub names: Vec<String>,
    /// How many there are.
    pub count: usize,
}

impl Model {
    /// The forms of the nodes of all graphs, in the order of their first nodes.
    pub fn forms(&self) -> Vec<Form> {
        let (mut forms, mut key) = (Vec::<Form>::new(), Vec::new());
        let mut numbers = FxHashMap::<Vec<u8>, usize>::default();
        for node in self.nodes() {
            key.clear();
            for field in Fields(&node.bytes).filter(|field| field.is(field.number)) {
                let (number, held) = (field.number, field.content);
                match number {
                    node::OP_TYPE | node::DOMAIN | node::OVERLOAD => key.extend(field.whole),
                    node::INPUT | node::OUTPUT => {
                        key.extend([number as u8, held.is_empty().into()])
                    }
                    node::ATTRIBUTE => {
                        put(&mut key, number, one(held, attribute::NAME));
                        put(&mut key, number, one(held, attribute::REF_ATTR_NAME));
                        put_integer(&mut key, number, code(held, attribute::TYPE) as u64);
                    }
                    _ => {}
                }
            }
            let number = numbers.get(&key).copied().unwrap_or_else(|| {
                let hollow = edited(&node.bytes, node::ATTRIBUTE, without_content);
                let node = hollow.unwrap_or_else(|| node.bytes.to_vec());
                forms.push(Form { node, names: Vec::new(), count: 0 });
                *numbers.entry(key.clone()).or_insert(forms.len() - 1)
            });
            let form = &mut forms[number];
            form.count += 1;
            if form.names.len() < MOST_NAMES {
                form.names.push(text(node.get(node::NAME)));
            }
        }
        forms
    }
}

fn without_content(held: &[u8]) -> Option<Vec<u8>> {
    matches!(code(held, attribute::TYPE), kind::GRAPH | kind::TENSOR).then(|| {
        let mut out = Vec::new();
        put_those(&mut out, held, |field| !field.is(attribute::G) && !field.is(attribute::T));
        out
    })
}
