"""Finding the library of a plugin provider. Loading one runs its code, so only users name them."""

import functools
import importlib
import importlib.metadata
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from passmgr import EngineUnavailable
from passmgr.errors import OptionError, listing
from passmgr.sdk.engines import file_hash
from passmgr.sdk.evaluation import ort

SUFFIX = "ExecutionProvider"
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dll|dylib)\b", re.IGNORECASE)
_FILE_KEY = re.compile(r"(path|dir|file|lib|library|libraries|package)s?$", re.IGNORECASE)


def short_name(provider: str) -> str:
    """Return what all spellings of a provider's name have in common."""
    return provider.strip().lower().removesuffix(SUFFIX.lower())


def settings_of(given: str | Mapping[str, Any] | None) -> dict[str, str]:
    """Return a provider's options, given as JSON or as a table, as ONNX Runtime takes them."""
    try:
        settings = given if isinstance(given, Mapping) else json.loads(given or "{}")
    except (ValueError, RecursionError):
        settings = None
    if not isinstance(settings, Mapping):
        raise OptionError(
            f'provider_options: expected an object such as {{"device_id": 1}}, not {given!r:.80}.'
        )
    for key, value in settings.items():
        if not isinstance(value, str | int | float | Path):
            raise OptionError(f"provider_options: {key!r} must be text, a number or a boolean.")
    return {str(key): str(value) for key, value in settings.items()}


def is_file_name(text: str) -> bool:
    """Tell whether a setting names a file, and not a package or a choice."""
    return bool(_LIBRARY.search(text)) or "/" in text or "\\" in text


def library_of(provider: str) -> str | None:
    """Return a plugin's library if it is registered, or else its package if that is installed."""
    short = short_name(provider)
    for name, library in ort.plugin_libraries().items():
        if short_name(name) == short:
            return str(library)
    for package in (f"onnxruntime_ep_{short}", f"onnxruntime_{short}") if short.isalnum() else ():
        # Builds of ONNX Runtime have such names too, but no package of that name.
        for distribution in importlib.metadata.distributions(name=package):
            if Path(str(distribution.locate_file(package))).is_dir():
                return package
    return None


def register(provider: str, library: str | None) -> tuple[str, Path]:
    """Load a plugin, and return its provider's full name and its library.

    Args:
        library: A file, or a Python package with ``get_library_path()``.
    """
    short, library = short_name(provider), library or library_of(provider)
    if library is None:
        raise EngineUnavailable(
            f"The plugin provider {provider!r} is not installed. Install its package, or name its "
            "library or package with provider_library."
        )
    path, name = Path(library).absolute(), provider.strip()
    try:
        if not is_file_name(library):
            package = importlib.import_module(library)
            path = Path(package.get_library_path())
            names: list[str] = getattr(package, "get_ep_names", list)()
            name = next((n for n in names if short_name(n) == short), name)
        if not path.is_file():
            raise FileNotFoundError(f"{path} is no file")
        ort.register_plugin(path, name)
    except Exception as error:  # a package may raise anything
        raise EngineUnavailable(
            f"The provider {provider!r} cannot be loaded from {library!r}: {error}. Name a plugin "
            "for this ONNX Runtime: its library, or a Python package with get_library_path()."
        ) from error
    offered = [n for n, found in ort.plugin_libraries().items() if found.samefile(path)]
    for name in offered:
        if short_name(name) == short:
            return name, path
    raise EngineUnavailable(
        f"{library!r} has no provider {provider!r}. It has {listing(offered)}."
        if offered
        else f"{library!r} finds no device on this machine. Check the device and its driver."
    )


@functools.cache
def version_of(library: Path) -> str:
    """Return the version of the package that holds a loaded library, or else the file's hash."""
    for distribution in importlib.metadata.distributions(name=library.parent.name):
        return distribution.version
    return f"with the hash {file_hash(library)[:16]}"


def check_stored_options(
    stored: Mapping[str, str], given: Mapping[str, str], library: Path
) -> None:
    """Refuse a file that only a compiled folder names, unless it came with the plugin."""
    for key, text in stored.items():
        names_file = is_file_name(text) or _FILE_KEY.search(key)
        is_own = Path(text).parent == library.parent and _LIBRARY.search(Path(text).name)
        if names_file and key not in given and not is_own:
            raise EngineUnavailable(
                f"The compiled model gives its provider the file {text!r} as {key!r}, which may be "
                "code. If you trust it, give the same in the option provider_options."
            )
