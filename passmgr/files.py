"""Decoding and hashing files, and writing them so that a failure leaves no half of one."""

import hashlib
import io
import json
import os
import re
import secrets
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from passmgr import cleanup, overwriting
from passmgr.errors import OutputError

_PIECE = 2**19
_NAME_KEPT = 60
"""Characters of four bytes each still leave room for a suffix in a name of 255."""


def text_of(data: bytes, *, errors: str = "strict", newline: str | None = None) -> str:
    """Return a file's bytes as text, from UTF-8, 16 or 32. The arguments are those of `open`."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors, newline).read()


def file_hash(path: str | Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    hasher = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while piece := file.read(_PIECE):
            hasher.update(piece)
    return hasher.hexdigest()


def stamp(path: str | Path) -> tuple[int, ...] | None:
    """Return what changes whenever the file does, or None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib would double the cost of each run's check)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cache_home() -> Path:
    """Return the folder of all that passmgr keeps between runs."""
    given = os.environ.get("PASSMGR_CACHE_HOME", "").strip()
    return Path(given) if given else platformdirs.user_cache_path("passmgr")


def beside(path: Path) -> Path:
    """Return an unused, hidden name in the same folder."""
    return path.with_name(f".{path.name[:_NAME_KEPT]}.{secrets.token_hex(4)}.tmp")


@contextmanager
def writing_to(path: str | os.PathLike[str], target: Path | None = None) -> Iterator[Path]:
    """Yield the real path, with its folder made. An OSError in the block becomes ours."""
    target = target or Path(os.path.realpath(path))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield target
    except OSError as error:
        raise OutputError(
            f"Cannot write {os.fspath(path)}: {error.strerror or error}. "
            "Check the path, its permissions and the free space."
        ) from error


def check_file(path: str | os.PathLike[str]) -> None:
    """Refuse to write a file in the place of anything else."""
    if (target := Path(path)).exists() and not target.is_file():
        kind = "a folder" if target.is_dir() else "not a regular file"
        raise OutputError(f"Cannot write {os.fspath(path)}: it is {kind}. Name a file.")


@contextmanager
def replacing(
    path: str | os.PathLike[str],
    *,
    follow_link: bool = True,
    large: bool = False,
    like: Path | None = None,
) -> Iterator[Path]:
    """Yield a path to write a file to, which becomes `path` if the block succeeds.

    Args:
        follow_link: If `path` is a symbolic link, replace what it points to, and not the link.
        large: Remove what killed writers of `path` left, at the cost of listing its folder.
        like: The file whose permissions it gets, if that exists; by default, the one it replaces.
    """
    overwriting.check_write(path)
    with writing_to(path, None if follow_link else Path(path).absolute()) as target:
        check_file(path)
        with _claimed(target, Path.touch) if large else cleanup.temporary(beside(target)) as aside:
            aside.touch()
            with _permitted_like(aside, like or target):
                yield aside
            aside.replace(target)


@contextmanager
def replacing_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `path` if the block succeeds."""
    overwriting.check_write(path)
    with writing_to(path) as target, _claimed(target, Path.mkdir) as aside:
        with _permitted_like(aside, target):
            yield aside

        def settle(old: Path) -> None:
            if old.exists() and not target.exists():
                old.rename(target)
            cleanup.delete(old)

        with cleanup.temporary(aside.with_suffix(".old"), settle) as old:
            if target.exists():
                target.rename(old)
            aside.rename(target)


@contextmanager
def _permitted_like(new: Path, old: Path) -> Iterator[None]:
    """Keep `new` private during the block, and then give it the permissions of `old`, if any."""
    if not old.exists():
        yield
        return
    status = old.stat()
    with suppress(OSError):  # some file systems have no permissions
        new.chmod(stat.S_IMODE(new.stat().st_mode) & ~0o077)
    yield
    if sys.platform != "win32":
        with suppress(OSError):  # only root may give a file away
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    with suppress(OSError):
        new.chmod(stat.S_IMODE(status.st_mode))


@contextmanager
def _claimed(target: Path, create: Callable[[Path], None]) -> Iterator[Path]:
    """Create an entry beside the target, locked for as long as this process needs it."""
    _sweep(target)
    while True:
        with cleanup.temporary(beside(target)) as aside:
            create(aside)
            with _locked(aside, wait=True):
                if aside.exists():  # or another writer swept it before the lock was taken
                    yield aside
                    return


def _sweep(target: Path) -> None:
    ours = re.compile(rf"\.{re.escape(target.name[:_NAME_KEPT])}\.[0-9a-f]{{8}}\.(tmp|old)")
    with suppress(OSError):
        for entry in target.parent.iterdir():
            # While there is no target, the one that was being replaced is the only copy.
            if ours.fullmatch(entry.name) and (entry.suffix == ".tmp" or target.exists()):
                with _locked(entry, wait=False) as is_abandoned:
                    if is_abandoned:
                        cleanup.delete(entry)


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Yield whether the lock was taken. The system frees it when its process dies."""
    with ExitStack() as stack:
        is_taken = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_taken = True
        yield is_taken
