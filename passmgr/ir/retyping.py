"""Making a node compute in another floating-point type."""

import functools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from passmgr.ir.io.streaming import DiskTensor
from passmgr.ir.protos import schema_of

FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
"""The types between which a precision mode chooses."""

# Their type is in an attribute or a body, or it decides which numbers or how many come out.
_BOUND = frozenset(
    {
        *("BitCast", "Cast", "CastLike", "Constant", "EyeLike", "Range", "Shape", "Size"),
        *("If", "Loop", "Scan", "SequenceMap"),
        *("Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike"),
        *("DequantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul", "QuantizeLinear"),
    }
)
# Type parameters of operands that are coordinates or counts, and no data.
_NOT_DATA = {"Resize": ("T2",), "OneHot": ("T1", "T2")}


class Operands(NamedTuple):
    """The positions of a node's operands that change type together, and the types they may take."""

    dtype: ir.DataType
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    allowed: frozenset[ir.DataType]


def float_operands(node: ir.Node, opset: int) -> Operands | None:
    """Return the operands in the float type that the node computes in, if that can be changed."""
    if node.domain or node.op_type in _BOUND:
        return None
    types: list[ir.DataType | None] = []
    for value in (*node.inputs, *node.outputs):
        if value is None or not value.name:
            types.append(None)
        elif isinstance(value.type, ir.TensorType):
            types.append(value.type.dtype)
        else:
            return None
    count = len(node.inputs)
    return _operands(node.op_type, opset, tuple(types[:count]), tuple(types[count:]))


@functools.lru_cache(maxsize=4096)
def _operands(
    op_type: str,
    opset: int,
    inputs: tuple[ir.DataType | None, ...],
    outputs: tuple[ir.DataType | None, ...],
) -> Operands | None:
    definition = schema_of("", op_type, opset)
    if definition is None or not definition.inputs:
        return None
    allowed = {c.type_param_str: c.allowed_type_strs for c in definition.type_constraints}
    taken, given = (
        [formals[min(position, len(formals) - 1)].type_str for position in range(len(types))]
        for formals, types in ((definition.inputs, inputs), (definition.outputs, outputs))
    )
    bound = {
        parameter: dtype
        for parameter, dtype in zip(taken, inputs, strict=True)
        if dtype is not None and parameter in allowed
        if parameter not in _NOT_DATA.get(op_type, ())
    }
    dtype = next(iter(t for t in bound.values() if t.is_floating_point()), None)
    if dtype is None or dtype not in FLOATS:
        return None
    changing = {parameter for parameter in bound if bound[parameter] == dtype}
    return Operands(
        dtype,
        tuple(i for i, p in enumerate(taken) if p in changing and inputs[i] is not None),
        tuple(i for i, p in enumerate(given) if p in changing and outputs[i] is not None),
        frozenset(
            other
            for other in FLOATS
            if all(f"tensor({other.name.lower()})" in allowed[p] for p in changing)
        ),
    )


def converted(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
    """Return the tensor rounded to the type. One on disk stays there."""
    if isinstance(tensor, DiskTensor):
        return tensor.cast(ir.DataType.FLOAT, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        array = tensor.numpy().astype(np.float32, copy=False).astype(dtype.numpy())
    array.flags.writeable = False
    return ir.Tensor(array, dtype)


def cast_node(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Node:
    """Return a ``Cast`` of the value, which is in no graph yet. Its result is named like it."""
    shape = None if value.shape is None else value.shape.copy()
    result = ir.Value(name=name, type=ir.TensorType(dtype), shape=shape)
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=name)


def widen_result(value: ir.Value, wider: ir.DataType, cast: ir.Node) -> ir.Node:
    """Give a result a wider type, and its name and readers to a `cast` back. Return the cast."""
    narrowed = cast.outputs[0]
    value.replace_all_uses_with(narrowed, replace_graph_outputs=True)
    cast.replace_input_with(0, value)
    value.name, narrowed.name = narrowed.name, value.name
    value.type = ir.TensorType(wider)
    return cast
