"""The one-call forms that torch's own transformer layers take in inference, opened up again."""

import math
from typing import Any

import torch
from torch.nn import functional

_BY_KEY = 1  # the type of a mask of [batch, keys]. The others broadcast as they are.


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    if query.device.type != "cpu" or query.is_nested:
        return NotImplemented
    parts = zip((query, key, value), qkv_weight.split(width), qkv_bias.split(width), strict=True)
    q, k, v = (functional.linear(*p).unflatten(-1, (heads, -1)).transpose(1, 2) for p in parts)
    scores = (q / math.sqrt(width // heads)) @ k.transpose(2, 3)
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _BY_KEY else mask
        scores = scores.masked_fill(mask.bool(), -math.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, None
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    if x.device.type != "cpu" or x.is_nested:
        return NotImplemented
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    norm_1, norm_2, up, down = (rest[start : start + 2] for start in (7, 9, 11, 13))
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        given: tuple[Any, ...] = (*projections, mask, False, False, mask_type)
        return _attention(x, x, x, width, heads, *given)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, (scale, shift) in ((attend, norm_1), (feed_forward, norm_2)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, eps)
    return x


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
