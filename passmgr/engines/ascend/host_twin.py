"""Computing a partition on the CPU when a tensor is empty, which ATC's models do not allow."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from passmgr import Executable
from passmgr.engines.ascend.calls import DEVICE_TO_HOST, HOST_TO_DEVICE
from passmgr.engines.ascend.context import AclContext
from passmgr.engines.cpu import Cpu
from passmgr.protocols.devices import Array, DeviceFailure, DeviceTensor

Placer = Callable[[int, tuple[int, ...], np.dtype[Any]], DeviceTensor]
"""Returns the tensor for the output at a position, given its shape and type."""


class HostTwin:
    """A partition's CPU version, loaded from `out` on first use. None says that there is none."""

    def __init__(
        self, context: AclContext, out: Path | None, inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self._context, self._out, self._inputs, self._outputs = context, out, inputs, outputs
        self._executable: Executable | None = None

    def compute(self, inputs: Sequence[DeviceTensor], place: Placer) -> list[DeviceTensor]:
        """Return the outputs, computed on the CPU. No queued work may be writing the inputs."""
        if self._out is None:
            raise DeviceFailure(
                "A tensor is empty, which this partition was not compiled for. "
                "Compile with its size variable, and without all_tensor_not_empty."
            )
        self._executable = self._executable or Cpu().load(self._out)
        arrays = map(self._read, inputs)
        results = self._executable.run(dict(zip(self._inputs, arrays, strict=True)))
        outputs = []
        for position, name in enumerate(self._outputs):
            array = np.require(results[name], requirements="C")
            outputs.append(place(position, array.shape, array.dtype))
            self._write(outputs[-1], array)
        return outputs

    def close(self) -> None:
        """Free the CPU's copy."""
        self._executable = None

    def _read(self, tensor: DeviceTensor) -> Array:
        array = np.empty(tensor.shape, tensor.dtype)
        if size := array.nbytes:
            with self._pinned(size) as host:
                source = int(tensor.address)
                self._context.acl.call("rt.memcpy", host, size, source, size, DEVICE_TO_HOST)
                ctypes.memmove(array.ctypes.data, host, size)
        return array

    def _write(self, tensor: DeviceTensor, array: Array) -> None:
        if size := array.nbytes:
            with self._pinned(size) as host:
                ctypes.memmove(host, array.ctypes.data, size)
                target = int(tensor.address)
                self._context.acl.call("rt.memcpy", target, size, host, size, HOST_TO_DEVICE)

    @contextmanager
    def _pinned(self, size: int) -> Iterator[int]:
        address = self._context.allocate_host(size)
        try:
            yield address
        finally:
            self._context.release("rt.free_host", address)
