"""The memory planner on generated problems, which are there to judge a change of its heuristics.

    python benches/memory_fresh.py [--seed N] [--update-docs]

Another seed gives problems that no constant was chosen on.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from common import Report, duration, model_graph
from memory_plan import Lifetimes, lifetimes, timed

from passmgr.graphs import CapacityError, Dag, plan_memory

PROBLEMS = 20
SECONDS = 1
MODELS = ("fx_bert", "fx_gpt2", "fx_llama_8", "light_inception_v1", "onnx_minilm")
Random = np.random.Generator


def tiling(rng: Random, kept: float) -> Lifetimes:
    """Fill a rectangle from the bottom up, without a gap, and keep a share of the tiles."""
    steps, top, tiles = rng.integers(30, 120), 1024, []
    heights, longest, largest = (
        np.zeros(steps, int),
        rng.choice([8, 16, 40]),
        rng.choice([128, 400]),
    )
    while heights.min() < top:
        first = heights.argmin()
        level = np.r_[heights[first:], -1] == heights[first]
        end = first + min(level.argmin(), rng.integers(1, longest))
        size = min(rng.integers(1, largest // 8) * 8, top - heights[first])
        heights[first:end] += size
        tiles.append((first, end, size))
    start, end, size = rng.permutation(tiles)[rng.random(len(tiles)) < kept].T
    # Neither the order of the tiles nor the direction of time may hint at the answer.
    return (start, end, size) if rng.integers(2) else (steps - end, steps - start, size)


def scattered(rng: Random) -> Lifetimes:
    """Draw lifetimes and sizes with long tails."""
    count = rng.integers(100, 400)
    start = rng.integers(0, count, count)
    length, size = (np.ceil(rng.lognormal(mean, 1, count)).astype(int) for mean in (2.5, 4))
    return start, start + length, size


def reordered_model(rng: Random) -> Lifetimes:
    """Run a real graph in a random order, which keeps many more buffers alive, of drawn sizes."""
    graph = model_graph(rng.choice(MODELS))
    count = len(graph["op"])
    numbers = rng.permutation(count)
    src, dst = numbers[graph["src"]], numbers[graph["dst"]]
    step = np.argsort(Dag(count, src, dst).topological_order())
    size = rng.integers(1, 1000, count) * 64
    return lifetimes({"writer": step, "reader_buffer": src, "reader_task": step[dst], "size": size})


KINDS: dict[str, Callable[[Random], Lifetimes]] = {
    "perfect tilings": partial(tiling, kept=1),
    "tilings with a twentieth left out": partial(tiling, kept=0.95),
    "scattered lifetimes": scattered,
    "real graphs in random orders": reordered_model,
}


def rows(seed: int) -> Iterator[list[object]]:
    for name, draw in KINDS.items():
        rng, ratios, fitted = np.random.default_rng(seed), [], []
        for buffers in (draw(rng) for _ in range(PROBLEMS)):
            plan = plan_memory(*buffers)
            ratios.append(plan.peak / plan.lower_bound)
            fit = partial(plan_memory, *buffers, capacity=plan.lower_bound, time_limit=SECONDS)
            try:
                fitted.append(timed(fit)[1])
            except CapacityError:
                continue
        median = duration(statistics.median(fitted)) if fitted else ""
        yield [name, f"{statistics.mean(ratios):.3f}", f"{len(fitted)} of {PROBLEMS}", median]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    report = Report(parser)
    header = ["Problems", "Default peak / bound", f"Fit the bound in {SECONDS} s", "Median time"]
    report.table("fresh", header, rows(report.arguments.seed))
