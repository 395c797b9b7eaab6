"""The inputs that `verify_engines` runs a model on: the user's, or made-up ones."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.errors import InputError
from passmgr.ir.gears import SHAPES, rows_of
from passmgr.ir.reference.difference import arrays_in
from passmgr.ir.reference.feeds import DEFAULT_SIZE, fit_inputs, make_inputs, model_inputs
from passmgr.ir.reference.roles import Roles
from passmgr.ir.reference.values import Values
from passmgr.runtime.artifact import notes
from passmgr.runtime.artifact.decoder import Decoder

_GIVEN = "passmgr.verify_inputs"
_LARGEST_NUMBER = 100
_OTHER_SIZES = ({1: 3, DEFAULT_SIZE: 21, 2 * DEFAULT_SIZE: 42}, {1: 3})
"""In place of the usual free sizes, of which the largest is the sum of two, as a mask's may be."""

Feeds = dict[str, Any]


def give_inputs(model: ir.Model, inputs: Mapping[str, Any]) -> None:
    """Have all that is compiled from the model verified on these inputs, which may be only some.

    Raises:
        InputError: They do not fit the model.
    """
    names = [value.name or "" for value in model_inputs(model)]
    missing = [name for name in names if isinstance(inputs, Mapping) and name not in inputs]
    try:
        model.meta[_GIVEN] = fit_inputs(model, inputs, missing)
    except InputError as error:
        raise InputError(f"The inputs to verify the engines on do not fit. {error}") from None


def trial_inputs(model: ir.Model) -> list[Feeds]:
    """Return a set of inputs for each gear that the build serves, or two for free sizes."""
    rows = {v.name or "": found for v in model_inputs(model) if (found := rows_of(v, SHAPES))}
    if rows:
        gears = zip(*rows.values(), strict=True)
        return [_inputs(model, dict(zip(rows, gear, strict=True))) for gear in gears]
    others = () if model.meta.get(_GIVEN) else _other_sizes(model)
    return [_inputs(model), *itertools.islice(others, 1)]


def _inputs(model: ir.Model, shapes: Mapping[str, Sequence[int]] | None = None) -> Feeds:
    """Return the user's inputs in the sizes that the model takes, and made-up ones for the rest."""
    given, inputs = dict(model.meta.get(_GIVEN, {})), {v.name or "": v for v in model_inputs(model)}
    if decoder := notes.find(model, Decoder):
        # Half of the cache is to count, and half to be hidden.
        name, axis = next(iter(decoder.token_inputs.items()))
        free = decoder.context - (inputs[name].shape or ir.Shape([])).numpy()[axis]
        given = {name: given[name] for name in given.keys() - {c.past for c in decoder.caches}}
        given[decoder.length] = np.array([free // 2], np.int32)
    sized = {
        name: _resized(given[name], (shapes or {}).get(name, value.shape))
        for name, value in inputs.items()
        if name in given
    }
    return sized | _telling(model, make_inputs(model, given=sized, shapes=shapes), sized)


def _other_sizes(model: ir.Model) -> Iterator[Feeds]:
    """Yield inputs that the reference runs on, in other free sizes than the usual ones."""
    usual = make_inputs(model)
    for others in _OTHER_SIZES:
        shapes = {
            name: [size if isinstance(dim, int) else others.get(size, size) for dim, size in sizes]
            for value in model_inputs(model)
            if isinstance(array := usual.get(name := value.name or ""), np.ndarray)
            if (sizes := list(zip(value.shape or (), array.shape, strict=False)))
        }
        if all(tuple(shape) == usual[name].shape for name, shape in shapes.items()):
            continue
        with suppress(InputError):
            values = Values(model, feeds := fit_inputs(model, _inputs(model, shapes)))
            values.compute(model.graph.outputs)
            if not values.failure:
                yield feeds


def _resized(array: Any, shape: Any) -> Any:
    """Crop or repeat an array along each axis that a gear gives another size."""
    if isinstance(array, np.ndarray) and array.size and len(shape or ()) == array.ndim:
        for axis, size in enumerate(shape or ()):
            if isinstance(size, int) and 0 <= size != array.shape[axis]:
                array = np.take(array, np.arange(size), axis, mode="wrap")
    return array


def _telling(model: ir.Model, feeds: Feeds, given: Feeds) -> Feeds:
    """Return the made-up inputs with numbers that show a fault: not only 0 and 1, and no NaN."""
    made = {name: value for name, value in feeds.items() if name not in given}
    roles, random = Roles(model), np.random.default_rng(0)
    for value in model_inputs(model):
        array = made.get(name := value.name or "")
        if isinstance(array, np.ndarray) and array.dtype.kind in "iu" and roles.is_number(value):
            most = min(_LARGEST_NUMBER, int(np.iinfo(array.dtype).max ** 0.5))  # products fit
            signs = random.choice([1, -1 if array.dtype.kind == "i" else 1], array.shape)
            made[name] = np.array(random.integers(1, most, array.shape) * signs, array.dtype)
    floats = [n for n, a in made.items() if isinstance(a, np.ndarray) and a.dtype.kind == "f"]
    outputs = Values(model, given | made).compute(model.graph.outputs) if floats else []
    if any((array != array).any() for array in arrays_in(outputs)):
        made |= {name: np.array(np.abs(made[name])) for name in floats}
    return made
