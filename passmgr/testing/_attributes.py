"""The values that an attribute is given: by its type and default, or else by its name."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
from onnx import TensorProto, helper

from passmgr.testing._builder import NUMPY_TYPES, Builder

_KINDS = onnx.defs.OpSchema.AttrType
_TYPE_NAMES = ("to", "dtype", "output_dtype", "output_datatype")
_ACTIVATIONS = ["HardSigmoid", "LeakyRelu", "Softsign", "ScaledTanh", "Elu", "Affine", "Relu"]
_LOSSES = ["sum", "none"]
_NAMED: dict[str, list[Any]] = {
    "approximate": ["tanh"],
    "auto_pad": ["SAME_UPPER", "SAME_LOWER", "VALID"],
    "blocksize": [2],
    "case_change_action": ["LOWER", "UPPER"],
    "coordinate_transformation_mode": [
        "align_corners",
        "asymmetric",
        "pytorch_half_pixel",
        "tf_crop_and_resize",
        "half_pixel_symmetric",
    ],
    "cubic_coeff_a": [-0.25, -2.0],
    "delimiter": [",", "a"],
    "direction": ["reverse", "bidirectional"],
    "ignore_index": [1, 0],
    "k": [1, -1],
    "keep_aspect_ratio_policy": ["not_larger", "not_smaller"],
    "high": [3, 0.75],
    "low": [-2, 0.5],
    "maxsplit": [1],
    "nearest_mode": ["round_prefer_ceil", "floor", "ceil"],
    "p": [1, 3],
    "padding_mode": ["border", "reflection"],
    "precision": [TensorProto.FLOAT16, TensorProto.FLOAT],
    "qk_matmul_output_mode": [1, 2, 3],
    "ratio": [0.25],
    "reduction": ["add", "mul", "max", "min"],
    "round_mode": ["down", "nearest"],
    "sampling_ratio": [1, 3],
    "seed": [3, 11],
    "size": [3, 1, 5],
    "softmax_precision": [TensorProto.FLOAT, TensorProto.DOUBLE],
    "spatial_scale": [0.5, 1.25],
    "start": [1, -1, -9],
    "end": [-1, 1, 9],
    "stash_type": [TensorProto.DOUBLE, TensorProto.BFLOAT16],
    "stopwords": [["a", "the"]],
    "update_rule": ["linear", "gated", "delta"],
    "left_window_size": [1, 0],
    "right_window_size": [1, 0],
    "output_height": [2, 3],
    "output_width": [3, 2],
    "BitShift.direction": ["LEFT", "RIGHT"],
    "CausalConvWithState.activation": ["silu", "swish"],
    "Clip.min": [-0.5, 0.0],
    "Clip.max": [0.75, 6.0],
    "DepthToSpace.mode": ["CRD"],
    "SpaceToDepth.mode": ["CRD"],
    "GridSample.mode": ["nearest", "cubic", "bicubic"],
    "LpNormalization.p": [1],
    "LinearAttention.chunk_size": [2],
    "MaxRoiPool.pooled_shape": [[2, 3], [1, 2]],
    "Multinomial.sample_size": [4],
    "NegativeLogLikelihoodLoss.reduction": _LOSSES,
    "SoftmaxCrossEntropyLoss.reduction": _LOSSES,
    "Pad.mode": ["reflect", "edge", "wrap"],
    "Resize.mode": ["linear", "cubic"],
    "Upsample.mode": ["linear"],
    "RoiAlign.coordinate_transformation_mode": ["output_half_pixel"],
    "RoiAlign.mode": ["max"],
    "TensorScatter.mode": ["circular"],
    "TfIdfVectorizer.mode": ["TFIDF", "TF", "IDF"],
    "RandomNormal.shape": [[2, 3], [4]],
    "RandomUniform.shape": [[2, 3], [4]],
}
# Words that a later opset brought, or took away.
_OPSETS = {
    "wrap": range(19, 99),
    "half_pixel_symmetric": range(19, 99),
    "max": range(18, 99),
    "min": range(18, 99),
    "bicubic": range(20),
}


def options(b: Builder, schema: onnx.defs.OpSchema, name: str, rank: int) -> list[Any]:
    """Return values other than the default, for a node whose first operand has this rank."""
    op, attribute = schema.name, schema.attributes[name]
    default = default_of(schema, name)
    if named := _NAMED.get(f"{op}.{name}", _NAMED.get(name)):
        if attribute.type == _KINDS.FLOAT:
            return [float(number) for number in named]
        if attribute.type != _KINDS.STRING or op == "RoiAlign":
            return named
        if op == "GridSample" and b.opset < 20:
            named = [word for word in named if word != "cubic"]
        return [word for word in named if b.opset in _OPSETS.get(word, [b.opset])]
    if name in _TYPE_NAMES:
        return [code for code in result_types(b, schema) if code != default]
    if name in _BY_RANK:
        return [each for each in _BY_RANK[name](b, rank) if each != default]
    if name == "activations":
        count = {"RNN": 1, "GRU": 2, "LSTM": 3}[op]
        return [(_ACTIVATIONS * 2)[k : k + count] for k in range(0, len(_ACTIVATIONS), count)]
    if attribute.type == _KINDS.FLOAT:
        return [0.375, 1.5]
    if attribute.type == _KINDS.INT:
        return [0] if default == 1 else [(default or 0) + 1]
    return []


def default_of(schema: onnx.defs.OpSchema, name: str) -> Any:
    """Return what an attribute means if it is left out, or None."""
    attribute = schema.attributes.get(name)
    if attribute is None or not attribute.default_value.type:
        return None
    default = helper.get_attribute_value(attribute.default_value)
    return default.decode() if isinstance(default, bytes) else default


def type_codes(schema: onnx.defs.OpSchema, type_name: str) -> list[int]:
    """Return the element types that a parameter takes, also inside a sequence or an optional."""
    named = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    elements = {text.rpartition("(")[2].rstrip(")") for text in named.get(type_name, [type_name])}
    return [code for name, code in TensorProto.DataType.items() if name.lower() in elements]


def result_types(b: Builder, schema: onnx.defs.OpSchema) -> list[int]:
    """Return the types of the style that the first result may have."""
    allowed = type_codes(schema, schema.outputs[0].type_str)

    def among(dtypes: Sequence[Any]) -> list[int]:
        return [code for code in map(helper.np_dtype_to_tensor_dtype, dtypes) if code in allowed]

    return among(b.style.dtypes) or among(NUMPY_TYPES)


def axis_options(b: Builder, rank: int) -> list[int]:
    """Return axes of both signs, where the opset has negative ones."""
    least = -rank if b.opset >= 11 else 0
    return [axis for axis in (1, 0, -1, 2, -2) if least <= axis < rank]


def _axes(b: Builder, rank: int) -> list[list[int]]:
    single = [[axis] for axis in axis_options(b, rank)[:3]]
    return [*single, [rank - 1, 0]] if rank > 1 else single


def _perms(b: Builder, rank: int) -> list[list[int]]:
    left = list(range(rank))[::-1]
    drawn = [left.pop(b.choice(range(len(left)))) for _ in range(rank)]
    return [[*range(1, rank), 0], drawn, list(range(rank))] if rank else []


def _spatial(*rows: list[int]) -> Callable[[Builder, int], list[Any]]:
    return lambda b, rank: [row[: rank - 2] for row in rows]


def _pads(b: Builder, rank: int) -> list[list[int]]:
    ends = (([1, 0, 1], [0, 1, 1]), ([1, 1, 1], [1, 1, 1]), ([0, 0, 0], [1, 1, 0]))
    return [before[: rank - 2] + after[: rank - 2] for before, after in ends]


_BY_RANK: dict[str, Callable[[Builder, int], list[Any]]] = {
    "axis": axis_options,
    "axes": _axes,
    "perm": _perms,
    "kernel_shape": _spatial([2, 3, 2], [3, 2, 2], [2, 2, 2]),
    "strides": _spatial([2, 1, 2], [2, 2, 2], [3, 2, 1]),
    "dilations": _spatial([2, 1, 2], [1, 2, 1]),
    "output_padding": _spatial([1, 0, 1], [1, 1, 1]),
    "pads": _pads,
}
