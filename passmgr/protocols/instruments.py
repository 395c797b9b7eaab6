"""The hooks through which timing, printing, checking and bisecting watch a pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from passmgr.options import Options
from passmgr.protocols.engines import Engine
from passmgr.protocols.passes import Analysis, Pass


@dataclass(frozen=True)
class PipelineRun:
    """One run of a pipeline. `model` is edited in place as it goes."""

    steps: Sequence[Any]
    model: ir.Model
    options: Options
    engines: Sequence[Engine]


@dataclass(eq=False, slots=True)
class PassRun:
    """One run of one pass.

    Attributes:
        number: Its place among the passes that the pipeline has come to, from 1.
        changed: What the pass returned, once it has.
        seconds: The time inside the pass, analyses included and other hooks not.
        statistics: What it gave to ``ctx.count``.
        unit: What the pipeline works on: `model`, unless a pass has called ``ctx.replace``.
    """

    pass_: Pass
    number: int
    model: ir.Model
    changed: bool = False
    seconds: float = 0.0
    statistics: dict[str, int] = field(default_factory=dict)
    unit: Any = None

    def __post_init__(self) -> None:
        if self.unit is None:
            self.unit = self.model

    @property
    def name(self) -> str:
        """The name of the pass."""
        return self.pass_.name


class Instrument:
    """Override the hooks that you need. They are called in the order of the instruments.

    A hook must not edit the model. An error from `after_pass` counts as a failure of the pass.
    """

    def before_pipeline(self, pipeline: PipelineRun) -> None:
        """The pipeline starts."""

    def after_pipeline(self, pipeline: PipelineRun, error: BaseException | None) -> None:
        """The pipeline has ended, with `error` if it failed."""

    def should_run(self, run: PassRun) -> bool:
        """Return False to skip the pass. Not asked of a required pass."""
        return True

    def before_pass(self, run: PassRun) -> None:
        """The pass starts."""

    def after_pass(self, run: PassRun) -> None:
        """The pass has returned, and the manager has brought names and origins up to date."""

    def pass_failed(self, run: PassRun, error: Exception) -> None:
        """The pass raised, or a check refused its result. The model is as the pass left it."""

    def rolled_back(self, model: ir.Model, first: int, error: Exception) -> None:
        """A ``try`` has put the model back as it was before the pass numbered `first`."""

    def before_analysis(self, run: PassRun, analysis: Analysis[Any]) -> None:
        """An analysis that is not in the cache starts."""

    def after_analysis(self, run: PassRun, analysis: Analysis[Any]) -> None:
        """The analysis has ended."""

    def should_step(self, run: PassRun, what: str) -> bool:
        """Return False to skip one rewrite, which the pass announced with ``ctx.step``."""
        return True

    def progress(self, run: PassRun, done: int, total: int) -> None:
        """The pass has called ``ctx.progress``."""
