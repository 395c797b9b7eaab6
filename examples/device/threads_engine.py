"""An engine with a device: memory that only copies reach, and streams that really overlap.

The device is simulated. Its memory is the host's, and each stream is a thread. Beside each method
stands the call that a driver would get, by CUDA's name for it.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from ctypes import c_byte
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from passmgr import Verdict
from passmgr.engines.cpu import Cpu
from passmgr.protocols.devices import (
    DeviceFailure,
    DeviceSpec,
    DeviceTimeout,
    OutOfDeviceMemory,
    WrongShape,
)


@dataclass(frozen=True)
class Threads(Cpu):
    """Compiles as the CPU does, and runs on a `Device`."""

    name = "threads"
    simulated = True

    megabytes: int = 256
    streams: int = 4

    def support(self, model):
        verdicts = super().support(model)
        for node in verdicts:
            if not all(is_plain(value) for value in (*node.inputs, *node.outputs) if value):
                verdicts[node] = Verdict.no("it takes only tensors of plain numbers", "type")
        return verdicts

    def device_spec(self):
        """The scheduler plans with this, so it must need no device."""
        capacity = self.megabytes << 20
        return DeviceSpec(alignment=64, padding=0, capacity=capacity, max_streams=self.streams)

    def open_device(self, device_id):
        return Device(self)


def is_plain(value):
    is_tensor = isinstance(value.type, ir.TensorType)
    return not value.name or (is_tensor and value.dtype.numpy().kind in "biuf")


def view(tensor):
    """Return a `DeviceTensor` as an array. Only code that runs on a stream may look at it."""
    memory = (c_byte * tensor.nbytes).from_address(tensor.address)
    return np.frombuffer(memory, tensor.dtype).reshape(tensor.shape)


class Stream:
    """Does its work in order. After a failure it does no more, and each wait raises that."""

    def __init__(self):
        self.thread = ThreadPoolExecutor(1)
        self.last = Future()
        self.last.set_result(None)

    def queue(self, work):
        before = self.last

        def step():
            before.result()
            return work()

        self.last = self.thread.submit(step)
        return self.last


class Event:
    """Stands for the work that was queued before its latest `record`. The result is a time."""

    mark = None


def finish(future, timeout):
    if wait([future], timeout).not_done:
        raise DeviceTimeout(f"the device gave no answer in {timeout:g} s.")
    return future.result()


class Device:
    def __init__(self, engine):
        self.engine, self.blocks, self.pinned = engine, {}, {}

    def attach(self):  # cudaSetDevice
        pass

    def load(self, out, inputs, outputs):  # cuModuleLoad
        return Kernel(self.engine.load(out), inputs, outputs)

    def allocate(self, size):  # cudaMalloc
        if size + sum(map(len, self.blocks.values())) > self.engine.megabytes << 20:
            raise OutOfDeviceMemory(f"there is no room for {size:,} more bytes.")
        return self._take(size, self.blocks)

    def free(self, address):  # cudaFree
        del self.blocks[address]

    def allocate_host(self, size):  # cudaMallocHost
        return self._take(size, self.pinned)

    def free_host(self, address):  # cudaFreeHost
        del self.pinned[address]

    def _take(self, size, blocks):
        spare = np.full(size + 64, 0xFF, np.uint8)  # NaN, so that a missing copy shows
        block = spare[-spare.ctypes.data % 64 :][:size]
        blocks[block.ctypes.data] = block
        return block.ctypes.data

    def create_stream(self):  # cudaStreamCreate
        return Stream()

    def destroy_stream(self, stream):  # cudaStreamDestroy
        stream.thread.shutdown()

    def create_event(self, timed=False):  # cudaEventCreate
        return Event()

    def destroy_event(self, event):  # cudaEventDestroy
        pass

    def upload(self, target, source, stream):  # cudaMemcpyAsync
        stream.queue(lambda: np.copyto(view(target), source))

    def download(self, target, source, stream):  # cudaMemcpyAsync
        stream.queue(lambda: np.copyto(target, view(source)))

    def record(self, event, stream):  # cudaEventRecord
        event.mark = stream.queue(time.perf_counter)

    def wait(self, stream, event):  # cudaStreamWaitEvent
        if event.mark is not None:
            stream.queue(event.mark.result)  # of the mark as it is now, which a record replaces

    def flush(self, streams):  # nothing is held back
        pass

    def synchronize(self, stream, timeout):  # cudaStreamSynchronize
        finish(stream.last, timeout)

    def synchronize_event(self, event, timeout):  # cudaEventSynchronize
        if event.mark is not None:
            finish(event.mark, timeout)

    def elapsed(self, start, end):  # cudaEventElapsedTime
        return end.mark.result() - start.mark.result()

    def close(self):  # cudaDeviceReset
        self.blocks.clear()
        self.pinned.clear()


class Kernel:
    """One loaded partition. Its values come in the order of the names that `load` was given."""

    def __init__(self, executable, inputs, outputs):
        self.executable, self.inputs, self.outputs = executable, inputs, outputs

    def launch(self, inputs, outputs, stream):  # cuLaunchKernel
        """Where the shapes are known, the outputs have their places already, and nothing waits."""
        stream.queue(lambda: self._store(self._compute(inputs), outputs))

    def run(self, inputs, allocate, stream, timeout):
        """Where they are not, the outputs get their places once they are computed."""
        results = finish(stream.queue(lambda: self._compute(inputs)), timeout)
        outputs = [allocate(result.shape, result.dtype) for result in results]
        finish(stream.queue(lambda: self._store(results, outputs)), timeout)
        return outputs

    def close(self):  # cuModuleUnload
        self.executable = None

    def _compute(self, inputs):
        try:
            results = self.executable.run(dict(zip(self.inputs, map(view, inputs), strict=True)))
        except Exception as error:
            raise DeviceFailure(str(error), self) from error  # so that the partition is named
        return [results[name] for name in self.outputs]

    def _store(self, results, outputs):
        for result, tensor in zip(results, outputs, strict=True):
            if result.shape != tensor.shape:
                raise WrongShape(f"an output is not {tensor}, as was planned.", self)
            np.copyto(view(tensor), result)
