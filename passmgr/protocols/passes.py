"""The contract between a pass and the manager."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar, overload

import onnx_ir as ir

from passmgr.options import Options
from passmgr.protocols.engines import Engine
from passmgr.protocols.support import Support
from passmgr.protocols.target import Target

T = TypeVar("T")

GraphAnalysis: TypeAlias = Callable[[ir.Graph], T]
ModelAnalysis: TypeAlias = Callable[[ir.Model, "Context"], T]
Analysis: TypeAlias = GraphAnalysis[T] | ModelAnalysis[T]
"""A function of a graph, or of the model and the context, whose result the manager caches."""


class Context(Protocol):
    """What a running pass may ask of the manager."""

    @property
    def options(self) -> Options:
        """The user's options."""

    @property
    def engines(self) -> Sequence[Engine]:
        """The engine objects behind `targets`."""

    @property
    def targets(self) -> Sequence[Target]:
        """What the model is compiled for, by priority. Empty where there is nothing."""

    @property
    def support(self) -> Support:
        """Answers whether a target takes some nodes."""

    @property
    def executor(self) -> Executor | None:
        """Where the caller wants compile jobs to run, if not in this process."""

    @property
    def unit(self) -> Any:
        """What the pipeline works on: what it was given, or the last argument of `replace`."""

    def replace(self, unit: object) -> None:
        """Go on with another unit: the next version of an immutable one, or one of a lower IR."""

    @overload
    def get(self, analysis: GraphAnalysis[T], graph: ir.Graph) -> T: ...
    @overload
    def get(self, analysis: ModelAnalysis[T]) -> T: ...
    def get(self, analysis: Callable[..., T], graph: ir.Graph | None = None) -> T:
        """Return ``analysis(graph)``, or without a graph ``analysis(model, ctx)``, cached.

        The second form may read the options and `get` other analyses. A result outlives a pass
        that changes the model only if the pass preserves that analysis and all that it was
        computed from. It does not follow the running pass's own edits.

        Raises:
            PipelineError: The analysis asks for itself, directly or through others.
        """

    def remark(self, node: Any, message: str) -> None:
        """Note, for the user, what was done to a node, or why nothing was."""

    def step(self, what: str) -> bool:
        """Ask before each single rewrite. False, once bisecting says stop, means skip it."""

    def count(self, statistic: str, amount: int = 1) -> None:
        """Add to one of this pass's statistics."""

    def progress(self, done: int, total: int) -> None:
        """Say how far a long pass has come."""

    def publish(self, product: object) -> None:
        """Hand a result, such as a plan, to later passes. A change to the model withdraws it."""

    def at_end(self, clean_up: Callable[[BaseException | None], object]) -> None:
        """Have `clean_up` called once the pipeline has ended, with its error if it failed."""

    def product(self, kind: type[T]) -> T:
        """Return the published result of that class.

        Raises:
            PipelineError: None was published, or a later pass changed the model.
        """


@dataclass(frozen=True)
class Pass(ABC):
    """One transformation. Its dataclass fields are its options: ``fuse{max-size=8}``."""

    name: ClassVar[str]
    preserves: ClassVar[tuple[Analysis[Any], ...]] = ()
    """The analyses that stay true although the pass changed the model."""
    phase = "simplify"
    """Where the pass goes in the default pipeline, once it is enabled."""
    stage: ClassVar[str] = phase
    """The first release's name for `phase`. A pass may set either."""
    before: ClassVar[tuple[str, ...]] = ()
    """The passes that must follow it there, if they run."""
    after: ClassVar[tuple[str, ...]] = ()
    """The passes that must precede it there, if they run."""
    level: ClassVar[int] = 1
    """The lowest optimisation level at which the default pipeline runs it."""
    required: ClassVar[bool] = False
    """Whether the pass cannot be switched off."""
    annotates = False
    """Whether it changes no node, but only types, notes and names of values. Products then stay."""
    works_on: ClassVar[type | tuple[type, ...]] = ir.Model
    """The class of what `run` takes. Any other than an ONNX model needs an `IrAdapter`."""
    _keeps_products = False
    """For a built-in pass that joined the default pipeline after plugins could publish there."""

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        own = vars(cls)
        if "phase" in own and "stage" not in own and "phase" not in cls.__annotations__:
            cls.stage = cls.phase

    @abstractmethod
    def run(self, model: Any, ctx: Context) -> bool:
        """Edit the model in place, keeping its nodes sorted, and return whether it changed.

        Tensors are shared with copies of the model: replace one, and never write into it.
        """
