"""Merging of consecutive casts, reshapes, slices and transposes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.ir import keys
from passmgr.passes.fold_shapes import constant_target
from passmgr.sdk.graph import attribute
from passmgr.sdk.rewriting import RewritePass, Rewriter, is_op, is_read_only_by, producer
from passmgr.sdk.shapes import (
    FOREVER,
    Dim,
    Window,
    axes_of,
    is_concrete,
    operand,
    shapes,
    slice_bounds,
)

_Type = ir.DataType
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_INTEGERS = {dtype for dtype in _Type if dtype.is_integer() and dtype.bitwidth >= 8}
_SIGNIFICANT_BITS = {_Type.BFLOAT16: 8, _Type.FLOAT16: 11, _Type.FLOAT: 24, _Type.DOUBLE: 53}
_STATISTIC = "merged chains"


class MergeChains(RewritePass):
    """Turn two Casts, reshapes, Slices or Transposes in a row into one, or none."""

    name = "merge-chains"
    level = 2
    preserves = (shapes,)

    def rewrite(self, editor: Rewriter) -> None:
        for node in editor.walk("CastLike", *_RULES):
            if is_op(node, "CastLike"):
                _name_the_type(node, editor)
            if node.domain or node.op_type not in _RULES:
                continue
            family, rule = _RULES[node.op_type]
            inner = producer(node.inputs[0], *family)
            source = None if inner is None else inner.inputs[0]
            # Across graphs, work would move into a loop.
            if inner is None or source is None or inner.graph is not node.graph:
                continue
            if editor.may_rewrite(node, inner):
                rule(_Chain(editor, source, inner, node))


@dataclass(frozen=True)
class _Chain:
    editor: Rewriter
    source: ir.Value
    inner: ir.Node
    outer: ir.Node

    def cancel(self) -> None:
        self.editor.bypass(self.outer, self.source, _STATISTIC, through=[self.inner])

    def become(
        self,
        op_type: str,
        lists: Sequence[Sequence[int]] = (),
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        editor, outer = self.editor, self.outer
        if editor.attempt(_STATISTIC, outer):
            name = f"{outer.name}/operand"
            operands = [editor.constant(outer, np.array(row, np.int64), name) for row in lists]
            fused = [self.inner] if is_read_only_by(self.inner.outputs[0], outer) else []
            editor.substitute(outer, op_type, [self.source, *operands], attributes, fused=fused)


def _name_the_type(node: ir.Node, editor: Rewriter) -> None:
    """Turn a CastLike into a Cast, which can be merged, and folded without its second input."""
    dtype = editor.shapes[node.inputs[1]].dtype
    if dtype is not None and editor.may_rewrite(node) and editor.attempt("plain casts", node):
        editor.set_input(node, 1, None)
        node.resize_inputs(1)
        node.op_type = "Cast"
        node.attributes.add(ir.AttrInt64("to", dtype))


def is_lossless(source: ir.DataType, target: ir.DataType) -> bool:
    """Tell whether every value of one type is a value of the other."""
    if source == _Type.BOOL:
        return target in _INTEGERS or target in _SIGNIFICANT_BITS
    if source in _INTEGERS:
        if target in _INTEGERS:
            return bool(target.min <= source.min and source.max <= target.max)
        return source.bitwidth <= _SIGNIFICANT_BITS.get(target, 0)
    wider = target in (_Type.FLOAT, _Type.DOUBLE) and source in _SIGNIFICANT_BITS
    return wider and source.bitwidth < target.bitwidth


def _casts(chain: _Chain) -> None:
    first = chain.editor.shapes[chain.source].dtype
    middle, last = (chain.editor.shapes[n.outputs[0]].dtype for n in (chain.inner, chain.outer))
    if first is None or middle is None or last is None:
        return
    if not is_lossless(first, middle) or keys.KEEP_DTYPE.get(chain.outer):
        return
    if first == last:
        chain.cancel()
    # Out of range, a float becomes another integer than the one that an integer wraps to.
    elif (
        is_lossless(middle, last)
        or {first, middle, last} <= _INTEGERS | {_Type.BOOL}
        or last in (_Type.BOOL, _Type.FLOAT, _Type.DOUBLE)
    ):
        chain.become("Cast", attributes={"to": int(last)})


def _transposes(chain: _Chain) -> None:
    first, second = (attribute(node, "perm") for node in (chain.inner, chain.outer))
    reverse = range(len(first or second or ()))[::-1]
    first, second = first or reverse, second or reverse
    if not sorted(first) == sorted(second) == sorted(reverse):
        return
    perm = [first[axis] for axis in second]
    if perm == sorted(perm):
        chain.cancel()
    else:
        chain.become("Transpose", attributes={"perm": perm})


def _reshapes(chain: _Chain) -> None:
    editor, outer = chain.editor, chain.outer
    before, after = editor.shapes[chain.source].shape, editor.shapes[outer.outputs[0]].shape
    if before is not None and before == after:
        chain.cancel()
        return
    if not is_read_only_by(chain.inner.outputs[0], outer):
        return
    if chain.inner.op_type == outer.op_type == "Unsqueeze" and _unsqueezes(chain):
        return
    target: Sequence[Dim] | None = None
    if outer.op_type == "Reshape":
        target = operand(outer, editor.shapes.of_inputs(outer), 1)
    # A 0 copies a dimension of the middle value, so it cannot simply be kept.
    if not is_concrete(target) or 0 in target:
        target = None if after is None else constant_target(after, before, literal=True)
    if is_concrete(target) and editor.opset >= 5:
        chain.become("Reshape", [target])


def _unsqueezes(chain: _Chain) -> bool:
    editor = chain.editor
    shape = editor.shapes[chain.source].shape
    if shape is None:
        return False
    is_new = [False] * len(shape)
    for node in (chain.inner, chain.outer):
        given = operand(node, editor.shapes.of_inputs(node), 1, "axes")
        axes = axes_of(given, len(is_new) + len(given or ()))
        if not axes:
            return False
        for axis in sorted(axes):
            is_new.insert(axis, True)
    merged = [axis for axis, new in enumerate(is_new) if new]
    if editor.opset >= 13:
        chain.become("Unsqueeze", [merged])
    else:
        chain.become("Unsqueeze", attributes={"axes": merged})
    return True


def _windows(node: ir.Node, editor: Rewriter) -> dict[int, Window] | None:
    inputs = editor.shapes.of_inputs(node)
    bounds, shape = slice_bounds(node, inputs), inputs[0].shape
    if not bounds:
        return None
    # Without the rank, only axes counted from the front can be told apart.
    listed = [row[0] for row in bounds]
    if shape is None and (not is_concrete(listed) or min(listed) < 0):
        return None
    axes = axes_of(listed, FOREVER if shape is None else len(shape))
    windows = [Window(*row[1:]) for row in bounds if is_concrete(row)]
    if axes is None or len(windows) < len(bounds) or not all(w.is_portable for w in windows):
        return None
    return dict(zip(axes, windows, strict=True))


def _composed(first: Window, second: Window, size: Dim | None) -> Window | None:
    if isinstance(size, int):
        outer = first.indices(size)
        return Window.of(outer[slice(*Window.of(second.indices(len(outer))))])
    if first.step != 1 or second.step != 1 or min(*first, *second) < 0:
        return None
    end = min(first.end, first.start + second.end, FOREVER)
    return Window(min(first.start + second.start, FOREVER), end, 1)


def _slices(chain: _Chain) -> None:
    editor = chain.editor
    if not is_read_only_by(chain.inner.outputs[0], chain.outer):
        return
    merged, second = _windows(chain.inner, editor), _windows(chain.outer, editor)
    if merged is None or second is None:
        return
    shape = editor.shapes[chain.source].shape
    for axis, window in second.items():
        size = None if shape is None else shape[axis]
        both = _composed(merged[axis], window, size) if axis in merged else window
        if both is None or not both.is_portable:
            return
        merged[axis] = both
    starts, ends, steps = (list(column) for column in zip(*merged.values(), strict=True))
    if editor.opset >= 10:
        chain.become("Slice", [starts, ends, list(merged), steps])
    else:
        chain.become("Slice", attributes={"starts": starts, "ends": ends, "axes": list(merged)})


_RULES: dict[str, tuple[tuple[str, ...], Callable[[_Chain], None]]] = {
    **dict.fromkeys(_RESHAPES, (_RESHAPES, _reshapes)),
    "Cast": (("Cast",), _casts),
    "Neg": (("Neg",), _Chain.cancel),
    "Not": (("Not",), _Chain.cancel),
    "Slice": (("Slice",), _slices),
    "Transpose": (("Transpose",), _transposes),
}
