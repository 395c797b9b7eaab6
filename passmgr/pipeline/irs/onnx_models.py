"""The adapter of `onnx_ir.Model`, with a check that is cheap enough to follow every pass."""

import onnx_ir as ir

from passmgr.ir.copying import copy_model, replace_contents
from passmgr.ir.fingerprint import fingerprint
from passmgr.ir.structure import bodies
from passmgr.pipeline.irs import IrAdapter, register_ir
from passmgr.pipeline.irs.onnx_text import model_lines


class OnnxModels(IrAdapter[ir.Model]):
    def copy(self, unit: ir.Model) -> ir.Model:
        return copy_model(unit)

    def lines(self, unit: ir.Model) -> list[str]:
        return model_lines(unit)

    def fault(self, unit: ir.Model) -> str | None:
        return structure_fault(unit)

    def restore(self, unit: ir.Model, saved: ir.Model) -> None:
        replace_contents(unit, saved)

    def fingerprint(self, unit: ir.Model) -> object:
        return fingerprint(unit)


register_ir(ir.Model, OnnxModels())


def structure_fault(model: ir.Model) -> str | None:
    """Say what is wrong with the wiring of the model, if anything. O(V + E), and reads no weight.

    Operators and types are not checked against their schemas.
    """
    return _graph_fault(model.graph, {None}, {"", *model.opset_imports})


def _graph_fault(graph: ir.Graph, visible: set[ir.Value | None], domains: set[str]) -> str | None:
    """Check one graph. `visible` holds the outer values, and is left as it was if all is well."""
    for name, value in graph.initializers.items():
        if value.const_value is None:
            return f"initializer {name!r} has no tensor"
    own = [*graph.inputs, *graph.initializers.values()]
    visible.update(own)
    for node in graph:
        if not visible.issuperset(node.inputs):
            missing = next(value for value in node.inputs if value not in visible)
            assert missing is not None
            return f"node {node.name!r} reads {missing.name!r}, {_why_unseen(missing, graph)}"
        if node.domain not in domains:
            return f"node {node.name!r} is of the domain {node.domain!r}, which is not imported"
        for body in bodies(node) if node.attributes.data else ():
            if fault := _graph_fault(body, visible, domains):
                return fault
        own += node.outputs
        visible.update(node.outputs)
    defined = set(own)
    for value in graph.outputs:
        if value not in defined:
            return f"graph {graph.name!r} returns {value.name!r}, {_why_unseen(value, graph)}"
    visible -= defined
    return None


def _why_unseen(value: ir.Value, graph: ir.Graph) -> str:
    producer = value.producer()
    if producer is None:
        return "which is no input, initializer or result of that graph"
    if producer.graph is None:
        return f"whose node {producer.name!r} is in no graph: it was removed, or never inserted"
    if producer.graph is graph:
        return f"which node {producer.name!r} makes only later: they are unsorted, or form a cycle"
    return f"which node {producer.name!r} makes later, or in another graph"
