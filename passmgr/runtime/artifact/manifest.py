"""The manifest of a compiled model: what runs in which order, and a hash of every file."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Literal

from pydantic import Field

from passmgr.errors import ArtifactError, listing
from passmgr.files import file_hash, stamp
from passmgr.formats import Content, Format
from passmgr.runtime.artifact.records import CompiledPartition, EngineRecord, Fallback, Record
from passmgr.threads import WORTH_A_THREAD, spread


def _checksum(stored: Content) -> str:
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()


FILE = "manifest.json"
COPY_AGAIN = "Copy the folder again, or compile the model again."
FORMAT = Format(
    what="manifest of a compiled model",
    name="passmgr-compiled-model",
    version=2,
    migrations={1: lambda content: content},  # it has no compilers
    checksum=_checksum,
    way_out=COPY_AGAIN,
)


class Compiler(Record):
    """What compiled an engine's partitions: its version, and the engine's `computes_in`.

    Attributes:
        verified: With `verify_engines`, how many of the partitions were found right.
    """

    version: str | None = None
    computes_in: Literal["float16", "bfloat16", "float32"] | None = None
    verified: int | None = None


class Manifest(Record):
    """All that is known of a compiled model without opening its partitions.

    Attributes:
        compilers: For each engine that compiled a partition, by its name.
    """

    engines: list[EngineRecord]
    partitions: list[CompiledPartition]
    lower_bound: int
    fallbacks: list[Fallback]
    compilers: dict[str, Compiler] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)


def seal(folder: Path, manifest: Manifest, hashed: Path) -> Manifest:
    """Write the manifest, listing the folder's files. Those in `hashed` are named by their hash."""
    named_by_hash = os.fspath(hashed)

    def files(place: str, prefix: str) -> Iterator[tuple[str, str]]:
        # pathlib, and even os.walk, would take longer than the hashing.
        for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
            name = prefix + entry.name
            if not entry.is_dir():
                yield name, entry.name if place == named_by_hash else file_hash(entry.path)
            elif not entry.is_symlink():
                yield from files(entry.path, f"{name}/")

    manifest = manifest.model_copy(update={"files": dict(files(os.fspath(folder), ""))})
    (folder / FILE).write_text(json.dumps(FORMAT.wrap(manifest.model_dump())))
    return manifest


def open_manifest(folder: Path) -> Manifest:
    """Read the manifest. A `Snapshot` checks the files against it."""
    path = folder / FILE
    if not folder.is_dir():
        what = "a file, not a compiled model's folder" if folder.exists() else "not there"
        raise ArtifactError(f"{folder} is {what}. `passmgr compile MODEL -o FOLDER` makes one.")
    if not path.is_file():
        raise ArtifactError(
            f"{folder} is no compiled model, or is damaged: {FILE} is missing. "
            "Name an .onnx file, or a folder that `passmgr compile` made."
        )
    return FORMAT.read(path, Manifest.model_validate)


def check_files(
    folder: Path, digests: Mapping[str, str], source: Path, stored_as: Mapping[str, str]
) -> None:
    """Raise unless each file has its SHA-256. The error names it as it is stored in `source`."""

    def fault(name: str) -> str | None:
        return _fault(folder, name, digests[name])

    large = [name for name in digests if _is_large(folder, name)]
    faults = dict(zip(large, spread(fault, large), strict=True))
    faults = {name: faults[name] if name in faults else fault(name) for name in digests}
    for kind in dict.fromkeys(filter(None, faults.values())):
        names = [stored_as.get(name, name) for name, fault in faults.items() if fault == kind]
        raise ArtifactError(f"{source} is damaged: {listing(names)}: {kind}. {COPY_AGAIN}")


def is_inside(name: str) -> bool:
    """Tell whether a file's name in a manifest stays inside the folder."""
    path = PurePath(name)
    return not (path.anchor or ".." in path.parts or "\0" in name)


def _is_large(folder: Path, name: str) -> bool:
    return is_inside(name) and (stamp(f"{folder}/{name}") or (0, 0))[1] > WORTH_A_THREAD


def _fault(folder: Path, name: str, digest: str) -> str | None:
    if not is_inside(name):
        return "outside the folder"
    try:
        if not (folder / name).is_file():
            return "missing"
        return None if file_hash(folder / name) == digest else "changed since compiling"
    except OSError as error:
        return f"unreadable ({error.strerror})"
