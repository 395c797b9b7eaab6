"""Types, symbolic shapes and small contents that can be relied on.

Everything follows from the constants and from the declared types and sizes of the model's inputs,
which a runtime enforces. Shapes declared anywhere else are ignored, since they may be stale, and
two input dimensions are never taken as equal because they share a name.
"""

import math
import weakref
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.ir import keys, slots
from passmgr.ir.analysis import const_eval, fused_rules
from passmgr.ir.analysis.attributes import settings_key, small_tensor_key
from passmgr.ir.analysis.const_eval import FAILURES, Array
from passmgr.ir.analysis.dims import FOREVER, Dim, Symbol, Unknowns
from passmgr.ir.analysis.effects import opset_of
from passmgr.ir.analysis.facts import MAX_CONTENT, UNKNOWN, Fact, is_concrete
from passmgr.ir.analysis.schema_inference import SchemaInference
from passmgr.ir.analysis.shape_rules import RULES, dtype_of, shape_window
from passmgr.ir.custom.inference import facts_of
from passmgr.ir.custom.operator import operator_of
from passmgr.ir.protos import schema_of
from passmgr.ir.structure import all_graphs, constant_of, is_constant_node

_LONGEST_LIST = 16
_INT64 = ir.DataType.INT64
_NATIVE = {dtype for dtype in ir.DataType if dtype and const_eval.is_native(dtype.numpy())}
_LOCKS = (
    keys.ENGINE,
    keys.COMPOSITE_ENGINE,
    keys.CANNOT_BE_DELETED,
    keys.FORCE_SKIP_PRUNE,
    keys.DO_NOT_FOLD,
    keys.FORCE_UNKNOWN_SHAPE,
)
_LOCK_NAMES = frozenset(key.name for key in _LOCKS)
_ABSENT = Fact()
"""Equal to `UNKNOWN`, but another object, so that a signature shows which inputs are left out."""


def is_locked(node: ir.Node) -> bool:
    """Tell whether the user asked that the node be run as it is, if its result is needed."""
    marks = slots.marks(node)
    if not marks or _LOCK_NAMES.isdisjoint(marks):
        return False
    return any(key.get(node) for key in _LOCKS)


class Memo:
    """What follows from each signature: an operator, its attributes and the facts of its inputs.

    No entry says anything of a graph, so no edit makes one false. An analysis that starts from the
    memo of an earlier one gives the facts that a new one would, up to the numbers of the unknowns.
    The recipes of these may name values that have since gone.

    Attributes:
        results: By signature. A result with unknowns of its own is under the node too, so that
            no other node shares them.
        constants: The facts of small tensors, by their bits.
    """

    def __init__(self) -> None:
        self.unknowns = Unknowns()
        self.schemas = SchemaInference(self.unknowns)
        self.results: dict[Hashable, list[Fact]] = {}
        self.constants: dict[Hashable, Fact] = {}
        self._facts: dict[Hashable, Fact] = {UNKNOWN: UNKNOWN}

    def interned(self, fact: Fact) -> Fact:
        """Return the one object for all equal facts, whose `id` then stands for them."""
        content = fact.content
        key: Any = fact
        if content is not None:
            elements = tuple(content.flat) if content.dtype == object else content.tobytes()
            key = (fact.dtype, fact.shape, content.dtype, content.shape, elements)
        return self._facts.setdefault(key, fact)


class Shapes:
    """A `Fact` for each value of a model's graph and those nested in it: ``shapes[value]``.

    Facts are derived on first use, so values added since are covered too, and each stays true
    under any rewrite that keeps what its value computes. A new analysis may know more, though,
    until `refresh` is told of the rewrite. Equal facts are one object, so the `id` of one that it
    gave stands for that fact. O(V + E) in all.
    """

    def __init__(
        self, graph: ir.Graph, *, overridable: bool = True, memo: Memo | None = None
    ) -> None:
        self._graph = graph
        self._overridable = overridable
        self._memo = memo or Memo()
        self.unknowns, self._schemas = self._memo.unknowns, self._memo.schemas
        self._opset = opset_of(graph)
        self._versions: dict[str, int] = {}
        self._facts: dict[ir.Value | None, Fact] = {None: _ABSENT}
        self.input_names: dict[Dim, str | None] = {}
        """The declared name of each symbol that is a dimension of an input."""

    @classmethod
    def of(cls, model: ir.Model, memo: Memo | None = None) -> "Shapes":
        """Analyse a model. Before IR 4 an initializer is constant although it is an input."""
        return cls(model.graph, overridable=model.ir_version >= 4, memo=memo)

    def __getitem__(self, value: ir.Value | None) -> Fact:
        facts = self._facts
        if fact := facts.get(value):
            return fact
        assert value is not None
        pending, entered = [value], set()
        while pending:
            current = pending.pop()
            if current in facts:
                continue
            node = slots.producer(current)
            if node is None:
                facts[current] = self._kept(current, self._of_source(current))
                continue
            inputs: list[Any] = [*map(facts.get, slots.inputs(node))]
            if not all(inputs) or slots.op_type(node) == "If":
                if node not in entered:
                    entered.add(node)
                    pending += (current, *_needs(node))
                    continue
                inputs = [fact or UNKNOWN for fact in inputs]  # only a cycle leaves one out
            self._derive(node, inputs)
        return facts[value]

    def assume(self, value: ir.Value, fact: Fact) -> None:
        """Take a fact that the caller has proved. Facts that were derived already stay."""
        self._facts[value] = self._memo.interned(fact)

    def refresh(self, edited: Iterable[ir.Node] | None, gone: Iterable[ir.Value] = ()) -> None:
        """Know all that a new analysis would. It goes on past a node only if its facts change.

        Args:
            edited: The main graph's nodes that are new or were edited. None forgets every fact.
            gone: Values to let go of.
        """
        facts, opset = self._facts, opset_of(self._graph)
        nodes = slots.nodes(self._graph) if edited is not None and len(facts) > 1 else []
        stale = set(edited or ())
        if opset != self._opset:
            self._opset, self._versions, stale = opset, {}, set(nodes)
        if not nodes:
            self._facts = {None: _ABSENT}
            return
        for value in gone:
            facts.pop(value, None)
        for node in filter(stale.__contains__, nodes):
            outputs = slots.outputs(node)
            before = [*map(facts.get, outputs)]
            if any(before):
                self._derive(node, self.of_inputs(node))
                for value, fact in zip(outputs, before, strict=True):
                    if facts[value] is not fact:
                        stale.update(use.node for use in slots.uses(value))

    def of_inputs(self, node: ir.Node) -> list[Fact]:
        """Return the fact of each input of the node."""
        return [self._facts.get(value) or self[value] for value in slots.inputs(node)]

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
            return self._of_constant(tensor)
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
                dims.append(self.unknowns.derived("input", value, len(dims)))
                self.input_names[dims[-1]] = None if isinstance(declared, int) else declared.value
        return Fact(value.dtype, tuple(dims))

    def _of_constant(self, tensor: ir.TensorProtocol) -> Fact:
        key, known = small_tensor_key(tensor, MAX_CONTENT), self._memo.constants
        if key is None:
            shape: Any = tensor.shape.dims
            is_followed = math.prod(shape) <= MAX_CONTENT and tensor.dtype in _NATIVE
            return Fact(tensor.dtype, shape, tensor.numpy() if is_followed else None)
        if (fact := known.get(key)) is None:
            dtype, shape, content = ir.DataType(key[0]), key[1], None
            if dtype in _NATIVE:
                content = np.frombuffer(key[2], dtype.numpy()).reshape(shape)
            fact = known[key] = Fact(dtype, shape, content)
        return fact

    def _derive(self, node: ir.Node, inputs: Sequence[Fact]) -> None:
        domain, op_type, reads, outputs, attributes, marks = slots.parts(node)
        facts, results = self._facts, self._memo.results
        # The key of a large Constant would take a pass over its data.
        settings = None if not reads else settings_key(attributes) if attributes else ()
        if settings is None or (marks and is_locked(node)):
            found = self._worked_out(node, inputs)
        else:
            version = self._versions.get(op_type) or self._version_of(op_type)
            is_usual = len(outputs) == 1 and slots.name(outputs[0]) != ""
            named = is_usual or tuple(value.name != "" for value in outputs)
            operator = (node.op_identifier(), operator_of(node)) if domain else op_type
            signature = (operator, version, settings, named, *map(id, inputs))
            found = results.get(signature) or results.get((node, signature))  # type: ignore[assignment]
            if found is None:
                loose = self.unknowns.loose
                found = self._worked_out(node, inputs)
                results[signature if loose == self.unknowns.loose else (node, signature)] = found
        for value, fact in zip(outputs, found):  # noqa: B905  # a keyword doubles the cost of zip
            facts[value] = fact if self._is_complete(fact) else self._kept(value, fact)

    def _version_of(self, op_type: str) -> int:
        """Return the opset that last defined the operator, which alone matters of the model's."""
        schema = schema_of("", op_type, self._opset)
        return self._versions.setdefault(op_type, schema.since_version if schema else -1)

    def _worked_out(self, node: ir.Node, inputs: Sequence[Fact]) -> list[Fact]:
        found = self._of_node(node, inputs, self._opset)
        if is_locked(node):
            found = [Fact(fact.dtype, fact.shape) for fact in found]
            if keys.FORCE_UNKNOWN_SHAPE.get(node):
                found = [
                    Fact(f.dtype, f.shape and tuple(self.unknowns.size() for _ in f.shape))
                    for f in found
                ]
        return [*map(self._memo.interned, _one_each(node, found))]

    def _is_complete(self, fact: Fact) -> bool:
        """Tell whether the value itself has nothing to add to what its node's signature gives."""
        dtype, _, content = fact
        return content is not None or (dtype is not None and dtype is not _INT64)

    def _kept(self, value: ir.Value, fact: Fact) -> Fact:
        return self._memo.interned(self._completed(value, fact))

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
                unknowns = self.unknowns
                elements = [
                    unknowns.integer() if value is None else unknowns.element(value, shape, k)
                    for k in range(size)
                ]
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
            return () if tensor is None else [self._of_constant(tensor)]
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

    def _is_complete(self, fact: Fact) -> bool:
        return False

    def _completed(self, value: ir.Value, fact: Fact) -> Fact:
        return super()._completed(value, _as_declared(fact, value, self.unknowns))


_memos: weakref.WeakKeyDictionary[object, Memo] = weakref.WeakKeyDictionary()


def shapes(model: ir.Model, ctx: object) -> Shapes:
    """Return the model's `Shapes`. Passes share one through ``ctx.get(shapes)``.

    Each call starts a new analysis, which works out only the signatures that are new to the run.
    """
    memo = None
    with suppress(TypeError):  # such as None, outside a run
        memo = _memos.get(ctx) or _memos.setdefault(ctx, Memo())
    return Shapes.of(model, memo)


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
    values = [*filter(None, slots.inputs(node))]
    if slots.op_type(node) == "If" and not node.domain:
        for branch in node.attributes.values():
            values.extend(branch.value.outputs)
    return values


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
    for dim in shape:
        if type(dim) is not Symbol and not 0 <= dim < FOREVER:  # type: ignore[operator]
            return False
    return len(shape) <= MAX_CONTENT
