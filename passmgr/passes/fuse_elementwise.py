"""Fusing elementwise operators into the node that feeds them."""

import heapq
from dataclasses import dataclass

import onnx_ir as ir

from passmgr import Context, Pass
from passmgr.errors import PipelineError
from passmgr.passes import _fused
from passmgr.sdk.rewriting import Rewriter, collector_paused, is_watched

# Operators that compute each result once, and so can finish it before it is stored.
_PRODUCERS = _fused.ELEMENTWISE | {
    *("Conv", "ConvInteger", "ConvTranspose", "Einsum", "Gemm", "MatMul", "MatMulInteger"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LpPool", "MaxPool"),
    *(f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer", "RMS")),
    *(f"Reduce{kind}" for kind in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")),
    *("LogSoftmax", "LRN", "Softmax"),
}


@dataclass(frozen=True)
class FuseElementwise(Pass):
    """Fuse each chain of elementwise operators into its producer, as one call of a function."""

    name = "fuse-elementwise"
    phase = "cleanup"

    max_nodes: int = 16
    """The most operators in one fused node."""

    def __post_init__(self) -> None:
        if self.max_nodes < 2:
            raise PipelineError(f"max-nodes must be at least 2, not {self.max_nodes}.")

    @collector_paused()
    def run(self, model: ir.Model, ctx: Context) -> bool:
        editor = Rewriter(model, ctx)
        if editor.opset < _fused.BROADCASTING_OPSET:
            return False
        position = {node: k for graph in editor.graphs for k, node in enumerate(graph)}
        for node in editor.walk():
            # A node that this run made has no position, and is as long as it can be.
            if node in position and _can_lead(node, editor):
                chain = self._chain(node, position, editor)
                if len(chain) > 1 and editor.attempt(
                    "fused chains", node, f"fused with {len(chain) - 1} elementwise nodes"
                ):
                    _fuse(chain, editor)
        return _fused.finish(editor)

    def _chain(
        self, head: ir.Node, position: dict[ir.Node, int], editor: Rewriter
    ) -> list[ir.Node]:
        """Return the most nodes from `head` on of which only the last is read elsewhere.

        Such a group may branch and join, as in ``x * sigmoid(x)``, and can close no cycle.
        """
        function = _fused.callee(head, editor.model)
        room = self.max_nodes - (1 if function is None else len(function))
        members, closed = [head], 1
        waiting: list[tuple[int, ir.Node]] = []
        while len(members) <= room:
            value = members[-1].outputs[0]
            readers = value.consumers()
            if value.is_graph_output() or is_watched(value) or not 0 < len(readers) <= room:
                break
            if not all(_can_follow(reader, value, head, editor) for reader in readers):
                break
            for entry in ((position[reader], reader) for reader in readers):
                if entry not in waiting:
                    heapq.heappush(waiting, entry)
            members.append(heapq.heappop(waiting)[1])
            if not waiting:
                closed = len(members)
        return members[:closed]


def _can_lead(node: ir.Node, editor: Rewriter) -> bool:
    if node.domain:
        return _fused.callee(node, editor.model) is not None
    return node.op_type in _PRODUCERS and len(node.outputs) == 1


def _can_follow(reader: ir.Node, value: ir.Value, head: ir.Node, editor: Rewriter) -> bool:
    return (
        reader.op_type in _fused.ELEMENTWISE
        and not reader.domain
        and reader.graph is head.graph
        and not _is_broadcast(value, reader.outputs[0])
        and editor.may_rewrite(head, reader)
    )


def _is_broadcast(value: ir.Value, result: ir.Value) -> bool:
    """Tell whether each element is known to be used many times, which one loop cannot do."""
    if value.shape is None or result.shape is None:
        return False
    padded = (1,) * (len(result.shape) - len(value.shape)) + value.shape.dims
    return any(dim == 1 and full != 1 for dim, full in zip(padded, result.shape, strict=False))


def _fuse(chain: list[ir.Node], editor: Rewriter) -> None:
    body = _fused.Body(editor.model)
    names: dict[ir.Value | None, str] = {None: ""}
    inputs = []
    for node in chain:
        for value in node.inputs:
            if value not in names:
                names[value] = body.parameter()
                inputs.append(value)
        names[node.outputs[0]] = body.include(node, [names[value] for value in node.inputs])
    title = [node.op_type.partition("_")[0] for node in chain]
    *fused, last = chain
    call = editor.substitute(last, body.define(title), inputs, fused=fused, domain=_fused.DOMAIN)
    call.name = chain[0].name
