"""Following infinities and numbers beyond float16, which the NPU replaces with about 65,536."""

import functools
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from passmgr.sdk.graph import Flow, constant, op_name
from passmgr.sdk.ranges import moved_inputs, range_of_tensor
from passmgr.sdk.rewriting import is_probe

LARGEST = 65504.0
_LEAST = 2.0**-18
"""Below this, float16 has fewer than two digits left."""
_CARRIERS = ("Abs", "Add", "Cast", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Relu", "Sub", "Sum")
_FORGIVING = ("Softmax", "Attention", "MultiHeadAttention", "Sigmoid", "Tanh", "Equal")
"""They make the same of 65,536 as of any larger number."""
_LARGEST_READ = 2**24
"""A constant of more elements is a weight, and is taken to fit."""


def carried(node: ir.Node) -> list[ir.Value]:
    """Return the operands whose size the node's result may take on."""
    positions = range(len(node.inputs)) if node.op_type in _CARRIERS else moved_inputs(node)
    return [value for k in positions if (value := node.inputs[k]) and _is_float(value)]


class Extremes:
    """Finds the values that hold such numbers, and lets those be that only serve as masks."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self._flow = model, Flow(model.graph)

    def refusal(self, node: ir.Node) -> str | None:
        """Return why the node needs numbers that the NPU lacks, or None."""
        factors = map(self._tensor, carried(node)) if node.op_type in ("Div", "Mul") else ()
        if any(t and t.size == 1 and 0 < range_of_tensor(t).magnitude < _LEAST for t in factors):
            return f"{op_name(node)} has a factor too small for float16"
        if self._needed.isdisjoint((*node.inputs, *node.outputs)):
            return None
        return f"{op_name(node)} works with a number beyond float16 that is no mask for a Softmax"

    def feeding_softmax(self) -> set[ir.Value]:
        """Return the values in which a very negative number would serve as a mask."""
        ends = (node for node in self._flow.nodes if node.op_type in _FORGIVING[:3])
        seeds = [value for node in ends for value in node.inputs if value]
        return self._flow.upstream(seeds, lambda _, node: carried(node))

    @functools.cached_property
    def values(self) -> Mapping[ir.Value, bool]:
        """The values that may hold such a number, by the model's own constants."""

        def through(node: ir.Node, marks: Mapping[ir.Value, bool]) -> dict[ir.Value, bool]:
            given = [value for value in carried(node) if value in marks]
            given = [value for value in given if not self._is_a_bound(node, value)]
            return dict.fromkeys(filter(_is_float, node.outputs) if given else (), True)

        return self._flow.spread(dict.fromkeys(self._sources(), True), through, max)

    @functools.cached_property
    def _needed(self) -> set[ir.Value]:
        """Those of the values whose true size bears on a result."""

        def tells(node: ir.Node, value: ir.Value) -> bool:
            if node.op_type == "Div" and value is node.inputs[1]:
                return True
            if value in carried(node):
                return not _is_float(node.outputs[0])
            return node.op_type not in (*_FORGIVING, "Shape", "Size")

        def sources(_: ir.Value, node: ir.Node) -> list[ir.Value]:
            return [v for v in carried(node) if v in self.values and not self._is_a_bound(node, v)]

        seeds = [
            value
            for value in self.values
            if (value.is_graph_output() and not is_probe(self._model))
            or any(tells(node, value) for node in value.consumers())
        ]
        return self._flow.upstream(seeds, sources)

    def _is_a_bound(self, node: ir.Node, value: ir.Value) -> bool:
        """Tell whether the constant only limits what is within float16 anyway."""
        if node.op_type not in ("Clip", "Max", "Min") or (held := self._tensor(value)) is None:
            return False
        is_floor = node.op_type == "Max" or (node.op_type == "Clip" and value is node.inputs[1])
        low, high = range_of_tensor(held)
        return high <= LARGEST if is_floor else low >= -LARGEST and value is not node.inputs[0]

    def _sources(self) -> Iterator[ir.Value]:
        read = (value for node in self._flow.nodes for value in (*node.inputs, *node.outputs))
        for value in dict.fromkeys(filter(None, read)):
            tensor = self._tensor(value)
            is_read = tensor and tensor.dtype.is_floating_point() and tensor.size <= _LARGEST_READ
            if tensor and is_read and range_of_tensor(tensor).magnitude > LARGEST:
                yield value

    def _tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        maker = value.producer()
        if maker is not None and maker.op_type == "ConstantOfShape":
            return maker.attributes.get_tensor("value")
        return constant(value, self._model)


def _is_float(value: ir.Value) -> bool:
    return value.dtype is None or value.dtype.is_floating_point()
