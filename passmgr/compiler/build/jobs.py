"""Compiling standalone models into folders, here. No other module calls an engine's `compile`."""

import os
import shutil
import time
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from passmgr.compiler.build.cache_key import version_of
from passmgr.options import Options
from passmgr.protocols.engines import BuildContext
from passmgr.protocols.target import Target
from passmgr.runtime.artifact.folder import partition_folder

_USUAL_WORKERS = 4
"""Vendors' compilers start several processes each, and take gigabytes."""


@dataclass(frozen=True, eq=False)
class Job:
    """One standalone model, and a folder that is laid out as a compiled model's.

    Attributes:
        rank: With one, the folder is the compiled model's. Without, it is the job's own.
    """

    model: ir.Model
    folder: Path
    rank: int | None = None


class Outcome(NamedTuple):
    """How a job ended.

    Attributes:
        key: The engine's on the worker, if the job went to one.
        version: That of the compiler that did it.
    """

    job: Job
    error: Exception | None
    seconds: float = 0.0
    key: str | None = None
    version: str | None = None


def compile_here(
    target: Target, jobs: Iterable[Job], options: Options
) -> Generator[Outcome, None, None]:
    """Yield each job as it ends, with what the engine raised, if anything.

    Jobs are drawn only as workers fall free. Closing the iterator abandons those that run.
    """
    workers = options.jobs or min(_USUAL_WORKERS, os.cpu_count() or 1)
    if workers == 1 or not target.parallel:
        yield from (compile_one(target, job) for job in jobs)
        return
    build = BuildContext()
    running: set[Future[Outcome]] = set()
    with ThreadPoolExecutor(workers, "passmgr-compile") as pool:
        try:
            for job in jobs:
                running.add(pool.submit(copy_context().run, compile_one, target, job, build))
                if len(running) == workers:
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    yield from (future.result() for future in done)
            while running:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        finally:
            build.abandoned.set()


def compile_one(target: Target, job: Job, build: BuildContext | None = None) -> Outcome:
    """Compile into the job's folder, after emptying it if it is the job's own."""
    start, out = time.perf_counter(), partition_folder(job.folder, job.rank or 0)
    try:
        if job.rank is None:
            empty(job.folder)
            out.parent.mkdir()
        out.mkdir()
        target.compile(job.model, out, build)
    except Exception as error:
        return Outcome(job, error)
    return Outcome(job, None, time.perf_counter() - start, version=version_of(target))


def empty(folder: Path) -> None:
    """Make the folder an empty one."""
    try:
        folder.mkdir()
    except FileExistsError:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
