"""Worker threads that can be abandoned, after a time-out or Ctrl-C, and sharing out work."""

import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

WORTH_A_THREAD = 2**18
"""Bytes to hash or write. For fewer, handing them to a thread costs more than it saves."""
_MOST_THREADS = 4
"""More would only wait for the disk or the memory."""


def spread(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map on several cores a function that releases the GIL, as hashing and writing do."""
    count = min(len(items), os.cpu_count() or 1, _MOST_THREADS) if items else 0
    if count < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(count, "passmgr-files") as pool:
        return list(pool.map(function, items))


class Worker(threading.Thread):
    """A thread that does jobs in order. Unlike a pool's, a stuck one does not hold up the exit."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._stoppers: list[Callable[[], object]] = []
        self._abandoned = False
        self.start()

    def run(self) -> None:
        while (job := self._jobs.get()) is not None and not self._abandoned:
            job()
            del job  # an idle worker keeps nothing alive

    def submit(self, job: Callable[[], object]) -> None:
        """Queue a job that raises nothing."""
        self._jobs.put(job)

    def begin(self, function: Callable[[], Any]) -> None:
        """Queue a function whose `result` is wanted."""

        def job() -> None:
            try:
                self._results.put((function(), None))
            except BaseException as error:
                self._results.put((None, error))

        self.submit(job)

    def result(self, timeout: float | None = None) -> Any:
        """Wait for what the next function returns or raises. After a time-out, `abandon`."""
        try:
            result, error = self._results.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError from None
        if error is not None:
            raise error
        return result

    def abandon(self, patience: float = 0.05) -> None:
        """Drop the queued jobs, ask the current one to end, and wait a moment for that."""
        self._abandoned = True
        self._jobs.put(None)
        for stop in self._stoppers:
            stop()
        if threading.current_thread() is not self:
            self.join(patience)


def when_abandoned(stop: Callable[[], object]) -> None:
    """Have `stop` called if the current thread is a worker, once it is abandoned."""
    worker = threading.current_thread()
    if isinstance(worker, Worker):
        worker._stoppers.append(stop)
        if worker._abandoned:
            stop()
