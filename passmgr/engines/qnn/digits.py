"""Finding the floats that need all their digits, because a small error in them has a large effect.

A duration of 2.0005 frames that float16 makes 1.999 is rounded up to 2 and not to 3, and the rest
of a waveform moves by a frame. An angle of 1,000 is off by up to 0.25.
"""

import functools
from collections.abc import Iterator

import onnx_ir as ir

from passmgr import Refusal
from passmgr.sdk.engines import MATRIX_OPS, elements, work_of
from passmgr.sdk.graph import Flow, constant, reads_only_shape, results
from passmgr.sdk.ranges import Ranges, moved_inputs

_SIZES = {
    **dict.fromkeys(("Expand", "OneHot", "Pad", "Reshape", "Split", "Tile", "TopK"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "Loop"), (0,)),
    **dict.fromkeys(("Resize", "Slice", "Upsample"), (1, 2, 3, 4)),
    "Range": (0, 1, 2),
}
"""The positions of the operands that decide a result's shape."""
_COUNTING = ("Add", "Cast", "CumSum", "Max", "Min", "Mul", "Neg", "ReduceMax", "ReduceSum", "Sub")
WHOLE_IN_FLOAT16 = 2**11
_SMALL_ANGLE = 16
"""Up to here, rounding to float16 turns an angle by 0.004 at most."""
_WAY_OUT = "qnn_exact_integers=false allows it"
# No other form of such a node would help, so they are refused as by the user's own choice.
_SIZE = Refusal(f"float16 could change a size that is rounded from it; {_WAY_OUT}", "forced")
_INTEGER = Refusal(f"float16 could change an integer that is rounded from it; {_WAY_OUT}", "forced")
_INDEX = Refusal("float16 would round the large index that it works on", "forced")
_ANGLE = Refusal("float16 is too coarse for the large angles that it works on", "forced")


class Digits:
    """Finds the nodes that such a float follows from."""

    def __init__(self, model: ir.Model, ranges: Ranges) -> None:
        self._model, self._flow, self._ranges = model, Flow(model.graph), ranges

    def refusals(self, exact_integers: bool) -> dict[ir.Node, Refusal]:
        """Return the nodes that must compute in float32, and why."""
        found = dict.fromkeys(self._leading_to(self._angles()), _ANGLE)
        found |= dict.fromkeys(self._index_arithmetic(), _INDEX)
        if exact_integers:
            found |= dict.fromkeys(self._leading_to(self._integers()), _INTEGER)
            found |= dict.fromkeys(self._leading_to(self._sizes()), _SIZE)
        return found

    def _angles(self) -> Iterator[ir.Node]:
        for node in self._flow.nodes:
            if node.op_type in ("Cos", "Sin", "Tan") and self._reads_a_coordinate(node):
                angle = node.inputs[0]
                if angle and angle.producer() and self._ranges[angle].magnitude > _SMALL_ANGLE:
                    yield node

    def _index_arithmetic(self) -> Iterator[ir.Node]:
        """Yield what makes a large index of floats, as in ``row * width + column``."""
        made = (node.outputs[0] for node in self._flow.nodes if _rounds(node))
        # Only its use as an index bounds an integer that is made of any float.
        seeds = [v for v in made if WHOLE_IN_FLOAT16 < self._ranges.needed(v).magnitude < 2**31]
        for value in self._flow.upstream(seeds, lambda _, node: _counted(node)):
            if (maker := value.producer()) and _counted(maker):
                yield maker

    def _integers(self) -> Iterator[ir.Node]:
        """Not those made of activations, such as a box's corners: a whole network would go too."""
        casts = (n for n in self._flow.nodes if _rounds(n) and self._reads_a_coordinate(n))
        return (node for node in casts if not self._is_a_count(node))

    def _sizes(self) -> Iterator[ir.Node]:
        def sizes(node: ir.Node) -> list[ir.Value]:
            positions = () if node.domain else _SIZES.get(node.op_type, ())
            return [value for k, value in enumerate(node.inputs) if value and k in positions]

        def sources(value: ir.Value, node: ir.Node) -> list[ir.Value]:
            is_whole = value.dtype is not None and value.dtype.is_integer()
            return [v for v in _data(node) if is_whole and not _is_float32(v)]

        seeds = [value for node in self._flow.nodes for value in sizes(node)]
        for value in self._flow.upstream(seeds, sources):
            maker = value.producer()
            if maker and (_is_float32(value) or _rounds(maker)) and not self._is_a_count(maker):
                yield maker

    def _is_a_count(self, node: ir.Node) -> bool:
        """Tell whether it only works on whole numbers that float16 holds, as a mask's sum does."""

        def is_whole(value: ir.Value) -> bool:
            if self._ranges[value].magnitude > WHOLE_IN_FLOAT16:
                return False
            if (tensor := constant(value, self._model)) is not None:
                return not (tensor.numpy() % 1).any()
            return (maker := value.producer()) is not None and _counts(maker)

        ends = [value for value in (*node.inputs, *node.outputs) if value and _is_float32(value)]
        return all(map(is_whole, self._flow.upstream(ends, lambda _, maker: _counted(maker))))

    def _reads_a_coordinate(self, node: ir.Node) -> bool:
        """Tell whether it reads a float that passed through no layer, as a position or a time."""
        return _is_float32(node.inputs[0]) and node.inputs[0] not in self._activations

    @functools.cached_property
    def _activations(self) -> set[ir.Value]:
        def through(node: ir.Node, _: object) -> dict[ir.Value, bool]:
            return dict.fromkeys(results(node) if _data(node) else (), True)

        # An outer product sums nothing. It is how positions are multiplied by frequencies.
        products = (node for node in self._flow.nodes if node.op_type in MATRIX_OPS)
        layers = (n for n in products if work_of(n).flops > 2 * elements(n.outputs[0]))
        return set(self._flow.spread({v: True for n in layers for v in results(n)}, through, max))

    def _leading_to(self, ends: Iterator[ir.Node]) -> Iterator[ir.Node]:
        values = self._flow.upstream([end.outputs[0] for end in ends], lambda _, n: _data(n))
        return filter(None, (value.producer() for value in values))


def _data(node: ir.Node) -> list[ir.Value]:
    return [] if reads_only_shape(node) else [value for value in node.inputs if value]


def _counts(node: ir.Node) -> bool:
    """Tell whether it makes whole numbers of whole numbers."""
    return node.op_type in _COUNTING or bool(moved_inputs(node))


def _counted(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value and _is_float32(value) and _counts(node)]


def _is_float32(value: ir.Value | None) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT


def _rounds(node: ir.Node) -> bool:
    """Tell whether it makes integers of floats. Those of 8 or 16 bits are pixels or samples."""
    to = node.outputs[0].dtype if node.op_type in ("Cast", "CastLike") else None
    return bool(to and to.is_integer() and to.bitwidth >= 32 and _is_float32(node.inputs[0]))
