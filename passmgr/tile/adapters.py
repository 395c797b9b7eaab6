"""What lets the pass manager copy, print and verify a tile program, and the plan before it."""

from collections.abc import Iterator

from passmgr.pipeline import IrAdapter
from passmgr.tile.errors import TileError
from passmgr.tile.program import Program
from passmgr.tile.tiling import Tiling
from passmgr.tile.verifier import verify


class Tiles(IrAdapter[Program | Tiling]):
    """Both are immutable."""

    def copy(self, unit: Program | Tiling) -> Program | Tiling:
        return unit

    def lines(self, unit: Program | Tiling) -> Iterator[str]:
        return unit.lines()

    def fault(self, unit: Program | Tiling) -> str | None:
        try:
            if isinstance(unit, Program):
                verify(unit)
        except TileError as error:
            return str(error).rstrip(".")
        return None

    def fingerprint(self, unit: Program | Tiling) -> object:
        return unit
