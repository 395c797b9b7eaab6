"""An editor that also knows the user's constraints, the facts and the effects of nodes."""

import functools
import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from itertools import chain, filterfalse
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.ir import keys, slots
from passmgr.ir.analysis.attributes import small_tensor_key
from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.analysis.effects import Effect, Effects, opset_of
from passmgr.ir.analysis.shapes import Shapes, is_locked, shapes
from passmgr.ir.control import DOMAIN, is_after
from passmgr.ir.editing import Editor, constraints, is_read, is_watched
from passmgr.ir.evaluation import bytes_of
from passmgr.ir.structure import (
    constant_of,
    graphs_and_nodes,
    inner_nodes,
    is_constant_node,
    matches_op,
)
from passmgr.ir.writing import collector_paused
from passmgr.protocols.passes import Context, Pass

_KEEPERS = (keys.ENGINE, keys.COMPOSITE_ENGINE, keys.CANNOT_BE_DELETED, keys.FORCE_SKIP_PRUNE)
_KEEP_LISTED_BYTES = 1024
_MOST_ELEMENTS_SHARED = 16


def must_stay(node: ir.Node) -> bool:
    """Tell whether the node, or one in its bodies, stays even if nothing reads its results."""
    return any(map(_is_wanted, (node, *inner_nodes(node))))


def _is_wanted(node: ir.Node) -> bool:
    # A rewrite further on can leave a pinned node unread, as folding the Shape of its result does.
    if node.metadata_props and any(key.get(node) for key in _KEEPERS):
        return True
    return is_after(node) or any(map(is_watched, node.outputs))


def _ends_control_edge(node: ir.Node) -> bool:
    """Tell whether the node waits for an ``After``, or one waits for it."""
    makers = (value.producer() for value in node.inputs if value is not None)
    uses = (use for value in node.outputs for use in value.uses())
    return any(maker is not None and is_after(maker) for maker in makers) or any(
        use.idx > 0 and is_after(use.node) for use in uses
    )


def fragile_nodes(model: ir.Model, ctx: Context) -> frozenset[ir.Node]:
    """Return `Shapes.fragile_nodes`. Removing a node changes these, and none of the facts."""
    return ctx.get(shapes).fragile_nodes()


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Tell whether the node is one of these operators of the default domain."""
    return node is not None and node.op_type in op_types and not node.domain


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Return the node that makes the value, if it is one of these operators."""
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """Return an input, or None where the node leaves it out."""
    return node.inputs[index] if index < len(node.inputs) else None


class Rewriter(Editor):
    """The editor of one run of a pass. `finish` also removes what the rewrites left unread."""

    def __init__(self, model: ir.Model, ctx: Context) -> None:
        super().__init__(model)
        self.ctx = ctx
        self.effects = Effects(model)
        self._host_ops = ctx.options.host_ops
        self._has_control_edges = DOMAIN in model.opset_imports
        self._folded: dict[Hashable, ir.Value] = {}

    @property
    def opset(self) -> int:
        """The version of the default domain."""
        return opset_of(self.model.graph)

    @functools.cached_property
    def shapes(self) -> Shapes:
        """The facts about each value."""
        return self.ctx.get(shapes)

    @functools.cached_property
    def _fragile(self) -> frozenset[ir.Node]:
        return self.ctx.get(fragile_nodes) if len(self.graphs) > 1 else frozenset()

    def tensor(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        """Return the value's tensor, if it is a constant that rewrites may read."""
        if value is None:
            return None
        node = slots.producer(value)
        if node is not None:
            return constant_of(node) if is_constant_node(node) and not is_locked(node) else None
        is_default = value.is_graph_input() and (
            self.model.ir_version >= 4 or value.graph is not self.model.graph
        )
        return None if is_default else value.const_value

    def is_host_op(self, node: ir.Node) -> bool:
        """Tell whether the user named the node's operator as one for the host."""
        return bool(self._host_ops) and any(matches_op(node, op) for op in self._host_ops)

    def may_fold(self, node: ir.Node) -> bool:
        """Tell whether the node may give way to something that yields the same."""
        if is_locked(node) or node in self._fragile:
            return False
        if self._has_control_edges and _ends_control_edge(node):
            return False
        for value in slots.outputs(node):
            if self.is_annotated(value) or (slots.marks(value) and constraints(value)):
                return False
        return True

    def may_become_constant(self, node: ir.Node) -> bool:
        """Tell whether the node may give way to its results."""
        # An output needs a Constant node, which could not honour a constraint.
        is_bound = constraints(node) and any(value.is_graph_output() for value in node.outputs)
        return not is_bound and self.may_fold(node)

    def may_rewrite(self, *nodes: ir.Node) -> bool:
        """Tell whether the nodes may together be turned into other operators."""
        shared = constraints(nodes[0])
        for node in nodes:
            if not self.may_fold(node) or self.is_host_op(node) or constraints(node) != shared:
                return False
        return True

    def attempt(self, statistic: str, node: ir.Node, remark: str = "") -> bool:
        """Announce one rewrite, and return whether to make it."""
        if not self.ctx.step(f"{statistic}: {node.op_type} {node.name!r}"):
            return False
        self.ctx.count(statistic)
        if remark:
            self.ctx.remark(node, remark)
        return True

    def fold(self, result: ir.Value, data: Array | ir.TensorProtocol) -> ir.Value:
        """Do as `replace_by_constant`, but let small results that are equal be one initializer.

        Exporters write, and shapes give, the same few numbers thousands of times.
        """
        node = result.producer()
        key: Hashable = None
        assert node is not None
        is_noted = slots.marks(result) or result.doc_string or node.doc_string
        if is_noted or result.is_graph_output() or self.is_annotated(result):
            return self.replace_by_constant(result, data)
        if not isinstance(data, np.ndarray | np.generic):
            key = small_tensor_key(data, _MOST_ELEMENTS_SHARED)
        elif data.size <= _MOST_ELEMENTS_SHARED and data.dtype != object:
            key = data.dtype, data.shape, data.tobytes()
        twin = self._folded.get(key)
        if twin is not None and twin.graph in (node.graph, self.model.graph):
            self.replace(result, twin)
            return twin
        new = self.replace_by_constant(result, data)
        if key is not None and new.is_initializer():
            self._folded[key] = new
        return new

    def bypass(
        self, node: ir.Node, source: ir.Value, statistic: str, through: Sequence[ir.Node] = ()
    ) -> bool:
        """Remove a node whose first result equals `source`, and return whether that was done.

        `through` are the nodes between the two, which go too if nothing else reads them.
        """
        result = node.outputs[0]
        if not self.may_rewrite(node, *through) or any(map(is_read, node.outputs[1:])):
            return False
        if not self.can_take_over(source, result):
            if node.op_type == "Identity" or not self.attempt(statistic, node):
                return False
            successor: ir.Node | None = self.substitute(node, "Identity", [source])
        else:
            shared = constraints(node)
            neighbours = (source.producer(), *result.consumers())
            successor = next((n for n in neighbours if n and constraints(n) == shared), None)
            if (shared and successor is None) or not self.attempt(statistic, node):
                return False
            self.replace(result, source)
            self.drop(node, successor)
        self.drop_unread(through, successor)
        return True

    def drop_unread(self, nodes: Sequence[ir.Node], successor: ir.Node | None) -> None:
        """Drop, in order, those of the nodes that nothing reads any more."""
        for node in nodes:
            if not any(map(is_read, node.outputs)):
                self.drop(node, successor)

    def is_dead(self, node: ir.Node) -> bool:
        """Tell whether removing the node would change nothing."""
        outputs = slots.outputs(node)
        return (
            not any(map(slots.uses, outputs))
            and not any(map(is_read, outputs))
            and self.effects.of(node) < Effect.UNKNOWN
            and not must_stay(node)
            and not any(map(self.is_annotated, node.outputs))
        )

    def has_unread_results(self) -> bool:
        """Tell whether any node has a result that nothing reads, faster than a walk would."""
        self.graphs, nodes = graphs_and_nodes(self.model.graph)
        outputs = [*map(slots.outputs, nodes)]
        unused = filterfalse(slots.uses, chain.from_iterable(outputs))
        return not (all(outputs) and all(map(is_read, unused)))

    def is_dead_weight(self, value: ir.Value) -> bool:
        """Tell whether the value is an initializer that may go."""
        if not value.is_initializer() or is_read(value) or self.is_annotated(value):
            return False
        if not value.is_graph_input():
            return True
        # An old model lists its weights as inputs. That list changes only to save real space.
        tensor = self.tensor(value)
        return tensor is not None and size_in_bytes(tensor) >= _KEEP_LISTED_BYTES

    def finish(self) -> bool:
        """Remove what the rewrites left unread, and return whether anything changed."""
        while released := self.take_released():
            for value in released:
                if not slots.uses(value):
                    self._collect(value)
        return super().finish()

    def _collect(self, value: ir.Value) -> None:
        node = value.producer()
        if node is None:
            if self.is_dead_weight(value):
                self.discard(value)
        elif node.graph is not None and node not in self._dropped and self.is_dead(node):
            self.drop(node)


class RewritePass(Pass):
    """A pass that makes all its edits through a `Rewriter`, which knows if there were any.

    If it lists `shapes` in `preserves`, that analysis is brought up to date with its edits.
    """

    @collector_paused()
    def run(self, model: ir.Model, ctx: Context) -> bool:
        editor = Rewriter(model, ctx)
        self.rewrite(editor)
        changed = editor.finish()
        if changed and shapes in self.preserves:
            edited = editor.edited if len(editor.graphs) == 1 else None
            ctx.get(shapes).refresh(edited, editor.gone)
        return changed

    @abstractmethod
    def rewrite(self, editor: Rewriter) -> None:
        """Make the pass's edits."""


def size_in_bytes(tensor: ir.TensorProtocol) -> int:
    """Return the dense size, counting a string as eight bytes, without reading the data."""
    dims: Any = tensor.shape.dims
    return bytes_of(tensor.dtype, math.prod(dims))
