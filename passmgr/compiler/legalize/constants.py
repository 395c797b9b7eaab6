"""Folding whatever is constant and refused, whatever the budget for optional folding."""

import onnx_ir as ir

from passmgr.compiler.legalize.workspace import Workspace
from passmgr.ir.analysis.effects import Effect
from passmgr.ir.analysis.work import result_bytes
from passmgr.ir.structure import bodies
from passmgr.rules.goals import may_store
from passmgr.rules.search import Derivation
from passmgr.sdk._rewriter import Rewriter, size_in_bytes

_LEAST_WEIGHT_BYTES = 1024


def fold_refused(work: Workspace, engine: str) -> None:
    """Fold each refused node of constants, with the nodes that it reads.

    A weight that would grow stays narrow if the engine has a form that widens it.
    """
    editor, search, placed = work.editor(), work.forms(engine), set(work.nodes())
    stored: dict[ir.Node, int] = {}  # the largest constant that each node follows from

    def source(value: ir.Value) -> int | None:
        tensor, maker = editor.tensor(value), value.producer()
        return size_in_bytes(tensor) if tensor is not None else stored.get(maker)  # type: ignore[arg-type]

    for node in editor.walk():
        sources = [source(value) for value in node.inputs if value]
        if sources and None not in sources and _may_fold(editor, node):
            stored[node] = max(filter(None, sources), default=0)
    applier = editor.applier
    wanted: set[ir.Node | None] = set()
    for node, size in reversed(stored.items()):
        if node not in wanted and node in placed and work.is_mendable(node, engine):
            grows = size > _LEAST_WEIGHT_BYTES and not may_store(result_bytes(node), size)
            goal = applier.goal(search, node) if grows else None
            form = goal and search.derivation(goal)
            wanted.add(None if form and form.nodes else node)
        if node in wanted:
            wanted.update(value.producer() for value in node.inputs if value)
    for node in (node for node in stored if node in wanted):
        goal = applier.goal(search, node)
        if goal and goal.can_fold and editor.attempt("refused constants folded", node):
            applier.replace(node, Derivation.folding(goal), search)
            work.ledger.folded += 1
    work.finish(editor)


def _may_fold(editor: Rewriter, node: ir.Node) -> bool:
    is_pure = not bodies(node) and editor.effects.of(node) == Effect.PURE
    return is_pure and editor.may_become_constant(node) and editor.may_rewrite(node)
