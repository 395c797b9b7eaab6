"""Control flow whose condition is the same in every run."""

import onnx_ir as ir

from passmgr.sdk.graph import Effect, all_nodes
from passmgr.sdk.rewriting import (
    RewritePass,
    Rewriter,
    constraints,
    is_op,
    is_read,
    is_watched,
    must_stay,
)


class FoldConditions(RewritePass):
    """Inline the branch that an If always takes, and remove a Loop that never runs."""

    name = "fold-conditions"
    level = 2

    def rewrite(self, editor: Rewriter) -> None:
        for node in editor.walk("If", "Loop"):
            if is_op(node, "If"):
                _fold_if(node, editor)
            elif is_op(node, "Loop"):
                _fold_loop(node, editor)


def _scalar(value: ir.Value | None, editor: Rewriter) -> int | None:
    array = editor.shapes[value].array
    return None if array is None or array.size != 1 else int(array.item())


def _may_vanish(body: ir.Graph) -> bool:
    return not any(must_stay(node) for node in body)


def _fold_if(node: ir.Node, editor: Rewriter) -> None:
    condition = _scalar(node.inputs[0], editor)
    if condition is None or not editor.may_rewrite(node):
        return
    names = ("then_branch", "else_branch") if condition else ("else_branch", "then_branch")
    taken, other = (node.attributes[name].as_graph() for name in names)
    shared = constraints(node)
    clashes = any(
        constraints(inner).get(key, text) != text for key, text in shared.items() for inner in taken
    )
    if clashes or constraints(taken) or not _may_vanish(other):
        return
    if taken.initializers and editor.model.ir_version < 4:  # they would become inputs of the model
        return
    # Outside its branch, the name of a watched value might be taken.
    if any(is_watched(value) for inner in taken for value in inner.outputs):
        return
    if not editor.attempt("inlined branches", node, f"always takes its {names[0]}"):
        return
    for inner in taken:
        inner.metadata_props.update(shared)
    results = editor.hoist(node, taken)
    for old, new in zip(node.outputs, results, strict=True):
        editor.replace(old, new)
    makers = (value.producer() for value in results)
    editor.drop(node, next((n for n in makers if n and constraints(n) == shared), None))


def _fold_loop(node: ir.Node, editor: Rewriter) -> None:
    trips, condition, *initial = node.inputs
    if _scalar(trips, editor) != 0 and _scalar(condition, editor) != 0:
        return
    body = node.attributes["body"].as_graph()
    # The shape of an empty scan output is the runtime's choice.
    if any(map(is_read, node.outputs[len(initial) :])) or not _may_vanish(body):
        return
    if any(isinstance(value.type, ir.OptionalType) for value in body.inputs):  # it may unwrap them
        return
    if any(editor.effects.of(inner) is Effect.UNKNOWN for inner in all_nodes(body)):
        return
    if constraints(node) or not editor.may_rewrite(node):
        return
    if editor.attempt("removed loops", node, "never runs its body"):
        for old, new in zip(node.outputs, initial, strict=False):
            assert new is not None
            editor.replace(old, new)
        editor.drop(node)
