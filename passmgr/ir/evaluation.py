"""Computing one node on constants, at a cost that is known beforehand."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.errors import EngineError
from passmgr.ir.analysis import const_eval
from passmgr.ir.analysis.attributes import attributes_key
from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.analysis.facts import Fact
from passmgr.ir.analysis.schema_inference import anonymous
from passmgr.ir.ort import ONE_THREAD
from passmgr.ir.reference.sessions import Session

SESSION_WORK = 1 << 20
"""What starting ONNX Runtime for one operator counts as."""

VIEWS = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_MOVES = VIEWS | {"Cast", "Concat", "ConstantOfShape", "Expand", "Gather", "Slice", "Transpose"}
_DATA_DEPENDENT = frozenset({"Compress", "NonZero", "Unique"})
# These may read a whole input for each element that they write.
_HEAVY = frozenset(
    "AveragePool Conv ConvInteger ConvTranspose Det DFT LpPool LRN MaxPool QLinearConv".split()  # noqa: SIM905
)
_PRODUCTS = frozenset({"Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"})
_UNBOUNDED = frozenset(
    "Attention DeformConv GRU LinearAttention LSTM MaxRoiPool RNN RoiAlign".split()  # noqa: SIM905
)


class Cost(NamedTuple):
    """Upper bounds on the bytes of the results, and on the bytes and products worked through."""

    size: int
    work: int


def bytes_of(dtype: ir.DataType, elements: int) -> int:
    """Return the size of so many elements, counting a string as eight bytes."""
    return elements * 8 if dtype == ir.DataType.STRING else -(-elements * dtype.bitwidth // 8)


def estimate(node: ir.Node, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Cost | None:
    """Bound the cost of a node whose inputs are constant, or return None if nothing bounds it."""
    op_type = "" if node.domain else node.op_type
    sizes = [fact.size or 0 for fact in inputs]
    counts = [fact.size for fact in outputs]
    if op_type in _DATA_DEPENDENT:
        counts = [sizes[0] * max(len(inputs[0].shape or ()), 1)] * len(outputs)
    elif op_type == "Range" and counts == [None]:
        counts = [_range_length(inputs)]
    size = written = 0
    for fact, count in zip(outputs, counts, strict=True):
        if count is None or fact.dtype in (None, ir.DataType.STRING) or op_type in _UNBOUNDED:
            return None
        size += bytes_of(fact.dtype, count)
        written += count
    if op_type in VIEWS:
        return Cost(size, 0)
    work = size + sum(bytes_of(f.dtype, f.size or 0) for f in inputs if f.dtype is not None)
    if op_type in _PRODUCTS:
        work += written * max(dim for dim in (1, *(inputs[0].shape or ())) if isinstance(dim, int))
    elif op_type in _HEAVY:
        work += max(written, sizes[0]) * max(sizes)
    elif op_type == "Einsum":
        work += math.prod(sizes)
    return Cost(size, work)


def _range_length(inputs: Sequence[Fact]) -> int | None:
    bounds = [f.array.item() for f in inputs if f.array is not None and f.array.size == 1]
    if len(bounds) != 3 or not bounds[2]:
        return None
    # Runtimes subtract in floating point, which is coarse for large integers.
    steps = max(bounds[1] - bounds[0], float(bounds[1]) - float(bounds[0]), key=abs) / bounds[2]
    return max(math.ceil(steps), 0) + 1 if math.isfinite(steps) else None


def is_reproducible(node: ir.Node, inputs: Sequence[Fact]) -> bool:
    """Tell whether computing the node alone gives the bits that it gives inside the model."""
    dtypes = {fact.dtype for fact in inputs}
    # Runtimes keep extra precision between half-precision operators.
    halves = not dtypes.isdisjoint((ir.DataType.FLOAT16, ir.DataType.BFLOAT16))
    return ir.DataType.STRING not in dtypes and (node.op_type in _MOVES or not halves)


class Evaluator:
    """Uses numpy where that is exact, and otherwise ONNX Runtime, one session a signature."""

    def __init__(self, opset: int) -> None:
        self._opset = opset
        self.sessions: dict[Hashable, Session | None] = {}

    def run(
        self, node: ir.Node, arrays: Sequence[Array | None], outputs: Sequence[Fact]
    ) -> list[Array] | None:
        """Return the results that the node does not omit, or None if it fails."""
        result = None if node.domain else const_eval.compute(node, arrays)
        if result is not None:
            return [result]
        given = {f"in{k}": array for k, array in enumerate(arrays) if array is not None}
        if node.op_type in ("Div", "Mod") and const_eval.traps(given["in0"], given["in1"]):
            return None
        signature = tuple((name, array.dtype) for name, array in given.items())
        named = tuple(bool(value.name) for value in node.outputs)
        key = (node.domain, node.op_type, attributes_key(node), signature, named)
        try:
            if key not in self.sessions:
                self.sessions[key] = None
                self.sessions[key] = Session(self._model(node, given, outputs), ONE_THREAD)
            session = self.sessions[key]
            feeds = {name: np.asarray(array, order="C") for name, array in given.items()}
            return None if session is None else list(session.run(feeds).values())
        except EngineError:
            return None

    def _model(
        self, node: ir.Node, given: dict[str, Array], outputs: Sequence[Fact]
    ) -> onnx.ModelProto:
        proto = anonymous(node)
        proto.domain, opsets = node.domain, {node.domain: 1, "": self._opset}
        info = onnx.helper.make_tensor_value_info
        inputs = [info(name, ir.DataType.from_numpy(a.dtype), None) for name, a in given.items()]
        names = [name for name in proto.output if name]
        results = [info(name, f.dtype or 0, None) for name, f in zip(names, outputs, strict=True)]
        return onnx.helper.make_model(
            onnx.helper.make_graph([proto], "fold", inputs, results),
            opset_imports=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()],
            ir_version=10,
        )
