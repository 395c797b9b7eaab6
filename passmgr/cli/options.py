"""`passmgr options`, and the lists of options and attributes."""

import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any

import typer

from passmgr import plugins
from passmgr.cli.common import (
    Command,
    Group,
    JsonFlag,
    flag,
    say,
    say_json,
    say_result,
    tell,
    with_flag_groups,
)
from passmgr.cli.option_flags import EngineFlags, OptionFlags
from passmgr.errors import OptionError, PluginError, suggest
from passmgr.options import reference
from passmgr.options.ascend import export
from passmgr.options.settings import find
from passmgr.options.table import OPTIONS
from passmgr.wording import table

app = typer.Typer(help="Show, explain and export options.", cls=Group, no_args_is_help=True)

_WIDEST_VALUE = 48


class OutputFormat(StrEnum):
    GE = "ge"
    ATC = "atc"


@app.command("show", cls=Command)
@with_flag_groups
def show(
    flags: EngineFlags,
    changed: Annotated[bool, flag("--changed", "Leave out what is at its default.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check the options, and print each value with where it came from."""
    options = flags.options()
    if options.attributes:
        from passmgr.passes.set_attributes import encode_rules

        _import_plugins()
        encode_rules(options.attributes)
    shown = {
        name: {
            "value": row.plain(getattr(options, name)),
            "source": options.source(name),
            "status": row.status,
        }
        for name, row in OPTIONS.items()
    }
    if options.device_source != "default":
        # Ascend's variables stand in for this option, although they are not exported as it.
        shown["session_device_id"] |= {"value": options.device_id, "source": options.device_source}
    if changed:
        shown = {name: item for name, item in shown.items() if item["source"] != "default"}
    rows, long_values = [], []
    for name, item in shown.items():
        value = reference.as_text(item["value"])
        if len(value) > _WIDEST_VALUE:
            long_values.append(f"\n{name} = {value}")
            value = "(below)"
        rows.append((name, value, item["source"], item["status"]))
    header = ("option", "value", "source", "status")
    say_result(shown, "\n".join([table(header, rows), *long_values]), as_json)


@app.command("export", cls=Command)
@with_flag_groups
def export_options(
    *,
    target: Annotated[
        OutputFormat, flag("--format", "GE's maps by scope, or ATC's arguments.")
    ] = OutputFormat.GE,
    flags: OptionFlags,
    as_json: JsonFlag = False,
) -> None:
    """Print the options for GE, as JSON, or for ATC, quoted for a POSIX shell."""
    options = flags.options()
    if options.dimension_sizes:
        raise OptionError(
            "input_shape sizes a dimension by its name, which GE and ATC cannot read. "
            "Give each input's shape, as in tokens:1,32."
        )
    if target is OutputFormat.GE:
        say_json(export.ge_maps(options))
        return
    flagless = [name for name in options.to_dict() if not export.reaches_atc(name)]
    if flagless:
        tell(f"note: ATC has no flag for {', '.join(flagless)}.")
    say_result(options.to_atc(), shlex.join(options.to_atc()), as_json)


@app.command("schema", cls=Command)
def schema() -> None:
    """Print the JSON schema of an option file."""
    say_json(reference.json_schema())


# So that an ATC flag can be the argument.
@app.command("help", cls=Command, context_settings={"ignore_unknown_options": True})
def help_on(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="An option's name, GE key or ATC flag.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Describe one option."""
    facts = reference.describe(find(name))
    if as_json:
        say_json(facts)
        return
    say(f"{facts.pop('name')}: {facts.pop('meaning')}")
    for field, value in facts.items():
        if field == "default" or value:
            say(f"  {field.replace('_', ' '):<11}{reference.as_text(value)}")


def list_options(search: str | None = None, as_json: bool = False) -> None:
    """Print the options that mention every word of `search`."""
    found = _search(map(reference.describe, OPTIONS.values()), search, "option")
    if as_json:
        say_json(found)
    elif found:
        rows = [
            (o["name"], o["type"], reference.as_text(o["default"]), o["status"], o["meaning"])
            for o in found
        ]
        say(table(("option", "type", "default", "status", "meaning"), rows))


def list_attributes(search: str | None = None, as_json: bool = False) -> None:
    """Print GE's attributes, and keys declared beside them, that mention every word of `search`."""
    from passmgr.ir import catalogue, keys

    _import_plugins()
    entries = catalogue.entries() | {
        name: catalogue.Entry(name, "declared", key.type_name, "", keys.status(name))
        for name, key in keys.declared().items()
        if name not in catalogue.entries()
    }
    found = _search((entry._asdict() for entry in entries.values()), search, "attribute")
    if as_json:
        say_json(found)
    elif found:
        fields = ("name", "group", "type", "status", "meaning")
        say(table(("attribute", *fields[1:]), ([item[f] for f in fields] for item in found)))


def _import_plugins() -> None:
    """Let other distributions declare their keys. `passmgr list passes` reports a broken one."""
    for registry in (plugins.PASSES, plugins.ENGINES):
        for name in registry.names():
            if plugins.BUILT_IN not in registry.distributions(name):
                with suppress(PluginError):
                    registry.load(name)


def _search(
    items: Iterable[Mapping[str, Any]], search: str | None, noun: str
) -> list[Mapping[str, Any]]:
    words = (search or "").casefold().split()
    texts = [(item, " ".join(str(v) for v in item.values() if v).casefold()) for item in items]
    found = [item for item, text in texts if all(word in text for word in words)]
    if search and not found:
        hint = suggest(search[:80], (item["name"] for item, _ in texts))
        tell(f"No {noun} mentions {search!r}.{hint}")
    return found
