"""A pipeline with its model, options and engines, so that a failure can be repeated."""

import re
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from passmgr.debug.numerical import CheckOutputs, OutputsError
from passmgr.errors import PassmgrError
from passmgr.options import Options
from passmgr.pipeline import CheckError, Instrument, PassError, PassManager, PassRun, Verify
from passmgr.pipeline.irs import adapter_of, in_play
from passmgr.protocols.engines import Engine

CheckKind = Literal["crash", "structure", "outputs"]


@dataclass(frozen=True)
class Case:
    """All that it takes to repeat a run of a pipeline. Its model is never modified.

    Attributes:
        model: An `onnx_ir.Model`, or a unit of another IR that has an `IrAdapter`.
        check: What counts as a failure: a crash alone, a broken structure too, or other outputs.
        inputs: For comparing outputs. Those that are missing are made up from `seed`.
    """

    model: Any
    pipeline: PassManager
    options: Options = field(default_factory=Options)
    engines: Sequence[Engine] = ()
    check: CheckKind = "outputs"
    inputs: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0

    def copy(self) -> Any:
        """Return a copy of the model."""
        return adapter_of(self.model).copy(self.model)

    def run(self, *instruments: Instrument) -> Any:
        """Run the pipeline on a copy, with the check after each pass, and return the copy.

        Raises:
            PassError: It failed.
        """
        checks: list[Instrument] = [] if self.check == "crash" else [Verify()]
        if self.check == "outputs":
            checks.append(CheckOutputs(self.inputs, seed=self.seed))
        return self.run_on(self.copy(), *instruments, *checks)

    def run_on(self, model: Any, *instruments: Instrument) -> Any:
        """Run the pipeline on another model, in place, with no check. Return what it ends with."""
        result = self.pipeline.run(
            model, options=self.options, engines=self.engines, instruments=instruments
        )
        return in_play(model, result.unit)[0]

    def failure(self) -> PassError | None:
        """Run quietly, and return the failure of a pass, if there is one."""
        try:
            with quietly():
                self.run()
        except PassError as error:
            return error
        return None

    def fails_like(self, failure: PassError) -> bool:
        """Run quietly, and tell whether the same pass fails in the same way."""
        with suppress(PassmgrError):
            return (found := self.failure()) is not None and _signature(found) == _signature(
                failure
            )
        return False

    def at_pass(self, number: int) -> "Case | None":
        """Return the pass of that number alone, on the model as it found it, if it is reached."""
        model, stop = self.copy(), _StopBefore(number)
        with quietly(), suppress(Halt, PassmgrError):
            self.run_on(model, stop)
        if stop.reached is None:
            return None
        return replace(
            self,
            model=in_play(model, stop.reached.unit)[0],
            pipeline=PassManager([stop.reached.pass_]),
        )

    def narrowed(self, failure: PassError) -> "Case":
        """Return the failing pass alone if it fails that way too, and otherwise this case."""
        alone = self.at_pass(failure.number) if len(self.pipeline.passes) > 1 else None
        return alone if alone is not None and alone.fails_like(failure) else self


class Halt(BaseException):
    """Ends a run early. It is no `Exception`, so neither a pass nor a ``try`` takes it for one."""


class _StopBefore(Instrument):
    def __init__(self, number: int) -> None:
        self._number = number
        self.reached: PassRun | None = None

    def before_pass(self, run: PassRun) -> None:
        if run.number == self._number:
            self.reached = run
            raise Halt


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings of a run that only repeats another."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def check_that_found(failure: PassError) -> CheckKind:
    """Return the check that it takes to see this failure."""
    if isinstance(failure, OutputsError):
        return "outputs"
    return "structure" if isinstance(failure, CheckError) else "crash"


def _signature(failure: PassError) -> tuple[object, ...]:
    """Return what identifies a failure, so that shrinking does not trade it for another."""
    cause = failure.__cause__
    if cause is not None:
        frames = traceback.extract_tb(cause.__traceback__)[-1:]
        return failure.pass_name, type(cause), [(f.filename, f.lineno) for f in frames]
    message = str(failure).partition("\n")[0]
    if isinstance(failure, OutputsError):
        return failure.pass_name, OutputsError, "no longer runs" in message
    return failure.pass_name, type(failure), re.sub(r"'[^']*'|\"[^\"]*\"", "", message)
