"""The forms of an operator that ATC fails on, or takes and then computes as something else.

Most of its parser plugins read only some of a node's attributes, and say nothing of the rest.
What `export` can spell out, such as a missing ``perm``, is no limit here.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr import Refusal
from passmgr.sdk.graph import attribute, constant

_ONLY: dict[str, dict[str, Any]] = {
    "ArgMax": {"select_last_index": 0},
    "ArgMin": {"select_last_index": 0},
    "BatchNormalization": {"training_mode": 0},
    # The plugin remembers an output_shape, and then pads later nodes as if they had one too.
    "ConvTranspose": {"output_shape": None},
    "EyeLike": {"k": 0},
    "GatherND": {"batch_dims": 0},
    "IsInf": {"detect_negative": 1, "detect_positive": 1},
    "LSTM": {"clip": None, "input_forget": 0, "layout": 0},
    "LpPool": {"ceil_mode": 0, "dilations": 1},
    "MaxPool": {"dilations": 1, "storage_order": 0},
    "Resize": {"antialias": 0, "axes": None, "keep_aspect_ratio_policy": "stretch"},
    "RoiAlign": {"mode": "avg"},
    # Two plugins claim it, and one of them reads no attribute.
    "ScatterND": {"reduction": "none"},
    "Shape": {"start": 0, "end": None},
    "Unique": {"axis": None},
}
"""The one value that ATC gets right: the default, of each item if it is a list."""

_NEVER = {
    "Col2Im": "its plugin wants two pads, where ONNX has four",
    "GRU": "its plugin drops linear_before_reset, on which GE's definition and kernel disagree",
    "LpNormalization": "its plugin divides a vector of zeros by its norm",
    "OneHot": "its plugin wraps indices that are out of range",
    "ThresholdedRelu": "its plugin multiplies by a mask, so that -inf gives NaN",
}
_LARGEST_WINDOW, _LARGEST_STRIDE = 255, 63
"""Past these, the plugins drop ceil_mode and auto_pad, and MaxPool's pads with -65504."""
_SELU = {"alpha": 1.67326324, "gamma": 1.05070099}


class _Node:
    """A node as the checks below read it."""

    def __init__(self, node: ir.Node, model: ir.Model, opset: int) -> None:
        self._node, self._model, self.opset, self.op = node, model, opset, node.op_type
        self.dtype = first.dtype if (first := self.input(0)) else None
        self.dims = _dims(first)
        self.rank = len(self.dims)
        self.result_dims = _dims(node.outputs[0])

    def get(self, name: str, default: Any = None) -> Any:
        return attribute(self._node, name, default)

    def input(self, index: int) -> ir.Value | None:
        return self._node.inputs[index] if index < len(self._node.inputs) else None

    def makes(self, index: int) -> bool:
        return any(value.name for value in self._node.outputs[index : index + 1])

    def numbers(self, index: int) -> list[Any] | None:
        """Return a constant input's elements. One that is left out has none."""
        if (value := self.input(index)) is None:
            return []
        tensor = constant(value, self._model)
        return None if tensor is None else list(tensor.numpy().flat)


def _dims(value: ir.Value | None) -> list[int | None]:
    """Return None for each unknown size, and no sizes if the rank is unknown."""
    shape = value.shape if value else None
    return [dim if isinstance(dim, int) else None for dim in shape or ()]


_Check = Callable[[_Node], Iterator[str]]
_CHECKS: dict[str, _Check] = {}


def _limits(ops: str) -> Callable[[_Check], _Check]:
    """Register a function that yields whatever a node has that ATC does not take."""

    def add(check: _Check) -> _Check:
        _CHECKS.update(dict.fromkeys(ops.split(), check))
        return check

    return add


def has_limits(op_type: str) -> bool:
    """Tell whether the answer for a node may depend on more than its types and attributes."""
    return op_type in _CHECKS


def refusal(node: ir.Node, model: ir.Model) -> Refusal | None:
    """Return the first limit that the node breaks, or None."""
    op = node.op_type
    if op in _NEVER:
        return Refusal(f"ATC does not compute {op} reliably: {_NEVER[op]}", "operator")
    for name, only in _ONLY.get(op, {}).items():
        given = attribute(node, name, only)
        if given != only and not (isinstance(given, tuple | list) and {*given} == {only}):
            return Refusal(f"ATC does not compute {op} with {name} = {given!r}", "attribute")
    if op in _CHECKS:
        for fault in _CHECKS[op](_Node(node, model, model.opset_imports.get("", 0))):
            kind = fault.kind if isinstance(fault, Refusal) else "attribute"
            return Refusal(f"ATC does not compute {op} with {fault}", kind)
    return None


def _rank(node: _Node) -> Refusal:
    return Refusal(f"rank {node.rank or 'unknown'}", "rank")


@_limits("Clip")
def _clip(node: _Node) -> Iterator[str]:
    if node.opset >= 11 and not (node.input(1) or node.input(2)):
        yield "no bounds"


@_limits("Conv ConvTranspose")
def _conv(node: _Node) -> Iterator[str]:
    if node.rank > 5:
        yield _rank(node)
    kernel = node.get("kernel_shape") or _dims(node.input(1))[2:]
    if not kernel or None in kernel:
        yield "a kernel of unknown size"
    if len(kernel) == 3 and node.op == "Conv" and node.get("auto_pad", "").startswith("SAME"):
        yield "auto_pad in three dimensions"


@_limits("DepthToSpace")
def _depth_to_space(node: _Node) -> Iterator[str]:
    if node.get("blocksize") == 1:
        yield "blocksize = 1"


@_limits("Div")
def _div(node: _Node) -> Iterator[str]:
    if node.dtype == ir.DataType.INT32:
        yield Refusal("int32, which its kernel divides as float32 and rounds down", "type")


@_limits("Dropout")
def _dropout(node: _Node) -> Iterator[str]:
    if node.input(1) or node.input(2) or node.makes(1):
        yield "a ratio, a training mode or a mask"


@_limits("Gemm")
def _gemm(node: _Node) -> Iterator[str]:
    if node.get("alpha", 1) != 1 and node.input(2) is None:
        yield "an alpha and no C"


@_limits("GlobalMaxPool")
def _global_max_pool(node: _Node) -> Iterator[str]:
    if node.rank != 4:  # it reduces the third axis and the last
        yield _rank(node)


@_limits("Hardmax LogSoftmax")
def _last_axis(node: _Node) -> Iterator[str]:
    axis = node.get("axis", 1)
    if node.opset < 13 and axis != -1 and not (node.rank and axis == node.rank - 1):
        yield "the meaning that its axis had before opset 13"


@_limits("LRN")
def _lrn(node: _Node) -> Iterator[str]:
    if node.get("size", 1) % 2 == 0:
        yield "an even size"


@_limits("LSTM")
def _lstm(node: _Node) -> Iterator[str]:
    names = [name.lower() for name in node.get("activations", ())]
    if names != ["sigmoid", "tanh", "tanh"] * (len(names) // 3):
        yield "activations of its own"


@_limits("Mod")
def _mod(node: _Node) -> Iterator[str]:
    is_unsigned = node.dtype is not None and node.dtype.name.startswith("UINT")
    if not node.get("fmod") and not is_unsigned:
        yield "fmod = 0: its remainder always has the dividend's sign"


@_limits("Pad")
def _pad(node: _Node) -> Iterator[str]:
    if node.input(3):
        yield "axes"


@_limits("AveragePool LpPool MaxPool")
def _pool(node: _Node) -> Iterator[str]:
    kernel, padding = node.get("kernel_shape", ()), node.get("auto_pad", "NOTSET")
    if len(kernel) > 3:
        yield _rank(node)
    if node.makes(1):
        yield "indices"
    if padding == "SAME_LOWER" or (padding == "SAME_UPPER" and len(kernel) == 3):
        yield f"auto_pad = {padding!r}"
    stride = max(node.get("strides") or [1])
    is_large = math.prod(kernel) > _LARGEST_WINDOW or stride > _LARGEST_STRIDE
    is_padded = padding == "SAME_UPPER" or node.get("ceil_mode") or any(node.get("pads", ()))
    if is_large and is_padded and node.op != "AveragePool":
        yield "padding around so large a window or stride"


@_limits("PRelu")
def _prelu(node: _Node) -> Iterator[str]:
    slope = _dims(node.input(1))
    if len(slope) == 1 and slope != [1] and node.rank > 2:
        channels = node.dims[1]
        if slope[0] is None or channels in (None, slope[0]):
            yield "a slope for the last axis, which its kernel would lay along the channels"


@_limits("Resize Upsample")
def _resize(node: _Node) -> Iterator[str]:
    if node.rank != 4:
        yield _rank(node)
    is_old = node.opset < 11
    scales = node.get("scales") or node.numbers(1 if is_old else 2)
    if scales is None:
        yield "scales that are not constant"
        return
    sizes = list(zip(node.dims, node.result_dims, strict=False))
    factors = [new / old if old and new else None for old, new in sizes]
    factors = [float(scale) for scale in scales] or factors or [None] * 4
    if any(factor not in (None, 1) for factor in factors[:2]):
        yield "a new batch size or number of channels"
    # The kernels divide the sizes, and so never see a scale that the size was rounded from.
    scaled = zip(scales, node.dims, strict=False)
    if any(np.float32(size or 1) * np.float32(scale) % 1 for scale, size in scaled):
        yield "a scale that may not give a whole size"
    place = "asymmetric" if is_old else node.get("coordinate_transformation_mode", "half_pixel")
    if node.get("mode", "nearest") == "nearest":
        rounding = node.get("nearest_mode", "round_prefer_floor")
        if is_old:
            rounding = "floor" if min(scales, default=0) >= 1 else "ceil"
        # With whole factors, no centre of a new pixel lies midway between two old ones.
        repeats = all(factor is not None and factor % 1 == 0 for factor in factors[2:])
        is_centred = place in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
        exact = (("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil"))
        if (place, rounding) not in exact and not (is_centred and repeats):
            yield f"{place} coordinates and nearest_mode = {rounding!r}"
    elif node.get("exclude_outside"):
        yield "exclude_outside"
    if node.get("mode") == "cubic" and node.get("cubic_coeff_a", -0.75) != -0.75:
        yield "a cubic_coeff_a of its own"
    if place == "tf_crop_and_resize" and node.get("extrapolation_value"):
        yield "an extrapolation_value"


@_limits("Selu")
def _selu(node: _Node) -> Iterator[str]:
    if any(abs(node.get(name, usual) - usual) > 1e-6 for name, usual in _SELU.items()):
        yield "an alpha or gamma of its own"


@_limits("SoftmaxCrossEntropyLoss")
def _loss(node: _Node) -> Iterator[str]:
    if node.get("ignore_index") is None:
        yield "no ignore_index, for which it ignores class 0"


@_limits("Split")
def _split(node: _Node) -> Iterator[str]:
    size = node.dims[node.get("axis", 0)] if node.rank else None
    if node.get("num_outputs") and size is None:
        yield "num_outputs for an axis of unknown size"


@_limits("Transpose")
def _transpose(node: _Node) -> Iterator[str]:
    if not node.get("perm") and not node.rank:
        yield "no axes to list"


@_limits("Unique")
def _unique(node: _Node) -> Iterator[str]:
    if node.makes(1):
        yield "indices, which it leaves at zero"
