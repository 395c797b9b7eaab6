"""What QNN would take, and then crash on or not compute as the model means."""

import functools
import re
from collections.abc import Mapping

import onnx_ir as ir

from passmgr import Refusal
from passmgr.engines.qnn.digits import WHOLE_IN_FLOAT16, Digits
from passmgr.engines.qnn.extremes import LARGEST, Extremes
from passmgr.engines.qnn.faults import Known, fault
from passmgr.sdk.graph import RANDOM_OPS, all_nodes, constant, op_name, reads, results
from passmgr.sdk.ranges import COMPARISONS, Range, moved_inputs, range_of_type
from passmgr.sdk.rewriting import is_probe
from passmgr.sdk.weights import holds_weight

_T = ir.DataType
_WIDE = (_T.INT32, _T.UINT32, _T.INT64, _T.UINT64)
_EXACT_UP_TO = {
    **dict.fromkeys(("Abs", "Add", "Div", "Max", "Min", "Mul", "Sub", *COMPARISONS), 2**31),
    **dict.fromkeys(("CumSum", "ReduceSum"), 2**24),
}
"""For integers. Other operators that compute with them may do so in float16."""
_WIDER = [
    Range(low, high)
    for high in (2**31 - 1, 2**30 - 1, 2**24, int(LARGEST), 2**8)
    for low in (-high, 0)
]


class QnnLimits:
    """Finds the nodes of a model that must stay away from QNN.

    Args:
        given: What some integer inputs hold. By default, what their names suggest.
        exact_integers: Whether floats that are rounded to sizes or indices stay away too.
    """

    def __init__(
        self,
        model: ir.Model,
        given: Mapping[ir.Value, Range] | None = None,
        exact_integers: bool = True,
    ) -> None:
        self._model, self._extremes, self._exact_integers = model, Extremes(model), exact_integers
        self._known = Known(model, _assumed(model) if given is None else given)
        self._ranges = self._known.ranges

    def refusal(self, node: ir.Node) -> str | None:
        """Return why the node must stay away from QNN, or None."""
        op = op_name(node)
        if node in self._of_constants and not moved_inputs(node):
            return "QNN may fail on a node that reads only constants"
        if node in self._needing_digits:
            return self._needing_digits[node]
        if op in RANDOM_OPS and (op != "Dropout" or any(node.inputs[2:])):
            return Refusal(f"QNN would not draw the numbers of {op} from the seed", "operator")
        for value in (*reads(node), *results(node)):
            if (tensor := constant(value, self._model)) is not None:
                if tensor.size == 0 and value is node.inputs[0]:
                    return Refusal("QNN takes no empty tensor", "shape")
            elif not isinstance(value.type, ir.TensorType) or value.dtype == _T.STRING:
                return Refusal(f"an operand of {op} is no tensor of numbers", "type")
            elif (shape := self._known.fixed_shape(value)) is None:
                return Refusal("QNN needs fixed shapes: give input_shape, or gears", "shape")
            elif 0 in shape:
                return Refusal("QNN takes no empty tensor", "shape")
            elif value.dtype == _T.DOUBLE:
                return Refusal(f"QNN would compute the float64 of {op} in 16 bits", "type")
        return self._fault(node) or self._extremes.refusal(node)

    def _fault(self, node: ir.Node) -> str | None:
        return fault(node, self._known) or self._integer_fault(node)

    def _integer_fault(self, node: ir.Node) -> str | None:
        op, first = op_name(node), node.inputs[0] if node.inputs else None
        if op in ("Shape", "Size"):
            return None
        moved = moved_inputs(node)
        # The other operands of an operator that moves data are its indices, sizes and bounds.
        data = [value for k in moved or range(len(node.inputs)) if (value := node.inputs[k])]
        for value in (*data, *results(node)):
            if value.dtype in _WIDE and not self._ranges.needed(value).fits(_T.INT32):
                if op == "Cast" and node.outputs[0].dtype == _T.INT32:
                    continue  # which keeps the low bits anyway
                name = value.dtype.numpy().name
                return Refusal(f"QNN would compute the {name} of {op} in 32 bits", "type")
        if first is None or not (first.dtype and first.dtype.is_integer()) or moved:
            return None
        if op == "Cast":
            return self._cast_fault(first, node.outputs[0].dtype)
        if first.dtype in _WIDE and op not in ("ConstantOfShape", "DequantizeLinear"):
            most = _EXACT_UP_TO.get(op, WHOLE_IN_FLOAT16)
            numbers = (v for v in (*data, *results(node)) if v.dtype == first.dtype)
            if any(self._ranges[value].magnitude > most for value in numbers) and most < 2**31:
                return Refusal(f"QNN would round the large integers of {op}", "type")
        return None

    def _cast_fault(self, source: ir.Value, to: ir.DataType | None) -> str | None:
        bounds, maker = self._ranges[source], source.producer()
        if to == _T.BOOL and bounds.low < 0:
            return Refusal("QNN casts negative integers to false", "type")
        if not (to and to.is_floating_point()) or bounds.magnitude <= LARGEST:
            return None
        # QNN takes these only fused with the cast and the scaling after it.
        is_fused = maker is not None and maker.op_type in ("ConvInteger", "MatMulInteger")
        # A form's node is judged again in the model, where more may be assumed of it.
        is_open = is_probe(self._model) and bounds == range_of_type(source.dtype)
        if is_fused or is_open:
            return None
        return Refusal("the integers of this Cast may not fit QNN's float16", "type")

    @functools.cached_property
    def _of_constants(self) -> set[ir.Node]:
        """The nodes that are better folded. Those that widen a quantised weight are not."""
        found: set[ir.Node] = set()

        def is_known(value: ir.Value) -> bool:
            if (tensor := constant(value, self._model)) is None:
                return value.producer() in found
            return tensor.dtype.bitwidth > 8 or tensor.dtype == _T.BOOL or not holds_weight(tensor)

        for node in all_nodes(self._model.graph):
            operands = [value for value in node.inputs if value]
            is_kept = node.op_type in ("DequantizeLinear", "QuantizeLinear", *RANDOM_OPS)
            if (
                operands
                and not is_kept
                and all(v.dtype != _T.STRING and is_known(v) for v in operands)
            ):
                found.add(node)
        return found

    @functools.cached_property
    def _needing_digits(self) -> Mapping[ir.Node, Refusal]:
        if is_probe(self._model):  # its nodes are judged again in the model
            return {}
        return Digits(self._model, self._ranges).refusals(self._exact_integers)


def safe_ranges(part: ir.Model) -> Mapping[ir.Value, Range]:
    """Return, for each input that its name speaks for, the widest range that is computed right."""

    def faults(given: Mapping[ir.Value, Range]) -> int:
        return sum(map(bool, map(QnnLimits(part, given)._fault, part.graph)))

    found = dict(_assumed(part))
    least = faults(found) if found else 0
    for value, assumed in found.items():
        wider = (r for r in _WIDER if r.high > assumed.high)
        found[value] = next((r for r in wider if faults(found | {value: r}) <= least), assumed)
    return found


def _assumed(model: ir.Model) -> Mapping[ir.Value, Range]:
    """Return what a language model's integer inputs are taken to hold, by their usual names."""
    found = {}
    for value in model.graph.inputs:
        if value.dtype in (_T.INT32, _T.INT64):
            name = (value.name or "").lower()
            if re.search(r"(^|[_./])mask(s|_?\d+)?$", name):
                found[value] = Range(0, 1)
            elif re.search(r"(^|[_./])(positions?|pos|lengths?|lens?|seqlens_k)(_ids)?$", name):
                found[value] = Range(-(2**14), 2**14)
            elif re.search(r"(^|[_./])(tokens?|(input|token|token_type|segment)_ids)$", name):
                found[value] = Range(-(2**24), 2**24)
    return found
