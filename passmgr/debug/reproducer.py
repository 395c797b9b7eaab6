"""Saving a failure so that it can be replayed.

A reproducer is a folder with ``reproducer.json``, ``model.onnx`` and perhaps ``inputs.npz``.
"""

import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
from pydantic import BaseModel, NonNegativeInt

from passmgr.debug.case import Case, CheckKind, check_that_found
from passmgr.debug.numerical import OutputsError, require_onnx
from passmgr.engines.registry import resolve_engines
from passmgr.errors import OptionError, OutputError, PassmgrError, PipelineError
from passmgr.files import replacing_folder
from passmgr.formats import Format
from passmgr.ir.copying import copy_model
from passmgr.ir.reading import read_model
from passmgr.ir.reference.npz import read_npz, write_npz
from passmgr.ir.writing import write_model
from passmgr.options import Options
from passmgr.options.files import read_table
from passmgr.pipeline import Instrument, PassError, PassManager, PipelineRun
from passmgr.pipeline.catalog import Catalog
from passmgr.pipeline.steps import Step, regrouped
from passmgr.plugins import PASSES
from passmgr.protocols.passes import Pass

FORMAT = Format(
    what="reproducer", name="passmgr-reproducer", error=PassmgrError, way_out="Make it again."
)
MANIFEST = "reproducer.json"
_MODEL = "model.onnx"
_INPUTS = "inputs.npz"


class _Manifest(BaseModel, strict=True):
    pipeline: str
    distributions: Any = None
    """Those that provide each pass; only a hint for the message when one is missing."""
    options: dict[str, Any]
    uses_engines: bool
    check: CheckKind
    seed: NonNegativeInt


class Reproducer(Instrument):
    """Writes a reproducer when a pass crashes or fails a check, and names it in the error.

    The passes before the failure are then run again, so that the reproducer can hold the failing
    pass alone, with the model as that pass found it.

    Args:
        folder: Where to write. By default, a new temporary folder.
        source: Returns the model as the pipeline found it, say by reading it again. Without it
            the model's structure is copied when the pipeline starts.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        source: Callable[[], ir.Model] | None = None,
    ) -> None:
        if folder is not None:
            check_destination(folder)
        self._folder, self._source = folder, source
        self._start: ir.Model | None = None

    def before_pipeline(self, pipeline: PipelineRun) -> None:
        require_onnx(pipeline.model, "A reproducer")
        self._start = None if self._source else copy_model(pipeline.model)

    def after_pipeline(self, pipeline: PipelineRun, error: BaseException | None) -> None:
        start, self._start = self._start, None
        if not isinstance(error, PassError):
            return
        try:
            model = self._source() if self._source else start
            assert model is not None
            steps = PassManager(_without_folders(pipeline.steps))
            case = Case(model, steps, pipeline.options, pipeline.engines, check_that_found(error))
            if isinstance(error, OutputsError):
                case = replace(case, inputs=error.inputs, seed=error.seed)
            # A required pass lives on the products of others, and may take an hour.
            if not any(p.required and p.name == error.pass_name for p in steps.passes):
                case = case.narrowed(error)
            folder = self._folder or tempfile.mkdtemp(prefix="passmgr-reproducer-")
            save_case(case, folder, str(error))
        except Exception as second:  # Nothing that goes wrong here may hide the failure itself.
            error.add(f"No reproducer could be written: {second}")
        else:
            error.reproducer = Path(folder)
            error.add(how_to_replay(case, folder))


def how_to_replay(case: Case, folder: str | os.PathLike[str]) -> str:
    """Return the sentence that names a reproducer and its command."""
    path = os.fspath(folder)
    missing = [p.name for p in case.pipeline.passes if not Catalog().has(p.name)]
    if missing:
        return (
            f"A reproducer is in {path}. As {missing[0]!r} is not installed, replay it with: "
            f"passmgr.debug.load_case({path!r}, passes=[...]).run()"
        )
    return f"A reproducer is in {path}. Replay it with: passmgr replay {shlex.quote(path)}"


def check_destination(folder: str | os.PathLike[str]) -> None:
    """Refuse a place where writing a reproducer would destroy anything but an older one."""
    path = Path(folder)
    with suppress(OSError):
        if not path.exists():
            return
        names = [entry.name for entry in path.iterdir()]
        ours = all(name.startswith((MANIFEST, _MODEL, _INPUTS, "engine-")) for name in names)
        if (not names or (ours and MANIFEST in names)) and not path.samefile("."):
            return
    raise OutputError(
        f"Cannot write a reproducer to {path}: it exists, and is in use or holds something else. "
        "Name a new folder."
    )


def save_case(case: Case, folder: str | os.PathLike[str], failure: str = "") -> None:
    """Write a reproducer, aside and then renamed. `failure` is kept for the reader."""
    require_onnx(case.model, "A reproducer")
    check_destination(folder)
    options = case.options.to_dict()
    with replacing_folder(folder) as aside:
        for number, engine in enumerate(options.get("engines", ())):
            if engine.lower().endswith(".toml") and Path(engine).is_file():
                options["engines"][number] = f"engine-{number}.toml"
                shutil.copyfile(engine, aside / options["engines"][number])
        manifest = {
            "pipeline": str(case.pipeline),
            "distributions": {p.name: PASSES.distributions(p.name) for p in case.pipeline.passes},
            "options": options,
            "uses_engines": bool(case.engines),
            "check": case.check,
            "seed": case.seed,
            "failure": failure,
        }
        (aside / MANIFEST).write_text(json.dumps(FORMAT.wrap(manifest), indent=2) + "\n")
        write_model(case.model, aside / _MODEL)
        if case.inputs and case.check == "outputs":
            write_npz(aside / _INPUTS, case.inputs)


def load_case(folder: str | os.PathLike[str], *, passes: Iterable[Any] = ()) -> Case:
    """Read a reproducer. Nothing in it is executed, and it can name only installed passes.

    Args:
        folder: The folder, or its ``reproducer.json``.
        passes: As for `PassManager.parse`.

    Raises:
        PassmgrError: It is no reproducer, is damaged, or needs a plugin that is missing.
    """
    root = Path(folder).parent if Path(folder).name == MANIFEST else Path(folder)
    if not (path := root / MANIFEST).is_file():
        raise PassmgrError(
            f"{root} is no reproducer: it is not a folder with a {MANIFEST}. "
            "Give the folder that the failure named."
        )
    manifest = FORMAT.load(read_table(path), _Manifest.model_validate, path)
    try:
        steps = PassManager.parse(manifest.pipeline, passes=passes).steps
        options = Options.of(_with_engine_paths(manifest.options, root))
    except (PipelineError, OptionError) as error:
        raise type(error)(f"{path}: {error}{_install_hint(manifest.distributions)}") from None
    model = read_model(root / _MODEL)
    names = [value.name for value in model.graph.inputs]
    inputs = read_npz(root / _INPUTS, names) if (root / _INPUTS).exists() else {}
    engines = resolve_engines(options) if manifest.uses_engines else []
    pipeline = PassManager(_without_folders(steps))
    return Case(model, pipeline, options, engines, manifest.check, inputs, manifest.seed)


def _without_folders(steps: Iterable[Step]) -> Iterator[Step]:
    """Make ``compile`` forget its destination, so that a replay writes over nothing."""
    for step in steps:
        if not isinstance(step, Pass):
            yield regrouped(step, _without_folders(step.steps))
        else:
            yield type(step)() if step.name == "compile" else step


def _with_engine_paths(options: dict[str, Any], root: Path) -> dict[str, Any]:
    engines = options.get("engines")
    if not isinstance(engines, list):
        return options
    copied = [str(root / e) if str(e).lower().endswith(".toml") else e for e in engines]
    return options | {"engines": copied}


def _install_hint(owners: object) -> str:
    for name, distributions in owners.items() if isinstance(owners, dict) else ():
        if isinstance(distributions, list) and distributions and not PASSES.distributions(name):
            return f"\nInstall the distribution {distributions[0]!r}, which has {name!r}."
    return ""
