"""An ONNX model as lines of text, without its weights."""

from collections.abc import Iterator

import onnx_ir as ir

from passmgr.ir import keys
from passmgr.ir.structure import op_name
from passmgr.wording import one_line

_MOST_ELEMENTS = 8
_MOST_CHARACTERS = 200


def model_lines(model: ir.Model) -> list[str]:
    """List the model. It need not be valid, and only the smallest tensors are read."""
    opsets = ", ".join(f"{name or 'ai.onnx'} {v}" for name, v in model.opset_imports.items())
    lines = [f"model ir_version {model.ir_version}, opsets {opsets}"]
    lines += _graph_lines(model.graph, f"graph {model.graph.name or ''}", "")
    for function in model.functions.values():
        lines += _graph_lines(function.graph, f"function {function.domain}::{function.name}", "")
    return list(map(one_line, lines))


def _graph_lines(graph: ir.Graph, title: str, indent: str) -> Iterator[str]:
    yield f"{indent}{title}({', '.join(map(_typed, graph.inputs))}){_marks(graph)} {{"
    for value in graph.initializers.values():
        yield f"{indent}  {_name(value)} = {_tensor(value.const_value)}"
    for node in graph:
        nested, plain = [], []
        for name, attribute in node.attributes.items():
            if attribute.is_ref():
                plain.append(f"{name}=@{attribute.ref_attr_name}")
            elif attribute.type is ir.AttributeType.GRAPH:
                nested.append((name, attribute.value))
            elif attribute.type is ir.AttributeType.GRAPHS:
                nested += [(name, body) for body in attribute.value]
            else:
                plain.append(f"{name}={_attribute(attribute)}")
        yield (
            f"{indent}  {', '.join(map(_typed, node.outputs))} = {op_name(node)}"
            + (f"<{', '.join(plain)}>" if plain else "")
            + f"({', '.join(map(_name, node.inputs))}){_marks(node)}  # {node.name}"
        )
        for name, body in nested:
            yield from _graph_lines(body, name, indent + "    ")
    yield f"{indent}  return {', '.join(map(_name, graph.outputs))}"
    yield f"{indent}}}"


def _name(value: ir.Value | None) -> str:
    return f"%{value.name}" if value is not None and value.name else "_"


def _typed(value: ir.Value) -> str:
    if value.type is None:
        return _name(value)
    return f"{_name(value)}: {str(value.type).lower()}{'' if value.shape is None else value.shape}"


def _marks(holder: ir.Node | ir.Graph) -> str:
    declared = keys.declared() if holder.metadata_props else {}
    shown = [
        f"{name}={text}"
        for name, text in holder.metadata_props.items()
        if name in declared and name != keys.ORIGINS.name
    ]
    return f" [{', '.join(shown)}]" if shown else ""


def _tensor(tensor: ir.TensorProtocol | None) -> str:
    if tensor is None:
        return "(no tensor)"
    small = tensor.size <= _MOST_ELEMENTS and not isinstance(tensor, ir.ExternalTensor)
    contents = ", ".join(map(str, tensor.numpy().flat)) if small else "..."
    return f"{tensor.dtype.name.lower()}{tensor.shape} {{{_short(contents)}}}"


def _attribute(attribute: ir.Attr) -> str:
    if attribute.type is ir.AttributeType.TENSOR:
        return _tensor(attribute.value)
    if attribute.type is ir.AttributeType.TENSORS:
        return _short(f"[{', '.join(map(_tensor, attribute.value))}]")
    value = attribute.value
    return _short(repr(list(value[:_MOST_CHARACTERS]) if isinstance(value, tuple) else value))


def _short(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."
