"""Answering for a model on which an engine's `support` crashes, by finding the nodes at fault."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from passmgr.errors import EngineError, PassmgrWarning, listing
from passmgr.ir.analysis.signatures import Signatures
from passmgr.ir.copying import extract
from passmgr.ir.structure import all_nodes, bodies, inner_nodes, op_name, reads, results
from passmgr.protocols.engines import Verdict
from passmgr.protocols.errors import EngineUnavailable
from passmgr.protocols.isolation.calls import Calls, Crash, Hang

_MOST_HANGS = 3
"""Each costs the whole time limit, so after this many an operator is not asked about again."""

Verdicts = dict[ir.Node, Verdict]


class NarrowingSupport:
    """An isolated engine's `support`. It refuses the nodes that crash it, and remembers them."""

    def __init__(self, name: str, calls: Calls) -> None:
        self._name, self._calls = name, calls
        self._crashes: dict[str, str] = {}
        """What happened, by signature, or by operator for those that keep hanging."""
        self._hangs: Counter[str] = Counter()
        self._told: set[str] = set()

    def __call__(self, model: ir.Model) -> Verdicts:
        signatures = Signatures(model)
        nodes = list(all_nodes(model.graph))
        if not self._crashes or not any(self._known(node, signatures) for node in nodes):
            try:
                return self._calls.support(model)
            except Crash as crash:
                self._search(model, signatures, crash)
        faults = {node: why for node in nodes if (why := self._known(node, signatures))}
        verdicts: Verdicts = {}
        graphs = [model.graph]
        for graph in graphs:
            sound = []
            for node in graph:
                inside = (faults[n] for n in (node, *inner_nodes(node)) if n in faults)
                if (why := next(inside, None)) is None:
                    sound.append(node)
                else:
                    verdicts[node] = _refusal(node, why)
                    graphs += bodies(node)
            verdicts |= self._in_pieces(model, sound)
        self._tell(faults)
        return verdicts

    @property
    def has_failed(self) -> bool:
        """Whether a crash or a hang has stood for an answer. It may not happen again."""
        return bool(self._told)

    def _known(self, node: ir.Node, signatures: Signatures) -> str | None:
        return self._crashes.get(op_name(node)) or self._crashes.get(signatures.of(node))

    def _search(self, model: ir.Model, signatures: Signatures, crash: Crash) -> None:
        """Ask about one node of each kind. Bisecting would ask less, but crash or hang more."""
        if not self._crashes:
            self._check_alive(model)
        nodes = list(all_nodes(model.graph))
        kinds = {signatures.of(node): node for node in reversed(nodes)}  # inner nodes come first
        for signature, node in kinds.items():
            if any(self._known(each, signatures) for each in (node, *inner_nodes(node))):
                continue
            try:
                if len(nodes) == 1:
                    raise crash
                self._ask(model, [node])
            except Crash as alone:
                self._crashes[signature] = why = " ".join(str(alone).split())
                self._hangs[op_name(node)] += isinstance(alone, Hang)
                if self._hangs[op_name(node)] == _MOST_HANGS:
                    self._crashes[op_name(node)] = why

    def _check_alive(self, model: ir.Model) -> None:
        try:
            self._ask(model, [])
        except Crash as crash:
            raise EngineUnavailable(
                f"{crash}\nIt fails on an empty model too, so no node is at fault. Check its "
                "installation with `passmgr doctor`."
            ) from None
        except EngineError:
            return  # an engine need not expect a model of no nodes

    def _in_pieces(self, model: ir.Model, nodes: Sequence[ir.Node]) -> Verdicts:
        """Ask about nodes that do no harm alone: together if possible, or else in halves."""
        try:
            return self._ask(model, nodes) if nodes else {}
        except Crash as crash:
            if len(nodes) == 1:
                self._tell({nodes[0]: (why := " ".join(str(crash).split()))})
                return {nodes[0]: _refusal(nodes[0], why)}
            self._warn(
                "",
                f"failed when asked about many nodes at once, so it is asked about fewer. {crash}",
            )
        middle = len(nodes) // 2
        return self._in_pieces(model, nodes[:middle]) | self._in_pieces(model, nodes[middle:])

    def _ask(self, model: ir.Model, nodes: Sequence[ir.Node]) -> Verdicts:
        made = dict.fromkeys(value for node in nodes for value in results(node))
        needs = dict.fromkeys(v for node in nodes for v in reads(node) if v not in made)
        inside = {*nodes, *inner_nodes(*nodes)}
        outputs = [
            value
            for value in made
            if value.is_graph_output() or not (value.uses() and inside >= set(value.consumers()))
        ]
        piece = extract(model, nodes, needs, outputs, model.graph.name or "piece")
        originals = dict(zip(all_nodes(piece.graph), [*nodes, *inner_nodes(*nodes)], strict=True))
        verdicts = {
            originals[n]: v for n, v in self._calls.support(piece).items() if n in originals
        }
        for node, verdict in verdicts.items():
            if getattr(verdict, "together", None) is not None:  # each answer counts from 0
                verdicts[node] = replace(verdict, together=(nodes[0], verdict.together))
        return verdicts

    def _tell(self, faults: dict[ir.Node, str]) -> None:
        """Warn once for each operator."""
        by_op: dict[str, list[ir.Node]] = {}
        for node in faults:
            by_op.setdefault(op_name(node), []).append(node)
        for op, nodes in by_op.items():
            names = listing((node.name or "" for node in nodes), 4)
            about = f"failed when asked whether it takes {names} ({op}), which counts as a refusal."
            self._warn(op, f"{about} {faults[nodes[0]]}")

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            warnings.warn(f"{self._name} {text}", PassmgrWarning, stacklevel=2)


def _refusal(node: ir.Node, why: str) -> Verdict:
    return Verdict.no(f"asking about {op_name(node)} failed: {why}", "failed")
