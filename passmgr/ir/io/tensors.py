"""Keeping weights out of protobuf: by reference in the proto, by value in the IR."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from passmgr._core import is_weight
from passmgr.ir import slots
from passmgr.ir.io.mapped_files import Array, file_of
from passmgr.ir.io.streaming import DiskTensor
from passmgr.ir.structure import all_graphs

_TENSOR = ir.AttributeType.TENSOR


class Location(NamedTuple):
    """Where a proto says that a tensor's bytes are."""

    file: str
    offset: int = 0


def holds_weight(tensor: ir.TensorProtocol) -> bool:
    """Tell whether a tensor of the IR is bulk data, as `is_weight` does for a proto."""
    return is_weight(tensor.dtype, tensor.shape.dims)  # type: ignore[arg-type]


def byte_count(proto: onnx.TensorProto) -> int:
    """Return the size of the tensor's raw data."""
    return (math.prod(proto.dims) * ir.DataType(proto.data_type).bitwidth + 7) // 8


def wrap(proto: onnx.TensorProto, data: bytes | memoryview | Array) -> ir.TensorProtocol:
    """Make the tensor that `proto` describes, over the bytes `data` and without copying it."""
    dtype = ir.DataType(proto.data_type)
    data = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
    tensor: ir.TensorProtocol
    if dtype.bitwidth in (2, 4):
        tensor = ir.PackedTensor(data, dtype, shape=list(proto.dims))
    elif dtype.bitwidth < 8:
        plain = onnx.TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=bytes(data))
        tensor = ir.Tensor(ir.serde.deserialize_tensor(plain).numpy(), dtype)
    else:
        array = data.view(dtype.numpy()).reshape(proto.dims)
        tensor = ir.Tensor(array, dtype) if file_of(data) is None else DiskTensor(array)
    return described(tensor, proto)


def described(tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> ir.TensorProtocol:
    """Give the tensor the proto's name, doc string and metadata."""
    tensor.name, tensor.doc_string = proto.name, proto.doc_string or None
    tensor.metadata_props.update({entry.key: entry.value for entry in proto.metadata_props})
    return tensor


def point_at(proto: onnx.TensorProto, file: str, **span: int) -> None:
    """Make the proto a reference to data elsewhere, perhaps with an `offset` and a `length`."""
    proto.ClearField("raw_data")
    del proto.external_data[:]
    proto.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": file, **span}.items():
        proto.external_data.add(key=key, value=str(value))


def embed(proto: onnx.TensorProto, data: bytes) -> None:
    """Make a reference hold its own data."""
    del proto.external_data[:]
    proto.ClearField("data_location")
    proto.raw_data = data


def location_of(proto: onnx.TensorProto) -> str | None:
    """Return the file that the proto refers to, or None if it holds its own data."""
    if proto.data_location != onnx.TensorProto.EXTERNAL:
        return None
    return next((entry.value for entry in proto.external_data if entry.key == "location"), "")


Holder = ir.Value | tuple[ir.Node, str]


def held_tensors(root: ir.Graph) -> Iterator[tuple[Holder, ir.TensorProtocol]]:
    """Yield the tensors of initializers and attributes, at any depth, each with its holder."""
    for graph in all_graphs(root):
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value, value.const_value
        for node in filter(slots.attributes, slots.nodes(graph)):
            for name, attribute in [*slots.attributes(node).items()]:
                if slots.kind(attribute) is _TENSOR and attribute.value is not None:
                    yield (node, name), attribute.value


def put(holder: Holder, tensor: ir.TensorProtocol) -> None:
    """Give the initializer or attribute another tensor."""
    if isinstance(holder, ir.Value):
        holder.const_value = tensor
    else:
        node, name = holder
        node.attributes[name] = ir.AttrTensor(name, tensor, node.attributes[name].doc_string)


@contextmanager
def referenced(
    root: ir.Graph, locate: Callable[[ir.TensorProtocol], Location | None]
) -> Iterator[None]:
    """Within the block, stand a reference in for each tensor that `locate` gives a place."""
    swapped: list[tuple[Holder, ir.TensorProtocol]] = []
    try:
        for holder, tensor in held_tensors(root):
            location = locate(tensor)
            if location is not None:
                swapped.append((holder, tensor))
                put(holder, _reference(tensor, location))
            elif isinstance(tensor, ir.ExternalTensor):
                # Its location means nothing once it is parted from its folder.
                swapped.append((holder, tensor))
                put(holder, ir.external_data.convert_tensors_from_external([tensor])[0])
        yield
    finally:
        for holder, tensor in swapped:
            put(holder, tensor)


def _reference(tensor: ir.TensorProtocol, location: Location) -> ir.ExternalTensor:
    return ir.ExternalTensor(
        location.file,
        location.offset,
        tensor.nbytes,
        tensor.dtype,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )
