"""The simulator's streams, which hold their work back until something waits for it.

So nothing but a wait orders two streams, and a missing one shows on every run. A host thread that
synchronises does the work itself; a stream's own thread takes over only where the two can overlap,
or where the host must stay free to time out.
"""

import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from passmgr.protocols.devices import DeviceFailure, DeviceTimeout
from passmgr.sdk.engines import Worker

Item = tuple[Callable[..., object] | None, Any, Any]
"""A function and its two arguments; or None, a stream, and how many of its items must be done."""


class Stream:
    """A queue of work. Only one thread at a time adds to it."""

    __slots__ = ("done", "failure", "issued", "long_until", "queue", "turn", "worker")

    def __init__(self) -> None:
        self.queue: deque[Item] = deque()
        self.issued = self.done = 0
        self.long_until = 0
        """The count of items up to the last one that is worth a thread."""
        self.turn = threading.Lock()
        """Held by the thread that is doing its work."""
        self.failure: BaseException | None = None
        self.worker: Worker | None = None

    def add(self, item: Item) -> None:
        """Queue an item."""
        self.queue.append(item)
        self.issued += 1

    def is_taken(self, count: int) -> bool:
        """Tell whether another thread is still at the first `count` items."""
        return self.done < count and self.failure is None and self.turn.locked()


class StreamRunner:
    """Runs the streams of one device.

    Args:
        kernel_of: The kernel that an item launches, if any.
    """

    def __init__(self, kernel_of: Callable[[Item], Any]) -> None:
        self.all: list[Stream] = []
        self._kernel_of = kernel_of
        self._lock = threading.Lock()
        self._sleepers: list[threading.Lock] = []

    def start(self, stream: Stream, count: int) -> None:
        """Have the stream's own thread do its first `count` items."""
        if stream.worker is None or not stream.worker.is_alive():  # none survives a fork
            stream.worker = Worker("passmgr simulated stream")
        stream.worker.submit(lambda: self._drive(stream, count))

    def start_long_work(self, but: Stream | None = None) -> None:
        """Start the work that is worth a thread, in every stream `but` one."""
        for stream in self.all:
            count = stream.long_until
            if count > stream.done and stream is not but:
                stream.long_until = 0
                self.start(stream, count)

    def finish(self, stream: Stream, count: int, timeout: float | None) -> None:
        """Return when the stream's first `count` items are done, or raise."""
        if stream.done < count:
            self.start_long_work(but=stream)
            if timeout is None:
                self._drive(stream, count)
            else:
                self.start(stream, count)
                self._await(stream, count, time.monotonic() + timeout)
        if stream.failure is not None:
            raise stream.failure

    def destroy(self, stream: Stream) -> None:
        """Drop the stream's work, and end its thread."""
        with self._lock:
            self.all = [other for other in self.all if other is not stream]
        stream.failure = DeviceFailure("its stream was destroyed.")
        stream.queue.clear()
        self._wake()
        if stream.worker is not None:
            stream.worker.abandon()

    def create(self) -> Stream:
        """Return a new stream."""
        stream = Stream()
        with self._lock:
            self.all = [*self.all, stream]
        return stream

    def _drive(self, stream: Stream, count: int) -> None:
        """Do the stream's first `count` items, and what they wait for."""
        goals = [(stream, count)]
        while goals:
            stream, count = goals[-1]
            if stream.done >= count or stream.failure is not None:
                goals.pop()
            elif not stream.turn.acquire(blocking=False):
                self._sleep(functools.partial(stream.is_taken, count), -1)
            else:
                try:
                    if awaited := self._work(stream, count):
                        goals.append(awaited)
                except BaseException as error:
                    stream.failure = stream.failure or self._failure(stream, error)
                    if not isinstance(error, Exception):
                        raise
                finally:
                    stream.turn.release()
                    if self._sleepers:
                        self._wake()

    def _work(self, stream: Stream, count: int) -> tuple[Stream, int] | None:
        """Do items up to a wait that is not over, and return what that waits for."""
        queue = stream.queue
        while stream.done < count and stream.failure is None:
            function, first, second = queue[0]
            if function is not None:
                function(first, second)
            elif first.done < second:
                stream.failure = first.failure
                return first, second
            queue.popleft()
            stream.done += 1
            if self._sleepers:
                self._wake()
        return None

    def _failure(self, stream: Stream, error: BaseException) -> DeviceFailure:
        if isinstance(error, DeviceFailure):
            return error
        return DeviceFailure(f"{type(error).__name__}: {error}", self._blocker(stream))

    def _await(self, stream: Stream, count: int, deadline: float) -> None:
        def is_busy() -> bool:
            return stream.done < count and stream.failure is None

        while is_busy():
            if (left := deadline - time.monotonic()) <= 0:
                raise DeviceTimeout("the device is still busy.", self._blocker(stream))
            self._sleep(is_busy, left)

    def _blocker(self, stream: Stream) -> Any:
        """Return the kernel that holds the stream up, through any waits."""
        with contextlib.suppress(IndexError):  # it has just finished
            for _ in self.all:
                item = stream.queue[0]
                if item[0] is not None:
                    return self._kernel_of(item)
                stream = item[1]
        return None

    def _sleep(self, is_busy: Callable[[], bool], timeout: float) -> None:
        """Wait for any stream to move on."""
        # A condition variable would do, but Ctrl-C inside its Python code can leave it locked.
        sleeper = threading.Lock()
        sleeper.acquire()
        self._sleepers.append(sleeper)
        if is_busy():
            sleeper.acquire(timeout=timeout)

    def _wake(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._sleepers.pop().release()
