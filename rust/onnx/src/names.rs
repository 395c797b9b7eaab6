//! Giving each node a name of its own, and taking back those that were made up.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::tag::node;
use crate::wire::with_text;
use crate::{Model, Result, misuse, text};

impl Model {
    /// Names the nodes that have no name, and renames all but the first of each name.
    pub fn name_nodes(&mut self) {
        let mut taken = FxHashSet::default();
        taken.reserve(self.node_count());
        let lacking: Vec<_> = (self.nodes().enumerate())
            .filter(|(_, node)| matches!(node.get(node::NAME), name if name.is_empty() || !taken.insert(name)))
            .collect();
        let (mut made, mut suffixes) = (FxHashSet::default(), FxHashMap::default());
        made.reserve(lacking.len());
        let mut renamed = Vec::new();
        for (number, node) in lacking {
            let old = node.get(node::NAME);
            let numbered = || [node.get(node::OP_TYPE), format!("_{number}").as_bytes()].concat();
            let wanted = if old.is_empty() { numbered() } else { old.to_vec() };
            let (length, mut name) = (wanted.len(), wanted);
            while taken.contains(&name[..]) || made.contains(&name) {
                name.truncate(length);
                let suffix: &mut usize = suffixes.entry(name.clone()).or_default();
                *suffix += 1;
                name.extend(format!("_{suffix}").bytes());
            }
            renamed.push((number, with_text(&node.bytes, node::NAME, Some(&name)), old.is_empty()));
            made.insert(name);
        }
        let (mut renamed, mut first) = (renamed.into_iter().peekable(), 0);
        for &number in &self.order {
            let nodes = &mut self.graphs[number].nodes;
            let end = first + nodes.len();
            while let Some((at, bytes, is_made_up)) = renamed.next_if(|new| new.0 < end) {
                (nodes[at - first].bytes, nodes[at - first].name_is_made_up) = (bytes, is_made_up);
            }
            first = end;
        }
    }

    /// The names that [`Self::name_nodes`] gave to nodes without one.
    pub fn made_up_names(&self) -> Vec<String> {
        let made_up = self.nodes().filter(|node| node.name_is_made_up);
        made_up.map(|node| text(node.get(node::NAME))).collect()
    }

    /// Takes away the names that were made up, and these too.
    pub fn forget_names(&mut self, names: &[String]) {
        let names: FxHashSet<_> = names.iter().map(String::as_bytes).collect();
        for node in self.graphs.iter_mut().flat_map(|graph| &mut graph.nodes) {
            if node.name_is_made_up || (!names.is_empty() && names.contains(node.get(node::NAME))) {
                node.bytes = with_text(&node.bytes, node::NAME, None);
                node.name_is_made_up = false;
            }
        }
    }

    /// The names of some nodes of the main graph.
    pub fn names(&self, numbers: &[u32]) -> Result<Vec<String>> {
        let name = |&number: &u32| match self.graphs[0].nodes.get(number as usize) {
            Some(node) => Ok(text(node.get(node::NAME))),
            None => misuse("There is no node of that number."),
        };
        numbers.iter().map(name).collect()
    }
}
