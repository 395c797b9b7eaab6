"""A plan in figures: the work of each engine, the fallbacks and the costliest boundaries."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from passmgr.compiler.plan.bound_plan import BoundPartition, BoundPlan
from passmgr.ir.analysis.work import value_bytes
from passmgr.ir.reference.feeds import describe
from passmgr.ir.structure import constant, is_static, op_name
from passmgr.protocols.target import Target
from passmgr.report.layers import layers
from passmgr.report.proof import proof
from passmgr.report.rewrites import legalized, share
from passmgr.runtime.artifact import notes
from passmgr.runtime.artifact.decoder import Decoder

BOUNDARIES_SHOWN = 10


def summary(plan: BoundPlan) -> dict[str, Any]:
    """Return the plan's figures as JSON data. Work, bytes and seconds are estimates."""
    transfers, proofs = plan.transfers(), proof(plan)
    crossing = {value for part in plan.partitions for value in part.outputs if plan.readers(value)}
    costliest = sorted(transfers, key=lambda value: (-transfers[value], -value_bytes(value)))
    return {
        **_step(plan.placement.candidates.model),
        "nodes": len(plan.partition_of),
        "partitions": len(plan.partitions),
        "lower_bound": max(plan.lower_bound, sum(found["at_least"] for found in proofs)),
        "proof": proofs,
        "layers": layers(plan),
        "estimated_seconds": plan.estimated_seconds,
        "transfer_seconds": sum(transfers.values()),
        "shapes_guessed": not all(map(is_static, plan.placement.candidates.model.graph.inputs)),
        "engines": [_engine(plan, name) for name in plan.placement.targets],
        "legalized": legalized(notes.legalizing_of(plan.placement.candidates.model)),
        "fallbacks": _fallbacks(plan),
        "boundaries": [
            _boundary(plan, value, transfers[value])
            for value in [value for value in costliest if value in crossing][:BOUNDARIES_SHOWN]
        ],
    }


def _step(model: ir.Model) -> dict[str, Any]:
    """Say which step of a language model was planned, if it is one with a fixed cache."""
    if not (decoder := notes.find(model, Decoder)):
        return {}
    axes = decoder.token_inputs
    tokens = next(v.shape[axes[v.name]] for v in model.graph.inputs if v.name in axes and v.shape)
    return {"step": {"tokens": tokens, "max_context": decoder.context}}


def _engine(plan: BoundPlan, name: str) -> dict[str, Any]:
    model, target = plan.placement.candidates.model, plan.placement.targets[name]
    parts = [part for part in plan.partitions if part.engine == name]
    computing = [part for part in parts if not part.opened]
    works = [plan.placement.candidates.work(node) for part in computing for node in part.nodes]
    weights = {v for part in computing for v in part.needs if constant(v, model) is not None}
    counts = sum(len(part.nodes) for part in parts), len(parts)
    sizes = sum(work.bytes for work in works), sum(map(value_bytes, weights))
    return engine_row(target, *counts, plan.flops, *sizes, sum(map(plan.seconds, parts)))


def engine_row(
    target: Target,
    nodes: int,
    partitions: int,
    flops: Mapping[str, float],
    traffic: float,
    weight_bytes: int,
    seconds: float,
) -> dict[str, Any]:
    """Return one engine's figures. `flops` has those of all engines."""
    return {
        "name": target.name,
        "simulated": target.simulated,
        "has_costs": target.is_host or target.costs is not None,
        "nodes": nodes,
        "partitions": partitions,
        "flops": flops[target.name],
        "compute_share": share(flops, target.name),
        "bytes": int(traffic),
        "weight_bytes": weight_bytes,
        "estimated_seconds": seconds,
    }


def _fallbacks(plan: BoundPlan) -> list[dict[str, Any]]:
    left = notes.legalizing_of(plan.placement.candidates.model).unrewritten
    why = {(group.engine, name): group.why for group in left for name in group.nodes}
    return [
        {
            "engine": engine,
            "reason": reason,
            "ops": dict(Counter(map(op_name, nodes))),
            "nodes": [node.name for node in nodes],
            "not_rewritten": next(
                filter(None, (why.get((engine, n.name or "")) for n in nodes)), None
            ),
        }
        for engine, reason, nodes in plan.placement.fallbacks
    ]


def _boundary(plan: BoundPlan, value: ir.Value, seconds: float) -> dict[str, Any]:
    def side(node: ir.Node, part: BoundPartition) -> dict[str, Any]:
        return {"node": node.name, "engine": part.engine, "partition": part.rank}

    source = plan.source(value)
    assert source is not None
    readers = plan.readers(value)
    elsewhere = [port for port in readers if port.partition.engine != source.partition.engine]
    to = [side(port.node, port.partition) for port in elsewhere or readers]
    return value_row(value.name, value, seconds, side(source.node, source.partition), to)


def value_row(
    name: str | None, like: ir.Value, seconds: float, source: object, to: object
) -> dict[str, Any]:
    """Return the figures of a value that crosses a boundary, given one of its type."""
    return {
        "value": name,
        "type": describe(like) if like.type else "unknown",
        "bytes": value_bytes(like),
        "estimated_seconds": seconds,
        "from": source,
        "to": to,
    }
