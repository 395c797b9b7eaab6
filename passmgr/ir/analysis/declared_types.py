"""Filling in the types and shapes that a model does not declare, by asking ONNX and ONNX Runtime.

The answers are written to ``value.type`` and ``value.shape``, beside what the file declares and on
its word. Engines, placement, estimates of size and the writer read them there. A pass that needs a
shape to be true in every run asks `passmgr.ir.analysis.shapes` instead.
"""

import functools
import re
from contextlib import suppress
from typing import Any

import onnx
import onnx_ir as ir

from passmgr.errors import ModelError
from passmgr.ir import slots
from passmgr.ir.custom.inference import fill_types
from passmgr.ir.custom.operator import any_declared
from passmgr.ir.io import maps
from passmgr.ir.io.tensors import location_of
from passmgr.ir.names import defined_values
from passmgr.ir.protos import INFERENCE_ERRORS, graphs_of, replace_nodes
from passmgr.ir.source_record import set_inferred, source_of
from passmgr.ir.structure import all_graphs
from passmgr.ir.writing import skeleton

_ELEMENT_TYPES = frozenset(ir.DataType) - {ir.DataType.UNDEFINED}


def infer_types(model: ir.Model) -> bool:
    """Give a type, and a shape where one follows, to each value that has no type.

    Returns:
        Whether any value got one.
    """
    if not any_declared(model.opset_imports):
        return _infer_standard(model)
    changed = False
    while True:  # each of the two types what follows from the other's results
        filled = fill_types(model)
        set_inferred(model, [*source_of(model).inferred, *filled])
        if not _infer_standard(model):
            return changed or bool(filled)
        changed = True


def _infer_standard(model: ir.Model) -> bool:
    values = (value for graph in all_graphs(model.graph) for value in defined_values(graph))
    untyped = [(v, v.type, v.shape) for v in values if _is_untyped(v) and v.name]
    if untyped:
        proto = skeleton(model)
        try:
            copy_types(model, _completed(_infer(proto, strict=False)))
        except INFERENCE_ERRORS as error:
            raise _contradiction(error) from None
    return any((value.type, value.shape) != (type_, shape) for value, type_, shape in untyped)


def checked_inference(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return the weightless proto with inferred types, or refuse one whose types cannot hold."""
    try:
        return _completed(_infer(proto, strict=True))
    except (*INFERENCE_ERRORS, ValueError, RuntimeError) as error:
        # Real models carry stale shapes, and ONNX Runtime forgives those: so do we.
        if _runtime_view(proto, []) is None:
            raise _contradiction(error) from None
    return with_types(proto)


def with_types(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return the proto with as many types as can be inferred, whatever contradicts them."""
    try:
        return _completed(_infer(proto, strict=False))
    except (*INFERENCE_ERRORS, ValueError, RuntimeError):
        return _completed(proto)


def copy_types(model: ir.Model, typed: onnx.ModelProto) -> None:
    """Copy types from the model's proto to the values that lack one, and note which they were."""
    inferred = list(source_of(model).inferred)
    graphs, tensors = list(all_graphs(model.graph)), _TensorTypes()
    protos = graphs_of(typed.graph) if len(graphs) > 1 else [typed.graph]
    for graph, proto in zip(graphs, protos, strict=True):
        untyped = {slots.name(v): v for v in filter(_is_untyped, defined_values(graph))}
        for info in (*proto.value_info[:], *proto.input, *proto.output) if untyped else ():
            if (value := untyped.pop(info.name, None)) is None:
                continue
            value.type, value.shape = found = tensors.of(info.type) or _deserialised(info.type)
            if found[0] is None:
                untyped[info.name] = value
            inferred.append(value)
    set_inferred(model, inferred)


class _TensorTypes:
    """Reads the types of tensors. Equal shapes are one frozen object."""

    def __init__(self) -> None:
        self._known: dict[bytes, tuple[ir.DataType, ir.Shape | None]] = {}
        self._shape = functools.cache(functools.partial(ir.Shape, frozen=True))

    def of(self, proto: onnx.TypeProto) -> tuple[ir.TensorType, ir.Shape | None] | None:
        if (found := self._known.get(key := proto.SerializeToString())) is None:
            tensor = proto.tensor_type
            if tensor.elem_type not in _ELEMENT_TYPES or proto.denotation:
                return None
            dims = tuple(map(_dimension, tensor.shape.dim[:]))
            shape = self._shape(dims) if tensor.HasField("shape") else None
            found = self._known[key] = ir.DataType(tensor.elem_type), shape
        return ir.TensorType(found[0]), found[1]


def _dimension(proto: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if proto.HasField("dim_value"):
        return proto.dim_value
    return _without_made_up(proto.dim_param) if proto.HasField("dim_param") else None


def _without_made_up(dim: Any) -> Any:
    """Inference numbers its unknowns afresh each time, so equal names would prove nothing."""
    return None if str(dim).startswith("unk__") else dim


def _is_untyped(value: ir.Value) -> bool:
    """Some exporters declare a tensor, and leave its element type undefined."""
    type_ = slots.type_of(value)
    return type_ is None or (type(type_) is ir.TensorType and not type_.dtype)


def _deserialised(proto: onnx.TypeProto) -> tuple[ir.TypeProtocol | None, ir.Shape | None]:
    maps.hide(proto)
    try:
        type_ = ir.serde.deserialize_type_proto_for_type(proto)
    except (ir.serde.SerdeError, ValueError):
        return None, None
    if type_ is None or (isinstance(type_, ir.TensorType) and not type_.dtype):
        return None, None
    shape = ir.serde.deserialize_type_proto_for_shape(proto)
    return type_, None if shape is None else ir.Shape(map(_without_made_up, shape), frozen=True)


def _infer(proto: onnx.ModelProto, *, strict: bool) -> onnx.ModelProto:
    return onnx.shape_inference.infer_shapes(proto, check_type=strict, strict_mode=strict)


def _contradiction(error: Exception) -> ModelError:
    first = str(error).strip().splitlines()[0]
    cause = re.sub(r"\[\w+InferenceError\] |Inference error\(s\): ", "", first).rstrip(". ")
    return ModelError(f"its types or shapes do not fit together: {cause}. Export it again.")


def _completed(typed: onnx.ModelProto) -> onnx.ModelProto:
    """Ask ONNX Runtime about the results that ONNX cannot type, such as those of its own ops."""
    for source in (_by_definitions, _by_session):  # the second takes as long as loading the model
        graph = typed.graph
        known = {
            i.name for i in (*graph.value_info[:], *graph.output) if i.type.WhichOneof("value")
        }
        names = (name for node in graph.node[:] for name in node.output[:])
        if not (missing := [name for name in names if name and name not in known]):
            break
        if added := source(typed, missing):
            graph.value_info.extend(onnx.helper.make_value_info(*pair) for pair in added.items())
            with suppress(*INFERENCE_ERRORS, ValueError, RuntimeError):
                typed = _infer(typed, strict=False)  # bodies may read what was just typed
    return typed


def _by_definitions(proto: onnx.ModelProto, names: list[str]) -> dict[str, onnx.TypeProto]:
    from passmgr.ir.analysis.type_constraints import constrained_types  # imports the runtime

    tensor = functools.cache(functools.partial(onnx.helper.make_tensor_type_proto, shape=None))
    # An output that gets a type here, without a shape, would never get the shape.
    inner = set(names).difference(info.name for info in proto.graph.output)
    return {name: tensor(dtype) for name, dtype in constrained_types(proto, inner).items()}


def _by_session(proto: onnx.ModelProto, names: list[str]) -> dict[str, onnx.TypeProto]:
    types = ((each.name, _parsed_type(each.type)) for each in _runtime_view(proto, names) or ())
    return {name: type_proto for name, type_proto in types if type_proto is not None}


def _runtime_view(proto: onnx.ModelProto, names: list[str]) -> list[Any] | None:
    """Return ONNX Runtime's description of the named values, or None if it refuses the model."""
    from passmgr.ir import ort  # slow to import, and most models never need it

    probe = onnx.ModelProto.FromString(proto.SerializeToString())
    probe.ir_version = max(probe.ir_version, 4)
    _weights_as_inputs(probe)
    outputs = {info.name for info in probe.graph.output}
    probe.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in outputs)
    settings = ort.SessionSettings(threads=1, reuse_buffers=True)
    try:
        session = ort.open_session(probe.SerializeToString(), settings)
    except ort.RuntimeRefusal as refusal:
        return [] if refusal.status == "NotImplemented" else None
    wanted = set(names)
    return [argument for argument in session.get_outputs() if argument.name in wanted]


def _weights_as_inputs(model: onnx.ModelProto) -> None:
    """Turn each absent weight, at any depth, into an input of the model."""
    inputs = {info.name for info in model.graph.input}
    for graph in graphs_of(model.graph):
        absent = [(t.name, t) for t in graph.initializer if location_of(t) is not None]
        present = [t for t in graph.initializer if location_of(t) is None]
        del graph.initializer[:]
        graph.initializer.extend(present)
        nodes = []
        for node in graph.node:
            if node.op_type == "Constant" and location_of(node.attribute[0].t) is not None:
                absent.append((node.output[0], node.attribute[0].t))
            else:
                nodes.append(node)
        for name, tensor in absent:
            if graph is model.graph and name in inputs:
                continue
            stand_in = f"absent weight {len(model.graph.input)}"
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(stand_in, tensor.data_type, tensor.dims)
            )
            nodes.insert(0, onnx.helper.make_node("Identity", [stand_in], [name]))
        replace_nodes(graph, nodes)


def _parsed_type(text: str) -> onnx.TypeProto | None:
    """Parse a type as ONNX Runtime prints it, such as ``seq(tensor(float))``."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "tensor" and inner.upper() in ir.DataType.__members__:
        return onnx.helper.make_tensor_type_proto(ir.DataType[inner.upper()], None)
    element = _parsed_type(inner) if kind in ("seq", "optional") else None
    if element is None:
        return None
    if kind == "seq":
        return onnx.helper.make_sequence_type_proto(element)
    return onnx.helper.make_optional_type_proto(element)
