"""The paths that show why a plan cannot have fewer partitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passmgr.compiler.plan.bound_plan import BoundPlan
from passmgr.compiler.plan.colors import Color, colors_of
from passmgr.compiler.plan.cut import MOST_COLORS_COUNTED
from passmgr.graphs import Dag, most_runs
from passmgr.ir.structure import op_name


def proof(plan: BoundPlan) -> list[dict[str, Any]]:
    """Return, for each graph, paths and the number of partitions that they prove, most first.

    Along a path, each change of kind starts a new partition. The plan's own bound may be higher,
    where it also counts caps and groups, or comes from a search.
    """
    proofs = [_prove(plan, graph) for graph in plan.placement.graphs if plan.of(graph)]
    return sorted(proofs, key=lambda found: -found["at_least"])


def color_text(kind: Color) -> str:
    """Return a partition's engine and marks as text, such as ``ascend-sim/cube, label 'x'``."""
    marks = [
        f"{kind.engine}/{kind.sub_engine}" if kind.sub_engine else kind.engine,
        kind.label and f"label {kind.label!r}",
        kind.stage and f"stage {kind.stage}",
        kind.level and f"stage level {kind.level}",
        kind.dynamic and "dynamic",
        kind.beside and "beside the cube",
        kind.opened and "control flow",
        kind.block and f"block {kind.block}",
    ]
    return ", ".join(mark for mark in marks if mark and isinstance(mark, str))


def _prove(plan: BoundPlan, graph: ir.Graph) -> dict[str, Any]:
    numbered = plan.placement.candidates.dags[graph]
    kinds = colors_of(plan.placement, graph, plan.mode)
    number_of = {kind: number for number, kind in enumerate(dict.fromkeys(kinds))}
    found = prove(
        graph.name,
        numbered.dag,
        list(number_of),
        np.array([number_of[kind] for kind in kinds], np.intp),
        len(plan.of(graph)),
        lambda node: op_name(numbered.nodes[node]),
        lambda nodes: [numbered.nodes[node].name for node in nodes.tolist()],
    )
    return found | {"paths": list(map(list, found["paths"]))}


def prove(
    name: str | None,
    dag: Dag,
    palette: Sequence[Color],
    kinds: NDArray[Any],
    partitions: int,
    op_of: Callable[[int], str],
    names_of: Callable[[NDArray[Any]], Sequence[str | None]],
) -> dict[str, Any]:
    """Return one graph's proof. The steps of its paths are made when they are read.

    Args:
        kinds: Each node's, as a number in `palette`, all of which is used.
    """
    firsts = np.argsort(np.unique(kinds, return_index=True)[1]).tolist()
    plain = [kind for kind in firsts if not palette[kind].opened]
    color_of = np.full(len(palette), -1)
    color_of[plain] = range(len(plain))
    colors = color_of[kinds]
    # A control node shares its partition with no other, so each is a colour to itself.
    opened = np.flatnonzero(colors < 0)
    colors[opened] = len(plain) + np.arange(len(opened))

    def runs(nodes: Sequence[int], only: int | None = None) -> _Path:
        path = np.array(nodes, np.uint32)
        bounds = np.flatnonzero(np.diff(colors[path], prepend=-1, append=-1))
        starts = colors[path[bounds[:-1]]]
        counts = np.ones(len(starts), bool) if only is None else starts == only

        def step(at: int) -> dict[str, Any]:
            run = path[bounds[at] : bounds[at + 1]]
            kind = palette[kinds[run[0]]]
            return {
                "kind": color_text(kind),
                "engine": kind.engine,
                "op": op_of(run[0]),
                "nodes": names_of(run),
                "counts": bool(counts[at]),
            }

        return _Path(len(starts), int(counts.sum()), step)

    numbers = colors.tolist()
    longest = runs(most_runs(dag, numbers))
    proofs = [(len(longest), "one path", [longest])]
    if len(longest) < partitions and len(plain) <= MOST_COLORS_COUNTED:
        each = [runs(most_runs(dag, numbers, only=c), c) for c in range(len(plain))]
        each += [runs([number]) for number in opened.tolist()]
        proofs.append((sum(path.counted for path in each), "each kind", each))
        if len(plain) == 2 and not opened.size:
            both = [runs(most_runs(dag, numbers, first=color)) for color in (0, 1)]
            proofs.append((min(map(len, both)) + 1, "either start", both))
    at_least, argument, paths = max(proofs, key=lambda candidate: candidate[0])
    return {"graph": name, "at_least": at_least, "argument": argument, "paths": paths}


@dataclass(frozen=True)
class _Path:
    """The runs of one kind along a path, of which `counted` count toward the bound."""

    length: int
    counted: int
    step: Callable[[int], dict[str, Any]]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: int) -> dict[str, Any]:
        return self.step(range(self.length)[at])
