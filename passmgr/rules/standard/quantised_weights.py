"""Weights in blocks, with several packed into each byte."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.ir.analysis.const_eval import Array
from passmgr.rules import EXACT, ROUNDING, Builder, Rules, Term
from passmgr.rules.standard.quantised import (
    FLOAT,
    INT8,
    UINT8,
    centred,
    dequantised,
    padded,
    retyped,
)

RULES = Rules()


def _unpacks_ahead(packed: Term, bits: int) -> bool:
    """Tell whether a byte for each code keeps a weight within twice its size."""
    return packed.is_constant and bits >= 4


def _unpacked(op: Builder, packed: Term, bits: int, *, signed: bool = False) -> Term:
    """Return a byte for each code along the last axis, where the lowest bits come first.

    Args:
        signed: Subtract the middle of their range, which is the zero point if there is none.
    """
    op.need(bits in (2, 4, 8) and packed.dtype == UINT8 and packed.shape[-1])
    dtype, middle = (INT8, 2 ** (bits - 1)) if signed else (UINT8, 0)
    if bits == 8:
        return retyped(op, packed, dtype, -middle)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    length = (packed.shape[-1] or 0) * len(shifts)
    if _unpacks_ahead(packed, bits):
        dims = [*packed.dims[:-1], length]

        def unpack(array: Array) -> Array:
            # Each byte is widened to one for each of its codes, which are then shifted into place.
            wide = np.ascontiguousarray(array, f"<u{len(shifts)}")
            for step in (12, 6) if bits == 2 else (4,):
                wide |= wide << step
            codes = wide.view(dtype.numpy())
            codes &= 2**bits - 1
            codes -= middle
            return codes.reshape(dims)

        return op.computed(unpack, packed, dtype=dtype, dims=dims)
    kept = [None] * packed.rank
    shifted = op.Floor(op.cast(op.reshape(packed, [*kept, 1]), FLOAT) * 0.5**shifts)
    codes = shifted - op.Floor(shifted * 0.5**bits) * 2**bits
    codes = op.reshape(codes - middle if signed else codes, [*kept[1:], length])
    return op.boundary_cast(codes, dtype)


def _matmul_nbits(op: Builder, a: Term, *inputs: Any, nibbles: bool = False) -> Term:
    """`accuracy_level` allows a runtime to round the first operand, which this never does."""
    packed, scales, zeros, groups, bias = padded(inputs, 5)
    op.need(groups is None and not op["weight_prepacked"])
    depth, columns, block = op["K"], op["N"], op["block_size"]
    bits, count = op.attributes.get("bits", 4), math.ceil(depth / block)

    def matrix(term: Term) -> Term:
        return op.reshape(term, [columns, term.size // columns])

    def turned(term: Term, length: int) -> Term:
        term = op.transpose(op.slice(term, 1, 0, length), 1, 0)
        if not nibbles or term.kind == "f":
            return term
        return retyped(op, term, ir.DataType.INT4 if term.dtype == INT8 else ir.DataType.UINT4)

    op.need(depth and columns)
    codes = _unpacked(op, matrix(packed), bits, signed=zeros is None)
    scales = turned(matrix(scales), count)
    if zeros is not None and zeros.kind == "f":
        op.need(not nibbles)
        codes = op.reshape(turned(codes, count * block), [count, block, columns])
        zeros = op.reshape(turned(matrix(zeros), count), [count, 1, columns])
        weights = centred(op, codes, zeros, a.dtype) * op.reshape(scales, [count, 1, columns])
        weights = op.slice(op.reshape(weights, [count * block, columns]), 0, 0, depth)
    else:
        zeros = None if zeros is None else turned(_unpacked(op, matrix(zeros), bits), count)
        weights = dequantised(op, turned(codes, depth), scales, zeros, axis=0, block_size=block)
    return a @ weights if bias is None else a @ weights + bias


@RULES.of("com.microsoft::MatMulNBits", ROUNDING)
def matmul_nbits_by_bytes(op: Builder, a: Term, *inputs: Term | None) -> Term:
    return _matmul_nbits(op, a, *inputs)


@RULES.of("com.microsoft::MatMulNBits", ROUNDING)
def matmul_nbits_by_int4(op: Builder, a: Term, *inputs: Term | None) -> Term:
    op.need(op.attributes.get("bits", 4) == 4)
    op.need(all(term is None or term.is_constant for term in inputs[:3]))
    return _matmul_nbits(op, a, *inputs, nibbles=True)


@RULES.of("com.microsoft::GatherBlockQuantized", EXACT)
def gather_blocks_by_gather(
    op: Builder, data: Term, indices: Term, scales: Term, zeros: Term | None = None
) -> Term:
    """Only the rows that are asked for are dequantised, unless blocks run across them."""
    op.need(data.kind in "iu")
    settings = {"gather_axis": 0, "quantize_axis": 1, "block_size": 128, "bits": 4} | op.attributes
    axis, blocked = settings["gather_axis"] % data.rank, settings["quantize_axis"] % data.rank
    bits, block = settings["bits"], settings["block_size"]

    def rows(term: Term) -> Term:
        return term if axis == blocked else op.one("Gather", term, indices, axis=axis)

    def codes(term: Term, *, signed: bool = False) -> Term:
        if data.dtype != UINT8:
            return rows(retyped(op, term, INT8))
        if _unpacks_ahead(term, bits):
            return rows(_unpacked(op, term, bits, signed=signed))
        return _unpacked(op, rows(term), bits, signed=signed)

    op.need(data.dtype != UINT8 or axis < blocked == data.rank - 1)
    moved = blocked + (indices.rank - 1 if blocked > axis else 0)
    zero = None if zeros is None else op.slice(codes(zeros), moved, 0, scales.dims[blocked])
    x = codes(data, signed=zeros is None)
    result = dequantised(op, x, rows(scales), zero, axis=moved, block_size=block)
    return op.one("Gather", result, indices, axis=axis) if axis == blocked else result
