"""Planning again with what the user can change: shapes, weights, precision and host operators."""

import functools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from passmgr.compiler.default_pipeline import default_pipeline
from passmgr.compiler.plan.bound_plan import BoundPlan
from passmgr.compiler.plan.passes import is_legalized
from passmgr.errors import PassmgrError, PassmgrWarning
from passmgr.ir.importers.ge import is_dump
from passmgr.ir.reference.feeds import make_inputs, model_inputs
from passmgr.ir.structure import is_static
from passmgr.passes.fix_cache.roles import find_roles
from passmgr.protocols.target import resolve
from passmgr.report.dry_run import DryRun
from passmgr.report.rewrites import share

MOST_HOST_OPS = 4
"""Each one that is dropped takes two whole runs of the pipeline."""
_NOTICEABLE = 0.01
_SOME_CONTEXT = 64


class _Outcome(NamedTuple):
    partitions: int
    compute_share: float
    options: dict[str, Any]

    def beats(self, other: "_Outcome") -> bool:
        gain = self.compute_share - other.compute_share
        return gain > _NOTICEABLE or (gain > -_NOTICEABLE and self.partitions < other.partitions)


def remedies(run: DryRun) -> list[dict[str, Any]]:
    """Return the changes that give the first device more or save partitions."""
    device = next((target.name for target in run.session.targets if not target.is_host), None)
    if device is None or is_dump(run.model):
        return []
    changes = dict(_changes(run, device))

    @functools.cache
    def outcome(*chosen: str) -> _Outcome:
        options = {name: value for text in chosen for name, value in changes[text].items()}
        if dropped := [op for text in chosen for op in changes[text].get("host_ops", ())]:
            options["host_ops"] = [op for op in run.session.options.host_ops if op not in dropped]
        plan = (_plan_with(run, options) if chosen else None) or run.plan
        return _Outcome(len(plan.partitions), share(plan.flops, device) or 0.0, options)

    together = tuple(changes)  # some help only beside others: keep those that the best plan needs
    for text in changes:
        fewer = tuple(other for other in together if other != text)
        together = together if outcome(*together).beats(outcome(*fewer)) else fewer
    rows = [
        {"engine": device, "change": " and ".join(chosen), **outcome(*chosen)._asdict()}
        for chosen in dict.fromkeys([together, *((text,) for text in changes)])
        if outcome(*chosen).beats(outcome())
    ]
    return sorted(rows, key=lambda row: row["partitions"])


def _changes(run: DryRun, device: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each change that bears on a node that fell back. Its `host_ops` are those to drop."""
    options, placement = run.session.options, run.plan.placement
    refusals = (dict(refusals).get(device) for refusals in placement.refusals.values())
    kinds = {refusal.kind for refusal in refusals if refusal}
    if kinds - {"forced"} and not all(map(is_static, run.model.graph.inputs)):
        if _has_cache(run):
            yield f"max_context={_SOME_CONTEXT}", {"max_context": _SOME_CONTEXT}
        elif fixed := _fixed_shapes(run):
            yield f"input_shape={fixed}", {"input_shape": fixed}
    if kinds - {"forced"} and any(v.const_value is not None for v in model_inputs(run.model)):
        yield "freeze_weights=true", {"freeze_weights": True}
    if "type" in kinds and not (options.precision_mode_v2 or options.precision_mode):
        yield "precision_mode_v2=fp16", {"precision_mode_v2": "fp16"}
    for op in options.host_ops[:MOST_HOST_OPS] if "forced" in kinds else ():
        yield f"no --host-op {op}", {"host_ops": [op]}
    if kinds and not options.legalize:
        yield "legalize=true", {"legalize": True}
    elif kinds - {"forced"} and is_legalized(placement.candidates) and options.opt_level < 3:
        yield "opt_level=3", {"opt_level": 3}


def _has_cache(run: DryRun) -> bool:
    try:
        return bool(find_roles(run.read(), run.session.options).caches)
    except PassmgrError:
        return False


def _fixed_shapes(run: DryRun) -> str:
    """Return `input_shape` for the sizes that made-up inputs have, by name where it can."""
    try:
        feeds = make_inputs(run.model, {}, 0)
    except PassmgrError:
        return ""
    pieces = []
    for value in model_inputs(run.model):
        sizes = getattr(feeds.get(value.name or ""), "shape", ())
        pairs = zip(value.shape or [None] * len(sizes), sizes, strict=False)
        free = [(getattr(dim, "value", None), n) for dim, n in pairs if not isinstance(dim, int)]
        if all(name and name.isidentifier() for name, _ in free):
            pieces += [f"{name}={size}" for name, size in free]
        else:
            pieces.append(f"{value.name}:{','.join(map(str, sizes))}")
    return ";".join(dict.fromkeys(pieces))


def _plan_with(run: DryRun, changed: dict[str, Any]) -> BoundPlan | None:
    """Plan from the start, or return None if the model or the other options rule the change out."""
    session = run.session
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PassmgrWarning)  # the real plan has given them
        try:
            options = session.options.replace(**changed)
            targets = resolve([target.engine for target in session.targets], options)
            pipeline = default_pipeline(options, until="engine-passes", passes=run.passes)
            other = replace(session, options=options, targets=targets, pipeline=pipeline)
            return other.run(run.read()).product(BoundPlan)
        except PassmgrError:
            return None
