"""Serialising a model to the same bytes as onnx-ir does, but each type of its main graph once."""

import copy
from contextlib import suppress
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import serde

from passmgr.ir import slots

_QUANTISATION = "quant_parameter_tensor_names"
"""The key in a value's `meta` under which onnx-ir keeps its annotation."""


def serialise(model: ir.Model) -> onnx.ModelProto:
    """Return what `serde.serialize_model` would, in half the time."""
    nodes = slots.nodes(model.graph)
    results = [value for node in nodes for value in slots.outputs(node)]
    is_annotated = any(_QUANTISATION in each for each in map(slots.notes, results) if each)
    if not (model.functions or is_annotated):
        with suppress(TypeError, ValueError):  # onnx-ir then names what is at fault
            proto = _without_nodes(model)
            _add_nodes(proto.graph, nodes, model.ir_version)
            _add_infos(proto.graph, [v for v in results if v.name and not v.is_graph_output()])
            return proto
    return serde.serialize_model(model)


def _without_nodes(model: ir.Model) -> onnx.ModelProto:
    graph = model.graph
    frame: Any = copy.copy(model)
    frame.graph = ir.GraphView(
        graph.inputs,
        graph.outputs,
        nodes=(),
        initializers=list(graph.initializers.values()),
        doc_string=graph.doc_string,
        opset_imports=graph.opset_imports,
        name=graph.name,
        metadata_props=graph.metadata_props,
    )
    return serde.serialize_model(frame)


def _add_nodes(graph: onnx.GraphProto, nodes: list[ir.Node], ir_version: int) -> None:
    add = graph.node.add
    for node in nodes:
        domain, op_type, inputs, outputs, attributes, marks = slots.parts(node)
        made = list(map(slots.name, outputs))
        is_rare = node.overload or node.doc_string or node.device_configurations or not all(made)
        if is_rare or (attributes and any(each.is_ref() for each in attributes.values())):
            serde.serialize_node_into(add(), node, model_ir_version=ir_version)
            continue
        proto = add(
            input=["" if value is None else slots.name(value) for value in inputs],
            output=made,
            name=slots.name(node) or None,
            op_type=op_type,
            domain=domain or None,
        )
        for attribute in attributes.values():
            serde.serialize_attribute_into(proto.attribute.add(), attribute)
        for key, text in sorted(marks.items()) if marks else ():
            proto.metadata_props.add(key=key, value=text)


def _add_infos(graph: onnx.GraphProto, values: list[ir.Value]) -> None:
    add, known = graph.value_info.add, dict[object, onnx.TypeProto]()
    for value in values:
        type_, shape, is_noted = value.type, value.shape, slots.marks(value) or value.doc_string
        if type(type_) is not ir.TensorType or shape is None or is_noted:
            if type_ is not None or shape is not None or is_noted:
                serde.serialize_value_into(add(), value)
            continue
        dims = shape.dims
        key = type_.dtype, type_.denotation, dims, *map(shape.get_denotation, range(len(dims)))
        if (found := known.get(key)) is None:
            serde.serialize_value_into(info := add(), value)
            known[key] = info.type
        else:
            add(name=slots.name(value)).type.CopyFrom(found)
