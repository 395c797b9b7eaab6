"""Where each thing lies in a compiled model's folder, and writing one safely."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from passmgr.errors import OutputError, listing
from passmgr.files import replacing_folder
from passmgr.runtime.artifact import manifest
from passmgr.runtime.artifact.weights import PARTITIONS, WEIGHTS
from passmgr.runtime.program import tasks

INTERFACE = "interface.onnx"
UNCUT = "uncut.onnx"

_PROGRAM = {tasks.FILE, tasks.CONSTANTS, tasks.SKELETON}
_OURS = {manifest.FILE, PARTITIONS, WEIGHTS, INTERFACE, UNCUT, *_PROGRAM, ".DS_Store"}


def partition_folder(folder: Path, rank: int) -> Path:
    """Return the folder that the engine of one partition writes and reads."""
    return folder / f"{PARTITIONS}/{rank}"


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Refuse a destination that holds anything but an earlier compiled model."""
    target = Path(path)
    try:
        if not target.exists():
            return
        if not target.is_dir():
            raise OutputError(
                f"{target} is a file, and a compiled model is a folder. Name another."
            )
        names = {entry.name for entry in target.iterdir()}
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {error.strerror}.") from error
    is_compiled = PARTITIONS in names and not names.isdisjoint({manifest.FILE, INTERFACE})
    if foreign := sorted(names - _OURS if is_compiled else names):
        raise OutputError(
            f"{target} holds files that are not a compiled model's ({listing(foreign, 3)}), and "
            "they would be lost. Name a new or empty folder."
        )


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the empty skeleton of a compiled model, which becomes `path` on success."""
    check_replaceable(path)
    with replacing_folder(path) as aside:
        (aside / PARTITIONS).mkdir()
        (aside / WEIGHTS).mkdir()
        yield aside


def copy_folder(source: Path, into: Path) -> None:
    """Copy a compiled model's files into a `new_folder`."""
    for entry in source.iterdir():
        if entry.is_dir():
            shutil.copytree(
                entry, into / entry.name, copy_function=shutil.copyfile, dirs_exist_ok=True
            )
        else:
            shutil.copyfile(entry, into / entry.name)
