"""Fixing the sizes of a model's inputs, and of all that follows from them."""

from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest

import onnx_ir as ir

from passmgr import Context, Pass
from passmgr.errors import OptionError, listing, suggest
from passmgr.ir import keys
from passmgr.sdk.evaluation import describe, model_inputs, with_sums
from passmgr.sdk.graph import all_nodes, results
from passmgr.sdk.shapes import Shapes

_NAMES = "passmgr.dimension_names"
"""In a model's ``meta``: the name that each axis of each input had before it was fixed."""


class FixShapes(Pass):
    """Give the inputs the sizes in the option `input_shape`. A -1 leaves a dimension as it is."""

    name = "fix-shapes"
    phase = "prepare"
    level = 0

    def run(self, model: ir.Model, ctx: Context) -> bool:
        shapes, dims = ctx.options.input_shapes, ctx.options.dimension_sizes
        return ctx.step("fix the shapes") and fix_shapes(model, shapes, dims)


def fix_shapes(
    model: ir.Model, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int] | None = None
) -> bool:
    """Fix the inputs' shapes, and return whether that changed the model.

    Raises:
        OptionError: As `input_sizes` does.
    """
    sizes = input_sizes(model, shapes, dims or {})
    model.meta[_NAMES] = dimension_names(model)
    changed = False
    for value in model_inputs(model):
        if value.name in sizes:
            changed |= _narrow(value, sizes[value.name or ""])
    if changed:
        propagate(model)
    return changed


def dimension_names(model: ir.Model) -> dict[tuple[str, int], str]:
    """Return the name of each input's axis that has one, or had before `fix_shapes`."""
    names: dict[tuple[str, int], str] = {}
    for value in model_inputs(model):
        for axis, dim in enumerate(value.shape or ()):
            place = (value.name or "", axis)
            if name := model.meta.get(_NAMES, {}).get(place) if isinstance(dim, int) else dim.value:
                names[place] = name
    return names


def input_sizes(
    model: ir.Model, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int]
) -> dict[str, list[int]]:
    """Return the inputs' shapes, given those of some and the sizes of some named dimensions.

    A named dimension gets its size in the inputs that are left out too, and so does one that is
    named as a sum. What stays variable is -1.

    Raises:
        OptionError: A shape is for no input, a size for no dimension, or either contradicts the
            model or the other. All are listed.
    """
    inputs = {value.name or "": value for value in model_inputs(model)}
    names = dimension_names(model)
    faults = [_fault(name, shape, inputs, names.values()) for name, shape in shapes.items()]
    found = {
        name: [dim if isinstance(dim, int) and dim >= 0 else -1 for dim in value.shape]
        for name, value in inputs.items()
        if value.shape is not None and value.const_value is None
    }
    for name, shape in shapes.items():
        pairs = zip_longest(shape, found.get(name, [])[: len(shape)], fillvalue=-1)
        found[name] = [max(pair) for pair in pairs]
    seen: dict[str, set[int]] = {name: set() for name in names.values()}
    for (holder, axis), name in names.items():
        size = found[holder][axis] if axis < len(found.get(holder, ())) else -1
        if size >= 0 or holder in shapes:
            seen[name].add(size)
        if 0 <= size != dims.get(name, size) >= 0:
            faults.append(f"{name!r} is {dims[name]}, but {size} in input {holder!r}. Keep one.")
    faults += [_unknown(name, seen, inputs) for name in dims if name not in seen]
    if problems := [f"input_shape: {fault}" for fault in faults if fault]:
        raise OptionError("\n".join(problems))
    agreed = {name: sizes.pop() for name, sizes in seen.items() if len(sizes) == 1}
    known = with_sums({name: n for name, n in {**agreed, **dims}.items() if n >= 0}, seen)
    for (holder, axis), name in names.items():
        if holder in found and holder not in shapes and found[holder][axis] < 0:
            found[holder][axis] = known.get(name, -1)
    return found


def _unknown(name: str, names: Collection[str], inputs: Collection[str]) -> str:
    hint = suggest(name, names) or f" Its named dimensions are {listing(names) or 'none'}."
    if name in inputs:
        hint = f" For the input of that name, write {name}:DIM,DIM."
    return f"no input of the model has a dimension {name!r}.{hint}"


def _fault(
    name: str, dims: Sequence[int], inputs: Mapping[str, ir.Value], names: Collection[str]
) -> str | None:
    value = inputs.get(name)
    if value is None:
        hint = suggest(name, inputs) or f" Its inputs are {listing(inputs) or 'none'}."
        if name in names:
            hint = f" For the dimension of that name, write {name}=SIZE."
        return f"the model has no input {name!r}.{hint}"
    if not isinstance(value.type, ir.TensorType):
        return f"input {name!r} is a {describe(value)}, and only a tensor has a shape."
    shape = value.shape if value.const_value is None else value.const_value.shape
    declared = f"input {name!r} is {describe(value)}"
    if value.const_value is not None:
        declared += f" with a default of shape {list(value.const_value.shape.numpy())}"
    if shape is not None and len(shape) != len(dims):
        return f"{declared}, so it needs {len(shape)} dimensions, not {len(dims)}."
    for axis, (dim, size) in enumerate(zip(shape or (), dims, strict=False)):
        if isinstance(dim, int) and 0 <= dim != size >= 0:
            return (
                f"{declared}, so its dimension {axis} cannot be {size}. "
                f"Give {dim}, or export the model with that dimension variable."
            )
    return None


def _narrow(value: ir.Value, sizes: Sequence[object]) -> bool:
    """Take the known ones among `sizes` into the value's shape, and return whether it changed."""
    old = value.shape if value.shape is not None and len(value.shape) == len(sizes) else None
    before = [None] * len(sizes) if old is None else list(old)
    dims = [s if isinstance(s, int) and s >= 0 else d for d, s in zip(before, sizes, strict=True)]
    if old is not None and all(a is b or a == b for a, b in zip(before, dims, strict=True)):
        return False
    denotations = None if old is None else [old.get_denotation(axis) for axis in range(len(old))]
    value.shape = ir.Shape(dims, denotations)
    return True


def propagate(model: ir.Model) -> None:
    """Declare the sizes that follow from those of the inputs."""
    shapes = Shapes.of(model)
    fragile = shapes.fragile_nodes()
    for node in all_nodes(model.graph):
        if node not in fragile and not keys.FORCE_UNKNOWN_SHAPE.get(node):
            for value in results(node):
                dims = shapes[value].shape
                if dims is not None and isinstance(value.type, ir.TensorType):
                    _narrow(value, dims)
