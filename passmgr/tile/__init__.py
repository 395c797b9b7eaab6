"""The tile level: PyPTO's attributes, and lowering a model to tiles that fit a chip's buffers.

It generates no device code. See docs/reference/tile.md.
"""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names
from passmgr.tile.attributes import Assemble, Call, Convert, Copy, Immediate, View
from passmgr.tile.errors import TileError, TileFormatError
from passmgr.tile.memories import Memory
from passmgr.tile.pypto import attribute_from_json, scalar_from_json
from passmgr.tile.scalars import Scalar, scalar

if TYPE_CHECKING:
    from passmgr.tile.calling import attributes_of, call_of, copies_of
    from passmgr.tile.interpreter import interpret
    from passmgr.tile.layouts import from_fractal_nz, from_nc1hwc0, to_fractal_nz, to_nc1hwc0
    from passmgr.tile.lowering import CheckTiles, default_pipeline, lower
    from passmgr.tile.passes import TilePass, program_of
    from passmgr.tile.program import Op, Phase, Program, Stage, Tile
    from passmgr.tile.storing import load_program, save_program
    from passmgr.tile.usage import bytes_moved, peak_use
    from passmgr.tile.verifier import verify

# Imported on first use, so that the attributes cost neither numpy nor ONNX.
__getattr__ = lazy_names(__name__, __file__)

__all__ = [
    "Assemble",
    "Call",
    "CheckTiles",
    "Convert",
    "Copy",
    "Immediate",
    "Memory",
    "Op",
    "Phase",
    "Program",
    "Scalar",
    "Stage",
    "Tile",
    "TileError",
    "TileFormatError",
    "TilePass",
    "View",
    "attribute_from_json",
    "attributes_of",
    "bytes_moved",
    "call_of",
    "copies_of",
    "default_pipeline",
    "from_fractal_nz",
    "from_nc1hwc0",
    "interpret",
    "load_program",
    "lower",
    "peak_use",
    "program_of",
    "save_program",
    "scalar",
    "scalar_from_json",
    "to_fractal_nz",
    "to_nc1hwc0",
    "verify",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
