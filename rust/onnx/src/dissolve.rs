//! Undoing [`Model::outline`].

use std::mem::take;

use prost::bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Graph, Node};
use crate::outline::{POSITION, POSITIONS};
use crate::tag::{attribute, entry, function, info, node};
use crate::wire::{all, integers, one, put_those};
use crate::{Model, Result, refuse};

/// The partitions by name. Each is taken away when it is dissolved.
type Functions<'a> = FxHashMap<&'a [u8], Option<&'a Bytes>>;

impl Model {
    /// Puts the nodes of the functions of `domain` back in their places. O(length).
    ///
    /// A graph in which another tool has rewired a call is left as it is, for a general inliner.
    pub fn dissolve(&mut self, domain: &str) -> Result<()> {
        self.wirings.clear();
        let (mut kept, domain) = (self.functions.clone(), domain.as_bytes());
        let is_partition = |f: &Bytes| one(f, function::DOMAIN) == domain;
        let partitions: Vec<_> = kept.iter().filter(|f| is_partition(f)).cloned().collect();
        let mut left: Functions =
            partitions.iter().map(|f| (one(f, function::NAME), Some(f))).collect();
        self.walk(|graph| dissolve(graph, domain, &mut left))?;
        kept.retain(|f| !is_partition(f) || left[one(f, function::NAME)].is_some());
        self.functions = kept;
        Ok(())
    }
}

fn dissolve(graph: &mut Graph, domain: &[u8], left: &mut Functions) -> Result<()> {
    let is_call = |node: &Node| node.get(node::DOMAIN) == domain;
    let noted: Vec<_> = graph.nodes.iter_mut().filter(|n| !is_call(n)).map(take_position).collect();
    let (calls, plain): (Vec<_>, Vec<_>) = graph.nodes.iter().partition(|node| is_call(node));
    let (mut bodies, mut called) = (Vec::new(), FxHashSet::default());
    for call in &calls {
        let name = call.get(node::OP_TYPE);
        let Some(callee) = left.get(name) else {
            let message = "node {!r} calls the partition {!r}, which the file lacks. \
                Partition the model again.";
            return refuse(message, &[call.get(node::NAME), name]);
        };
        bodies.extend(callee.filter(|callee| is_intact(call, callee) && called.insert(name)));
    }
    let is_idle = calls.is_empty() && noted.iter().all(Option::is_none);
    if is_idle || bodies.len() < calls.len() || names_clash(graph, &plain, &bodies) {
        return Ok(());
    }
    let (mut others, mut in_run_order, infos) = (Vec::new(), Vec::new(), graph.infos.len());
    for (node, place) in plain.into_iter().zip(noted) {
        match place {
            Some(place) => in_run_order.push((place, node.clone())),
            None => others.push(node.clone()),
        }
    }
    for (call, body) in calls.into_iter().zip(bodies) {
        let held = call.all(node::ATTRIBUTE).find(|held| one(held, attribute::NAME) == POSITIONS);
        let mut places: Vec<_> = integers(held.unwrap_or_default(), attribute::INTS).collect();
        if places.len() != all(body, function::NODE).count() {
            places.clear();
        }
        let places = places.into_iter().chain(std::iter::repeat(-1));
        in_run_order
            .extend(places.zip(all(body, function::NODE).map(|n| Node::new(body.slice_ref(n)))));
        graph.infos.extend(all(body, function::VALUE_INFO).map(|info| body.slice_ref(info)));
        left.insert(one(body, function::NAME), None);
    }
    graph.nodes = in_their_places(others, in_run_order);
    if graph.infos.len() > infos {
        // Their order is not recorded. Exporters list them in that of the nodes.
        let results = graph.nodes.iter().flat_map(|node| node.all(node::OUTPUT));
        let places: FxHashMap<_, usize> = results.zip(0..).collect();
        graph.infos.sort_by_cached_key(|described| places.get(one(described, info::NAME)).copied());
    }
    Ok(())
}

/// Puts each node at its place and the others in the gaps, if the places allow that.
fn in_their_places(others: Vec<Node>, in_run_order: Vec<(i64, Node)>) -> Vec<Node> {
    let mut is_free = vec![true; others.len() + in_run_order.len()];
    let claim = |place: i64| is_free.get_mut(usize::try_from(place).ok()?).map(take);
    if !in_run_order.iter().map(|(place, _)| *place).map(claim).all(|free| free == Some(true)) {
        return others.into_iter().chain(in_run_order.into_iter().map(|(_, node)| node)).collect();
    }
    let gaps = (0..is_free.len()).filter(|&place| is_free[place]).zip(others);
    let mut nodes = vec![Node::new(Bytes::new()); is_free.len()];
    for (place, node) in in_run_order.into_iter().map(|(at, node)| (at as usize, node)).chain(gaps)
    {
        nodes[place] = node;
    }
    nodes
}

fn take_position(node: &mut Node) -> Option<i64> {
    let pair = node.all(node::METADATA).find(|pair| one(pair, entry::KEY) == POSITION)?;
    let place =
        str::from_utf8(one(pair, entry::VALUE)).ok().and_then(|text| text.parse::<u32>().ok());
    let mut rest = Vec::new();
    put_those(&mut rest, &node.bytes, |field| !std::ptr::eq(field.content, pair));
    node.bytes = rest.into();
    place.map(i64::from)
}

fn is_intact(call: &Node, callee: &[u8]) -> bool {
    call.all(node::INPUT).eq(all(callee, function::INPUT))
        && call.all(node::OUTPUT).eq(all(callee, function::OUTPUT))
}

/// Tells whether another tool has given the inner values of two partitions the same name.
fn names_clash(graph: &Graph, plain: &[&Node], bodies: &[&Bytes]) -> bool {
    let mut taken: FxHashSet<_> = graph.input_names().chain(graph.initializer_names()).collect();
    let inner = bodies.iter().flat_map(|body| all(body, function::NODE));
    let nodes = plain.iter().map(|node| &node.bytes[..]).chain(inner);
    nodes
        .flat_map(|node| all(node, node::OUTPUT))
        .any(|name| !name.is_empty() && !taken.insert(name))
}
