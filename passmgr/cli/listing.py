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
        plugins = list(_rules()) if what == "rules" else _REGISTRIES[what].describe()
    words = (search or "").lower().split()
    found = [p for p in plugins if all(w in f"{p.name} {p.summary}".lower() for w in words)]
    if as_json:
        say_json([asdict(plugin) for plugin in found])
    elif found:
        rows = [(p.name, p.distribution, "(broken)" if p.error else p.summary) for p in found]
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
