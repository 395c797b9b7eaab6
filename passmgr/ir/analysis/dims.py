"""Dimensions that are known only at run time, as polynomials over unknowns.

Two dimensions compare equal only where they are equal in every run. Arithmetic on int64 wraps,
which keeps every identity of sums and products; claims about signs and quotients are made only
for polynomials over tensor sizes, which are far from wrapping.
"""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias

_Terms: TypeAlias = dict[tuple[int, ...], int]
_MAX_TERMS = 8
_MAX_DEGREE = 4
_MAX_COEFFICIENT = 1 << 24
_MAX_BROADCAST = 16


class TooComplex(ArithmeticError):
    """The result cannot be followed as a polynomial."""


class Symbol:
    """A polynomial that is not a constant. Unknowns above 0 are sizes; the others any int64."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Symbol and self.terms == other.terms

    def __repr__(self) -> str:
        return " + ".join(
            "*".join([str(factor), *(f"s{unknown}" for unknown in product)])
            for product, factor in sorted(self.terms.items())
        )

    def __add__(self, other: "Dim") -> "Dim":
        terms = dict(self.terms)
        for product, factor in _terms(other).items():
            terms[product] = terms.get(product, 0) + factor
        return _dim(terms)

    def __mul__(self, other: "Dim") -> "Dim":
        if type(other) is int and other == 1:  # as each product of sizes starts
            return self
        terms: _Terms = {}
        for left, first in self.terms.items():
            for right, second in _terms(other).items():
                product = tuple(sorted(left + right))
                terms[product] = terms.get(product, 0) + first * second
        return _dim(terms)

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Dim: TypeAlias = int | Symbol
"""A size: a number, or a polynomial in unknown ones."""


def _terms(dim: Dim) -> _Terms:
    return dim.terms if isinstance(dim, Symbol) else {(): int(dim)}


def _dim(terms: _Terms) -> Dim:
    terms = {product: factor for product, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    if len(terms) > _MAX_TERMS or any(
        len(product) > _MAX_DEGREE or abs(factor) > _MAX_COEFFICIENT
        for product, factor in terms.items()
    ):
        raise TooComplex
    return Symbol(terms)


def at_least(dim: Dim, bound: int) -> bool:
    """Tell whether the dimension is provably no less than `bound`."""
    if not isinstance(dim, Symbol):
        return dim >= bound
    return dim.terms.get((), 0) >= bound and all(
        factor > 0 and product[0] > 0 for product, factor in dim.terms.items() if product
    )


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """Divide where no remainder is possible. A symbolic divisor is taken not to be 0."""
    if len(_terms(divisor)) != 1 or divisor == 0:
        return None
    ((unknowns, by),) = _terms(divisor).items()
    terms: _Terms = {}
    for product, factor in _terms(dividend).items():
        if factor % by or (product and product[0] < 0):
            return None
        rest = list(product)
        for unknown in unknowns:
            if unknown not in rest:
                return None
            rest.remove(unknown)
        terms[tuple(rest)] = factor // by
    return _dim(terms)


def unknowns_in(holder: object) -> Iterator[int]:
    """Yield the unknowns of a dimension, or of those in nested tuples."""
    if isinstance(holder, Symbol):
        for product in holder.terms:
            yield from product
    elif isinstance(holder, tuple):
        for part in holder:
            yield from unknowns_in(part)


class Unknowns:
    """Hands out the symbols for one model's unknown sizes and integers.

    Attributes:
        recipes: How an unknown is computed, where that is known: the name of a kind, and then
            its arguments. `passmgr.passes.size_arithmetic` builds each kind.
        loose: How many were handed out that the same call would not give again.
    """

    def __init__(self) -> None:
        self.recipes: dict[int, tuple[Any, ...]] = {}
        self.loose = self._count = 0
        self._derived: dict[Hashable, Symbol] = {}
        self._broadcast_of: dict[Symbol, frozenset[Symbol]] = {}

    def size(self, *recipe: object) -> Symbol:
        """Return a new unknown that is not negative."""
        self.loose += 1
        return self._new(1, recipe)

    def integer(self, *recipe: object) -> Symbol:
        """Return a new unknown of any sign."""
        self.loose += 1
        return self._new(-1, recipe)

    def element(self, *place: Hashable) -> Symbol:
        """Return an integer that a value holds: the same unknown for the same place."""
        return self._shared(("element", *place), ("element", *place), -1)

    def _new(self, sign: int, recipe: tuple[object, ...]) -> Symbol:
        self._count += 1
        if recipe:
            self.recipes[sign * self._count] = recipe
        return Symbol({(sign * self._count,): 1})

    def derived(self, *recipe: Hashable) -> Symbol:
        """Return the size that a recipe gives: the same unknown for the same recipe."""
        return self._shared(recipe, recipe)

    def determined(self, *causes: Hashable) -> Symbol:
        """Return a size that has no recipe, and is the same unknown for the same causes."""
        return self._shared(causes, ())

    def _shared(self, key: Hashable, recipe: tuple[object, ...], sign: int = 1) -> Symbol:
        found = self._derived.get(key)
        if found is None:
            found = self._derived[key] = self._new(sign, recipe)
        return found

    def as_size(self, dim: Dim) -> Dim:
        """Return an integer that is used as a size, and so is not negative."""
        return dim if isinstance(dim, int) or at_least(dim, 0) else self.derived("size", dim)

    def quotient(self, dividend: Dim, divisor: int) -> Dim:
        """Return a size divided by a positive number, rounded down."""
        if isinstance(dividend, int):
            return dividend // divisor
        exact = exact_quotient(dividend, divisor)
        return self.derived("quotient", dividend, divisor) if exact is None else exact

    def maximum(self, first: Dim, second: Dim) -> Dim:
        """Return the larger of two integers, of which one is a size."""
        if at_least(first - second, 0):
            return first
        return second if at_least(second - first, 0) else self.derived("maximum", first, second)

    def broadcast(self, first: Dim, second: Dim) -> Dim:
        """Return the dimension that two broadcast to, given that they do."""
        if first == second or second == 1:
            return first
        if first == 1:
            return second
        if not isinstance(first, Symbol):
            return first
        if not isinstance(second, Symbol):
            return second
        left, right = (self._broadcast_of.get(dim, frozenset([dim])) for dim in (first, second))
        members = left | right
        if members in (left, right):
            return first if members == left else second
        if len(members) > _MAX_BROADCAST:
            found = self.derived("broadcast", first, second)
            members = frozenset([found, first, second])
        else:
            found = self._shared(members, ("broadcast", first, second))
        self._broadcast_of[found] = members
        return found


FOREVER = 1 << 62
"""An index that no dimension reaches."""
_LARGEST = ((1 << 31) - 1, (1 << 63) - 1)


class Window(NamedTuple):
    """The start, end and step of one axis, as written in the model."""

    start: int
    end: int
    step: int

    @property
    def is_portable(self) -> bool:
        """Whether runtimes agree. Some read the largest integer as "to the start" going down."""
        return 0 < abs(self.step) < 1 << 31 and not (self.step < 0 and self.end in _LARGEST)

    @property
    def takes_all(self) -> bool:
        """Whether it selects everything, whatever the size."""
        return (
            self.step == 1 and (self.start == 0 or self.start <= -FOREVER) and self.end >= FOREVER
        )

    def indices(self, size: int) -> range:
        """Return the indices selected. Unlike Python, ONNX clamps a downward start to 0."""
        start = self.start + size if self.start < 0 else self.start
        end = self.end + size if self.end < 0 else self.end
        if self.step > 0:
            return range(min(max(start, 0), size), min(max(end, 0), size), self.step)
        return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), self.step)

    @staticmethod
    def of(indices: range) -> "Window":
        """Return a window that selects these indices."""
        if not indices:
            return Window(0, 0, 1)
        if len(indices) == 1:
            return Window(indices[0], indices[0] + 1, 1)
        end = indices[-1] + (1 if indices.step > 0 else -1)
        return Window(indices[0], end if end >= 0 else -FOREVER, indices.step)
