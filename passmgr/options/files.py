"""Reading a TOML or JSON file that a person wrote, with errors that name the line."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from passmgr.errors import OptionError
from passmgr.files import text_of

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep."
# tomllib takes time quadratic in the parts of a dotted key, so a long one is refused unread.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = rf"(?m)(?:^|[\[{{,])[ \t]*+(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{{MAX_DEPTH + 1}}}"
_TOML_RULES = "Write each key once, as NAME = VALUE, with text in straight quotes."
_JSON_RULES = "JSON takes double quotes, no comments, and no comma after the last item."


def read_table(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the table in a TOML or JSON file.

    The file is JSON if it starts with `{` or its name ends in `.json`. It may be UTF-8, UTF-16 or
    UTF-32, with any line ends. A repeated key is refused.

    Raises:
        OptionError: naming the file and, where there is one, the line at fault.
    """
    try:
        # Neither grammar allows a second byte-order mark, or the Ctrl-Z that DOS tools end with.
        text = text_of(_read_bytes(Path(path))).lstrip("\ufeff").removesuffix("\x1a")
        is_json = text.lstrip().startswith("{") or Path(path).suffix.lower() == ".json"
        table = parse_json(text) if is_json else _parse_toml(text)
        if not isinstance(table, dict):
            raise ValueError("expected a JSON object of names and values, between { and }.")
        _check_depth(table)
    except RecursionError:
        raise OptionError(f"{path}: {_TOO_DEEP}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        fault = f"line {line} is not {error.encoding.upper()} text"
        raise OptionError(f"{path}: {fault}. Save the file as UTF-8.") from None
    except ValueError as error:
        raise OptionError(f"{path}: {error}") from None
    return table


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"larger than the limit of {MAX_BYTES >> 20} MiB for TOML and JSON files.")
    return data


def _parse_toml(text: str) -> dict[str, Any]:
    if re.search(_LONG_KEY, text):
        raise ValueError(_TOO_DEEP)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.fullmatch(
            r"(?s)(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error)
        )
        reason = place[1] if place else str(error)
        line = int(place[2]) if place and place[2] else text.rstrip().count("\n") + 1
        raise _syntax_error(text, line, f"not valid TOML ({reason})", _TOML_RULES) from None


def parse_json(text: str) -> Any:
    """Parse JSON. A `ValueError` names the line of a mistake, or a key that is repeated."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table:
                raise ValueError(f"the key {key[:80]!r} is given twice{_lines_of(key, text)}.")
            table[key] = value
        return table

    if not text.strip():
        raise ValueError("the file is empty.")
    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        reason = f"not valid JSON ({error.msg})"
        raise _syntax_error(text, error.lineno, reason, _JSON_RULES) from None


def _lines_of(key: str, text: str) -> str:
    pattern = re.compile(re.escape(json.dumps(key, ensure_ascii=False)) + r"\s*:")
    lines = [str(number) for number, line in enumerate(text.split("\n"), 1) if pattern.search(line)]
    return f"; see line{'s' * (len(lines) > 1)} {', '.join(lines[:8])}" if lines else ""


def _syntax_error(text: str, number: int, reason: str, rules: str) -> ValueError:
    line = text.split("\n")[number - 1].strip(" \t")[:200]
    return ValueError(f"line {number}: {reason}: {line!r}. {rules}")


def _check_depth(table: dict[str, Any]) -> None:
    level: list[Any] = [table]
    for _ in range(MAX_DEPTH):
        items = (item for box in level for item in (box.values() if isinstance(box, dict) else box))
        level = [item for item in items if isinstance(item, dict | list)]
    if level:
        raise ValueError(_TOO_DEEP)
