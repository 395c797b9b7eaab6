"""An engine's fields as its options: ``iree{target=vulkan}``."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from passmgr.errors import EngineError, OptionError, listing
from passmgr.options.braces import Scanner, in_braces
from passmgr.options.fields import Field, fields_of, has_text_form, without_options
from passmgr.plugins import ENGINES
from passmgr.protocols.errors import blamed_on


def engine_fields(plugin: Any) -> dict[str, Field]:
    """Return the options of an engine's class, or of an engine that is a dataclass."""
    if not isinstance(plugin, type) and not dataclasses.is_dataclass(plugin):
        return {}
    found = fields_of(plugin if isinstance(plugin, type) else type(plugin))
    return {key: f for key, f in found.items() if key != "name" and has_text_form(f.type)}


def installed_engine(text: str, *, is_stored: bool = False) -> tuple[Any, dict[str, Any]]:
    """Return the engine that the text names, made with its options, and those options.

    Args:
        is_stored: The text comes from a compiled model, which may set only the options it saves.
    """
    name = without_options(text)
    plugin = ENGINES.load(name)
    if name == text:
        return plugin, {}
    fields, scanner = engine_fields(plugin), Scanner(text, "the engine", OptionError)
    scanner.at = text.index("{") if "{" in text else len(text)
    values = scanner.options(name, fields, 0)
    if scanner.peek():
        scanner.expected("the end")
    given = {key: values[f.name] for key, f in fields.items() if f.name in values}
    if is_stored and (extra := given.keys() - saved(plugin, given).keys()):
        raise EngineError(f"A compiled model may not set {listing(extra)} of {name!r}.")
    with blamed_on(f"The engine {name!r} cannot be made with these options"):
        is_class = isinstance(plugin, type)
        return plugin(**values) if is_class else dataclasses.replace(plugin, **values), given


def options_set(engine: Any) -> dict[str, Any]:
    """Return the options that an engine was made with, where they are not the defaults."""
    given = {}
    for key, field in engine_fields(engine).items():
        value = getattr(engine, field.name, field.default)
        # A list may be a log, and the value need not be of the type that is declared.
        with suppress(OptionError, ValueError):
            if not isinstance(value, list | set) and value != field.default:
                scanner = Scanner(in_braces({key: value}), "", OptionError)
                given[key] = scanner.options("", {key: field}, 0)[field.name]
    return given


def saved(engine: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the options whose fields have ``metadata={"saved": False}``."""
    fields = dataclasses.fields(engine) if dataclasses.is_dataclass(engine) else ()
    local = {f.name.replace("_", "-") for f in fields if not f.metadata.get("saved", True)}
    return {key: value for key, value in given.items() if key not in local}


def is_installed(engine: Any) -> bool:
    """Tell whether its name alone makes an engine of its class."""
    with suppress(Exception):
        plugin = ENGINES.load(engine.name)
        return type(engine) in (plugin, type(plugin))
    return False
