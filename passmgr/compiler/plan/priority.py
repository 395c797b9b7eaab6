"""Giving each node of one graph to the first engine that may have it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from passmgr.compiler.plan.candidates import Candidates
from passmgr.errors import PassmgrWarning
from passmgr.ir.control import is_after
from passmgr.ir.refusal import Refusal
from passmgr.ir.structure import op_name

Refusals = tuple[tuple[str, Refusal], ...]
"""Engines that did not get a node, each with its reason."""

Refused = Mapping[ir.Node, Mapping[str, Refusal]]
"""What engines turned down after they had said yes: by node, then by engine, the reason."""


@dataclass(frozen=True)
class Group:
    """Nodes that share an engine and a partition. `bond` continues "it is ..."."""

    nodes: Sequence[ir.Node]
    bond: str
    engine: str | None = None
    """The engine whose pattern it is."""


@dataclass
class Assignment:
    """Engines and refusals so far, and the groups that bind in each graph."""

    engine_of: dict[ir.Node, str] = field(default_factory=dict)
    refusals: dict[ir.Node, Refusals] = field(default_factory=dict)
    groups: dict[ir.Graph, list[Group]] = field(default_factory=dict)


def joined(groups: Sequence[Group]) -> list[list[ir.Node]]:
    """Return the nodes of each group, with the groups that overlap joined."""
    group_of: dict[ir.Node, list[ir.Node]] = {}
    for group in groups:
        parts = {id(part): part for part in [group_of.get(node, [node]) for node in group.nodes]}
        union = max(parts.values(), key=len)  # growing the largest keeps a long overlap linear
        rest = [node for part in parts.values() if part is not union for node in part]
        union += rest
        group_of.update(dict.fromkeys((union[0], *rest), union))
    return list({id(union): union for union in group_of.values()}.values())


def refusal(candidates: Candidates, refused: Refused, node: ir.Node, engine: str) -> Refusal | None:
    """Return why the engine may not have the node, counting what it has turned down since."""
    late = refused.get(node) if refused else None
    return (late and late.get(engine)) or candidates.refusal(node, engine)


def assign(candidates: Candidates, graph: ir.Graph, refused: Refused, into: Assignment) -> None:
    """Place the graph's nodes, but for control edges. One that no engine takes is left out."""
    waiting = [node for node in candidates.dags[graph].nodes if not is_after(node)]
    groups = into.groups[graph] = _standing_groups(candidates, graph, refused, waiting)
    standing = list(groups)
    for engine in candidates.targets:
        if not waiting:
            break
        reasons = {n: why for n in waiting if (why := refusal(candidates, refused, n, engine))}
        patterns = [Group(n, "in one pattern", engine) for n in candidates.patterns(engine, graph)]
        _spread([*standing, *patterns], reasons, into.engine_of)
        into.engine_of.update({node: engine for node in waiting if node not in reasons})
        groups += [group for group in patterns if into.engine_of.get(group.nodes[0]) == engine]
        waiting = [node for node in waiting if node in reasons]
        for node in waiting:
            into.refusals[node] = (*into.refusals.get(node, ()), (engine, reasons[node]))


def _standing_groups(
    candidates: Candidates, graph: ir.Graph, refused: Refused, nodes: Sequence[ir.Node]
) -> list[Group]:
    if graph in candidates.whole:
        return [Group(nodes, "in a graph that is marked not to be cut,")] if nodes else []
    groups, parted = [], []
    for group in candidates.quantised[graph]:
        if any(
            not any(refusal(candidates, refused, n, e) for n in group) for e in candidates.targets
        ):
            groups.append(Group(group, "in one quantised group"))
        elif not any(map(candidates.is_constrained, group)):
            parted.append(group[0])
    if parted and len(candidates.targets) > 1:
        warnings.warn(
            f"No engine takes node {parted[0].name!r} together with its quantising nodes, so they "
            f"are placed one by one ({len(parted):,} in all).",
            PassmgrWarning,
            stacklevel=2,
        )
    return groups


def _spread(
    groups: Sequence[Group], reasons: dict[ir.Node, Refusal], placed: Mapping[ir.Node, str]
) -> None:
    """Refuse the rest of each group of which the engine cannot have one node."""
    groups_of: dict[ir.Node, list[int]] = {}
    for number, group in enumerate(groups):
        for node in group.nodes:
            groups_of.setdefault(node, []).append(number)
    lost = [node for node in groups_of if node in reasons or node in placed]
    broken: set[int] = set()
    for culprit in lost:
        for number in groups_of[culprit]:
            if number not in broken:
                broken.add(number)
                group = groups[number]
                reason = f"it is {group.bond} with {op_name(culprit)}, which the engine did not get"
                rest = [n for n in group.nodes if n not in reasons and n not in placed]
                reasons.update(dict.fromkeys(rest, Refusal(reason)))
                lost += rest
