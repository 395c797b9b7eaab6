"""Qualcomm's Hexagon NPU, through the QNN plugin of ONNX Runtime."""

import ctypes
import functools
import importlib
import json
import os
import platform
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import onnx
import onnx_ir as ir

from passmgr import EngineUnavailable, Executable
from passmgr.engines.qnn.guard import Guard, Guarded
from passmgr.engines.qnn.limits import QnnLimits
from passmgr.options import Options
from passmgr.sdk.engines import Simulated, holding, read_record, write_record
from passmgr.sdk.evaluation import model_inputs, run_reference
from passmgr.sdk.graph import op_name, results
from passmgr.sdk.protos import to_proto
from passmgr.sdk.providers import MODEL, Answer, PluginEngine, Reply, assigned, libraries

_OPTIONS = ("qnn_soc", "qnn_exact_integers")
_X86 = ("x86_64", "amd64")
_TRACE = "qnn_op_trace.json"
_USUAL_TYPES = {ir.DataType.FLOAT, ir.DataType.FLOAT16}
_USUAL_RANK = 4


@dataclass(frozen=True, kw_only=True)
class Qnn(PluginEngine):
    """Qualcomm's Hexagon NPU, through QNN. On x86 it is emulated."""

    option_names: ClassVar[tuple[str, ...]] = (*_OPTIONS, *PluginEngine.option_names)
    loader: ClassVar[str] = "qnn"
    computes_in: ClassVar[str] = "float16"
    simulated: ClassVar[Simulated] = platform.machine().lower() in _X86 and "emulated"
    name: str = "qnn"
    provider: str = "QNN"
    soc: str | None = None
    """A chip's name or QNN's number for it. By default, the one in the options."""
    exact_integers: bool | None = None
    """As the option `qnn_exact_integers`, and by default that."""

    @property
    def compiler_version(self) -> str:
        version = super().compiler_version
        if self._registered()[1].parent.name != "onnxruntime_qnn":
            return version
        about = importlib.import_module("onnxruntime_qnn.build_and_package_info")
        return f"onnxruntime-qnn {about.__version__}, QAIRT {about.qnn_version}"

    def configured(self, options: Options) -> Self:
        """Take from the options what this engine was not made with."""
        exact = options.qnn_exact_integers if self.exact_integers is None else self.exact_integers
        engine = replace(self, soc=self.soc or options.qnn_soc, exact_integers=exact)
        if libraries.short_name(options.provider) not in ("cpu", "qnn"):
            return engine  # the other options are for that provider
        return replace(
            engine,
            provider_library=self.provider_library or options.provider_library,
            provider_options=self.provider_options
            or libraries.settings_of(options.provider_options),
        )

    def settings(self) -> dict[str, str]:
        soc = str(self.soc or Options().qnn_soc).strip().upper()
        # By default it leaves a partition's first and last quantising nodes to the CPU.
        own = {"soc_model": soc, "offload_graph_io_quantization": "0"}
        if "backend_path" not in self.provider_options:
            own["backend_type"] = "htp"
        return own | dict(self.provider_options)

    def limits(self, model: ir.Model) -> Callable[[ir.Node], str | None]:
        return QnnLimits(model, exact_integers=self.exact_integers is not False).refusal

    def ask(self, question: onnx.ModelProto, folder: Path) -> Reply:
        """The NPU's back end judges each node, and QNN's IR back end saves it from compiling."""
        serialiser = _beside(self._registered()[1], "QnnIr")
        options = self.settings() | {
            "enable_framework_op_trace": "1",
            "framework_op_trace_dir": str(folder),
        }
        if serialiser.is_file():
            options |= {
                "qnn_ir_backend_path": str(serialiser),
                "dump_qnn_ir_dlc": "1",
                "dump_qnn_ir_dlc_dir": str(folder),
            }
        reply = assigned(question, self.session(options, folder))
        if not (folder / _TRACE).exists():
            if not reply.taken:
                self._check_start(options, folder)
            return reply
        trace = json.loads((folder / _TRACE).read_bytes())
        chips = [each["compilation_target"]["soc_model"] for each in trace.get("soc_traces", ())]
        if 0 in chips and self.provider_options.get("soc_model") != "0":
            raise _bad_chip(options, "does not know")  # and would compile for none
        reasons = {n["node_name"]: n["reason"] for n in trace["unsupported_nodes"]}
        fused = [
            [source["name"] for source in made["sources"] if source["type"] == "OP"]
            for subgraph in trace.get("subgraph_traces", ())
            for made in subgraph["op_mappings"]
        ]
        return replace(reply, reasons=reasons, fused=[each for each in fused if len(each) > 1])

    def explain(self, node: ir.Node, reason: str) -> Answer:
        op = op_name(node)
        if "are not supported by QNN EP" in reason:
            return Answer(f"QNN has no operator for {op}", "operator")
        if reason and not re.match("Failed to (add|create) .*node|QNN.backendValidate", reason):
            return Answer(f"QNN refuses {op}: {reason.rstrip('.')}")
        data = [value for value in (*node.inputs[:1], *results(node)) if value]
        rank = max((len(value.shape or ()) for value in data), default=0)
        types = {value.dtype for value in data if value.dtype} - _USUAL_TYPES
        if types and rank <= _USUAL_RANK:
            names = " and ".join(sorted(dtype.numpy().name for dtype in types))
            return Answer(f"QNN does not take this {op} of {names}", "type")
        if rank > _USUAL_RANK:
            return Answer(f"QNN does not take this {op} of rank {rank}", "rank")
        return Answer(f"QNN does not take this form of {op}")

    def halves(self, part: ir.Model) -> tuple[str, ...]:
        return tuple(v.name or "" for v in part.graph.outputs if v.dtype == ir.DataType.FLOAT)

    def write_model(self, part: ir.Model, out: Path) -> None:
        """QNN compiles nothing that has no inputs, so the results of that are stored."""
        if model_inputs(part):
            super().write_model(part, out)
            return
        tensors = {name: ir.tensor(array) for name, array in run_reference(part, {}).items()}
        stored = holding(tensors)
        stored.graph.outputs.extend(stored.graph.initializers.values())
        stored.opset_imports.update(part.opset_imports)
        stored.ir_version = part.ir_version
        (out / MODEL).write_bytes(to_proto(stored).SerializeToString())

    def compile(self, part: ir.Model, out: Path) -> None:
        """Compile for the chip, and note which numbers the partition can be given."""
        super().compile(part, out)
        write_record(Guard.of(part), out)

    def load(self, out: Path) -> Executable:
        """Open the partition, behind a check of the numbers that go in and come out."""
        self._registered()
        return Guarded(super().load(out), read_record(Guard, out))

    def _check_start(self, options: dict[str, Any], folder: Path) -> None:
        """A back end that does not start takes no node, and says nothing more."""
        relu = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (y) { y = Relu(x) }'
        if not assigned(onnx.parser.parse_model(relu), self.session(options, folder)).taken:
            raise _bad_chip(options, "does not start, or has no float16, for")

    def _registered(self) -> tuple[str, Path]:
        if not (self.provider_library or libraries.library_of(self.provider)):
            raise EngineUnavailable("QNN is not installed. Install it: pip install 'passmgr[qnn]'.")
        provider, library = super()._registered()
        _load_quietly(_beside(library, "QnnHtp"))
        return provider, library


def _bad_chip(options: dict[str, Any], fault: str) -> EngineUnavailable:
    return EngineUnavailable(
        f"QNN {fault} the chip {options['soc_model']!r}. Set qnn_soc to a chip's name, such as "
        "SM8650, SM8750 or SC8380XP, or to QNN's number for it, such as 57."
    )


def _beside(library: Path, name: str) -> Path:
    """Return another of the libraries that come with the plugin's."""
    prefix = "lib" if library.name.startswith("lib") else ""
    return library.with_name(prefix + name + library.suffix)


@functools.cache
def _load_quietly(backend: Path) -> None:
    """The emulator prints a line as it loads, which would spoil the output of ``--json``."""
    if not (Qnn.simulated and backend.is_file()):
        return
    with tempfile.TemporaryFile() as said, suppress(OSError):
        kept = os.dup(1)
        os.dup2(said.fileno(), 1)
        try:
            ctypes.CDLL(str(backend))
        finally:
            os.dup2(kept, 1)
            os.close(kept)
        said.seek(0)
        os.write(1, b"".join(line for line in said if b"# LIBNATIVE" not in line))
