"""Products of 8-bit integers are exact, although ONNX Runtime saturates some on x86."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

import passmgr
from passmgr.ir.reference import integer_products
from passmgr.ir.reference.uncut import run_reference
from tests.support import assert_same, model, onnx_runtime

RNG = np.random.default_rng(0)
F, U, S = np.float32, np.uint8, np.int8


def large(shape, dtype):
    """Numbers at the ends of the type, whose pairs of products leave 16 bits."""
    limits = np.iinfo(dtype)
    return RNG.choice(np.array([limits.min, limits.max - 1, limits.max], dtype), shape)


VALUES = {
    "a": large((4, 64), U),
    "tokens": large((1, 4, 64), U),
    "image": large((1, 32, 3, 3), U),
    "x": RNG.uniform(0, 1, (4, 1, 64)).astype(F),
    "w": large((64, 48), S),
    "w_kernel": large((16, 32, 2, 2), S),
    "w_depthwise": large((32, 1, 2, 2), S),
    "w_recurrent": large((1, 8, 32), S),
    "w_input": large((1, 64, 32), S),
    "w_zero": S(0),
    "w_zeros": RNG.integers(-9, 9, 48, S),
    "w_zero1": S([3]),
    "z": U(120),
    "s": F(0.01),
    "s_out": F(0.5),
    "s1": F([0.001]),
    "scales": np.full(48, 0.01, F),
    "bias": np.zeros(48, F),
}
PRODUCTS = [
    "MatMulInteger(a, w)",
    "MatMulInteger(a, w, z, w_zeros)",
    "ConvInteger(image, w_kernel, z)",
    "QLinearMatMul(a, s, z, w, s, w_zero, s_out, z)",
    "QLinearConv(image, s, z, w_kernel, s, w_zero, s_out, z)",
    "QLinearConv<group=32>(image, s, z, w_depthwise, s, w_zero, s_out, z)",
    "com.microsoft.QLinearConv(image, s, z, w_kernel, s, w_zero, s_out, z)",
    "com.microsoft.QGemm(a, s, z, w, scales, w_zeros)",
    "com.microsoft.MatMulIntegerToFloat(a, w, s, scales)",
    "com.microsoft.DynamicQuantizeMatMul(x, w, scales)",
    "com.microsoft.QAttention<num_heads=2>(tokens, w, bias, s, scales)",
    """com.microsoft.DynamicQuantizeLSTM<hidden_size=8>(
        x, w_input, w_recurrent, , , , , , s1, w_zero1, s1, w_zero1)""",
]


def built(text, values, constants):
    """Return a model of the values that the nodes in `text` read, and its inputs."""
    proto = model(f"g () => (float y) {{ {text} }}", com_microsoft=1)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    feeds = {}
    for name in sorted(set(values) & set(text.translate(str.maketrans("(),", "   ")).split())):
        tensor = numpy_helper.from_array(np.asarray(values[name]), name)
        if name in constants:
            proto.graph.initializer.append(tensor)
        else:
            info = helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
            proto.graph.input.append(info)
            feeds[name] = np.asarray(values[name])
    return proto, feeds


def exact(product):
    """Compute it in plain ONNX Runtime from uint8 weights, which never saturate."""
    values = {k: (v.astype(int) + 128).astype(U) if k[0] == "w" else v for k, v in VALUES.items()}
    zero_point = {
        "MatMulInteger(a, w)": ", , w_zero)",
        "ConvInteger(image, w_kernel, z)": ", w_zero)",
        "com.microsoft.MatMulIntegerToFloat(a, w, s, scales)": ", , w_zero)",
        "com.microsoft.DynamicQuantizeMatMul(x, w, scales)": ", w_zero)",
        "com.microsoft.QAttention<num_heads=2>(tokens, w, bias, s, scales)": ", , , w_zero)",
    }.get(product, ")")
    return onnx_runtime(*built(f"p = {product[:-1]}{zero_point} y = Cast<to=1>(p)", values, ()))


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(integer_products, "saturates", lambda: True)


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("constant", [False, True])
def test_each_product_is_exact_on_the_cpu_and_in_the_reference(product, constant):
    constants = set(VALUES) - {"a", "tokens", "image", "x"} if constant else ()
    proto, feeds = built(f"p = {product} y = Cast<to=1>(p)", VALUES, constants)
    with passmgr.compile(proto, ["cpu"]) as compiled:
        assert_same(compiled.run(feeds), exact(product))
    assert_same(run_reference(ir.from_proto(proto), feeds), exact(product))


@pytest.mark.parametrize("data", [U, S])
@pytest.mark.parametrize("weights", [U, S])
@pytest.mark.parametrize("constants", ["", "w", "aw"])
def test_every_pair_of_types_gives_what_integers_give(data, weights, constants):
    values = {"a": large((4, 64), data), "w": large((64, 48), weights)}
    proto, feeds = built("p = MatMulInteger(a, w) y = Cast<to=1>(p)", values, constants)
    with passmgr.compile(proto, ["cpu"]) as compiled:
        assert (compiled.run(feeds)["y"] == values["a"].astype(int) @ values["w"]).all()


@pytest.mark.parametrize("room", [0, 10_000])
def test_a_body_may_read_outer_and_computed_weights(room, monkeypatch):
    monkeypatch.setattr(integer_products, "_EMBED_AT_MOST", room)
    text = """y = If(c) <
        then_branch = t () => (float[4,48] u) { p = MatMulInteger(a, w) u = Cast<to=1>(p) },
        else_branch = e () => (float[4,48] v) {
            n = com.microsoft.QuantizeLinear(real, one, w_zero)
            q = MatMulInteger(a, n) v = Cast<to=1>(q) }>"""
    values = {**VALUES, "c": np.array(True), "real": VALUES["w"].astype(F), "one": F(1)}
    proto, feeds = built(text, values, ["w", "one", "w_zero"])
    want = VALUES["a"].astype(int) @ VALUES["w"]
    with passmgr.compile(proto, ["cpu"]) as compiled:
        for condition in (True, False):
            given = {**feeds, "c": np.array(condition)}
            assert (compiled.run(given)["y"] == want).all()
            assert (run_reference(ir.from_proto(proto), given)["y"] == want).all()


def test_the_stored_model_keeps_its_weights(tmp_path):
    """They are shifted on loading, whichever processor or release compiled it."""
    proto, feeds = built("p = MatMulInteger(a, w) y = Cast<to=1>(p)", VALUES, "w")
    with passmgr.compile(proto, ["cpu"]) as compiled:
        compiled.save(tmp_path / "m")
    (path,) = tmp_path.glob("m/partitions/*/model.onnx")
    (stored,) = onnx.load(path, load_external_data=False).graph.initializer
    assert stored.data_type == onnx.TensorProto.INT8
    with passmgr.load(tmp_path / "m") as loaded:
        assert (loaded.run(feeds)["y"] == VALUES["a"].astype(int) @ VALUES["w"]).all()


@pytest.mark.parametrize(("largest", "kept"), [(64, True), (65, False)])
def test_weights_too_small_to_saturate_keep_the_faster_kernels(largest, kept):
    values = {"a": np.full((4, 64), 255, U), "w": np.tile(S([largest, -largest]), (64, 24))}
    proto, feeds = built("p = MatMulInteger(a, w) y = Cast<to=1>(p)", values, "w")
    integer_products.make_products_exact(proto, None)
    assert (proto.graph.node[-2].input[1] == "w") == kept
    assert (onnx_runtime(proto, feeds)["y"] == values["a"].astype(int) @ values["w"]).all()


def test_weights_of_eight_bit_floats_are_not_shifted_as_integers():
    text = """g (uint8[1,2] x) => (uint8[1,1] y)
        <float[2,1] w = {0.5, 1.75}, float s = {1}, float z = {0}, uint8 u = {0}> {
        b = Cast<to=20>(w) zero = Cast<to=20>(z) y = QLinearMatMul(x, s, u, b, s, zero, s, u) }"""
    with pytest.raises(passmgr.PassmgrError, match="no kernel for QLinearMatMul"):
        passmgr.compile(model(text, 21), ["cpu"])
