"""Keeping names, origins and constraints true across passes that know nothing of them."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import ne

import onnx_ir as ir

from passmgr.ir import catalogue, keys, slots
from passmgr.ir.names import have_own_names, name_nodes, name_results, repair_value_names
from passmgr.ir.provenance import origins
from passmgr.ir.structure import all_nodes, bodies, sort_if_needed
from passmgr.ir.writing import collector_paused
from passmgr.pipeline.adapters import OnnxIrPass, RewriteRules
from passmgr.pipeline.context import Remark
from passmgr.pipeline.failures import ConstraintWarning, describe_pass
from passmgr.pipeline.provenance.constraints import Loss, losses, lost_host_ops
from passmgr.pipeline.provenance.diff import Snapshot, SnapshotDiff
from passmgr.protocols.passes import Pass

_LOSSES_SHOWN = 5


class ProvenanceTracker:
    """Updates origins and checks constraints after each pass, by comparing snapshots.

    A pass that reports no change costs nothing here, and one that does costs one walk.
    """

    def __init__(self, model: ir.Model, host_ops: Sequence[str] = ()) -> None:
        self._model, self._host_ops = model, host_ops
        self.reset()
        self.had_to_sort = sort_if_needed(model, self._last.graphs)
        if self.had_to_sort:
            self.reset()

    @collector_paused()
    def reset(self) -> None:
        """Take a new snapshot, as after a rollback."""
        self._last = Snapshot(self._model, self._host_ops)
        name_nodes(self._last.nodes, self._last.names)

    @collector_paused()
    def update(self, pass_: Pass, remarks: list[Remark]) -> None:
        """Record the origins of the pass's new nodes, and warn of the constraints that it lost."""
        old, new = self._last, Snapshot(self._model, self._host_ops)
        self._last = new
        same_nodes = new.nodes == old.nodes and new.names == old.names
        same_marks = new.origin_texts == old.origin_texts and new.constraints == old.constraints
        is_foreign = _is_foreign(pass_)
        if same_nodes and same_marks and not is_foreign:
            return
        diff = SnapshotDiff(old, new)
        name_nodes(new.nodes, new.names, diff.added)
        diff.find_successors()
        if diff.added and len(new.graphs) > 1:
            name_results(new.graphs, diff.added)
        if is_foreign and not have_own_names(new.graphs, new.nodes):
            repair_value_names(self._model.graph)
        successors = _Origins(diff).update()
        # A required pass speaks for the user, who may overrule what the model says.
        is_overruled = pass_.required and same_nodes
        found = list(losses(diff, successors)) if old.constraints and not is_overruled else []
        if is_foreign:
            found += lost_host_ops(diff, successors)
        if found:
            _report(pass_, list(dict.fromkeys(found)), remarks)


def _is_foreign(pass_: Pass) -> bool:
    """Tell whether the pass is someone else's. Ours mind names and `host_ops` themselves."""
    is_adapted = isinstance(pass_, OnnxIrPass | RewriteRules)
    return is_adapted or not type(pass_).__module__.startswith("passmgr.")


class _Origins:
    """Completes the origins that a pass recorded itself, if any, with those that it did not."""

    def __init__(self, diff: SnapshotDiff) -> None:
        self._old, self._new, self._diff = diff.old, diff.new, diff
        self._pending: dict[ir.Node, dict[str, None]] = {}

    def update(self) -> dict[ir.Node, list[ir.Node]]:
        """Write the origins, and return the successors of each removed node that was not dead."""
        self._restore()
        claims = self._claims()
        successors = {}
        for node in self._diff.removed:
            found = self._diff.successors.get(node)
            if not found and not claims:
                if found is not None:
                    successors[node] = found
                continue
            names = self._former(node)
            claimed = all(name in claims for name in names)
            for successor in found or ():
                if not claimed or self._is_blank(successor):
                    self._add(successor, names)
            if claimed:
                # Nodes that were split earlier share an origin, so the wiring decides among them.
                claimants = claims[names[0]]
                successors[node] = [h for h in found or () if h in claimants] or list(claimants)[:1]
            elif found is not None:
                successors[node] = found
        self._inherit_from_neighbours()
        for node, pending in self._pending.items():
            if list(pending) != [node.name] or node in self._new.origin_texts:
                keys.ORIGINS.set(node, list(pending))
                self._new.origin_texts[node] = node.metadata_props[keys.ORIGINS.name]
        return successors

    def _former(self, node: ir.Node) -> list[str]:
        return _decoded(self._old.origin_texts.get(node), self._diff.old_name(node))

    def _is_blank(self, node: ir.Node) -> bool:
        return node in self._diff.added and node not in self._new.origin_texts

    def _current(self, node: ir.Node) -> list[str]:
        if node in self._pending:
            return list(self._pending[node])
        return [] if self._is_blank(node) else origins(node)

    def _add(self, node: ir.Node, names: Iterable[str]) -> None:
        if node not in self._pending:
            self._pending[node] = dict.fromkeys(self._current(node))
        self._pending[node].update(dict.fromkeys(names))

    def _restore(self) -> None:
        """Give their origins back to nodes that were renamed, rebuilt or wiped."""
        old, diff = self._old, self._diff
        renamed = compress(old.nodes, map(ne, map(slots.name, old.nodes), old.names))
        for former in (*renamed, *(old.origin_texts.keys() - self._new.origin_texts.keys())):
            node = diff.copies.get(former, former)
            if former not in diff.removed and node not in self._new.origin_texts:
                self._pending[node] = dict.fromkeys(self._former(former))

    def _claims(self) -> dict[str, dict[ir.Node, None]]:
        """Return the nodes that the pass itself gave each origin to."""
        before = self._old.origin_texts
        if self._diff.copies:
            before = {self._diff.copies.get(node, node): text for node, text in before.items()}
        claims: dict[str, dict[ir.Node, None]] = defaultdict(dict)
        for node, text in self._new.origin_texts.items() if self._diff.removed else ():
            if before.get(node) != text:
                for name in _decoded(text, node.name or ""):
                    claims[name][node] = None
        return claims

    def _inherit_from_neighbours(self) -> None:
        """Give a new node that replaced nothing the origins of its owner, reader or source."""
        added = self._diff.added
        orphans = dict.fromkeys(n for n in added if self._is_blank(n) and n not in self._pending)
        for owner in added if orphans else ():
            for body in bodies(owner) if owner not in orphans else ():
                for inner in all_nodes(body):
                    if inner in orphans and inner not in self._pending:
                        self._add(inner, self._current(owner))
        for node in reversed(orphans):
            readers = (use.node for value in node.outputs for use in value.uses())
            self._take_first(node, readers)
        for node in orphans:
            self._take_first(node, (value.producer() for value in node.inputs if value))

    def _take_first(self, node: ir.Node, neighbours: Iterable[ir.Node | None]) -> None:
        for neighbour in () if node in self._pending else neighbours:
            if neighbour and neighbour.graph is not None and (names := self._current(neighbour)):
                self._add(node, names)
                return


def _decoded(text: str | None, name: str) -> list[str]:
    """Return the origins of a node that had this text under this name."""
    return (text and catalogue.decode(text, keys.ORIGINS.type_name)) or [name]


def _report(pass_: Pass, found: list[Loss], remarks: list[Remark]) -> None:
    remarks += [Remark(pass_.name, loss.holder, loss.what, (loss.holder,)) for loss in found]
    shown = "; ".join(loss.what for loss in found[:_LOSSES_SHOWN])
    more = f"; and {len(found) - _LOSSES_SHOWN:,} more" if len(found) > _LOSSES_SHOWN else ""
    warnings.warn(
        f"{describe_pass(pass_)} {shown}{more}. To keep the constraints, leave the pass out.",
        ConstraintWarning,
        stacklevel=1,
    )
