"""Finding a place among named phases for passes that ask to run before or after others."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import cast

import networkx as nx

from passmgr.errors import PassmgrWarning, PipelineError, suggest
from passmgr.options.fields import fields_of
from passmgr.pipeline.failures import describe_pass
from passmgr.pipeline.steps import Step, passes_of
from passmgr.pipeline.text import format_steps
from passmgr.plugins import PASSES
from passmgr.protocols.passes import Pass

Edge = tuple[int, int]


def arrange(phases: Mapping[str, Sequence[Step]], added: Sequence[Step]) -> dict[str, list[Step]]:
    """Return the phases, with each added pass as late in its own as its wishes allow.

    A wish about a pass that runs several times holds for all its runs if it can, else for those
    in the asker's phase, and else for one. A wish about a pass in a group means the whole group.
    Added steps keep their order where they can, and a group has the wishes of its first pass.
    A pass that declares no phase gets the nearest to the default that its wishes allow.

    Raises:
        PipelineError: The wishes contradict each other. The message gives the cycle.
    """
    order = _Order(phases)
    askers = {order.add(step): next(passes_of([step])) for step in added}
    tighter: list[list[Edge]] = []
    wanted = {number: _declared_phase(pass_) or Pass.phase for number, pass_ in askers.items()}
    for number, pass_ in askers.items():
        if _declared_phase(pass_) is not None:
            _check_phase(pass_, wanted[number], phases)
            why = f"{pass_.name!r} asks for the phase {wanted[number]!r}"
            order.require(order.within(number, wanted[number]), why)
        for side in ("before", "after"):
            for other in _wishes(pass_, side):
                runs = order.runs_of(other)
                if not runs:
                    _check_installed(other, pass_)
                    continue
                edges = {n: (number, n) if side == "before" else (n, number) for n in runs}
                easiest = runs[-1] if side == "before" else runs[0]
                order.require([edges[easiest]], f"{pass_.name!r} asks to run {side} {other!r}")
                nearby = [edges[n] for n in runs if order.phase_of.get(n) == wanted[number]]
                tighter += [list(edges.values()), nearby]
    order.check()
    for wish in tighter:
        order.prefer(wish)
    names = list(phases)
    for number in askers:
        nearest = sorted(
            names, key=lambda name: abs(names.index(name) - names.index(wanted[number]))
        )
        order.phase_of[number] = next(s for s in nearest if order.prefer(order.within(number, s)))
    return order.by_phase()


class _Order:
    """Steps and the ends of phases, numbered, with an edge from what must come first."""

    def __init__(self, phases: Mapping[str, Sequence[Step]]) -> None:
        self.phase_of: dict[int, str] = {}
        self._graph: nx.DiGraph[int] = nx.DiGraph()
        self._labels: list[str] = []
        self._steps: dict[int, Step] = {}
        self._bounds: dict[str, Edge] = {}
        for phase, steps in phases.items():
            start = self._mark(f"the start of the phase {phase!r}")
            self.phase_of |= {self.add(step): phase for step in steps}
            self._bounds[phase] = start, self._mark(f"the end of the phase {phase!r}")
        self.require(pairwise(range(len(self._labels))), "")

    def _mark(self, label: str) -> int:
        self._graph.add_node(len(self._labels))
        self._labels.append(label)
        return len(self._labels) - 1

    def add(self, step: Step) -> int:
        number = self._mark(repr(format_steps([step])))
        self._steps[number] = step
        return number

    def runs_of(self, name: str) -> list[int]:
        steps = self._steps.items()
        return [n for n, step in steps if any(pass_.name == name for pass_ in passes_of([step]))]

    def within(self, number: int, phase: str) -> list[Edge]:
        start, end = self._bounds[phase]
        return [(start, number), (number, end)]

    def require(self, edges: Iterable[Edge], why: str) -> None:
        self._graph.add_edges_from(edges, why=why)

    def prefer(self, edges: Sequence[Edge]) -> bool:
        """Add the edges unless they would make a cycle, and return whether they were added."""
        new = [edge for edge in edges if not self._graph.has_edge(*edge)]
        self._graph.add_edges_from(new)
        if nx.is_directed_acyclic_graph(self._graph):
            return True
        self._graph.remove_edges_from(new)
        return False

    def check(self) -> None:
        if nx.is_directed_acyclic_graph(self._graph):
            return
        start, end = max(edge[:2] for edge in nx.find_cycle(self._graph))
        cycle = [start, *nx.shortest_path(self._graph, end, start)]
        whys = [self._graph.edges[edge]["why"] for edge in pairwise(cycle)]
        # Within a stretch of the fixed order, only its two ends matter.
        shown = [self._labels[n] for i, n in enumerate(cycle) if not i or any(whys[i - 1 : i + 1])]
        reasons = "; ".join(dict.fromkeys(why for why in whys if why))
        raise PipelineError(
            "The passes cannot be ordered, since each of these must come before the next: "
            f"{' -> '.join(shown)}. {reasons}. Disable one of them, or write the order with -p."
        )

    def by_phase(self) -> dict[str, list[Step]]:
        # Sorting from the end, with the added passes first, puts each as late as it may go.
        backwards = nx.lexicographical_topological_sort(self._graph.reverse(), key=lambda n: -n)
        phases: dict[str, list[Step]] = {phase: [] for phase in self._bounds}
        for number in reversed(list(backwards)):
            if number in self._steps:
                phases[self.phase_of[number]].append(self._steps[number])
        return phases


def _wishes(pass_: Pass, side: str) -> Sequence[str]:
    names = getattr(pass_, side)
    return [names] if isinstance(names, str) else list(names)


def _declared_phase(pass_: Pass) -> str | None:
    """Return the phase that the pass asks for, under either name. An option is no such wish."""
    is_option = "phase" in fields_of(type(pass_))
    for holder in (pass_, *(kind for kind in type(pass_).__mro__ if kind is not Pass)):
        for name in ("stage",) if is_option else ("stage", "phase"):
            if name in getattr(holder, "__dict__", ()):
                return cast(str, getattr(pass_, name))
    return None


def _check_phase(pass_: Pass, phase: str, phases: Mapping[str, object]) -> None:
    if phase not in phases:
        raise PipelineError(
            f"{describe_pass(pass_)} asks for the phase {phase!r}, and the phases are "
            f"{', '.join(phases)}.{suggest(str(phase), phases)}"
        )


def _check_installed(name: str, asker: Pass) -> None:
    """A wish about a pass that does not run holds by itself, but the name may be a slip."""
    if not PASSES.distributions(name):
        message = f"{describe_pass(asker)} orders itself against {name!r}, which is not installed."
        warnings.warn(message + suggest(name, PASSES.names()), PassmgrWarning, stacklevel=1)
