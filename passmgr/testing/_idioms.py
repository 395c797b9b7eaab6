"""The chains of operators that exporters write and optimisers look for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passmgr.testing._builder import Builder, Value

FAVOURED = """Add Mul Sub Cast Reshape Transpose Slice Shape Unsqueeze Squeeze Concat Identity
    Neg Div Gather Expand Where Relu MatMul Conv BatchNormalization Pad Clip
    Flatten Dropout""".split()  # noqa: SIM905
LEADS = {
    "Add": "MatMul Conv Gemm Mul",
    "AveragePool": "Pad",
    "BatchNormalization": "Conv ConvTranspose",
    "Cast": "Cast",
    "Clip": "Relu Conv",
    "Concat": "Split",
    "Conv": "Pad Transpose",
    "DequantizeLinear": "QuantizeLinear",
    "Exp": "Log",
    "Gather": "Shape",
    "Gemm": "Transpose",
    "Log": "Softmax Exp",
    "MatMul": "Transpose",
    "MaxPool": "Pad Relu",
    "Mul": "Conv MatMul Sigmoid",
    "Neg": "Neg",
    "Not": "Not Equal",
    "QuantizeLinear": "DequantizeLinear",
    "Relu": "Conv Gemm Clip",
    "Reshape": "Reshape Flatten Squeeze Unsqueeze",
    "Slice": "Slice Shape Concat",
    "Squeeze": "Unsqueeze",
    "Transpose": "Transpose",
    "Unsqueeze": "Squeeze",
    "Where": "Less Not Equal",
}
"""The operators that often make an operator's first operand. It may always follow itself."""


def _number(x: Value, number: float) -> Any:
    return np.array(number, x.dtype)


def _weight(b: Builder, x: Value, *shape: int) -> Any:
    return b.random(x.dtype, shape, b.choice(range(8)))


def _norm(b: Builder, x: Value) -> Value:
    """A layer norm or, without the centring, an RMS norm."""
    axes = [b.choice([-1, -1, 0]) % x.rank if b.opset < 11 else b.choice([-1, -1, 0])]
    centred = x if b.one_in(3) else b.op("Sub", x, b.op("ReduceMean", x, axes=axes))
    square = b.op("Mul", centred, centred) if b.one_in(2) else b.op("Pow", centred, _number(x, 2))
    variance = b.op("Add", b.op("ReduceMean", square, axes=axes), _number(x, b.choice([1e-5, 0.5])))
    y = b.op("Div", centred, b.op("Sqrt", variance))
    for op in ("Mul", "Add")[: b.choice([2, 1, 0])]:
        y = b.op(op, y, _weight(b, x, x.shape[-1]))
    return y


def _gelu(b: Builder, x: Value) -> Value:
    erf = b.op("Erf", b.op("Div", x, _number(x, b.choice([math.sqrt(2), math.sqrt(2), 1.5]))))
    return b.op("Mul", b.op("Mul", x, b.op("Add", erf, _number(x, 1))), _number(x, 0.5))


def _dense(b: Builder, x: Value) -> Value:
    return b.op("Add", b.op("MatMul", x, _weight(b, x, x.shape[-1], 3)), _weight(b, x, 3))


def _attention(b: Builder, x: Value) -> Value:
    keys = b.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = b.op("Mul", b.op("MatMul", x, keys), _number(x, 0.5))
    return b.op("MatMul", b.op("Softmax", scores, axis=x.rank - b.choice([1, 1, 2])), x)


def _neutral(b: Builder, x: Value) -> Value:
    op, number = b.choice([("Mul", 1), ("Add", 0), ("Div", 1), ("Sub", 0), ("Pow", 1), ("Mul", 0)])
    return b.op(op, x, np.full(b.choice([(), (1,), (1,) * (x.rank + 1)]), number, x.dtype))


def _flattening(b: Builder, x: Value) -> Value:
    size = b.op("Unsqueeze", b.op("Gather", b.op("Shape", x), b.choice([0, -1])), axes=[0])
    return b.op("Reshape", x, b.op("Concat", size, [-1], axis=0))


IDIOMS: list[Callable[[Builder, Value], Value]] = [
    _neutral,
    _dense,
    _flattening,
    lambda b, x: b.op("Mul", x, b.op("Sigmoid", x)),
    _gelu,
    _norm,
    _attention,
]
