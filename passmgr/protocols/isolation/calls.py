"""The parent's side of a call in a child process: sending it, waiting, and saying how it ended."""

import functools
import itertools
import os
import pickle
import shutil
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir

from passmgr.errors import EngineError
from passmgr.ir.io.streaming import pieces
from passmgr.ir.structure import all_nodes
from passmgr.protocols.engines import BuildContext, Verdict
from passmgr.protocols.errors import EngineUnavailable, message_of
from passmgr.protocols.isolation import processes, transfer
from passmgr.protocols.isolation.worker import STARTED, Call, Reply

_LAST_LINES, _LONGEST_LINE = 5, 300
_WATCH_SECONDS = 0.1
_START_SECONDS = 600
"""For importing the engine, which does not count against its limit."""

_numbers = itertools.count()
_imported: transfer.Definitions = {}


class Crash(EngineError):
    """The child died during a call."""


class Hang(Crash):
    """The child was ended, since a call took too long or was no longer wanted."""


class Calls:
    """Calls one engine in child processes, each of which gets a copy of it.

    Args:
        seconds: How long one call may take.
    """

    def __init__(self, engine: object, seconds: float) -> None:
        self.seconds = seconds
        self._engine, self._number = engine, next(_numbers)

    def support(self, model: ir.Model) -> dict[ir.Node, Verdict]:
        """Ask about a model, or raise a `Crash`."""
        nodes: dict[object, Any] = dict(enumerate(all_nodes(model.graph)))
        verdicts = self._call(model, None, threading.Event())
        return {nodes.get(place, place): verdict for place, verdict in verdicts.items()}

    def compile(self, part: ir.Model, out: Path, build: BuildContext | None = None) -> None:
        """Compile into the empty folder `out`, or raise a `Crash`."""
        self._call(part, out, (build or BuildContext()).abandoned)

    def apply(self, task: Callable[[Any], Any]) -> Any:
        """Return what a picklable function makes of the engine, or raise a `Crash`."""
        nothing = ir.Model(ir.Graph([], [], nodes=[]), ir_version=4)
        return self._call(nothing, None, threading.Event(), pickle.dumps(task))

    @functools.cached_property
    def _packed(self) -> bytes:
        try:
            content, named = transfer.pack_engine(self._engine)
        except Exception as error:
            raise EngineUnavailable(
                f"It is isolated, but cannot be sent to a child process. {message_of(error)}. "
                "Have it open files, sessions and devices when it first uses them."
            ) from error
        if any(_imported.get(name, code) is not code for name, code in named.items()):
            processes.retire_idle()  # they have a module that was since loaded again
        _imported.update(named)
        return content

    def _call(
        self,
        model: ir.Model,
        out: Path | None,
        abandoned: threading.Event,
        task: bytes | None = None,
    ) -> Any:
        try:
            content, held = transfer.pack_model(model)
        except (TypeError, AttributeError, pickle.PickleError) as error:
            raise EngineUnavailable(
                f"It is isolated, and the model's `meta` cannot be sent to it. {message_of(error)}"
            ) from error
        setting = os.getcwd(), dict(os.environ), sys.path  # noqa: PTH109
        operators = transfer.pack_operators(None if task else model.opset_imports)
        call = Call(self._number, self._packed, content, out, *setting, task, operators)
        reply = self._attempt(call, held, abandoned, fresh=False)
        for message, category in reply.warnings:
            warnings.warn(message, category, stacklevel=2)
        if reply.error is not None:
            raise reply.error from EngineError(f"in its child process:\n{reply.traceback}")
        return reply.verdicts

    def _attempt(
        self, call: Call, held: Sequence[ir.TensorProtocol], abandoned: threading.Event, fresh: bool
    ) -> Reply:
        is_used = False
        try:
            with processes.borrowed(fresh=fresh) as child:
                is_used = child.is_used
                return self._exchange(child, call, held, abandoned)
        except (Crash, EngineUnavailable) as error:
            if isinstance(error, Hang) or not is_used:
                raise
        # An earlier call may have corrupted its heap, and this one must not get the blame.
        if call.out is not None:
            shutil.rmtree(call.out)
            call.out.mkdir()
        return self._attempt(call, held, abandoned, fresh=True)

    def _exchange(
        self,
        child: processes.Child,
        call: Call,
        held: Sequence[ir.TensorProtocol],
        abandoned: threading.Event,
    ) -> Reply:
        connection, has_started = child.connection, False
        with _watched(child, abandoned) as watch:
            try:
                connection.send(call)
                while not isinstance(message := connection.recv(), Reply):
                    if message == STARTED:
                        has_started, watch.deadline = True, time.monotonic() + self.seconds
                    else:
                        for piece in filter(len, pieces(held[message])):
                            connection.send_bytes(piece)
                        connection.send_bytes(b"")
            except (EOFError, ConnectionError):
                ending, last_words = _ending(child.wait()), _last_words(child.output())
                if not has_started:
                    raise EngineUnavailable(
                        f"Its child process {ending} while starting.{last_words}"
                    ) from None
                if watch.has_killed:
                    raise Hang(
                        f"Its process gave no answer in {self.seconds:g} s (engine_timeout), and "
                        f"was ended.{last_words}"
                    ) from None
                raise Crash(f"Its process {ending}.{last_words}") from None
        print(child.output(), end="", file=sys.stderr)
        return message


class _Watch:
    deadline = 0.0
    has_killed = False


@contextmanager
def _watched(child: processes.Child, abandoned: threading.Event) -> Iterator[_Watch]:
    """Kill the child if the block outlasts the deadline, or is abandoned."""
    watch, done = _Watch(), threading.Event()
    watch.deadline = time.monotonic() + _START_SECONDS

    def look() -> None:
        while not done.wait(_WATCH_SECONDS):
            if abandoned.is_set() or time.monotonic() > watch.deadline:
                watch.has_killed = True
                child.kill()

    threading.Thread(target=look, name="passmgr-watch", daemon=True).start()
    try:
        yield watch
    finally:
        done.set()


def _ending(status: int | None) -> str:
    if status is None or status >= 0:
        return "ended" if status is None else f"exited with status {status}"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    why = "perhaps for lack of memory" if name == "SIGKILL" else signal.strsignal(-status)
    return f"was killed by {name} ({why})"


def _last_words(output: str) -> str:
    lines = [line.strip()[:_LONGEST_LINE] for line in output.splitlines() if line.strip()]
    return "\nIts last output:\n" + "\n".join(lines[-_LAST_LINES:]) if lines else ""
