"""The types and shapes of fused and quantised operators, and of others with several results.

A rule returns a fact for each result that the operator can have. As in `shape_rules`, it may assume
that the node succeeds. The inputs end in as many unknown ones as a rule may ask for.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import onnx_ir as ir

from passmgr.ir.analysis import shape_rules
from passmgr.ir.analysis.attributes import attribute
from passmgr.ir.analysis.dims import Dim, Unknowns, exact_quotient
from passmgr.ir.analysis.facts import UNKNOWN, Dims, Fact, operand

_Inputs: TypeAlias = Sequence[Fact]
_Rule: TypeAlias = Callable[[ir.Node, _Inputs, Unknowns], Sequence[Fact]]
_FLOAT, _INT32, _UINT8 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.UINT8
_MOST_INPUTS = 18


def infer(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact] | None:
    """Return the facts of the node's results, or None if its operator has no rule here."""
    rule = _RULES.get((node.domain, node.op_type))
    return None if rule is None else rule(node, [*inputs, *[UNKNOWN] * _MOST_INPUTS], unknowns)


def _has(node: ir.Node, index: int) -> bool:
    return index < len(node.inputs) and node.inputs[index] is not None


def _dims(fact: Fact, rank: int, unknowns: Unknowns) -> Dims:
    """Return the shape of an operand that must have this rank."""
    return tuple(unknowns.size() for _ in range(rank)) if fact.shape is None else fact.shape


def _fact(dtype: ir.DataType | None, dims: Sequence[Dim] | None) -> Fact:
    return Fact(dtype, None if dims is None else tuple(dims))


def _like(standard: str, operands: Sequence[int] = (0,), typed: int | ir.DataType = 0) -> _Rule:
    """Return the rule of an operator that is shaped as a standard one is, on these operands.

    Args:
        typed: The result's type, or the index of the input that has it.
    """

    def rule(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
        dtype = typed if isinstance(typed, ir.DataType) else inputs[typed].dtype
        facts = [inputs[index] for index in operands]
        shape, is_last = facts[0].shape, attribute(node, "channels_last", 0) and standard != "Relu"
        if is_last and shape:
            facts[0] = Fact(None, (shape[0], shape[-1], *shape[1:-1]))
        dims = shape_rules.RULES[standard](node, facts, unknowns)
        return [_fact(dtype, (dims[0], *dims[2:], dims[1]) if is_last and dims else dims)]

    return rule


def _fused_matmul(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    operands = []
    for side, fact in zip("AB", inputs, strict=False):
        shape = fact.shape
        if shape and len(shape) > 1 and attribute(node, f"transBatch{side}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        if shape and len(shape) > 1 and attribute(node, f"trans{side}"):
            shape = (*shape[:-2], shape[-1], shape[-2])
        operands.append(Fact(fact.dtype, shape))
    return _like("MatMul", (0, 1))(node, operands, unknowns)


def _packed_matmul(node: ir.Node, inputs: _Inputs, _: Unknowns) -> Sequence[Fact]:
    dtype, shape = inputs[0][:2]
    columns = attribute(node, "N" if attribute(node, "transB", 1) else "K")
    return [Fact(dtype, (*shape[:-1], int(columns)) if shape else None)]


def _quantised_gemm(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    return _like("Gemm", (0, 3), 8 if _has(node, 8) else _FLOAT)(node, inputs, unknowns)


def _quantised_concat(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    return _like("Concat", range(2, len(node.inputs), 3), 1)(node, inputs, unknowns)


def _quantise(node: ir.Node, inputs: _Inputs, _: Unknowns) -> Sequence[Fact]:
    named = ir.DataType(attribute(node, "output_dtype") or _UINT8)
    return [Fact(inputs[2].dtype if _has(node, 2) else named, inputs[0].shape)]


def _dequantise(node: ir.Node, inputs: _Inputs, _: Unknowns) -> Sequence[Fact]:
    named = attribute(node, "output_dtype")
    return [Fact(ir.DataType(named) if named else inputs[1].dtype, inputs[0].shape)]


def _quantise_dynamically(_: ir.Node, inputs: _Inputs, __: Unknowns) -> Sequence[Fact]:
    return [Fact(_UINT8, inputs[0].shape), Fact(_FLOAT, ()), Fact(_UINT8, ())]


def _gather_blocks(node: ir.Node, inputs: _Inputs, _: Unknowns) -> Sequence[Fact]:
    data, indices, scales = inputs[:3]
    if data.dtype is None or data.shape is None or indices.shape is None:
        return [Fact(scales.dtype)]
    packed = 8 // attribute(node, "bits", 4) if data.dtype == ir.DataType.UINT8 else 1
    axis = range(len(data.shape))[attribute(node, "gather_axis", 0)]
    *dims, last = data.shape[:axis] + indices.shape + data.shape[axis + 1 :]
    return [Fact(scales.dtype, (*dims, last * packed))]


def _simplified_norm(node: ir.Node, inputs: _Inputs, _: Unknowns) -> Sequence[Fact]:
    shape, reduced = inputs[0].shape, None
    if shape is not None:
        kept = shape[: attribute(node, "axis", -1)]
        reduced = kept + (1,) * (len(shape) - len(kept))
    stash = ir.DataType(attribute(node, "stash_type", 1))
    return [Fact(inputs[1].dtype, shape), Fact(stash, reduced)]


def _skip_norm(_: ir.Node, inputs: _Inputs, __: Unknowns) -> Sequence[Fact]:
    dtype, shape = inputs[0][:2]
    statistic = Fact(_FLOAT, shape and (*shape[:-1], 1))
    return [Fact(dtype, shape), statistic, statistic, Fact(dtype, shape)]


def _embed_norm(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    batch, length = _dims(inputs[0], 2, unknowns)
    dtype = _FLOAT if node.op_type.startswith("Q") else inputs[2].dtype
    embedded = Fact(dtype, (batch, length, _dims(inputs[2], 2, unknowns)[1]))
    return [embedded, Fact(_INT32, (batch,)), embedded]


def _projecting_attention(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    """``Attention`` and ``QAttention``, which hold the projections and one cache for both."""
    typed, cache = (2, 8) if node.op_type == "QAttention" else (0, 4)
    batch, length, _ = _dims(inputs[0], 3, unknowns)
    heads, sizes = attribute(node, "num_heads"), attribute(node, "qkv_hidden_sizes")
    width = sizes[2] if sizes else unknowns.quotient(_dims(inputs[1], 2, unknowns)[1], 3)
    total = _dims(inputs[cache], 5, unknowns)[3] if _has(node, cache) else 0
    if not (_has(node, cache) and attribute(node, "past_present_share_buffer")):
        total += length
    present = (2, batch, heads, total, unknowns.quotient(width, heads))
    return [Fact(inputs[typed].dtype, shape) for shape in ((batch, length, width), present)]


def _by_head(shape: Dims, heads: int, unknowns: Unknowns) -> Dims:
    """Return the batch, heads, length and head size of an operand, whose heads may be joined."""
    if len(shape) == 4:
        return shape
    batch, length, width = shape
    return batch, heads, length, unknowns.quotient(width, heads)


def _multi_head_attention(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    dtype, heads = inputs[0].dtype, attribute(node, "num_heads")
    query = _dims(inputs[0], 3 if _has(node, 1) else 5, unknowns)
    if _has(node, 2):
        key, value = inputs[1].shape, inputs[2].shape
        if key is None or value is None:
            return [Fact(dtype, (*query[:2], unknowns.size())), *[Fact(dtype)] * 3]
        key, value = _by_head(key, heads, unknowns), _by_head(value, heads, unknowns)
    else:  # packed: batch, length, heads, two or three operands, head size
        batch, length, _, _, size = _dims(inputs[1], 5, unknowns) if _has(node, 1) else query
        key = value = batch, heads, length, size
    total = key[2]
    if _has(node, 6):
        past = _dims(inputs[6], 4, unknowns)[2]
        total = past if _has(node, 8) else past + total
    return [
        Fact(dtype, (*query[:2], value[3] * heads)),
        Fact(dtype, (query[0], heads, total, key[3])),
        Fact(dtype, (query[0], heads, total, value[3])),
        Fact(dtype, (query[0], heads, query[1], unknowns.size() if _has(node, 8) else total)),
    ]


def _group_query_attention(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    dtype, (batch, length, width) = inputs[0].dtype, _dims(inputs[0], 3, unknowns)
    heads, groups = attribute(node, "num_heads"), attribute(node, "kv_num_heads")
    size = unknowns.quotient(width, heads if _has(node, 1) else heads + 2 * groups)
    # The cache grows to the total length, which is data, unless it already has the room.
    given = inputs[6].array
    total = unknowns.size("ceiling", node.inputs[6], _INT32) if given is None else int(given.item())
    cache = Fact(dtype, (batch, groups, total, size))
    if _has(node, 3):
        _, _, room, stored = _dims(inputs[3], 4, unknowns)
        if not attribute(node, "sliding_window_cache"):
            room = unknowns.maximum(room, total)
        cache = Fact(inputs[3].dtype, (batch, groups, room, stored))
    result = Fact(dtype, (batch, length, width if _has(node, 1) else size * heads))
    return [result, cache, cache, Fact(dtype, (batch, heads, length, total))]


def _attention(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    """ONNX's ``Attention``, whose three operands have one rank."""
    dtype, value_type = inputs[0].dtype, inputs[2].dtype
    rank = next((len(fact.shape) for fact in inputs[:3] if fact.shape), None)
    if rank is None:
        return [Fact(dtype), Fact(dtype), Fact(value_type), Fact(dtype)]
    (batch, heads, length, _), key, value = (
        _by_head(_dims(fact, rank, unknowns), attribute(node, f"{kind}_num_heads"), unknowns)
        for fact, kind in zip(inputs, ("q", "kv", "kv"), strict=False)
    )
    total = key[2] + (_dims(inputs[4], 4, unknowns)[2] if _has(node, 4) else 0)
    result = (batch, heads, length, value[3]) if rank == 4 else (batch, length, value[3] * heads)
    return [
        Fact(dtype, result),
        Fact(dtype, (batch, key[1], total, key[3])),
        Fact(value_type, (batch, key[1], total, value[3])),
        Fact(dtype, (batch, heads, length, total)),
    ]


def _split_gelu(_: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    batch, length, width = _dims(inputs[0], 3, unknowns)
    return [Fact(inputs[0].dtype, (batch, length, unknowns.quotient(width, 2)))]


def _split(node: ir.Node, inputs: _Inputs, unknowns: Unknowns) -> Sequence[Fact]:
    (dtype, shape, _), count = inputs[0], len(node.outputs)
    if shape is None:
        return [Fact(dtype)] * count
    axis = range(len(shape))[attribute(node, "axis", 0)]
    given = operand(node, inputs, 1, "split")
    if given is None:
        sizes: list[Dim] = [unknowns.size() for _ in range(count)]
    elif given:
        sizes = [unknowns.as_size(size) for size in given]
    elif "num_outputs" in node.attributes and exact_quotient(shape[axis], count) is None:
        sizes = [unknowns.quotient(shape[axis] + count - 1, count)] * (count - 1)
        sizes.append(unknowns.as_size(shape[axis] - sum(sizes)))
    else:
        sizes = [unknowns.quotient(shape[axis], count)] * count
    return [Fact(dtype, (*shape[:axis], size, *shape[axis + 1 :])) for size in sizes]


_KEEP_SHAPE = """
    BiasAdd BiasGelu BiasSoftmax FastGelu Gelu GroupNorm MoE QLinearLeakyRelu QLinearSigmoid
    QLinearSoftmax QMoE QuickGelu RotaryEmbedding
"""
_MICROSOFT: dict[str, _Rule] = {
    **dict.fromkeys(_KEEP_SHAPE.split(), _like("Relu")),
    "Attention": _projecting_attention,
    "BiasSplitGelu": _split_gelu,
    "DequantizeLinear": _like("Relu", typed=1),
    "DynamicQuantizeMatMul": _like("MatMul", (0, 1)),
    "EmbedLayerNormalization": _embed_norm,
    "FusedConv": _like("Conv", (0, 1)),
    "FusedGemm": _like("Gemm", (0, 1)),
    "FusedMatMul": _fused_matmul,
    "GatherBlockQuantized": _gather_blocks,
    "GemmFastGelu": _like("MatMul", (0, 1)),
    "GroupQueryAttention": _group_query_attention,
    "MatMulBnb4": _packed_matmul,
    "MatMulIntegerToFloat": _like("MatMul", (0, 1), 2),
    "MatMulNBits": _packed_matmul,
    "MultiHeadAttention": _multi_head_attention,
    "QAttention": _projecting_attention,
    "QEmbedLayerNormalization": _embed_norm,
    "QGemm": _quantised_gemm,
    "QLinearAdd": _like("Add", (0, 3)),
    "QLinearAveragePool": _like("AveragePool"),
    "QLinearConcat": _quantised_concat,
    "QLinearConv": _like("Conv", (0, 3), 7),
    "QLinearGlobalAveragePool": _like("GlobalAveragePool"),
    "QLinearMul": _like("Mul", (0, 3)),
    "QLinearWhere": _like("Where", (0, 1, 4), 1),
    "QuantizeLinear": _quantise,
    "SkipGroupNorm": lambda _, inputs, __: [Fact(inputs[0].dtype, inputs[0].shape)] * 2,
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_norm,
    "TransposeMatMul": _fused_matmul,
}
_RULES: dict[tuple[str, str], _Rule] = {
    **{("com.microsoft", op_type): rule for op_type, rule in _MICROSOFT.items()},
    ("", "Attention"): _attention,
    ("", "ConvInteger"): _like("Conv", (0, 1), _INT32),
    ("", "DequantizeLinear"): _dequantise,
    ("", "DynamicQuantizeLinear"): _quantise_dynamically,
    ("", "MatMulInteger"): _like("MatMul", (0, 1), _INT32),
    ("", "QLinearConv"): _like("Conv", (0, 3), 7),
    ("", "QLinearMatMul"): _like("MatMul", (0, 3), 7),
    ("", "QuantizeLinear"): _quantise,
    ("", "SimplifiedLayerNormalization"): _simplified_norm,
    ("", "Split"): _split,
}
