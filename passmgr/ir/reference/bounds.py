"""The sizes that an input's free dimensions may have, where the model is wrong for others."""

import re
import sys
from collections.abc import Mapping

import onnx_ir as ir

_KEY = "passmgr.size_bounds"
"""In an input's ``metadata_props``: for some axes, ``axis=start:stop:step``."""
_BOUND = re.compile(r"\b(\d{1,2})=(\d{1,18}):(\d{0,18}):([1-9]\d{0,17})\b")
ENDLESS = sys.maxsize


def bounds_of(value: ir.Value) -> dict[int, range]:
    """Return the sizes that are allowed, for the axes that have a limit."""
    if not (text := value.metadata_props.get(_KEY)):
        return {}
    found = _BOUND.findall(text)
    return {int(axis): range(int(a), int(b or ENDLESS), int(c)) for axis, a, b, c in found}


def set_bounds(value: ir.Value, bounds: Mapping[int, range]) -> None:
    """Note them on the input."""
    if text := " ".join(
        f"{axis}={sizes.start}:{'' if sizes.stop == ENDLESS else sizes.stop}:{sizes.step}"
        for axis, sizes in bounds.items()
        if sizes != range(ENDLESS)
    ):
        value.metadata_props[_KEY] = text


def nearest(size: int, sizes: range) -> int:
    """Return the largest allowed size up to this one, or else the least."""
    return (range(sizes.start, min(size + 1, sizes.stop), sizes.step) or [sizes.start])[-1]


def in_words(sizes: range) -> str:
    """Return text such as ``from 4 to 16 in steps of 2``."""
    end = "up" if sizes.stop == ENDLESS else f"to {sizes.stop - 1}"
    return f"from {sizes.start} {end}" + f" in steps of {sizes.step}" * (sizes.step > 1)
