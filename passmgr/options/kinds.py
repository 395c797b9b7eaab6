"""The kinds of value that an option can take. Each reads, prints and describes its values."""

import json
import numbers
import os
import re
import reprlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from passmgr.errors import listing, suggest
from passmgr.plugins import Registry

T = TypeVar("T")

INT32_MAX = 2**31 - 1

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80


def shown(value: object) -> str:
    """Quote a user's value for a message, cut short if it is long."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    return _BRIEF.repr(value)


def from_json(text: str) -> object:
    """Read JSON that was given as an option's text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{shown(text)} is not valid JSON: {error}.") from None


class ValueKind(ABC, Generic[T]):
    """An option's type: the values that it takes, and how they are spelt."""

    type_name: ClassVar[str]

    @abstractmethod
    def read(self, raw: object) -> T:
        """Return the value that `raw`, typed or text, stands for; or raise ValueError."""

    @abstractmethod
    def allowed(self) -> str:
        """Describe the values, so that it can follow the word 'expected'."""

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """Return the JSON schema of the values in their plain spelling."""

    def doubt(self, raw: object) -> str | None:
        """Return a warning about a value that `read` accepted, if it deserves one."""
        return None

    def plain(self, value: T) -> Any:
        """Return `value` as JSON data that `read` takes back."""
        return value

    def refuse(self, raw: object, hint: str = "") -> ValueError:
        return ValueError(f"expected {self.allowed()}, not {shown(raw)}.{hint}")


class Bool(ValueKind[bool]):
    type_name = "bool"

    def read(self, raw: object) -> bool:
        if isinstance(raw, str) and raw.lower() in _BOOLEANS:
            return _BOOLEANS[raw.lower()]
        if isinstance(raw, numbers.Integral) and int(raw) in (0, 1):
            return bool(raw)
        raise self.refuse(raw)

    def allowed(self) -> str:
        return "true or false"

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


class IntSwitch(ValueKind[int]):
    """An on/off setting that the adapter types as an integer. It takes whatever `Bool` does."""

    type_name = "int"

    def read(self, raw: object) -> int:
        try:
            return int(Bool().read(raw))
        except ValueError:
            raise self.refuse(raw) from None

    def allowed(self) -> str:
        return "0 or 1"

    def schema(self) -> dict[str, Any]:
        return {"enum": [0, 1, False, True]}


class TextSwitch(ValueKind[str]):
    """An on/off setting that the adapter types as text. It takes whatever `Bool` does."""

    type_name = "str"

    def read(self, raw: object) -> str:
        return str(IntSwitch().read(raw))

    def allowed(self) -> str:
        return "0 or 1"

    def schema(self) -> dict[str, Any]:
        return {"enum": ["0", "1", 0, 1, False, True]}


def _integer(raw: object) -> int | None:
    if isinstance(raw, bool):
        return None
    if isinstance(raw, numbers.Integral) or (isinstance(raw, float) and raw.is_integer()):
        return int(raw)
    if isinstance(raw, str) and re.fullmatch(r"[+-]?[0-9]{1,64}", raw):
        return int(raw)
    return None


@dataclass(frozen=True)
class Int(ValueKind[int]):
    type_name = "int"
    low: int = 0
    high: int = INT32_MAX

    def read(self, raw: object) -> int:
        value = _integer(raw)
        if value is None or not self.low <= value <= self.high:
            raise self.refuse(raw)
        return value

    def allowed(self) -> str:
        return f"an integer from {self.low} to {self.high}"

    def schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": self.low, "maximum": self.high}


class Clamped(Int):
    """An integer that is pulled into its range, with a warning."""

    def read(self, raw: object) -> int:
        value = _integer(raw)
        if value is None:
            raise self.refuse(raw)
        return min(max(value, self.low), self.high)

    def doubt(self, raw: object) -> str | None:
        if (used := self.read(raw)) == _integer(raw):
            return None
        return f"{shown(raw)} is outside {self.low} to {self.high}, so {used} is used."

    def allowed(self) -> str:
        return f"an integer, which is pulled into {self.low} to {self.high}"

    def schema(self) -> dict[str, Any]:
        return {"type": "integer"}


class WholeSeconds(ValueKind[int]):
    """A time-out in milliseconds that GE counts in seconds."""

    type_name = "int"

    def read(self, raw: object) -> int:
        value = _integer(raw)
        if value is None or not (value == -1 or (0 < value <= INT32_MAX and value % 1000 == 0)):
            raise self.refuse(raw)
        return value

    def allowed(self) -> str:
        return f"-1 (no limit) or a positive multiple of 1000, up to {INT32_MAX}"

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [{"const": -1}, Int(1000).schema() | {"multipleOf": 1000}]}


class _OneOf(ValueKind[T]):
    """One of the listed `values`."""

    def __init__(self, *values: T) -> None:
        self.values = values

    def allowed(self) -> str:
        return "one of " + ", ".join(str(value) or '""' for value in self.values)

    def schema(self) -> dict[str, Any]:
        return {"enum": list(self.values)}


class IntChoice(_OneOf[int]):
    type_name = "int"

    def read(self, raw: object) -> int:
        value = _integer(raw)
        if value is None or value not in self.values:
            raise self.refuse(raw)
        return value


class Choice(_OneOf[str]):
    """One of some words, in their exact letter case."""

    type_name = "str"

    def read(self, raw: object) -> str:
        if isinstance(raw, str):
            if raw in self.values:
                return raw
            raise self.refuse(raw, suggest(raw[:80], self.values))
        for value in self.values:
            if value.isdigit() and int(value) == _integer(raw):
                return value
        quote = isinstance(raw, bool) and str(raw).lower() in self.values
        raise self.refuse(raw, " Write it as text, in quotes." if quote else "")


class PluginName(Choice):
    """The name of a built-in plugin, or of another that is installed."""

    def __init__(self, registry: Registry, *built_in: str) -> None:
        super().__init__(*built_in)
        self._registry = registry

    def read(self, raw: object) -> str:
        if not isinstance(raw, str) or raw in self.values:
            return super().read(raw)
        if raw not in (names := self._registry.names()):
            raise self.refuse(raw, suggest(raw[:80], names))
        return raw

    def allowed(self) -> str:
        return f"{super().allowed()}, or a plugin's name"

    def schema(self) -> dict[str, Any]:
        return {"enum": list(dict.fromkeys([*self.values, *self._registry.names()]))}


@dataclass(frozen=True)
class Text(ValueKind[str]):
    """Text, which may have a grammar.

    Attributes:
        form: What the text holds, in words.
        parse: Raises ValueError for text outside the grammar.
        customary: The grammar is only what the vendor documents, so breaking it just warns.
        numeric: A bare integer stands for its digits.
    """

    type_name = "str"
    form: str = "text"
    parse: Callable[[str], object] | None = None
    customary: bool = False
    numeric: bool = False

    def read(self, raw: object) -> str:
        text = os.fspath(raw) if isinstance(raw, os.PathLike) else raw
        if self.numeric and isinstance(raw, int) and _integer(raw) is not None and raw < 2**64:
            text = str(raw)
        if not isinstance(text, str):
            raise ValueError(f"expected {self.form}, as a string, not {shown(raw)}.")
        if re.search("[\0\ud800-\udfff]", text):
            raise ValueError(f"{shown(text)} holds a character that is not text.")
        if not self.customary and (fault := self._fault(text)):
            raise ValueError(fault)
        return text

    def doubt(self, raw: object) -> str | None:
        text = self.read(raw)
        return self._fault(text) if self.customary and text else None

    def _fault(self, text: str) -> str | None:
        try:
            if self.parse:
                self.parse(text)
        except ValueError as error:
            return f"in {shown(text)}, {error}. Expected {self.form}."
        return None

    def allowed(self) -> str:
        return self.form

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "integer"] if self.numeric else "string"}


class JsonText(Text):
    """Text that holds JSON. The data itself, as a file would give it, stands for its text."""

    def read(self, raw: object) -> str:
        if isinstance(raw, Mapping | list | tuple):
            try:
                raw = json.dumps(raw, separators=(",", ":"), allow_nan=False)
            except (TypeError, ValueError, RecursionError):
                raise self.refuse(raw) from None
        return super().read(raw)

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "object", "array"]}


@dataclass(frozen=True)
class NameList(ValueKind[tuple[str, ...]]):
    """A list of names. As text, they are joined by commas or written as a JSON array.

    Attributes:
        what: What the names stand for, in the plural.
        ranked: The order is a priority, so the list needs at least one name and none twice.
    """

    type_name = "list[str]"
    what: str
    ranked: bool = False

    def read(self, raw: object) -> tuple[str, ...]:
        items = self._items(raw)
        names = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
        for name in names:
            if not isinstance(name, str) or not name.strip() or "\0" in name:
                raise ValueError(f"expected {self.allowed()}, but it holds {shown(name)}.")
        counts = Counter(name.strip() for name in names)
        if self.ranked and not counts:
            raise ValueError(f"the list of {self.what} is empty. Name at least one.")
        if self.ranked and (repeated := [name for name, count in counts.items() if count > 1]):
            raise ValueError(f"the list repeats {listing(repeated)}. Name each once.")
        return tuple(counts)

    def _items(self, raw: object) -> Sequence[Any]:
        if isinstance(raw, str) and raw.lstrip().startswith("["):
            raw = from_json(raw)
        if isinstance(raw, str):
            # A comma inside braces is between the options of one pass or engine.
            return re.split(r",(?![^{}]*\})" if "}" in raw else ",", raw) if raw.strip() else []
        if isinstance(raw, os.PathLike):
            return [raw]
        if isinstance(raw, Set) and not self.ranked:
            return sorted(raw, key=str)
        if isinstance(raw, list | tuple):
            return raw
        raise self.refuse(raw)

    def plain(self, value: tuple[str, ...]) -> list[str]:
        return list(value)

    def allowed(self) -> str:
        return f"a list of {self.what}"

    def schema(self) -> dict[str, Any]:
        ranked = {"minItems": 1, "uniqueItems": True} if self.ranked else {}
        return {"type": "array", "items": {"type": "string", "minLength": 1}} | ranked
