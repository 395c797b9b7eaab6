"""Operands for each family of operators, where its schema does not say enough to make them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from passmgr.testing._attributes import axis_options, result_types, type_codes
from passmgr.testing._builder import FRACTIONS, Builder, Rejected, Value
from passmgr.testing._drafts import Draft

Recipe: TypeAlias = Callable[[Draft], Sequence[Any]]
RECIPES: dict[str, Recipe] = {}

POSITIVE = FRACTIONS[FRACTIONS > 0.25]
TIES = (1.5, -0.5, 1.5, 2.5, -0.5, -2.5)
SOME_AXES = range(1, 6)
_MAX, _MIN = 2**63 - 1, -(2**63)
_BOUNDS = (1, 0, _MAX, -1, 0, 2, 1, -2, 5, _MIN)
_NONZERO = (3.0, -2.0, 1.5, 5.0, -3.0, 2.0)
_WORDS = ("a", "The", "b a,c", "AB", "the", "a b a")
_NUMBERS: dict[str, Any] = {
    **dict.fromkeys(("Log", "Sqrt", "ReduceLogSum", "Pow"), POSITIVE),
    **dict.fromkeys(("Acos", "Asin", "Atanh", "Tan"), FRACTIONS / 2),
    **dict.fromkeys(("ArgMax", "ArgMin", "Unique", "Round", "Hardmax"), TIES),
    **dict.fromkeys(("IsInf", "IsNaN"), (np.inf, -np.inf, np.nan, 1.0, 0.0)),
    **dict.fromkeys(("NonZero", "Sign"), (0, 1.5, -2, 0)),
    **dict.fromkeys(("Equal", "LessOrEqual", "GreaterOrEqual", "Less", "Greater"), (1, -1, 0.5)),
    "Acosh": POSITIVE + 1,
    "Bernoulli": POSITIVE / 2,
    "BitShift": range(5),
}
"""What a new operand holds, where any number would not do or would show too little."""


def recipe(ops: str) -> Callable[[Recipe], Recipe]:
    """Register the way to make the operands of some operators."""

    def register(function: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def from_schema(d: Draft) -> list[Any]:
    """Give an operator its inputs, which broadcast with the first."""
    if not d.schema.inputs:
        return []
    has_axis = bool({"axis", "axes", "perm"} & d.attributes.keys())
    x = d.data(ranks=range(has_axis, 6), among=_NUMBERS.get(d.op))
    count = d.schema.min_input if d.schema.max_input < 99 else d.variant("count", 2, 1, 3)
    among = _NONZERO if d.op in ("Div", "Pow") else _NUMBERS.get(d.op)
    operands = [x, *(d.partner(x, position, among) for position in range(1, count))]
    may_swap = count == 2 and d.op not in ("Div", "Pow", "PRelu")
    return operands[::-1] if may_swap and d.variant("swapped", False, True) else operands


def _axis(b: Builder, rank: int) -> int:
    return b.choice(axis_options(b, rank))


def _size(b: Builder, of: Value) -> Any:
    """Return a list of one integer: a constant or, as exporters write it, a dimension."""
    if not (b.wishes is None and b.one_in(2) and of.rank):
        return [b.choice([1, 2, 0, -1, 3, 1])]
    size = b.op("Gather", b.op("Shape", of), [b.choice(range(of.rank))])
    return b.op(b.choice(["Add", "Sub", "Mul"]), size, _size(b, of)) if b.one_in(4) else size


def _sizes(b: Builder, of: Value, count: int, *last: int) -> Any:
    parts = [*(_size(b, of) for _ in range(count)), *([size] for size in last)]
    if any(isinstance(part, Value) for part in parts):
        return b.op("Concat", *parts, axis=0)
    return [part[0] for part in parts]


@recipe("Mod")
def _mod(d: Draft) -> list[Any]:
    x = d.data(among=range(-9, 10), usual="int32")
    if x.dtype.kind == "f" and d.b.opset < 28:
        d.fix(fmod=1)
    return [x, d.partner(x, 1, _NONZERO)]


@recipe("Where")
def _where(d: Draft) -> list[Any]:
    condition = d.data()
    d.dtype(1, d.b.choice(d.b.style.dtypes).name if d.b.wishes is None else "float32")
    x = d.partner(condition, 1)
    return [condition, x, d.partner(x if isinstance(x, Value) else condition, 2)]


@recipe("Clip")
def _clip(d: Draft) -> list[Any]:
    x = d.data()
    for name, bounds in {"min": (-0.5, 0, 1), "max": (1, 6, -1)}.items():
        if d.b.opset >= 11:
            d.draw(name, [d.b.random(x.dtype, (), 0, [bound]) for bound in bounds])
    return [x]


@recipe("Cast CastLike")
def _cast(d: Draft) -> list[Any]:
    b, is_like = d.b, d.op == "CastLike"
    allowed, hidden = type_codes(d.schema, "T2"), None
    if is_like:
        d.fix(round_mode=None)  # which ONNX Runtime's CastLike ignores
    if b.style.every_type and d.has("round_mode"):
        hidden = TensorProto.FLOAT8E8M0
    elif b.style.every_type and d.has("saturate"):
        hidden = b.choice([TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2])
    elif b.style.every_type and not is_like:
        plain = result_types(b, d.schema)
        others = [c for c in allowed if c == TensorProto.STRING or c >= TensorProto.BFLOAT16]
        rare = others if b.dares(4) else []
        hidden = None if d.draw("to", plain + rare) in plain else d.given["to"]
    if hidden and is_like:
        d.hide(1, hidden)
    elif hidden:
        d.hidden["T2"] = d.given["to"] = hidden
    target = d.dtype(1, "int32") if is_like else helper.tensor_dtype_to_np_dtype(d.draw("to"))
    among = [*POSITIVE[::20], 6e4, 1e5] if d.has("saturate") and hidden else None
    is_unsigned = target.kind == "u" or hidden == TensorProto.FLOAT8E8M0
    x = d.data(among=POSITIVE * 3 if among is None and is_unsigned else among)
    return [x, d.tensor(1, 1)] if is_like else [x]


@recipe("BitCast")
def _bit_cast(d: Draft) -> list[Any]:
    x = d.data()
    codes = result_types(d.b, d.schema)
    sizes = {code: helper.tensor_dtype_to_np_dtype(code).itemsize for code in codes}
    alike = [code for code in codes if sizes[code] == x.dtype.itemsize and code != TensorProto.BOOL]
    d.draw("to", sorted(alike, reverse=True))
    return [x]


@recipe("Dropout")
def _dropout(d: Draft) -> list[Any]:
    x = d.data()
    if d.b.opset < 12:
        d.results = 1  # there, ONNX Runtime's mask is false for what is kept
        return [x]
    is_training = d.has("seed") and d.b.wishes is not None
    d.draw("ratio", [np.array(0.25, d.dtype(1))])
    return [x, None, np.array(True) if is_training else d.exactly(2, False)]


@recipe("RandomNormal RandomUniform RandomNormalLike RandomUniformLike Bernoulli Multinomial")
def _random(d: Draft) -> list[Any]:
    d.fix(seed=d.b.decide("seed", [3.0, 11.0]))
    return [d.data(("N", 8))] if d.op == "Multinomial" else from_schema(d)


@recipe("Constant")
def _constant(d: Draft) -> list[Any]:
    contents: dict[str, Any] = {
        "value": numpy_helper.from_array(d.b.random(d.b.choice(d.b.style.dtypes), (2, 3), 0)),
        "value_float": 0.5,
        "value_floats": [0.5, -2.0],
        "value_int": 3,
        "value_ints": [3, -1],
        "value_string": "a",
        "value_strings": ["a", "b"],
    }
    name = d.b.decide("content", [name for name in contents if name in d.attributes])
    d.fix(**dict.fromkeys(d.attributes) | {name: contents[name]})
    return []


@recipe("ConstantOfShape")
def _constant_of_shape(d: Draft) -> list[Any]:
    b = d.b
    d.draw("value", [numpy_helper.from_array(np.array([3], dtype)) for dtype in b.style.dtypes])
    return [_sizes(b, b.pick(), b.choice([1, 2])) if b.wishes is None else [2, 3]]


@recipe("Range")
def _range(d: Draft) -> list[Any]:
    b = d.b
    if b.wishes is None and b.one_in(2):
        return [b.choice([0, 1]), b.op("Squeeze", _size(b, b.pick())), b.choice([1, 2, -1])]
    bounds = d.variant("bounds", (1, 8, 2), (5, -2.5, -1.5), (3, 3, 1))
    return [d.exactly(position, bound) for position, bound in enumerate(bounds)]


@recipe(
    """ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceSumSquare"""
)
def _reduce(d: Draft) -> list[Any]:
    x = d.data(ranks=SOME_AXES, among=_NUMBERS.get(d.op))
    if "axes" not in d.attributes:
        d.draw("axes", [*([axis] for axis in axis_options(d.b, x.rank)[:3]), [-1, 0][: x.rank], []])
    return [x]


@recipe("CumSum CumProd")
def _cumulative(d: Draft) -> list[Any]:
    x = d.data(ranks=SOME_AXES)
    return [x, d.exactly(1, d.variant("axis", *axis_options(d.b, x.rank)))]


@recipe("TopK")
def _top_k(d: Draft) -> list[Any]:
    x = d.data(ranks=SOME_AXES, among=d.variant("ties", None, TIES))
    k = min(d.variant("k", 2, 1, 3), x.shape[d.draw("axis")])
    if not d.draw("sorted", [0, 1]) and d.b.opset >= 11:
        k = 1  # the order of more is not defined
    d.fix(k=k, K=[k])
    return [x]


@recipe("EyeLike Trilu Det")
def _matrix(d: Draft) -> list[Any]:
    shapes = {"EyeLike": [(3, 4)], "Trilu": [("N", 3, 4), (4, 3)], "Det": [("N", 3, 3), (2, 2)]}
    x = d.data(*shapes[d.op])  # type: ignore[misc]
    d.draw("k", [1, -1, 5])
    return [x]


@recipe("Reshape")
def _reshape(d: Draft) -> list[Any]:
    b = d.b
    if d.has("allowzero") and d.b.wishes is not None:  # only an empty tensor shows it
        d.fix(shape=[3, 0])
        return [d.data((0, 3))]
    x, count = d.data(), b.choice([1, 2, 3])
    targets: list[Callable[[], Any]] = [
        lambda: list(x.shape[::-1]),
        lambda: [*[0] * min(count, x.rank), -1],
        lambda: _sizes(b, x, count - 1, -1),
        lambda: b.op("Shape", b.op("Transpose", x)),
        lambda: _sizes(b, x, count),
        lambda: b.op("Shape", b.choice([x, b.pick()])),
    ]
    return [x, (b.choice(targets) if b.wishes is None else d.variant("target", *targets[:4]))()]


@recipe("Squeeze Unsqueeze")
def _squeeze(d: Draft) -> list[Any]:
    b = d.b
    if d.op == "Unsqueeze":
        x = d.data(ranks=range(5))
        d.draw("axes", [*([axis] for axis in axis_options(b, x.rank + 1)), [x.rank + 1, 0]])
        return [x]
    x = d.data(ranks=SOME_AXES) if b.wishes is None else d.data(("N", 1, 3, 1))
    if 1 not in x.shape:
        x = b.op("Unsqueeze", x, axes=[_axis(b, x.rank + 1)])
    ones = [k for k, size in enumerate(x.shape) if size == 1]
    d.draw("axes", [ones[:1], [ones[-1] - x.rank * (b.opset >= 11)], ones])
    return [x]


@recipe("Slice")
def _slice(d: Draft) -> list[Any]:
    b, x = d.b, d.data(ranks=SOME_AXES)
    axes = d.draw(
        "axes", [*([axis] for axis in axis_options(b, x.rank)), [x.rank - 1, 0][: x.rank]]
    )
    count = len(axes or [0])
    steps = d.draw("steps", [[step] * count for step in (2, -1, -2)]) or [1]
    if b.wishes is None and count == 1:
        bounds = [_size(b, x) if b.one_in(4) else [b.choice(_BOUNDS[k:])] for k in (0, 2)]
    else:
        forward = steps[0] > 0
        ends = d.variant("bounds", (1, 3), (-3, -1), (1, _MAX)) if forward else (-1, _MIN)
        bounds = [[end] * count for end in ends]
    d.fix(starts=bounds[0], ends=bounds[1])
    if b.wishes is not None and b.opset >= 10 and d.dtype(1, "int64") == np.int32:
        given = {name: numbers for name, numbers in d.given.items() if numbers is not None}
        d.fix(**{n: np.clip(v, -(2**31), 2**31 - 1).astype(np.int32) for n, v in given.items()})
    return [x]


@recipe("Concat")
def _concat(d: Draft) -> list[Any]:
    b, x = d.b, d.data(ranks=SOME_AXES)
    if b.wishes is not None and x.arrays[1].shape == x.shape:
        b.input(x.dtype, x.shape)
    fit = [x, *(v for v in b.scope.values if (v.dtype, v.rank) == (x.dtype, x.rank))]
    return [x, *(b.choice(fit[::-1]) for _ in range(d.variant("count", 1, 0, 2)))]


@recipe("Split SplitToSequence")
def _split(d: Draft) -> list[Any]:
    x = d.data((4, 6, 2), ("N", 4), (5,))
    size = x.shape[d.draw("axis")]
    parts = d.draw("split", [[1, size - 1], *([1, 2] if d.op != "Split" else [[size - 2, 1, 1]])])
    if d.op == "Split":
        d.results = len(parts) if parts else d.variant("count", 2, 1, 3)
        d.fix(num_outputs=None if parts else d.results)
    return [x]


@recipe("Pad")
def _pad(d: Draft) -> list[Any]:
    b, x = d.b, d.data(ranks=SOME_AXES)
    axes = d.draw("axes", [d.b.random(d.dtype(3), (1,), 0, [-1])]) if b.opset >= 18 else None
    count = 2 * (x.rank if axes is None else 1)
    if b.wishes is None:
        d.fix(pads=[b.choice([0, 0, 1, 0, -1, 2]) for _ in range(count)])
    else:
        inner = [[1, 2], [0, 1], [-1, 1]]
        before, after = d.variant("pads", *inner)
        d.fix(pads=[*[0] * (count // 2 - 1), before, *[0] * (count // 2 - 1), after])
    d.draw("constant_value", [b.random(x.dtype, (), 0, [1.5])])
    return [x]


@recipe("Tile")
def _tile(d: Draft) -> list[Any]:
    x = d.data(ranks=SOME_AXES)
    counts = [1, 2, 1, 0] if d.b.wishes is None else [2, 1, 3]
    return [x, [d.b.choice(counts) for _ in range(x.rank)]]


@recipe("Expand")
def _expand(d: Draft) -> list[Any]:
    b = d.b
    if b.wishes is not None:
        return [d.data(("N", 1, 3), (1,), ()), d.variant("target", [2, 1], [2, 1, 4, 3])]
    x = d.data()
    return [x, b.op("Shape", b.like(x)) if b.one_in(3) else _sizes(b, x, b.choice([1, 2]))]


@recipe("CenterCropPad")
def _center(d: Draft) -> list[Any]:
    x = d.data((3, 4, 5))
    return [x, d.exactly(1, [6, 2, 2][: len(d.draw("axes") or x.shape)])]


def _indices(d: Draft, size: int, *shape: int, position: int = 1) -> Any:
    """Return indices that repeat only if they must, and that count from either end."""
    first = d.variant("negative", 0, -size) if d.b.opset >= 11 else 0
    dtype = d.dtype(position, "int64")
    return d.b.random(dtype, shape, d.b.choice(range(256)), range(first, first + max(size, 1)))


@recipe("Gather")
def _gather(d: Draft) -> list[Any]:
    x = d.data(ranks=SOME_AXES)
    shape = d.variant("indices", (2,), (), (1,), (2, 2))
    return [x, _indices(d, min(x.shape[d.draw("axis")], 3), *shape)]


@recipe("GatherElements Scatter ScatterElements")
def _elements(d: Draft) -> list[Any]:
    x = d.data((3, 4, 2), (3, 4), (5,))
    axis, shape = d.draw("axis"), [max(size - 1, 1) for size in x.shape]
    if d.op == "GatherElements" or d.has("reduction"):
        indices = _indices(d, x.shape[axis], *shape)
    else:  # of two updates of one place, either may win
        line = _indices(d, x.shape[axis], shape[axis])
        indices = np.moveaxis(
            np.broadcast_to(line, np.moveaxis(np.empty(shape), axis, -1).shape), -1, axis
        )
    return [x, np.array(indices), d.tensor(2, *shape)]


@recipe("GatherND ScatterND")
def _slices(d: Draft) -> list[Any]:
    x = d.data((2, 3, 4), (3, 4))
    batch = d.draw("batch_dims") or 0
    depth = min(d.variant("depth", 1, 2), x.rank - batch)
    rows = (*x.shape[:batch], min(2, x.shape[batch]))
    indices = np.stack([_indices(d, size, *rows) for size in x.shape[batch:][:depth]], -1)
    return [x, indices, d.tensor(2, *rows, *x.shape[depth:])]


@recipe("TensorScatter")
def _cache(d: Draft) -> list[Any]:
    x = d.data((2, 4, 5, 3))
    axis = d.draw("axis", [1, -1])
    shape = [2 if k == axis % x.rank else size for k, size in enumerate(x.shape)]
    starts = np.resize([x.shape[axis] - 2 + d.has("mode"), 1], x.shape[0])
    return [x, d.tensor(1, *shape), starts if d.has("mode") else d.exactly(2, starts)]


@recipe("OneHot")
def _one_hot(d: Draft) -> list[Any]:
    x = d.data(("N", 3), (4,), among=range(-2 * (d.b.opset >= 11), 5), usual="int64")
    return [x, np.array(4, d.dtype(1, "int64")), d.exactly(2, [2, 5])]


@recipe("Compress")
def _compress(d: Draft) -> list[Any]:
    return [d.data((3, 4, 3), (5,)), np.array([True, False, True])]


@recipe("ReverseSequence")
def _reverse(d: Draft) -> list[Any]:
    x = d.data((3, 3, 2), (4, 2))
    batch = d.b.decide("time_axis", [1, 0]) if not d.has("batch_axis") else 0
    d.fix(**{"batch_axis": 0, "time_axis": 1} if not batch else {"time_axis": None})
    return [x, d.tensor(1, x.shape[batch], among=range(1, x.shape[1 - batch] + 1))]


@recipe("DepthToSpace SpaceToDepth")
def _blocks(d: Draft) -> list[Any]:
    size = d.draw("blocksize", [2, 3])
    return [
        d.data(("N", 2 * size**2, 2, 3) if d.op == "DepthToSpace" else ("N", 2, size, 2 * size))
    ]


@recipe("MatMul")
def _matmul(d: Draft) -> list[Any]:
    b, x = d.b, d.data(ranks=SOME_AXES)
    if b.wishes is None and b.one_in(4):
        return [x, b.op("Transpose", x)]
    size = x.shape[-1]
    return [x, d.tensor(1, *d.variant("right", (size, 3), (size,), (2, 1, size, 2), (size, 1)))]


@recipe("Gemm")
def _gemm(d: Draft) -> list[Any]:
    x = d.data((3, 4), ("N", 3), (3, 3))
    rows, size = x.shape[:: -1 if d.draw("transA") else 1]
    right = d.tensor(1, *(size, 3)[:: -1 if d.draw("transB") else 1])
    shape = d.variant("bias", (3,), (rows, 3), (), (rows, 1))
    return [x, right, d.b.random(x.dtype, shape, 1) if d.has("beta") else d.tensor(2, *shape)]


@recipe("Einsum")
def _einsum(d: Draft) -> list[Any]:
    equations = ["bij,jk->bik", "bij->jb", "bij,kj", "...ij,ij->...", "bii->bi", "bij,j,ik->bkj"]
    first, *others = d.draw("equation", equations).partition("->")[0].split(",")
    x = d.data(("N", 3, 3 if first == "bii" else 4))
    sizes = {"i": x.shape[1], "j": x.shape[2], "k": 2}
    return [x, *(d.tensor(0, *(sizes[letter] for letter in term)) for term in others)]


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(d: Draft) -> list[Any]:
    x = d.data((4, 3), (2, 3, 2))
    labels = d.tensor(1, x.shape[0], *x.shape[2:], among=range(x.shape[1]))
    return [x, labels, d.tensor(2, x.shape[1], among=POSITIVE)]


@recipe("HannWindow HammingWindow BlackmanWindow MelWeightMatrix")
def _window(d: Draft) -> list[Any]:
    numbers = (4, 16, 800, 20, 380) if d.op == "MelWeightMatrix" else (6,)
    d.draw("output_datatype", [TensorProto.DOUBLE])  # whole numbers would hang on rounding
    return [d.exactly(position, number) for position, number in enumerate(numbers)]


@recipe("DFT")
def _dft(d: Draft) -> list[Any]:
    if d.has("onesided"):
        d.fix(inverse=None)
    x = d.b.input(d.dtype(0), (2, 4, 6, 1 if d.has("onesided") else d.variant("parts", 1, 2)))
    d.draw("axis", [2, -3])
    return [x, d.exactly(1, d.variant("length", 8, 3))]


@recipe("STFT")
def _stft(d: Draft) -> list[Any]:
    x, window = d.b.input(d.dtype(0), (2, 12, 1)), d.tensor(2, 4)
    return [
        x,
        d.exactly(1, 3),
        window,
        d.exactly(3, 4) if d.wants(3) or window is not None else np.array(4, d.dtype(1)),
    ]


@recipe("StringConcat StringSplit RegexFullMatch StringNormalizer")
def _strings(d: Draft) -> list[Any]:
    if d.has("is_case_sensitive"):
        d.fix(stopwords=["the"])
    if d.op == "StringNormalizer":
        d.fix(locale="C")  # others may not be installed
    if d.op == "RegexFullMatch":
        d.draw("pattern", ["a.*", "[A-Z]+"])
    if not d.b.style.every_type:
        raise Rejected
    words = [d.b.random(np.dtype(object), (6,), k, _WORDS) for k in range(d.schema.min_input)]
    return [d.b.given(dict.fromkeys(d.b.sets, each), each.shape) for each in words]


@recipe("TfIdfVectorizer")
def _ngrams(d: Draft) -> list[Any]:
    d.draw("weights", [[0.5, 2.0, 3.0, 1.5]])
    d.draw("max_skip_count", [1, 0])
    d.draw("min_gram_length", [1, 2])
    d.draw("max_gram_length", [2])
    d.fix(ngram_counts=[0, 2], ngram_indexes=[1, 0, 3, 2], pool_int64s=[1, 2, 1, 2, 2, 0])
    if d.b.style.every_type and d.draw("pool_strings", [list("121220")]):
        d.fix(pool_int64s=None)
        d.hide(0, TensorProto.STRING)
    d.fix(pool_strings=d.given.get("pool_strings"))
    return [d.data((2, 12), (12,), among=range(3), usual="int64")]


@recipe(
    "SequenceConstruct SequenceAt SequenceInsert SequenceErase SequenceLength ConcatFromSequence"
)
def _sequence(d: Draft) -> list[Any]:
    b, x = d.b, d.data((2, 3), (3,))
    items = [x, b.input(x.dtype, x.shape)]
    if d.hidden:
        raise Rejected
    if d.op == "SequenceConstruct":
        return items
    operands = [b.unseen("SequenceConstruct", *items)]
    if d.op == "SequenceInsert":
        operands.append(b.input(x.dtype, x.shape))
    return [*operands, d.exactly(len(operands), d.variant("position", 0, -2, 1))]


@recipe("SequenceEmpty")
def _empty_sequence(d: Draft) -> list[Any]:
    code = d.draw("dtype") or TensorProto.FLOAT
    x = d.b.input(helper.tensor_dtype_to_np_dtype(code), (2, 3))
    d.then = lambda empty: d.b.unseen("SequenceInsert", empty, x)
    return []


@recipe("SequenceMap")
def _sequence_map(d: Draft) -> list[Any]:
    x = d.b.input(np.dtype("float32"), (2, 3))
    names = [d.b.value("i", {}).name for _ in range(2)]
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    node = helper.make_node("Neg", names[:1], names[1:])
    d.fix(body=helper.make_graph([node], "body", ends[:1], ends[1:]))
    return [d.b.unseen("SequenceConstruct", x, x)]


@recipe("Optional OptionalHasElement OptionalGetElement")
def _optional(d: Draft) -> list[Any]:
    x = d.data()
    d.fix(type=None)
    if d.hidden:
        raise Rejected
    return [x if d.op == "Optional" else d.b.unseen("Optional", x)]
