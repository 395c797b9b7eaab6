"""Check the attributes that a model carries, and set those that the configuration asks for."""

import fnmatch
import heapq
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from os.path import commonprefix

import numpy as np
import onnx_ir as ir

from passmgr import Context, Pass
from passmgr.errors import OptionError, listing, suggest
from passmgr.ir import keys
from passmgr.sdk.graph import (
    all_graphs,
    all_nodes,
    bodies,
    inner_nodes,
    is_constant_node,
    matches_op,
    node_dag,
    results,
)
from passmgr.sdk.rewriting import check_attributes
from passmgr.sdk.settings import AttributeRule, Findings, catalogue, grammars, warn

# A suggestion costs a walk over every name, so only the first misses get one.
_MOST_SUGGESTIONS = 5
_MOST_CANDIDATES = 200

_Nodes = dict[ir.Node, None]
Region = tuple[Sequence[str], Sequence[str]]


class Selector:
    """An index of some graphs' nodes, so that only a new pattern costs a walk over them."""

    def __init__(self, graphs: Sequence[ir.Graph]) -> None:
        self._graphs: dict[str, list[ir.Graph]] = defaultdict(list)
        self._named: dict[str, list[ir.Node]] = defaultdict(list)
        self._typed: dict[str, list[ir.Node]] = defaultdict(list)
        self._matches: dict[tuple[str, str], _Nodes] = {}
        self._suggestions = 0
        for graph in graphs:
            self._graphs[graph.name or ""].append(graph)
            for node in graph:
                self._named[node.name or ""].append(node)
                self._typed[node.op_type].append(node)

    def select(self, where: str, rule: AttributeRule) -> tuple[list[ir.Node], list[ir.Graph]]:
        """Return the rule's nodes, and the graphs it names. Warn of whatever matches nothing."""
        selections = []
        for field, items in rule.selectors.items():
            matches = [self._nodes(field, item) for item in items]
            for item, nodes in zip(items, matches, strict=True):
                if not nodes and not (field == "graph" and self._graphs_like(item)):
                    warn(f"{where}: {field} {item!r} matches nothing.{self._hint(field, item)}")
            if len(matches) > 1:
                matches = [{node: None for nodes in matches for node in nodes}]
            selections.append(matches[0])
        smallest, *others = sorted(selections, key=len)
        common = list(smallest)
        for other in others:
            common = [node for node in common if node in other]
        if smallest and not common:
            warn(f"{where} matches nothing: no node fits all of {', '.join(rule.selectors)}.")
        return common, [graph for pattern in rule.graph for graph in self._graphs_like(pattern)]

    def _nodes(self, field: str, item: str) -> _Nodes:
        if (field, item) not in self._matches:
            self._matches[field, item] = dict.fromkeys(self._search(field, item))
        return self._matches[field, item]

    def _search(self, field: str, item: str) -> Iterable[ir.Node]:
        if field == "name":
            return self._named.get(item, [])
        if field == "op_type":
            return (n for n in self._typed.get(item.rpartition("::")[2], []) if matches_op(n, item))
        if field == "graph":
            return (node for graph in self._graphs_like(item) for node in graph)
        return (node for name in _like(item, self._named) for node in self._named[name])

    def _graphs_like(self, pattern: str) -> list[ir.Graph]:
        return [graph for name in _like(pattern, self._graphs) for graph in self._graphs[name]]

    def _hint(self, field: str, item: str) -> str:
        if field == "pattern":
            return " A pattern covers the whole name; * is any text and ? any one character."
        self._suggestions += 1
        if self._suggestions > _MOST_SUGGESTIONS:
            return ""
        by_node = self._named if field == "name" else self._typed
        known = self._graphs.keys() if field == "graph" else by_node.keys()
        near = heapq.nlargest(_MOST_CANDIDATES, known, key=lambda name: _shared_ends(name, item))
        return suggest(item[:200], near)


def _like(pattern: str, names: Iterable[str]) -> list[str]:
    """Only * and ? are special, since exporters put brackets in names."""
    matches = re.compile(fnmatch.translate(pattern.replace("[", "[[]"))).match
    literal = max(re.split("[*?]", pattern), key=len)  # far quicker to look for than the pattern
    return [name for name in names if literal in name and matches(name)]


def _shared_ends(a: str, b: str) -> int:
    pairs = ((a, b), (a[::-1], b[::-1]))
    return sum(len(commonprefix(pair)) for pair in pairs)  # noqa: RUF071 (these are not paths)


def region_nodes(model: ir.Model, regions: Sequence[Region]) -> list[ir.Node]:
    """Return the nodes on a path from an input node of a region to an output node, with both."""
    named = {node.name or "": node for node in all_nodes(model.graph) if not is_constant_node(node)}
    found: dict[ir.Node, None] = {}
    for number, (inputs, outputs) in enumerate(regions, 1):
        where = f"in_out_pair: region {number}"
        for name in (*inputs, *outputs):
            if name not in named:
                raise OptionError(f"{where}: no node is named {name!r}.{suggest(name, named)}")
        holders = {named[name].graph for name in (*inputs, *outputs)}
        graph = holders.pop() if len(holders) == 1 else None
        if graph is None or not inputs or not outputs:
            raise OptionError(f"{where} needs input nodes and output nodes, all in one graph.")
        numbered = node_dag(graph)
        everyone = np.arange(len(numbered.nodes))
        number_of = {name: numbered.index[named[name]] for name in (*inputs, *outputs)}
        below, above = np.zeros((2, len(everyone)), dtype=bool)
        for name in inputs:
            below |= numbered.dag.reaches(np.full_like(everyone, number_of[name]), everyone)
        for name in outputs:
            above |= numbered.dag.reaches(everyone, np.full_like(everyone, number_of[name]))
        inside = below & above
        if loose := [name for name in (*inputs, *outputs) if not inside[number_of[name]]]:
            raise OptionError(
                f"{where}: {listing(loose)} lies on no path from its inputs to its outputs. "
                "Give the inputs first, then the outputs."
            )
        for node in (numbered.nodes[position] for position in np.flatnonzero(inside)):
            held = inner_nodes(node)
            found |= {member: None for member in (node, *held) if not is_constant_node(member)}
    return list(found)


class SetAttributes(Pass):
    """Check the model's attributes, then apply the rules of the option `attributes` in order."""

    name = "set-attributes"
    level = 0
    required = True

    def run(self, model: ir.Model, ctx: Context) -> bool:
        rules = ctx.options.attributes
        texts = encode_rules(rules)
        roots = [model.graph, *(function.graph for function in model.functions.values())]
        graphs = [graph for root in roots for graph in all_graphs(root)]
        wanted: dict[tuple[keys.Holder, str], str] = {}
        if rules:
            selector = Selector(graphs)
            for number, (rule, values) in enumerate(zip(rules, texts, strict=True), 1):
                wanted |= _assignments(f"attributes: rule {number}", rule, values, selector)
        if ctx.options.in_out_pair:
            side = "device" if ctx.options.in_out_pair_flag else "host"
            nodes = region_nodes(model, grammars.regions(ctx.options.in_out_pair))
            wanted |= {(node, keys.SIDE.name): side for node in nodes}
        # A rule may mend a bad value, and a refused model is left as it was.
        check_attributes(graphs, skip=wanted.keys())
        changes = [
            (holder, name, text)
            for (holder, name), text in wanted.items()
            if holder.metadata_props.get(name) != text
        ]
        for holder, name, text in changes:
            holder.metadata_props[name] = text
            if isinstance(holder, ir.Node):
                ctx.remark(holder, f"the configuration sets {name} to {text}")
        if changes:
            ctx.count("attributes set", len(changes))
        return bool(changes)


def encode_rules(rules: Sequence[AttributeRule]) -> list[dict[str, str]]:
    """Return each rule's values as they will be stored.

    Raises:
        OptionError: with every unknown name and ill-typed value.
    """
    findings = Findings()
    encoded: list[dict[str, str]] = [{} for _ in rules]
    for number, rule in enumerate(rules, 1):
        for name, value in rule.values.items():
            try:
                encoded[number - 1][name] = _encode(name, value)
            except OptionError as error:
                findings.problems.append(f"attributes: rule {number}: {error}")
            if findings.full:
                findings.raise_problems()
    findings.raise_problems()
    return encoded


def _encode(name: str, value: object) -> str:
    if key := keys.declared().get(name):
        return key.encode(value)
    entry = catalogue.entries().get(name)
    if entry is None:
        hint = suggest(name[:80], keys.declared().keys() | catalogue.entries().keys())
        raise OptionError(
            f"{name[:80]!r} is not an attribute of GE's, nor of an enabled plugin's."
            + (hint or " `passmgr list attributes` shows them.")
        )
    if not entry.storable:
        raise OptionError(f"The attribute {name!r} is a {entry.type}, which a rule cannot set.")
    fitting = [catalogue.conform(value, type_name) for type_name in entry.types] or [value]
    for typed in fitting:
        if typed is not None:
            return catalogue.encode(typed)
    wanted = entry.type or "given a value"
    raise OptionError(f"The attribute {name!r} must be {wanted}, not {reprlib.repr(value)}.")


def _assignments(
    where: str, rule: AttributeRule, values: dict[str, str], selector: Selector
) -> dict[tuple[keys.Holder, str], str]:
    nodes, graphs = selector.select(where, rule)
    graphs_only = rule.selectors.keys() == {"graph"}
    assignments: dict[tuple[keys.Holder, str], str] = {}
    for name, text in values.items():
        key = keys.declared().get(name)
        if keys.status(name) == "carried":
            warn(f"{where}: {name} is stored in the model, but nothing here acts on it.")
        on = key.on if key else "graph" if graphs_only else "node"
        holders: Sequence[keys.Holder] = nodes
        if on == "value":
            holders = [value for node in nodes for value in results(node)]
        elif on == "graph":
            holders = graphs if graphs_only else [body for node in nodes for body in bodies(node)]
            if nodes and not holders:
                warn(f"{where}: {name} belongs on a graph, and no selected node holds one.")
        assignments |= {(holder, name): text for holder in holders}
    return assignments
