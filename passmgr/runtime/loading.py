"""Opening a compiled model."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from passmgr.errors import ArtifactError, PassmgrWarning, PluginError, listing
from passmgr.ir.reading import read_model
from passmgr.options import Options
from passmgr.protocols.engines import Engine
from passmgr.protocols.target import Target, installed_target
from passmgr.runtime.artifact.folder import INTERFACE
from passmgr.runtime.artifact.gear_folder import open_geared, unpack
from passmgr.runtime.artifact.manifest import Manifest, open_manifest
from passmgr.runtime.artifact.snapshot import snapshot_of
from passmgr.runtime.compiled import CompiledModel, ShapedModel
from passmgr.runtime.dumping import DUMP_OPTIONS
from passmgr.runtime.settings import RUN_OPTIONS


def load(
    path: str | os.PathLike[str],
    engines: Iterable[Engine] = (),
    options: Options | Mapping[str, Any] | None = None,
) -> CompiledModel:
    """Open a compiled model, after checking each of its files.

    Whatever then happens to the folder, it stays the model that was checked, or refuses to run.

    Args:
        engines: The engine objects that it was compiled with, where they are not installed.
        options: For the engines, such as the `seed` of random operators, and for dumps.

    Raises:
        ArtifactError: The folder is damaged, or needs an engine that is not there.
    """
    folder, options = Path(path), Options.of(options)
    compiled = open_folder(folder, engines, options)
    if late := sorted(options.to_dict().keys() - RUN_OPTIONS - DUMP_OPTIONS):
        message = f"{folder} is compiled already, so {listing(late)} can change nothing."
        warnings.warn(message, PassmgrWarning, stacklevel=2)
    if options.device_memory and not any(t.device_spec for t in compiled.targets.values()):
        message = f"device_memory is not enforced: no engine of {folder} has devices of its own."
        warnings.warn(message, PassmgrWarning, stacklevel=2)
    return compiled


def open_folder(
    folder: Path, engines: Iterable[Engine | Target], options: Options, *, private: bool = False
) -> CompiledModel:
    """`load`, without its warnings. A `private` model has no more to do with the folder."""
    if geared := open_geared(folder):
        snapshot, places = unpack(folder, geared)
    else:
        manifest = open_manifest(folder)
        snapshot = snapshot_of(folder, manifest, private=private)
    found: dict[str, Target] = {}

    def open_build(place: Path, manifest: Manifest, temporary: bool = False) -> CompiledModel:
        _add_installed(found, manifest, options, folder)
        return CompiledModel(
            place, manifest, found, temporary=temporary, options=options, snapshot=snapshot
        )

    try:
        snapshot.check()
        if private:
            snapshot.source = snapshot.folder
        found |= {t.name: t for t in (Target.of(engine, options) for engine in engines)}
        if not geared:
            return open_build(snapshot.folder, manifest, snapshot.is_temporary)
        models = {p: open_build(p, open_manifest(p)) for p in dict.fromkeys(p for _, p in places)}
        gears = [(shapes, models[place]) for shapes, place in places if shapes is not None]
        dynamic = next((models[place] for shapes, place in places if shapes is None), None)
        interface = read_model(snapshot.folder / INTERFACE)
        return ShapedModel(interface, gears, dynamic, None, options, snapshot.folder)
    except BaseException:
        snapshot.discard()
        raise


def _add_installed(
    found: dict[str, Target], manifest: Manifest, options: Options, folder: Path
) -> None:
    used = {part.engine for part in manifest.partitions}
    for record in manifest.engines:
        if record.name in used and record.name not in found:
            try:
                found[record.name] = installed_target(record.loader, options, is_stored=True)
            except PluginError as error:
                raise ArtifactError(
                    f"{folder} needs the engine {record.loader!r}. Install it, or pass it as "
                    f"passmgr.load(path, engines=[...]). {error}"
                ) from error
