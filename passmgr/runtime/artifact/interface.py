"""A model's interface as a model: its inputs, defaults and outputs around one opaque node."""

import onnx_ir as ir

from passmgr.ir.reference.feeds import model_inputs, note_uses
from passmgr.ir.structure import constant

_DOMAIN = "passmgr"
_HEADER = ("producer_name", "domain", "model_version", "doc_string")


def interface_of(model: ir.Model) -> ir.Model:
    """Return a model with this one's inputs, defaults, outputs and metadata, but no nodes."""
    twins: dict[ir.Value, ir.Value] = {}
    inputs = model_inputs(model)
    given_by_caller = set(inputs)
    for value in dict.fromkeys([*inputs, *model.graph.outputs]):
        tensor = value.const_value if value.is_graph_input() else constant(value, model)
        twin = ir.Value(name=value.name, type=value.type, shape=value.shape, const_value=tensor)
        # A constant output may be declared with a stale shape, which ONNX Runtime lets pass.
        if tensor is not None and (twin.type is None or value not in given_by_caller):
            twin.type, twin.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        twins[value] = twin
    note_uses(model, twins)
    given = [twins[value] for value in inputs]
    computed = [t for v, t in twins.items() if t.const_value is None and not v.is_graph_input()]
    graph = ir.Graph(
        given,
        [twins[value] for value in model.graph.outputs],
        nodes=[ir.Node(_DOMAIN, "Partitions", given, outputs=computed)] if computed else [],
        initializers=[twin for twin in twins.values() if twin.const_value is not None],
        opset_imports={**model.opset_imports, _DOMAIN: 1},
        name=model.graph.name or "interface",
        doc_string=model.graph.doc_string,
    )
    metadata = {k: text for k, text in model.metadata_props.items() if not k.startswith("passmgr.")}
    header = {name: getattr(model, name) for name in _HEADER}
    return ir.Model(graph, ir_version=max(model.ir_version, 4), metadata_props=metadata, **header)
