"""Sizes read from the inputs must equal those that ONNX Runtime finds inside the model."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import passmgr
from passmgr.ir.analysis.shapes import Shapes
from passmgr.passes.sizes import hoist_sizes
from passmgr.sdk._rewriter import RewritePass
from passmgr.testing import check_pass, models
from tests.passes.harness import MAX, MIN, apply, mark, nodes_of, ops, parse
from tests.passes.test_generated import SHAPE_OPS


class Hoist(RewritePass):
    name = "hoist"

    def rewrite(self, editor):
        hoist_sizes(editor)


def inner_sizes(model):
    inputs = {value.name for value in model.graph.input}
    nodes = (node for node in nodes_of(model.graph) if node.op_type in ("Shape", "Size"))
    return [node.name for node in nodes if node.input[0] not in inputs]


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_same_for_all_sizes(source, result):
    """Try every small size of every variable dimension, whatever its name."""
    declared = {
        value.name: [dim.dim_value or None for dim in value.type.tensor_type.shape.dim]
        for value in source.graph.input
    }
    count = sum(dims.count(None) for dims in declared.values())
    before, after, accepted = session(source), session(result), 0
    for sizes in map(iter, itertools.product(range(8 if count < 3 else 4), repeat=count)):
        feeds = {
            name: np.ones([dim or next(sizes) for dim in dims], np.float32)
            for name, dims in declared.items()
        }
        try:
            expected = before.run(None, feeds)
        except Exception:
            continue
        accepted += 1
        for found, wanted in zip(after.run(None, feeds), expected, strict=True):
            shapes = [feed.shape for feed in feeds.values()]
            np.testing.assert_array_equal(found, wanted, err_msg=str(shapes), strict=True)
    assert accepted > 2


def model_of(inputs, nodes, opset=18):
    numbers = {"zero": 0, "one": 1, "two": 2, "minus": -1, "back": -2, "most": MAX, "least": MIN}
    weights = {name: np.array([number]) for name, number in numbers.items()}
    weights |= {"s0": np.array(0), "s1": np.array(1), "s2": np.array(2), "down": np.array(-2)}
    weights |= {"f0": np.float32(0), "f1": np.float32(1), "w": np.ones((1, 1, 3), np.float32)}
    weights["scales"] = np.array([1, 2, 0.75], np.float32)
    used = {name: np.asarray(array) for name, array in weights.items() if name in nodes}
    return parse(f"({inputs}) => (int64[?] y) {{ {nodes} y = Shape(v) }}", opset, **used)


ONE, TWO, WAVE = "float[a, b] x", "float[a, b] x, float[a, b] z", "float[a, 1, b] x"
SIZES = "r = Relu(z) s = Shape(r) a = Gather(s, zero) b = Gather(s, one) n = Gather(s, s1)"
CASES = [
    (TWO, "v = Add(x, z)"),
    (TWO, "u = Add(x, z) t = Transpose(x) v = Mul(u, t)"),
    (TWO, "v = Concat<axis=1>(x, z)"),
    (TWO, "u = Concat<axis=0>(x, z) v = Concat<axis=1>(z, u, x)"),
    (TWO, "v = MatMul(x, z)"),
    (TWO, f"{SIZES} v = Expand(x, s)"),
    (TWO, f"{SIZES} v = Tile(x, s)"),
    (TWO, f"{SIZES} v = Slice(x, a, b, one)"),
    (TWO, f"{SIZES} d = Sub(a, b) v = Slice(x, d, minus, one, two)"),
    (TWO, f"{SIZES} d = Neg(a) v = Slice(x, least, d, one)"),
    (TWO, f"{SIZES} d = Sub(a, two) p = Concat<axis=0>(zero, d, b, zero) v = Pad(x, p)"),
    (TWO, f"{SIZES} t = Concat<axis=0>(a, b) u, v = Split<axis=1>(x, t)"),
    *(
        (TWO, f"{SIZES} d = Sub(a, one) t = Concat<axis=0>({t}) v = Reshape<allowzero={k}>(x, t)")
        for t in ("b, a", "b, minus", "d, b", "zero, minus, b", "d, minus", "two, d, b")
        for k in (0, 1)
    ),
    (TWO, f"{SIZES} m = Gather(s, s0) v = Range(m, n, s2)"),
    (TWO, f"{SIZES} v = Range(n, s1, down)"),
    (TWO, f"{SIZES} f = Cast<to=1>(n) h = Sqrt(f) v = Range(f0, h, f1)"),
    (TWO, f"{SIZES} h = Div(s, two) v = ConstantOfShape(h)"),
    (TWO, f"{SIZES} h = Div(n, s2) v = Range(s0, h, s1)"),
    (TWO, f"{SIZES} e = Equal(s, two) h = Where(e, one, s) v = Expand(x, h)"),
    (ONE, "r = Relu(x) n = Size(r) v = Range(s0, n, s1)"),
    (ONE, "v = Flatten<axis=0>(x)"),
    (ONE, "u, v = Split<axis=1, num_outputs=2>(x)"),
    *(
        (ONE, f"v = Slice(x, {start}, {end}, one, {step})")
        for start, end, step in [
            ("one", "minus", "one"),
            ("back", "most", "one"),
            ("zero", "two", "two"),
            ("most", "least", "minus"),
            ("minus", "zero", "back"),
            ("two", "back", "minus"),
            ("least", "least", "minus"),
        ]
    ),
    (WAVE, "v = Conv<strides=[2], pads=[1, 0]>(x, w)"),
    (WAVE, 'v = Conv<strides=[2], auto_pad="SAME_LOWER">(x, w)'),
    (WAVE, "v = ConvTranspose<strides=[2], pads=[1, 2], output_padding=[1]>(x, w)"),
    (WAVE, "v = MaxPool<kernel_shape=[4], strides=[2]>(x)"),
    (WAVE, "v = MaxPool<kernel_shape=[4], strides=[2], ceil_mode=1>(x)"),
    (WAVE, "v = AveragePool<kernel_shape=[2], strides=[3], pads=[1, 1], ceil_mode=1>(x)"),
    (WAVE, 'v = MaxPool<kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER">(x)'),
    (WAVE, 'v = Resize(x, "", scales)'),
    ("float[1, 4, a, b] x", "u = DepthToSpace<blocksize=2>(x) v = SpaceToDepth<blocksize=4>(u)"),
]


@pytest.mark.parametrize(("inputs", "nodes"), CASES)
def test_a_size_is_right_for_every_input(inputs, nodes):
    source = model_of(inputs, nodes)
    model = ir.from_proto(source)
    passmgr.PassManager([Hoist()]).run(model)
    result = ir.to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    assert inner_sizes(result) == []
    assert_same_for_all_sizes(source, result)


def test_an_old_opset_gets_operators_that_it_has():
    source = model_of(TWO, "u = Add(x, z) v = Slice(u, one, minus, one)", opset=10)
    result = apply(source, Hoist())
    assert inner_sizes(result) == []
    assert_same_for_all_sizes(source, result)


def test_what_depends_on_data_or_is_held_stays():
    text = """(float[a, b] x, int64[2] k) => (int64[2] y, int64[2] e, int64[2] pinned,
            int64[1] rank) {
        n = NonZero(x) y = Shape(n) rank = Shape<end=1>(n)
        g = Expand(x, k) e = Shape(g)
        r = Relu(x) pinned = Shape(r)
    }"""
    source = mark(parse(text), "pinned", **{passmgr.ir.keys.ENGINE.name: "cpu"})
    assert inner_sizes(apply(source, Hoist())) == ["y", "e", "pinned"]


def test_a_target_becomes_constant_although_shape_is_for_the_host():
    text = """(float[a, b, 4] x) => (float[a, b, 2, 2] y) <int64[2] k = {2, 2}> {
        r = Relu(x) s = Shape<end=2>(r) t = Concat<axis=0>(s, k) y = Reshape(r, t)
    }"""
    assert ops(apply(parse(text), Hoist(), options={"host_ops": ["Shape"]})) == "Relu Reshape"


@pytest.mark.parametrize("pipeline", ["fold-shapes", Hoist()])
def test_heads_are_split_by_a_constant_target_with_allowzero(pipeline):
    text = """(float[a, b, 6] x) => (float[a, b, 3, 2] y) <int64[2] k = {-1, 2}> {
        r = Relu(x) s = Shape<end=2>(r) t = Concat<axis=0>(s, k) y = Reshape<allowzero=1>(r, t)
    }"""
    result = apply(parse(text), pipeline)
    assert ops(result) == "Relu Reshape"
    assert_same_for_all_sizes(parse(text), result)


def test_generated_models():
    check_pass(Hoist(), models(ops=[*SHAPE_OPS, "Shape"], min_steps=8), examples=20)


def test_a_size_is_built_once_for_all_layers():
    def count(layers):
        body = " ".join(
            f"s{k} = Shape(v{k}) c{k} = ConstantOfShape(s{k}) v{k + 1} = Add(v{k}, c{k})"
            for k in range(layers)
        )
        text = f"({TWO}) => (float[a, b] v{layers}) {{ v0 = Add(x, z) {body} }}"
        return len(apply(parse(text), Hoist()).graph.node) - 2 * layers

    assert count(1) == count(20)


def test_a_branch_that_does_not_run_cannot_fail_outside():
    text = f"""({TWO}) => (int64[?] y) <int64[1] minus = {{-1}}, int64 zero = {{0}}> {{
        n = Size(z) some = Greater(n, zero)
        y = If(some) <
            then_branch = a () => (int64[?] s) {{
                k = Shape<end=1>(z) t = Concat<axis=0>(k, minus) r = Reshape(x, t) s = Shape(r)
            }},
            else_branch = b () => (int64[?] e) {{ u = Relu(x) e = Shape(u) }}>
    }}"""
    result = apply(parse(text), Hoist())
    assert inner_sizes(result) == []
    assert_same_for_all_sizes(parse(text), result)


@pytest.mark.parametrize(
    ("bounds", "count"), [((1, 8, 2), 4), ((5, -1, -3), 2), ((0, 1, 0.1), None)]
)
def test_a_range_of_whole_floats_has_a_fixed_length(bounds, count):
    weights = {name: np.array(n, np.float32) for name, n in zip("abc", bounds, strict=True)}
    model = ir.from_proto(parse("() => (float[?] y) { y = Range(a, b, c) }", **weights))
    assert Shapes.of(model)[model.graph.outputs[0]].size == count
