"""`passmgr compile`."""

import warnings
from pathlib import Path
from typing import Annotated

from passmgr.cli.common import JsonFlag, ModelArgument, flag, say_result
from passmgr.cli.file_flags import Writes
from passmgr.cli.input_flags import FileFlags
from passmgr.cli.instrument_flags import InstrumentFlags
from passmgr.cli.option_flags import CompileFlags
from passmgr.cli.progress import working
from passmgr.cli.summary import build_text, describe_build, jobs_text, times_text
from passmgr.errors import OptionError, PassmgrWarning
from passmgr.wording import one_line


def compile(
    model: ModelArgument,
    *,
    output: Annotated[
        Path | None, flag("--output -o FOLDER", "The folder to write."), Writes.FOLDER
    ] = None,
    print_tasks: Annotated[
        bool, flag("--print-tasks", "Show the task list. -o may then be left out.")
    ] = False,
    given: FileFlags,
    flags: CompileFlags,
    as_json: JsonFlag = False,
    watch: InstrumentFlags,
) -> None:
    """Optimise, cut and compile a model into a folder that runs anywhere."""
    from passmgr.cli.steps import Steps
    from passmgr.compiler.build.trial_inputs import give_inputs
    from passmgr.compiler.gears import is_lazy
    from passmgr.compiler.session import Session
    from passmgr.ir.importers.ge import refuse_dump
    from passmgr.runtime.artifact.folder import check_replaceable
    from passmgr.runtime.compiled import CompiledModel

    if output is None and not print_tasks:
        raise OptionError("Name the folder to write with -o, or ask for --print-tasks.")
    with working() as status, watch.instruments(model) as instruments:
        options = flags.options("compile")
        if given.inputs and not options.verify_engines:
            raise OptionError(
                "--inputs are only run with --verify-engines. Add that, or drop them."
            )
        session, steps = Session.of(options, folder=output), Steps(status)
        if output is not None:
            check_replaceable(output)
            _warn_of_unsaved(is_lazy(options), options.enable_dump or options.enable_dump_debug)

        def afresh() -> CompiledModel:
            read = steps.read(model)
            refuse_dump(read, str(model))
            if given.inputs:
                give_inputs(read, given.load(read).values)
            return session.compile(read, model, [steps, *instruments])

        with steps.compiled(session, model, afresh, watch != InstrumentFlags()) as compiled:
            report = describe_build(compiled, compiled)
            if print_tasks:
                report["tasks"] = compiled.describe_tasks()
    report |= {"jobs": steps.jobs, "seconds": steps.seconds, "written": output and str(output)}
    lines = [f"{report['tasks']}\n"] if print_tasks else []
    lines += [build_text(report), f"\nPartitions: {jobs_text(steps.jobs)}"]
    lines += [times_text(steps.seconds), *([f"Wrote {one_line(output)}"] if output else [])]
    say_result(report, "\n".join(lines), as_json)


def _warn_of_unsaved(is_lazy: bool, dumps: bool) -> None:
    if is_lazy:
        message = "A saved model does not recompile: it gets one build for all other shapes."
        warnings.warn(f"lazy_recompile: {message}", PassmgrWarning, stacklevel=2)
    if dumps:
        message = "The saved model hands out its inner values. To dump them, run it with the same"
        warnings.warn(f"{message} dump options.", PassmgrWarning, stacklevel=2)
