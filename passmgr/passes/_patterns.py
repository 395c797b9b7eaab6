"""Matching and fusing patterns of nodes, for the LayerNormalization and Gelu passes."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from passmgr.passes.convert_opset import Conversion
from passmgr.sdk.forms import Form
from passmgr.sdk.graph import all_nodes, schema_of
from passmgr.sdk.rewriting import Rewriter, is_op, is_read_only_by

# ONNX Runtime has no fused kernels for double, and ONNX would compute their statistics in float.
FUSIBLE = (ir.DataType.FLOAT16, ir.DataType.FLOAT)


@dataclass(frozen=True)
class Match:
    """Nodes that one fused operator can replace. The last one gives the result."""

    nodes: Sequence[ir.Node]
    fused: Form


def scalar(value: ir.Value | None, beside: ir.Value, editor: Rewriter) -> float | None:
    """Return a constant's one number, unless it would raise the rank of the value `beside` it."""
    tensor = editor.tensor(value)
    if tensor is None or tensor.size != 1:
        return None
    if len(tensor.shape) > len(editor.shapes[beside].shape or ()):
        return None
    return float(tensor.numpy().item())


def only_reader(value: ir.Value, *op_types: str) -> ir.Node | None:
    """Return the one node that reads the value, if it is one of these and in the same graph."""
    readers = value.consumers()
    if value.is_graph_output() or len(readers) != 1 or readers[0].graph is not value.graph:
        return None
    return readers[0] if is_op(readers[0], *op_types) else None


def other_input(node: ir.Node, value: ir.Value) -> ir.Value | None:
    """Return the input of a binary node that is not `value`."""
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def is_closed(nodes: Sequence[ir.Node], editor: Rewriter) -> bool:
    """Tell whether the nodes may go, with only the result of the last one read elsewhere."""
    return all(
        node.graph is nodes[-1].graph and is_read_only_by(node.outputs[0], *nodes)
        for node in nodes[:-1]
    ) and editor.may_rewrite(*nodes)


def _lost_kernel(editor: Rewriter, opset: int) -> str | None:
    """Return why ONNX Runtime would refuse a node at the new opset that it takes now, if so.

    For rarer types it runs an operator's function, which some opsets lack.
    """
    from passmgr.sdk.evaluation import Kernels

    empty = ir.Graph([], [], nodes=[], opset_imports={"": opset})
    now, then = Kernels(editor.model), Kernels(ir.Model(empty, ir_version=10))
    for node in all_nodes(editor.model.graph):
        schema = None if node.domain else schema_of("", node.op_type, opset)
        if schema is None or schema.since_version > editor.opset or not schema.has_function:  # type: ignore[attr-defined]
            continue
        is_rare = node.outputs[0].dtype not in (None, ir.DataType.FLOAT)
        if is_rare and (refusal := then.refusal(node)) and not now.refusal(node):
            return refusal
    return None


def fuse_all(matches: Sequence[Match], op_type: str, editor: Rewriter) -> None:
    """Fuse the matches, raising the model's opset if the operator needs that and it is sound."""
    if not matches:
        return
    opset = matches[0].fused.opset
    conversion = Conversion(editor, opset) if editor.opset < opset else None
    if conversion:
        old_format = "the model is of IR 3" if editor.model.ir_version < 4 else None
        if reason := old_format or conversion.obstacle or _lost_kernel(editor, opset):
            for match in matches:
                editor.ctx.remark(match.nodes[-1], f"{op_type} needs opset {opset}, but {reason}")
            return
    successors: dict[ir.Value, ir.Value] = {}
    used: set[ir.Node] = set()
    for match in matches:
        *fused, root = match.nodes
        if used.isdisjoint(match.nodes) and editor.attempt(
            f"fused into {op_type}", root, f"fused with {len(fused)} more nodes into {op_type}"
        ):
            # The result of one match may be the input of the next.
            inputs = [
                successors.get(x, x) if isinstance(x, ir.Value) else x for x in match.fused.inputs
            ]
            form = Form(inputs, match.fused.result, match.fused.build)
            new = form.put_in_place(editor, root, fused)
            if editor.opset < opset:
                new.version = opset  # so that the conversion leaves it alone
            successors[root.outputs[0]] = new.outputs[0]
            used.update(match.nodes)
    if used and conversion:
        conversion.plan_again().apply()
