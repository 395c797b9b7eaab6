"""Folding BatchNormalization into the convolution before it."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from passmgr.sdk.evaluation import Array
from passmgr.sdk.graph import attribute, results
from passmgr.sdk.rewriting import (
    IEEE_FLOATS,
    RewritePass,
    Rewriter,
    input_at,
    is_op,
    is_read_only_by,
    producer,
    size_in_bytes,
)
from passmgr.sdk.shapes import shapes
from passmgr.sdk.weights import STAYS_ON_DISK, may_load


@dataclass(frozen=True)
class FuseConvBn(RewritePass):
    """Fold an inference BatchNormalization into the weights of a Conv or ConvTranspose.

    Args:
        max_copy_bytes: The largest weight to copy because another node reads it too.
    """

    name = "fuse-conv-bn"
    phase = "fuse"
    level = 3
    preserves = (shapes,)

    max_copy_bytes: int = 1 << 14

    def rewrite(self, editor: Rewriter) -> None:
        for node in editor.walk("BatchNormalization"):
            if is_op(node, "BatchNormalization") and _is_inference(node, editor.opset):
                conv = producer(node.inputs[0], "Conv", "ConvTranspose")
                if conv is not None and conv.graph is node.graph:
                    self._fuse(conv, node, editor)

    def _fuse(self, conv: ir.Node, norm: ir.Node, editor: Rewriter) -> None:
        weight, bias = conv.inputs[1], input_at(conv, 2)
        tensor = editor.tensor(weight)
        given = [editor.tensor(value) for value in (*norm.inputs[1:], bias) if value is not None]
        if weight is None or tensor is None or tensor.dtype not in IEEE_FLOATS:
            return
        if any(each is None for each in given) or not is_read_only_by(conv.outputs[0], norm):
            return
        if not editor.may_rewrite(conv, norm):
            return
        copies = isinstance(tensor, ir.LazyTensor) or not is_read_only_by(weight, conv)
        if copies and size_in_bytes(tensor) > self.max_copy_bytes:
            editor.ctx.remark(norm, "not fused: the weight has another reader, and is large")
            return
        if not may_load(editor.model, [tensor], size_in_bytes(tensor)):
            editor.ctx.remark(norm, f"not fused: {STAYS_ON_DISK}")
            return
        vectors = [each.numpy().astype(np.float64) for each in given if each is not None]
        folded = _folded(conv, tensor.numpy(), vectors, attribute(norm, "epsilon", 1e-5))
        if folded is None:
            editor.ctx.remark(norm, "not fused: the new weights would not fit their type")
        elif editor.attempt("fused norms", norm, f"folded into {conv.op_type} {conv.name!r}"):
            names = (f"{conv.name}/weight", f"{conv.name}/bias")
            operands = [editor.constant(norm, *pair) for pair in zip(folded, names, strict=True)]
            inputs = [conv.inputs[0], *operands]
            fused = editor.substitute(norm, conv.op_type, inputs, conv.attributes, fused=[conv])
            fused.name = conv.name


def _is_inference(norm: ir.Node, opset: int) -> bool:
    return (
        opset >= 7
        and len(results(norm)) == 1
        and not attribute(norm, "training_mode", 0)
        and bool(attribute(norm, "spatial", 1))
    )


def _folded(
    conv: ir.Node, weight: Array, vectors: list[Array], epsilon: float
) -> tuple[Array, Array] | None:
    if weight.ndim < 3 or not weight.size:
        return None
    groups, spatial = attribute(conv, "group", 1), (1,) * (weight.ndim - 2)
    channels = weight.shape[0] if conv.op_type == "Conv" else weight.shape[1] * groups
    if any(v.shape != (channels,) for v in vectors) or groups < 1 or weight.shape[0] % groups:
        return None
    scale, shift, mean, variance, *bias = vectors
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + epsilon)
        if conv.op_type == "Conv":
            exact = weight * factor.reshape(-1, 1, *spatial)
        else:  # the weight is (groups x inputs of a group, outputs of a group, ...)
            grouped = weight.reshape(groups, -1, *weight.shape[1:])
            exact = (grouped * factor.reshape(groups, 1, -1, *spatial)).reshape(weight.shape)
        new_weight = exact.astype(weight.dtype)
        new_bias = (((bias[0] if bias else 0) - mean) * factor + shift).astype(weight.dtype)
    if not (np.isfinite(new_weight).all() and np.isfinite(new_bias).all()):
        return None
    # Where a whole filter falls among the subnormal numbers, most of its digits are lost.
    others = tuple(axis for axis in range(weight.ndim) if axis != (conv.op_type != "Conv"))
    largest = np.abs(exact).max(axis=others)
    if ((largest > 0) & (largest < np.finfo(weight.dtype).tiny)).any():
        return None
    return new_weight, new_bias
