"""The compile cache: its size, and its partitions. Entries are renamed into place, with no lock."""

import os
import re
import secrets
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from passmgr.cleanup import delete
from passmgr.compiler.build.archives import Damaged, pack, unpack
from passmgr.compiler.build.cache_key import has_own_key
from passmgr.compiler.build.structural_hash import Names
from passmgr.errors import PassmgrWarning, listening
from passmgr.files import cache_home
from passmgr.options import Options
from passmgr.protocols.target import Target

MEBIBYTE = 2**20

_FOLDER = "compiled-partitions"
_MODELS = "compiled-models"
_OURS = re.compile(r"[0-9a-f]{32}(\.zip|\.[0-9a-f]{8}\.tmp)?")
_BLOCK = 4096
_ABANDONED_SECONDS = 3600
_TRIM_TO = 0.9
"""Of the limit, so that a full cache is not listed again for each new entry."""


class File(NamedTuple):
    """An entry, or one that is or was being written. `size` is in whole blocks."""

    used: float
    size: int
    path: Path

    @property
    def is_entry(self) -> bool:
        return self.path.suffix != ".tmp"

    @property
    def is_model(self) -> bool:
        return self.path.parent.name == _MODELS


class Entry(NamedTuple):
    """The names that an entry was compiled under, and the version of its compiler."""

    names: Names
    version: str | None


def cache_folder(options: Options) -> Path:
    """Return the folder of the partitions. That of the whole models lies beside it."""
    given = options.graph_compiler_cache_dir or options.op_compiler_cache_dir
    return (Path(os.path.expanduser(given)) if given else cache_home()) / _FOLDER  # noqa: PTH111


def is_cached(target: Target, options: Options) -> bool:
    """Unless the user says, only for an engine that can tell when its compiler has changed."""
    if options.op_compiler_cache_mode:
        return options.op_compiler_cache_mode != "disable"
    if options.graph_compiler_cache_dir or options.op_compiler_cache_dir:
        return True
    return options.graph_compiler_cache_dir is None and has_own_key(target)


def files_in(folder: Path) -> list[File]:
    """List the cache's own files, the least recently used first."""
    found = []
    for place in (folder, folder.with_name(_MODELS)):
        with suppress(FileNotFoundError, NotADirectoryError):
            for path in place.iterdir():
                if _OURS.fullmatch(path.name):
                    with suppress(FileNotFoundError):  # another process has just removed it
                        found.append(File(path.stat().st_mtime, _blocks(size_of(path)), path))
    return sorted(found)


def size_of(path: Path) -> int:
    """Return the bytes of a file, or of all the files in a folder."""
    paths = filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]
    return sum(each.stat().st_size for each in paths)


def remove(path: Path) -> None:
    """Remove an entry if it is there, so that no other process finds half of it."""
    with suppress(FileNotFoundError):
        if path.is_dir():
            delete(path.rename(Cache.aside(path.parent, path.name[:32])))
        else:
            path.unlink()


class Cache:
    """One build's use of the cache. Whatever goes wrong with it is at most a warning."""

    def __init__(self, options: Options) -> None:
        self.folder = cache_folder(options)
        self.models = self.folder.with_name(_MODELS)
        self._limit = options.compile_cache_megabytes * MEBIBYTE
        self.rebuilds = options.op_compiler_cache_mode == "force"
        self._in_use: set[Path] = set()
        self._size: int | None = None
        self._warned: set[str] = set()

    def fetch(self, key: str, folder: Path) -> Entry | None:
        """Copy an entry into `folder`, and return what is known of it.

        Without a whole entry the result is None, and the folder may hold part of one.
        """
        if self.rebuilds:
            return None
        path = self.folder / f"{key}.zip"
        try:
            with path.open("rb") as file:
                about = unpack(file, folder)
            if about["key"] != key:
                raise Damaged("it belongs to another partition")
            names = Names(list(about["nodes"]), list(about["values"]))
        except OSError:
            return None
        except (Damaged, LookupError, TypeError):
            self.warn_of_damage(self.folder)
            return None
        self.use(path)
        version = about.get("compiler")
        return Entry(names, version if isinstance(version, str) else None)

    def store(self, key: str, folder: Path, entry: Entry, engine: str, seconds: float) -> None:
        """Keep a copy of the folder."""
        about = {"key": key, "engine": engine, "seconds": round(seconds, 3)}
        about |= {"compiler": entry.version, **entry.names._asdict()}
        path, aside = self.folder / f"{key}.zip", self.aside(self.folder, key)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if self.admits(size_of(folder), "some partitions are not kept"):
                with aside.open("xb") as file:
                    pack(folder, file, about)
                aside.replace(path)
                self._in_use.add(path)
        except OSError as error:
            self.warn_of_writing(self.folder, error)
        finally:
            with suppress(OSError):
                aside.unlink()

    @staticmethod
    def aside(folder: Path, key: str) -> Path:
        """Return an unused name for an entry that is not whole."""
        return folder / f"{key}.{secrets.token_hex(4)}.tmp"

    def use(self, path: Path) -> None:
        """Make the entry the last to be pushed out."""
        self._in_use.add(path)
        with suppress(OSError):
            os.utime(path)

    def admits(self, size: int, or_else: str) -> bool:
        """Make room for so many bytes, or warn of what follows."""
        if not (fits := self._make_room(_blocks(size))):
            self._warn(
                f"The compile cache in {self.folder.parent} is too small for this model, so "
                f"{or_else}. Raise compile_cache_megabytes."
            )
        return fits

    def warn_of_damage(self, folder: Path) -> None:
        self._warn(f"An entry of the compile cache in {folder} is damaged, and is rebuilt.")

    def warn_of_writing(self, folder: Path, error: BaseException) -> None:
        cause = getattr(error, "strerror", None) or error
        self._warn(
            f"The compile cache in {folder} cannot be written: {cause}. "
            "Free some space, or set graph_compiler_cache_dir."
        )

    def close(self) -> None:
        """Hold the cache to its size, whatever other processes have added meanwhile."""
        if self._size is not None:
            with suppress(OSError):
                if self._trim(self._limit, self._limit) > self._limit:
                    self._in_use.clear()
                    self._trim(self._limit, self._limit)

    def _make_room(self, size: int) -> bool:
        """Never at the cost of this build's entries, or a large model would push itself out."""
        room = self._limit - size
        if room < 0:
            self._size = self._size or 0
            return False
        if self._size is None or self._size > room:
            self._size = self._trim(room, int(room * _TRIM_TO))
        if self._size > room:
            return False
        self._size += size
        return True

    def _trim(self, most: int, goal: int) -> int:
        files = files_in(self.folder)
        size, long_ago = sum(file.size for file in files), time.time() - _ABANDONED_SECONDS
        if size <= most:
            goal = most
        for file in files:
            is_abandoned = not file.is_entry and file.used < long_ago
            if is_abandoned or (size > goal and file.path not in self._in_use):
                remove(file.path)
                size -= file.size
        return size

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            with listening():  # it is about this compile, and must not be repeated with its result
                warnings.warn(message, PassmgrWarning, stacklevel=2)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK or _BLOCK
