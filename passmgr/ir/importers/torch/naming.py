"""Giving an exported model the names of the module's own layers, arguments and dimensions."""

import ast
import re
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from passmgr.ir.names import Namer, defined_values
from passmgr.ir.structure import all_graphs, all_nodes

_SCOPES = "pkg.torch.onnx.name_scopes"


def layer_of(node: torch.fx.Node) -> str:
    """Return the innermost layer that made the node, as `named_modules` spells it."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return _plain(stack[-1][0]) if stack else ""


def _plain(path: str) -> str:
    """Dynamo spells ``blocks.0.fc`` as Python, such as ``L['self'].blocks[0]._modules['fc']``."""
    if path.startswith("_empty_nn_module_stack"):  # torch's mark on the nodes that it adds
        return ""
    if not re.search(r"\b[LG]\['", path):
        return path
    noise = ("L", "G", "self", "getattr", "_modules", "_orig_mod", "fn", "__self__")
    return ".".join(word for word in re.findall(r"\w+", path) if word not in noise)


def name_nodes(model: ir.Model) -> None:
    """Name each node ``layer/Operator``, and drop torch's notes, which hold whole stack traces."""
    namer = Namer()
    for node in all_nodes(model.graph):
        notes = node.metadata_props
        if _SCOPES in notes:
            layers = ast.literal_eval(notes[_SCOPES])[:-1]
            layer = _plain(layers[-1]) if layers else ""
            node.name = namer.fresh(f"{layer}/{node.op_type}".removeprefix("/"))
        for key in [key for key in notes if key == "namespace" or key.startswith("pkg.torch.")]:
            del notes[key]


def name_interface(model: ir.Model, program: ExportedProgram) -> None:
    """Name the inputs after forward's arguments, and the outputs after their keys or places."""
    graph, signature, spec = model.graph, program.graph_signature, program.call_spec
    inputs = [s.arg for s in signature.input_specs if s.kind == InputKind.USER_INPUT]
    outputs = [s.arg for s in signature.output_specs if s.kind == OutputKind.USER_OUTPUT]
    known = getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or ()
    wanted = {}
    for argument, (group, key, *rest) in zip(inputs, _paths(spec.in_spec), strict=True):
        if group == "1" or int(key) < len(known):  # the keywords are the second group
            wanted[argument.name] = "_".join([key if group == "1" else known[int(key)], *rest])
    namer = Namer()
    names = [namer.fresh(wanted.get(value.name) or value.name or "") for value in graph.inputs]

    results = zip(outputs, _paths(spec.out_spec), strict=True)
    paths = [path for result, path in results if not isinstance(result, ConstantArgument)]
    if len(paths) == len(graph.outputs):
        for number, path in enumerate(paths):
            has_key = path and not path[0].isdigit()
            names.append(namer.fresh("_".join(path if has_key else ["output", *path])))
            # A value may be returned twice, or be an input or a weight.
            value = graph.outputs[number]
            copy = ir.Value(type=value.type, shape=value.shape)
            graph.append(ir.node("Identity", [value], outputs=[copy], name=names[-1]))
            graph.outputs[number] = copy

    named = dict(zip([*graph.inputs, *graph.outputs], names, strict=False))
    others = [v for g in all_graphs(graph) for v in defined_values(g) if v not in named]
    namer.taken.update(value.name for value in others)
    for value in others:
        if value.name in names:
            value.name = namer.fresh(value.name)
    for value, name in named.items():
        value.name = name


def _paths(spec: Any) -> list[list[str]]:
    """Return the keys, fields and places that lead to each leaf of a nested structure."""
    if spec.is_leaf():
        return [[]]
    keys = getattr(spec.context, "_fields", spec.context)
    if not (isinstance(keys, list | tuple) and [*map(type, keys)] == [str] * spec.num_children):
        keys = map(str, range(spec.num_children))
    return [[key, *path] for n, key in enumerate(keys) for path in _paths(spec.child(n))]


def name_dimensions(model: ir.Model, program: ExportedProgram) -> None:
    """Call a dimension what its `torch.export.Dim` was called, where the program still knows."""
    names = {}
    for node in program.graph.find_nodes(op="placeholder"):
        for size in getattr(node.meta.get("val"), "shape", ()):
            if isinstance(size, torch.SymInt):
                known = size.node.shape_env
                for source in known.var_to_sources.get(size.node.expr, ()):
                    key = source.name() if callable(source.name) else source.name
                    if (name := known.source_name_to_debug_name.get(key, "")).isidentifier():
                        names[str(size)] = name

    def renamed(dim: int | ir.SymbolicDim) -> int | str | None:
        if isinstance(dim, int):
            return dim
        return dim.value and re.sub(r"\w+", lambda word: names.get(word[0], word[0]), dim.value)

    for graph in all_graphs(model.graph) if names else ():
        for value in defined_values(graph):
            if value.shape is not None:
                value.shape = ir.Shape([renamed(dim) for dim in value.shape])
