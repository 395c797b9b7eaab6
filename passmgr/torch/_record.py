"""What ran where."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from passmgr.errors import PassmgrWarning, listing
from passmgr.wording import table


@dataclass(frozen=True)
class Step:
    """A partition that ran on an engine, or the operators that ran in torch for one reason.

    Attributes:
        engine: The engine's name, or ``torch``.
        nodes: Their names, each of which starts with its layer.
        note: Why they stayed in torch or, for an engine, that it is simulated.
    """

    engine: str
    nodes: tuple[str, ...]
    note: str = ""


@dataclass
class Record:
    """The steps of the forward calls in a `recording` block. `str` gives a table."""

    steps: list[Step] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.steps:
            return "Nothing ran through torch.compile(backend='passmgr')."
        rows = [
            (step.engine, runs, len(step.nodes), listing(step.nodes, 2), step.note)
            for step, runs in Counter(self.steps).items()
        ]
        return table(("ran on", "times", "nodes", "such as", "note"), rows)


_open: ContextVar[tuple[Record, ...]] = ContextVar("records", default=())


@contextmanager
def recording() -> Iterator[Record]:
    """Record what runs where, in the calls that this thread makes within the block."""
    record = Record()
    token = _open.set((*_open.get(), record))
    try:
        yield record
    finally:
        _open.reset(token)


def ran(steps: Iterable[Step]) -> None:
    """Add to the open records."""
    for record in _open.get():
        record.steps += steps


def warn(message: str) -> None:
    """Warn without a line of source, since the callers are generated code."""
    seen = globals().setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, PassmgrWarning, "torch.compile", 0, __name__, seen)
