"""The few functions of ONNX Runtime's C API that sessions need to share one pool of threads.

The Python binding has such a pool too, but once it is on, every ordinary session in the process
is refused. The wheel also ships the C library, whose environment is separate from the binding's.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Mapping
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from passmgr.sdk.evaluation import ort

_VERSION = 17
_P = c_void_p
_LOGGER = ctypes.CFUNCTYPE(None, _P, c_int, _P, _P, _P, c_char_p)
_INFO = 1
_LIBRARIES = ("libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll")

# Each function's place in the table, which is fixed for ever, and its arguments.
_FUNCTIONS: dict[str, tuple[int, tuple[Any, ...]]] = {
    "GetErrorMessage": (2, (_P,)),
    "DisableTelemetryEvents": (6, (_P,)),
    "CreateSessionFromArray": (8, (_P, c_char_p, c_size_t, _P, _P)),
    "Run": (9, (_P, _P, _P, _P, c_size_t, _P, c_size_t, _P)),
    "CreateSessionOptions": (10, (_P,)),
    "DisableMemPattern": (17, (_P,)),
    "SetSessionLogSeverityLevel": (22, (_P, c_int)),
    "SetSessionGraphOptimizationLevel": (23, (_P, c_int)),
    "SetIntraOpNumThreads": (24, (_P, c_int)),
    "CreateRunOptions": (39, (_P,)),
    "RunOptionsSetRunLogSeverityLevel": (41, (_P, c_int)),
    "RunOptionsSetTerminate": (46, (_P,)),
    "CreateTensorWithDataAsOrtValue": (49, (_P, _P, c_size_t, _P, c_size_t, c_int, _P)),
    "GetTensorMutableData": (51, (_P, _P)),
    "GetDimensionsCount": (61, (_P, _P)),
    "GetDimensions": (62, (_P, _P, c_size_t)),
    "GetTensorTypeAndShape": (65, (_P, _P)),
    "CreateCpuMemoryInfo": (69, (c_int, c_int, _P)),
    "ReleaseStatus": (93, (_P,)),
    "ReleaseSession": (95, (_P,)),
    "ReleaseValue": (96, (_P,)),
    "ReleaseRunOptions": (97, (_P,)),
    "ReleaseTensorTypeAndShapeInfo": (99, (_P,)),
    "ReleaseSessionOptions": (100, (_P,)),
    "CreateEnvWithGlobalThreadPools": (119, (c_int, c_char_p, _P, _P)),
    "DisablePerSessionThreads": (120, (_P,)),
    "CreateThreadingOptions": (121, (_P,)),
    "ReleaseThreadingOptions": (122, (_P,)),
    "AddSessionConfigEntry": (130, (_P, c_char_p, c_char_p)),
    "CreateAndRegisterAllocator": (144, (_P, _P, _P)),
    "SetGlobalInterOpNumThreads": (148, (_P, c_int)),
    "AddInitializer": (150, (_P, c_char_p, _P)),
    "CreatePrepackedWeightsContainer": (166, (_P,)),
    "ReleasePrepackedWeightsContainer": (167, (_P,)),
    "CreateSessionFromArrayWithPrepackedWeightsContainer": (
        169,
        (_P, c_char_p, c_size_t, _P, _P, _P),
    ),
    "UnregisterAllocator": (177, (_P, _P)),
    "SetUserLoggingFunction": (266, (_P, _LOGGER, _P)),
}
_LONG = {"Run", "ReleaseSession", *(name for name in _FUNCTIONS if "SessionFromArray" in name)}
"""Only these give up the GIL: taking it back costs more than the others do."""


class Api:
    """The functions by their C names, and the environment that owns the pool."""

    def __init__(self, table: int) -> None:
        entries = ctypes.cast(table, ctypes.POINTER(_P))
        for name, (index, arguments) in _FUNCTIONS.items():
            kind = ctypes.CFUNCTYPE if name in _LONG else ctypes.PYFUNCTYPE
            result = None if name.startswith("Release") else _P
            setattr(self, name, kind(result, *arguments)(entries[index]))
        pools = self.make(self.CreateThreadingOptions)
        self.check(self.SetGlobalInterOpNumThreads(pools, 1))
        self.environment = self.make(
            self.CreateEnvWithGlobalThreadPools, ort.LOG_LEVEL, b"passmgr", pools
        )
        self.ReleaseThreadingOptions(pools)
        self.check(self.DisableTelemetryEvents(self.environment))
        self.memory = self.make(self.CreateCpuMemoryInfo, 0, 0)
        self._arena = self.make(self.CreateCpuMemoryInfo, 1, 0)
        self._has_arena = False
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Callable[..., Any]:  # tells type checkers of the functions
        raise AttributeError(name)

    def check(self, status: int | None) -> None:
        """Raise what a status says, if there is one."""
        if status:
            message = ctypes.string_at(self.GetErrorMessage(status)).decode(errors="replace")
            self.ReleaseStatus(status)
            raise ort.RuntimeRefusal(RuntimeError(message))

    def make(self, function: Callable[..., Any], *arguments: object) -> int:
        """Call a function whose last argument receives a pointer or a size, and return that."""
        result = _P()
        self.check(function(*arguments, byref(result)))
        return result.value or 0

    def session(
        self,
        model: bytes,
        settings: ort.SessionSettings,
        loans: Mapping[str, int] = {},
        container: int | None = None,
        logger: object = None,
    ) -> int:
        """Open a session on the shared arena, and on the shared pool unless it asks for threads.

        Args:
            loans: Values to take for some initializers. They must outlive the session.
            container: Where it keeps what it packs from those, for other sessions too.
            logger: A `_LOGGER` that is told what the session does. It must outlive the session.
        """
        options = self.make(self.CreateSessionOptions)
        try:
            if settings.threads:
                self.check(self.SetIntraOpNumThreads(options, settings.threads))
            else:
                self.check(self.DisablePerSessionThreads(options))
            self.check(self.SetSessionGraphOptimizationLevel(options, settings.optimisation_level))
            self.check(self.SetSessionLogSeverityLevel(options, _INFO if logger else ort.LOG_LEVEL))
            if logger:
                self.check(self.SetUserLoggingFunction(options, logger, None))
            if not settings.memory_pattern:
                self.check(self.DisableMemPattern(options))
            # An arena for each session would hold the sum of all their peaks, and all of it cold.
            entries = {"session.use_env_allocators": "1", **settings.config_entries()}
            for key, text in entries.items():
                self.check(self.AddSessionConfigEntry(options, key.encode(), os.fsencode(text)))
            for name, value in loans.items():
                self.check(self.AddInitializer(options, name.encode(), value))
            with self._lock:
                if not self._has_arena:
                    self.check(self.CreateAndRegisterAllocator(self.environment, self._arena, None))
                    self._has_arena = True
                arguments = self.environment, model, len(model), options
                if container is None:
                    return self.make(self.CreateSessionFromArray, *arguments)
                create = self.CreateSessionFromArrayWithPrepackedWeightsContainer
                return self.make(create, *arguments, container)
        finally:
            self.ReleaseSessionOptions(options)

    def loading_log(self, model: bytes, settings: ort.SessionSettings) -> str:
        """Return what ONNX Runtime reports while it loads a model."""
        lines: list[bytes] = []
        logger = _LOGGER(lambda *arguments: lines.append(arguments[-1]))
        self.ReleaseSession(self.session(model, settings, logger=logger))
        return b"\n".join(lines).decode(errors="replace")

    def retire_arena(self) -> None:
        """Give later sessions a new arena. This one never shrinks, but ends with its last user."""
        with self._lock:
            if self._has_arena:
                self._has_arena = False
                self.check(self.UnregisterAllocator(self.environment, self._arena))

    def run_options(self) -> int:
        """Return new options for quiet runs."""
        options = self.make(self.CreateRunOptions)
        self.check(self.RunOptionsSetRunLogSeverityLevel(options, ort.LOG_LEVEL))
        return options


_opened: list[Api | None] = []
_opening = threading.Lock()


def api() -> Api | None:
    """Return the process's one `Api`, or None where this build of the wheel lacks the library."""
    with _opening:
        if not _opened:
            _opened.append(_open())
        return _opened[0]


def _open() -> Api | None:
    for path in (path for pattern in _LIBRARIES for path in ort.LIBRARY_FOLDER.glob(pattern)):
        try:
            get_base = ctypes.CDLL(str(path)).OrtGetApiBase
        except (OSError, AttributeError):
            continue
        get_base.restype = ctypes.POINTER(_P)
        table = ctypes.CFUNCTYPE(_P, ctypes.c_uint32)(get_base()[0])(_VERSION)
        if table:
            return Api(table)
    return None
