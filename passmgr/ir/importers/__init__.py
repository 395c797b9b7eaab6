"""Importers: the plugins that turn other kinds of file and object into ONNX."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from passmgr.cleanup import temporary_folder
from passmgr.errors import ModelError, PassmgrWarning, PluginError
from passmgr.plugins import BUILT_IN, IMPORTERS

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

_trusted: ContextVar[dict[Path, Any] | None] = ContextVar("trusted", default=None)
"""Where files that can run code are trusted, those that were loaded. None is loaded twice."""


class Importer(Protocol):
    """Reads models of one kind. It is asked only about what is not ONNX.

    One whose files can run code as they load sets ``runs_code = True``. It is then given a file
    only with ``--trust-model``.
    """

    def takes(self, source: Any) -> bool:
        """Tell whether this `pathlib.Path` or object is of its kind, without loading it."""

    def read(self, source: Any) -> "onnx.ModelProto | ir.Model":
        """Return the model as ONNX and leave the source as it is, or raise `ModelError`."""


@contextmanager
def trusting() -> Iterator[None]:
    """Let importers load files that can run code, within the block."""
    token = _trusted.set({})
    try:
        yield
    finally:
        _trusted.reset(token)


def import_model(source: object, content: bytes = b"") -> "onnx.ModelProto | ir.Model | None":
    """Return what the first importer that takes the source makes of it, or None if none does.

    Args:
        source: A path or an object that is no ONNX model.
        content: What was read from the path already, which a pipe does not give twice.
    """
    if isinstance(source, str | os.PathLike):
        source = Path(source).absolute()
        if not os.access(source, os.R_OK):
            return None
        if not (source.is_file() or source.is_dir()):
            with temporary_folder() as folder:
                (folder / source.name).write_bytes(content)
                return import_model(folder / source.name)
    for name, importer in _importers():
        with IMPORTERS.calling(name):
            if importer.takes(source):
                return _read(name, importer, source)
    return None


def _importers() -> Iterator[tuple[str, Importer]]:
    """Yield those that work, other people's before the built-in ones."""
    for name in sorted(IMPORTERS.names(), key=lambda n: BUILT_IN in IMPORTERS.distributions(n)):
        try:
            plugin = IMPORTERS.load(name, prefer_built_in=True)
            with IMPORTERS.calling(name):
                importer = plugin() if isinstance(plugin, type) else plugin
        except PluginError as broken:
            warnings.warn(str(broken), PassmgrWarning, stacklevel=2)
        else:
            yield name, importer


def _read(name: str, importer: Importer, source: object) -> "onnx.ModelProto | ir.Model":
    import onnx
    import onnx_ir as ir

    model: object
    if not (isinstance(source, Path) and getattr(importer, "runs_code", False)):
        model = importer.read(source)
    elif (loaded := _trusted.get()) is not None:
        model = loaded[source] = loaded[source] if source in loaded else importer.read(source)
    else:
        raise ModelError(
            f"this is a file for the importer {name!r}, and loading it can run any code, so it "
            "was not loaded. If you trust it, add --trust-model; in Python, load it yourself and "
            "pass the object."
        )
    if not isinstance(model, onnx.ModelProto | ir.Model):
        raise PluginError(
            f"The importer {name!r} returned {type(model).__name__}, not an onnx.ModelProto or "
            "an onnx_ir.Model."
        )
    return model
