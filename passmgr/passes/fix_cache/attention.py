"""Following the cache through each attention, to prove that the order of its rows is free.

Keys and values may only be moved, converted and scaled before a product. Scores may only meet
operators that treat each key alike, before a softmax over the keys.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from passmgr.errors import ModelError
from passmgr.passes.fix_cache.probes import Probe, Probes, where
from passmgr.passes.fix_cache.roles import CONVERSIONS, MOVES, refusal
from passmgr.sdk.evaluation import Array
from passmgr.sdk.graph import attribute, op_name, opset_of, reads
from passmgr.sdk.running import CacheTensor, Decoder

_RESHAPES = frozenset({"Expand", "Flatten", "Reshape", "Squeeze", "Unsqueeze"})
_LINEAR = frozenset({"Add", "Div", "Dropout", "Mul", "Neg", "Sub", "Where"}) | CONVERSIONS
_BENDING = frozenset({"Clip", "Equal", "IsNaN", "Max", "Min", "Not", "Sigmoid", "Tanh"})
_HIDES = 1000
"""A bias that differs by this much hides a key."""


@dataclass(frozen=True)
class Rows:
    """Keys or values from the cache.

    Attributes:
        index: Which element of the cache each one is, in the probe `Probes.early`.
        join: The Concat that added the new rows, once one has.
        scalings: The products and quotients with one number since then.
        is_converted: Whether their type has changed since then.
    """

    cache: CacheTensor
    index: Array
    join: ir.Node | None = None
    scalings: tuple[ir.Node, ...] = ()
    is_converted: bool = False


@dataclass(eq=False)
class Bias:
    """An operand of scores with an entry for each key, such as a mask.

    Attributes:
        may_shift: Adding one number to all of a token's entries would change no result.
        may_hide: Nothing on the way to the softmax has narrowed the gaps between scores.
    """

    node: ir.Node
    value: ir.Value
    may_shift: bool
    may_hide: bool = True


class Product(NamedTuple):
    """A MatMul of queries with keys, or of weights with values, and the cache's rows as joined."""

    node: ir.Node
    rows: Rows
    joined: Array
    has_keys: bool


class Attention:
    """What the cache goes through. Making one refuses a model in which that is no attention.

    Attributes:
        biases: By the node that reads each, and its place among that node's inputs.
        softmaxes: The nodes before which scores must hide the rows that are empty.
        reshapes: The nodes whose operand holds the length of the cache.
        idle: The slices of the cache that cut nothing within the context.
        copies: For the pass: nodes that it has repeated on the new rows alone.
    """

    def __init__(self, model: ir.Model, decoder: Decoder, probes: Probes) -> None:
        self._probes = probes
        self.rows: dict[ir.Value | None, Rows] = {}
        self.biases: dict[tuple[ir.Node, int], Bias] = {}
        self.products: list[Product] = []
        self.softmaxes: set[ir.Node] = set()
        self.reshapes: set[ir.Node] = set()
        self.idle: set[ir.Node] = set()
        self.copies: set[ir.Node] = set()
        self._scores: dict[ir.Value | None, tuple[Bias, ...]] = {}
        self._widened: set[ir.Value | None] = set()
        self._weights: set[ir.Value | None] = set()
        self._shapes: dict[CacheTensor, tuple[int, ...]] = {}
        named = {value.name: value for value in (*model.graph.inputs, *model.graph.outputs)}
        for cache in decoder.caches:
            shape = list(probes.early.shape(named[cache.past]))
            shape[cache.axis] += probes.early.tokens
            self._shapes[cache] = tuple(shape)
            self.rows[named[cache.past]] = Rows(cache, np.arange(math.prod(shape)).reshape(shape))
        for node in model.graph:
            if node not in probes.side_nodes and any(map(self._has_keys, reads(node))):
                self._follow(node)
        presents = {cache.present: cache for cache in decoder.caches}
        for value in model.graph.outputs:
            if value.name in presents:
                cache = presents[value.name]
                rows, past = self.rows.get(value), self.rows[named[cache.past]]
                is_same = rows and rows.cache == cache and np.array_equal(rows.index, past.index)
                if not rows or not is_same or rows.scalings or not rows.join:
                    raise refusal(f"{value.name!r} is not {cache.past!r} with new rows at its end.")
            elif self._has_keys(value):
                raise refusal(f"its output {value.name!r} grows with the cache. Drop it.")

    def _has_keys(self, value: ir.Value | None) -> bool:
        kinds = (self.rows, self._scores, self._widened, self._weights)
        return any(value in kind for kind in kinds)

    def _follow(self, node: ir.Node) -> None:
        op = op_name(node)
        keyed = [value for value in node.inputs if self._has_keys(value)]
        if op in ("Expand", "Reshape"):
            self.reshapes.add(node)
        if not keyed or (op in MOVES and keyed[0] is not node.inputs[0]):
            raise _no_attention(node)
        if op == "MatMul":
            self._product(node)
        elif all(value in self.rows for value in keyed):
            self._move(node)
        elif all(value in self._scores for value in keyed):
            self._score(node, tuple({b: 0 for value in keyed for b in self._scores[value]}))
        elif all(value in self._weights for value in keyed):
            self._each_key(node)
            self._weights.add(node.outputs[0])
        else:
            self._past_sinks(node)

    def _move(self, node: ir.Node) -> None:
        early, last, op = self._probes.early, self._probes.last, op_name(node)
        source = next(value for value in node.inputs if value in self.rows)
        assert source is not None
        rows, others = self.rows[source], [value for value in node.inputs if value is not source]
        is_scalar = all(value is None or self._is_number(value) for value in others)
        if op == "Concat" and rows.join is None:
            is_appended = len(others) == 1 and source is node.inputs[0]
            if not is_appended or not self._counts_along(rows, attribute(node, "axis")):
                raise _no_attention(node)
            made = [replace(rows, join=node, is_converted=False)]
        elif op in CONVERSIONS and is_scalar:
            is_converted = early.facts[source].dtype != early.facts[node.outputs[0]].dtype
            made = [replace(rows, is_converted=rows.is_converted or is_converted)]
        elif (op == "Mul" or (op == "Div" and source is node.inputs[0])) and others and is_scalar:
            if rows.join is None or early.shape(node.outputs[0]) != rows.index.shape:
                raise _no_attention(node)
            made = [replace(rows, scalings=(*rows.scalings, node))]
        elif op in MOVES:
            made = [replace(rows, index=index) for index in self._moved(node, rows)]
        else:
            raise _no_attention(node)
        for value, result in zip(node.outputs, made, strict=True):
            self.rows[value] = result
            for probe in (early, last):
                count = probe.past + probe.tokens * (result.join is not None)
                each = result.index.size // (early.past + early.tokens)
                if math.prod(probe.shape(value)) != count * each:
                    raise refusal(
                        f"{where(node)} drops rows of the cache once it has {count:,}. If it "
                        "keeps a sliding window, lower max_context to the size of that."
                    )
        if op == "Slice" and np.array_equal(rows.index, made[0].index):
            self.idle.add(node)

    def _moved(self, node: ir.Node, rows: Rows) -> list[Array]:
        """Do to the indices of the cache's elements what the node does to the elements."""
        if node.op_type == "Concat":  # of keys and values, into the one tensor that they came in
            parts = [self.rows.get(value) for value in node.inputs]
            if not all(part and part.cache == rows.cache and not part.scalings for part in parts):
                raise _no_attention(node)
        indices = {value: self.rows[value].index for value in node.inputs if value in self.rows}
        if (moved := self._probes.moved(node, indices)) is None:
            raise _no_attention(node)
        return moved

    def _is_number(self, value: ir.Value) -> bool:
        return value not in self._probes.data and math.prod(self._probes.size_of(value)) == 1

    def _counts_along(self, rows: Rows, axis: int) -> bool:
        """Tell whether the axis has the cache's rows, all of them and in order."""
        shape, own = self._shapes[rows.cache], rows.cache.axis
        tokens = np.moveaxis(rows.index // math.prod(shape[own + 1 :]) % shape[own], axis, -1)
        return tokens.shape[-1] == shape[own] and bool((tokens == np.arange(shape[own])).all())

    def _product(self, node: ir.Node) -> None:
        left, right = node.inputs
        rows, has_keys = self.rows.get(right), not self._has_keys(left)
        if not rows or not rows.join or not (has_keys or left in self._weights):
            raise _no_attention(node)
        if rows.index.ndim < 2 or not self._counts_along(rows, -1 if has_keys else -2):
            raise _no_attention(node)
        self.products.append(Product(node, rows, self.rows[rows.join.outputs[0]].index, has_keys))
        if has_keys:
            self._scores[node.outputs[0]] = ()

    def _score(self, node: ir.Node, biases: tuple[Bias, ...]) -> None:
        op, result = op_name(node), node.outputs[0]
        is_linear = op in _LINEAR | _RESHAPES | {"Softmax"}
        if op in ("Softmax", "Pad", "Concat"):
            if not any(self._hides_later_tokens(bias) for bias in biases if bias.may_hide):
                raise refusal(f"at {where(node)}, a token can see those that come after it.")
            self.softmaxes.add(node)
            if op == "Softmax":
                self._check_softmax(node)
            (self._weights if op == "Softmax" else self._widened).add(result)
        else:
            own = self._each_key(node)
            is_linear &= not own or op not in ("Mul", "Div")
            for bias in own:
                bias.may_shift = op in ("Add", "Sub")
            self._scores[result] = (*biases, *own)
        for bias in biases:
            bias.may_shift &= is_linear
            bias.may_hide &= op not in ("Sigmoid", "Tanh")

    def _past_sinks(self, node: ir.Node) -> None:
        """Follow scores that have columns after the keys', through the softmax, until those go."""
        op, result, (source, *others) = op_name(node), node.outputs[0], node.inputs
        if source not in self._widened or any(map(self._has_keys, others)):
            raise _no_attention(node)
        if op == "Softmax":
            self._check_softmax(node)
        elif op == "Slice" and all(_is_over_keys(p, result) for p in self._probes.all):
            self._weights.add(result)
            return
        elif op != "Cast":
            raise _no_attention(node)
        self._widened.add(result)

    def _check_softmax(self, node: ir.Node) -> None:
        assert isinstance(node.graph, ir.Graph)
        axis = attribute(node, "axis", -1 if opset_of(node.graph) >= 13 else 1)
        if axis not in (-1, len(self._probes.first.shape(node.outputs[0])) - 1):
            raise _no_attention(node)

    def _each_key(self, node: ir.Node) -> list[Bias]:
        """Check that the node treats each key by itself, and return its biases."""
        probes, op = self._probes, op_name(node)
        is_known = op in _LINEAR | _BENDING | _RESHAPES
        if not is_known or not all(_is_over_keys(probe, node.outputs[0]) for probe in probes.all):
            raise _no_attention(node)
        found = {
            (node, index): Bias(node, value, may_shift=False)
            for index, value in enumerate(node.inputs)
            if value in probes.frontier and probes.first.shape(value) != probes.last.shape(value)
        }
        self.biases |= found
        return list(found.values())

    def _hides_later_tokens(self, bias: Bias) -> bool:
        for probe in self._probes.all:
            entries = by_token(bias, self._probes, probe)[..., probe.past :]
            own = np.diagonal(entries, 0, -2, -1)[..., None].astype(float)
            with np.errstate(invalid="ignore"):
                is_hidden = abs(entries - own) >= (1 if entries.dtype == bool else _HIDES)
            if not (is_hidden | np.tri(probe.tokens, dtype=bool)).all():
                return False
        return True


def by_token(bias: Bias, probes: Probes, probe: Probe) -> Array:
    """Return a bias with an axis for the tokens, and then one for the keys."""
    scores = bias.node.outputs[0]
    if not _is_over_keys(probe, bias.value):
        raise refusal(
            f"for {probe}, the operand {bias.value.name!r} "
            f"of {where(bias.node)} is too short. Lower max_context."
        )
    entries = probe.contents[bias.value]
    entries = entries.reshape((1,) * (len(probe.shape(scores)) - entries.ndim) + entries.shape)
    entries = np.swapaxes(entries, probes.token_axis(scores, has_keys=True), -2)
    return np.broadcast_to(entries, (*entries.shape[:-2], probe.tokens, entries.shape[-1]))


def _is_over_keys(probe: Probe, value: ir.Value) -> bool:
    return probe.shape(value)[-1:] == (probe.past + probe.tokens,)


def _no_attention(node: ir.Node) -> ModelError:
    if "Attention" in node.op_type:
        return refusal(
            f"no rule writes out {where(node)} with these inputs and attributes, such as a "
            "quantised cache. Export it without them."
        )
    return refusal(
        f"{where(node)} uses the cache otherwise than attention does, which is a MatMul with the "
        "keys, a Softmax over them, and a MatMul with the values."
    )
