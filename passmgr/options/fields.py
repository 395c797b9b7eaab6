"""The options of a pass or an engine: their types, from its fields, and their values as text."""

import dataclasses
import enum
import inspect
import json
import re
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from passmgr.errors import suggest

REQUIRED: Any = inspect.Parameter.empty
BARE = re.compile(r"""[^\s,{}()\[\]="'#]+""")
_BOOLEANS = {"true": True, "false": False, "on": True, "off": False, "1": True, "0": False}


class Quoted(str):
    """Text that stood in quotes, so that ``"none"`` differs from ``none``."""


Written: TypeAlias = str | list[str]


@dataclass(frozen=True)
class Field:
    """One option. `name` is its Python name."""

    name: str
    type: Any
    default: Any


def fields_of(kind: type) -> dict[str, Field]:
    """Return the options of a class by their names in text, such as ``max-size``."""
    if dataclasses.is_dataclass(kind):
        found = [Field(f.name, f.type, _default(f)) for f in dataclasses.fields(kind) if f.init]
        annotated: Any = kind
    else:
        found = [
            Field(parameter.name, parameter.annotation, parameter.default)
            for parameter in inspect.signature(kind).parameters.values()
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        ]
        annotated = kind.__init__  # type: ignore[misc]
    return {
        field.name.replace("_", "-"): dataclasses.replace(field, type=_resolve(field, annotated))
        for field in found
    }


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return REQUIRED if field.default is dataclasses.MISSING else field.default


def _resolve(field: Field, annotated: Any) -> Any:
    """Resolve one annotation, so that another which only a type checker can read does no harm."""
    if isinstance(field.type, str):
        holder = types.SimpleNamespace(__annotations__={field.name: field.type})
        module = inspect.getmodule(annotated)
        try:
            return typing.get_type_hints(holder, vars(module) if module else {})[field.name]
        except (NameError, TypeError, AttributeError):
            return type(field.default)
    return type(field.default) if field.type in (REQUIRED, Any) else field.type


def read_value(written: Written, kind: Any) -> Any:
    """Convert an option's text to its type.

    Raises:
        ValueError: It does not fit. The message continues "The option must be ...".
    """
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is typing.Annotated:
        return read_value(written, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return _read_union(written, arguments)
    if origin in (tuple, list, set, frozenset, Sequence):
        items = written if isinstance(written, list) else [written]
        fixed = origin is tuple and arguments and arguments[-1] is not ...
        if fixed and len(items) != len(arguments):
            raise ValueError(f"a list of {len(arguments)} values, not of {len(items)}.")
        kinds = arguments if fixed else [arguments[0] if arguments else str] * len(items)
        return (tuple if origin is Sequence else origin)(map(read_value, items, kinds))
    if isinstance(written, list):
        raise ValueError("one value, not a list.")
    if origin is Literal:
        return _choose(written, {_plain(choice): choice for choice in arguments})
    if isinstance(kind, enum.EnumMeta):
        return _choose(written, dict(kind.__members__))
    return _read_scalar(written, kind)


def _read_union(written: Written, kinds: tuple[Any, ...]) -> Any:
    bare = isinstance(written, str) and not isinstance(written, Quoted)
    if bare and str(written).lower() == "none" and types.NoneType in kinds:
        return None
    complaints = []
    # Text fits anything, so it comes last, unless the quotes ask for it.
    for kind in sorted(kinds, key=lambda kind: (kind is str) == bare):
        if kind is not types.NoneType:
            try:
                return read_value(written, kind)
            except ValueError as error:
                complaints.append(error)
    raise complaints[0]


def _read_scalar(written: str, kind: Any) -> Any:
    if kind is bool:
        if written.lower() not in _BOOLEANS:
            raise ValueError(f"true or false, not {written!r}.")
        return _BOOLEANS[written.lower()]
    if kind in (int, float):
        try:
            return kind(written)
        except ValueError:
            wanted = "a whole number" if kind is int else "a number"
            raise ValueError(f"{wanted}, not {written!r}.") from None
    if kind in (str, Path):
        return kind(str(written))
    raise ValueError("set in Python, since its type has no text form.")


def _choose(written: str, choices: dict[str, Any]) -> Any:
    for name, choice in sorted(choices.items(), key=lambda item: item[0] != written):
        if name.casefold() == written.casefold():
            return choice
    raise ValueError(f"one of {', '.join(choices)}, not {written!r}.{suggest(written, choices)}")


def has_text_form(kind: Any) -> bool:
    """Tell whether `read_value` can make any value of this type, other than None."""
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(map(has_text_form, arguments))
    if origin in (typing.Annotated, tuple, list, set, frozenset, Sequence):
        return not arguments or has_text_form(arguments[0])
    return origin in (Literal, bool, int, float, str, Path) or isinstance(kind, enum.EnumMeta)


def without_options(text: str) -> str:
    """Return the name in ``name{key=value}``."""
    return text.partition("{")[0].strip()


def _plain(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return value.name
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def write_value(value: Any) -> str:
    """Return the text that `read_value` turns back into the value."""
    if isinstance(value, tuple | list):
        return f"[{','.join(map(write_value, value))}]"
    if isinstance(value, set | frozenset):
        return f"[{','.join(sorted(map(write_value, value)))}]"
    text = _plain(value)
    if value is None or isinstance(value, int | float | enum.Enum):
        return text
    ambiguous = text.lower() in ("none", "nan", "inf", *_BOOLEANS) or not text[:1].isalpha()
    if ambiguous or not BARE.fullmatch(text) or not text.isprintable():
        return json.dumps(text)
    return text
