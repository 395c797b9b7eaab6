"""The pass manager: pipelines, their text form, and the instruments that need no runtime."""

from passmgr.pipeline.context import Remark
from passmgr.pipeline.failures import CheckError, ConstraintWarning, PassError
from passmgr.pipeline.instruments.printing import PrintIR
from passmgr.pipeline.instruments.timing import Progress, Timing
from passmgr.pipeline.instruments.verify import Verify
from passmgr.pipeline.irs import IrAdapter, register_ir
from passmgr.pipeline.manager import PassManager, RunResult
from passmgr.pipeline.steps import Repeat, Try
from passmgr.protocols.instruments import Instrument, PassRun, PipelineRun

__all__ = [
    "CheckError",
    "ConstraintWarning",
    "Instrument",
    "IrAdapter",
    "PassError",
    "PassManager",
    "PassRun",
    "PipelineRun",
    "PrintIR",
    "Progress",
    "Remark",
    "Repeat",
    "RunResult",
    "Timing",
    "Try",
    "Verify",
    "register_ir",
]
