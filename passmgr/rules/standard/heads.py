"""What the attention operators share: heads, positions, masks, rotation and the weighted sum.

Operands are laid out as batch, heads, length and head size. No form has a higher rank.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from passmgr.rules.builder import Builder, Term

INT32 = ir.DataType.INT32


def fixed(op: Builder, x: Term, axis: int) -> int:
    """Return a size that must be known before a run, and not be 0."""
    size = x.shape[axis]
    op.need(size)
    return size or 0


def size_of(op: Builder, x: Term, axis: int) -> Term:
    """Return a size as an int32 scalar. Of one of the node's inputs, it is known ahead of a run."""
    if (size := x.shape[axis]) is not None:
        return op.constant(size, INT32)
    return op.cast(op.Gather(op.Shape(x), op.constant(axis % x.rank)), INT32)


def count_to(op: Builder, end: Term) -> Term:
    """Return 0, 1, ... up to an int32 scalar."""
    if end.is_constant:
        return op.constant(np.arange(end.array.item(), dtype=np.int32))
    return op.one("Range", 0, end, 1)


def rows_of(op: Builder, x: Term, axis: int) -> Term:
    """Return the positions along an axis, as a column."""
    return op.reshape(count_to(op, size_of(op, x, axis)), [None, 1])


def per_sample(op: Builder, x: Term) -> Term:
    """Return one integer for each sample, as int32 and shaped to broadcast against scores."""
    return op.reshape(op.cast(x, INT32), [-1, 1, 1, 1])


def cut(op: Builder, x: Term, axis: int, sizes: Sequence[int]) -> list[Term]:
    """Return consecutive parts of these sizes."""
    ends = np.cumsum(sizes).tolist()
    return [op.slice(x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def split_heads(op: Builder, x: Term, heads: int) -> Term:
    """Give the heads an axis of their own, if they have none."""
    if x.rank == 4:
        return x
    width = x.shape[-1]
    op.need(x.rank == 3 and heads and not (width or 0) % heads)
    apart = op.reshape(x, [None, None, heads, width // heads if width else -1])
    return op.transpose(apart, 0, 2, 1, 3)


def join_heads(op: Builder, x: Term) -> Term:
    """Undo `split_heads`."""
    _, heads, _, size = x.shape
    width = heads * size if heads and size else -1
    return op.reshape(op.transpose(x, 0, 2, 1, 3), [None, None, width])


def after(op: Builder, past: Term | None, new: Term) -> Term:
    """Return a cache with new keys or values at its end."""
    return new if past is None else op.one("Concat", past, new, axis=2)


def rotated(op: Builder, x: Term, cos: Term, sin: Term, *, interleaved: bool) -> Term:
    """Turn as many pairs of the last axis as there are angles, and keep the rest."""
    half, size = fixed(op, cos, -1), fixed(op, x, -1)
    op.need(2 * half <= size)
    if interleaved:
        real, imaginary = (op.slice(x, 3, start, 2 * half, 2) for start in (0, 1))
    else:
        real, imaginary = cut(op, x, 3, [half, half])
    rest = [op.slice(x, 3, 2 * half, None)] if 2 * half < size else []
    parts = real * cos - imaginary * sin, imaginary * cos + real * sin
    turned = op.one("Concat", *parts, *rest, axis=3)
    if not interleaved:
        return turned
    order = np.arange(size, dtype=np.int32)
    order[: 2 * half] = order[: 2 * half].reshape(2, half).T.flatten()
    return op.one("Gather", turned, op.constant(order), axis=3)


def lowest(op: Builder, like: Term) -> Term:
    """Return the least finite number of a type, with which ONNX Runtime hides a key."""
    return op.constant(like.dtype.min, like.dtype)


def masked(op: Builder, bias: Term | None, visible: Sequence[Term], hidden: Term) -> Term | None:
    """Return the bias, or 0, where all conditions hold, and `hidden` elsewhere."""
    if not visible:
        return bias
    allowed = functools.reduce(operator.and_, visible)
    return op.one("Where", allowed, 0.0 if bias is None else bias, hidden)


def scores_of(op: Builder, query: Term, key: Term) -> Term:
    """Return the product of each query with each key, scaled as the node says."""
    scale = op["scale"] or fixed(op, query, 3) ** -0.5
    return _by_group(op, query * scale, op.transpose(key, 0, 1, 3, 2))


def capped(op: Builder, scores: Term) -> Term:
    """Return the scores, bent to stay within the node's ``softcap`` if it has one."""
    cap = op["softcap"] or 0
    return op.one("Tanh", scores * (1 / cap)) * cap if cap > 0 else scores


class Attended(NamedTuple):
    """The weighted sums of the values, and their weights."""

    result: Term
    weights: Term


def attend(
    op: Builder,
    scores: Term,
    bias: Term | None,
    value: Term,
    *,
    may_be_blind: bool = False,
    is_infinite: bool = False,
    sink: Term | None = None,
) -> Attended:
    """Weigh the values by the softmax of their scores.

    Args:
        may_be_blind: The bias may hide every key from a query, whose result is then 0.
        is_infinite: The least finite bias stands for minus infinity, and so hides a key even from
            a query whose other scores are lower still.
        sink: The score of one more key, which has no value.
    """
    sees = None
    if bias is not None and may_be_blind:
        # This reads only the bias, so layers with one mask share it.
        sees = op.cast(op.ReduceMax(bias, [-1]) > lowest(op, bias), bias.dtype)
        bias = bias * sees
    if bias is not None and is_infinite:
        bias = op.Where(op.Equal(bias, lowest(op, bias)), -math.inf, bias)
    logits = scores if bias is None else scores + bias
    if sink is not None:
        logits = op.Pad(logits - sink, [0] * 7 + [1])
    is_wider = op["softmax_precision"] in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
    if is_wider and logits.dtype.bitwidth < 32:
        logits = op.cast(logits, ir.DataType.FLOAT)
    weights = op.cast(op.Softmax(logits, axis=-1), value.dtype)
    if sink is not None:
        weights = op.slice(weights, 3, 0, -1)
    result = _by_group(op, weights, value)
    if sees is None:
        return Attended(result, weights)
    sees = op.cast(sees, value.dtype)
    return Attended(result * sees, weights * sees)


def _by_group(op: Builder, rows: Term, shared: Term) -> Term:
    """Multiply each head's rows by its group's matrix. Stacking the rows saves copying that."""
    heads, groups = fixed(op, rows, 1), fixed(op, shared, 1)
    op.need(heads % groups == 0)
    if heads == groups:
        return rows @ shared
    length = rows.shape[2]
    stacked = op.reshape(rows, [None, groups, length * heads // groups if length else -1, None])
    return op.reshape(stacked @ shared, [None, heads, length or -1, None])
