"""Copying a model, or some of its nodes as a model of their own. Weights are shared, not copied."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from passmgr.ir import slots
from passmgr.ir.source_record import set_inferred, set_source, source_of
from passmgr.ir.structure import all_graphs, all_nodes, constant
from passmgr.ir.writing import collector_paused

MODEL_FIELDS = (
    "ir_version",
    "producer_name",
    "producer_version",
    "domain",
    "model_version",
    "doc_string",
    "device_configurations",
)
"""All that a model holds besides its graph, its functions and its metadata."""
_PROBE = "passmgr.probe"


def copy_model(model: ir.Model) -> ir.Model:
    """Return a copy that no change to the original reaches, nor the other way. O(V + E)."""
    with collector_paused():
        copier = Copier()
        twin = ir.Model(
            copier.graph(model.graph),
            functions=[copier.function(function) for function in model.functions.values()],
            metadata_props=dict(model.metadata_props),
            **{name: getattr(model, name) for name in MODEL_FIELDS},
        )
    twin.meta.update(model.meta)
    inferred = source_of(model).inferred
    set_inferred(twin, [copier.values[value] for value in inferred if value in copier.values])
    return twin


def replace_contents(model: ir.Model, other: ir.Model) -> None:
    """Give `model` the contents of `other`, which must not be used afterwards."""
    for name in ("graph", *MODEL_FIELDS):
        setattr(model, name, getattr(other, name))
    functions, metadata = dict(other.functions), dict(other.metadata_props)
    model.functions.clear()
    model.functions.update(functions)
    model.metadata_props.clear()
    model.metadata_props.update(metadata)
    source = source_of(model)
    model.meta.update(other.meta)
    if not source_of(model).was_read:  # a pass built `other` afresh, from the same file
        set_source(model, replace(source, inferred=source_of(model).inferred))


def extract(
    model: ir.Model,
    nodes: Sequence[ir.Node],
    needs: Iterable[ir.Value],
    outputs: Sequence[ir.Value],
    name: str,
) -> ir.Model:
    """Return a standalone model of `nodes`.

    Args:
        needs: All that the nodes read from elsewhere. Constants are bound, the rest are inputs.
    """
    copier = Copier()
    inputs, initializers = [], []
    for value in needs:
        twin = copier.value(value)
        twin.const_value = tensor = constant(value, model)
        if tensor is None:
            inputs.append(twin)
        else:
            twin.type, twin.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
            initializers.append(twin)
    with collector_paused():
        graph = ir.Graph(
            inputs,
            [copier.value(value) for value in outputs],
            nodes=[copier.node(node) for node in nodes],
            initializers=initializers,
            opset_imports=dict(model.opset_imports),
            name=name,
        )
    functions = _called(model, graph, copier)
    holders = [graph, *(function.graph for function in functions)]
    used = {"", *(node.domain for holder in holders for node in all_nodes(holder))}
    for domain in set(graph.opset_imports) - used:
        del graph.opset_imports[domain]
    if model.ir_version < 4:
        for body in list(all_graphs(graph))[1:]:
            listed = [value for value in body.inputs if value.is_initializer()]
            for value in listed:
                body.inputs.remove(value)
    ir_version = max(model.ir_version, 4)
    return ir.Model(graph, ir_version=ir_version, producer_name="passmgr", functions=functions)


def _called(model: ir.Model, graph: ir.Graph, copier: "Copier") -> list[ir.Function]:
    """Copy the local functions that the graph calls, at any depth."""
    found: dict[ir.OperatorIdentifier, ir.Function] = {}
    pending = [graph] if model.functions else []
    for holder in pending:
        for called in dict.fromkeys(node.op_identifier() for node in all_nodes(holder)):
            if called in model.functions and called not in found:
                found[called] = copier.function(model.functions[called])
                pending.append(found[called].graph)
    return list(found.values())


class Copier:
    """Makes a twin of each value, node and graph that it is given, wired as the originals are.

    Unlike onnx-ir's cloner, it takes unsorted graphs, and shares no type object.
    """

    def __init__(self) -> None:
        self.values: dict[ir.Value, ir.Value] = {}

    def value(self, value: ir.Value) -> ir.Value:
        twin = self.values.get(value)
        if twin is None:
            type_, shape = value.type, value.shape
            if type(type_) is ir.TensorType:
                type_ = ir.TensorType(type_.dtype, denotation=type_.denotation)
            elif type_ is not None:
                type_ = copy.deepcopy(type_)
            twin = self.values[value] = ir.Value(
                name=value.name,
                type=type_,
                shape=shape if shape is None or shape.frozen else shape.copy(),
                doc_string=value.doc_string,
                const_value=value.const_value,
            )
            _copy_notes(value, twin)
        return twin

    def node(self, node: ir.Node) -> ir.Node:
        domain, op_type, inputs, outputs, attributes, _ = slots.parts(node)
        inputs = [None if value is None else self.value(value) for value in inputs]
        if attributes:
            attributes = {name: self.attribute(each) for name, each in attributes.items()}
        twin = slots.new_node(
            (domain, op_type, node.overload),
            slots.name(node),
            tuple(inputs),
            tuple(map(self.value, outputs)),
            attributes or {},
        )
        twin.version, twin.doc_string = node.version, node.doc_string
        twin.device_configurations = node.device_configurations
        _copy_notes(node, twin)
        return twin

    def nodes(self, graph: ir.Graph) -> list[ir.Node]:
        return [self.node(node) for node in graph]

    def graph(self, graph: ir.Graph) -> ir.Graph:
        inputs = [self.value(value) for value in graph.inputs]
        initializers = [self.value(value) for value in graph.initializers.values()]
        nodes = self.nodes(graph)
        twin = ir.Graph(
            inputs,
            [self.value(value) for value in graph.outputs],
            nodes=nodes,
            initializers=initializers,
            doc_string=graph.doc_string,
            opset_imports=dict(graph.opset_imports),
            name=graph.name,
            metadata_props=dict(graph.metadata_props),
        )
        twin.meta.update(graph.meta)
        return twin

    def function(self, function: ir.Function) -> ir.Function:
        graph, attributes = self.graph(function.graph), list(function.attributes.values())
        return ir.Function(*function.identifier(), graph=graph, attributes=attributes)

    def attribute(self, attribute: ir.Attr) -> ir.Attr:
        if attribute.is_ref():
            return attribute
        if attribute.type is ir.AttributeType.GRAPH:
            return ir.AttrGraph(attribute.name, self.graph(attribute.value), attribute.doc_string)
        if attribute.type is ir.AttributeType.GRAPHS:
            graphs = [self.graph(graph) for graph in attribute.value]
            return ir.AttrGraphs(attribute.name, graphs, attribute.doc_string)
        return attribute


def _copy_notes(old: ir.Node | ir.Value, new: ir.Node | ir.Value) -> None:
    if marks := slots.marks(old):
        new.metadata_props.update(marks)
    if notes := slots.notes(old):
        new.meta.update(notes)


def probe_model(nodes: Sequence[ir.Node], opsets: Mapping[str, int]) -> ir.Model:
    """Return a model of loose nodes, whose operands become its inputs, weights and outputs."""
    sources = dict.fromkeys(value for node in nodes for value in node.inputs if value)
    omitted = [value for node in nodes for value in node.outputs if not value.name]
    graph = ir.Graph(
        [value for value in sources if value.const_value is None],
        [value for node in nodes for value in node.outputs if value.name],
        nodes=nodes,
        initializers=[value for value in sources if value.const_value is not None],
        opset_imports=dict(opsets),
        name="probe",
    )
    for value in omitted:
        value.name = ""
    return ir.Model(graph, ir_version=10, metadata_props={_PROBE: "1"})


def is_probe(model: ir.Model) -> bool:
    """Tell whether `probe_model` made it, so that nothing is known of who reads its outputs."""
    return _PROBE in model.metadata_props
