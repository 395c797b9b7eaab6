"""ONNX's own inference, one node at a time, for the operators that have no rule of ours."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import onnx
import onnx_ir as ir

from passmgr.ir.analysis.attributes import attributes_key
from passmgr.ir.analysis.dims import Dim, Symbol, Unknowns
from passmgr.ir.analysis.facts import UNKNOWN, Fact
from passmgr.ir.protos import INFERENCE_ERRORS, schema_of

# A dimension is a number, the name of an input's symbol, or None.
_Result: TypeAlias = tuple[int, tuple[int | str | None, ...] | None]

# ONNX and runtimes have been known to round these sizes differently, so only the rank is used.
_RANK_ONLY = frozenset(
    {"Upsample", "STFT", "DFT", "MelWeightMatrix", "MaxUnpool", "OneHot", "Col2Im"}
)


class SchemaInference:
    """Infers a node's results with ONNX's own inference, once for each signature."""

    def __init__(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        self._answers: dict[Hashable, list[_Result] | None] = {}

    def infer(self, node: ir.Node, inputs: Sequence[Fact], opset: int) -> list[Fact] | None:
        """Return a fact for each result, or None where ONNX finds that the node cannot run."""
        schema = schema_of("", node.op_type, opset)
        attributes = attributes_key(node)
        typed = all(v is None or f.dtype for v, f in zip(node.inputs, inputs, strict=True))
        if schema is None or attributes is None or not typed:
            return [UNKNOWN] * len(node.outputs)
        names: dict[Dim, str] = {}
        shapes = [
            None
            if fact.shape is None
            else tuple(
                names.setdefault(dim, f"s{len(names)}") if isinstance(dim, Symbol) else dim
                for dim in fact.shape
            )
            for fact in inputs
        ]
        key = (
            node.op_type,
            opset,
            attributes,
            tuple(shapes),
            tuple((f.dtype, None if f.array is None else f.array.tobytes()) for f in inputs),
            tuple(value.name != "" for value in node.outputs),
        )
        if key not in self._answers:
            self._answers[key] = self._ask(schema, opset, node, inputs, shapes)
        results = self._answers[key]
        symbols = {name: symbol for symbol, name in names.items()}
        return None if results is None else [self._fact(node, r, symbols) for r in results]

    def _fact(self, node: ir.Node, result: _Result, symbols: dict[str, Dim]) -> Fact:
        dtype, shape = result
        if not dtype or shape is None:
            return Fact(ir.DataType(dtype) if dtype else None)
        is_trusted = node.op_type not in _RANK_ONLY
        dims: list[Dim] = []
        for dim in shape:
            known = symbols.get(dim) if isinstance(dim, str) else dim
            dims.append(self._unknowns.size() if known is None or not is_trusted else known)
        return Fact(ir.DataType(dtype), tuple(dims))

    def _ask(
        self,
        schema: onnx.defs.OpSchema,
        opset: int,
        node: ir.Node,
        inputs: Sequence[Fact],
        shapes: Sequence[Sequence[int | str] | None],
    ) -> list[_Result] | None:
        proto = anonymous(node)
        types, data = {}, {}
        for name, fact, shape in zip(proto.input, inputs, shapes, strict=True):
            if fact.dtype is not None:
                types[name] = onnx.helper.make_tensor_type_proto(fact.dtype, shape)
            if fact.array is not None:
                data[name] = onnx.numpy_helper.from_array(fact.array, name)
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema,
                proto,
                types,
                data,
                opset_imports=[onnx.helper.make_opsetid("", opset)],
            )
        except (*INFERENCE_ERRORS, IndexError, RuntimeError, ValueError):
            return None
        return [_result(found.get(name, onnx.TypeProto())) for name in proto.output]


def anonymous(node: ir.Node) -> onnx.NodeProto:
    """Return the node as a proto whose inputs are ``in0``... and outputs ``out0``..."""
    return onnx.NodeProto(
        op_type=node.op_type,
        input=["" if value is None else f"in{k}" for k, value in enumerate(node.inputs)],
        output=[f"out{k}" if value.name != "" else "" for k, value in enumerate(node.outputs)],
        attribute=[ir.serde.serialize_attribute(found) for found in node.attributes.values()],
    )


def _result(proto: onnx.TypeProto) -> _Result:
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return tensor.elem_type, None
    return tensor.elem_type, tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
