"""The options of a pass or an engine as text: ``name{key=value,list=[a,b],flag}``."""

import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from passmgr.errors import PassmgrError, listing, suggest
from passmgr.options.fields import BARE, REQUIRED, Field, Quoted, Written, read_value, write_value

_BLANK = re.compile(r"(?:[\s\ufeff]+|#[^\r\n]*)*")
NAME = re.compile(r"\w[\w.\-]*")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'""")
_SHOWN_AROUND = 60


def in_braces(values: Mapping[str, Any]) -> str:
    """Print options so that `Scanner.options` reads them back. None at all are no text."""
    pairs = ",".join(f"{key}={write_value(value)}" for key, value in values.items())
    return pairs and f"{{{pairs}}}"


class Scanner:
    """Reads a text from left to right, and raises `error` with the column where it is wrong."""

    def __init__(self, text: str, what: str, error: type[PassmgrError]) -> None:
        self.text, self.at = text, 0
        self._what, self._error = what, error

    def options(self, owner: str, fields: Mapping[str, Field], start: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        if self.take("{"):
            opened = self.at - 1
            while not self.take("}"):
                if not self.peek():
                    self.fail("This '{' is never closed.", opened)
                self.option(owner, fields, values)
                self.take(",")
        for key, field in fields.items():
            if field.default is REQUIRED and field.name not in values:
                self.fail(f"{owner!r} needs the option {key!r}: {owner}{{{key}=...}}.", start)
        return values

    def option(self, owner: str, fields: Mapping[str, Field], values: dict[str, Any]) -> None:
        start = self.at
        key = self.match(NAME) or self.expected("the name of an option, or '}'")
        field = fields.get(key.replace("_", "-"))
        if field is None:
            known = f" It has {listing(fields, 20)}." if fields else " It has none."
            self.fail(f"{owner!r} has no option {key!r}.{suggest(key, fields) or known}", start)
        if field.name in values:
            self.fail(f"The option {key!r} is given twice.", start)
        if not self.take("="):
            if field.type not in (bool, bool | None):
                self.expected(f"'=' and a value after {key!r}")
            values[field.name] = True
            return
        self.peek()
        start = self.at
        written = self.value()
        try:
            values[field.name] = read_value(written, field.type)
        except ValueError as error:
            self.fail(f"The option {key!r} of {owner!r} must be {error}", start)

    def value(self) -> Written:
        if not self.take("["):
            return self.scalar()
        opened, items = self.at - 1, []
        while not self.take("]"):
            if self.peek() in ("", "}"):
                self.fail("This '[' is never closed.", opened)
            items.append(self.scalar())
            self.take(",")
        return items

    def scalar(self) -> str:
        if self.peek() not in ('"', "'"):
            return self.match(BARE) or self.expected("a value")
        start = self.at
        quoted = self.match(_QUOTED) or self.fail("This quote is never closed.")
        try:
            return Quoted(quoted[1:-1] if quoted[0] == "'" else json.loads(quoted))
        except ValueError:
            self.fail("Text in double quotes follows JSON. Use single quotes for a '\\'.", start)

    def peek(self) -> str:
        """Skip blanks and comments, and return the next character, or nothing at the end."""
        self.match(_BLANK)
        return self.text[self.at : self.at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        text = found.group() if found else ""
        self.at += len(text)
        return text

    def expected(self, what: str) -> NoReturn:
        found = repr(self.peek()) if self.peek() else "the end"
        self.fail(f"Expected {what}, and found {found}.")

    def fail(self, message: str, at: int | None = None) -> NoReturn:
        at = self.at if at is None else at
        before = re.split(r"\r\n|\r|\n", self.text[:at])
        left, right = before[-1], re.split(r"[\r\n]", self.text[at:], maxsplit=1)[0]
        place = f"column {len(left) + 1}"
        if len(self.text.strip().splitlines()) > 1 or len(before) > 1:
            place = f"line {len(before)}, {place}"
        if len(left) > _SHOWN_AROUND:
            left = "..." + left[-_SHOWN_AROUND:]
        if len(right) > _SHOWN_AROUND:
            right = right[:_SHOWN_AROUND] + "..."
        line = (left + right).replace("\t", " ")
        raise self._error(
            f"In {self._what}, at {place}: {message}\n  {line}\n  {' ' * len(left)}^"
        ) from None
