"""pyACL's calling conventions: statuses, null handles, and its own numbers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr import EngineUnavailable
from passmgr.errors import EngineError
from passmgr.protocols.devices import DeviceFailure, DeviceTimeout, OutOfDeviceMemory

HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
HUGE_PAGES_FIRST = 0
EVENT_SYNC, EVENT_TIME_LINE = 0x1, 0x8
FORMAT_ND = 2
REPEATED_INIT, NO_CONTEXT = 100002, 107002

_T = ir.DataType
TYPE_NUMBERS = {
    _T.FLOAT: 0,
    _T.FLOAT16: 1,
    _T.INT8: 2,
    _T.INT32: 3,
    _T.UINT8: 4,
    _T.INT16: 6,
    _T.UINT16: 7,
    _T.UINT32: 8,
    _T.INT64: 9,
    _T.UINT64: 10,
    _T.DOUBLE: 11,
    _T.BOOL: 12,
    _T.COMPLEX64: 16,
    _T.COMPLEX128: 17,
    _T.BFLOAT16: 27,
}
"""ACL's number for each element type, which differs from ONNX's."""
DTYPES: dict[int, np.dtype[Any]] = {number: t.numpy() for t, number in TYPE_NUMBERS.items()}

_MEANINGS = {
    100000: "bad parameter",
    100001: "ACL is not initialised",
    100002: "ACL is initialised already",
    100003: "bad file",
    100011: "bad model id",
    100037: "ACL is finalised already",
    107000: "bad parameter",
    107001: "bad device id",
    107002: "no current context",
    107003: "stream of another context",
    107004: "model of another context",
    145000: "bad parameter",
    145002: "bad model path",
    145003: "bad model id",
    145012: "bad length of a dynamic input",
    145013: "bad batch gear",
    145021: "bad shape",
    200000: "out of memory",
    207000: "not supported",
    207001: "out of device memory",
    207004: "no device",
    207007: "out of events",
    207008: "out of streams",
    245000: "out of memory",
    500000: "internal error",
    500002: "Graph Engine failure",
    507011: "the model's run failed",
    507014: "AI Core time-out",
    507015: "AI Core fault",
    507017: "AI CPU time-out",
    507018: "AI CPU fault",
    507033: "the device cannot be set up",
    507046: "time-out waiting for a stream",
    507047: "time-out waiting for an event",
    545001: "the model cannot be loaded",
}
_KINDS: dict[int, type[EngineError]] = {
    **dict.fromkeys((200000, 207001, 245000), OutOfDeviceMemory),
    **dict.fromkeys((507046, 507047), DeviceTimeout),
}


class Acl:
    """The `acl` module with every result checked. Functions go by dotted name: ``rt.free``."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self._functions: dict[str, Callable[..., Any]] = {}

    def has(self, name: str) -> bool:
        """Tell whether this release of CANN has the function."""
        if name not in self._functions:
            try:
                self._functions[name] = functools.reduce(getattr, name.split("."), self.module)
            except AttributeError:
                return False
        return True

    def bare(self, name: str, *arguments: Any) -> Any:
        """Call a function that returns no status."""
        if not self.has(name):
            raise EngineUnavailable(f"This release of CANN lacks acl.{name}. Upgrade it.")
        return self._functions[name](*arguments)

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a function whose status comes last, and return what comes first."""
        result = self.bare(name, *arguments)
        value, status = (result[0], result[-1]) if isinstance(result, tuple) else (None, result)
        if status:
            raise self.failure(name, status)
        return value

    def handle(self, name: str, *arguments: Any) -> int:
        """Call a function that returns a handle, or null on failure."""
        handle: int = self.bare(name, *arguments)
        if not handle:
            raise DeviceFailure(f"acl.{name} failed: it returned no handle.{self.recent()}")
        return handle

    def failure(self, name: str, status: int) -> EngineError:
        """Return the error for a status."""
        meaning = _MEANINGS.get(status, "see CANN's list of aclError codes")
        message = f"acl.{name} failed with {status} ({meaning}).{self.recent()}"
        return _KINDS.get(status, DeviceFailure)(message)

    def recent(self) -> str:
        """Return, and so clear, this thread's last message."""
        text = self.bare("get_recent_err_msg")
        return f" ACL said: {' '.join(text.split())[:1000]}" if text else ""
