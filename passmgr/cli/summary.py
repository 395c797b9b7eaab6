"""Summaries of a cut model and of the work on it, as data and as text."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from passmgr.report.rewrites import bound_text, legalized, rewrite_lines, share, share_lines
from passmgr.report.text import fallback_lines
from passmgr.wording import one_line, plural, table, title

if TYPE_CHECKING:
    import onnx_ir as ir

    from passmgr.compiler.plan.by_signature import TablePlan
    from passmgr.ir.reference.check import Check
    from passmgr.runtime.artifact.manifest import Manifest
    from passmgr.runtime.compiled import CompiledModel
    from passmgr.wording import Simulated

_REASONS_SHOWN = 8
_JOB_COUNTS = ("compiled", "cached", "shared", "failed", "retried")


def summarise(manifest: "Manifest", noted: "ir.Model") -> dict[str, Any]:
    """Count nodes and partitions by engine, and fallbacks by reason.

    Args:
        noted: The model or its interface, with the notes that passes left.
    """
    return _summary(
        {engine.name: engine.simulated for engine in manifest.engines},
        [(part.engine, len(part.nodes), 1) for part in manifest.partitions],
        manifest.lower_bound,
        [(each.engine, each.reason, list(each.nodes)) for each in manifest.fallbacks],
        noted,
    )


def summarise_table(plan: "TablePlan") -> dict[str, Any]:
    """Do as `summarise` for a model that has no IR."""
    engines = {name: target.simulated for name, target in plan.placement.targets.items()}
    noted = plan.placement.candidates.model
    return _summary(engines, plan.sizes(), plan.lower_bound, plan.fallbacks(), noted)


def _summary(
    engines: Mapping[str, "Simulated"],
    sizes: Iterable[tuple[str, int, int]],
    lower_bound: int,
    fallbacks: Iterable[tuple[str, str, list[str]]],
    noted: "ir.Model",
) -> dict[str, Any]:
    from passmgr.runtime.artifact import notes

    flops = (notes.find(noted, notes.Workload) or notes.Workload()).flops
    nodes, partitions = Counter[str](), Counter[str]()
    for engine, own_nodes, own_partitions in sizes:
        nodes[engine] += own_nodes
        partitions[engine] += own_partitions
    return {
        "nodes": nodes.total(),
        "partitions": partitions.total(),
        "lower_bound": lower_bound,
        "engines": [
            {
                "name": name,
                "simulated": simulated,
                "nodes": nodes[name],
                "partitions": partitions[name],
                "compute_share": share(flops, name),
            }
            for name, simulated in engines.items()
        ],
        "legalized": legalized(notes.legalizing_of(noted)),
        "fallbacks": [{"engine": e, "reason": r, "nodes": names} for e, r, names in fallbacks],
    }


def summary_text(summary: Mapping[str, Any]) -> str:
    """Lay out what `summarise` returned."""
    engines = summary["engines"]
    rows = [(title(e["name"], e["simulated"]), e["nodes"], e["partitions"]) for e in engines]
    lines = [*share_lines(summary), table(("engine", "nodes", "partitions"), rows)]
    lines += [bound_text(summary), *rewrite_lines(summary)]
    lines += fallback_lines(summary, _REASONS_SHOWN, lambda fallback: fallback["reason"])
    return "\n".join(lines)


def describe_build(compiled: "CompiledModel", build: "CompiledModel") -> dict[str, Any]:
    """Summarise one build of a compiled model, which is the model itself if it has no gears."""
    precision = build.precision
    summary = summarise(build.manifest, build._first().interface)
    summary["precision"] = {
        "mode": precision.mode,
        "raised": len(precision.raised),
        "lowered": len(precision.lowered),
        "casts": precision.casts,
        "left_to": precision.left_to,
    }
    summary["compilers"] = {name: c.model_dump() for name, c in build.manifest.compilers.items()}
    if compiled.max_context:
        summary["max_context"] = compiled.max_context
    if compiled.is_shaped:
        summary |= {"gears": compiled.gears, "takes_any_shape": compiled.takes_any_shape}
    return summary


def build_text(summary: Mapping[str, Any]) -> str:
    """Lay out what `describe_build` returned."""
    from passmgr.runtime.compiled import shapes_text

    precision, more = summary["precision"], []
    if left_to := precision["left_to"]:
        more.append(f"Precision {precision['mode']}: {' and '.join(left_to)} chooses its own types")
    if (
        precision["raised"]
        or precision["lowered"]
        or not (left_to or precision["mode"] == "origin")
    ):
        more.append(
            f"Precision {precision['mode']}: {plural(precision['lowered'], 'node')} lowered, "
            f"{precision['raised']:,} raised, {plural(precision['casts'], 'cast')} added"
        )
    for name, compiler in summary["compilers"].items():
        if compiler["computes_in"]:
            more.append(f"Precision: {one_line(name)} computes in {compiler['computes_in']}")
    if known := [f"{n} ({c['version']})" for n, c in summary["compilers"].items() if c["version"]]:
        more.append(f"Compilers: {one_line(', '.join(known))}")
    counts = {engine["name"]: engine["partitions"] for engine in summary["engines"]}
    for name, compiler in summary["compilers"].items():
        if (verified := compiler["verified"]) is not None:
            of = plural(counts[name], "partition")
            more.append(f"Verified against ONNX Runtime: {verified:,} of {of} on {one_line(name)}")
    if gears := summary.get("gears"):
        others = ["any other shape"] * summary["takes_any_shape"]
        more.append(f"Gears: {one_line(' | '.join([*map(shapes_text, gears), *others]))}")
    if context := summary.get("max_context"):
        more.append(f"Cache: {context:,} tokens, for all gears. The table is of the first gear.")
    return "\n".join([summary_text(summary), *([""] if more else []), *more])


def describe_check(check: "Check") -> dict[str, Any]:
    """Return the verdict on some outputs as JSON data."""
    return {"passed": check.passed, "verdict": check.verdict, "message": check.message}


def verifying_hint(compilers: Mapping[str, Any]) -> list[str]:
    """Return the line that follows a failed check, if `verify_engines` might have helped."""
    names = [n for n, each in compilers.items() if n != "cpu" and each["verified"] is None]
    hint = (
        f"If {' or '.join(map(one_line, names))} miscompiles a node, compiling with "
        "--verify-engines (the option verify_engines) finds it, and rewrites or moves it."
    )
    return [hint] if names else []


def times_text(seconds: Mapping[str, float]) -> str:
    """Lay out the time of each step."""

    def shown(s: float) -> str:
        return f"{s:.1f} s" if s >= 1 else f"{s * 1000:.{0 if s >= 0.01 else 1}f} ms"

    return "Times: " + ", ".join(f"{step} {shown(s)}" for step, s in seconds.items())


def job_counts(statistics: Mapping[str, int]) -> Counter[str]:
    """Return those of the compile pass's statistics that count partitions and jobs."""
    return Counter({name: statistics.get(name, 0) for name in _JOB_COUNTS})


def jobs_text(counts: Mapping[str, int]) -> str:
    """Return ``3 compiled, 0 cached, 250 shared, 0 failed``."""
    shown = [name for name in _JOB_COUNTS if name != "retried" or counts.get(name)]
    return ", ".join(f"{counts.get(name, 0):,} {name}" for name in shown)
