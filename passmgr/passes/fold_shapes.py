"""Folding of shape arithmetic."""

from collections.abc import Hashable, Sequence

import numpy as np
import onnx_ir as ir

from passmgr.sdk.evaluation import KERNELS
from passmgr.sdk.graph import attribute
from passmgr.sdk.rewriting import RewritePass, Rewriter, constraints
from passmgr.sdk.shapes import Dim, Dims, Shapes, Symbol, at_least, shapes


class FoldShapes(RewritePass):
    """Fold what is computed from shapes, compute each such list once, and fix Reshape targets."""

    name = "fold-shapes"
    level = 2
    preserves = (shapes,)

    def rewrite(self, editor: Rewriter) -> None:
        folder = _Folder(editor)
        for node in editor.walk("Shape", "Size", *KERNELS):
            folder.visit(node)


class _Folder:
    def __init__(self, editor: Rewriter) -> None:
        self.editor = editor
        self._from_shapes: set[ir.Value | None] = set()
        # Values computed by an operator that the user wants to see run, on the host or elsewhere.
        self._protected: set[ir.Value | None] = set()
        self._first: dict[Hashable, ir.Value] = {}

    def visit(self, node: ir.Node) -> None:
        op_type, inputs = node.op_type, node.inputs
        follows = op_type in ("Shape", "Size") or not self._from_shapes.isdisjoint(inputs)
        if not (follows or op_type == "Reshape") or node.domain or (follows and self._fold(node)):
            return
        if op_type == "Reshape" and inputs[-1] not in self._protected:
            fix_target(self.editor, node, self.editor.shapes)

    def _fold(self, node: ir.Node) -> bool:
        editor, result = self.editor, node.outputs[0]
        fact = editor.shapes[result]
        if fact.content is None:
            return False
        self._from_shapes.add(result)
        if (array := fact.array) is not None:
            if not (editor.may_become_constant(node) and editor.attempt("folded shapes", node)):
                return False
            self._from_shapes.add(editor.fold(result, array))
            editor.drop(node)
            return True
        if not editor.may_rewrite(node) or not self._protected.isdisjoint(node.inputs):
            self._protected.add(result)
            return False
        key = (id(fact), *sorted(constraints(node).items()))  # equal facts are one object
        first = self._first.get(key)
        if first is None or first.graph not in editor.open_graphs:
            self._first[key] = result
            return False
        if not (editor.can_take_over(first, result) and editor.attempt("shared shapes", node)):
            return False
        editor.replace(result, first)
        editor.drop(node, first.producer())
        return True


def fix_target(editor: Rewriter, reshape: ir.Node, facts: Shapes) -> None:
    """Give a ``Reshape`` a constant target, if 0 and -1 can say what it computes."""
    if len(reshape.inputs) != 2 or editor.tensor(reshape.inputs[1]) is not None:
        return
    source, target = facts.of_inputs(reshape)
    if target.content is None or target.array is not None or target.content.ndim != 1:
        return
    literal = bool(attribute(reshape, "allowzero", 0))
    dims, result = target.content.tolist(), facts[reshape.outputs[0]].shape
    fixed = constant_target(dims, source.shape, literal=literal)
    if fixed is None and -1 in dims and result is not None:
        # A rest that is a plain number need not be written as -1.
        rest = result[dims.index(-1)]
        if isinstance(rest, int) and rest > 0:
            dims[dims.index(-1)] = rest
            fixed = constant_target(dims, source.shape, literal=literal)
    if fixed is None or not editor.may_fold(reshape):
        return
    if editor.attempt("constant targets", reshape):
        shape = editor.constant(reshape, np.array(fixed, np.int64), f"{reshape.name}/shape")
        editor.set_input(reshape, 1, shape)
        if literal:
            del reshape.attributes["allowzero"]


def constant_target(
    target: Sequence[Dim], source: Dims | None, *, literal: bool
) -> list[int] | None:
    """Spell a Reshape target in numbers, with 0 to copy a dimension and -1 for the rest.

    Args:
        literal: Whether a 0 in `target` means 0, rather than a copy.
    """
    source = source or ()
    fixed: list[int] = []
    unknown = 0
    may_be_empty = False
    for axis, dim in enumerate(target):
        copied = source[axis] if axis < len(source) else None
        if (dim == 0 and not literal) or (dim == copied and (isinstance(dim, Symbol) or dim == 0)):
            fixed.append(0)
            may_be_empty |= copied is None or not at_least(copied, 1)
        elif isinstance(dim, Symbol):
            fixed.append(-1)
            unknown += 1
        elif dim == 0:
            return None
        else:
            fixed.append(dim)
    # The rest is undefined where another dimension is 0: keep what a runtime makes of that.
    new_rest = unknown or (literal and -1 in fixed)
    return None if fixed.count(-1) > 1 or (new_rest and may_be_empty) else fixed
