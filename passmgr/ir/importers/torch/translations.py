"""The operators that torch's exporter gets wrong, or writes in a form that no device takes."""

import itertools
import math
from typing import Any

import onnx_ir as ir
import onnxscript
import torch
from onnxscript.function_libs.torch_lib.ops import core, nn

op: Any = onnxscript.opset18


def _attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Give zeros where all keys are masked, as in left padding, and not NaN or a mean."""
    if attn_mask is None:
        return nn.aten_scaled_dot_product_attention(query, key, value, None, *args, **kwargs)
    is_bool = attn_mask.dtype == ir.DataType.BOOL
    zero, masked = (
        op.Constant(value=ir.tensor(number, dtype=query.dtype))
        for number in (0.0, query.dtype.min if is_bool else -math.inf)
    )
    mask = op.Where(attn_mask, zero, masked) if is_bool else attn_mask
    is_blind = op.Equal(op.ReduceMax(mask, [-1]), masked)
    mask = op.Where(is_blind, zero, mask)
    mask.dtype = query.dtype
    result = nn.aten_scaled_dot_product_attention(query, key, value, mask, *args, **kwargs)
    return op.Where(is_blind, zero, result)


def _cpu_attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    given = (query, key, value, dropout_p, is_causal, attn_mask, scale)
    _, for_backward = nn.aten__scaled_dot_product_flash_attention_for_cpu(*given)
    result = _attention(query, key, value, attn_mask, dropout_p, is_causal, scale)
    return result, for_backward


def _split_with_sizes(x: Any, split_sizes: Any, dim: int = 0) -> Any:
    """Slice, where the exporter makes a sequence."""
    if not all(isinstance(size, int) for size in split_sizes):
        return core.aten_split_with_sizes(x, split_sizes, dim)
    bounds = itertools.pairwise([0, *itertools.accumulate(split_sizes)])
    return [op.Slice(x, [start], [end], [dim]) for start, end in bounds]


def _split(x: Any, split_size: Any, dim: int = 0) -> Any:
    whole = x.shape[dim]
    if not (isinstance(whole, int) and isinstance(split_size, int) and whole):
        return core.aten_split(x, split_size, dim)
    return _split_with_sizes(x, [split_size] * math.ceil(whole / split_size), dim)


_aten = torch.ops.aten
TRANSLATIONS = {
    _aten.scaled_dot_product_attention.default: _attention,
    _aten._scaled_dot_product_flash_attention_for_cpu.default: _cpu_attention,
    _aten.split.Tensor: _split,
    _aten.split_with_sizes.default: _split_with_sizes,
}
