"""Operands for the layers of networks: windows, norms, recurrences, attention and quantisation."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from passmgr.testing._attributes import result_types
from passmgr.testing._builder import FRACTIONS, Dims, Rejected, Value
from passmgr.testing._drafts import Draft
from passmgr.testing._recipes import POSITIVE, recipe

_IMAGES: tuple[Dims, ...] = (("N", 4, 5, 6), ("N", 4, 7), (1, 2, 4, 5, 4))
_SMALL = FRACTIONS / 2
_SCALES = (0.125, 0.25, 0.0625)
_STEPS = range(-6, 8)


def _image(d: Draft, **more: Any) -> Value:
    """Choose the operand of a sliding window, and the attributes that exclude each other."""
    x = d.data(*_IMAGES[: 1 if d.op in ("DeformConv", "MaxUnpool") else 3], **more)
    if d.has("ceil_mode") and not d.has("strides"):
        d.fix(strides=[2] * (x.rank - 2))
    if d.has("auto_pad"):
        # With dilations, ONNX Runtime pads for the kernel as if it had none.
        d.fix(pads=None, dilations=None, ceil_mode=None)
    return x


@recipe("MaxPool AveragePool LpPool")
def _pool(d: Draft) -> list[Any]:
    x = _image(d)
    if d.has("count_include_pad") and not d.has("pads", "auto_pad"):
        d.fix(pads=[1] * 2 * (x.rank - 2))
    d.results = 2 if d.has("storage_order") else 0
    return [x]


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool LRN MeanVarianceNormalization")
def _whole_image(d: Draft) -> list[Any]:
    if d.op == "LRN" and not d.has("alpha") and d.b.wishes is not None:
        d.fix(alpha=1.5)  # the default is so small that it hides the others
    return [d.data(*_IMAGES[: 3 if "Global" in d.op else 1])]


def _kernel(d: Draft, x: Value, position: int, among: Any = _SMALL) -> Any:
    """Return the weight of a convolution, which makes four channels."""
    group = d.draw("group", [2, 4] if x.shape[1] % 4 == 0 else [2])
    sizes = d.draw("kernel_shape") or d.variant("kernel", (2, 3, 2), (1, 1, 1))[: x.rank - 2]
    channels = (x.shape[1], 4 // group) if d.op == "ConvTranspose" else (4, x.shape[1] // group)
    return d.tensor(position, *channels, *sizes, among=among)


@recipe("Conv")
def _conv(d: Draft) -> list[Any]:
    x = _image(d)
    return [x, _kernel(d, x, 1), d.tensor(2, 4)]


@recipe("ConvTranspose")
def _conv_transpose(d: Draft) -> list[Any]:
    x = d.data(("N", 4, 3, 4), ("N", 4, 5), (1, 2, 2, 3, 2))
    weight, spatial = _kernel(d, x, 1), x.rank - 2
    if d.has("output_padding"):
        d.fix(strides=[2] * spatial)
    sizes = zip(x.shape[2:], weight.shape[2:], strict=True)
    if d.draw("output_shape", [[2 * (size - 1) + kernel - 1 for size, kernel in sizes]]):
        d.fix(strides=[2] * spatial, pads=None, dilations=None, auto_pad=None)
    if d.has("auto_pad"):
        d.fix(pads=None, output_padding=None)  # with which ONNX infers another size than is made
    return [x, weight, d.tensor(2, 4)]


def _slid(d: Draft, sizes: tuple[int, ...], kernel: Any) -> list[int]:
    """Return how many places a window has along each axis."""
    ones = [1] * len(sizes)
    strides, gaps = (d.draw(name) or ones for name in ("strides", "dilations"))
    pads = d.draw("pads") or [0, 0] * len(sizes)
    return [
        max(
            (size + sum(pads[k :: len(sizes)]) - gaps[k] * (kernel[k] - 1) - 1) // strides[k] + 1, 0
        )
        for k, size in enumerate(sizes)
    ]


@recipe("DeformConv")
def _deform(d: Draft) -> list[Any]:
    x = d.data((2, 4, 4, 5))
    weight = _kernel(d, x, 1)
    taps = math.prod(weight.shape[2:]) * d.draw("offset_group", [2])
    places = _slid(d, x.shape[2:], weight.shape[2:])
    offsets, mask = (d.tensor(k, x.shape[0], n * taps, *places) for k, n in ((2, 2), (4, 1)))
    return [x, weight, offsets, d.tensor(3, 4), mask]


@recipe("Col2Im")
def _columns(d: Draft) -> list[Any]:
    d.rank = 4
    places = math.prod(_slid(d, (4, 5), (2, 2)))
    return [d.b.input(d.dtype(0), (2, 8, places)), [4, 5], [2, 2]]


@recipe("MaxUnpool")
def _unpool(d: Draft) -> list[Any]:
    x = d.data((1, 2, 2, 3))
    kernel, strides, pads = d.draw("kernel_shape"), d.draw("strides"), d.draw("pads") or [0] * 4
    sizes = [
        (size - 1) * (strides or [1, 1])[k] + kernel[k] - sum(pads[k::2])
        for k, size in enumerate(x.shape[2:])
    ]
    shape = [*x.shape[:2], *sizes]
    if math.prod(shape) < math.prod(x.shape):
        raise Rejected
    return [x, d.tensor(1, *x.shape, among=range(math.prod(shape))), d.exactly(2, shape)]


@recipe("Resize Upsample")
def _resize(d: Draft) -> list[Any]:
    b, x = d.b, d.data(("N", 2, 4, 5), ("N", 2, 6), (4, 5))
    last = list(range(x.rank))[-1 if x.rank == 3 else -2 :]
    if d.has("cubic_coeff_a", "exclude_outside"):
        d.fix(mode="cubic")
    elif d.has("antialias") and not d.has("mode"):
        d.fix(mode="linear")
    if d.has("extrapolation_value"):
        d.fix(coordinate_transformation_mode="tf_crop_and_resize")
    if d.has("keep_aspect_ratio_policy"):
        d.fix(axes=last)
    axes = d.draw("axes", [last[::-1], last[-1:]]) or range(x.rank)
    # Halves and quarters, so that where a place falls does not hang on rounding.
    factors = [(2, 0.5), (1.5, 2), (0.5, 0.75)] if d.op == "Resize" else [(2, 3), (1.5, 2)]
    factor = dict(zip(last[::-1], d.variant("scales", *factors)[::-1], strict=False))
    scales = np.array([factor.get(axis, 1) for axis in axes], np.float32)
    if b.opset < 11:
        return [x, scales]
    roi: Any = np.zeros(0, np.float32) if b.opset < 13 else None
    if d.draw("coordinate_transformation_mode") == "tf_crop_and_resize":
        roi = [[(0.25, 1.5)[end] if axis in factor else end for axis in axes] for end in (0, 1)]
        roi = np.array(roi, d.dtype(1)).reshape(-1)
    if not (d.wants(3) or d.has("keep_aspect_ratio_policy")):
        return [x, roi, scales]
    sizes = [max(int(x.shape[axis] * factor.get(axis, 1)), 1) for axis in axes]
    return [x, roi, np.zeros(0, np.float32) if b.opset < 13 else None, sizes]


@recipe("GridSample")
def _grid_sample(d: Draft) -> list[Any]:
    x = d.data((2, 2, 4, 5), (1, 2, 3, 4, 3))
    return [x, d.tensor(1, x.shape[0], *[3] * (x.rank - 2), x.rank - 2, among=FRACTIONS * 0.75)]


@recipe("AffineGrid")
def _affine_grid(d: Draft) -> list[Any]:
    sizes = d.variant("sizes", [3, 4], [2, 3, 2])
    return [d.b.input(d.dtype(0), (2, len(sizes), len(sizes) + 1)), [2, 1, *sizes]]


@recipe("RoiAlign MaxRoiPool")
def _regions(d: Draft) -> list[Any]:
    x, boxes = d.data((2, 2, 6, 7)), np.array([[0, 1, 4, 4], [1.25, 0, 5, 3.25]])
    images = [x.shape[0] - 1, 0]
    if d.has("mode"):
        d.fix(sampling_ratio=1)  # with another, ONNX Runtime says that its own result is wrong
    if d.op == "MaxRoiPool":
        return [x, d.exactly(1, np.insert(boxes, 0, images, 1))]
    return [x, d.exactly(1, boxes), images]


@recipe("NonMaxSuppression")
def _suppression(d: Draft) -> list[Any]:
    corners = np.array([[1, 1, 2, 2], [1, 1, 2.25, 2], [2, 2, 3, 3], [2, 1, 4, 4], [9, 9, 12, 11]])
    boxes = d.b.given(dict.fromkeys(d.b.sets, corners[None].astype(np.float32)), (1, 5, 4))
    scores = d.tensor(1, 1, 2, 5, among=POSITIVE)
    return [boxes, scores, [4], d.exactly(3, [0.375]), d.exactly(4, [1])]


@recipe("BatchNormalization InstanceNormalization GroupNormalization")
def _channel_norm(d: Draft) -> list[Any]:
    x = d.data(*_IMAGES)
    groups = d.draw("num_groups", [2, 1, x.shape[1]])
    size = groups if groups and d.b.opset < 21 else x.shape[1]
    if not d.b.dares(4):
        d.fix(training_mode=None)
    elif d.b.opset >= 14 and d.has("momentum"):
        d.fix(training_mode=1)
    d.results = 3 if d.draw("training_mode") else 1
    for position in range(1, d.schema.min_input):
        d.dtype(position, x.dtype.name)
    return [x, *(d.tensor(k, size, among=POSITIVE if k == 4 else None) for k in range(1, 5))]


@recipe("LayerNormalization RMSNormalization")
def _layer_norm(d: Draft) -> list[Any]:
    x = d.data(("N", 3, 4), ("N", 5), (4,))
    d.dtype(1, x.dtype.name)
    shape = x.shape[d.draw("axis") :]
    return [x, d.tensor(1, *shape), d.tensor(2, *shape)]


@recipe("RNN GRU LSTM")
def _recurrent(d: Draft) -> list[Any]:
    x, hidden, gates = d.data((3, 2, 4)), 3, {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op]
    ways = 2 if d.draw("direction") == "bidirectional" else 1
    steps, batch = x.shape[:2][:: -1 if d.draw("layout") else 1]
    names = d.draw("activations") if d.has("activations") else None
    numbers = {name: d.draw(name, [[0.375]]) for name in ("activation_alpha", "activation_beta")}
    if any(numbers.values()):
        names = ["HardSigmoid", "Tanh", "Tanh"][: max(gates - 1, 1)]
    # The runtime has other defaults than ONNX for an activation's numbers, so they are all given.
    for name, takers in zip(numbers, (_TAKE_ALPHA, _TAKE_BETA), strict=True):
        count = sum(each in takers for each in names or ()) * ways
        d.fix(**{name: ((numbers[name] or [0.625]) * count) or None})
    d.fix(hidden_size=hidden, activations=names and names * ways)
    state = (batch, ways, hidden) if d.draw("layout") else (ways, batch, hidden)
    return [
        x,
        d.tensor(1, ways, gates * hidden, x.shape[2], among=_SMALL),
        d.tensor(2, ways, gates * hidden, hidden, among=_SMALL),
        d.tensor(3, ways, 2 * gates * hidden, among=_SMALL),
        d.tensor(4, batch, among=range(max(steps - 1, 1), steps + 1)),
        d.tensor(5, *state),
        d.tensor(6, *state),
        d.tensor(7, ways, 3 * hidden, among=_SMALL),
    ]


_TAKE_BETA = ("HardSigmoid", "ScaledTanh", "Affine")
_TAKE_ALPHA = (*_TAKE_BETA, "LeakyRelu", "Elu")


@recipe("Attention")
def _attention(d: Draft) -> list[Any]:
    heads, shared, dtype = 2, d.variant("shared heads", 2, 1), d.dtype(0)
    is_flat = d.draw("q_num_heads", [heads]) is not None
    d.fix(kv_num_heads=shared if is_flat else None)

    def shape(count: int, length: int) -> tuple[int, ...]:
        return (2, length, count * 4) if is_flat else (2, count, length, 4)

    d.dtype(2, dtype.name)
    q, k, v = (
        d.b.input(d.dtype(n), shape(*s)) for n, s in enumerate([(heads, 3), *[(shared, 3)] * 2])
    )
    past = 2 * d.wants(4)
    pasts = [d.b.random(dtype, (2, shared, past, 4), seed) if past else None for seed in (1, 2)]
    mask = d.tensor(3, 3, past + 3) if d.dtype(3, dtype.name) in (dtype, bool) else None
    d.results = 4 if d.has("qk_matmul_output_mode") else 3 if past else 1
    return [q, k, v, mask, *pasts, None if past else d.exactly(6, [3, 2])]


@recipe("RotaryEmbedding")
def _rotary(d: Draft) -> list[Any]:
    is_flat = d.draw("num_heads", [2]) is not None
    x = d.b.input(d.dtype(0), (2, 3, 16) if is_flat else (2, 2, 3, 8))
    half, ids = (d.draw("rotary_embedding_dim", [4]) or 8) // 2, d.tensor(3, 2, 3, among=range(5))
    return [x, *(d.tensor(k, *(2, 3) if ids is None else (5,), half) for k in (1, 2)), ids]


@recipe("LinearAttention")
def _linear_attention(d: Draft) -> list[Any]:
    rule, dtype = d.draw("update_rule"), d.dtype(0)
    heads, shared = d.draw("q_num_heads", [2]), d.draw("kv_num_heads", [2, 1])
    q, k, v = (d.b.input(dtype, (2, 3, 4 * count), _SMALL) for count in (heads, shared, shared))
    decay, rate = (d.b.random(dtype, (2, 3, shared), 0, sign * POSITIVE / 2) for sign in (-1, 1))
    state = d.tensor(3, 2, shared, 4, 4)
    return [q, k, v, state, decay if "gated" in rule else None, rate if "delta" in rule else None]


@recipe("CausalConvWithState")
def _causal_conv(d: Draft) -> list[Any]:
    x = d.data((2, 3, 5))
    batch, channels = x.shape[:2]
    return [x, d.tensor(1, channels, 1, 3), d.tensor(2, channels), d.tensor(3, batch, channels, 2)]


@recipe("QuantizeLinear DequantizeLinear")
def _quantise(d: Draft) -> list[Any]:
    b, is_back = d.b, d.op == "DequantizeLinear"
    saturates = b.style.every_type and d.has("saturate")
    if saturates:
        d.hide(2, TensorProto.FLOAT8E4M3FN)
    x = d.data(("N", 4, 4), (6,), among=_STEPS if is_back else None, usual="int8" * is_back)
    block, shape = d.draw("block_size", [2]), list[int]()
    if block or d.has("axis") or (b.opset >= 13 and d.variant("per axis", False, True)):
        axis = d.draw("axis")
        if axis >= x.rank:
            raise Rejected
        shape = list(x.shape) if block else [x.shape[axis]]
        shape[axis if block else 0] = -(-x.shape[axis] // (block or 1))
    d.dtype(1, "float32" if is_back else x.dtype.name)
    scale = d.tensor(1, *shape, among=[2**-9] if saturates else _SCALES)
    if not is_back and d.draw("output_dtype", result_types(b, d.schema)[1:]):
        return [x, scale]
    if not (saturates or d.wants(2)):
        return [x, scale]
    dtype = d.dtype(2, "uint8")
    is_centred = bool(d.hidden) or dtype == np.int32
    return [x, scale, b.random(dtype, shape, 0, [0] if is_centred else range(1, 4))]


def _affine(d: Draft, position: int, *shape: int) -> list[Any]:
    """Return a scale and a zero point."""
    return [d.tensor(position, *shape, among=_SCALES), d.tensor(position + 1, *shape, among=(1, 2))]


@recipe("ConvInteger QLinearConv MatMulInteger QLinearMatMul")
def _integer_product(d: Draft) -> list[Any]:
    numbers: dict[str, Any] = {"among": _STEPS, "usual": "uint8"}
    is_conv, position = "Conv" in d.op, 1 if "Integer" in d.op else 3
    x = _image(d, **numbers) if is_conv else d.data(("N", 3, 4), ("N", 5), **numbers)
    d.dtype(position, x.dtype.name)
    weight = _kernel(d, x, position, _STEPS) if is_conv else d.tensor(position, x.shape[-1], 4)
    shape = d.variant("per channel", (), (4,))
    if position == 1:
        return [x, weight, d.tensor(2, among=(1, 2)), d.tensor(3, *shape, among=(1, 2))]
    # Sevenths are never near a tie, which a device may round either way.
    result = [np.array(7 / 256, d.dtype(6)), np.array(20, d.dtype(7, x.dtype.name))]
    return [x, *_affine(d, 1), weight, *_affine(d, 4, *shape), *result, d.tensor(8, 4)]
