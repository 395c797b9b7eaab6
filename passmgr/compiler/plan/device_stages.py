"""Dealing a placed model to pipeline stages, one for each device."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from passmgr import graphs
from passmgr.compiler.plan.candidates import Candidates
from passmgr.compiler.plan.estimate import Estimator
from passmgr.compiler.plan.layers import Layers, is_capped
from passmgr.errors import PassmgrWarning, PlacementError, listing
from passmgr.ir import keys
from passmgr.ir.analysis.work import result_bytes, value_bytes
from passmgr.ir.structure import constant, inner_nodes, reads
from passmgr.options.fields import without_options
from passmgr.protocols.target import Target

# How much slower the slowest stage may get for ending between layers. That is worth most where
# partitions end there anyway, since those in the cache then stay as they are.
_SLOWER_IF_SPLIT, _SLOWER_IF_CAPPED, _SLOWER = 2.0, 1.25, 1.05


def stages_of(
    candidates: Candidates,
    engine_of: Mapping[ir.Node, str],
    groups: Sequence[Sequence[ir.Node]],
    layers: Layers | None,
    estimator: Estimator,
) -> dict[ir.Node, int]:
    """Cut the main graph into stages, between its layers if that costs little."""
    graph = candidates.model.graph
    nodes, slower = candidates.dags[graph].nodes, _SLOWER
    if layers and candidates.options.split_layers:
        nodes, slower = list(layers.block_of), _SLOWER_IF_SPLIT
    elif layers and is_capped(candidates, graph, engine_of):
        nodes, slower = list(layers.block_of), _SLOWER_IF_CAPPED
    stage_of, slowest = _deal(candidates, engine_of, nodes, groups, estimator)
    if layers:
        with suppress(PlacementError):  # too few layers, or memory or levels part one
            whole, time = _deal(
                candidates, engine_of, list(layers.block_of), layers.blocks, estimator
            )
            if time <= slower * slowest:
                return whole
    return stage_of


def device_owner(targets: Mapping[str, Target], engine: str) -> str | None:
    """Return the engine on whose devices this one's partitions run, or None for the host."""
    own = targets[engine]
    other = targets[own.attaches_to or engine]
    # Another engine's streams can run only what that engine's device can load.
    theirs, ours = (without_options(each.loader or each.name) for each in (other, own))
    owner = other if theirs == ours else own
    return owner.name if owner.device_spec else None


def warn_of_missing_devices(candidates: Candidates, engine_of: Mapping[ir.Node, str]) -> None:
    """Warn of stages and of a `device_memory` for engines that have no devices to honour them."""
    options, used = candidates.options, set(engine_of.values())
    targets = candidates.targets.values()
    accelerators = [t for t in targets if t.name in used and not t.is_host]
    for target in accelerators or [t for t in targets if t.name in used]:
        if device_owner(candidates.targets, target.name):
            continue
        lacks = f"{target.title} has no devices of its own"
        if options.pipeline_stages > 1:
            message = (
                f"pipeline_stages only cuts the model: {lacks}, so its stages all run in one "
                "place and share its memory. Drop the option, or use an engine with devices."
            )
            warnings.warn(message, PassmgrWarning, stacklevel=3)
        if options.device_memory and not target.is_host:
            weights = {
                value
                for node, engine in engine_of.items()
                if engine == target.name
                for value in node.inputs
                if value is not None and constant(value, candidates.model) is not None
            }
            message = (
                f"device_memory is not enforced: {lacks}, so passmgr does not plan its memory. "
                f"Its weights alone take {sum(map(value_bytes, weights)):,} bytes, and the "
                f"limit is {options.device_memory:,}."
            )
            warnings.warn(message, PassmgrWarning, stacklevel=3)


def _deal(
    candidates: Candidates,
    engine_of: Mapping[ir.Node, str],
    nodes: Sequence[ir.Node],
    groups: Sequence[Sequence[ir.Node]],
    estimator: Estimator,
) -> tuple[dict[ir.Node, int], float]:
    """Cut sorted nodes into stages, and time the slowest. Groups and control nodes stay whole."""
    count = candidates.options.pipeline_stages
    units, dag = _units(nodes, groups)
    if count > len(units):
        raise PlacementError(
            f"pipeline_stages is {count:,}, and the model has only {len(units):,} "
            "nodes or groups to deal out. Ask for fewer stages."
        )
    members = [[m for node in unit for m in (node, *inner_nodes(node))] for unit in units]
    on_device = {
        node for node, engine in engine_of.items() if not candidates.targets[engine].is_host
    }
    weights: dict[ir.Value, int] = {}
    weight_reads = [
        (weights.setdefault(value, len(weights)), number)
        for number, unit in enumerate(members)
        for node in unit
        if node in on_device
        for value in node.inputs
        if value is not None and constant(value, candidates.model) is not None
    ]
    limits = [
        spec.capacity
        for spec in (t.device_spec for t in candidates.targets.values())
        if spec and spec.capacity
    ]
    limit = candidates.options.device_memory or min(limits, default=None)
    # Tensors come and go, so only the busiest node's are set aside. The memory plan has the rest.
    working = max((_working_bytes(n, candidates.model) for n in on_device), default=0)
    try:
        cut = graphs.cut_stages(
            dag,
            count,
            time=[
                sum(estimator.compute(node, engine_of[node]) for node in unit if node in engine_of)
                for unit in members
            ],
            memory=np.zeros(len(units), int),
            sizes=[sum(map(result_bytes, unit)) for unit in units],
            capacity=limit and max(limit - working, 0),
            levels=[_level(unit, count) for unit in members],
            weight_sizes=[value_bytes(value) for value in weights],
            reader_weight=[weight for weight, _ in weight_reads],
            reader_node=[number for _, number in weight_reads],
        )
    except graphs.StageError as error:
        cause = error.describe(lambda number: repr(units[number][0].name))
        if limit and (total := sum(map(value_bytes, weights))) > limit - working:
            cause += (
                f" The weights take {total:,} bytes, and each device has room for "
                f"{max(limit - working, 0):,}; precision_mode_v2=fp16 halves float32 ones."
            )
        raise PlacementError(
            f"The model cannot be cut into {count:,} pipeline stages. {cause} The options are "
            f"pipeline_stages and device_memory, and the attribute is {keys.STAGE_LEVEL.name}."
        ) from None
    stages = zip(members, cut.stages.tolist(), strict=True)
    return {node: stage for unit, stage in stages for node in unit}, cut.slowest


def _units(
    nodes: Sequence[ir.Node], groups: Sequence[Sequence[ir.Node]]
) -> tuple[list[list[ir.Node]], graphs.Dag]:
    """Contract each group to one node, numbered by its first."""
    head_of = {node: group[0] for group in groups for node in group}
    units: dict[ir.Node, list[ir.Node]] = {}
    for node in nodes:
        units.setdefault(head_of.get(node, node), []).append(node)
    number_of = {node: number for number, unit in enumerate(units.values()) for node in unit}
    edges = [
        (number_of[source], number)
        for node, number in number_of.items()
        for value in reads(node)
        if (source := value.producer()) and number_of.get(source, number) != number
    ]
    try:
        return list(units.values()), graphs.Dag(
            len(units), *np.reshape(edges, (-1, 2)).T.astype(int)
        )
    except graphs.CycleError:  # some pattern has other nodes between its own
        return _units(nodes, _spans(nodes, head_of))


def _spans(nodes: Sequence[ir.Node], head_of: Mapping[ir.Node, ir.Node]) -> list[list[ir.Node]]:
    """Cut the sorted nodes wherever that parts no group."""
    ends = {head_of.get(node, node): position for position, node in enumerate(nodes)}
    spans: list[list[ir.Node]] = []
    end = -1
    for position, node in enumerate(nodes):
        if position > end:
            spans.append([])
        spans[-1].append(node)
        end = max(end, ends[head_of.get(node, node)])
    return spans


def _working_bytes(node: ir.Node, model: ir.Model) -> int:
    operands = (value for value in node.inputs if value and constant(value, model) is None)
    return result_bytes(node) + sum(map(value_bytes, operands))


def _level(unit: Sequence[ir.Node], count: int) -> int:
    levels = {node: level for node in unit if (level := keys.STAGE_LEVEL.get(node)) is not None}
    for node, level in levels.items():
        if level >= count:
            raise PlacementError(
                f"Node {node.name!r} has {keys.STAGE_LEVEL.name} {level}, but the {count} stages "
                "are numbered from 0. Raise pipeline_stages, or lower the level."
            )
    if len(set(levels.values())) > 1:
        raise PlacementError(
            f"Nodes {listing(node.name or '' for node in levels)} must share a device, as one "
            "group or one control node, but their stage levels differ. Make them agree."
        )
    return next(iter(levels.values()), -1)
