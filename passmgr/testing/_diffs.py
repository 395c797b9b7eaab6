"""Showing how two states of a model differ, however little."""

import copy
import difflib
import hashlib

import onnx

from passmgr.ir.protos import tensors_of
from passmgr.testing._samples import as_text

_MOST_LINES, _LONGEST_LINE, _LARGEST_SHOWN_BYTES = 40, 200, 256


def model_difference(old: onnx.ModelProto, new: onnx.ModelProto) -> str:
    """Return a diff of their ONNX text or, where that does not show it, of all their fields."""
    pair = [_abridged(model) for model in (old, new)]
    for text_of, context in ((as_text, 0), (str, 3)):
        first, second = (text_of(model).splitlines() for model in pair)
        diff = difflib.unified_diff(first, second, n=context, lineterm="")
        if lines := [line[:_LONGEST_LINE] for line in list(diff)[2:] if line[:2] != "@@"]:
            more = [f"and {len(lines) - _MOST_LINES:,} more lines"] * (len(lines) > _MOST_LINES)
            return "\n  ".join(["The difference:", *lines[:_MOST_LINES], *more])
    return ""


def _abridged(model: onnx.ModelProto) -> onnx.ModelProto:
    """Put a digest in place of the numbers of each large tensor."""
    model = copy.deepcopy(model)
    for _, tensor in tensors_of(model.graph):
        if tensor.ByteSize() > _LARGEST_SHOWN_BYTES:
            digest = hashlib.sha256(tensor.SerializeToString()).hexdigest()[:12]
            kept = {"name": tensor.name, "dims": tensor.dims, "data_type": tensor.data_type}
            tensor.CopyFrom(onnx.TensorProto(**kept, data_location="EXTERNAL"))  # type: ignore[arg-type]
            tensor.external_data.add(key="sha256", value=digest)
    return model
