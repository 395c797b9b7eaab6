"""`passmgr partition` and `merge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passmgr.cli import common
from passmgr.cli.common import JsonFlag, flag, say_result
from passmgr.cli.file_flags import Writes
from passmgr.cli.instrument_flags import InstrumentFlags
from passmgr.cli.option_flags import PipelineFlags
from passmgr.cli.progress import working
from passmgr.cli.summary import summarise, summarise_table, summary_text, times_text
from passmgr.errors import ModelError
from passmgr.wording import one_line, plural

if TYPE_CHECKING:
    from passmgr.cli.steps import Steps
    from passmgr.compiler.session import Session
    from passmgr.ir.reading import OpenModel


def partition(
    model: common.ModelArgument,
    *,
    output: Annotated[
        Path | None,
        flag("--output -o OUT.onnx", "The file to write. Without it, none is."),
        Writes.MODEL,
    ] = None,
    optimize: Annotated[
        bool, flag("--optimize --optimise", "Run the standard passes first.")
    ] = False,
    flags: PipelineFlags,
    max_partitions: common.MaxPartitionsFlag = None,
    as_json: JsonFlag = False,
    watch: InstrumentFlags,
) -> None:
    """Cut a model, and write it as ONNX with one function for each partition."""
    from passmgr.cli.steps import Steps
    from passmgr.compiler.plan.bound_plan import BoundPlan
    from passmgr.compiler.plan.export import manifest_of, write_partitioned
    from passmgr.compiler.session import Session
    from passmgr.ir.reading import open_model, to_ir
    from passmgr.ir.table import NeedsIr
    from passmgr.ir.writing import collector_paused
    from passmgr.report.dry_run import for_dump

    with collector_paused(), working() as status, watch.instruments(model) as instruments:
        options = flags.options("partition")
        rewrites = optimize or options.engine_passes or options.partition_mode == "second"
        until, steps = "engine-passes" if rewrites else "partition", Steps(status)
        session, needs_ir = Session.of(options, optimise=optimize, until=until), None
        with steps.step("read"):
            opened = open_model(model)
        try:
            if watch != InstrumentFlags():
                raise NeedsIr("a flag watches the passes")
            summary = _by_signature(opened, session, steps, output)
        except NeedsIr as why:
            needs_ir = str(why)
        if needs_ir:
            with steps.step("read"):
                read = to_ir(opened)
            result = for_dump(session, read).run(read, [steps, *instruments])
            plan = result.product(BoundPlan)
            if output is not None:
                with steps.step("write"):
                    write_partitioned(
                        plan,
                        result.model,
                        output,
                        as_read=not result.rewritten,
                        external_weight=options.external_weight,
                        unchanged=None if result.changed else opened,
                    )
            summary = summarise(manifest_of(plan, result.model, brief=True), result.model)
    summary |= {"needs_ir": needs_ir, "seconds": steps.seconds, "written": output and str(output)}
    written = f"\nWrote {one_line(output)}" if output else ""
    say_result(summary, f"{summary_text(summary)}\n\n{times_text(steps.seconds)}{written}", as_json)
    common.guard_partitions(summary["partitions"], max_partitions)


def _by_signature(
    opened: "OpenModel", session: "Session", steps: "Steps", output: Path | None
) -> dict[str, Any]:
    """Cut and write a model without building its IR, or raise `NeedsIr` and leave it as it is."""
    from passmgr.compiler.plan.by_signature import check_job, plan_table
    from passmgr.ir.table import NodeTable

    check_job(session.options, session.targets, session.pipeline)
    with steps.step("read"):
        table = NodeTable.of(opened)
    with steps.step("cut"):
        plan = plan_table(table, session.options, session.targets)
        summary = summarise_table(plan)
    if output is not None:
        with steps.step("write"):
            plan.write(output)
    return summary


def merge(
    model: Annotated[
        Path, typer.Argument(metavar="PARTITIONED.onnx", help="What `passmgr partition` wrote.")
    ],
    output: common.OutputModelFlag,
    as_json: JsonFlag = False,
) -> None:
    """Join a partitioned model into one graph again."""
    from passmgr.cli.steps import Steps
    from passmgr.ir.reading import open_model, to_ir
    from passmgr.ir.table import NeedsIr, NodeTable
    from passmgr.ir.writing import collector_paused, write_file, write_model

    with collector_paused(), working() as status:
        steps = Steps(status)
        with steps.step("read"):
            opened, read = open_model(model), None
            if not opened.record.was_partitioned:
                raise ModelError(
                    f"{model} is not partitioned, so there is nothing to merge. "
                    "Give a file that `passmgr partition` wrote."
                )
            try:
                NodeTable.of(opened)  # which checks the types
            except NeedsIr:
                read = to_ir(opened)
        with steps.step("write"):
            if read is None or opened.is_whole:
                write_file(opened.file, opened.shelf, output)
            else:
                write_model(read, output, as_read=True)
    nodes = opened.file.node_count
    report = {"nodes": nodes, "seconds": steps.seconds, "written": str(output)}
    say_result(report, f"Wrote {one_line(output)}, with {plural(nodes, 'node')}.", as_json)
