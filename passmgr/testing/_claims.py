"""Bare nodes of every known operator and type, to learn what an engine says that it takes."""

import functools
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.ir.analysis.declared_types import infer_types
from passmgr.ir.custom.operator import all_declared, operators_in
from passmgr.ir.ort import newest_opset, operator_schemas
from passmgr.ir.structure import is_constant_node

_SHAPE = (1, 2, 4, 4)
_FILLERS: dict[str, Any] = {"INT": 1, "INTS": [1, 1], "FLOAT": 1.0, "FLOATS": [1.0], "STRING": "a"}
_CODES = {f"tensor({name.lower()})": code for name, code in onnx.TensorProto.DataType.items()}


@functools.cache
def _definitions(opset: int) -> dict[str, Any]:
    """Return the definition of each operator of ONNX and ONNX Runtime: the nearest to the opset."""
    found: dict[str, Any] = {}
    for schema in sorted(operator_schemas(), key=lambda each: each.since_version):
        name = f"{schema.domain}::{schema.name}" if schema.domain else schema.name
        is_internal = "internal" in schema.domain or schema.domain.endswith("nchwc")
        if not is_internal and (name not in found or schema.since_version <= opset):
            found[name] = schema
    usable = {n: s for n, s in found.items() if s.since_version <= newest_opset()}
    return {name: s for name, s in sorted(usable.items()) if s.inputs and not s.deprecated}


def type_of(node: ir.Node) -> str:
    """Name the type of a node's first operand, or nothing if it has none."""
    dtype = node.inputs[0].dtype if node.inputs and node.inputs[0] else None
    return "" if dtype is None or is_constant_node(node) else dtype.name.lower()


def probed_operators(opset: int) -> list[str]:
    """Return the operators of ONNX and ONNX Runtime that have inputs, and the declared ones."""
    return [*_definitions(opset), *(operator.name for operator in all_declared())]


def probe(op: str, opset: int) -> ir.Model | None:
    """Return a model with a node for each type of the operator's first input. It need not run."""
    domain, _, op_type = op.rpartition("::")
    if operator := operators_in(domain).get(op_type):
        arrays, attributes = operator.sample(np.random.default_rng(0))
        given = [
            None if a is None else ir.val(f"x{k}", ir.DataType.from_numpy(a.dtype), a.shape)
            for k, a in enumerate(arrays)
        ]
        results = [ir.Value(name=f"y{k}") for k in range(len(operator.results(arrays, attributes)))]
        node = ir.node(op_type, given, attributes, domain=domain, outputs=results, name="node")
        model = _model([node], {"": opset, domain: 1})
        infer_types(model)
        return model
    if (schema := _definitions(opset).get(op)) is None:
        return None
    required = {name: each.type.name for name, each in schema.attributes.items() if each.required}
    if not _FILLERS.keys() >= set(required.values()):
        return None
    # ONNX Runtime aborts on some of its own operators if they lack an optional input.
    count = None if schema.domain else max(schema.min_input, 1)
    formals = schema.inputs[:count], schema.outputs[: max(schema.min_output, 1)]
    nodes = []
    for first in sorted(schema.inputs[0].types & _CODES.keys()):
        inputs, outputs = (
            [_value(f"{side}{k} {first}", formal, first) for k, formal in enumerate(each)]
            for side, each in zip("xy", formals, strict=True)
        )
        attributes = {name: _FILLERS[kind] for name, kind in required.items()}
        nodes.append(
            ir.node(
                schema.name, inputs, attributes, domain=schema.domain, outputs=outputs, name=first
            )
        )
    versions = {"": opset} | {schema.domain: max(schema.since_version, opset * (not schema.domain))}
    return _model(nodes, versions) if nodes else None


def _model(nodes: list[ir.Node], versions: dict[str, int]) -> ir.Model:
    inputs = [value for node in nodes for value in node.inputs if value]
    outputs = [value for node in nodes for value in node.outputs]
    graph = ir.Graph(inputs, outputs, nodes=nodes, opset_imports=versions, name="probe")
    return ir.Model(graph, ir_version=10)


def _value(name: str, formal: Any, first: str) -> ir.Value:
    liked = (first, "tensor(float)", "tensor(int64)", *sorted(formal.types & _CODES.keys()))
    text = next((text for text in liked if text in formal.types), first)
    return ir.Value(
        name=name, type=ir.TensorType(ir.DataType(_CODES[text])), shape=ir.Shape(_SHAPE)
    )
