"""The attention operators with their caches, and rotary embeddings: ONNX's and ONNX Runtime's."""

from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.rules import ROUNDING, Rules
from passmgr.rules.builder import Builder, Term
from passmgr.rules.standard.heads import (
    INT32,
    after,
    attend,
    capped,
    count_to,
    cut,
    fixed,
    join_heads,
    lowest,
    masked,
    per_sample,
    rotated,
    rows_of,
    scores_of,
    size_of,
    split_heads,
)

RULES = Rules()
_Results = tuple[Term | None, ...]
_MASK_FILTER = -10000.0


@RULES.of("Attention", ROUNDING)
def attention_by_softmax(
    op: Builder,
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    lengths: Term | None = None,
) -> _Results:
    """Before opset 25, ONNX Runtime takes the least finite number in a mask for minus infinity."""
    op.need(query.dtype == value.dtype and (past_key is None or lengths is None))
    keys = after(op, past_key, split_heads(op, key, op["kv_num_heads"]))
    values = after(op, past_value, split_heads(op, value, op["kv_num_heads"]))
    before = op.constant(0, INT32) if past_key is None else size_of(op, past_key, 2)
    columns = count_to(op, before + size_of(op, key, -2))
    rows, visible = rows_of(op, query, -2) + before, []
    if lengths is not None:
        ends = per_sample(op, op.bounded(lengths, 0, 2**31 - 1))
        rows = rows + (ends - size_of(op, query, -2))
        visible.append(columns < ends)
    left, right = op["left_window_size"], 0 if op["is_causal"] else op["right_window_size"]
    op.need(max(left or 0, right or 0) < 2**30)
    if left is not None and left >= 0:
        visible.append(rows - (left + 1) < columns)
    if right is not None and right >= 0:
        visible.append(columns < rows + (right + 1))
    may_be_blind = mask is not None or lengths is not None or (left is not None and left >= 0)
    hidden, is_literal = lowest(op, query), op.opset >= 25
    # A device without infinities may take them in a constant bias, but not in one from inputs.
    is_infinite = is_literal and mask is None and lengths is None
    if mask is not None:
        op.need(mask.rank and mask.dtype in (query.dtype, ir.DataType.BOOL))
        widths = mask.shape[-1], keys.shape[2]
        if is_literal if None in widths else widths[0] != widths[1]:  # it may stop short
            width = size_of(op, mask, -1)
            visible.append(columns < width)
            mask = op.one("Gather", mask, op.Min(columns, width - 1), axis=-1)
        if mask.kind == "b":
            visible, mask = [*visible, mask], None
    shown = masked(op, mask, visible, op.constant(-np.inf, query.dtype) if is_literal else hidden)
    if mask is not None:
        visible += [~(mask < hidden)] if is_literal else []
        mask = op.Max(mask, np.nextafter(hidden.array, -hidden.array) if is_literal else hidden)
    products = scores_of(op, split_heads(op, query, op["q_num_heads"]), keys)
    scores, bias = capped(op, products), masked(op, mask, visible, hidden)
    result, weights = attend(
        op, scores, bias, values, may_be_blind=may_be_blind, is_infinite=is_infinite
    )
    stages = dict(enumerate([products, scores, _plus(scores, shown), weights]))
    result = result if query.rank == 4 else join_heads(op, result)
    return result, keys, values, stages.get(op["qk_matmul_output_mode"])


@RULES.of("com.microsoft::Attention", ROUNDING)
def projecting_attention_by_softmax(
    op: Builder,
    x: Term,
    weights: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    extra: Term | None = None,
    *_: Term | None,
) -> _Results:
    return _self_attention(
        op, x, x @ weights if bias is None else x @ weights + bias, mask, past, extra
    )


@RULES.of("com.microsoft::QAttention", ROUNDING)
def quantised_attention_by_softmax(
    op: Builder,
    x: Term,
    weights: Term,
    bias: Term,
    x_scale: Term,
    weight_scale: Term,
    mask: Term | None = None,
    x_zero: Term | None = None,
    weight_zero: Term | None = None,
    past: Term | None = None,
) -> _Results:
    product = op.cast(op.MatMulInteger(x, weights, x_zero, weight_zero), bias.dtype)
    return _self_attention(op, x, product * (x_scale * weight_scale) + bias, mask, past, None)


@RULES.of("com.microsoft::MultiHeadAttention", ROUNDING)
def multi_head_attention_by_softmax(
    op: Builder,
    query: Term,
    key: Term | None = None,
    value: Term | None = None,
    bias: Term | None = None,
    mask: Term | None = None,
    extra: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    *beams: Term | None,
) -> _Results | None:
    if key is None or value is None or any(x is not None for x in beams):
        return None
    operands, heads = [query, key, value], op["num_heads"]
    is_cached = key.rank == 4  # keys and values that were projected earlier, bias and all
    op.need(not is_cached or (past_key is None and len(op.results) == 1))
    if bias is not None:
        parts = cut(op, bias, 0, [fixed(op, x, -1) for x in operands[: 1 if is_cached else 3]])
        operands[: len(parts)] = [x + part for x, part in zip(operands, parts, strict=False)]
    queries, keys, values = (split_heads(op, x, heads) for x in operands)
    keys, values = after(op, past_key, keys), after(op, past_value, values)
    before = op.constant(0, INT32) if past_key is None else size_of(op, past_key, 2)
    offsets = _plus(extra, _padding(op, query, key, before, mask, keys))
    result = attend(op, scores_of(op, queries, keys), offsets, values).result
    return join_heads(op, result), keys, values


@RULES.of("com.microsoft::GroupQueryAttention", ROUNDING)
def group_query_attention_by_softmax(
    op: Builder,
    query: Term,
    key: Term | None,
    value: Term | None,
    past_key: Term | None,
    past_value: Term | None,
    last: Term,
    total: Term,
    cos: Term | None = None,
    sin: Term | None = None,
    positions: Term | None = None,
    extra: Term | None = None,
    sink: Term | None = None,
    *others: Term | None,
    is_full: bool = False,
) -> _Results:
    """Each sample has its own length, and the cache may have room to spare, unless it `is_full`."""
    op.need(all(x is None for x in others) and not op["sliding_window_cache"])
    op.need(past_key is None or past_key.dtype == query.dtype)
    heads, groups = op["num_heads"], op["kv_num_heads"]
    if key is None or value is None:
        packed = split_heads(op, query, heads + 2 * groups)
        queries, keys, values = cut(op, packed, 1, [heads, groups, groups])
    else:
        op.need(None in (key.shape[1], query.shape[1]) or key.shape[1] == query.shape[1] != 0)
        queries = split_heads(op, query, heads)
        keys, values = split_heads(op, key, groups), split_heads(op, value, groups)
    ends = per_sample(op, last) + 1
    before = op.Max(ends - size_of(op, query, 1), 0)  # a first prompt may end in padding
    rows = before + rows_of(op, query, 1)
    if op["do_rotary"] and cos is not None and sin is not None:
        places = op.reshape(rows, [None, 1, None])
        if positions is not None:
            # In a first prompt, ONNX Runtime counts on from the very first position.
            given = op.cast(op.bounded(_one_head(op, positions), 0, 2**31 - 1), INT32)
            first = op.Slice(given, [0, 0], [1, 1], [0, 2])
            places = op.Where(op.Equal(total, size_of(op, query, 1)), first + places, given)
        angles, is_mixed = (
            (op.Gather(cos, places), op.Gather(sin, places)),
            op["rotary_interleaved"],
        )
        queries, keys = (rotated(op, x, *angles, interleaved=is_mixed) for x in (queries, keys))
    room = op.reshape(total, [])
    if len(op.results) > 1 and op.results[1] is not None and op.results[1].shape[2] is not None:
        room = size_of(op, op.results[1], 2)
    elif past_key is not None:
        room = op.Max(room, size_of(op, past_key, 2))
    columns = count_to(op, room)
    if is_full:
        keys, values = after(op, past_key, keys), after(op, past_value, values)
    elif past_key is not None and past_value is not None:
        sources = _sources(op, query, past_key, before, columns)
        keys, values = (_written(op, *x, sources) for x in ((past_key, keys), (past_value, values)))
    caches = keys, values
    if extra is not None:  # it covers the total length, and not the spare room
        width = size_of(op, extra, 3)
        columns = count_to(op, width)
        keys, values = (op.Slice(x, [0], op.reshape(width, [1]), [2]) for x in caches)
    limits, window = ends if op["causal"] == 0 else op.Min(rows + 1, ends), op["local_window_size"]
    visible = [columns < limits]
    if window is not None and window >= 0:
        op.need(op["causal"] != 0 and 0 < window < 2**30)
        visible.append(limits - (window + 1) < columns)
    if sink is not None:
        sink = op.reshape(sink, [heads, 1, 1])
    elif op["smooth_softmax"] == 1:
        sink = op.constant(0, query.dtype)
    scores = capped(op, scores_of(op, queries, keys))
    bias = masked(op, extra, visible, lowest(op, query))
    result = attend(op, scores, bias, values, sink=sink).result
    return join_heads(op, result), *caches


def with_growing_cache(op: Builder, *inputs: Any) -> _Results:
    """GroupQueryAttention on one sample, whose cache has just the rows of its earlier tokens."""
    query, past = inputs[0], inputs[3]
    op.need(past is not None)
    total = size_of(op, past, 2) + size_of(op, query, 1)
    given: list[Any] = [*inputs[:5], total - 1, total, *inputs[7:]]
    return group_query_attention_by_softmax(op, *given, is_full=True)  # type: ignore[no-any-return]


@RULES.of("RotaryEmbedding", ROUNDING)
def rotary_embedding_by_mul(
    op: Builder, x: Term, cos: Term, sin: Term, positions: Term | None = None
) -> Term:
    if positions is not None:
        cos, sin = op.Gather(cos, positions), op.Gather(sin, positions)
    return _embedded(op, x, op["num_heads"], cos, sin)


@RULES.of("com.microsoft::RotaryEmbedding", ROUNDING)
def cached_rotary_embedding_by_mul(
    op: Builder, x: Term, positions: Term, cos: Term, sin: Term
) -> Term:
    op.need(op["scale"] in (None, 1) and not op["is_packed_batching"])
    if positions.rank < 2:  # only the first is given
        first = op.cast(op.bounded(positions, 0, 2**31 - 1), INT32)
        positions = op.reshape(first, [1, 1]) + count_to(op, size_of(op, x, -2))
    heads = op["num_heads"]
    if x.rank == 3 and not op["rotary_embedding_dim"]:
        heads = fixed(op, x, 2) // (2 * fixed(op, cos, 1))
    return _embedded(op, x, heads, op.Gather(cos, positions), op.Gather(sin, positions))


def _embedded(op: Builder, x: Term, heads: int, cos: Term, sin: Term) -> Term:
    """Rotate every head by angles that are given for each sample and position."""
    if x.rank == 3:
        op.need(heads and fixed(op, x, 2) % heads == 0)
        apart = op.reshape(x, [None, None, heads, fixed(op, x, 2) // heads])
        cos, sin = (op.reshape(a, [None, None, 1, fixed(op, a, 2)]) for a in (cos, sin))
    else:
        apart, cos, sin = x, _one_head(op, cos), _one_head(op, sin)
    op.need(2 * fixed(op, cos, 3) == (op["rotary_embedding_dim"] or fixed(op, apart, 3)))
    turned = rotated(op, apart, cos, sin, interleaved=op["interleaved"])
    return op.reshape(turned, [None, None, x.shape[2]]) if x.rank == 3 else turned


def _self_attention(
    op: Builder, x: Term, packed: Term, mask: Term | None, past: Term | None, extra: Term | None
) -> _Results:
    """Attend with the projections of x. One cache holds keys and values along its first axis."""
    op.need(not op["do_rotary"] and not op["past_present_share_buffer"])
    sizes = op["qkv_hidden_sizes"] or [fixed(op, packed, 2) // 3] * 3
    queries, keys, values = (split_heads(op, p, op["num_heads"]) for p in cut(op, packed, 2, sizes))
    before = op.constant(0, INT32)
    if past is not None:
        before = size_of(op, past, 3)
        keys = after(op, op.Gather(past, op.constant(0)), keys)
        values = after(op, op.Gather(past, op.constant(1)), values)
    offsets = _plus(extra, _padding(op, x, x, before, mask, keys))
    result = join_heads(op, attend(op, scores_of(op, queries, keys), offsets, values).result)
    if len(op.results) == 1:
        return (result,)
    return result, op.Concat(op.Unsqueeze(keys, [0]), op.Unsqueeze(values, [0]), axis=0)


def _padding(
    op: Builder, query: Term, key: Term, before: Term, mask: Term | None, like: Term
) -> Term | None:
    """Return the bias for ONNX Runtime's masks, and for its attribute ``unidirectional``."""
    columns, visible = count_to(op, before + size_of(op, key, -2)), []
    if mask is None or mask.shape[1:] == (1,):
        pass
    elif mask.rank == 1:
        visible = _within(op, columns, mask, size_of(op, query, 0))
    elif mask.rank == 2:
        is_kept = mask > 0
        if mask.shape[1] is None:  # a mask of one column is a placeholder
            is_kept = is_kept | (size_of(op, mask, 1) < 2)
        visible = [op.Unsqueeze(is_kept, [1, 2])]
    else:
        op.need(mask.rank == 3)
        visible = [_one_head(op, mask) > 0]
    low, given = lowest(op, like), op["mask_filter_value"]
    hidden = op.constant(max(_MASK_FILTER if given is None else given, float(low.array)), low.dtype)
    bias = masked(op, None, visible, hidden)
    if not op["unidirectional"] or query.shape[1] == 1:
        return bias
    counts = rows_of(op, query, 1) + 1
    is_earlier = columns < counts + before
    if key is not query and (key.shape[-2] is None or key.shape[-2] != query.shape[1]):
        is_earlier = is_earlier | op.Equal(counts, size_of(op, query, 1))  # the last sees all
    return masked(op, bias, [is_earlier], low)


def _within(op: Builder, columns: Term, mask: Term, batch: Term) -> list[Term]:
    """Compare with each sample's end, and with its start if the mask goes on to give those."""
    count, samples = size_of(op, mask, 0), count_to(op, batch)
    visible = [columns < per_sample(op, op.Gather(mask, samples))]
    has_starts = op.Equal(count, batch + batch)
    if not has_starts.is_constant or has_starts.array:
        starts = op.Gather(mask, samples + (count - batch)) * op.cast(has_starts, INT32)
        visible.append(per_sample(op, starts) < columns + 1)
    return visible


def _sources(op: Builder, query: Term, past: Term, before: Term, columns: Term) -> Term:
    """Return, for each row of the new cache, the row of `_written`'s table that it holds."""
    room, groups = size_of(op, past, 2), op["kv_num_heads"]
    blank, before = room + size_of(op, query, 1), op.reshape(before, [None, 1, 1])
    skipped = op.cast(before < columns + 1, INT32) * (room - before)
    blocks = op.reshape(count_to(op, size_of(op, query, 0) * groups), [-1, groups, 1])
    return blocks * (blank + 1) + op.one("Min", columns + skipped, blank)


def _written(op: Builder, past: Term, new: Term, sources: Term) -> Term:
    """Return a cache that holds, for each sample, its past, then the new rows, then zeros."""
    table = after(op, past, op.Pad(new, [0, 0, 0, 0, 0, 0, 1, 0]))
    return op.one("Gather", op.reshape(table, [-1, fixed(op, new, 3)]), sources)


def _one_head(op: Builder, x: Term) -> Term:
    return op.one("Unsqueeze", x, [1])


def _plus(a: Term | None, b: Term | None) -> Term | None:
    return b if a is None else a if b is None else a + b
