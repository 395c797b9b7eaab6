"""Names that a module offers without importing their homes until they are used."""

import ast
import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


@functools.cache
def homes(file: str) -> dict[str, str]:
    """Return the home of each name that a module imports under ``if TYPE_CHECKING``."""
    body = ast.parse(Path(file).read_bytes()).body
    block = next(statement for statement in body if isinstance(statement, ast.If))
    imports = (line for line in block.body if isinstance(line, ast.ImportFrom))
    return {alias.name: line.module or "" for line in imports for alias in line.names}


def lazy_names(module: str, file: str) -> Callable[[str], Any]:
    """Return a module ``__getattr__`` that makes those imports, so that they are listed once."""

    def find(name: str) -> Any:
        if name.startswith("__") or name not in homes(file):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        # `fromlist` finds a submodule too.
        return getattr(importlib.__import__(homes(file)[name], fromlist=[name]), name)

    return find
