"""Products of 8-bit integers: by one another, and exactly in wider types."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from passmgr.rules import EXACT, ROUNDING, Builder, Rules, Term
from passmgr.rules.standard.quantised import (
    FLOAT,
    INT8,
    INT32,
    UINT8,
    along,
    centred,
    padded,
    quantised,
    with_sign,
)

RULES = Rules()
_EXACT_UP_TO = 2**24
"""float32 holds every integer up to this."""
_MOST_CHUNKS = 64
_INTEGER = "MatMulInteger ConvInteger"
_SIGNED = f"{_INTEGER} QLinearMatMul QLinearConv"


class _Factor(NamedTuple):
    """An operand, its zero point shaped to broadcast over it, and the axis that is summed."""

    codes: Term
    zero: Term | None
    axis: int

    @property
    def largest(self) -> int:
        """The most that a code can differ from the zero point."""
        dtype, zero = self.codes.dtype, self.zero
        low, high = (0, 0) if zero is None else (zero.range.low, zero.range.high)
        return int(max(dtype.max - low, high - dtype.min))

    def widened(self, op: Builder, dtype: ir.DataType = FLOAT) -> Term:
        return centred(op, self.codes, self.zero, dtype)

    def chunk(self, op: Builder, start: int, end: int) -> Term:
        if self.codes.is_constant:  # sliced ahead of a run, while it is narrow
            return centred(op, op.slice(self.codes, self.axis, start, end), self.zero)
        return op.slice(self.widened(op), self.axis, start, end)


def _factors(
    op: Builder, a: Term, b: Term, a_zero: Term | None = None, b_zero: Term | None = None
) -> tuple[_Factor, _Factor]:
    is_conv = op.op_type == "ConvInteger"
    a_zero = None if a_zero is None else along(op, a_zero, 1)
    b_zero = None if b_zero is None else along(op, b_zero, b.rank - 1 if is_conv else 0)
    axes = (1, 1) if is_conv else (a.rank - 1, max(b.rank - 2, 0))
    return _Factor(a, a_zero, axes[0]), _Factor(b, b_zero, axes[1])


def _depth(op: Builder, a: _Factor, b: _Factor) -> tuple[int, int]:
    """Return the size of the summed axis, and how many products each step along it adds."""
    if op.op_type == "ConvInteger":
        size, window = b.codes.dims[1], math.prod(b.codes.dims[2:])
    else:
        size, window = b.codes.shape[b.axis] or a.codes.shape[a.axis] or 0, 1
    op.need(size and window)
    return size, window


def _product(op: Builder, a: Term, b: Term) -> Term:
    is_conv = op.op_type == "ConvInteger"
    return op.cast(op.Conv(a, b, **op.attributes) if is_conv else a @ b, INT32)


@RULES.of(_INTEGER, EXACT)
def integer_product_by_chunks(op: Builder, *inputs: Any) -> Term:
    """Each chunk of the summed axis is short enough to be exact in float32."""
    a, b = _factors(op, *inputs)
    size, window = _depth(op, a, b)
    longest = _EXACT_UP_TO // (a.largest * b.largest * window)
    op.need(size <= longest * (_MOST_CHUNKS if op["group"] in (None, 1) else 1))
    if size <= longest:
        return _product(op, a.widened(op), b.widened(op))
    length = math.ceil(size / math.ceil(size / longest))
    spans = [(start, start + length) for start in range(0, size, length)]
    parts = [_product(op, a.chunk(op, *span), b.chunk(op, *span)) for span in spans]
    return functools.reduce(operator.add, parts)


@RULES.of(_INTEGER, EXACT)
def integer_product_by_digits(op: Builder, *inputs: Any) -> Term:
    """The first operand is split into digits that are small enough to be exact in float32."""
    a, b = _factors(op, *inputs)
    bits = (_EXACT_UP_TO // (b.largest * math.prod(_depth(op, a, b)))).bit_length() - 1
    op.need(0 < bits < 8)
    rest, weights, digits = a.widened(op), b.widened(op), []
    for _ in range(math.ceil(8 / bits) - 1):
        higher = op.Floor(rest * 0.5**bits)
        digits.append(rest - higher * 2**bits)
        rest = higher
    total = _product(op, rest, weights)
    for digit in reversed(digits):
        total = total * 2**bits + _product(op, digit, weights)
    return total


@RULES.of("MatMulInteger", EXACT)
def integer_product_by_int32(op: Builder, *inputs: Any) -> Term:
    a, b = _factors(op, *inputs)
    return a.widened(op, INT32) @ b.widened(op, INT32)


def _resigned(data: ir.DataType, weights: ir.DataType) -> Callable[..., Term]:
    """Return the rule for the same product on data and weights of these types."""

    def build(op: Builder, *given: Any) -> Term:
        is_linear = op.op_type.startswith("QLinear")
        inputs = padded(given, 9)
        places = ((0, 2), (3, 5)) if is_linear else ((0, 2), (1, 3))
        old = [inputs[codes].dtype for codes, _ in places]
        op.need(old != [data, weights])
        for pair, before, after in zip(places, old, (data, weights), strict=True):
            for k in pair:
                inputs[k] = with_sign(op, inputs[k], before, after)
        if not is_linear:
            return op.same(*inputs)[0]  # type: ignore[no-any-return]
        inputs[7] = with_sign(op, inputs[7], op.result.dtype, data)
        return with_sign(op, op.same(*inputs)[0], data, op.result.dtype)

    build.__name__ = f"product_by_{data.name}_and_{weights.name}".lower()
    return build


for _types in ((INT8, INT8), (UINT8, INT8), (UINT8, UINT8)):
    RULES.of(_SIGNED, EXACT)(_resigned(*_types))


def _requantised(op: Builder, sums: Term, scale: Term, y_scale: Term, y_zero: Term) -> Term:
    """Scale in ONNX Runtime's order, which decides where results round."""
    scaled = op.cast(sums, FLOAT) * (scale / along(op, op.cast(y_scale, FLOAT)))
    return quantised(op, scaled, 1.0, along(op, y_zero))


@RULES.of("QLinearMatMul", EXACT)
def qlinear_matmul_by_integer(op: Builder, *inputs: Term) -> Term:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    op.need({a.dtype, b.dtype, y_zero.dtype} <= {INT8, UINT8})  # it also takes 8-bit floats
    op.need(along(op, a_scale).rank == 0 and y_scale.size == 1)
    op.need(b_scale.rank < 2 or a.rank > 1)
    scale = along(op, op.cast(a_scale, FLOAT)) * along(op, op.cast(b_scale, FLOAT))
    return _requantised(op, op.MatMulInteger(a, b, a_zero, b_zero), scale, y_scale, y_zero)


@RULES.of("QLinearConv com.microsoft::QLinearConv", EXACT)
def qlinear_conv_by_integer(op: Builder, *inputs: Any) -> Term:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = padded(inputs, 9)
    settings, spatial = dict(op.attributes), w.rank - 2
    is_last = settings.pop("channels_last", 0)
    x = channels_first(op, x, is_last)
    if w_zero.range.low == w_zero.range.high:
        w_zero = op.constant(w_zero.range.low, w.dtype)
    if w_zero.size == 1:
        sums = op.ConvInteger(x, w, x_zero, w_zero, **settings)
    else:  # few runtimes take a zero point for each channel, so it scales the sum of each window
        ones = np.ones([1 if op["group"] in (None, 1) else w.dims[0], *w.dims[1:]])
        windows = op.ConvInteger(x, op.constant(ones, w.dtype), x_zero, **settings)
        excess = windows * along(op, op.cast(w_zero, INT32), spatial)
        sums = op.ConvInteger(x, w, x_zero, **settings) - excess
    sums = sums if bias is None else sums + along(op, bias, spatial)
    scale = along(op, x_scale) * along(op, w_scale, spatial)
    return channels_last(op, _requantised(op, sums, scale, y_scale, y_zero), is_last)


def channels_first(op: Builder, x: Term, is_last: int) -> Term:
    """Return an image with its channels on axis 1."""
    return op.transpose(x, 0, x.rank - 1, *range(1, x.rank - 1)) if is_last else x


def channels_last(op: Builder, x: Term, is_last: int) -> Term:
    """Undo `channels_first`."""
    return op.transpose(x, 0, *range(2, x.rank), 1) if is_last else x


@RULES.of("com.microsoft::QGemm", EXACT)
def qgemm_by_integer(op: Builder, *inputs: Any) -> Term:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero = padded(inputs, 9)
    op.need((y_scale is None) == (y_zero is None))
    a = op.transpose(a, 1, 0) if op["transA"] else a
    b = op.transpose(b, 1, 0) if op["transB"] else b
    sums = op.MatMulInteger(a, b, a_zero, b_zero)
    sums = sums if bias is None else sums + bias
    scale = op.attributes.get("alpha", 1.0) * along(op, a_scale) * b_scale
    if y_scale is None:
        return op.cast(sums, FLOAT) * scale  # type: ignore[no-any-return]
    return _requantised(op, sums, scale, y_scale, y_zero)


@RULES.of("com.microsoft::MatMulIntegerToFloat", ROUNDING)
def scaled_product_by_integer(op: Builder, *inputs: Any) -> Term:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = padded(inputs, 7)
    op.need(a.rank > 1 or max(a_scale.rank, b_scale.rank) < 2)
    scale = along(op, op.cast(a_scale, FLOAT)) * along(op, op.cast(b_scale, FLOAT))
    scaled = op.cast(op.MatMulInteger(a, b, a_zero, b_zero), FLOAT) * scale
    scaled = scaled if bias is None else scaled + along(op, op.cast(bias, FLOAT))
    return op.cast(scaled, op.result.dtype)


@RULES.of("com.microsoft::DynamicQuantizeMatMul", ROUNDING)
def dynamic_product_by_integer(op: Builder, a: Term, *inputs: Any) -> Term:
    b, b_scale, b_zero, bias = padded(inputs, 4)
    codes, scale, zero = op.DynamicQuantizeLinear(a, outputs=3)
    operands = codes, b, scale, b_scale, zero, b_zero, bias
    return op.one("com.microsoft::MatMulIntegerToFloat", *operands)
