"""Rewriting a model without breaking it: names, outputs, constants and provenance."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.ir import keys, provenance, slots
from passmgr.ir.names import Namer, defined_values
from passmgr.ir.source_record import set_inferred, source_of
from passmgr.ir.structure import bodies, graphs_and_nodes, inner_nodes

_WATCH = "passmgr.watch"
"""In a value's ``metadata_props``: the user looks at it, so it keeps its name and contents."""

_ANNOTATION = "quant_parameter_tensor_names"  # where onnx-ir keeps a quantization annotation
_WIDE = 32
"""A node with more inputs has them replaced in place."""
IEEE_FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)
"""The floating-point types that numpy computes in."""


def constraints(holder: ir.Node | ir.Value | ir.Graph) -> dict[str, str]:
    """Return the attributes of the holder that no pass may lose or merge."""
    marks = holder.metadata_props
    if not marks or keys.CONSTRAINTS.isdisjoint(marks):
        return {}
    return {name: text for name, text in marks.items() if name in keys.CONSTRAINTS}


def is_watched(value: ir.Value) -> bool:
    """Tell whether the user asked to see the value."""
    return _WATCH in (slots.marks(value) or ())


def watch(value: ir.Value) -> None:
    """Mark the value as one that the user asked to see."""
    value.metadata_props[_WATCH] = "1"


def is_read(value: ir.Value) -> bool:
    """Tell whether a node, the caller of the value's graph or a watching user reads it."""
    return bool(slots.uses(value)) or value.is_graph_output() or is_watched(value)


def is_read_only_by(value: ir.Value, *readers: ir.Node) -> bool:
    """Tell whether nothing but these nodes reads the value."""
    is_seen = value.is_graph_output() or is_watched(value)
    return not is_seen and all(use.node in readers for use in slots.uses(value))


def as_attributes(values: Mapping[str, Any]) -> Sequence[ir.Attr]:
    """Convert attributes as onnx-ir does, which tries three protocols on each list of integers."""
    converted = {
        name: ir.AttrInt64s(name, value)
        for name, value in values.items()
        if type(value) in (list, tuple) and {*map(type, value)} == {int}
    }
    return ir.convenience.convert_attributes({**values, **converted})


class Editor:
    """Edits a model's graphs, nested ones included. Call `finish` after the last edit.

    Nodes stay sorted, names stay unique, and the model's outputs keep their names and types. The
    first edit costs O(V), to learn the names; it renames inner values that shadow outer ones.
    """

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.changed = False
        self.open_graphs: set[ir.Graph] = set()
        """During `walk`, the graphs whose earlier values the current node may read."""
        self.edited: set[ir.Node] = set()
        """The nodes that were added, or whose inputs or declared results changed."""
        self.gone: list[ir.Value] = []
        """The results and initializers that were removed."""
        self._dropped: dict[ir.Node, None] = {}
        self._released: dict[ir.Value, None] = {}
        self._absorbed: dict[ir.Node, list[ir.Node]] = {}
        self._added: set[ir.Node] = set()
        self._thawed: set[ir.Node] = set()
        self._output_places: dict[ir.Graph, dict[ir.Value, list[int]]] = {}

    def walk(self, *op_types: str) -> Iterator[ir.Node]:
        """Yield each node in running order, and then those of its bodies if it is still there.

        It may leave out the nodes that are added, or given another operator, on the way.

        Args:
            op_types: Yield only the nodes of these, in any domain, which is much faster.
        """
        graphs, nodes = graphs_and_nodes(self.model.graph)
        vars(self).setdefault("graphs", graphs)
        wanted = frozenset(op_types)
        if len(graphs) > 1:
            return (node for node in self._walk_nested() if not wanted or node.op_type in wanted)
        self.open_graphs = {self.model.graph}
        chosen = map(wanted.__contains__, map(slots.op_type, nodes))
        return self._walk_flat(compress(nodes, chosen) if wanted else iter(nodes))

    def _walk_flat(self, nodes: Iterator[ir.Node]) -> Iterator[ir.Node]:
        for node in nodes:
            if node not in self._dropped and slots.owner(node) is not None:
                if node in self._thawed:
                    self._freeze(node)
                yield node

    def _walk_nested(self) -> Iterator[ir.Node]:
        stack = [(self.model.graph, iter(self.model.graph))]
        self.open_graphs = set()
        while stack:
            graph, nodes = stack[-1]
            self.open_graphs.add(graph)
            for node in nodes:
                if node in self._dropped:
                    continue
                if node in self._thawed:
                    self._freeze(node)
                yield node
                if (inner := bodies(node)) and node not in self._dropped:
                    stack.extend((body, iter(body)) for body in reversed(inner))
                    break
            else:
                self.open_graphs.discard(stack.pop()[0])

    def is_annotated(self, value: ir.Value) -> bool:
        """Tell whether a watch or a quantization annotation needs the value, under its name."""
        return slots.name(value) in self._annotated or _WATCH in (slots.marks(value) or ())

    def add(
        self,
        before: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any] | None = None,
        *,
        domain: str = "",
    ) -> ir.Value:
        """Insert a node that does part of the work of `before`, and return its one result.

        It takes the constraints of `before`, and stands for it.
        """
        node = self._insert(before, op_type, inputs, attributes, domain)
        node.metadata_props.update(constraints(before))
        self._absorbed[node] = [before]
        return node.outputs[0]

    def set_outputs(self, node: ir.Node, wanted: Sequence[bool]) -> None:
        """Give a node that was just added several outputs, leaving out those not wanted."""
        node.resize_outputs(len(wanted))
        for index, (value, is_wanted) in enumerate(zip(node.outputs, wanted, strict=True)):
            if index or not is_wanted:
                value.name = self._value_names.fresh(f"{node.name}_output") if is_wanted else ""

    def constant(self, before: ir.Node, data: Any, name: str = "const") -> ir.Value:
        """Return a new constant that `before` may read, from an array or a tensor."""
        tensor = _as_tensor(data)
        name = self._value_names.fresh(name)
        self.changed = True
        graph = _graph_of(before)
        old_format = self.model.ir_version < 4
        # Before IR 4 an initializer must be an input; before opset 9 a Constant must be a float.
        if old_format and (tensor.dtype in IEEE_FLOATS or self.model.opset_imports.get("", 0) >= 9):
            value = self._insert(before, "Constant", [], {"value": tensor}, "").outputs[0]
            value.name = name
        else:
            value = ir.Value(name=name, const_value=tensor)
            (self.model.graph if old_format else graph).register_initializer(value)
            if old_format:
                self.model.graph.inputs.append(value)
        value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        self._released[value] = None
        return value

    def set_input(self, node: ir.Node, index: int, value: ir.Value | None) -> None:
        """Make the node read another value, adding inputs as far as `index`."""
        self._end_shadowing()
        self.changed = True
        if index >= len(node.inputs):
            self._freeze(node)
            node.resize_inputs(index + 1)
        if (old := node.inputs[index]) is not None:
            self._released[old] = None
        self._rewire(node, index, value)

    def can_take_over(self, new: ir.Value, old: ir.Value) -> bool:
        """Tell whether `replace` can do without an ``Identity``."""
        if not old.is_graph_output():
            return True
        producer = new.producer()
        return (
            producer is not None
            and producer.graph is old.graph
            and not new.is_graph_output()
            and not self.is_annotated(new)
        )

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Make every reader of `old` read `new`, which must be computed before them.

        If `old` is an output, `new` takes its name and type; where it cannot, an ``Identity`` does.
        """
        self._end_shadowing()
        self.changed = True
        if old.is_graph_output():
            graph, producer = old.graph, old.producer()
            assert graph is not None and producer is not None
            if not self.can_take_over(new, old):
                new = self.add(producer, "Identity", [new])
            self.take_over(new, old)
            for place in self._places(graph).pop(old):
                graph.outputs[place] = new
                self._places(graph).setdefault(new, []).append(place)
        for node, index in tuple(slots.uses(old)):
            self._rewire(node, index, new)
        self._released[old] = self._released[new] = None

    def replace_by_constant(self, old: ir.Value, data: Any) -> ir.Value:
        """Give a node's result, under its own name, a fixed value. Drop the node afterwards."""
        producer = old.producer()
        assert producer is not None
        if old.is_graph_output():
            tensor = _as_tensor(data)
            if tensor.dtype in IEEE_FLOATS or self.model.opset_imports.get("", 0) >= 9:
                new = self.add(producer, "Constant", [], {"value": tensor})
            else:
                new = self.constant(producer, tensor)
        else:
            _ = self._value_names
            name = old.name or ""
            self._value_names.taken.discard(name)
            new = self.constant(producer, data, name)
            _describe_like(new, old)
        self.replace(old, new)
        return new

    def substitute(
        self,
        old: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any] | None = None,
        *,
        fused: Sequence[ir.Node] = (),
        domain: str = "",
    ) -> ir.Node:
        """Put a new node, with the same name and first result, in the place of `old`.

        The nodes in `fused`, whose results only `old` needed, are dropped too. The new node stands
        for them all, and takes their metadata.
        """
        new = self._insert(old, op_type, inputs, attributes, domain)
        new.name = old.name
        gone = [*fused, old]
        for node in gone:
            new.metadata_props.update(node.metadata_props)
        keys.ORIGINS.remove(new)
        documents = dict.fromkeys(node.doc_string for node in gone if node.doc_string)
        new.doc_string = "\n".join(documents) or None
        self.take_over(new.outputs[0], old.outputs[0])
        self.replace(old.outputs[0], new.outputs[0])
        for node in gone:
            self.drop(node, heir=new)
        return new

    def drop(self, node: ir.Node, heir: ir.Node | None = None) -> None:
        """Remove a node whose results nothing reads. From now on `heir` stands for it."""
        self.changed = True
        self._dropped[node] = None
        if heir is not None:
            self._absorbed.setdefault(heir, []).append(node)
        for holder in [node, *inner_nodes(node)] if bodies(node) else [node]:
            for value in slots.inputs(holder):
                if value is not None:
                    self._released[value] = None
            slots.clear_inputs(holder)
            self._thawed.discard(holder)

    def hoist(self, owner: ir.Node, body: ir.Graph) -> list[ir.Value]:
        """Move the nodes and weights of a body to just before its `owner`. A walk visits them next.

        Returns the values that were the body's outputs.
        """
        _ = self._value_names, self._node_names
        self.changed = True
        graph, results, nodes = _graph_of(owner), list(body.outputs), list(body)
        body.outputs.clear()
        body.remove(nodes)
        if nodes:
            graph.insert_after(owner, nodes)
            graph.insert_after(nodes[-1], owner)
        for value in list(body.initializers.values()):
            del body.initializers[value.name or ""]
            graph.register_initializer(value)
            self._released[value] = None
        return results

    def discard(self, initializer: ir.Value) -> None:
        """Remove an initializer that nothing reads, and before IR 4 its entry among the inputs."""
        self.changed = True
        graph = initializer.graph
        assert graph is not None
        if initializer.is_graph_input():
            graph.inputs.remove(initializer)
        del graph.initializers[initializer.name or ""]
        self.gone.append(initializer)

    def release(self, value: ir.Value) -> None:
        """Note a new value that may never get a reader, as if it had lost one."""
        self._released[value] = None

    def take_released(self) -> list[ir.Value]:
        """Return the values that have lost a reader since the last call."""
        released, self._released = self._released, {}
        return list(released)

    def finish(self) -> bool:
        """Remove the dropped nodes, record provenance, and return whether anything changed."""
        for node in list(self._thawed):
            self._freeze(node)
        # Both are done in bulk: one at a time, each would take time quadratic in a long chain.
        for node in self._absorbed:
            if node not in self._dropped:
                provenance.inherit(node, self._replaced_by(node))
        by_graph: dict[ir.Graph, list[ir.Node]] = {}
        for node in self._dropped:
            by_graph.setdefault(_graph_of(node), []).append(node)
        for graph, nodes in by_graph.items():
            graph.remove(nodes)
            self.gone += chain.from_iterable(map(slots.outputs, nodes))
        if self._output_places:
            # Inferred types are not written, but an output's type must be.
            inferred = source_of(self.model).inferred
            set_inferred(self.model, [v for v in inferred if not v.is_graph_output()])
        self._dropped, self._absorbed, self._added = {}, {}, set()
        return self.changed

    def _end_shadowing(self) -> None:
        if len(self.graphs) > 1:
            _ = self._value_names

    def _rewire(self, node: ir.Node, index: int, value: ir.Value | None) -> None:
        """Replace one input. A wide node stays thawed until a walk or `finish` reaches it."""
        if len(slots.inputs(node)) > _WIDE and node not in self._thawed:
            slots.thaw(node)
            self._thawed.add(node)
        slots.set_input(node, index, value)
        self.edited.add(node)

    def _freeze(self, node: ir.Node) -> None:
        self._thawed.discard(node)
        slots.freeze(node)

    def _replaced_by(self, survivor: ir.Node) -> list[ir.Node]:
        """Return the nodes of the model, as it was, that `survivor` stands for."""
        seen: dict[ir.Node, None] = {}
        pending = [survivor]
        while pending:
            node = pending.pop()
            if node not in seen:
                seen[node] = None
                pending.extend(reversed(self._absorbed.get(node, ())))
        return [node for node in seen if node not in self._added]

    def _insert(
        self,
        before: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any] | None,
        domain: str,
    ) -> ir.Node:
        self.changed = True
        name = self._node_names.fresh(f"{before.name}/{op_type}")
        result = ir.Value(name=self._value_names.fresh(f"{name}_output"))
        converted = as_attributes(attributes or {})
        node = ir.Node(domain, op_type, inputs, converted, outputs=[result], name=name)
        if domain:
            self.model.opset_imports.setdefault(domain, 1)
        _graph_of(before).insert_before(before, node)
        self._added.add(node)
        self.edited.add(node)
        return node

    def take_over(self, new: ir.Value, old: ir.Value) -> None:
        """Give a new value the name and notes of the one that it is about to replace."""
        _ = self._value_names  # which would take the two for a clash
        new.name = old.name
        if old.is_graph_output() or new.type is None:
            new.type, new.shape = old.type, old.shape
            self.edited.update(filter(None, [new.producer()]))
        if old.is_graph_output() and old.graph is self.model.graph:
            new.doc_string = None
            new.metadata_props.clear()
        _describe_like(new, old)

    def _places(self, graph: ir.Graph) -> dict[ir.Value, list[int]]:
        if graph not in self._output_places:
            places = self._output_places[graph] = {}
            for place, value in enumerate(graph.outputs):
                places.setdefault(value, []).append(place)
        return self._output_places[graph]

    @functools.cached_property
    def graphs(self) -> list[ir.Graph]:
        """The main graph and those nested in it, as they were when first asked for."""
        return graphs_and_nodes(self.model.graph)[0]

    @functools.cached_property
    def _values(self) -> list[ir.Value]:
        values = list(chain.from_iterable(map(defined_values, self.graphs)))
        dropped = self._dropped
        return [v for v in values if slots.producer(v) not in dropped] if dropped else values

    @functools.cached_property
    def _value_names(self) -> Namer:
        names = Namer()
        values, graph = self._values, self.model.graph
        if watched := [*filter(is_watched, filter(slots.marks, values))]:
            fixed = {*watched, *graph.inputs, *graph.outputs}
            names.taken.update(value.name or "" for value in fixed)
            values = [value for value in values if value not in fixed]
        names.claim(values)
        return names

    @functools.cached_property
    def _node_names(self) -> Namer:
        names = Namer()
        names.claim(node for graph in self.graphs for node in slots.nodes(graph))
        return names

    @functools.cached_property
    def _annotated(self) -> set[str | None]:
        names: set[str | None] = set()
        for value in filter(slots.notes, self._values):
            if parameters := value.meta.get(_ANNOTATION):
                names.update([value.name, *parameters.values()])
        return names


def _as_tensor(data: Any) -> ir.TensorProtocol:
    return ir.Tensor(np.asarray(data)) if isinstance(data, np.ndarray | np.generic) else data


def _graph_of(node: ir.Node) -> ir.Graph:
    graph = node.graph
    assert isinstance(graph, ir.Graph)
    return graph


def _describe_like(new: ir.Value, old: ir.Value) -> None:
    new.doc_string = old.doc_string or new.doc_string
    if marks := slots.marks(old):
        new.metadata_props.update(marks)
    if _ANNOTATION in (slots.notes(old) or ()):
        new.meta[_ANNOTATION] = old.meta[_ANNOTATION]
