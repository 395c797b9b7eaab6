"""Evaluating constants in numpy, for the operators where that gives any runtime's bits.

They also take arrays of `Dim` objects, which is how shape arithmetic is followed.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from passmgr.ir.analysis.attributes import attribute
from passmgr.ir.analysis.dims import Dim, Symbol, Window, at_least, exact_quotient

Array: TypeAlias = npt.NDArray[Any]
"""A numpy array of any type."""
_Kernel: TypeAlias = Callable[..., Any]
_NATIVE = frozenset(np.dtype(code) for code in "?bBhHiIqQefd")
FAILURES = (ArithmeticError, IndexError, TypeError, ValueError)


class _Declined(ValueError):
    """Raised for operands on which numpy might not agree with a runtime."""


def is_native(dtype: np.dtype[Any]) -> bool:
    """Tell whether numpy itself has the number type."""
    return dtype in _NATIVE


def compute(node: ir.Node, inputs: Sequence[Array | None]) -> Array | None:
    """Return the node's one result, or None where it fails or is not ours to compute.

    The caller bounds the size of the result.
    """
    kernel = KERNELS.get(node.op_type)
    if kernel is None:
        return None
    try:
        with np.errstate(all="ignore"):
            result = kernel(node, *inputs)
    except FAILURES:
        return None
    return np.array(result, dtype=object) if type(result) is int else np.asarray(result)


def _ints(node: ir.Node, name: str, given: Array | None) -> list[int] | None:
    """Read an operand that older opsets hold as an attribute."""
    values = attribute(node, name) if given is None else given.reshape(-1).tolist()
    return None if values is None else [operator.index(value) for value in values]


def _reshape(node: ir.Node, data: Array, shape: Array) -> Array:
    target = [operator.index(dim) for dim in shape]
    if min(target, default=0) < -1:
        raise _Declined
    if not attribute(node, "allowzero", 0):
        target = [dim or data.shape[axis] for axis, dim in enumerate(target)]
    return data.reshape(target)


def _flatten(node: ir.Node, data: Array) -> Array:
    axis = attribute(node, "axis", 1)
    if abs(axis) > data.ndim:
        raise _Declined
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


def _squeeze(node: ir.Node, data: Array, axes: Array | None = None) -> Array:
    chosen = _ints(node, "axes", axes)
    if chosen == []:
        raise _Declined  # runtimes differ on whether no axes means all or none
    return np.squeeze(data, None if chosen is None else tuple(chosen))


def _unsqueeze(node: ir.Node, data: Array, axes: Array | None = None) -> Array:
    return np.expand_dims(data, tuple(_ints(node, "axes", axes) or ()))


def _slice(node: ir.Node, data: Array, *operands: Array | None) -> Array:
    given = [*operands, None, None, None, None]
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (_ints(node, name, given[k]) for k, name in enumerate(names))
    count = len(starts or ())
    chosen: dict[int, slice] = {}
    for axis, *bounds in zip(
        axes or range(count), starts or (), ends or (), steps or [1] * count, strict=True
    ):
        window = Window(*bounds)
        if not window.is_portable or axis % data.ndim in chosen:
            raise _Declined
        chosen[axis % data.ndim] = slice(*Window.of(window.indices(data.shape[axis])))
    return data[tuple(chosen.get(axis, slice(None)) for axis in range(data.ndim))]


def _gather(node: ir.Node, data: Array, indices: Array) -> Any:
    if not data.ndim or indices.dtype == object:
        raise _Declined
    return np.take(data, indices, attribute(node, "axis", 0))


def _expand(_: ir.Node, data: Array, shape: Array) -> Array:
    target = np.broadcast_shapes(data.shape, tuple(operator.index(dim) for dim in shape))
    return np.broadcast_to(data, target).copy()


def _constant_of_shape(node: ir.Node, shape: Array) -> Array:
    tensor = attribute(node, "value")
    fill = np.zeros((), np.float32) if tensor is None else tensor.numpy().reshape(())
    return np.broadcast_to(fill, [operator.index(dim) for dim in shape]).copy()


def _cast(node: ir.Node, data: Array) -> Array:
    to = ir.DataType(attribute(node, "to"))
    if data.dtype == object and to == ir.DataType.INT64:
        return data
    target = to.numpy()
    if data.dtype == target and is_native(target):
        return data
    if not (is_native(data.dtype) and is_native(target)) or np.float16 in (data.dtype, target):
        raise _Declined
    if data.dtype.kind == "f" and target.kind in "iu" and data.size:
        limits = np.iinfo(target)
        if not (limits.min <= float(data.min()) and float(data.max()) < limits.max):
            raise _Declined  # undefined in ONNX
    return data.astype(target)


def _arithmetic(function: Callable[..., Any]) -> _Kernel:
    def kernel(node: ir.Node, *operands: Array) -> Any:
        if node.attributes or any(o.dtype.char not in "?bBhHiIlLqQfdO" for o in operands):
            raise _Declined
        return function(*operands)

    return kernel


def _each(function: Callable[[Dim, Dim], Any], first: Array, second: Array) -> Array:
    return np.asarray(np.frompyfunc(function, 2, 1)(first, second), dtype=object)


def _quotient(dividend: Dim, divisor: Dim) -> Dim:
    found = None if isinstance(divisor, Symbol) else exact_quotient(dividend, divisor)
    if found is None:
        raise _Declined
    return found


def _divide(first: Array, second: Array) -> Any:
    if first.dtype.kind == "f":
        return first / second
    if np.dtype(object) in (first.dtype, second.dtype):
        return _each(_quotient, first, second)
    if traps(first, second):
        raise _Declined
    return (first - np.fmod(first, second)) // second  # towards zero, unlike Python


def has_integer_zero(array: Array | None) -> bool:
    """Tell whether nothing can be divided by the array."""
    return array is not None and array.dtype.kind in "iu" and not array.all()


def traps(dividend: Array, divisor: Array) -> bool:
    """Tell whether dividing these integers could stop the process."""
    if dividend.dtype.kind not in "iu":
        return False
    overflows = (divisor == -1).any() and (dividend == np.iinfo(dividend.dtype).min).any()
    return bool(overflows) or has_integer_zero(divisor)


def _same(first: Dim, second: Dim) -> bool:
    difference = first - second
    if not isinstance(difference, Symbol):
        return difference == 0
    if at_least(difference, 1) or at_least(-difference, 1):
        return False
    raise _Declined


def _equal(first: Array, second: Array) -> Any:
    if np.dtype(object) in (first.dtype, second.dtype):
        return _each(_same, first, second).astype(bool)
    return first == second


def _where(_: ir.Node, condition: Array, first: Array, second: Array) -> Array:
    if first.dtype.kind not in "biuO":
        raise _Declined  # ONNX Runtime's Where loses the sign of zero
    return np.where(condition, first, second)


def _on_integers(function: Callable[..., Any]) -> _Kernel:
    def kernel(_: ir.Node, *operands: Array) -> Any:
        if operands[0].dtype.kind not in "iu" or any(o.dtype == object for o in operands):
            raise _Declined
        return function(*operands)

    return kernel


def _product(node: ir.Node, data: Array, axes: Array | None = None) -> Any:
    # Runtimes may multiply integers as doubles, so only small products are certain.
    if data.dtype.char not in "lqO" or data.ndim != 1 or attribute(node, "noop_with_empty_axes"):
        raise _Declined
    product = math.prod(data.tolist())
    if _ints(node, "axes", axes) not in (None, [0], [-1]) or not at_least(product, 0):
        raise _Declined
    if isinstance(product, int) and product >= 1 << 53:
        raise _Declined
    return np.array([product] if attribute(node, "keepdims", 1) else product, dtype=data.dtype)


KERNELS: dict[str, _Kernel] = {
    "Identity": lambda _, data: data,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda node, data: np.transpose(data, attribute(node, "perm")),
    "Concat": lambda node, *parts: np.concatenate(parts, attribute(node, "axis", 1)),
    "Slice": _slice,
    "Gather": _gather,
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
    "Cast": _cast,
    "Where": _where,
    "ReduceProd": _product,
    "Add": _arithmetic(np.add),
    "Sub": _arithmetic(np.subtract),
    "Mul": _arithmetic(np.multiply),
    "Div": _arithmetic(_divide),
    "Neg": _arithmetic(np.negative),
    "Floor": _arithmetic(np.floor),
    "Ceil": _arithmetic(np.ceil),
    "Abs": _on_integers(np.abs),
    "Max": _on_integers(lambda *operands: functools.reduce(np.maximum, operands)),
    "Min": _on_integers(lambda *operands: functools.reduce(np.minimum, operands)),
    "Equal": _arithmetic(_equal),
    "Less": _arithmetic(np.less),
    "LessOrEqual": _arithmetic(np.less_equal),
    "Greater": _arithmetic(np.greater),
    "GreaterOrEqual": _arithmetic(np.greater_equal),
    "Not": _arithmetic(np.logical_not),
    "And": _arithmetic(np.logical_and),
    "Or": _arithmetic(np.logical_or),
}
"""The operators that numpy computes exactly, by type."""
