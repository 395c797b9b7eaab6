"""Reading a node's attributes, and comparing them bit for bit."""

import math
import struct
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.ir import slots
from passmgr.ir.io.streaming import digest
from passmgr.ir.structure import is_lazy

_Type = ir.AttributeType
_PLAIN = frozenset((_Type.INT, _Type.INTS, _Type.STRING, _Type.STRINGS))
_MOST_ELEMENTS_IN_KEY = 1024
_AS_STORED = frozenset(map(np.dtype, ("<i8", "<f4")))
_FIELDS: dict[int, tuple[str, str]] = {
    ir.DataType.FLOAT: ("float_data", "f"),
    ir.DataType.INT64: ("int64_data", "q"),
    ir.DataType.INT8: ("int32_data", "b"),
    ir.DataType.UINT8: ("int32_data", "B"),
}


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """Return the attribute's value, or `default` where the node leaves it out."""
    found = slots.attributes(node).get(name)
    return default if found is None else found.value


def tensor_key(tensor: ir.TensorProtocol) -> Hashable:
    """Return a key that is equal only for tensors of the same type, shape and bits."""
    if (key := small_tensor_key(tensor, _MOST_ELEMENTS_IN_KEY)) is not None:
        return key
    if tensor.dtype == ir.DataType.STRING:
        strings = tensor.string_data() if hasattr(tensor, "string_data") else tensor.numpy().flat
        return tensor.dtype, tensor.shape.dims, tuple(strings)
    is_small = tensor.size <= _MOST_ELEMENTS_IN_KEY
    return tensor.dtype, tensor.shape.dims, tensor.tobytes() if is_small else digest(tensor)


def small_tensor_key(tensor: ir.TensorProtocol, most: int) -> tuple[int, Any, bytes] | None:
    """Return the `tensor_key` of at most so many numbers that are at hand, or else None."""
    dims: Any
    if type(tensor) is ir.TensorProtoTensor:  # its own members build new objects on each use
        proto = tensor.raw
        dtype, dims = proto.data_type, tuple(proto.dims[:])
        if math.prod(dims) <= most and dtype != ir.DataType.STRING:
            return dtype, dims, proto.raw_data or _packed(proto) or tensor.tobytes()
    elif not is_lazy(tensor):
        dtype, dims = tensor.dtype, tensor.shape.dims
        if math.prod(dims) <= most and dtype != ir.DataType.STRING:
            array = tensor.raw if type(tensor) is ir.Tensor else None
            is_plain = type(array) is np.ndarray and array.dtype in _AS_STORED
            return dtype, dims, (array if is_plain else tensor).tobytes()  # type: ignore[union-attr]
    return None


def _packed(proto: onnx.TensorProto) -> bytes:
    """Return the bytes of the usual scales and zero points, which are stored as numbers."""
    field, code = _FIELDS.get(proto.data_type, ("", ""))
    numbers = getattr(proto, field)[:] if field else ()
    if code == "f" and math.isnan(sum(numbers)):  # a NaN may lose its bits as a double
        return b""
    try:
        return struct.pack(f"<{len(numbers)}{code}", *numbers)
    except struct.error:
        return b""


def attributes_key(node: ir.Node) -> Hashable | None:
    """Return a key that tells 0.0 from -0.0, or None where an attribute is a graph or a type."""
    return settings_key(slots.attributes(node))


def settings_key(attributes: Mapping[str, ir.Attr]) -> Hashable | None:
    """Return the `attributes_key` of a node with these."""
    entries: list[tuple[str, Hashable]] = []
    for name, found in attributes.items():
        kind, value = slots.kind_and_value(found)
        if value is None:
            return None
        if kind in _PLAIN:
            entries.append((name, value))
        elif kind is _Type.FLOAT:
            entries.append((name, struct.pack("d", value)))
        elif kind is _Type.FLOATS:
            entries.append((name, struct.pack(f"{len(value)}d", *value)))
        elif kind is _Type.TENSOR:
            entries.append((name, tensor_key(value)))
        else:
            return None
    entries.sort()
    return tuple(entries)
