"""The passes that make a plan: placing and cutting until every engine accepts its partitions."""

from collections.abc import Mapping
from typing import Any, cast

import onnx_ir as ir

from passmgr.compiler.plan.bound_plan import BoundPartition, BoundPlan, standalone
from passmgr.compiler.plan.candidates import Candidates
from passmgr.compiler.plan.cut import cut, regroup
from passmgr.compiler.plan.early_sizes import with_sizes_on_host
from passmgr.compiler.plan.engine_passes import run_early_passes, run_engine_passes
from passmgr.compiler.plan.placement import Placement, Unbuildable, place, place_as_asked
from passmgr.errors import PipelineError, PlacementError
from passmgr.ir.analysis.declared_types import infer_types
from passmgr.ir.analysis.work import moves_data
from passmgr.ir.control import is_after
from passmgr.ir.names import repair_value_names
from passmgr.ir.refusal import Refusal
from passmgr.protocols.errors import blamed_on
from passmgr.protocols.passes import Context, Pass
from passmgr.protocols.plan import Plan
from passmgr.runtime.artifact import notes


class RequiredPass(Pass):
    """A pass that runs at every level, and cannot be switched off."""

    level = 0
    required = True


class EarlyPasses(Pass):
    """Run the passes that each engine brings, to fuse what it would refuse in pieces."""

    name = "early-passes"
    phase = "place"
    before = ("legalize", "place")
    level = 0
    _keeps_products = True

    def run(self, model: ir.Model, ctx: Context) -> bool:
        changed = False
        for target in (target for target in ctx.targets if target.early_passes):
            changed |= repair_value_names(model.graph) | infer_types(model)
            changed |= run_early_passes(model, target, ctx)
        return changed


class Place(RequiredPass):
    """Choose an engine for each node."""

    name = phase = "place"
    annotates = True

    def run(self, model: ir.Model, ctx: Context) -> bool:
        changed = repair_value_names(model.graph) | infer_types(model)
        ctx.publish(place_as_asked(Candidates(model, ctx.targets, ctx.options, ctx.support)))
        return changed


class Cut(RequiredPass):
    """Cut the placed graph into partitions that can run in order."""

    name = phase = "partition"

    def run(self, model: ir.Model, ctx: Context) -> bool:
        mode = "atomic" if ctx.options.partition_mode == "atomic" else "composite"
        plan = publish_plan(ctx, make_plan(ctx.product(Placement), mode))
        ctx.count("partitions", len(plan.partitions))
        return False


class EnginePasses(RequiredPass):
    """Run each engine's passes on its partitions, merge them back, and cut a second time."""

    name = phase = "engine-passes"

    def run(self, model: ir.Model, ctx: Context) -> bool:
        plan, mode = current_plan(ctx), ctx.options.partition_mode
        placement = run_engine_passes(plan, ctx)
        if placement is not None or mode != plan.mode:
            # The second cut has other launches, so cost and priority are compared afresh.
            before = ctx.product(Placement) if plan.placement.is_by_time else plan.placement
            publish_plan(ctx, make_plan(placement or before, mode))
        return placement is not None


def publish_plan(ctx: Context, plan: BoundPlan) -> BoundPlan:
    """Hand a plan to later passes, as plain data and with its nodes, and return it."""
    ctx.publish(plan.plan)
    ctx.publish(plan)
    return plan


def current_plan(ctx: Context) -> BoundPlan:
    """Return the latest plan. If a plugin has published one since ours, check and adopt that."""
    ours, either = ctx.product(BoundPlan), cast(Any, Plan | BoundPlan)
    latest: Plan | BoundPlan = ctx.product(either)
    if isinstance(latest, BoundPlan):
        return latest
    plan = regroup(ours, latest)
    for node, reason in refused_afterwards(plan, set()).items():
        raise PipelineError(
            f"A pass published a Plan in which {plan.placement.engine_of[node]} cannot have node "
            f"{node.name!r}: {reason}."
        )
    return publish_plan(ctx, plan)


_ONLY_MOVES = "its partition would only move data between two of the host's"
_Accepted = set[tuple[str, frozenset[ir.Node]]]


def make_plan(placement: Placement, mode: str) -> BoundPlan:
    """Cut the placed model. One placed by cost is never estimated slower than by priority."""
    if not placement.is_by_time:
        return _settle(placement, mode)
    plans, failures = [], []
    for start in (place(placement.candidates, placement.refused), placement):
        try:
            plans.append(_settle(start, mode))
        except PlacementError as error:  # a limit may leave a node without an engine in just one
            failures.append(error)
    if not plans:
        raise failures[0]
    return min(plans, key=lambda candidate: candidate.estimated_seconds)


def replan(
    plan: BoundPlan, refused: Mapping[ir.Node, Refusal], candidates: Candidates | None = None
) -> BoundPlan:
    """Take each of the nodes from its engine, for its reason, and cut again.

    Args:
        candidates: For the model as it is now, if it has been rewritten.

    Raises:
        PlacementError: A node has no engine left.
    """
    return make_plan(plan.placement.without(refused, candidates), plan.mode)


def _settle(placement: Placement, mode: str) -> BoundPlan:
    """Each round takes an engine from some node for good, so this ends."""
    candidates = placement.candidates
    if mode == "second" and any(
        candidates.least_nodes(engine) > 1 for engine in candidates.targets
    ):
        placement = _settle(placement, "composite").placement
    report = notes.find(candidates.model, notes.LegalizeReport)
    if report and report.sizes and candidates.host in candidates.targets:
        placement = with_sizes_on_host(placement)
    accepted: _Accepted = set()
    while True:
        try:
            plan = cut(placement, mode)
        except Unbuildable as pattern:
            placement = placement.without(pattern.reasons)
            continue
        if not (refused := refused_afterwards(plan, accepted)):
            return plan
        placement = placement.without(refused)


def refused_afterwards(plan: BoundPlan, accepted: _Accepted) -> dict[ir.Node, Refusal]:
    """Return the nodes of the partitions that are too small or idle, or that engines veto.

    Args:
        accepted: The partitions that no engine need be shown again. It is added to.
    """
    refused: dict[ir.Node, Refusal] = {}
    legalizes = is_legalized(plan.placement.candidates)
    for part in plan.partitions:
        if part.opened:
            continue
        is_idle = legalizes and _only_moves_data(plan, part)
        reason = _ONLY_MOVES if is_idle else _too_small(plan, part) or _veto(plan, part, accepted)
        if reason:
            refused |= {node: Refusal(reason) for node in part.nodes if not is_after(node)}
    return refused


def is_legalized(candidates: Candidates) -> bool:
    """Tell whether the pass ``legalize`` has run on the model."""
    return candidates.options.legalize and bool(notes.find(candidates.model, notes.LegalizeReport))


def _only_moves_data(plan: BoundPlan, part: BoundPartition) -> bool:
    """Tell whether a device's partition computes nothing, between two of the host's."""
    candidates = plan.placement.candidates
    host, nodes = candidates.host, part.nodes
    if part.engine == host or plan.mode == "second" or not all(map(moves_data, nodes)):
        return False
    before = {port.partition.engine for port in map(plan.source, part.needs) if port}
    after = {port.partition.engine for value in part.outputs for port in plan.readers(value)}
    is_between = before == after == {host}
    return is_between and not any(candidates.refusal(node, host) for node in nodes)


def _too_small(plan: BoundPlan, part: BoundPartition) -> str | None:
    candidates = plan.placement.candidates
    least = candidates.least_nodes(part.engine)
    # What the user put on an engine stays there, and neither fusing nor streams move a node.
    if (
        len(part.nodes) >= least
        or plan.mode == "second"
        or any(map(candidates.is_constrained, part.nodes))
        or not candidates.rewritten.isdisjoint(part.nodes)
    ):
        return None
    return f"its partition would have fewer than {least} nodes"


def _veto(plan: BoundPlan, part: BoundPartition, accepted: _Accepted) -> str | None:
    candidates = plan.placement.candidates
    veto = candidates.targets[part.engine].veto
    if veto is None or (key := (part.engine, frozenset(part.nodes))) in accepted:
        return None
    with blamed_on(f"The engine {part.engine!r} failed to judge partition {part.rank}"):
        reason = veto(standalone(candidates.model, part))
    if not reason:
        accepted.add(key)
    return f"it vetoed the partition: {reason}" if reason else None
