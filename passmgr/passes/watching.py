"""Marking the values that must leave their partitions, to be watched or dumped."""

from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np
import onnx_ir as ir

from passmgr import Context, Pass
from passmgr.errors import OptionError, suggest
from passmgr.ir import keys
from passmgr.ir.provenance import origins
from passmgr.options import Options
from passmgr.sdk.graph import all_nodes, bodies, constant, is_constant_node, op_name, results
from passmgr.sdk.rewriting import Namer, is_watched, make_value_names_unique, watch
from passmgr.sdk.running import layer_names, notes, wants_dumps
from passmgr.sdk.shapes import shapes
from passmgr.sdk.weights import blocks

_MAKERS = "passmgr.makers"
"""In a model's ``meta``: the node that made each value before optimising, both by name."""


class Watch(Pass):
    """Mark the values named by the options `watch` and `dump_layer`, so that passes keep them."""

    name = "watch"
    phase = "prepare"
    level = 0

    def run(self, model: ir.Model, ctx: Context) -> bool:
        nodes = _computing(model)
        values = [value for node in nodes for value in results(node)]
        names = {value.name or "" for value in values}
        for name in ctx.options.watch:
            if name not in names:
                raise OptionError(f"watch: {_why_no_value(name, nodes, names)}")
        if wants_dumps(ctx.options):
            model.meta[_MAKERS] = {v.name: node.name for node in nodes for v in results(node)}
        wanted = set(ctx.options.watch)
        marked = [value for value in values if value.name in wanted]
        marked = [_launched(value) for value in marked]
        for node in _layers(nodes, ctx.options):
            marked += [*results(node), *filter(None, node.inputs)]
        return _mark(marked)


class MarkDumps(Pass):
    """Have the nodes that are dumped, or checked for overflow, hand out their operands."""

    name = "mark-dumps"
    phase = "place"
    before = ("place",)
    after = ("precision",)
    level = 0
    preserves = (shapes,)

    def run(self, model: ir.Model, ctx: Context) -> bool:
        renamed = make_value_names_unique(model.graph)
        nodes = _computing(model)
        labels = _labels(nodes, model.meta.get(_MAKERS, {}))
        layers = set(_layer_names(ctx.options, {n for node in nodes for n in origins(node)}))
        complete = not layers or ctx.options.enable_dump_debug
        if not complete:
            nodes = [node for node in nodes if not layers.isdisjoint(origins(node))]
        worst: dict[ir.Value, int] = {}
        table = {
            node.name or "": notes.DumpedNode(
                label=labels[node],
                op=op_name(node),
                origins=origins(node),
                inputs=[v.name or "" if v and not _is_fixed(v, model) else "" for v in node.inputs],
                outputs=[value.name or "" for value in node.outputs],
                constants=_worst_constant(node, model, worst),
            )
            for node in nodes
        }
        notes.leave(model, notes.DumpTable(nodes=table, complete=complete))
        operands = [v for node in nodes for v in (*results(node), *filter(None, node.inputs))]
        return _mark(operands) or renamed


def _computing(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model.graph) if not is_constant_node(node)]


def _is_fixed(value: ir.Value, model: ir.Model) -> bool:
    return constant(value, model) is not None


def _mark(values: Collection[ir.Value]) -> bool:
    fresh = [
        value
        for value in values
        if (node := value.producer()) is not None and not is_constant_node(node)
        if not is_watched(value)
    ]
    for value in fresh:
        watch(value)
    return bool(fresh)


def _launched(value: ir.Value) -> ir.Value:
    """Hand the result of an If, Loop or Scan, which no launch makes, to an ``Identity``."""
    owner = value.producer()
    if owner is None or owner.graph is None or not bodies(owner):
        return value
    twin = ir.Value(name=value.name, type=value.type, shape=value.shape)
    value.replace_all_uses_with(twin, replace_graph_outputs=True)
    value.name = f"{value.name} (before it is watched)"
    identity = ir.node("Identity", [value], outputs=[twin], name=f"{owner.name}/Identity")
    keys.CANNOT_BE_DELETED.set(identity, True)
    owner.graph.insert_after(owner, identity)
    return twin


def _why_no_value(name: str, nodes: Collection[ir.Node], names: Collection[str]) -> str:
    for node in nodes:
        if node.name == name:
            return f"{name!r} is a node. Name its result, {node.outputs[0].name!r}."
        if any(value is not None and value.name == name for value in node.inputs):
            return f"{name!r} is an input or a constant. Name the result of a node."
    return f"no node of the model makes a value {name!r}.{suggest(name, names)}"


def _layer_names(options: Options, known: Collection[str]) -> list[str]:
    return layer_names(options.dump_layer, known) if options.enable_dump else []


def _layers(nodes: Collection[ir.Node], options: Options) -> list[ir.Node]:
    known = {name for node in nodes for name in origins(node)}
    names = set(_layer_names(options, known))
    for name in sorted(names - known):
        raise OptionError(f"dump_layer: the model has no node {name!r}.{suggest(name, known)}")
    return [node for node in nodes if not names.isdisjoint(origins(node))]


def _labels(nodes: Collection[ir.Node], makers: Mapping[str | None, str]) -> dict[ir.Node, str]:
    """Name each node for the original whose result it computes. An added cast keeps its name."""
    originals = set(makers.values())

    def is_added_cast(node: ir.Node) -> bool:
        return node.op_type == "Cast" and node.name not in originals

    def label(node: ir.Node) -> str:
        result = node.outputs[0]
        # Where a model's output was lowered, the cast after it bears the output's name.
        names = [result.name, *(n.outputs[0].name for n in result.consumers() if is_added_cast(n))]
        found = (makers[name] for name in names if makers.get(name) in origins(node))
        return node.name or "" if is_added_cast(node) else next(found, node.name or "")

    namer = Namer()
    return {node: namer.fresh(label(node)) for node in nodes}


def _worst_constant(
    node: ir.Node, model: ir.Model, known: dict[ir.Value, int]
) -> Literal["finite", "infinity", "NaN"]:
    def rank(tensor: ir.TensorProtocol | None) -> int:
        if tensor is None or not tensor.dtype.is_floating_point():
            return 0
        found = (2 if np.isnan(b).any() else 1 for b in blocks(tensor) if not np.isfinite(b).all())
        return max(found, default=0)

    for value in filter(None, node.inputs):
        if value not in known:
            known[value] = rank(constant(value, model))
    ranks = [known[value] for value in node.inputs if value is not None]
    if node.op_type == "ConstantOfShape":
        ranks.append(rank(node.attributes.get_tensor("value")))
    return ("finite", "infinity", "NaN")[max(ranks, default=0)]
