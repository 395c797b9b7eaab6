"""The instrument that checks after each pass that the model still computes what it did."""

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from passmgr.errors import PipelineError
from passmgr.ir.reference.check import Baseline
from passmgr.pipeline import CheckError, Instrument, PassRun, PipelineRun
from passmgr.pipeline.failures import describe_pass
from passmgr.pipeline.irs.onnx_models import structure_fault


class OutputsError(CheckError):
    """A pass changed what the model computes, for these `inputs` and this `seed`."""

    inputs: Mapping[str, Any]
    seed: int


def require_onnx(model: object, job: str = "Comparing outputs") -> None:
    """Refuse another IR, which passmgr can neither run nor save."""
    if not isinstance(model, ir.Model):
        raise PipelineError(
            f"{job} needs an ONNX model, and this is a {type(model).__name__}. "
            'Use `bisect` with a test of your own, or with check="structure" in the case.'
        )


def fault_since(baseline: Baseline, model: ir.Model) -> str | None:
    """Say how the model is broken, or else how its outputs have changed, if either is so."""
    if broken := structure_fault(model):
        return f"the model is broken: {broken}"
    return baseline.fault(model)


class CheckOutputs(Instrument):
    """Runs the model in ONNX Runtime after each pass that changed it.

    The first pass whose outputs differ from the original's fails with an `OutputsError`.

    Args:
        inputs: Values for some or all of the inputs. The rest are made up.
        dims: Sizes of symbolic dimensions, for the inputs that are made up.
        seed: For those inputs, and for random operators.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
        seed: int = 0,
    ) -> None:
        self._given, self._dims, self._seed = inputs, dims, seed

    def before_pipeline(self, pipeline: PipelineRun) -> None:
        require_onnx(pipeline.model)
        # A language model gets other inputs and outputs, so it is judged from then on.
        self._is_waiting = bool(pipeline.options.max_context)
        if not self._is_waiting:
            self._baseline = Baseline(pipeline.model, self._given, self._dims, self._seed)

    def after_pass(self, run: PassRun) -> None:
        if self._is_waiting:
            if run.name == "fix-cache":
                self._baseline = Baseline(run.model, self._given, self._dims, self._seed)
                self._is_waiting = False
        elif run.changed and (fault := fault_since(self._baseline, run.model)):
            error = OutputsError(
                f"{describe_pass(run.pass_)}, pass {run.number} of the run, is the first to "
                f"change the outputs: {fault}.",
                run.name,
                run.number,
            )
            error.inputs, error.seed = self._baseline.inputs, self._seed
            raise error
