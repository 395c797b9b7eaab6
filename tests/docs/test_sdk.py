"""The page of `passmgr.sdk` is generated. Rewrite it with `python -m tests.docs.test_sdk`."""

import ast
import functools
import importlib
import inspect
import itertools
import pkgutil
from pathlib import Path

import passmgr.sdk
from passmgr._lazy import homes

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "sdk.md"
MARK = "<!-- The rest is generated: python -m tests.docs.test_sdk -->\n"
FACES = [
    importlib.import_module(f"passmgr.sdk.{module.name}")
    for module in pkgutil.iter_modules(passmgr.sdk.__path__)
    if not module.name.startswith("_")
]
WITH_METHODS = {"Editor", "Rewriter", "Form", "FormChooser", "Shapes", "Ranges"}


@functools.cache
def notes_of(module):
    """Return the docstring under each constant of a module."""
    body = ast.parse(inspect.getsource(importlib.import_module(module))).body
    return {
        ast.unparse(line.target if isinstance(line, ast.AnnAssign) else line.targets[0]): (
            following.value.value
        )
        for line, following in itertools.pairwise(body)
        if isinstance(line, ast.Assign | ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def row(name, item, note=None):
    if inspect.isfunction(inspect.unwrap(item)) and note is None:
        parameters = inspect.signature(item).parameters.values()
        shown = [p.replace(annotation=p.empty, default=p.empty) for p in parameters]
        name += str(inspect.Signature([p for p in shown if p.name != "self"]))
    owner = item if inspect.ismodule(item) else inspect.getmodule(item)
    is_ours = getattr(owner, "__name__", "").startswith("passmgr") and hasattr(item, "__name__")
    is_member = isinstance(item, property | functools.cached_property)
    text = note or (item.__doc__ if is_ours or is_member else "") or ""
    summary = " ".join(text.split("\n\n")[0].split()).replace("``", "`").replace("|", r"\|")
    return f"| `{name}` | {summary} |"


def rows(face):
    for name, home in sorted(homes(face.__file__).items(), key=lambda pair: pair[0].lower()):
        item = getattr(face, name)
        yield row(name, item, notes_of(home).get(name))
        for member, value in vars(item).items() if name in WITH_METHODS else ():
            if not member.startswith("_") and hasattr(value, "__get__"):
                yield row(f"{name}.{member}", getattr(item, member))


def current_page():
    lines = [PAGE.read_text("utf-8").partition(MARK)[0] + MARK.strip()]
    for face in FACES:
        lines += ["", f"## {face.__name__}", "", face.__doc__, "", "| Name | Use |", "|---|---|"]
        lines += rows(face)
    return "\n".join(lines) + "\n"


def test_every_name_is_documented():
    assert [line for face in FACES for line in rows(face) if line.endswith("|  |")] == []


def test_the_page_is_current():
    assert PAGE.read_text("utf-8") == current_page(), __doc__


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
