"""The engine: what it takes, and how it compiles."""

import os
import platform
import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

import onnx_ir as ir

from passmgr import BuildContext, Refusal, Verdict
from passmgr.engines.ascend import atc, flags, operators, toolkit
from passmgr.engines.ascend.context import local_soc
from passmgr.engines.ascend.device import AscendDevice
from passmgr.engines.ascend.executable import OmExecutable
from passmgr.engines.ascend.export import export
from passmgr.engines.ascend.gearing import MOST_GEARS, gearing
from passmgr.engines.ascend.record import Compiled
from passmgr.engines.ascend.traits import AscendTraits, taken
from passmgr.engines.cpu import Cpu
from passmgr.ir import keys
from passmgr.options import Options
from passmgr.protocols.devices import DeviceSpec
from passmgr.protocols.gears import SHAPES, GearsRefused, rows_of
from passmgr.sdk.engines import write_record
from passmgr.sdk.graph import (
    RANDOM_OPS,
    all_nodes,
    constant,
    is_constant_node,
    is_static,
    reads,
    results,
)
from passmgr.sdk.settings import KNOWN_MEMORY, chip, family
from passmgr.sdk.shapes import gear_facts

_OPERATOR_PATHS = ("ASCEND_OPP_PATH", "ASCEND_CUSTOM_OPP_PATH")
# Partitions share tensors, and serialising one writes its name. Only ATC itself runs in parallel.
_serialising = threading.Lock()


@dataclass(frozen=True)
class Ascend(AscendTraits):
    """An Ascend NPU, through CANN's ATC and pyACL. Not yet run on hardware."""

    name: ClassVar[str] = "ascend"
    parallel: ClassVar[bool] = True
    max_gears: ClassVar[int] = MOST_GEARS
    option_names: ClassVar[tuple[str, ...]] = (
        *flags.FORWARDED,
        *("soc_version", "atc_timeout", "all_tensor_not_empty", "session_device_id", "seed"),
        *("ascend_weights_as_inputs", "atc_python"),
    )
    soc: str | None = None
    """By default, the one in the options if it is given, or else this machine's."""
    options: Options = field(default_factory=Options, repr=False)

    @property
    def compile_key(self) -> str:
        operators = [os.environ.get(variable) for variable in _OPERATOR_PATHS]
        given = flags.deciding_flags(self.options, self._soc), flags.file_hashes(self.options)
        host = self.options.host_env_cpu or platform.machine()  # a dynamic model loads on no other
        return repr((toolkit.identity(), host, operators, given, self.options.all_tensor_not_empty))

    @property
    def compiler_version(self) -> str:
        return f"ATC of CANN {toolkit.version() or '(unknown version)'}"

    @property
    def computes_in(self) -> str | None:
        low = flags.lowest_type(self.options)
        return None if low is None else low.numpy().name

    @property
    def reads_names(self) -> bool:
        """Whether an option's file may name nodes, so that alike partitions cannot share code."""
        return bool(flags.file_hashes(self.options))

    @property
    def weights_as_inputs(self) -> bool:
        return self.options.ascend_weights_as_inputs

    @property
    def _soc(self) -> str:
        return self.soc or self.options.soc

    @property
    def _has_ranges(self) -> bool:
        return family(self._soc).has_shape_ranges

    def configured(self, options: Options) -> Self:
        """Keep the options for ATC, and choose the SoC."""
        is_given = options.given("soc_version") or options.given("soc_config")
        soc = self.soc or (None if is_given else local_soc()) or options.soc
        return replace(self, soc=soc, options=options)

    def support(self, model: ir.Model) -> dict[ir.Node, Verdict]:
        """Take each node that ATC parses and the SoC has a kernel for."""
        soc, low = self._soc, flags.lowest_type(self.options)
        geared = set() if self._has_ranges else _fixed_by_gears(model)

        def verdict(node: ir.Node) -> Verdict:
            lowered_to = None if keys.KEEP_DTYPE.get(node) else low
            reason = operators.refusal(node, model, soc, lowered_to)
            reason = reason or self._refusal(node, model, geared)
            return Verdict.no(reason) if reason else taken(node, soc)

        nodes = all_nodes(model.graph)
        return {node: Verdict.yes() if is_constant_node(node) else verdict(node) for node in nodes}

    def gear_refusal(self, part: ir.Model) -> str | None:
        """Return why ATC's gears cannot stand for a static build in each."""
        geared = gearing(part)
        if geared.gears is None and not (self._has_ranges or _is_static(geared.model)):
            return geared.refusal or f"{self._soc} has no shape ranges"
        return geared.refusal

    def compile(self, part: ir.Model, out: Path, build: BuildContext | None = None) -> None:
        """Run ATC, which needs no device."""
        abandoned = (build or BuildContext()).abandoned
        geared = gearing(part)
        if geared.refusal and not self._has_ranges:  # only where recovery has cut again
            raise GearsRefused(geared.refusal)
        with atc.work_folder() as work:
            with _serialising:
                exported = export(geared.model, work / atc.SOURCE, self._soc)
            arguments = flags.flags_for(exported, geared.gears, self.options, self._soc, work)
            host = atc.run_atc(work, arguments, exported.node_names, self.options, abandoned, out)
        with _serialising:
            if has_host_twin := geared.gears is None and self._needs_host_twin(part):
                Cpu().compile(part, out)
        record = Compiled(
            soc=self._soc,
            cann=toolkit.version(),
            host=host,
            inputs=exported.inputs,
            outputs=exported.outputs,
            gears=geared.gears,
            has_host_twin=has_host_twin,
        )
        write_record(record, out)

    def load(self, out: Path) -> OmExecutable:
        """Open the device, and load one partition on it."""
        return OmExecutable(out, self.options.device_id)

    def device_spec(self) -> DeviceSpec:
        """Describe the SoC. Where its memory depends on the board, ACL refuses too much."""
        figures = chip(self._soc)
        return DeviceSpec(
            capacity=figures.memory if self._soc in KNOWN_MEMORY else None,
            max_streams=figures.max_streams,
            max_events=figures.max_events,
        )

    def open_device(self, device_id: int) -> AscendDevice:
        """Open a device through pyACL."""
        return AscendDevice(device_id)

    def _needs_host_twin(self, part: ir.Model) -> bool:
        if self.options.all_tensor_not_empty or _is_static(part):
            return False
        return all(Cpu().support(part).values())

    def _refusal(self, node: ir.Node, model: ir.Model, geared: Collection[ir.Value]) -> str | None:
        """The limits of ATC and of a model's boundary, where any value may come to lie."""
        op = node.op_type
        operands = [value for value in reads(node) if constant(value, model) is None]
        if op in RANDOM_OPS and op != "Dropout" and self.options.seed is not None:
            return Refusal(f"{op} on the NPU would not follow the seed", "operator")
        if not operands:
            return f"every operand of {op} is constant, and ATC needs an input"
        for value in (*operands, *results(node)):
            if not isinstance(value.type, ir.TensorType):
                return Refusal(f"{op} has a sequence, which ACL cannot pass", "type")
            if value.shape is None and value in operands:
                return Refusal(
                    f"the rank of an operand of {op} is unknown, and ATC needs it", "rank"
                )
            if value.shape is not None and 0 in value.shape.dims:
                return Refusal(f"{op} has an empty tensor, which ATC does not take", "shape")
            if not (self._has_ranges or is_static(value) or value in geared):
                unfixed = f", and no gear fixes the shapes of {op}"
                advice = unfixed if geared else ": set input_shape or dynamic_dims"
                return Refusal(f"{self._soc} has no shape ranges{advice}", "shape")
        return None


def _is_static(part: ir.Model) -> bool:
    return all(map(is_static, (*part.graph.inputs, *part.graph.outputs)))


def _fixed_by_gears(model: ir.Model) -> set[ir.Value]:
    """Return the values whose shape is known in every gear, if the model has gears."""
    inputs = {value for value in model.graph.inputs if rows_of(value, SHAPES)}
    if not inputs:
        return inputs
    known = gear_facts(model)
    return inputs | set(filter(known.shapes, known.facts))
