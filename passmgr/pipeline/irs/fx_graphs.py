"""The adapter of `torch.fx.GraphModule`."""

import copy
from typing import Any

from torch.fx import GraphModule

from passmgr.pipeline.irs import IrAdapter, register_ir


class FxGraphs(IrAdapter[Any]):
    def copy(self, unit: GraphModule) -> GraphModule:
        # As with ONNX, copies share their weights.
        return copy.deepcopy(unit, {id(t): t for t in (*unit.parameters(), *unit.buffers())})

    def lines(self, unit: GraphModule) -> list[str]:
        return [
            f"{node.format_node()}" if node.op != "placeholder" else f"%{node.name} = input"
            for node in unit.graph.nodes
        ]

    def fault(self, unit: GraphModule) -> str | None:
        try:
            unit.graph.lint()
        except (RuntimeError, AssertionError) as error:
            return str(error).partition("\n")[0].rstrip(".")
        has_output = any(node.op == "output" for node in unit.graph.nodes)
        return None if has_output else "the graph has no output node"

    def restore(self, unit: GraphModule, saved: GraphModule) -> None:
        super().restore(unit, saved)
        unit.graph = saved.graph  # which makes the module its owner, and writes `forward` again

    def refresh(self, unit: GraphModule) -> None:
        unit.recompile()


register_ir(GraphModule, FxGraphs())
