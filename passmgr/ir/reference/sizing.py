"""Finding sizes for the free dimensions of a model's inputs that its nodes agree with."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from passmgr.ir.analysis.attributes import attribute
from passmgr.ir.analysis.dims import Dim, TooComplex
from passmgr.ir.analysis.facts import Fact, is_concrete, operand
from passmgr.ir.analysis.shapes import Shapes

Key: TypeAlias = str | tuple[str, int]
"""A dimension's name or, if it has none, its input and axis."""
_Pairs: TypeAlias = Iterator[tuple[Dim, Dim]]
_Shape: TypeAlias = Sequence[Dim]

_LARGEST = 1 << 16
_MOST_VISITS = 50_000
"""The search gives up once its trials have looked at so many nodes."""


class _Clash(NamedTuple):
    """Two sizes that must be equal, and are not."""

    place: tuple[int, int]
    first: int
    second: int


def agreeing_sizes(
    model: ir.Model,
    free: Mapping[Key, int],
    shapes_with: Callable[[Mapping[Key, int]], Mapping[str, Sequence[int]]],
) -> dict[Key, int]:
    """Return other sizes for those of the `free` dimensions whose usual ones a node refuses.

    Args:
        free: The usual size of each.
        shapes_with: Gives the inputs' shapes, with some dimensions changed.
    """
    if not free:
        return {}
    search, chosen = _Search(model, shapes_with), dict[Key, int]()
    clash = search.first_clash(chosen)
    while clash is not None:
        for trial in search.trials(clash, free, chosen):
            later = search.first_clash(chosen | trial)
            if (later is None or later.place > clash.place) and search.agrees_at(clash):
                chosen, clash = chosen | trial, later
                break
        else:
            break  # the run will say what is wrong
    return chosen


class _Search:
    def __init__(
        self,
        model: ir.Model,
        shapes_with: Callable[[Mapping[Key, int]], Mapping[str, Sequence[int]]],
    ) -> None:
        self._model, self._shapes_with = model, shapes_with
        self._nodes = list(self._model.graph)
        self._shapes = Shapes.of(self._model)
        self._visits = -len(self._nodes)

    def _resize(self, sizes: Mapping[Key, int]) -> None:
        shapes = self._shapes_with(sizes)
        self._shapes = Shapes(self._model.graph, overridable=False)
        for value in self._model.graph.inputs:
            is_plain = isinstance(value.type, ir.TensorType) and value.const_value is None
            if is_plain and value.name in shapes:
                fact = Fact(value.dtype, tuple(shapes[value.name or ""]))
                self._shapes.assume(value, fact)

    def _pairs(self, place: int) -> list[tuple[Dim, Dim]] | None:
        node = self._nodes[place]
        rule = None if node.domain else _RULES.get(node.op_type)
        facts = self._shapes.of_inputs(node) if rule else []
        if rule is None or any(
            v and f.shape is None for v, f in zip(node.inputs, facts, strict=True)
        ):
            return None
        try:
            return list(rule(node, facts, *(fact.shape or () for fact in facts)))
        except (IndexError, TypeError, TooComplex):  # a wrong rank, or too many unknowns
            return None

    def first_clash(self, sizes: Mapping[Key, int]) -> _Clash | None:
        self._resize(sizes)
        for place in range(len(self._nodes)):
            self._visits += 1
            for number, (first, second) in enumerate(self._pairs(place) or ()):
                if isinstance(first, int) and isinstance(second, int) and first != second:
                    return _Clash((place, number), first, second)
        return None

    def _gap(self, clash: _Clash) -> int | None:
        place, number = clash.place
        pairs = self._pairs(place) or []
        pair: Sequence[Dim] | None = pairs[number] if number < len(pairs) else None
        return pair[0] - pair[1] if is_concrete(pair) else None

    def agrees_at(self, clash: _Clash) -> bool:
        """Tell whether the last sizes tried mend the clash, and do not merely hide it."""
        return self._gap(clash) == 0

    def trials(
        self, clash: _Clash, free: Mapping[Key, int], chosen: Mapping[Key, int]
    ) -> Iterator[dict[Key, int]]:
        """Yield changes that may mend the clash, the plainest first, until the budget is spent."""

        def gap(trial: Mapping[Key, int]) -> int | None:
            self._visits += clash.place[0] + len(free)
            if self._visits > _MOST_VISITS:
                return None
            self._resize({**chosen, **trial})
            return self._gap(clash)

        now = {**free, **chosen}
        # Batches, whose usual size is 1, change last.
        keys = sorted(free, key=lambda key: (key in chosen, free[key] == 1))
        keys = [k for k in keys if gap({k: 4 * now[k] + 3}) != clash.first - clash.second]
        for key in keys:
            if now[key] in clash[1:] and self._visits <= _MOST_VISITS:
                yield {key: clash.first + clash.second - now[key]}
        # A height and a width grow together.
        square = [key for key in keys if free[key] != 1][-2:]
        unchosen = [key for key in keys if free[key] != 1 and key not in chosen]
        for group in dict.fromkeys(map(tuple, (unchosen, square, *([key] for key in keys)))):
            if group and (size := _root(gap, group)):
                yield dict.fromkeys(group, size)
        for key in keys:
            if clash.second and self._visits <= _MOST_VISITS:
                yield {key: now[key] * clash.second // math.gcd(clash.first, clash.second)}


def _root(gap: Callable[[Mapping[Key, int]], int | None], group: Sequence[Key]) -> int | None:
    """Return the least size of the group that closes a gap which only rises or only falls."""
    size, sign = 2, 0
    while size <= _LARGEST:
        found = gap(dict.fromkeys(group, size))
        if found is not None and (found == 0 or found * sign < 0):
            break
        size, sign = size * 2, found or sign
    else:
        return None
    low, high = size // 2, size
    while high - low > 1:
        middle = (low + high) // 2
        found = gap(dict.fromkeys(group, middle))
        is_past = found is not None and (found == 0 or found * sign < 0)
        low, high = (low, middle) if is_past else (middle, high)
    return high if gap(dict.fromkeys(group, high)) == 0 else None


def _broadcast(*shapes: _Shape) -> _Pairs:
    for first, second in combinations(shapes[:8], 2):
        for a, b in zip(reversed(first), reversed(second), strict=False):
            yield (1, 1) if 1 in (a, b) else (a, b)


def _window(node: ir.Node, x: _Shape, kernel: Sequence[int]) -> _Pairs:
    """Ask that the padded input hold one window."""
    pads = attribute(node, "pads", [0] * 2 * len(kernel))
    dilations = attribute(node, "dilations", [1] * len(kernel))
    if not attribute(node, "auto_pad", "").startswith("SAME"):
        for axis, (size, width) in enumerate(zip(x[2:], kernel, strict=False)):
            least = (width - 1) * dilations[axis] + 1 - pads[axis] - pads[axis + len(kernel)]
            yield (least if isinstance(size, int) and size > least else size), least


def _conv(node: ir.Node, facts: Sequence[Fact], x: _Shape, *rest: _Shape) -> _Pairs:
    w = rest[2 if node.op_type == "QLinearConv" else 0]
    yield x[1], w[1] * attribute(node, "group", 1)
    if is_concrete(kernel := w[2:]):
        yield from _window(node, x, kernel)


def _matmul(node: ir.Node, facts: Sequence[Fact], a: _Shape, *rest: _Shape) -> _Pairs:
    b = rest[2 if node.op_type == "QLinearMatMul" else 0]
    yield a[-1], b[max(len(b) - 2, 0)]
    yield from _broadcast(a[:-2], b[:-2])


def _gemm(node: ir.Node, facts: Sequence[Fact], a: _Shape, b: _Shape, c: _Shape = ()) -> _Pairs:
    a, b = (s[::-1] if attribute(node, name) else s for s, name in ((a, "transA"), (b, "transB")))
    yield a[1], b[0]
    yield from _broadcast((a[0], b[1]), c)


def _einsum(node: ir.Node, facts: Sequence[Fact], *shapes: _Shape) -> _Pairs:
    seen: dict[str, Dim] = {}
    terms = attribute(node, "equation", "").replace(" ", "").partition("->")[0].split(",")
    for term, shape in zip(terms, shapes, strict=False):
        head, _, tail = term.partition("...")
        for letter, size in (
            *zip(head, shape, strict=False),
            *zip(tail[::-1], shape[::-1], strict=False),
        ):
            yield from _broadcast([seen.setdefault(letter, size)], [size])


def _concat(node: ir.Node, facts: Sequence[Fact], first: _Shape, *rest: _Shape) -> _Pairs:
    joined = range(len(first))[attribute(node, "axis", 0)]
    for shape in rest:
        yield from ((size, shape[axis]) for axis, size in enumerate(first) if axis != joined)


def _multiple(size: Dim, factor: Dim) -> tuple[Dim, Dim]:
    is_one = isinstance(size, int) and isinstance(factor, int) and factor and not size % factor
    return (factor, factor) if is_one else (size, factor)


def _reshape(node: ir.Node, facts: Sequence[Fact], x: _Shape, *rest: _Shape) -> _Pairs:
    target = operand(node, facts, 1, "shape")
    if is_concrete(target) and is_concrete(x):
        copies = not attribute(node, "allowzero", 0)
        sizes = [x[axis] if copies and not size else size for axis, size in enumerate(target)]
        total, wanted = math.prod(x), abs(math.prod(sizes))
        yield _multiple(total, wanted) if -1 in sizes else (total, wanted)


def _split(node: ir.Node, facts: Sequence[Fact], x: _Shape, *rest: _Shape) -> _Pairs:
    size, parts = x[attribute(node, "axis", 0)], operand(node, facts, 1, "split")
    if parts:
        yield size, sum(parts)
    elif parts is not None and "num_outputs" not in node.attributes:
        yield _multiple(size, len(node.outputs))


def _squeeze(node: ir.Node, facts: Sequence[Fact], x: _Shape, *rest: _Shape) -> _Pairs:
    axes = operand(node, facts, 1, "axes")
    yield from ((x[axis], 1) for axis in (axes if is_concrete(axes) else ()))


def _per_axis(node: ir.Node, facts: Sequence[Fact], x: _Shape, scale: _Shape, *_: _Shape) -> _Pairs:
    if len(scale) == 1 and not attribute(node, "block_size"):
        yield from _broadcast([x[attribute(node, "axis", 1)]], scale)


def _groups(node: ir.Node, facts: Sequence[Fact], x: _Shape, scale: _Shape, *_: _Shape) -> _Pairs:
    groups = attribute(node, "num_groups", 1)
    yield _multiple(x[1], groups) if scale[0] == groups else (x[1], scale[0])


_BROADCASTING = (
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max"),
    *("Mean", "Min", "Mod", "Mul", "Or", "Pow", "PRelu", "Sub", "Sum", "Where", "Xor"),
    *("LayerNormalization", "RMSNormalization"),
)
_RULES: dict[str, Callable[..., _Pairs]] = {
    "Concat": _concat,
    "ConvTranspose": lambda node, facts, x, w, *_: iter([(x[1], w[0])]),
    "Einsum": _einsum,
    "Expand": lambda node, facts, x, *_: _broadcast(x, operand(node, facts, 1) or ()),
    "Gemm": _gemm,
    "GroupNormalization": _groups,
    "Reshape": _reshape,
    "Split": _split,
    "Squeeze": _squeeze,
    **dict.fromkeys(_BROADCASTING, lambda node, facts, *shapes: _broadcast(*shapes)),
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv", "QLinearConv"), _conv),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _per_axis),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), lambda node, facts, x, w, *_: iter([(x[2], w[2])])),
    **dict.fromkeys(
        ("BatchNormalization", "InstanceNormalization"),
        lambda node, facts, x, scale, *_: iter([(x[1], scale[0])]),
    ),
    **dict.fromkeys(
        ("AveragePool", "LpPool", "MaxPool"),
        lambda node, facts, x: _window(node, x, attribute(node, "kernel_shape", ())),
    ),
}
