"""The graphs that each algorithm finds hardest, at two sizes, ten times apart."""

from collections.abc import Callable
from functools import partial

import numpy as np
from common import Edges, Report, duration, least_times, times, windowed

from passmgr.graphs import Dag, assign_streams, partition, plan_arena

SIZES = (10_000, 100_000)
Job = Callable[[], object]


def reaching_in_a_grid(nodes: int, shuffled: bool = False) -> Job:
    side, rng = round(nodes**0.5), np.random.default_rng(0)
    grid = (rng.permutation(side**2) if shuffled else np.arange(side**2)).reshape(side, side)
    src = np.r_[grid[:-1].ravel(), grid[:, :-1].ravel()]
    dst = np.r_[grid[1:].ravel(), grid[:, 1:].ravel()]
    order = rng.permutation(len(src)) if shuffled else slice(None)
    pairs = rng.integers(0, side**2, (2, side**2))
    return lambda: Dag(side**2, src[order], dst[order]).reaches(*pairs)


def paths(nodes: int, count: int = 1) -> Edges:
    return np.arange(nodes - count), np.arange(count, nodes)


def merging(
    nodes: int, base: Callable[[int], Edges] = paths, nested: bool = False, cap: int | None = None
) -> Job:
    """Add an edge from each node of the first half to one of the second."""
    (src, dst), early = base(nodes), np.arange(nodes // 2)
    late = nodes - 1 - early if nested else early + nodes // 2
    dag = Dag(nodes, np.r_[src, early], np.r_[dst, late])
    colors = np.zeros(nodes, int) if cap else np.random.default_rng(0).integers(0, 2, nodes)
    return lambda: partition(dag, colors, "merge", max_weight=cap)


def arena_of_a_star(nodes: int, shape: str, streams: int | None = None) -> Job:
    rays = np.arange(1, nodes - 1)
    outward, inward = (0 * rays, rays), (rays, 0 * rays + nodes - 1)
    src, dst = {"out": outward, "in": inward, "both": np.c_[outward, inward]}[shape]
    dag, size = Dag(nodes, src, dst), np.random.default_rng(0).integers(1, 1000, nodes) * 64
    schedule = assign_streams(dag, streams)
    return lambda: plan_arena(dag, schedule, np.arange(nodes), src, dst, size)


CASES = {
    "`reaches`, a pair for each node of a grid": reaching_in_a_grid,
    "the same, with nodes and edges shuffled": partial(reaching_in_a_grid, shuffled=True),
    "`merge`, edges that skip half of a path": merging,
    "the same, nested as in a U-Net": partial(merging, nested=True),
    "the same, on four paths": partial(merging, base=partial(paths, count=4)),
    "the same, on a random graph of window 16": partial(merging, base=partial(windowed, window=16)),
    "the same, from each of seven paths to another": partial(merging, base=partial(paths, count=7)),
    "a path again, in one colour and a cap of 8": partial(merging, cap=8),
    "`plan_arena`, an outward star": partial(arena_of_a_star, shape="out"),
    "an inward star": partial(arena_of_a_star, shape="in"),
    "a fork and a join": partial(arena_of_a_star, shape="both"),
    "an outward star on 4 streams": partial(arena_of_a_star, shape="out", streams=4),
    "a fork and a join on 4 streams": partial(arena_of_a_star, shape="both", streams=4),
}


def row(name: str) -> list[str]:
    small, large = least_times(*map(CASES[name], SIZES))
    return [name, duration(small), duration(large), times(large / small)]


if __name__ == "__main__":
    header = ["Work", *(f"{size:,} nodes" for size in SIZES), "Ratio"]
    Report(__doc__).table("worst cases", header, map(row, CASES))
