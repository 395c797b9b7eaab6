"""Removal of nodes whose result is their input, bit for bit."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from passmgr.sdk.evaluation import Array, is_native
from passmgr.sdk.graph import Effect, attribute
from passmgr.sdk.rewriting import RewritePass, Rewriter, size_in_bytes
from passmgr.sdk.shapes import Window, is_concrete, operand, shapes, slice_bounds

_LARGEST_OPERAND = 1 << 20


class RemoveNoops(RewritePass):
    """Remove nodes that pass a value on unchanged. ``x + 0.0`` is not one: it changes -0.0."""

    name = "remove-noops"
    level = 1
    preserves = (shapes,)

    def rewrite(self, editor: Rewriter) -> None:
        for node in editor.walk(*_RULES):
            rule = None if node.domain else _RULES.get(node.op_type)
            index = None if rule is None else rule(node, editor)
            if index is not None and (source := node.inputs[index]) is not None:
                editor.bypass(node, source, "removed no-ops")
            elif node.op_type == "Concat" and not node.domain:
                _drop_empty_parts(node, editor)


# Each rule returns the index of the input that the result equals, if there is one.


def _keeps_shape(node: ir.Node, editor: Rewriter, index: int = 0) -> int | None:
    shape = editor.shapes[node.inputs[index]].shape
    return index if shape is not None and shape == editor.shapes[node.outputs[0]].shape else None


def _cast(node: ir.Node, editor: Rewriter) -> int | None:
    dtype = editor.shapes[node.inputs[0]].dtype
    # A cast to an 8-bit float saturates, even from the same type.
    if dtype is None or dtype.name.startswith(("FLOAT8", "FLOAT4")):
        return None
    return 0 if dtype == editor.shapes[node.outputs[0]].dtype else None


def _transpose(node: ir.Node, editor: Rewriter) -> int | None:
    perm = attribute(node, "perm")
    if perm is None:
        shape = editor.shapes[node.inputs[0]].shape
        return 0 if shape is not None and len(shape) < 2 else None
    return 0 if list(perm) == list(range(len(perm))) else None


def _slice(node: ir.Node, editor: Rewriter) -> int | None:
    bounds = slice_bounds(node, editor.shapes.of_inputs(node))
    if bounds is None or not all(isinstance(row[3], int) and row[3] > 0 for row in bounds):
        return None
    if all(is_concrete(row) and Window(*row[1:]).takes_all for row in bounds):
        return 0
    return _keeps_shape(node, editor)


def _pad(node: ir.Node, editor: Rewriter) -> int | None:
    pads = operand(node, editor.shapes.of_inputs(node), 1, "pads")
    return 0 if pads and all(pad == 0 for pad in pads) else None


def _single_input(node: ir.Node, _: Rewriter) -> int | None:
    return 0 if len(node.inputs) == 1 else None


def _where(node: ir.Node, editor: Rewriter) -> int | None:
    condition = _constant(node.inputs[0], editor)
    dtype = editor.shapes[node.outputs[0]].dtype
    # ONNX Runtime's Where turns -0.0 into 0.0, so for floats it is no copy.
    if condition is None or dtype is None or dtype.is_floating_point():
        return None
    if condition.all():
        return _keeps_shape(node, editor, 1)
    return None if condition.any() else _keeps_shape(node, editor, 2)


def _constant(value: ir.Value | None, editor: Rewriter) -> Array | None:
    tensor = editor.tensor(value)
    if tensor is None:
        return None
    if (small := editor.shapes[value].array) is not None:  # spares decoding it for each reader
        return small
    if size_in_bytes(tensor) > _LARGEST_OPERAND:
        return None
    return tensor.numpy() if is_native(tensor.dtype.numpy()) else None


def _neutral(
    number: int, *, commutes: bool, sign: bool | None = None
) -> Callable[[ir.Node, Rewriter], int | None]:
    """Return the rule of an operator with this neutral element, whose sign bit may matter."""

    def rule(node: ir.Node, editor: Rewriter) -> int | None:
        for index in (0, 1) if commutes else (0,):
            other = _constant(node.inputs[1 - index], editor)
            if other is None or (other.size and other.item(0) != number):
                continue
            if (other != number).any():
                continue
            if sign is not None and other.dtype.kind == "f" and (np.signbit(other) != sign).any():
                continue
            # ONNX Runtime works on halves in float, so any such node moves where it rounds.
            is_half = editor.shapes[node.inputs[index]].dtype == ir.DataType.FLOAT16
            if is_half or other.dtype == np.float16:
                continue
            if other.ndim == 0 or _keeps_shape(node, editor, index) is not None:
                return index
        return None

    return rule


def _power(node: ir.Node, editor: Rewriter) -> int | None:
    if _neutral(1, commutes=False)(node, editor) is None:
        return None
    dtype = editor.shapes[node.inputs[0]].dtype
    # Integers go through a double, which rounds the large ones.
    return 0 if dtype is not None and dtype.is_floating_point() else None


def _drop_empty_parts(node: ir.Node, editor: Rewriter) -> None:
    axis = attribute(node, "axis", 1)
    parts = [fact.shape for fact in editor.shapes.of_inputs(node)]
    kept = [
        value
        for value, shape in zip(node.inputs, parts, strict=True)
        if not (shape and -len(shape) <= axis < len(shape) and shape[axis] == 0)
    ]
    if len(kept) in (0, len(node.inputs)):
        return
    # The parts must agree in the other dimensions, or an empty one might be what decides them.
    others = {s and s[: axis % len(s)] + s[axis % len(s) + 1 :] for s in parts}
    if len(others) > 1 or None in parts:
        return
    if len(kept) == 1 and kept[0] is not None:
        editor.bypass(node, kept[0], "removed no-ops")
    elif editor.may_fold(node) and editor.attempt("removed empty parts", node):
        for index in range(len(node.inputs)):
            editor.set_input(node, index, kept[index] if index < len(kept) else None)
        node.resize_inputs(len(kept))


_RULES: dict[str, Callable[[ir.Node, Rewriter], int | None]] = {
    **dict.fromkeys(("Expand", "Flatten", "Reshape", "Squeeze", "Tile"), _keeps_shape),
    **dict.fromkeys(("Concat", "Identity", "Max", "Mean", "Min", "Sum"), _single_input),
    "Add": _neutral(0, commutes=True, sign=True),
    "And": _neutral(1, commutes=True),
    "Cast": _cast,
    "CastLike": _cast,
    "Div": _neutral(1, commutes=False),
    "Dropout": lambda node, editor: 0 if editor.effects.of(node) is Effect.PURE else None,
    "Mul": _neutral(1, commutes=True),
    "Or": _neutral(0, commutes=True),
    "Pad": _pad,
    "Pow": _power,
    "Slice": _slice,
    "Split": lambda node, _: 0 if len(node.outputs) == 1 else None,
    "Sub": _neutral(0, commutes=False, sign=False),
    "Transpose": _transpose,
    "Where": _where,
    "Xor": _neutral(0, commutes=True),
}
