"""Where compile jobs go: to this process, or to any `concurrent.futures.Executor`."""

import io
import itertools
import queue
import secrets
import shutil
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from passmgr.compiler.build import remote
from passmgr.compiler.build.archives import unpack
from passmgr.compiler.build.cache_key import engine_key, has_own_key, own_version
from passmgr.compiler.build.jobs import Job, Outcome, compile_here, empty
from passmgr.errors import PassmgrWarning
from passmgr.protocols.errors import EngineUnavailable, message_of
from passmgr.protocols.passes import Context
from passmgr.protocols.target import Target

MOST_ATTEMPTS = 3

_USUAL_IN_FLIGHT = 64
_MOST_BYTES_IN_FLIGHT = 2**30


@contextmanager
def open_workers(ctx: Context) -> Iterator["Workers"]:
    """Yield the caller's executor, or else Ray's if the options name a cluster, or this process."""
    options = ctx.options
    if ctx.executor is not None or not options.ray_address:
        yield Workers(ctx.executor, ctx)
        return
    from passmgr.compiler.build.ray_executor import RayExecutor

    with RayExecutor(options.ray_address, options.ray_resources) as executor:
        yield Workers(executor, ctx)


@dataclass
class _Flight:
    job: Job
    target: Target
    request: remote.Request
    attempts: int = 0

    @property
    def size(self) -> int:
        return len(self.request.model) + sum(map(len, (self.request.weights or {}).values()))


class Workers:
    """Where one build's jobs are compiled. If the executor breaks, this machine does the rest.

    A worker that is lost may have been killed by its job, which is tried again only in isolation.
    """

    def __init__(self, executor: Executor | None, ctx: Context) -> None:
        self._executor, self._options, self._count = executor, ctx.options, ctx.count
        self._keys: dict[str, str] = {}
        self._sends_weights = self._lost_a_worker = False

    @property
    def are_remote(self) -> bool:
        """Whether jobs go to an executor."""
        return self._executor is not None

    def key(self, target: Target) -> str:
        """Return the engine's key, as it is where the compiler is."""
        if target.name not in self._keys:
            theirs = self._ask_for_key(target) if self._executor and has_own_key(target) else None
            self._keys[target.name] = theirs or engine_key(target, self._options)
        return self._keys[target.name]

    def compile_all(self, target: Target, jobs: Iterable[Job]) -> Generator[Outcome, None, None]:
        """Yield each job as it ends. Jobs are drawn as there is room, and closing drops them."""
        waiting = iter(jobs)
        returned = [] if self._executor is None else (yield from self._send_all(target, waiting))
        here = self._isolated(target) if self._lost_a_worker else target
        yield from compile_here(here, itertools.chain(returned, waiting), self._options)

    def _isolated(self, target: Target) -> Target:
        return target if target.isolated else target.isolate(self._options.engine_timeout)

    def _send_all(self, target: Target, jobs: Iterator[Job]) -> Generator[Outcome, None, list[Job]]:
        """Return the jobs that a broken executor left undone."""
        most = self._options.jobs or _USUAL_IN_FLIGHT
        if isinstance(self._executor, ThreadPoolExecutor) and not target.parallel:
            most = 1
        flights: dict[Future[remote.Reply], _Flight] = {}
        ended: queue.SimpleQueue[Future[remote.Reply]] = queue.SimpleQueue()
        returned: list[Job] = []

        def send(flight: _Flight) -> None:
            if self._sends_weights and flight.request.weights is None:
                flight.request = remote.with_weights(flight.request)
            future = self._submit(remote.compile_request, flight.target, flight.request)
            if future is None:
                returned.append(flight.job)
            else:
                flights[future] = flight
                future.add_done_callback(ended.put)

        def has_room() -> bool:
            size = sum(flight.size for flight in flights.values())
            return bool(self._executor) and len(flights) < most and size < _MOST_BYTES_IN_FLIGHT

        try:
            while True:
                while has_room() and (job := next(jobs, None)):
                    empty(job.folder)
                    request = remote.request_of(job.model, job.folder / secrets.token_hex(8))
                    send(_Flight(job, target, request))
                if not flights:
                    return returned
                future = ended.get()
                flight = flights.pop(future)
                try:
                    reply = future.result()
                except Exception as error:
                    flight.attempts += 1
                    flight.target = self._isolated(target)
                    self._note_loss(error, flight.attempts)
                    send(flight)
                    continue
                if reply.needs_weights:
                    self._sends_weights = True
                    send(flight)
                else:
                    yield _received(flight, reply)
        finally:
            for future in flights:
                future.cancel()

    def _ask_for_key(self, target: Target) -> str | None:
        attempts = 0
        while (future := self._submit(remote.describe_engine, target, own_version())) is not None:
            try:
                reply = future.result()
            except Exception as error:
                attempts += 1
                self._note_loss(error, attempts)
                continue
            if reply.error is not None:
                raise reply.error
            return reply.key
        return None

    def _submit(
        self, function: Callable[..., remote.Reply], *arguments: object
    ) -> Future[remote.Reply] | None:
        try:
            return None if self._executor is None else self._executor.submit(function, *arguments)
        except RuntimeError as error:  # it is broken, or shut down
            self._give_up(error)
            return None
        except Exception as error:
            raise _undeliverable(error) from error

    def _note_loss(self, error: Exception, attempts: int) -> None:
        """A worker catches what the engine raises, so this error is the executor's own."""
        self._lost_a_worker = True
        if isinstance(error, BrokenExecutor):
            self._give_up(error)
        elif attempts >= MOST_ATTEMPTS:
            raise _undeliverable(error) from error
        self._count("retried")

    def _give_up(self, error: Exception) -> None:
        if self._executor is not None:
            self._executor = None
            self._lost_a_worker |= isinstance(error, BrokenExecutor)
            self._keys.clear()
            message = f"The executor takes no more jobs, so the rest are compiled here: {error}"
            warnings.warn(message, PassmgrWarning, stacklevel=2)


def _received(flight: _Flight, reply: remote.Reply) -> Outcome:
    folder, spool = flight.job.folder, Path(flight.request.spool)
    if reply.folder is not None:
        for made in (spool / reply.folder).iterdir():
            made.rename(folder / made.name)
    elif reply.archive is not None:
        unpack(io.BytesIO(reply.archive), folder)
    shutil.rmtree(spool, ignore_errors=True)
    return Outcome(flight.job, reply.error, reply.seconds, reply.key, reply.compiler_version)


def _undeliverable(error: Exception) -> EngineUnavailable:
    return EngineUnavailable(
        f"The executor cannot run a compile job. {message_of(error)}\nThe engine must be one that "
        "the executor can send, and the workers need its package, passmgr and enough memory."
    )
