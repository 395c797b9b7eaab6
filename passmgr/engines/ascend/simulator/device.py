"""The simulated NPU's device: memory that only copies reach, and streams and events."""

import bisect
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from passmgr import Executable
from passmgr.engines.ascend.simulator.streams import Item, Stream, StreamRunner
from passmgr.errors import EngineError
from passmgr.protocols import devices
from passmgr.protocols.devices import Array, DeviceFailure, DeviceTensor, WrongShape
from passmgr.sdk.providers import PooledSession, SequenceSession
from passmgr.sdk.running import aligned, unload

_WORTH_A_THREAD = 300e-6
"""Seconds. Handing shorter work to another thread costs more than overlapping it saves."""
_POISON = 0xFF
"""What new memory holds: NaN in every float type of 16 bits or more, and -1 in an integer."""


class _Event:
    __slots__ = ("count", "stream", "time", "timed")

    def __init__(self, timed: bool) -> None:
        self.stream: Stream | None = None
        self.count, self.time, self.timed = 0, 0.0, timed


class _Cached:
    """A tensor as an array and as ONNX Runtime's value, and the latest launch that filled it."""

    __slots__ = ("call", "inputs", "value", "view")

    def __init__(self, view: Array) -> None:
        self.view = view
        self.value = self.inputs = self.call = None


class _Results(list[Any]):
    """A kernel's outputs. The tensors that it adds to sequences get device memory after it ends."""

    def __init__(self) -> None:
        self.unplaced: list[DeviceTensor] = []

    def keep(self, array: Array) -> DeviceTensor | Array:
        """Return an item for a sequence."""
        if array.dtype.kind in "OUS":
            return array
        tensor = DeviceTensor(0, array.shape, array.dtype)
        tensor.cached = _Cached(array.copy())
        self.unplaced.append(tensor)
        return tensor


class SimulatedDevice:
    """A `passmgr.protocols.devices.Device` on the CPU."""

    def __init__(self, load: Callable[[Path], Executable]) -> None:
        self._load = load
        self.streams = StreamRunner(_kernel_of)
        self._starts: list[int] = []
        self._memory: dict[int, Array] = {}
        self._pinned: dict[int, Array] = {}
        self._lock = threading.Lock()

    def attach(self) -> None:
        pass

    def load(self, out: Path, inputs: Sequence[str], outputs: Sequence[str]) -> "SimulatedKernel":
        return SimulatedKernel(self, self._load(out), inputs, outputs)

    def allocate(self, size: int) -> int:
        memory = _poisoned(size)
        address: int = memory.ctypes.data
        with self._lock:
            self._memory[address] = memory
            bisect.insort(self._starts, address)
        return address

    def free(self, address: int) -> None:
        with self._lock:
            del self._memory[address]
            del self._starts[bisect.bisect_left(self._starts, address)]

    def allocate_host(self, size: int) -> int:
        memory = _poisoned(size)
        address: int = memory.ctypes.data
        self._pinned[address] = memory
        return address

    def free_host(self, address: int) -> None:
        del self._pinned[address]

    def view(self, tensor: DeviceTensor) -> Array:
        """Return the tensor's memory, which the view keeps alive for a kernel that is stuck."""
        if tensor.cached is None:
            with self._lock:
                place = bisect.bisect_right(self._starts, tensor.address) - 1
                start = self._starts[place] if place >= 0 else None
                if (
                    start is None
                    or tensor.address + tensor.nbytes > start + self._memory[start].size
                ):
                    raise DeviceFailure(f"{tensor} lies outside the device's allocations.")
                memory = self._memory[start]
            view = np.ndarray(tensor.shape, tensor.dtype, memory, tensor.address - start)
            tensor.cached = _Cached(view)
        array: Array = tensor.cached.view
        return array

    def create_stream(self) -> Stream:
        return self.streams.create()

    def destroy_stream(self, stream: Stream) -> None:
        self.streams.destroy(stream)

    def create_event(self, timed: bool = False) -> _Event:
        return _Event(timed)

    def destroy_event(self, event: _Event) -> None:
        event.stream = None

    def upload(self, target: DeviceTensor, source: Array, stream: Stream) -> None:
        stream.add((self.view(target).__setitem__, ..., source))

    def download(self, target: Array, source: DeviceTensor, stream: Stream) -> None:
        stream.add((target.__setitem__, ..., self.view(source)))

    def record(self, event: _Event, stream: Stream) -> None:
        if event.timed:
            stream.add((_stamp, event, None))
        event.stream, event.count = stream, stream.issued

    def wait(self, stream: Stream, event: _Event) -> None:
        if event.stream is not None:
            stream.add((None, event.stream, event.count))

    def flush(self, streams: Sequence[Stream]) -> None:
        self.streams.start_long_work()

    def synchronize(self, stream: Stream, timeout: float | None) -> None:
        self.streams.finish(stream, stream.issued, timeout)

    def synchronize_event(self, event: _Event, timeout: float | None) -> None:
        if event.stream is not None:
            self.streams.finish(event.stream, event.count, timeout)

    def elapsed(self, start: _Event, end: _Event) -> float:
        return end.time - start.time

    def close(self) -> None:
        for stream in self.streams.all:
            self.streams.destroy(stream)


class SimulatedKernel:
    """A partition that reads and writes the simulated device's memory."""

    def __init__(
        self,
        device: SimulatedDevice,
        executable: Executable,
        inputs: Sequence[str],
        outputs: Sequence[str],
    ) -> None:
        self._device, self._executable = device, executable
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._seconds = float("inf")
        self._in_place = (
            executable
            if type(executable) is PooledSession
            and (executable.inputs, executable.outputs) == (self._inputs, self._outputs)
            else None
        )

    def launch(
        self, inputs: Sequence[Any], outputs: Sequence[DeviceTensor], stream: Stream
    ) -> None:
        stream.add((self._compute_into, inputs, outputs))
        if self._seconds > _WORTH_A_THREAD:
            stream.long_until = stream.issued

    def run(
        self,
        inputs: Sequence[Any],
        allocate: devices.Allocator,
        stream: Stream,
        timeout: float | None,
    ) -> list[Any]:
        results = _Results()
        stream.add((self._compute, inputs, results))
        self._device.synchronize(stream, timeout)
        if not isinstance(self._executable, SequenceSession):
            return [self._stored(result, allocate) for result in results]
        for item in results.unplaced:
            placed = self._stored(item.cached.view, allocate)
            item.address, item.owner, item.cached = placed.address, placed.owner, placed.cached
        return [r if isinstance(r, list) else self._stored(r, allocate) for r in results]

    def close(self) -> None:
        unload(self._executable)

    def _compute(self, inputs: Sequence[Any], results: _Results) -> None:
        try:
            if self._in_place:
                results += self._in_place.compute(self._values(self._in_place, inputs))
                return
            given: Mapping[str, Any]
            named = zip(self._inputs, inputs, strict=True)
            if isinstance(self._executable, SequenceSession):
                feeds = {n: v if isinstance(v, list) else self._viewed(v) for n, v in named}
                given = self._executable.run(feeds, self._viewed, results.keep)
            else:
                given = self._executable.run({name: self._viewed(value) for name, value in named})
        except EngineError as error:
            raise DeviceFailure(str(error), self) from error
        if missing := [name for name in self._outputs if name not in given]:
            raise DeviceFailure(f"it returned no value for {missing[0]!r}.", self)
        results += [given[name] for name in self._outputs]

    def _compute_into(self, inputs: Sequence[Any], outputs: Sequence[DeviceTensor]) -> None:
        started, session = time.perf_counter(), self._in_place
        if session:
            cached = outputs[0].cached
            if cached is not None and cached.inputs == inputs:
                call = cached.call
            else:
                call = session.bind_values(*(self._values(session, t) for t in (inputs, outputs)))
                if all(tensor.owner is None for tensor in (*inputs, *outputs)):  # all in the arena
                    outputs[0].cached.inputs, outputs[0].cached.call = inputs, call
            try:
                call()
            except EngineError as error:
                kind = WrongShape if isinstance(error, WrongShape) else DeviceFailure
                raise kind(str(error), self) from error
        else:
            results = _Results()
            self._compute(inputs, results)
            for tensor, result in zip(outputs, map(np.asarray, results), strict=True):
                if (result.shape, result.dtype) != (tensor.shape, tensor.dtype):
                    raise WrongShape(f"an output is not {tensor}, as was planned.", self)
                np.copyto(self._device.view(tensor), result)
        self._seconds = time.perf_counter() - started

    def _values(self, session: PooledSession, tensors: Sequence[DeviceTensor]) -> list[Any]:
        for tensor in tensors:
            if tensor.cached is None or tensor.cached.value is None:
                value = session.value(self._device.view(tensor))
                tensor.cached.value = value
        return [tensor.cached.value for tensor in tensors]

    def _viewed(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._viewed(item) for item in value]
        return self._device.view(value) if isinstance(value, DeviceTensor) else value

    def _stored(self, value: Any, allocate: devices.Allocator) -> Any:
        if isinstance(value, list):
            return [self._stored(item, allocate) for item in value]
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OUS":
            return value
        tensor = allocate(value.shape, value.dtype)
        np.copyto(self._device.view(tensor), value)
        return tensor


def _kernel_of(item: Item) -> SimulatedKernel | None:
    owner = getattr(item[0], "__self__", None)
    return owner if isinstance(owner, SimulatedKernel) else None


def _stamp(event: _Event, _: None) -> None:
    event.time = time.perf_counter()


def _poisoned(size: int) -> Array:
    try:
        memory = aligned(size)
    except (MemoryError, ValueError):
        raise devices.OutOfDeviceMemory(
            f"The host lacks {size:,} bytes to simulate them."
        ) from None
    memory.fill(_POISON)
    return memory
