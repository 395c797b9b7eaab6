"""Estimates of how large values are, and of how much a node computes."""

import functools
import math
from typing import NamedTuple

import onnx_ir as ir

from passmgr.ir.custom.inference import flops_of
from passmgr.ir.custom.operator import operator_of

UNKNOWN_DIM = 64
"""What a dimension counts as where the model does not fix it."""
UNKNOWN_ELEMENTS = 4096
_MOST_BYTES = 2**36


def elements(value: ir.Value) -> int:
    """Estimate how many elements the value has."""
    if value.shape is None:
        return UNKNOWN_ELEMENTS
    count = 1
    for axis, dim in enumerate(value.shape.dims):
        if isinstance(dim, int) and dim >= 0:
            count *= dim
        elif axis or len(value.shape) == 1:  # a leading unknown is usually a batch of one
            count *= UNKNOWN_DIM
    return count


def value_bytes(value: ir.Value) -> int:
    """Estimate the value's size in bytes."""
    dtype = value.type.dtype if type(value.type) is ir.TensorType else ir.DataType.FLOAT
    return min((elements(value) * _bits(dtype) + 7) // 8, _MOST_BYTES)


@functools.cache
def _bits(dtype: ir.DataType) -> int:
    return 64 if dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED) else dtype.bitwidth


def result_bytes(node: ir.Node) -> int:
    """Estimate the size of all the node's results."""
    return min(sum(value_bytes(value) for value in node.outputs if value.name), _MOST_BYTES)


_PRODUCTS = frozenset(
    """
    DynamicQuantizeMatMul FusedGemm FusedMatMul Gemm GemmFastGelu MatMul MatMulBnb4 MatMulInteger
    MatMulIntegerToFloat MatMulNBits QGemm QLinearMatMul TransposeMatMul
    """.split()  # noqa: SIM905
)
_WEIGHT_OF_CONVOLUTION = {
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose", "FusedConv"), 1),
    "QLinearConv": 3,
}
_RECURRENT = ("DynamicQuantizeLSTM", "GRU", "LSTM", "RNN")
_CACHE_OF_ATTENTION = {
    "Attention": 4,
    "GroupQueryAttention": 3,
    "MultiHeadAttention": 6,
    "QAttention": 8,
}
MATRIX_OPS = frozenset(
    {*_PRODUCTS, *_WEIGHT_OF_CONVOLUTION, *_RECURRENT, *_CACHE_OF_ATTENTION, "Einsum"}
)
"""The operators that are matrix products."""

_TOUCH_NO_DATA = frozenset(
    {"After", "Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze"}
)
_READ_ONLY_WHAT_THEY_WRITE = frozenset({"Gather", "GatherElements", "GatherND", "Slice"})
_MOVERS = {
    *_TOUCH_NO_DATA,
    *_READ_ONLY_WHAT_THEY_WRITE,
    *("Concat", "DepthToSpace", "Expand", "Pad", "SpaceToDepth", "Split", "Tile", "Transpose"),
}
_TABLE_READERS = frozenset(
    {
        "EmbedLayerNormalization",
        "GatherBlockQuantized",
        "QEmbedLayerNormalization",
        "RotaryEmbedding",
    }
)
_FLOPS_PER_ELEMENT = {
    "GatherBlockQuantized": 2,
    **dict.fromkeys(("RotaryEmbedding", "QLinearAdd", "QLinearMul", "QLinearLeakyRelu"), 3),
    **dict.fromkeys(("Erf", "Exp", "Log", "Pow", "Sigmoid", "Sin", "Cos", "Tanh", "Gelu"), 4),
    **dict.fromkeys(("RMSNormalization", "SimplifiedLayerNormalization", "QLinearSigmoid"), 4),
    **dict.fromkeys(("BiasGelu", "FastGelu", "QuickGelu", "SkipSimplifiedLayerNormalization"), 5),
    **dict.fromkeys(("InstanceNormalization", "LayerNormalization", "LogSoftmax", "Softmax"), 6),
    **dict.fromkeys(("BiasSoftmax", "QLinearSoftmax", "SkipLayerNormalization"), 7),
    **dict.fromkeys(("EmbedLayerNormalization", "QEmbedLayerNormalization"), 8),
}


class Work(NamedTuple):
    """The arithmetic and memory traffic of one node, estimated from its shapes.

    Attributes:
        flops: Arithmetic operations; a multiply-add is two.
        bytes: What it reads and writes.
        is_matrix: It multiplies matrices, as MatMul and Conv do.
    """

    flops: float
    bytes: float
    is_matrix: bool


def moves_data(node: ir.Node) -> bool:
    """Tell whether the node only copies, selects or rearranges elements."""
    return not node.domain and node.op_type in _MOVERS


def work_of(node: ir.Node) -> Work:
    """Estimate the node's arithmetic and traffic from its shapes."""
    op = node.op_type
    if node.domain and (operator := operator_of(node)):
        if told := flops_of(operator, node):
            moved = (value for value in (*node.inputs, *node.outputs) if value and value.name)
            return Work(told[0], sum(map(value_bytes, moved)), told[1])
        op = operator.name
    if op in _TOUCH_NO_DATA:
        return Work(0, 0, False)
    operands = [value for value in node.inputs if value is not None]
    made = [value for value in node.outputs if value.name]
    written = sum(map(value_bytes, made))
    if op in _READ_ONLY_WHAT_THEY_WRITE:
        return Work(0, 2 * written, False)
    if op in _TABLE_READERS and made:  # no more of a table than the rows that they use
        read = sum(min(value_bytes(value), written) for value in operands)
        return Work(elements(made[0]) * _FLOPS_PER_ELEMENT[op], written + read, False)
    traffic = written + sum(map(value_bytes, operands))
    if op in _CACHE_OF_ATTENTION and operands and made:
        return Work(2 * _attention_multiply_adds(node, operands, made[0]), traffic, True)
    if op in MATRIX_OPS and len(operands) > 1 and made:
        return Work(2 * _multiply_adds(node, operands, made[0]), traffic, True)
    largest = max(map(elements, operands + made), default=0)
    return Work(largest * _FLOPS_PER_ELEMENT.get(op, 1), traffic, False)


def _multiply_adds(node: ir.Node, operands: list[ir.Value], result: ir.Value) -> float:
    op = node.op_type
    if op in _WEIGHT_OF_CONVOLUTION:
        weight = operands[min(_WEIGHT_OF_CONVOLUTION[op], len(operands) - 1)]
        side = operands[0] if op == "ConvTranspose" else result
        return elements(side) * elements(weight) / max(_dim(weight, 0), 1)
    if op in _RECURRENT:
        steps = elements(operands[0]) / max(_dim(operands[0], -1), 1)
        return steps * sum(map(elements, operands[1:3]))
    if op in _PRODUCTS:
        rows = 0 if node.attributes.get_int("transBatchA", 0) else -2
        inner = _dim(operands[0], rows if node.attributes.get_int("transA", 0) else -1)
        return elements(result) * (node.attributes.get_int("K", 0) or inner)
    # Exact for one product of two matrices, and a fair guess for the other contractions.
    return math.sqrt(elements(operands[0]) * elements(operands[1]) * elements(result))


def _attention_multiply_adds(node: ir.Node, operands: list[ir.Value], result: ir.Value) -> float:
    """Count the scores and their product with the values, and the projections if it has them."""
    op, query = node.op_type, operands[0]
    second, cache = (
        node.inputs[index] if index < len(node.inputs) else None
        for index in (1, _CACHE_OF_ATTENTION[op])
    )
    projections = 0.0
    if second is None:
        keys = _dim(query, 1)
    elif node.domain and op in ("Attention", "QAttention"):
        keys, projections = _dim(query, 1), elements(query) * _dim(second, 1)
    else:
        keys = _dim(second, 2 if second.shape is not None and len(second.shape) == 4 else 1)
    keys += 0 if cache is None else _dim(cache, -2)
    return projections + 2 * elements(result) * keys


def _dim(value: ir.Value, axis: int) -> int:
    shape = value.shape
    dim = shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None
    return dim if isinstance(dim, int) and dim >= 0 else UNKNOWN_DIM
