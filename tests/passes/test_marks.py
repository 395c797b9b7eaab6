"""What the user marked outlives every pass: pins, host operators, watches and control edges."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st

import passmgr
from passmgr.ir.protos import graphs_of
from passmgr.ir.reference.difference import mismatch
from passmgr.testing import Sample, models
from passmgr.testing._samples import expected_runs
from tests.passes.harness import (
    EVERYTHING,
    EXACT,
    apply,
    mark,
    nodes_of,
    ops,
    optimised,
    parse,
    watch,
)
from tests.passes.test_fusion import ERF, TAIL, conv_bn, gelu, matmul_add, norm

V = "(float[4] x) => (float[4] y)"
BRANCHES = (
    "then_branch = t () => (float[4] a) { k = Sin(x) a = Identity(k) },"
    "else_branch = e () => (float[4] b) { k = Cos(x) b = Identity(k) }"
)
# In each, a rewrite of another node leaves `p` unread.
ORPHANS = {
    "folded shape": "(float[4] x) => (int64[1] y) { p = Sin(x) y = Shape(p) }",
    "constant target": "(float[N,4] x) => (float[?,?,?] y) <int64[2] k = {2,2}>"
    "{ p = Sin(x) s = Shape<end=1>(p) t = Concat<axis=0>(s, k) y = Reshape(x, t) }",
    "no-op": V + "{ p = Shape(x) e = Expand(x, p) y = Neg(e) }",
    "plain cast": V + "{ p = Sin(x) c = CastLike(x, p) y = Neg(c) }",
    "empty part": "(float[4] x, float[0] e) => (float[4] y){ p = Neg(e) y = Concat<axis=0>(x, p) }",
    "branch not taken": V + "<bool c = {1}> { p = Sin(x) y = If(c) <"
    "then_branch = t () => (float[4] a) { a = Neg(x) },"
    "else_branch = e () => (float[4] b) { b = Abs(p) }> }",
}


def names(model):
    return {node.name: node.op_type for node in nodes_of(model.graph)}


def watched(model):
    infos = (i for graph in graphs_of(model.graph) for i in (*graph.value_info, *graph.output))
    return sorted(info.name for info in infos if info.metadata_props)


def contents(model, wanted, inputs):
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    for name in set(wanted) - {info.name for info in exposed.graph.output}:
        exposed.graph.output.add(name=name)
    return [outputs for _, outputs in expected_runs(Sample(exposed, inputs))]


@pytest.mark.parametrize("case", ORPHANS)
def test_a_marked_node_outlives_its_readers(case):
    assert "p" not in names(optimised(parse(ORPHANS[case])))
    assert "p" in names(optimised(mark(parse(ORPHANS[case]), "p", _specified_engine_name="cpu")))
    assert watched(optimised(watch(parse(ORPHANS[case]), "p"))) == ["p"]


def test_a_pinned_node_that_is_left_unread_is_still_placed():
    source = mark(parse(ORPHANS["folded shape"]), "p", _specified_engine_name="cpu")
    compiled = passmgr.compile(source)
    assert [(part.engine, list(part.nodes)) for part in compiled.partitions] == [("cpu", ["p"])]
    assert compiled.run({"x": np.ones(4, "f")})["y"] == [4]


@pytest.mark.parametrize("pinned", ["a", "y"])
def test_a_no_op_beside_a_pinned_node_of_its_kind_is_no_loss(pinned):
    source = parse(
        "(float[2,2] x) => (float[2,2] z) { a = Transpose(x) b = Transpose<perm=[0,1]>(%s)"
        " y = Transpose(b) z = Add(a, y) }" % ("a" if pinned == "a" else "x")
    )
    assert "b" not in names(optimised(mark(source, pinned, _specified_engine_name="cpu")))


@pytest.mark.parametrize("make", [conv_bn, matmul_add, norm, lambda: gelu(ERF + TAIL)])
def test_no_fusion_swallows_a_watched_value(make):
    for name in names(make()):
        source = watch(make(), name)
        result, inputs = apply(source), Sample(source, awkward=False).inputs[:1]
        assert watched(result) == [name]
        assert not mismatch(*(contents(m, [name], inputs)[0] for m in (result, source)), 1e-5)


def test_a_watched_value_does_not_take_an_outputs_name():
    result = optimised(watch(parse(V + "{ a = Sin(x) y = Identity(a) }"), "a"))
    assert (ops(result), watched(result)) == ("Sin Identity", ["a"])


@pytest.mark.parametrize("reader", ["i", "x"])
def test_watched_values_in_both_branches_keep_their_one_name(reader):
    source = parse(V + f"<bool c = {{1}}> {{ i = If(c) <{BRANCHES}> y = Neg({reader}) }}")
    assert watched(optimised(watch(source, "k"))) == ["k", "k"]


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("s = Sin(x) d = Shape(s) a = passmgr.After(x, d) y = Neg(a)", "Sin Shape After Neg"),
        ("d = Sin(x) a = passmgr.After(x, d) s = Shape(a) y = Reshape(x, s)", "Sin After"),
        ("d = Sin(x) a = passmgr.After(x, d) y = CastLike(x, a)", "Sin After CastLike"),
        ("d = Sin(x) a = passmgr.After(x, d) y = Neg(x)", "Sin After Neg"),
        ("n = Neg(x) d = Sin(x) a = passmgr.After(n, d) y = Neg(a)", "Neg Sin After Neg"),
    ],
)
def test_a_control_edge_keeps_its_ends(nodes, left):
    assert ops(optimised(parse(f"{V} {{ {nodes} }}"))).removesuffix(" Identity") == left


def check_marks(sample, random):
    model = onnx.ModelProto.FromString(sample.model.SerializeToString())
    for node in nodes_of(model.graph):
        node.name = node.output[0]
    before, top = names(model), [node.name for node in model.graph.node]
    pinned, seen, edge = random.choice(list(before)), random.choice(top), random.choice(top)
    model.graph.node.append(
        onnx.helper.make_node("After", [top[0], edge], ["e"], "e", domain="passmgr")
    )
    model.opset_import.add(domain="passmgr", version=1)
    watch(mark(model, pinned, _specified_engine_name="cpu"), seen)
    result = optimised(model, EXACT, sample.inputs)
    for done in (result, apply(model, EVERYTHING)):
        assert names(done)[pinned] == before[pinned]
        assert (names(done)["e"], watched(done)) == ("After", [seen])
    runs = (contents(each, [seen], sample.inputs) for each in (result, model))
    assert not any(map(mismatch, *runs, [0] * len(sample.inputs)))


@pytest.mark.slow
@settings(max_examples=25)
@given(models(min_steps=4), st.randoms(use_true_random=False))
def test_marks_survive_in_generated_models(sample, random):
    check_marks(sample, random)


@settings(max_examples=25)
@given(models(min_steps=4, control_flow=False), st.data())
def test_a_host_operator_whose_result_is_computed_stays_itself(sample, data):
    op = data.draw(st.sampled_from(sorted(set(names(sample.model).values()))))
    result = apply(sample.model, options={"host_ops": [op]})
    hosted = {name for name, op_type in names(sample.model).items() if op_type == op}
    for node in result.graph.node:
        stands_for = "".join(entry.value for entry in node.metadata_props)
        if node.name in hosted or any(f'"{name}"' in stands_for for name in hosted):
            assert node.op_type in (op, "Constant")
