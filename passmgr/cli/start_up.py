"""Setting up a process that is the command line's own, so that a command starts and ends soon."""

import atexit
import gc
import sys

from passmgr.ir.importing import import_onnx_ir
from passmgr.plugins import BUILT_IN, entry_points

_EDIT_MODELS = (
    *("run", "compile", "export", "opt", "report", "compare", "tile"),
    *("partition", "merge", "explain"),
)


def start(command: str | None) -> None:
    """Prepare the process for one command."""
    atexit.register(skip_last_collection)
    if command in ("partition", "merge"):  # these end once the model is written
        gc.disable()
    gc.set_threshold(100_000)  # modules and models are many objects, and none is garbage
    if command in _EDIT_MODELS:
        import_onnx_ir()


def skip_last_collection() -> None:
    """Spare Python a walk over a whole model only to exit, unless others' code has run.

    That may have finalisers, or report what is left as leaks, as torch's triton does.
    """
    others = (point.module for owner, point in entry_points() if owner != BUILT_IN)
    if sys.modules.keys().isdisjoint(("torch", *others)):
        gc.freeze()
