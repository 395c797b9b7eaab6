"""Growing a model node by node. Each node is run as it is added, and is kept only if it runs."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from passmgr.errors import EngineError
from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.analysis.effects import RANDOM_OPS
from passmgr.ir.protos import nested_graphs, nodes_of, schema_of
from passmgr.ir.reference.sessions import Session
from passmgr.ir.reference.strict import strict_session
from passmgr.testing._samples import AWKWARD_FLOATS, SIZES, Sample
from passmgr.testing._soundness import MOST_AXES, SIZED, is_ordinary, is_safe, is_sound

T = TypeVar("T")
Dims: TypeAlias = Sequence[int | str | None]

_SHAPES: tuple[Dims, ...] = ((3,), (2, 3), (3, 3), (), (1, 3), (2, 1, 3), (2, 3, 2), (1, 2, 3, 4))
_SYMBOLIC: tuple[Dims, ...] = (("N",), ("N", 3), ("N", "M"), ("N", "M", 2), ("M", 1, 2), ("N", 1))
_FLOATS = (1.0, 0.0, 2.0, -1.0, 0.5, 3.0)
_AWKWARD_FLOATS = (-0.0, 1e-9, 1.0000001, 1e30, np.inf, np.nan)
_NEEDED = 2
"""A node must run on so many sets of inputs. The later ones, with sizes 1 and 0, may drop out."""
FRACTIONS = (np.arange(256) - 127.5) / 64
"""Distinct, of both signs, exact in half precision and never whole: rounding flips no result."""
NUMPY_TYPES = tuple(map(np.dtype, "float32 int64 bool float64 int32 uint8 int8".split()))  # noqa: SIM905
NUMPY_TYPES += tuple(map(np.dtype, ("int16", "uint16", "uint32", "uint64", "float16")))


class Rejected(Exception):
    """Raised where a step cannot add its node to the model as it is."""


@dataclass(eq=False)
class Value:
    """A value of the model, and what it holds for each set of inputs, if numpy can hold that."""

    name: str
    arrays: dict[int, Array]
    is_fixed: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.arrays[0].dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape for the first set of inputs."""
        return self.arrays[0].shape

    @property
    def rank(self) -> int:
        return self.arrays[0].ndim

    def info(self, dims: Dims | None = None) -> onnx.ValueInfoProto:
        """Declare the value; by default with its rank alone."""
        code = helper.np_dtype_to_tensor_dtype(self.dtype)
        shape = [None] * self.rank if dims is None else dims
        return helper.make_tensor_value_info(self.name, code, shape)


@dataclass
class Scope:
    """One graph. `values` are those that steps may pick, outer ones included."""

    values: list[Value] = field(default_factory=list)
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    depth: int = 0
    repeats: bool = False


@dataclass(frozen=True)
class Style:
    """What a model may hold. The fields are as for `models`, but for the last two.

    Attributes:
        every_type: Nodes may also compute in types that numpy lacks, between casts.
        sets: How many sets of inputs are tried. Those after the third have sizes of 0.
    """

    dtypes: tuple[np.dtype[Any], ...] = NUMPY_TYPES
    symbolic: bool = True
    awkward: bool = True
    every_type: bool = True
    sets: int = len(SIZES)

    def for_chains(self) -> "Style":
        """Leave out a float16 that nobody asked for: the runtime skips roundings between nodes."""
        kept = tuple(dtype for dtype in self.dtypes if dtype != "float16" or not self.every_type)
        return replace(self, dtypes=kept)


class Builder:
    """Builds a random model. Every choice is read from `genes`, where zeros are the simplest.

    Attributes:
        wishes: For a case of the sweep, the choices that are given, by name. Any other named
            choice is then the first, but for attributes and optional operands if `is_varied`.
        decided: Each named choice that was made, as an index into its options.
    """

    def __init__(self, opset: int, style: Style) -> None:
        self.opset, self.style = opset, style
        self.genes: Iterator[int] = iter(())
        self.wishes: Mapping[str, int] | None = None
        self.is_varied = True
        self.decided: dict[str, tuple[int, Sequence[Any]]] = {}
        self.scope = Scope()
        self.sets = list(range(style.sets))
        self.known: dict[str, Value] = {}
        self.focus: Value | None = None
        """What the next node should read, if it can."""
        self._inputs: list[tuple[Value, Dims]] = []
        self._weights: list[onnx.TensorProto] = []
        self._deferred: dict[str, onnx.NodeProto] = {}
        self._numbers = itertools.count()

    def choice(self, options: Sequence[T]) -> T:
        """Choose one of the options."""
        if not options:
            raise Rejected
        return options[next(self.genes, 0) % len(options)]

    def one_in(self, times: int) -> bool:
        """Choose True once in so many times."""
        return self.choice(range(times)) == times - 1

    def dares(self, times: int) -> bool:
        """Tell whether to offer something rare: once in so many times, and always in the sweep."""
        return self.wishes is not None or self.one_in(times)

    def decide(self, name: str, options: Sequence[T], *, is_setting: bool = False) -> T:
        """Make a choice of which the sweep tries every option. The first is the most usual.

        Args:
            is_setting: It is about how the node is fed, and not about what it computes.
        """
        if not options:
            raise Rejected
        if self.wishes is not None and name in self.wishes:
            index = self.wishes[name] % len(options)
        elif self.wishes is not None and (is_setting or not self.is_varied):
            index = 0
        else:
            index = self.choice(range(1, len(options)) or [0]) if self.choice(range(5)) > 2 else 0
        self.decided[name] = index, options
        return options[index]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undo whatever was added inside, if that is rejected."""
        scope, sets = self.scope, list(self.sets)
        lists: list[list[Any]] = [scope.values, scope.nodes, self._inputs, self._weights]
        lengths = [len(each) for each in lists]
        try:
            yield
        except Rejected:
            self.scope, self.sets = scope, sets
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]

    def value(self, prefix: str, arrays: dict[int, Array], *, is_fixed: bool = False) -> Value:
        """Name a new value."""
        value = Value(f"{prefix}{next(self._numbers)}", arrays, is_fixed)
        self.known[value.name] = value
        return value

    def recent(self, fit: Sequence[Value]) -> Value | None:
        """Choose among values, oldest first: mostly a late one, and at times none."""
        focus, self.focus = self.focus, None
        if focus in fit:
            return focus
        if not fit or self.one_in(8):
            return None
        return self.choice(fit[::-1] if self.one_in(3) else [fit[-1], *fit[:-3:-1]])

    def pick(self, kinds: str = "biuf", ranks: Sequence[int] = range(MOST_AXES + 1)) -> Value:
        """Choose a value of one of numpy's `kinds`, most often a recent one, or a new input."""
        fit = [v for v in self.scope.values if v.dtype.kind in kinds and v.rank in ranks]
        dtypes = [dtype for dtype in self.style.dtypes if dtype.kind in kinds]
        return self.recent(fit) or self.fresh(self.choice(dtypes), ranks)

    def fresh(self, dtype: np.dtype[Any], ranks: Sequence[int]) -> Value:
        """Add an input of any small shape or, at times, a constant."""
        shapes = _SHAPES + (_SYMBOLIC * 2 if self.style.symbolic else ())
        dims = self.choice([dims for dims in shapes if len(dims) in ranks])
        if self.one_in(5) and all(isinstance(dim, int) for dim in dims):
            return self.constant(self.filled(dtype, dims))  # type: ignore[arg-type]
        return self.input(dtype, dims)

    def like(self, other: Value) -> Value:
        """Choose a value of the same type, which is likely to broadcast with `other`."""
        fit = [v for v in reversed(self.scope.values) if v.dtype == other.dtype]
        fit = [v for v in fit if _broadcasts(v.shape, other.shape)]
        if fit and not self.one_in(2):
            return self.choice(fit)
        shape = self.choice([(), (), (1,), other.shape[-1:], (1,) * (other.rank + 1)])
        return self.constant(self.filled(other.dtype, shape))

    def filled(self, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
        """Choose the contents of a constant: one number throughout, or random ones."""
        if self.one_in(3):
            return self.random(dtype, shape, self.choice(range(8)))
        numbers: Sequence[Any] = (1, 0)
        if dtype.kind == "f":
            numbers = _FLOATS * 2 + (_AWKWARD_FLOATS if self.style.awkward else ())
        elif dtype.kind != "b":
            limits = np.iinfo(dtype)
            numbers = (1, 0, 2, 3, max(-1, limits.min))
            numbers += (limits.max, limits.min, limits.max // 3) if self.style.awkward else ()
        with np.errstate(over="ignore"):
            return np.full(shape, self.choice(numbers), dtype)

    def random(
        self, dtype: np.dtype[Any], shape: Sequence[int], seed: int, among: Any = None
    ) -> Array:
        """Return the same array for the same arguments. It repeats few of the numbers `among`."""
        random, size = np.random.default_rng(seed), math.prod(shape)
        if dtype.kind == "b" and among is None:
            return np.array((np.arange(size).reshape(shape) + seed) % 2, bool)
        if dtype.kind == "f" and among is None and self.style.awkward:
            return np.array(random.normal(size=shape), dtype)
        if among is None:
            among = FRACTIONS if dtype.kind == "f" else range(-4, 7)
        pool = np.asarray(among)
        if dtype.kind in "iu":
            pool = np.ceil(abs(pool)) * (np.sign(pool) if dtype.kind == "i" else 1)
        picks = random.permutation(max(size, pool.size))[:size] % pool.size
        return pool[picks].astype(dtype).reshape(shape)

    def input(self, dtype: np.dtype[Any], dims: Dims, among: Any = None) -> Value:
        """Add an input of the model. Dimensions with one name are equal in every run."""
        arrays, first = {}, 7 * len(self._inputs) + self.choice(range(256))
        for k in self.sets:
            shape = [dim if isinstance(dim, int) else _size(dim, k) for dim in dims]
            arrays[k] = self.random(dtype, shape, first + k, among)
            if self.style.awkward and k % 3 == 1 and dtype.kind in "iuf":
                _sprinkle(arrays[k], first + k)
        value = self.given(arrays, dims)
        self.scope.values.append(value)
        return value

    def given(self, arrays: dict[int, Array], dims: Dims) -> Value:
        """Add an input of the model that holds these arrays, and that no step picks."""
        value = self.value("x", arrays)
        self._inputs.append((value, dims))
        return value

    def constant(self, data: Any, *, plain: bool = False) -> Value:
        """Add an initializer, a Constant node or, unless `plain`, an input with a default."""
        array = np.asarray(data, None if np.size(data) or hasattr(data, "dtype") else np.int64)
        value = self.value("c", dict.fromkeys(self.sets, array), is_fixed=True)
        forms = ["weight"] * 8 + ["node"] * 3 + ["default"]
        form = self.choice(forms) if self.wishes is None else "weight"
        if form == "node":
            tensor = numpy_helper.from_array(array)
            self.scope.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
            return value
        self._weights.append(numpy_helper.from_array(array, value.name))
        if form == "default" and not plain:
            value.arrays[1] = np.array(~array if array.dtype == bool else array + 1, array.dtype)
            value.is_fixed = False
            self._inputs.append((value, array.shape))
        return value

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        """Add a node of one result. Its arguments are as for `node`."""
        return self.add(self.node(op_type, inputs, attributes))[0]

    def unseen(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        """Like `op`, for a result that numpy cannot hold."""
        return self.defer(self.node(op_type, inputs, attributes))[0]

    def node(
        self, op_type: str, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> onnx.NodeProto:
        """Make a node of one result. An input that is no `Value` becomes a constant.

        Args:
            attributes: One that the opset has made an input is given as that.
        """
        definition = schema_of("", op_type, self.opset)
        if definition is None or definition.deprecated:
            raise Rejected
        given, formal = list(inputs), [parameter.name for parameter in definition.inputs]
        node, known = onnx.NodeProto(op_type=op_type, output=["y"]), definition.attributes
        for name, content in attributes.items():
            if name in known and not isinstance(content, Value):
                if isinstance(content, list) and not content:
                    raise Rejected
                node.attribute.append(helper.make_attribute(name, content))
            elif name in formal:
                given += [None] * (formal.index(name) + 1 - len(given))
                given[formal.index(name)] = content
            else:
                raise Rejected
        while given and given[-1] is None:
            given.pop()
        for x in given:
            value = x if x is None or isinstance(x, Value) else self.constant(x, plain=True)
            node.input.append(value.name if value else "")
        return node

    def defer(self, node: onnx.NodeProto) -> list[Value]:
        """Keep a node whose results numpy cannot hold. It runs with each node that reads them."""
        made = self._keep(node, [{} for name in node.output if name], is_fixed=False)
        self._deferred |= dict.fromkeys((value.name for value in made), node)
        return made

    def add(self, node: onnx.NodeProto) -> list[Value]:
        """Run a node on each set of inputs, name its results, and keep it."""
        group = self._with_deferred(node)
        session, feeds = self._load(group)
        runs: dict[int, list[Array]] = {}
        for k in self.sets:
            given = {name: value.arrays[k] for name, value in feeds.items()}
            is_allowed = all(self._is_safe(each, k) for each in group)
            arrays = try_run(session, given) if is_allowed else []
            if arrays and self._is_sound(node, k, arrays, runs.get(0, arrays)):
                runs[k] = arrays
            elif k < _NEEDED:
                raise Rejected
        self.sets = list(runs)
        is_fixed = bool(feeds) and all(value.is_fixed for value in feeds.values())
        results = [{k: run[i] for k, run in runs.items()} for i in range(len(runs[0]))]
        made = self._keep(node, results, is_fixed=is_fixed and node.op_type not in RANDOM_OPS)
        self.scope.values += [value for value in reversed(made) if value.dtype.kind in "biuf"]
        return made

    def _keep(
        self, node: onnx.NodeProto, results: Sequence[dict[int, Array]], *, is_fixed: bool
    ) -> list[Value]:
        made = [self.value("v", arrays, is_fixed=is_fixed) for arrays in results]
        names = (value.name for value in made)
        node.output[:] = [name and next(names) for name in node.output]
        self.scope.nodes.append(node)
        return made

    def _with_deferred(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        makers = [self._deferred[name] for name in node.input if name in self._deferred]
        group = [*(each for maker in makers for each in self._with_deferred(maker)), node]
        return list({id(each): each for each in group}.values())

    def _load(self, group: Sequence[onnx.NodeProto]) -> tuple[Session | None, dict[str, Value]]:
        """Load the nodes under plain names, so that alike ones share a session."""
        bodies, graph = list(nested_graphs(group)), onnx.GraphProto(name="step", node=group)
        inner = {name for body in bodies for each in body.node for name in each.output}
        inner |= {each.name for body in bodies for each in (*body.input, *body.initializer)}  # type: ignore[attr-defined]
        read = (name for body in bodies for each in body.node for name in each.input)
        feeds = {name: self.known[name] for name in read if name and name not in inner}
        names = {"": ""}
        for number, node in enumerate(graph.node):
            for name in node.input:
                if name not in names:
                    names[name] = f"in{len(names)}"
                    feeds[names[name]] = self.known[name]
            results = [name and f"out{number}_{k}" for k, name in enumerate(node.output)]
            node.input[:] = [names[name] for name in node.input]
            names |= zip(node.output, results, strict=True)
            node.output[:] = results
        for name, value in feeds.items():
            # The runtime builds the body of some operators from the shapes of their operands.
            sizes = zip(*(value.arrays[k].shape for k in self.sets), strict=True)
            dims = [each[0] if len(set(each)) == 1 else None for each in sizes]
            graph.input.append(Value(name, value.arrays).info(dims))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name)
        # A random operator has a state, and a custom one may be declared anew.
        is_own = any(node.op_type in RANDOM_OPS or node.domain for node in nodes_of(graph))
        load = _session.__wrapped__ if is_own else _session
        return load(graph.SerializeToString(), self.opset), feeds

    def _is_safe(self, node: onnx.NodeProto, k: int) -> bool:
        """A loop's later values are not known, so are unsafe as sizes and divisors."""
        reads = [self.known[name] if name else None for name in node.input]
        if self.scope.repeats:
            risky = reads[SIZED.get(node.op_type, len(reads)) :]
            if node.op_type in ("Div", "Mod") and reads[1]:
                divisor = reads[1].arrays.get(k, np.array(-1))
                if divisor.dtype.kind != "f" and not (reads[1].is_fixed and (divisor != -1).all()):
                    return False
            if not all(value.is_fixed for value in risky if value):
                return False
        return is_safe(node, [value.arrays.get(k) if value else None for value in reads])

    def _is_sound(
        self, node: onnx.NodeProto, k: int, results: Sequence[Array], first: Sequence[Array]
    ) -> bool:
        if [array.ndim for array in results] != [array.ndim for array in first]:
            return False
        if node.op_type == "Reshape" and not first[0].size and self.wishes is None:
            return False  # ONNX Runtime reshapes empty tensors in ways that ONNX forbids
        values = [self.known[name] for name in node.input if name]
        reads = [value.arrays[k] for value in values if value.arrays]
        is_free = self.style.awkward or len(reads) < len(values)
        return is_sound(node, reads, results) and (is_free or is_ordinary(node, reads, results))

    def finish(self, outputs: Sequence[Value]) -> Sample:
        """Return the model with these outputs, and the sets of inputs that it runs on."""
        graph = helper.make_graph(
            self.scope.nodes,
            "model",
            [value.info(dims) for value, dims in self._inputs],
            [value.info() for value in outputs],
            self._weights,
        )
        for node in graph.node:
            node.name = next(filter(None, node.output))
        defaults = {tensor.name for tensor in self._weights}
        inputs = [
            {v.name: v.arrays[k] for v, _ in self._inputs if k == 1 or v.name not in defaults}
            for k in self.sets
        ]
        return Sample(model_of(graph, self.opset), inputs)


def _size(name: str | None, k: int) -> int:
    return SIZES[k][(sum((name or "N").encode()) - ord("N")) * 2 % 3]


def _sprinkle(array: Array, seed: int) -> None:
    """Put extreme numbers in half of the array."""
    random, extremes = np.random.default_rng(seed), list[Any](AWKWARD_FLOATS)
    if array.dtype.kind != "f":
        limits = np.iinfo(array.dtype)
        extremes = [limits.max, limits.min, limits.max // 3, limits.max - 1]
    with np.errstate(over="ignore"):
        special = random.permutation(np.array(extremes, array.dtype))[: (array.size + 1) // 2]
    array.flat[random.permutation(array.size)[: special.size]] = special


def _broadcasts(first: Sequence[int], second: Sequence[int]) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


def model_of(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    """Wrap the graph in a model."""
    imports = [helper.make_opsetid("", opset)]
    version = max(10, helper.find_min_ir_version_for(imports))
    domains = sorted({node.domain for node in nodes_of(graph)} - {""})
    imports += [helper.make_opsetid(domain, 1) for domain in domains]
    return helper.make_model(graph, opset_imports=imports, ir_version=version)


@functools.lru_cache(maxsize=512)
def _session(graph: bytes, opset: int) -> Session | None:
    try:
        return strict_session(model_of(onnx.GraphProto.FromString(graph), opset))
    except EngineError:
        return None


def try_run(session: Session | None, feeds: Mapping[str, Array]) -> list[Array]:
    """Return the results, or none if the run fails or yields what is not generated."""
    try:
        arrays = list(session.run(feeds).values()) if session else []
    except EngineError:
        return []
    is_plain = all(isinstance(a, np.ndarray) and a.dtype.kind in "biufO" for a in arrays)
    return arrays if is_plain else []
