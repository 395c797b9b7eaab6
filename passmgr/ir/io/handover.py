"""A partition as the plain ONNX that a vendor's compiler reads."""

import itertools
from pathlib import Path

import onnx
import onnx_ir as ir

from passmgr.ir.io.streaming import write_raw
from passmgr.ir.io.tensors import Location, held_tensors, holds_weight
from passmgr.ir.writing import to_proto

MOST_EMBEDDED_BYTES = 2**30
"""Well below protobuf's 2 GB. Every compiler reads embedded weights, so those come first."""


def with_dense_weights(part: ir.Model, path: Path) -> onnx.ModelProto:
    """Serialise a partition that will be saved at `path`, with many weights in files beside it."""
    weights = (tensor for _, tensor in held_tensors(part.graph) if holds_weight(tensor))
    if sum(tensor.nbytes for tensor in weights) <= MOST_EMBEDDED_BYTES:
        return to_proto(part, keep_sparse=False)
    numbers = itertools.count()

    def locate(tensor: ir.TensorProtocol) -> Location | None:
        if not holds_weight(tensor):
            return None
        # A file for each, since older releases of ATC count an offset in pages and not in bytes.
        data = path.with_suffix(f".{next(numbers)}.data")
        with data.open("wb") as file:
            write_raw(tensor, file)
        return Location(data.name)

    return to_proto(part, locate, keep_sparse=False)
