"""A plan by names: in a manifest, or as a partitioned ONNX file."""

import functools
import itertools
import os
from collections.abc import Iterable
from typing import Any

import onnx_ir as ir

from passmgr.compiler.plan.bound_plan import BoundPartition, BoundPlan, Port
from passmgr.compiler.plan.colors import Color
from passmgr.ir import keys
from passmgr.ir.outline import IN_PLACE, outline
from passmgr.ir.reading import OpenModel
from passmgr.ir.structure import all_nodes, bodies, constant
from passmgr.ir.writing import write_file, write_model
from passmgr.protocols.target import Target
from passmgr.runtime.artifact.manifest import Manifest
from passmgr.runtime.artifact.records import CompiledPartition, EngineRecord, Fallback, Peer


def manifest_of(plan: BoundPlan, model: ir.Model, *, brief: bool = False) -> Manifest:
    """Describe the plan by names. A brief one has no boundaries, origins or estimates."""
    parents = {body: node.name for node in plan.placement.opened for body in bodies(node)}
    return Manifest(
        engines=[
            EngineRecord(name=name, loader=e.loader or name, simulated=e.simulated)
            for name, e in plan.placement.targets.items()
        ],
        partitions=[
            CompiledPartition(
                engine=part.engine,
                nodes=_names(part.nodes),
                rank=part.rank,
                graph=part.graph.name or "",
                parent=parents.get(part.graph),
                sub_engine=part.sub_engine,
                label=part.label,
                dynamic=part.dynamic,
                beside=part.beside,
                stage=part.stage,
                opened=part.opened,
                **({"inputs": [], "outputs": []} if brief else _details(plan, part, model)),
            )
            for part in plan.partitions
        ],
        lower_bound=plan.lower_bound,
        fallbacks=[
            Fallback(engine=engine, reason=reason, nodes=_names(nodes))
            for engine, reason, nodes in plan.placement.fallbacks
        ],
    )


def write_partitioned(
    plan: BoundPlan,
    model: ir.Model,
    path: str | os.PathLike[str],
    *,
    as_read: bool,
    external_weight: bool | None = None,
    unchanged: OpenModel | None = None,
) -> None:
    """Write the model with one local function for each partition.

    Args:
        unchanged: What the model was built from, if no pass changed it. Its bytes are then copied.
    """
    numbers = {node: number for number, node in enumerate(all_nodes(model.graph))}
    known: dict[tuple[tuple[str, str | int], ...], int] = {}

    def kind(part: BoundPartition) -> int:
        if part.opened and not all(map(_is_usual, part.needs)):
            return IN_PLACE
        own = call_attributes(part, plan.placement.targets[part.engine])
        return known.setdefault(tuple(own.items()), len(known))

    to_functions = functools.partial(
        outline,
        nodes=[numbers[node] for part in plan.partitions for node in part.nodes],
        ends=list(itertools.accumulate(len(part.nodes) for part in plan.partitions)),
        kinds=list(map(kind, plan.partitions)),
        attributes=list(map(dict, known)),
    )
    if unchanged and unchanged.is_whole and external_weight is None:
        write_file(unchanged.file, unchanged.shelf, path, to_functions)
    else:
        write_model(
            model, path, as_read=as_read, edit=to_functions, external_weight=external_weight
        )


def _names(named: Iterable[ir.Node | ir.Value]) -> list[str]:
    return [item.name or "" for item in named]


def _is_usual(value: ir.Value) -> bool:
    """ONNX Runtime lets a function pass only these types on to the calls in a body."""
    type_ = value.type.elem_type if isinstance(value.type, ir.SequenceType) else value.type
    return type_ is None or (type(type_) is ir.TensorType and type_.dtype <= ir.DataType.BFLOAT16)


def _details(plan: BoundPlan, part: BoundPartition, model: ir.Model) -> dict[str, Any]:
    return {
        "inputs": _names(value for value in part.needs if constant(value, model) is None),
        "outputs": _names(part.outputs),
        "sources": {v.name: _peer(port) for v in part.needs if (port := plan.source(v))},
        "readers": {v.name: list(map(_peer, plan.readers(v))) for v in part.outputs},
        "origins": {n.name: found for n in part.nodes if (found := keys.ORIGINS.get(n))},
        "estimated_seconds": plan.seconds(part),
    }


def _peer(port: Port) -> Peer:
    part = port.partition
    return Peer(node=port.node.name or "", port=port.port, engine=part.engine, partition=part.rank)


def call_attributes(part: BoundPartition | Color, target: Target) -> dict[str, str | int]:
    """Return the attributes of the node that calls a partition in a partitioned file."""
    given = {
        "engine": part.engine,
        "simulated": int(bool(target.simulated)),
        "sub_engine": part.sub_engine,
        "stream_label": part.label,
        "dynamic": int(part.dynamic),
        "beside": int(part.beside),
        "stage": part.stage,
    }
    return {name: value for name, value in given.items() if value and isinstance(value, str | int)}
