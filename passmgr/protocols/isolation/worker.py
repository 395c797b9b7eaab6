"""What an isolated engine's child process does, and the messages that it exchanges.

The parent sends a `Call`. The child sends `STARTED` once it has the engine, then the number of
each weight that the engine reads, and at last a `Reply`.
"""

import functools
import os
import pickle
import sys
import threading
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from passmgr.errors import EngineError, PassmgrWarning
from passmgr.ir.structure import all_nodes
from passmgr.protocols.engines import Verdict, call_compile
from passmgr.protocols.errors import EngineUnavailable, message_of, portable
from passmgr.protocols.isolation.transfer import unpack_model, unpack_operators

STARTED = "started"
_IDLE_SECONDS = 300
"""Compilers keep much of the memory that they took, so a child without work ends."""
_followed = dict(os.environ)


class Call(NamedTuple):
    """A call of `compile` into the folder `out`, or of `support` if there is none.

    Attributes:
        number: Tells apart engines that pickle alike, since each may keep state of its own.
        folder: The parent's working folder, which the child follows, as it does the rest.
        task: A pickled function of the engine, to call instead. It stands for `model` and `out`.
    """

    number: int
    engine: bytes
    model: bytes
    out: Path | None
    folder: str
    environment: dict[str, str]
    import_path: list[str]
    task: bytes | None = None
    operators: bytes = b""


class Reply(NamedTuple):
    """Verdicts by a node's place in `all_nodes`, a task's result, or an error and its traceback."""

    verdicts: Any
    error: EngineError | None
    traceback: str
    warnings: list[tuple[str, type[Warning]]]


def serve(connection: Connection) -> None:
    """Answer calls until the parent has no more."""
    try:
        while connection.poll(_IDLE_SECONDS):
            connection.send(_answer(connection.recv(), connection))
    except (EOFError, ConnectionError):
        return


def _answer(call: Call, connection: Connection) -> Reply:
    talking, verdicts, error, trace = threading.Lock(), None, None, ""
    is_over = False

    def fetch(number: int) -> bytearray:
        content = bytearray()
        with talking:
            if is_over:
                raise EngineError("An isolated engine can read weights only during their call.")
            connection.send(number)
            while piece := connection.recv_bytes():
                content += piece
        return content

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")  # the parent's filters decide
        try:
            _follow(call)
            unpack_operators(call.operators)
            engine, model = _engine(call.number, call.engine), unpack_model(call.model, fetch)
            connection.send(STARTED)
            if call.task is not None:
                verdicts = pickle.loads(call.task)(engine)
            elif call.out is None:
                verdicts = _plain(engine.support(model), model)
            else:
                call_compile(engine, model, call.out)
        except Exception as raised:
            error, trace = portable(raised), traceback.format_exc()
    with talking:
        is_over = True
    return Reply(verdicts, error, trace, [(str(w.message), _known(w.category)) for w in caught])


def _follow(call: Call) -> None:
    """Make the parent's changes, but keep the engine's own, and the child's temporary folder."""
    os.chdir(call.folder)
    sys.path[:] = call.import_path
    wanted = call.environment
    for name in (_followed.keys() | wanted.keys()) - {"TMPDIR"}:
        if name not in wanted:
            os.environ.pop(name, None)
        elif wanted[name] != _followed.get(name):
            os.environ[name] = wanted[name]
    _followed.clear()
    _followed.update(wanted)


@functools.lru_cache(maxsize=8)
def _engine(number: int, content: bytes) -> Any:
    try:
        return pickle.loads(content)
    except Exception as error:
        raise EngineUnavailable(
            f"It is isolated, and its child process cannot rebuild it. {message_of(error)}"
        ) from error


def _plain(verdicts: object, model: ir.Model) -> dict[object, object]:
    """Return verdicts with no object of the engine's own. What is amiss in them stays amiss."""
    if not isinstance(verdicts, Mapping):
        raise EngineError(f"it returned {type(verdicts).__name__}, not verdicts by node.")
    places = {node: place for place, node in enumerate(all_nodes(model.graph))}
    matches: dict[object, int] = {}

    def plain(verdict: object) -> object:
        if not isinstance(verdict, Verdict):
            return bool(verdict)
        if verdict.together is None:
            return verdict
        return replace(verdict, together=matches.setdefault(verdict.together, len(matches)))

    return {places[key] if key in places else str(key): plain(v) for key, v in verdicts.items()}


def _known(category: type[Warning]) -> type[Warning]:
    """Return the nearest class that the parent is sure to have."""
    return next(c for c in category.__mro__ if c is PassmgrWarning or c.__module__ == "builtins")
