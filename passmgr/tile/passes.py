"""The tile passes. The first two lower a model to a program, and the rest transform that."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import onnx_ir as ir

from passmgr.errors import PipelineError, suggest
from passmgr.ir.writing import collector_paused
from passmgr.options.ascend.chips import SHORT_NAMES, SOC_NAMES
from passmgr.pipeline import register_ir
from passmgr.protocols.passes import Context, Pass
from passmgr.tile import partitioning, placing, residency
from passmgr.tile.adapters import Tiles
from passmgr.tile.buffers import addresses_of
from passmgr.tile.errors import TileError
from passmgr.tile.expanding import expand
from passmgr.tile.program import Phase, Program
from passmgr.tile.tiling import Overrides, Tiling, plan_tiling
from passmgr.tile.verifier import verify

_REACHED_BY = ("expand", "memories", "layouts", "partition", "functions", "plan")
_LAST = "passmgr.lowered"

register_ir(Program, Tiles())
register_ir(Tiling, Tiles())


def _go_on_with(unit: Program | Tiling, model: ir.Model | Program, ctx: Context) -> None:
    ctx.replace(unit)
    if isinstance(model, ir.Model):
        model.graph.meta[_LAST] = unit  # for `program_of`, which outlives the pipeline


def _lowered(unit: object) -> object:
    return unit.graph.meta.get(_LAST) if isinstance(unit, ir.Model) else unit


def program_of(model: ir.Model | Program) -> Program:
    """Return the program that tile passes have made of the model."""
    program = _lowered(model)
    if not isinstance(program, Program):
        raise PipelineError("There is no tile program yet. Run tile-shapes,tile-expand first.")
    return program


class TilePass(Pass):
    """A pass over the tile program. It gets one between the phases `earliest` and `latest`."""

    phase = "cleanup"
    works_on = (ir.Model, Program)
    earliest: ClassVar[Phase] = Phase.EXPANDED
    latest: ClassVar[Phase] = Phase.PARTITIONED

    @abstractmethod
    def transform(self, program: Program, ctx: Context) -> Program:
        """Return a new program, or the same object if nothing changes."""

    def run(self, model: ir.Model | Program, ctx: Context) -> bool:
        program = program_of(ctx.unit)
        if not self.earliest <= program.phase <= self.latest:
            is_early = program.phase < self.earliest
            other = f"tile-{_REACHED_BY[self.earliest if is_early else self.latest + 1]}"
            where = "after" if is_early else "before"
            rule = "only once" if other == self.name else f"{where} {other}"
            raise PipelineError(f"The pass {self.name} must run {rule}.")
        with collector_paused():
            result = self.transform(program, ctx)
        if not isinstance(result, Program):
            raise PipelineError(f"The `transform` of {self.name} must return a Program.")
        _go_on_with(result, model, ctx)
        return result is not program


def parse_soc(text: str) -> str:
    """Return a chip's full name, given it in any letter case or short, as ``310P3`` or ``910B``."""
    names = {name.casefold(): name for name in SOC_NAMES}
    names |= {name.removeprefix("ascend"): full for name, full in names.items()}
    names |= SHORT_NAMES
    if (found := names.get(text.strip().casefold())) is None:
        hint = suggest(text, SOC_NAMES) or " Name one such as Ascend310P3 or Ascend910B4."
        raise TileError(f"There is no chip named {text!r}.{hint}")
    return found


def parse_sizes(text: str, label: str) -> tuple[int, ...]:
    """Read sizes such as ``64x32x128``."""
    sizes = [part.strip() for part in re.split("[xX,]", text)]
    if not all(re.fullmatch("[0-9]{1,10}", size) and int(size) for size in sizes):
        raise TileError(
            f"{label} takes whole numbers from 1 up, as in 128 or 16x128, not {text!r}."
        )
    return tuple(map(int, sizes))


def parse_named(texts: Iterable[str], label: str) -> dict[str, tuple[int, ...]]:
    """Read texts such as ``seq=128`` or ``dense=64x32x128``."""
    named: dict[str, tuple[int, ...]] = {}
    for text in texts:
        name, _, sizes = (part.strip() for part in text.rpartition("="))
        if not name:
            raise TileError(f"{label} takes NAME=SIZE, not {text!r}.")
        if named.setdefault(name, parse_sizes(sizes, label)) != parse_sizes(sizes, label):
            raise TileError(f"{label} is given twice for {name!r}. Keep one.")
    return named


def parse_bounds(texts: Iterable[str], label: str) -> dict[str, int]:
    """Read texts such as ``seq=128``."""
    named = parse_named(texts, label)
    if any(len(sizes) != 1 for sizes in named.values()):
        raise TileError(f"{label} takes one size for each name, as in seq=128.")
    return {name: sizes[0] for name, sizes in named.items()}


@dataclass(frozen=True)
class TileShapes(Pass):
    """Choose the nodes to tile, the chains that share tiles, and the shapes of those."""

    name = "tile-shapes"
    phase = "cleanup"
    required = True
    soc: str | None = None
    """By default the option ``soc_version``."""
    bounds: tuple[str, ...] = ()
    """The largest sizes of symbolic dimensions, as ``"seq=128"``."""
    cube: tuple[int, ...] = ()
    """M, K and N for every matmul."""
    vector: tuple[int, ...] = ()
    """The last sizes of every other tile."""
    nodes: tuple[str, ...] = ()
    """The tiles of single nodes, as ``"dense=64x32x128"``."""
    chain: bool = True
    """Whether neighbours share a tile shape, so that they can be fused."""

    def run(self, model: ir.Model, ctx: Context) -> bool:
        if min((*self.cube, *self.vector), default=1) < 1 or len(self.cube) not in (0, 3):
            raise TileError("A tile's sizes start at 1, and the cube's are three: MxKxN.")
        bounds = parse_bounds(self.bounds, "A bound")
        soc = ctx.options.soc if self.soc is None else parse_soc(self.soc)
        overrides = Overrides(self.cube, self.vector, parse_named(self.nodes, "A node's tile"))
        with collector_paused():
            tiling = plan_tiling(model, ctx, soc, bounds, overrides, self.chain)
        _go_on_with(tiling, model, ctx)
        return True


class TileExpand(Pass):
    """Turn each tiled node into views, computations and assembles."""

    name = "tile-expand"
    phase = "cleanup"
    required = True

    def run(self, model: ir.Model, ctx: Context) -> bool:
        tiling = _lowered(ctx.unit)
        if not isinstance(tiling, Tiling):
            raise PipelineError("The pass tile-expand must run once, after tile-shapes.")
        with collector_paused():
            program = expand(tiling)
        _go_on_with(program, model, ctx)
        ctx.count("operations", program.num_ops)
        return True


class TileMemories(TilePass):
    """Give each tile a memory, and insert the chip's legal moves between them."""

    name = "tile-memories"
    required = True
    latest = Phase.EXPANDED

    def transform(self, program: Program, ctx: Context) -> Program:
        return replace(placing.assign_memories(program), stage=Phase.PLACED)


class TileLayouts(TilePass):
    """Give the cube's tiles FRACTAL_NZ, and the tensors of convolutions NC1HWC0."""

    name = "tile-layouts"
    required = True
    earliest = latest = Phase.PLACED

    def transform(self, program: Program, ctx: Context) -> Program:
        return replace(placing.assign_layouts(program), stage=Phase.LAID_OUT)


@dataclass(frozen=True)
class TilePartition(TilePass):
    """Cut the tile graph into cube and vector kernels of at most `max_ops` operations."""

    name = "tile-partition"
    required = True
    earliest = latest = Phase.LAID_OUT
    max_ops: int = 1024
    strategy: Literal["stable", "fewest", "merge"] = "stable"

    def transform(self, program: Program, ctx: Context) -> Program:
        if self.max_ops < 1:
            raise TileError(f"A kernel's cap must be at least 1 operation, not {self.max_ops}.")
        program = partitioning.cut(program, min(self.max_ops, 1 << 40), self.strategy)
        ctx.count("kernels", len(program.kernels))
        return replace(program, stage=Phase.PARTITIONED)

    def run(self, model: ir.Model | Program, ctx: Context) -> bool:
        changed = super().run(model, ctx)
        sizes = ((k.nodes[0], len(k.function.ops)) for k in program_of(ctx.unit).kernels)
        over = {node: size for node, size in sizes if size > self.max_ops}
        nodes = {node.name: node for node in model.graph} if isinstance(model, ir.Model) else {}
        for name, size in over.items():
            reason = "they share values on chip, and cannot be cut"
            message = f"a kernel has {size:,} operations, over the cap: {reason}"
            ctx.remark(nodes.get(name, name), message)
        return changed


class TileFuse(TilePass):
    """Cancel a view of an assemble in the same kernel, so that a chain stays on chip."""

    name = "tile-fuse"
    earliest = Phase.LAID_OUT

    def transform(self, program: Program, ctx: Context) -> Program:
        return residency.fuse(program, ctx)


class TileReuse(TilePass):
    """Cancel a repeated load in a kernel, where there is room to keep the first."""

    name = "tile-reuse"
    earliest = Phase.LAID_OUT

    def transform(self, program: Program, ctx: Context) -> Program:
        return residency.reuse(program, ctx)


class TileFunctions(TilePass):
    """Make alike kernels one named function, called with parameters."""

    name = "tile-functions"
    required = True
    earliest = Phase.PARTITIONED

    def transform(self, program: Program, ctx: Context) -> Program:
        program = partitioning.name_functions(program, ctx.step)
        ctx.count("functions", len(program.functions))
        return replace(program, stage=Phase.NAMED)


class TilePlan(TilePass):
    """Give each on-chip buffer an address."""

    name = "tile-plan"
    required = True
    earliest = latest = Phase.NAMED

    def transform(self, program: Program, ctx: Context) -> Program:
        nodes = {kernel.function: kernel.nodes[0] for kernel in program.kernels}
        planned = {}
        for function, node in nodes.items():
            twin = replace(function, addresses=addresses_of(function.ops, program.core, node))
            planned[function] = twin, tuple(range(len(function.transfers)))
        return replace(program.with_functions(planned), stage=Phase.PLANNED)


class TileVerify(TilePass):
    """Check bounds, capacities, legal moves, and that each tensor is covered exactly once."""

    name = "tile-verify"
    required = True
    latest = Phase.PLANNED

    def transform(self, program: Program, ctx: Context) -> Program:
        verify(program)
        return program
