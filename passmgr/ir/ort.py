"""The one module that imports ONNX Runtime, and the one way to open a session in it."""

import ctypes
import functools
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from passmgr.errors import EngineError
from passmgr.ir.protos import nodes_of, plain_domain, schema_of
from passmgr.threads import when_abandoned

VERSION: str = onnxruntime.__version__
LIBRARY_FOLDER = Path(onnxruntime.__file__).parent / "capi"
"""Where the wheel keeps its C library."""
InferenceSession: Any = onnxruntime.InferenceSession
"""The real class, also in a program that has put passmgr's in its place."""
LOG_LEVEL = 4
"""Fatal errors only. Any other reaches the caller as a `RuntimeRefusal`."""

_DEVICE_TYPES = ("NPU", "GPU", "CPU")

_thread = threading.local()
_registering = threading.Lock()


class RuntimeRefusal(EngineError):
    """ONNX Runtime would not load or run a model."""

    def __init__(self, error: Exception) -> None:
        # Its messages start with a status and often with a place in its own source.
        text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error).strip())
        text = re.sub(
            r"/\S+\.(?:cc|h):\d+ (?:.*? was false\. |\S.*?\)(?: const)? (?=[A-Z]))?", "", text
        )
        super().__init__(" ".join(text.split())[:1000])
        self.status = type(error).__name__


@dataclass(frozen=True, kw_only=True)
class SessionSettings:
    """How a model is loaded, through the Python binding or through the C API.

    Attributes:
        optimise: Whether the graph is optimised, which can change results: ``x + 0.0`` is dropped.
        folder: Where the model's external data is.
        threads: The size of the session's own pool; 0 for one thread a core.
        providers: As ONNX Runtime takes them. A plugin comes alone, as its name and its options.
        config: Further settings of the session, by ONNX Runtime's own keys.
        reuse_buffers: Whether values share memory. That trusts inferred shapes, and fails where
            they are wrong. The C API always does it.
        memory_pattern: Whether one run's allocations are planned from the last.
        arena: Whether freed memory is kept for later runs.
        prepack: Whether constant operands are laid out anew, which changes the order of a sum.
    """

    optimise: bool = False
    folder: Path | None = None
    threads: int = 0
    providers: Sequence[Any] = ("CPUExecutionProvider",)
    config: Mapping[str, str] = field(default_factory=dict)
    reuse_buffers: bool = False
    memory_pattern: bool = True
    arena: bool = True
    prepack: bool = True

    @property
    def optimisation_level(self) -> int:
        """ONNX Runtime's number for all optimisations, or for none."""
        return 99 if self.optimise else 0

    def config_entries(self) -> dict[str, str]:
        """Return the settings that ONNX Runtime takes as text."""
        # A session's own pool that spins on after its run starves the session that runs next.
        entries = {"session.force_spinning_stop": "1"}
        if not self.prepack:
            entries["session.disable_prepacking"] = "1"
        if self.optimise:  # or the integer products that it fuses would saturate
            entries["session.x64quantprecision"] = "1"
        if self.folder is not None:
            entries["session.model_external_initializers_file_folder_path"] = str(self.folder)
        return entries | dict(self.config)


ONE_THREAD = SessionSettings(threads=1)
"""The settings of a session that starts no threads."""


def open_session(model: bytes, settings: SessionSettings) -> Any:
    """Return an ``onnxruntime.InferenceSession`` of the serialised model.

    Raises:
        RuntimeRefusal: It does not load.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel(
        settings.optimisation_level
    )
    options.log_severity_level = LOG_LEVEL
    options.intra_op_num_threads = settings.threads
    options.enable_mem_reuse = settings.reuse_buffers
    options.enable_mem_pattern = settings.memory_pattern
    options.enable_cpu_mem_arena = settings.arena
    for key, text in settings.config_entries().items():
        options.add_session_config_entry(key, text)
    providers: list[Any] | None = list(settings.providers)
    try:
        match providers:
            # Named in the list, a plugin would be passed over without a word.
            case [(name, given)] if devices := _plugin_devices().get(name):
                options.add_provider_for_devices(devices[:1], dict(given))
                providers = None
        return InferenceSession(model, options, providers, enable_fallback=False)
    except Exception as error:  # its exceptions have no common base
        raise RuntimeRefusal(error) from error


def run_options() -> Any:
    """Return this thread's options for a run, so that ending its run leaves the others alone."""
    options = getattr(_thread, "options", None)
    if options is None:
        options = _thread.options = onnxruntime.RunOptions()
        options.log_severity_level = LOG_LEVEL
        when_abandoned(lambda: setattr(options, "terminate", True))
    return options


def packed_value(array: np.ndarray[Any, Any], dtype: ir.DataType) -> Any:
    """Return an ``OrtValue`` of a type that the binding takes no array of, such as int4."""
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), int(dtype))
    packed = ir.Tensor(array, dtype).tobytes()
    if len(packed) != value.tensor_size_in_bytes():
        raise ValueError(f"an array of {array.dtype} is no {dtype.name.lower()} tensor")
    if packed:
        ctypes.memmove(value.data_ptr(), packed, len(packed))
    return value


def available_providers() -> list[str]:
    """Return the execution providers that this build has."""
    return list(onnxruntime.get_available_providers())


def plugin_libraries() -> dict[str, Path]:
    """Return the library of each plugin provider that is registered, and has found a device."""
    found = _plugin_devices().items()
    return {name: Path(devices[0].ep_metadata["library_path"]) for name, devices in found}


def register_plugin(library: Path, name: str) -> None:
    """Load a plugin's library, which runs its code, unless that was done.

    Args:
        name: What its provider is called, if the library leaves that to the caller.
    """
    with _registering:
        if library.resolve() not in map(Path.resolve, plugin_libraries().values()):
            try:
                onnxruntime.register_execution_provider_library(name, str(library))
                if library not in plugin_libraries().values():  # so that it may be tried again
                    onnxruntime.unregister_execution_provider_library(name)
            except Exception as error:  # its exceptions have no common base
                raise RuntimeRefusal(error) from error


def _plugin_devices() -> dict[str, list[Any]]:
    """Return each plugin's devices, with the one that is most of an accelerator first."""
    found: dict[str, list[Any]] = {}
    devices = onnxruntime.get_ep_devices()
    for device in sorted(devices, key=lambda d: _DEVICE_TYPES.index(d.device.type.name)):
        if "library_path" in device.ep_metadata:
            found.setdefault(device.ep_name, []).append(device)
    return found


def assignment(session: Any) -> list[tuple[str, list[str]]]:
    """Return the provider and the node names of each part of a session that recorded them."""
    parts = session.get_provider_graph_assignment_info()
    return [(part.ep_name, [node.name for node in part.get_nodes()]) for part in parts]


def known_providers() -> set[str]:
    """Return the execution providers that any build may have, and the registered plugins."""
    return {*onnxruntime.get_all_providers(), *available_providers()}


@functools.cache
def operators_with_kernels() -> frozenset[tuple[str, str]]:
    """Return the domain and name of each operator that has a CPU kernel, for any type or opset."""
    kernels = onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    return frozenset((k.domain, k.op_name) for k in kernels if k.provider == "CPUExecutionProvider")


def operator_schemas() -> list[Any]:
    """Return the definition of each operator that the runtime knows, ONNX's and its own."""
    return list(onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema())


def lower_opset(proto: onnx.ModelProto) -> None:
    """Claim the newest opset that the runtime knows, where that changes no operator used."""
    for entry in proto.opset_import:
        if plain_domain(entry.domain) or entry.version <= newest_opset():
            continue
        used = {node.op_type for node in nodes_of(proto.graph) if not plain_domain(node.domain)}
        definitions = (schema_of("", op_type, entry.version) for op_type in used)
        if all(d is None or d.since_version <= newest_opset() for d in definitions):
            entry.version = newest_opset()


@functools.cache
def newest_opset() -> int:
    """Return the newest opset of ONNX that the runtime loads."""
    info = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [])
    graph = onnx.helper.make_graph([], "probe", [info], [info])
    for version in range(onnx.defs.onnx_opset_version(), 7, -1):
        imports = [onnx.helper.make_opsetid("", version)]
        model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=8)
        try:
            open_session(model.SerializeToString(), ONE_THREAD)
        except RuntimeRefusal:
            continue
        return version
    return 7
