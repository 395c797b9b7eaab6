"""Following each token through the model, to prove that tokens meet only in the cache.

Otherwise a result would depend on where a prompt is cut into chunks, and on the padding.
"""

import math
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from passmgr.errors import ModelError
from passmgr.passes._fused import ELEMENTWISE
from passmgr.passes.fix_cache.attention import Attention
from passmgr.passes.fix_cache.probes import Probes, where
from passmgr.passes.fix_cache.roles import CONVERSIONS, MOVES, refusal
from passmgr.sdk.evaluation import Array
from passmgr.sdk.graph import attribute, opset_of, reads

_NOBODY = -1
# DynamicQuantizeLinear takes its range from all tokens, which only changes how each is rounded.
_EACH_ELEMENT = """
    BiasAdd BiasGelu CastLike Dropout DynamicQuantizeLinear FastGelu QLinearAdd QLinearLeakyRelu
    QLinearMul QLinearSigmoid QLinearWhere QuickGelu
"""
_EACH_ROW = """
    BiasSplitGelu MatMulBnb4 MatMulNBits MoE QMoE SkipLayerNormalization
    SkipSimplifiedLayerNormalization
"""
_PRODUCTS = """
    DynamicQuantizeMatMul FusedGemm FusedMatMul Gemm GemmFastGelu MatMul MatMulInteger
    MatMulIntegerToFloat QGemm QLinearMatMul
"""
_NORMS = "LayerNormalization RMSNormalization SimplifiedLayerNormalization"
_SOFTMAXES = "Hardmax LogSoftmax Softmax"
_ALONG_AN_AXIS = {
    **dict.fromkeys(("ArgMax", "ArgMin", "GatherElements", "ScatterElements"), 0),
    **dict.fromkeys(("LpNormalization", "QLinearSoftmax", "TopK", *_SOFTMAXES.split()), -1),
}
"""With the default of the attribute."""


class Tokens:
    """Which token each element comes from, in `Probes.early`. Making one refuses a model."""

    def __init__(self, probes: Probes, attention: Attention) -> None:
        self._probes, self._attention, self._early = probes, attention, probes.early
        self._owners: dict[ir.Value | None, Array] = {}
        for value in probes.model.graph.inputs:
            if (axis := probes.decoder.token_inputs.get(value.name or "")) is not None:
                self._owners[value] = self._in_order(value, axis)
        for node in probes.model.graph:
            if node not in probes.side_nodes and not probes.data.isdisjoint(reads(node)):
                self._follow(node)

    def axis_of(self, output: ir.Value) -> int | None:
        """Return the axis with an entry for each token, or None for the last token's result."""
        if self._probes.first.shape(output) != self._early.shape(output):
            axis = self._probes.token_axis(output)
            if self._is_in_order(output, axis):
                return axis
        elif np.isin(self._owners.get(output, _NOBODY), (_NOBODY, self._early.tokens - 1)).all():
            return None
        raise refusal(
            f"its output {output.name!r} is neither for each token in turn nor for the last. "
            "Drop it."
        )

    def _follow(self, node: ir.Node) -> None:
        attention, result = self._attention, node.outputs[0]
        if rows := attention.rows.get(result):
            if node is rows.join and not self._is_in_order(node.inputs[1], attribute(node, "axis")):
                raise _mixes(node)
            return
        scores = node.inputs[0] if node in attention.softmaxes else None
        if scores and not self._is_in_order(scores, self._probes.token_axis(scores, has_keys=True)):
            raise _mixes(node)
        is_lookup = node.op_type.startswith("Gather") and node.inputs[0] not in self._owners
        is_move = node.op_type in MOVES - {"Concat"} | {"Pad"} and not is_lookup
        for index, value in enumerate(node.inputs[: 1 if is_move else None]):
            if value in self._probes.frontier and (node, index) not in attention.biases:
                self._note_table(node, value)
        if any(entry.type == ir.AttributeType.GRAPH for entry in node.attributes.values()):
            raise _unknown(node)
        if self._owners.keys().isdisjoint(node.inputs):
            if self._probes.first.shape(result) != self._early.shape(result):
                if node.op_type not in ("Expand", "Tile"):
                    raise _mixes(node)
                self._owners[result] = self._in_order(result, self._probes.token_axis(result))
        elif is_lookup and node.op_type in ("Gather", "GatherBlockQuantized"):
            indices = self._owners[node.inputs[1]]
            spare = len(self._early.shape(result)) - indices.ndim
            axis = attribute(node, "axis", attribute(node, "gather_axis", 0)) % (spare + 1)
            self._spread(result, indices.reshape(indices.shape + (1,) * (spare - axis)))
        elif node.op_type in MOVES:
            self._move(node)
        else:
            owners = _one_of(node, np.stack(np.broadcast_arrays(*self._operands(node))), (0,))[0]
            for value in node.outputs[: 1 if node.op_type == "DynamicQuantizeLinear" else None]:
                if value.uses() or value.is_graph_output():
                    self._spread(value, owners)

    def _note_table(self, node: ir.Node, value: ir.Value) -> None:
        """An operand that follows from lengths must not depend on the count of a run's tokens."""
        probes = self._probes
        if probes.first.shape(value) != self._early.shape(value):
            self._owners[value] = self._in_order(value, probes.token_axis(value))
        if value not in probes.varying:
            first = probes.first.contents[value]
            if any((probe.contents[value] != first).any() for probe in probes.all):
                raise refusal(
                    f"the operand {value.name!r} of {where(node)} depends on how many tokens a "
                    "run has, so a prompt cannot be cut into chunks."
                )

    def _move(self, node: ir.Node) -> None:
        sources = node.inputs[: None if node.op_type == "Concat" else 1]
        arrays = {
            value: self._owners.get(value, np.full(self._probes.size_of(value), _NOBODY, np.int8))
            for value in sources
            if value is not None
        }
        if (moved := self._probes.moved(node, arrays)) is None:
            raise _unknown(node)
        self._owners.update(zip(node.outputs, moved, strict=True))

    def _operands(self, node: ir.Node) -> Iterable[Array]:
        """Yield each operand's owners, with one entry along the axes that the node works along."""
        for index, value in enumerate(node.inputs):
            if (owners := self._owners.get(value)) is not None:
                axes = self._axes(node, index, owners.ndim)
                owners = _one_of(node, owners, axes)
                is_turned = node.op_type in _PRODUCTS.split() and axes == (-1 if index else -2,)
                yield np.swapaxes(owners, -1, -2) if is_turned else owners

    def _axes(self, node: ir.Node, index: int, rank: int) -> tuple[int, ...]:
        op, content = node.op_type, self._probes.content
        assert isinstance(node.graph, ir.Graph)
        if op in ELEMENTWISE or op in CONVERSIONS or op in _EACH_ELEMENT.split():
            return ()
        if op in _EACH_ROW.split():
            return (-1,)
        is_plain = not attribute(node, "transBatchA") and not attribute(node, "transBatchB")
        if op in _PRODUCTS.split() and is_plain and rank > 1 and index < 2:
            return (-1,) if bool(index) == bool(attribute(node, f"trans{'AB'[index]}")) else (-2,)
        if op in _NORMS.split() or (op in _SOFTMAXES.split() and opset_of(node.graph) < 13):
            return tuple(range(rank)[attribute(node, "axis", -1 if op in _NORMS.split() else 1) :])
        if op in _ALONG_AN_AXIS:
            return (attribute(node, "axis", _ALONG_AN_AXIS[op]),)
        given = [content(value) for value in node.inputs[1:] if value is not None]
        if not index and all(array is not None for array in given):
            lists = [np.ravel(array).tolist() for array in given if array is not None]
            if op == "CumSum" or op.startswith("Reduce"):
                return tuple(attribute(node, "axes") or (lists and lists[0]) or range(rank))
            if op == "Pad":
                pads = np.reshape(attribute(node, "pads") or lists[0], (2, -1)).any(axis=0)
                has_axes = len(node.inputs) > 3 and node.inputs[3] is not None
                return tuple(np.array(lists[-1] if has_axes else range(rank))[pads])
        raise _unknown(node)

    def _spread(self, value: ir.Value, owners: Array) -> None:
        shape = self._early.shape(value)
        is_whole = owners.size == math.prod(shape)
        self._owners[value] = owners.reshape(shape) if is_whole else np.broadcast_to(owners, shape)

    def _in_order(self, value: ir.Value, axis: int) -> Array:
        shape = self._early.shape(value)
        after = len(shape) - 1 - axis % len(shape)
        return np.broadcast_to(
            np.arange(shape[axis], dtype=np.int8).reshape(-1, *[1] * after), shape
        )

    def _is_in_order(self, value: ir.Value | None, axis: int) -> bool:
        if value is None or (owners := self._owners.get(value)) is None:
            return False
        return bool(((owners == self._in_order(value, axis)) | (owners == _NOBODY)).all())


def _one_of(node: ir.Node, owners: Array, axes: tuple[int, ...]) -> Array:
    """Return the one token that the elements along the axes come from."""
    found: Array = owners.max(axes, keepdims=True, initial=_NOBODY)
    if ((owners != found) & (owners != _NOBODY)).any():
        raise _mixes(node)
    return found


def _mixes(node: ir.Node) -> ModelError:
    return refusal(
        f"{where(node)} lets tokens meet otherwise than through the cache, or counts them from the "
        "start of a run, so a prompt cannot be cut into chunks."
    )


def _unknown(node: ir.Node) -> ModelError:
    return refusal(
        f"{where(node)} is not known to treat each token by itself, so a prompt cannot be cut into "
        "chunks. Export the model with simpler operators there."
    )
