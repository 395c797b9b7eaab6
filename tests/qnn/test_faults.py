"""Forms that QNN takes and gets wrong come out right, and most of them still on the NPU."""

import numpy as np
import pytest

from tests.qnn.helpers import assert_near, compiled, layout, needs_qnn
from tests.support import model, onnx_runtime

pytestmark = [needs_qnn, pytest.mark.filterwarnings("ignore:.*holds only up to rounding")]
IMAGE = np.random.default_rng(0).standard_normal((1, 1, 6, 6)).astype("f")
INTEGERS = np.int32([-1999, -7, -1, 0, 5, 1234])
CONSTANTS = """<int64[4] nine={1, 1, 9, 9}, float[4] shrink={1, 1, 0.6, 0.6}, int32 two={2},
    int32 seven={7}, int64[8] outer={0, 2, 1, 2, 0, 2, 1, 1},
    int64[8] pads={0, 0, 0, 0, 0, 0, 1, 1}, float[1,1,2,2] w={1, 2, 3, 4},
    int64[8] pads_around={0, 0, 1, 1, 0, 0, 1, 2}>"""
CASES = {
    "bytes to floats": (np.uint8([0, 1, 2, 200, 255]), "Cast<to=1>(x)"),
    "uneven pads": (IMAGE, "AveragePool<kernel_shape=[2,2], pads=[0,0,1,1]>(x)"),
    "wide pads": (IMAGE, "AveragePool<kernel_shape=[3,3], pads=[2,2,2,2]>(x)"),
    "ceil_mode": (IMAGE, "AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)"),
    "counted pads": (
        IMAGE,
        "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
    ),
    "pads at the end": (IMAGE, "Pad(x, pads)"),
    "edge of channels": (IMAGE, 'Pad<mode="edge">(x, outer)'),
    "edge of rows": (IMAGE, 'Pad<mode="edge">(x, pads_around)'),
    "nothing reduced": (IMAGE, "ReduceLogSumExp<noop_with_empty_axes=1>(x)"),
    "one channel": (IMAGE, "Conv<strides=[3,1]>(x, w)"),
    "wide maximum": (IMAGE, "MaxPool<kernel_shape=[4,4], strides=[2,3], pads=[3,2,3,0]>(x)"),
    "hard swish": (IMAGE, "HardSigmoid<alpha=0.16666667>(x) y = Mul(x, a)"),
    "output_padding": (IMAGE, "ConvTranspose<strides=[3,2], output_padding=[1,1]>(x, w)"),
    "nearest": (IMAGE, 'Resize<nearest_mode="floor">(x, "", "", nine)'),
    "broken scale": (IMAGE, 'Resize<mode="linear">(x, "", shrink)'),
    "one class": (IMAGE, "LogSoftmax<axis=1>(x)"),
    "halving": (INTEGERS, "Div(x, two)"),
    "remainder": (INTEGERS, "Mod(x, seven)"),
    "bits": (INTEGERS, "BitwiseAnd(x, seven)"),
}
MAY_LEAVE = {"bits", "halving", "one class", "remainder", "wide maximum"}


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_right(name):
    x, call = CASES[name]
    dtype = {"float32": "float"}.get(x.dtype.name, x.dtype.name)
    result = f"{'int32' if dtype == 'int32' else 'float'}[{','.join('?' * x.ndim)}]"
    body = f"{'a' if 'y =' in call else 'y'} = {call}"
    proto = model(f"g ({dtype}{list(x.shape)} x) => ({result} y) {CONSTANTS} {{ {body} }}")
    built = compiled(proto)
    outputs = built.run({"x": x})
    assert_near(outputs, proto, {"x": x})
    if dtype == "int32":
        assert outputs["y"].tolist() == onnx_runtime(proto, {"x": x})["y"].tolist()
    assert name in MAY_LEAVE or layout(built) == ["qnn"]


ANY = "float[?,?,?,?] y"
OTHERS = {
    "bounds as attributes": (10, ANY, "y = Clip<min=0.0, max=0.5>(x)"),
    "regions without half pixels": (13, ANY, "y = RoiAlign(x, box, first)"),
    "a coupled gate":
        (17, ANY, "s = Squeeze(x, first) y = LSTM<hidden_size=1, input_forget=1>(s, w, r)"),
    "equal values": (17, f"{ANY}, int64[?,?,?,?] z", "s = Floor(x) y, z = TopK(s, three)"),
    "a computed shape": (17, ANY, "t = Transpose(x) s = Shape(t) y = Reshape(x, s)"),
    "a Relu of int64":
        (18, "int64[?,?,?,?] y", "n = Neg(x) b = Less(x, n) i = Cast<to=7>(b) y = Relu(i)"),
    "a loose squeeze": (18, "float[?,?,?,?] a, float[6,6] y", "a = Asinh(x) y = Squeeze(a)"),
    "a declared shape": (17, "float[6,6,1,1] y", "t = Transpose(x) s = Shape(t) y = Reshape(x, s)"),
}  # fmt: skip


@pytest.mark.parametrize("name", OTHERS)
def test_it_is_right_without_a_fallback(name):
    opset, results, body = OTHERS[name]
    weights = f"""float[1,4] box={{0, 1, 4, 4}}, int64[1] first={{0}}, int64[1] three={{3}},
        float[1,4,6] w={{{", ".join(["0.5", "-1", "1"] * 8)}}}, float[1,4,1] r={{1, -1, 2, 1}}"""
    proto = model(f"g (float[1,1,6,6] x) => ({results}) <{weights}> {{ {body} }}", opset)
    built = compiled(proto, opt_level=0, compile_fallback=False)
    assert_near(built.run({"x": IMAGE}), proto, {"x": IMAGE})


@pytest.mark.parametrize(
    ("floor", "engine"), [("0.0", "cpu"), ("1e-10", "cpu"), ("0.00001", "qnn")]
)
def test_the_logarithm_of_silence(floor, engine):
    body = "m = Max(x, floor) y = Log(m)"
    built = compiled(
        model(f"g (float[2] x) => (float[2] y) <float floor={{{floor}}}> {{ {body} }}")
    )
    with np.errstate(divide="ignore"):
        expected = np.log([float(floor), 2])
    np.testing.assert_allclose(built.run({"x": np.float32([0, 2])})["y"], expected, 1e-2)
    assert layout(built)[-1] == engine


CHAINS = {
    "a scaled softmax": (ANY, "m = Mul(x, half) y = Softmax<axis=2>(m)"),
    "a gather to rank 5": ("float[?,?,?,?,?] y", "y = Gather<axis=2>(x, square)"),
    "a loss": ("float y", "r = Reshape(x, rows) y = NegativeLogLikelihoodLoss(r, classes)"),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_that_it_could_not_compile_stays_on_the_npu(name):
    results, body = CHAINS[name]
    weights = """float half={0.5}, int64[2,2] square={5, 0, 2, 3}, int64[2] rows={4, 9},
        int64[4] classes={0, 8, 1, 3}"""
    proto = model(f"g (float[1,1,6,6] x) => ({results}) <{weights}> {{ {body} }}")
    built = compiled(proto, compile_fallback=False)
    assert_near(built.run({"x": IMAGE}), proto, {"x": IMAGE})
    assert layout(built) == ["qnn"]


@pytest.mark.parametrize("groups", [1, 2])
def test_each_line_of_a_batch_is_normalised_by_itself(groups):
    text = f"""g (float[2,2,9] x) => (float[2,2,9] y) <float[2] a={{1, 2}}, float[2] b={{0, 1}}>
        {{ y = GroupNormalization<num_groups={groups}>(x, a, b) }}"""
    proto, feeds = model(text, 21), {"x": IMAGE.reshape(2, 2, 9) + np.float32([[[0]], [[3]]])}
    built = compiled(proto)
    assert_near(built.run(feeds), proto, feeds)
    assert layout(built) == ["qnn"]


@pytest.mark.parametrize("axis", [1, -2])
def test_rows_are_gathered_from_each_matrix(axis):
    text = f"g (float[2,3,1] x, int32[2] i) => (float[2,2,1] y) {{ y = Gather<axis={axis}>(x, i) }}"
    feeds = {"x": np.arange(1, 7, dtype="f").reshape(2, 3, 1), "i": np.int32([2, 0])}
    got = compiled(model(text)).run(feeds)["y"]
    np.testing.assert_allclose(got.ravel(), [3, 1, 6, 4], 1e-2)
