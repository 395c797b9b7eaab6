"""Running each engine's own passes on its partitions, and placing what they made."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx_ir as ir

from passmgr.compiler.plan.bound_plan import BoundPartition, BoundPlan, needs_of
from passmgr.compiler.plan.candidates import Candidates
from passmgr.compiler.plan.cut import cut
from passmgr.compiler.plan.local_functions import mark_known_calls
from passmgr.compiler.plan.merger import Merger
from passmgr.compiler.plan.placement import Placement, place
from passmgr.errors import PassmgrError, PipelineError, listing
from passmgr.ir import keys
from passmgr.ir.analysis.declared_types import infer_types
from passmgr.ir.copying import extract
from passmgr.ir.reference.ort_support import Kernels
from passmgr.ir.refusal import Refusal
from passmgr.ir.structure import all_graphs, all_nodes, bodies, op_name
from passmgr.pipeline import PassManager
from passmgr.protocols.engines import Verdict
from passmgr.protocols.errors import engine_failure
from passmgr.protocols.instruments import Instrument, PassRun
from passmgr.protocols.passes import Context
from passmgr.protocols.support import Support
from passmgr.protocols.target import Target

_CUT_FURTHER = ("max_partition_nodes", "min_partition_nodes", "split_layers", "pipeline_stages")
"""The options that would part nodes which the engine could yet get as one."""


def run_engine_passes(plan: BoundPlan, ctx: Context) -> Placement | None:
    """Optimise the partitions and merge them back. Return None if no pass changed anything."""
    candidates = plan.placement.candidates
    pipelines = {name: _pipeline(candidates, name) for name in candidates.targets}
    makers = _run_on_partitions(plan, pipelines, candidates.targets, ctx)
    return None if makers is None else _place_again(plan.placement, makers)


def run_early_passes(model: ir.Model, target: Target, ctx: Context) -> bool:
    """Run an engine's early passes on all that it may be given, and return whether that changed.

    They see the partitions that it would get if it took every node. So what is pinned elsewhere,
    forced onto the host or taken by an earlier engine is out of their reach.
    """
    at = ctx.targets.index(target)
    targets = [*ctx.targets[:at], *map(_willing, ctx.targets[at:])]
    options = ctx.options.replace(**dict.fromkeys(_CUT_FURTHER))
    plan = cut(place(Candidates(model, targets, options, Support())), "composite")
    before = {op_name(node) for node in all_nodes(model.graph)}
    pipelines = {name: PassManager() for name in plan.placement.targets}
    pipelines[target.name] = pipeline_of(target.early_passes)
    made = _run_on_partitions(plan, pipelines, {target.name: target}, ctx)
    new = [node for node in made or () if node.domain and op_name(node) not in before]
    kernels = Kernels(model)
    for node in (node for node in new if node.op_identifier() not in model.functions):
        if (lack := kernels.refusal(node)) and Refusal(lack).kind == "operator":
            raise PipelineError(
                f"The early passes of {target.name!r} made the {op_name(node)} node {node.name!r}, "
                "which no other engine could run if that one did not get it. Declare it as a "
                "passmgr.Operator with a reference, or give the model a function for it."
            )
    mark_known_calls(model, new, ctx)
    return made is not None


def _willing(target: Target) -> Target:
    """Return a target that pins know by the same names, and that takes all, without limits."""

    def support(model: ir.Model) -> dict[ir.Node, Verdict]:
        return dict.fromkeys(all_nodes(model.graph), Verdict.yes())

    kept = ("engine", "name", "is_host", "sub_engines", "aliases")
    return Target(support=support, **{name: getattr(target, name) for name in kept})


def _run_on_partitions(
    plan: BoundPlan,
    pipelines: Mapping[str, PassManager],
    targets: Mapping[str, Target],
    ctx: Context,
) -> dict[ir.Node, str] | None:
    """Return the engine of each node that was merged back, or None if none was."""
    candidates = plan.placement.candidates
    parts = [
        part
        for part in plan.partitions
        if pipelines[part.engine].steps and not part.opened and _may_merge(part)
    ]
    if not parts:
        return None
    merger = Merger(candidates.model)
    makers: dict[ir.Node, str] = {}
    for done, part in enumerate(parts, 1):
        needs = needs_of(part.nodes)  # merging an earlier partition has replaced some
        alone = extract(candidates.model, part.nodes, needs, part.outputs, f"partition_{part.rank}")
        try:
            result = pipelines[part.engine].run(
                alone,
                options=ctx.options,
                engines=[targets[part.engine]],
                instruments=[_Boundary(alone), _Relay(ctx)],
            )
        except PassmgrError as error:
            where = f"The passes of {part.engine!r} failed on partition {part.rank}"
            raise engine_failure(where, error) from error
        named = {node.name: node for node in all_nodes(alone.graph)} if result.remarks else {}
        if result.changed:
            makers |= dict.fromkeys(merger.merge(part, needs, alone), part.engine)
        for remark in result.remarks:
            if remark.node in named:
                ctx.remark(named[remark.node], f"{remark.pass_name}: {remark.message}")
        ctx.progress(done, len(parts))
    if not merger.finish():
        return None
    infer_types(candidates.model)
    return makers


def _may_merge(part: BoundPartition) -> bool:
    """Merging rewrites the partition's graph, and each body that its nodes hold."""
    held = (graph for node in part.nodes for body in bodies(node) for graph in all_graphs(body))
    return not any(
        keys.NO_MERGE.get(graph) or keys.NO_PARTITION_AND_MERGE.get(graph)
        for graph in (part.graph, *held)
    )


def pipeline_of(*given: str | Iterable[Any] | None) -> PassManager:
    """Join what engines or options bring: each a pipeline's text, or a list of passes and text."""
    items = (i for each in given if each for i in ([each] if isinstance(each, str) else each))
    return PassManager([PassManager.parse(i) if isinstance(i, str) else i for i in items])


def _pipeline(candidates: Candidates, engine: str) -> PassManager:
    asked = None if candidates.targets[engine].is_host else candidates.options.engine_passes
    return pipeline_of(candidates.targets[engine].passes, asked)


def _place_again(before: Placement, makers: Mapping[ir.Node, str]) -> Placement:
    """Keep each node where it was, and a new one with the engine that made it, if that takes it."""
    old = before.candidates
    candidates = Candidates(old.model, old.given, old.options, old.support)
    candidates.asked_before = old.asked_before
    candidates.rewritten.update(makers)
    names = list(candidates.targets)
    earlier = {node.name: dict(why) for node, why in before.refusals.items()}
    refused: dict[ir.Node, Mapping[str, Refusal]] = {}
    for node in (node for dag in candidates.dags.values() for node in dag.nodes):
        engine = makers.get(node) or before.engine_of.get(node)
        if engine in names[1:] and not candidates.refusal(node, engine or ""):
            known, made = earlier.get(node.name, {}), Refusal(f"the passes of {engine} made it")
            refused[node] = {name: known.get(name, made) for name in names[: names.index(engine)]}
    return place(candidates, refused)


class _Boundary(Instrument):
    """Refuses a pass that changes what a partition takes or gives."""

    def __init__(self, model: ir.Model) -> None:
        self._before = _boundary(model)
        self._shapes = [value.shape and value.shape.copy() for value in _ends(model)]

    def after_pass(self, run: PassRun) -> None:
        now = _boundary(run.model)
        for what, before in self._before.items():
            if now[what] != before:
                raise _changed(run, f"its {what} from {listing(before)} to {listing(now[what])}")
        for value, shape in zip(_ends(run.model), self._shapes, strict=True):
            if shape is not None and value.shape is not None and _contradict(shape, value.shape):
                raise _changed(run, f"the shape of {value.name!r} from {shape} to {value.shape}")


class _Relay(Instrument):
    """Lets bisecting and statistics reach inside the engines' pipelines."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def should_step(self, run: PassRun, what: str) -> bool:
        return self._ctx.step(f"{run.name}: {what}")

    def after_pass(self, run: PassRun) -> None:
        for statistic, amount in run.statistics.items():
            self._ctx.count(f"{run.name}: {statistic}", amount)


def _ends(model: ir.Model) -> list[ir.Value]:
    return [*model.graph.inputs, *model.graph.outputs]


def _boundary(model: ir.Model) -> dict[str, list[str]]:
    graph = model.graph
    return {
        "inputs": [f"{value.name}: {value.type}" for value in graph.inputs],
        "outputs": [f"{value.name}: {value.type}" for value in graph.outputs],
        "opset": [str(model.opset_imports.get(""))],
    }


def _contradict(a: ir.Shape, b: ir.Shape) -> bool:
    pairs = zip(a.dims, b.dims, strict=False)
    return len(a) != len(b) or any(type(x) is type(y) is int and x != y for x, y in pairs)


def _changed(run: PassRun, what: str) -> PipelineError:
    return PipelineError(
        f"The pass {run.name!r} changed the partition's boundary: {what}. "
        "An engine's pass must keep it, so that the partition fits back into the model."
    )
