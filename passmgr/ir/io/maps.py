"""Map types, which onnx-ir lacks: opaque in the IR, and maps again when written."""

from collections.abc import Iterator

import onnx

DOMAIN = "passmgr.map"


def hide(type_proto: onnx.TypeProto) -> bool:
    """Turn a map, or the map in a sequence, into an opaque type. Return whether there was one."""
    inner = innermost(type_proto)
    if not inner.HasField("map_type"):
        return False
    encoded = inner.map_type.SerializeToString().hex()
    inner.opaque_type.domain, inner.opaque_type.name = DOMAIN, encoded
    return True


def reveal(type_proto: onnx.TypeProto) -> None:
    """Turn an opaque type that `hide` made back into its map."""
    inner = innermost(type_proto)
    if inner.HasField("opaque_type") and inner.opaque_type.domain == DOMAIN:
        encoded = bytes.fromhex(inner.opaque_type.name)
        inner.map_type.CopyFrom(onnx.TypeProto.Map.FromString(encoded))


def composite_types(graph: onnx.GraphProto) -> Iterator[onnx.TypeProto]:
    """Yield the declared types of one graph that are no plain tensors."""
    for infos in (graph.input, graph.output, graph.value_info):
        for info in infos:
            if not info.type.HasField("tensor_type"):
                yield info.type


def innermost(type_proto: onnx.TypeProto) -> onnx.TypeProto:
    """Return the type inside any sequences and optionals."""
    while (kind := type_proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type_proto = getattr(type_proto, kind).elem_type
    return type_proto
