"""From a name in a pipeline to a pass, and from a pass back to its options."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from passmgr.options.fields import REQUIRED, Field, fields_of
from passmgr.pipeline.adapters import STOCK_PASSES, STOCK_RULES, OnnxIrPass, as_pass, stock
from passmgr.plugins import PASSES
from passmgr.protocols.passes import Pass


@dataclass(frozen=True)
class Recipe:
    """The options that a name takes, and how to make the pass from their values."""

    fields: Mapping[str, Field]
    make: Callable[[dict[str, Any]], Pass]


class Catalog:
    """The names that a pipeline may use.

    Args:
        extra: Passes, or classes of them, that are not installed. They hide installed ones.
        prefer_built_in: As in `Registry.load`.
    """

    def __init__(self, extra: Iterable[Any] = (), *, prefer_built_in: bool = False) -> None:
        ready = [item if _is_class(item, Pass) else as_pass(item) for item in extra]
        self._extra = {item.name: item for item in ready}
        self._prefer_built_in = prefer_built_in

    def has(self, name: str) -> bool:
        """Tell whether the name is known, without importing a plugin."""
        return name in self._extra or bool(PASSES.distributions(name)) or name in _stock(name)

    def names(self, like: str = "") -> list[str]:
        """Return the names to suggest for a wrong one."""
        return [*self._extra, *PASSES.names(), *(_stock(like) or stock(STOCK_PASSES))]

    def recipe(self, name: str) -> Recipe:
        """Import the pass of that name."""
        source: Any = self._extra.get(name) or _stock(name).get(name)
        if source is None:
            source = PASSES.load(name, prefer_built_in=self._prefer_built_in)
        if _is_class(source, Pass):
            return Recipe(fields_of(source), lambda options: source(**options))
        if _is_class(source, ir.passes.PassBase):
            return Recipe(fields_of(source), lambda o: OnnxIrPass(source(**o), name, o))
        made = as_pass(source, name)
        fields = {
            key: dataclasses.replace(field, default=getattr(made, field.name))
            for key, field in fields_of(type(made)).items()
        }
        return Recipe(fields, lambda o: dataclasses.replace(made, **o) if o else made)


def _is_class(source: Any, base: type) -> bool:
    return isinstance(source, type) and issubclass(source, base)


def _stock(name: str) -> Mapping[str, Any]:
    library = name.partition(".")[0]
    return stock(library) if library in (STOCK_PASSES, STOCK_RULES) else {}


def options_of(pass_: Pass) -> dict[str, Any]:
    """Return the options that differ from their defaults, by their names in a pipeline."""
    if isinstance(pass_, OnnxIrPass):
        return {name.replace("_", "-"): value for name, value in pass_.arguments.items()}
    return {
        key: value
        for key, field in fields_of(type(pass_)).items()
        for value in [getattr(pass_, field.name)]
        if field.default is REQUIRED or (value == field.default) is not True
    }
