from dataclasses import dataclass, field

from passmgr import Verdict
from passmgr.engines.cpu import Cpu
from passmgr.sdk.graph import all_nodes, op_name


@dataclass(frozen=True)
class Npu(Cpu):
    """Takes the operators in `ops`, and notes those of each partition that it compiles."""

    ops: str = ""
    name: str = "npu"
    got: list = field(default_factory=list)
    loader, is_host = "cpu", False

    def support(self, model):
        ops, nodes = self.ops.split(), all_nodes(model.graph)
        return {n: Verdict.unless(None if {"*", op_name(n)} & {*ops} else "no") for n in nodes}

    def compile(self, part, out):
        self.got.append([op_name(node) for node in all_nodes(part.graph)])
        super().compile(part, out)


def placed(compiled):
    return [(part.engine, len(part.nodes)) for part in compiled.partitions]
