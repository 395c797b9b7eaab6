"""The pass manager, as users see it."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx_ir as ir

from passmgr.options import Options
from passmgr.pipeline.catalog import Catalog
from passmgr.pipeline.context import Remark, RunContext
from passmgr.pipeline.irs import adapter_of
from passmgr.pipeline.runner import Runner
from passmgr.pipeline.steps import Pipeline, as_steps, passes_of
from passmgr.pipeline.text import format_steps, parse_steps
from passmgr.protocols.engines import Engine
from passmgr.protocols.instruments import Instrument, PipelineRun
from passmgr.protocols.passes import Pass
from passmgr.protocols.target import Target

T = TypeVar("T")


@dataclass(frozen=True)
class RunResult:
    """What a pipeline did. `model` is the object that it was given."""

    model: ir.Model
    changed: bool
    remarks: Sequence[Remark]
    _context: RunContext = field(repr=False)

    @property
    def unit(self) -> Any:
        """What the pipeline ended with: `model`, unless a pass called ``ctx.replace``."""
        return self._context.unit

    @property
    def rewritten(self) -> bool:
        """Whether some pass did more to the model than annotate it."""
        return self._context.rewritten

    def product(self, kind: type[T]) -> T:
        """Return what a pass published, as `Context.product` does."""
        return self._context.product(kind)


class PassManager(Pipeline, ir.passes.InPlacePass):
    """A pipeline. It keeps no state between runs, and is an onnx-ir pass too.

    Args:
        passes: Passes, onnx-ir passes, onnxscript rules, `Repeat` and `Try` groups, and other
            managers.
    """

    def __init__(self, passes: Iterable[Any] = ()) -> None:
        self.steps = as_steps(passes)

    @classmethod
    def parse(cls, text: str, *, passes: Iterable[Any] = ()) -> "PassManager":
        """Read a pipeline such as ``a,b{key=value},repeat(c,d),try(e)``.

        Args:
            text: The pipeline.
            passes: Passes, or classes of them, that it may name although they are not installed.

        Raises:
            PipelineError: The text is wrong. The message points at the column.
            PluginError: It names a broken plugin.
        """
        return cls(parse_steps(text, Catalog(passes)))

    @property
    def passes(self) -> list[Pass]:
        """The passes in order, those inside groups too."""
        return list(passes_of(self.steps))

    def run(
        self,
        model: Any,
        *,
        options: Options | Mapping[str, Any] | None = None,
        engines: Sequence[Engine | Target] = (),
        instruments: Iterable[Instrument] = (),
        executor: Executor | None = None,
    ) -> RunResult:
        """Edit the model in place. Its nodes are first sorted and given unique names if need be.

        It is an `onnx_ir.Model`, or a unit of another IR that has an `IrAdapter`.

        Raises:
            PassError: A pass crashed, or a check refused its result. The model is as it was left.
            PipelineError: A ``repeat`` did not settle.
        """
        adapter_of(model)
        given, watching = tuple(engines), tuple(instruments)
        objects = tuple(each.engine if isinstance(each, Target) else each for each in given)
        pipeline = PipelineRun(self.steps, model, Options.of(options), objects)
        context = RunContext(pipeline, watching, given, executor)
        changed = Runner(pipeline, watching, context).run()
        return RunResult(model, changed, context.remarks, context)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        """Run as an onnx-ir pass, with the default options and no engines."""
        return ir.passes.PassResult(model, self.run(model).changed)

    def __str__(self) -> str:
        return format_steps(self.steps)

    def __repr__(self) -> str:
        return f"PassManager.parse({str(self)!r})"
