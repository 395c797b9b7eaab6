"""A compiled model's files as they were when it was opened, whatever then happens to its folder.

Small files are copied to a private folder, and large ones are linked there, so they outlive their
names. Only a write into a linked file still reaches the model, and `Snapshot.check` finds that.
"""

import math
import os
import shutil
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from passmgr import cleanup
from passmgr.errors import ArtifactError
from passmgr.files import stamp
from passmgr.runtime.artifact.manifest import FILE, Manifest, check_files, is_inside

_COPIED = 32 * 2**20
"""Bytes of the smallest files that are copied. Each other file costs two `stat` calls a run."""
_COPIED_WITHOUT_LINKS = 2**30

_Stamp = tuple[int, ...] | None


class Snapshot:
    """Files that have been, or will be, checked against their hashes.

    Attributes:
        source: The folder that the user knows.
        folder: Where the files are read: a temporary folder, or else `source`.
    """

    def __init__(
        self,
        source: Path,
        folder: Path,
        digests: Mapping[str, str],
        shared: Iterable[str],
        stored_as: Mapping[str, str] | None = None,
    ) -> None:
        self.source, self.folder = source, folder
        self.is_temporary = folder != source
        self._digests, self._stored_as = digests, stored_as or {}
        self._paths = {name: os.fspath(folder / name) for name in shared}
        self._stamps: dict[str, _Stamp] | None = None
        self._fault: str | None = None
        self._lock = threading.Lock()

    def check(self) -> None:
        """Raise `ArtifactError` unless every file is, and has always been found, as compiled.

        The first call hashes all files. Later ones hash those whose size or times have changed.
        """
        if self._fault is None and self._stamps == self._stamp_all():
            return
        with self._lock:
            if self._fault is None:
                old, new = self._stamps, self._stamp_all()
                names = self._digests if old is None else [n for n in new if new[n] != old[n]]
                try:
                    digests = {name: self._digests[name] for name in names}
                    check_files(self.folder, digests, self.source, self._stored_as)
                except ArtifactError as error:
                    late = "A model's files changed while it was open, so close it. "
                    self._fault = f"{'' if old is None else late}{error}"
                else:
                    self._stamps = new
                    return
        raise ArtifactError(self._fault)

    def discard(self) -> None:
        """Remove the temporary folder, if there is one."""
        if self.is_temporary:
            cleanup.remove(self.folder)

    def _stamp_all(self) -> dict[str, _Stamp]:
        return {name: stamp(path) for name, path in self._paths.items()}


def snapshot_of(source: Path, manifest: Manifest, *, private: bool = False) -> Snapshot:
    """Take a plain folder's files. Where that would copy too much, watch them where they are.

    Args:
        private: Take them whatever that costs, or raise `OSError`.
    """
    source = source.absolute()
    files = {name: (name, digest) for name, digest in manifest.files.items()}
    try:
        folders = [os.path.relpath(root, source) for root, _, _ in os.walk(source)]
        return take(source, folders, files, [FILE], math.inf if private else _COPIED_WITHOUT_LINKS)
    except OSError:
        if private:
            raise
        return Snapshot(source, source, manifest.files, filter(is_inside, manifest.files))


def take(
    source: Path,
    folders: Iterable[str],
    files: Mapping[str, tuple[str, str]],
    unhashed: Iterable[str] = (),
    most_copied: float = math.inf,
) -> Snapshot:
    """Put a private folder together. A file that is missing is left for `check` to report.

    Args:
        files: For each name in the new folder, the name in `source` and the hash.
        unhashed: More files to copy.
        most_copied: The most bytes in all, if large files cannot be linked.

    Raises:
        OSError: A file cannot be copied, or cannot be linked and the model is too large.
    """
    paths = {old: source / old for old, _ in files.values() if is_inside(old)}
    sizes = {old: path.stat().st_size for old, path in paths.items() if path.is_file()}
    folder, may_copy = cleanup.make_folder(), sum(sizes.values()) <= most_copied
    first: dict[str, str] = {}
    shared, total = [], 0
    try:
        for name in folders:
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name in unhashed:
            shutil.copyfile(source / name, folder / name)
        for name, (old, _) in sorted(files.items(), key=lambda item: sizes.get(item[1][0], 0)):
            if first.setdefault(old, name) != name and old in sizes:
                _link(folder / first[old], folder / name, may_copy)
            elif old in sizes:
                if not (new := folder / name).parent.is_dir():
                    new.parent.mkdir(parents=True)
                if (total := total + sizes[old]) <= _COPIED:
                    shutil.copy(paths[old], new)
                elif _link(_unlinked(paths[old]), new, may_copy):
                    shared.append(name)
    except BaseException:
        cleanup.remove(folder)
        raise
    digests = {name: files[name][1] for name in first.values()}
    return Snapshot(source, folder, digests, shared, {name: old for old, name in first.items()})


def _unlinked(path: Path) -> Path:
    return path.resolve() if path.is_symlink() else path


def _link(old: Path, new: Path, may_copy: bool) -> bool:
    """Give a file a second name, or else copy it. Return whether it was linked."""
    try:
        new.hardlink_to(old)
    except OSError:
        if not may_copy:
            raise
        shutil.copy(old, new)
        return False
    return True
