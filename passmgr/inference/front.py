"""Sessions of ONNX Runtime that compute nothing, and its values as numpy's.

ONNX Runtime's `IOBinding` takes only a session of its own, and hides what was bound to it. So do
its options. A model without nodes, whose inputs are its outputs, hands all of that back.
"""

import ctypes
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from passmgr.errors import EngineError, InputError
from passmgr.ir import ort
from passmgr.ir.io import maps
from passmgr.ir.reference.feeds import dtype_name
from passmgr.ir.reference.sessions import needs_ml_dtypes

State = onnxruntime.capi.onnxruntime_pybind11_state


class InvalidValue(InputError, ValueError):
    """Also of the class that ONNX Runtime raises, which programs catch."""


class InvalidArgument(InputError, State.InvalidArgument):  # type: ignore[misc,name-defined]
    """Also of the class that ONNX Runtime raises, which programs catch."""


class Terminated(EngineError, State.Fail):  # type: ignore[misc,name-defined]
    """Also of the class that ONNX Runtime raises, which programs catch."""


def echo_model(values: Iterable[ir.Value], header: ir.Model) -> onnx.ModelProto:
    """Return a model that takes and returns the values, with the metadata of `header`."""
    infos = [ir.serde.serialize_value(value) for value in dict.fromkeys(values)]
    for info in infos:
        maps.reveal(info.type)
    graph = onnx.helper.make_graph([], header.graph.name or "", infos, infos)
    graph.doc_string = header.graph.doc_string or ""
    proto = onnx.ModelProto(
        ir_version=8,
        opset_import=[onnx.helper.make_opsetid("", 18)],
        graph=graph,
        producer_name=header.producer_name,
        domain=header.domain,
        model_version=header.model_version,
        doc_string=header.doc_string,
    )
    own = {k: text for k, text in header.metadata_props.items() if not k.startswith("passmgr.")}
    onnx.helper.set_model_props(proto, own)
    return proto


def from_ort_value(front: Any, name: str, value: Any) -> Any:
    """Return what an ``OrtValue`` holds, and any other value as it is."""
    if not isinstance(value, onnxruntime.OrtValue):
        return value
    if not value.has_value():
        return None
    if not value.is_tensor():
        return front._sess.run([name], {name: value}, None)[0]
    if not needs_ml_dtypes(ir.DataType(value.element_type())):
        return value.numpy()
    packed = ctypes.string_at(_address(name, value), value.tensor_size_in_bytes())
    proto = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=packed)
    return onnx.numpy_helper.to_array(proto)


def to_ort_value(name: str, value: Any, target: Any = None) -> Any:
    """Copy an output into the ``OrtValue`` that the caller has for it, or else into a new one."""
    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise InvalidArgument(
            f"Output {name!r} is no tensor of numbers, and ONNX Runtime lets Python make an "
            "OrtValue of nothing else. Fetch it with run()."
        )
    dtype, shape = ir.DataType.from_numpy(value.dtype), list(value.shape)
    if target is None or not target.has_value():
        target = onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, int(dtype))
    if (target.element_type(), target.shape()) != (dtype, shape):
        raise InvalidArgument(
            f"Output {name!r} is {dtype_name(dtype)}{shape}, but the memory bound to it is "
            f"{dtype_name(ir.DataType(target.element_type()))}{target.shape()}. Bind it again."
        )
    if dtype.bitwidth < 8:
        value = np.frombuffer(ir.Tensor(value, dtype).tobytes(), np.uint8)
    if (data := np.ascontiguousarray(value)).size:
        ctypes.memmove(_address(name, target), data.ctypes.data, data.nbytes)
    return target


def bound_inputs(front: Any, binding: Any) -> dict[str, Any]:
    """Return the values that are bound as inputs, and leave the binding as it was."""
    names, outputs = list(binding._bound_inputs), bound_outputs(binding)
    binding.clear_binding_outputs()
    try:
        for name in names:
            binding.bind_output(name)
        if names:
            front.run_with_iobinding(binding)
        return bound_outputs(binding)
    except (RuntimeError, State.InvalidArgument) as error:
        raise InvalidArgument(str(ort.RuntimeRefusal(error))) from error
    finally:
        binding.clear_binding_outputs()
        for name, value in outputs.items():
            if value.has_value():
                binding.bind_ortvalue_output(name, value)
            else:
                binding.bind_output(name)


def bound_outputs(binding: Any) -> dict[str, Any]:
    """Return each bound output's ``OrtValue``, which is empty where no memory was given."""
    values = State.OrtValueVector()
    for value in binding.get_outputs_as_ortvaluevector():  # a view, which clearing would spoil
        values.push_back(value)
    return dict(zip(binding._bound_outputs, map(onnxruntime.OrtValue, values), strict=True))


def _address(name: str, value: Any) -> int:
    if value.device_name() != "cpu":
        raise InvalidArgument(
            f"{name!r} is in the memory of {value.device_name()}, and passmgr takes and returns "
            "values in the host's. Bind it to 'cpu'."
        )
    return int(value.data_ptr())
