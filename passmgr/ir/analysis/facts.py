"""What is certain about one value, and about the operands of a node."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeGuard

import onnx_ir as ir

from passmgr.ir.analysis.attributes import attribute
from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.analysis.dims import Dim, Symbol

Dims: TypeAlias = tuple[Dim, ...]
"""A shape, as the sizes of its dimensions."""
MAX_CONTENT = 64
"""The most elements of a tensor whose content is followed."""


class Fact(NamedTuple):
    """What holds for a value in every run that computes it. None means unknown."""

    dtype: ir.DataType | None = None
    """The element type, if the value is a tensor."""
    shape: Dims | None = None
    content: Array | None = None
    """The elements of a small tensor: objects, if an int64 tensor holds any `Symbol`."""

    @property
    def array(self) -> Array | None:
        """The content, if it is the same in every run."""
        return None if self.content is None or self.content.dtype == object else self.content

    @property
    def size(self) -> int | None:
        """The number of elements, if it is the same in every run."""
        return math.prod(self.shape) if is_concrete(self.shape) else None


UNKNOWN = Fact()
"""The fact that says nothing."""


def is_concrete(dims: Sequence[Dim] | None) -> TypeGuard[Sequence[int]]:
    """Tell whether the dimensions are known, and none is symbolic."""
    return dims is not None and Symbol not in map(type, dims)


def operand(
    node: ir.Node, inputs: Sequence[Fact], index: int, name: str = ""
) -> Sequence[Dim] | None:
    """Return a list of integers that is an input, or in older opsets the attribute `name`.

    It is empty where the node leaves it out, and None where it is unknown.
    """
    if index >= len(node.inputs) or node.inputs[index] is None:
        return list(attribute(node, name, ()))
    content = inputs[index].content
    return None if content is None else content.reshape(-1).tolist()


def axes_of(axes: Sequence[Dim] | None, rank: int) -> list[int] | None:
    """Count the axes from the front, or return None if they are unknown or invalid."""
    if not is_concrete(axes) or not all(-rank <= axis < rank for axis in axes):
        return None
    counted = [axis % rank for axis in axes]
    return counted if len(set(counted)) == len(counted) else None


def slice_bounds(node: ir.Node, inputs: Sequence[Fact]) -> list[tuple[Dim, ...]] | None:
    """Return the axis, start, end and step of each axis that a ``Slice`` cuts."""
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (operand(node, inputs, k + 1, n) for k, n in enumerate(names))
    if starts is None or ends is None or axes is None or steps is None:
        return None
    columns = (axes or range(len(starts)), starts, ends, steps or [1] * len(starts))
    if len({len(column) for column in columns}) != 1:
        return None
    return list(zip(*columns, strict=True))
