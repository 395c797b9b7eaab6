"""Nodes that OpenVINO alone gets wrong. Each must be right, and most must stay on the device."""

import platform
from importlib.util import find_spec

import numpy as np
import pytest
from onnx import ValueInfoProto, helper, numpy_helper

import passmgr
from passmgr.engines.openvino.engine import OpenVino
from passmgr.ir.reading import read_model
from tests.support import model, onnx_runtime

pytestmark = [
    pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra"),
    pytest.mark.filterwarnings("ignore:.*which holds only"),
]

f4, i4, i8, inf, nan = np.float32, np.int32, np.int64, np.inf, np.nan
BIG = 2**26 + 3


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype("f")


def case(nodes, opset=18, **arrays):
    """Capitals name constants, and `any` has unknown sizes. The results are `y` and any `z`."""
    return pytest.param(nodes, opset, arrays, id=" ".join(nodes.split())[:60])


def engines_of(nodes, opset, arrays):
    """Compare a run with ONNX Runtime's, and return the engines that took part."""
    proto, feeds = model(f"g () => () {{ {nodes} }}", opset, com_microsoft=1), {}
    for name, value in arrays.items():
        array = np.asarray(value)
        if name.isupper():
            proto.graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            dims = [None] * array.ndim if name.startswith("any") else array.shape
            dtype, feeds[name] = helper.np_dtype_to_tensor_dtype(array.dtype), array
            proto.graph.input.append(helper.make_tensor_value_info(name, dtype, dims))
    made = {name for node in proto.graph.node for name in node.output}
    proto.graph.output.extend(ValueInfoProto(name=name) for name in "yz" if name in made)
    with passmgr.compile(proto, ["openvino", "cpu"], options={"compile_fallback": False}) as built:
        outputs = built.run(feeds)
        for name, want in onnx_runtime(proto, feeds).items():
            if want.dtype.kind == "f":
                np.testing.assert_allclose(outputs[name], want, 1e-4, 1e-5, strict=True)
            else:
                np.testing.assert_array_equal(outputs[name], want, strict=True)
        return {part.engine for part in built.partitions}


TIES = np.random.default_rng(0).integers(0, 3, 300).astype("f")
POOL = "ceil_mode=1, kernel_shape=[{0}, {0}], strides=[2, 2], pads=[1, 1, 1, 1]"
LAYER = {"x": floats(3, 1, 2), "W": floats(1, 8, 2), "R": floats(1, 8, 2)}

KEPT = [
    case("y = Relu(x) z = Greater(x, A)", x=f4([nan, -1, 1]), A=f4(0)),
    case("y = ReduceMax(x, A) z = ReduceMin(x, A)", x=f4([[-inf] * 2, [inf] * 2, [1, inf]]), A=[1]),
    case("y = ReduceMax(any, A)", any=floats(2, 0), A=[1]),
    case("y = Range(A, x, B)", A=i4(0), x=i4(-3), B=i4(1)),
    case("y, z = TopK(x, K)", x=TIES, K=[200]),
    case("y = Pad(x, p)", x=f4([1, 2, 3]), p=[-4, 2]),
    case("y = Pad(x, P)", x=f4([1, 2, 3]), P=[-1, 2]),
    case("y = Pad(x, P, c)", x=f4([1, 2, 3]), P=[1, 2], c=f4(7)),
    case(f"y = MaxPool<{POOL.format(2)}>(x)", 22, x=floats(1, 2, 5, 5)),
    case(f"y = AveragePool<count_include_pad=1, {POOL.format(3)}>(x)", 19, x=floats(1, 2, 6, 6)),
    case("y = HardSigmoid<beta=0.0>(x)", x=floats(5)),
    case("y = ThresholdedRelu(x)", x=f4([-inf, 2, inf])),
    case("d = Div(x, A) y = Floor(d)", x=np.arange(20, dtype="f") * 41, A=f4(41)),
    case("d = Div(x, A) y = Cast<to=6>(d)", x=np.arange(20, dtype="f") * 41, A=f4(41)),
    case('y = Resize<mode="linear", antialias=1>(x, , S)', x=floats(1, 6), S=f4([1, 0.5])),
    case("y = DFT(x, , A)", 20, x=floats(1, 4, 3, 2), A=i8(1)),
    case("y = LSTM<hidden_size=2>(x, W, R, , , , , P)", **LAYER, P=floats(1, 6)),
    case("y = RotaryEmbedding(x, c, s, p)", 23,
         x=floats(2, 4, 3, 8), c=floats(9, 4), s=-floats(9, 4), p=[[0, 2, 4], [8, 1, 3]]),
    case("y = Attention<is_causal=1, left_window_size=2>(x, k, k)", 25,
         x=floats(1, 2, 7, 4), k=-floats(1, 2, 7, 4)),
    case("y = com.microsoft.MultiHeadAttention<num_heads=1, unidirectional=1>(x, x, x)",
         x=floats(2, 3, 4)),
    case('y = com.microsoft.FusedGemm<activation="Tanh">(x, W)', x=floats(2, 3), W=floats(3, 2)),
    case("y = com.microsoft.QLinearAdd(x, S, Z, x, S, Z, S, Z)",
         x=np.uint8([200, 3]), S=f4(0.5), Z=np.uint8(0)),
    case("y, z, p = DynamicQuantizeLinear(x)", x=f4([0, 2, -3, -2.5, 1.34, 0.5])),
    case("y = ReduceL1<noop_with_empty_axes=1>(x)", x=f4([-1, 2])),
    case("y = SimplifiedLayerNormalization(x, W)", 17, x=f4([[0.01, 0]]), W=f4([1, 1])),
    case("y = GRU<hidden_size=1>(x, W, W, , L)",
         x=floats(2, 2, 1), W=floats(1, 3, 1), L=i4([0, 2])),
    case("c = Less(f, F) y = Where(c, x, A)", f=floats(64), F=f4(0), x=i4([BIG] * 64), A=i4(-BIG)),
    case("c = Less(any, A) y = Where(c, any, B)", any=i4([BIG, BIG + 2]), A=i4(BIG + 1), B=i4(7)),
    case("""s = Shape(any) m = Sub(s, A) p = Mul(s, s) q = Mul(s, m) n = Add(p, q)
         c = ConstantOfShape(n) t = ReduceSum(any) y = Add(c, t)""", any=floats(3), A=[1]),
    case("s = Shape(any) y = Add(s, s)", any=floats(3)),
    case("y = LSTM<hidden_size=2>(x, W, R)", **LAYER | {"x": floats(3, 2, 2)}),
    case("u = GRU<hidden_size=1>(any, W, W) y = Squeeze(u, A)",
         any=floats(3, 2, 1), W=floats(1, 3, 1), A=[1]),
    case("y = Cast<to=9>(x) z = Cast<to=9>(i)", x=f4([nan, 0, 0.3]), i=[-(2**40), 0, 256]),
    case("y = QuantizeLinear(x, S)", x=f4(3), S=f4([0.5])),
    case("y = Add(x, x)", x=np.uint8([200, 3])),
    case("y = Add(x, x) z = Less(x, A)", x=i4([BIG, BIG + 1]), A=i4(BIG + 1)),
    case("y = RoiAlign(x, r, I)", x=floats(1, 2, 6, 6), r=f4([[0, 1, 4, 4]]), I=[0]),
    case("y = LRN<size=3, alpha=1.5, bias=0.375>(x)", x=floats(1, 4, 2, 2)),
    case("y = LpPool<ceil_mode=1, kernel_shape=[3], strides=[2]>(x)", x=floats(1, 2, 6)),
    case("y = Flatten<axis=2>(any)", any=floats(0, 3, 4)),
    case("y = Flatten<axis=-1>(any) z = Flatten<axis=2>(x)", 11,
         any=floats(2, 3, 4), x=floats(3, 0, 2)),
    case("y = QuantizeLinear<axis=-1>(any, S)", any=abs(floats(2, 2, 2)), S=f4([0.5, 0.25])),
]  # fmt: skip
MAY_MOVE = [
    case("y, z = MaxPool<kernel_shape=[2, 2], storage_order=1>(x)", x=floats(1, 1, 3, 4)),
    case("y = Unique<axis=1>(any)", any=floats(0, 3, 4)),
    case("y = Mod(x, A) z = Div(x, A)", x=i4([123456789]), A=i4([3])),
    case("y = ReduceSum(x)", x=i4([16777217, 100000002])),
    case("y = Pad(x, P, A)", x=i4([BIG]), A=i4(BIG), P=[1, 0]),
    case("s = Shape(any) t = Mul(s, s) y = Mul(t, s)", any=floats(2001)),
    case("y = Trilu(x, k)", x=floats(3, 3), k=i8(2**40)),
    case("y = Range(a, b, c)", a=i4(0), b=i4(4), c=i4(-2)),
    case("y = GatherElements(any, i)", any=floats(3, 3), i=[[2, 0]]),
    case('y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2]>(any, W)',
         any=floats(1, 2, 5), W=floats(2, 2, 4)),
    case("y = Tile(x, r)", x=floats(2, 3, 4, 5), r=[2, 2, 2, 2]),
    case("y = Expand(x, s)", x=f4(3), s=i8([])),
    case("y = LRN<size=3>(any)", any=floats(1, 4, 2, 2)),
    case(
        """y, z = Loop(N, C, x) <body = b (int64 i, bool c, float[?, ?] s) =>
        (bool d, float[?, ?] p, float[?, ?] q)
        { d = Identity(c) p = Identity(s) q = Identity(p) }>""",
        N=i8(3), C=True, x=floats(2, 3),
    ),
    case(
        """y = Loop(N, C, x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] p) {
        d = Identity(c) p, q = Split<num_outputs=2>(s) }>""",
        N=i8(2), C=True, x=floats(8),
    ),
    case("y, z = Split<num_outputs=2>(any)", any=floats(5)),
    case('y = Einsum<equation="...ad,c...bd->...da">(any, any2)',
         any=floats(4, 4, 2, 5), any2=floats(4, 4, 4, 1, 5)),
    case("y = Slice(x, A, E, B, S)", x=floats(3), A=[1], E=[2**63 - 1], B=[0], S=[-1]),
    case("y = DequantizeLinear(x, S, Z)", 21,
         x=np.int16([30001]), S=np.float16(1), Z=np.int16(30000)),
    case("y = Unique<sorted=0>(x)", x=f4([2, 1, 1, 3])),
    case("y = LSTM<hidden_size=2, input_forget=1>(x, W, R)", **LAYER),
    case("y = NonMaxSuppression(x, s, K, T)",
         x=f4([[[0, 0, 1, 1], [2, 2, 3, 3]]]), s=f4([[[0.9, 0.8]]]), K=[2], T=f4([0])),
    case('y = RoiAlign<mode="max", sampling_ratio=2>(x, r, I)', 16,
         x=floats(1, 2, 6, 6), r=f4([[0.3, 0.6, 4, 5]]), I=[0]),
]  # fmt: skip


@pytest.mark.parametrize(("nodes", "opset", "arrays"), KEPT)
def test_it_is_right_on_the_device(nodes, opset, arrays):
    assert engines_of(nodes, opset, arrays) == {"openvino"}


@pytest.mark.parametrize(("nodes", "opset", "arrays"), MAY_MOVE)
def test_it_is_right_wherever_it_runs(nodes, opset, arrays):
    engines_of(nodes, opset, arrays)


def test_a_mask_that_is_expanded_crosses_to_the_device_once():
    proto = model("""g (int64[b, n] mask, float[b, n, n] x) => (float[b, n, n] y) <int64[1] A = {1}>
        { u = Unsqueeze(mask, A) s = Shape(x) e = Expand(u, s) c = Cast<to=1>(e) y = Add(c, x) }""")
    with passmgr.compile(proto, ["openvino", "cpu"]) as compiled:
        assert [part.engine for part in compiled.partitions] == ["cpu", "openvino"]
        outputs = compiled.run({"mask": i8([[0, 2**40]]), "x": np.zeros((1, 2, 2), "f")})
    assert outputs["y"].tolist() == [[[0, 2**40]] * 2]


def test_a_quantised_product_does_not_saturate():
    proto = model("""g (float[4, 64] x) => (float[4, 16] y) <float S = {1}, uint8 Z = {0}> {
        q = QuantizeLinear(x, S, Z) a = DequantizeLinear(q, S, Z) w = DequantizeLinear(W, S)
        y = MatMul(a, w) }""")
    proto.graph.initializer.append(numpy_helper.from_array(np.full((64, 16), 127, "i1"), "W"))
    with passmgr.compile(proto, ["openvino"]) as compiled:
        assert (compiled.run({"x": np.full((4, 64), 255, "f")})["y"] == 64 * 255 * 127).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it traps a division by zero")
def test_a_real_crash_of_its_compiler_moves_the_node():
    proto = model("""g (float[2, 0] x) => (float[2, 0] y, float[2, 0] z) <int64[2] S = {2, 0}>
        { [grow] y = Expand(x, S) z = Exp(x) }""")
    options = {"opt_level": 0, "legalize": False, "remember_compile_failures": False}
    with pytest.warns(passmgr.PassmgrWarning, match="'grow'.*cpu runs it.*SIGFPE"):
        compiled = passmgr.compile(proto, ["openvino", "cpu"], options=options)
    assert compiled.run({"x": floats(2, 0)})["y"].shape == (2, 0)


@pytest.mark.parametrize("nodes", ["y = Cast<to=1>(x)", "a = Cast<to=11>(x) y = Cast<to=1>(a)"])
def test_an_input_that_is_handed_on_is_right_in_each_run_and_left_alone(nodes, tmp_path):
    engine = OpenVino()
    engine.compile(read_model(model(f"g (float[n] x) => (float[n] y) {{ {nodes} }}")), tmp_path)
    loaded, rows = engine.load(tmp_path), [[1, 2, 3], [4, 5], [6, 7], [8, 9, 10, 11]]
    inputs = [f4(row) for row in rows]
    assert [loaded.run({"x": x})["y"].tolist() for x in inputs] == rows
    assert [x.tolist() for x in inputs] == rows
