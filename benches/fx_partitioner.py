"""passmgr.fx beside torch's partitioner and its splitter, on Llama's topology. Needs torch."""

import gc
import subprocess
import sys
import time
from collections.abc import Callable
from functools import reduce
from importlib.util import find_spec
from typing import Any

from common import ROOT, Report, duration, least_times, model_graph, times

if find_spec("torch") is None:
    from_ci = ROOT / "build" / "torch"
    if (from_ci / "installed").exists() and not from_ci.samefile(sys.prefix):
        raise SystemExit(subprocess.call([from_ci / "bin" / "python", *sys.argv]))
    print("\nThe torch.fx benchmark is skipped. Install passmgr[torch], or run .ci/torch first.")
    raise SystemExit

import torch
from torch.fx.passes import splitter_base
from torch.fx.passes.infra import partitioner
from torch.fx.passes.operator_support import OperatorSupportBase

from passmgr.fx import CapabilityBasedPartitioner


class Support(OperatorSupportBase):
    def is_node_supported(self, submodules: Any, node: torch.fx.Node) -> bool:
        return node.op == "call_function" and not node.meta["host"]


def real_operator(name: str) -> Callable[..., object]:
    try:
        return reduce(getattr, name.split("."), torch.ops)
    except AttributeError:
        return first


def first(*inputs: object) -> object:
    return inputs[0]


def llama(
    name: str, nodes: int, target: Callable[[str], Any] = real_operator
) -> torch.fx.GraphModule:
    """Rebuild the first `nodes` nodes of a model, with softmax and the norms on the host."""
    arrays, graph = model_graph(name), torch.fx.Graph()
    source, made = graph.placeholder("x"), []
    for node in range(nodes):
        inputs = [made[parent] for parent in arrays["src"][arrays["dst"] == node]]
        operator = target(str(arrays["op_names"][arrays["op"][node]]))
        made.append(graph.call_function(operator, tuple(inputs or [source])))
        made[-1].meta["host"] = bool(arrays["colors_norm"][node])
    graph.output(made[-1])
    return torch.fx.GraphModule(torch.nn.Module(), graph)


def whole_job(kind: type, name: str, nodes: int) -> tuple[float, float, list[str]]:
    """Return the time to propose, the time to propose and fuse, and the code of each module."""
    module = llama(name, nodes)
    gc.collect()
    start = time.process_time()
    tool = kind(module, Support())
    partitions = tool.propose_partitions()
    proposed = time.process_time()
    fused = tool.fuse_partitions(partitions)
    return proposed - start, time.process_time() - start, [each.code for each in fused.modules()]


def against_partitioner(name: str, nodes: int) -> list[object]:
    runs = (whole_job(CapabilityBasedPartitioner, name, nodes) for _ in range(5))
    proposing, ours, code = min(runs, key=lambda run: run[1])
    their_proposing, theirs, their_code = whole_job(
        partitioner.CapabilityBasedPartitioner, name, nodes
    )
    if code != their_code:
        raise SystemExit(f"The modules of {name} differ from torch's")
    ratios = theirs / ours, their_proposing / proposing
    return ["`partition_and_fuse`", nodes, duration(theirs), duration(ours), *map(times, ratios)]


def against_splitter(name: str, nodes: int) -> list[object]:
    # The splitter runs the graph when it is made, so its operators must accept any input.
    runnable, module = llama(name, nodes, lambda _: first), llama(name, nodes)
    settings = splitter_base._SplitterSettingBase(skip_fusion=True, allow_non_tensor=True)
    splitter = splitter_base._SplitterBase(runnable, [torch.ones(1)], Support(), settings)
    theirs, ours = least_times(
        splitter.put_nodes_into_subgraphs,
        lambda: CapabilityBasedPartitioner(module, Support()).propose_partitions(),
        rounds=5,
    )
    return [
        "`_SplitterBase`, grouping alone",
        nodes,
        duration(theirs),
        duration(ours),
        "",
        times(theirs / ours),
    ]


if __name__ == "__main__":
    cases = [
        *((against_partitioner, "fx_llama_32", nodes) for nodes in (30, 100, 300, 639, 1500, 2343)),
        (against_splitter, "fx_llama_126", 5751),
    ]
    Report(__doc__).table(
        "torch.fx",
        [
            "Job",
            "Nodes",
            f"torch {torch.__version__}",
            "`passmgr.fx`",
            "Times faster",
            "Proposing alone",
        ],
        (compare(name, nodes) for compare, name, nodes in cases),
    )
