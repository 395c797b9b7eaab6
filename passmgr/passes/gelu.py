"""GELU, fused or in pieces."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from passmgr.passes._patterns import (
    FUSIBLE,
    Match,
    fuse_all,
    is_closed,
    only_reader,
    other_input,
    scalar,
)
from passmgr.sdk.forms import Form, FormChooser, Mode
from passmgr.sdk.graph import attribute
from passmgr.sdk.rewriting import RewritePass, Rewriter, is_op, producer
from passmgr.sdk.shapes import shapes

_OPSET = 20
_CUBIC = 0.044715
_TANH_SCALE = math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Gelu(RewritePass):
    """Fuse or decompose GELU, exact or with Tanh, whichever lets the first engine take it.

    Args:
        mode: ``fuse`` or ``decompose`` whatever the engines take.
    """

    name = "gelu"
    phase = "fuse"
    level = 3
    preserves = (shapes,)

    mode: Mode = "auto"

    def rewrite(self, editor: Rewriter) -> None:
        chooser = FormChooser(editor, self.mode)
        for node in editor.walk("Gelu"):
            if node.op_identifier() not in editor.model.functions:
                _decompose(node, editor, chooser)
        matches = [
            match
            for node in editor.walk("Erf", "Tanh")
            if is_op(node, "Erf", "Tanh") and (match := _match(node, editor, chooser))
        ]
        fuse_all(matches, "Gelu", editor)


def _forms(
    approximate: str, x: ir.Value | None, result: ir.Value, chooser: FormChooser
) -> tuple[Form, Callable[[], Form | None]]:
    """Return the operator and its pieces."""
    settings = {"approximate": "tanh"} if approximate == "tanh" else {}
    fused = Form([x], result, lambda emit, x: emit("Gelu", x, settings), _OPSET, approximate)
    rule = "gelu-by-tanh" if settings else "gelu-by-erf"
    return fused, functools.partial(chooser.pieces, rule, "Gelu", settings, fused)


def _decompose(node: ir.Node, editor: Rewriter, chooser: FormChooser) -> None:
    standard = not node.domain and editor.opset >= _OPSET
    if not standard and not (node.domain == "com.microsoft" and editor.opset >= 9):
        return
    dtype = editor.shapes[node.inputs[0]].dtype
    if dtype not in FUSIBLE or not editor.may_rewrite(node):
        return
    approximate = attribute(node, "approximate", "none")
    fused, pieces = _forms(approximate, node.inputs[0], node.outputs[0], chooser)
    if not standard:
        fused = Form(fused.inputs, fused.result, lambda emit, x: emit("com.microsoft::Gelu", x))
    if chooser.prefers_fused(fused, pieces) or (form := pieces()) is None:
        return
    if editor.attempt("decomposed Gelu", node, "decomposed into simpler operators"):
        form.put_in_place(editor, node)


class _Matcher:
    """Collects the nodes of one candidate."""

    def __init__(self, curve: ir.Node, dtype: ir.DataType, editor: Rewriter) -> None:
        self.nodes = [curve]
        self._argument = curve.inputs[0]
        self._editor = editor
        self._tolerance = 2 * float(np.finfo(dtype.numpy()).eps)

    def is_number(self, value: ir.Value | None, number: float, x: ir.Value | None) -> bool:
        found = None if x is None else scalar(value, x, self._editor)
        return found is not None and math.isclose(found, number, rel_tol=self._tolerance)

    def scaled(self, value: ir.Value | None, factor: float) -> ir.Value | None:
        """Return x, if the value is x times `factor`."""
        node = producer(value, "Mul", "Div")
        if node is None:
            return None
        orders = [node.inputs] if node.op_type == "Div" else [node.inputs, node.inputs[::-1]]
        for x, number in orders:
            if self.is_number(number, factor if node.op_type == "Mul" else 1 / factor, x):
                self.nodes.append(node)
                return x
        return None

    def input(self) -> ir.Value | None:
        """Return the x that the argument of the Erf or Tanh is made from."""
        if self.nodes[0].op_type == "Erf":
            return self.scaled(self._argument, math.sqrt(0.5))
        add = producer(self.scaled(self._argument, _TANH_SCALE), "Add")
        if add is None:
            return None
        self.nodes.append(add)
        count = len(self.nodes)
        for x, term in (add.inputs, add.inputs[::-1]):
            if self._is_cube(self.scaled(term, _CUBIC), x):
                return x
            del self.nodes[count:]
        return None

    def _is_cube(self, value: ir.Value | None, x: ir.Value | None) -> bool:
        node = producer(value, "Pow", "Mul")
        if node is None or x is None or x not in node.inputs:
            return False
        self.nodes.append(node)
        if node.op_type == "Pow":
            return node.inputs[0] is x and scalar(node.inputs[1], x, self._editor) == 3
        square = producer(other_input(node, x), "Mul")
        self.nodes.extend([square] if square else [])
        return square is not None and tuple(square.inputs) == (x, x)

    def finish(self, x: ir.Value) -> bool:
        """Follow ``0.5 * x * (1 + curve)``, multiplied in any order."""
        curve = self.nodes[0].outputs[0]
        add = only_reader(curve, "Add")
        first = only_reader(add.outputs[0], "Mul") if add else None
        if add is None or first is None or not self.is_number(other_input(add, curve), 1, x):
            return False
        factor = other_input(first, add.outputs[0])
        if factor is not x and not self.is_number(factor, 0.5, x):
            halved = self.scaled(factor, 0.5) is x
            self.nodes += [add, first]
            return halved
        second = only_reader(first.outputs[0], "Mul")
        if second is None:
            return False
        self.nodes += [add, first, second]
        last = other_input(second, first.outputs[0])
        return self.is_number(last, 0.5, x) if factor is x else last is x


def _match(curve: ir.Node, editor: Rewriter, chooser: FormChooser) -> Match | None:
    dtype = editor.shapes[curve.inputs[0]].dtype
    if dtype not in FUSIBLE:
        return None
    matcher = _Matcher(curve, dtype, editor)
    x = matcher.input()
    if x is None or not matcher.finish(x) or not is_closed(matcher.nodes, editor):
        return None
    approximate = "tanh" if curve.op_type == "Tanh" else "none"
    fused, pieces = _forms(approximate, x, matcher.nodes[-1].outputs[0], chooser)
    return Match(matcher.nodes, fused) if chooser.prefers_fused(fused, pieces) else None
