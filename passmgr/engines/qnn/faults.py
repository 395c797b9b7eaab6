"""Forms of operators that QAIRT 2.51 takes, and then computes wrongly or crashes on."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr import Refusal
from passmgr.sdk.graph import attribute, constant, is_static, op_name
from passmgr.sdk.ranges import Range, Ranges
from passmgr.sdk.rewriting import is_probe
from passmgr.sdk.shapes import Shapes, is_concrete

_OPERATORS = {
    **dict.fromkeys(("Mish", "Softplus"), Refusal("too coarsely", "operator")),
    **dict.fromkeys(
        ("Compress", "NonMaxSuppression", "NonZero", "Unique"), Refusal("at a fixed size", "shape")
    ),
    "NegativeLogLikelihoodLoss": Refusal("only if it is alone in its partition", "operator"),
    # No form of these would be right either.
    "IsInf": Refusal("without infinities", "forced"),
    **dict.fromkeys(
        ("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
        Refusal("with integers that saturate", "forced"),
    ),
}
_IGNORED: dict[str, dict[str, object]] = {
    "Attention": {"left_window_size": -1, "right_window_size": -1},
    "Clip": {"min": None, "max": None},
    "LSTM": {"input_forget": 0},
    "ReduceLogSumExp": {"noop_with_empty_axes": 0},
    "Resize": {"keep_aspect_ratio_policy": "stretch"},
    "SpaceToDepth": {"mode": "DCR"},
}
"""Attributes that QNN does not read, with the values that it assumes."""
_SMALLEST = float(np.finfo(np.float16).smallest_subnormal)


class Known:
    """A model, with what follows from its inputs and constants."""

    def __init__(self, model: ir.Model, given: Mapping[ir.Value, Range]) -> None:
        self.model, self._shapes = model, Shapes.of(model)
        self.ranges = Ranges(model, self._shapes, given)

    def fixed_shape(self, value: ir.Value) -> Sequence[int] | None:
        """Return the shape if it is fixed. A model's outputs are often declared more loosely."""
        if value.shape is not None and is_static(value):
            return value.shape.numpy()
        return shape if is_concrete(shape := self._shapes[value].shape) else None

    def dims(self, value: ir.Value | None) -> Sequence[int]:
        return (value and self.fixed_shape(value)) or ()

    def numbers(self, node: ir.Node, position: int) -> list[Any]:
        """Return the elements of an operand, if it is there and is a constant."""
        value = node.inputs[position] if position < len(node.inputs) else None
        tensor = None if value is None else constant(value, self.model)
        return [] if tensor is None else list(tensor.numpy().flat)


def fault(node: ir.Node, known: Known) -> Refusal | None:
    """Return what QNN would get wrong in a node whose shapes are fixed, or None."""
    op = op_name(node)
    if op in _OPERATORS:
        return _OPERATORS[op].within(f"QNN computes {op} ")
    for name, assumed in _IGNORED.get(op, {}).items():
        if attribute(node, name, assumed) != assumed:
            return Refusal(f"QNN would ignore the {name} of {op}", "attribute")
    if op in ("Add", "Clip", "Max") and _is_lost_floor(node, known):
        return Refusal(f"{op} keeps a Log from 0 by less than QNN's float16 holds", "forced")
    if op in _FORMS and (which := _FORMS[op](node, known)):
        return Refusal(f"QNN computes {op} wrongly {which}", "attribute")
    return None


def _is_lost_floor(node: ir.Node, known: Known) -> bool:
    is_logged = any(reader.op_type == "Log" for reader in node.outputs[0].consumers())
    floors = (known.ranges[value] for value in node.inputs if value and is_logged)
    return any(low > 0 and high < _SMALLEST for low, high in floors)


def _average_pool(node: ir.Node, known: Known) -> str | None:
    """Which pads come out right depends on the sizes, in no way that we could find."""
    sizes, counts = known.dims(node.inputs[0])[2:], known.dims(node.outputs[0])[2:]
    strides = attribute(node, "strides", [1] * len(sizes))
    axes = zip(sizes, counts, strides, attribute(node, "kernel_shape"), strict=True)
    overhangs = any((count - 1) * stride + kernel > size for size, count, stride, kernel in axes)
    if overhangs or any(attribute(node, "pads", ())):
        return "if it is padded, or ceil_mode adds a window"
    return None


def _cast(node: ir.Node, _: Known) -> str | None:
    types = [value and value.dtype for value in (node.inputs[0], node.outputs[0])]
    return "from uint8 to float32" if types == [ir.DataType.UINT8, ir.DataType.FLOAT] else None


def _conv(node: ir.Node, known: Known) -> str | None:
    is_single = tuple(known.dims(node.inputs[1])[:2]) == (1, 1)
    return (
        "on one channel with strides"
        if is_single and max(attribute(node, "strides", [1])) > 1
        else None
    )


def _conv_transpose(node: ir.Node, _: Known) -> str | None:
    extra = attribute(node, "output_padding", ())
    ends = attribute(node, "pads", [0] * 2 * len(extra))[len(extra) :]
    if attribute(node, "output_shape") or any(a > b for a, b in zip(extra, ends, strict=False)):
        return "if its output may reach past its last window"
    return None


def _div(node: ir.Node, known: Known) -> str | None:
    divisor = node.inputs[1] and constant(node.inputs[1], known.model)
    if divisor and divisor.dtype.is_integer() and known.ranges[node.inputs[0]].low < 0:
        sizes = np.abs(divisor.numpy().astype(np.int64))
        if ((sizes > 1) & (sizes & (sizes - 1) == 0)).any():
            return "for a negative integer and a power of two"
    return None


def _gather(node: ir.Node, known: Known) -> str | None:
    dims = known.dims(node.inputs[0])
    is_on_rows = attribute(node, "axis", 0) in (-2, len(dims) - 2) and math.prod(dims[:-2]) > 1
    if is_on_rows and not known.numbers(node, 1):
        return "on the rows of several matrices, if its indices are computed"
    is_high = len(known.dims(node.outputs[0])) > 4 and len(known.dims(node.inputs[1])) > 1
    return "above rank 4, if its indices have several axes" if is_high else None


def _grid_sample(node: ir.Node, _: Known) -> str | None:
    return "between two nearest pixels" if attribute(node, "mode") == "nearest" else None


def _group_norm(node: ir.Node, known: Known) -> str | None:
    dims = known.dims(node.inputs[0])
    return "at rank 3, on a batch of several" if len(dims) == 3 and dims[0] > 1 else None


def _hard_sigmoid(node: ir.Node, _: Known) -> str | None:
    """It fuses the two into a HardSwish, and multiplies once more."""
    products = (reader for reader in node.outputs[0].consumers() if reader.op_type == "Mul")
    is_swish = any(node.inputs[0] in product.inputs for product in products)
    is_sixth = math.isclose(attribute(node, "alpha", 0.2), 1 / 6, rel_tol=1e-2)
    return "if it is multiplied by its operand" if is_swish and is_sixth else None


def _log(node: ir.Node, known: Known) -> str | None:
    """It makes -7.6 of 0. A form that is asked about has no ranges yet, and is judged in place."""
    may_vanish = known.ranges[node.inputs[0]].low < _SMALLEST
    return "of what may be 0 in float16" if may_vanish and not is_probe(known.model) else None


def _log_softmax(node: ir.Node, known: Known) -> str | None:
    return "of one class" if known.dims(node.inputs[0])[attribute(node, "axis", -1)] == 1 else None


def _max_pool(node: ir.Node, _: Known) -> str | None:
    sides = zip(attribute(node, "pads", ()), 2 * [*attribute(node, "kernel_shape")], strict=False)
    return "if a pad is over half its kernel" if any(2 * p > k for p, k in sides) else None


def _mod(node: ir.Node, _: Known) -> str | None:
    return "for integers" if (dtype := node.outputs[0].dtype) and dtype.is_integer() else None


def _one_hot(node: ir.Node, known: Known) -> str | None:
    return "if an index may be negative" if known.ranges[node.inputs[0]].low < 0 else None


def _pad(node: ir.Node, known: Known) -> str | None:
    if attribute(node, "mode") == "edge":
        return "from the edge"
    rank = len(known.dims(node.inputs[0]))
    pads = known.numbers(node, 1) or attribute(node, "pads", ())
    axes = [int(axis) % rank for axis in known.numbers(node, 3) or range(len(pads) // 2)]
    before, after = (dict(zip(axes, half, strict=False)) for half in (pads, pads[len(axes) :]))
    if after.pop(rank - 1, 0) and not before[rank - 1] and any(after.values()):
        return "at only the end of its last axis, and at the end of another"
    return None


def _relu(node: ir.Node, _: Known) -> str | None:
    return "for int64" if node.outputs[0].dtype == ir.DataType.INT64 else None


def _reshape(node: ir.Node, known: Known) -> str | None:
    """Only our own analysis knows the result's shape then."""
    is_computed = any(node.inputs[1:]) and not known.numbers(node, 1)
    return "to a computed shape" if is_computed and not is_static(node.outputs[0]) else None


def _resize(node: ir.Node, known: Known) -> str | None:
    sizes = list(zip(known.dims(node.inputs[0]), known.dims(node.outputs[0]), strict=True))
    scales = known.numbers(node, 1 if known.model.opset_imports[""] < 11 else 2)
    axes = attribute(node, "axes", range(len(sizes)))
    for axis, scale in zip(axes, scales, strict=False):
        if not math.isclose(sizes[axis][0] * scale, sizes[axis][1], rel_tol=1e-6):
            return "if a scale gives no whole size"
    places = attribute(node, "coordinate_transformation_mode", "half_pixel")
    if places == "pytorch_half_pixel" and any(old > new == 1 for old, new in sizes):
        return "to a size of 1"
    if attribute(node, "mode", "nearest") != "nearest":
        return None
    rounding = attribute(node, "nearest_mode", "round_prefer_floor")
    is_sound = (places, rounding) in (("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil"))
    repeats = "half_pixel" in places and "round" in rounding and not any(b % a for a, b in sizes)
    return None if is_sound or repeats else f"by the nearest pixel, with {places} and {rounding}"


def _roi_align(node: ir.Node, known: Known) -> str | None:
    return "before opset 16" if known.model.opset_imports[""] < 16 else None


def _softmax(node: ir.Node, known: Known) -> str | None:
    """It fuses the factor into the Softmax, and then cannot compile that."""
    axis = attribute(node, "axis", -1 if known.model.opset_imports[""] >= 13 else 1)
    if axis in (-1, len(known.dims(node.inputs[0])) - 1):
        return None
    products = (maker for maker in node.predecessors() if maker.op_type == "Mul")
    factors = (value for product in products for value in product.inputs if value)
    is_scaled = any((t := constant(value, known.model)) and t.size == 1 for value in factors)
    return "after a constant factor, except on the last axis" if is_scaled else None


def _squeeze(node: ir.Node, _: Known) -> str | None:
    """Only our own analysis knows which axes go then."""
    has_axes = any(node.inputs[1:]) or attribute(node, "axes")
    is_loose = (x := node.inputs[0]) is not None and not is_static(x)
    return "without axes, if its operand's shape is open" if is_loose and not has_axes else None


def _top_k(node: ir.Node, _: Known) -> str | None:
    is_read = node.outputs[1].uses() or node.outputs[1].is_graph_output()
    return "for the indices of equal values" if is_read else None


def _where(node: ir.Node, known: Known) -> str | None:
    return "above rank 4" if len(known.dims(node.outputs[0])) > 4 else None


_FORMS: dict[str, Callable[[ir.Node, Known], str | None]] = {
    "AveragePool": _average_pool,
    "Cast": _cast,
    "CastLike": _cast,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": _div,
    "Gather": _gather,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_norm,
    "HardSigmoid": _hard_sigmoid,
    "Log": _log,
    "LogSoftmax": _log_softmax,
    "LpPool": _average_pool,
    "MaxPool": _max_pool,
    "Mod": _mod,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Relu": _relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Softmax": _softmax,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "Where": _where,
}
