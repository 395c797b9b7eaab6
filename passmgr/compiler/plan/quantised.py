"""Finding each operator that belongs with its DequantizeLinear and QuantizeLinear nodes."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from passmgr.compiler.plan.labels import Marks, marks_of
from passmgr.graphs import ClusterGraph, CycleError, Dag
from passmgr.ir.analysis.dag import NodeDag
from passmgr.ir.control import is_after
from passmgr.ir.structure import bodies

DEQUANTISE, _QUANTISE = "DequantizeLinear", "QuantizeLinear"
_OUTSIDE = -1
"""Stands for a reader in another graph."""

HomeOf = Callable[[Sequence[ir.Node]], int]


def quantised_groups(numbered: NodeDag, home_of: HomeOf, most: int | None) -> list[list[ir.Node]]:
    """Return `numbered_groups` for a graph of the IR."""
    nodes, index = numbered.nodes, numbered.index

    def sources_of(number: int) -> list[int]:
        makers = (value.producer() for value in nodes[number].inputs if value is not None)
        return [index[node] for node in makers if node is not None and node in index]

    def readers_of(number: int) -> list[list[int]]:
        return [[index.get(r, _OUTSIDE) for r in v.consumers()] for v in nodes[number].outputs]

    groups = numbered_groups(numbered.dag, nodes, sources_of, readers_of, home_of, most)
    return [[nodes[number] for number in group] for group in groups]


def numbered_groups(
    dag: Dag,
    nodes: Sequence[ir.Node],
    sources_of: Callable[[int], Sequence[int]],
    readers_of: Callable[[int], Sequence[Sequence[int]]],
    home_of: HomeOf,
    most: int | None,
) -> list[list[int]]:
    """Return the groups, each with an operator first.

    A DequantizeLinear with several readers joins those that go to the best engine, as far as no
    other node lies on a path between them, their labels agree and the group has room.

    Args:
        nodes: For each number, that node or one of its signature.
        sources_of: The nodes that make a node's inputs.
        readers_of: For each of a node's results, the nodes that read it.
        home_of: The priority of the first engine that takes all the nodes.
        most: The size past which groups that share a DequantizeLinear stay apart.
    """
    dequantisers = (number for number, node in enumerate(nodes) if node.op_type == DEQUANTISE)
    readers = {number: next(iter(readers_of(number)), ()) for number in dequantisers}
    read = {reader for found in readers.values() for reader in found} - {_OUTSIDE}
    operators = sorted(number for number in read if _is_operator(nodes[number]))
    if not operators:
        return []
    clusters = ClusterGraph(dag)
    group_of: dict[int, list[int]] = {}
    marks: dict[int, Marks] = {}

    def join(operator: int, other: int) -> None:
        ours, theirs = (group_of.setdefault(node, [node]) for node in (operator, other))
        first, second = (marks.get(g[0]) or marks_of(nodes[g[0]]) for g in (ours, theirs))
        if ours is theirs or (both := first.joined(second)) is None:
            return
        try:
            clusters.merge(operator, other)
        except CycleError:
            return
        if len(theirs) > len(ours):
            ours, theirs = theirs, ours
        ours += theirs
        group_of.update(dict.fromkeys(theirs, ours))
        marks[ours[0]] = both

    # Those that only this operator touches come first, so that a shared one cannot part them.
    shared: dict[int, list[int]] = {}
    for operator in operators:
        for source in (source for source in sources_of(operator) if source in readers):
            if len(readers[source]) > 1:
                shared.setdefault(operator, []).append(source)
            else:
                join(operator, source)
        for found in readers_of(operator):
            if all(r != _OUTSIDE and nodes[r].op_type == _QUANTISE for r in found):
                for reader in found:
                    join(operator, reader)
    homes = {
        operator: home_of([nodes[n] for n in (*group_of.get(operator, [operator]), *sources)])
        for operator, sources in shared.items()
    }
    taken_to: dict[int, int] = {}
    for operator in sorted(shared, key=homes.__getitem__):
        for source in shared[operator]:
            size = sum(len(group_of.get(node, [node])) for node in (operator, source))
            if taken_to.setdefault(source, homes[operator]) == homes[operator] and (
                most is None or size <= most
            ):
                join(operator, source)
    groups = {id(group): group for group in group_of.values() if len(group) > 1}
    return list(groups.values())


def _is_operator(node: ir.Node) -> bool:
    return node.op_type not in (DEQUANTISE, _QUANTISE) and not is_after(node) and not bodies(node)
