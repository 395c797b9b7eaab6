"""Typed attributes of nodes, values and graphs, stored as text in ``metadata_props``."""

import reprlib
import sys
from dataclasses import dataclass
from types import GenericAlias
from typing import Any, Generic, Literal, TypeVar, cast

import onnx_ir as ir

from passmgr.errors import OptionError
from passmgr.ir import catalogue

T = TypeVar("T")
Holder = ir.Node | ir.Value | ir.Graph
_HOLDERS = {"node": ir.Node, "value": ir.Value, "graph": ir.Graph}
_SCALARS = (bool, int, float, str)
_TYPE_NAMES: dict[object, str] = {
    **{scalar: scalar.__name__ for scalar in _SCALARS},
    **{GenericAlias(list, scalar): f"list[{scalar.__name__}]" for scalar in _SCALARS},
    list: "list[str]",
    list[list[int]]: "list[list[int]]",
}
_declared: dict[str, "Key[Any]"] = {}
_declarers: dict[str, str] = {}
CONSTRAINTS: set[str] = set()
"""The wire names of the constraints declared so far."""


@dataclass(frozen=True)
class Key(Generic[T]):
    """An attribute's wire name and type: ``Key("my.tile_size", int)``.

    Args:
        name: The name in ``metadata_props``.
        type: ``bool``, ``int``, ``float``, ``str``, or a list of one, such as ``list[int]``.
            A bare ``list`` holds strings.
        on: What may carry it.
        constraint: Whether a pass that loses or merges it must be reported.
        within: The values that an ``int`` may take.

    Raises:
        OptionError: Another module declared this name, or GE gives it another type. GE's names
            belong to nobody, so several modules may declare one alike.
    """

    name: str
    type: type[T]
    on: Literal["node", "value", "graph"] = "node"
    constraint: bool = False
    within: range | None = None

    def __post_init__(self) -> None:
        if self.type not in _TYPE_NAMES or self.on not in _HOLDERS:
            raise OptionError(
                f"The attribute {self.name!r} cannot be a {self.type!r} on a {self.on!r}. Declare"
                " a bool, int, float, str or a list of one, on a 'node', 'value' or 'graph'."
            )
        known = catalogue.entries().get(self.name)
        if known and known.types and self.type_name not in known.types:
            raise OptionError(
                f"The attribute {self.name!r} is GE's, of type {known.type}, so it cannot be"
                f" declared as {self.type_name}. Use GE's type, or another name."
            )
        module = _declaring_module()
        first = _declarers.setdefault(self.name, module)
        if _declared.setdefault(self.name, self) != self or (first != module and not known):
            raise OptionError(
                f"The attribute {self.name!r} is declared twice, by {first} and by {module}."
                " Rename one, or import the first."
            )
        if self.constraint:
            CONSTRAINTS.add(self.name)

    @property
    def type_name(self) -> str:
        """The type as the catalogue spells it."""
        return _TYPE_NAMES[self.type]

    def get(self, holder: Holder) -> T | None:
        """Return the attribute, or None where it is not set."""
        text = holder.metadata_props.get(self.name)
        if text is None or self.type is str:
            return cast("T | None", text)
        return self._checked(catalogue.decode(text, self.type_name), text, holder)

    def set(self, holder: Holder, value: T) -> None:
        """Store the attribute, after checking its type and its holder."""
        if not isinstance(holder, _HOLDERS[self.on]):
            raise OptionError(f"The attribute {self.name!r} belongs on a {self.on}.")
        holder.metadata_props[self.name] = self.encode(value, holder)

    def remove(self, holder: Holder) -> None:
        """Take the attribute away, if it is there."""
        holder.metadata_props.pop(self.name, None)

    def encode(self, value: object, holder: Holder | None = None) -> str:
        """Return the text that stands for a value, after checking it."""
        typed = catalogue.conform(value, self.type_name)
        return catalogue.encode(self._checked(typed, value, holder))

    def _checked(self, typed: object, given: object, holder: Holder | None) -> T:
        within = self.within
        if typed is None or (within is not None and typed not in within):
            span = "" if within is None else f" from {within[0]} to {within[-1]}"
            where = "" if holder is None else f" of {self.on} {holder.name!r}"
            raise OptionError(
                f"The attribute {self.name!r}{where} must be {self.type_name}{span},"
                f" not {reprlib.repr(given)}."
            )
        return cast(T, typed)


def _declaring_module() -> str:
    """Name the module whose code called ``Key(...)``."""
    frame = sys._getframe(3)  # past this function, __post_init__ and __init__
    while frame.f_back and frame.f_globals.get("__name__") == "typing":  # as in Key[int](...)
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def declared() -> dict[str, Key[Any]]:
    """Return every key declared so far, by wire name."""
    return dict(_declared)


def status(name: str) -> str:
    """Return ``honoured`` if a pass acts on it or a plugin declares it, or else ``carried``."""
    entry = catalogue.entries().get(name)
    return entry.status if entry and _declarers.get(name, __name__) == __name__ else "honoured"


CANNOT_BE_DELETED = Key("_cannot_be_deleted", bool, constraint=True)
FORCE_SKIP_PRUNE = Key("_force_skip_prune", bool, constraint=True)
DO_NOT_FOLD = Key("_do_not_constant_folding", bool, constraint=True)
KEEP_DTYPE = Key("_keep_dtype", int, constraint=True, within=range(2))
ENGINE = Key("_specified_engine_name", str, constraint=True)
COMPOSITE_ENGINE = Key("_composite_engine_name", str, constraint=True)
STREAM_LABEL = Key("_stream_label", str, constraint=True)
USER_STREAM_LABEL = Key("_user_stream_label", str, constraint=True)
CORE_TYPE = Key("_cube_vector_core_type", str, constraint=True)
FORCE_UNKNOWN_SHAPE = Key("_force_unknown_shape", bool, constraint=True)
STAGE_LEVEL = Key("_stage_level", int, constraint=True, within=range(2**32))
NO_PARTITION = Key("_no_need_partition", bool, on="graph", constraint=True)
NO_MERGE = Key("_no_need_merge", bool, on="graph", constraint=True)
NO_PARTITION_AND_MERGE = Key("_no_need_partition_and_merge", bool, on="graph", constraint=True)
ORIGINS: Key[list[str]] = Key("_datadump_original_op_names", list)
WORKSPACE = Key("globalworkspace_size", int, on="graph", within=range(2**63))
SIDE = Key("passmgr.side", str, constraint=True)
"""``device`` or ``host``, on the nodes of a region that the option `in_out_pair` names."""
