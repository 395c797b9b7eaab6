"""`passmgr run`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passmgr.cli.common import JsonFlag, flag, say_result, tell
from passmgr.cli.file_flags import Writes
from passmgr.cli.input_flags import RunFlags
from passmgr.cli.instrument_flags import InstrumentFlags
from passmgr.cli.option_flags import CompileFlags
from passmgr.cli.progress import working
from passmgr.cli.summary import (
    build_text,
    describe_build,
    describe_check,
    times_text,
    verifying_hint,
)
from passmgr.wording import one_line, plural

if TYPE_CHECKING:
    from passmgr.cli.run_target import RunTarget
    from passmgr.ir.reference.check import Check

_VALUES_SHOWN = 8

ModelOrFolder = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX or .pt2 file, or a compiled folder.")
]


def run(
    model: ModelOrFolder,
    *,
    given: RunFlags,
    output: Annotated[
        Path | None, flag("--output -o OUT.npz", "Write the outputs, by name."), Writes.FILE
    ] = None,
    check: Annotated[
        bool,
        flag(
            "--check",
            "Compare the outputs with ONNX Runtime's, or with those of a test_data_set folder. "
            "Exit with 1 if they are wrong.",
        ),
    ] = False,
    flags: CompileFlags,
    as_json: JsonFlag = False,
    watch: InstrumentFlags,
) -> None:
    """Optimise, cut and compile a model, run it, and say how it went."""
    from passmgr.cli.run_target import opened
    from passmgr.cli.steps import Steps
    from passmgr.ir.reference.npz import write_npz
    from passmgr.runtime.dumping import Hook

    check = check or given.reference is not None
    with working() as status:
        options = flags.options()
        steps = Steps(status)
        with opened(
            model, options, given, steps, watch, needs_original=check, or_data_set=True
        ) as target:
            build, feeds, seed = target.build, target.feeds, target.seed
            with steps.step("load"):
                build.prepare(lambda done, total: status.show("load", done, total))
            with steps.step("run"):
                try:
                    outputs = build.run(feeds)
                except KeyboardInterrupt as interrupt:
                    tell(str(interrupt) or "The run was interrupted.")
                    raise
            dumps = build.step_hook.dumper.folder if isinstance(build.step_hook, Hook) else None
            if options.enable_dump and dumps is None:
                tell("warning: Nothing was dumped. A run starts at step 0: check dump_step.")
            build.step_hook = None  # the check may run the model again
            if output is not None:
                write_npz(output, outputs)
            verdict = None
            if check:
                with steps.step("check"):
                    verdict = _checked(target, outputs, by_data_set=given.reference is None)
    report = {
        **describe_build(target.compiled, build),
        "inputs": _describe(feeds),
        "inputs_made_up": not given.inputs,
        "seed": seed,
        "outputs": _describe(outputs),
        "written": output and str(output),
        "dumps": dumps and str(dumps),
        "profile": [str(path) for path in build.profile_files],
        "jobs": steps.jobs,
        "seconds": steps.seconds,
        "check": verdict and describe_check(verdict),
    }
    say_result(report, _text(report), as_json)
    if verdict is not None and not verdict.passed:
        raise typer.Exit(1)


def _checked(target: "RunTarget", outputs: Mapping[str, Any], by_data_set: bool) -> "Check":
    """Judge by a data set's outputs, and by ONNX Runtime where those are missing or differ."""
    from passmgr.debug.audit import check_run, computed_in
    from passmgr.ir.reference.check import Check, check_stored

    build, original, read = target.build, target.original, target.read

    def by_reference() -> Check:
        assert original is not None
        return check_run(build, original, target.feeds, outputs, target.seed, target.cut)

    if not (by_data_set and read.expected):
        return by_reference()
    typed = original or build.interface
    stored = check_stored(outputs, read.expected, str(read.data_set), typed, computed_in(build))
    if original is None or (stored.passed and len(read.expected) == len(outputs)):
        return stored
    other = by_reference()
    if not stored.passed and other.passed:
        return Check(
            "wrong", f"{stored.message}. The data set may be at fault: the run {other.message}"
        )
    verdict = other.verdict if stored.passed else "wrong"
    return Check(verdict, f"{stored.message}; against ONNX Runtime: {other.message}")


def _describe(values: Mapping[str, Any]) -> dict[str, str]:
    def kind(value: Any) -> str:
        if value is None or isinstance(value, list | dict):
            return "none" if value is None else plural(len(value), "item")
        return f"{'string' if value.dtype == object else value.dtype}{list(value.shape)}"

    return {name: kind(value) for name, value in values.items()}


def _text(report: Mapping[str, Any]) -> str:
    def values(described: Mapping[str, str]) -> str:
        shown = [f"{one_line(name)} {kind}" for name, kind in described.items()]
        rest = len(shown) - _VALUES_SHOWN
        return ", ".join(shown[:_VALUES_SHOWN] + [f"and {rest:,} more"] * (rest > 0)) or "none"

    origin = f" (made up, seed {report['seed']})" if report["inputs_made_up"] else ""
    lines = [
        build_text(report),
        "",
        f"Inputs{origin}: {values(report['inputs'])}",
        f"Outputs: {values(report['outputs'])}",
        times_text(report["seconds"]),
    ]
    if report["written"]:
        lines.append(f"Wrote {one_line(report['written'])}")
    if report["dumps"]:
        lines.append(f"Dumped to {one_line(report['dumps'])}")
    if report["profile"]:
        lines.append(f"Profile: {one_line(', '.join(report['profile']))}")
    if check := report["check"]:
        outcome = "passed" if check["passed"] else "FAILED, the result is wrong"
        lines.append(f"Check {outcome}: {check['message']}.")
        lines += [] if check["passed"] else verifying_hint(report["compilers"])
    return "\n".join(lines)
