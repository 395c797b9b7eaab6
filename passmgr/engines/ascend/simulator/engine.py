"""A simulated Ascend NPU."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import onnx_ir as ir

from passmgr import Refusal, Verdict
from passmgr.engines.ascend import limits, operators
from passmgr.engines.ascend.simulator.device import SimulatedDevice
from passmgr.engines.ascend.traits import AscendTraits, taken
from passmgr.options import Options
from passmgr.protocols.devices import Device, DeviceSpec
from passmgr.sdk.evaluation import Kernels, force_rounding
from passmgr.sdk.graph import all_nodes, type_signature
from passmgr.sdk.providers import OnnxRuntimeEngine
from passmgr.sdk.settings import chip


@dataclass(frozen=True)
class AscendSim(AscendTraits, OnnxRuntimeEngine):
    """A simulated Ascend NPU: takes what its SoC takes, and computes with ONNX Runtime."""

    name: ClassVar[str] = "ascend-sim"
    simulated: ClassVar[bool] = True
    by_signature: ClassVar[bool] = True
    weights_as_inputs: ClassVar[bool] = True
    needs_link: ClassVar[bool] = False
    option_names: ClassVar[tuple[str, ...]] = ("seed", "cpu_threads", "soc_version", "soc_config")
    soc: str | None = None
    """By default, the one in the options."""

    def configured(self, options: Options) -> Self:
        """Take the SoC from the options, unless this engine was made with one."""
        chosen = Options.of({"soc_version": self.soc}) if self.soc else options
        return replace(super().configured(options), soc=chosen.soc)

    def compile(self, part: ir.Model, out: Path) -> None:
        """Write the partition so that each node really rounds to its own type."""
        super().compile(force_rounding(part), out)

    def device_spec(self) -> DeviceSpec | None:
        """Return the limits of the SoC."""
        figures = chip(self.soc or Options().soc)
        return DeviceSpec(
            capacity=figures.memory,
            max_streams=figures.max_streams,
            max_events=figures.max_events,
            max_runs=8,
            needs_pinned=False,
        )

    def open_device(self, device_id: int) -> Device:
        """Return a new device, whatever its number. `load` gives it its kernels."""
        return SimulatedDevice(self.load)

    def support(self, model: ir.Model) -> dict[ir.Node, Verdict]:
        """Take each node whose operator, types, opset and attributes ATC takes for the SoC."""
        soc, kernels = self.soc or Options().soc, Kernels(model)

        def refusal(node: ir.Node) -> str | None:
            if reason := operators.refusal(node, model, soc):
                return reason
            reason = kernels.refusal(node)
            return reason and Refusal(reason).within("the simulator cannot compute it: ")

        verdicts = {}
        known: dict[object, Verdict] = {}
        for node in all_nodes(model.graph):
            is_plain = not node.attributes.data and not limits.has_limits(node.op_type)
            signature = type_signature(node) if is_plain else node
            if (verdict := known.get(signature)) is None:
                reason = refusal(node)
                verdict = known[signature] = Verdict.no(reason) if reason else taken(node, soc)
            verdicts[node] = verdict
        return verdicts
