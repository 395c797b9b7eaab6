"""fuse-elementwise and channels-last, against ONNX Runtime on the model as it was."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st

from passmgr.errors import PipelineError
from passmgr.ir import keys, provenance
from passmgr.ir.functions import inlined
from passmgr.ir.reading import read_model
from passmgr.ir.structure import all_nodes
from passmgr.ir.writing import to_proto
from passmgr.pipeline import PassManager
from passmgr.pipeline.instruments.verify import Verify
from passmgr.testing import Sample, check_pass, models
from tests.support import assert_same, model, onnx_runtime

pytestmark = pytest.mark.filterwarnings("error::passmgr.errors.PassmgrWarning")

FUSE, LAST = "fuse-elementwise", "channels-last"
BOTH = f"{LAST},{FUSE}"
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.uniform(0.1, 0.5, shape).astype(np.float32)
    for name, shape in {"w": (3, 3, 1, 1), "c": (3, 1, 1), "k": (3,), "one": ()}.items()
}
X = RANDOM.normal(size=(3, 3, 3, 3)).astype(np.float32)  # so that a wrong axis still fits


def network(nodes, outputs="y", opset=18, ir_version=10):
    """A model of `x` and the weights, as it is read. Each node is named after its result."""
    results = ", ".join(f"float[?,?,?,?] {name}" for name in outputs.split())
    proto = model(f"g (float[n,3,3,3] x) => ({results}) {{ {nodes} }}", opset, ir_version)
    for node in proto.graph.node:
        node.name = node.output[0]
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in WEIGHTS.items())
    return read_model(proto)


def checked(net, pipeline, feeds=None, instruments=()):
    """Run the passes, check the result in each of its forms, and return its operators."""
    feeds = feeds or {"x": X}
    before = to_proto(net)
    expected = onnx_runtime(before, feeds)
    PassManager.parse(pipeline).run(net, instruments=[Verify(), *instruments])
    after = to_proto(net)
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    names = [node.name for node in all_nodes(net.graph)]
    assert len(set(names)) == len(names)
    assert {f.name for f in after.functions} == {
        n.op_type for n in all_nodes(net.graph) if n.domain
    }
    flat = inlined(net)
    assert not flat.functions and set(flat.opset_imports) == {""}
    for form in (after, to_proto(flat), to_proto(read_model(after))):
        assert_same(onnx_runtime(form, feeds), expected, 1e-4, 1e-5)
    titles = (n.op_type.rpartition("_")[0] or n.op_type for n in all_nodes(net.graph))
    return " ".join(titles)


def node(net, name):
    return next(node for node in net.graph if node.name == name)


CHAIN = "a = Conv(x, w) b = Add(a, c) y = Relu(b)"


@pytest.mark.parametrize(
    ("nodes", "outputs", "expected"),
    [
        (CHAIN, "y", "Conv_Add_Relu"),
        (CHAIN, "y b", "Conv_Add Relu"),
        ("a = Conv(x, w) s = Sigmoid(a) y = Mul(a, s)", "y", "Conv_Sigmoid_Mul"),
        ("a = Conv(x, w) s = Sigmoid(a) y = Mul(a, s)", "y s", "Conv Sigmoid Mul"),
        ("a = Neg(x) b = Softmax(a) y = Add(a, b)", "y", "Neg Softmax_Add"),
        ("a = Conv(x, w) b = Conv(x, w) y = Add(a, b)", "y", "Conv Conv_Add"),
        ("a = Abs(x) b = Mul(a, a) y = Clip(b, , one)", "y", "Abs_Mul_Clip"),
        ("a = GlobalMaxPool(x) b = Tanh(a) y = Mul(b, x)", "y", "GlobalMaxPool_Tanh Mul"),
        ("a = Transpose<perm=[0,1,3,2]>(x) y = Relu(a)", "y", "Transpose Relu"),
        ("a = Less(x, one) b = Not(a) y = Cast<to=1>(b)", "y", "Less_Not_Cast"),
    ],
)
def test_what_fuses(nodes, outputs, expected):
    assert checked(network(nodes, outputs), FUSE) == expected


def test_a_fused_node_stands_for_its_members():
    net = network(CHAIN)
    checked(net, FUSE)
    assert sorted(provenance.origins(node(net, "a"))) == ["a", "b", "y"]


def test_alike_bodies_share_a_name_and_others_never():
    def called(nodes, opset=18):
        net = network(nodes, opset=opset)
        checked(net, FUSE)
        return {node.op_type for node in net.graph}

    leaky = "a = Conv(x, w) y = LeakyRelu<alpha=0.5>(a)"
    twice = "p = Conv(x, w) q = LeakyRelu<alpha=0.5>(p) " + leaky.replace("x", "q")
    assert called(leaky) == called(twice)
    assert called(leaky) != called(leaky.replace("0.5", "0.25"))
    assert called(leaky) != called(leaky, opset=13)


def test_the_size_limit_holds_across_runs():
    net = network("a = Neg(x) b = Sin(a) d = Cos(b) e = Abs(d) y = Exp(e)")
    assert checked(net, f"repeat({FUSE}{{max-nodes=3}})") == "Neg_Sin_Cos Abs_Exp"
    with pytest.raises(PipelineError, match="at least 2"):
        PassManager.parse(f"{FUSE}{{max-nodes=1}}")


@pytest.mark.parametrize(
    ("key", "value", "names", "fused", "moved"),
    [
        (keys.STREAM_LABEL, "s", "a b y", "Conv_Add_Relu", "Transpose NhwcConv Add Relu Transpose"),
        (keys.STREAM_LABEL, "s", "b y", "Conv Add_Relu", "Transpose NhwcConv Add Relu Transpose"),
        (keys.ENGINE, "cpu", "a", "Conv Add_Relu", "Conv Add Relu"),
        (
            keys.CANNOT_BE_DELETED,
            True,
            "y",
            "Conv_Add Relu",
            "Transpose NhwcConv Add Transpose Relu",
        ),
    ],
)
def test_constraints_are_kept(key, value, names, fused, moved):
    for pipeline, expected in ((FUSE, fused), (LAST, moved)):
        net = network(CHAIN)
        for name in names.split():
            key.set(node(net, name), value)
        assert checked(net, pipeline) == expected
        for new in net.graph:
            assert (key.get(new) == value) == (provenance.origins(new)[0] in names.split())


@pytest.mark.parametrize("pipeline", [FUSE, LAST, BOTH])
def test_a_watched_value_stays(pipeline):
    net = network(CHAIN)
    node(net, "b").outputs[0].metadata_props["passmgr.watch"] = "true"
    probe = to_proto(net)
    checked(net, pipeline)
    (watched,) = (v for n in net.graph for v in n.outputs if "passmgr.watch" in v.metadata_props)
    net.graph.outputs.append(watched)
    probe.graph.output.add(name="b")
    assert_same(onnx_runtime(to_proto(net), {"x": X}), onnx_runtime(probe, {"x": X}))


POOL = "MaxPool<kernel_shape=[2,2]>"
TO_FIRST, TO_LAST = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"


@pytest.mark.parametrize(
    ("nodes", "outputs", "expected"),
    [
        (f"a = Conv(x, w) b = Relu(a) y = {POOL}(b)", "y", "T NhwcConv Relu NhwcMaxPool T"),
        (f"a = Conv(x, w) y = {POOL}(a)", "y a", "T NhwcConv T NhwcMaxPool T"),
        ("a = Conv(x, w) b = Mul(a, k) y = PRelu(b, c)", "y", "T NhwcConv Mul PRelu T"),
        ("a = Conv(x, w) y = Add(x, a)", "y", "T NhwcConv Add T"),
        ("a = Conv(x, w) m = Neg(k) y = Add(a, m)", "y", "T NhwcConv T Neg Add"),
        ("a = Conv(x, w) y = Concat<axis=-3>(a, x, a)", "y", "T NhwcConv Concat T"),
        ("a = Conv(x, w) y = Softmax<axis=1>(a)", "y", "T NhwcConv T Softmax"),
        ("y = BatchNormalization(x, k, k, k, k)", "y", "BatchNormalization"),
        ("a = Conv(x, w) y = LRN<size=3>(a)", "y", "T NhwcConv NhwcLRN T"),
        ("y, i = MaxPool<kernel_shape=[2,2]>(x)", "y", "MaxPool"),
        (f"t = {TO_FIRST}(x) a = Conv(t, w) y = {TO_LAST}(a)", "y", "NhwcConv"),
        (f"t = {TO_FIRST}(x) a = Conv(t, w) y = {TO_FIRST}(a)", "y t", "T NhwcConv T T"),
        (
            f"a = Conv(x, w) t = {TO_LAST}(a) u = {TO_FIRST}(t) y = Conv(u, w)",
            "y",
            "T NhwcConv NhwcConv T",
        ),
        (
            "a = Conv(x, w) q = QuantizeLinear(a, one) y = DequantizeLinear(q, one)",
            "y",
            "T NhwcConv QuantizeLinear DequantizeLinear T",
        ),
        (
            "a = Conv(x, w) q = QuantizeLinear(a, k) y = DequantizeLinear(q, k)",
            "y",
            "T NhwcConv T QuantizeLinear DequantizeLinear",
        ),
    ],
)
def test_what_moves(nodes, outputs, expected):
    assert checked(network(nodes, outputs), LAST).replace("Transpose", "T") == expected


@pytest.mark.parametrize("dims", [[1, 2, 4], [1, 2, 3, 4, 5]])
def test_other_ranks(dims):
    shape = ",".join("?" * len(dims))
    text = f"g (float{dims} x) => (float[{shape}] y) {{ a = GlobalAveragePool(x) y = Sub(x, a) }}"
    feeds = {"x": RANDOM.normal(size=dims).astype(np.float32)}
    found = checked(read_model(model(text)), LAST, feeds)
    assert found == "Transpose NhwcGlobalAveragePool Sub Transpose"


@pytest.mark.parametrize(("opset", "ir_version"), [(9, 4), (21, 10)])
def test_both_together(opset, ir_version):
    net = network(f"{CHAIN} z = Conv(y, w)", "z", opset, ir_version)
    assert checked(net, BOTH) == "Transpose NhwcConv_Add_Relu NhwcConv Transpose"
    assert not PassManager.parse(BOTH).run(net).changed


def test_inside_bodies():
    net = network(
        """a = Conv(x, w) r = Relu(a) s = ReduceSum<keepdims=0>(x) p = Less(s, s) y = If(p) <
        then_branch = t () => (float[?,?,?,?] u) { u = Neg(r) },
        else_branch = e () => (float[?,?,?,?] v) { d = Conv(r, w) v = Tanh(d) }>"""
    )
    assert checked(net, BOTH) == (
        "Transpose NhwcConv_Relu ReduceSum_Less If Neg Transpose NhwcConv_Tanh Transpose"
    )


STEPS = [
    *("Conv({0}, w)", "AveragePool<kernel_shape=[1,1]>({0})", "Tanh({0})", "Softmax({0})"),
    *("Add({0}, {1})", "Mul({0}, c)", "Sub(k, {0})", "Max({0}, one, {1})", "Identity({0})"),
    *(TO_FIRST + "({0})", TO_LAST + "({0})", "BatchNormalization({0}, k, k, k, k)"),
]


@st.composite
def networks(draw):
    values, nodes = ["x"], []
    for number in range(draw(st.integers(1, 10))):
        recent = st.sampled_from(values[:-4:-1])
        nodes.append(
            f"v{number} = " + draw(st.sampled_from(STEPS)).format(draw(recent), draw(recent))
        )
        values.append(f"v{number}")
    outputs = {values[-1], *draw(st.lists(st.sampled_from(values[1:]), max_size=2))}
    return " ".join(nodes), " ".join(sorted(outputs)), draw(st.sets(st.sampled_from(values[1:])))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(networks(), st.sampled_from([FUSE, LAST, BOTH, f"{FUSE},{LAST}"]))
def test_generated_networks_keep_their_results(drawn, pipeline):
    nodes, outputs, labelled = drawn
    net = network(nodes, outputs)
    for name in labelled:
        keys.STREAM_LABEL.set(node(net, name), "s")
    checked(net, pipeline)


@pytest.mark.parametrize("pipeline", [FUSE, LAST, BOTH])
def test_the_contract_of_a_pass(pipeline):
    net = network(f"{CHAIN} p = {POOL}(y) t = {TO_LAST}(p) z = Exp(t)", "y z")
    keys.STREAM_LABEL.set(node(net, "a"), "s")
    assert check_pass(pipeline, Sample(to_proto(net), [{"x": X}]), tolerance=1e-5).functions


def test_fusing_keeps_the_contract_on_generated_models():
    check_pass(FUSE, models(), examples=25)
