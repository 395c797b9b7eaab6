"""Whole compiled models in the compile cache. An entry is a folder, renamed into place."""

import errno
import hashlib
import json
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from passmgr import cleanup
from passmgr.compiler.build.cache import Cache, remove, size_of
from passmgr.errors import ArtifactError, OutputError, PassmgrWarning, listening
from passmgr.files import file_hash
from passmgr.formats import Format
from passmgr.options import Options
from passmgr.protocols.target import Target
from passmgr.runtime.artifact import manifest
from passmgr.runtime.artifact.records import Record
from passmgr.runtime.compiled import CompiledModel
from passmgr.runtime.loading import open_folder

FORMAT = Format(
    what="entry of the compile cache",
    name="passmgr-cached-model",
    checksum=lambda stored: hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest(),
)
_FILE = "entry.json"
_MODEL = "model"
_DAMAGE = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EIO)
"""Other errors, such as a full temporary folder, are no fault of the entry."""


class Account(Record):
    """What is told of a compile besides its result.

    Attributes:
        model: The path of its file, for `passmgr cache`.
        jobs: How many partitions were compiled, cached and shared.
    """

    model: str
    seconds: float
    jobs: dict[str, int]
    warnings: list[str]


class _Entry(Record):
    key: str
    manifest: str
    account: Account


def account_of(entry: Path) -> Account:
    """Describe an entry, or raise `ArtifactError`."""
    return FORMAT.read(entry / _FILE, _Entry.model_validate).account


def fetch(
    key: str, targets: Sequence[Target], options: Options
) -> tuple[CompiledModel, Account] | None:
    """Open an entry, after checking every file, and repeat its warnings.

    The model has links to the files, or copies, so it outlives the entry.
    """
    cache = Cache(options)
    path = cache.models / key
    if cache.rebuilds or not os.path.exists(path):  # noqa: PTH110 (pathlib raises)
        return None
    try:
        entry = FORMAT.read(path / _FILE, _Entry.model_validate)
        if (entry.key, entry.manifest) != (key, file_hash(path / _MODEL / manifest.FILE)):
            raise ArtifactError("it belongs to another model")
        with listening() as heard:
            compiled = open_folder(path / _MODEL, targets, options, private=True)
    except (ArtifactError, OSError) as error:
        is_damage = not isinstance(error, OSError) or error.errno in _DAMAGE
        if is_damage and path.exists():  # or another process has just pushed it out
            cache.warn_of_damage(cache.models)
            with suppress(OSError):
                remove(path)
        return None
    cache.use(path)
    for message in entry.account.warnings:
        if message not in heard:
            warnings.warn(message, PassmgrWarning, stacklevel=2)
    return compiled, entry.account


def store(key: str, compiled: CompiledModel, account: Account, options: Options) -> None:
    """Keep a copy of the model. Whatever goes wrong is at most a warning."""
    cache = Cache(options)
    path, aside = cache.models / key, cache.aside(cache.models, key)
    try:
        if cache.admits(size_of(compiled.folder), "it is not kept whole"):
            with cleanup.temporary(aside):
                compiled.save(aside / _MODEL)
                hash_ = file_hash(aside / _MODEL / manifest.FILE)
                entry = _Entry(key=key, manifest=hash_, account=account)
                (aside / _FILE).write_text(json.dumps(FORMAT.wrap(entry.model_dump())))
                if cache.rebuilds:
                    remove(path)
                try:
                    aside.rename(path)
                except OSError:
                    if not path.is_dir():  # or another process was first, with the same
                        raise
    except (OSError, OutputError) as error:
        cache.warn_of_writing(cache.models, error.__cause__ or error)
    cache.close()
