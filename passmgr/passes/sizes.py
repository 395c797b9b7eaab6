"""Reading sizes from a model's inputs rather than from its inner values."""

from collections.abc import Hashable

import onnx_ir as ir

from passmgr.passes.fold_shapes import fix_target
from passmgr.passes.size_arithmetic import SizeArithmetic
from passmgr.sdk.evaluation import KERNELS
from passmgr.sdk.graph import Effect, bodies, reads_only_shape
from passmgr.sdk.rewriting import Rewriter, constraints, is_op
from passmgr.sdk.shapes import Shapes, unknowns_in

_FIRST_OPSET = 9  # of Where


def hoist_sizes(editor: Rewriter) -> None:
    """Make the ``Shape`` and ``Size`` nodes of inner values read only the model's inputs.

    The arithmetic that follows them goes too: a ``Reshape`` gets a constant target where 0 and -1
    can say it, and any other size is computed once. What depends on data stays, as do nodes with
    constraints. O(V + E).
    """
    # Each node, and the node of the main graph that is or holds it.
    order: list[tuple[ir.Node, ir.Node]] = []
    for node in editor.walk():
        order.append((node, node if node.graph is editor.model.graph else order[-1][1]))
    wanted = {node for node, _ in order if _reads_inner_size(node, editor)}
    if wanted:
        hoister = _Hoister(editor, wanted)
        for node, owner in order:
            hoister.visit(node, owner)
        hoister.rewrite(order)


def _reads_inner_size(node: ir.Node, editor: Rewriter) -> bool:
    return reads_only_shape(node) and not _is_input(node.inputs[0], editor)


def _is_input(value: ir.Value | None, editor: Rewriter) -> bool:
    return value is not None and value.is_graph_input() and value.graph is editor.model.graph


class _Hoister:
    def __init__(self, editor: Rewriter, wanted: set[ir.Node]) -> None:
        self._editor, self._wanted = editor, wanted
        # A new analysis, since the recipes of an older one may name values that are gone.
        self._shapes = Shapes.of(editor.model)
        self._from_wanted: set[ir.Value | None] = set()
        self._going: dict[ir.Node, None] = {}
        # The main graph's values that will follow from constants and the inputs' shapes alone.
        self._early: set[ir.Value] = set()
        self._verdicts: dict[int, bool] = {}

    def visit(self, node: ir.Node, owner: ir.Node) -> None:
        """Decide whether the node goes, and note what its results follow from."""
        editor = self._editor
        if is_op(node, "Reshape") and node.inputs[-1] in self._from_wanted:
            fix_target(editor, node, self._shapes)
        follows = node.op_type in KERNELS and not self._from_wanted.isdisjoint(node.inputs)
        is_arithmetic = node in self._wanted or (follows and not node.domain)
        if is_arithmetic and self._shapes[node.outputs[0]].content is not None:
            self._from_wanted.add(node.outputs[0])
            if not constraints(node) and not constraints(owner) and self._can_go(node):
                self._going[node] = None
        if node is owner and (node in self._going or self._is_early(node)):
            self._early.update(node.outputs)

    def _can_go(self, node: ir.Node) -> bool:
        editor, fact = self._editor, self._shapes[node.outputs[0]]
        assert fact.content is not None
        if fact.array is None and editor.opset < _FIRST_OPSET:
            return False
        if not (editor.may_fold(node) if node in self._wanted else editor.may_rewrite(node)):
            return False
        dims = tuple(fact.content.flat)
        # Where the analysis has only named the node's own elements, it has no other way to them.
        recipes = (self._shapes.unknowns.recipes.get(unknown, ()) for unknown in unknowns_in(dims))
        if any(node.outputs[0] in recipe for recipe in recipes):
            return False
        return self._is_computable(dims) and editor.attempt("hoisted sizes", node)

    def _is_early(self, node: ir.Node) -> bool:
        editor = self._editor
        if reads_only_shape(node) and _is_input(node.inputs[0], editor):
            return True
        return (
            all(v is None or v in self._early or editor.tensor(v) is not None for v in node.inputs)
            and not bodies(node)
            and editor.effects.of(node) is Effect.PURE
        )

    def _is_computable(self, dims: Hashable) -> bool:
        """Tell whether each unknown has a recipe that needs no data."""
        recipes, known = self._shapes.unknowns.recipes, self._verdicts
        pending = list(unknowns_in(dims))
        while pending:
            unknown = pending[-1]
            recipe = recipes.get(unknown)
            if unknown in known:
                pending.pop()
            elif recipe is None:
                known[unknown] = False
            elif recipe[0] in ("element", "ceiling"):
                known[unknown] = recipe[1] in self._early
            elif missing := [part for part in unknowns_in(recipe) if part not in known]:
                pending += missing
            else:
                known[unknown] = all(known[part] for part in unknowns_in(recipe))
        return all(known[unknown] for unknown in unknowns_in(dims))

    def rewrite(self, order: list[tuple[ir.Node, ir.Node]]) -> None:
        """Rebuild the results that nodes which stay read, and drop the nodes that go."""
        editor = self._editor
        arithmetic = SizeArithmetic(editor, self._shapes.unknowns)
        heirs: dict[ir.Node, ir.Node | None] = {}
        for node, owner in order:
            is_whole_shape = node is owner and is_op(node, "Shape") and not node.attributes
            if is_whole_shape and _is_input(node.inputs[0], editor) and not constraints(node):
                arithmetic.reuse(node)
            if node not in self._going:
                continue
            result = node.outputs[0]
            if result.is_graph_output() or any(u.node not in self._going for u in result.uses()):
                fact, arithmetic.before = self._shapes[result], owner
                assert fact.content is not None
                if fact.array is not None:
                    editor.replace_by_constant(result, fact.array)
                else:
                    new = arithmetic.tensor(fact.content)
                    heirs[node] = new.producer()
                    editor.replace(result, new)
        for node in self._going:
            editor.drop(node, heirs.get(node))
