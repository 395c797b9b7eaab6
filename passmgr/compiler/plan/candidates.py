"""Which engines may have each node, and why the others may not."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from passmgr.compiler.plan.constraints import Constraint, Constraints, core_type
from passmgr.compiler.plan.quantised import HomeOf, quantised_groups
from passmgr.errors import EngineError, PlacementError, listing
from passmgr.ir import keys
from passmgr.ir.analysis.dag import NodeDag, node_dag
from passmgr.ir.analysis.work import work_of
from passmgr.ir.control import is_after
from passmgr.ir.refusal import Refusal
from passmgr.ir.structure import all_nodes, bodies, is_constant_node
from passmgr.options import Options
from passmgr.protocols.costs import Work
from passmgr.protocols.support import Answers, Support
from passmgr.protocols.target import DEFAULT_HOST, Target, installed_target

_GE = "ge"
_FIRST_OPSET_OF_PLAIN_SCAN = 9


class Candidates:
    """The engines that may have each node. An engine is asked only when its answer matters.

    Attributes:
        targets: By priority. ``cpu`` is added for forced nodes that no other host takes.
        host: The name of the host, which may not be among them.
        asked_before: How many queries `support` had logged before any node was placed.
        dags: The graphs whose nodes are placed one by one, each before those that it holds.
        openable: The nodes whose bodies are among those graphs.
        whole: The graphs that are marked not to be cut.
        rewritten: The nodes of the partitions that engine passes have changed.
        offers: The seconds of each node that an engine would take in another form.
    """

    def __init__(
        self,
        model: ir.Model,
        targets: Sequence[Target],
        options: Options,
        support: Support,
        like: "Candidates | None" = None,
    ) -> None:
        """Number the graphs and read the constraints.

        Args:
            like: Made earlier for this model, which has not changed since. What it has worked
                out, and the answers of the targets that both have, are used again.
        """
        self.model, self.options, self.given = model, options, tuple(targets)
        self.support, self.asked_before = support, len(support.log)
        self.targets = {target.name: target for target in targets}
        if not self.targets:
            raise PlacementError("There is no engine to place nodes on. Give at least one.")
        self.dags: dict[ir.Graph, NodeDag] = {}
        self.openable: dict[ir.Node, None] = {}
        self.whole: set[ir.Graph] = set()
        self.rewritten: set[ir.Node] = set()
        self.offers: Mapping[tuple[ir.Node, str], float] = {}
        self._sealed: dict[ir.Node, list[ir.Node]] = {}
        self.work: Callable[[ir.Node], Work] = like.work if like else functools.cache(work_of)
        self._find_graphs(like.dags if like else {})
        self._answers: dict[Target, Answers] = dict(like._answers) if like else {}
        self._constraints: dict[ir.Node, list[Constraint]] = {}
        self._reserved: dict[str, Refusal] = {}
        self._read_constraints()
        for name, target in self.targets.items():
            if target.attaches_to not in (None, *self.targets):
                raise EngineError(
                    f"The engine {name!r} attaches to {target.attaches_to!r}, which is not among "
                    f"{listing(self.targets)}. Add that engine."
                )

    def refusal(self, node: ir.Node, engine: str) -> Refusal | None:
        """Return why the engine may not have the node, or None if it may."""
        if self.is_excluded(engine):
            return Refusal("the engine is excluded", "forced")
        excluded = self._excluded.get(engine)
        constraints = self._constraints.get(node)
        if constraints:
            for constraint in constraints:
                if engine not in constraint.engines:
                    return constraint.reason
        elif engine in self._reserved:
            return self._reserved[engine]
        if node in self.openable and self.targets[engine].opens_control_flow:
            return None
        if node.domain == _GE and engine == self.host:  # a dump is never run, so needs no kernels
            return None
        answers = self.answers(engine)
        if reason := answers.refusal(node):
            return None if (node, engine) in self.offers else reason
        if (constraints or excluded) and (reason := self._lacks_sub_engine(node, engine)):
            return reason
        for member in self._sealed.get(node, ()):
            reason = answers.refusal(member)
            if reason or (excluded and (reason := self._lacks_sub_engine(member, engine))):
                return reason.within(f"in the body of {node.op_type}, ")
        return None

    def most_nodes(self, engine: str) -> int | None:
        """Return the most nodes that a partition of the engine may have."""
        target = self.targets[engine]
        asked = None if target.is_host else self.options.max_partition_nodes
        return min(filter(None, (asked, target.max_partition_nodes)), default=None)

    def least_nodes(self, engine: str) -> int:
        """Return the fewest nodes that a partition of the engine may have."""
        target = self.targets[engine]
        asked = None if target.is_host else self.options.min_partition_nodes
        return max(asked or 1, target.min_partition_nodes or 1)

    def is_excluded(self, engine: str) -> bool:
        """Tell whether the user has excluded all of the engine."""
        return self._excluded.get(engine, ()) is None

    def is_host_op(self, node: ir.Node) -> bool:
        """Tell whether the option `host_ops` names the node's own operator, and decides."""
        return node in self._constraints and self._constraints[node][0].is_host_op

    def is_constrained(self, node: ir.Node) -> bool:
        """Tell whether the user said where the node goes."""
        return node in self._constraints

    def sub_engine(self, node: ir.Node, engine: str) -> str | None:
        """Return the part of the engine that runs a node which it takes."""
        subs = self.answers(engine).sub_engines(node)
        best = next(iter(self._allowed(node, engine, subs)), None)
        core = core_type(node) if best in ("cube", "vector") else None
        is_there = core in self.targets[engine].sub_engines
        return core if core and is_there and self._allowed(node, engine, [core]) else best

    def answers(self, engine: str) -> Answers:
        """Return the engine's own verdicts, asking for them on first use."""
        target = self.targets[engine]
        if target not in self._answers:
            self._answers[target] = self.support.answers(target, self.model)
        return self._answers[target]

    def patterns(self, engine: str, graph: ir.Graph) -> list[list[ir.Node]]:
        """Return the sets of nodes that the engine, if it was asked, takes only together."""
        found: dict[object, list[ir.Node]] = {}
        answers = self._answers.get(self.targets[engine])
        for node in self.dags[graph].nodes if answers else ():
            if answers and (match := answers.pattern(node)) is not None:
                found.setdefault(match, []).append(node)
        return list(found.values())

    @functools.cached_property
    def quantised(self) -> dict[ir.Graph, list[list[ir.Node]]]:
        """The operators of each graph that stay with their quantising nodes."""
        wanted = self.options.keep_qdq_together
        return {
            graph: quantised_groups(dag, *self.group_limits) if wanted else []
            for graph, dag in self.dags.items()
        }

    @property
    def group_limits(self) -> tuple[HomeOf, int | None]:
        """The last arguments of `quantised_groups`."""
        most = min(filter(None, map(self.most_nodes, self.targets)), default=None)
        return self._first_to_take, most

    def _first_to_take(self, nodes: Sequence[ir.Node]) -> int:
        for priority, engine in enumerate(self.targets):
            if not any(self.refusal(node, engine) for node in nodes):
                return priority
        return len(self.targets)

    def _lacks_sub_engine(self, node: ir.Node, engine: str) -> Refusal | None:
        subs = self.answers(engine).sub_engines(node)
        if not subs or self._allowed(node, engine, subs):
            return None
        is_excluded = set(subs) <= set(self._excluded.get(engine) or ())
        why = "is excluded" if is_excluded else "it is not pinned to"
        return Refusal(f"{node.op_type} needs {' or '.join(subs)}, which {why}", "forced")

    def _allowed(self, node: ir.Node, engine: str, subs: Sequence[str]) -> Sequence[str]:
        for constraint in self._constraints.get(node, ()):
            wanted = constraint.engines.get(engine)
            subs = subs if wanted is None else [sub for sub in subs if sub in wanted]
        excluded = self._excluded.get(engine)
        return [sub for sub in subs if sub not in excluded] if excluded else subs

    def _find_graphs(self, known: Mapping[ir.Graph, NodeDag]) -> None:
        pending = [self.model.graph]
        for graph in pending:
            self.dags[graph] = known.get(graph) or node_dag(graph)
            if _is_skipped(graph):
                self.whole.add(graph)
            for node in self.dags[graph].nodes:
                if not node.attributes or not (held := bodies(node)):
                    continue
                if graph in self.whole or all(map(_is_skipped, held)) or not self._can_open(node):
                    inner = (member for body in held for member in all_nodes(body))
                    self._sealed[node] = [
                        n for n in inner if not is_constant_node(n) and not is_after(n)
                    ]
                else:
                    self.openable[node] = None
                    pending += held

    def _can_open(self, node: ir.Node) -> bool:
        if node.domain:
            return node.domain == _GE
        is_plain_scan = self.model.opset_imports.get("", 0) >= _FIRST_OPSET_OF_PLAIN_SCAN
        return node.op_type in ("If", "Loop") or (node.op_type == "Scan" and is_plain_scan)

    def _read_constraints(self) -> None:
        options = self.options
        constraints = Constraints(self.given, options)
        self.host, self._excluded = constraints.host, constraints.excluded()
        for dag in self.dags.values():
            for node in dag.nodes:
                if (constraint := constraints.of(node)) and not is_after(node):
                    self._constraints[node] = [constraint]
        for node, inner in self._sealed.items():
            for constraint in filter(None, map(constraints.of, inner)):
                reason = constraint.reason.within(f"in the body of {node.op_type}, ")
                self._constraints.setdefault(node, []).append(
                    Constraint(constraint.engines, reason)
                )
        if not options.fallback:
            self._reserve(self.host, "the option `fallback` is off")
        elif options.given("mix_compile_mode") and not options.mix_compile_mode:
            self._reserve(self.host, "mix_compile_mode is false, which keeps all on the device")
        self._back_the_host()

    def _back_the_host(self) -> None:
        """Give ``cpu`` the nodes forced onto a host that is missing, or that refuses them."""
        is_wanted = False
        for node, found in self._constraints.items():
            for position, constraint in enumerate(found):
                if self.host not in constraint.engines:
                    continue
                if self.host != DEFAULT_HOST and self.refusal(node, self.host):
                    engines = {**constraint.engines, DEFAULT_HOST: None}
                    found[position] = replace(constraint, engines=engines)
                is_wanted |= DEFAULT_HOST in found[position].engines
        if is_wanted and DEFAULT_HOST not in self.targets:
            self.targets[DEFAULT_HOST] = installed_target(DEFAULT_HOST, self.options)
            why = "it is only there for the nodes that are forced onto the host"
            self._reserve(DEFAULT_HOST, why)

    def _reserve(self, engine: str, reason: str) -> None:
        self._reserved[engine] = Refusal(reason, "forced")


def _is_skipped(graph: ir.Graph) -> bool:
    return bool(keys.NO_PARTITION.get(graph) or keys.NO_PARTITION_AND_MERGE.get(graph))
