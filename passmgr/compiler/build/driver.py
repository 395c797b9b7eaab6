"""The pass that compiles every partition, and cuts again until all of them compile."""

import functools
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import onnx_ir as ir

from passmgr.compiler.build.failure_cache import Failure, failures_folder
from passmgr.compiler.build.package import Package, Unfinished
from passmgr.compiler.build.recovery import Moves, Recovery
from passmgr.compiler.build.units import Share, Units
from passmgr.compiler.build.workers import Workers, open_workers
from passmgr.compiler.legalize.legalizer import rewrite_failed
from passmgr.compiler.legalize.workspace import Workspace
from passmgr.compiler.plan.bound_plan import BoundPartition, BoundPlan
from passmgr.compiler.plan.passes import (
    RequiredPass,
    current_plan,
    is_legalized,
    publish_plan,
    replan,
)
from passmgr.compiler.schedule.scheduler import Schedule, Scheduled, schedule
from passmgr.errors import EngineError, PipelineError, PlacementError
from passmgr.files import writing_to
from passmgr.ir.refusal import Refusal
from passmgr.ir.structure import op_name
from passmgr.protocols.errors import blamed_on, engine_failure, is_nobodys_fault
from passmgr.protocols.passes import Context
from passmgr.runtime.artifact.manifest import Compiler


def build_partitions(model: ir.Model, plan: BoundPlan, out: Unfinished, ctx: Context) -> BoundPlan:
    """Fill the folder of each partition in the compiled model's, and note the compilers.

    It counts each partition that is ``compiled``, ``cached`` or ``shared`` with one like it, and
    then ``written``, and each job that has ``failed`` or is ``retried``, and each partition that is
    run to be ``verified``.

    Returns:
        The plan that was built: another one, if nodes had to leave an engine.

    Raises:
        EngineError: A compile failed, and moving nodes is forbidden or would not help.
            So too for a wrong result.
    """
    with open_workers(ctx) as workers, closing(Units(model, out.folder, workers, ctx)) as units:
        driver = _Driver(model, plan, workers, units, ctx)
        plan = driver.run()
        out.compilers = driver.compilers()
    return plan


def _identity(part: BoundPartition) -> object:
    return part.engine, tuple(part.nodes), tuple(part.needs), tuple(part.outputs)


def _refusal(node: ir.Node, failure: Failure) -> Refusal:
    if failure.is_wrong:
        return Refusal(f"verifying {op_name(node)} failed: it is miscompiled", "failed")
    return Refusal(f"compiling {op_name(node)} failed: {failure.message}", "failed")


class _Driver:
    def __init__(
        self, model: ir.Model, plan: BoundPlan, workers: Workers, units: Units, ctx: Context
    ) -> None:
        self._model, self._plan, self._workers, self._units = model, plan, workers, units
        self._ctx, self._progress = ctx, ctx.progress
        self._may_move = ctx.options.compile_fallback and len(plan.placement.targets) > 1
        self._unrewritten = set(plan.partition_of)  # a form that fails is moved, so that this ends
        self._recoveries: dict[str, Recovery] = {}
        # A partition that a new cut leaves as it was is kept, though its rank may change.
        self._built: dict[object, Share] = {}
        self._unverified: set[object] = set()

    def run(self) -> BoundPlan:
        while parts := self._next():
            if self._avoid_known(parts):
                continue
            if _identity(parts[0]) in self._built:
                self._verify(parts)
            elif failed := self._compile(parts):
                self._recover(failed)
        targets, wanted = self._plan.placement.targets, self._wanted()
        for done, part in enumerate(wanted, 1):
            with blamed_on(self._failed(part)):
                self._units.place(targets[part.engine], self._built[_identity(part)], part.rank)
            self._progress(done, len(wanted))
        return self._plan

    def compilers(self) -> dict[str, Compiler]:
        """Describe what compiled each engine's partitions. Workers may differ in their versions."""
        shares: dict[str, list[Share]] = {}
        for part in self._wanted():
            shares.setdefault(part.engine, []).append(self._built[_identity(part)])
        found = {}
        for name, own in shares.items():
            verifier = self._recovery(name).verifier if self._ctx.options.verify_engines else None
            versions = {share.unit.version for share in own if share.unit.version}
            fields = {
                "version": "; ".join(sorted(versions)) or None,
                "computes_in": self._plan.placement.targets[name].computes_in,
                "verified": verifier and sum(map(verifier.is_sound, own)),
            }
            found[name] = Compiler.model_validate(fields)
        return found

    def _wanted(self) -> list[BoundPartition]:
        return [part for part in self._plan.partitions if not part.opened]

    def _next(self) -> list[BoundPartition]:
        """One engine at a time, by priority: a later one's partitions grow as nodes fall to it."""
        wanted = self._wanted()
        unbuilt = [part for part in wanted if _identity(part) not in self._built]
        unverified = [p for p in wanted if self._unverified and _identity(p) in self._unverified]
        for engine in self._plan.placement.targets:
            for parts in (unbuilt, unverified):
                if own := [part for part in parts if part.engine == engine]:
                    return own
        return []

    def _avoid_known(self, parts: Sequence[BoundPartition]) -> bool:
        """Move the nodes that are like one that failed before, and tell whether any did."""
        name = parts[0].engine
        if not (self._may_move or failures_folder().is_dir()):
            return False
        known = self._recovery(name).known(parts)
        if wrong := {node: failure for node, failure in known.items() if failure.is_wrong}:
            self._move_wrong(name, wrong)
            return True
        if known and self._may_move:
            # With nowhere else to go, the nodes deserve another try.
            with suppress(PlacementError):
                self._move(name, known)
                return True
        return False

    def _compile(self, parts: Sequence[BoundPartition]) -> dict[BoundPartition, Exception]:
        name, wanted = parts[0].engine, self._wanted()
        done = sum(_identity(part) in self._built for part in wanted)
        failed = {}

        def ended(part: BoundPartition, result: Share | Exception) -> None:
            nonlocal done
            if isinstance(result, Share):
                self._built[_identity(part)] = result
                if self._ctx.options.verify_engines:
                    self._unverified.add(_identity(part))
                done += 1
            elif self._may_move and not is_nobodys_fault(result):
                failed[part] = result
            else:
                raise engine_failure(self._failed(part), result) from result
            self._progress(done, len(wanted))

        self._progress(done, len(wanted))
        self._units.build(self._plan.placement.targets[name], parts, ended)
        if self._may_move and len(failed) < len(parts):
            self._recovery(name).bisection.has_compiled = True
        return {part: failed[part] for part in parts if part in failed}

    def _recover(self, failed: dict[BoundPartition, Exception]) -> None:
        first = next(iter(failed))
        with blamed_on(self._failed(first)):
            moves = self._recovery(first.engine).search(failed)
        try:
            self._move(first.engine, moves)
        except PlacementError as error:
            raise EngineError(f"{self._failed(first)}. {error}") from failed[first]

    def _verify(self, parts: Sequence[BoundPartition]) -> None:
        name = parts[0].engine
        recovery, shares = self._recovery(name), {p: self._built[_identity(p)] for p in parts}
        wrong = {}
        if recovery.verifier is not None:
            candidates = self._plan.placement.candidates
            patterns = [p for graph in candidates.dags for p in candidates.patterns(name, graph)]
            with blamed_on(f"The engine {recovery.title} cannot be verified"):
                wrong = recovery.verifier.verify(shares, patterns, self._count_run)
                own = [part for part in self._wanted() if part.engine == name]
                moves = recovery.search_wrong(wrong, own)
        bad = {shares[part].unit for part in wrong}
        self._unverified -= {_identity(part) for part in parts if shares[part].unit not in bad}
        if wrong:
            self._move_wrong(name, moves)

    def _count_run(self, done: int, total: int) -> None:
        self._ctx.count("verified")
        self._progress(done, total)

    def _move_wrong(self, name: str, moves: Moves) -> None:
        cause = "compile_fallback is false, so no node is rewritten or moved."
        if self._ctx.options.compile_fallback:
            try:
                return self._move(name, moves)
            except PlacementError as error:
                cause = str(error)
        raise EngineError("\n".join([*self._recovery(name).accounts(moves, None), cause]))

    def _move(self, name: str, moves: Moves) -> None:
        reasons = {node: _refusal(node, failure) for node, failure in moves.items()}
        recovery, plan = self._recovery(name), self._plan
        failed = {
            node: why
            for node, why in reasons.items()
            if node in self._unrewritten and not moves[node].keeps_form
        }
        rewritten = []
        if failed and is_legalized(plan.placement.candidates):
            rewritten = rewrite_failed(self._workspace, failed, name, recovery.trial)
        self._plan = replan(plan, reasons, self._workspace.candidates if rewritten else None)
        self._units.drop_direct()
        self._built = {key: s for key, s in self._built.items() if not s.unit.is_direct}
        engine_of = {node: part.engine for node, part in self._plan.partition_of.items()}
        recovery.tell(moves, engine_of | dict.fromkeys(rewritten, f"{name}, in another form,"))

    @functools.cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self._model, self._ctx, self._plan.placement.candidates.given)

    def _recovery(self, name: str) -> Recovery:
        if name not in self._recoveries:
            target = self._plan.placement.targets[name]
            with blamed_on(f"The engine {target.title} cannot compile"):
                self._recoveries[name] = Recovery(self._model, target, self._workers, self._ctx)
        return self._recoveries[name]

    def _failed(self, part: BoundPartition) -> str:
        name = self._plan.placement.targets[part.engine].title
        return f"The engine {name} failed to compile partition {part.rank}"


@dataclass(frozen=True)
class Compile(RequiredPass):
    """Have each engine compile its partitions, and rewrite or move the nodes that one fails on.

    In a pipeline that has no `schedule` before it, it also schedules and packages.
    """

    name = phase = "compile"
    annotates = True
    folder: str = ""
    """Where the compiled model goes; by default, a temporary folder."""

    def run(self, model: ir.Model, ctx: Context) -> bool:
        try:
            ctx.product(Scheduled)
        except PipelineError:
            return any(
                [Schedule().run(model, ctx), self.run(model, ctx), Package().run(model, ctx)]
            )
        unfinished = Unfinished(self.folder)
        ctx.at_end(unfinished.discard)
        with writing_to(unfinished.destination):
            plan = build_partitions(model, current_plan(ctx), unfinished, ctx)
        before = ctx.product(Scheduled).plan
        if plan is not before:
            ctx.publish(schedule(model, publish_plan(ctx, plan), ctx.options))
        ctx.publish(unfinished)
        return plan.placement.candidates is not before.placement.candidates
