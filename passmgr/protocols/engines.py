"""The contract between an engine and the compiler."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any, Protocol, runtime_checkable

import onnx_ir as ir

from passmgr.ir.refusal import Refusal, RefusalKind
from passmgr.options import Options


@dataclass(frozen=True)
class Verdict:
    """Whether an engine takes a node. Make one with `yes` or `no`."""

    supported: bool
    reason: str = ""
    sub_engines: tuple[str, ...] = ()
    together: Hashable | None = None

    def __bool__(self) -> bool:
        return self.supported

    @property
    def kind(self) -> RefusalKind | None:
        """What a refusal is about, or None if the node is taken."""
        return None if self.supported else Refusal(self.reason).kind

    @staticmethod
    def yes(*sub_engines: str, together: Hashable | None = None) -> "Verdict":
        """Take the node.

        Args:
            sub_engines: The parts of the engine that can run it, the best first.
            together: Stands for one match of a pattern. The engine gets all the nodes with the
                same one, in one partition, or none of them.
        """
        if not sub_engines and together is None:
            return _YES
        return Verdict(True, "", sub_engines, together)

    @staticmethod
    def no(reason: str, kind: RefusalKind | None = None) -> "Verdict":
        """Refuse the node. Leave its name out of the reason, so that alike refusals group.

        Args:
            kind: What it lacks: ``operator``, ``type``, ``rank``, ``attribute``, ``shape`` or
                ``opset``.
        """
        return Verdict(False, Refusal(reason, kind) if kind else reason)

    @staticmethod
    def unless(reason: str | None) -> "Verdict":
        """Refuse the node if there is a reason to, and take it otherwise."""
        return Verdict(False, reason) if reason else _YES


_YES = Verdict(True)


@dataclass(frozen=True)
class BuildContext:
    """What an engine's `compile` is told of the build, if it has a parameter named ``build``.

    Attributes:
        abandoned: Set once nobody wants the result, as after Ctrl-C or another job's failure.
    """

    abandoned: Event = field(default_factory=Event)


class Executable(Protocol):
    """A loaded partition."""

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Compute every output from the inputs, by name, and leave the inputs unchanged.

        A tensor is a numpy array (of an ``ml_dtypes`` type for bfloat16 and narrower, of objects
        for strings), a sequence a list, a map a dict, and an empty optional None.
        """


@runtime_checkable
class Engine(Protocol):
    """Something that compiles and runs parts of a model.

    It may have any of the optional members that `passmgr.Target` lists.
    """

    @property
    def name(self) -> str:
        """The name that users give to ``--engine``."""

    def support(self, model: ir.Model) -> Mapping[ir.Node, Verdict]:
        """Judge the nodes of the model, those in bodies too. A node left out is refused.

        The verdict on an If, Loop or Scan is about that operator alone, and not its bodies.
        """

    def compile(self, part: ir.Model, out: Path) -> None:
        """Write into the empty folder `out` all that `load` needs. Needs no device."""

    def load(self, out: Path) -> Executable:
        """Open what `compile` wrote, which may have moved since. Needs no compiler."""


def call_compile(
    engine: Engine, part: ir.Model, out: Path, build: BuildContext | None = None
) -> None:
    """Call the engine's `compile`, with `build` if it has a parameter of that name."""
    method: Callable[..., None] = engine.compile
    if inspect.ismethod(method) and _takes_build(method.__func__):
        method(part, out, build=build or BuildContext())
    else:
        method(part, out)


@functools.lru_cache(maxsize=256)
def _takes_build(function: Callable[..., Any]) -> bool:
    return "build" in inspect.signature(function).parameters


@runtime_checkable
class Configurable(Protocol):
    """An engine that depends on the user's options."""

    def configured(self, options: Options) -> Engine:
        """Return the engine to use under these options."""
