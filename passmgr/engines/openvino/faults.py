"""Forms of operators that OpenVINO 2026.5 takes, and then computes wrongly or crashes on."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from passmgr import Refusal
from passmgr.sdk.graph import attribute, constant, op_name, schema_of
from passmgr.sdk.ranges import LARGEST_SIZE
from passmgr.sdk.shapes import Dim, Shapes, is_concrete, operand

_KNOWN_OPSET = 23
"""OpenVINO reads a node of any later opset as one of this, without the attributes added since."""
_IGNORED = {
    "LSTM": ("input_forget",),
    "MaxPool": ("storage_order",),
    "Resize": ("antialias", "exclude_outside", "keep_aspect_ratio_policy"),
    "Unique": ("sorted",),
}
_WRONG = {
    "DynamicQuantizeLinear": "rounds it differently, and gives a scale of 0 for zeros",
    "NonMaxSuppression": "drops boxes that are exactly at the threshold",
    "RotaryEmbedding": "loses its settings in the saved blob",
    "Shrink": "makes NaN of infinities",
    "ThresholdedRelu": "makes NaN of infinities",
}
_SOUND_CONTRIB = {
    "BiasAdd", "BiasGelu", "DequantizeLinear", "FastGelu", "FusedConv", "FusedMatMul",
    "GatherBlockQuantized", "Gelu", "MatMulIntegerToFloat", "MatMulNBits", "QuantizeLinear",
    "QuickGelu", "RotaryEmbedding", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization",
}  # fmt: skip
"""Of ONNX Runtime's other operators, it gets wrong too many to trust it with any."""


class _Node:
    """A node, with the defaults of its attributes and the contents of its constants."""

    def __init__(self, node: ir.Node, model: ir.Model, shapes: Shapes) -> None:
        self.node, self._model, self._shapes = node, model, shapes
        self.opset = model.opset_imports.get(node.domain, 1)

    def __getitem__(self, name: str) -> Any:
        return attribute(self.node, name, self.default(name))

    def default(self, name: str) -> Any:
        return _defaults(self.node.domain, self.node.op_type, self.opset).get(name)

    def input(self, position: int) -> ir.Value | None:
        return self.node.inputs[position] if position < len(self.node.inputs) else None

    def is_variable(self, position: int) -> bool:
        return (value := self.input(position)) is not None and not constant(value, self._model)

    def numbers(self, position: int) -> list[Any] | None:
        value = self.input(position)
        tensor = None if value is None else constant(value, self._model)
        return None if tensor is None else tensor.numpy().reshape(-1).tolist()

    def content(self, position: int) -> Sequence[Dim] | None:
        return operand(self.node, self._shapes.of_inputs(self.node), position)

    def dims(self, position: int) -> Sequence[Dim] | None:
        return self._shapes[self.input(position)].shape


def fault(node: ir.Node, model: ir.Model, shapes: Shapes) -> Refusal | None:
    """Return what OpenVINO would get wrong in the node, or None."""
    op, form = op_name(node), _Node(node, model, shapes)
    if node.domain == "com.microsoft" and node.op_type not in _SOUND_CONTRIB:
        return Refusal(f"OpenVINO is not known to compute {op} rightly", "operator")
    if op in _WRONG:
        return Refusal(f"OpenVINO computes {op} wrongly: it {_WRONG[op]}", "operator")
    is_late = not node.domain and form.opset > _KNOWN_OPSET
    for name in node.attributes:
        is_new = is_late and name not in _known_attributes(op)
        if (is_new or name in _IGNORED.get(op, ())) and form[name] != form.default(name):
            return Refusal(f"OpenVINO would ignore the {name} of {op}", "attribute")
    if op in _FORMS and (which := _FORMS[op](form)):
        return Refusal(f"OpenVINO computes {op} wrongly {which}", "attribute")
    return None


@functools.cache
def _defaults(domain: str, op_type: str, opset: int) -> dict[str, Any]:
    schema = schema_of(domain, op_type, opset)
    protos = {n: a.default_value for n, a in (schema.attributes if schema else {}).items()}
    values = {
        n: onnx.helper.get_attribute_value(proto) for n, proto in protos.items() if proto.type
    }
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


@functools.cache
def _known_attributes(op_type: str) -> set[str]:
    """Those of the operator at the known opset, or else at its first."""
    opsets = range(_KNOWN_OPSET, onnx.defs.onnx_opset_version() + 1)
    schemas = filter(None, (schema_of("", op_type, opset) for opset in opsets))
    return next((set(schema.attributes) for schema in schemas), set())


def _activation(op: _Node) -> str | None:
    zero = next((name for name in op.node.attributes if op[name] == 0), None)
    return zero and f"if its {zero} is 0, which it takes for the default"


def _attention(op: _Node) -> str | None:
    if op["is_causal"] and (op.input(3) or op.input(4)):
        return "if it is causal and has a mask or a past"
    queries, keys = op.dims(0) or (), op.dims(1) or ()
    has_heads = len(queries) == len(keys) == 4
    if has_heads and queries[1] != keys[1] and not is_concrete([queries[1], keys[1]]):
        return "if its numbers of heads are unknown"
    return None


def _conv_transpose(op: _Node) -> str | None:
    is_implied = op["output_shape"] or op["auto_pad"].startswith("SAME")
    return "if its pads follow from output_shape or auto_pad" if is_implied else None


def _dequantise(op: _Node) -> str | None:
    x, scale = (value.dtype if value else None for value in op.node.inputs[:2])
    is_rounded = scale == ir.DataType.FLOAT16 and x is not None and x.bitwidth > 8
    return "from over 8 bits to float16" if is_rounded else None


def _dft(op: _Node) -> str | None:
    if op["onesided"]:
        return "if it is one-sided"
    if op.opset >= 20 or op["axis"] < 0:
        return "unless its axis is a positive attribute"
    dims = op.dims(0)
    return None if dims and isinstance(dims[-1], int) else "if it may be real or complex"


def _einsum(op: _Node) -> str | None:
    terms = op["equation"].replace(" ", "").partition("->")[0].split(",")
    is_plain = all(len(set(term)) == len(term) for term in terms)  # an ellipsis repeats too
    is_fixed = all(is_concrete(op.dims(k)) for k in range(len(terms)))
    return None if is_plain or is_fixed else "with an ellipsis or a diagonal, on unknown sizes"


def _expand(op: _Node) -> str | None:
    return "for a scalar" if op.dims(0) == () and op.dims(1) == (0,) else None


def _fused_matmul(op: _Node) -> str | None:
    return "if it transposes its batch" if op["transBatchA"] or op["transBatchB"] else None


def _gather_elements(op: _Node) -> str | None:
    data, indices = op.dims(0), op.dims(1)
    if data and indices:
        differing = {k for k, (a, b) in enumerate(zip(data, indices, strict=False)) if a != b}
        if differing <= {op["axis"] % len(data)}:
            return None
    return "if its indices may be smaller than its data"


def _lrn(op: _Node) -> str | None:
    if op["bias"] % 1:
        return "if its bias is no whole number"
    dims = op.dims(0)
    return None if dims and is_concrete(dims[1:2]) else "if its number of channels is unknown"


def _pad(op: _Node) -> str | None:
    if op["mode"] == "constant" and op.is_variable(2):
        return "if its constant_value is computed"
    pads = op["pads"] or op.numbers(1) or [0]
    return "if it both crops and pads" if min(pads) < 0 < max(pads) else None


def _pool(op: _Node) -> str | None:
    if not op["ceil_mode"]:
        return None
    count = len(kernel := op["kernel_shape"])
    strides, gaps = (op[name] or [1] * count for name in ("strides", "dilations"))
    pads = op["pads"] or [0] * 2 * count
    if op.node.op_type == "LpPool" and max(strides) > 1:
        return "with ceil_mode"
    if op["count_include_pad"] and any(pads) and max(strides) > 1:
        return "with ceil_mode, if it counts its padding"
    rows = zip(kernel, strides, gaps, pads[count:], strict=False)
    if any(after + stride > (size - 1) * gap + 1 for size, stride, gap, after in rows):
        return "with ceil_mode, if the last window may start past the image"
    return None


def _pow(op: _Node) -> str | None:
    """OpenVINO's fusions of norms and activations take any constant of one element for a scalar."""
    base, exponent = op.dims(0), op.dims(1)
    raises_rank = base is not None and exponent is not None and len(exponent) > len(base)
    return "if its exponent raises the rank" if raises_rank and not op.is_variable(1) else None


def _quantise(op: _Node) -> str | None:
    """It rounds near ties either way. That is the price of int8 kernels, which need constants."""
    if op["block_size"]:
        return "in blocks"
    if op.dims(0) == () and op.dims(1) != ():
        return "for a scalar whose scale is a vector"
    dims, is_per_axis = op.dims(0), len(op.numbers(1) or ()) > 1
    if is_per_axis and not (dims and (is_concrete(dims) or op["axis"] % len(dims) < 2)):
        return "along a later axis than the second, on unknown sizes"
    return "if its scale is computed" if op.is_variable(1) else None


def _range(op: _Node) -> str | None:
    return "if its delta is computed" if op.is_variable(2) else None


def _recurrent(op: _Node) -> str | None:
    if op.input(7):
        return "with peepholes"
    if op.is_variable(4) or 0 in (op.numbers(4) or ()):
        return "if a sequence's length may be 0"
    names = [name.lower() for name in op["activations"] or ()]
    if op["direction"] == "bidirectional" and names[: len(names) // 2] != names[len(names) // 2 :]:
        return "if its directions have different activations"
    return None


def _reduce(op: _Node) -> str | None:
    """These do more than reduce, and it leaves that out too."""
    may_skip = op["noop_with_empty_axes"] and not op.numbers(1)
    return "with noop_with_empty_axes" if may_skip else None


def _rms_norm(op: _Node) -> str | None:
    return "without an epsilon" if op["epsilon"] is None else None


def _roi_align(op: _Node) -> str | None:
    return "in max mode" if op["mode"] == "max" else None


def _slice(op: _Node) -> str | None:
    """ONNX Runtime, and so the models that it runs, take that end for the start of the axis."""
    pairs = zip(op.numbers(2) or (), op.numbers(4) or (), strict=False)
    is_endless = any(end >= LARGEST_SIZE and step < 0 for end, step in pairs)
    return "backwards to the largest integer" if is_endless else None


def _split(op: _Node) -> str | None:
    dims = op.dims(0)
    may_be_uneven = op["num_outputs"] and not (dims and is_concrete([dims[op["axis"]]]))
    return "if its parts may be unequal" if may_be_uneven else None


def _tile(op: _Node) -> str | None:
    """Its kernel has six axes, and takes two for each one that is repeated."""
    dims, repeats = op.dims(0), op.content(1)
    if not op.is_variable(1) or (dims is not None and len(dims) <= 3):
        return None
    is_few = repeats is not None and sum(count != 1 for count in repeats) <= 2
    return None if is_few else "if it computes the repeats of over two axes"


def _unique(op: _Node) -> str | None:
    dims = op.dims(0)
    is_filled = dims is not None and is_concrete(dims) and all(dims)
    return None if op["axis"] is None or is_filled else "along an axis, if it may be empty"


_FORMS: dict[str, Callable[[_Node], str | None]] = {
    "Attention": _attention,
    "ConvTranspose": _conv_transpose,
    "DequantizeLinear": _dequantise,
    "DFT": _dft,
    "Einsum": _einsum,
    "Expand": _expand,
    "GatherElements": _gather_elements,
    "LRN": _lrn,
    "Pad": _pad,
    "Pow": _pow,
    "Range": _range,
    "RoiAlign": _roi_align,
    "SimplifiedLayerNormalization": _rms_norm,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "Unique": _unique,
    "com.microsoft::FusedMatMul": _fused_matmul,
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("HardSigmoid", "Selu"), _activation),
    **dict.fromkeys(("QuantizeLinear", "com.microsoft::QuantizeLinear"), _quantise),
    **{f"Reduce{kind}": _reduce for kind in ("L1", "L2", "LogSum", "LogSumExp", "SumSquare")},
}
