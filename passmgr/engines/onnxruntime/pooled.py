"""Sessions for partitions: however many there are, they share one pool of threads."""

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.engines.onnxruntime.c_api import Api, api
from passmgr.engines.onnxruntime.lending import Loans
from passmgr.errors import EngineError
from passmgr.protocols.devices import Array, WrongShape
from passmgr.sdk.engines import when_abandoned
from passmgr.sdk.evaluation import Session, SessionSettings, Stepped, open_stepped, runnable
from passmgr.sdk.protos import nodes_of

_WORTH_THREADS = ("Attention", "Conv", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN")
_MOST_OWN_POOLS = 4
_own_pools: weakref.WeakSet[Session] = weakref.WeakSet()
_containers: "weakref.WeakValueDictionary[object, _Handle]" = weakref.WeakValueDictionary()
_thread = threading.local()

_PLAIN = {
    int(dtype): dtype.numpy()
    for dtype in ir.DataType
    if ir.DataType.UNDEFINED < dtype <= ir.DataType.FLOAT8E5M2FNUZ and dtype != ir.DataType.STRING
}
"""The types that numpy and ONNX Runtime lay out alike, and that its C API numbers as ONNX does."""
_CODES = {dtype: code for code, dtype in _PLAIN.items()}


def open_partition(
    model: onnx.ModelProto, settings: SessionSettings, seed: int | None
) -> "PooledSession | Session | Stepped":
    """Open a model whose external data is in the settings' folder. The model is edited.

    The shared pool has one size for the whole process, so a number of threads takes another.
    """
    if stepped := open_stepped(model, lambda part: open_partition(part, settings, seed)):
        return stepped
    if settings.threads and not _is_heavy(model):
        settings = replace(settings, threads=1)
    boundary = (*model.graph.input, *model.graph.output)
    if all(i.type.tensor_type.elem_type in _PLAIN for i in boundary) and (library := api()):
        return PooledSession(library, runnable(model, seed, settings.folder), settings)
    # Strings, sequences and packed types need the binding, where a pool serves one session.
    if settings.threads or not _is_heavy(model) or len(_own_pools) >= _MOST_OWN_POOLS:
        return Session(model, replace(settings, threads=settings.threads or 1), seed)
    session = Session(model, settings, seed)
    _own_pools.add(session)
    return session


def _is_heavy(model: onnx.ModelProto) -> bool:
    op_types = {node.op_type for node in nodes_of(model.graph)}
    return any(heavy in op_type for op_type in op_types for heavy in _WORTH_THREADS)


class _Handle:
    """An object of ONNX Runtime's, released with the last reference, which may be a stuck run's."""

    __slots__ = ("__weakref__", "_needs", "_release", "handle")

    def __init__(self, handle: int, release: Any, needs: object = None) -> None:
        self.handle, self._release, self._needs = handle, release, needs

    def __del__(self) -> None:
        self._release(self.handle)


class OrtValue(_Handle):
    """A tensor of ONNX Runtime's."""

    __slots__ = ("__array_interface__", "array")
    __array_interface__: dict[str, Any]
    array: Array


class PooledSession:
    """A model of plain tensors on the shared pool, which can write into its caller's memory."""

    def __init__(self, library: Api, model: onnx.ModelProto, settings: SessionSettings) -> None:
        self._api = library
        self.inputs = [info.name for info in model.graph.input]
        self.outputs = [info.name for info in model.graph.output]
        self._dtypes = [_PLAIN[info.type.tensor_type.elem_type] for info in model.graph.output]
        self._input_names, self._output_names = _texts(self.inputs), _texts(self.outputs)
        self._input_list = _handle_list(len(self.inputs))
        self._output_list = _handle_list(len(self.outputs))
        settings = replace(settings, reuse_buffers=True, memory_pattern=False)
        assert settings.folder is not None
        loans = Loans(model, settings.folder)
        values = {name: self.value(array) for name, array in loans.arrays.items()}
        container = _container(library, loans.family) if loans.family and values else None
        handles = {name: value.handle for name, value in values.items()}
        content = model.SerializeToString()
        handle = library.session(
            content, settings, handles, container.handle if container else None
        )
        self._session = _Handle(handle, library.ReleaseSession, needs=(values, container))
        loans.release()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Compute every output, as `passmgr.protocols.engines.Executable` asks."""
        results = self.compute([self.value(inputs[name]) for name in self.inputs])
        return dict(zip(self.outputs, results, strict=True))

    def value(self, given: Any) -> OrtValue:
        """Describe an array to ONNX Runtime, without copying one that is contiguous."""
        array = np.asarray(given, order="C")
        if array.dtype not in _CODES:
            raise EngineError(f"it was given a value of type {array.dtype}, which is no tensor's.")
        library, dims = self._api, (ctypes.c_int64 * array.ndim)(*array.shape)
        handle = library.make(
            library.CreateTensorWithDataAsOrtValue,
            library.memory,
            array.ctypes.data,
            array.nbytes,
            dims,
            array.ndim,
            _CODES[array.dtype],
        )
        value = OrtValue(handle, library.ReleaseValue)
        value.array = array
        return value

    def compute(self, inputs: Sequence[OrtValue]) -> list[Array]:
        """Return the outputs in new memory."""
        handles = self._output_list()
        self._call(inputs, handles)()
        values = [OrtValue(handle or 0, self._api.ReleaseValue) for handle in handles]
        return [self._array(v, dtype) for v, dtype in zip(values, self._dtypes, strict=True)]

    def bind(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> Callable[[], None]:
        """Return a call that computes in place, as `passmgr.protocols.devices.InPlace` asks."""
        return self.bind_values(
            [self.value(inputs[name]) for name in self.inputs],
            [self.value(outputs[name]) for name in self.outputs],
        )

    def bind_values(
        self, inputs: Sequence[OrtValue], outputs: Sequence[OrtValue]
    ) -> Callable[[], None]:
        """`bind`, for values in the order of `inputs` and `outputs`."""
        handles = self._output_list(*[value.handle for value in outputs])
        handles.values = outputs
        return self._call(inputs, handles)

    def close(self) -> None:
        """Let the session's memory go as soon as nothing uses it."""
        self._api.retire_arena()

    def _call(self, inputs: Sequence[OrtValue], outputs: Any) -> Callable[[], None]:
        library, run, session = self._api, self._api.Run, self._session
        handles = self._input_list(*[value.handle for value in inputs])
        handles.values = inputs
        arguments = self._input_names, handles, len(inputs), self._output_names, len(outputs)

        def call() -> None:
            options = getattr(_thread, "options", None) or _run_options(library)
            if status := run(session.handle, options.handle, *arguments, outputs):
                try:
                    library.check(status)
                except EngineError as error:
                    if "shape verification failed" in str(error):
                        raise WrongShape(str(error)) from None
                    raise

        return call

    def _array(self, value: OrtValue, dtype: np.dtype[Any]) -> Array:
        library = self._api
        about = library.make(library.GetTensorTypeAndShape, value.handle)
        rank = library.make(library.GetDimensionsCount, about)
        dims = (ctypes.c_int64 * rank)()
        library.check(library.GetDimensions(about, dims, rank))
        library.ReleaseTensorTypeAndShapeInfo(about)
        shape = tuple(dims)
        if 0 in shape:
            return np.empty(shape, dtype)
        value.__array_interface__ = {
            "version": 3,
            "data": (library.make(library.GetTensorMutableData, value.handle), False),
            "shape": shape,
            "typestr": f"|V{dtype.itemsize}",
        }
        return np.asarray(value).view(dtype)


def _container(library: Api, family: object) -> _Handle:
    """Return the packed weights of a model's gears. They are freed with the last session."""
    new = library.make(library.CreatePrepackedWeightsContainer)
    return _containers.setdefault(family, _Handle(new, library.ReleasePrepackedWeightsContainer))


def _run_options(library: Api) -> _Handle:
    """Make this thread's options for a run, so that ending its run leaves the others alone."""
    options = _thread.options = _Handle(library.run_options(), library.ReleaseRunOptions)
    when_abandoned(lambda: library.check(library.RunOptionsSetTerminate(options.handle)))
    return options


@functools.cache
def _handle_list(length: int) -> Any:
    """Return a type of C array, whose attribute ``values`` keeps what it lists alive."""
    return ctypes.c_void_p * length


def _texts(names: list[str]) -> Any:
    return (ctypes.c_char_p * len(names))(*[name.encode() for name in names])
