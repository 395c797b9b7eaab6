"""Cutting each placed graph into partitions with a strategy, and checking what that returns."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passmgr import graphs
from passmgr.compiler.plan.bound_plan import BoundPlan
from passmgr.compiler.plan.colors import Color, colors_of, joined_groups
from passmgr.compiler.plan.layer_cut import Part, Recut
from passmgr.compiler.plan.placement import Placement, Unbuildable
from passmgr.compiler.plan.strategies import fewest
from passmgr.errors import PipelineError, PlacementError, PluginError, listing
from passmgr.graphs import most_runs
from passmgr.ir.analysis.work import result_bytes
from passmgr.options import Options
from passmgr.plugins import STRATEGIES
from passmgr.protocols.plan import Partition, Plan
from passmgr.protocols.strategies import PartitionProblem

# Each engine has its own cap and the core takes one, so a node weighs its share of this.
_FULL = 2**52
_NO_CAP_FROM = 2**26
MOST_COLORS_COUNTED = 64
"""Past this, a lower bound does not search for each colour's own path."""


def strategy_of(options: Options) -> Callable[[PartitionProblem], object]:
    """Return the strategy that the options name, whose failures are then its plugin's."""
    strategy = STRATEGIES.load(options.strategy)

    def solve(problem: PartitionProblem) -> object:
        with STRATEGIES.calling(options.strategy):
            return strategy(problem)

    return solve


def cut(placement: Placement, mode: str) -> BoundPlan:
    """Cut every graph with the strategy that the options name."""
    options = placement.candidates.options
    name, solve = options.strategy, strategy_of(options)
    try:
        return _cut(placement, mode, lambda problem, first: solve(problem), Recut.for_reuse)
    except graphs.GraphError as error:
        message = f"The partition strategy {name!r} returned an invalid cut. {error}"
        raise PluginError(f"{message} Choose another.") from error


def regroup(before: BoundPlan, plan: Plan) -> BoundPlan:
    """Check and adopt a plan in which a pass has grouped the placed nodes in another way."""
    ranks = {number: rank for rank, part in enumerate(plan.partitions) for number in part.nodes}
    places = [
        sorted((n, p.engine) for p in x.partitions for n in p.nodes) for x in (plan, before.plan)
    ]
    if places[0] != places[1]:
        raise PipelineError(
            "A pass published a Plan that drops, repeats or moves a node. It may only group the "
            "nodes in another way: to move one, pin it before `place`."
        )

    def solve(problem: PartitionProblem, first: int) -> object:
        own = [ranks[first + number] for number in range(problem.dag.num_nodes)]
        return np.unique(own, return_inverse=True)[1]

    try:
        return _cut(before.placement, before.mode, solve, Recut.in_layers_order)
    except graphs.InvalidPartitionError as error:
        raise PipelineError(f"A pass published a Plan that is not valid. {error}") from error


def _cut(
    placement: Placement,
    mode: str,
    solve: Callable[[PartitionProblem, int], Any],
    revise: Callable[[Recut, list[Part]], list[Part]],
) -> BoundPlan:
    """Have `solve` label each graph's nodes. It also gets the plan's number for the first."""

    def divide(problem: PartitionProblem, colors: Sequence[Color]) -> list[Part]:
        return _members(problem, solve(problem, len(nodes)), colors)

    nodes: list[ir.Node] = []
    partitions: list[Partition] = []
    lower_bound = 0
    for graph in placement.graphs:
        colors, first = colors_of(placement, graph, mode), len(nodes)
        pose = functools.partial(problem_of, placement, graph)
        problem = pose(colors)
        try:
            result = solve(problem, first)
            known = result if isinstance(result, graphs.Partitioning) else fewest(problem)
        except graphs.LimitError as error:
            raise conflict(placement, graph, colors, error) from None
        parts = _members(problem, result, colors)
        lower_bound += _bound(problem.dag, colors, known.lower_bound, len(parts))
        revised = revise(Recut(placement, graph, colors, pose, divide), parts)
        if revised is not parts:
            ranks = {node: rank for rank, part in enumerate(revised) for node in part.nodes}
            _check(problem, [ranks[node] for node in range(len(colors))])
        partitions += [
            Partition(tuple(first + n for n in group), *colors[group[0]]._replace(block=block))
            for group, block in revised
        ]
        nodes += placement.candidates.dags[graph].nodes
    refused = placement.refusals
    refusals = {number: dict(refused[n]) for number, n in enumerate(nodes) if refused.get(n)}
    names = tuple(node.name or "" for node in nodes)
    return BoundPlan(Plan(names, tuple(partitions), lower_bound, refusals), nodes, placement, mode)


def problem_of(placement: Placement, graph: ir.Graph, colors: Sequence[Color]) -> PartitionProblem:
    """Return one placed graph as numbers."""
    candidates = placement.candidates
    numbered = candidates.dags[graph]
    priority = {name: number for number, name in enumerate(candidates.targets)}
    distinct = sorted(dict.fromkeys(colors), key=lambda c: (c.stage, priority[c.engine]))
    number_of = {color: number for number, color in enumerate(distinct)}
    shares = {name: _share(candidates.most_nodes(name)) for name in candidates.targets}
    has_cap, groups = any(shares.values()), None
    if together := joined_groups(placement, graph):
        group_of = {node: number for number, group in enumerate(together) for node in group}
        groups = tuple(group_of.get(node, -1) for node in numbered.nodes)
    return PartitionProblem(
        numbered.dag,
        tuple(map(number_of.__getitem__, colors)),
        tuple(0 if c.opened else shares[c.engine] for c in colors) if has_cap else None,
        _FULL if has_cap else None,
        groups,
        lambda: [result_bytes(node) for node in numbered.nodes],
        candidates.options.topological_order,
    )


def _check(problem: PartitionProblem, labels: Any) -> None:
    limits = problem.weights, problem.max_weight, problem.groups
    graphs.check_partition(problem.dag, problem.colors, labels, *limits)


def in_run_order(problem: PartitionProblem, answer: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Check a cut. Return the nodes, partition by partition in run order, and where each ends."""
    labels = answer.labels if isinstance(answer, graphs.Partitioning) else answer
    _check(problem, labels)
    labels, order = np.asarray(labels, np.intp), problem.dag.topological_order(problem.order)
    return order[np.argsort(labels[order], kind="stable")], np.cumsum(np.bincount(labels))


def _members(problem: PartitionProblem, answer: Any, colors: Sequence[Color]) -> list[Part]:
    """Check a cut, and return each partition's nodes in run order. An opened node stands alone."""
    order, ends = (numbers.tolist() for numbers in in_run_order(problem, answer))
    members = [order[start:end] for start, end in itertools.pairwise([0, *ends])]
    members.sort(key=lambda group: colors[group[0]].stage)  # no edge leads to an earlier stage
    apart = ([[n] for n in group] if colors[group[0]].opened else [group] for group in members)
    return [Part(group) for groups in apart for group in groups]


def _bound(dag: graphs.Dag, colors: Sequence[Color], from_core: int, count: int) -> int:
    """Return the lower bound. The core joins opened control nodes, so its own may be too low."""
    plain = dict.fromkeys(color for color in colors if not color.opened)
    opened = sum(color.opened for color in colors)
    bound = max(from_core, opened + len(plain))
    if bound >= count or not opened:
        return bound
    number_of = {color: number for number, color in enumerate(plain)}
    numbers = [len(plain) + n if c.opened else number_of[c] for n, c in enumerate(colors)]

    def runs(only: int | None = None) -> int:
        path = (numbers[node] for node in most_runs(dag, numbers, only))
        return sum(only in (None, number) for number, _ in itertools.groupby(path))

    each = sum(map(runs, range(len(plain)))) if len(plain) <= MOST_COLORS_COUNTED else 0
    return max(bound, runs(), each + opened)


def _share(most: int | None) -> int:
    return 0 if most is None or most >= _NO_CAP_FROM else _FULL // most


_PATH_SHOWN = 12
_MOST_QUERIES_PER_PATTERN = 4096


def conflict(
    placement: Placement, graph: ir.Graph, colors: Sequence[Color], error: graphs.LimitError
) -> PlacementError:
    """Explain the core's refusal. An engine's pattern can be given up; any other group cannot."""
    numbered = placement.candidates.dags[graph]
    nodes = [numbered.nodes[number] for number in error.nodes]
    if error.weight is None:
        cause = _path_cause([numbered.nodes[number] for number in error.path[:_PATH_SHOWN]])
    else:
        cause = _cap_cause(placement, placement.engine_of[nodes[0]])
    # Quantised groups make no cycle among themselves, so a pattern on the path is to blame.
    for blamed in (set(nodes), {numbered.nodes[number] for number in error.path}):
        for group in placement.groups[graph]:
            if group.engine and not blamed.isdisjoint(group.nodes):
                others = _plainly_unbuildable(placement, graph, colors)
                return Unbuildable(others | dict.fromkeys(group.nodes, cause))
    names = listing(node.name or "" for node in nodes)
    is_whole = graph in placement.candidates.whole
    way_out = "let the graph be cut" if is_whole else "set keep_qdq_together=false"
    return PlacementError(
        f"The {len(nodes):,} nodes {names} must stay together, but {cause}. "
        f"Raise the limit, or {way_out}."
    )


def _plainly_unbuildable(
    placement: Placement, graph: ir.Graph, colors: Sequence[Color]
) -> dict[ir.Node, str]:
    """The core names one pattern at a time, and a model repeats its patterns in every layer."""
    numbered = placement.candidates.dags[graph]
    index = numbered.index
    causes: dict[ir.Node, str] = {}
    queries: list[tuple[int, int, ir.Node, Sequence[ir.Node]]] = []
    for group in placement.groups[graph]:
        if not group.engine:
            continue
        engine, color = placement.engine_of[group.nodes[0]], colors[index[group.nodes[0]]]
        if len(group.nodes) > (placement.candidates.most_nodes(engine) or len(group.nodes)):
            causes |= dict.fromkeys(group.nodes, _cap_cause(placement, engine))
            continue
        exits = [
            (node, index[use.node])
            for node in group.nodes
            for value in node.outputs
            for use in value.uses()
            if use.node in index and colors[index[use.node]] != color
        ]
        if len(exits) * len(group.nodes) <= _MOST_QUERIES_PER_PATTERN:
            queries += [(out, index[n], at, group.nodes) for at, out in exits for n in group.nodes]
    returns = numbered.dag.reaches([q[0] for q in queries], [q[1] for q in queries])
    for (out, back, start, members), does_return in zip(queries, returns.tolist(), strict=True):
        if does_return and start not in causes:
            path = (numbered.dag.path(out, back) or [])[: _PATH_SHOWN - 1]
            cause = _path_cause([start, *(numbered.nodes[number] for number in path)])
            causes |= dict.fromkeys(members, cause)
    return causes


def _path_cause(path: Sequence[ir.Node]) -> str:
    names = " -> ".join(node.name or "" for node in path)
    return f"the path {names} between them passes a node that cannot join them"


def _cap_cause(placement: Placement, engine: str) -> str:
    return f"a partition of {engine} may have only {placement.candidates.most_nodes(engine)}"
