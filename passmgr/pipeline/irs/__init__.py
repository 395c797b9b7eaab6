"""The IRs that the manager runs on, each known through a small adapter."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

import onnx_ir as ir

from passmgr.errors import ModelError, PipelineError

T = TypeVar("T")


class IrAdapter(ABC, Generic[T]):
    """How to copy, print and verify one IR. `register_ir` makes it known."""

    @abstractmethod
    def copy(self, unit: T) -> T:
        """Return a copy that no pass on the original reaches. An immutable unit is its own."""

    @abstractmethod
    def lines(self, unit: T) -> Iterable[str]:
        """List the unit, which may be broken."""

    @abstractmethod
    def fault(self, unit: T) -> str | None:
        """Say how the unit is broken, if it is."""

    def restore(self, unit: T, saved: T) -> None:
        """Give the unit the contents of an earlier copy, when a ``try`` rolls back."""
        if saved is not unit and hasattr(unit, "__dict__"):
            vars(unit).clear()
            vars(unit).update(vars(saved))
        if self.fingerprint(unit) != self.fingerprint(saved):
            raise PipelineError(
                f"A `try` cannot roll back a {type(unit).__name__}, whose contents are not in its "
                f"`__dict__`. Give {type(self).__name__} a method `restore`."
            )

    def fingerprint(self, unit: T) -> object:
        """Return something that is equal for two states only if no pass changed the unit."""
        return list(self.lines(unit))

    def refresh(self, unit: T) -> None:
        """Bring whatever is derived from the unit up to date, after a pass has changed it."""


_ADAPTERS: dict[type, IrAdapter[Any]] = {}
_BUILT_IN = {"onnx_ir": "onnx_models", "torch.fx": "fx_graphs"}
"""The modules that register a library's IR. Whoever has such a unit has imported the library."""


def register_ir(kind: type[T], adapter: IrAdapter[T]) -> None:
    """Let pipelines run on instances of the class, and of its subclasses."""
    if not isinstance(adapter, IrAdapter):
        raise PipelineError(f"register_ir needs an instance of IrAdapter, not {adapter!r}.")
    _ADAPTERS[kind] = adapter


def adapter_of(unit: object) -> IrAdapter[Any]:
    """Return the adapter of the unit's IR."""
    for library, module in _BUILT_IN.items():
        if type(unit) not in _ADAPTERS and library in sys.modules:
            __import__(f"{__name__}.{module}")
    for kind in type(unit).__mro__:
        if kind in _ADAPTERS:
            return _ADAPTERS[kind]
    raise ModelError(
        f"A pipeline edits an onnx_ir.Model, and was given a {type(unit).__name__}. "
        "passmgr.optimize takes a path or a ModelProto too, and passmgr.pipeline.register_ir "
        "adds another IR."
    )


def in_play(model: object, unit: object) -> list[Any]:
    """Return what passes may still work on: the unit, after any ONNX model that it came from."""
    return [model, unit] if unit is not model and isinstance(model, ir.Model) else [unit]
