"""What the real and the simulated Ascend engine have in common: sub-engines and costs."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import onnx_ir as ir

from passmgr import Verdict
from passmgr.engines.ascend import operators
from passmgr.options import Options
from passmgr.protocols.costs import Costs, Work
from passmgr.sdk.engines import MATRIX_OPS
from passmgr.sdk.settings import Chip, chip

CUBE, VECTOR, AI_CPU = "cube", "vector", "ai-cpu"
_NARROW = frozenset({"FLOAT16", "BFLOAT16", "INT8", "UINT8", "BOOL"})

# The vendor's own cost model, which its authors call provisional.
_SHARE_OF_PEAK_COMPUTE, _SHARE_OF_PEAK_BANDWIDTH, _SHARE_OF_PEAK_LINK = 0.7, 0.6, 0.7
_CUBE_SECONDS, _VECTOR_SECONDS = 5e-6, 2e-6
# No source gives these, so they are assumed.
_AI_CPU_SECONDS, _LAUNCH_SECONDS, _COPY_SECONDS = 3e-5, 2e-5, 1e-5


@dataclass(frozen=True, kw_only=True)
class _ChipCosts(Costs):
    chip: Chip

    def compute(self, node: ir.Node, work: Work, sub_engine: str | None) -> float:
        operand = operators.data_operand(node)
        is_wide = operand is None or operand.dtype is None or operand.dtype.name not in _NARROW
        if sub_engine == AI_CPU:
            fixed, rate = _AI_CPU_SECONDS, self.chip.ai_cpus * self.chip.megahertz * 1e6
        elif sub_engine == CUBE or (sub_engine is None and work.is_matrix):
            fixed, rate = _CUBE_SECONDS, self.chip.cube_flops / (4 if is_wide else 1)
        else:
            fixed, rate = _VECTOR_SECONDS, self.chip.vector_elements / (2 if is_wide else 1)
        arithmetic = work.flops / (rate * _SHARE_OF_PEAK_COMPUTE)
        return fixed + max(arithmetic, work.bytes / self.bytes_per_second)


class AscendTraits:
    """A mixin that gives an engine with a `soc` that chip's sub-engines and costs."""

    if TYPE_CHECKING:

        @property
        def soc(self) -> str | None: ...

    sub_engines: ClassVar[tuple[str, ...]] = (CUBE, VECTOR, AI_CPU)
    aliases: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "AIcoreEngine": (CUBE, VECTOR),
        "VectorEngine": (VECTOR,),
        "DNN_VM_AICPU": (AI_CPU,),
        "DNN_VM_AICPU_ASCEND": (AI_CPU,),
    }
    shared_streams: ClassVar[Mapping[str, str]] = {AI_CPU: VECTOR}
    opens_control_flow: ClassVar[bool] = True

    @property
    def costs(self) -> Costs:
        """Estimates from the chip's figures. None was measured."""
        figures = chip(self.soc or Options().soc)
        return _ChipCosts(
            chip=figures,
            bytes_per_second=figures.memory_bandwidth * _SHARE_OF_PEAK_BANDWIDTH,
            launch_seconds=_LAUNCH_SECONDS,
            transfer_seconds=_COPY_SECONDS,
            transfer_bytes_per_second=figures.link_bandwidth * _SHARE_OF_PEAK_LINK,
        )


def taken(node: ir.Node, soc: str) -> Verdict:
    """Return the verdict, with its sub-engine, on a node that the SoC takes."""
    row = operators.operators(soc).get(node.op_type)
    operand = operators.data_operand(node)
    if row is None or operand is None:
        return _on(AI_CPU)
    has_ai_cpu_kernel = operand.dtype in row.ai_cpu_types
    if has_ai_cpu_kernel and operand.dtype not in row.core_types:
        return _on(AI_CPU)
    core = CUBE if node.op_type in MATRIX_OPS else VECTOR
    return _on(core, AI_CPU) if has_ai_cpu_kernel else _on(core)


_on = functools.cache(Verdict.yes)
