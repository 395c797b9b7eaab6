"""What changed in each opset, and how to carry a node across it.

A new version of an operator that is not listed here only allows more types, or adds attributes
whose defaults keep its meaning. The node is then checked against the definition that it reaches.
Only one node for another is said here. What takes several is a rule.
"""

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.analysis.facts import UNKNOWN, Fact
from passmgr.ir.analysis.shapes import Shapes
from passmgr.ir.editing import Editor, as_attributes
from passmgr.ir.protos import schema_of

Operand: TypeAlias = ir.Value | Array | None

OLDEST = 7
"""The first opset that a model can be converted to."""
OLDEST_SOURCE = 6
"""Nodes of this opset go up, but none goes down to it."""
NEWEST = 27
"""The last opset whose changes are listed."""


class Refused(Exception):
    """A node has no equal in the other opset."""

    def __init__(self, subject: str, why: str) -> None:
        super().__init__(f"{subject} {why}")
        self.why = why


class Draft:
    """A node's form in the target opset. Nothing touches the model until `apply`.

    Args:
        naturals: Values that are known never to be negative.
    """

    def __init__(
        self,
        node: ir.Node,
        shapes: Shapes | Mapping[ir.Value | None, Fact] | None,
        naturals: Container[ir.Value] = (),
    ) -> None:
        self.node = node
        self.op_type = node.op_type
        self.inputs: list[Operand] = list(node.inputs)
        self.attributes: dict[str, Any] = dict(node.attributes)
        self.differs = False
        self._shapes, self._naturals = shapes, naturals
        self._original = tuple(node.inputs)

    def refuse(self, why: str) -> Refused:
        return Refused(f"{self.node.op_type} {self.node.name!r}", why)

    def fact(self, value: Operand) -> Fact:
        if isinstance(value, np.ndarray):
            return Fact(ir.DataType.from_numpy(value.dtype), value.shape, value)
        return UNKNOWN if self._shapes is None else self._shapes[value]

    def is_natural(self, value: Operand) -> bool:
        if (array := self.fact(value).array) is not None:
            return bool((array >= 0).all())
        return isinstance(value, ir.Value) and value in self._naturals

    def input(self, index: int) -> Operand:
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        found = self.attributes.get(name, default)
        if isinstance(found, ir.Attr) and found.is_ref():
            raise self.refuse(f"takes {name} from its function, which must be inlined first")
        return found.value if isinstance(found, ir.Attr) else found

    def set(self, name: str, value: Any) -> None:
        """Set an attribute, or remove it with None."""
        if value is not None:
            self.attributes[name] = value
        self.differs |= value is not None or self.attributes.pop(name, None) is not None

    def drop(self, *names: str) -> None:
        for name in names:
            self.set(name, None)

    def set_input(self, index: int, value: Operand) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = value
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()
        self.differs = True

    def rename(self, op_type: str) -> None:
        self.op_type, self.differs = op_type, True

    def apply(self, editor: Editor) -> None:
        node = self.node
        # An earlier draft may have replaced a value since this one was made.
        current = dict(zip(self._original, node.inputs, strict=True))
        for index in range(max(len(self.inputs), len(self._original))):
            value = self.input(index)
            if isinstance(value, np.ndarray):
                editor.set_input(node, index, editor.constant(node, value, f"{node.name}/operand"))
            else:
                editor.set_input(node, index, current.get(value))
        node.resize_inputs(len(self.inputs))
        node.op_type = self.op_type
        node.attributes.clear()
        for found in as_attributes(self.attributes):
            node.attributes.add(found)


class _Move(NamedTuple):
    """An attribute that became an input. Without a `dtype`, it has that of the data."""

    name: str
    position: int
    dtype: type[np.generic] | None = np.int64
    is_list: bool = True


_COORDINATES = "coordinate_transformation_mode"
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_MOVES: dict[tuple[str, int], list[_Move]] = {
    ("Upsample", 9): [_Move("scales", 1, np.float32)],
    ("Slice", 10): [_Move("starts", 1), _Move("ends", 2), _Move("axes", 3)],
    ("TopK", 10): [_Move("k", 1, is_list=False)],
    ("Clip", 11): [_Move("min", 1, None, False), _Move("max", 2, None, False)],
    ("Pad", 11): [_Move("pads", 1), _Move("value", 2, None, False)],
    ("Dropout", 12): [_Move("ratio", 1, np.float32, False)],
    ("ReduceSum", 13): [_Move("axes", 1)],
    ("Split", 13): [_Move("split", 1)],
    ("Squeeze", 13): [_Move("axes", 1)],
    ("Unsqueeze", 13): [_Move("axes", 1)],
    **{(f"Reduce{kind}", 18): [_Move("axes", 1)] for kind in _REDUCTIONS},
    ("DFT", 20): [_Move("axis", 2, is_list=False)],
}


def _to_input(draft: Draft, move: _Move) -> None:
    value = draft.get(move.name)
    if value is None:
        return
    data = draft.fact(draft.inputs[0]).dtype
    with np.errstate(over="ignore"):
        array = np.array(value, move.dtype or (data or ir.DataType.FLOAT).numpy())
    if move.dtype is None and (data is None or array.item() != value):
        raise draft.refuse(f"has a {move.name} that the type of its data may not hold")
    draft.set(move.name, None)
    if array.size or draft.op_type in ("Pad", "Unsqueeze"):
        draft.set_input(move.position, array.reshape(-1) if move.name == "k" else array)


def _to_attribute(draft: Draft, move: _Move) -> None:
    given = draft.input(move.position)
    if given is None:
        return
    array = draft.fact(given).array
    if array is not None and not array.size and draft.op_type.startswith("Reduce"):
        draft.set_input(move.position, None)
        return
    with np.errstate(over="ignore"):
        is_held = array is not None and (move.dtype or (array.astype(np.float32) == array).all())
    if array is None or not array.size or not is_held:
        raise draft.refuse(f"has no constant {move.name} that an attribute could hold")
    array = array if move.dtype else array.astype(np.float32)
    draft.set_input(move.position, None)
    draft.set(move.name, array.reshape(-1).tolist() if move.is_list else array.item())


# Each change takes the draft, and whether it is going up.


def _never(draft: Draft, _: bool) -> None:
    raise draft.refuse("has another meaning there")


def _no_kernel(draft: Draft, up: bool) -> None:
    if up:
        raise draft.refuse("could not be run there by ONNX Runtime")


def _broadcast(draft: Draft, up: bool) -> None:
    """Before opset 7, `axis` says where the second operand's axes start among the first's."""
    if draft.get("broadcast") and (axis := draft.get("axis")) is not None:
        first, second = (draft.fact(value).shape for value in draft.inputs)
        if first is None or second is None or axis + len(second) != len(first):
            _never(draft, up)
    draft.drop("broadcast", "axis")


def _is_test(draft: Draft, up: bool) -> None:
    if not draft.get("is_test"):
        _never(draft, up)
    draft.drop("is_test")


def _prelu(draft: Draft, up: bool) -> None:
    if draft.fact(draft.inputs[1]).size != 1:  # it had a slope for each channel
        _never(draft, up)


def _variadic(draft: Draft, up: bool) -> None:
    shapes = {draft.fact(value).shape for value in draft.inputs}
    if not up and (len(shapes) > 1 or None in shapes):
        raise draft.refuse("may broadcast, which it cannot there")


def _batch_norm(draft: Draft, up: bool) -> None:
    if len(draft.node.outputs) > 1 or not draft.get("spatial", 1):
        _never(draft, up)
    draft.set("spatial", None)


def _dropout(draft: Draft, up: bool) -> None:
    if any(value.name for value in draft.node.outputs[1:]):
        raise draft.refuse("has a mask, which is another there")


def _upsample(draft: Draft, up: bool) -> None:
    scales = draft.fact(draft.input(1)).array
    if not up and (scales is None or scales.min() < 1):
        raise draft.refuse("may shrink, which Upsample cannot")
    draft.rename("Resize" if up else "Upsample")


def _resize_11(draft: Draft, up: bool) -> None:
    scales = draft.fact(draft.input(1)).array if up else _scales(draft)
    # The old nearest mode rounds down where it enlarges, and up where it shrinks.
    enlarges = draft.node.op_type == "Upsample" or (scales is not None and scales.min() >= 1)
    mode = draft.get("mode", "nearest")
    if not (mode == "linear" or (mode == "nearest" and enlarges)):
        _never(draft, up)
    if up:
        draft.set_input(2, draft.inputs[1])
        draft.set_input(1, np.zeros(0, np.float32))
        draft.set(_COORDINATES, "asymmetric")
        draft.set("nearest_mode", "floor")
        return
    coordinates = draft.get(_COORDINATES, "half_pixel")
    rounding = draft.get("nearest_mode", "round_prefer_floor")
    is_old = coordinates == "asymmetric" and (mode == "linear" or rounding == "floor")
    is_centred = coordinates.endswith("half_pixel") and rounding.startswith("round")
    repeats = mode == "nearest" and is_centred and scales is not None and not (scales % 1).any()
    if scales is None or not (is_old or repeats):
        _never(draft, up)
    draft.inputs[1:] = [scales]
    draft.drop(_COORDINATES, "nearest_mode", "cubic_coeff_a", "exclude_outside")
    draft.drop("extrapolation_value")
    draft.differs = True


def _scales(draft: Draft) -> Array | None:
    """Return a Resize's constant scales, or whole numbers that give its constant sizes."""
    data, scales, sizes = (draft.fact(draft.input(index)) for index in (0, 2, 3))
    if scales.size or sizes.array is None:
        return scales.array if scales.size else None
    if not data.size or data.shape is None or len(data.shape) != sizes.size:
        return None
    whole, rest = np.divmod(sizes.array, np.array(data.shape))
    return None if rest.any() else whole.astype(np.float32)


def _resize_13(draft: Draft, up: bool) -> None:
    if draft.get(_COORDINATES) == "tf_half_pixel_for_nn":
        _never(draft, up)
    for index in (1, 2):
        if up and draft.fact(draft.input(index)).size == 0:
            draft.set_input(index, None)
        elif not up and draft.input(index) is None:
            draft.set_input(index, np.zeros(0, np.float32))


def _softmax(draft: Draft, up: bool) -> None:
    """Adapt a Softmax or its like: before opset 13 it spans all the axes from `axis` on."""
    axis, shape = draft.get("axis", 1 if up else -1), draft.fact(draft.inputs[0]).shape
    if axis != -1 and (shape is None or axis != len(shape) - 1):
        _never(draft, up)
    if "axis" not in draft.attributes:
        draft.set("axis", axis)


def _clip(draft: Draft, up: bool) -> None:
    low, high = (draft.fact(draft.input(index)).array for index in (1, 2))
    if not up and low is not None and high is not None and (low > high).any():
        _never(draft, up)
    # A missing bound was the limit of float32, and is now that of the data's type.
    if draft.fact(draft.inputs[0]).dtype == ir.DataType.DOUBLE:
        if not up and (low is None or high is None):
            _never(draft, up)
        for name, sign in (("min", -1), ("max", 1)) if up else ():
            draft.set(name, draft.get(name, sign * float(np.finfo(np.float32).max)))


def _slice(draft: Draft, up: bool) -> None:
    steps = draft.fact(draft.input(4)).array
    if steps is not None and (steps == 1).all():
        draft.set_input(4, None)


def _gemm(draft: Draft, up: bool) -> None:
    if not up and draft.input(2) is None and (dtype := draft.fact(draft.inputs[0]).dtype):
        draft.set_input(2, np.zeros(1, dtype.numpy()))
        draft.set("beta", 0.0)


def _reduce(draft: Draft, up: bool) -> None:
    if not up and draft.fact(draft.input(1)).size:
        draft.drop("noop_with_empty_axes")


def _per_axis(draft: Draft, up: bool) -> None:
    if not up:
        if draft.fact(draft.inputs[1]).shape not in ((), (1,)):
            raise draft.refuse("has a scale for each channel, which it cannot there")
        draft.drop("axis")


def _reshape(draft: Draft, up: bool) -> None:
    """Drop `allowzero` where no size is 0, or where a 0 would copy a 0."""
    if up or not draft.get("allowzero"):
        return
    data, target = map(draft.fact, draft.inputs)
    if data.size or (
        target.content is not None
        and all(
            (isinstance(dim, int) and dim != 0) or (dim,) == (data.shape or ())[axis : axis + 1]
            for axis, dim in enumerate(target.content.flatten().tolist())
        )
    ):
        draft.drop("allowzero")


def _pad(draft: Draft, up: bool) -> None:
    data, pads, axes = (draft.fact(draft.input(index)) for index in (0, 1, 3))
    if data.shape and pads.array is not None and axes.array is not None:
        every = np.zeros((2, len(data.shape)), np.int64)
        every[:, axes.array] = pads.array.reshape(2, -1)
        draft.set_input(1, every.reshape(-1))
        draft.set_input(3, None)


def _roi_align(draft: Draft, up: bool) -> None:
    if not up and draft.get(_COORDINATES) != "output_half_pixel":
        _never(draft, up)
    draft.set(_COORDINATES, "output_half_pixel" if up else None)


def _split(draft: Draft, up: bool) -> None:
    if draft.input(1) is not None:
        return
    count, shape = len(draft.node.outputs), draft.fact(draft.inputs[0]).shape
    size = shape[draft.get("axis", 0)] if shape else None
    # With num_outputs the last part may be smaller, and the axis may not be empty.
    if size == 0 or not (up or isinstance(size, int)):
        _never(draft, up)
    draft.set("num_outputs", count if up else None)
    if not up and isinstance(size, int) and size % count:
        ends = np.minimum(np.arange(count + 1, dtype=np.int64) * -(-size // count), size)
        draft.set_input(1, np.diff(ends))


def _pool(draft: Draft, up: bool) -> None:
    """With `ceil_mode`, opsets disagree on a last window that starts in the padding."""
    kernel = draft.get("kernel_shape", ())
    ends, strides = draft.get("pads", [0] * 2 * len(kernel))[len(kernel) :], draft.get("strides")
    windows = zip(kernel, ends, strides or [1] * len(kernel), strict=False)
    if draft.get("ceil_mode") and any(size - end < stride for size, end, stride in windows):
        _never(draft, up)


def _average_pool(draft: Draft, up: bool) -> None:
    _pool(draft, up)
    if draft.get("ceil_mode") and draft.get("count_include_pad"):
        _never(draft, up)


def _dft(draft: Draft, up: bool) -> None:
    if draft.input(2) is None and "axis" not in draft.attributes:
        draft.set("axis", 1 if up else -2)


def _grid_sample(draft: Draft, up: bool) -> None:
    if not up and len(draft.fact(draft.inputs[0]).shape or ()) != 4:
        _never(draft, up)
    if (mode := draft.get("mode", "nearest")) != "nearest":
        draft.set("mode", mode.removeprefix("bi") if up else f"bi{mode}")


_BROADCASTING = "Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor"
_UNRUNNABLE_AT_22 = (
    "Bernoulli GlobalLpPool MaxRoiPool Multinomial RandomNormal RandomNormalLike RandomUniform "
    "RandomUniformLike RoiAlign"
)
_CHANGES: dict[tuple[str, int], Callable[[Draft, bool], None]] = {
    **{(op_type, 7): _broadcast for op_type in _BROADCASTING.split()},
    ("BatchNormalization", 7): _is_test,
    ("Dropout", 7): _is_test,
    ("PRelu", 7): _prelu,
    **{(op_type, 7): _never for op_type in ("GRU", "LSTM", "RNN", "Upsample")},
    **{(op_type, 8): _variadic for op_type in ("Max", "Mean", "Min", "Sum")},
    ("BatchNormalization", 9): _batch_norm,
    ("Scan", 9): _never,
    ("Dropout", 10): _dropout,
    ("Resize", 10): _upsample,
    ("Slice", 10): _slice,
    ("Upsample", 10): _upsample,
    ("Gemm", 11): _gemm,
    ("Clip", 11): _clip,
    ("Resize", 11): _resize_11,
    ("Scatter", 11): lambda draft, _: draft.rename("ScatterElements"),
    ("ScatterElements", 11): lambda draft, _: draft.rename("Scatter"),
    ("Dropout", 12): _dropout,
    ("DequantizeLinear", 13): _per_axis,
    ("QuantizeLinear", 13): _per_axis,
    ("ReduceSum", 13): _reduce,
    ("Resize", 13): _resize_13,
    # From here ONNX infers it through its function, which fails without the attribute.
    ("MeanVarianceNormalization", 13): lambda d, _: d.set("axes", d.get("axes", (0, 2, 3))),
    **{(op_type, 13): _softmax for op_type in ("Hardmax", "LogSoftmax", "Softmax")},
    ("BatchNormalization", 14): _batch_norm,
    ("Reshape", 14): _reshape,
    ("RoiAlign", 16): _roi_align,
    ("Pad", 18): _pad,
    **{(f"Reduce{kind}", 18): _reduce for kind in _REDUCTIONS},
    ("Split", 18): _split,
    ("AveragePool", 19): _average_pool,
    ("DFT", 20): _dft,
    ("GridSample", 20): _grid_sample,
    ("GroupNormalization", 21): _never,
    **{(op_type, 22): _pool for op_type in ("AveragePool", "LpPool", "MaxPool")},
    **{(op_type, 22): _no_kernel for op_type in _UNRUNNABLE_AT_22.split()},
}
# These gained values of an input or an attribute, which the older definitions cannot express.
_ONLY_UP = {("OptionalGetElement", 18), ("OptionalHasElement", 18), ("Attention", 24)}
_FOR_NEW_TYPES = ("saturate", "round_mode")
"""These attributes concern only types that came with them."""
_NEW_WORDS = {"wrap": 19, "half_pixel_symmetric": 19, "max": 18, "min": 18}


def is_redefined(node: ir.Node, source: int, target: int) -> bool:
    """Tell whether a node of the default domain has another definition, or none, in the target."""
    return not node.domain and _is_redefined(node.op_type, source, target)


@functools.cache
def _is_redefined(op_type: str, source: int, target: int) -> bool:
    old, new = (schema_of("", op_type, opset) for opset in (source, target))
    return not old or not new or old.since_version != new.since_version


def adapt(draft: Draft, source: int, target: int) -> None:
    """Carry the draft from one opset to another.

    Raises:
        Refused: No node of that opset is known to mean the same.
    """
    if schema_of("", draft.op_type, source) is None:
        raise draft.refuse(f"is no operator of opset {source}")
    if source < OLDEST_SOURCE:
        raise draft.refuse(f"is of an opset before {OLDEST_SOURCE}, which is not converted")
    up = source < target
    for version in range(source + 1, target + 1) if up else range(source, target, -1):
        key = (draft.op_type, version)
        schema = schema_of("", *key)
        if schema is None or schema.since_version != version:
            continue
        if not up and (version > NEWEST or key in _ONLY_UP):
            _never(draft, up)
        if not up and version == 11:
            _count_from_the_front(draft)
        if key in _CHANGES:
            _CHANGES[key](draft, up)
        for move in _MOVES.get(key, ()):
            (_to_input if up else _to_attribute)(draft, move)
    _fit(draft, source, target)


def _count_from_the_front(draft: Draft) -> None:
    """Undo opset 11, which allowed negative axes and indices, and more in control flow."""
    op_type, shape = draft.op_type, draft.fact(draft.input(0)).shape
    pads_itself = draft.get("output_shape") or draft.get("auto_pad", "").startswith("SAME")
    if op_type in ("If", "Loop", "Scan") or (op_type == "ConvTranspose" and pads_itself):
        _never(draft, False)
    indices = draft.input(0 if op_type == "OneHot" else 1)
    if op_type.startswith(("Gather", "OneHot", "Scatter")) and not draft.is_natural(indices):
        raise draft.refuse("may have negative indices, which it cannot there")

    def counted(axes: Sequence[int]) -> list[int]:
        if shape is None:
            raise draft.refuse("has a negative axis, and an input of unknown rank")
        rank = len(shape) + {"Unsqueeze": len(axes), "OneHot": 1}.get(op_type, 0)
        return [axis + rank if axis < 0 else axis for axis in axes]

    if (axis := draft.get("axis", 0)) < 0:
        draft.set("axis", *counted([axis]))
    if min(axes := draft.get("axes", ()), default=0) < 0:
        draft.set("axes", counted(axes))
    if op_type == "Slice" and (given := draft.input(3)) is not None and not draft.is_natural(given):
        if (array := draft.fact(given).array) is None:
            raise draft.refuse("may have negative axes, which it cannot there")
        draft.set_input(3, np.array(counted(array.tolist()), array.dtype))


def _fit(draft: Draft, source: int, target: int) -> None:
    """Drop the attributes that the target lacks and that say nothing, and check the rest."""
    own, schema = schema_of("", draft.node.op_type, source), schema_of("", draft.op_type, target)
    if own is None or schema is None or schema.deprecated:
        raise draft.refuse(f"is no operator of opset {target}")
    for name in list(draft.attributes):
        if name in schema.attributes:
            if name in ("mode", "reduction", _COORDINATES) and target < source:
                is_new = _NEW_WORDS.get(draft.get(name), 0) > target
                if is_new and draft.op_type != "RoiAlign":
                    raise draft.refuse(f"has a {name} that opset {target} lacks")
        elif _says_nothing(draft, name, own):
            draft.drop(name)
        elif target < source:
            raise draft.refuse(f"uses {name}, which opset {target} lacks")
    inputs, outputs = draft.inputs, draft.node.outputs
    if not schema.min_input <= len(inputs) <= schema.max_input or len(outputs) > schema.max_output:
        raise draft.refuse(f"has other inputs or outputs than opset {target} allows")

    def type_of(value: Operand) -> str | None:
        declared = value.type if isinstance(value, ir.Value) else None
        if value is None or (isinstance(value, ir.Value) and not value.name):
            return None
        if isinstance(declared, ir.SequenceType) and declared.dtype:
            return f"seq({type_name(declared.dtype)})"
        if (dtype := draft.fact(value).dtype) is None and target < source:
            raise draft.refuse(f"has a type that opset {target} is not known to allow")
        return type_name(dtype) if dtype else None

    if unfit := unfit_type(schema, [*map(type_of, inputs)], [*map(type_of, outputs)]):
        raise draft.refuse(f"has a type that opset {target} does not allow there, {unfit}")


def _says_nothing(draft: Draft, name: str, schema: onnx.defs.OpSchema) -> bool:
    if name in _FOR_NEW_TYPES or (name == "dilations" and {*draft.get(name)} == {1}):
        return True
    default = schema.attributes[name].default_value if name in schema.attributes else None
    usual = onnx.helper.get_attribute_value(default) if default and default.type else None
    return bool(draft.get(name) == (usual.decode() if isinstance(usual, bytes) else usual))


@functools.cache
def type_name(dtype: ir.DataType) -> str:
    """Return a tensor's type as ONNX's definitions write it."""
    return f"tensor({dtype.name.lower()})"


def unfit_type(
    schema: onnx.defs.OpSchema, inputs: Sequence[str | None], outputs: Sequence[str | None]
) -> str | None:
    """Return the first type that the definition lacks, or that differs from one it is tied to."""
    return _unfit_type(schema, tuple(inputs), tuple(outputs))


@functools.lru_cache(4096)
def _unfit_type(
    schema: onnx.defs.OpSchema, inputs: Sequence[str | None], outputs: Sequence[str | None]
) -> str | None:
    tied: dict[str, str] = {}
    for types, formals in ((inputs, schema.inputs), (outputs, schema.outputs)):
        for index, name in enumerate(types if formals else ()):
            formal = formals[min(index, len(formals) - 1)]
            if name and (
                name not in formal.types
                or (formal.is_homogeneous and tied.setdefault(formal.type_str, name) != name)
            ):
                return name
    return None
