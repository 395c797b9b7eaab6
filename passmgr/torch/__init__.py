"""The back end of ``torch.compile(module, backend="passmgr")``, and a record of what ran where."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "passmgr.torch needs torch. Install it with: pip install 'passmgr[torch]'", name="torch"
    )

from passmgr.torch._backend import backend
from passmgr.torch._record import Record, Step, recording

__all__ = ["Record", "Step", "backend", "recording"]
