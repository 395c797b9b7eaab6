"""What OpenVINO says that it supports, but would not compute as the model means."""

import onnx_ir as ir

from passmgr import Refusal
from passmgr.engines.openvino.faults import fault
from passmgr.engines.openvino.integers import Integers
from passmgr.sdk.engines import result_bytes
from passmgr.sdk.graph import RANDOM_OPS, attribute, bodies, constant, op_name, reads, results
from passmgr.sdk.ranges import axis_size
from passmgr.sdk.shapes import Shapes

_T = ir.DataType
_PASSED_TYPES = {
    _T.FLOAT, _T.FLOAT16, _T.BOOL, _T.INT8, _T.UINT8, _T.INT16, _T.UINT16, _T.INT32, _T.INT64,
}  # fmt: skip
_NARROWED_TYPES = {_T.DOUBLE, _T.UINT32, _T.UINT64}
_GROWING_OPS = {"ConstantOfShape", "Expand", "Range", "Tile"}
_LARGEST_FOLDED_BYTES = 2**20
_MOST_SORTED = 2**10


class OpenVinoLimits:
    """Finds the nodes of a model that must stay away from OpenVINO."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self._shapes = model, Shapes.of(model)
        self._integers = Integers(model, self._shapes)

    def refusal(self, node: ir.Node) -> str | None:
        """Return why the node must stay away from OpenVINO, or None."""
        op = op_name(node)
        if op in RANDOM_OPS and (op != "Dropout" or any(node.inputs[2:])):
            return Refusal(f"OpenVINO would not draw the numbers of {op} from the seed", "operator")
        if bodies(node):
            return Refusal(f"OpenVINO gets some results of {op} wrong", "operator")
        if op in _GROWING_OPS and self._is_a_large_constant(node):
            return f"OpenVINO would store the large constant result of {op}"
        if op == "TopK" and self._sorts_many(node):
            return Refusal(
                "OpenVINO's stable TopK takes quadratic time, and k may be large", "shape"
            )
        for value in (*reads(node), *results(node)):
            tensor = constant(value, self._model)
            if tensor is None and not isinstance(value.type, ir.TensorType):
                return Refusal(f"an operand of {op} is no tensor, or its type is unknown", "type")
            dtype = value.dtype if tensor is None else tensor.dtype
            assert dtype is not None
            if dtype in _NARROWED_TYPES:
                return Refusal(
                    f"OpenVINO would compute the {dtype.name.lower()} of {op} in 32 bits", "type"
                )
            if tensor is None and dtype not in _PASSED_TYPES:
                return Refusal(
                    f"{dtype.name.lower()} operands of {op} are not passed to OpenVINO", "type"
                )
        return fault(node, self._model, self._shapes) or self._integers.refusal(node)

    def _sorts_many(self, node: ir.Node) -> bool:
        axis, ends = attribute(node, "axis", -1), (node.inputs[0], node.outputs[0])
        return all(axis_size(self._shapes[value], axis) > _MOST_SORTED for value in ends)

    def _is_a_large_constant(self, node: ir.Node) -> bool:
        is_constant = all(constant(value, self._model) is not None for value in reads(node))
        return is_constant and result_bytes(node) > _LARGEST_FOLDED_BYTES
