"""Estimated times, from the engines' costs and from measured profiles."""

import math
import warnings
from collections.abc import Iterable

import onnx_ir as ir

from passmgr.compiler.plan.candidates import Candidates
from passmgr.errors import EngineError, PassmgrWarning
from passmgr.ir.analysis.work import value_bytes
from passmgr.ir.structure import all_nodes, bodies, inner_nodes, is_constant_node
from passmgr.protocols.costs import Costs
from passmgr.runtime.artifact.cost_profile import read_profile


class Estimator:
    """Seconds for nodes, launches and transfers. A loop counts as one trip."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self.costs = {name: target.costs or Costs() for name, target in candidates.targets.items()}
        self._measured: dict[tuple[ir.Node, str], float] = {}
        self._scales: dict[str, float] = {}
        self._calibrate()

    def compute(self, node: ir.Node, engine: str) -> float:
        """Return the seconds of one node. Bodies count only where they are never cut."""
        measured = self._measured.get((node, engine)) if self._measured else None
        if measured is not None:
            return measured
        return self._modelled(node, engine) * self._scales.get(engine, 1.0)

    def launch(self, engine: str) -> float:
        """Return what one partition takes besides its nodes."""
        return self.costs[engine].launch_seconds

    def transfer(self, value: ir.Value, engine: str) -> float:
        """Return the seconds to move the value between the host and the engine."""
        return self.costs[engine].transfer(value_bytes(value))

    def partition(self, nodes: Iterable[ir.Node], engine: str) -> float:
        """Return the seconds of one launch of these nodes, with all that their bodies hold."""
        pending, seconds = list(nodes), self.launch(engine)
        for node in pending:
            seconds += self.compute(node, engine)
            if node in self._candidates.openable:
                pending += [n for body in bodies(node) for n in self._candidates.dags[body].nodes]
        return seconds

    def _modelled(self, node: ir.Node, engine: str) -> float:
        candidates, costs = self._candidates, self.costs[engine]
        if node in candidates.openable:
            return 0.0
        if (node, engine) in candidates.offers:
            return candidates.offers[node, engine]
        inner = [n for n in inner_nodes(node) if not is_constant_node(n)] if bodies(node) else []
        has_parts = bool(candidates.targets[engine].sub_engines)
        seconds = sum(
            costs.compute(
                n, candidates.work(n), candidates.sub_engine(n, engine) if has_parts else None
            )
            for n in inner or [node]
        )
        if not (math.isfinite(seconds) and seconds >= 0):
            raise EngineError(
                f"The engine {engine!r} estimates {seconds} seconds for node {node.name!r}. "
                "A cost must be a finite number from 0."
            )
        return seconds

    def _calibrate(self) -> None:
        """Share each measured time among its nodes, and scale the other estimates alike."""
        paths = self._candidates.options.cost_profiles
        named = {n.name: n for n in all_nodes(self._candidates.model.graph)} if paths else {}
        totals: dict[str, tuple[float, float]] = {}
        for path in paths:
            rows = read_profile(path)
            fitting = [r for r in rows if r.engine in self.costs and named.keys() >= set(r.nodes)]
            if len(fitting) < len(rows):
                warnings.warn(
                    f"{path}: {len(rows) - len(fitting):,} of {len(rows):,} measured partitions "
                    "have other nodes or engines than this compile, and are not used.",
                    PassmgrWarning,
                    stacklevel=2,
                )
            for row in fitting:
                nodes = [named[name] for name in row.nodes]
                shares = [self._modelled(node, row.engine) for node in nodes]
                whole, seconds = sum(shares), max(row.seconds - self.launch(row.engine), 0.0)
                for node, share in zip(nodes, shares, strict=True):
                    part = share / whole if whole else 1 / len(nodes)
                    self._measured[node, row.engine] = seconds * part
                measured, modelled = totals.get(row.engine, (0.0, 0.0))
                totals[row.engine] = (measured + seconds, modelled + whole)
        self._scales = {engine: a / b for engine, (a, b) in totals.items() if b}
