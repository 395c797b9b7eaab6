"""The answers of an explanation, as text."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from passmgr.errors import listing
from passmgr.report.layers import layer_lines
from passmgr.report.rewrites import bound_text, percent, rewrite_lines, share_lines
from passmgr.wording import one_line, plural, printable, table, title

Data = Mapping[str, Any]

_REASONS_SHOWN, _BOUNDARIES_SHOWN, _STEPS_SHOWN, _PATHS_SHOWN = 12, 5, 9, 3
ARGUMENTS = {
    "one path": "No two steps of this path can share one:",
    "each kind": "Each kind has a path here, and no two starred steps can share one:",
    "either start": "Whichever kind runs first, one of these paths starts with the other:",
}


def summary_text(summary: Data) -> str:
    """Return the data of `Explanation.summary` as text."""
    rows = [
        (
            title(e["name"], e["simulated"]),
            e["nodes"],
            e["partitions"],
            amount(e["flops"], "FLOP"),
            amount(e["bytes"], "B"),
            amount(e["weight_bytes"], "B"),
            duration(e["estimated_seconds"]),
        )
        for e in summary["engines"]
    ]
    header = ("engine", "nodes", "partitions", "compute", "traffic", "weights", "estimate")
    lines = [
        *share_lines(summary),
        table(header, rows),
        f"One run is estimated, not measured, at {duration(summary['estimated_seconds'])}, "
        f"with {duration(summary['transfer_seconds'])} of transfers.",
    ]
    if silent := [e["name"] for e in summary["engines"] if e["nodes"] and not e["has_costs"]]:
        lines.append(f"For lack of costs, the estimates take {listing(silent)} to be a CPU.")
    if step := summary.get("step"):
        lines.append(
            f"This is the gear for {plural(step['tokens'], 'token')}, on a cache of "
            f"{step['max_context']:,}.{' prefill_chunk=1 shows the other.' * (step['tokens'] > 1)}"
        )
    if summary["shapes_guessed"]:
        lines.append("Unknown dimensions are guessed. The option input_shape fixes them.")
    lines += ["", *_bound(summary), *layer_lines(summary), *rewrite_lines(summary)]
    lines += fallback_lines(
        summary, _REASONS_SHOWN, lambda f: f"{f['reason']}: {listing(f['nodes'], 1)}"
    )
    if summary["boundaries"]:
        rows_of_boundaries = map(_boundary, summary["boundaries"][:_BOUNDARIES_SHOWN])
        columns = ("value", "type", "size", "estimate", "partitions")
        lines += ["\nCostliest boundaries:", _indented(table(columns, rows_of_boundaries))]
    return printable("\n".join(lines))


def fallback_lines(summary: Data, most: int, reason: Callable[[Data], str]) -> Iterator[str]:
    """Yield, for each engine, how many nodes fell back for each of its first `most` reasons."""
    for engine in summary["engines"]:
        fallbacks = [f for f in summary["fallbacks"] if f["engine"] == engine["name"]]
        if fallbacks:
            yield f"\nFell back from {title(engine['name'], engine['simulated'])}:"
        for fallback in fallbacks[:most]:
            yield f"{len(fallback['nodes']):>7,}  {one_line(reason(fallback))}"
            if why := fallback.get("not_rewritten"):
                yield f"{'':>9}  not rewritten: {one_line(why)}"
        if rest := fallbacks[most:]:
            count = sum(len(fallback["nodes"]) for fallback in rest)
            yield f"{count:>7,}  for {plural(len(rest), 'other reason')} (see --json)"


def node_text(story: Data) -> str:
    """Return the data of `Explanation.node` as text."""
    name, nodes = story["name"], story["nodes"]
    lines = []
    if [node["name"] for node in nodes] != [name]:
        fate = f"became {listing(n['name'] for n in nodes)}" if nodes else "was optimised away"
        lines.append(f"The {story['original_op']} {name!r} {fate}.")
    for node in nodes:
        if node["engine"] is None:
            lines.append(
                f"{node['name']!r} is a constant, which each partition that reads it gets."
            )
        else:
            marks = [node["sub_engine"], node["label"] and f"label {node['label']!r}"]
            where = ", ".join([node["engine"], *filter(None, marks)])
            lines.append(
                f"{node['op']} {node['name']!r} is in partition {node['partition']} ({where})."
            )
        for verdict in node["verdicts"]:
            answer = f"no, {verdict['reason']}" if verdict["reason"] else "would take it"
            shown = title(verdict["engine"], verdict["simulated"])
            lines.append(f"  {shown}: {'takes it' if verdict['chosen'] else answer}")
        if node["origins"] != [node["name"]]:
            lines.append(f"  It stands for {listing(node['origins'], 20)}.")
    for heading, key in (("Passes", "passes"), ("Remarks", "remarks")):
        if story[key]:
            lines += [f"{heading}:", *(f"  {row['pass']}: {row['what']}" for row in story[key])]
    if not story["passes"]:
        lines.append("No pass touched it.")
    return "\n".join(map(one_line, lines))


def split_text(split: Data) -> str:
    """Return the data of `Explanation.why_split` as text."""

    def step(node: Data) -> str:
        return f"{node['op']} {node['name']!r}, in partition {node['partition']} ({node['engine']})"

    lines = [*map(step, split["nodes"]), split["message"]]
    runs = (list(run) for _, run in itertools.groupby(split["path"], lambda n: n["partition"]))
    steps = [
        f"  -> {step(run[0])}" + f", and {len(run) - 1:,} more there" * (len(run) > 1)
        for run in runs
    ]
    return "\n".join(map(one_line, [*lines, *_shortened(len(steps), steps.__getitem__)]))


def what_if_text(rows: Sequence[Data], summary: Data) -> str:
    """Return the data of `Explanation.what_if` as text."""
    if not rows:
        return "No node fell back for want of an operator, so more support would save nothing."
    engine = next(e for e in summary["engines"] if e["name"] == rows[0]["engine"])
    cells = [
        (
            row["partitions"],
            row["partitions_saved"],
            duration(row["estimated_seconds"]),
            duration(row["estimated_seconds_saved"]),
            ", ".join(row["ops"]),
        )
        for row in rows
    ]
    return (
        f"If {title(engine['name'], engine['simulated'])} took more operators (now "
        f"{plural(summary['partitions'], 'partition')}, and an estimated "
        f"{duration(summary['estimated_seconds'])}):\n"
        + _indented(table(("partitions", "saved", "estimate", "saved", "operators"), cells))
    )


def remedies_text(rows: Sequence[Data], summary: Data) -> str:
    """Return the data of `Explanation.remedies` as text."""
    if not rows:
        return "No other shapes, precision or host operators would put more on the device."
    now = next(e for e in summary["engines"] if e["name"] == rows[0]["engine"])
    cells = [(r["partitions"], percent(r["compute_share"]), one_line(r["change"])) for r in rows]
    return (
        f"What you can change (now {plural(summary['partitions'], 'partition')}, and "
        f"{percent(now['compute_share'] or 0)} of the compute on "
        f"{title(now['name'], now['simulated'])}):\n"
        + _indented(table(("partitions", "compute", "change"), cells))
    )


def diff_text(difference: Data) -> str:
    """Return the data of `Explanation.diff` as text."""

    def change(pair: Sequence[int]) -> str:
        return f"{pair[0]:,}" if pair[0] == pair[1] else f"{pair[0]:,} -> {pair[1]:,}"

    if difference["same"] and len(set(difference["partitions"])) == 1:
        return f"The plans are the same: {plural(difference['partitions'][0], 'partition')}."
    rows = [
        (title(e["name"], e["simulated"]), change(e["nodes"]), change(e["partitions"]))
        for e in difference["engines"]
    ]
    lines = [
        table(
            ("engine", "nodes", "partitions"),
            [*rows, ("all", "", change(difference["partitions"]))],
        )
    ]
    groups = [(f"moved from {m['from']} to {m['to']}", m["nodes"]) for m in difference["moved"]]
    groups += [("only in the first", difference["only_before"])]
    groups += [("only in the second", difference["only_after"])]
    lines += [f"{plural(len(n), 'node')} {what}: {listing(n, 4)}" for what, n in groups if n]
    if difference["regrouped"] and not difference["moved"]:
        lines.append("No node changed engine, but they are grouped differently.")
    return "\n".join(lines)


def amount(number: float, unit: str) -> str:
    """Return a quantity with a decimal prefix, such as ``1.5 GB``."""
    for prefix in ("", "k", "M", "G", "T"):
        if number < 999.5:
            return f"{number:.3g} {prefix}{unit}"
        number /= 1000
    return f"{number:,.0f} P{unit}"


def duration(seconds: float) -> str:
    """Return a time in the unit that suits it, such as ``1.5 ms``."""
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if abs(seconds) * scale >= 0.9995:
            return f"{seconds * scale:.3g} {unit}" if abs(seconds) < 999 else f"{seconds:,.0f} s"
    return f"{round(seconds * 1e6, 1) + 0:.3g} µs"


def _bound(summary: Data) -> list[str]:
    lines, bound = [f"{bound_text(summary)}."], summary["lower_bound"]
    proofs = [proof for proof in summary["proof"] if proof["at_least"] > 1]
    for proof in proofs[:_PATHS_SHOWN]:
        graph = f"Graph {proof['graph']!r} needs" if len(summary["proof"]) > 1 else "It takes"
        lines.append(f"{graph} at least {proof['at_least']:,}. {ARGUMENTS[proof['argument']]}")
        for number, path in enumerate(proof["paths"][:_PATHS_SHOWN]):
            step = functools.partial(_step_of_proof, path, proof["argument"] == "each kind")
            lines += [""] * (number > 0) + _shortened(len(path), step)
    if len(proofs) > _PATHS_SHOWN or any(len(p["paths"]) > _PATHS_SHOWN for p in proofs):
        lines.append("--json has the other paths.")
    if sum(proof["at_least"] for proof in summary["proof"]) < bound:
        lines.append("The rest of the bound comes of caps, groups or a search.")
    return list(map(one_line, lines))


def _step_of_proof(path: Sequence[Data], is_starred: bool, at: int) -> str:
    run = path[at]
    star = "*" if is_starred and run["counts"] else " "
    return f"{at + 1:>6,}{star} {run['kind']}: {run['op']} {listing(run['nodes'], 1)}"


def _boundary(boundary: Data) -> tuple[str, ...]:
    source, targets = boundary["from"], {(to["partition"], to["engine"]) for to in boundary["to"]}
    rank, engine = min(targets)
    more = f" and {len(targets) - 1} more" * (len(targets) > 1)
    return (
        boundary["value"],
        boundary["type"] if len(boundary["type"]) <= 40 else boundary["type"][:36] + "...]",
        amount(boundary["bytes"], "B"),
        duration(boundary["estimated_seconds"]),
        f"{source['partition']} ({source['engine']}) -> {rank} ({engine}){more}",
    )


def _shortened(count: int, step: Callable[[int], str]) -> list[str]:
    if count <= _STEPS_SHOWN:
        return list(map(step, range(count)))
    skipped = f"        ... {count - _STEPS_SHOWN + 1:,} more (see --json)"
    return [*map(step, range(_STEPS_SHOWN - 3)), skipped, step(count - 2), step(count - 1)]


def _indented(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")
