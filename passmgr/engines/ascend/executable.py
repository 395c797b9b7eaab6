"""One partition run by itself on numpy arrays, for callers of `Engine.load`."""

import operator
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from passmgr.engines.ascend.device import AscendDevice
from passmgr.engines.ascend.record import Compiled
from passmgr.errors import EngineError
from passmgr.protocols.devices import Array, DeviceSpec
from passmgr.sdk.engines import read_record
from passmgr.sdk.running import OpenDevice, Queue, unpinned


class OmExecutable:
    """An .om on its own device, copying in and out on every run. Compiled models use kernels."""

    def __init__(self, out: Path, device_id: int) -> None:
        record = read_record(Compiled, out)
        self._inputs = [port.name for port in record.inputs]
        self._outputs = [port.name for port in record.outputs]
        self._lock = threading.Lock()
        self._device = device = AscendDevice(device_id)
        self.close = weakref.finalize(self, device.close)
        try:
            self._kernel = device.load(out, self._inputs, self._outputs)
        except BaseException:
            with suppress(EngineError):
                self.close()
            raise

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        device = self._device
        opened = OpenDevice(device, DeviceSpec(), None)
        with self._lock, ExitStack() as held:
            held.callback(opened.close, operator.call)
            queue = Queue(opened)
            held.callback(device.destroy_stream, queue.handle)
            tensors = [queue.upload(np.asarray(inputs[name])) for name in self._inputs]
            device.synchronize(queue.handle, None)
            results = self._kernel.run(tensors, opened.tensor, queue.handle, None)
            arrays = queue.download(results)
            device.synchronize(queue.handle, None)
            return dict(zip(self._outputs, unpinned(arrays), strict=True))
