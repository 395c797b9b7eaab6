"""Computing in integers what a partition dequantises, computes and quantises again.

ONNX Runtime has an optimiser for this, but it does not look at the scale of a bias or the axis of
the weights, and it fails on zero points that are shared. Here, each group is checked first.
"""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from passmgr.engines.onnxruntime.constants import Constants
from passmgr.protocols.devices import Array
from passmgr.sdk.protos import graphs_of, nodes_of, opsets, replace_nodes
from passmgr.sdk.rewriting import Namer

_QUANTISE, _DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
_CONTRIB = "com.microsoft"
_INTEGERS = (TensorProto.UINT8, TensorProto.INT8, TensorProto.INT32)
_LARGEST_PRODUCT = 255 * 255
_LARGEST_RATIO = 2**16
"""Of two scales. Well beyond it, QLinearAdd overflows as it rounds."""


class _Grid(NamedTuple):
    """The constant scales and the one zero point of a QuantizeLinear or DequantizeLinear."""

    scales: Array
    zero: Array


def use_integer_kernels(model: onnx.ModelProto, folder: Path) -> None:
    """Edit the main graph in place. Its external data is in `folder`."""
    if any(node.op_type == _QUANTISE for node in model.graph.node):
        _Fuser(model, folder).edit()


class _Fuser:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self._model, graph = model, model.graph
        self._constants = Constants(graph, folder)
        self._makers = {n.output[0]: n for n in graph.node if n.output and not n.domain}
        self._readers = _readers(graph)
        inputs = (info.name for each in graphs_of(graph) for info in each.input)
        weights = (tensor.name for each in graphs_of(graph) for tensor in each.initializer)
        made = (name for node in nodes_of(graph) for name in node.output[:])
        self._namer = Namer([*inputs, *weights, *made])

    def edit(self) -> None:
        graph = self._model.graph
        ends = [node for node in self._makers.values() if node.op_type == _QUANTISE]
        for end in ends:
            self._make_unsigned(end)
        fused = {end.output[0]: new for end in ends if (new := self._fused(end))}
        gone = {self._makers[name].input[0] for name in fused}
        kept = [node for node in graph.node if gone.isdisjoint(node.output)]
        replace_nodes(graph, [fused.get(n.output[0], n) if n.output else n for n in kept])
        read = _readers(graph)
        replace_nodes(
            graph, [n for n in graph.node if n.op_type != _DEQUANTISE or n.output[0] in read]
        )
        if _CONTRIB not in opsets(self._model.opset_import):
            self._model.opset_import.add(domain=_CONTRIB, version=1)

    def _grid(self, node: NodeProto | None, op_type: str) -> _Grid | None:
        if node is None or node.op_type != op_type or node.domain:
            return None
        names = [name for name in node.input[1:] if name]
        is_plain = all(a.name in ("axis", "saturate") or not a.i for a in node.attribute)
        if not is_plain or not all(name in self._constants for name in names):
            return None
        if self._constants[names[0]].data_type != TensorProto.FLOAT:
            return None
        if names[1:] and self._constants[names[1]].data_type not in _INTEGERS:
            return None
        scales, *zeros = (self._constants.read(name).ravel() for name in names)
        zero = np.unique(zeros[0]) if zeros else np.zeros(1, np.int32)
        is_sound = zero.size == 1 and scales.size and ((scales > 1e-12) & (scales < 1e12)).all()
        return _Grid(scales, zero) if is_sound else None

    def _data_grid(self, node: NodeProto | None, op_type: str, dtype: type) -> _Grid | None:
        grid = self._grid(node, op_type)
        return grid if grid and grid.scales.size == 1 and grid.zero.dtype == dtype else None

    def _make_unsigned(self, end: NodeProto) -> None:
        """Move int8 codes that are only dequantised into uint8, which x86's fast kernels take."""
        nodes = [end, *self._readers.get(end.output[0], ())]
        grids = [self._data_grid(n, _QUANTISE if n is end else _DEQUANTISE, np.int8) for n in nodes]
        if not all(grids) or any(i.name == end.output[0] for i in self._model.graph.value_info):
            return
        for node in nodes:
            assert node is not None
            shifted = self._constants.read(node.input[2]).view(np.uint8) ^ np.uint8(128)
            name = node.input[2] = self._namer.fresh("zero point (as uint8)")
            self._model.graph.initializer.append(numpy_helper.from_array(np.asarray(shifted), name))
            self._constants[name] = self._model.graph.initializer[-1]

    def _fused(self, end: NodeProto) -> NodeProto | None:
        """Return one node that stands for a QuantizeLinear and for the node before it."""
        node, result = self._makers.get(end.input[0]), self._data_grid(end, _QUANTISE, np.uint8)
        if not node or not result or len(node.output) > 1 or len(self._readers[end.input[0]]) > 1:
            return None
        starts = [self._makers.get(name, NodeProto()) for name in node.input if name]
        data = self._data_grid(starts[0], _DEQUANTISE, np.uint8) if starts else None
        if data is None:
            return None
        operands, output = [name for start in starts[:2] for name in start.input], end.input[1:]
        bias = [start.input[0] for start in starts[2:] if start.input]
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}

        def made(op_type: str, inputs: list[str], domain: str = "") -> NodeProto:
            new = helper.make_node(op_type, inputs, end.output, node.name, domain=domain)
            new.attribute.extend(a for a in node.attribute if a.name != "beta")
            return new

        match node.op_type:
            case "Conv" if self._is_product(starts, data, axis=0):
                return made("QLinearConv", [*operands, *output, *bias])
            case "MatMul" if self._is_product(starts, data, axis=1, rank=2):
                return made("QLinearMatMul", [*operands, *output])
            case "Gemm" if given.get("alpha", 1) == given.get("beta", 1) == 1:
                if self._is_product(starts, data, axis=int(not given.get("transB")), rank=2):
                    return made("QGemm", [*operands, *(bias or [""]), *output], _CONTRIB)
            case "Add" if other := self._data_grid(starts[1], _DEQUANTISE, np.uint8):
                if max(data.scales[0], other.scales[0]) < _LARGEST_RATIO * result.scales[0]:
                    return made("QLinearAdd", [*operands, *output], _CONTRIB)
            case "MaxPool" if data == result and opsets(self._model.opset_import)[""] >= 12:
                return made("MaxPool", operands[:1])
        return None

    def _is_product(self, starts: list[NodeProto], data: _Grid, axis: int, rank: int = 0) -> bool:
        """Tell whether the weights and any bias are such that sums in int32 are exact.

        Args:
            axis: That of the weights which counts the results.
            rank: What the weights must have, if it matters.
        """
        _, start, *biases = starts
        grid = self._grid(start, _DEQUANTISE)
        if not grid or grid.zero.itemsize != 1 or start.input[0] not in self._constants:
            return False
        dims = self._constants[start.input[0]].dims[:]
        if len(dims) != (rank or max(len(dims), 3)) or 0 in dims:
            return False
        along = next((a.i for a in start.attribute if a.name == "axis"), 1) % len(dims)
        if grid.scales.size > 1 and (along, grid.scales.size) != (axis, dims[axis]):
            return False
        largest = math.prod(dims) // dims[axis] * _LARGEST_PRODUCT
        for bias in biases:
            own = self._grid(bias, _DEQUANTISE)
            tensor = self._constants.get(bias.input[0]) if own else None
            if not own or not tensor or own.zero[0] or own.scales.size not in (1, dims[axis]):
                return False
            if tensor.data_type != TensorProto.INT32 or tensor.dims != [dims[axis]]:
                return False
            if not np.allclose(own.scales, data.scales * grid.scales, rtol=1e-6, atol=0):
                return False
            largest += int(np.abs(self._constants.read(tensor.name), dtype=np.int64).max())
        return largest < 2**31


def _readers(graph: onnx.GraphProto) -> dict[str, list[NodeProto | None]]:
    """Return the nodes that read each value, with None for an output or a read in a body."""
    found: dict[str, list[NodeProto | None]] = defaultdict(list)
    for each in graphs_of(graph):
        for node in each.node:
            for name in node.input[:]:
                found[name].append(node if each is graph else None)
        for info in each.output:
            found[info.name].append(None)
    return found
