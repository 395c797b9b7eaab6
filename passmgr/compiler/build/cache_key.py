"""What tells an engine from the same one with another version, chip or setting."""

import dataclasses
import enum
import functools
import hashlib
import importlib.metadata
import inspect
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
import onnx
import pydantic

from passmgr.ir import ort
from passmgr.ir.analysis.signatures import digest
from passmgr.options import Options
from passmgr.options.table.own import ABOUT_THE_BUILD
from passmgr.protocols.engine_options import engine_fields
from passmgr.protocols.engines import Engine
from passmgr.protocols.target import Target

_DEEPEST = 8


class _Settings(NamedTuple):
    """Hashes of an engine's whole state, and of its options that are lists and so may be logs."""

    whole: str
    lists: list[str]


_changed_by_compiling: dict[int, tuple[_Settings, _Settings]] = {}
"""By an engine's id: its settings as its latest compile left them, and as they were before."""


@functools.cache
def own_version() -> str:
    """Return passmgr's version."""
    return importlib.metadata.version("passmgr")


def has_own_key(target: Target) -> bool:
    """Tell whether it has a `compile_key`, even one that only a machine with its compiler knows."""
    try:
        return target.compile_key is not None
    except Exception:
        return True


def version_of(target: Target) -> str | None:
    """Return the version of its compiler on this machine, as text, if the engine tells it."""
    version = _compiler_version(target) or target.version
    return None if version is None else str(version)


def _compiler_version(target: Target) -> str | None:
    with suppress(Exception):  # the compiler may be on the workers alone
        return target.compiler_version
    return None


def engine_key(target: Target, options: Options) -> str:
    """Hash the engine's code, and its `compile_key` or else all that can be seen of its state."""
    versions = own_version(), onnx.__version__, ort.VERSION
    code = target.name, versions, _source(type(target.engine))
    if (own := target.compile_key) is not None:
        return digest((code, own, *_settings(target.engine).lists))
    given, names = options.to_dict(), set(target.option_names) - ABOUT_THE_BUILD
    read = [(name, given.get(name)) for name in sorted(names)]
    compiler = _plain(target.version), _compiler_version(target)
    return digest((code, compiler, _settings(target.engine).whole, read))


@contextmanager
def keeping_key(engine: Engine) -> Iterator[None]:
    """What the engine changes in itself during the block, such as a log, is not a setting."""
    before = _settings(engine)
    try:
        yield
    finally:
        if (after := _now(engine)) != before:
            with suppress(TypeError):
                if id(engine) not in _changed_by_compiling:
                    weakref.finalize(engine, _changed_by_compiling.pop, id(engine))
                _changed_by_compiling[id(engine)] = after, before


def _now(engine: Engine) -> _Settings:
    typed = (f.name for f in engine_fields(engine).values() if f.type not in (list, set))
    lists = [value for name in typed if isinstance(value := getattr(engine, name, 0), list | set)]
    return _Settings(digest(_state(engine)), [digest(_plain(each)) for each in lists])


def _settings(engine: Engine) -> _Settings:
    now = _now(engine)
    after, before = _changed_by_compiling.get(id(engine), (now, now))
    return before if now == after else now


@functools.lru_cache(maxsize=256)
def _source(kind: type) -> str:
    found = hashlib.sha256(kind.__qualname__.encode())
    for base in kind.__mro__:
        with suppress(OSError, TypeError):
            found.update(Path(inspect.getfile(base)).read_bytes())
    return found.hexdigest()


def _state(item: object, depth: int = 0) -> object:
    state = dict(getattr(item, "__dict__", {}))
    if dataclasses.is_dataclass(item):  # which may have slots
        state |= {field.name: getattr(item, field.name, None) for field in dataclasses.fields(item)}
    return _plain(state, depth)


def _plain(item: object, depth: int = 0) -> object:
    """Reduce a setting to what is the same in every process."""
    depth += 1
    if isinstance(item, Target):
        item = item.engine
    if item is None or isinstance(item, str | bytes | int | float | PurePath | enum.Enum):
        return item
    if isinstance(item, np.ndarray | np.generic):
        return str(item.dtype), item.shape, hashlib.sha256(item.tobytes()).digest()
    if isinstance(item, Options):
        return {name: v for name, v in item.to_dict().items() if name not in ABOUT_THE_BUILD}
    if depth > _DEEPEST:
        return None
    if isinstance(item, Mapping):
        return sorted(ascii(_plain(pair, depth)) for pair in item.items())
    if isinstance(item, set | frozenset):
        return sorted(ascii(_plain(member, depth)) for member in item)
    if isinstance(item, list | tuple):
        return [_plain(member, depth) for member in item]
    is_record = dataclasses.is_dataclass(item) or isinstance(item, pydantic.BaseModel)
    if not isinstance(item, type) and (is_record or hasattr(item, "compile")):
        kind: type = type(item)
        return _source(kind), _state(item, depth)
    with suppress(Exception):
        if not callable(item) and " at 0x" not in (text := repr(item)):
            return text
    return getattr(item, "__qualname__", type(item).__qualname__)
