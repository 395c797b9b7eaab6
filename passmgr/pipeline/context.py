"""The `Context` that passes get: the state that one run of a pipeline keeps between them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import onnx_ir as ir

from passmgr.errors import PipelineError
from passmgr.ir.provenance import origins
from passmgr.pipeline.irs import adapter_of
from passmgr.protocols.engines import Engine
from passmgr.protocols.instruments import Instrument, PassRun, PipelineRun
from passmgr.protocols.passes import Analysis
from passmgr.protocols.support import Support
from passmgr.protocols.target import Target, resolve

T = TypeVar("T")


@dataclass(frozen=True)
class Remark:
    """What a pass said about a node. `origins` names the nodes of the model as it was read."""

    pass_name: str
    node: str
    message: str
    origins: tuple[str, ...]


_Request: TypeAlias = tuple[Analysis[Any], ir.Graph | None]


class _Cached(NamedTuple):
    result: Any
    sources: set[Analysis[Any]]
    """The analysis itself and all that it was computed from."""


def analysis_name(analysis: Analysis[Any]) -> str:
    """Return what messages and timing tables call an analysis."""
    return getattr(analysis, "__name__", type(analysis).__name__)


def hooks(instruments: Iterable[Instrument], name: str) -> list[Callable[..., Any]]:
    """Return the hooks of that name which do something, so that the others cost nothing."""
    idle = getattr(Instrument, name)
    found = (getattr(instrument, name, None) for instrument in instruments)
    return [hook for hook in found if hook and getattr(hook, "__func__", None) is not idle]


class RunContext:
    """The analysis cache, the products and the remarks of one run."""

    current: PassRun

    def __init__(
        self,
        pipeline: PipelineRun,
        instruments: Sequence[Instrument] = (),
        targets: Sequence[Engine | Target] | None = None,
        executor: Executor | None = None,
    ) -> None:
        self.options = pipeline.options
        self.support = Support()
        self.executor = executor
        self.clean_ups: list[Callable[[BaseException | None], object]] = []
        self.rewritten = False
        self._engines = pipeline.engines
        self._given = pipeline.engines if targets is None else targets
        self.remarks: list[Remark] = []
        self.unit: Any = pipeline.model
        self.subject: Any = pipeline.model
        """What the running pass was given."""
        self._analyses: dict[_Request, _Cached] = {}
        self._computing: dict[_Request, set[Analysis[Any]]] = {}
        """The analyses under way, outermost first, each with its sources so far."""
        self._products: list[tuple[object, PassRun]] = []
        self._withdrawn: list[tuple[type, str, str]] = []
        self._should_step = hooks(instruments, "should_step")
        self._progress = hooks(instruments, "progress")
        self._before_analysis = hooks(instruments, "before_analysis")
        self._after_analysis = hooks(instruments, "after_analysis")

    @property
    def engines(self) -> Sequence[Engine]:
        self.support.bypassed = True
        return self._engines

    @functools.cached_property
    def targets(self) -> Sequence[Target]:
        return resolve(self._given)

    def get(self, analysis: Callable[..., T], graph: ir.Graph | None = None) -> T:
        request = (analysis, graph)
        if request not in self._analyses:
            self._analyses[request] = self._compute(analysis, graph)
        result, sources = self._analyses[request]
        for dependent in self._computing.values():
            dependent |= sources
        return cast("T", result)

    def _compute(self, analysis: Callable[..., Any], graph: ir.Graph | None) -> _Cached:
        request = (analysis, graph)
        if request in self._computing:
            chain = [*self._computing, request]
            cycle = " -> ".join(analysis_name(asked) for asked, _ in chain[chain.index(request) :])
            raise PipelineError(
                f"Analyses ask for each other in a cycle: {cycle}. "
                "Move what they share into an analysis of its own."
            )
        for hook in self._before_analysis:
            hook(self.current, analysis)
        sources = self._computing[request] = {analysis}
        try:
            result = analysis(self.subject, self) if graph is None else analysis(graph)
            return _Cached(result, sources)
        finally:
            del self._computing[request]
            for hook in self._after_analysis:
                hook(self.current, analysis)

    def remark(self, node: Any, message: str) -> None:
        name = str(getattr(node, "name", node) or "")
        sources = tuple(origins(node)) if isinstance(node, ir.Node) else (name,)
        self.remarks.append(Remark(self.current.name, name, message, sources))

    def replace(self, unit: object) -> None:
        adapter_of(unit)
        self.unit = self.current.unit = unit

    def step(self, what: str) -> bool:
        allowed = True
        for hook in self._should_step:
            allowed &= bool(hook(self.current, what))
        return allowed

    def count(self, statistic: str, amount: int = 1) -> None:
        statistics = self.current.statistics
        statistics[statistic] = statistics.get(statistic, 0) + int(amount)

    def progress(self, done: int, total: int) -> None:
        for hook in self._progress:
            hook(self.current, done, total)

    def at_end(self, clean_up: Callable[[BaseException | None], object]) -> None:
        self.clean_ups.append(clean_up)

    def publish(self, product: object) -> None:
        self._products.append((product, self.current))

    def product(self, kind: type[T]) -> T:
        for product, _ in reversed(self._products):
            if isinstance(product, kind):
                return product
        for withdrawn, publisher, cause in reversed(self._withdrawn):
            if issubclass(withdrawn, kind):
                raise PipelineError(
                    f"The {kind.__name__} from the pass {publisher!r} is out of date, since "
                    f"{cause} changed the model afterwards. Move that before {publisher!r}."
                )
        raise PipelineError(
            f"No pass has published a {kind.__name__}. "
            "Put the pass that makes one earlier in the pipeline."
        )

    def invalidate(self, by: PassRun | None) -> None:
        """Forget what a change made stale. `by` is the pass, or None after a rollback."""
        preserved = set(by.pass_.preserves if by else ())
        self._analyses = {k: v for k, v in self._analyses.items() if v.sources <= preserved}
        if by and by.pass_.annotates is True:
            return
        self.rewritten |= by is not None
        if by and by.pass_._keeps_products:
            return
        cause = f"the pass {by.name!r}" if by else "a 'try' that rolled back"
        self._withdrawn += [
            (type(p), run.name, cause) for p, run in self._products if run is not by
        ]
        self._products = [(product, run) for product, run in self._products if run is by]
