"""Rewriting weights that are on disk: as views where possible, and otherwise within a budget."""

from collections.abc import Iterable

import onnx_ir as ir

from passmgr.ir.analysis.attributes import attribute
from passmgr.ir.analysis.facts import Fact, is_concrete
from passmgr.ir.evaluation import VIEWS
from passmgr.ir.io.streaming import DiskTensor, source_file
from passmgr.ir.retyping import FLOATS

MOST_READ_BYTES = 2**25
"""Of weights on disk, for one rewrite, which may need several times as much while it works."""
MOST_HELD_BYTES = 2**27
"""Of results computed from weights on disk, for all rewrites of one model."""
STAYS_ON_DISK = "its weights stay on disk, and the result would take too much memory"
"""The remark for a node that is left alone since its weight is too large to load."""

_HELD = "passmgr.held_from_disk"


def as_view(node: ir.Node, data: ir.TensorProtocol | None, result: Fact) -> DiskTensor | None:
    """Return the node's result as another way to read its first input's file, if there is one."""
    if not isinstance(data, DiskTensor) or not is_concrete(result.shape):
        return None
    if node.op_type == "Transpose":
        axes = attribute(node, "perm")
        is_valid = axes is None or sorted(axes) == list(range(len(data.shape)))
        return data.transposed(axes) if is_valid else None
    if node.op_type == "Cast" and data.dtype in FLOATS and result.dtype in FLOATS:
        return data.cast(ir.DataType.FLOAT, result.dtype)
    if node.op_type in VIEWS and result.size == data.size:
        return data.reshaped(result.shape)
    return None


def may_load(model: ir.Model, tensors: Iterable[ir.TensorProtocol | None], result: int) -> bool:
    """Tell whether `result` bytes may be computed from these tensors, and count them if so."""
    read = sum(tensor.nbytes for tensor in tensors if tensor is not None and source_file(tensor))
    if not read:
        return True
    held = model.graph.meta.get(_HELD, 0) + result
    if read > MOST_READ_BYTES or held > MOST_HELD_BYTES:
        return False
    model.graph.meta[_HELD] = held
    return True
