"""The default tile pipeline, and running it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from passmgr.errors import PassmgrError, PipelineError
from passmgr.ir.reading import ModelSource, read_model
from passmgr.ir.reference.check import Reference
from passmgr.options import Options
from passmgr.pipeline import CheckError, Instrument, PassManager, PassRun
from passmgr.pipeline.context import Remark
from passmgr.pipeline.failures import describe_pass
from passmgr.pipeline.steps import Step, regrouped
from passmgr.protocols.passes import Pass
from passmgr.tile import passes
from passmgr.tile.interpreter import interpret
from passmgr.tile.program import Program
from passmgr.tile.verifier import verify

PASSES: tuple[type[Pass], ...] = (
    passes.TileShapes,
    passes.TileExpand,
    passes.TileMemories,
    passes.TileLayouts,
    passes.TilePartition,
    passes.TileFuse,
    passes.TileReuse,
    passes.TileFunctions,
    passes.TilePlan,
    passes.TileVerify,
)


@dataclass(frozen=True)
class Lowered:
    """A program, and what the passes said about the nodes."""

    program: Program
    remarks: Sequence[Remark]


def default_pipeline() -> PassManager:
    """Return the passes that `lower` runs."""
    return PassManager(kind() for kind in PASSES)


def lower(
    model: ModelSource,
    soc: str | None = None,
    *,
    bounds: Mapping[str, int] | None = None,
    cube: Sequence[int] = (),
    vector: Sequence[int] = (),
    tiles: Mapping[str, Sequence[int]] | None = None,
    max_ops: int | None = None,
    pipeline: str | PassManager | None = None,
    options: Options | Mapping[str, Any] | None = None,
    instruments: Iterable[Instrument] = (),
) -> Lowered:
    """Lower a model, or one partition, as it is. `passmgr.optimize` makes more of it tileable.

    Args:
        model: A path, a ModelProto or an ir.Model. It is never modified.
        soc: The chip. By default the option ``soc_version``.
        bounds: The largest size of each symbolic dimension: by default 128, and 1 for a batch.
        cube: M, K and N for the tiles of every matmul.
        vector: The last sizes of every other tile. The sizes before those are 1.
        tiles: Either of those, for single nodes by name.
        max_ops: The cap on the operations of a kernel.
        pipeline: Runs in place of `default_pipeline`. The arguments above override its options.

    Raises:
        TileError: A tile does not fit, or a pass left a program that is not valid.
    """
    if isinstance(pipeline, str):
        pipeline = PassManager.parse(pipeline, passes=PASSES)
    steps = _configured(
        (pipeline or default_pipeline()).steps,
        passes.TileShapes,
        soc=soc,
        bounds=tuple(f"{name}={size}" for name, size in (bounds or {}).items()),
        cube=_sizes(cube, "`cube`"),
        vector=_sizes(vector, "`vector`"),
        nodes=tuple(f"{name}={'x'.join(map(str, tile))}" for name, tile in (tiles or {}).items()),
    )
    manager = PassManager(_configured(steps, passes.TilePartition, max_ops=max_ops))
    if max_ops is not None and not any(isinstance(p, passes.TilePartition) for p in manager.passes):
        raise PipelineError("A cap on kernels needs tile-partition in the pipeline.")
    result = manager.run(read_model(model), options=options, instruments=instruments)
    return Lowered(passes.program_of(result.unit), result.remarks)


def _sizes(given: Sequence[int], label: str) -> tuple[int, ...]:
    text = given if isinstance(given, str) else "x".join(map(str, given))
    return passes.parse_sizes(text, label) if text else ()


def _configured(steps: Iterable[Step], kind: type[Pass], **given: Any) -> list[Step]:
    fields = {name: value for name, value in given.items() if value not in (None, ())}
    return [
        regrouped(step, _configured(step.steps, kind, **fields))
        if not isinstance(step, Pass)
        else replace(step, **fields)
        if isinstance(step, kind)
        else step
        for step in steps
    ]


class CheckTiles(Instrument):
    """Verifies the program after each pass that changes it, and names the pass that breaks it.

    Args:
        inputs: Also interpret it on these, and compare with the model in ONNX Runtime.
    """

    def __init__(self, inputs: Mapping[str, Any] | None = None, *, seed: int = 0) -> None:
        self._inputs, self._seed = inputs, seed
        self._reference: Reference | None = None

    def after_pass(self, run: PassRun) -> None:
        program = run.unit
        if not run.changed or not isinstance(program, Program):
            self._reference = None if run.changed else self._reference
            return
        if self._inputs is not None and self._reference is None:
            if isinstance(run.model, Program):
                raise PipelineError(
                    "CheckTiles compares with the model: lower that, or drop inputs."
                )
            self._reference = Reference(run.model, self._inputs, self._seed)
        try:
            if self._inputs is None or self._reference is None:
                verify(program)
                return
            check = self._reference.judge(interpret(program, self._inputs, seed=self._seed).outputs)
            fault = "" if check.passed else f"{check.message}."
        except PassmgrError as error:
            fault = str(error)
        if fault:
            message = f"{describe_pass(run.pass_)} is the first to leave a wrong program: {fault}"
            raise CheckError(message, run.name, run.number)
