"""Checking, on each run, the numbers that the NPU would change without a word."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import onnx_ir as ir

from passmgr import Executable
from passmgr.engines.qnn.extremes import LARGEST, Extremes
from passmgr.engines.qnn.limits import safe_ranges
from passmgr.errors import OutOfRange, PassmgrWarning
from passmgr.sdk.engines import Record
from passmgr.sdk.graph import FLOATS, Flow
from passmgr.sdk.ranges import Range, accepted, moved_inputs, range_of_type
from passmgr.sdk.shapes import Shapes

_INT32 = range_of_type(ir.DataType.INT32)
_SATURATED = 131_072
"""What the NPU itself makes of a mask stays below this."""
_WAY_OUT = "Keep the nodes that work with it off QNN, with host_ops or a pin."


class Guard(Record):
    """What a partition can be given.

    Attributes:
        integers: The least and the most of each integer input that has limits.
        masks: The inputs in which a very negative number is as good as any other.
        extremes: The outputs that hold the model's own masks.
    """

    FILE: ClassVar[str] = "qnn.json"
    integers: dict[str, tuple[int, int]]
    masks: list[str]
    extremes: list[str]

    @classmethod
    def of(cls, part: ir.Model) -> Self:
        """Work it out from the partition's nodes."""
        shapes, extremes, integers = Shapes.of(part), Extremes(part), {}
        safe = safe_ranges(part)
        casts = (node for node in part.graph if node.op_type == "Cast")
        floated = Flow(part.graph).upstream(
            [v for n in casts if n.outputs[0].dtype in FLOATS for v in n.inputs if v],
            lambda _, node: [v for k in moved_inputs(node) if (v := node.inputs[k])],
        )
        for value in part.graph.inputs:
            if value.dtype and value.dtype.is_integer() and value.dtype.bitwidth >= 32:
                bounds = Range(-LARGEST, LARGEST) if value in floated else _INT32
                bounds = bounds.within(safe.get(value, bounds))
                for node, position in value.uses():
                    bounds = bounds.within(accepted(node, position, shapes) or bounds)
                integers[value.name or ""] = int(bounds.low), int(bounds.high)
        feeding = extremes.feeding_softmax()
        return cls(
            integers=integers,
            masks=[value.name or "" for value in part.graph.inputs if value in feeding],
            extremes=[value.name or "" for value in part.graph.outputs if value in extremes.values],
        )


class Guarded:
    """A loaded partition that raises `OutOfRange` where its answer would be wrong."""

    def __init__(self, inner: Executable, guard: Guard) -> None:
        self._inner, self._guard = inner, guard

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        guard, has_mask = self._guard, False
        for name, (low, high) in guard.integers.items():
            for end in (int(inputs[name].min()), int(inputs[name].max())):
                if not low <= end <= high:
                    raise OutOfRange(
                        f"{name!r} holds {end}, and QNN takes it only from {low} to {high}. "
                        f"Check the input. {_WAY_OUT}"
                    )
        for name, (least, most) in _ends(inputs).items():
            if not most <= LARGEST:
                raise OutOfRange(f"{name!r} holds {most:g}, which QNN's float16 lacks. {_WAY_OUT}")
            has_mask |= least < -LARGEST
            if least < -_SATURATED and name not in guard.masks:
                message = (
                    f"{name!r} holds numbers below float16's range, which QNN takes for -65536. "
                    f"That suits only a mask. {_WAY_OUT}"
                )
                warnings.warn(message, PassmgrWarning, stacklevel=2)
        outputs = self._inner.run(inputs)
        for name, (least, most) in _ends(outputs).items():
            fits = most <= LARGEST and (least >= -LARGEST or has_mask)
            if not fits and name not in guard.extremes:
                raise OutOfRange(
                    f"{name!r} overflowed QNN's float16, or is not a number. {_WAY_OUT}"
                )
        return outputs


def _ends(arrays: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    return {name: (float(np.min(array)), float(np.max(array))) for name, array in floats.items()}
