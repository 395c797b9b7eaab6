"""What the text of an explanation shows, for a model that has no IR.

The figures are those of `summary`, added in the same order so that they round alike.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passmgr.compiler.legalize.precision import has_narrow_floats
from passmgr.compiler.legalize.precision.modes import Mode
from passmgr.compiler.plan.by_signature import TablePlan, check_job, plan_table
from passmgr.compiler.plan.estimate import Estimator
from passmgr.compiler.session import Session
from passmgr.ir.analysis.work import value_bytes
from passmgr.ir.reading import OpenModel
from passmgr.ir.structure import constant, is_static, op_name, reads, reads_only_shape, results
from passmgr.ir.table import NeedsIr, NodeTable
from passmgr.pipeline import PassManager
from passmgr.report.proof import prove
from passmgr.report.rewrites import legalized
from passmgr.report.summary import BOUNDARIES_SHOWN, engine_row, value_row
from passmgr.runtime.artifact import notes
from passmgr.runtime.artifact.decoder import Decoder

_IDLE = ("keep-functions", "early-passes", "precision", "engine-passes")
"""These change nothing without local functions, engines' passes or narrow floats."""


def check_explaining(session: Session) -> None:
    """Raise `NeedsIr` if the explanation needs the IR, whatever the model."""
    if any(target.passes or target.early_passes for target in session.targets):
        raise NeedsIr("an engine has passes")
    if session.options.partition_mode == "second":
        raise NeedsIr("it is cut twice")
    if Mode.of(session.options).name != "origin":
        raise NeedsIr("a precision mode is given")
    steps = [step for step in session.pipeline.steps if str(PassManager([step])) not in _IDLE]
    check_job(session.options, session.targets, PassManager(steps))


def table_summary(opened: OpenModel, session: Session) -> dict[str, Any]:
    """Return what `text.summary_text` reads, for a job that `check_explaining` has let through."""
    table = NodeTable.of(opened)
    plan = plan_table(table, session.options, session.targets, _check_model)
    flow, nodes = _Flow(plan), len(plan.nodes)
    proofs = [_proof(plan)] if nodes else []
    moved, transfers = flow.transfers()
    model, seconds = plan.placement.candidates.model, flow.partition_seconds()
    return {
        "nodes": nodes,
        "partitions": len(plan.ends),
        "lower_bound": max(plan.lower_bound, sum(found["at_least"] for found in proofs)),
        "proof": proofs,
        "layers": None,
        "estimated_seconds": _total(seconds) + _total(transfers),
        "transfer_seconds": _total(transfers),
        "shapes_guessed": not all(map(is_static, table.inputs())),
        "engines": flow.engine_rows(seconds),
        "legalized": legalized(notes.legalizing_of(model)),
        "fallbacks": [{"engine": e, "reason": r, "nodes": n} for e, r, n in plan.fallbacks()],
        "boundaries": flow.boundaries(moved, transfers),
    }


def _check_model(model: ir.Model) -> None:
    if has_narrow_floats(model):
        raise NeedsIr("a node may be raised to float32")
    if notes.find(model, Decoder) or notes.find(model, notes.LegalizeReport):
        raise NeedsIr("it has the notes of earlier passes")


def _total(numbers: NDArray[np.float64]) -> float:
    return sum(map(float, numbers))


def _proof(plan: TablePlan) -> dict[str, Any]:
    placed, file = np.sort(plan.nodes), plan.table.opened.file
    own = np.repeat(plan.colors, np.diff(plan.ends, prepend=0))[np.argsort(plan.nodes)]
    return prove(
        plan.placement.candidates.model.graph.name,
        plan.dag,
        plan.palette,
        own,
        len(plan.ends),
        lambda node: op_name(plan.samples[plan.kinds[placed[node]]]),
        lambda nodes: file.names(placed[nodes]),
    )


class _Flow:
    """A plan's partitions and values, as arrays. Engines are numbered by priority."""

    def __init__(self, plan: TablePlan) -> None:
        self.plan, candidates = plan, plan.placement.candidates
        self.engines, self.estimator = list(candidates.targets), Estimator(candidates)
        by_color = np.array([self.engines.index(color.engine) for color in plan.palette], np.intp)
        self.engine_of = by_color[plan.colors]
        self.sizes = np.diff(plan.ends, prepend=0).astype(np.intp)
        self.ranks = np.repeat(np.arange(len(plan.ends)), self.sizes)
        read, made, self.outputs = plan.table.ports()
        count = 1 + max(int(values.max(initial=0)) for values in (read, made, self.outputs))

        # Each value is like the one at the same port of its node's sample.
        self.likes: list[ir.Value] = []
        self.like_of = np.full(count, -1)
        readers, makers = self._meet(reads, read), self._meet(results, made)
        rank_of, turn = np.full(len(plan.kinds), -1), np.zeros(len(plan.kinds), np.intp)
        rank_of[plan.nodes], turn[plan.nodes] = self.ranks, np.arange(len(plan.nodes))
        self.source = np.full(count, -1)
        self.source[made] = rank_of[makers]
        self.bytes = self._by_value(value_bytes, np.int64)
        self.is_constant = self._by_value(lambda v: constant(v, candidates.model) is not None, bool)

        # Each partition's needs, once each, in the order of their first use.
        outer = np.flatnonzero(self.source[read] != rank_of[readers])
        outer = outer[np.argsort(turn[readers[outer]], kind="stable")]
        read, readers = read[outer], readers[outer]
        pairs = rank_of[readers] * count + read
        _, firsts, pair_of = np.unique(pairs, return_index=True, return_inverse=True)
        is_host = np.array([target.is_host for target in candidates.targets.values()], bool)
        for_shape = np.array(list(map(reads_only_shape, plan.samples)), bool)[plan.kinds[readers]]
        is_data = np.zeros(len(firsts), bool)
        is_data[pair_of[~(for_shape & is_host[self.engine_of[rank_of[readers]]])]] = True
        self.is_data, firsts = is_data[np.argsort(firsts)], np.sort(firsts)
        self.needs, self.needers = read[firsts], rank_of[readers[firsts]]

    def _meet(
        self, ports: Callable[[ir.Node], Sequence[ir.Value]], values: NDArray[Any]
    ) -> NDArray[np.intp]:
        """Note the likes of the values at these ports of all nodes, and return each one's node."""
        kinds, own = self.plan.kinds, list(map(ports, self.plan.samples))
        widths = np.array(list(map(len, own)), np.intp)
        shifts = len(self.likes) + np.cumsum(widths)[kinds] - np.cumsum(widths[kinds])
        nodes = np.repeat(np.arange(len(kinds)), widths[kinds])
        self.like_of[values] = np.arange(len(values)) + shifts[nodes]
        self.likes += (value for each in own for value in each)
        return nodes

    def _by_value(self, fact: Callable[[ir.Value], object], dtype: type) -> NDArray[Any]:
        """An input or initializer that no node reads has no like, and gets zero."""
        facts: NDArray[Any] = np.array([*map(fact, self.likes), 0], dtype)
        return np.take(facts, self.like_of)

    def _by_node(self, fact: Callable[[ir.Node, str], float]) -> NDArray[np.float64]:
        """Return a fact of each placed node on its engine, in run order."""
        plan, engine_of = self.plan, self.plan.placement.engine_of
        facts = [fact(node, engine_of[node]) if node in engine_of else 0 for node in plan.samples]
        return np.array(facts, float)[plan.kinds[plan.nodes]]

    def partition_seconds(self) -> NDArray[np.float64]:
        seconds = np.array(list(map(self.estimator.launch, self.engines)), float)[self.engine_of]
        np.add.at(seconds, self.ranks, self._by_node(self.estimator.compute))
        return seconds

    def engine_rows(self, seconds: NDArray[np.float64]) -> list[dict[str, Any]]:
        placement, of_node = self.plan.placement, self.engine_of[self.ranks]

        def by_engine(fact: Callable[[ir.Node, str], float]) -> dict[str, float]:
            totals = np.bincount(of_node, self._by_node(fact), len(self.engines))
            return dict(zip(self.engines, totals.tolist(), strict=True))

        flops = by_engine(lambda node, _: placement.candidates.work(node).flops)
        traffic = by_engine(lambda node, _: placement.candidates.work(node).bytes)
        rows = []
        for number, target in enumerate(placement.targets.values()):
            own = self.engine_of == number
            needs = np.unique(self.needs[own[self.needers]])
            weights = int(self.bytes[needs[self.is_constant[needs]]].sum())
            nodes, parts, time = int(self.sizes[own].sum()), int(own.sum()), _total(seconds[own])
            rows.append(
                engine_row(target, nodes, parts, flops, traffic[target.name], weights, time)
            )
        return rows

    def transfers(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Return the keys and values of `BoundPlan.transfers`."""
        needs, caller = self.needs[self.is_data], len(self.engines)
        values = np.concatenate([self.outputs, needs])
        values = values[np.sort(np.unique(values, return_index=True)[1])]
        ends = np.zeros((caller + 1, len(self.source)), bool)
        ends[caller, self.outputs] = True
        ends[self.engine_of[self.needers[self.is_data]], needs] = True
        ends[np.append(self.engine_of, caller)[self.source[values]], values] = True
        values = values[(ends[:, values].sum(0) > 1) & ~self.is_constant[values]]
        seconds = np.zeros(len(values))
        for engine in sorted(self.engines):
            moves = ends[self.engines.index(engine), values]
            likes, like_of = np.unique(self.like_of[values[moves]], return_inverse=True)
            each = [self.estimator.transfer(self.likes[like], engine) for like in likes]
            seconds[moves] += np.array(each, float)[like_of]
        return values, seconds

    def boundaries(self, moved: NDArray[Any], seconds: NDArray[np.float64]) -> list[dict[str, Any]]:
        def side(rank: int) -> dict[str, Any]:
            return {"engine": self.engines[self.engine_of[rank]], "partition": int(rank)}

        order = np.lexsort((-self.bytes[moved], -seconds))
        crosses = (self.source[moved] >= 0) & np.isin(moved, self.needs)
        rows = []
        for at in order[crosses[order]][:BOUNDARIES_SHOWN]:
            value = int(moved[at])
            source, readers = self.source[value], self.needers[self.needs == value]
            elsewhere = readers[self.engine_of[readers] != self.engine_of[source]]
            name, like = self.plan.table.value_name(value), self.likes[self.like_of[value]]
            to = list(map(side, elsewhere if elsewhere.size else readers))
            rows.append(value_row(name, like, float(seconds[at]), side(source), to))
        return rows
