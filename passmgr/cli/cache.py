"""`passmgr cache`."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from passmgr.cli.common import JsonFlag, flag, say_result
from passmgr.cli.option_flags import OptionFlags
from passmgr.errors import ArtifactError
from passmgr.wording import one_line, plural, table

if TYPE_CHECKING:
    from passmgr.compiler.build.cache import File


def cache(
    *,
    action: Annotated[
        Literal["show", "clear"], typer.Argument(help="What to do with it.")
    ] = "show",
    folder: Annotated[
        Path | None,
        flag("--dir FOLDER", "The cache's folder: the option graph_compiler_cache_dir."),
    ] = None,
    flags: OptionFlags,
    as_json: JsonFlag = False,
) -> None:
    """Show or clear the compile cache, and the remembered compile failures."""
    from passmgr.compiler.build.cache import MEBIBYTE, cache_folder, files_in, remove
    from passmgr.compiler.build.failure_cache import failures_folder
    from passmgr.engines.onnxruntime.asking import answers_folder

    options = flags.options(graph_compiler_cache_dir=folder)
    place = cache_folder(options)
    files = files_in(place)
    report = {
        "folder": str(place),
        "entries": sum(file.is_entry and not file.is_model for file in files),
        "bytes": sum(file.size for file in files),
        "limit_bytes": options.compile_cache_megabytes * MEBIBYTE,
        "engines": _by_engine([file for file in files if not file.is_model]),
        "models": [_model(file) for file in reversed(files) if file.is_model],
        "remembered_failures": len(list(failures_folder().glob("*/*.json"))),
        "cleared": action == "clear",
    }
    if action == "clear":
        for file in files:
            remove(file.path)
        for kept in filter(Path.is_dir, (failures_folder(), answers_folder())):
            shutil.rmtree(kept)
    say_result(report, _text(report), as_json)


def _by_engine(files: list["File"]) -> dict[str, dict[str, Any]]:
    from passmgr.compiler.build.archives import Damaged, unpack

    engines: dict[str, dict[str, Any]] = {}
    for file in files:
        name, seconds = "(unfinished)", 0.0
        try:
            if file.is_entry:
                with file.path.open("rb") as opened:
                    about = unpack(opened, None)
                name, seconds = str(about["engine"]), float(about["seconds"])
        except (OSError, Damaged, LookupError, TypeError, ValueError):
            name = "(unreadable)"
        row = engines.setdefault(name, {"entries": 0, "bytes": 0, "compile_seconds": 0.0})
        row["entries"] += 1
        row["bytes"] += file.size
        row["compile_seconds"] = round(row["compile_seconds"] + seconds, 3)
    return dict(sorted(engines.items()))


def _model(file: "File") -> dict[str, Any]:
    from passmgr.compiler.build.model_cache import account_of

    name, seconds = "(unfinished)", 0.0
    try:
        if file.is_entry:
            account = account_of(file.path)
            name, seconds = account.model or "(in memory)", account.seconds
    except ArtifactError:
        name = "(unreadable)"
    return {"model": name, "folder": str(file.path), "bytes": file.size, "compile_seconds": seconds}


def _text(report: dict[str, Any]) -> str:
    held, folder = plural(report["entries"], "compiled partition"), Path(report["folder"]).parent
    held += f" and {plural(len(report['models']), 'whole model')}" if report["models"] else ""
    held += f" ({_size(report['bytes'])})"
    failures = plural(report["remembered_failures"], "remembered failure")
    if report["cleared"]:
        return f"Removed {held} from {folder}, and {failures}."
    lines = [f"{folder}: {held}, of at most {_size(report['limit_bytes'])}"]
    if report["engines"]:
        rows = (
            (name, row["entries"], _size(row["bytes"]), f"{row['compile_seconds']:,.1f} s")
            for name, row in report["engines"].items()
        )
        lines += ["", table(("engine", "entries", "size", "compiled in"), rows), ""]
    if report["models"]:
        models = (
            (one_line(row["model"]), _size(row["bytes"]), f"{row['compile_seconds']:,.1f} s")
            for row in report["models"]
        )
        lines += [""] * bool(lines[-1]) + [table(("model", "size", "compiled in"), models), ""]
    return "\n".join([*lines, failures])


def _size(size: int) -> str:
    unit, shift = ("GiB", 30) if size >> 30 else ("MiB", 20) if size >> 20 else ("KiB", 10)
    return f"{size / 2**shift:,.1f} {unit}"
