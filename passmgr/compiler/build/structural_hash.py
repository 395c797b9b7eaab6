"""The structural hash of a partition: equal where one compile can serve both."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from passmgr.compiler.plan.bound_plan import BoundPartition
from passmgr.ir import keys
from passmgr.ir.analysis.effects import RANDOM_OPS
from passmgr.ir.custom.operator import declared
from passmgr.ir.io.sparse import stored_form
from passmgr.ir.io.streaming import digest
from passmgr.ir.io.tensors import holds_weight
from passmgr.ir.structure import constant
from passmgr.protocols.target import Target

_KIND = ir.AttributeType
_SCHEDULING = (keys.ORIGINS, keys.STAGE_LEVEL, keys.STREAM_LABEL, keys.USER_STREAM_LABEL)
_IDLE_NOTES = {*(key.name for key in _SCHEDULING), "namespace", "stack_trace"}
_EXPORTERS_NOTES = ("pkg.torch.", "pkg.onnxscript.")


class Names(NamedTuple):
    """A partition's names, in an order that is the same for all those of one hash."""

    nodes: Sequence[str] = ()
    values: Sequence[str] = ()


def lift_weights(part: ir.Model, target: Target) -> dict[str, ir.TensorProtocol]:
    """Make inputs of the constants that the engine takes as such, in place, and return them."""
    graph, lifted = part.graph, {}
    for name, value in list(graph.initializers.items()):
        if (tensor := value.const_value) is not None and _is_lifted(tensor, target):
            del graph.initializers[name]
            value.const_value, lifted[name] = None, tensor
            graph.inputs.append(value)
    return lifted


def _is_lifted(tensor: ir.TensorProtocol, target: Target) -> bool:
    is_plain = stored_form(tensor) is None and tensor.dtype != ir.DataType.STRING
    if not (is_plain and target.weights_as_inputs):
        return False
    return target.link is not None or (holds_weight(tensor) and tensor.dtype.bitwidth >= 8)


def structural_hash(part: ir.Model, *, by_name: bool = False) -> tuple[str, Names]:
    """Hash a standalone model, with the weights that it holds. O(V + E), and their bytes.

    The names of nodes, values and symbolic sizes play no part, unless `by_name`. A random node's
    does, since its seed may come from it.
    """
    walk = _Walk()
    walk.facts += (part.ir_version, sorted(part.opset_imports.items()))
    walk.graph(part.graph)
    return walk.result(by_name)


def hash_in_place(model: ir.Model, part: BoundPartition, target: Target) -> tuple[str, Names]:
    """Hash a partition without extracting it, in a model that has no functions.

    Two of one model with the same hash have the same `structural_hash`. It reads no weight that
    an engine embeds, so two that only have equal copies of one differ here.
    """
    walk = _Walk()
    for value in part.needs:
        held: object = None
        if (tensor := constant(value, model)) is not None:
            if _is_lifted(tensor, target):
                held = int(tensor.dtype), tensor.shape.numpy()
            else:
                held = id(value) if holds_weight(tensor) else _tensor(tensor)
        walk.facts.append((walk.value(value), held))
    for node in part.nodes:
        walk.node(node)
    walk.facts.append([walk.value(value) for value in part.outputs])
    return walk.result(target.reads_names)


class _Walk:
    def __init__(self) -> None:
        self.facts: list[object] = []
        self.nodes: list[str] = []
        self.values: dict[ir.Value, int] = {}
        self.sizes: dict[str, int] = {}

    def result(self, by_name: bool) -> tuple[str, Names]:
        names = Names(self.nodes, [value.name or "" for value in self.values])
        # A name that stands for two things could not be swapped for another partition's.
        is_ambiguous = len(set(names.values)) < len(names.values)
        if by_name or is_ambiguous:
            self.facts += (names, list(self.sizes))
        return hashlib.sha256(ascii(self.facts).encode()).hexdigest(), names

    def graph(self, graph: ir.Graph) -> None:
        given = [self.value(value) for value in graph.inputs]
        held = [(self.value(v), _tensor(v.const_value)) for v in graph.initializers.values()]
        self.facts.append(("graph", len(graph), given, held, _notes(graph.metadata_props)))
        for node in graph:
            self.node(node)
        self.facts.append([self.value(value) for value in graph.outputs])

    def node(self, node: ir.Node) -> None:
        self.nodes.append(node.name or "")
        if node.domain and (operator := declared(node)):
            self.facts.append(operator.fingerprint)
        is_random = node.op_type in RANDOM_OPS
        self.facts.append(
            (
                node.domain,
                node.op_type,
                is_random and (node.name or [value.name for value in node.outputs]),
                [value and self.value(value) for value in node.inputs],
                [self.value(value) if value.name else None for value in node.outputs],
                [self._attribute(item) for _, item in sorted(node.attributes.data.items())],
                _notes(node.metadata_props),
                _notes(node.meta),
            )
        )

    def value(self, value: ir.Value) -> object:
        """Describe a value when it is first met, and give only its number after that."""
        if (number := self.values.get(value)) is not None:
            return number
        self.values[value] = len(self.values)
        type_, shape = value.type, value.shape
        kind = int(type_.dtype) if type(type_) is ir.TensorType else repr(type_)
        dims = None if shape is None else [self._size(dim) for dim in shape.dims]
        return kind, dims, _notes(value.metadata_props)

    def _size(self, dim: int | ir.SymbolicDim) -> object:
        if isinstance(dim, int):
            return dim
        return dim.value and (self.sizes.setdefault(dim.value, len(self.sizes)),)

    def _attribute(self, attribute: ir.Attr) -> object:
        kind, content = attribute.type, attribute.value
        if kind in (_KIND.GRAPH, _KIND.GRAPHS):
            graphs = [content] if kind is _KIND.GRAPH else content
            for graph in graphs:
                self.graph(graph)
            content = len(graphs)
        elif kind in (_KIND.TENSOR, _KIND.TENSORS):
            content = list(map(_tensor, [content] if kind is _KIND.TENSOR else content))
        elif kind in (_KIND.INTS, _KIND.FLOATS, _KIND.STRINGS):
            content = list(content)
        return attribute.name, int(kind), content


def _tensor(tensor: ir.TensorProtocol | None) -> object:
    if tensor is None:
        return None
    content: object
    if (sparse := stored_form(tensor)) is not None:
        nameless = type(sparse).FromString(sparse.SerializeToString())
        nameless.values.name = nameless.indices.name = ""
        content = hashlib.sha256(nameless.SerializeToString()).digest()
    elif tensor.dtype == ir.DataType.STRING:
        content = tensor.numpy().tolist()
    else:
        content = digest(tensor) if holds_weight(tensor) else tensor.tobytes()
    return int(tensor.dtype), tensor.shape.numpy(), content


def _notes(notes: Mapping[str, object]) -> object:
    """An engine's own passes may leave any note for its compiler, so unknown ones count."""
    return [
        (key, notes[key])
        for key in (sorted(notes) if notes else ())
        if key not in _IDLE_NOTES and not key.startswith(_EXPORTERS_NOTES)
    ]
