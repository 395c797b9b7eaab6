"""The conformance suite, which checks any engine against the engine contract."""

import copy
import functools
import shutil
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir

from passmgr.cleanup import temporary_folder
from passmgr.compiler.api import compile as compile_model
from passmgr.engines.registry import EngineSource, resolve_targets
from passmgr.errors import OptionError, listing, suggest
from passmgr.graphs import partition
from passmgr.ir.analysis.dag import node_dag
from passmgr.ir.copying import extract
from passmgr.ir.reading import read_model
from passmgr.ir.reference.check import coarsest_of, tolerance_of
from passmgr.ir.reference.difference import mismatch
from passmgr.ir.reference.strict import Feeds
from passmgr.ir.refusal import Refusal
from passmgr.ir.structure import (
    all_nodes,
    constant,
    inner_nodes,
    is_constant_node,
    op_name,
    reads,
)
from passmgr.ir.writing import to_proto
from passmgr.options import Options
from passmgr.protocols.engines import Engine, Verdict
from passmgr.protocols.errors import EngineUnavailable
from passmgr.protocols.isolation.calls import Calls
from passmgr.protocols.target import Target, installed_target
from passmgr.testing import _engine_cases
from passmgr.testing._builder import Style
from passmgr.testing._claims import probe, probed_operators, type_of
from passmgr.testing._diffs import model_difference
from passmgr.testing._engine_runs import CompiledCase, EngineFault, WrongValue, calling
from passmgr.testing._generating import (
    CONTROL_FLOW,
    Generator,
    every_opset,
    known_operators,
    unknown_operator,
)
from passmgr.testing._samples import (
    CheckFailed,
    Sample,
    Source,
    every_value,
    expected_runs,
    parse_model,
    shown_model,
)
from passmgr.testing._shelf import lent
from passmgr.testing._shrinking import shrunk
from passmgr.testing._soundness import hangs_on_rounding
from passmgr.testing._sweep import Sweep
from passmgr.testing._worker import in_child

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_STRANGER = "(float[2] x) => (float[2] y) { a = some.vendor.Unheard<k=1>(x) y = Relu(a) }"
_WHOLE, _DRAWN = "whole model", "drawn models"
_STYLE = Style(awkward=False)
_EXAMPLES, _MOST_SHOWN = 30, 3


@dataclass
class EngineReport:
    """What `check_engine` covered.

    Attributes:
        passed: The cases of which the engine ran some nodes, and got them right.
        refused: The cases of which it took no node, each with a reason that it gave.
        ops: The operators that it ran.
        generated: How many generated models it ran some nodes of.
        untried: By operator, the types that it says it takes and that no case had.
    """

    engine: str
    passed: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    ops: set[str] = field(default_factory=set)
    generated: int = 0
    untried: dict[str, list[str]] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [
            f"{self.engine} passed {len(self.passed)} cases, with {len(self.ops)} operators and "
            f"{self.generated:,} generated models, and took no node of {len(self.refused)}."
        ]
        if never := [op for op in self.untried if op not in self.ops]:
            lines.append(f"Claimed and never tried: {', '.join(never)}.")
        by_types: dict[str, list[str]] = {}
        for op in sorted(self.untried.keys() & self.ops):
            by_types.setdefault(", ".join(self.untried[op]), []).append(op)
        lines += [f"Never tried on {types}: {', '.join(ops)}." for types, ops in by_types.items()]
        return "\n".join(lines)


def check_engine(
    engine: EngineSource | type[Engine],
    *,
    tolerance: float | None = None,
    options: Options | Mapping[str, Any] | None = None,
    models: "Iterable[Sample | Source] | SearchStrategy[Sample]" = (),
    skip: Iterable[str] = (),
    ops: Iterable[str] | None = None,
    examples: int | None = None,
) -> EngineReport:
    """Check that an engine keeps its contract, and computes right whatever it says it takes.

    Args:
        engine: A name, a TOML file, a class or an object.
        tolerance: The relative error allowed. By default 1e-4, or that of ``--check`` for the
            type that the engine `computes_in`.
        options: What the engine is configured with.
        models: More cases, named ``model 1`` and so on, or a strategy to draw them from.
        skip: The cases that the engine is known to fail. Generated ones go by their operator.
        ops: The operators to generate models of; by default all.
        examples: How many models to draw from the strategy, or else of what it ran.

    Raises:
        CheckFailed: It lists every case of a round that failed; or the engine took no node.
    """
    options = Options.of(options)
    cases: dict[str, Iterable[Sample]] = {n: _engine_cases.variants(n) for n in _engine_cases.NAMES}
    strategy = models if type(models).__module__.startswith("hypothesis.") else None
    for number, model in enumerate(() if strategy is not None else models, 1):  # type: ignore[arg-type]
        sample = model if isinstance(model, Sample) else Sample(model, awkward=False)
        cases[f"model {number}"] = [sample]
    known = known_operators()
    skipped, chosen = (
        [n] if isinstance(n, str) else list(n) for n in (skip, known if ops is None else ops)
    )
    for name in set(skipped) - {*cases, *known, _WHOLE, _DRAWN}:
        hint = suggest(name, known if name[:1].isupper() else cases) or (
            f" The cases are ONNX's operators, and {listing(cases, len(cases))}."
        )
        raise OptionError(f"check_engine has no case {name!r} to skip.{hint}")
    for op in set(chosen) - {*known}:
        raise unknown_operator(op)
    (resolved,) = resolve_targets(options, [engine])  # type: ignore[list-item]
    if tolerance is None:
        dtype = coarsest_of(resolved.computes_in) or ir.DataType.FLOAT
        tolerance = tolerance_of(dtype, is_lowered=True)
    with temporary_folder() as folder:
        suite = _Suite(resolved, options, tolerance, folder)
        suite.run({name: case for name, case in cases.items() if name not in skipped})
        suite.sweep([op for op in chosen if op not in skipped])
        if _DRAWN not in skipped:
            suite.draw(strategy, examples)  # type: ignore[arg-type]
        if _WHOLE not in skipped:
            suite.whole()
    if suite.faults:
        lines = [f"  {case}: {fault.message}" for case, fault in suite.faults.items()]
        shown = [f"\n{case}\n{fault.shown}" for case, fault in suite.faults.items() if fault.shown]
        lines[:0] = [f"The engine {suite.report.engine} failed these cases:"]
        cause = next((f.__cause__ for f in suite.faults.values() if f.__cause__), None)
        raise CheckFailed("\n".join(lines + shown[:_MOST_SHOWN])) from cause
    if not suite.report.passed:
        reasons = listing(dict.fromkeys(suite.report.refused.values()), 3)
        raise CheckFailed(
            f"The engine {suite.report.engine} took no node of any case, so nothing was checked. "
            f"It said {reasons}. Give models that it takes, as `models`."
        )
    if ops is None:
        suite.list_untried()
    return suite.report


class _Suite:
    """One run of the conformance suite on one engine."""

    def __init__(self, target: Target, options: Options, tolerance: float, folder: Path) -> None:
        self._target, self._options, self._tolerance = target, options, tolerance
        self._folder, self._count = folder, 0
        self._loader = _loader(target, options)
        self._child = Calls(self._loader, options.engine_timeout) if target.isolated else None
        self._asker = Calls(target.engine, options.engine_timeout)
        self._taken: dict[str, Sample] = {}
        self._tried: set[tuple[str, str]] = set()
        self._swept: list[str] = []
        self.report = EngineReport(target.title)
        self.faults: dict[str, EngineFault] = {}

    def run(self, cases: Mapping[str, Iterable[Sample]]) -> None:
        """Compile all, then load all, then run all: state shared between partitions shows."""
        with self._case("unknown operator"):
            self._support(parse_model(_STRANGER))
        parts: dict[str, list[CompiledCase]] = {}
        for name, variants in cases.items():
            with self._case(name):
                parts[name] = self._compile_case(name, variants)
        for name, some in parts.items() if self._child is None else ():
            with self._case(name):
                for part in some:
                    part.load(self._loader)
        for name, some in parts.items():
            if some and name not in self.faults:
                with self._case(name):
                    for part in some:
                        self._run(part)
                    self._note(name, some)
        for name in [name for name in self.faults if name in self._taken][:_MOST_SHOWN]:
            self._cut_down(name, self._taken[name], self.faults[name])

    def sweep(self, ops: Sequence[str]) -> None:
        """Try each attribute of each operator and then, if all is well, each type and form."""
        sweep = Sweep(Generator(style=_STYLE), (self._opset, *every_opset()))
        claimed = []
        for op in () if self.faults else ops:
            self._try_each(op, sweep.cases(op, "plain"))
            if Refusal(self.report.refused.get(op, "")).kind != "operator":
                self._try_each(op, sweep.cases(op, "attributes"))
                claimed.append(op)
        for op in () if self.faults else claimed:
            if op in self.report.passed or self._claimed_types(op):
                self._try_each(op, sweep.cases(op, "forms"))
        self._swept = [op for op in claimed if op in self.report.ops]

    def draw(self, strategy: "SearchStrategy[Sample] | None", examples: int | None) -> None:
        """Try models of several nodes: the strategy's, or else of the operators that passed."""
        if self.faults:
            return
        if strategy is not None:
            from passmgr.testing._strategies import drawn

            self._try_each(_DRAWN, drawn(strategy, examples))
        elif self._swept:
            has_bodies = set(CONTROL_FLOW) <= set(self._swept)
            generator = Generator(tuple(self._swept), None, _STYLE, has_bodies)
            count = _EXAMPLES if examples is None else examples
            self._try_each(_DRAWN, generator.seeded(self._opset, count))

    def whole(self) -> None:
        """Put one model through the compiler."""
        if self.report.passed and not self.faults:
            with self._case(_WHOLE):
                self._whole(self._taken.get("diamond", self._taken[self.report.passed[0]]))

    def list_untried(self) -> None:
        """Ask about every known operator, and note what the engine takes and has not run."""
        for op in probed_operators(self._opset):
            if types := [t for t in self._claimed_types(op) if (op, t) not in self._tried]:
                self.report.untried[op] = types

    @property
    def _opset(self) -> int:
        """The opset at which it took most of the written cases."""
        taken = [self._taken[name] for name in _engine_cases.NAMES if name in self._taken]
        versions = [sample.model.opset_import[0].version for sample in taken]
        return statistics.mode(versions or _engine_cases.OPSETS)

    def _claimed_types(self, op: str) -> list[str]:
        """Ask in a child process if it can be, since a bare node may not be valid."""
        if model := probe(op, self._opset):
            with suppress(Exception):
                try:
                    verdicts: Mapping[ir.Node, Verdict] = self._asker.support(model)
                except EngineUnavailable:
                    verdicts = {} if "::" in op else self._target.support(model)
                return [type_of(node) for node in model.graph if verdicts.get(node)]
        return []

    def _try_each(self, name: str, samples: Iterable[Sample]) -> None:
        """Try generated models until one fails, and cut that one down."""
        for sample in () if name in self.faults else samples:
            if first := self._try(name, sample):
                self._cut_down(name, sample, first)
                return

    def _cut_down(self, name: str, sample: Sample, first: EngineFault) -> None:
        """Record the fault, on the least part of the model that fails alone in the same way."""

        def alike(part: Sample) -> EngineFault | None:
            return fault if type(fault := self._try(name, part)) is type(first) else None

        self.faults[name] = alike(shrunk(sample, alike)) or first

    def _try(self, name: str, sample: Sample) -> EngineFault | None:
        parts: list[CompiledCase] = []
        try:
            parts = self._compile_case(name, [sample])
            for part in parts:
                part.is_generated = True
                if self._child is None:
                    part.load(self._loader)
                self._run(part)
        except EngineFault as fault:
            is_excused = isinstance(fault, WrongValue) and len(sample.model.graph.node) > 1
            if is_excused and in_child(hangs_on_rounding, sample, self._tolerance):
                return None
            return _shown_with(fault, sample)
        finally:
            for part in parts:
                shutil.rmtree(part.folder, ignore_errors=True)
        if parts:
            self._note(name, parts)
            self.report.generated += 1
        return None

    def _note(self, name: str, parts: Sequence[CompiledCase]) -> None:
        if name not in self.report.passed:
            self.report.passed.append(name)
        self.report.refused.pop(name, None)
        self._tried.update(kind for part in parts for kind in part.kinds)
        self.report.ops.update(op for part in parts for op, _ in part.kinds)

    @contextmanager
    def _case(self, name: str) -> Iterator[None]:
        try:
            yield
        except EngineFault as fault:
            self.faults[name] = _shown_with(fault, self._taken.get(name))

    def _support(self, proto: onnx.ModelProto) -> tuple[ir.Model, Mapping[ir.Node, Verdict]]:
        with lent(proto, read_model) as loan, calling("support"):
            model = loan.model
            verdicts, again = self._target.support(model), self._target.support(model)
        if not isinstance(verdicts, Mapping):
            raise EngineFault(
                f"support returned a {type(verdicts).__name__}, not verdicts by node."
            )
        if loan.is_changed:
            change = model_difference(to_proto(read_model(proto)), to_proto(model))
            raise EngineFault("support changed the model.", change)
        nodes = set(all_nodes(model.graph))
        for node, verdict in verdicts.items():
            if node not in nodes:
                raise EngineFault(
                    f"support has the key {node!r:.60}, which is no node of the model."
                )
            if not isinstance(verdict, Verdict):
                raise EngineFault(
                    f"support gave {verdict!r:.60} for {op_name(node)}, not a Verdict."
                )
            if not (verdict or verdict.reason.strip()):
                raise EngineFault(f"support refused {op_name(node)} without a reason.")
        if dict(verdicts) != dict(again):
            raise EngineFault("support gave other verdicts when asked again.")
        return model, verdicts

    def _compile_case(self, name: str, variants: Iterable[Sample]) -> list[CompiledCase]:
        """Compile what the engine takes, at the opset where that is the most."""
        best: tuple[list[bool], ir.Model, Sample] | None = None
        reason = ""
        for sample in variants:
            model, verdicts = self._support(sample.model)
            reason = reason or next((v.reason for v in verdicts.values() if not v), "")
            taken = [_takes(node, verdicts) for node in node_dag(model.graph).nodes]
            if best is None or sum(taken) > sum(best[0]):
                best = taken, model, sample
            if all(taken):
                break
        if best is None or not any(best[0]):
            if name not in self.report.passed:
                self.report.refused[name] = reason or "it left the nodes out of its verdicts"
            return []
        taken, model, self._taken[name] = best
        typed = Sample(to_proto(model), self._taken[name].inputs)
        typed.made_up = self._taken[name].made_up
        numbered, runs = node_dag(model.graph), every_value(typed)
        groups: dict[int, list[ir.Node]] = {}
        labels = partition(numbered.dag, [int(each) for each in taken]).labels
        for node, label, is_taken in zip(numbered.nodes, labels, taken, strict=True):
            if is_taken:
                groups.setdefault(int(label), []).append(node)
        return [self._compile(model, nodes, runs) for nodes in groups.values()]

    def _compile(
        self, model: ir.Model, nodes: list[ir.Node], runs: Sequence[Feeds]
    ) -> CompiledCase:
        made = {value: None for node in nodes for value in node.outputs if value.name}
        needs = [v for v in dict.fromkeys(v for n in nodes for v in reads(n)) if v not in made]
        members = set(nodes)
        outputs = [
            value
            for value in made
            if value.is_graph_output() or not (value.uses() and members >= set(value.consumers()))
        ]
        ops = list(dict.fromkeys(map(op_name, nodes)))
        self._count += 1
        out = self._folder / f"compiled-{self._count}"
        out.mkdir()
        with calling(f"compile, of {', '.join(ops)} which it said it takes,"):
            self._target.compile(extract(model, nodes, needs, outputs, "partition_0"), out)
        inputs = [value for value in needs if constant(value, model) is None]
        pairs = [(_named(inputs, run), _named(outputs, run)) for run in runs]
        kinds = [(op_name(node), type_of(node)) for node in nodes]
        return CompiledCase(kinds, out.rename(self._folder / f"moved {self._count}"), pairs)

    def _run(self, part: CompiledCase) -> None:
        if self._child is None:
            part.run(self._tolerance)
            return
        with calling("load or run"):
            fault = self._child.apply(functools.partial(part.fault, self._tolerance))
        if fault:
            raise fault

    def _whole(self, sample: Sample) -> None:
        engines: list[EngineSource] = [self._target.engine, *({"cpu"} - {self._target.name})]
        with calling("passmgr.compile, or running its result,"):
            compiled = compile_model(sample.model, engines, options=self._options)
            runs = [(compiled.run(feeds), outputs) for feeds, outputs in expected_runs(sample)]
        for actual, expected in runs:
            # The default pipeline may choose half precision for an engine that has it.
            if fault := mismatch(actual, expected, max(self._tolerance, 1e-2)):
                raise EngineFault(f"{fault}.")


def _shown_with(fault: EngineFault, sample: Sample | None) -> EngineFault:
    if sample is not None:
        fault.shown = f"{shown_model('The model', sample.model)}\n{fault.shown}".rstrip()
    return fault


def _loader(target: Target, options: Options) -> Engine:
    """Return an engine that has compiled nothing, as in another process."""
    if target.loader:
        return installed_target(target.loader, options).engine
    with suppress(TypeError, ValueError, copy.Error):  # it may hold a module or a device
        return copy.deepcopy(target.engine)
    return target.engine


def _takes(node: ir.Node, verdicts: Mapping[ir.Node, Verdict]) -> bool:
    inner = [n for n in inner_nodes(node) if not is_constant_node(n)]
    return all(verdicts.get(each) for each in (node, *inner))


def _named(values: Iterable[ir.Value], run: Feeds) -> dict[str, Any]:
    return {value.name or "": run[value.name or ""] for value in values}
