"""Quantised weights stay narrow, and an engine keeps the integer operators that it has."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

import passmgr
from passmgr.ir.analysis.shapes import Shapes
from passmgr.ir.editing import Editor
from passmgr.ir.reference.strict import strict_session
from passmgr.ir.refusal import Refusal
from passmgr.ir.structure import constant
from passmgr.ir.writing import to_proto
from passmgr.rules.applying import Applier
from passmgr.rules.rule import installed_rules
from passmgr.rules.search import Search
from passmgr.testing import parse_model
from tests.rules.drawing import Draw, Input
from tests.rules.nodes.quantised import MS, codes, scales
from tests.support import engine_file

FLOATS = "Cast Add Sub Mul Div Floor Round Less Equal Where Min Max ReduceMin ReduceMax"
MOVES = "Reshape Slice Transpose"


def on_engine(sample, ops, lacks=()):
    """Return the model for an engine of these operators, once it has given the same results."""

    def refusal(goal):
        types = {operand.dtype.name for operand in (*goal.inputs, *goal.outputs) if operand}
        if goal.node.op_type not in f"{FLOATS} {MOVES} {ops}".split():
            return Refusal("no such operator", "operator")
        is_whole = goal.node.op_type == "MatMul" and "INT32" in types
        return Refusal("no such type", "type") if is_whole or types & {"INT4", *lacks} else None

    model = ir.from_proto(sample.model)
    editor = Editor(model)
    search = Search(installed_rules(), model.opset_imports, lambda goals: map(refusal, goals))
    applier = Applier(editor, Shapes.of(model), lambda value: constant(value, model))
    (node,) = model.graph
    applier.replace(node, search.derivation(applier.goal(search, node)), search)
    editor.finish()
    proto = to_proto(model)
    got, want = (strict_session(m).run(sample.inputs[0])["out0"] for m in (proto, sample.model))
    tolerance = 1e-4 if want.dtype.kind == "f" else 0
    np.testing.assert_allclose(got, want, tolerance, tolerance)
    return proto


def growth(proto, sample):
    def size(graph):
        read = {name for node in graph.node for name in node.input}
        return sum(len(tensor.raw_data) for tensor in graph.initializer if tensor.name in read)

    return size(proto.graph) / size(sample.model.graph)


def counts(proto):
    return Counter(node.op_type for node in proto.graph.node)


def integer_product(depth):
    draw = Draw(0)
    a = codes(draw, [2, depth], "uint8", constant=False, large=True)
    b = codes(draw, [depth, 80], "int8", large=True)
    return draw.node("MatMulInteger", a, b, codes(draw, [], "uint8"), np.zeros(80, "int8"))


def packed_product(bits):
    draw = Draw(0)
    b, scale = codes(draw, [64, 2, 16 * bits], "uint8"), scales(draw, [64, 2], size=0.01)
    a, settings = draw.tensor([3, 256], extreme=False), {"K": 256, "N": 64, "block_size": 128}
    return draw.node(f"{MS}MatMulNBits", a, b, scale, bits=bits, opsets=(21,), **settings)


def test_the_chunks_of_a_weight_stay_bytes():
    sample = integer_product(3000)
    proto = on_engine(sample, "MatMul")
    assert growth(proto, sample) < 1.1
    assert counts(proto)["Sub"] < 3, "zero points that are all 0 are not subtracted"


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("lacks", [(), ("INT8",)])
def test_packed_weights_at_most_double(bits, lacks):
    sample = packed_product(bits)
    assert growth(on_engine(sample, "MatMul", lacks), sample) < 2.01  # with the shapes


def test_an_engine_keeps_its_blocked_dequantise():
    proto = on_engine(packed_product(4), "MatMul DequantizeLinear")
    assert counts(proto) == {"DequantizeLinear": 1, "MatMul": 1}


@pytest.mark.parametrize("lacks", ["INT8", "UINT8"])
def test_an_engine_keeps_its_integer_product_of_one_sign(lacks):
    assert counts(on_engine(integer_product(40), "MatMulInteger", [lacks]))["MatMulInteger"] == 1


@pytest.mark.parametrize("opset", [21, 23])
def test_halves_are_divided_as_closely_as_the_opset_says(opset):
    x = Input(np.linspace(-40, 40, 4000).astype(np.float16), False)
    on_engine(Draw(0).node("QuantizeLinear", x, np.float16(0.37), np.int8(0), opsets=(opset,)), "")


def test_a_large_packed_product_of_one_row_is_worth_rewriting():
    a, b = Input(np.ones((1, 512), "float32"), False), np.zeros((32768, 16, 16), "uint8")
    scale, settings = np.ones((32768, 16), "float32"), {"K": 512, "N": 32768, "block_size": 32}
    sample = Draw(0).node(f"{MS}MatMulNBits", a, b, scale, bits=4, **settings)
    engines = [str(Path(__file__).parents[1] / "data" / "edge.toml"), "cpu"]
    with passmgr.compile(sample.model, engines, options={"input_shape": "in0:1,512"}) as compiled:
        assert [partition.engine for partition in compiled.partitions] == ["edge"]


def test_a_product_of_eight_bit_floats_is_not_taken_for_one_of_integers(tmp_path):
    text = """(uint8[1,2] x) => (uint8[1,1] y)
        <float[2,1] w = {0.5, 1.75}, float s = {1}, float z = {0}, uint8 u = {0}> {
        b = Cast<to=20>(w) zero = Cast<to=20>(z) y = QLinearMatMul(x, s, u, b, s, zero, s, u) }"""
    engine = engine_file(tmp_path, f"ops = {f'{FLOATS} {MOVES} MatMul'.split()}")
    model = passmgr.optimize(parse_model(text, 21), "legalize", engines=[engine, "cpu"])
    assert [node.op_type for node in model.graph] == ["Cast", "Cast", "QLinearMatMul"]


@pytest.mark.parametrize("ops", ["ConvInteger", "Conv"])
@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_convolution_with_a_zero_point_for_each_channel(dtype, group, ops):
    random = np.random.default_rng(0)
    x = Input(random.integers(0, 20, (2, 4, 5, 5), "uint8"), False)
    w, zeros = random.integers(0, 9, (4, 4 // group, 3, 3), dtype), np.array([0, 3, 5, 8], dtype)
    scale = np.float32(0.25)
    inputs = x, scale, np.uint8(7), w, np.full(4, scale), zeros, np.float32(0.5), np.uint8(128)
    on_engine(Draw(0).node("QLinearConv", *inputs, group=group, pads=[1, 0, 1, 2]), ops)
