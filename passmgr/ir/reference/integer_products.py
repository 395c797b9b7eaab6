"""Making ONNX Runtime's products of uint8 and int8 exact.

On x86 without VNNI it adds pairs of such products in 16 bits, which saturate. Its kernels for two
uint8 operands are exact, and adding 128 to the weights and their zero point changes no result.
Its own ``session.x64quantprecision`` does that only while optimising, only to constants, and not
for every operator.
"""

import functools
import math
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

from passmgr.ir import ort
from passmgr.ir.analysis.declared_types import with_types
from passmgr.ir.io.tensors import location_of
from passmgr.ir.names import Namer
from passmgr.ir.protos import graphs_of, node_bodies, nodes_of, opsets, plain_domain, replace_nodes

_EMBED_AT_MOST = 800_000_000
"""Bytes of shifted weights. A proto holds 2 GB, so any more are shifted on each run."""
_NEVER_SATURATES = 64
"""Two products of 255 and a weight no larger than this fit in 16 bits."""


class _Operands(NamedTuple):
    """Positions among a product's inputs, each of an operand and then of its zero point."""

    data: tuple[int, ...]
    """Empty where the operator quantises it itself, to uint8."""
    weights: tuple[tuple[int, int], ...]


_INTEGER, _LINEAR = _Operands((0, 2), ((1, 3),)), _Operands((0, 2), ((3, 5),))
_PRODUCTS = {
    ("", "ConvInteger"): _INTEGER,
    ("", "MatMulInteger"): _INTEGER,
    ("", "QLinearConv"): _LINEAR,
    ("", "QLinearMatMul"): _LINEAR,
    ("com.microsoft", "DynamicQuantizeLSTM"): _Operands((), ((1, 9), (2, 11))),
    ("com.microsoft", "DynamicQuantizeMatMul"): _Operands((), ((1, 3),)),
    ("com.microsoft", "MatMulIntegerToFloat"): _Operands((0, 4), ((1, 5),)),
    ("com.microsoft", "QAttention"): _Operands((0, 6), ((1, 7),)),
    ("com.microsoft", "QGemm"): _LINEAR,
    ("com.microsoft", "QLinearConv"): _LINEAR,
}


def make_products_exact(model: onnx.ModelProto, folder: Path | None) -> None:
    """Give uint8 weights, in place, to each product that would saturate on this processor.

    Args:
        folder: Where the model's external data is.
    """
    if any(map(_operands, nodes_of(model.graph))) and saturates():
        if "" not in opsets(model.opset_import):
            model.opset_import.add(domain="", version=13)
        _Shifter(model, folder).edit(model.graph, with_types(model).graph, ChainMap())


@functools.cache
def saturates() -> bool:
    """Tell whether ONNX Runtime gets a product of large uint8 and int8 numbers wrong here."""
    feeds = {"a": np.full((8, 64), 255, np.uint8), "b": np.full((64, 32), 127, np.int8)}
    types = {"a": TensorProto.UINT8, "b": TensorProto.INT8, "y": TensorProto.INT32}
    a, b, y = (helper.make_tensor_value_info(name, type_, None) for name, type_ in types.items())
    graph = helper.make_graph([helper.make_node("MatMulInteger", "ab", "y")], "probe", [a, b], [y])
    probe = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    (result,) = ort.open_session(probe.SerializeToString(), ort.ONE_THREAD).run(None, feeds)
    return bool((result != 64 * 255 * 127).any())


def _operands(node: onnx.NodeProto) -> _Operands | None:
    return _PRODUCTS.get((plain_domain(node.domain), node.op_type))


class _Known(NamedTuple):
    dtype: int = TensorProto.UNDEFINED
    constant: TensorProto | None = None


class _Shifter:
    """Moves weights and their zero points into the range of uint8."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None) -> None:
        self._folder = folder
        self._room = _EMBED_AT_MOST
        graphs = list(graphs_of(model.graph))
        self._namer = Namer(info.name for g in graphs for info in g.input)
        self._namer.taken.update(tensor.name for g in graphs for tensor in g.initializer)
        self._namer.taken.update(name for g in graphs for node in g.node for name in node.output[:])

    def edit(
        self, graph: onnx.GraphProto, typed: onnx.GraphProto, outer: ChainMap[str, _Known]
    ) -> None:
        """Edit a graph and its bodies. `typed` is the same graph, with inferred types."""
        known = outer.new_child(_values(graph, typed))
        nodes: list[onnx.NodeProto] = []
        shifted: dict[tuple[str, ...], list[str]] = {}
        for node, twin in zip(graph.node, typed.node, strict=True):
            for body, typed_body in zip(node_bodies(node), node_bodies(twin), strict=True):
                self.edit(body, typed_body, known)
            for weights, zero in _to_shift(node, known):
                if self._is_small(known.get(node.input[weights], _Known()).constant):
                    continue  # the kernels for int8 are faster
                node.input.extend([""] * (zero + 1 - len(node.input)))
                pair = node.input[weights], node.input[zero]
                if pair not in shifted:
                    results = shifted[pair] = [self._namer.fresh(f"{n} (as uint8)") for n in pair]
                    nodes += self._now(pair, results, known) or self._on_each_run(pair, results)
                node.input[weights], node.input[zero] = shifted[pair]
            nodes.append(node)
        if shifted:
            replace_nodes(graph, nodes)

    def _is_small(self, tensor: TensorProto | None) -> bool:
        array = self._read(tensor)
        return array is not None and (
            -_NEVER_SATURATES <= array.min(initial=0) <= array.max(initial=0) <= _NEVER_SATURATES
        )

    def _now(
        self, pair: Sequence[str], results: Sequence[str], known: ChainMap[str, _Known]
    ) -> list[onnx.NodeProto] | None:
        """Shift constants into constants, which ONNX Runtime packs once. None if they are not."""
        nodes = []
        for name, result in zip(pair, results, strict=True):
            array = self._read(known.get(name, _Known()).constant) if name else np.zeros((), "i1")
            if array is None or array.size > self._room:
                return None
            self._room -= array.size
            nodes.append(_constant(result, array.view(np.uint8) ^ np.uint8(128)))
        return nodes

    def _read(self, tensor: TensorProto | None) -> np.ndarray | None:
        if tensor is None or tensor.data_type != TensorProto.INT8:
            return None
        file, size = location_of(tensor), math.prod(tensor.dims)
        if file is None:
            return numpy_helper.to_array(tensor)
        if self._folder is None or Path(file).name != file:
            return None
        offset = ExternalDataInfo(tensor).offset or 0
        try:
            return np.fromfile(self._folder / file, np.int8, size, offset=offset).reshape(
                tensor.dims
            )
        except (OSError, ValueError):
            return None  # ONNX Runtime says what is wrong with the file

    def _on_each_run(self, pair: Sequence[str], results: Sequence[str]) -> list[onnx.NodeProto]:
        """Subtract the least of zero and all the numbers, which is right for int8 and for uint8."""
        zero = self._namer.fresh("zero")
        nodes = [_constant(zero, np.float32(0))]

        def add(op_type: str, *inputs: str, name: str = "", **attributes: Any) -> str:
            name = name or self._namer.fresh(op_type)
            nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
            return name

        wide = [add("Cast", name, to=TensorProto.FLOAT) if name else zero for name in pair]
        least = add("Min", zero, *(add("ReduceMin", name, keepdims=0) for name in wide))
        for name, result in zip(wide, results, strict=True):
            add("Cast", add("Sub", name, least), name=result, to=TensorProto.UINT8)
        return nodes


def _values(graph: onnx.GraphProto, typed: onnx.GraphProto) -> dict[str, _Known]:
    """Return what is known of the graph's own values. An input may override its initializer."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
    return {
        **{
            i.name: _Known(i.type.tensor_type.elem_type) for i in (*typed.value_info, *typed.output)
        },
        **{s.values.name: _Known(s.values.data_type) for s in graph.sparse_initializer},
        **{name: _Known(tensor.data_type, tensor) for name, tensor in constants.items()},
        **{info.name: _Known(info.type.tensor_type.elem_type) for info in typed.input},
    }


def _to_shift(node: onnx.NodeProto, known: ChainMap[str, _Known]) -> list[tuple[int, int]]:
    """Return the weights that may be int8 and meet uint8 data. Inference leaves some untyped."""

    def types(positions: tuple[int, ...]) -> set[int]:
        return {known.get(node.input[k], _Known()).dtype for k in positions if k < len(node.input)}

    operands = _operands(node)
    if operands is None or TensorProto.INT8 in types(operands.data):
        return []
    signed = {TensorProto.UNDEFINED, TensorProto.INT8}
    return [pair for pair in operands.weights if types(pair) <= signed]


def _constant(name: str, data: ArrayLike) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(data)))
