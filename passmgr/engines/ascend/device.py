"""An Ascend device, as the executor uses one."""

from collections.abc import Sequence
from pathlib import Path

from passmgr.engines.ascend import calls
from passmgr.engines.ascend.context import AclContext
from passmgr.engines.ascend.geared_kernel import GearedKernel
from passmgr.engines.ascend.kernel import OmKernel
from passmgr.engines.ascend.record import Compiled
from passmgr.engines.ascend.streams import AclEvent, AclStream, complete, milliseconds
from passmgr.errors import EngineError
from passmgr.protocols.devices import Array, DeviceTensor, DeviceTimeout
from passmgr.sdk.engines import read_record

_FORCE = "rt.destroy_stream_force"
_GRACE_SECONDS = 5.0
"""How long a stream that is being destroyed may take to finish its work."""


class AscendDevice:
    """A `passmgr.protocols.devices.Device` on an Ascend NPU, with an ACL context of its own.

    Sound streams and events that are given back are kept for reuse, so that `close` can release
    them in ACL's order: after the memory and the models.
    """

    def __init__(self, device_id: int) -> None:
        self._context = AclContext(device_id)
        self._streams: set[AclStream] = set()
        self._spare_streams: list[int] = []
        self._spare_events: dict[int, list[int]] = {}

    def attach(self) -> None:
        """Nothing to do: each call makes our context current, and then restores the thread's."""

    def load(self, out: Path, inputs: Sequence[str], outputs: Sequence[str]) -> OmKernel:
        record = read_record(Compiled, out)
        if record.gears is not None:
            return GearedKernel(self._context, out, record, record.gears, inputs, outputs)
        return OmKernel(self._context, out, record, inputs, outputs)

    def allocate(self, size: int) -> int:
        with self._context.current():
            return self._context.allocate(size)

    def free(self, address: int) -> None:
        self._release("rt.free", address)

    def allocate_host(self, size: int) -> int:
        with self._context.current():
            return self._context.allocate_host(size)

    def free_host(self, address: int) -> None:
        self._release("rt.free_host", address)

    def create_stream(self) -> AclStream:
        with self._context.current() as acl:
            spare = self._spare_streams
            handle = spare.pop() if spare else acl.call("rt.create_stream")
            stream = AclStream(self._context.own("rt.destroy_stream", handle))
        self._streams.add(stream)
        return stream

    def destroy_stream(self, stream: AclStream) -> None:
        if stream not in self._streams or not self._context.is_open:
            return
        self._streams.remove(stream)
        context = self._context
        with context.releasing():
            is_stuck = context.try_twice(self._is_stuck, stream)
            if stream.has_failed:
                forced = _FORCE if is_stuck and context.acl.has(_FORCE) else None
                context.release("rt.destroy_stream", stream.handle, through=forced)
            else:
                self._spare_streams.append(stream.handle)
            complete({stream: stream.covers.get(stream, 0)}, False)

    def create_event(self, timed: bool = False) -> AclEvent:
        flag = calls.EVENT_SYNC | (calls.EVENT_TIME_LINE if timed else 0)
        with self._context.current() as acl:
            spare = self._spare_events.setdefault(flag, [])
            handle = spare.pop() if spare else acl.call("rt.create_event_ex_with_flag", flag)
            return AclEvent(self._context.own("rt.destroy_event", handle), flag)

    def destroy_event(self, event: AclEvent) -> None:
        self._spare_events[event.flag].append(event.handle)

    def upload(self, target: DeviceTensor, source: Array, stream: AclStream) -> None:
        self._copy(target.address, source.ctypes.data, source.nbytes, calls.HOST_TO_DEVICE, stream)

    def download(self, target: Array, source: DeviceTensor, stream: AclStream) -> None:
        self._copy(target.ctypes.data, source.address, target.nbytes, calls.DEVICE_TO_HOST, stream)

    def record(self, event: AclEvent, stream: AclStream) -> None:
        with self._context.current() as acl:
            acl.call("rt.record_event", event.handle, stream.handle)
        event.covers = dict(stream.covers)

    def wait(self, stream: AclStream, event: AclEvent) -> None:
        with self._context.current() as acl:
            acl.call("rt.stream_wait_event", stream.handle, event.handle)
        stream.follow(event)

    def flush(self, streams: Sequence[AclStream]) -> None:
        """Nothing to do: ACL holds no work back."""

    def synchronize(self, stream: AclStream, timeout: float | None) -> None:
        with self._context.current() as acl:
            stream.finish(acl, timeout)

    def synchronize_event(self, event: AclEvent, timeout: float | None) -> None:
        with self._context.current() as acl:
            if timeout is not None and acl.has("rt.synchronize_event_with_timeout"):
                acl.call("rt.synchronize_event_with_timeout", event.handle, milliseconds(timeout))
            else:
                acl.call("rt.synchronize_event", event.handle)
            complete(event.covers, True)

    def elapsed(self, start: AclEvent, end: AclEvent) -> float:
        with self._context.current() as acl:
            return float(acl.call("rt.event_elapsed_time", start.handle, end.handle)) / 1000

    def close(self) -> None:
        for stream in list(self._streams):
            self.destroy_stream(stream)
        self._context.close()

    def _is_stuck(self, stream: AclStream) -> bool:
        """Wait for the stream, and tell whether it timed out, or failed once more."""
        has_failed = stream.has_failed
        try:
            stream.wait_until_idle(self._context.acl, _GRACE_SECONDS)
        except DeviceTimeout:
            return True
        except EngineError:
            if not has_failed:
                raise
            return True
        return False

    def _copy(self, target: int, source: int, size: int, kind: int, stream: AclStream) -> None:
        with self._context.current() as acl:
            acl.call("rt.memcpy_async", int(target), size, int(source), size, kind, stream.handle)

    def _release(self, release: str, handle: int) -> None:
        with self._context.releasing():
            self._context.release(release, int(handle))
