"""A partition in the form that ATC takes: an opset that it parses, no defaults, and plain names."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from passmgr import NodesRefused
from passmgr.engines.ascend import limits, operators
from passmgr.engines.ascend.record import GEAR_INPUT, OmPort
from passmgr.errors import EngineError, PipelineError
from passmgr.ir import keys
from passmgr.passes.convert_opset import ConvertOpset
from passmgr.pipeline import PassManager
from passmgr.sdk.graph import all_nodes
from passmgr.sdk.protos import graphs_of
from passmgr.sdk.rewriting import Namer, copy_model, defined_values
from passmgr.sdk.weights import with_dense_weights

_OPSETS = range(11, 19)
"""Older ones are parsed too, but there Upsample and Resize get the wrong coordinates."""
_NEWEST_IR = 8
"""The IR version of the newest of those opsets."""
_LONGEST_NODE_NAME, _LONGEST_VALUE_NAME = 80, 30
"""An output is called ``node:index:value``, and ACL shortens a name past 127 characters."""
_INT32_INDICES = ("ArgMin", "TopK")


@dataclass(frozen=True)
class Exported:
    """The ports and node names of the ONNX file that was written for ATC.

    Attributes:
        node_names: The model's own name for each node in the file.
        keep_dtype: The nodes, as the file names them, whose precision must stay.
    """

    inputs: list[OmPort]
    outputs: list[OmPort]
    node_names: dict[str, str]
    keep_dtype: list[str]

    def input_shape(self) -> str | None:
        """Return the value of ``--input_shape``, which only a model with unknown sizes needs."""
        if not any(-1 in (port.dims or ()) for port in self.inputs):
            return None
        return ";".join(f"{p.alias}:{','.join(map(str, p.dims or ()))}" for p in self.inputs)


def export(part: ir.Model, path: Path, soc: str) -> Exported:
    """Write the partition to `path`."""
    for value in part.graph.inputs:
        if value.shape is None:
            raise EngineError(f"ATC needs the rank of the input {value.name!r}, which is unknown.")
    converted = _in_a_parsed_opset(part, soc)
    _spell_out(converted)
    proto = with_dense_weights(converted, path)
    proto.ir_version = min(proto.ir_version, _NEWEST_IR)
    node_names, aliases = _rename(proto)
    path.write_bytes(proto.SerializeToString())

    def port(value: ir.Value) -> OmPort:
        name, shape = value.name or "", value.shape
        dims = None if shape is None else [max(d, -1) if isinstance(d, int) else -1 for d in shape]
        return OmPort(name=name, alias=aliases[name], dims=dims)

    kept = {node.name for node in all_nodes(converted.graph) if keys.KEEP_DTYPE.get(node)}
    return Exported(
        [port(value) for value in part.graph.inputs],
        [port(value) for value in part.graph.outputs],
        node_names,
        [plain for plain, name in node_names.items() if name in kept],
    )


def _in_a_parsed_opset(part: ir.Model, soc: str) -> ir.Model:
    """Return a copy in the nearest opset under which ATC parses all its operators."""
    table, own = operators.operators(soc), part.opset_imports.get("", 0)
    candidates = sorted(_OPSETS, key=lambda version: (abs(version - own), version))
    failures: list[EngineError] = []
    for version in candidates:
        converted = copy_model(part)
        if version != own:
            try:
                converted = PassManager([ConvertOpset(version)]).run(converted).model
            except PipelineError as error:
                failures.append(EngineError(f"ATC parses opsets 11 to 18. {error}"))
                continue
        refused = {}
        for node in all_nodes(converted.graph):
            row = table.get(node.op_type)
            if row and version not in row.opsets:
                refused[node.name or ""] = f"ATC does not parse {node.op_type} in opset {version}."
            elif version != own and (limit := limits.refusal(node, converted)):
                refused[node.name or ""] = f"In opset {version}, {limit}."
        if not refused:
            return converted
        failures.append(NodesRefused(refused))
    raise failures[0]


def _spell_out(model: ir.Model) -> None:
    """Write what ONNX lets a node leave unsaid, and ATC's parser would get wrong."""
    namer = Namer(value.name for value in defined_values(model.graph))
    for node in list(all_nodes(model.graph)):
        for name, default in _defaults(node, model.opset_imports.get("", 0)).items():
            if name not in node.attributes:
                node.attributes.add(ir.convenience.convert_attribute(name, default))
        if node.op_type == "ConstantOfShape" and (held := node.attributes.get_tensor("value")):
            # The plugin reads most types only as raw bytes.
            node.attributes.add(ir.AttrTensor("value", ir.Tensor(held.numpy(), held.dtype)))
        # Plugins count operands, and the parser wires an omitted result to each omitted input.
        node.resize_inputs(max((k + 1 for k, v in enumerate(node.inputs) if v), default=0))
        node.resize_outputs(max((k + 1 for k, v in enumerate(node.outputs) if v.name), default=1))
        for value in node.outputs:
            value.name = value.name or namer.fresh("unused")
        if node.op_type in _INT32_INDICES:
            _widen(node, node.outputs[-1], namer.fresh("indices"))
        if node.op_type == "Split" and "num_outputs" in node.attributes:
            _list_sizes(node, namer.fresh("sizes"))


def _defaults(node: ir.Node, opset: int) -> dict[str, Any]:
    x, weight, *_ = *node.inputs, None, None
    match node.op_type:
        case "Transpose" if x and x.shape:
            return {"perm": list(reversed(range(len(x.shape))))}
        case "Conv" | "ConvTranspose" if weight and weight.shape is not None:
            return {"kernel_shape": list(weight.shape[2:])}
        case "EyeLike" | "RandomNormalLike" | "RandomUniformLike" if x and x.dtype:
            return {"dtype": int(x.dtype)}
        case "ReduceLogSum" if opset < 13 and x and x.shape:
            return {"axes": list(range(len(x.shape)))}
        case "GridSample":
            return {"mode": "bilinear", "padding_mode": "zeros"}
    return {}


def _list_sizes(split: ir.Node, name: str) -> None:
    """For `num_outputs`, the plugin reads a shape that the parser has not inferred."""
    x, count = split.inputs[0], len(split.outputs)
    size = x.shape[split.attributes.get_int("axis", 0)] if x and x.shape else None
    if not isinstance(size, int):
        raise NodesRefused({split.name or "": "ATC needs the size of the axis that is split."})
    each = -(-size // count)
    sizes = [each] * (count - 1) + [size - each * (count - 1)]
    listed = ir.val(name, const_value=ir.tensor(sizes, ir.DataType.INT64, name))
    assert split.graph is not None
    split.graph.register_initializer(listed)
    del split.attributes["num_outputs"]
    split.resize_inputs(2)
    split.replace_input_with(1, listed)


def _widen(node: ir.Node, indices: ir.Value, name: str) -> None:
    """Cast the indices to the int64 that ONNX promises. The cast is blamed on the node."""
    assert node.graph is not None
    wide = ir.val(name, ir.DataType.INT64, indices.shape)
    indices.replace_all_uses_with(wide, replace_graph_outputs=True)
    wide.name, indices.name = indices.name, name
    indices.type = indices.shape = None
    cast = ir.node(
        "Cast", [indices], {"to": int(ir.DataType.INT64)}, outputs=[wide], name=node.name
    )
    node.graph.insert_after(node, cast)


def _rename(proto: onnx.ModelProto) -> tuple[dict[str, str], dict[str, str]]:
    """Give everything a plain name. Return the nodes' old names, and the values' new ones."""
    # GE makes nodes of inputs and weights too, so values and nodes share one set of names.
    namer = Namer([GEAR_INPUT])

    def plain(name: str, longest: int) -> str:
        return namer.fresh(re.sub(r"[^A-Za-z0-9_./-]", "_", name)[-longest:])

    graphs = list(graphs_of(proto.graph))
    node_names = {}
    for node in (node for graph in graphs for node in graph.node):
        original, node.name = node.name, plain(node.name or node.op_type, _LONGEST_NODE_NAME)
        node_names[node.name] = original
    aliases = {"": ""}

    def alias(name: str) -> str:
        if name not in aliases:
            aliases[name] = plain(name, _LONGEST_VALUE_NAME)
        return aliases[name]

    for graph in graphs:
        for info in (*graph.input, *graph.output, *graph.value_info):
            info.name = alias(info.name)
            del info.metadata_props[:]
        for tensor in graph.initializer:
            tensor.name = alias(tensor.name)
        for node in graph.node:
            node.input[:] = [alias(name) for name in node.input]
            node.output[:] = [alias(name) for name in node.output]
        del graph.quantization_annotation[:]
    return node_names, aliases
