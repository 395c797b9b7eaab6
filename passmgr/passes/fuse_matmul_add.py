"""Fusing MatMul and Add into Gemm."""

from collections.abc import Sequence

import onnx_ir as ir

from passmgr.sdk.forms import Emit, Form, FormChooser, Operand
from passmgr.sdk.rewriting import (
    IEEE_FLOATS,
    RewritePass,
    Rewriter,
    is_op,
    is_read_only_by,
    producer,
)
from passmgr.sdk.shapes import shapes


class FuseMatmulAdd(RewritePass):
    """Turn a product of two matrices and the Add after it into a Gemm, if the engine takes one."""

    name = "fuse-matmul-add"
    phase = "fuse"
    level = 3
    preserves = (shapes,)

    def rewrite(self, editor: Rewriter) -> None:
        chooser = FormChooser(editor)
        for node in editor.walk("Add"):
            if is_op(node, "Add") and editor.opset >= 7:
                for product, bias in (node.inputs, node.inputs[::-1]):
                    matmul = producer(product, "MatMul")
                    if matmul is not None and _fuse(matmul, node, bias, editor, chooser):
                        break


def _in_pieces(emit: Emit, inputs: Sequence[Operand]) -> ir.Value:
    return emit("Add", [emit("MatMul", inputs[:2]), inputs[2]])


def _fuse(
    matmul: ir.Node, add: ir.Node, bias: ir.Value | None, editor: Rewriter, chooser: FormChooser
) -> bool:
    facts, product = editor.shapes, matmul.outputs[0]
    if bias is product or matmul.graph is not add.graph or not is_read_only_by(product, add):
        return False
    left, right = facts.of_inputs(matmul)
    if len(left.shape or ()) != 2 or len(right.shape or ()) != 2 or left.dtype not in IEEE_FLOATS:
        return False
    # Add broadcasts both ways, and Gemm only its bias.
    result, offset = facts[product].shape, facts[bias].shape
    if result is None or offset is None or len(offset) > 2:
        return False
    if any(dim not in (1, full) for dim, full in zip(offset[::-1], result[::-1], strict=False)):
        return False
    inputs = [*matmul.inputs, bias]
    fused = Form(inputs, product, lambda emit, given: emit("Gemm", given), kind="Gemm")
    pieces = Form(inputs, product, _in_pieces, kind="MatMul and Add")
    if not editor.may_rewrite(matmul, add) or not chooser.prefers_fused(fused, pieces):
        return False
    if not editor.attempt("fused products", add, f"fused with MatMul {matmul.name!r} into a Gemm"):
        return False
    editor.substitute(add, "Gemm", inputs, fused=[matmul]).name = matmul.name
    return True
