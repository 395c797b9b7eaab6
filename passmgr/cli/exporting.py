"""`passmgr export`."""

import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from passmgr.cli.common import JsonFlag, flag, say_result
from passmgr.cli.file_flags import Writes
from passmgr.cli.option_flags import CompileFlags
from passmgr.cli.progress import working
from passmgr.cli.summary import build_text, describe_build
from passmgr.errors import OptionError, OutputError
from passmgr.wording import one_line

if TYPE_CHECKING:
    from passmgr.cli.steps import Steps
    from passmgr.runtime.compiled import CompiledModel


def export(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A compiled folder, or an ONNX file to compile.")
    ],
    *,
    output: Annotated[Path, flag("--output -o OUT.onnx", "The file to write."), Writes.FILE],
    gear: Annotated[
        int | None,
        flag("--gear N", "Which of several input shapes to write, counting from 0.", min=0),
    ] = None,
    flags: CompileFlags,
    as_json: JsonFlag = False,
) -> None:
    """Write a model compiled for a provider such as QNN as one file for plain ONNX Runtime."""
    from passmgr.cli.steps import Steps
    from passmgr.compiler import exporting

    if model.is_dir() and output.resolve().is_relative_to(model.resolve()):
        raise OutputError(f"Cannot write {output}: it is inside {model}. Name a file elsewhere.")
    with (
        working() as status,
        _compiled(model, flags, Steps(status)) as compiled,
        _chosen(compiled, gear) as build,
    ):
        status.show("write")
        providers = exporting.export(build, output)
        report = describe_build(build, build) | {"providers": providers, "written": str(output)}
    lines = [build_text(report), f"\nWrote {one_line(output)}. ONNX Runtime opens it with:"]
    lines += [f"  {name} {json.dumps(options)}" for name, options in providers.items()]
    say_result(report, "\n".join(lines), as_json)


def _compiled(model: Path, flags: CompileFlags, steps: "Steps") -> "CompiledModel":
    from passmgr.compiler.exporting import outside_bodies
    from passmgr.compiler.session import Session
    from passmgr.runtime.loading import load

    if model.is_dir():
        if flags.any_given:
            raise OptionError(f"{model} is compiled already, so it takes no engines or options.")
        return load(model)
    session = Session.of(flags.options("compile"))
    session = replace(session, targets=list(map(outside_bodies, session.targets)))
    return session.compile(steps.read(model), model, [steps])


def _chosen(compiled: "CompiledModel", gear: int | None) -> AbstractContextManager["CompiledModel"]:
    from passmgr.ir.reference.feeds import make_inputs
    from passmgr.runtime.compiled import shapes_text

    if compiled.max_context:
        raise OptionError(
            "With max_context it is passmgr that keeps the cache, so the model cannot run without "
            "it. Deploy the compiled folder, or fix the shapes with input_shape."
        )
    if not (gears := compiled.gears):
        if gear is not None:
            raise OptionError("--gear: the model has no gears. Drop it.")
        return nullcontext(compiled)
    if gear is None or gear >= len(gears):
        listed = "".join(f"\n  {n}: {one_line(shapes_text(s))}" for n, s in enumerate(gears))
        raise OptionError(f"A file holds one gear. Choose it with --gear:{listed}")
    return compiled.build_for(make_inputs(compiled.interface, shapes=gears[gear]))
