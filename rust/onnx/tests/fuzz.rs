//! No bytes make any call panic, and dissolving undoes outlining. PROPTEST_CASES sets the effort.

use passmgr_core::Cancel;
use passmgr_onnx::{Encoding, Kind, Model, Region, Regions, Schema, Signatures, Types};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use prost::encoding::{WireType, encode_key, encode_varint};

fn field(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut out);
    encode_varint(content.as_ref().len() as u64, &mut out);
    [&out, content.as_ref()].concat()
}

/// Two values to read, and what else the node has.
type Gene = (Index, Index, u8);

/// A sorted graph whose values start with `prefix`, and which may read those of `outer`.
fn graph(prefix: &str, outer: &[String], genes: &[Gene]) -> Vec<u8> {
    let weight = [vec![8, 9, 16, 2], field(8, format!("{prefix}w")), field(9, [7; 9])].concat();
    let (mut values, mut out) = ([outer, &[format!("{prefix}w")]].concat(), Vec::new());
    for (at, (first, second, extra)) in genes.iter().enumerate() {
        let result = format!("{prefix}{at}");
        let mut node = [first, second].map(|read| field(1, read.get(&values))).concat();
        node.extend(field(2, &result));
        if extra & 1 == 1 {
            node.extend(field(3, format!("node {result}")));
        }
        node.extend(field(
            4,
            ["Add", "Mul", "Constant", "QuantizeLinear"][usize::from(extra >> 6)],
        ));
        if extra & 14 == 0 && prefix.len() < 6 {
            let body =
                graph(&format!("{result}/"), &values, &genes[at..][..(genes.len() - at).min(2)]);
            node.extend(field(5, [field(1, "body"), field(6, body), vec![160, 1, 5]].concat()));
        } else if extra & 12 == 4 {
            node.extend(field(5, [field(1, "value"), field(5, &weight), vec![160, 1, 4]].concat()));
        }
        out.extend(field(1, [node, field(99, "unknown")].concat()));
        values.push(result);
    }
    let output = field(1, &values[values.len() - 1]);
    [out, field(2, prefix), field(5, weight), field(12, output)].concat()
}

fn genes() -> impl Strategy<Value = Vec<Gene>> {
    vec(any::<Gene>(), 1..10)
}

fn open(bytes: &[u8]) -> Option<Model> {
    Model::open(&bytes.to_vec().into()).ok()?
}

/// Outlines the main graph's nodes in runs of `size`, and leaves every third run in place.
fn outline(model: &mut Model, size: usize) -> passmgr_onnx::Result<()> {
    let nodes: Vec<_> = (0..model.node_count() as u32).collect();
    let ends: Vec<_> = nodes.chunks(size).map(|run| run[run.len() - 1] + 1).collect();
    let kinds: Vec<_> = [0, 0, u32::MAX].into_iter().cycle().take(ends.len()).collect();
    let shared = [Region { function: field(10, "parts"), call: field(7, "parts") }];
    model.outline(&Regions { nodes: &nodes, ends: &ends, kinds: &kinds, shared: &shared })
}

/// Makes every call, and goes on after a refusal.
fn exercise(bytes: &[u8]) -> Option<()> {
    let nested = |number| (number, Kind::Message(0), true);
    let numbers = [(2, Kind::Text, false), (8, Kind::Varints, true), (9, Kind::Fixed(3), false)];
    Schema(vec![[[1, 6, 7].map(nested), numbers].concat()]).check(bytes);
    let mut model = open(bytes)?;
    let _ = (model.header(), model.dissolve("parts"), model.has_other_tensors());
    model.name_nodes();
    let _ = (model.made_up_names(), model.forms(), model.unlike_tensors(), model.names(&[0, 5]));
    let (mut hollow, _) = model.without_weights("#");
    let tensors = hollow.external_tensors().into_iter().map(|tensor| Some(tensor.fields));
    hollow.replace_external_tensors(tensors.collect());
    let _ = (hollow.encode_with(&[("#0".into(), 9)].into()), model.sort(Cancel::NEVER));
    if let Some(mut signatures) = Signatures::new(&model, Vec::new()) {
        while let Ok(Some(alone)) = signatures.next(&model) {
            alone.encode();
            (0..4).find(|&count| signatures.resolve(&model, vec![Types::default(); count]).is_ok());
        }
        let _ = (signatures.sample(&model, &[0, 2]).map(|m| m.encode()), Signatures::edges(&model));
        let _ = (Signatures::inputs(&model).map(|m| m.encode()), Signatures::ports(&model));
        let _ = Signatures::value_name(&model, 3);
    }
    model.forget_names(&[]);
    let _ = outline(&mut model, 2);
    open(&model.encode().joined())?.dissolve("parts").ok()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        cases: std::env::var("PROPTEST_CASES").map_or(3000, |cases| cases.parse().unwrap()),
        ..ProptestConfig::default()
    })]

    #[test]
    fn dissolving_gives_back_every_byte(genes in genes(), size in 1..4usize) {
        let original = [vec![8, 10], field(7, graph("v", &[], &genes)), field(99, "more")].concat();
        let mut model = open(&original).unwrap();
        model.name_nodes();
        model.sort(Cancel::NEVER).unwrap();
        model.forget_names(&[]);
        outline(&mut model, size).unwrap();
        let mut again = open(&model.encode().joined()).unwrap();
        prop_assert!(again.has_functions());
        again.dissolve("parts").unwrap();
        prop_assert_eq!(again.encode().joined(), original);
    }

    #[test]
    fn damaged_models_never_panic(
        genes in genes(),
        is_outlined: bool,
        edits in vec(any::<(Index, Index, Option<u8>)>(), 0..5),
    ) {
        let mut model = open(&field(7, graph("v", &[], &genes))).unwrap();
        if is_outlined {
            outline(&mut model, 2).unwrap();
        }
        let mut bytes = model.encode().joined();
        for (at, from, byte) in edits {
            let at = at.index(bytes.len());
            bytes[at] = byte.unwrap_or(*from.get(&bytes));
        }
        exercise(&bytes);
    }

    #[test]
    fn noise_never_panics(bytes in vec(prop_oneof![0..64u8, any::<u8>()], 0..60)) {
        exercise(&field(7, bytes));
    }
}

#[test]
fn great_depth_needs_no_stack() {
    let holding = |body| field(1, field(5, [field(6, body), vec![160, 1, 5]].concat()));
    let deep = field(7, (0..3000).fold(Vec::new(), |body, _| holding(body)));
    let schema = Schema(vec![[1, 5, 6, 7].map(|number| (number, Kind::Message(0), true)).to_vec()]);
    assert_eq!(schema.check(&deep), Encoding::Odd);
    assert!(Model::open(&deep.into()).is_err());
    let groups = [vec![11; 1_000_000], vec![12; 1_000_000]].concat();
    assert_eq!(schema.check(&groups), Encoding::Odd);
    assert_eq!(schema.check(&groups[1..]), Encoding::Corrupt);
}
