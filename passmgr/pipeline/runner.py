"""Running a pipeline's steps: single passes with their hooks, ``repeat`` and ``try``."""

import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import numpy as np
import onnx_ir as ir

from passmgr.errors import PassmgrError, PassmgrWarning, PipelineError, listing
from passmgr.pipeline.context import RunContext, hooks
from passmgr.pipeline.failures import PassError, describe_pass
from passmgr.pipeline.irs import adapter_of, in_play
from passmgr.pipeline.provenance.tracker import ProvenanceTracker
from passmgr.pipeline.steps import Repeat, Step, Try
from passmgr.pipeline.text import format_steps
from passmgr.protocols.instruments import Instrument, PassRun, PipelineRun
from passmgr.protocols.passes import Pass


class Runner:
    """One run of a pipeline on a model."""

    def __init__(
        self, pipeline: PipelineRun, instruments: Sequence[Instrument], context: RunContext
    ) -> None:
        self.context = context
        self._pipeline = pipeline
        self._model = pipeline.model
        self._instruments = instruments
        self._should_run = hooks(instruments, "should_run")
        self._before_pass = hooks(instruments, "before_pass")
        self._after_pass = hooks(instruments, "after_pass")
        self._provenance = None
        if isinstance(pipeline.model, ir.Model):
            self._provenance = ProvenanceTracker(pipeline.model, pipeline.options.host_ops)
        self._count = 0
        self._changers: list[str] = []

    def run(self) -> bool:
        """Run every step, and return whether the model changed."""
        failure = None
        for hook in hooks(self._instruments, "before_pipeline"):
            hook(self._pipeline)
        try:
            self._steps(self._pipeline.steps)
        except BaseException as error:
            failure = error
            raise
        finally:
            while self.context.clean_ups:
                self.context.clean_ups.pop()(failure)
            for hook in hooks(self._instruments, "after_pipeline"):
                hook(self._pipeline, failure)
        return bool(self._changers or (self._provenance and self._provenance.had_to_sort))

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                self._repeat(step)
            elif isinstance(step, Try):
                self._try(step)
            else:
                self._pass(step)

    def _pass(self, pass_: Pass) -> None:
        self._count += 1
        run = self.context.current = PassRun(
            pass_, self._count, self._model, unit=self.context.unit
        )
        # Every instrument is asked, so that none miscounts when another refuses first.
        if self._should_run and not pass_.required:
            answers = [hook(run) for hook in self._should_run]
            if not all(answers):
                return
        for hook in self._before_pass:
            hook(run)
        try:
            self._call(run)
            if run.changed:
                self._changers.append(pass_.name)
                self.context.invalidate(run)
                if self._provenance:
                    self._provenance.update(pass_, self.context.remarks)
            for hook in self._after_pass:
                hook(run)
        except Exception as error:
            for hook in hooks(self._instruments, "pass_failed"):
                hook(run, error)
            raise

    def _call(self, run: PassRun) -> None:
        subject = self.context.subject = self._subject(run.pass_)
        started = perf_counter()
        try:
            changed = run.pass_.run(subject, self.context)
            if isinstance(changed, bool | np.bool_) and changed:
                adapter_of(run.unit).refresh(run.unit)
        except (PassmgrError, PassmgrWarning):
            raise  # These are about the user's model or options, and say so themselves.
        except (Exception, SystemExit) as error:
            message = f"{describe_pass(run.pass_)} crashed: {_describe(error)}"
            raise PassError(message, run.name, run.number) from error
        finally:
            run.seconds = perf_counter() - started
        if not isinstance(changed, bool | np.bool_):
            raise PassError(
                f"{describe_pass(run.pass_)} returned a {type(changed).__name__}. Its `run` "
                "must edit the model in place, and return True if it changed anything and False "
                "if not.",
                run.name,
                run.number,
            )
        run.changed = bool(changed)

    def _subject(self, pass_: Pass) -> object:
        for unit in in_play(self._model, self.context.unit):
            if isinstance(unit, pass_.works_on):
                return unit
        kinds = pass_.works_on if isinstance(pass_.works_on, tuple) else (pass_.works_on,)
        raise PipelineError(
            f"{describe_pass(pass_)} works on a {' or a '.join(k.__name__ for k in kinds)}, and "
            f"the pipeline has a {type(self.context.unit).__name__}. Take the pass out, or set its "
            "`works_on`."
        )

    def _repeat(self, group: Repeat) -> None:
        starts = []
        for _ in range(group.max):
            starts.append(len(self._changers))
            self._steps(group.steps)
            if len(self._changers) == starts[-1]:
                return
        # Two passes may undo each other over two rounds, each changing the model in only one.
        recent = starts[-2] if len(starts) > 2 else starts[-1]
        fighting = dict.fromkeys(self._changers[recent:])
        raise PipelineError(
            f"{format_steps([group])} has not settled after {group.max} rounds: "
            f"{listing(fighting)} still changed the model. Passes that undo each other, or one "
            "that reports a change without making one, never settle: take one out. "
            "If they only need longer, write repeat{max=N}(...)."
        )

    def _try(self, group: Try) -> None:
        unit, first = self.context.unit, self._count + 1
        saved = [(each, adapter_of(each).copy(each)) for each in in_play(self._model, unit)]
        changes, remarks = len(self._changers), len(self.context.remarks)
        try:
            self._steps(group.steps)
        except PassmgrError as error:
            for each, copy in saved:
                adapter_of(each).restore(each, copy)
            self.context.unit = unit
            del self._changers[changes:], self.context.remarks[remarks:]
            self.context.invalidate(None)
            if self._provenance:
                self._provenance.reset()
            for hook in hooks(self._instruments, "rolled_back"):
                hook(self._model, first, error)
            message = f"{format_steps([group])} was rolled back. {error}"
            warnings.warn(message, PassmgrWarning, stacklevel=1)


def _describe(error: BaseException) -> str:
    """Give the type, the message and the innermost line, in place of a traceback."""
    text = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    frames = traceback.extract_tb(error.__traceback__)
    # The first frame is ours. The last in the file of the second is where the author will look.
    own = [frame for frame in frames[1:] if frame.filename == frames[1].filename]
    adapted = not own or Path(own[0].filename).parent == Path(__file__).parent
    frame = frames[-1] if adapted else own[-1]
    return f"{text} (in {frame.name}, {frame.filename}:{frame.lineno})."
