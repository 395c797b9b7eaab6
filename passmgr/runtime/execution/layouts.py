"""The memory plans of the input shapes that were run last."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path

from passmgr.options import Options
from passmgr.runtime.program.happens_before import Ordering
from passmgr.runtime.program.layout import arena_limit, lay_out
from passmgr.runtime.program.sizes import Skeleton
from passmgr.runtime.program.tasks import SKELETON, Launch, Layout, TaskProgram

Shapes = Mapping[str, tuple[int, ...] | None]

_PATIENCE = 4
"""After so many new shapes in a row, a shape is planned only when it comes a second time."""


class LayoutCache:
    """A bounded cache of memory plans by input shapes, safe for threads."""

    def __init__(
        self, program: TaskProgram, ordering: Ordering, folder: Path, options: Options
    ) -> None:
        self._program, self._ordering, self._options = program, ordering, options
        self._skeleton = Skeleton(folder / SKELETON) if program.symbolic else None
        self._cache: OrderedDict[Hashable, Layout | None] = OrderedDict()
        self._lock = threading.Lock()
        self._misses = 0
        # One launch has all its buffers at once, so a plan saves no memory, only later runs' time.
        launches = sum(isinstance(task, Launch) for task in program.tasks)
        is_limited = options.device_memory or options.graph_memory_max_size
        self._may_wait = program.symbolic and launches == 1 and not is_limited
        nothing = (0,) * len(program.layout.arenas)
        self._pool_only = Layout({}, nothing, nothing)
        limits = [arena_limit(device, options) for device in program.devices]
        pairs = zip(program.layout.arenas, limits, strict=False)
        self._stored_fits = all(limit is None or size <= limit for size, limit in pairs)

    def get(self, shapes: Shapes, given: frozenset[int], outliving: frozenset[int]) -> Layout:
        """Return the plan where the slots `given` are filled already, and others outlive the run.

        A decoder's cache grows at every step, and planning each size would cost more than it saves.
        """
        key = self._key(shapes, given, outliving)
        with self._lock:
            is_new = key not in self._cache
            layout = self._cache.get(key)
            self._misses = self._misses + 1 if is_new else 0
            self._keep(key, layout)
            if layout is None and (self._misses > _PATIENCE or (is_new and self._may_wait)):
                return self._pool_only
        if layout is None:
            layout = self.plan(shapes, given, outliving)
            with self._lock:
                self._keep(key, layout)
        return layout

    def plan(
        self, shapes: Shapes, given: Collection[int] = (), outliving: Collection[int] = ()
    ) -> Layout:
        """Make a plan, without the cache."""
        program = self._program
        if self._skeleton is not None:
            known = self._skeleton.known_buffers(shapes, program.slots, program.tasks)
        elif self._stored_fits and not given and not outliving:
            return program.layout
        else:
            known = program.layout.buffers
        known = {slot: buffer for slot, buffer in known.items() if slot not in given}
        return lay_out(program, self._ordering, known, self._options, outliving)

    def distrust(self, shapes: Shapes, given: frozenset[int], outliving: frozenset[int]) -> None:
        """Plan no memory for these input shapes from now on, as an output was not as planned."""
        with self._lock:
            self._keep(self._key(shapes, given, outliving), self._pool_only)

    def _key(self, shapes: Shapes, *slots: frozenset[int]) -> Hashable:
        return tuple(shapes.values()) if self._skeleton else (), slots

    def _keep(self, key: Hashable, layout: Layout | None) -> None:
        self._cache[key] = layout
        self._cache.move_to_end(key)
        if len(self._cache) > self._options.plan_cache_size:
            self._cache.popitem(last=False)
