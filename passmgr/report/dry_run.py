"""One run of the pipeline as far as the plan, with all that explaining it needs."""

import functools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from passmgr.compiler.default_pipeline import default_pipeline
from passmgr.compiler.plan.bound_plan import BoundPlan
from passmgr.compiler.session import Session, guarded
from passmgr.engines.ge_stand_ins import stand_ins
from passmgr.engines.registry import EngineSource
from passmgr.ir.importers.ge import is_dump
from passmgr.ir.provenance import origins
from passmgr.ir.reading import ModelSource, read_model
from passmgr.ir.structure import all_nodes, op_name
from passmgr.options import Options
from passmgr.pipeline.context import Remark
from passmgr.protocols.instruments import Instrument, PassRun, PipelineRun
from passmgr.protocols.target import resolve


class Touch(NamedTuple):
    """What one run of a pass did to an original node."""

    number: int
    pass_name: str
    what: str


class PassStep(NamedTuple):
    """One run of a pass, and how many nodes the model had after it."""

    pass_name: str
    seconds: float
    nodes: int


class _State(NamedTuple):
    name: str
    form: Hashable
    inputs: tuple[ir.Value | None, ...]
    origins: tuple[str, ...]


class History(Instrument):
    """Records what each pass did to each node, in O(V + E) for a pass that changed the model.

    Attributes:
        originals: The operator of each node of the model as it was read, by name.
        touches: What the passes did to each original node, by its name.
    """

    def __init__(self) -> None:
        self.originals: dict[str, str] = {}
        self.touches: dict[str, list[Touch]] = {}
        self.steps: list[PassStep] = []
        self._states: dict[ir.Node, _State] = {}

    def before_pipeline(self, pipeline: PipelineRun) -> None:
        self._states = _states(pipeline.model)
        self.originals = {node.name or "": op_name(node) for node in self._states}

    def after_pass(self, run: PassRun) -> None:
        if run.changed:
            self._compare(run.number, run.name, _states(run.model))
        self.steps.append(PassStep(run.name, run.seconds, len(self._states)))

    def rolled_back(self, model: ir.Model, first: int, error: Exception) -> None:
        for touches in self.touches.values():
            touches[:] = [touch for touch in touches if touch.number < first]
        self._states = _states(model)

    def _compare(self, number: int, pass_name: str, states: dict[ir.Node, _State]) -> None:
        def note(names: tuple[str, ...] | set[str], what: str) -> None:
            for name in names:
                self.touches.setdefault(name, []).append(Touch(number, pass_name, what))

        gone = {old.name: old for node, old in self._states.items() if node not in states}
        for node, new in states.items():
            old = self._states.get(node)
            if old is None:
                namesake = gone.get(new.name)  # a pass may hand back copies of what it left alone
                if namesake is None or (namesake.form, namesake.origins) != (new.form, new.origins):
                    note(new.origins, f"made the {op_name(node)} {new.name!r} of it")
            elif old.origins != new.origins:
                note(set(new.origins), f"merged nodes into {new.name!r}")
            elif old.form != new.form:
                note(new.origins, "changed its operator or attributes")
            elif old.inputs != new.inputs:
                note(new.origins, "changed its inputs")
        if gone:
            alive = {name for state in states.values() for name in state.origins}
            note({name for old in gone.values() for name in old.origins} - alive, "removed it")
        self._states = states


def _states(model: ir.Model) -> dict[ir.Node, _State]:
    return {
        node: _State(
            node.name or "",
            (node.domain, node.op_type, *node.attributes.values()),
            tuple(node.inputs),
            tuple(origins(node)),
        )
        for node in all_nodes(model.graph)
    }


@dataclass(frozen=True, eq=False)
class DryRun:
    """The result of planning without compiling: the model, its plan, and what the passes did.

    Attributes:
        read: Returns the model as it was read, afresh.
        passes: Those that the caller added to the pipeline.
    """

    session: Session
    read: Callable[[], ir.Model]
    model: ir.Model
    plan: BoundPlan
    history: History
    remarks: Sequence[Remark]
    passes: Iterable[Any] = ()


def dry_run(
    source: ModelSource,
    options: Options,
    engines: Iterable[EngineSource] | None = None,
    instruments: Iterable[Instrument] = (),
    passes: Iterable[Any] = (),
) -> DryRun:
    """Read a model or a GE dump and plan it, as `compile` would."""
    if not isinstance(source, str | os.PathLike | onnx.ModelProto | ir.Model):
        source = read_model(source)  # or each what-if would have an importer convert it again
    passes = list(passes) if isinstance(passes, Iterator) else passes
    session, model = planning(options, engines, passes), read_model(source)
    session = for_dump(session, model, engines_given=engines is not None)
    return run_dry(session, model, source, instruments, passes)


def planning(
    options: Options, engines: Iterable[EngineSource] | None = None, passes: Iterable[Any] = ()
) -> Session:
    """Return the session that stops before compiling."""
    return Session.of(options, engines, until="engine-passes", passes=passes)


def run_dry(
    session: Session,
    model: ir.Model,
    source: ModelSource,
    instruments: Iterable[Instrument] = (),
    passes: Iterable[Any] = (),
) -> DryRun:
    """Plan a model that was read from `source`."""
    read, history = functools.partial(read_model, source), History()
    result = session.run(model, [*guarded(instruments, source), history])
    return DryRun(session, read, model, result.product(BoundPlan), history, result.remarks, passes)


def for_dump(session: Session, model: ir.Model, *, engines_given: bool = False) -> Session:
    """Return the session to plan the model with, which differs only for a GE dump.

    A dump is cut unoptimised, among the engines that it names unless the user named others.
    """
    if not is_dump(model):
        return session
    is_named = engines_given or session.options.given("engines")
    targets = session.targets if is_named else resolve(stand_ins(model))
    until = "engine-passes" if session.options.partition_mode == "second" else "partition"
    pipeline = default_pipeline(session.options, optimise=False, until=until)
    return replace(session, targets=targets, pipeline=pipeline)
