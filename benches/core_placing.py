"""Placement by cost and pipeline stages against size, beside rustworkx's sort."""

from collections.abc import Iterator

import numpy as np
from common import (
    Edges,
    Report,
    duration,
    least_times,
    model_graph,
    rustworkx_sort,
    times,
    windowed,
)

from passmgr.graphs import Dag, cut_stages, place_by_cost

SIZES = [10_000, 100_000, 1_000_000]
STAGES = 16
# Engines and launch cost. The last is left out at the largest size, to keep the run short.
CASES = [(2, 0), (2, 20), (4, 20)]


def llamas(nodes: int) -> Edges:
    """Copies of Llama's topology, one after another."""
    llama = model_graph("fx_llama_32")
    starts = np.arange(0, nodes, len(llama["op"]))
    src = np.r_[np.add.outer(starts, llama["src"]).ravel(), starts[1:] - 1]
    dst = np.r_[np.add.outer(starts, llama["dst"]).ravel(), starts[1:]]
    return src[dst < nodes], dst[dst < nodes]


def placings() -> Iterator[list[object]]:
    for nodes in SIZES:
        yield from placing("window 16", nodes, windowed(nodes, 16))
    nodes = SIZES[1]
    others = {
        "window 256": windowed(nodes, 256),
        "chain": windowed(nodes, 1),
        "Llamas": llamas(nodes),
    }
    for name, edges in others.items():
        yield from placing(name, nodes, edges)


def placing(graph: str, nodes: int, edges: Edges) -> Iterator[list[object]]:
    rng = np.random.default_rng(0)
    [sort] = least_times(rustworkx_sort(nodes, edges))
    for engines, launch in CASES[: 2 if nodes == SIZES[-1] else None]:
        compute = rng.exponential(1, (nodes, 1)) * rng.uniform(0.3, 2, (nodes, engines))
        compute[:, 0] *= 2
        compute[rng.random(nodes) < 0.1, 1] = np.inf
        start = np.isfinite(compute[:, 1]).astype(np.int64)
        transfer, launches = rng.exponential(0.5, nodes), np.full(engines, launch)
        seconds, share = measure(compute, np.arange(nodes), *edges, transfer, launches, start)
        name = f"{graph}, {engines} engines, {'with' if launch else 'no'} launch cost"
        yield [name, nodes, f"{share:.1%}", duration(seconds), times(seconds / sort)]


def measure(*arguments: np.ndarray) -> tuple[float, float]:
    found = []
    [seconds] = least_times(lambda: found.append(place_by_cost(*arguments)), rounds=1)
    return seconds, found[0].cost / found[0].start_cost


def staging(nodes: int) -> list[object]:
    rng, edges = np.random.default_rng(0), windowed(nodes, 16)
    dag, time = Dag(nodes, *edges), rng.random(nodes)
    memory, sizes = rng.integers(100, size=(2, nodes))
    capacity = (memory.sum() / STAGES * rng.uniform(0.9, 1.5, STAGES)).astype(np.int64)
    sort, ours = least_times(
        rustworkx_sort(nodes, edges), lambda: cut_stages(dag, STAGES, time, memory, sizes, capacity)
    )
    return [nodes, duration(ours), times(ours / sort)]


if __name__ == "__main__":
    report = Report(__doc__)
    report.table(
        "placement",
        ["Graph", "Nodes", "Estimate", "`place_by_cost`", "Sorts"],
        placings(),
    )
    report.table("stages", ["Nodes", "`cut_stages`", "Sorts"], map(staging, SIZES))
