"""A model's inputs: checking those given, and making up those that are not."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.errors import InputError, listing, suggest
from passmgr.ir.reference.bounds import bounds_of, in_words, nearest, set_bounds
from passmgr.ir.reference.roles import Role, Roles
from passmgr.ir.reference.sessions import needs_ml_dtypes
from passmgr.ir.reference.sizing import Key, agreeing_sizes
from passmgr.ir.structure import constant
from passmgr.wording import one_line

DEFAULT_SIZE = 16
"""The size of a symbolic dimension that nobody sets. One that looks like a batch gets 1."""
MAX_MADE_UP_ELEMENTS = 2**30

_SIZES = "passmgr.made_up_sizes"
"""In an input's ``metadata_props``: for each axis the size that the nodes ask for, or -1."""
_LARGEST_COUNT, _LARGEST_STEP = 4096, 1000


class InputShapeError(InputError):
    """At least one of the values given has a shape that its input does not take."""


def model_inputs(model: ir.Model) -> list[ir.Value]:
    """Return the inputs that a caller may give. Those with a ``const_value`` have a default."""
    return [value for value in model.graph.inputs if constant(value, model) is None]


def describe(value: ir.Value) -> str:
    """Return a value's type and shape as text: ``float32[batch, 3]``."""
    if not isinstance(value.type, ir.TensorType):
        return str(value.type).lower()
    sizes = (str(dim) if isinstance(dim, int) else dim.value or "?" for dim in value.shape or ())
    dims = "..." if value.shape is None else one_line(", ".join(sizes))
    return f"{dtype_name(value.type.dtype)}[{dims}]"


def dtype_name(dtype: ir.DataType) -> str:
    """Return numpy's name for the type, or ``string``."""
    return "string" if dtype == ir.DataType.STRING else dtype.numpy().name


def fit_inputs(
    model: ir.Model, given: Mapping[str, Any], bound: Collection[str] = ()
) -> dict[str, Any]:
    """Return the given values as the model's types, or report all that do not fit.

    The `bound` inputs get their values elsewhere.
    """
    if not isinstance(given, Mapping):
        raise InputError(f"Inputs are a dict of arrays by name, not a {type(given).__name__}.")
    expected = {value.name or "": value for value in model_inputs(model) if value.name not in bound}
    problems = [
        f"The model has no input {name!r}."
        + (suggest(str(name), expected) or f" Its inputs are {listing(expected) or 'none'}.")
        for name in given
        if name not in expected
    ]
    fitted: dict[str, Any] = {}
    kind = InputError
    for name, value in expected.items():
        if name in given:
            try:
                fitted[name] = _fit(given[name], value.type, value)
            except InputError as error:
                kind = InputShapeError if isinstance(error, InputShapeError) else kind
                problems.append(f"Input {name!r} must be {describe(value)}, but {error}")
        elif value.const_value is None and isinstance(value.type, ir.OptionalType):
            fitted[name] = None
        elif value.const_value is None:
            problems.append(f"Input {name!r} is missing. Give it as {describe(value)}.")
    if problems:
        raise kind("\n".join(problems))
    return fitted


def _fit(given: Any, type_: ir.TypeProtocol | None, value: ir.Value) -> Any:
    if isinstance(type_, ir.OptionalType):
        return None if given is None else _fit(given, type_.elem_type, value)
    if isinstance(type_, ir.SequenceType):
        if not isinstance(given, list | tuple):
            raise InputError(f"it is a {type(given).__name__}. Give a list of arrays.")
        return [_fit(item, type_.elem_type, ir.Value()) for item in given]
    if not isinstance(type_, ir.TensorType):
        return given
    array = _typed(given, type_.dtype)
    shape = value.shape
    if shape is not None and (
        len(shape) != array.ndim
        or any(isinstance(d, int) and 0 <= d != n for d, n in zip(shape, array.shape, strict=True))
    ):
        raise InputShapeError(f"its shape is {list(array.shape)}.")
    for axis, sizes in bounds_of(value).items():
        if axis < array.ndim and array.shape[axis] not in sizes:
            raise InputShapeError(
                f"its dimension {axis} is {array.shape[axis]}, and the model was exported for "
                f"sizes {in_words(sizes)}. Export it again with other bounds."
            )
    return array


def _typed(given: Any, dtype: ir.DataType) -> np.ndarray[Any, Any]:
    wanted = dtype.numpy()
    if type(given) is np.ndarray and given.dtype == wanted and wanted.kind != "O":
        return given
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"it is no array: {error}") from None
    if dtype == ir.DataType.STRING:
        items = array.reshape(-1).tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise InputError(f"its type is {array.dtype}.")
        try:
            texts = [item.decode() if isinstance(item, bytes) else item for item in items]
        except UnicodeDecodeError:
            raise InputError("its bytes are not UTF-8.") from None
        return np.array(texts, dtype=object).reshape(array.shape)
    if array.dtype == wanted:
        return array
    if needs_ml_dtypes(dtype) and array.dtype == np.dtype(f"V{wanted.itemsize}"):
        return array.view(wanted)  # what numpy makes of these types in a file
    # Python's numbers have no width, and numpy's files cannot hold the narrow types.
    is_loose = not hasattr(given, "dtype") or needs_ml_dtypes(dtype)
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(wanted)
        if is_loose and dtype.is_floating_point():
            return converted
        same_kind = array.dtype.kind.replace("u", "i") == wanted.kind.replace("u", "i")
        if is_loose and np.array_equal(converted.astype(array.dtype), array):
            return converted
        if same_kind and np.can_cast(array.dtype, wanted):
            return converted
    raise InputError(f"its type is {array.dtype}. Convert it with .astype({wanted.name!r}).")


def conflicting_dims(model: ir.Model, feeds: Mapping[str, Any]) -> str:
    """Return a sentence on the first named dimension that two inputs size differently, or ''."""
    seen: dict[str, tuple[str, int]] = {}
    for value in model_inputs(model):
        name = value.name or ""
        for dim, size in zip(
            value.shape or (), getattr(feeds.get(name), "shape", ()), strict=False
        ):
            if not isinstance(dim, int) and dim.value:
                other, first = seen.setdefault(dim.value, (name, size))
                if first != size:
                    return (
                        f" The dimension {dim.value!r} is {first} in input {other!r}, "
                        f"but {size} in input {name!r}."
                    )
    return ""


def make_inputs(
    model: ir.Model,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    given: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> dict[str, Any]:
    """Make up a value for each input that is not in `given` and has no default.

    Free dimensions take the sizes that the nodes ask for. Indices stay within the table that they
    look up, integers that are only computed with reach the thousands, masks have padding, lengths
    are the longest symbolic dimension, and a float of a few elements (a scale) is positive.

    Args:
        shapes: Sizes for the dimensions of some inputs, where `dims` gives none.
    """
    feeds = dict(given or {})
    inputs = [v for v in model_inputs(model) if v.const_value is None and v.name not in feeds]
    known = {name: a.shape for name, a in feeds.items() if isinstance(a, np.ndarray)}
    sizing = _Sizing(model, dims or {}, {**known, **(shapes or {})})
    changes = sizing.changes() if inputs else {}
    sizes, found = sizing.named(changes), sizing.shapes(changes)
    random, roles = np.random.default_rng(seed), Roles(model)
    for value in inputs:
        shape = found[value.name or ""]
        if math.prod(shape) > MAX_MADE_UP_ELEMENTS:
            raise InputError(
                f"Input {value.name!r} would have the shape {shape}, over the limit of "
                f"{MAX_MADE_UP_ELEMENTS:,} elements for made-up inputs. Use a smaller --dim."
            )
        type_ = value.type.elem_type if isinstance(value.type, ir.OptionalType) else value.type
        is_sequence = isinstance(type_, ir.SequenceType)
        element = type_.elem_type if isinstance(type_, ir.SequenceType) else type_
        if not isinstance(element, ir.TensorType):
            raise InputError(f"Cannot make up input {value.name!r} of this type. Give it a value.")
        length, role = max(sizes.values(), default=1), roles[value]
        arrays = [
            _made_up(value, role, element.dtype, shape, length, random)
            for _ in range(1 + is_sequence)
        ]
        feeds[value.name or ""] = arrays if is_sequence else arrays[0]
    return feeds


def note_uses(model: ir.Model, twins: Mapping[ir.Value, ir.Value]) -> None:
    """Write on a twin of each input what `make_inputs` learns from the nodes, and its bounds."""
    roles, changes = Roles(model), _Sizing(model, {}, {}).changes()
    for value in model_inputs(model):
        roles[value].note(twins[value])
        set_bounds(twins[value], bounds_of(value))
        sizes = [changes.get(key, -1) if key else -1 for key in _keys(value)]
        if any(size >= 0 for size in sizes):
            twins[value].metadata_props[_SIZES] = " ".join(map(str, sizes))


def made_up_hint(model: ir.Model, feeds: Mapping[str, Any]) -> str:
    """Return a sentence to add to the error of a run on these made-up inputs."""
    sizes = {
        key: size
        for value in model_inputs(model)
        for key, size in zip(
            _keys(value), getattr(feeds.get(value.name or ""), "shape", ()), strict=False
        )
        if isinstance(key, str)
    }
    if not sizes:
        return "The inputs were made up. If the model needs others, give them with --inputs."
    return (
        f"The inputs were made up, with {listing(f'{k}={n}' for k, n in sizes.items())}. If the "
        "model needs others, set sizes with --dim NAME=N, or give values with --inputs."
    )


def _keys(value: ir.Value) -> list[Key | None]:
    """Return what identifies each dimension of an input, or None for one that is fixed."""
    return [
        None
        if isinstance(dim, int) and dim >= 0
        else (not isinstance(dim, int) and dim.value) or (value.name or "", axis)
        for axis, dim in enumerate(value.shape or ())
    ]


class _Sizing:
    """The shapes of a model's inputs, from the sizes that the caller sets and the usual ones."""

    def __init__(
        self, model: ir.Model, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self._model, self._dims, self._shapes = model, dims, shapes
        self._inputs = [v for v in model_inputs(model) if v.const_value is None or v.name in shapes]
        self._set = {
            key: size
            for value in self._inputs
            for key, size in zip(_keys(value), shapes.get(value.name or "", ()), strict=False)
            if key and size >= 0
        }

    def named(self, changes: Mapping[Key, int]) -> dict[str, int]:
        sizes = {
            key: size for key, size in {**changes, **self._set}.items() if isinstance(key, str)
        }
        return dimension_sizes(self._model, {**sizes, **self._dims})

    def shapes(self, changes: Mapping[Key, int]) -> dict[str, list[int]]:
        sizes: dict[Key, int] = {**changes, **self.named(changes)}  # type: ignore[dict-item]
        found = {}
        for value in self._inputs:
            wanted = self._shapes.get(value.name or "", ())
            shape = [DEFAULT_SIZE if size < 0 else size for size in wanted] or [DEFAULT_SIZE]
            if value.shape is not None:
                shape = [dim if isinstance(dim, int) else 0 for dim in value.shape]
            for axis, key in enumerate(_keys(value)):
                if axis < len(wanted) and wanted[axis] >= 0 and key not in self._dims:
                    shape[axis] = wanted[axis]
                elif key:
                    is_batch = axis == 0 and len(shape) > 1
                    shape[axis] = sizes.get(key, 1 if is_batch else DEFAULT_SIZE)
            found[value.name or ""] = shape
        return found

    def changes(self) -> dict[Key, int]:
        """Return the sizes that the nodes or the bounds ask for in place of the usual ones."""
        usual, free, noted = self.shapes({}), dict[Key, int](), dict[Key, int]()
        for value in self._inputs:
            keys, sizes = _keys(value), value.metadata_props.get(_SIZES, "").split()
            free |= {k: n for k, n in zip(keys, usual[value.name or ""], strict=False) if k}
            noted |= {k: int(n) for k, n in zip(keys, sizes, strict=False) if k and n.isdecimal()}
        free = {key: n for key, n in free.items() if key not in self._set and key not in self._dims}
        changes = noted or agreeing_sizes(self._model, free, self.shapes)
        for value in self._inputs:
            bounds = bounds_of(value)
            for axis, key in enumerate(_keys(value)):
                if key in free and axis in bounds:
                    changes[key] = nearest(changes.get(key, free[key]), bounds[axis])
        return changes


def dimension_sizes(model: ir.Model, dims: Mapping[str, int]) -> dict[str, int]:
    """Return the size of each named dimension of the inputs: that in `dims`, or a default."""
    names = dict.fromkeys(
        dim.value
        for value in model_inputs(model)
        for dim in value.shape or ()
        if not isinstance(dim, int) and dim.value
    )
    for name, size in dims.items():
        if name not in names:
            hint = suggest(name, names) or f" Its named dimensions are {listing(names) or 'none'}."
            raise InputError(f"No input of the model has a dimension {name!r}.{hint}")
        if size < 0:
            raise InputError(f"The dimension {name!r} cannot be {size}. Give 0 or more.")
    sizes = {n: 1 if re.search("batch|^[nb]$", n, re.I) else DEFAULT_SIZE for n in names}
    sums = {name for name in names if len(_terms(name)) > 1}
    sizes.update(with_sums(dims, names))
    terms = {name: size for name, size in sizes.items() if name in dims or name not in sums}
    return sizes | with_sums(terms, names)


def with_sums(sizes: Mapping[str, int], names: Collection[str]) -> dict[str, int]:
    """Add the sizes that follow from dimensions named as sums, such as ``past + length``.

    A sum follows from its terms, and a term from the sum and the other terms.
    """
    known, sums = dict(sizes), {name: _terms(name) for name in names if "+" in name}
    for _ in sums:  # each round but the last finds a size
        count = len(known)
        for name, terms in sums.items():
            missing = [term for term in terms if term not in known and not term.isdecimal()]
            total = sum(known[t] if t in known else int(t) for t in terms if t not in missing)
            if not missing:
                known.setdefault(name, total)
            elif len(missing) == 1 and missing[0] in names and known.get(name, -1) >= total:
                known[missing[0]] = known[name] - total
        if len(known) == count:
            break
    return known


def _terms(name: str) -> list[str]:
    return [term.strip() for term in name.split("+")]


def _made_up(
    value: ir.Value,
    role: Role,
    dtype: ir.DataType,
    shape: list[int],
    length: int,
    random: np.random.Generator,
) -> np.ndarray[Any, Any]:
    name, is_small = (value.name or "").lower(), math.prod(shape) <= 4
    array: Any
    if dtype == ir.DataType.STRING:
        array = random.choice(["a", "to", "the", "graph"], shape)
    elif "mask" in name or (role.kind.endswith("mask") and len(shape) > 2):
        array = np.ones(shape) if "mask" in name else random.integers(0, 2, shape)
        if role.kind.endswith("mask") and shape:
            array[..., shape[-1] - shape[-1] // 4 :] = 0
            if role.kind == "rows mask" and len(shape) > 2 and shape[-2] > 1:
                array[..., -1, :] = 0
    elif role.rows is not None and dtype.is_integer():
        array = random.integers(0, max(1, min(role.rows, int(dtype.max))), shape)
    elif dtype.is_integer() and re.search("len(s|gths?)?$", name):
        array = np.full(shape, length)
    elif role.kind == "count":
        end = _LARGEST_STEP if re.search("^t$|time|step|class|label", name) else _LARGEST_COUNT
        end = min(end, int(dtype.max) + 1)
        array = random.integers(end // 2 if is_small else 1, end, shape)
    elif dtype.is_floating_point():
        array = random.uniform(0.5 if is_small else -1, 1, shape)
    elif dtype == ir.DataType.BOOL:
        array = random.integers(0, 2, shape)
    else:
        divides = any(node.op_type in ("Div", "Mod") for node in value.consumers())
        array = random.integers(int(is_small or divides), 2, shape)
    return np.asarray(array).astype(dtype.numpy())
