"""Choosing an engine for each node."""

import warnings
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

import onnx_ir as ir

from passmgr.compiler.plan.candidates import Candidates
from passmgr.compiler.plan.device_stages import stages_of, warn_of_missing_devices
from passmgr.compiler.plan.estimate import Estimator
from passmgr.compiler.plan.labels import UNMARKED, marks_of
from passmgr.compiler.plan.layers import Layers, find_layers, is_capped
from passmgr.compiler.plan.policy import Policy
from passmgr.compiler.plan.priority import (
    Assignment,
    Group,
    Refusals,
    Refused,
    assign,
    joined,
    refusal,
)
from passmgr.errors import PassmgrWarning, PlacementError, listing
from passmgr.ir import keys
from passmgr.ir.control import is_after
from passmgr.ir.editing import is_watched
from passmgr.ir.refusal import Refusal
from passmgr.ir.structure import bodies
from passmgr.protocols.target import DEFAULT_HOST, Target


class Unbuildable(PlacementError):
    """Some of the engines' patterns cannot be one partition. `reasons` holds their nodes."""

    def __init__(self, causes: Mapping[ir.Node, str]) -> None:
        self.reasons = {
            node: Refusal(f"its pattern's nodes must stay together, but {cause}")
            for node, cause in causes.items()
        }
        super().__init__(next(iter(self.reasons.values())))


@dataclass(frozen=True, eq=False)
class Placement:
    """Each node's engine, and why those of higher priority did not get it.

    Attributes:
        opened: The control nodes whose bodies have partitions of their own.
        leaders: For a control edge, the node that waits on it, and so shares its partition.
        stage_of: Each node's pipeline stage. It is empty where there is only one.
        layers: For the graphs that repeat some, where an option or a cap has a use for them.
        policy: What moved nodes from their place by priority, if anything.
    """

    candidates: Candidates
    engine_of: Mapping[ir.Node, str]
    refusals: Mapping[ir.Node, Refusals]
    groups: Mapping[ir.Graph, Sequence[Group]]
    opened: Set[ir.Node]
    leaders: Mapping[ir.Node, ir.Node]
    stage_of: Mapping[ir.Node, int]
    layers: Mapping[ir.Graph, Layers]
    refused: Refused
    policy: Policy | None

    @property
    def targets(self) -> Mapping[str, Target]:
        """The targets by name, in order of priority."""
        return self.candidates.targets

    @property
    def is_by_time(self) -> bool:
        """Whether it was made to minimise the estimated time."""
        return self.policy is not None and self.policy.minimises_time

    @property
    def graphs(self) -> list[ir.Graph]:
        """The graphs to cut, each before those that it holds."""
        inside = {body for node in self.opened for body in bodies(node)}
        return [g for g in self.candidates.dags if g in inside or g is self.candidates.model.graph]

    @property
    def fallbacks(self) -> list[tuple[str, str, list[ir.Node]]]:
        """Each engine and reason with the nodes that it did not get, the most nodes first."""
        groups = [(*key, nodes) for key, nodes in self.refused_nodes.items()]
        return sorted(groups, key=lambda group: -len(group[2]))

    @property
    def refused_nodes(self) -> Mapping[tuple[str, str], list[ir.Node]]:
        """Likewise, in the order of their first nodes."""
        groups: dict[tuple[str, str], list[ir.Node]] = {}
        # In a dump, a node that is where GE put it did not fall back.
        real = {name for name, target in self.targets.items() if not target.stands_in}
        for node, refusals in self.refusals.items():
            for refused in refusals:
                if refused[0] in real:
                    groups.setdefault(refused, []).append(node)
        return groups

    def without(
        self, reasons: Mapping[ir.Node, Refusal], candidates: Candidates | None = None
    ) -> "Placement":
        """Place again, with each of these nodes refused by the engine that has it now.

        Args:
            candidates: For the model as it is now, if it has been rewritten.
        """
        refused = dict(self.refused)
        for node, reason in reasons.items():
            refused[node] = {**refused.get(node, {}), self.engine_of[node]: reason}
        if candidates is None:
            return place(self.candidates, refused, self.policy)
        candidates.rewritten |= self.candidates.rewritten
        return place(candidates, refused, self.policy and Policy(self.policy.name, candidates))


def place_as_asked(candidates: Candidates) -> Placement:
    """Place with the policy that the option `placement` names."""
    options = candidates.options
    policy = Policy(options.placement, candidates)
    silent = [n for n, t in candidates.targets.items() if t.costs is None and not t.is_host]
    if options.placement == "priority" and options.cost_profiles and options.pipeline_stages == 1:
        message = "cost_profiles moves no node unless placement is 'cost'."
        warnings.warn(message, PassmgrWarning, stacklevel=2)
    if policy.minimises_time and silent and not options.cost_profiles:
        warnings.warn(
            f"Placing by cost takes {listing(silent)} to be as fast as the CPU, for lack of costs. "
            "Give the engine `costs`, or set cost_profiles.",
            PassmgrWarning,
            stacklevel=2,
        )
    placement = place(candidates, policy=policy)
    warn_of_missing_devices(candidates, placement.engine_of)
    if options.split_layers and placement.layers.keys().isdisjoint(placement.graphs):
        message = "split_layers cuts nothing: the model has no layers that repeat."
        warnings.warn(message, PassmgrWarning, stacklevel=2)
    return placement


def place(
    candidates: Candidates, refused: Refused | None = None, policy: Policy | None = None
) -> Placement:
    """Place by priority, and then let the policy move nodes.

    Raises:
        PlacementError: Some nodes have no engine. All of them are listed.
    """
    refused, made = refused or {}, Assignment()
    for graph in candidates.dags:
        assign(candidates, graph, refused, made)
    homeless = {node: why for node, why in made.refusals.items() if node not in made.engine_of}
    if homeless:
        raise _no_engine(homeless, candidates)
    opened: set[ir.Node] = set()
    leaders: dict[ir.Node, ir.Node] = {}
    layers: dict[ir.Graph, Layers] = {}
    options, main = candidates.options, candidates.model.graph
    for graph in reversed(candidates.dags):
        nodes = candidates.dags[graph].nodes
        if policy is not None:
            policy.apply(graph, refused, made)
        bound = {node for group in made.groups[graph] for node in group.nodes}
        for node in [node for node in nodes if node in candidates.openable]:
            is_split = options.split_layers and not layers.keys().isdisjoint(bodies(node))
            if is_split or not _close(candidates, node, node in bound, refused, opened, made):
                opened.add(node)
        if not bound.isdisjoint(n for n in nodes if n in opened):
            made.groups[graph] = _without_opened(made.groups[graph], opened)
        for node in reversed([node for node in nodes if node not in made.engine_of]):
            _follow_reader(candidates, node, opened, leaders, made)
        if graph not in candidates.whole and (
            options.split_layers
            or (options.pipeline_stages > 1 and graph is main)
            or is_capped(candidates, graph, made.engine_of)
        ):
            groups = joined(made.groups[graph])
            if repeated := find_layers(candidates, graph, made.engine_of, groups):
                layers[graph] = repeated
    stage_of = {}
    if options.pipeline_stages > 1:
        groups = joined(made.groups[main])
        estimator = policy.estimator if policy else Estimator(candidates)
        stage_of = stages_of(candidates, made.engine_of, groups, layers.get(main), estimator)
    found = made.engine_of, made.refusals, made.groups, opened, leaders, stage_of, layers
    return Placement(candidates, *found, refused, policy)


def _without_opened(groups: Sequence[Group], opened: Set[ir.Node]) -> list[Group]:
    """The executor runs an opened node, which therefore shares no partition with its pattern."""
    rest = (replace(g, nodes=[node for node in g.nodes if node not in opened]) for g in groups)
    return [group for group in rest if group.nodes]


def _close(
    candidates: Candidates,
    node: ir.Node,
    is_bound: bool,
    refused: Refused,
    opened: Set[ir.Node],
    made: Assignment,
) -> bool:
    """Give a control node whole to the engine that has all its bodies, if nothing parts them."""
    inner = [member for body in bodies(node) for member in candidates.dags[body].nodes]
    engines = {made.engine_of[member] for member in inner} or {made.engine_of[node]}
    engine = min(engines)
    target = candidates.targets[engine]
    is_cut_inside = (
        target.opens_control_flow
        or target.separates_shapes
        or candidates.most_nodes(engine) is not None
        or (target.sub_engines and candidates.options.partition_mode != "composite")
        or any(map(keys.NO_MERGE.get, bodies(node)))
    )
    if (
        node.domain
        or len(engines) > 1
        or is_cut_inside
        or refusal(candidates, refused, node, engine)
    ):
        return False
    if is_bound and made.engine_of[node] != engine:
        return False
    for member in inner:
        watched = any(map(is_watched, member.outputs))
        if watched or member in opened or marks_of(member) not in (UNMARKED, marks_of(node)):
            return False
    if made.engine_of[node] != engine:
        own = dict(made.refusals.get(node, ()))
        inside = dict(next((made.refusals[n] for n in inner if n in made.refusals), ()))
        earlier = list(candidates.targets)[: list(candidates.targets).index(engine)]
        made.refusals[node] = tuple(
            (name, own.get(name) or inside[name].within(f"in the body of {node.op_type}, "))
            for name in earlier
            if name in own or name in inside
        )
        made.engine_of[node] = engine
    for member in inner:
        made.refusals.pop(member, None)
    return True


def _follow_reader(
    candidates: Candidates,
    edge: ir.Node,
    opened: Set[ir.Node],
    leaders: dict[ir.Node, ir.Node],
    made: Assignment,
) -> None:
    """Place a control edge, which computes nothing, with the node that waits on it.

    If none does in its graph, as with an output, it goes with one that it waits for.
    """
    graph = edge.graph or candidates.model.graph
    index = candidates.dags[graph].index
    readers = sorted((r for r in edge.outputs[0].consumers() if r in index), key=index.__getitem__)
    if not readers and graph in candidates.whole:
        readers = [node for node in index if not is_after(node)]
    if not readers:
        makers = (value.producer() for value in edge.inputs if value is not None)
        readers = [node for node in makers if node and node in index and not is_after(node)]
    engine = made.engine_of[readers[0]] if readers else None
    is_plain = all(
        value.type is None
        or (isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.STRING)
        for value in edge.inputs
        if value is not None
    )
    has_host = candidates.host in candidates.targets
    if engine is not None and (is_plain or graph in candidates.whole or not has_host):
        made.engine_of[edge] = engine
        if readers[0] not in opened:
            leaders[edge] = leaders.get(readers[0], readers[0])
    else:
        made.engine_of[edge] = candidates.host if has_host else next(iter(candidates.targets))


def _no_engine(homeless: Mapping[ir.Node, Refusals], candidates: Candidates) -> PlacementError:
    engines = candidates.targets
    groups: dict[Refusals, list[str]] = {}
    for node, refused in homeless.items():
        groups.setdefault(refused, []).append(node.name or "")
    lines = [f"No engine takes {len(homeless):,} node{'s' * (len(homeless) > 1)}:"]
    for refused, names in groups.items():
        lines.append(f"  {listing(names, len(names))}")
        lines += [f"    {engines[e].title}: {reason}" for e, reason in refused]
    hint = "Add an engine that takes them" + (
        "" if DEFAULT_HOST in engines else f" (--engine {DEFAULT_HOST})"
    )
    if any(map(candidates.is_constrained, homeless)):
        hint += ", change where they are pinned or forced"
    return PlacementError("\n".join([*lines, f"{hint}, or export the model without them."]))
