"""Checking that a pass keeps its contract, on one model or on many."""

import copy
import functools
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import onnx
import onnx_ir as ir

from passmgr.engines.registry import EngineSource, resolve_engines
from passmgr.errors import EngineError, ModelError, PipelineError
from passmgr.ir.reading import read_model
from passmgr.ir.reference.difference import mismatch
from passmgr.ir.reference.strict import Feeds, false_declaration
from passmgr.ir.writing import to_proto
from passmgr.options import Options
from passmgr.pipeline import ConstraintWarning, Instrument, PassManager, PassRun
from passmgr.protocols.engines import Engine
from passmgr.testing._contract_checks import ContractCheck
from passmgr.testing._diffs import model_difference
from passmgr.testing._samples import (
    CheckFailed,
    Sample,
    Source,
    expected_runs,
    shown_model,
    shown_values,
    tolerance_for,
)
from passmgr.testing._shelf import lent
from passmgr.testing._shrinking import shrunk
from passmgr.testing._worker import complaint, in_child, reference_runs

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_QUICK_BELOW = 100


@overload
def check_pass(pass_: Any, model: Sample | Source, **settings: Any) -> onnx.ModelProto: ...
@overload
def check_pass(pass_: Any, model: "SearchStrategy[Sample]", **settings: Any) -> None: ...
def check_pass(  # type: ignore[misc]
    pass_: Any,
    model: "Sample | Source | SearchStrategy[Sample]",
    *,
    tolerance: float | None = 0.0,
    options: Options | Mapping[str, Any] | None = None,
    engines: Iterable[EngineSource] = (),
    raw: bool = False,
    examples: int | None = None,
) -> onnx.ModelProto | None:
    """Check a pass on a model and return the result, or search a strategy for a failing model.

    The result must be valid, keep the interface, the outputs and the constraints, declare no false
    shape, and be the same on a second run. It must still be right when bisecting stops the pass
    halfway. The change flag and `preserves` must be true, and no tensor may be written into.

    Args:
        pass_: Whatever a `PassManager` takes, a manager, or the text of a pipeline.
        model: A `Sample`, whatever makes one, or a strategy such as ``models(pattern=...)``.
        tolerance: The relative error allowed. 0 compares bit for bit, and None runs nothing.
        options: For ``ctx.options``.
        engines: For ``ctx.engines``.
        raw: Hand over the model as onnx-ir loads it, and not typed and with functions inlined.
        examples: How many models to draw from a strategy; by default, Hypothesis's setting.
            Fewer than 100 make a quick check, without the sweep of operators and attributes.

    Raises:
        CheckFailed: The pass broke its contract, or changed none of the models of a strategy.
        ModelError: The model is not valid, or does not run, before the pass.
    """
    options = Options.of(options)
    if isinstance(pass_, str):
        manager = PassManager.parse(pass_)
    else:
        manager = PassManager(pass_ if isinstance(pass_, list | tuple) else [pass_])
    check = PassCheck(manager, tolerance, options, resolve_engines(options, engines), raw)
    if isinstance(model, Sample):
        return check.run(model)[0]
    if type(model).__module__.startswith("hypothesis."):
        return check.search(model, examples)  # type: ignore[arg-type, func-returns-value]
    return check.run(Sample(model, [] if tolerance is None else None, awkward=not tolerance))[0]  # type: ignore[arg-type]


class _StepCounter(Instrument):
    """Counts the rewrites that passes ask to make, and refuses those past `allowed`."""

    def __init__(self, allowed: float = float("inf")) -> None:
        self.count, self._allowed = 0, allowed

    def should_step(self, run: PassRun, what: str) -> bool:
        self.count += 1
        return self.count <= self._allowed


class _PassFault(Exception):
    """What is wrong, and the result that shows it, if there is one."""

    def __init__(self, message: str, result: onnx.ModelProto | None = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class PassCheck:
    """A pipeline, and how it is to be checked."""

    manager: PassManager
    tolerance: float | None
    options: Options
    engines: Sequence[Engine]
    raw: bool

    def run(self, sample: Sample) -> tuple[onnx.ModelProto, bool]:
        """Return the result, and whether it is a change."""
        try:
            runs = [] if self.tolerance is None else expected_runs(sample)
        except EngineError as error:
            raise ModelError(
                f"The model does not run before the pass: {error} Give it inputs that fit, with "
                "Sample(model, inputs), or compare no outputs, with tolerance=None."
            ) from None
        try:
            return self._check(sample, runs)
        except _PassFault as fault:
            shown = [str(fault), shown_model("Before", sample.model)]
            if fault.result is not None:
                shown.append(shown_model("After", fault.result))
            raise CheckFailed("\n\n".join(shown)) from fault.__cause__

    def search(self, samples: "SearchStrategy[Sample]", examples: int | None) -> None:
        """Check the pass on generated models, and cut down the first that fails."""
        from passmgr.testing._strategies import drawn, sweep_of

        changes: list[bool] = []

        def holds(sample: Sample) -> bool:
            try:
                changes.append(self.run(sample)[1])
            except CheckFailed as failure:
                alike = functools.partial(self._failure_like, failure)
                simplest = alike(shrunk(sample, alike)) or failure
                raise simplest.with_traceback(None) from simplest.__cause__
            return changes[-1]

        if (sweep := sweep_of(samples)) and (examples or _QUICK_BELOW) >= _QUICK_BELOW:
            touched = set()
            for op in sweep.ops:
                cases = sweep.cases(op, "plain") + sweep.cases(op, "attributes")
                touched |= {op for sample in filter(self._touches, cases) if holds(sample)}
            for op in sorted(touched):
                for sample in filter(self._touches, sweep.cases(op, "forms")):
                    holds(sample)
        for sample in drawn(samples, examples):
            holds(sample)
        if not any(changes):
            raise CheckFailed(
                f"{self._name} changed none of the models, so nothing was checked. Plant what it "
                "looks for, with models(pattern=...)."
            )

    def _failure_like(self, first: CheckFailed, sample: Sample) -> CheckFailed | None:
        try:
            self.run(sample)
        except CheckFailed as failure:
            return failure if _gist(failure) == _gist(first) else None
        return None

    def _touches(self, sample: Sample) -> bool:
        """Tell quickly whether the pass does anything to a model."""
        try:
            with lent(sample.model, _read_raw if self.raw else _read) as loan:
                says_so = self._apply(loan.model)
        except _PassFault:
            return True
        return says_so or loan.is_changed

    def _check(
        self, sample: Sample, runs: Sequence[tuple[Feeds, Feeds]]
    ) -> tuple[onnx.ModelProto, bool]:
        # All are read first, so that their nodes hash differently and a set's order shows.
        first, second = self._load(sample), self._load(sample)
        source, steps = to_proto(self._load(sample)), _StepCounter()
        changed = self._apply(first, ContractCheck(), steps)
        result = self._judge(first, source, runs if changed else (), "")
        if changed and runs:
            inputs = [feeds for feeds, _ in runs]
            lie = in_child(false_declaration, result, inputs) if result.graph.value_info else ""
            if lie and not in_child(false_declaration, source, inputs):
                raise _PassFault(f"After {self._name}, {lie}.", result)
        self._apply(second)
        if (again := to_proto(second)).SerializeToString() != result.SerializeToString():
            raise _PassFault(
                f"A second run of {self._name} gave another model. Does it keep state? Does it "
                f"iterate over a set?\n{model_difference(result, again)}",
                result,
            )
        if steps.count:
            partial, allowed = self._load(sample), steps.count // 2
            when = f", stopped by ctx.step after {allowed} of {steps.count} rewrites"
            began = self._apply(partial, ContractCheck(), _StepCounter(allowed), when=when)
            self._judge(partial, source, runs if began else (), when)
        return result, changed

    @property
    def _name(self) -> str:
        return repr(str(self.manager))

    def _load(self, sample: Sample) -> ir.Model:
        return (_read_raw if self.raw else _read)(sample.model)

    def _apply(self, model: ir.Model, *instruments: Instrument, when: str = "") -> bool:
        with warnings.catch_warnings():
            warnings.simplefilter("error", ConstraintWarning)
            try:
                return self.manager.run(
                    model, options=self.options, engines=self.engines, instruments=instruments
                ).changed
            except (PipelineError, ConstraintWarning, ir.serde.SerdeError) as error:
                first, *rest = str(error).split("\n")
                message = "\n".join([f"{first.rstrip('.')}{when}.", *rest])
                is_refusal = type(error) is PipelineError
                raise _PassFault(message) from error if is_refusal else error.__cause__

    def _judge(
        self,
        model: ir.Model,
        source: onnx.ModelProto,
        runs: Sequence[tuple[Feeds, Feeds]],
        when: str,
    ) -> onnx.ModelProto:
        result = to_proto(model)
        fault = _interface_fault(source, result) or _validity_fault(source, result)
        if fault := fault or (self._outputs_fault(result, runs) if runs else ""):
            change = model_difference(source, result)
            raise _PassFault(f"After {self._name}{when}, {fault}\n{change}", result)
        return result

    def _outputs_fault(self, result: onnx.ModelProto, runs: Sequence[tuple[Feeds, Feeds]]) -> str:
        try:
            actual = reference_runs(result, [feeds for feeds, _ in runs], made_up=False)
        except EngineError as error:
            return _running_fault(result, runs, error)
        for (feeds, expected), (_, outputs) in zip(runs, actual, strict=True):
            tolerance = tolerance_for(self.tolerance or 0, [*feeds.values(), *outputs.values()])
            if fault := mismatch(outputs, expected, tolerance):
                return f"{fault}. The inputs:\n{shown_values(feeds)}"
        return ""


def _gist(failure: CheckFailed) -> list[str]:
    """Return the first words of a failure that are no names, which tell its kind."""
    return re.findall(r"[A-Za-z]+", re.sub(r"'[^']*'", "", str(failure)))[:3]


def _read(model: onnx.ModelProto) -> ir.Model:
    return _tracked(read_model(model))


def _read_raw(model: onnx.ModelProto) -> ir.Model:
    return _tracked(ir.from_proto(copy.deepcopy(model)))


def _tracked(model: ir.Model) -> ir.Model:
    """Let a manager make the changes that it makes to any model, such as naming its nodes."""
    PassManager().run(model)
    return model


def _running_fault(
    result: onnx.ModelProto, runs: Sequence[tuple[Feeds, Feeds]], error: EngineError
) -> str:
    """Say whether the model does not load, or else on which inputs it does not run."""
    for inputs in ([], *([feeds] for feeds, _ in runs)):
        try:
            reference_runs(result, inputs, made_up=False)
        except EngineError as cause:
            if not inputs:
                return f"the model no longer loads: {cause}"
            words = str(cause).rstrip(".")
            return f"the model no longer runs: {words}. The inputs:\n{shown_values(inputs[0])}"
    return f"the model no longer runs: {error}"


def _interface_fault(source: onnx.ModelProto, result: onnx.ModelProto) -> str:
    for side in ("inputs", "outputs", "inputs with defaults"):
        old, new = (_interface(model)[side] for model in (source, result))
        if old != new:
            texts = [", ".join(map(onnx.helper.printable_value_info, i)) for i in (new, old)]
            return f"the model's {side} are ({texts[0]}), not ({texts[1]})."
    return ""


def _interface(model: onnx.ModelProto) -> dict[str, list[onnx.ValueInfoProto]]:
    weights = {tensor.name for tensor in model.graph.initializer}
    # Before IR 4, every weight is listed as an input without being one.
    given = [i for i in model.graph.input if model.ir_version >= 4 or i.name not in weights]
    return {
        "inputs": given,
        "outputs": list(model.graph.output),
        "inputs with defaults": [info for info in given if info.name in weights],
    }


def _validity_fault(source: onnx.ModelProto, result: onnx.ModelProto) -> str:
    for full in (True, False):
        if not (words := complaint(result, full=full)):
            break
        if not complaint(source, full=full):
            return f"the model is not valid: {words}"
    return ""
