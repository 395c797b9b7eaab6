"""Making names unique while changing as few as possible."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import onnx_ir as ir

from passmgr.ir import slots
from passmgr.ir.structure import all_graphs, bodies, graphs_and_nodes


class Namer:
    """Hands out names that are not taken, in constant time for each."""

    def __init__(self, taken: Iterable[str | None] = ()) -> None:
        self.taken = set(taken)
        self._suffixes: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        """Return `wanted`, or where that is taken, `wanted` with a number."""
        name = wanted
        while name in self.taken:
            self._suffixes[wanted] = suffix = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{suffix}"
        self.taken.add(name)
        return name

    def claim(self, holders: Iterable[ir.Value] | Iterable[ir.Node]) -> bool:
        """Take the holders' names and rename the repeats. Return whether there was one."""
        listed: list[ir.Value | ir.Node] = list(holders)
        names = set(map(slots.name, listed))
        if len(names) == len(listed) and all(names) and names.isdisjoint(self.taken):
            self.taken |= names
            return False
        repeats: list[ir.Value | ir.Node] = []
        for holder in listed:
            name = holder.name
            if name in self.taken:
                repeats.append(holder)
            elif name:
                self.taken.add(name)
        for holder in repeats:
            holder.name = self.fresh(holder.name or "")
        return bool(repeats)


def name_nodes(nodes: Sequence[ir.Node], names: list[str], newer: Collection[ir.Node] = ()) -> None:
    """Give every node a name that no other has, as reading did before passes added theirs.

    Args:
        names: The nodes' names, in their order. It is kept up to date.
        newer: The nodes that give way to any other of the same name. Otherwise the first keeps it.
    """
    taken = set(names)
    if len(taken) == len(names) and all(taken):
        return
    namer, seen = Namer(taken), set()
    for number in sorted(range(len(nodes)), key=lambda number: nodes[number] in newer):
        node, name = nodes[number], names[number]
        if not name or name in seen:
            node.name = names[number] = namer.fresh(name or f"{node.op_type}_{number}")
        seen.add(names[number])


def defined_values(graph: ir.Graph) -> list[ir.Value]:
    """Return the graph's inputs, initializers and results, once each."""
    given = dict.fromkeys([*graph.inputs, *graph.initializers.data.values()])
    return [*given, *chain.from_iterable(map(slots.outputs, slots.nodes(graph)))]


def name_results(graphs: Sequence[ir.Graph], nodes: Iterable[ir.Node]) -> None:
    """Rename the results of new nodes whose name another value has, in any of the graphs.

    Each graph numbers its nameless values from 0. ONNX lets a body use a name that the outer graph
    uses later, but ONNX Runtime sorts the nodes anew and may then refuse it. The outputs of the
    first graph keep their names.
    """
    fixed = set(graphs[0].outputs)
    new = dict.fromkeys(value for node in nodes for value in node.outputs if value not in fixed)
    Namer(v.name for g in graphs for v in defined_values(g) if v.name and v not in new).claim(new)


def make_value_names_unique(root: ir.Graph) -> bool:
    """Rename the values of bodies whose name another graph has too. Return whether any was."""
    return Namer().claim(value for graph in all_graphs(root) for value in defined_values(graph))


def have_own_names(graphs: Iterable[ir.Graph], nodes: Iterable[ir.Node]) -> bool:
    """Tell whether each value of these graphs, whose nodes are those, has a name of its own."""
    given = {v for graph in graphs for v in (*graph.inputs, *graph.initializers.data.values())}
    names = [*map(slots.name, chain(given, chain.from_iterable(map(slots.outputs, nodes))))]
    return all(names) and len(set(names)) == len(names)


def repair_value_names(root: ir.Graph) -> bool:
    """Rename the values that would be taken for others once the graph is written by name.

    The names of the root's inputs and outputs stay, and so does any name that is only reused
    where ONNX allows it: in a sibling body, or in a body before the outer value is made.

    Returns:
        Whether any value was renamed.
    """
    graphs, nodes = graphs_and_nodes(root)
    if have_own_names(graphs, nodes):
        return False
    names = {value.name for graph in graphs for value in defined_values(graph)}
    namer = Namer(names)

    def rename(value: ir.Value) -> None:
        value.name = namer.fresh(value.name or "value")

    interface = {value.name: value for value in (*root.outputs, *root.inputs)}

    def repair(graph: ir.Graph, outer: list[dict[str | None, ir.Value]]) -> None:
        visible: dict[str | None, ir.Value] = {}

        def define(value: ir.Value) -> None:
            name = value.name
            if (
                not name
                or visible.get(name, value) is not value
                or (any(name in s for s in outer) if outer else interface.get(name, value) != value)
            ):
                rename(value)
            visible[value.name] = value

        for value in (*graph.inputs, *graph.initializers.values()):
            define(value)
        for node in graph:
            if node.attributes:
                for body in bodies(node):
                    repair(body, [*outer, visible])
            for value in node.outputs:
                if value.name or value.uses() or value.is_graph_output():
                    define(value)

    repair(root, [])
    return len(namer.taken) > len(names)
