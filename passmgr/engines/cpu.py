"""The engine that is the host unless the user brings another."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import onnx_ir as ir

from passmgr import Verdict
from passmgr.options import Options
from passmgr.sdk.engines import DEFAULT_HOST, IF_LAST
from passmgr.sdk.evaluation import Kernels
from passmgr.sdk.graph import all_nodes
from passmgr.sdk.providers import OnnxRuntimeEngine


@dataclass(frozen=True)
class Cpu(OnnxRuntimeEngine):
    """The CPU, through ONNX Runtime."""

    name: ClassVar[str] = DEFAULT_HOST
    is_host: ClassVar[bool | str] = IF_LAST
    by_signature: ClassVar[bool] = True

    def configured(self, options: Options) -> Self:
        """Use the faster kernels at the highest optimisation level, unless it was told which."""
        optimise = options.optimisation_level == 3 if self.optimise is None else self.optimise
        return replace(super().configured(options), optimise=optimise)

    def support(self, model: ir.Model) -> dict[ir.Node, Verdict]:
        """Take each node that ONNX Runtime has a kernel for."""
        kernels = Kernels(model)
        return {node: Verdict.unless(kernels.refusal(node)) for node in all_nodes(model.graph)}
