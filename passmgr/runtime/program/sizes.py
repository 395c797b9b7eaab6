"""The types and shapes that a program's slots will have, as far as input shapes decide them."""

import math
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from passmgr.ir.analysis.facts import MAX_CONTENT, is_concrete
from passmgr.ir.analysis.shapes import Shapes
from passmgr.ir.io import maps
from passmgr.ir.io.sparse import stored_form
from passmgr.ir.io.streaming import digest
from passmgr.ir.io.tensors import Location, held_tensors, holds_weight, location_of, point_at
from passmgr.ir.names import defined_values
from passmgr.ir.protos import graphs_of, tensors_of
from passmgr.ir.structure import all_graphs
from passmgr.ir.writing import collector_paused, to_proto
from passmgr.runtime.program.tasks import HOST_DEVICE, Buffer, Copy, Launch, Slot, Task, writes


def known_buffers(
    model: ir.Model, slots: Sequence[Slot], tasks: Sequence[Task], *, as_typed: bool = False
) -> dict[int, Buffer]:
    """Return the type and shape, where static, of each slot that a launch or a copy fills.

    A launch with one output of unknown size takes all of them from the pool, so none is listed.
    It takes O(V + E).

    Args:
        as_typed: Spare the analysis of a value whose type names a symbolic size.
    """
    if all(slot.device == HOST_DEVICE for slot in slots):
        return {}
    values = {value.name: value for g in all_graphs(model.graph) for value in defined_values(g)}
    shapes = Shapes.of(model)
    known: dict[int, Buffer] = {}
    with collector_paused():
        for task in tasks:
            if not isinstance(task, Launch | Copy):
                continue
            found = {}
            for slot in writes(task):
                value = values.get(slots[slot].name)
                if as_typed and value and value.shape is not None and value.shape.is_dynamic():
                    break
                dtype, shape, _ = shapes[value]
                if dtype and dtype != ir.DataType.STRING and is_concrete(shape):
                    found[slot] = Buffer(tuple(map(int, shape)), int(dtype))
            if len(found) == len(writes(task)):
                known.update(found)
    return known


def skeleton_bytes(model: ir.Model, stored: onnx.ModelProto | None = None) -> bytes:
    """Serialise as much of the model as sizes can depend on.

    Args:
        stored: The model as `store_weights` returned it, which is edited. That is quicker.
    """
    held = [tensor for _, tensor in held_tensors(model.graph)]
    if stored is None or model.functions or any(stored_form(t) is not None for t in held):
        return to_proto(model, _place_of_bulk, keep_sparse=False).SerializeToString()
    small = {digest(t): t for t in held if holds_weight(t) and not _place_of_bulk(t)}
    for graph in graphs_of(stored.graph):
        for _, proto in tensors_of(graph):
            tensor = small.get((location_of(proto) or "").rpartition("/")[2])
            if tensor is not None and math.prod(proto.dims) <= MAX_CONTENT:
                proto.ClearField("external_data")
                proto.ClearField("data_location")
                proto.raw_data = tensor.tobytes()
            elif location_of(proto):
                point_at(proto, "#")
    return stored.SerializeToString()


def _place_of_bulk(tensor: ir.TensorProtocol) -> Location | None:
    is_bulk = math.prod(tensor.shape.numpy()) > MAX_CONTENT
    return Location("#") if is_bulk and tensor.dtype != ir.DataType.STRING else None


class Skeleton:
    """The stored graph without weights, which is parsed when the first input shape is planned."""

    def __init__(self, path: Path) -> None:
        self._content = path.read_bytes()
        self._model: ir.Model | None = None
        self._lock = threading.Lock()

    def known_buffers(
        self,
        shapes: Mapping[str, tuple[int, ...] | None],
        slots: Sequence[Slot],
        tasks: Sequence[Task],
    ) -> dict[int, Buffer]:
        """Return `known_buffers` of the graph, where its inputs have these shapes."""
        with self._lock:
            if self._model is None:
                proto = onnx.ModelProto.FromString(self._content)
                for graph in graphs_of(proto.graph):
                    for type_proto in maps.composite_types(graph):
                        maps.hide(type_proto)
                with collector_paused():
                    self._model = ir.serde.deserialize_model(proto)
            for value in self._model.graph.inputs:
                if value.name in shapes:
                    shape = shapes[value.name or ""]
                    value.shape = None if shape is None else ir.Shape(shape)
            return known_buffers(self._model, slots, tasks)
