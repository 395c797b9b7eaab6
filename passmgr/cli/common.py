"""How commands declare their flags, the single ones that they share, and how they print."""

import dataclasses
import functools
import inspect
import json
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from passmgr import overwriting
from passmgr.cli.file_flags import Writes, declare_arguments
from passmgr.wording import printable


class Command(TyperCommand):
    """Typer's help, less the ``<bool>`` after a plain flag, and the braces round an argument."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters: list[Any] = super().get_params(ctx)
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]


class Group(TyperGroup, Command):
    """The same, for a command that has commands."""


def flag(usage: str, help: str, **settings: Any) -> Any:
    """Declare a flag by its names and the name of its value, as in ``--output -o FILE``."""
    names = [word for word in usage.split() if word.startswith("-")]
    metavar = " ".join(usage.split()[len(names) :]) or None
    return typer.Option(*names, metavar=metavar, help=help, **settings)


ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or .pt2 file.")]
OutputModelFlag = Annotated[Path, flag("--output -o OUT.onnx", "The file to write."), Writes.MODEL]
MaxPartitionsFlag = Annotated[
    int | None, flag("--max-partitions N", "Exit with 1 if there are more partitions.", min=0)
]
TrustFlag = Annotated[
    bool, flag("--trust-model", "Load a model even if that can run code, as a .pt2 file can.")
]
JsonFlag = Annotated[bool, flag("--json", "Print the result as JSON.")]


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and hand the command the dataclass.

    The paths among the arguments are checked first, so that no output replaces another file.
    """
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)
    declared = (mark for parameter in parameters for mark in get_args(parameter.annotation))
    if any(str(getattr(mark, "metavar", "")).startswith(("MODEL", "BEFORE")) for mark in declared):
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter("trust", kind, default=False, annotation=TrustFlag))

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        with overwriting.guarded(), ExitStack() as stack:
            declare_arguments(parameters, arguments)
            if arguments.pop("trust", False):
                from passmgr.ir.importers import trusting

                stack.enter_context(trusting())
            filled = {
                name: group(**{f.name: arguments.pop(f.name) for f in dataclasses.fields(group)})
                for name, group in groups.items()
            }
            command(**arguments, **filled)

    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(wrapper)["__signature__"] = inspect.Signature(keywords)
    return wrapper


def guard_partitions(count: int, most: int | None) -> None:
    """Fail the check that `--max-partitions` asks for."""
    if most is not None and count > most:
        tell(f"Check FAILED: there are {count:,} partitions, and --max-partitions is {most:,}.")
        raise typer.Exit(1)


def say(text: str = "") -> None:
    """Print a result."""
    print(printable(text))


def tell(text: str) -> None:
    """Print a warning, an error or progress."""
    print(printable(text), file=sys.stderr)


def complain(kind: str, message: object) -> None:
    """Print an error or a warning. Its later lines are indented, so none passes for a new one."""
    tell(re.sub(r"\n(?=\S)", "\n  ", f"{kind}: {message}"))


def say_json(result: Any) -> None:
    """Print a result as JSON."""
    print(json.dumps(result, indent=2, allow_nan=False))


def say_result(result: Any, text: str, as_json: bool) -> None:
    """Print a result as JSON, or else its text."""
    if as_json:
        say_json(result)
    else:
        say(text)
