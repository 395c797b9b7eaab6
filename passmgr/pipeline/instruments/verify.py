"""The instrument that verifies the IR after each pass."""

import onnx_ir as ir

from passmgr.pipeline.failures import CheckError, describe_pass
from passmgr.pipeline.irs import adapter_of, in_play
from passmgr.plugins import BUILT_IN, PASSES
from passmgr.protocols.instruments import Instrument, PassRun, PipelineRun


class StructureError(CheckError):
    """A pass left a broken model, or said that it changed nothing when it did."""


class Verify(Instrument):
    """Checks the structure of the model after each pass that changed it.

    Args:
        thorough: Check the built-in passes too, and that a pass which reports no change made none.
    """

    def __init__(self, *, thorough: bool = True) -> None:
        self._thorough = thorough
        self._marks: list[object] | None = None

    def before_pipeline(self, pipeline: PipelineRun) -> None:
        self._marks = None

    def rolled_back(self, model: ir.Model, first: int, error: Exception) -> None:
        self._marks = None

    def before_pass(self, run: PassRun) -> None:
        if self._thorough and self._marks is None:
            self._marks = _marks(run)

    def after_pass(self, run: PassRun) -> None:
        fault = None
        if run.changed and (self._thorough or PASSES.distributions(run.name) != [BUILT_IN]):
            fault = first_fault(run.model, run.unit)
            fault = fault and f"left a broken model: {fault}"
        if self._thorough and not fault:
            before, self._marks = self._marks, _marks(run)
            if not run.changed and before != self._marks:
                fault = "changed the model and returned False, which leaves stale analyses in use"
        if fault:
            raise StructureError(f"{describe_pass(run.pass_)} {fault}.", run.name, run.number)


def first_fault(model: object, unit: object) -> str | None:
    """Say how the unit is broken, or the ONNX model that it was lowered from."""
    faults = (adapter_of(each).fault(each) for each in in_play(model, unit))
    return next(filter(None, faults), None)


def _marks(run: PassRun) -> list[object]:
    return [adapter_of(each).fingerprint(each) for each in in_play(run.model, run.unit)]
