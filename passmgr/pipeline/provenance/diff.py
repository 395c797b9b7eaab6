"""Working out, from a model before and after a pass, which node took the place of which.

A value was replaced if its readers now read another, or a new value bears its name. The removed
nodes that led to it were rewritten as the new nodes that lead to its replacement. A removed node
that led to no replaced value was dead. The work is linear in the size of the model.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import compress, filterfalse
from math import gcd
from operator import is_not

import onnx_ir as ir

from passmgr.ir import keys, slots
from passmgr.ir.names import defined_values
from passmgr.ir.structure import graphs_and_nodes, is_constant_node, matches_op, op_name

Inputs = Callable[[ir.Node], Sequence[ir.Value | None]]
# Past this many pairs, "each new node stands for all the old" says little and costs much.
_MOST_PAIRS = 1024


class Snapshot:
    """The nodes of a model, with what a pass may overwrite in them, as parallel lists.

    It holds references to objects that exist already, so it gives the collector no work.
    """

    def __init__(self, model: ir.Model, host_ops: Sequence[str] = ()) -> None:
        self.graphs, self.nodes = graphs_and_nodes(model.graph)
        self.names: list[str] = list(map(slots.name, self.nodes))
        self.inputs: list[Sequence[ir.Value | None]] = list(map(slots.inputs, self.nodes))
        self.outputs = {graph: tuple(graph.outputs) for graph in self.graphs}
        marked = [(node, node.metadata_props) for node in filter(slots.marks, self.nodes)]
        wire = keys.ORIGINS.name
        self.origin_texts = {node: metadata[wire] for node, metadata in marked if wire in metadata}
        self.constraints = _constraints(self.graphs, marked)
        self.host_ops = {n: op_name(n) for op in host_ops for n in self.nodes if matches_op(n, op)}


def _constraints(
    graphs: list[ir.Graph], marked: Iterable[tuple[keys.Holder, dict[str, str]]]
) -> dict[keys.Holder, dict[str, str]]:
    declared, names = keys.declared(), keys.CONSTRAINTS
    holders = [*marked, *((graph, graph.metadata_props) for graph in graphs)]
    if any(declared[name].on == "value" for name in names):
        values = (v for graph in graphs for v in filter(slots.marks, defined_values(graph)))
        holders += [(value, value.metadata_props) for value in values]
    return {
        holder: {name: text for name, text in metadata.items() if name in names}
        for holder, metadata in holders
        if not names.isdisjoint(metadata)
    }


class SnapshotDiff:
    """The difference between two snapshots.

    Attributes:
        position: The place of each old node in the old snapshot.
        copies: Old nodes that a pass rebuilt under the same name and operator, and their copies.
        removed: The other old nodes that are no longer there, in order.
        added: The new nodes that are no copies, in order.
        successors: The nodes that took the place of each removed one: none for one that became
            a constant or a graph's input. A node that was dead code has no entry.
    """

    def __init__(self, old: Snapshot, new: Snapshot) -> None:
        self.old, self.new = old, new
        self.position = position = dict(zip(old.nodes, range(len(old.nodes)), strict=True))
        alive = set(new.nodes)
        self.removed = dict.fromkeys(filterfalse(alive.__contains__, old.nodes))
        self.added = dict.fromkeys(filterfalse(position.__contains__, new.nodes))
        self.copies: dict[ir.Node, ir.Node] = {}
        self.successors: dict[ir.Node, list[ir.Node]] = {}
        self._walked: set[ir.Node] = set()
        if self.removed and self.added:
            self._find_copies()

    def find_successors(self) -> None:
        """Fill in `successors`."""
        replaced = self._replacements() if self.removed else {}
        targets = {value for value, _ in replaced.values()}
        for value, (target, reader) in replaced.items():
            root, maker = value.producer(), _maker(target)
            assert root is not None
            if target is not None and target.is_initializer() and not self.old_inputs(root):
                self.successors.setdefault(root, [])  # a Constant, of which there are thousands
                continue
            olds = self._behind(root, self.removed, self.old_inputs, replaced)
            if maker is not None and maker in self.added:
                news = self._behind(maker, self.added, lambda node: node.inputs, targets)
                self._link_rewrite(olds, news)
            else:
                self._link_survivor(olds, value, target, reader)

    def old_name(self, node: ir.Node) -> str:
        """Return the name that an old node had before the pass."""
        return self.old.names[self.position[node]]

    def old_inputs(self, node: ir.Node) -> Sequence[ir.Value | None]:
        """Return what an old node read before the pass."""
        return self.old.inputs[self.position[node]]

    def _find_copies(self) -> None:
        by_name = {self.old_name(node): node for node in self.removed}
        for node in list(self.added):
            former = by_name.get(node.name or "")
            if former is not None and former.op_type == node.op_type and former in self.removed:
                self.copies[former] = node
                del self.removed[former], self.added[node]

    def _replacements(self) -> dict[ir.Value, tuple[ir.Value | None, ir.Node | None]]:
        """Map each replaced value to its replacement, if it has one, and to a reader."""
        found: dict[ir.Value, tuple[ir.Value | None, ir.Node | None]] = {}
        removed, copies = self.removed, self.copies

        def compare(
            before: Sequence[ir.Value | None],
            after: Sequence[ir.Value | None],
            reader: ir.Node | None,
        ) -> None:
            aligned = len(before) == len(after)
            for index, value in enumerate(before):
                if value is not None and value not in found and value.producer() in removed:
                    found[value] = (after[index] if aligned else None, reader)

        olds = self.old.nodes
        nodes = [copies.get(former, former) for former in olds] if copies else olds
        rewired = map(is_not, map(slots.inputs, nodes), self.old.inputs)
        for node, inputs in compress(zip(nodes, self.old.inputs, strict=True), rewired):
            if node not in removed:
                compare(inputs, node.inputs, node)
        for graph, outputs in self.old.outputs.items():
            now = self.new.graphs[0] if graph is self.old.graphs[0] else graph
            if len(self.new.outputs.get(now, ())) == len(outputs):
                compare(outputs, self.new.outputs[now], None)
        named = {value.name: value for node in self.added for value in node.outputs if value.name}
        for node in removed if named else ():
            for value in node.outputs:
                if value.name in named:
                    found.setdefault(value, (named[value.name], None))
        return found

    def _behind(
        self,
        root: ir.Node,
        among: Collection[ir.Node],
        inputs: Inputs,
        stops: Collection[ir.Value | None],
    ) -> list[ir.Node]:
        """Return `root` and the nodes that lead to it, each after those that it reads."""
        order, seen = [], {root}
        pending = [(root, self._unwalked(root, inputs))]
        while pending:
            for value in pending[-1][1]:
                node = None if value is None or value in stops else value.producer()
                if node is not None and node in among and node not in seen:
                    seen.add(node)
                    pending.append((node, self._unwalked(node, inputs)))
                    break
            else:
                order.append(pending.pop()[0])
        return order

    def _unwalked(self, node: ir.Node, inputs: Inputs) -> Iterator[ir.Value | None]:
        """Return the node's inputs, or none if an earlier rewrite has walked them."""
        first = node not in self._walked
        self._walked.add(node)
        return iter(inputs(node) if first else ())

    def _link_survivor(
        self, olds: list[ir.Node], value: ir.Value, target: ir.Value | None, reader: ir.Node | None
    ) -> None:
        """Find successors for nodes that were duplicates, no-ops, folded or merged."""
        maker = _maker(target)
        folded = target is not None and maker is None and target.is_initializer()
        if folded or (maker is not None and is_constant_node(maker)):
            successor = maker
        elif maker is None or target is None or _differ(value, target):
            successor = reader
        else:
            successor = maker
        twins = {olds[-1]: successor}
        for old in reversed(olds):
            twin = twins.get(old, successor)
            self.successors.setdefault(old, []).extend([] if twin is None else [twin])
            if twin is not None and twin.op_type == old.op_type:
                for ours, theirs in zip(self.old_inputs(old), twin.inputs, strict=False):
                    a, b = _maker(ours), _maker(theirs)
                    if a is not None and b is not None and a.op_type == b.op_type:
                        twins.setdefault(a, b)

    def _link_rewrite(self, olds: list[ir.Node], news: list[ir.Node]) -> None:
        if len(olds) == 1 or len(news) == 1:
            for old in olds:
                self.successors.setdefault(old, []).extend(news)
            return
        working_olds = [node for node in olds if not is_constant_node(node)] or olds
        working_news = [node for node in news if not is_constant_node(node)] or news
        regions = [(working_olds, working_news)]
        if _repeats(working_olds, working_news) == 1:
            regions = _by_values_read(working_olds, working_news, self.old_inputs)
        for some_olds, some_news in regions:
            for group, successors in _by_repeats(some_olds, some_news):
                for old in group:
                    self.successors.setdefault(old, []).extend(successors)
        constants = set(olds).difference(working_olds)
        for old in working_olds if constants else ():
            for value in self.old_inputs(old):
                if value is not None and (maker := value.producer()) in constants:
                    self.successors.setdefault(maker, self.successors[old][:])


def _maker(value: ir.Value | None) -> ir.Node | None:
    return None if value is None else value.producer()


def _differ(a: ir.Value, b: ir.Value) -> bool:
    if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
        return True
    return a.shape is not None and b.shape is not None and a.shape != b.shape


def _by_values_read(
    olds: list[ir.Node], news: list[ir.Node], old_inputs: Inputs
) -> list[tuple[list[ir.Node], list[ir.Node]]]:
    """Tell apart rewrites that touch, by the outside values, such as weights, that both sides read.

    A node's rank is the latest of those values that it depends on. A rewrite ends at each rank
    that both sides reach.
    """
    inside = {*olds, *news}
    still_read = {v.name for node in news for v in node.inputs if v and v.producer() not in inside}
    anchors: dict[str | None, int] = {}
    for value in (value for node in olds for value in old_inputs(node)):
        if value is not None and value.name in still_read:
            anchors.setdefault(value.name, len(anchors))
    ranks: dict[ir.Node | None, int] = {}
    ranked: dict[int, tuple[list[ir.Node], list[ir.Node]]] = defaultdict(lambda: ([], []))
    for side, nodes in enumerate((olds, news)):
        for node in nodes:
            values = [v for v in (node.inputs if side else old_inputs(node)) if v is not None]
            rank = max((ranks.get(v.producer(), anchors.get(v.name, 0)) for v in values), default=0)
            ranks[node] = rank
            ranked[rank][side].append(node)
    groups: list[tuple[list[ir.Node], list[ir.Node]]] = [([], [])]
    for _, (some_olds, some_news) in sorted(ranked.items()):
        groups[-1][0].extend(some_olds)
        groups[-1][1].extend(some_news)
        if some_olds and some_news:
            groups.append(([], []))
    if len(groups) > 1 and not all(groups[-1]):
        for side, rest in enumerate(groups.pop()):
            groups[-1][side].extend(rest)
    return groups


def _repeats(olds: list[ir.Node], news: list[ir.Node]) -> int:
    """Return how many times both sides repeat one row of operators each."""
    most = gcd(len(olds), len(news))
    sides = [node.op_type for node in olds], [node.op_type for node in news]
    return next(
        count
        for count in range(most, 0, -1)
        if most % count == 0 and all(ops == ops[: len(ops) // count] * count for ops in sides)
    )


def _by_repeats(
    olds: list[ir.Node], news: list[ir.Node]
) -> Iterator[tuple[list[ir.Node], list[ir.Node]]]:
    """Where both sides repeat a row of operators equally often, each row was one rewrite."""
    count = _repeats(olds, news)
    if (len(olds) // count) * (len(news) // count) > _MOST_PAIRS:
        count = min(len(olds), len(news))
    for part in range(count):
        yield (
            olds[part * len(olds) // count : (part + 1) * len(olds) // count],
            news[part * len(news) // count : (part + 1) * len(news) // count],
        )
