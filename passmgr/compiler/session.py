"""The one driver: options, targets and a pipeline, run on a model once for each build."""

import gc
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from passmgr.compiler.default_pipeline import default_pipeline
from passmgr.compiler.gears import GearBuilder, decoder_gears, is_lazy, is_shaped
from passmgr.compiler.plan.constraints import warn_of_idle_host_ops
from passmgr.debug import Reproducer
from passmgr.engines.registry import EngineSource, resolve_targets
from passmgr.errors import OptionError, listening, listing
from passmgr.ir.importers.ge import refuse_dump
from passmgr.ir.reading import ModelSource, read_model
from passmgr.ir.source_record import source_of
from passmgr.options import Options, warn_unused
from passmgr.options.findings import warn
from passmgr.overwriting import reads_weights
from passmgr.pipeline import Instrument, PassManager, RunResult, Verify
from passmgr.protocols.instruments import PassRun
from passmgr.protocols.isolation.processes import start_server
from passmgr.protocols.target import Target
from passmgr.runtime.compiled import CompiledModel

_NEVER = 2**30


class Tally(Instrument):
    """What a session's compiles have read and done.

    Attributes:
        jobs: The statistics of the pass ``compile``, over all builds.
    """

    def __init__(self) -> None:
        self.jobs: Counter[str] = Counter()
        self.data_files: set[Path] = set()

    def after_pass(self, run: PassRun) -> None:
        if run.name == "compile":
            self.jobs.update(run.statistics)


@dataclass(frozen=True)
class Session:
    """Options, targets and their pipeline, checked before any long work starts."""

    options: Options
    targets: Sequence[Target]
    pipeline: PassManager
    folder: str | os.PathLike[str] | None = None
    executor: Executor | None = None
    tally: Tally = field(default_factory=Tally)

    @classmethod
    def of(
        cls,
        options: Options,
        engines: Iterable[EngineSource] | None = None,
        *,
        folder: str | os.PathLike[str] | None = None,
        seed: int | None = None,
        executor: Executor | None = None,
        **phases: Any,
    ) -> "Session":
        """Resolve the engines and assemble the pipeline.

        Args:
            folder: Where the compiled model goes; by default, a temporary folder.
            seed: For the engines that take one. Unlike the option, it may go unused.
            phases: For `default_pipeline`: `optimise`, `until`, `custom` and `expose`.
        """
        _check_workers(options, executor)
        targets = resolve_targets(options if seed is None else options.replace(seed=seed), engines)
        warn_unused(options, targets)
        if "until" not in phases and executor is None:
            _warn_of_idle_jobs(options, targets)
        # Several builds are each made in a temporary folder, and saved together.
        own = None if folder is None or is_shaped(options) else os.fspath(folder)
        pipeline = default_pipeline(
            options, folder=own, engines_named=engines is not None, **phases
        )
        return cls(options, targets, pipeline, folder, executor)

    def run(self, model: ir.Model, instruments: Iterable[Instrument] = ()) -> RunResult:
        """Run the pipeline on a model that was read, editing it."""
        warn_of_idle_host_ops(model, self.options.host_ops)
        with _without_full_collections():
            return self.pipeline.run(
                model,
                options=self.options,
                engines=self.targets,
                instruments=instruments,
                executor=self.executor,
            )

    def compile(
        self, model: ir.Model, source: ModelSource, instruments: Iterable[Instrument] = ()
    ) -> CompiledModel:
        """Compile a model that was read from `source`: editing it or, with gears, copies of it."""
        refuse_dump(model)
        self.tally.data_files.update(source_of(model).data_files)
        given = [*instruments, self.tally]
        if not is_shaped(self.options):
            return self.run(model, guarded(given, source)).product(CompiledModel)

        def build(copy: Callable[[], ir.Model], options: Options = self.options) -> CompiledModel:
            session = replace(self, options=options)
            return session.run(copy(), guarded(given, copy)).product(CompiledModel)

        if self.options.max_context:
            shaped = decoder_gears(model, self.options, build)
        else:
            shaped = GearBuilder(model, self.options, build).compile(self.targets)
        if self.folder is not None:
            shaped.save(self.folder)
        return shaped

    def cached(
        self, source: ModelSource, compile: Callable[[], CompiledModel], *, is_watched: bool = False
    ) -> CompiledModel:
        """Return the whole model from `graph_compiler_cache_dir`, or else make it and keep it.

        Args:
            compile: Reads the source, and hands the model to `Session.compile` as it was read.
            is_watched: Some instrument must see the passes run.
        """
        options = self.options

        def afresh() -> CompiledModel:
            if any(target.isolated for target in self.targets):
                start_server()
            return compile()

        is_local = self.executor is None and not options.ray_address  # workers have their own keys
        is_asked = options.graph_compiler_cache_dir and options.op_compiler_cache_mode != "disable"
        must_run = is_watched or options.dump_graphs or options.verify_engines or is_lazy(options)
        if must_run or not (is_asked and is_local):
            return afresh()
        from passmgr.compiler.build import model_cache, model_key

        try:
            with listening():
                key = model_key.ModelKey(source, options, self.targets, self.pipeline)
        except Exception:  # what is a fault, and not only `Unkeyable`, compiling will report
            return afresh()
        if found := model_cache.fetch(key.text, self.targets, options):
            compiled, account = found
            jobs = Counter(account.jobs)
            self.tally.jobs.update(cached=jobs["compiled"] + jobs["cached"], shared=jobs["shared"])
            if isinstance(source, str | os.PathLike):
                reads_weights(source, key.data_files)
            if self.folder is not None:
                compiled.save(self.folder)
            return compiled
        start = time.perf_counter()
        with listening() as heard:
            compiled = afresh()
        # An engine may fail for want of time or memory.
        has_crashed = any(getattr(target.support, "has_failed", False) for target in self.targets)
        is_settled = not (has_crashed or self.tally.jobs["failed"])
        if is_settled and self.tally.data_files <= key.data_files and key.still_holds():
            account = model_cache.Account(
                model=str(Path(source).absolute()) if isinstance(source, str | os.PathLike) else "",
                seconds=round(time.perf_counter() - start, 3),
                jobs=self.tally.jobs,
                warnings=list(dict.fromkeys(heard)),
            )
            model_cache.store(key.text, compiled, account, options)
        return compiled


@contextmanager
def _without_full_collections() -> Iterator[None]:
    """Each would walk the whole model, and all else in the process. Young garbage still goes."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        if old != _NEVER:  # or, among threads, the last to arrive could leave it so for good
            gc.set_threshold(young, middle, old)


def _check_workers(options: Options, executor: Executor | None) -> None:
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise OptionError(f"executor: expected a concurrent.futures.Executor, not {executor!r}.")
    if executor is not None and options.ray_address:
        raise OptionError("Both an executor and ray_address are given. Drop one.")
    if options.ray_resources and not options.ray_address:
        raise OptionError("ray_resources needs a cluster: give --ray ADDRESS, or ray_address.")


def _warn_of_idle_jobs(options: Options, targets: Sequence[Target]) -> None:
    if (options.jobs or 1) > 1 and not options.ray_address and not any(t.parallel for t in targets):
        warn(
            f"jobs does nothing with the chosen engines ({listing(t.name for t in targets)}): "
            "they compile one partition at a time, except on Ray or an executor."
        )


def guarded(
    instruments: Iterable[Instrument], source: ModelSource | Callable[[], ir.Model]
) -> list[Instrument]:
    """Return the instruments with a check after each plugin, and a reproducer on failure.

    Neither costs anything while only built-in passes run, and none fails.

    Args:
        source: What the model was read from, or makes it. It is read again after a failure.
    """
    given = list(instruments)
    if not any(isinstance(instrument, Verify) for instrument in given):
        given.insert(0, Verify(thorough=False))
    if not any(isinstance(instrument, Reproducer) for instrument in given):
        given.append(
            Reproducer(source=lambda: read_model(source() if callable(source) else source))
        )
    return given
