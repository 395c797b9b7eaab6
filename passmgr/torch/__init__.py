"""The back end of ``torch.compile(module, backend="passmgr")``, and a record of what ran where."""

from passmgr.ir.importers.torch import lack_of_torch

if lack_of_torch():
    raise ModuleNotFoundError(f"passmgr.torch {lack_of_torch()}", name="torch")

from passmgr.torch._backend import backend
from passmgr.torch._record import Record, Step, recording

__all__ = ["Record", "Step", "backend", "recording"]
