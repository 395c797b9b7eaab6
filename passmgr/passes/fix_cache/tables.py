"""Constants and look-ups that take the place of an export's mask and positions."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.errors import ModelError
from passmgr.passes.fix_cache.attention import Bias, by_token
from passmgr.passes.fix_cache.probes import Probe, Probes, where
from passmgr.passes.fix_cache.roles import refusal
from passmgr.sdk.evaluation import Array
from passmgr.sdk.rewriting import Namer, Rewriter, defined_values

_HIDDEN = -1e4
"""Below this, all biases are alike to a softmax."""


def emit(
    editor: Rewriter, before: ir.Node, op_type: str, *inputs: Any, **attributes: Any
) -> ir.Value:
    """Add a node, whose inputs may be arrays, or lists of integers."""
    arrays = (np.array(x, np.int64) if isinstance(x, list) else x for x in inputs)
    values = [x if isinstance(x, ir.Value) else editor.constant(before, x) for x in arrays]
    return editor.add(before, op_type, values, attributes)


class Tables:
    """Adds what each node reads, just before the first that does. Nodes must come in order.

    The keys of a step are the cache's rows, filled or not, and then those of its own tokens.

    Attributes:
        length: The new input: how many rows of the cache are filled.
    """

    def __init__(self, editor: Rewriter, probes: Probes) -> None:
        self.editor, self.probes = editor, probes
        self._context, self._tokens = probes.decoder.context, probes.step.tokens
        by_position = [
            value
            for value in probes.frontier
            if value in probes.varying
            and probes.last.shape(value) == probes.first.shape(value) != probes.early.shape(value)
        ]
        self._tables = probes.whole(by_position).contents if by_position else {}
        names = Namer(value.name or "" for value in defined_values(editor.model.graph))
        self.length = ir.val(names.fresh("past_length"), ir.DataType.INT32, [1])
        editor.model.graph.inputs.append(self.length)
        self._made: dict[Hashable, ir.Value] = {}

    def by_position(self, node: ir.Node, value: ir.Value) -> ir.Value:
        """Return a value that is the same in every step, or has an entry for each position."""
        if value not in self.probes.varying:
            return self.constant(node, self.probes.step.contents[value])
        if value not in self._tables:
            raise _depends_on_length(node, value, "a token's position")
        axis, table = self.probes.token_axis(value), self._tables[value]
        for probe in self.probes.all:
            positions = slice(probe.past, probe.past + probe.tokens)
            if not _is_close(table[(slice(None),) * axis + (positions,)], probe.contents[value]):
                raise _depends_on_length(node, value, "a token's position")
        return self._op(node, "Gather", table, self._clamped_positions(node), axis=axis)

    def full_shape(self, node: ir.Node, value: ir.Value) -> ir.Value:
        """Return a list of sizes as it is beside a cache of all the rows."""
        probes = self.probes
        first, last, step = (p.contents[value] for p in (probes.first, probes.last, probes.step))
        return self.constant(node, step + (last - first) // (self._context - 1) * self._context)

    def by_distance(self, bias: Bias) -> ir.Value:
        """Return a bias whose entries follow from how far a key lies before the token."""
        node, probes = bias.node, self.probes
        row = by_token(bias, probes, probes.last)[..., 0, :]
        if not all(self._follows(row, bias, probe, shift=False) for probe in probes.all):
            if not bias.may_shift or not all(
                self._follows(row, bias, p, shift=True) for p in probes.all
            ):
                raise _depends_on_length(node, bias.value, "the distance between two tokens")
            row = row - row[..., -1:]
        if (row == row[..., :1]).all():
            entries = self.constant(node, row[..., None, :1])
        else:  # padded for the tokens past the context's end, and for the keys that are hidden
            pads = [(0, 0)] * (row.ndim - 1) + [(self._tokens, self._context + self._tokens)]
            ends = np.array([self._context + self._tokens - 1], np.int32)
            starts = self._op(node, "Sub", ends, self._column(node))
            places = self._op(node, "Add", starts, self._key_positions(node))
            entries = self._op(node, "Gather", np.pad(row, pads, "edge"), places, axis=row.ndim - 1)
        return self._like(node, entries, node.outputs[0])

    def hidden(self, node: ir.Node) -> ir.Value:
        """Return the node's scores, without those of the empty rows and of the later tokens."""
        scores = node.inputs[0]
        assert scores is not None
        dtype = self.probes.first.facts[scores].dtype
        assert dtype is not None
        is_later = self._op(node, "Less", self._column(node), self._key_positions(node))
        low, zero = (np.array(number, dtype.numpy()) for number in (dtype.min, 0))
        bias = self._op(node, "Where", is_later, low, zero)
        rank = len(self.probes.first.shape(scores))
        if self.probes.token_axis(scores, has_keys=True) != rank - 2:
            sizes = [1] * (rank - 2) + [self._tokens, -1]
            bias = self._like(
                node, self._op(node, "Reshape", bias, np.array(sizes, np.int64)), scores
            )
        return emit(self.editor, node, "Add", scores, bias)

    def _follows(self, row: Array, bias: Bias, probe: Probe, *, shift: bool) -> bool:
        """Tell whether the row holds, from its end, what each token has for its earlier keys."""
        entries = by_token(bias, self.probes, probe)
        for token in range(probe.tokens):
            count = probe.past + token + 1
            own, expected = entries[..., token, :count], row[..., -count:]
            scale = 1.0
            if shift:
                scale = max(scale, *(float(abs(x[..., -1]).max()) for x in (own, expected)))
                own, expected = (np.maximum(x - x[..., -1:], _HIDDEN) for x in (own, expected))
            if not _is_close(own, expected, scale):
                return False
        return True

    def _like(self, node: ir.Node, entries: ir.Value, scores: ir.Value) -> ir.Value:
        """Move the axis of the tokens from the last but one to where the scores have it."""
        order = list(range(len(self.probes.first.shape(scores))))
        axis = self.probes.token_axis(scores, has_keys=True)
        order[axis], order[-2] = order[-2], order[axis]
        is_there = order == sorted(order)
        return entries if is_there else self._op(node, "Transpose", entries, perm=tuple(order))

    def _positions(self, node: ir.Node) -> ir.Value:
        return self._op(node, "Add", self.length, np.arange(self._tokens, dtype=np.int32))

    def _column(self, node: ir.Node) -> ir.Value:
        return self._op(node, "Reshape", self._positions(node), np.array([-1, 1], np.int64))

    def _clamped_positions(self, node: ir.Node) -> ir.Value:
        """The padding of a chunk may lie past the end of the context."""
        positions, last = self._positions(node), np.array([self._context - 1], np.int32)
        return self._op(node, "Where", self._op(node, "Less", positions, last), positions, last)

    def _key_positions(self, node: ir.Node) -> ir.Value:
        """An empty row counts as later than every token."""
        rows, never = np.arange(self._context, dtype=np.int32), self._context + self._tokens - 1
        is_filled = self._op(node, "Less", rows, self.length)
        past = self._op(node, "Where", is_filled, rows, np.array([never], np.int32))
        return self._op(node, "Concat", past, self._positions(node), axis=0)

    def _op(self, node: ir.Node, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        values = [x if isinstance(x, ir.Value) else self.constant(node, x) for x in inputs]
        key = op_type, *values, *attributes.items()
        return self._once(key, lambda: self.editor.add(node, op_type, values, attributes))

    def constant(self, node: ir.Node, array: Array) -> ir.Value:
        """Return the one constant with these contents."""
        key = array.dtype, array.shape, array.tobytes()
        return self._once(key, lambda: self.editor.constant(node, np.array(array, order="C")))

    def _once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def _is_close(first: Array, second: Array, scale: float = 1.0) -> bool:
    dtype = ir.DataType.from_numpy(first.dtype)
    if first.shape != second.shape or not dtype.is_floating_point():
        return np.array_equal(first, second)
    error = 4 * float(dtype.eps)
    return np.allclose(first.astype(float), second.astype(float), error, error * scale)


def _depends_on_length(node: ir.Node, value: ir.Value, allowed: str) -> ModelError:
    return refusal(
        f"the operand {value.name!r} of {where(node)} depends on the cache's length otherwise than "
        f"through {allowed}. If that sets in only past some length, lower max_context to it."
    )
