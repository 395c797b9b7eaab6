"""Setting up a process that is the command line's own, so that a command starts and ends soon."""

import atexit
import gc

from passmgr.ir.importing import import_onnx_ir

_EDIT_MODELS = (
    *("run", "compile", "export", "opt", "report", "compare", "tile"),
    *("partition", "merge", "explain"),
)


def start(command: str | None) -> None:
    """Prepare the process for one command."""
    atexit.register(gc.freeze)  # or Python would walk a whole model only to exit
    if command in ("partition", "merge"):  # these end once the model is written
        gc.disable()
    gc.set_threshold(100_000)  # modules and models are many objects, and none is garbage
    if command in _EDIT_MODELS:
        import_onnx_ir()
