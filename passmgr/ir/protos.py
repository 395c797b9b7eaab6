"""Walking ONNX at the protobuf level, where it is cheap and nothing is lost.

A loop over a repeated field ends by raising IndexError, which costs more than a short field's
items. So loops over every node test a field for emptiness first, or slice it: ``node.input[:]``.
"""

import functools
from collections.abc import Iterable, Iterator

import onnx

from passmgr._core import MAX_NESTING as MAX_NESTING
from passmgr.errors import ModelError

INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)
Scope = onnx.GraphProto | onnx.FunctionProto
_GRAPH = onnx.AttributeProto.GRAPH
_GRAPHS = onnx.AttributeProto.GRAPHS


def node_bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Return the graphs that the node holds directly."""
    found: list[onnx.GraphProto] = []
    for attribute in node.attribute[:]:
        if attribute.type == _GRAPH and not attribute.ref_attr_name:
            found.append(attribute.g)
        elif attribute.type == _GRAPHS:
            found.extend(attribute.graphs)
    return found


def _bodies(nodes: Iterable[onnx.NodeProto]) -> list[onnx.GraphProto]:
    return [body for node in nodes if node.attribute for body in node_bodies(node)]


def nested_graphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """Yield the graphs that the nodes hold, each before those that it holds in turn.

    The caller may replace a graph's nodes before it asks for the next graph.
    """
    pending = [(body, 1) for body in _bodies(nodes)][::-1]
    while pending:
        graph, depth = pending.pop()
        if depth > MAX_NESTING:
            raise ModelError(
                f"graph {graph.name!r} is nested more than {MAX_NESTING} deep, which is the "
                "limit. Flatten the model's control flow."
            )
        yield graph
        pending += [(body, depth + 1) for body in _bodies(graph.node)][::-1]


def graphs_of(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield the graph and those nested in it, in the order of `structure.all_graphs`."""
    yield graph
    yield from nested_graphs(graph.node)


def nodes_of(scope: Scope) -> list[onnx.NodeProto]:
    """Return the nodes of a graph or a function, and then those of the graphs nested in it."""
    return [*scope.node, *(node for graph in nested_graphs(scope.node) for node in graph.node)]


def tensors_of(graph: Scope) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Yield one graph's dense tensors, in initializers and attributes, each with a name."""
    for tensor in graph.initializer if isinstance(graph, onnx.GraphProto) else ():
        yield tensor.name, tensor
    for node in graph.node:
        for attribute in node.attribute[:]:
            if attribute.type == onnx.AttributeProto.TENSOR:
                yield attribute.t.name or (node.output[0] if node.output else ""), attribute.t


def replace_nodes(scope: Scope, nodes: list[onnx.NodeProto]) -> None:
    """Give the graph these nodes, which may be some of its own."""
    del scope.node[:]
    scope.node.extend(nodes)


def opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Return the version of each domain, with ``ai.onnx`` under its usual empty name."""
    return {plain_domain(entry.domain): entry.version for entry in imports}


def plain_domain(domain: str) -> str:
    """Return the domain, with ``ai.onnx`` under its usual empty name."""
    return "" if domain == "ai.onnx" else domain


def reads_alike(first: onnx.defs.OpSchema, second: onnx.defs.OpSchema) -> bool:
    """Tell whether two versions of an operator differ at most in the types that they take."""

    def form(version: onnx.defs.OpSchema) -> object:
        defaults = {name: a.default_value for name, a in version.attributes.items()}
        return defaults, len(version.inputs), len(version.outputs)

    return form(first) == form(second)


@functools.cache
def schema_of(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    """Return ONNX's definition of an operator at an opset, if there is one."""
    try:
        return onnx.defs.get_schema(op_type, opset, plain_domain(domain))
    except (onnx.defs.SchemaError, TypeError):
        return None
