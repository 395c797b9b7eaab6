"""Building the IR of a model without bodies, as onnx-ir does, but each type and attribute once."""

from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import serde

from passmgr.ir import slots

_TENSOR, _STRING = ir.AttributeType.TENSOR, ir.DataType.STRING
_IMMUTABLE = (int, float, str, tuple)
_LISTS_OF_OBJECTS = (ir.AttributeType.TENSORS, ir.AttributeType.TYPE_PROTOS)


def deserialise_flat(proto: onnx.ModelProto) -> ir.Model:
    """Return what `serde.deserialize_model` would, in half the time.

    The proto is used up. No two of its nodes may give the same value.
    """
    graph = proto.graph
    nodes, outputs = graph.node[:], graph.output[:]
    is_rare = proto.functions or graph.quantization_annotation
    if is_rare or any(node.device_configurations for node in nodes):
        return serde.deserialize_model(proto)
    infos = {info.name: info for info in graph.value_info[:]}
    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.value_info.extend(filter(None, (infos.get(each.name) for each in graph.initializer)))
    model = serde.deserialize_model(proto)
    values, attributes = _Values(model.graph, infos), _Attributes()
    model.graph.extend([_node(node, values, attributes) for node in nodes])
    for info in outputs:
        model.graph.outputs.append(serde.deserialize_value_info_proto(info, values[info.name]))
    return model


def _node(proto: onnx.NodeProto, values: "_Values", attributes: "_Attributes") -> ir.Node:
    names, given = proto.output[:], proto.attribute[:]
    outputs = tuple(map(values.__getitem__, names))
    if "" in names:
        outputs = tuple(value or ir.Value(name="") for value in outputs)
    node = slots.new_node(
        (proto.domain, proto.op_type, proto.overload),
        proto.name,
        tuple(map(values.__getitem__, proto.input[:])),
        outputs,
        {each.name: attributes.of(each) for each in given} if given else {},
    )
    node.doc_string = proto.doc_string or None
    for entry in proto.metadata_props[:]:
        node.metadata_props[entry.key] = entry.value
    return node


class _Values(dict[str, Any]):
    """A graph's values by name. A node's result is made when it is first asked for."""

    def __init__(self, graph: ir.Graph, infos: dict[str, onnx.ValueInfoProto]) -> None:
        given = (*graph.inputs, *graph.initializers.values())
        super().__init__((value.name or "", value) for value in given)
        self[""] = None
        self._infos = infos
        self._tensors: dict[bytes, tuple[ir.DataType, str | None, ir.Shape | None]] = {}

    def __missing__(self, name: str) -> ir.Value:
        value = self[name] = ir.Value(name=name)
        if (info := self._infos.get(name)) is None:
            return value
        key = info.type.SerializeToString()
        if key in self._tensors and not (info.doc_string or info.metadata_props):
            dtype, denotation, shape = self._tensors[key]
            value.shape = None if shape is None else slots.frozen_copy(shape)
            value.type = ir.TensorType(dtype, denotation=denotation)
        elif type(type_ := serde.deserialize_value_info_proto(info, value).type) is ir.TensorType:
            self._tensors[key] = type_.dtype, type_.denotation, value.shape
        return value


class _Attributes:
    def __init__(self) -> None:
        self._known: dict[bytes, tuple[str, ir.AttributeType, Any]] = {}

    def of(self, proto: onnx.AttributeProto) -> ir.Attr:
        if proto.doc_string or proto.ref_attr_name:
            return serde.deserialize_attribute(proto)
        if proto.type == onnx.AttributeProto.TENSOR:
            tensor = proto.t
            is_plain = not tensor.data_location and tensor.data_type != _STRING
            held = (ir.TensorProtoTensor if is_plain else serde.deserialize_tensor)(tensor)
            return slots.new_attribute(proto.name, _TENSOR, held)
        if known := self._known.get(key := proto.SerializeToString()):
            return slots.new_attribute(*known)
        made = serde.deserialize_attribute(proto)
        if type(made.value) in _IMMUTABLE and made.type not in _LISTS_OF_OBJECTS:
            self._known[key] = made.name, made.type, made.value
        return made
