"""Telling whether a model changed, without saving it."""

from typing import Any

import onnx_ir as ir

from passmgr.ir.copying import MODEL_FIELDS
from passmgr.ir.structure import graphs_and_nodes
from passmgr.ir.writing import collector_paused

_BODY_TYPES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


@collector_paused()
def fingerprint(model: ir.Model) -> list[Any]:
    """Return a list that is equal for two states of a model only if they would save the same.

    Tensors are compared by identity and never read, so the cost does not grow with the weights.
    """
    marks: list[Any] = [getattr(model, name) for name in MODEL_FIELDS]
    marks += [*model.metadata_props.items(), *model.functions]
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        graphs, nodes = graphs_and_nodes(root)
        for graph in graphs:
            marks += (graph.name, graph.doc_string, len(graph), *graph.metadata_props.items())
            marks += graph.opset_imports.items()
            for values in (graph.inputs, graph.outputs, graph.initializers.values()):
                marks.append(len(values))
                for value in values:
                    _mark_value(value, marks)
            marks += [_Same(value.const_value) for value in graph.initializers.values()]
        for node in nodes:
            marks += (node.name, node.domain, node.op_type, node.overload, node.doc_string)
            marks += [value and value.name for value in node.inputs]
            marks += node.metadata_props.items()
            for attribute in node.attributes.data.values():
                marks += (attribute.name, _attribute_mark(attribute))
            for value in node.outputs:
                _mark_value(value, marks)
    return marks


def _mark_value(value: ir.Value, marks: list[Any]) -> None:
    shape = value.shape
    marks += (value.name, type(value.type), value.dtype, value.doc_string)
    marks.append(None if shape is None else shape.dims)
    marks += value.metadata_props.items()


def _attribute_mark(attribute: ir.Attr) -> Any:
    if attribute.is_ref() or attribute.type in _BODY_TYPES:
        return attribute.ref_attr_name
    if attribute.type is ir.AttributeType.TENSOR:
        return _Same(attribute.value)
    if attribute.type is ir.AttributeType.TENSORS:
        return [_Same(tensor) for tensor in attribute.value]
    return repr(attribute.value)  # Tells -0.0 from 0.0, and finds NaN equal to itself.


class _Same:
    """Equal to the holder of the same tensor, or of a small one with the same contents."""

    __slots__ = ("tensor",)
    _SMALL_BYTES = 1024

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Same):
            return False
        ours, theirs = self.tensor, other.tensor
        if ours is theirs or ours is None or theirs is None:
            return ours is theirs
        alike = ours.dtype == theirs.dtype != ir.DataType.STRING and ours.shape == theirs.shape
        return bool(
            alike and ours.nbytes <= self._SMALL_BYTES and ours.tobytes() == theirs.tobytes()
        )
