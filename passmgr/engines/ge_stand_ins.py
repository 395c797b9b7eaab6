"""Engines that stand for those named in a GE dump, so that it can be partitioned."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NoReturn

import onnx_ir as ir

from passmgr import Engine, Verdict
from passmgr.errors import EngineError
from passmgr.ir import keys
from passmgr.sdk.graph import all_nodes, is_constant_node

UNASSIGNED = "unassigned"
"""The engine of the nodes for which the dump names none."""


@dataclass(frozen=True)
class StandIn:
    """Takes the nodes that the dump gives to the engine of this name, and runs nothing."""

    name: str
    opens_control_flow: ClassVar[bool] = True
    """The nodes of a subgraph have engines of their own."""
    stands_in: ClassVar[bool] = True

    def support(self, model: ir.Model) -> dict[ir.Node, Verdict]:
        """Take this engine's nodes of the dump."""
        other = Verdict.no("the dump gives it to another engine")
        nodes = all_nodes(model.graph)
        return {node: Verdict.yes() if _engine(node) == self.name else other for node in nodes}

    def compile(self, part: ir.Model, out: Path) -> NoReturn:
        """Refuse."""
        raise self._refusal()

    def load(self, out: Path) -> NoReturn:
        """Refuse."""
        raise self._refusal()

    def _refusal(self) -> EngineError:
        return EngineError(
            f"{self.name!r} only stands for an engine of a GE dump, which can be analysed, not "
            "run. Use `passmgr partition`."
        )


def stand_ins(model: ir.Model) -> list[Engine]:
    """Return an engine for each that the dump's nodes name, in order of first use."""
    names = (_engine(node) for node in all_nodes(model.graph) if not is_constant_node(node))
    return [StandIn(name) for name in dict.fromkeys(names) or [UNASSIGNED]]


def _engine(node: ir.Node) -> str:
    return keys.ENGINE.get(node) or UNASSIGNED
