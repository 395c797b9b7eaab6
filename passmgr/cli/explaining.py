"""`passmgr explain`, `report` and `diff`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passmgr.cli import common
from passmgr.cli.common import JsonFlag, flag, say, say_json, say_result, tell
from passmgr.cli.file_flags import Writes
from passmgr.cli.input_flags import parse_dims
from passmgr.cli.option_flags import PipelineFlags
from passmgr.cli.progress import Status, working
from passmgr.errors import OptionError
from passmgr.files import replacing
from passmgr.report import text
from passmgr.report.rewrites import share_lines
from passmgr.wording import one_line, plural

if TYPE_CHECKING:
    from passmgr.options import Options
    from passmgr.report.dry_run import DryRun

ModelOrDump = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file, or a GE dump.")]
_PLAN = "A compiled folder, a partitioned model, a saved `explain --json`, or a model."


def explain(
    model: ModelOrDump,
    *,
    node: Annotated[
        list[str] | None, flag("--node NAME", "Why is this node where it is? Repeatable.")
    ] = None,
    why_split: Annotated[
        tuple[str, str] | None, flag("--why-split A B", "What keeps these two nodes apart?")
    ] = None,
    what_if: Annotated[
        bool, flag("--what-if", "What would more operators or other options gain?")
    ] = False,
    dot: Annotated[
        Path | None, flag("--dot FILE", "Write the partitions as DOT."), Writes.FILE
    ] = None,
    max_partitions: common.MaxPartitionsFlag = None,
    flags: PipelineFlags,
    as_json: JsonFlag = False,
) -> None:
    """Say why each node is where it is, and why there are so many partitions."""
    from passmgr.report.explanation import Explanation

    if not (node or why_split or what_if or dot is not None or as_json):
        with working() as status:
            summary = _summary(model, flags.options("partition"), status)
        say(text.summary_text(summary))
        common.guard_partitions(summary["partitions"], max_partitions)
        return
    answers: dict[str, Any] = {}
    with working() as status:
        explanation = Explanation(_planned(model, flags.options("partition"), status))
        status.show("explain")
        summary = explanation.summary
        if node:
            answers["node"] = [explanation.node(name) for name in node]
        if why_split:
            answers["why_split"] = explanation.why_split(*why_split)
        if what_if:
            answers |= {"what_if": explanation.what_if(), "remedies": explanation.remedies()}
    if dot is not None:
        with replacing(dot) as aside:
            aside.write_text(explanation.to_dot(), "utf-8")
        tell(f"Wrote {one_line(dot)}")
    if as_json:
        say_json({**explanation.to_json(), **answers})
    else:
        shown = [text.node_text(story) for story in answers.get("node", ())]
        shown += [text.split_text(answers["why_split"])] if why_split else []
        if what_if:
            shown.append(text.what_if_text(answers["what_if"], summary))
            shown += [text.remedies_text(answers["remedies"], summary)] * bool(summary["fallbacks"])
        say("\n\n".join(shown) or str(explanation))
    common.guard_partitions(summary["partitions"], max_partitions)


def report(
    model: ModelOrDump,
    *,
    output: Annotated[Path, flag("--output -o REPORT.html", "The page to write."), Writes.FILE],
    dim: Annotated[
        list[str] | None,
        flag(
            "--dim NAME=N", "An input dimension, for the time line and the memory plan. Repeatable."
        ),
    ] = None,
    node: Annotated[str | None, flag("--node NAME", "Open on this node.")] = None,
    why_split: Annotated[
        tuple[str, str] | None, flag("--why-split A B", "Open on what keeps these nodes apart.")
    ] = None,
    what_if: Annotated[
        bool, typer.Option(help="Include the what-if table, which plans again for each row.")
    ] = True,
    max_partitions: common.MaxPartitionsFlag = None,
    flags: PipelineFlags,
    as_json: JsonFlag = False,
) -> None:
    """Draw the plan and its reasons as one HTML file, which works offline."""
    from passmgr.report.explanation import Explanation

    if node is not None and why_split:
        raise OptionError("The page opens on one question. Drop --node or --why-split.")
    dims = parse_dims(dim)
    with working() as status, replacing(output) as aside:
        explanation = Explanation(_planned(model, flags.options("schedule"), status), model.name)
        status.show("report")
        page = explanation.to_html(dims=dims, what_if=what_if, node=node, why_split=why_split)
        aside.write_text(page, "utf-8")
    count, bound = explanation.summary["partitions"], explanation.summary["lower_bound"]
    if as_json:
        say_json({**explanation.to_json(), "report": str(output)})
    else:
        wrote = f"Wrote {one_line(output)}: {plural(count, 'partition')}, lower bound {bound:,}."
        say("".join([*share_lines(explanation.summary), wrote]))
    common.guard_partitions(count, max_partitions)


def diff(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help=_PLAN)],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="Likewise.")],
    *,
    exit_code: Annotated[bool, flag("--exit-code", "Fail if the plans differ.")] = False,
    max_partitions: common.MaxPartitionsFlag = None,
    flags: PipelineFlags,
    as_json: JsonFlag = False,
) -> None:
    """Compare two plans. A model is first planned as `explain` would plan it."""
    from passmgr.report import record

    with working() as status:
        stored = {path: record.stored_parts(path) for path in (before, after)}
        if None not in stored.values() and flags.any_given:
            raise OptionError(
                "Both plans are made already, so engines and options can change nothing. "
                "Drop those flags, or name a model."
            )
        options = flags.options("partition")
        plans = {
            path: record.parts_of(_planned(path, options, status).plan) if parts is None else parts
            for path, parts in stored.items()
        }
    difference = record.difference(plans[before], plans[after])
    say_result(difference, text.diff_text(difference), as_json)
    common.guard_partitions(len(plans[after]), max_partitions)
    if exit_code and not difference["same"]:
        raise typer.Exit(1)


def _planned(model: Path, options: "Options", status: Status) -> "DryRun":
    """Read a model and plan it, showing progress."""
    from passmgr.pipeline.instruments.timing import Progress
    from passmgr.report.dry_run import dry_run

    _refuse_folder(model)
    status.show("read")
    return dry_run(model, options, instruments=[Progress(status.show)])


def _summary(model: Path, options: "Options", status: Status) -> dict[str, Any]:
    """Return what the plain text shows, without building the IR if no pass would rewrite it."""
    from passmgr.ir.reading import open_model, to_ir
    from passmgr.ir.table import NeedsIr
    from passmgr.ir.writing import collector_paused
    from passmgr.pipeline.instruments.timing import Progress
    from passmgr.report import by_signature, dry_run, summary

    _refuse_folder(model)
    status.show("read")
    session = dry_run.planning(options)
    with collector_paused():
        opened = open_model(model)
        with suppress(NeedsIr):
            by_signature.check_explaining(session)
            return by_signature.table_summary(opened, session)
        read = to_ir(opened)
    del opened
    run = dry_run.run_dry(dry_run.for_dump(session, read), read, model, [Progress(status.show)])
    status.show("explain")
    return summary.summary(run.plan)


def _refuse_folder(model: Path) -> None:
    if model.is_dir():
        raise OptionError(
            f"{model} is a folder, and a compiled model does not keep its reasons. "
            "Name the ONNX file, with the flags that it was compiled with."
        )
