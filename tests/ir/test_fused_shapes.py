"""The facts and the work of fused and quantised operators, against what ONNX Runtime computes."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from passmgr.ir import ort
from passmgr.ir.analysis.facts import Fact, is_concrete
from passmgr.ir.analysis.shapes import Shapes
from passmgr.ir.analysis.type_constraints import constrained_types
from passmgr.ir.analysis.work import work_of
from passmgr.ir.reading import read_model


def f(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def u(*shape):
    return f(*shape, dtype=np.uint8)


def i(*shape):
    return f(*shape, dtype=np.int32)


def q(*shape):
    return [u(*shape), f(), u()]


def model_of(op, inputs, outputs=1, **attributes):
    """One node, with scalars as constants. A leading dot marks ONNX's own domain."""
    names = ["" if array is None else f"x{k}" for k, array in enumerate(inputs)]
    given = {name: array for name, array in zip(names, inputs, strict=True) if name}
    feeds = {name: array for name, array in given.items() if array.ndim}
    results = [f"y{k}" for k in range(outputs)]
    domain = "" if op[0] == "." else "com.microsoft"
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op.lstrip("."), names, results, domain=domain, **attributes)],
        "g",
        [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(a, name) for name, a in given.items() if name not in feeds],
    )
    opsets = [onnx.helper.make_opsetid("", 23), onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def facts_and_results(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    results = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    model = ir.from_proto(proto)
    shapes = Shapes.of(model)
    return model, [shapes[value] for value in model.graph.outputs], results


X, CACHE, HEADS = f(2, 3, 32), f(2, 2, 5, 16), {"num_heads": 2}
GROUPS = {"num_heads": 4, "kv_num_heads": 2}
LENGTHS = [np.full(1, 7, np.int32), np.array(8, np.int32)]
QKV = [f(1, 3, 64), f(1, 3, 32), f(1, 3, 32)]
PROJECTED = 2 * 6 * 32 * 96
# The operator, its inputs, how many results, its attributes, and the flops of matrix work.
CASES = [
    ("Attention", [X, f(32, 96), f(96)], 1, HEADS, PROJECTED + 4 * 192 * 3),
    ("Attention", [X, f(32, 96), f(96), None, f(2, 2, 2, 5, 16)], 2, HEADS, PROJECTED + 6144),
    ("Attention", [X, f(32, 40), f(40)], 1, {**HEADS, "qkv_hidden_sizes": [16, 16, 8]}, ...),
    ("QAttention", [u(2, 3, 32), u(32, 96), f(96), f(), f()], 1, HEADS, PROJECTED + 2304),
    ("MultiHeadAttention", [X, f(2, 4, 32), f(2, 4, 8)], 3, HEADS, ...),
    ("MultiHeadAttention", [X, CACHE, CACHE], 1, HEADS, 4 * 192 * 5),
    ("MultiHeadAttention", [X, X, X, None, None, None, CACHE, CACHE], 3, HEADS, 4 * 192 * 8),
    ("GroupQueryAttention", [*QKV, *[f(1, 2, 5, 16)] * 2, *LENGTHS], 3, GROUPS, 4 * 192 * 8),
    ("GroupQueryAttention", [*QKV, *[f(1, 2, 9, 16)] * 2, *LENGTHS], 3, GROUPS, ...),
    ("GroupQueryAttention", [f(1, 8, 128), *[None] * 4, *LENGTHS], 3, GROUPS, 4 * 512 * 8),
    (".Attention", [f(2, 4, 3, 16), CACHE, f(2, 2, 5, 8)], 1, {}, ...),
    (".Attention", [X, X, X, None, CACHE, CACHE], 4, {"q_num_heads": 2, "kv_num_heads": 2}, 6144),
    ("RotaryEmbedding", [X, f(2, 3, dtype=np.int64), f(9, 8), f(9, 8)], 1, {}, None),
    ("SkipLayerNormalization", [X, f(3, 32), f(32), f(32)], 4, {}, None),
    ("SkipSimplifiedLayerNormalization", [X, X, f(32)], 4, {}, None),
    (".SimplifiedLayerNormalization", [X, f(3, 32)], 2, {"axis": 1}, None),
    (".LayerNormalization", [X, f(32)], 3, {}, None),
    ("EmbedLayerNormalization", [i(2, 3), None, f(9, 8), f(5, 8), None, f(8), f(8)], 3, {}, None),
    *((op, [X], 1, {}, None) for op in ("Gelu", "FastGelu", "QuickGelu")),
    ("BiasGelu", [X, f(32)], 1, {}, None),
    ("MatMulNBits", [X, u(5, 1, 16), f(5)], 1, {"K": 32, "N": 5, "block_size": 32}, 2 * 30 * 32),
    ("GatherBlockQuantized", [u(9, 16), i(2, 3), f(9, 2)], 1, {"block_size": 16}, None),
    ("FusedMatMul", [X, f(2, 5, 32)], 1, {"transB": 1}, 2 * 30 * 32),
    ("FusedMatMul", [f(7, 2, 3), f(2, 7, 5)], 1, {"transA": 1, "transBatchA": 1}, 2 * 30 * 7),
    ("FusedGemm", [f(4, 3), f(4, 5)], 1, {"transA": 1, "activation": "Relu"}, 2 * 15 * 4),
    ("FusedConv", [f(1, 2, 5, 5), f(4, 2, 3, 3)], 1, {"activation": "Relu"}, 2 * 36 * 18),
    ("QGemm", [*q(3, 4), *q(5, 4)], 1, {"transB": 1}, 2 * 15 * 4),
    ("QGemm", [*q(3, 4), *q(4, 5), None, f(), u()], 1, {}, 2 * 15 * 4),
    ("MatMulIntegerToFloat", [u(2, 3, 4), u(4, 5), f(), f()], 1, {}, 2 * 30 * 4),
    ("DynamicQuantizeMatMul", [X, u(32, 5), f()], 1, {}, 2 * 30 * 32),
    (".MatMulInteger", [u(2, 3, 4), u(4, 5)], 1, {}, 2 * 30 * 4),
    (".QLinearMatMul", [*q(3, 4), *q(4, 5), f(), u()], 1, {}, 2 * 15 * 4),
    (".ConvInteger", [u(1, 2, 5), u(4, 2, 3)], 1, {"auto_pad": "SAME_UPPER"}, 2 * 20 * 6),
    ("QLinearConv", [*q(1, 5, 5, 2), *q(4, 2, 3, 3), f(), u()], 1, {"channels_last": 1}, 1296),
    *((op, [*q(3, 1), *q(4), f(), u()], 1, {}, None) for op in ("QLinearAdd", "QLinearMul")),
    *((op, [*q(3, 4), f(), u()], 1, {}, None) for op in ("QLinearSigmoid", "QLinearLeakyRelu")),
    ("QLinearSoftmax", [*q(3, 4), f(), u()], 1, {"opset": 13}, None),
    ("QLinearWhere", [f(2, 1, 1, dtype=bool), *q(3, 1), *q(4), f(), u()], 1, {}, None),
    ("QLinearConcat", [f(), u(), *q(3, 4), *q(3, 2)], 1, {"axis": -1}, None),
    ("QLinearAveragePool", [*q(1, 2, 5, 5), f(), u()], 1, {"kernel_shape": [2, 3]}, None),
    ("QLinearGlobalAveragePool", [*q(1, 5, 5, 2), f(), u()], 1, {"channels_last": 1}, None),
    ("QuantizeLinear", [X, f(), f(dtype=np.int16)], 1, {}, None),
    ("DequantizeLinear", q(3, 4), 1, {}, None),
    (".DynamicQuantizeLinear", [X], 3, {}, None),
    (".MaxPool", [f(1, 2, 6)], 2, {"kernel_shape": [3], "strides": [2], "ceil_mode": 1}, None),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes", "flops"), CASES)
def test_facts_and_work_are_those_of_a_run(op, inputs, outputs, attributes, flops):
    model, facts, results = facts_and_results(*model_of(op, inputs, outputs, **attributes))
    for value, fact, result in zip(model.graph.outputs, facts, results, strict=True):
        assert fact.dtype is not None
        if result is not None:
            assert (fact.dtype.numpy(), fact.shape) == (result.dtype, result.shape)
        value.dtype, value.shape = fact.dtype, ir.Shape(fact.shape)
    work = work_of(model.graph[0])
    assert work.is_matrix == (flops is not None)
    assert flops in (None, ..., work.flops)


def test_types_that_follow_from_definitions_are_those_of_a_run():
    typed = total = 0
    for op, inputs, outputs, attributes, _ in CASES:
        proto, feeds = model_of(op, inputs, outputs, **attributes)
        names = [output.name for output in proto.graph.output]
        found = constrained_types(proto, names)
        for name, fact in zip(names, facts_and_results(proto, feeds)[1], strict=True):
            assert found.get(name, fact.dtype) == fact.dtype, (op, name)
        typed, total = typed + len(found), total + outputs
    assert typed > total / 2


def test_fused_operators_in_a_row_are_typed_without_a_session(monkeypatch):
    monkeypatch.delattr(ort, "open_session")
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        g (float16[2] x) => (float16[2] y) {
            a = com.microsoft.Gelu(x) b = Neg(a) c = com.microsoft.Gelu(b) y = Neg(c) }""")
    assert [node.outputs[0].dtype for node in read_model(proto).graph] == [ir.DataType.FLOAT16] * 4


@pytest.mark.parametrize("op", [".MaxPool", ".AveragePool", ".LpPool"])
def test_a_pool_has_no_size_but_the_one_it_runs_with(op):
    paddings = [
        {"pads": [1, 0]},
        {"pads": [0, 1]},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "VALID"},
    ]
    known = 0
    for size, stride, dilation, up, padding in itertools.product(
        (3, 4, 5), (1, 2, 3), (1, 2), (0, 1), paddings
    ):
        if stride == 3 and padding == paddings[2]:  # which would pad by less than nothing
            continue
        attributes = {"strides": [stride], "dilations": [dilation], "ceil_mode": up, **padding}
        case = model_of(op, [f(1, 1, size)], kernel_shape=[2], **attributes)
        _, (fact,), (result,) = facts_and_results(*case)
        if is_concrete(fact.shape):
            known += 1
            assert fact.shape == result.shape, (size, attributes)
    assert known > 100


def test_a_cache_whose_length_is_data_has_no_fixed_size():
    inputs = [*QKV, *[f(1, 2, 5, 16)] * 2, LENGTHS[0], np.full(1, 8, np.int32)]
    _, facts, _ = facts_and_results(*model_of("GroupQueryAttention", inputs, 3, **GROUPS))
    assert [is_concrete(fact.shape) for fact in facts] == [True, False, False]


def test_a_node_in_no_graph_is_inferred_at_its_own_version():
    shapes = Shapes(ir.Graph([], [], nodes=[], opset_imports={"": 11}))
    given = Fact(ir.DataType.FLOAT, (2, 6))
    node = ir.node("Split", [ir.Value()], {"axis": 1, "num_outputs": 2}, num_outputs=2, version=18)
    assert shapes.infer(node, [given]) == [Fact(ir.DataType.FLOAT, (2, 3))] * 2
    unknown = ir.node("Mystery", [ir.Value()], domain="custom", num_outputs=2)
    assert shapes.infer(unknown, [given]) == [Fact(), Fact()]
