"""Which integers OpenVINO computes exactly.

It holds int64 in 32 bits, computes most operators on integers in float32, and saturates the
results of 8 and 16 bits that ONNX wraps.
"""

import onnx_ir as ir

from passmgr import Refusal
from passmgr.sdk.graph import all_nodes, attribute, op_name, reads_only_shape, results
from passmgr.sdk.ranges import (
    COMPARISONS,
    LARGEST_SIZE,
    WHOLE_IN_FLOAT32,
    Range,
    Ranges,
    axis_size,
    hull,
    largest,
    moved_inputs,
    range_of_type,
)
from passmgr.sdk.shapes import Shapes

_T = ir.DataType
_WIDE = (_T.INT32, _T.INT64)
_NARROW = (_T.INT8, _T.UINT8, _T.INT16, _T.UINT16)
_EXACT = {
    *COMPARISONS, "Abs", "Add", "ArgMax", "ArgMin", "BitwiseAnd", "BitwiseNot", "BitwiseOr",
    "BitwiseXor", "Cast", "CastLike", "Clip", "ConstantOfShape", "CumSum", "Max", "Min", "Mul",
    "Neg", "NonZero", "Range", "Sign", "Sub", "TopK", "Unique",
}  # fmt: skip
"""They have kernels for int32, as have those that only move data."""
_MOVED_AS_FLOATS = ("Pad", "ReverseSequence")
_GROWING = {
    "Abs", "Add", "BitShift", "CumSum", "Einsum", "MatMul", "Mul", "Neg", "Pow", "PRelu",
    "ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare", "ScatterElements", "ScatterND", "Sub",
}  # fmt: skip
_PRODUCTS = ("ConvInteger", "MatMulInteger")
_LARGEST_AXIS = 2**28
"""What an unknown size is taken not to pass. With 2**31, no sum of two sizes would fit."""
_MOST_STEPS = 4


class Integers:
    """Judges the integers of one model's nodes by the ranges that they can have."""

    def __init__(self, model: ir.Model, shapes: Shapes) -> None:
        self._model, self._shapes = model, shapes
        readers = (node for node in all_nodes(model.graph) if op_name(node) == "Shape")
        sizes = {node.outputs[0]: self._sizes(node.outputs[0]) for node in readers}
        self._ranges = Ranges(model, shapes, sizes)

    def _sizes(self, shape: ir.Value) -> Range:
        content = self._shapes[shape].content
        dims = [None] if content is None else content.reshape(-1).tolist()
        return hull(Range(d, d) if isinstance(d, int) else Range(0, _LARGEST_AXIS) for d in dims)

    def refusal(self, node: ir.Node) -> Refusal | None:
        """Return how OpenVINO would change the node's integers, or None."""
        op = op_name(node)
        numbers = [v for v in self._numbers(node) if self._dtype(v) in (*_WIDE, *_NARROW)]
        if not numbers or reads_only_shape(node):
            return None
        is_moved = moved_inputs(node) and op != "Trilu"
        for value in results(node) if is_moved or self._bounds_operands(node) else numbers:
            is_long = self._dtype(value) == _T.INT64
            if is_long and not self._may_saturate(node, value) and not self._fits(value):
                return Refusal(f"OpenVINO would compute the int64 of {op} in 32 bits", "type")
        if self._rounds(node, numbers):
            return Refusal(f"OpenVINO would compute the integers of {op} in float32", "type")
        if (dtype := self._dtype(node.outputs[0])) in _NARROW and self._saturates(node, dtype):
            name = dtype.name.lower()
            return Refusal(f"OpenVINO would not wrap or round the {name} of {op}", "type")
        return None

    def _numbers(self, node: ir.Node) -> list[ir.Value]:
        """Return the operands and results, without sizes and indices, which fit if valid."""
        if node.op_type != "Trilu" and (moved := moved_inputs(node)):
            data = [node.inputs[k] for k in moved]
        else:
            data = list(node.inputs)
        return [*filter(None, data), *results(node)]

    def _fits(self, value: ir.Value, steps: int = _MOST_STEPS) -> bool:
        """Tell whether it fits wherever it matters, as a factor of a valid size does."""
        if self._ranges.needed(value).fits(_T.INT32):
            return True
        return bool(steps and not value.is_graph_output()) and all(
            self._bounds_operands(node) and self._fits(node.outputs[0], steps - 1)
            for node in value.consumers()
        )

    def _bounds_operands(self, node: ir.Node) -> bool:
        """Tell whether an operand must fit if the result does, unless it is multiplied by 0."""
        if op_name(node) == "Add":
            return all(self._ranges[value].low >= -_LARGEST_AXIS for value in node.inputs)
        return op_name(node) == "Mul"

    def _may_saturate(self, node: ir.Node, value: ir.Value) -> bool:
        """Tell whether the nearest int32 serves the node as well, which is what it is given."""
        if node.op_type in COMPARISONS:
            return any(self._ranges[v].magnitude < LARGEST_SIZE for v in node.inputs)
        return node.op_type == "Cast" and attribute(node, "to") == _T.BOOL

    def _rounds(self, node: ir.Node, numbers: list[ir.Value]) -> bool:
        op = op_name(node)
        if op in _PRODUCTS:
            weight = self._shapes[node.inputs[1]]
            terms = (
                axis_size(weight, -2)
                if op == "MatMulInteger"
                else largest(weight.shape and weight.shape[1:])
            )
            return terms * 255**2 > WHOLE_IN_FLOAT32 and not self._ranges.may_round(node.outputs[0])
        is_exact = op in _EXACT or moved_inputs(node)
        if (is_exact and op not in _MOVED_AS_FLOATS) or not self._is_on_integers(node):
            return False
        return any(self._ranges.needed(value).magnitude > WHOLE_IN_FLOAT32 for value in numbers)

    def _is_on_integers(self, node: ir.Node) -> bool:
        """Tell a sum of integers from a `Resize` to sizes, or a pool with its indices."""
        data = node.inputs[0] if node.inputs else None
        return data is not None and {self._dtype(data), self._dtype(node.outputs[0])} <= {*_WIDE}

    def _saturates(self, node: ir.Node, dtype: ir.DataType) -> bool:
        if node.op_type in _GROWING and not moved_inputs(node):
            return self._ranges[node.outputs[0]] == range_of_type(dtype)
        return node.op_type in ("Div", "ReduceMean")

    def _dtype(self, value: ir.Value) -> ir.DataType:
        return value.dtype or self._shapes[value].dtype or _T.UNDEFINED
