"""Passes and engines, found through entry points and imported on first use."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import metadata
from typing import Any

from passmgr.errors import PassmgrError, PluginError, listing, suggest

API_VERSION = 1
"""A plugin that sets ``api_version`` to anything else is refused."""
BUILT_IN = "passmgr"
"""The distribution of the built-in plugins."""


@dataclass(frozen=True)
class Description:
    """One installed plugin. `error` says why it cannot be used, and is None where it can."""

    name: str
    distribution: str
    summary: str
    error: str | None


@dataclass(frozen=True)
class _Entry:
    point: metadata.EntryPoint
    distribution: str


class Registry:
    """The plugins of one entry-point group.

    Args:
        group: The entry-point group.
        kind: What one plugin is called in a message.
        fault: Says what is wrong with an object that is registered under a name, if anything.
    """

    def __init__(self, group: str, kind: str, fault: Callable[[str, Any], str | None]) -> None:
        self.group = group
        self.kind = kind
        self._fault = fault

    def names(self) -> list[str]:
        """Return the installed names, sorted, without importing anything."""
        return sorted(self._entries())

    def distributions(self, name: str) -> list[str]:
        """Return the distributions that register the name. More than one is a clash."""
        return [entry.distribution for entry in self._entries().get(name, [])]

    def load(self, name: str, *, prefer_built_in: bool = False) -> Any:
        """Import a plugin.

        Args:
            name: Its entry point's name.
            prefer_built_in: Where another distribution takes a built-in name, load the built-in.
                This is for names that the user did not ask for.

        Raises:
            PluginError: It is missing, registered twice, or broken.
        """
        entries = self._entries().get(name, [])
        if not entries:
            hint = suggest(name, self.names()) or f" Installed: {listing(self.names(), 30)}."
            raise PluginError(f"There is no {self.kind} named {name!r}.{hint}")
        if prefer_built_in:
            entries = [entry for entry in entries if entry.distribution == BUILT_IN] or entries
        if len(entries) > 1:
            raise PluginError(self._clash(name))
        return self._import(entries[0])

    @contextmanager
    def calling(self, name: str) -> Iterator[None]:
        """Turn a crash of the plugin, which the block calls, into an error that names it."""
        try:
            yield
        except PassmgrError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise PluginError(f"The {self.kind} {name!r} crashed: {cause}") from error

    def describe(self) -> list[Description]:
        """Import and describe every plugin. A broken one is described by its error."""
        found = []
        for name, entries in sorted(self._entries().items()):
            for entry in entries:
                summary, error = "", self._clash(name) if len(entries) > 1 else None
                try:
                    summary = _summary(self._import(entry))
                except PluginError as broken:
                    error = str(broken)
                found.append(Description(name, entry.distribution, summary, error))
        return found

    def _entries(self) -> dict[str, list[_Entry]]:
        return _scan(tuple(sys.path)).get(self.group, {})

    def _clash(self, name: str) -> str:
        owners = " and ".join(repr(owner) for owner in self.distributions(name))
        return (
            f"The {self.kind} name {name!r} is registered by both {owners}. "
            "Uninstall one, or rename its entry point."
        )

    def _import(self, entry: _Entry) -> Any:
        name = entry.point.name
        named = f"The {self.kind} {name!r} of the distribution {entry.distribution!r}"
        way_out = f"Upgrade, repair or uninstall {entry.distribution!r}."
        try:
            plugin = entry.point.load()
            version = getattr(plugin, "api_version", API_VERSION)
            fault = self._fault(name, plugin)
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"{named} cannot be imported from {entry.point.value!r}: "
                f"{type(error).__name__}: {error}. {way_out}"
            ) from error
        if version != API_VERSION:
            fault = f"is written for plugin API version {version!r}, and this is {API_VERSION}"
        if fault:
            raise PluginError(f"{named} {fault}. {way_out}")
        return plugin


def entry_points() -> list[tuple[str, metadata.EntryPoint]]:
    """Return those of all our groups, each after the name of its distribution."""
    groups = _scan(tuple(sys.path)).values()
    found = (entry for group in groups for entries in group.values() for entry in entries)
    return sorted(((e.distribution, e.point) for e in found), key=repr)


@lru_cache(maxsize=1)
def _scan(path: tuple[str, ...]) -> dict[str, dict[str, list[_Entry]]]:
    """Read the entry points of each distribution apart, so that a damaged one hides no other."""
    groups: dict[str, dict[str, list[_Entry]]] = {}
    seen = set()
    for distribution in metadata.distributions(path=list(path)):
        try:
            points = [p for p in distribution.entry_points if p.group.startswith("passmgr.")]
            owner = distribution.name if points else ""
            canonical = re.sub(r"[-_.]+", "-", owner).lower()
        except (OSError, ValueError, TypeError, KeyError):
            continue
        if canonical not in seen:
            seen.add(canonical)
            for point in points:
                named = groups.setdefault(point.group, {}).setdefault(point.name, [])
                named.append(_Entry(point, owner))
    return groups


def _summary(plugin: Any) -> str:
    if isinstance(plugin, list | tuple):
        return f"{len(plugin)} rewrite rules."
    line = str(plugin.__doc__ or "").strip().partition("\n")[0]
    is_made_up = line.startswith(f"{getattr(plugin, '__name__', '')}(")  # by `dataclass`
    return "" if is_made_up else line


def _derives(plugin: Any, package: str, *bases: str) -> bool:
    """Test a base class by name, since this layer imports neither ONNX nor the protocols."""
    kind = plugin if isinstance(plugin, type) else type(plugin)
    return any(
        base.__name__ in bases and base.__module__.partition(".")[0] == package
        for base in kind.__mro__
    )


def _pass_fault(name: str, plugin: Any) -> str | None:
    if _derives(plugin, "passmgr", "Pass"):
        if getattr(plugin.run, "__isabstractmethod__", False):
            return "has no `run` method"
        if getattr(plugin, "name", None) != name:
            return f"must set `name = {name!r}`, as its entry point is called"
        return None
    rules = plugin if isinstance(plugin, list | tuple) and plugin else [plugin]
    if _derives(plugin, "onnx_ir", "PassBase") or all(
        _derives(rule, "onnxscript", "RewriteRule", "RewriteRuleSet", "RewriteRuleClassBase")
        for rule in rules
    ):
        return None
    return f"is {_what(plugin)}, not a passmgr.Pass, an onnx-ir pass or an onnxscript rewrite rule"


def _engine_fault(name: str, plugin: Any) -> str | None:
    missing = [m for m in ("support", "compile", "load") if not callable(getattr(plugin, m, None))]
    return f"is {_what(plugin)}, not an engine: it lacks {listing(missing)}" if missing else None


def _importer_fault(name: str, plugin: Any) -> str | None:
    missing = [m for m in ("takes", "read") if not callable(getattr(plugin, m, None))]
    return f"is {_what(plugin)}, not an importer: it lacks {listing(missing)}" if missing else None


def _rules_fault(name: str, plugin: Any) -> str | None:
    rules = plugin if isinstance(plugin, list | tuple) else [plugin]
    if all(_derives(rule, "passmgr", "Rule") for rule in rules):
        return None
    return f"is {_what(plugin)}, not a passmgr.rules.Rule or a list of them"


def _function_fault(name: str, plugin: Any) -> str | None:
    return None if callable(plugin) else f"is {_what(plugin)}, not a function"


def _what(plugin: Any) -> str:
    if isinstance(plugin, type):
        return f"the class {plugin.__name__}"
    return f"an object of type {type(plugin).__name__}"


PASSES = Registry("passmgr.passes", "pass", _pass_fault)
ENGINES = Registry("passmgr.engines", "engine", _engine_fault)
"""The installed engines."""
IMPORTERS = Registry("passmgr.importers", "importer", _importer_fault)
PLACEMENTS = Registry("passmgr.placements", "placement policy", _function_fault)
RULES = Registry("passmgr.rules", "set of rules", _rules_fault)
STRATEGIES = Registry("passmgr.strategies", "partition strategy", _function_fault)
