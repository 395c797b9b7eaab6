"""A hash of all that a whole compile depends on, made without building the IR."""

import dataclasses
import enum
import functools
import hashlib
import importlib.util
import io
import os
import platform
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import IO, Any

import onnx
import pydantic

from passmgr.compiler.build.cache_key import engine_key
from passmgr.compiler.build.driver import Compile
from passmgr.compiler.build.failure_cache import failures_folder
from passmgr.compiler.plan.engine_passes import pipeline_of
from passmgr.files import file_hash, stamp
from passmgr.ir.analysis.signatures import digest
from passmgr.ir.custom.operator import registered
from passmgr.ir.io.mapped_files import Array
from passmgr.ir.io.source import parse, read_bytes
from passmgr.ir.io.tensors import location_of
from passmgr.ir.io.weights import map_data_file
from passmgr.options import Options
from passmgr.options.table import OPTIONS
from passmgr.pipeline import PassManager
from passmgr.plugins import entry_points
from passmgr.protocols.target import Target
from passmgr.threads import spread

_ABOUT_THE_CACHE = (
    *("graph_compiler_cache_dir", "op_compiler_cache_dir", "op_compiler_cache_mode"),
    *("compile_cache_megabytes", "jobs"),
)
_CHUNK = 2**20
_DEEPEST = 32
_LARGEST_CODE_FILE = 2**22
"""A larger file of a package is known by its size and time."""


class Unkeyable(Exception):
    """Something that the compile depends on could change unseen."""


class ModelKey:
    """The key of one compile.

    Attributes:
        data_files: Those of the model's external weights.

    Raises:
        Unkeyable: The message names what stands in the way.
    """

    def __init__(
        self, source: object, options: Options, targets: Sequence[Target], pipeline: PassManager
    ) -> None:
        if registered():
            raise Unkeyable("operators are registered from Python")
        self.data_files: set[Path] = set()
        self._stamps: dict[Path, object] = {}
        self._packages = {point.module.partition(".")[0] for _, point in entry_points()}
        engines = [engine_key(target, options) for target in targets]
        self._engines = engines if options.remember_compile_failures else []
        self._failures = self._remembered()
        brought = [passes for target in targets for passes in (target.passes, target.early_passes)]
        steps = [pipeline_of(passes).steps for passes in (options.engine_passes, *brought)]
        facts = (
            (sys.version, sys.platform, platform.machine(), _distributions()),
            [(owner, point.group, point.name, point.value) for owner, point in entry_points()],
            [_package(name) for name in sorted(self._packages)],
            self._options(options),
            self._exact([pipeline.steps, steps, targets]),
            (engines, self._failures),
            self._model(source),
        )
        self.text = digest(facts)

    def still_holds(self) -> bool:
        """Tell whether the files are as they were when the key was made."""
        stamps = {path: stamp(path) for path in self._stamps}
        return stamps == self._stamps and self._remembered() == self._failures

    def _remembered(self) -> list[list[str]]:
        folders = (failures_folder() / key for key in self._engines)
        return [sorted(path.name for path in folder.glob("*.json")) for folder in folders]

    def _options(self, options: Options) -> object:
        given = options.to_dict()
        return [
            (name, name in given, value, row.names_input and self._exact(value))
            for name, row in OPTIONS.items()
            if name not in _ABOUT_THE_CACHE
            for value in [row.plain(getattr(options, name))]
        ]

    def _model(self, source: object) -> object:
        content: bytes | Array
        if isinstance(source, onnx.ModelProto):
            content, path = source.SerializeToString(), Path.cwd() / "model.onnx"
            hash_ = _hash(functools.partial(io.BytesIO, content), len(content))
        elif isinstance(source, str | os.PathLike) and _is_onnx(path := Path(source).absolute()):
            hash_, content = self._hash(path), read_bytes(path)
        else:
            raise Unkeyable("the model is neither an ONNX file nor a ModelProto")
        data = {}
        for location in sorted(_locations(content)):
            self._stamps[path.parent / location] = stamp(path.parent / location)
            self.data_files.add(file := map_data_file(path, location, "")[0])
            data[location] = self._hash(file)
        return hash_, data

    def _hash(self, path: Path) -> str:
        self._stamps[path] = stamp(path)
        return _hash(lambda: path.open("rb"), path.stat().st_size)

    def _file(self, name: str | PurePath) -> str | None:
        """Any text may be the name of a file that a plugin reads."""
        path = os.path.expanduser(name)  # noqa: PTH111 (pathlib raises on odd text)
        if os.path.isdir(path) and (isinstance(name, PurePath) or os.sep in path):  # noqa: PTH112
            raise Unkeyable(f"{path} is a folder")
        return self._hash(Path(path)) if os.path.isfile(path) else None  # noqa: PTH113

    def _exact(self, item: Any, depth: int = 0) -> object:
        """Reduce a pass, an engine or a setting to plain data, with nothing left out."""
        if depth > _DEEPEST:
            raise Unkeyable("a pass or an engine holds itself")
        inner = functools.partial(self._exact, depth=depth + 1)
        kind = type(item)
        if item is None or isinstance(item, bytes | int | float | enum.Enum):
            return item
        if isinstance(item, str | PurePath):
            return item, self._file(item)
        if isinstance(item, Mapping):
            return [(inner(key), inner(value)) for key, value in item.items()]
        if isinstance(item, set | frozenset):
            return sorted(ascii(inner(member)) for member in item)
        if isinstance(item, list | tuple):
            return [inner(member) for member in item]
        if kind is Target:  # an engine may work these out from the machine
            return inner((item.engine, item.simulated, item.computes_in, item.device_spec))
        if kind is Options:
            return self._options(item)
        if kind is Compile:
            return item.name  # its folder is where the result goes
        if kind is types.MethodType:
            return inner((item.__func__, item.__self__))
        if isinstance(item, type | types.FunctionType):
            return self._name(item)
        name = self._name(kind)
        state = dict(getattr(item, "__dict__", {}))
        if isinstance(item, pydantic.BaseModel):
            state["given"] = item.model_fields_set
        elif dataclasses.is_dataclass(item):
            state |= {f.name: getattr(item, f.name, None) for f in dataclasses.fields(item)}
        elif any(vars(base).get("__slots__") for base in kind.__mro__):
            raise Unkeyable(f"{name} has slots")
        return name, [(key, inner(value)) for key, value in state.items()]

    def _name(self, code: type | types.FunctionType) -> str:
        """Only the code of installed packages is in the key, and no closure."""
        name = f"{code.__module__}.{code.__qualname__}"
        if "<" in name or name.partition(".")[0] not in (*self._packages, "onnx_ir"):
            raise Unkeyable(f"{name} is not part of an installed plugin")
        return name


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and path.is_file()  # a pipe cannot be read twice


def _hash(opened: Callable[[], IO[bytes]], size: int) -> str:
    """Hash a file on several cores."""

    def hashed(start: int) -> bytes:
        with opened() as file:
            file.seek(start)
            return hashlib.sha256(file.read(_CHUNK)).digest()

    return digest(spread(hashed, range(0, size, _CHUNK)))


def _locations(content: bytes | Array) -> set[str]:
    """Raise if it is not ONNX: an importer may read files beside the one that it is given."""
    tensors = (onnx.TensorProto.FromString(each[1]) for each in parse(content).external_tensors())
    return {location_of(tensor) or "" for tensor in tensors}


def _distributions() -> list[str]:
    """Every one counts, since nothing says which libraries a plugin uses."""
    found: list[str] = []
    for folder in sys.path:
        with suppress(OSError):
            names = os.listdir(folder or ".")  # noqa: PTH208
            found += (name for name in names if name.endswith((".dist-info", ".egg-info")))
    return sorted(set(found))


@functools.cache
def _package(name: str) -> str:
    """Hash a package's files, since one that is being worked on keeps its version."""
    spec = importlib.util.find_spec(name)
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return digest([_code_file(path) for place in places or () for path in _files(Path(place))])


def _files(place: Path) -> Iterable[Path]:
    if place.is_file():
        yield place
    for root, folders, names in os.walk(place):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        yield from filter(Path.is_file, (Path(root, name) for name in sorted(names)))


def _code_file(path: Path) -> object:
    status = path.stat()
    is_large = status.st_size > _LARGEST_CODE_FILE
    return path.name, (status.st_size, status.st_mtime_ns) if is_large else file_hash(path)
