"""How large each value of a model can get, in any run that does not fail.

As with `Shapes`, everything follows from the constants and from the types and sizes of the inputs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import onnx_ir as ir

from passmgr.ir.analysis.attributes import attribute
from passmgr.ir.analysis.range_rules import (
    LARGEST_SIZE,
    Range,
    axis_size,
    has_rule,
    hull,
    moved_inputs,
    range_of_tensor,
    range_of_type,
    result_ranges,
)
from passmgr.ir.analysis.shapes import Shapes
from passmgr.ir.structure import all_nodes, bodies, constant

__all__ = ["Range", "Ranges", "range_of_tensor", "range_of_type", "result_ranges"]

COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
"""The operators that compare two numbers."""
WHOLE_IN_FLOAT32 = 2**24
"""Every integer up to this is a float32."""
NO_FINER_THAN_FLOAT32 = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BOOL)
"""An integer is cast to these alike, whether or not it is rounded to float32 first."""

RANGE = "passmgr.range"
"""In the ``meta`` of a probe's input or output: its `Range` in the model that it stands for."""

_Found = TypeVar("_Found")
_INDEXING = ("Gather", "GatherElements", "Scatter", "ScatterElements")
_MEASURING = (("", "Shape"), ("", "Size"))
_SIZES = {("Reshape", 1), ("Expand", 1), ("ConstantOfShape", 0), ("Split", 1), ("TopK", 1)}


class Ranges:
    """A `Range` for each value of a model's graph and those nested in it: ``ranges[value]``.

    Ranges are derived on first use, in O(V + E) in all, and weights are read only then.

    Args:
        given: What the caller knows, or assumes, of some inputs.
    """

    def __init__(
        self, model: ir.Model, shapes: Shapes, given: Mapping[ir.Value, Range] = {}
    ) -> None:
        self._model = model
        self._shapes = shapes
        self._ranges = dict(given)
        self._demands: dict[ir.Value, list[Range]] = {}
        self._roundable: dict[ir.Value, bool] = {}

    def __getitem__(self, value: ir.Value | None) -> Range:
        if value is None:
            return range_of_type(None)
        return _solve(value, self._ranges, self._sources, self._derive)

    def needed(self, value: ir.Value) -> Range:
        """Return the range of those of the value's elements that can bear on any result.

        An integer that is only used as an index or a size, directly or after it is moved or
        selected, must be a valid one. The answer holds until the value gets another reader.
        """
        found = self[value]
        demands = _solve(value, self._demands, self._moved_to, self._demand)
        return found.within(hull(demands))

    def may_round(self, value: ir.Value) -> bool:
        """Tell whether no reader can tell an integer from the nearest float32.

        That holds if, directly or after it is moved, it is only cast to float32, float16 or bool,
        or compared with small numbers. Masks are read so.
        """
        return _solve(value, self._roundable, self._moved_to, self._is_roundable)

    def _is_roundable(self, value: ir.Value) -> bool:
        def cannot_tell(node: ir.Node, position: int) -> bool:
            if self._moves(node, position) or node.op_identifier()[:2] in _MEASURING:
                return True
            if not node.domain and node.op_type in COMPARISONS:
                return self[node.inputs[1 - position]].magnitude < WHOLE_IN_FLOAT32
            is_cast = node.op_identifier()[:2] == ("", "Cast")
            return is_cast and attribute(node, "to") in NO_FINER_THAN_FLOAT32

        return (
            not value.is_graph_output()
            and all(self._roundable.get(v, False) for v in self._moved_to(value))
            and all(cannot_tell(*use) for use in value.uses())
        )

    @cached_property
    def _owners(self) -> dict[ir.Graph | None, ir.Node]:
        return {body: node for node in all_nodes(self._model.graph) for body in bodies(node)}

    def _sources(self, value: ir.Value) -> Sequence[ir.Value | None]:
        """Return the values that this one's range follows from."""
        node = value.producer()
        if node is None:
            return self._given_to_body(value)
        if has_rule(node):
            return node.inputs
        index = value.index() or 0
        if node.op_identifier()[:2] == ("", "If"):
            return [body.outputs[index] for body in bodies(node)]
        if not self._is_loop(node):
            return ()
        body, is_loop = bodies(node)[0], node.op_type == "Loop"
        initial = node.inputs[2:] if is_loop else node.inputs[: -attribute(node, "num_scan_inputs")]
        return [body.outputs[index + is_loop], *initial[index : index + 1]]

    def _is_loop(self, node: ir.Node) -> bool:
        is_scan = node.op_type == "Scan" and self._model.opset_imports.get("", 0) >= 9
        return not node.domain and (node.op_type == "Loop" or is_scan)

    def _given_to_body(self, value: ir.Value) -> Sequence[ir.Value | None]:
        """Return what bounds a body's input. A state that changes from trip to trip has nothing."""
        graph = value.graph
        if not value.is_graph_input() or not isinstance(graph, ir.Graph):
            return ()
        owner = None if graph is self._model.graph else self._owners.get(graph)
        if owner is None or not self._is_loop(owner):
            return ()
        index = graph.inputs.index(value)
        if owner.op_type == "Loop":
            is_bounded = index == 0 or (index > 1 and graph.outputs[index - 1] is value)
        else:
            is_bounded = index >= len(owner.inputs) - attribute(owner, "num_scan_inputs")
        return owner.inputs[index : index + 1] if is_bounded else ()

    def _derive(self, value: ir.Value) -> Range:
        node, shapes = value.producer(), self._shapes
        is_state = value.is_graph_input() and value.graph is not self._model.graph
        if not is_state and (tensor := constant(value, self._model)) is not None:
            return range_of_tensor(tensor)
        if node is None and RANGE in value.meta:
            return Range(*value.meta[RANGE])
        whole = range_of_type(shapes[value].dtype)
        known = [self._ranges.get(v, whole) if v else whole for v in self._sources(value)]
        if node is not None and has_rule(node):
            outputs = [shapes[output] for output in node.outputs]
            found = result_ranges(node, shapes.of_inputs(node), known, outputs)
            self._ranges.update(zip(node.outputs, found, strict=True))
            return self._ranges[value]
        if known and is_state and self._counts_trips(value):
            return Range(0, max(known[0].high - 1, 0))
        return hull(known).within(whole) if known else whole

    def _counts_trips(self, value: ir.Value) -> bool:
        graph = value.graph
        assert isinstance(graph, ir.Graph)
        return self._owners[graph].op_type == "Loop" and graph.inputs[0] is value

    def _moves(self, node: ir.Node, position: int) -> bool:
        if node.op_identifier()[:2] == ("", "Cast"):
            source, target = (self._shapes[v].dtype for v in (node.inputs[0], node.outputs[0]))
            return bool(target and target.is_integer() and range_of_type(source).fits(target))
        return position in moved_inputs(node)

    def _branch_results(self, value: ir.Value) -> list[ir.Value]:
        """Return the results of the ``If`` that the value becomes."""
        graph = value.graph
        if value.is_graph_output() and isinstance(graph, ir.Graph):
            owner = self._owners.get(graph)
            if owner is not None and owner.op_identifier()[:2] == ("", "If"):
                pairs = zip(graph.outputs, owner.outputs, strict=False)
                return [outer for inner, outer in pairs if inner is value]
        return []

    def _moved_to(self, value: ir.Value) -> Iterator[ir.Value]:
        yield from self._branch_results(value)
        for node in dict.fromkeys(n for n, position in value.uses() if self._moves(n, position)):
            yield from node.outputs

    def _demand(self, value: ir.Value) -> list[Range]:
        """Return the range outside of which no element is of use, or nothing if none is read."""
        whole = range_of_type(self._shapes[value].dtype)
        found = [bounds for v in self._moved_to(value) for bounds in self._demands.get(v, [whole])]
        if value.is_graph_output() and not self._branch_results(value):
            found.append(value.meta.get(RANGE, whole))
        for node, position in value.uses():
            if not self._moves(node, position) and node.op_identifier()[:2] not in _MEASURING:
                found.append(accepted(node, position, self._shapes) or whole)
        return [hull(found)] if found else []


def accepted(node: ir.Node, position: int, shapes: Shapes) -> Range | None:
    """Return the range that an index or a size must lie in, or None for any other input."""
    if node.domain:
        return None
    if (node.op_type, position) in _SIZES:
        return Range(-1, LARGEST_SIZE)
    if position != 1:
        return None
    data = shapes[node.inputs[0]]
    if node.op_type in _INDEXING:
        size = axis_size(data, attribute(node, "axis", 0))
    elif node.op_type in ("GatherND", "ScatterND"):
        first, depth = attribute(node, "batch_dims", 0), axis_size(shapes[node.inputs[1]], -1)
        axes = range(first, min(first + depth, len(data.shape or ())))
        size = max((axis_size(data, axis) for axis in axes), default=LARGEST_SIZE)
    else:
        return None
    return Range(-size, max(size - 1, 0))


def _solve(
    value: ir.Value,
    known: dict[ir.Value, _Found],
    needs: Callable[[ir.Value], Iterable[ir.Value | None]],
    derive: Callable[[ir.Value], _Found],
) -> _Found:
    """Derive what the value needs and then the value, each once, without recursion."""
    pending, entered = [value], set()
    while pending:
        current = pending[-1]
        if current in known:
            pending.pop()
        elif current in entered:
            known[current] = derive(current)
        else:
            entered.add(current)
            pending.extend(v for v in needs(current) if v is not None and v not in known)
    return known[value]
