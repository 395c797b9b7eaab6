"""A partitioned model as ordinary ONNX, one local function per partition, and back.

Each call carries its ``engine``, and the ``positions`` that its nodes had in their graph, which
is what makes `dissolve` exact. The version of the opset `DOMAIN` is that of this format.
"""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike

from passmgr._core import OnnxFile
from passmgr.errors import ModelError, PassmgrWarning
from passmgr.ir.protos import opsets

DOMAIN = "passmgr.partitions"
VERSION = 1
IN_PLACE = 2**32 - 1
"""The kind of a partition that gets no function: its nodes stay, and note their positions."""

_SOURCE_IR_VERSION = "passmgr.source_ir_version"
_FUNCTIONS_WITH_TYPES_IR_VERSION = 10
_CHECKER_FUNCTION_LIMIT = 10_000


def outline(
    file: OnnxFile,
    nodes: ArrayLike,
    ends: ArrayLike,
    kinds: ArrayLike,
    attributes: Sequence[Mapping[str, str | int]],
) -> None:
    """Move each partition's nodes into a function. Those of one graph come in a valid run order.

    Args:
        nodes: One partition after another, numbered in the order of `structure.all_nodes`.
        ends: Where each partition ends in `nodes`.
        kinds: For each partition, the number of its call's `attributes`, or `IN_PLACE`.
    """
    header = onnx.ModelProto.FromString(file.header())
    header.opset_import.add(domain=DOMAIN, version=VERSION)
    if header.ir_version < _FUNCTIONS_WITH_TYPES_IR_VERSION:
        header.metadata_props.add(key=_SOURCE_IR_VERSION, value=str(header.ir_version))
        header.ir_version = _FUNCTIONS_WITH_TYPES_IR_VERSION
    file.set_header(header.SerializeToString())

    def shared(own: Mapping[str, str | int]) -> tuple[bytes, bytes]:
        function = onnx.FunctionProto(
            domain=DOMAIN, attribute=[*own, "positions"], opset_import=header.opset_import
        )
        call = onnx.NodeProto(domain=DOMAIN)
        call.attribute.extend(onnx.helper.make_attribute(*item) for item in own.items())
        return function.SerializeToString(), call.SerializeToString()

    nodes, ends, kinds = (np.asarray(each, np.uint32) for each in (nodes, ends, kinds))
    file.outline(nodes, ends, kinds, list(map(shared, attributes)))
    if len(ends) > _CHECKER_FUNCTION_LIMIT:
        warnings.warn(
            f"The model has {len(ends):,} partitions, and the ONNX checker takes at most "
            f"{_CHECKER_FUNCTION_LIMIT:,} functions. `passmgr merge` reads the file all the same.",
            PassmgrWarning,
            stacklevel=2,
        )


def dissolve(file: OnnxFile, header: onnx.ModelProto) -> bool:
    """Undo `outline` in a file and its header, and return whether the model was partitioned.

    A call that another tool has rewired is left for the general inliner.
    """
    version = opsets(header.opset_import).get(DOMAIN)
    if version is None:
        return False
    if version > VERSION:
        raise ModelError(
            f"it is partitioned in format {version}, and this passmgr reads up to {VERSION}. "
            "Upgrade passmgr."
        )
    file.dissolve(DOMAIN)
    forget_domain(header)
    for position, entry in enumerate(header.metadata_props):
        if entry.key == _SOURCE_IR_VERSION and entry.value in map(str, range(3, header.ir_version)):
            header.ir_version = int(entry.value)
            del header.metadata_props[position]
            break
    return True


def forget_domain(owner: onnx.ModelProto | onnx.FunctionProto) -> None:
    """Drop the import of `DOMAIN`."""
    imports = [entry for entry in owner.opset_import if entry.domain != DOMAIN]
    del owner.opset_import[:]
    owner.opset_import.extend(imports)
