"""The steps that `run`, `compile` and `partition` share, each timed and shown as progress."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from passmgr.cli.progress import Status
from passmgr.cli.summary import job_counts, jobs_text
from passmgr.ir.reading import read_model
from passmgr.pipeline.instruments.timing import Progress
from passmgr.protocols.instruments import PassRun

if TYPE_CHECKING:
    from passmgr.compiler.session import Session
    from passmgr.runtime.compiled import CompiledModel

_STEP_OF_PASS = {
    **dict.fromkeys(("set-attributes", "watch"), "read"),
    **dict.fromkeys(("mark-dumps", "mark-gears", "place", "partition"), "cut"),
    **dict.fromkeys(("engine-passes", "check-gears", "schedule", "compile", "package"), "compile"),
}


class Steps(Progress):
    """Shows progress, and keeps the seconds of each step and the counts of compile jobs.

    As an instrument, it counts each pass towards the step that it belongs to.
    """

    def __init__(self, status: Status) -> None:
        super().__init__(status.show)
        self.status = status
        self.seconds: dict[str, float] = {}
        self.statistics: Mapping[str, int] = {}

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time the block."""
        self.status.show(name)
        start = time.perf_counter()
        yield
        self._add(name, time.perf_counter() - start)

    def read(self, path: Path) -> ir.Model:
        """Read a model."""
        with self.step("read"):
            return read_model(path)

    def compiled(
        self, session: "Session", path: Path, compile: Callable[[], "CompiledModel"], watched: bool
    ) -> "CompiledModel":
        """`Session.cached`. What the steps inside `compile` do not account for is the cache's."""
        self.statistics, start = session.tally.jobs, time.perf_counter()
        self.status.show("cache" if session.options.graph_compiler_cache_dir else "read")
        before = sum(self.seconds.values())
        compiled = session.cached(path, compile, is_watched=watched)
        if session.options.graph_compiler_cache_dir and not watched:
            self._add("cache", time.perf_counter() - start - sum(self.seconds.values()) + before)
        return compiled

    @property
    def jobs(self) -> Counter[str]:
        """The counts of partitions and jobs, or none if nothing was compiled."""
        return job_counts(self.statistics) if self.statistics else Counter()

    def progress(self, run: PassRun, done: int, total: int) -> None:
        if run.name == "compile":
            step = "compile and verify" if "verified" in run.statistics else "compile"
            step = "write" if "written" in run.statistics else step
            self.status.show(f"{step} {done:,}/{total:,}: {jobs_text(run.statistics)}")
        else:
            super().progress(run, done, total)

    def after_pass(self, run: PassRun) -> None:
        self._add(_STEP_OF_PASS.get(run.name, "optimise"), run.seconds)

    def _add(self, name: str, seconds: float) -> None:
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds
