"""The options that act when a compiled model runs."""

import time
from collections.abc import Iterable

from passmgr.options import Options

RUN_OPTIONS = frozenset(
    {
        "cpu_threads",
        "device_memory",
        "event_sync_timeout",
        "graph_exec_timeout",
        "graph_max_parallel_model_num",
        "graph_memory_max_size",
        "iterations_per_loop",
        "memory_search_time",
        "op_execute_timeout",
        "plan_cache_size",
        "profiling_mode",
        "profiling_options",
        "provider_library",
        "provider_options",
        "seed",
        "session_device_id",
        "stream_sync_timeout",
    }
)
"""The options that still act once a model is compiled, besides those of dumps."""


class Timeouts:
    """The time-outs of one run at a time. Each method returns seconds, or None for no limit."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._launch = options.op_execute_timeout or None
        self._stream = _seconds(options.stream_sync_timeout)
        self._event = _seconds(options.event_sync_timeout)
        is_asked = options.given("graph_exec_timeout")
        self._step = _seconds(options.graph_exec_timeout) if is_asked else None
        self._deadline = 0.0
        self._tightest = ""
        self.any = any(t is not None for t in (self._launch, self._stream, self._event, self._step))

    def start(self) -> None:
        """Start the clock of a step."""
        if self._step is not None:
            self._deadline = time.monotonic() + self._step

    def check(self) -> None:
        """Raise `TimeoutError` if the step has taken too long."""
        if self._least([]) == 0:
            raise TimeoutError

    def of_host_launch(self) -> float | None:
        """Return the limit of one partition on the host."""
        return self._least([(self._launch, "op_execute_timeout")])

    def of_wait(self, launches: int, *, on_event: bool = False) -> float | None:
        """Return the limit of a wait for a device that has so many launches to do."""
        return self._least(
            [
                (self._launch and self._launch * max(launches, 1), "op_execute_timeout"),
                (self._stream, "stream_sync_timeout"),
                (self._event if on_event else None, "event_sync_timeout"),
            ]
        )

    def advice(self) -> str:
        """Return a sentence that names the option behind the latest limit."""
        name = self._tightest
        if not name:
            return ""
        unit = "s" if name == "op_execute_timeout" else "ms"
        return f" {name} is {getattr(self._options, name):,} {unit}: raise it to wait longer."

    def _least(self, limits: Iterable[tuple[float | None, str]]) -> float | None:
        given = [(seconds, name) for seconds, name in limits if seconds is not None]
        if self._step is not None:
            given.append((max(0.0, self._deadline - time.monotonic()), "graph_exec_timeout"))
        if not given:
            return None
        seconds, self._tightest = min(given)
        return seconds


def _seconds(milliseconds: int) -> float | None:
    return None if milliseconds < 0 else milliseconds / 1000
