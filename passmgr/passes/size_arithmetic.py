"""Building the int64 nodes that compute sizes from the shapes of a model's inputs."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import ClassVar, TypeAlias

import numpy as np
import onnx_ir as ir

from passmgr.sdk.evaluation import Array
from passmgr.sdk.rewriting import Editor
from passmgr.sdk.shapes import FOREVER, Dim, Dims, Symbol, Unknowns, at_least, unknowns_in

_Term: TypeAlias = int | ir.Value
"""A number, or a list of one int64."""
_INT64, _BOOL = ir.DataType.INT64, ir.DataType.BOOL


class SizeArithmetic:
    """Turns the recipes of `Unknowns` into nodes of the main graph, none of them twice.

    No node can fail, whatever the inputs' sizes, since it may serve a body that is never run.
    """

    before: ir.Node
    """The node of the main graph that new ones precede. Move it only forwards."""

    def __init__(self, editor: Editor, unknowns: Unknowns) -> None:
        self._editor, self._recipes = editor, unknowns.recipes
        self._unknowns: dict[int, _Term] = {}
        self._built: dict[Hashable, ir.Value] = {}

    def reuse(self, shape: ir.Node) -> None:
        """Use this node's result, the whole shape of an input, from now on."""
        self._built.setdefault(("Shape", shape.inputs[0]), shape.outputs[0])

    def tensor(self, content: Array) -> ir.Value:
        """Return a value with this content, all of whose unknowns have recipes."""
        dims = tuple(content.flat)
        needed: set[int] = set()
        pending = list(unknowns_in(dims))
        while pending:
            if (unknown := pending.pop()) not in needed and unknown not in self._unknowns:
                needed.add(unknown)
                pending.extend(unknowns_in(self._recipes[unknown]))
        for unknown in sorted(needed, key=abs):  # a recipe holds only earlier unknowns
            kind, *arguments = self._recipes[unknown]
            self._unknowns[unknown] = self._KINDS[kind](self, *arguments)
        listed = self._value(self._of(dims[0]))
        if len(dims) > 1:
            listed = self._node("Concat", *map(self._of, dims), shape=(len(dims),), axis=0)
        if content.ndim == 0:
            return self._node("Gather", listed, self._constant(0), shape=())
        if content.ndim == 1:
            return listed
        return self._node("Reshape", listed, self._constant(content.shape), shape=content.shape)

    def _constant(self, numbers: int | tuple[int, ...]) -> ir.Value:
        if numbers not in self._built:
            array = np.array(numbers, np.int64)
            self._built[numbers] = self._editor.constant(self.before, array, "size")
        return self._built[numbers]

    def _value(self, term: _Term) -> ir.Value:
        return term if isinstance(term, ir.Value) else self._constant((term,))

    def _node(
        self,
        op_type: str,
        *terms: _Term,
        dtype: ir.DataType = _INT64,
        shape: Sequence[int] = (1,),
        **attributes: int,
    ) -> ir.Value:
        key = (op_type, *terms)
        if key not in self._built:
            inputs = [self._value(term) for term in terms]
            value = self._built[key] = self._editor.add(self.before, op_type, inputs, attributes)
            value.dtype, value.shape = dtype, ir.Shape(shape)
        return self._built[key]

    def _of(self, dim: Dim) -> _Term:
        if not isinstance(dim, Symbol):
            return int(dim)
        products = (
            self._multiply([*(self._unknowns[unknown] for unknown in product), factor])
            for product, factor in sorted(dim.terms.items(), reverse=True)
        )
        return self._add(products)

    def _add(self, terms: Iterable[_Term]) -> _Term:
        return self._combine("Add", list(terms), int.__add__, 0)

    def _multiply(self, terms: Iterable[_Term]) -> _Term:
        terms = list(terms)
        return 0 if 0 in terms else self._combine("Mul", terms, int.__mul__, 1)

    def _combine(
        self, op_type: str, terms: list[_Term], fold: Callable[[int, int], int], neutral: int
    ) -> _Term:
        number = functools.reduce(fold, (t for t in terms if isinstance(t, int)), neutral)
        operands: list[_Term] = [term for term in terms if not isinstance(term, int)]
        if number != neutral or not operands:
            operands.append(number)
        return functools.reduce(functools.partial(self._node, op_type), operands)

    def _divide(self, dividend: _Term, divisor: _Term) -> _Term:
        """Round towards zero."""
        if isinstance(dividend, int) and isinstance(divisor, int):
            return abs(dividend) // divisor * (-1 if dividend < 0 else 1)
        return dividend if divisor == 1 else self._node("Div", dividend, divisor)

    def _if(self, left: _Term, test: str, right: _Term, then: _Term, otherwise: _Term) -> _Term:
        """Choose by ``Equal`` or ``Less``. ``Max`` and ``Min`` take no integers before opset 12."""
        if isinstance(left, int) and isinstance(right, int):
            return then if (left == right if test == "Equal" else left < right) else otherwise
        if then == otherwise:
            return then
        return self._node("Where", self._node(test, left, right, dtype=_BOOL), then, otherwise)

    def _larger(self, first: _Term, second: _Term) -> _Term:
        return self._if(first, "Less", second, second, first)

    def _smaller(self, first: _Term, second: _Term) -> _Term:
        return self._if(first, "Less", second, first, second)

    def _or_one(self, size: _Term) -> _Term:
        return self._if(size, "Equal", 0, 1, size)

    def _steps(self, start: _Term, end: _Term, step: int) -> _Term:
        if step < 0:
            start, end = end, start
        span = self._larger(self._add([end, self._multiply([start, -1])]), 0)
        return self._divide(self._add([span, abs(step) - 1]), abs(step))

    # One method for each kind of recipe.

    def _input(self, value: ir.Value, axis: int) -> _Term:
        return self._node(
            "Gather", self._node("Shape", value, shape=(len(value.shape or ()),)), axis
        )

    def _element(self, value: ir.Value, shape: tuple[int, ...], index: int) -> _Term:
        if not shape:
            return self._node("Reshape", value, 1)
        return value if shape == (1,) else self._node("Gather", value, index)

    def _ceiling(self, value: ir.Value, dtype: ir.DataType) -> _Term:
        number = self._node("Reshape", value, 1, dtype=dtype)
        if dtype.is_floating_point():
            number = self._node("Ceil", number, dtype=dtype)
        return self._larger(self._node("Cast", number, to=int(_INT64)), 0)

    def _broadcast(self, first: Dim, second: Dim) -> _Term:
        return self._if(self._of(first), "Equal", 1, self._of(second), self._of(first))

    def _concat(self, shapes: tuple[Dims, ...], axis: int) -> _Term:
        """ONNX Runtime follows the first input that is not empty, or else the first."""
        size = self._of(shapes[0][axis])
        for shape in reversed(shapes):
            count = self._product(tuple(dim for dim in shape if not at_least(dim, 1)))
            size = self._if(count, "Equal", 0, size, self._of(shape[axis]))
        return size

    def _maximum(self, first: Dim, second: Dim) -> _Term:
        return self._larger(self._of(first), self._of(second))

    def _product(self, dims: Dims) -> _Term:
        return self._multiply(map(self._of, dims))

    def _sum(self, dims: Dims) -> _Term:
        return self._add(map(self._of, dims))

    def _quotient(self, dividend: Dim, divisor: int) -> _Term:
        return self._divide(self._of(dividend), divisor)

    def _scaled(self, size: Dim, scale: float) -> _Term:
        numerator, denominator = scale.as_integer_ratio()
        return self._divide(self._product((size, numerator)), denominator)

    def _strided(self, last: Dim, stride: int) -> _Term:
        return self._add([self._quotient(last, stride), 1])

    def _range(self, start: Dim, end: Dim, step: int) -> _Term:
        return self._steps(self._of(start), self._of(end), step)

    def _slice(self, size: Dim, start: Dim, end: Dim, step: int) -> _Term:
        last = self._add([self._of(size), -1]) if step < 0 else self._of(size)

        def clamped(bound: Dim, least: int) -> _Term:
            if isinstance(bound, int) and abs(bound) >= FOREVER:
                return last if bound > 0 else self._smaller(least, last) if step < 0 else 0
            index = self._of(bound)
            if not at_least(bound, 0):
                counted = self._larger(self._add([index, self._of(size)]), least)
                index = self._if(index, "Less", 0, counted, index)
            return 0 if index == 0 and step > 0 else self._smaller(index, last)

        return self._steps(clamped(start, 0), clamped(end, -(step < 0)), step)

    def _copied(self, source: Dims, target: Dims, literal: int, axis: int) -> _Term:
        dim = target[axis]
        if literal or axis >= len(source) or at_least(dim, 1):
            return self._of(dim)
        return self._if(self._of(dim), "Equal", 0, self._of(source[axis]), self._of(dim))

    def _reshape(self, source: Dims, target: Dims, literal: int, axis: int) -> _Term:
        size = self._copied(source, target, literal, axis)
        if at_least(target[axis], 0) or -1 in target:
            return size
        return self._if(size, "Less", 0, self._rest(source, target, literal, axis), size)

    def _rest(self, source: Dims, target: Dims, literal: int, axis: int) -> _Term:
        others = [self._copied(source, target, literal, k) for k in range(len(target)) if k != axis]
        total = self._product(source)
        if not literal:
            return self._divide(total, self._larger(self._multiply(others), 1))
        # With a zero among the others, ONNX Runtime leaves the zeros out on both sides.
        filled = self._multiply(self._or_one(self._of(dim)) for dim in source)
        total = self._if(self._multiply(others), "Equal", 0, filled, total)
        return self._divide(total, self._larger(self._multiply(map(self._or_one, others)), 1))

    _KINDS: ClassVar[dict[str, Callable[..., _Term]]] = {
        "broadcast": _broadcast,
        "ceiling": _ceiling,
        "concat": _concat,
        "element": _element,
        "input": _input,
        "maximum": _maximum,
        "product": _product,
        "quotient": _quotient,
        "range": _range,
        "reshape": _reshape,
        "rest": _rest,
        "scaled": _scaled,
        "size": _of,
        "slice": _slice,
        "strided": _strided,
        "sum": _sum,
    }
