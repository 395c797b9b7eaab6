"""torch's fusing, followed by putting in-place operators back in their order."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from torch.fx import GraphModule, Node
from torch.fx.passes.utils.fuser_utils import fuse_by_partitions

from passmgr.errors import PlacementError, listing
from passmgr.fx._flow import Flow
from passmgr.fx._mutation import order_edges


def fuse(module: GraphModule, partitions: list[dict[Node, int | None]], prefix: str) -> GraphModule:
    """Replace each partition with a call of a submodule, in place."""
    flow = Flow.of(module.graph)
    edges = order_edges(module, flow)
    groups = [sorted(flow.number[node] for node in partition) for partition in partitions]
    if cycle := flow.plus(edges).cycle(groups):
        raise PlacementError(
            "These partitions cannot be fused: data and in-place operators form a cycle through "
            f"the partitions and nodes at {listing(flow.nodes[node].name for node in cycle)}. "
            "Split one of those partitions."
        )
    with _compiling_parts_once(module):
        if not edges:
            return fuse_by_partitions(module, partitions, prefix=prefix)
        return _fuse_in_order(module, flow, edges, groups, prefix)


@contextmanager
def _compiling_parts_once(module: GraphModule) -> Iterator[None]:
    """Spare the new submodules when the module is recompiled: they have just got their code."""
    older = [(name, m) for name, m in module.named_children() if isinstance(m, GraphModule)]
    vars(module)["_recompile_submodules"] = lambda: [(name, m.recompile()) for name, m in older]
    try:
        yield
    finally:
        del vars(module)["_recompile_submodules"]


def _fuse_in_order(
    module: GraphModule,
    flow: Flow,
    edges: list[tuple[int, int]],
    groups: list[list[int]],
    prefix: str,
) -> GraphModule:
    # torch copies the nodes as it sorts them, so they are followed by name.
    names = [node.name for node in flow.nodes]
    in_order = [dict.fromkeys(flow.nodes[node] for node in group) for group in groups]
    module = fuse_by_partitions(module, in_order, prefix=prefix)
    fused = Flow.of(module.graph)
    by_name = {node.name: index for index, node in enumerate(fused.nodes)}
    calls = {node.target: fused.number[node] for node in fused.nodes if node.op == "call_module"}
    now = {node: calls[f"{prefix}{key}"] for key, group in enumerate(groups) for node in group}
    now |= {node: by_name[name] for node, name in enumerate(names) if node not in now}
    kept = [(now[before], now[after]) for before, after in edges if now[before] != now[after]]
    order = [fused.nodes[node] for node in fused.plus(kept).dag().topological_order().tolist()]
    order.sort(key=lambda node: node.op == "output")
    for previous, node in pairwise(order):
        if previous.next is not node:
            previous.append(node)
    module.graph.lint()
    module.recompile()
    return module
