"""Engines and models as bytes, for a process of our own. Weights follow on demand.

A model is pickled node by node, and not as ONNX, so that the engine sees the very model: with its
`meta`, its inferred types, and names that nothing has repaired.
"""

import copyreg
import functools
import io
import pickle
import sys
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from passmgr.ir.copying import MODEL_FIELDS
from passmgr.ir.custom.operator import Operator, registered
from passmgr.ir.io.streaming import DiskTensor
from passmgr.ir.io.tensors import wrap
from passmgr.ir.writing import collector_paused

_LARGEST_SENT_BYTES = 2**12
_TENSORS = (ir.Tensor, ir.PackedTensor, ir.TensorProtoTensor, ir.ExternalTensor, ir.LazyTensor)
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_pickling = threading.Lock()

Definitions = dict[tuple[str, str], object]
"""The classes and functions that a pickle names, by module and name."""
_received: list[Operator] = []


def pack_engine(engine: object) -> tuple[bytes, Definitions]:
    """Pickle an engine, with the code of every class and function that a child could not import."""
    import cloudpickle

    named: Definitions = {}
    unreachable = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if type(item) in _LOCKS:
                return _new_lock, (_LOCKS[type(item)] is threading.RLock,)
            is_code = isinstance(item, type | type(pack_engine))
            module = sys.modules.get(item.__module__) if is_code else None
            module = item if isinstance(item, type(sys)) else module
            registered = cloudpickle.list_registry_pickle_by_value()
            if module and module.__name__ not in registered and not _is_importable(module):
                cloudpickle.register_pickle_by_value(module)
                unreachable.append(module)
            reduced = super().reducer_override(item)
            if is_code and reduced is NotImplemented:
                named[item.__module__, item.__qualname__] = item
            return reduced

    file = io.BytesIO()
    with _pickling:
        try:
            Pickler(file).dump(engine)
        finally:
            for module in unreachable:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue(), named


def pack_operators(domains: Container[str] | None = None) -> bytes:
    """Pickle the operators that only this process has declared, or those of some domains."""
    wanted = [each for each in registered() if domains is None or each.domain in domains]
    return pack_engine(wanted)[0] if wanted else b""


def unpack_operators(content: bytes) -> None:
    """Declare what `pack_operators` sent, in place of what was sent before."""
    while _received:
        _received.pop().unregister()
    _received.extend(each.register() for each in (pickle.loads(content) if content else ()))


def _new_lock(is_reentrant: bool) -> object:
    return threading.RLock() if is_reentrant else threading.Lock()


def _is_importable(module: Any) -> bool:
    """Tell whether importing its name would find its file, as it may not for a plugin or a test."""
    file, parts = getattr(module, "__file__", None) or "", module.__name__.split(".")
    is_known = parts[0] in sys.stdlib_module_names or parts[0] == "__main__"
    if is_known or not file.endswith(".py") or sys.modules.get(module.__name__) is not module:
        return True
    path = spec = None
    for count in range(1, len(parts) + 1):
        specs = (finder.find_spec(".".join(parts[:count]), path) for finder in sys.meta_path)
        if (spec := next(filter(None, specs), None)) is None:
            return False
        path = list(spec.submodule_search_locations or ())
    return spec is not None and Path(spec.origin or "").resolve() == Path(file).resolve()


def pack_model(model: ir.Model) -> tuple[bytes, list[ir.TensorProtocol]]:
    """Pickle a model, and return the tensors that were left out, by number. O(V + E)."""
    held: list[ir.TensorProtocol] = []

    def reduce_tensor(tensor: Any) -> Any:
        content: int | bytes = len(held)
        fields = {"name": tensor.name, **_notes(tensor)}
        if tensor.dtype == ir.DataType.STRING:
            strings = ir.serde.serialize_tensor(tensor).string_data[:]
            return _made, (ir.StringTensor, [strings], {"shape": tensor.shape, **fields}, {})
        if tensor.nbytes > _LARGEST_SENT_BYTES:
            held.append(tensor)
        else:
            content = tensor.tobytes()
        return _tensor, (content, tensor.dtype, tensor.shape.numpy(), fields, dict(tensor.meta))

    file = io.BytesIO()
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    tensors: dict[type, Any] = dict.fromkeys(
        (*_TENSORS, ir.StringTensor, DiskTensor), reduce_tensor
    )
    pickler.dispatch_table = {**copyreg.dispatch_table, **_REDUCERS, **tensors}
    with collector_paused():
        pickler.dump(model)
    return file.getvalue(), held


def unpack_model(content: bytes, fetch: Callable[[int], bytearray]) -> ir.Model:
    """Rebuild a model. `fetch` is called with a tensor's number whenever that is read."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return functools.partial(_tensor, fetch=fetch) if found is _tensor else found

    with collector_paused():
        model: ir.Model = Unpickler(io.BytesIO(content)).load()
    return model


def _tensor(
    content: int | bytes,
    dtype: ir.DataType,
    dims: Sequence[int],
    fields: Mapping[str, Any],
    meta: Mapping[str, Any],
    *,
    fetch: Callable[[int], bytearray],
) -> ir.TensorProtocol:
    header = onnx.TensorProto(data_type=dtype.value, dims=dims)
    if isinstance(content, int):

        def read() -> ir.TensorProtocol:
            return wrap(header, memoryview(fetch(content)))

        return _made(ir.LazyTensor, (read, dtype, ir.Shape(dims)), fields, meta)  # type: ignore[no-any-return]
    tensor = wrap(header, content)
    tensor.name, tensor.doc_string = fields["name"], fields["doc_string"]
    tensor.metadata_props.update(fields["metadata_props"])
    return tensor


def _made(kind: type, arguments: Any, fields: Mapping[str, Any], meta: Mapping[str, Any]) -> Any:
    made = kind(*arguments, **fields)
    if meta:
        made.meta.update(meta)
    return made


def _notes(item: Any) -> dict[str, Any]:
    return {"doc_string": item.doc_string, "metadata_props": dict(item.metadata_props)}


def _reduced(item: Any, *arguments: object, **fields: object) -> Any:
    return _made, (type(item), arguments, fields | _notes(item), dict(item.meta))


def _value(value: ir.Value) -> Any:
    """Without its producer and its uses, so that pickle does not recurse along the graph."""
    tensor = value.const_value
    return _reduced(value, name=value.name, type=value.type, shape=value.shape, const_value=tensor)


def _node(node: ir.Node) -> Any:
    names = ("name", "overload", "version", "outputs", "device_configurations")
    fields = {name: getattr(node, name) for name in names}
    attributes = list(node.attributes.values())
    return _reduced(node, node.domain, node.op_type, node.inputs, attributes, **fields)


def _graph(graph: ir.Graph) -> Any:
    return _reduced(
        graph,
        list(graph.inputs),
        list(graph.outputs),
        initializers=list(graph.initializers.values()),
        nodes=list(graph),
        opset_imports=graph.opset_imports,
        name=graph.name,
    )


def _function(function: ir.Function) -> Any:
    fields = {"graph": function.graph, "attributes": list(function.attributes.values())}
    return _made, (ir.Function, function.identifier(), fields, {})


def _model(model: ir.Model) -> Any:
    fields = {name: getattr(model, name) for name in MODEL_FIELDS}
    return _reduced(model, model.graph, functions=list(model.functions.values()), **fields)


_REDUCERS: dict[type, Callable[[Any], Any]] = {
    ir.Value: _value,
    ir.Node: _node,
    ir.Graph: _graph,
    ir.Function: _function,
    ir.Model: _model,
}
