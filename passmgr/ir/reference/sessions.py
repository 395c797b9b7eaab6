"""Running a model in ONNX Runtime on numpy values, with its random nodes seeded."""

import hashlib
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.ir import ort
from passmgr.ir.analysis.effects import RANDOM_OPS
from passmgr.ir.custom.running import open_stepped
from passmgr.ir.protos import nodes_of, plain_domain
from passmgr.ir.reference.integer_products import make_products_exact

_EMPTY = '<ir_version: 8, opset_import: ["": 13]> g (float x) => (float y) { y = Identity(x) }'


def needs_ml_dtypes(dtype: ir.DataType) -> bool:
    """Tell whether numpy itself lacks the type, as it does bfloat16 and int4."""
    return dtype >= ir.DataType.BFLOAT16


class Session:
    """A model loaded in ONNX Runtime, which takes and returns numpy values of every type.

    Args:
        seed: Makes the random nodes that have no seed repeatable, by their names. Without it
            they get fresh ones, for those of separate sessions would draw the same numbers.

    Attributes:
        providers: Those of the settings' providers that really started.
    """

    def __init__(
        self, model: onnx.ModelProto, settings: ort.SessionSettings, seed: int | None = None
    ) -> None:
        proto = onnx.ModelProto()
        proto.CopyFrom(model)
        self._stepped = open_stepped(proto, lambda part: Session(part, settings, seed))
        if self._stepped:  # whose sessions open later, so this one only tells the providers
            proto = onnx.parser.parse_model(_EMPTY)
        self._outputs = [info.name for info in proto.graph.output]
        self._narrow_inputs = _narrow(proto.graph.input)
        self._narrow_outputs = _narrow(proto.graph.output)
        self._fetches = _widen_outputs(proto, self._narrow_outputs)
        content = runnable(proto, seed, settings.folder).SerializeToString()
        self._session = ort.open_session(content, settings)
        self.providers: list[str] = self._session.get_providers()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Compute every output. Values are as in `passmgr.protocols.engines.Executable`."""
        if self._stepped:
            return self._stepped.run(inputs)
        try:
            if self._narrow_inputs:
                inputs = {
                    name: ort.packed_value(value, self._narrow_inputs[name])
                    if name in self._narrow_inputs
                    else value
                    for name, value in inputs.items()
                }
            values = self._session.run(self._fetches, inputs, ort.run_options())
        except Exception as error:  # its exceptions have no common base
            raise ort.RuntimeRefusal(error) from error
        outputs = dict(zip(self._outputs, values, strict=True))
        for name, dtype in self._narrow_outputs.items():
            with np.errstate(invalid="ignore"):
                outputs[name] = outputs[name].astype(dtype.numpy())
        return outputs


def runnable(proto: onnx.ModelProto, seed: int | None, folder: Path | None) -> onnx.ModelProto:
    """Give the model seeds, an opset that the runtime knows and exact products, in place."""
    _seed_random_nodes(proto, seed)
    ort.lower_opset(proto)
    make_products_exact(proto, folder)
    return proto


def _narrow(infos: Any) -> dict[str, ir.DataType]:
    dtypes = {info.name: ir.DataType(info.type.tensor_type.elem_type) for info in infos}
    return {name: dtype for name, dtype in dtypes.items() if needs_ml_dtypes(dtype)}


def _widen_outputs(proto: onnx.ModelProto, narrow: dict[str, ir.DataType]) -> list[str]:
    """Fetch as float32, which holds them exactly, the types that the binding cannot return."""
    fetches = [f"{i.name} (as float32)" if i.name in narrow else i.name for i in proto.graph.output]
    for name in narrow:
        wide = f"{name} (as float32)"
        proto.graph.node.append(onnx.helper.make_node("Cast", [name], [wide], to=1))
        proto.graph.output.append(onnx.helper.make_tensor_value_info(wide, 1, None))
    return fetches


def _seed_random_nodes(proto: onnx.ModelProto, seed: int | None) -> None:
    base = secrets.token_hex(8) if seed is None else seed
    for node in nodes_of(proto.graph):
        if node.op_type not in RANDOM_OPS or plain_domain(node.domain):
            continue
        is_dropout = node.op_type == "Dropout"
        if any(a.name == "seed" for a in node.attribute) or (is_dropout and not node.input[2:]):
            continue
        digest = hashlib.sha256(f"{base}/{node.name or node.output[:]}".encode()).digest()
        number = int.from_bytes(digest[:4]) >> 2
        value = number if is_dropout else float(number)
        node.attribute.append(onnx.helper.make_attribute("seed", value))
