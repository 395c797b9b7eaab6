"""Changes to a partition that keep its meaning, and steer OpenVINO 2026.5 round its faults.

Only OpenVINO reads the result, and it takes these operators in any opset that broadcasts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.sdk.graph import all_nodes, attribute, constant, op_name
from passmgr.sdk.rewriting import copy_model

_MIRRORED = {"Greater": "Less", "GreaterOrEqual": "LessOrEqual"}
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FUSED_WITH_PRODUCTS = ("Add", "BatchNormalization", "Mul")
_MOST_FUSED = 4
_FIRST_BROADCASTING_OPSET = 8


def worked_round(part: ir.Model) -> ir.Model:
    """Return a changed copy of the partition."""
    part = copy_model(part)
    broadcasts = part.opset_imports.get("", 0) >= _FIRST_BROADCASTING_OPSET
    for node in list(all_nodes(part.graph)):
        if (op := op_name(node)) in ("Gemm", "Transpose"):
            _transpose_square_weight(node, part)
        elif broadcasts and op in _CHANGES:
            _CHANGES[op](node, part)
    return part


def _transpose_square_weight(node: ir.Node, part: ir.Model) -> None:
    """It packs such a weight once for a plain reader and a transposing one, so one is wrong."""
    attributes, position = node.attributes, int(node.op_type == "Gemm")
    is_swap = tuple(attributes.get_ints("perm", (1, 0))) == (1, 0)
    if not (attributes.get_int("transB") if position else is_swap):
        return
    weight = node.inputs[position]
    tensor = None if weight is None else constant(weight, part)
    if tensor is not None and len(tensor.shape) == 2 and tensor.shape[0] == tensor.shape[1]:
        flipped = ir.Tensor(np.ascontiguousarray(tensor.numpy().T), tensor.dtype)
        node.replace_input_with(position, _before(node, "Constant", value=flipped))
        attributes.pop("transB" if position else "perm", None)
        node.op_type = "Gemm" if position else "Identity"


def _mirror(comparison: ir.Node, part: ir.Model) -> None:
    """Its Greater and GreaterOrEqual are true of NaN."""
    _become(comparison, _MIRRORED[comparison.op_type], *reversed(comparison.inputs))


def _keep_nan(relu: ir.Node, part: ir.Model) -> None:
    """Its Relu makes 0 of NaN. Its Max keeps a NaN in the second operand."""
    [x] = relu.inputs
    if x and x.dtype and x.dtype.is_floating_point() and not _follows_product(relu):
        _become(relu, "Max", _scalar(relu, 0, x.dtype), x)


def _follows_product(node: ir.Node) -> bool:
    """Tell whether the node may be fused into a product's kernel, which a Max would not be."""
    nodes = [node]
    for _ in range(_MOST_FUSED):
        makers = [maker for each in nodes for maker in each.predecessors()]
        if any(maker.op_type in _PRODUCTS for maker in makers):
            return True
        nodes = [maker for maker in makers if maker.op_type in _FUSED_WITH_PRODUCTS]
    return False


def _keep_infinity(reduce: ir.Node, part: ir.Model) -> None:
    """Its ReduceMax of only -inf, or of nothing, is finite, and so is its ReduceMin of inf."""
    x, *axes = reduce.inputs
    if not (x and x.dtype and x.dtype.is_floating_point()):
        return
    settings = dict(reduce.attributes)
    infinity = _scalar(reduce, np.inf if reduce.op_type == "ReduceMin" else -np.inf, x.dtype)
    others = _before(reduce, "Not", _before(reduce, "Equal", x, infinity))
    flags = _before(reduce, "Cast", others, to=x.dtype)
    most = _before(reduce, "ReduceMax", flags, *axes, **settings)
    has_others = _before(reduce, "Less", _scalar(reduce, 0, x.dtype), most)
    found = _before(reduce, reduce.op_type, x, *axes, **settings)
    reduce.attributes.clear()
    _become(reduce, "Where", has_others, found, infinity)


def _pad_then_crop(pad: ir.Node, part: ir.Model) -> None:
    """Its Pad corrupts the heap if it crops more than there was before the padding."""
    if len(pad.inputs) < 2 or attribute(pad, "mode", "constant") != "constant":
        return
    x, pads, *rest = pad.inputs
    if pads and constant(pads, part) is None:
        zero = _scalar(pad, 0, ir.DataType.INT64)
        padded = _before(pad, "Pad", x, _before(pad, "Max", pads, zero), *rest)
        _become(pad, "Pad", padded, _before(pad, "Min", pads, zero), *rest)


def _end_at_start(sequence: ir.Node, part: ir.Model) -> None:
    """Its Range counts the distance to a limit that lies behind the start."""
    start, limit, delta = sequence.inputs
    if delta and (step := constant(delta, part)) is not None:
        end = _before(sequence, "Max" if step.numpy().item() > 0 else "Min", start, limit)
        sequence.replace_input_with(1, end)


def _hide_rotation(concat: ir.Node, part: ir.Model) -> None:
    """It fuses `a cos - b sin` and `b cos + a sin` into a kernel whose settings a blob loses."""

    def is_half(value: ir.Value | None) -> bool:
        maker = value.producer() if value else None
        if maker is None or maker.op_type not in ("Add", "Sub"):
            return False
        return any(term.op_type == "Mul" for term in maker.predecessors())

    first = concat.inputs[0]
    is_rotation = len(concat.inputs) == 2 and all(map(is_half, concat.inputs))
    if is_rotation and first and first.dtype and first.dtype.is_floating_point():
        least = _scalar(concat, -np.inf, first.dtype)
        concat.replace_input_with(0, _before(concat, "Max", least, first))


def _select_by_mask(where: ir.Node, part: ir.Model) -> None:
    """Its Where rounds integers to float32."""
    condition, chosen, other = where.inputs
    if (dtype := where.outputs[0].dtype) in (ir.DataType.INT32, ir.DataType.INT64):
        mask = _before(where, "Cast", condition, to=dtype)
        rest = _before(where, "Sub", _scalar(where, 1, dtype), mask)
        terms = _before(where, "Mul", mask, chosen), _before(where, "Mul", rest, other)
        _become(where, "Add", *terms)


def _compare_with_zero(cast: ir.Node, part: ir.Model) -> None:
    """Its Cast makes false of NaN and of the least int32."""
    x, to = cast.inputs[0], attribute(cast, "to", cast.outputs[0].dtype)
    if to == ir.DataType.BOOL and x and x.dtype and x.dtype.bitwidth > 8:
        cast.attributes.clear()
        _become(cast, "Not", _before(cast, "Equal", x, _scalar(cast, 0, x.dtype)))


def _flatten_by_sizes(flatten: ir.Node, part: ir.Model) -> None:
    """Its Flatten puts the operand's first size where a product of sizes is 0."""
    [x] = flatten.inputs
    if x is None or x.shape is None or (x.shape.is_static() and 0 not in x.shape):
        return
    axes, axis = range(len(x.shape)), attribute(flatten, "axis", 1)
    if len(axes[:axis]) < 2:
        return
    shape = _before(flatten, "Shape", x)

    def product(some: range) -> ir.Value:
        total = _scalar(flatten, [1], ir.DataType.INT64)
        for k in some:
            size = _before(flatten, "Gather", shape, _scalar(flatten, [k], ir.DataType.INT64))
            total = _before(flatten, "Mul", total, size)
        return total

    sizes = _before(flatten, "Concat", product(axes[:axis]), product(axes[axis:]), axis=0)
    flatten.attributes.clear()
    flatten.attributes.add(ir.AttrInt64("allowzero", 1))
    _become(flatten, "Reshape", x, sizes)


def _spell_out_ratio(align: ir.Node, part: ir.Model) -> None:
    """Its RoiAlign samples each bin once unless it is told otherwise."""
    align.attributes.setdefault("sampling_ratio", ir.AttrInt64("sampling_ratio", 0))


_CHANGES: dict[str, Callable[[ir.Node, ir.Model], None]] = {
    "Concat": _hide_rotation,
    "Flatten": _flatten_by_sizes,
    "Pad": _pad_then_crop,
    "Range": _end_at_start,
    "Relu": _keep_nan,
    "RoiAlign": _spell_out_ratio,
    "Where": _select_by_mask,
    **dict.fromkeys(("Cast", "CastLike"), _compare_with_zero),
    **dict.fromkeys(_MIRRORED, _mirror),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _keep_infinity),
}


def _before(node: ir.Node, op: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
    node.prepend(made := ir.node(op, inputs, attributes))
    return made.outputs[0]


def _scalar(node: ir.Node, number: float | list[int], dtype: ir.DataType) -> ir.Value:
    return _before(node, "Constant", value=ir.Tensor(np.array(number, dtype.numpy())))


def _become(node: ir.Node, op: str, *inputs: ir.Value | None) -> None:
    node.op_type = op
    node.resize_inputs(len(inputs))
    for position, value in enumerate(inputs):
        node.replace_input_with(position, value)
