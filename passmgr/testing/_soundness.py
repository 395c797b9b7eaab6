"""What the generator must not ask of ONNX Runtime, which would crash or break ONNX's rules."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper

from passmgr.ir.analysis.const_eval import Array, traps
from passmgr.ir.ort import RuntimeRefusal
from passmgr.ir.reading import read_model
from passmgr.ir.reference.difference import mismatch
from passmgr.ir.reference.rounding import with_rounded_operands
from passmgr.ir.reference.strict import strict_runs, strict_session
from passmgr.ir.writing import to_proto
from passmgr.testing._samples import Sample

MOST_AXES = 5
_MOST_ELEMENTS = 1024
_LARGEST_SIZE = 24
SIZED = {"ConstantOfShape": 0, "Expand": 1, "OneHot": 1, "Pad": 1, "Range": 0, "Tile": 1}
"""The input of each that is a size, which must be small lest the node exhaust the memory."""
_NOT_EMPTY = ("DFT", "Einsum")
"""On an empty operand these may end the process."""


def is_safe(node: onnx.NodeProto, reads: Sequence[Array | None]) -> bool:
    """Tell whether the node may be run on these operands."""
    op, given = node.op_type, [array for array in reads if array is not None]
    if op in _NOT_EMPTY and not all(array.size for array in given):
        return False
    sizes = reads[SIZED[op] :][: 3 if op == "Range" else 1] if op in SIZED else ()
    if not all(a is None or (np.abs(a.astype(float)) <= _LARGEST_SIZE).all() for a in sizes):
        return False
    return not (op in ("Div", "Mod") and len(given) == 2 and traps(*given))


def is_sound(node: onnx.NodeProto, reads: Sequence[Array], results: Sequence[Array]) -> bool:
    """Tell whether the results are small, and such as ONNX allows."""
    if any(array.size > _MOST_ELEMENTS or array.ndim > MOST_AXES for array in results):
        return False
    # ONNX Runtime also joins empty tensors whose other sizes differ.
    if node.op_type == "Concat" and reads:
        axis = helper.get_node_attr_value(node, "axis")
        return len({tuple(np.delete(array.shape, axis)) for array in reads}) == 1
    return True


def is_ordinary(node: onnx.NodeProto, reads: Sequence[Array], results: Sequence[Array]) -> bool:
    """Tell whether the node stays clear of NaN, overflow and what ONNX leaves undefined."""
    if node.op_type in ("Cast", "CastLike"):
        if reads[0].dtype.kind != "f" or results[0].dtype.kind not in "iu":
            return True
        limits, numbers = np.iinfo(results[0].dtype), reads[0].astype(float)
        return bool(((limits.min <= numbers) & (numbers <= float(limits.max))).all())
    return all(np.isfinite(array).all() for array in results if array.dtype.kind == "f")


def hangs_on_rounding(sample: Sample, tolerance: float) -> bool:
    """Tell whether errors far below the tolerance, at each node, add up to a good part of it."""
    bits = min(max(round(-math.log2(tolerance / 30)), 11), 22) if tolerance else 22
    model, expected = (
        read_model(sample.model),
        strict_runs(sample.model, sample.inputs, made_up=True),
    )
    for away in (False, True):
        session = strict_session(
            to_proto(with_rounded_operands(model, bits, away=away, wholes=False))
        )
        with suppress(RuntimeRefusal):
            if any(mismatch(session.run(feeds), want, tolerance / 3) for feeds, want in expected):
                return True
    return False
