"""`passmgr list`."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Annotated, Literal

import typer

from passmgr.cli.common import JsonFlag, say, say_json, tell
from passmgr.cli.options import list_attributes, list_options
from passmgr.cli.progress import working
from passmgr.plugins import ENGINES, IMPORTERS, PASSES, PLACEMENTS, RULES, STRATEGIES, Description
from passmgr.wording import table

_REGISTRIES = {
    "passes": PASSES,
    "engines": ENGINES,
    "importers": IMPORTERS,
    "placements": PLACEMENTS,
    "strategies": STRATEGIES,
}


def list_things(
    what: Annotated[
        Literal[
            "passes",
            "engines",
            "rules",
            "operators",
            "importers",
            "placements",
            "strategies",
            "options",
            "attributes",
        ],
        typer.Argument(metavar="KIND", help="What to list."),
    ],
    search: Annotated[
        str | None, typer.Argument(metavar="WORDS", help="Only those that hold these words.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the installed plugins of one kind, the options or the attributes."""
    if what in ("options", "attributes"):
        (list_options if what == "options" else list_attributes)(search, as_json)
        return
    with working() as status:
        status.show("importing plugins")
        plugins = list(_MEMBERS[what]()) if what in _MEMBERS else _REGISTRIES[what].describe()
        options = {p.name: _options(what, p.name) for p in plugins if not p.error}
    words = (search or "").lower().split()
    found = [p for p in plugins if all(w in f"{p.name} {p.summary}".lower() for w in words)]
    if as_json:
        say_json([asdict(p) | {"options": options.get(p.name, {})} for p in found])
    elif found:
        rows = []
        for plugin in found:
            said = "(broken)" if plugin.error else plugin.summary
            rows.append((plugin.name, plugin.distribution, said))
            if own := options.get(plugin.name):
                rows.append(("", "", f"  {{{', '.join(map('='.join, own.items()))}}}"))
        say(table(("name", "from", "what it is"), rows))
    else:
        tell(f"None of the {what} mentions {search!r}.")
    for plugin in found:
        if plugin.error:
            tell(f"warning: {plugin.error}")


def _rules() -> Iterator[Description]:
    """Yield each rule as if it were a plugin, and each broken plugin as it is."""
    from passmgr.rules.rule import rules_of

    for plugin in RULES.describe():
        if plugin.error:
            yield plugin
            continue
        for rule in rules_of(plugin.name):
            yield replace(plugin, name=rule.name, summary=f"{' '.join(rule.ops)}: {rule.exactness}")


def _operators() -> Iterator[Description]:
    """Do as `_rules`, for operators."""
    from passmgr.ir.custom.operator import OPERATORS, operators_in

    for plugin in OPERATORS.describe():
        if plugin.error:
            yield plugin
            continue
        for operator in operators_in(plugin.name).values():
            how = "an ONNX" if operator.function else "a numpy" if operator.reference else "no"
            kind = "Pure" if operator.pure else "Impure"
            yield replace(plugin, name=operator.name, summary=f"{kind}, with {how} reference.")


_MEMBERS = {"rules": _rules, "operators": _operators}


def _options(what: str, name: str) -> dict[str, str]:
    """Return the options of a pass or an engine, each with its default as text."""
    from passmgr.options.fields import REQUIRED, has_text_form, write_value
    from passmgr.pipeline.catalog import Catalog
    from passmgr.protocols.engine_options import engine_fields

    if what not in ("passes", "engines"):
        return {}
    fields = (
        Catalog().recipe(name).fields if what == "passes" else engine_fields(ENGINES.load(name))
    )
    return {
        key: "..." if field.default is REQUIRED else write_value(field.default)
        for key, field in fields.items()
        if has_text_form(field.type)
    }
