"""Moving convolutions, pools and their neighbours from NCHW to NHWC."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from passmgr import Context, Pass
from passmgr.ir import keys
from passmgr.passes import _fused
from passmgr.sdk.rewriting import (
    Namer,
    Rewriter,
    collector_paused,
    constraints,
    is_op,
    is_read,
    is_watched,
    producer,
)
from passmgr.sdk.weights import DiskTensor

# These always move. For each, the input that holds its weights, if one does.
_ANCHORS = {
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose"), 1),
    "QLinearConv": 3,
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LpPool", "MaxPool")),
}
# These depend on the layout of their first input, and move only if that already has.
_FOLLOWERS = frozenset(
    {"DepthToSpace", "LRN", "Pad", "Resize", "SpaceToDepth", "Upsample"}
    | {f"{kind}Normalization" for kind in ("Batch", "Group", "Instance")}
)
_QUANTISING = ("QuantizeLinear", "DequantizeLinear")
_LEAST_RANK = 3
_TRANSPOSABLE = frozenset(
    [ir.DataType.BOOL, ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE]
    + [ir.DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (8, 16, 32, 64)]
)


class ChannelsLast(Pass):
    """Put convolutions, pools and their neighbours in NHWC, with no conversions between them."""

    name = "channels-last"
    phase = "cleanup"
    before = ("fuse-elementwise",)

    @collector_paused()
    def run(self, model: ir.Model, ctx: Context) -> bool:
        editor = Rewriter(model, ctx)
        if editor.opset < _fused.BROADCASTING_OPSET:
            return False
        mover = _Mover(editor)
        for node in editor.walk():
            if not node.domain and len(node.outputs) == 1:
                mover.visit(node)
        mover.retire_originals()
        return _fused.finish(editor)


def _to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def _permutes(node: ir.Node | None, order: list[int]) -> bool:
    if node is None or not is_op(node, "Transpose") or is_watched(node.outputs[0]):
        return False
    return list(node.attributes.get_ints("perm", ())) == order


class _Twin(NamedTuple):
    """A result with its channels last."""

    value: ir.Value
    rank: int


class _Mover:
    """Builds a twin beside each node that moves, and then removes the originals.

    A value is converted back only if a node that stayed reads it, so no pair is ever made.
    """

    def __init__(self, editor: Rewriter) -> None:
        self._editor = editor
        self._twins: dict[ir.Value | None, _Twin] = {}
        self._conversions: dict[object, ir.Value] = {}
        self._replaced: list[ir.Node] = []
        self._bypassed: dict[ir.Node, ir.Node] = {}

    def visit(self, node: ir.Node) -> None:
        """Move the node if that is possible and pays."""
        twin = next((self._twins[value] for value in node.inputs if value in self._twins), None)
        if twin is None and node.op_type not in _ANCHORS:
            return
        if not self._editor.may_rewrite(node) or is_watched(node.outputs[0]):
            if node.op_type in _ANCHORS:
                self._editor.ctx.remark(node, "stays in NCHW: it is pinned, protected or watched")
        elif twin is None or node.op_type in _ANCHORS:
            self._move_anchor(node)
        elif node.op_type in _FOLLOWERS and node.inputs[0] in self._twins:
            self._wrap(node, twin.rank)
        elif _permutes(node, _to_last(twin.rank)):
            self._replaced.append(node)
        elif node.op_type in _fused.ELEMENTWISE or node.op_type in ("Concat", *_QUANTISING):
            self._move_as_it_is(node, twin.rank)

    def retire_originals(self) -> None:
        """Remove each node that has a twin, readers first, converting back where needed."""
        editor = self._editor
        names = Namer(node.name for graph in editor.graphs for node in graph)
        for node in reversed(self._replaced):
            twin = self._twins.get(node.outputs[0])
            if twin is None:
                editor.bypass(node, self._twins[node.inputs[0]].value, "cancelled conversions")
            elif is_read(node.outputs[0]):
                order = {"perm": _to_first(twin.rank)}
                back = editor.substitute(node, "Transpose", [twin.value], order)
                back.name = names.fresh(f"{node.name}/to_nchw")
                editor.ctx.count("added conversions")
            else:
                editor.drop(node)
        for transpose, heir in self._bypassed.items():
            editor.drop_unread([transpose], heir)

    def _rank(self, value: ir.Value | None) -> int | None:
        if value in self._twins:
            return self._twins[value].rank
        shape = self._editor.shapes[value].shape
        return None if shape is None else len(shape)

    def _move_anchor(self, node: ir.Node) -> None:
        weights, window = _ANCHORS[node.op_type], node.attributes.get_ints("kernel_shape")
        rank = len(window) + 2 if window else self._rank(node.inputs[0])
        if rank is None and weights is not None:
            rank = self._rank(node.inputs[weights])
        if rank is None or rank < _LEAST_RANK:
            self._editor.ctx.remark(node, "stays in NCHW: the rank of its input is unknown")
        else:
            self._wrap(node, rank)

    def _wrap(self, node: ir.Node, rank: int) -> None:
        """Call the operator's channels-last form, which takes its other inputs as they are."""
        if not self._editor.attempt("moved to NHWC", node, "moved to NHWC"):
            return
        body = _fused.Body(self._editor.model)
        data, *others = ("" if value is None else body.parameter() for value in node.inputs)
        data = body.emit("Transpose", [data], [ir.AttrInt64s("perm", _to_first(rank))])
        result = body.include(node, [data, *others])
        body.emit("Transpose", [result], [ir.AttrInt64s("perm", _to_last(rank))])
        first, *rest = (value for value in node.inputs if value is not None)
        inputs = [self._converted(first, rank, node), *rest]
        self._add_twin(node, body.define([f"Nhwc{node.op_type}"]), inputs, rank, {}, _fused.DOMAIN)

    def _move_as_it_is(self, node: ir.Node, rank: int) -> None:
        """Move an operator that works in any layout, if all its inputs can follow."""
        editor, is_concat = self._editor, node.op_type == "Concat"
        retypes = node.op_type in ("Cast", "QuantizeLinear")
        if retypes and editor.shapes[node.outputs[0]].dtype not in _TRANSPOSABLE:
            return
        moving = {
            v for v in node.inputs if v is not None and (is_concat or not self._is_one(v, rank))
        }
        if node.op_type in _QUANTISING and (
            moving != {node.inputs[0]} or node.attributes.get_int("block_size")
        ):
            return
        strangers = [value for value in moving if value not in self._twins]
        fixed = [value for value in strangers if editor.tensor(value) is not None]
        for value in moving:
            found = self._rank(value)
            if found != rank and not (value in fixed and found is not None and found < rank):
                return
        if len(strangers) - len(fixed) > len(moving) - len(strangers):
            return  # it would take more conversions than it saves
        if not editor.attempt("moved to NHWC", node, "moved to NHWC"):
            return
        inputs = [self._converted(v, rank, node) if v and v in moving else v for v in node.inputs]
        attributes = dict(node.attributes)
        if is_concat:
            axis = _to_last(rank).index(node.attributes.get_int("axis", 1) % rank)
            attributes["axis"] = ir.AttrInt64("axis", axis)
        self._add_twin(node, node.op_type, inputs, rank, attributes, "")

    def _is_one(self, value: ir.Value, rank: int) -> bool:
        """Tell whether the value is one number, which broadcasts alike in any layout."""
        fact = self._editor.shapes[value]
        return value not in self._twins and fact.size == 1 and len(fact.shape or ()) <= rank

    def _converted(self, value: ir.Value, rank: int, reader: ir.Node) -> ir.Value:
        """Return the value with its channels last, converting it once for all alike readers."""
        editor, source = self._editor, producer(value, "Transpose")
        if value in self._twins:
            return self._twins[value].value
        if source and _permutes(source, _to_first(rank)) and editor.may_rewrite(source, reader):
            assert source.inputs[0] is not None
            self._bypassed.setdefault(source, reader)
            editor.ctx.count("cancelled conversions")
            return source.inputs[0]
        key = (value, rank, reader.graph, frozenset(constraints(reader).items()))
        if key not in self._conversions:
            tensor, name = editor.tensor(value), f"{value.name}/nhwc"
            if tensor is None:
                new = editor.add(reader, "Transpose", [value], {"perm": _to_last(rank)})
                _describe(new, value, rank)
                editor.ctx.count("added conversions")
            elif isinstance(tensor, DiskTensor) and len(tensor.shape) == rank:
                new = editor.constant(reader, tensor.transposed(_to_last(rank)), name)
            else:
                array = tensor.numpy()
                array = array.reshape((1,) * (rank - array.ndim) + array.shape)
                moved = ir.tensor(
                    np.ascontiguousarray(array.transpose(_to_last(rank))), tensor.dtype
                )
                new = editor.constant(reader, moved, name)
            self._conversions[key] = new
        return self._conversions[key]

    def _add_twin(
        self,
        node: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        rank: int,
        attributes: dict[str, ir.Attr],
        domain: str,
    ) -> None:
        result = self._editor.add(node, op_type, inputs, attributes, domain=domain)
        twin = result.producer()
        assert twin is not None
        twin.name, twin.doc_string = node.name, node.doc_string
        twin.metadata_props.update(node.metadata_props)
        keys.ORIGINS.remove(twin)
        _describe(result, node.outputs[0], rank)
        self._twins[node.outputs[0]] = _Twin(result, rank)
        self._replaced.append(node)


def _describe(new: ir.Value, old: ir.Value, rank: int) -> None:
    if old.dtype is not None:
        new.type = ir.TensorType(old.dtype)
    if old.shape is not None and len(old.shape) == rank:
        new.shape = ir.Shape([old.shape[axis] for axis in _to_last(rank)])
