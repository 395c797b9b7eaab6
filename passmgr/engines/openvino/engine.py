"""Intel's OpenVINO, on any of its devices."""

import functools
import importlib
import io
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import onnx
import onnx_ir as ir

from passmgr import EngineUnavailable, Refusal, Verdict
from passmgr.engines.openvino.exactness import made_exact
from passmgr.engines.openvino.limits import OpenVinoLimits
from passmgr.engines.openvino.workarounds import worked_round
from passmgr.errors import EngineError, listing
from passmgr.options import Options
from passmgr.sdk.engines import Record, read_record, temporary_folder, write_record
from passmgr.sdk.evaluation import saturates
from passmgr.sdk.graph import (
    Signatures,
    all_nodes,
    is_constant_node,
    members,
    op_name,
    reads,
    results,
)
from passmgr.sdk.protos import to_proto
from passmgr.sdk.rewriting import extract
from passmgr.sdk.shapes import Shapes
from passmgr.sdk.weights import with_dense_weights

_BLOB = "model.blob"
# Left alone, OpenVINO computes float32 in 16 bits wherever the device is faster so.
_EXACT = {"EXECUTION_MODE_HINT": "ACCURACY"}
_ABOUT_THE_CHIP = ("FULL_DEVICE_NAME", "DEVICE_ARCHITECTURE", "OPTIMIZATION_CAPABILITIES")
_LARGEST_PROBED_WEIGHT = 2**20
_MOST_ANSWERS = 10_000
_answers: dict[tuple[str, str], str] = {}
"""The refusal, or "", by device and signature. Each takes OpenVINO some 20 ms."""


class _Blob(Record):
    FILE: ClassVar[str] = "openvino.json"
    openvino: str
    device: str
    inputs: list[str]
    outputs: list[str]


def import_openvino() -> Any:
    """Import OpenVINO, which otherwise reports each import to its maker."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        raise EngineUnavailable(
            f"OpenVINO cannot be imported ({error}). Install it: pip install 'passmgr[openvino]'."
        ) from error


@functools.cache
def _core() -> Any:
    core = import_openvino().Core()
    if saturates():  # as its int8 kernels do on the same processors
        core.set_property("CPU", {"LP_TRANSFORMS_MODE": "NO"})
    return core


@functools.cache
def _hardware(device: str | None) -> list[str]:
    """A blob holds kernels and layouts for the very chip that it was compiled on."""
    core, name = _core(), (device or "CPU").upper()
    is_any = name.strip() in ("AUTO", "HETERO", "MULTI")
    used = [each for each in devices() if is_any or each.partition(".")[0] in name]
    found = [f"{core.get_property(each, key)}" for each in used for key in _ABOUT_THE_CHIP]
    return found + _instructions() if "CPU" in used else found


def _instructions() -> list[str]:
    """Virtual machines give processors of several generations one name."""
    built: Any = np.show_config(mode="dicts")
    return list(built.get("SIMD Extensions", {}).get("found", ()))


def devices() -> list[str]:
    """Return the devices that OpenVINO finds."""
    return list(_core().available_devices)


@dataclass(frozen=True)
class OpenVino:
    """OpenVINO, on its CPU, GPU or NPU device."""

    name: ClassVar[str] = "openvino"
    isolated: ClassVar[bool] = True
    opens_control_flow: ClassVar[bool] = True
    parallel: ClassVar[bool] = True
    option_names: ClassVar[tuple[str, ...]] = ("openvino_device",)
    device: str | None = None
    """By default, the one in the options."""

    @property
    def compile_key(self) -> str:
        version = import_openvino().get_version()
        return f"{version} {self.device} int8={not saturates()} {_hardware(self.device)}"

    @property
    def compiler_version(self) -> str:
        return f"OpenVINO {import_openvino().get_version()}"

    @property
    def computes_in(self) -> str | None:
        """Intel's NPUs have no float32. Its CPUs and GPUs use that in accuracy mode."""
        return "float16" if re.search(r"(?<!-)NPU", (self.device or "").upper()) else None

    def configured(self, options: Options) -> Self:
        """Take the device from the options, unless this engine was made with one."""
        return replace(self, device=self.device or options.openvino_device)

    def support(self, model: ir.Model) -> dict[ir.Node, Verdict]:
        """Ask `query_model` about one node of each kind."""
        device = _present(self.device)
        limits, signatures = OpenVinoLimits(model), Signatures(model)
        if len(_answers) > _MOST_ANSWERS:
            _answers.clear()

        def refusal(node: ir.Node) -> str | None:
            if is_constant_node(node):
                return None
            for member in members(node, model):
                if not is_constant_node(member) and (reason := limits.refusal(member)):
                    return reason
            kind = device, signatures.of(node)
            answer = _answers.get(kind)
            if answer is None:
                answer = _answers[kind] = _ask(model, node, device) or ""
            return answer

        return {node: Verdict.unless(refusal(node)) for node in all_nodes(model.graph)}

    def compile(self, part: ir.Model, out: Path) -> None:
        """Compile for the device, which must be there, and save the blob."""
        device = _present(self.device)
        with temporary_folder() as name, _as_engine_error():
            path = Path(name, "model.onnx")
            path.write_bytes(_serialised(with_dense_weights(worked_round(part), path)))
            converted = made_exact(_core().read_model(path))
            compiled = _core().compile_model(converted, device, _EXACT)
            blob = compiled.export_model()
        if _has_other_shapes(compiled, part):
            raise EngineError("OpenVINO gives a result another shape than ONNX does.")
        inputs = [value.name or "" for value in part.graph.inputs]
        outputs = [value.name or "" for value in part.graph.outputs]
        if (len(compiled.inputs), len(compiled.outputs)) != (len(inputs), len(outputs)):
            raise EngineError("OpenVINO changed the number of inputs or outputs.")
        (out / _BLOB).write_bytes(blob.getbuffer())
        version = import_openvino().get_version()
        write_record(_Blob(openvino=version, device=device, inputs=inputs, outputs=outputs), out)

    def load(self, out: Path) -> "_BlobExecutable":
        """Import the blob on the device that it was compiled for."""
        record, version = read_record(_Blob, out), import_openvino().get_version()
        if record.openvino != version:
            raise EngineUnavailable(
                f"It was compiled with OpenVINO {record.openvino}, and this is {version}. "
                "Compile the model again."
            )
        device, blob = _present(record.device), io.BytesIO((out / _BLOB).read_bytes())
        with _as_engine_error():
            return _BlobExecutable(_core().import_model(blob, device, _EXACT), record)


class _BlobExecutable:
    def __init__(self, compiled: Any, record: _Blob) -> None:
        self._compiled, self._record = compiled, record
        # A request serves one thread at a time. One that hands an input straight on is not used
        # again: after a change of shape, it would read and write the array of an earlier run.
        self._idle: deque[Any] = deque(maxlen=0 if _hands_on(compiled) else None)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        arrays = [_shareable(inputs[name]) for name in self._record.inputs]
        with _as_engine_error():
            try:
                request = self._idle.pop()
            except IndexError:
                request = self._compiled.create_infer_request()
            request.infer(arrays, share_inputs=True, share_outputs=True)
            outputs = {
                name: np.array(request.get_output_tensor(index).data)
                for index, name in enumerate(self._record.outputs)
            }
        self._idle.append(request)
        return outputs


def _hands_on(compiled: Any) -> bool:
    """Tell whether an output of unknown size is an input, as when its casts were dropped."""
    if not any(port.get_partial_shape().is_dynamic for port in compiled.inputs):
        return False
    try:
        ends = compiled.get_runtime_model().get_results()
    except RuntimeError:  # not every device shows its graph
        return False
    return any(end.input_value(0).get_node().get_type_name() == "Parameter" for end in ends)


def _shareable(value: Any) -> Any:
    """Return a writable array, in the one of numpy's two int64 types that OpenVINO knows."""
    if value.dtype == np.int64:  # a bound past 32 bits must stay one, on any device
        value = np.clip(value, -(2**31), 2**31 - 1)
    array = np.require(value, requirements=["C", "A", "W"])
    return array.view(np.dtype(array.dtype.str))


def _present(device: str | None) -> str:
    """Spell the device as OpenVINO does. It may be a group, such as ``HETERO:GPU,CPU``."""
    name, found = (device or "CPU").replace(" ", "").upper(), devices()
    known = {*found, *(each.partition(".")[0] for each in found), "AUTO"}
    known |= {f"{each}.0" for each in found}
    for member in name.rpartition(":")[2].split(","):
        if member.partition("(")[0].removeprefix("-") not in known:
            raise EngineUnavailable(
                f"OpenVINO finds no device {member!r}. It has {listing(found)}. "
                "Install the device's driver, or set openvino_device."
            )
    return name


def _ask(model: ir.Model, node: ir.Node, device: str) -> str | None:
    """Return why the device refuses the node, or None."""
    # Large weights are first given as inputs, which is quicker and suits most operators.
    needs = list(dict.fromkeys(reads(node)))
    probe = extract(model, [node], needs, results(node), "probe")
    graph = probe.graph
    large = {
        value: value.const_value
        for value in graph.initializers.values()
        if value.const_value is not None and value.const_value.nbytes > _LARGEST_PROBED_WEIGHT
    }
    for value in large:
        del graph.initializers[value.name or ""]
        value.const_value = None
        graph.inputs.append(value)
    reason = _query(probe, op_name(node), device)
    if reason and large:
        return _query(extract(model, [node], needs, results(node), "probe"), op_name(node), device)
    return reason


def _query(probe: ir.Model, op: str, device: str) -> str | None:
    try:
        converted = _core().read_model(_serialised(to_proto(probe, keep_sparse=False)))
        taken = _core().query_model(converted, device, _EXACT)
    except Exception as error:  # its exceptions have no common base
        if "No conversion rule" in str(error):
            return Refusal(f"OpenVINO does not know {op}", "operator")
        return f"OpenVINO cannot convert this form of {op}"
    if _has_other_shapes(converted, probe):
        return Refusal(f"OpenVINO would give the result of {op} another shape", "attribute")
    for each in converted.get_ops():
        is_work = each.get_type_name() not in ("Parameter", "Constant", "Result")
        if is_work and each.get_friendly_name() not in taken:
            return f"OpenVINO's {device} device does not take this form of {op}"
    return None


def _has_other_shapes(theirs: Any, model: ir.Model) -> bool:
    """Tell whether a rank or a fixed size of its outputs contradicts what ONNX says."""
    shapes = Shapes.of(model)
    for port, value in zip(theirs.outputs, model.graph.outputs, strict=False):
        if (dims := shapes[value].shape) is not None:
            ours = import_openvino().PartialShape([d if isinstance(d, int) else -1 for d in dims])
            if not port.get_partial_shape().compatible(ours):
                return True
    return False


def _serialised(proto: onnx.ModelProto) -> bytes:
    """Return the model without the shapes that OpenVINO infers, as stale ones would mislead it."""
    del proto.graph.value_info[:]
    for info in proto.graph.output:
        info.type.tensor_type.ClearField("shape")
    return proto.SerializeToString()


@contextmanager
def _as_engine_error() -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        places = r"(Exception from|Check '.*?' failed at) \S+:\d+:"
        raise EngineError(" ".join(re.sub(places, "", str(error)).split())[:1000]) from error
