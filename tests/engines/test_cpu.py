"""The cpu engine's threads, and its faster kernels, which must change no result."""

import gc
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import passmgr
from passmgr.engines.cpu import Cpu
from passmgr.engines.onnxruntime import c_api, optimisers
from passmgr.ir import ort
from passmgr.ir.reference import integer_products
from passmgr.options import Options
from tests.engines.drawn import float_network, quantised_network
from tests.support import assert_same, model, onnx_runtime

F = np.float32
PRODUCT = model("g (float[8, 8] x) => (float[8, 8] y) { y = MatMul(x, x) }")
TASKS = Path("/proc/self/task")


def threads_added(open_model):
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    with passmgr.compile(PRODUCT, ["cpu"]) as first:  # starts the shared pool
        first.run({"x": x})
    gc.collect()
    before = set(TASKS.iterdir())
    with open_model() as compiled:
        np.testing.assert_array_equal(compiled.run({"x": x})["y"], x @ x)
        return len(set(TASKS.iterdir()) - before)


@pytest.mark.skipif(not TASKS.exists(), reason="it counts threads as Linux lists them")
@pytest.mark.parametrize("threads", [1, 5])
def test_cpu_threads_sets_the_threads_when_compiling_or_loading(threads, tmp_path):
    options = {"cpu_threads": threads}
    assert threads_added(lambda: passmgr.compile(PRODUCT, ["cpu"], options=options)) == threads - 1
    passmgr.compile(PRODUCT, ["cpu"]).save(tmp_path / "m")
    assert threads_added(lambda: passmgr.load(tmp_path / "m", options=options)) == threads - 1
    assert threads_added(lambda: passmgr.load(tmp_path / "m")) == 0


@pytest.fixture
def opened(monkeypatch):
    """The operators and the settings of each partition that is loaded."""
    found, session = [], c_api.Api.session
    optimisers.installed()

    def recording(self, content, settings, *others, **named):
        nodes = onnx.load_from_string(content).graph.node
        found.append(({node.op_type for node in nodes}, settings))
        return session(self, content, settings, *others, **named)

    monkeypatch.setattr(c_api.Api, "session", recording)
    return found


def on_cpu(proto, feeds, folder):
    """Run it on the engine alone, so that no pass takes an optimiser's work away."""
    engine = Cpu().configured(Options(cpu_threads=1))
    engine.compile(ir.from_proto(proto), folder)
    return engine.load(folder).run(feeds)


def runnable(draw, count):
    for seed in range(count):
        proto, feeds = draw(seed)
        try:
            yield proto, feeds, onnx_runtime(proto, feeds)
        except Exception as error:
            assert "padding values must be non-negative" in str(error)


def test_only_the_sound_optimisers_run(opened, tmp_path):
    proto, feeds = float_network(0)
    on_cpu(proto, feeds, tmp_path)
    ((_, settings),) = opened

    def applied(given):
        log = c_api.api().loading_log(proto.SerializeToString(), given)
        return {line.split()[1] for line in log.splitlines() if line.startswith("GraphTransformer")}

    added = applied(settings) - applied(ort.SessionSettings())
    assert "ConvActivationFusion" in added and added <= optimisers.SOUND


def test_a_runtime_that_does_not_name_its_optimisers_gets_none(monkeypatch):
    monkeypatch.setattr(optimisers, "installed", frozenset)
    assert not optimisers.with_sound_optimisers(float_network(0)[0], ort.SessionSettings()).optimise


def test_convolutional_networks_give_what_the_reference_gives(tmp_path):
    for proto, feeds, want in runnable(float_network, 120):
        got = on_cpu(proto, feeds, tmp_path)
        for name in want:
            np.testing.assert_allclose(got[name], want[name], 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("saturates", [False, True])
def test_quantised_networks_give_exactly_what_floats_give(saturates, opened, tmp_path, monkeypatch):
    if saturates:
        monkeypatch.setattr(integer_products, "saturates", lambda: True)
    for proto, feeds, want in runnable(lambda seed: quantised_network(seed + 60 * saturates), 60):
        assert_same(on_cpu(proto, feeds, tmp_path), want, 0, 0)
    used = set().union(*(op_types for op_types, _ in opened))
    assert {"QLinearConv", "QLinearAdd", "QLinearMatMul", "QGemm", "Conv", "Gemm"} <= used


IMAGE = np.linspace(0, 1, 16 * 16, dtype=F).reshape(1, 16, 4, 4)
GRID = "float s = {0.5}, uint8 z = {0}"
QUANTISED = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
UNSOUND = {
    "-0 + 0 stays -0": ("float c = {0}", "n = Neg(x) a = Add(n, c) y = Reciprocal(a)", [[0, 1]]),
    "a quotient is regrouped": (
        "float c = {1}",
        "a = Div(c, x) b = Abs(x) y = Mul(a, b)",
        [[1e-40, 1]],
    ),
    "a rounding to codes is dropped": (
        f"{GRID}, float t = {{0.01}}",
        f"{QUANTISED} r = QuantizeLinear(d, t, z) y = DequantizeLinear(r, t, z)",
        [[0.3, 1.2]],
    ),
    "the scale of a bias is ignored": (
        f"{GRID}, uint8[2, 2] w = {{1, 0, 0, 1}}, int32[2] b = {{8, 8}}, float t = {{2}}",
        f"""{QUANTISED} e = DequantizeLinear(w, s, z) f = DequantizeLinear(b, t)
        y = Gemm(d, e, f)""",
        [[1, 2]],
    ),
    "the axis of the weights is ignored": (
        f"{GRID}, uint8[2, 2] w = {{1, 2, 3, 4}}, float[2] t = {{1, 4}}, uint8[2] u = {{0, 0}}",
        f"{QUANTISED} e = DequantizeLinear<axis = 0>(w, t, u) y = MatMul(d, e)",
        [[1, 2]],
    ),
    "products of 8 bits saturate": (
        f"{GRID}, int8[2, 2] w = {{127, 127, 127, 127}}, int8 u = {{0}}, float t = {{100}}",
        f"""{QUANTISED} e = DequantizeLinear(w, s, u) p = MatMul(d, e)
        r = QuantizeLinear(p, t, z) y = DequantizeLinear(r, t, z)""",
        [[127, 127]],
    ),
    "a scale for each row meets a bias": (
        "uint8[2, 2] w = {1, 2, 3, 4}, float[2, 1] t = {1, 4}, float[2] b = {1, 2}",
        """q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z)
        f = Cast<to = 1>(p) u = Mul(s, t) m = Mul(f, u) y = Add(m, b)""",
        [[1, 2], [3, 4]],
    ),
    "a scale is moved past an overflow": (
        "float c = {1e-30}, float[2, 2] w = {1e30, 0, 0, 1e30}",
        "a = Mul(x, c) y = MatMul(a, w)",
        [[1e30, 1]],
    ),
}
"""What ONNX Runtime's other optimisers get wrong: the constants, the nodes and an input."""


@pytest.mark.parametrize("fault", UNSOUND)
def test_the_unsound_optimisers_stay_off(fault, opened, tmp_path):
    constants, nodes, x = UNSOUND[fault]
    feeds = {"x": F(x), "image": IMAGE}
    proto = model(
        f"""g (float[{len(x)}, 2] x, float[1, 16, 4, 4] image)
        => (float[?, 2] y, float[1, 1, 1, 1] v) <{constants}>
        {{ {nodes} v = Conv(image, image) }}"""
    )
    want = onnx_runtime(proto, feeds)
    assert_same(on_cpu(proto, feeds, tmp_path), want)
    assert opened[-1][1].optimise
    try:
        default = onnxruntime.InferenceSession(proto.SerializeToString()).run(["y"], feeds)[0]
    except Exception:
        return
    if np.allclose(default, want["y"], rtol=1e-5):
        pytest.skip(f"a default session of this release, on this processor, is right: {fault}")


def test_masks_and_empty_batches_pass_through_the_blocked_layout(tmp_path):
    proto = model("""g (float[n, 16, 4, 4] x, float[n, 16, 4, 4] mask) => (float[n, 16, 2, 2] y) {
        c = Conv(x, w) m = Add(c, mask)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(m) }""")
    weights = np.eye(16, dtype=F)[..., None, None]
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    for batch in (1, 0):
        feeds = {"x": IMAGE[:batch], "mask": np.where(IMAGE < 0.4, -np.inf, F(0))[:batch]}
        assert_same(on_cpu(proto, feeds, tmp_path), onnx_runtime(proto, feeds))


@pytest.mark.parametrize("level", [None, 2])
def test_a_saved_model_keeps_its_level_and_nothing_of_this_processor(level, opened, tmp_path):
    proto, feeds = quantised_network(1)
    options = {} if level is None else {"opt_level": level}
    passmgr.compile(proto, ["cpu"], options=options).save(tmp_path / "m")
    (file,) = tmp_path.glob("m/partitions/*/model.onnx")
    stored = onnx.load(file, load_external_data=False).graph.node
    assert not any(node.domain or node.op_type.startswith("QLinear") for node in stored)
    with passmgr.load(tmp_path / "m") as loaded:
        assert_same(loaded.run(feeds), onnx_runtime(proto, feeds), 0, 0)
    op_types, settings = opened[-1]
    assert ("QLinearConv" in op_types) == settings.optimise == (level is None)
