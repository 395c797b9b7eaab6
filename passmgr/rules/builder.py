"""What a rule writes its form with."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.analysis.ranges import Range, range_of_type
from passmgr.ir.custom.operator import operators_in
from passmgr.ir.protos import schema_of
from passmgr.rules.goals import Form, Goal, Goals, Operand, Step
from passmgr.rules.opsets import Draft
from passmgr.rules.rule import Rule

OPSET = 18
"""Rules are written in this opset. An operator that came later is written in its first."""
MOST_STEPS = 20_000

_T = ir.DataType
_Known = TypeVar("_Known")
Given: TypeAlias = Any
"""A `Term`, an array, a number, a list of numbers, or None for an input that is left out."""


class Unfit(Exception):
    """The rule does not apply to this node."""


def _binary(op_type: str, *, swapped: bool = False) -> Callable[["Term", Given], "Term"]:
    def apply(self: "Term", other: Given) -> "Term":
        return self._op.one(op_type, *((other, self) if swapped else (self, other)))

    return apply


class Term:
    """A tensor in a form. Python's operators on it add nodes; a plain number takes its type.

    Asking for a shape or content that is not known raises `Unfit`, so rules need not test first.
    """

    __array_ufunc__ = None  # an array on the left defers to the methods below

    def __init__(self, op: "Builder", number: int, operand: Operand) -> None:
        self._op, self._number, self._operand = op, number, operand
        self.dtype, self.is_constant = operand.dtype, operand.is_constant

    @property
    def kind(self) -> str:
        """As in numpy: ``f`` for floats, ``i`` and ``u`` for integers, and ``b`` for booleans."""
        if self.dtype.is_integer():
            return "i" if self.dtype.is_signed() else "u"
        return "f" if self.dtype.is_floating_point() else "b" if self.dtype == _T.BOOL else "?"

    @property
    def shape(self) -> tuple[int | None, ...]:
        """Its sizes, with None for each that is known only in a run."""
        return _known(self._operand.shape)

    @property
    def dims(self) -> tuple[int, ...]:
        """Its sizes, which must all be known."""
        return _known(self._operand.static_shape)

    @property
    def is_static(self) -> bool:
        """Whether all its sizes are known."""
        return self._operand.static_shape is not None

    @property
    def rank(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.dims)

    @property
    def array(self) -> Array:
        """The content of a constant of up to 64 elements. For a larger, see `Builder.computed`."""
        return _known(self._operand.array)

    @property
    def range(self) -> Range:
        """The least and the most that it can be: for a float, the limits of its type."""
        return self._operand.range or range_of_type(self.dtype)

    @property
    def may_round(self) -> bool:
        """Whether it is an int64 that no reader can tell from the nearest float32."""
        return self._operand.may_round

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", swapped=True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__ = _binary("And"), _binary("Or")

    def __neg__(self) -> "Term":
        return self._op.one("Neg", self)

    def __invert__(self) -> "Term":
        return self._op.one("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("a Term has no truth value while a rule runs: test `is None`")


def _known(fact: _Known | None) -> _Known:
    if fact is None:
        raise Unfit
    return fact


class Builder:
    """Adds nodes to a form: ``op.Transpose(x, perm=[1, 0])``. It also describes the node at hand.

    Nodes are converted to the model's opset, and those of constants are computed ahead of a run.
    ``op["axis"]`` is an attribute of the node at hand, or its default, or None.

    Attributes:
        op_type: That of the node at hand.
        opset: The opset in which its definition last changed.
        attributes: Those that it has, without defaults.
        results: A `Term` for each of its outputs, to ask for types and shapes; None if unused.
    """

    def __init__(
        self, goals: Goals, goal: Goal, draft: Draft | None = None, opset: int = 0
    ) -> None:
        self._goals, self._steps, self._count = goals, list[Step](), len(goal.inputs)
        node = goal.node
        self.inputs = [operand and Term(self, k, operand) for k, operand in enumerate(goal.inputs)]
        self.results = [operand and Term(self, -1, operand) for operand in goal.outputs]
        self.domain, self.op_type, self.opset = node.domain, node.op_type, node.version or 0
        settings = list(node.attributes.values())
        if draft is not None:
            self.op_type, self.inputs, settings = self._converted(goal, draft, self.inputs)
            self.opset = _known(schema_of("", self.op_type, opset)).since_version
        self.attributes: dict[str, Any] = {setting.name: setting.value for setting in settings}

    def __getitem__(self, name: str) -> Any:
        if name in self.attributes:
            return self.attributes[name]
        if operator := operators_in(self.domain).get(self.op_type):
            return operator.attributes.get(name)
        schema = schema_of(self.domain, self.op_type, self.opset)
        default = schema and name in schema.attributes and schema.attributes[name].default_value
        return ir.serde.deserialize_attribute(default).value if default and default.name else None

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.node, op_type)

    @property
    def result(self) -> Term:
        """The first of `results`."""
        return _known(self.results[0])

    @property
    def model_opset(self) -> int:
        """The opset that the form's nodes are converted to."""
        return self._goals.opset

    def need(self, condition: object) -> None:
        """Give up the rule unless the condition holds."""
        if not condition:
            raise Unfit

    def node(
        self, op_type: str, *inputs: Given, outputs: int = 1, opset: int = 0, **attributes: Any
    ) -> Any:
        """Add a node, and return its result, or a list of `outputs` results if there are several.

        Args:
            op_type: With ``domain::`` before it for another domain, which the model must import.
            opset: The opset that it is written in, if that is not the usual one.
        """
        domain, _, op_type = op_type.rpartition("::")
        opset = opset or (self._goals.opsets.get(domain, 1) if domain else _usual_opset(op_type))
        made = self._add((domain, op_type), opset, inputs, attributes, [True] * outputs)
        return made[0] if outputs == 1 else made

    def one(self, op_type: str, *inputs: Given, **attributes: Any) -> Term:
        """Do as `node`, for a node with one result."""
        result: Term = self.node(op_type, *inputs, **attributes)
        return result

    def same(self, *inputs: Given, **changes: Any) -> list[Any]:
        """Add a node like the one at hand, and return all its results. None drops an attribute."""
        wanted = [result is not None for result in self.results]
        op = self.domain, self.op_type
        return self._add(op, self.opset, inputs, {**self.attributes, **changes}, wanted)

    def constant(self, data: Any, dtype: ir.DataType | None = None) -> Term:
        """Return a constant. Without a type, Python's numbers become int64 and float32."""
        is_plain = not isinstance(data, np.ndarray | np.generic)
        array = np.asarray(data)
        if dtype is None and is_plain and array.dtype.kind == "f":
            dtype = _T.FLOAT if array.size else _T.INT64
        with np.errstate(all="ignore"):
            array = array if dtype is None else array.astype(dtype.numpy())
        result: Term = self._step(array, (), [Operand.of_array(array)])[0]
        return result

    def computed(
        self,
        function: Callable[..., Array],
        *weights: Term,
        dtype: ir.DataType,
        dims: Sequence[int],
    ) -> Term:
        """Return the constant that a numpy function gives for the contents of other constants.

        It is called once for each node that the form replaces, perhaps only when the model is
        written, so it may use nothing of the node but its arguments and what the rule has read.
        """
        self.need(all(weight.is_constant for weight in weights))
        if all(weight._operand.content is not None for weight in weights):
            return self.constant(function(*(weight.array for weight in weights)), dtype)
        stored = sum(weight._operand.stored or 0 for weight in weights)
        operand = Operand(dtype, tuple(dims), None, True, stored)
        result: Term = self._step(function, weights, [operand])[0]
        return result

    def cast(self, x: Term, dtype: ir.DataType) -> Term:
        """Return x in a type, without a node if it has that."""
        return x if x.dtype == dtype else self.one("Cast", x, to=int(dtype))

    def boundary_cast(self, x: Term, dtype: ir.DataType) -> Term:
        """Cast an input from a type that the engine may lack, or a result back to it.

        The engine is not asked about it: it cancels against its neighbour's, or the host does it.
        The values must fit both types, unless x has 64 bits: such a cast is never undone.
        """
        return self._at_boundary(x, self.cast(x, dtype))

    def boundary_reshape(self, x: Term, dims: Sequence[int]) -> Term:
        """Do as `boundary_cast`, for a rank that the engine may lack."""
        return self._at_boundary(x, self.reshape(x, dims))

    def _at_boundary(self, x: Term, result: Term) -> Term:
        if result is not x and not x.is_constant:  # the host must not widen a weight on each run
            step = self._steps[-1]
            self.need(isinstance(step.what, Goal) and not step.what.misfit)
            self._steps[-1] = step._replace(is_boundary=True)
        return result

    def bounded(self, x: Term, low: int, high: int) -> Term:
        """Return x, of which the rule knows that it lies between two integers."""
        tighter = Range(max(low, x.range.low), min(high, x.range.high))
        return Term(self, x._number, x._operand._replace(range=tighter))

    def reshape(self, x: Term, shape: Sequence[int | None]) -> Term:
        """Return x in a shape, without a node if it has that. A 0 is a size, and -1 is the rest.

        None keeps x's size on the same axis.
        """
        old, target = x._operand.shape, list(shape)
        for axis, dim in enumerate(target):
            if dim is None:
                self.need(old is None or axis < len(old))
                target[axis] = None if old is None else old[axis]
        if old == tuple(target):
            return x
        is_empty = 0 in target
        self.need(not (is_empty and (None in target or -1 in target)))
        listed = np.array([dim or 0 for dim in target], np.int64)
        return self.one("Reshape", x, listed, allowzero=1 if is_empty else None)

    def transpose(self, x: Term, *perm: int) -> Term:
        """Return x with its axes in this order, without a node if that is their order."""
        return x if list(perm) == sorted(perm) else self.one("Transpose", x, perm=perm)

    def slice(self, x: Term, axis: int, start: int, end: int | None, step: int = 1) -> Term:
        """Return ``x[start:end:step]`` along an axis, without a node if that is all of it."""
        size = x._operand.shape and x.shape[axis]
        if (start, step) == (0, 1) and (end is None or (isinstance(size, int) and end >= size)):
            return x
        end = (2**31 - 1 if step > 0 else -(2**31)) if end is None else end
        return self.one("Slice", x, [start], [end], [axis], None if step == 1 else [step])

    def inline(self, function: onnx.FunctionProto, *inputs: Term | None) -> list[Term | None]:
        """Add an ONNX function's body, with the attributes of the node at hand."""
        opset = next((entry.version for entry in function.opset_import if not entry.domain), OPSET)
        values: dict[str, Any] = dict.fromkeys(["", *function.input])
        values.update(zip(function.input, inputs, strict=False))
        for node in function.node:
            settings = {}
            for given in node.attribute:
                self.need(given.type not in (given.GRAPH, given.GRAPHS))
                name = given.ref_attr_name
                value = self[name] if name else ir.serde.deserialize_attribute(given).value
                settings[given.name] = value
            operands = [values[name] for name in node.input]
            if node.op_type == "Constant":
                (value,) = settings.values()
                made = [self.constant(value.numpy() if hasattr(value, "numpy") else _known(value))]
            elif node.op_type == "CastLike":
                made = [self.cast(operands[0], operands[1].dtype)]
            elif node.op_type == "Identity" or (
                node.op_type == "Cast" and operands[0].dtype == settings["to"]
            ):
                made = operands
            else:
                wanted = [bool(name) for name in node.output]
                made = self._add((node.domain, node.op_type), opset, operands, settings, wanted)
            values.update((n, term) for n, term in zip(node.output, made, strict=True) if n)
        return [values.get(name) for name in function.output]

    def form(self, rule: Rule | None, made: Any) -> Form:
        """Return the form that ends in these results, without the steps that they do not need."""
        given = list(made) if isinstance(made, list | tuple) else [made]
        given += [None] * (len(self.results) - len(given))
        results = [
            None if want is None else got for want, got in zip(self.results, given, strict=False)
        ]
        for want, got in zip(self.results, results, strict=True):
            if want is not None and (fault := _mismatch(_known(got)._operand, want._operand)):
                raise TypeError(fault)
        numbers = [None if result is None else result._number for result in results]
        needed, steps = set(numbers), []
        for step in reversed(self._steps):
            if not needed.isdisjoint(number for number in step.outputs if number is not None):
                needed.update(step.inputs)
                steps.append(step)
        nodes = (s.what for s in steps if isinstance(s.what, Goal) and not s.is_boundary)
        return Form(rule, steps[::-1], numbers, Counter(nodes))

    def _add(
        self,
        op: tuple[str, str],
        opset: int,
        inputs: Sequence[Given],
        attributes: Mapping[str, Any],
        wanted: Sequence[bool],
    ) -> list[Any]:
        schema = schema_of(*op, opset)
        terms = self._terms(schema, inputs)
        settings = [_attribute(schema, k, v) for k, v in attributes.items() if v is not None]
        goals, operands = self._goals, [None if t is None else t._operand for t in terms]
        goal = goals.get(op, opset, settings, operands, wanted)
        self.need(all(o is None or o.dtype != _T.UNDEFINED for o in goal.outputs))
        if all(o is None or o.content is not None for o in goal.outputs):
            return [o and self.constant(o.array) for o in goal.outputs]
        if (
            goal.misfit
            and not op[0]
            and not goal.folds
            and (draft := goals.draft(goal, goals.opset))
        ):
            op_type, converted, settings = self._converted(goal, draft, terms)
            operands = [None if t is None else t._operand for t in converted]
            native = goals.get(("", op_type), goals.opset, settings, operands, wanted, goal.outputs)
            if not native.misfit:
                goal, terms = native, converted
        return self._step(goal, terms, goal.outputs)

    def _converted(
        self, goal: Goal, draft: Draft, terms: Sequence[Term | None]
    ) -> tuple[str, list[Term | None], list[ir.Attr]]:
        term_of = dict(zip(goal.node.inputs, terms, strict=True))
        inputs = [
            self.constant(x) if isinstance(x, np.ndarray) else term_of.get(x) for x in draft.inputs
        ]
        return draft.op_type, inputs, ir.convenience.convert_attributes(draft.attributes)

    def _terms(
        self, schema: onnx.defs.OpSchema | None, inputs: Sequence[Given]
    ) -> list[Term | None]:
        """Make constants of plain numbers, in the type of an input that must have the same."""
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        if all(x is None or type(x) is Term for x in given):
            return given
        formals = schema.inputs if schema else []
        groups = [
            formals[min(k, len(formals) - 1)].type_str if formals else "" for k in range(len(given))
        ]
        types = {group: x.dtype for group, x in zip(groups, given, strict=True) if type(x) is Term}
        return [
            x if x is None or type(x) is Term else self.constant(x, types.get(group))
            for group, x in zip(groups, given, strict=True)
        ]

    def _step(
        self, what: Any, inputs: Sequence[Term | None], results: Sequence[Operand | None]
    ) -> list[Any]:
        self.need(len(self._steps) < MOST_STEPS)
        first, self._count = self._count, self._count + len(results)
        numbers = tuple(None if operand is None else first + k for k, operand in enumerate(results))
        reads = tuple(None if term is None else term._number for term in inputs)
        if -1 in reads:
            raise TypeError("a form cannot read the results of the node that it replaces")
        self._steps.append(Step(what, reads, numbers, results))
        return [operand and Term(self, first + k, operand) for k, operand in enumerate(results)]


@functools.cache
def _usual_opset(op_type: str) -> int:
    later = range(OPSET, onnx.defs.onnx_opset_version() + 1)
    opset = next((version for version in later if schema_of("", op_type, version)), None)
    if opset is None:
        raise AttributeError(f"ONNX has no operator {op_type}")
    return opset


def _attribute(schema: onnx.defs.OpSchema | None, name: str, value: Any) -> ir.Attr:
    """Make an attribute of the type that the operator declares, from Python's or numpy's values."""
    if isinstance(value, np.ndarray):
        return ir.AttrTensor(name, ir.Tensor(value))
    if schema is None or name not in schema.attributes:
        return ir.convenience.convert_attribute(name, value)
    kind = ir.AttributeType(cast(int, schema.attributes[name].type))
    number = {"INT": int, "FLOAT": lambda x: float(np.float32(x))}.get(kind.name.rstrip("S"))
    if number is not None:
        value = tuple(map(number, value)) if kind.name.endswith("S") else number(value)
    return ir.Attr(name, kind, value)


def _mismatch(got: Operand, want: Operand) -> str | None:
    """Return how a form's result contradicts the node's, if it does."""
    if want.dtype and got.dtype != want.dtype:
        return f"its result is {got.dtype.name}, and the node's {want.dtype.name}"
    if got.shape is None or want.shape is None:
        return None
    pairs = zip(got.shape, want.shape, strict=False)
    if len(got.shape) != len(want.shape) or any(None not in (a, b) and a != b for a, b in pairs):
        return f"its result has the shape {got.shape}, and the node's {want.shape}"
    return None
