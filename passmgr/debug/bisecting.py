"""Searching for the pass, and the one rewrite in it, that makes a check fail."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import onnx_ir as ir

from passmgr.debug.case import Case, Halt, check_that_found, quietly
from passmgr.debug.numerical import fault_since, require_onnx
from passmgr.errors import EngineError, ModelError, PipelineError
from passmgr.ir.reference.check import Baseline
from passmgr.pipeline import Instrument, PassError, PassRun, PipelineRun, Verify
from passmgr.pipeline.instruments.verify import first_fault
from passmgr.pipeline.irs import in_play
from passmgr.protocols.passes import Pass

Test = Callable[[Any], str | bool | None]
"""Says what is wrong with a model, or just False. None or True means that it is good."""


@dataclass(frozen=True)
class Culprit:
    """The pass, and the rewrite in it, at which a check starts to fail.

    Attributes:
        number: The place of the pass in the run, from 1.
        rewrite: What the pass gave to ``ctx.step``. None if it fails with every rewrite refused.
        rewrite_number: The place of that rewrite in the pass, from 1, or else 0.
        rewrites: How many rewrites the pass announced.
        fuel: The least `Fuel` with which the pipeline makes that rewrite, or else 0.
        fault: What the check said just after it.
        case: The pass alone on the model that it found, where that fails too; else the whole run.
    """

    pass_: Pass
    number: int
    rewrite: str | None
    rewrite_number: int
    rewrites: int
    fuel: int
    fault: str
    case: Case


class Fuel(Instrument):
    """An instrument that allows so many rewrites, then refuses all and skips optional passes."""

    def __init__(self, rewrites: int) -> None:
        self._left = self._rewrites = rewrites

    def before_pipeline(self, pipeline: PipelineRun) -> None:
        self._left = self._rewrites

    def should_run(self, run: PassRun) -> bool:
        return self._left >= 0 and (self._left > 0 or self._rewrites == 0)

    def should_step(self, run: PassRun, what: str) -> bool:
        self._left -= 1
        return self._left >= 0


class _Limit(Instrument):
    """Records a run, and ends it after one pass, of which it allows only so many rewrites."""

    def __init__(self, last: int | None = None, rewrites: int | None = None) -> None:
        self._last, self._rewrites = last, rewrites
        self.suspects: list[PassRun] = []
        self.steps: dict[int, list[str]] = {}
        self.unit: object = None
        self._found: dict[int, object] = {}

    def before_pass(self, run: PassRun) -> None:
        self._found[run.number] = run.unit

    def should_step(self, run: PassRun, what: str) -> bool:
        steps = self.steps.setdefault(run.number, [])
        steps.append(what)
        return run.number != self._last or self._rewrites is None or len(steps) <= self._rewrites

    def after_pass(self, run: PassRun) -> None:
        # A pass that denies its changes is a suspect too, so none is left out.
        self.suspects.append(run)
        self.unit = run.unit
        if run.number == self._last:
            raise Halt

    def pass_failed(self, run: PassRun, error: Exception) -> None:
        self.suspects.append(run)

    def rolled_back(self, model: ir.Model, first: int, error: Exception) -> None:
        self.unit = next(unit for number, unit in self._found.items() if number >= first)
        if self._last is not None and first <= self._last <= self.suspects[-1].number:
            raise Halt
        self.suspects = [run for run in self.suspects if run.number < first]


def bisect(
    case: Case, test: Test | None = None, report: Callable[[str], None] = lambda text: None
) -> Culprit | None:
    """Find where the pipeline goes wrong, or return None if its result is good.

    It takes a number of runs that is logarithmic in the passes and in the rewrites, so the passes
    must do the same on every run. A crash counts as a failed check.

    Args:
        test: Judges a model, in place of the case's own check.
        report: Receives a line for each trial.

    Raises:
        PipelineError: The model fails the test before any pass.
    """
    if test is None and case.check == "outputs":
        require_onnx(case.model)
        try:
            baseline = Baseline(case.model, case.inputs, seed=case.seed)
            case, test = replace(case, inputs=baseline.inputs), partial(fault_since, baseline)
        except EngineError:
            # A crash can be found without running the model.
            if _trial(case, _Limit(), None) is None:
                raise
    elif test is not None and (fault := _judge(test, case.copy())):
        raise PipelineError(f"The check fails before any pass has run: {fault}. Mend it first.")
    trial = partial(_trial, test=test)

    whole = _Limit()
    if (fault := trial(case, whole)) is None:
        return None
    suspects = whole.suspects

    def after_passes(count: int) -> str | None:
        run = suspects[count - 1]
        found = trial(case, _Limit(run.number))
        report(f"after pass {run.number}, {run.name}: {'fails' if found else 'good'}")
        return found

    count, fault = _least_failing(len(suspects), fault, after_passes)
    run = suspects[count - 1]
    steps = whole.steps.get(run.number, [])

    local, last = case.at_pass(run.number), 1
    if local is None or trial(local, _Limit(1)) is None:
        local, last = case, run.number

    def after_rewrites(count: int) -> str | None:
        found = trial(local, _Limit(last, count))
        report(f"after rewrite {count} of {len(steps)}: {'fails' if found else 'good'}")
        return found

    step = 0
    if steps and after_rewrites(0) is None:
        step, fault = _least_failing(len(steps), fault, after_rewrites)
    earlier = sum(len(made) for number, made in whole.steps.items() if number < run.number)
    what, fuel = (steps[step - 1], earlier + step) if step else (None, 0)
    return Culprit(run.pass_, run.number, what, step, len(steps), fuel, fault, _checked(local))


def _least_failing(most: int, fault: str, fails: Callable[[int], str | None]) -> tuple[int, str]:
    """Given that 0 is good and `most` fails, find a count that fails while one fewer does not."""
    good, bad = 0, most
    while bad - good > 1:
        middle = (good + bad) // 2
        if found := fails(middle):
            bad, fault = middle, found
        else:
            good = middle
    return bad, fault


def _trial(case: Case, limit: _Limit, test: Test | None) -> str | None:
    model = case.copy()
    try:
        with quietly(), suppress(Halt):
            case.run_on(model, Verify(thorough=case.check == "structure"), limit)
    except (PassError, ModelError) as error:  # A later pass may be the one to refuse the model.
        return str(error).rstrip(".")
    unit = model if limit.unit is None else limit.unit
    if broken := first_fault(model, unit):
        return f"the model is broken: {broken}"
    return _judge(test, in_play(model, unit)[0]) if test else None


def _judge(test: Test, model: object) -> str | None:
    verdict = test(model)
    if verdict is None or isinstance(verdict, str):
        return verdict or None
    return None if verdict else "the test fails"


def _checked(case: Case) -> Case:
    """Give the case the cheapest check under which it fails."""
    with suppress(ModelError):
        if failure := replace(case, check="structure").failure():
            return replace(case, check=check_that_found(failure))
    return case
