"""Walking graphs and their bodies, and what onnx-ir leaves open: captures, constants, order."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import onnx
import onnx_ir as ir

from passmgr.errors import ModelError
from passmgr.ir import slots
from passmgr.ir.protos import schema_of

_GRAPH = ir.AttributeType.GRAPH
_GRAPHS = ir.AttributeType.GRAPHS
_BODIES = frozenset((_GRAPH, _GRAPHS))


def reads_only_shape(node: ir.Node) -> bool:
    """Tell whether the node is a ``Shape`` or a ``Size``."""
    return not node.domain and node.op_type in ("Shape", "Size")


def op_name(node: ir.Node) -> str:
    """Return ``Add``, or ``com.microsoft::Gelu`` outside the default domain."""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def matches_op(node: ir.Node, op: str) -> bool:
    """Tell whether `op` names the node's operator. A bare type matches in any domain."""
    domain, qualified, op_type = op.rpartition("::")
    if op_type != node.op_type:
        return False
    return not qualified or node.domain == ("" if domain == "ai.onnx" else domain)


def bodies(node: ir.Node) -> list[ir.Graph]:
    """Return the graphs that the node holds directly."""
    attributes = slots.attributes(node)
    if not attributes or _BODIES.isdisjoint(map(slots.kind, attributes.values())):
        return []
    return _graphs_among(attributes.values())


def _bodies_of_all(nodes: Sequence[ir.Node]) -> list[ir.Graph]:
    """Return `bodies` of each node in turn, without a Python call for each."""
    if not any(map(slots.domain, nodes)) and all(
        map(_never_has_body, {*map(slots.op_type, nodes)})
    ):
        return []
    held = filter(None, map(slots.attributes, nodes))
    attributes = list(chain.from_iterable(map(dict.values, held)))
    return [] if _BODIES.isdisjoint(map(slots.kind, attributes)) else _graphs_among(attributes)


@functools.lru_cache(1024)
def _never_has_body(op_type: str) -> bool:
    schema = schema_of("", op_type, onnx.defs.onnx_opset_version())
    return schema is not None and all(
        "GRAPH" not in str(a.type) for a in schema.attributes.values()
    )


def _graphs_among(attributes: Iterable[ir.Attr]) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in attributes:
        kind = attribute.type
        if (kind is _GRAPH or kind is _GRAPHS) and not attribute.is_ref():
            found += [attribute.value] if kind is _GRAPH else attribute.value
    return found


def all_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """Yield the graph and those nested in it, depth first: each just before those it holds."""
    pending = [graph]
    while pending:
        current = pending.pop()
        yield current
        pending.extend(reversed(_bodies_of_all(slots.nodes(current))))


def all_nodes(graph: ir.Graph) -> Iterator[ir.Node]:
    """Yield the nodes of the graph and of those nested in it."""
    for nested in all_graphs(graph):
        yield from nested


def graphs_and_nodes(graph: ir.Graph) -> tuple[list[ir.Graph], list[ir.Node]]:
    """Return the graph with those nested in it, breadth first, and all their nodes in one pass."""
    graphs, nodes = [graph], []
    for current in graphs:
        members = slots.nodes(current)
        nodes += members
        graphs += _bodies_of_all(members)
    return graphs, nodes


def count_nodes(model: ir.Model) -> int:
    """Count the nodes, those in bodies too."""
    return sum(map(len, all_graphs(model.graph)))


def inner_nodes(*nodes: ir.Node) -> list[ir.Node]:
    """Return the nodes in the bodies of these, at any depth."""
    return [inner for body in _bodies_of_all(nodes) for inner in all_nodes(body)]


def captures(node: ir.Node) -> list[ir.Value]:
    """Return the outer values that the node's bodies read, at any depth, in order of first use."""
    nested = [graph for body in bodies(node) for graph in all_graphs(body)]
    inside = {id(graph) for graph in nested}
    return list(
        dict.fromkeys(
            value
            for graph in nested
            for inner in graph
            for value in inner.inputs
            if value is not None and id(value.graph) not in inside
        )
    )


def reads(node: ir.Node) -> list[ir.Value]:
    """Return every value that the node needs: its inputs, then its captures."""
    values = [value for value in node.inputs if value is not None]
    return values + captures(node) if node.attributes.data and bodies(node) else values


def results(node: ir.Node) -> list[ir.Value]:
    """Return the node's outputs, without the optional ones that it omits."""
    return [value for value in node.outputs if value.name]


def is_constant_node(node: ir.Node) -> bool:
    """Tell whether the node is a ``Constant``, which belongs to no partition."""
    if node.domain:
        return node.domain == "ge" and node.op_type in ("Const", "Constant") and not node.inputs
    return node.op_type == "Constant"


def constant(value: ir.Value, model: ir.Model) -> ir.TensorProtocol | None:
    """Return the value's tensor if no caller can change it.

    An initializer that is also an input is only a default, except before IR 4, where every
    initializer had to be listed as an input.
    """
    producer = value.producer()
    if producer is not None:
        is_constant = producer.op_type == "Constant" and not producer.domain
        return constant_of(producer) if is_constant else None
    if value.is_graph_input() and model.ir_version >= 4:
        return None
    return value.const_value


def constant_of(node: ir.Node) -> ir.TensorProtocol | None:
    """Return the tensor of a ``Constant`` node, unless it is sparse or a reference.

    onnx-ir's helper is slow, renames the node's own tensor, and fails on text that is not ASCII.
    """
    for name, held in slots.attributes(node).items():
        kind, content = slots.kind_and_value(held)
        if name == "value" and kind is ir.AttributeType.TENSOR:
            # `as_tensor` checks a protocol, which takes as long as a hundred of these calls.
            tensor: ir.TensorProtocol | None = content
            return tensor
        if name in ("value", "sparse_value") or held.is_ref():
            return None
        if name in ("value_string", "value_strings"):
            texts, shape = (
                ([held.value], []) if name == "value_string" else (held.value, [len(held.value)])
            )
            encoded = [text.encode() if isinstance(text, str) else text for text in texts]
            return ir.StringTensor(encoded, shape=ir.Shape(shape))
    return ir.convenience.get_const_tensor(node.outputs[0])


def is_lazy(tensor: ir.TensorProtocol) -> bool:
    """Tell whether the tensor is built only when it is read, as a sparse one is."""
    return ir.LazyTensor in type(tensor).__mro__  # `isinstance` would check a protocol


def is_static(value: ir.Value) -> bool:
    """Tell whether the value is a tensor whose every dimension is known."""
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return False
    return all(isinstance(dim, int) and dim >= 0 for dim in value.shape.dims)


def sort_if_needed(model: ir.Model, graphs: list[ir.Graph] | None = None) -> bool:
    """Sort the nodes if one comes before what it reads, and return whether one did."""
    graphs = graphs or list(all_graphs(model.graph))
    if all(_is_sorted(graph, nested=len(graphs) > 1) for graph in graphs):
        return False
    try:
        model.graph.sort()
    except ValueError:
        raise ModelError("The model has a cycle, so its nodes cannot be put in order.") from None
    return True


def _is_sorted(graph: ir.Graph, nested: bool) -> bool:
    read: set[ir.Value | None] = set()
    for node in slots.nodes(graph):
        read.update(slots.inputs(node))
        if nested and bodies(node):
            read.update(captures(node))
        if not read.isdisjoint(slots.outputs(node)):
            return False
    return True
