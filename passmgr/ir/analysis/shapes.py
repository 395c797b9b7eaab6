"""Types, symbolic shapes and small contents that can be relied on.

Everything follows from the constants and from the declared types and sizes of the model's inputs,
which a runtime enforces. Shapes declared anywhere else are ignored, since they may be stale, and
two input dimensions are never taken as equal because they share a name.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from passmgr.ir import keys
from passmgr.ir.analysis import const_eval, fused_rules
from passmgr.ir.analysis.const_eval import FAILURES, Array
from passmgr.ir.analysis.dims import FOREVER, Dim, Symbol, Unknowns
from passmgr.ir.analysis.effects import opset_of
from passmgr.ir.analysis.facts import MAX_CONTENT, UNKNOWN, Fact, is_concrete
from passmgr.ir.analysis.schema_inference import SchemaInference
from passmgr.ir.analysis.shape_rules import RULES, dtype_of, shape_window
from passmgr.ir.custom.inference import facts_of
from passmgr.ir.custom.operator import operator_of
from passmgr.ir.structure import all_graphs, constant_of, is_constant_node

_LONGEST_LIST = 16


def is_locked(node: ir.Node) -> bool:
    """Tell whether the user asked that the node be run as it is, if its result is needed."""
    return bool(node.metadata_props) and bool(
        keys.ENGINE.get(node)
        or keys.COMPOSITE_ENGINE.get(node)
        or keys.CANNOT_BE_DELETED.get(node)
        or keys.FORCE_SKIP_PRUNE.get(node)
        or keys.DO_NOT_FOLD.get(node)
        or keys.FORCE_UNKNOWN_SHAPE.get(node)
    )


class Shapes:
    """A `Fact` for each value of a model's graph and those nested in it: ``shapes[value]``.

    Facts are derived on first use, so values added since are covered too, and each stays true
    under any rewrite that keeps what its value computes. A new analysis may know more, though:
    a built-in pass preserves this one only if a new one would not. O(V + E) in all.
    """

    def __init__(self, graph: ir.Graph, *, overridable: bool = True) -> None:
        self._graph = graph
        self._overridable = overridable
        self.unknowns = Unknowns()
        self._schemas = SchemaInference(self.unknowns)
        self._opset = opset_of(graph)
        self._facts: dict[ir.Value | None, Fact] = {None: UNKNOWN}
        self.input_names: dict[Dim, str | None] = {}
        """The declared name of each symbol that is a dimension of an input."""

    @classmethod
    def of(cls, model: ir.Model) -> "Shapes":
        """Analyse a model. Before IR 4 an initializer is constant although it is an input."""
        return cls(model.graph, overridable=model.ir_version >= 4)

    def __getitem__(self, value: ir.Value | None) -> Fact:
        facts = self._facts
        if value in facts:
            return facts[value]
        assert value is not None
        pending, entered = [value], set()
        while pending:
            current = pending[-1]
            node = current.producer()
            if current in facts:
                pending.pop()
            elif node is None:
                facts[current] = self._completed(current, self._of_source(current))
            else:
                missing = [read for read in _needs(node) if read not in facts]
                if missing and node not in entered:
                    entered.add(node)
                    pending.extend(missing)
                else:
                    self._derive(node)
        return facts[value]

    def assume(self, value: ir.Value, fact: Fact) -> None:
        """Take a fact that the caller has proved. Facts that were derived already stay."""
        self._facts[value] = fact

    def of_inputs(self, node: ir.Node) -> list[Fact]:
        """Return the fact of each input of the node."""
        return [self[value] for value in node.inputs]

    def infer(self, node: ir.Node, input_facts: Sequence[Fact]) -> list[Fact]:
        """Return the fact of each output of a node that need be in no graph."""
        inputs = [self._with_elements(fact) for fact in input_facts]  # which can give a rank
        found = self._of_node(node, inputs, node.version or self._opset)
        return [self._with_elements(fact) for fact in _one_each(node, found)]

    def fragile_nodes(self) -> frozenset[ir.Node]:
        """Return the nodes that feed a node which must fail, but lies in a body that may never run.

        Simplifying them would show a runtime the failure when it loads the model.
        """
        found: set[ir.Node] = set()
        graphs, judge = list(all_graphs(self._graph)), self
        if any(graph.inputs for graph in graphs[1:]):
            judge = _Credulous(self._graph, overridable=self._overridable)
        for graph in graphs:
            if self._opset < 11:
                found.update(filter(self._has_unlike_branches, graph))
            for node in () if graph is self._graph else graph:
                # Past a failure we know no shapes, while a runtime may go on and meet another.
                follows = any(value.producer() in found for value in node.inputs if value)
                if follows or (not node.domain and node.inputs and judge._must_fail(node)):
                    found.add(node)
        pending = list(found)
        while pending:
            for value in _needs(pending.pop()):
                producer = value.producer()
                if producer is not None and producer not in found:
                    found.add(producer)
                    pending.append(producer)
        return frozenset(found)

    def _has_unlike_branches(self, node: ir.Node) -> bool:
        """Before opset 11 an If must give one shape, which runtimes enforce where they see it."""
        if node.op_type != "If" or node.domain:
            return False
        branches = (branch.value.outputs for branch in node.attributes.values())
        for pair in zip(*branches, strict=False):
            first, second = (self[value].shape for value in pair)
            if first is not None and second is not None:
                sizes = (dims for dims in zip(first, second, strict=False) if is_concrete(dims))
                if len(first) != len(second) or any(a != b for a, b in sizes):
                    return True
        return False

    def _must_fail(self, node: ir.Node) -> bool:
        inputs = [_as_declared(self[value], value, self.unknowns) for value in node.inputs]
        if node.op_type in ("Div", "Mod") and const_eval.has_integer_zero(inputs[-1].array):
            return True
        rule = RULES.get(node.op_type)
        try:
            dims = rule(node, inputs, self.unknowns) if rule else None
        except FAILURES:
            dims = None
        if not _is_possible(dims or ()):
            return True
        return self._schemas.infer(node, inputs, self._opset) is None

    def _of_source(self, value: ir.Value) -> Fact:
        tensor, is_input = value.const_value, value.is_graph_input()
        in_main = value.graph is self._graph
        if tensor is not None and not (is_input and (self._overridable or not in_main)):
            return _of_tensor(tensor)
        # The shape of a body's input can change from one iteration to the next.
        if not (is_input and in_main and isinstance(value.type, ir.TensorType)):
            return UNKNOWN
        if value.shape is None:
            return UNKNOWN
        dims: list[Dim] = []
        for declared in value.shape:
            if isinstance(declared, int) and declared >= 0:
                dims.append(declared)
            else:
                dims.append(self.unknowns.size("input", value, len(dims)))
                self.input_names[dims[-1]] = None if isinstance(declared, int) else declared.value
        return Fact(value.dtype, tuple(dims))

    def _derive(self, node: ir.Node) -> None:
        inputs = [self._facts.get(value, UNKNOWN) for value in node.inputs]
        found = self._of_node(node, inputs, self._opset)
        if is_locked(node):
            found = [Fact(fact.dtype, fact.shape) for fact in found]
            if keys.FORCE_UNKNOWN_SHAPE.get(node):
                found = [
                    Fact(f.dtype, f.shape and tuple(self.unknowns.size() for _ in f.shape))
                    for f in found
                ]
        for value, fact in zip(node.outputs, _one_each(node, found), strict=True):
            self._facts[value] = self._completed(value, fact)

    def _completed(self, value: ir.Value, fact: Fact) -> Fact:
        if fact.dtype is None and isinstance(value.type, ir.TensorType):
            return Fact(value.type.dtype or None, fact.shape)
        return self._with_elements(fact, value)

    def _with_elements(self, fact: Fact, value: ir.Value | None = None) -> Fact:
        """Name the elements of a short list of integers, which may become a shape."""
        dtype, shape, content = fact
        if content is None and dtype is ir.DataType.INT64 and is_concrete(shape) and len(shape) < 2:
            size = math.prod(shape)
            if size <= _LONGEST_LIST:
                elements = [self.unknowns.integer("element", value, shape, k) for k in range(size)]
                return Fact(dtype, fact.shape, np.array(elements, dtype=object).reshape(shape))
        return fact

    def _of_node(self, node: ir.Node, inputs: Sequence[Fact], opset: int) -> Sequence[Fact]:
        if node.domain and (operator := operator_of(node)):
            return facts_of(operator, node, inputs, self)
        try:
            fused = fused_rules.infer(node, inputs, self.unknowns)
        except FAILURES:
            return ()
        if fused is not None:
            return [fact if _is_possible(fact.shape or ()) else Fact(fact.dtype) for fact in fused]
        if node.domain:
            is_edge = node.op_identifier() == ("passmgr", "After", "")
            return [Fact(inputs[0].dtype, inputs[0].shape)] if is_edge and inputs else ()
        if is_constant_node(node):
            tensor = constant_of(node)
            return () if tensor is None else [_of_tensor(tensor)]
        if node.op_type == "If":
            return self._of_if(node, inputs[0])
        rule = RULES.get(node.op_type)
        if rule is None:
            return self._schemas.infer(node, inputs, opset) or ()
        try:
            dtype = dtype_of(node, inputs)
            dims = rule(node, inputs, self.unknowns)
            if dims is None or not _is_possible(dims):
                return [Fact(dtype)]
            first = Fact(dtype, tuple(dims), _content(node, inputs, dims))
        except FAILURES:
            return ()
        if len(node.outputs) == 1:
            return [first]
        if node.op_type == "MaxPool":
            return [first, Fact(ir.DataType.INT64, first.shape)]
        return [first, *(self._schemas.infer(node, inputs, opset) or ())[1:]]

    def _of_if(self, node: ir.Node, condition: Fact) -> list[Fact]:
        then, otherwise = (
            [self._facts.get(value, UNKNOWN) for value in node.attributes[name].value.outputs]
            for name in ("then_branch", "else_branch")
        )
        if condition.array is not None and condition.array.size == 1:
            return then if condition.array.item() else otherwise
        merged = []
        for first, second in zip(then, otherwise, strict=False):
            shape = None
            if first.shape is not None and len(first.shape) == len(second.shape or ()):
                pairs = zip(first.shape, second.shape or (), strict=True)
                shape = tuple(a if a == b else self.unknowns.size() for a, b in pairs)
            merged.append(Fact(first.dtype, None if second.shape is None else shape))
        return merged


class _Credulous(Shapes):
    """What a runtime works out on loading: it believes the shapes declared for a body's inputs."""

    def _completed(self, value: ir.Value, fact: Fact) -> Fact:
        return super()._completed(value, _as_declared(fact, value, self.unknowns))


def shapes(model: ir.Model, ctx: object) -> Shapes:
    """Return the model's `Shapes`. Passes share one through ``ctx.get(shapes)``."""
    return Shapes.of(model)


def _as_declared(fact: Fact, value: ir.Value | None, unknowns: Unknowns) -> Fact:
    """Add the declared sizes, which a runtime believes, where nothing is known."""
    if fact.shape is not None or value is None or value.shape is None:
        return fact
    dims = (dim if isinstance(dim, int) and dim >= 0 else unknowns.size() for dim in value.shape)
    return Fact(fact.dtype, tuple(dims))


def _one_each(node: ir.Node, found: Sequence[Fact]) -> list[Fact]:
    count = len(node.outputs)
    return [*found[:count], *[UNKNOWN] * (count - len(found))]


def _needs(node: ir.Node) -> list[ir.Value]:
    values = [value for value in node.inputs if value is not None]
    if node.op_type == "If" and not node.domain:
        for branch in node.attributes.values():
            values.extend(branch.value.outputs)
    return values


def _of_tensor(tensor: ir.TensorProtocol) -> Fact:
    shape = tuple(tensor.shape.numpy())
    if math.prod(shape) > MAX_CONTENT or not const_eval.is_native(tensor.dtype.numpy()):
        return Fact(tensor.dtype, shape)
    return Fact(tensor.dtype, shape, tensor.numpy())


def _content(node: ir.Node, inputs: Sequence[Fact], dims: Sequence[Dim]) -> Array | None:
    op_type = node.op_type
    if op_type in ("Shape", "Size"):
        source = inputs[0].shape
        if source is None:
            return None
        listed = source[shape_window(node)] if op_type == "Shape" else math.prod(source)
        return _normalised(np.array(listed, dtype=object))
    if op_type not in const_eval.KERNELS:
        return None
    for value, fact in zip(node.inputs, inputs, strict=True):
        if fact.content is None and value is not None:
            return None
    if not is_concrete(dims) or math.prod(dims) > MAX_CONTENT:
        return None
    result = const_eval.compute(node, [fact.content for fact in inputs])
    if result is None or result.shape != tuple(dims):
        return None
    if result.dtype == object:
        return _normalised(result)
    return result if const_eval.is_native(result.dtype) else None


def _normalised(content: Array) -> Array | None:
    numbers = [element for element in content.flat if not isinstance(element, Symbol)]
    if not all(-(1 << 63) <= number < 1 << 63 for number in numbers):
        return None
    return content.astype(np.int64) if len(numbers) == content.size else content


def _is_possible(shape: Sequence[Dim]) -> bool:
    """Tell whether a tensor could have the shape."""
    return len(shape) <= MAX_CONTENT and all(
        isinstance(dim, Symbol) or 0 <= dim < FOREVER for dim in shape
    )
