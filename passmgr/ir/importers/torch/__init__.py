"""PyTorch's models. Recognising one does not import torch."""

import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx_ir as ir

from passmgr.errors import ModelError

_OLD_CHECKPOINT = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # torch.save's magic number


class PyTorch:
    """PyTorch's exported programs, modules with example inputs, and .pt2 files."""

    runs_code = True

    def takes(self, source: object) -> bool:
        if isinstance(source, Path):
            return source.is_file() and _is_program_file(source)
        if (torch := sys.modules.get("torch")) is None:
            return False
        first = source[0] if isinstance(source, tuple | list) and source else source
        kinds = (torch.nn.Module, torch.export.ExportedProgram, torch.onnx.ONNXProgram)
        return isinstance(first, kinds)

    def read(self, source: Any) -> ir.Model:
        if lack := lack_of_torch():
            raise ModelError(f"reading it {lack}")
        from passmgr.ir.importers.torch.exporting import to_onnx

        return to_onnx(source)


def lack_of_torch() -> str:
    """Return the end of a sentence if torch is missing, or is too old for its exporter to serve."""
    needs, way_out = "needs torch 2.13 or later", "Install it: pip install 'torch>=2.13'"
    if find_spec("torch") is None:
        return f"{needs}. {way_out}"
    import torch

    is_old = torch.__version__ < "2.13.0.dev0"  # which torch compares as versions
    return f"{needs}, and this is {torch.__version__}. {way_out}" if is_old else ""


def _is_program_file(path: Path) -> bool:
    """Tell whether torch.export.save wrote it, and refuse torch's other files, unloaded."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        with path.open("rb") as file:
            members = {"data.pkl"} if _OLD_CHECKPOINT in file.read(32) else set()
        if not members and path.suffix.lower() == ".pt2":
            raise ModelError("this .pt2 file is truncated or corrupt. Copy it again.") from None
    if members & {"archive_format", "serialized_exported_program.json"}:
        return True
    if "data.pkl" in members:
        what = "TorchScript file" if "constants.pkl" in members else "checkpoint"
        raise ModelError(
            f"this is a PyTorch {what}, which passmgr does not load. Build the module in Python "
            "and give it to passmgr.compile, or save it with torch.export.save."
        )
    return False
