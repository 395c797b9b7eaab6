"""A plan together with the model that it numbers: nodes, boundaries and estimates."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import onnx_ir as ir

from passmgr.compiler.plan.estimate import Estimator
from passmgr.compiler.plan.placement import Placement
from passmgr.errors import ModelError
from passmgr.ir.control import strip_control_edges
from passmgr.ir.copying import extract
from passmgr.ir.custom.operator import is_taken_whole
from passmgr.ir.editing import is_watched
from passmgr.ir.functions import inlined
from passmgr.ir.structure import (
    constant,
    inner_nodes,
    is_constant_node,
    op_name,
    reads,
    reads_only_shape,
    results,
)
from passmgr.protocols.plan import Plan


@dataclass(frozen=True, eq=False)
class BoundPartition:
    """A `passmgr.protocols.plan.Partition` with its nodes and boundary values.

    Attributes:
        rank: Its place in the plan. Within one graph, the ranks are the run order.
        graph: The graph that holds its nodes.
        needs: All that it reads from elsewhere, constants too.
        outputs: Its results that its graph, a caller or another partition needs.
        stream_owner: The engine whose streams it uses.
    """

    rank: int
    engine: str
    graph: ir.Graph
    nodes: Sequence[ir.Node]
    needs: Sequence[ir.Value]
    outputs: Sequence[ir.Value]
    stream_owner: str
    sub_engine: str | None = None
    label: str | None = None
    dynamic: bool = False
    beside: bool = False
    stage: int = 0
    level: int = 0
    opened: bool = False
    block: int = 0


class Port(NamedTuple):
    """The other side of a boundary: a node, which of its outputs or inputs, and its partition.

    A value that a body captures is read at the ports after the node's own inputs.
    """

    node: ir.Node
    port: int
    partition: BoundPartition


class BoundPlan:
    """A `Plan`, with the nodes that its numbers stand for and the placement that was cut.

    Attributes:
        partitions: Those of every graph, the main one's first.
        mode: How it was cut: ``composite``, ``atomic`` or ``second``.
    """

    def __init__(
        self, plan: Plan, nodes: Sequence[ir.Node], placement: Placement, mode: str
    ) -> None:
        self.plan, self.placement, self.mode = plan, placement, mode
        self.lower_bound = plan.lower_bound
        members = [[nodes[number] for number in part.nodes] for part in plan.partitions]
        needs = list(map(needs_of, members))
        wanted = {value for values in needs for value in values}
        self.partitions = [
            BoundPartition(
                **dict[str, Any](vars(part), nodes=own),
                rank=rank,
                graph=cast("ir.Graph", own[0].graph),
                needs=needs[rank],
                outputs=_outputs(own, wanted),
                stream_owner=placement.targets[part.engine].attaches_to or part.engine,
            )
            for rank, (part, own) in enumerate(zip(plan.partitions, members, strict=True))
        ]

    def of(self, graph: ir.Graph) -> Sequence[BoundPartition]:
        """Return one graph's partitions, in run order."""
        return self._by_graph.get(graph, ())

    def source(self, value: ir.Value) -> Port | None:
        """Return where the value is made, or None for an input or a constant."""
        node = value.producer()
        part = None if node is None else self.partition_of.get(node)
        return Port(node, value.index() or 0, part) if node and part else None

    def readers(self, value: ir.Value) -> Sequence[Port]:
        """Return where the value is read, outside the partition that makes it."""
        return self._readers.get(value, ())

    @functools.cached_property
    def partition_of(self) -> Mapping[ir.Node, BoundPartition]:
        """Each node's partition. Constants have none, nor have the nodes of uncut bodies."""
        return {node: part for part in self.partitions for node in part.nodes}

    @functools.cached_property
    def estimator(self) -> Estimator:
        """The costs behind the estimates."""
        policy = self.placement.policy
        return policy.estimator if policy else Estimator(self.placement.candidates)

    def seconds(self, part: BoundPartition) -> float:
        """Estimate one launch of the partition, without its transfers."""
        return 0.0 if part.opened else self.estimator.partition(part.nodes, part.engine)

    @functools.cached_property
    def flops(self) -> dict[str, float]:
        """The estimated arithmetic of each engine. A loop counts as one trip."""
        work, flops = self.placement.candidates.work, dict.fromkeys(self.placement.targets, 0.0)
        for part in (part for part in self.partitions if not part.opened):
            nodes = (member for node in part.nodes for member in (node, *inner_nodes(node)))
            flops[part.engine] += sum(work(node).flops for node in nodes)
        return flops

    def transfers(self) -> dict[ir.Value, float]:
        """Estimate the seconds of each value that moves, counting it once for each engine.

        One of which the host reads only the shape does not move.
        """
        model = self.placement.candidates.model
        wanted: dict[ir.Value, set[str | None]] = {value: {None} for value in model.graph.outputs}
        for part in self.partitions:
            is_host = self.placement.targets[part.engine].is_host
            for value in () if part.opened else data_read(part.nodes) if is_host else part.needs:
                wanted.setdefault(value, set()).add(part.engine)
        moved = {}
        for value, engines in wanted.items():
            source = self.source(value)
            home = source.partition.engine if source else None
            if engines != {home} and (source or constant(value, model) is None):
                ends = sorted(filter(None, engines | {home}))
                moved[value] = sum(self.estimator.transfer(value, engine) for engine in ends)
        return moved

    @functools.cached_property
    def estimated_seconds(self) -> float:
        """The estimate for one run, with nothing overlapping."""
        return sum(map(self.seconds, self.partitions)) + sum(self.transfers().values())

    @functools.cached_property
    def _by_graph(self) -> Mapping[ir.Graph, Sequence[BoundPartition]]:
        found: dict[ir.Graph, list[BoundPartition]] = {}
        for part in self.partitions:
            found.setdefault(part.graph, []).append(part)
        return found

    @functools.cached_property
    def _readers(self) -> Mapping[ir.Value, Sequence[Port]]:
        found: dict[ir.Value, list[Port]] = {}
        for part in self.partitions:
            needs = set(part.needs)
            for node in part.nodes:
                given = sum(value is not None for value in node.inputs)
                for port, value in enumerate((*node.inputs, *reads(node)[given:])):
                    if value is not None and value in needs:
                        found.setdefault(value, []).append(Port(node, port, part))
        return found


def data_read(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """Return those of `needs_of` of which the nodes read more than the shape."""
    read = {value for node in nodes if not reads_only_shape(node) for value in reads(node)}
    return [value for value in needs_of(nodes) if value in read]


def needs_of(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """Return all that the nodes read from elsewhere, in order of first use."""
    made = {value for node in nodes for value in node.outputs}
    return list(dict.fromkeys(v for node in nodes for v in reads(node) if v not in made))


def _outputs(nodes: Sequence[ir.Node], wanted: set[ir.Value]) -> list[ir.Value]:
    outputs = [
        value
        for node in nodes
        for value in node.outputs
        if value in wanted or value.is_graph_output() or is_watched(value)
    ]
    # Dead code still needs a result, for a model or a function without one is not valid.
    return outputs or [value for node in nodes for value in results(node)][-1:]


def refuse_untyped(plan: BoundPlan) -> None:
    """Name the operator behind a value without a type, if an engine must take that, and cannot."""
    for part in plan.partitions:
        target = plan.placement.targets[part.engine]
        needs_types = target.needs_types or target.is_host or target.simulated or target.device_spec
        for value in (value for value in part.needs if needs_types and _is_untyped(value)):
            culprit = value.producer()
            while culprit and (earlier := next(_untyped_makers(culprit), None)):
                culprit = earlier
            if culprit is not None and culprit.domain:
                raise ModelError(
                    f"Nothing tells the result types of the {op_name(culprit)} node "
                    f"{culprit.name!r}, and {part.engine} needs that of {value.name!r}. Declare "
                    "the operator as a passmgr.Operator, or give the value a type in the model."
                )


def _untyped_makers(node: ir.Node) -> Iterator[ir.Node]:
    return filter(None, (value.producer() for value in reads(node) if _is_untyped(value)))


def _is_untyped(value: ir.Value) -> bool:
    return value.type is None or value.type == ir.TensorType(ir.DataType.UNDEFINED)


def standalone(model: ir.Model, part: BoundPartition) -> ir.Model:
    """Return the model that the partition's engine gets: weights bound, and what it knows."""
    alone = extract(model, part.nodes, part.needs, part.outputs, f"partition_{part.rank}")
    if alone.functions:
        alone = inlined(alone, lambda call: is_taken_whole(call, part.engine))
        graph = alone.graph
        nodes = [n for n in graph if not is_constant_node(n) or n.outputs[0].is_graph_output()]
        if len(nodes) < len(graph):  # the bodies' constants become weights, as all others are
            needs = dict.fromkeys([*graph.inputs, *needs_of(nodes)])
            alone = extract(alone, nodes, needs, graph.outputs, graph.name or "")
    strip_control_edges(alone)
    return alone
