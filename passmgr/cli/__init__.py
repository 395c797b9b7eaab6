"""The command line. Exit status: 0; 1 where a check fails; 2 for bad input; 70 for our own bug."""

import importlib
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from passmgr import cleanup
from passmgr.cli.common import Command, Group, complain, flag, say, tell, with_flag_groups
from passmgr.cli.start_up import start
from passmgr.errors import PassmgrError, PassmgrWarning

_MODULES = {
    "run": "running",
    "compile": "compiling",
    "export": "exporting",
    **dict.fromkeys(("partition", "merge"), "partitioning"),
    "opt": "opt",
    **dict.fromkeys(("explain", "report", "diff"), "explaining"),
    "compare": "compare",
    "tile": "tile",
    "cache": "cache",
    "doctor": "doctor",
    "list": "listing",
    "options": "options",
    **dict.fromkeys(("bisect", "reduce", "replay"), "debug"),
}
"""The commands in the order of the help, each with its module."""


def _app(command: str | None) -> typer.Typer:
    """Return the program with only this command or, if there is none such, with all of them."""
    app = typer.Typer(
        help="Optimise an ONNX model, cut it across an NPU and the CPU, compile it and run it.",
        epilog="Start with `passmgr run MODEL.onnx --check`. Each command has its own --help.\n\n"
        "Exit status: 0; 1 if a check fails; 2 for bad input; 70 for a bug.",
        cls=Group,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_global_flags)
    for name in [command] if command in _MODULES else _MODULES:
        module = importlib.import_module(f"passmgr.cli.{_MODULES[name]}")
        if name == "options":
            app.add_typer(module.app, name=name)
        elif name == "list":
            app.command(name, cls=Command)(module.list_things)
        else:
            panel = "Debugging passes" if _MODULES[name] == "debug" else None
            function = with_flag_groups(getattr(module, name))
            app.command(cls=Command, rich_help_panel=panel)(function)
    return app


def _command_in(arguments: Sequence[str]) -> str | None:
    return next((word for word in arguments if word != "--traceback"), None)


def _print_version(asked: bool) -> None:
    if asked:
        import passmgr

        say(f"passmgr {passmgr.__version__}")
        raise typer.Exit


def _global_flags(
    version: Annotated[
        bool, flag("--version", "Print the version.", callback=_print_version, is_eager=True)
    ] = False,
    traceback: Annotated[
        bool, flag("--traceback", "Show where in the code an error arose.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if arguments is None:
        start(_command_in(sys.argv[1:]))
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    with _interrupted_by_signals():
        try:
            status = _run(arguments)
            print(end="", flush=True)
        except BrokenPipeError:
            _discard_unread()
            return 141
    return status


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """Unwind on SIGTERM and SIGHUP as on Ctrl-C, and then end the process by that signal."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) > 2:  # `timeout` sends two at once, so it takes a third to insist
            cleanup.terminate(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    cleanup.swap_handlers(signal.SIG_DFL, interrupt)
    try:
        yield
    finally:
        if received:
            cleanup.terminate(received[0])
        cleanup.swap_handlers(interrupt, signal.SIG_DFL)


def _discard_unread() -> None:
    """Drop what a closed pipe did not take, or Python would fail on it again as it exits."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(arguments: list[str]) -> int:
    shown: set[str] = set()

    def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            complain("warning", message)

    with warnings.catch_warnings():
        warnings.simplefilter("always", PassmgrWarning)
        warnings.showwarning = show_warning
        try:
            _app(_command_in(arguments))(arguments, prog_name="passmgr")
        except SystemExit as stop:
            if isinstance(stop.__context__, BrokenPipeError):  # which Typer turns into status 1
                raise stop.__context__ from None
            return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        except Exception as error:
            if arguments[:1] == ["--traceback"] or isinstance(error, BrokenPipeError):
                raise
            return _report(error)
    return 0


def _report(error: Exception) -> int:
    if isinstance(error, PassmgrError | OSError):
        complain("error", error)
    elif isinstance(error, MemoryError):
        tell("error: Out of memory. Try smaller inputs, or a machine with more.")
    else:
        complain(
            "internal error",
            f"{type(error).__name__}: {error}\nThis is a bug in passmgr or in a "
            "plugin. `passmgr --traceback COMMAND ...` shows where.",
        )
        return 70
    return 2
