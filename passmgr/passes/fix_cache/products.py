"""Multiplying with the cache where it lies.

An export joins the cache to the new rows, repeats it for each head of a group, transposes it and
scales it: up to four copies in each step. Here the queries are rearranged in its place.
"""

import functools
import math

import numpy as np

from passmgr.passes.fix_cache.attention import Product
from passmgr.passes.fix_cache.probes import Probes
from passmgr.passes.fix_cache.tables import emit
from passmgr.sdk.rewriting import Rewriter


def multiply_in_place(editor: Rewriter, product: Product, probes: Probes) -> bool:
    """Split a product into one with the cache and one with the new rows, if its layout is usual."""
    node, rows, joined, has_keys = product
    if not _is_usual(product, probes):
        return False
    assert rows.join is not None
    op, (past, new) = functools.partial(emit, editor, node), rows.join.inputs
    context, result = probes.decoder.context, list(probes.step.shape(node.outputs[0]))
    *groups, _, size = joined.shape
    count, last = math.prod(result[:-1]) // math.prod(groups), len(groups) + 1
    swap = [*range(len(groups)), last, last - 1]

    left = op("Reshape", node.inputs[0], [*groups, count, -1])
    for scaling in rows.scalings:
        factor = scaling.inputs[scaling.inputs[0] in probes.data]
        left = op(scaling.op_type, left, op("Reshape", factor, [1]))
    if has_keys:
        if count < size:  # the scores are fewer than the keys' elements
            old = op("Transpose", op("MatMul", past, op("Transpose", left, perm=swap)), perm=swap)
        else:
            old = op("MatMul", left, op("Transpose", past, perm=swap))
        whole = op("Concat", old, op("MatMul", left, op("Transpose", new, perm=swap)), axis=last)
        result[-1] += context
    else:
        old = op("MatMul", op("Slice", left, [0], [context], [last]), past)
        own = op("Slice", left, [context], [context + probes.step.tokens], [last])
        whole = op("Add", old, op("MatMul", own, new))
    editor.substitute(node, "Reshape", [whole, editor.constant(node, np.array(result, np.int64))])
    return True


def _is_usual(product: Product, probes: Probes) -> bool:
    """Tell whether the operand is the joined rows, with each group's repeated for its heads."""
    node, rows, joined, has_keys = product
    left, early = node.inputs[0], probes.early
    if rows.is_converted or left not in probes.data or left is None or joined.ndim < 2:
        return False
    heads, matrix = early.shape(node.outputs[0])[:-2], joined.shape[-2:]
    operand = np.swapaxes(rows.index, -1, -2) if has_keys else rows.index
    if early.shape(left)[:-2] != heads or operand.shape[-2:] != matrix:
        return False
    groups = joined.reshape(-1, *matrix)
    expected = np.repeat(groups, math.prod(heads) // len(groups), axis=0)
    return np.array_equal(np.broadcast_to(operand, heads + matrix).reshape(-1, *matrix), expected)
