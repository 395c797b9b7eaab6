"""Finding CANN: its compiler, its version and its Python module."""

import importlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from passmgr import EngineUnavailable
from passmgr.sdk.engines import file_hash, text_of

_HOME_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
_USUAL_ROOTS = ("/usr/local/Ascend", "~/Ascend")
_BIN_FOLDERS = ("bin", "compiler/bin", "atc/bin", "*-linux/bin")
_VERSION_FILES = ("*-linux/ascend_toolkit_install.info", "compiler/version.info")
_SIMULATE = "To try a model without it, ask for the simulator: --engine ascend-sim."


def home() -> Path | None:
    """Return the CANN installation that this shell was set up for."""
    named = (os.environ.get(variable, "").strip() for variable in _HOME_VARIABLES)
    return next((Path(name) for name in named if name and Path(name).is_dir()), None)


def version() -> str | None:
    """Return CANN's version, if its files say."""
    root = home()
    for pattern in _VERSION_FILES if root else ():
        for path in sorted(root.glob(pattern)) if root else ():
            with suppress(OSError):
                text = text_of(path.read_bytes(), errors="replace")
                if match := re.search(r"(?im)^version\s*=\s*(\S+)", text):
                    return match[1]
    return None


def how_to_set_up() -> str:
    """Say how to make CANN visible, with the script's path where one is installed."""
    for root in map(os.path.expanduser, _USUAL_ROOTS):
        for script in (Path(root, name, "set_env.sh") for name in ("cann", "ascend-toolkit")):
            if os.access(script, os.R_OK):
                return f"Run `source {script}` first."
    return "Install the CANN toolkit and your chip's operator package, and source its set_env.sh."


def find_atc() -> Path:
    """Return the compiler's absolute path."""
    root = home()
    folders = [path for name in _BIN_FOLDERS for path in sorted(root.glob(name))] if root else []
    found = next(filter(None, (shutil.which("atc", path=path) for path in (None, *folders))), None)
    if not found:
        where = f"neither on PATH nor in {root}" if root else "not on PATH"
        raise EngineUnavailable(f"CANN's compiler `atc` is {where}. {how_to_set_up()} {_SIMULATE}")
    return Path(found).absolute()


def environment(python: str | None) -> dict[str, str] | None:
    """Return ATC's environment, in which `python` is the first python3 on PATH."""
    if not python:
        return None
    # Not resolved: a virtual environment's Python is a link to one without its packages.
    found = shutil.which(python)
    folder = Path(found or "").absolute().parent
    beside = shutil.which("python3", path=folder)
    if not (found and beside and Path(found).samefile(beside)):
        raise EngineUnavailable(
            f"atc_python: {python!r} is not a Python that its folder calls python3, which is the "
            "name that ATC looks for. Give the bin/python3 of a virtual environment."
        )
    return {**os.environ, "PATH": f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}


def identity() -> tuple[str, str]:
    """Return what tells this compiler from another, and is the same on machines that are alike."""
    compiler = find_atc().resolve()
    # It may be a script that no release changes, so without a version its place and age count.
    release = version() or f"{compiler} {compiler.stat().st_mtime_ns}"
    return file_hash(compiler), release


def import_acl() -> Any:
    """Return pyACL, and not the unrelated package of the same name."""
    try:
        module = importlib.import_module("acl")
    except Exception as error:  # an unrelated `acl` may fail in any way
        if isinstance(error, ModuleNotFoundError) and error.name == "acl":
            raise EngineUnavailable(
                f"CANN's Python module `acl` is not on PYTHONPATH. {how_to_set_up()} "
                "The `acl` and `pyacl` on PyPI are unrelated."
            ) from None
        raise EngineUnavailable(
            f"`acl` cannot be imported ({type(error).__name__}: {error}). It needs CANN's and the "
            f"driver's libraries on LD_LIBRARY_PATH. {how_to_set_up()} If it came from PyPI, it "
            "is an unrelated package: pip uninstall acl pyacl."
        ) from error
    if not (hasattr(module, "rt") and hasattr(module, "mdl")):
        place = getattr(module, "__file__", None) or "a folder of that name"
        raise EngineUnavailable(
            f"The module `acl` ({place}) is not CANN's. The package of that name on PyPI is "
            f"unrelated: pip uninstall acl pyacl. {how_to_set_up()}"
        )
    return module
