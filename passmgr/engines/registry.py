"""From what a user calls an engine, a name, a file or an object, to its target."""

import os
from collections.abc import Iterable
from pathlib import Path

from passmgr.errors import OptionError
from passmgr.options import Options
from passmgr.options.fields import without_options
from passmgr.plugins import ENGINES
from passmgr.protocols.engines import Engine
from passmgr.protocols.target import Target, installed_target, resolve

EngineSource = str | os.PathLike[str] | Engine


def resolve_targets(options: Options, given: Iterable[EngineSource] | None = None) -> list[Target]:
    """Return the targets by priority: those `given`, or else those that the options name."""
    if isinstance(given, str | os.PathLike | Engine):
        given = [given]
    sources = options.engines if given is None else given
    return resolve((_opened(source, options) for source in sources), options)


def resolve_engines(options: Options, given: Iterable[EngineSource] | None = None) -> list[Engine]:
    """Return the engine objects of `resolve_targets`."""
    return [target.engine for target in resolve_targets(options, given)]


def _opened(source: EngineSource, options: Options) -> object:
    if not isinstance(source, str | os.PathLike):
        return source
    if isinstance(source, str):
        name = without_options(source) if source.rstrip().endswith("}") else source
        is_path = name.lower().endswith((".toml", ".json")) or os.sep in name
        if is_path and name != source:
            raise OptionError(f"The engine file {name!r} takes no options. Set its own keys.")
        if name in ENGINES.names() or not (is_path or Path(source).is_file()):
            return installed_target(source, options)
    from passmgr.engines.file.engine import read_engine_file

    return read_engine_file(source)
