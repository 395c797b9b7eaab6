"""An ACL context and all that it owns, beside any other user of ACL in the process."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from passmgr import EngineUnavailable
from passmgr.engines.ascend import toolkit
from passmgr.engines.ascend.calls import HUGE_PAGES_FIRST, NO_CONTEXT, REPEATED_INIT, Acl
from passmgr.errors import EngineError

_RELEASE_ORDER = (
    "destroy_data_buffer",
    "rt.free",
    "rt.free_host",
    "mdl.destroy_dataset",
    "destroy_tensor_desc",
    "mdl.unload",
    "mdl.destroy_desc",
    "rt.destroy_event",
    "rt.destroy_stream",
    "rt.destroy_context",
    "rt.reset_device",
)
_CHECK_DRIVER = "Check the driver with `npu-smi info`, and see `passmgr doctor`."

_lock = threading.Lock()
_initialised: list[tuple[Acl, int]] = []
"""ACL and the process's id, if it was passmgr that initialised it."""
_open: dict["AclContext", int] = {}
_destroyed: deque[int] = deque(maxlen=1024)
"""The contexts that we destroyed last. A thread that used one may still report it as current."""


def initialise() -> Acl:
    """Return ACL, initialised. It stays so until the process ends, as others may come to use it."""
    acl = Acl(toolkit.import_acl())
    with _lock:
        status = acl.bare("init")
        if status == REPEATED_INIT:
            acl.recent()
        elif status:
            raise EngineUnavailable(f"{acl.failure('init', status)} {_CHECK_DRIVER}")
        else:
            _initialised[:] = [(acl, os.getpid())]
    return acl


def local_soc() -> str | None:
    """Return this machine's chip, if it has one. ACL is initialised only if it asks for that."""
    try:
        name = Acl(toolkit.import_acl()).bare("get_soc_name") or initialise().bare("get_soc_name")
    except EngineUnavailable:
        return None
    return str(name) if name else None


def count_devices(acl: Acl) -> int:
    """Return how many devices are visible, at least one."""
    try:
        count: int = acl.call("rt.get_device_count")
    except EngineError as error:
        raise EngineUnavailable(f"No Ascend device was found: {error} {_CHECK_DRIVER}") from error
    if not count:
        raise EngineUnavailable(f"No Ascend device was found. {_CHECK_DRIVER}")
    return count


@atexit.register
def shut_down() -> None:
    """Close what is still open, and finalise ACL if nobody had initialised it before us."""
    for context, process in list(_open.items()):
        if process == os.getpid():
            with suppress(EngineError):
                context.close()
    while _initialised:
        acl, process = _initialised.pop()
        if process == os.getpid():
            acl.bare("finalize")  # another user may have been first, and nobody is left to tell


class AclContext:
    """An ACL context. `close` releases what is registered with `own`, in the order ACL needs."""

    def __init__(self, device_id: int) -> None:
        self.acl = acl = initialise()
        self.handle = 0
        self._owned: dict[str, dict[int, None]] = {call: {} for call in _RELEASE_ORDER}
        self._failed_release: EngineError | None = None
        if device_id >= (count := count_devices(acl)):
            raise EngineUnavailable(
                f"There is no Ascend device {device_id}: {count} found, numbered from 0. "
                "Check session_device_id, ASCEND_DEVICE_ID and ASCEND_RT_VISIBLE_DEVICES."
            )
        previous = self._current()
        _open[self] = os.getpid()
        try:
            acl.call("rt.set_device", device_id)
            self.own("rt.reset_device", device_id)
            self.handle = self.own("rt.destroy_context", acl.call("rt.create_context", device_id))
        except BaseException:
            self._release_all()
            raise
        finally:
            self._restore(previous)

    @property
    def is_open(self) -> bool:
        return self in _open

    @contextmanager
    def current(self) -> Iterator[Acl]:
        """Make this the thread's context within the block, and then restore the previous one."""
        if self not in _open:
            raise EngineError("The Ascend device is closed.")
        previous = self._current()
        if previous != self.handle:
            self.acl.call("rt.set_context", self.handle)
        try:
            yield self.acl
        finally:
            self._restore(previous)

    @contextmanager
    def releasing(self) -> Iterator[None]:
        """Like `current`, but never raises: a failure is kept for `close` to report."""
        previous = self.try_twice(self._current) if self in _open else None
        if self in _open and previous != self.handle:
            self.try_twice(self.acl.call, "rt.set_context", self.handle)
        try:
            yield
        finally:
            self._restore(previous or 0)

    def allocate(self, size: int) -> int:
        """Return the address of device memory that ``rt.free`` releases. Call within `current`."""
        return self.own("rt.free", self.acl.call("rt.malloc", int(size), HUGE_PAGES_FIRST))

    def allocate_host(self, size: int) -> int:
        """Return the address of pinned memory that ``rt.free_host`` releases, likewise."""
        return self.own("rt.free_host", self.acl.call("rt.malloc_host", int(size)))

    def own(self, release: str, handle: int) -> int:
        """Note that `handle` must be given to the function `release`, and return it."""
        self._owned[release][handle] = None
        return handle

    def release(self, release: str, handle: int, *, through: str | None = None) -> None:
        """Release the handle, within `current` or `releasing`, unless that is done already."""
        if self._owned[release].pop(handle, False) is None:
            self.try_twice(self.acl.call, through or release, handle)

    def close(self) -> None:
        """Release everything, and then raise the first failure of any release."""
        if self not in _open:
            return
        with self.releasing():
            for stream in list(self._owned["rt.destroy_stream"]):
                self.try_twice(self.acl.call, "rt.synchronize_stream", stream)
            self._release_all()
        if self._failed_release is not None:
            raise self._failed_release

    def _release_all(self) -> None:
        for release, handles in self._owned.items():
            for handle in list(handles):
                self.release(release, handle)
        _open.pop(self, None)
        _destroyed.append(self.handle)

    def try_twice(self, action: Any, *arguments: Any) -> Any:
        """Return a clean-up call's result, or None if it fails twice. `close` reports a failure."""
        for _ in range(2):
            try:
                return action(*arguments)
            except EngineError as error:
                self._failed_release = self._failed_release or error
        return None

    def _current(self) -> int:
        handle, status = self.acl.bare("rt.get_context")
        if status == NO_CONTEXT:
            self.acl.recent()
        elif status:
            raise self.acl.failure("rt.get_context", status)
        return 0 if status else int(handle or 0)

    def _restore(self, previous: int) -> None:
        if previous not in (0, self.handle):
            self.try_twice(self._hand_back, previous)

    def _hand_back(self, previous: int) -> None:
        status = self.acl.bare("rt.set_context", previous)
        if status == NO_CONTEXT or (status and previous in _destroyed):
            self.acl.recent()
        elif status:
            raise self.acl.failure("rt.set_context", status)
