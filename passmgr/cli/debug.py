"""``passmgr bisect``, ``reduce`` and ``replay``."""

import dataclasses
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from passmgr import overwriting
from passmgr.cleanup import temporary_folder
from passmgr.cli.common import JsonFlag, flag, say, say_json, say_result
from passmgr.cli.file_flags import Writes
from passmgr.cli.input_flags import InputFlags, parse_dims
from passmgr.cli.instrument_flags import InstrumentFlags
from passmgr.cli.option_flags import PipelineFlags
from passmgr.cli.progress import working
from passmgr.errors import OptionError
from passmgr.formats import Format
from passmgr.plugins import PASSES
from passmgr.wording import one_line

if TYPE_CHECKING:
    import onnx_ir as ir

    from passmgr.debug import Case, Culprit

BISECT_FORMAT = Format(what="result of bisect", name="passmgr-bisect")
REDUCE_FORMAT = Format(what="result of reduce", name="passmgr-reduce")
SourceArgument = Annotated[
    Path, typer.Argument(metavar="MODEL|REPRODUCER", help="An ONNX file, or a reproducer's folder.")
]


def _case(source: Path, flags: PipelineFlags, given: InputFlags) -> "Case":
    """Return the run that a reproducer holds, or that the flags describe for a model."""
    from passmgr.compiler.default_pipeline import default_pipeline
    from passmgr.debug import Case, load_case
    from passmgr.debug.reproducer import MANIFEST
    from passmgr.engines.registry import resolve_engines
    from passmgr.ir.importers.ge import refuse_dump
    from passmgr.ir.reading import read_model
    from passmgr.ir.reference.feeds import make_inputs

    if source.is_dir() or source.name == MANIFEST:
        if flags.any_given or given != InputFlags():
            raise OptionError(
                "A reproducer brings its own pipeline, options and inputs. Leave out those "
                "flags, or give its model.onnx instead of the folder."
            )
        return load_case(source)
    options = flags.options()
    manager, engines = default_pipeline(options, until="cleanup"), resolve_engines(options)
    model = read_model(source)
    refuse_dump(model, source)
    inputs = given.read(model)
    if given.dim:
        inputs = make_inputs(model, parse_dims(given.dim), given.seed, inputs)
    return Case(model, manager, options, engines, "outputs", inputs or {}, given.seed)


def bisect(
    source: SourceArgument,
    *,
    test: Annotated[
        str | None,
        flag(
            "--test COMMAND",
            "Judge each model by this command, which gets its path at {} or at the end and "
            "exits with 0 if it is good. Default: compare the outputs with the original's.",
        ),
    ] = None,
    output: Annotated[
        Path | None, flag("--output -o FOLDER", "Write a reproducer of the fault."), Writes.FOLDER
    ] = None,
    flags: PipelineFlags,
    given: InputFlags,
    as_json: JsonFlag = False,
) -> None:
    """Find the pass, and the single rewrite, that makes a check fail. Status 1 if there is one."""
    from passmgr import debug
    from passmgr.debug.reproducer import check_destination, how_to_replay

    if test is not None and (output or given.inputs or given.dim):
        raise OptionError("-o, --inputs and --dim are for the built-in check, and not for --test.")
    if output is not None:
        check_destination(output)
    case = _case(source, flags, given)
    with working() as status:
        status.show("running the whole pipeline")
        culprit = debug.bisect(case, None if test is None else _command_test(test), status.show)
    if culprit is not None and output is not None:
        debug.save_case(culprit.case, output, culprit.fault)
    if as_json:
        found = culprit and _culprit_fields(culprit) | {"reproducer": output and str(output)}
        say_json(BISECT_FORMAT.wrap({"culprit": found}))
    elif culprit is None:
        say("The check passes after the whole pipeline, so there is nothing to find.")
    else:
        _describe(culprit)
        if output is not None:
            say(how_to_replay(culprit.case, output))
    if culprit is not None:
        raise typer.Exit(1)


def _culprit_fields(culprit: "Culprit") -> dict[str, object]:
    name = culprit.pass_.name
    plain = {key: value for key, value in vars(culprit).items() if key not in ("pass_", "case")}
    return {"pass": name, "distribution": next(iter(PASSES.distributions(name)), None), **plain}


def _describe(culprit: "Culprit") -> None:
    from passmgr.pipeline.failures import describe_pass

    say(f"{describe_pass(culprit.pass_)}, pass {culprit.number} of the run, makes the check fail.")
    if culprit.rewrite is not None:
        say(f"Rewrite {culprit.rewrite_number:,} of its {culprit.rewrites:,}: {culprit.rewrite}")
    elif culprit.rewrites:
        say("It fails with every rewrite refused, so the fault lies outside its ctx.step calls.")
    else:
        say("It does not call ctx.step, so its rewrites cannot be told apart.")
    say(f"The check: {culprit.fault}.")
    if culprit.fuel:
        say(f"`passmgr opt --max-rewrites {culprit.fuel}` stops just after that rewrite.")


def _command_test(command: str) -> "Callable[[ir.Model], str | None]":
    """Return a test that writes the model to a file and runs the command on it, with no shell."""
    from passmgr.ir.writing import write_model

    try:
        words = shlex.split(command)
    except ValueError as error:
        raise OptionError(f"--test cannot be split into words: {error}.") from None
    if not words:
        raise OptionError("--test is empty. Give a command.")
    if not any("{}" in word for word in words):
        words.append("{}")

    def test(model: "ir.Model") -> str | None:
        with temporary_folder() as folder:
            path = Path(folder, "model.onnx")
            write_model(model, path)
            arguments = [word.replace("{}", str(path)) for word in words]
            try:
                done = subprocess.run(arguments, capture_output=True, stdin=subprocess.DEVNULL)
            except OSError as error:
                raise OptionError(f"--test cannot run {words[0]!r}: {error.strerror}.") from None
        if done.returncode == 0:
            return None
        said = (done.stderr or done.stdout).decode(errors="replace").strip().rpartition("\n")[2]
        return f"the command exits with {done.returncode}" + (f" ({said[:300]})" if said else "")

    return test


def reduce(
    source: SourceArgument,
    *,
    output: Annotated[
        Path | None,
        flag(
            "--output -o FOLDER|OUT.onnx",
            "Where the smaller reproducer goes, or only its model. Default: NAME-reduced.",
        ),
        Writes.FOLDER,
    ] = None,
    time_limit: Annotated[
        float,
        flag("--time-limit SECONDS", "Stop after this long, with the smallest so far.", min=0),
    ] = 600,
    flags: PipelineFlags,
    given: InputFlags,
    as_json: JsonFlag = False,
) -> None:
    """Shrink a failing model, for as long as the same pass fails on it in the same way."""
    from passmgr import debug
    from passmgr.debug.reproducer import MANIFEST, check_destination, how_to_replay
    from passmgr.ir.structure import count_nodes
    from passmgr.ir.writing import write_model

    case = _case(source, flags, given)
    if output is None:
        named = source.resolve().parent if source.name == MANIFEST else source.resolve()
        output = named.with_name(f"{named.name if named.is_dir() else named.stem}-reduced")
    only_model = output.suffix.lower() == ".onnx"
    overwriting.writes(output, "--output")
    if not only_model:
        check_destination(output)
    with working() as status:
        status.show("reproducing the failure")
        smaller, failure = debug.reduce(case, time_limit=time_limit, report=status.show)
    if only_model:
        write_model(smaller.model, output)
    else:
        debug.save_case(smaller, output, str(failure))
    before, after = count_nodes(case.model), count_nodes(smaller.model)
    report = {
        "output": str(output),
        "pipeline": str(smaller.pipeline),
        "nodes_before": before,
        "nodes_after": after,
        "failure": str(failure),
    }
    gain = f"{before:,} nodes -> {after:,}, with the pipeline {smaller.pipeline}."
    written = f"Wrote {one_line(output)}." if only_model else how_to_replay(smaller, output)
    say_result(REDUCE_FORMAT.wrap(report), f"{gain}\n{failure}\n{written}", as_json)


def replay(
    reproducer_folder: Annotated[
        Path, typer.Argument(metavar="REPRODUCER", help="The folder that a failure named.")
    ],
    watch: InstrumentFlags,
) -> None:
    """Run a reproducer again. It ends as the first run did, or with 0 once the fault is gone."""
    from passmgr.debug import Reproducer, load_case
    from passmgr.pipeline import PassError, Progress

    case = load_case(reproducer_folder)
    if watch.check_each:
        case = dataclasses.replace(case, check="outputs")
    elif watch.verify_each and case.check == "crash":
        case = dataclasses.replace(case, check="structure")
    again = [Reproducer(watch.reproducer)] if watch.reproducer else []
    with working() as status, watch.watching() as instruments:
        try:
            case.run(*instruments, *again, Progress(status.show))
        except PassError as error:
            if error.__cause__ is not None:
                error.add("`passmgr --traceback replay ...` shows the calls that led there.")
            raise
    say(f"The failure is gone: {case.pipeline} now succeeds on this model.")
