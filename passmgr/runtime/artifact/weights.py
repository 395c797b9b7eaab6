"""One copy of each weight for all partitions, in a file named by the hash of its content."""

import weakref
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.files import beside
from passmgr.ir.io.sparse import stored_form
from passmgr.ir.io.streaming import digest, known_digest, write_raw
from passmgr.ir.io.tensors import Location, held_tensors, holds_weight
from passmgr.ir.writing import to_proto
from passmgr.threads import WORTH_A_THREAD, spread

PARTITIONS = "partitions"
WEIGHTS = "weights"
FAMILIES: weakref.WeakValueDictionary[Path, object] = weakref.WeakValueDictionary()
"""For each folder of weights of an open model with gears, an object that its builds share."""


def weights_folder(out: Path) -> Path:
    """Return the folder of weights for an engine's `out`: the compiled model's, or its own."""
    return above.with_name(WEIGHTS) if (above := out.parent).name == PARTITIONS else out / WEIGHTS


def store_weights(model: ir.Model, folder: Path, prefix: str = "") -> onnx.ModelProto:
    """Serialise the model with its weights as external data in `folder`, adding those it lacks.

    Args:
        prefix: What goes before a file's name in the references.
    """
    if not folder.is_dir():
        folder.mkdir(exist_ok=True)
    large = [tensor for _, tensor in held_tensors(model.graph) if _is_worth_a_thread(tensor)]
    names = dict(zip(map(id, large), spread(lambda t: store_weight(t, folder), large), strict=True))

    def locate(tensor: ir.TensorProtocol) -> Location | None:
        if not holds_weight(tensor):
            return None
        return Location(prefix + (names.get(id(tensor)) or store_weight(tensor, folder)))

    return to_proto(model, locate)


def _is_worth_a_thread(tensor: ir.TensorProtocol) -> bool:
    """One that is not laid out as it is written takes a large buffer, so those go one by one."""
    raw = getattr(tensor, "raw", None)
    is_laid_out = isinstance(raw, np.ndarray) and raw.flags.c_contiguous
    return is_laid_out and tensor.nbytes > WORTH_A_THREAD and holds_weight(tensor)


def store_weight(tensor: ir.TensorProtocol, folder: Path) -> str:
    """Add the tensor's file to the folder unless it is there, and return its name.

    It is read once, and appears whole or not at all, so several compiles may store it at once.
    """
    if (name := known_digest(tensor)) and (folder / name).exists():
        return name
    aside = beside(folder / "weight")
    try:
        with aside.open("wb") as file:
            if name is None:
                name = digest(tensor, file)
            else:
                write_raw(tensor, file)
        if not (folder / name).exists():
            aside.replace(folder / name)
    finally:
        aside.unlink(missing_ok=True)
    return name


def is_stored(model: ir.Model, folder: Path) -> bool:
    """Tell whether `store_weights` would add nothing to the folder."""
    tensors = (tensor for _, tensor in held_tensors(model.graph) if stored_form(tensor) is None)
    return all((folder / digest(t)).exists() for t in tensors if holds_weight(t))


def holding(weights: Mapping[str, ir.TensorProtocol]) -> ir.Model:
    """Return a model of nothing but these initializers."""
    values = [ir.val(name, t.dtype, t.shape.numpy(), const_value=t) for name, t in weights.items()]
    return ir.Model(ir.Graph([], [], nodes=[], initializers=values), ir_version=4)
