"""Constant folding, within budgets."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from passmgr.errors import PipelineError
from passmgr.sdk.evaluation import (
    SESSION_WORK,
    Evaluator,
    declared,
    estimate,
    has_integer_zero,
    is_reproducible,
)
from passmgr.sdk.graph import Effect, attributes_key, is_lazy, results
from passmgr.sdk.rewriting import (
    RewritePass,
    Rewriter,
    is_op,
    is_read,
    is_read_only_by,
    size_in_bytes,
)
from passmgr.sdk.shapes import Fact, shapes
from passmgr.sdk.weights import STAYS_ON_DISK, as_view, blocks, may_load

_FREE_BYTES = 256  # about what the node itself takes
_GROWN = "passmgr.grown_by_folding"


@dataclass(frozen=True)
class FoldConstants(RewritePass):
    """Replace each pure node whose inputs are all constant by its results.

    Constant nodes become initializers too. Small results that are equal become one.

    Args:
        max_bytes: The most that one fold may add to the model, net of the weights that it frees.
        max_total_bytes: The most that all folds may add, over every run on the same model.
        max_work: The most bytes and multiplications that one run may work through, which bounds
            its time and its memory.
    """

    name = "fold-constants"
    level = 1
    preserves = (shapes,)

    max_bytes: int = 1 << 16
    max_total_bytes: int = 1 << 18
    max_work: int = 1 << 30

    def __post_init__(self) -> None:
        if min(self.max_bytes, self.max_total_bytes, self.max_work) < 0:
            raise PipelineError("The budgets of fold-constants cannot be negative. Use 0 or more.")

    def rewrite(self, editor: Rewriter) -> None:
        folder = _Folder(self, editor)
        for node in editor.walk():
            folder.visit(node)


class _Folder:
    def __init__(self, limits: FoldConstants, editor: Rewriter) -> None:
        self.editor = editor
        self._limits = limits
        # Not the cached facts: these are derived as the sweep goes, from what it has folded.
        self._shapes = shapes(editor.model, editor.ctx)
        self._evaluator = Evaluator(editor.opset)
        self._work = 0

    def visit(self, node: ir.Node) -> None:
        editor = self.editor
        for value in node.inputs:
            if value is not None and editor.tensor(value) is None:
                return
        # A DequantizeLinear stays, or its weights would no longer be quantized.
        if (node.domain and not declared(node)) or node.op_type == "DequantizeLinear":
            return
        if is_op(node, "Constant"):
            self._lift(node)
        elif (
            node.inputs
            and any(map(is_read, node.outputs))
            and attributes_key(node) is not None
            and editor.effects.of(node) is Effect.PURE
            and editor.may_become_constant(node)
        ):
            self._fold(node)

    def _lift(self, node: ir.Node) -> None:
        editor, value = self.editor, node.outputs[0]
        if editor.model.ir_version < 4 or value.is_graph_output():
            return
        tensor = editor.tensor(value)
        if tensor is None or is_lazy(tensor) or not editor.may_fold(node):
            return
        if editor.attempt("constants made initializers", node):
            new = editor.fold(value, tensor)
            new.doc_string = new.doc_string or node.doc_string
            editor.drop(node)

    def _fold(self, node: ir.Node) -> None:
        editor, limits, values = self.editor, self._limits, results(node)
        inputs, outputs = self._shapes.of_inputs(node), [self._shapes[v] for v in values]
        cost = estimate(node, inputs, outputs)
        known = all(fact.array is not None for fact in outputs)
        if cost is None or not (known or is_reproducible(node, inputs)):
            return
        small = cost.size <= min(_FREE_BYTES, limits.max_bytes)
        spent = [] if small else self._spent_inputs(node)
        growth = 0 if small else cost.size - sum(size for _, size in spent)
        grown = editor.model.graph.meta.get(_GROWN, 0)
        if growth > max(min(limits.max_bytes, limits.max_total_bytes - grown), 0):
            editor.ctx.remark(node, f"not folded: it would add {growth:,} bytes to the model")
            return
        view = (
            None
            if known or node.domain
            else as_view(node, editor.tensor(node.inputs[0]), outputs[0])
        )
        if not known and view is None:
            started = len(self._evaluator.sessions) * SESSION_WORK
            if self._work + cost.work + started > limits.max_work:
                editor.ctx.remark(node, "not folded: that would take more than max-work")
                return
            if not may_load(editor.model, map(editor.tensor, node.inputs), cost.size):
                editor.ctx.remark(node, f"not folded: {STAYS_ON_DISK}")
                return
            self._work += cost.work
        tensors = self._compute(node, outputs, known=known) if view is None else [view]
        if tensors is None or any(map(_is_zero_divisor, values, tensors)):
            return
        if not editor.attempt("folded nodes", node):
            return
        for value, tensor in zip(values, tensors, strict=True):
            editor.fold(value, tensor)
        editor.drop(node)
        if growth:
            editor.model.graph.meta[_GROWN] = grown + growth
        for value, _ in spent:
            if editor.is_dead_weight(value):
                editor.discard(value)
                value.const_value = None  # frees the memory now

    def _spent_inputs(self, node: ir.Node) -> list[tuple[ir.Value, int]]:
        """Return the large constants that only this node reads, and the bytes each one takes."""
        spent = []
        for value in dict.fromkeys(node.inputs):
            tensor = self.editor.tensor(value)
            # A lazy tensor, such as a sparse one, does not take its dense size.
            if value is None or tensor is None or is_lazy(tensor):
                continue
            size = size_in_bytes(tensor)
            if size > _FREE_BYTES and is_read_only_by(value, node):
                spent.append((value, size))
        return spent

    def _compute(
        self, node: ir.Node, outputs: Sequence[Fact], *, known: bool
    ) -> list[ir.TensorProtocol] | None:
        if known:
            arrays = [fact.array for fact in outputs if fact.array is not None]
        else:
            tensors = map(self.editor.tensor, node.inputs)
            given = [None if tensor is None else tensor.numpy() for tensor in tensors]
            arrays = self._evaluator.run(node, given, outputs) or []
        if len(arrays) != len(outputs):
            return None
        pairs = list(zip(arrays, outputs, strict=True))
        if any(fact.dtype is None or array.dtype != fact.dtype.numpy() for array, fact in pairs):
            return None
        return [ir.Tensor(array, fact.dtype) for array, fact in pairs]


def _is_zero_divisor(value: ir.Value, tensor: ir.TensorProtocol) -> bool:
    """Tell whether a 0 is divided by, which ONNX Runtime refuses even in an untaken branch."""
    divides = any(is_op(node, "Div", "Mod") and index == 1 for node, index in value.uses())
    return divides and any(map(has_integer_zero, blocks(tensor)))
