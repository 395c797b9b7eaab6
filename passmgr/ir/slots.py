"""The one module that reaches past onnx-ir's properties, for the loops that see every node.

A property is a Python call, while `map` over one of these getters makes none. The version of
onnx-ir is pinned, and the tests compare each of these with its public counterpart.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any

import onnx_ir as ir

_Holder = ir.Node | ir.Value
# onnx-ir does not export these two classes.
_SAMPLE: Any = ir.Node("", "Identity", [ir.Value()])
_Usage: Any = type(*_SAMPLE.inputs[0].uses())
_Attributes: Any = type(_SAMPLE.attributes)

name: Callable[[_Holder], Any] = attrgetter("_name")
marks: Callable[[_Holder], dict[str, str] | None] = attrgetter("_metadata_props")
"""``metadata_props``, without making an empty one."""
notes: Callable[[_Holder], Mapping[str, Any] | None] = attrgetter("_metadata")
"""``meta``, without making an empty one."""
domain: Callable[[ir.Node], str] = attrgetter("_domain")
op_type: Callable[[ir.Node], str] = attrgetter("_op_type")
owner: Callable[[ir.Node], ir.Graph | None] = attrgetter("_graph")
inputs: Callable[[ir.Node], Sequence[ir.Value | None]] = attrgetter("_inputs")
outputs: Callable[[ir.Node], Sequence[ir.Value]] = attrgetter("_outputs")
attributes: Callable[[ir.Node], dict[str, ir.Attr]] = attrgetter("_attributes.data")
parts: Callable[
    [ir.Node],
    tuple[
        str,
        str,
        Sequence[ir.Value | None],
        Sequence[ir.Value],
        dict[str, ir.Attr],
        dict[str, str] | None,
    ],
] = attrgetter("_domain", "_op_type", "_inputs", "_outputs", "_attributes.data", "_metadata_props")
"""The domain, the operator, the inputs, the outputs, the attributes and the `marks`."""
producer: Callable[[ir.Value], ir.Node | None] = attrgetter("_producer")
uses: Callable[[ir.Value], Collection[Any]] = attrgetter("_uses")
"""``uses()`` without the copy, so it changes with the graph."""
type_of: Callable[[ir.Value], Any] = attrgetter("_type")
kind: Callable[[ir.Attr], ir.AttributeType] = attrgetter("_type")
kind_and_value: Callable[[ir.Attr], tuple[ir.AttributeType, Any]] = attrgetter("_type", "_value")


def nodes(graph: ir.Graph) -> list[ir.Node]:
    """Return ``list(graph)``."""
    if type(graph) is not ir.Graph:
        return list(graph)
    box: Any = graph._nodes._root
    return [(box := box.next).value for _ in range(len(graph))]


def set_input(node: ir.Node, index: int, value: ir.Value | None) -> None:
    """Replace one input: in constant time, if the node is thawed."""
    if node.device_configurations:
        node.replace_input_with(index, value)
        return
    held = node._inputs
    old = held[index]
    if isinstance(held, list):
        held[index] = value
    else:
        node._inputs = (*held[:index], value, *held[index + 1 :])
    if old is not None:
        del old._uses[node, index]  # type: ignore[arg-type]
    if value is not None:
        value._uses[tuple.__new__(_Usage, (node, index))] = None


def thaw(node: ir.Node) -> None:
    """Let the node hold its inputs in a list, where onnx-ir builds a tuple for each change."""
    node._inputs = list(node._inputs)  # type: ignore[assignment]


def freeze(node: ir.Node) -> None:
    """Undo `thaw`."""
    node._inputs = tuple(node._inputs)


def clear_inputs(node: ir.Node) -> None:
    """Make each input None."""
    if node.device_configurations:
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
        return
    for index, value in enumerate(node._inputs):
        if value is not None:
            del value._uses[node, index]  # type: ignore[arg-type]
    node._inputs = (None,) * len(node._inputs)


def new_node(
    operator: ir.OperatorIdentifier,
    name: str,
    inputs: tuple[ir.Value | None, ...],
    outputs: tuple[ir.Value, ...],
    attributes: dict[str, ir.Attr],
) -> ir.Node:
    """Make a node in a third of the time, unchecked. The outputs must have no producer."""
    node = object.__new__(ir.Node)
    space, node._op_type, node._overload = operator
    node._domain = "" if space == "ai.onnx" else space
    node._name, node._inputs, node._outputs = name, inputs, outputs
    node._version = node._metadata = node._metadata_props = node._graph = node.doc_string = None
    node.device_configurations = ()
    held = node._attributes = object.__new__(_Attributes)
    held._owner, held.data = node, attributes
    for index, result in enumerate(outputs):
        result._producer, result._index = node, index
    for index, value in enumerate(inputs):
        if value is not None:
            value._uses[tuple.__new__(_Usage, (node, index))] = None
    return node


def new_attribute(name: str, kind: ir.AttributeType, value: Any) -> ir.Attr:
    """Make an attribute of a value that is already as onnx-ir holds it."""
    made = object.__new__(ir.Attr)
    made._name, made._type, made._value = name, kind, value
    made._ref_attr_name = made.doc_string = made._metadata = None
    return made


def frozen_copy(shape: ir.Shape) -> ir.Shape:
    """Copy a frozen shape, whose denotations can still be set, without checking each size again."""
    made = object.__new__(ir.Shape)
    made._dims, made._denotations, made._frozen = shape._dims, shape._denotations[:], True
    return made
