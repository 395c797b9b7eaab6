"""Common subexpression elimination."""

from collections.abc import Hashable

import onnx_ir as ir

from passmgr.sdk.graph import Effect, attributes_key
from passmgr.sdk.rewriting import RewritePass, Rewriter, constraints, is_op, size_in_bytes
from passmgr.sdk.shapes import shapes

# Min and Max are not here: their order decides the sign of a zero and the fate of a NaN.
_COMMUTATIVE = ("Add", "And", "Equal", "Mul", "Or", "Xor")
_LARGEST_ATTRIBUTE = 1 << 16


class Cse(RewritePass):
    """Merge pure nodes that have the same operator, inputs, attributes and constraints."""

    name = "cse"
    level = 1
    preserves = (shapes,)

    def rewrite(self, editor: Rewriter) -> None:
        # Most nodes are the only ones of their operator on their inputs, and need no signature.
        alone: dict[Hashable, ir.Node | None] = {}
        seen: dict[Hashable, ir.Node] = {}
        for node in editor.walk():
            outline = (node.op_type, frozenset(node.inputs))
            earlier = alone.setdefault(outline, node)
            if earlier is node:
                continue
            if earlier is not None:
                alone[outline] = None
                seen[_signature(earlier, editor)] = earlier
            key = _signature(node, editor)
            if key is None:
                continue
            first = seen.get(key)
            if first is None or first.graph not in editor.open_graphs:
                seen[key] = node
            elif _may_merge(node, first, editor) and editor.attempt("merged nodes", node):
                for old, new in zip(node.outputs, first.outputs, strict=True):
                    if old.name:
                        editor.replace(old, new)
                editor.drop(node, first)


def _signature(node: ir.Node, editor: Rewriter) -> Hashable | None:
    if is_op(node, "Constant"):
        tensor = editor.tensor(node.outputs[0])
        if tensor is None or size_in_bytes(tensor) > _LARGEST_ATTRIBUTE:
            return None
    attributes = attributes_key(node) if node.attributes else ()
    if attributes is None:
        return None
    commutes = is_op(node, *_COMMUTATIVE) and not attributes
    return (
        node.op_identifier(),
        frozenset(node.inputs) if commutes else tuple(node.inputs),
        attributes,
        tuple(bool(value.name) for value in node.outputs),
        frozenset(constraints(node).items()),
    )


def _may_merge(node: ir.Node, first: ir.Node, editor: Rewriter) -> bool:
    return (
        editor.effects.of(node) is Effect.PURE
        and editor.may_fold(node)
        and all(map(editor.can_take_over, first.outputs, node.outputs))
    )
