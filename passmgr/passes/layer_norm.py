"""LayerNormalization, fused or in pieces."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from passmgr.ir import keys
from passmgr.passes._patterns import (
    FUSIBLE,
    Match,
    fuse_all,
    is_closed,
    only_reader,
    other_input,
    scalar,
)
from passmgr.sdk.forms import Form, FormChooser, Mode, Operand
from passmgr.sdk.graph import attribute
from passmgr.sdk.rewriting import RewritePass, Rewriter, is_op, is_read, producer
from passmgr.sdk.shapes import axes_of, operand, shapes

_OPSET = 17
_LARGEST_UNIT_SCALE = 1 << 14


@dataclass(frozen=True)
class LayerNorm(RewritePass):
    """Fuse or decompose LayerNormalization, whichever lets the first engine take it.

    Args:
        mode: ``fuse`` or ``decompose`` whatever the engines take.
    """

    name = "layer-norm"
    phase = "fuse"
    level = 3
    preserves = (shapes,)

    mode: Mode = "auto"

    def rewrite(self, editor: Rewriter) -> None:
        chooser = FormChooser(editor, self.mode)
        for node in editor.walk("LayerNormalization"):
            if is_op(node, "LayerNormalization") and editor.opset >= _OPSET:
                _decompose(node, editor, chooser)
        # Whatever was just decomposed is not wanted fused, so it will not match.
        matches = [
            match
            for node in editor.walk("Sqrt")
            if is_op(node, "Sqrt") and (match := _match(node, editor, chooser))
        ]
        fuse_all(matches, "LayerNormalization", editor)


def _forms(
    count: int, epsilon: float, inputs: Sequence[Operand], result: ir.Value, chooser: FormChooser
) -> tuple[Form, Callable[[], Form | None]]:
    """Return a normalisation over the last `count` axes, and its pieces."""
    op_type, settings = "LayerNormalization", {"axis": -count, "epsilon": epsilon}
    given = [value for value in inputs if value is not None]
    kind = count, epsilon
    fused = Form(given, result, lambda emit, x: emit(op_type, x, settings), _OPSET, kind)
    return fused, functools.partial(
        chooser.pieces, "layer-norm-by-reductions", op_type, settings, fused
    )


def _decompose(node: ir.Node, editor: Rewriter, chooser: FormChooser) -> None:
    dtype, shape, _ = editor.shapes[node.inputs[0]]
    axis = attribute(node, "axis", -1)
    count = -axis if axis < 0 else len(shape or ()) - axis
    if dtype is None or count < 1 or any(map(is_read, node.outputs[1:])):
        return
    if attribute(node, "stash_type", 1) != ir.DataType.FLOAT or not editor.may_rewrite(node):
        return
    epsilon = attribute(node, "epsilon", 1e-5)
    fused, pieces = _forms(count, epsilon, node.inputs, node.outputs[0], chooser)
    if chooser.prefers_fused(fused, pieces) or (form := pieces()) is None:
        return
    if editor.attempt("decomposed LayerNormalization", node, "decomposed into simpler operators"):
        form.put_in_place(editor, node)


def _trailing_axes(mean: ir.Node | None, editor: Rewriter) -> int | None:
    """Return how many axes a ReduceMean averages, if they are the last ones and it keeps them."""
    if mean is None or not attribute(mean, "keepdims", 1):
        return None
    inputs = editor.shapes.of_inputs(mean)
    rank = len(inputs[0].shape or ())
    axes = axes_of(operand(mean, inputs, 1, "axes"), rank)
    return len(axes) if axes and min(axes) == rank - len(axes) else None


def _match(root: ir.Node, editor: Rewriter, chooser: FormChooser) -> Match | None:
    """Match ``(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon)`` from its Sqrt."""
    add = producer(root.inputs[0], "Add")
    if add is None:
        return None
    variance = producer(add.inputs[0], "ReduceMean") or producer(add.inputs[1], "ReduceMean")
    square = producer(variance.inputs[0], "Pow", "Mul") if variance else None
    sub = producer(square.inputs[0], "Sub") if square else None
    mean = producer(sub.inputs[1], "ReduceMean") if sub else None
    if variance is None or square is None or sub is None or mean is None:
        return None
    data, centred = sub.inputs[0], sub.outputs[0]
    if data is None or mean.inputs[0] is not data:
        return None
    if square.op_type == "Pow" and scalar(square.inputs[1], data, editor) != 2:
        return None
    if square.op_type == "Mul" and square.inputs[1] is not centred:
        return None
    tail = _division(root, sub)
    epsilon = scalar(other_input(add, variance.outputs[0]), data, editor)
    count, (dtype, shape, _) = _trailing_axes(mean, editor), editor.shapes[data]
    if not tail or epsilon is None or not epsilon >= 0 or dtype not in FUSIBLE:
        return None
    if count is None or shape is None or count != _trailing_axes(variance, editor):
        return None
    normalised = shape[-count:]
    nodes = [mean, sub, square, variance, add, root, *tail]
    sizes = [dim for dim in normalised if isinstance(dim, int) and dim > 0]
    if len(sizes) < count or not is_closed(nodes, editor):
        return None
    if dtype != ir.DataType.FLOAT and keys.KEEP_DTYPE.get(root):  # it would compute in float
        return None

    affine: list[Operand] = [None, None]
    for index, op_type in enumerate(("Mul", "Add")):
        result = nodes[-1].outputs[0]
        reader = only_reader(result, op_type)
        other = None if reader is None else other_input(reader, result)
        if reader is None or other is result or editor.shapes[other].shape != normalised:
            continue
        if is_closed([*nodes, reader], editor):
            affine[index] = other
            nodes.append(reader)
    if affine[0] is None:
        if math.prod(sizes) > _LARGEST_UNIT_SCALE:
            return None
        affine[0] = np.ones(sizes, dtype.numpy())
    fused, pieces = _forms(count, epsilon, [data, *affine], nodes[-1].outputs[0], chooser)
    return Match(nodes, fused) if chooser.prefers_fused(fused, pieces) else None


def _division(root: ir.Node, sub: ir.Node) -> list[ir.Node]:
    """Return the nodes that divide the centred value by the result of `root`."""
    deviation = root.outputs[0]
    nodes: list[ir.Node] = []
    if inverse := only_reader(deviation, "Reciprocal"):
        nodes.append(inverse)
        last = only_reader(inverse.outputs[0], "Mul")
        numerator = None if last is None else other_input(last, inverse.outputs[0])
    else:
        last = only_reader(deviation, "Div")
        numerator = last.inputs[0] if last is not None and last.inputs[1] is deviation else None
    # Some exporters subtract the mean twice.
    again = producer(numerator, "Sub")
    if last is None or again is None or again.inputs != sub.inputs:
        return []
    return [*([] if again is sub else [again]), *nodes, last]
