"""The errors that a user can cause, and the wording they share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


class PassmgrError(Exception):
    """Base of every error that a user can cause. The message names the cause and the way out."""


class PassmgrWarning(UserWarning):
    """Something was accepted, but is unlikely to do what the user meant."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        if (heard := _heard.get()) is not None:
            heard.append(str(self))


@contextmanager
def listening() -> Iterator[list[str]]:
    """Yield a list of our warnings in the block, which an outer block then does not hear.

    Unlike `warnings.catch_warnings`, it leaves them to the user's filters and is safe for threads.
    """
    token = _heard.set(heard := list[str]())
    try:
        yield heard
    finally:
        _heard.reset(token)


class ModelError(PassmgrError):
    """A model cannot be read, or is not valid."""


class InputError(PassmgrError):
    """The values given to a model do not fit it."""


class OutputError(PassmgrError):
    """A result cannot be written where it was asked for."""


class OptionError(PassmgrError):
    """An option, an attribute or a configuration file is wrong."""


class PluginError(PassmgrError):
    """A plugin is missing or broken."""


class PipelineError(PassmgrError):
    """A pipeline cannot be parsed, ordered or finished."""


class PlacementError(PassmgrError):
    """The nodes cannot be placed on the engines as asked."""


class EngineError(PassmgrError):
    """An engine is badly described, or failed to compile, load or run a partition."""


class OutOfRange(EngineError):
    """A partition met a number that its device cannot hold, and gives no answer for a wrong one."""


class ArtifactError(PassmgrError):
    """A compiled model is damaged, or of a version that this release cannot read."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return `` Did you mean 'x'?`` for the known name nearest to `name`, or an empty string."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def other_version(file: object, found: object, known: int, *, is_compiled: bool = True) -> str:
    """Return the message for a file whose format this release does not read."""
    return (
        f"{file} has format version {found!r:.80}, and this passmgr reads version {known}. "
        f"Upgrade passmgr{', or compile the model again' * is_compiled}."
    )


def listing(items: Iterable[str], most: int = 8) -> str:
    """Join names for a message, quoted, and count those past the first `most`."""
    names = list(items)
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
