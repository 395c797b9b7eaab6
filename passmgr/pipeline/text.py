"""Pipelines as text: ``a,b{key=value},repeat(c,d),try(e)``."""

from collections.abc import Iterable

from passmgr.errors import PassmgrError, PipelineError, PluginError, suggest
from passmgr.options.braces import NAME, Scanner, in_braces
from passmgr.options.fields import (
    Field,
)
from passmgr.pipeline.catalog import Catalog, options_of
from passmgr.pipeline.steps import DEFAULT_ROUNDS, Repeat, Step, Try
from passmgr.protocols.passes import Pass

MAX_DEPTH = 32
MAX_LENGTH = 1_000_000

_GROUPS: dict[str, dict[str, Field]] = {
    "repeat": {"max": Field("max", int, DEFAULT_ROUNDS)},
    "try": {},
}


def format_steps(steps: Iterable[Step]) -> str:
    """Print steps so that `parse_steps` reads them back. Options at their default are left out."""
    return ",".join(map(_format_step, steps))


def _format_step(step: Step) -> str:
    if isinstance(step, Pass):
        return step.name + in_braces(options_of(step))
    if isinstance(step, Try):
        return f"try({format_steps(step.steps)})"
    cap = "" if step.max == DEFAULT_ROUNDS else f"{{max={step.max}}}"
    return f"repeat{cap}({format_steps(step.steps)})"


def parse_steps(text: str, catalog: Catalog) -> list[Step]:
    """Read a pipeline, importing only the passes that it names.

    Raises:
        PipelineError: The text is wrong. The message points at the column.
        PluginError: It names a broken plugin.
    """
    if len(text) > MAX_LENGTH:
        raise PipelineError(f"A pipeline may have {MAX_LENGTH:,} characters, not {len(text):,}.")
    parser = _Parser(text.removeprefix("\ufeff"), catalog)
    steps = parser.steps(0)
    if parser.peek():
        parser.fail("This ')' closes nothing.")
    return steps


class _Parser(Scanner):
    def __init__(self, text: str, catalog: Catalog) -> None:
        super().__init__(text, "the pipeline", PipelineError)
        self.catalog = catalog

    def steps(self, depth: int) -> list[Step]:
        steps = []
        while self.peek() not in ("", ")"):
            steps.append(self.step(depth))
            if self.peek() not in ("", ")") and not self.take(","):
                self.expected("a ',' between passes")
        return steps

    def step(self, depth: int) -> Step:
        start = self.at
        name = self.match(NAME) or self.expected("the name of a pass")
        if name in _GROUPS:
            return self.group(name, start, depth)
        if not self.catalog.has(name):
            hint = suggest(name, [*self.catalog.names(name), *_GROUPS])
            hint = hint or " `passmgr list passes` shows those installed."
            self.fail(f"There is no pass named {name!r}.{hint}", start)
        recipe = self.catalog.recipe(name)
        options = self.options(name, recipe.fields, start)
        if self.peek() == "(":
            self.fail(f"Only repeat and try take '('. Options go in braces: {name}{{key=value}}.")
        try:
            return recipe.make(options)
        except PluginError:
            raise
        except Exception as error:
            self.fail(f"The pass {name!r} cannot be made with these options: {error}", start)

    def group(self, name: str, start: int, depth: int) -> Step:
        options = self.options(name, _GROUPS[name], start)
        if depth >= MAX_DEPTH:
            self.fail(f"Groups may nest {MAX_DEPTH} deep, and no deeper.", start)
        if not self.take("("):
            self.expected(f"a '(' after {name}")
        opened = self.at - 1
        steps = self.steps(depth + 1)
        if not self.take(")"):
            self.fail("This '(' is never closed.", opened)
        if not steps:
            self.fail(f"This {name} is empty. Put a pass in it, or take it out.", start)
        try:
            return Repeat(steps, **options) if name == "repeat" else Try(steps)
        except PassmgrError as error:
            self.fail(str(error), start)
