"""Graphs large enough for threads, deep enough to overflow a stack, and slow enough to stop."""

import os
import signal
import threading

import numpy as np
import pytest

from passmgr.graphs import Dag, partition
from tests.graphs.oracles import held, windowed

SIZE = 300_000
NODES = np.arange(SIZE)
SHAPES = {
    "chain": (NODES[:-1], NODES[1:]),
    "backward chain": (NODES[1:], NODES[:-1]),
    "out-star": (0 * NODES[1:], NODES[1:]),
    "in-star": (NODES[1:], 0 * NODES[1:]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_chains_and_stars(shape):
    dag = Dag(SIZE, *SHAPES[shape])
    for palette in (2, 3):
        found = partition(dag, NODES % palette)
        assert found.count == found.lower_bound == (SIZE if "chain" in shape else palette)
    assert partition(dag, 0 * NODES, "merge").count == 1
    assert partition(dag, 0 * NODES, groups=NODES % 2, strategy="stable").count == 1
    assert partition(dag, 0 * NODES, max_weight=1000).count == SIZE // 1000
    order = dag.topological_order("rdfs")
    assert dag.reaches(order[0], order[-1])
    assert len(dag.path(order[0], order[-1])) == (SIZE if "chain" in shape else 2)


def test_local_moves_carry_side_chains_to_their_readers():
    # Each third of the nodes: a spine of alternating colours, and two steps that feed each of it.
    spine, second, first = np.split(NODES, 3)
    src, dst = (
        np.concatenate([spine[:-1], first, second]),
        np.concatenate([spine[1:], second, spine]),
    )
    labels = partition(Dag(SIZE, src, dst), np.tile(spine % 2, 3)).labels
    assert held(src, dst, labels) == len(spine) - 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot choose cores")
def test_one_core_gives_the_same_labels():
    def solve():
        dag = Dag(SIZE, *(numbers[ends] for ends in windowed(SIZE, 100)))
        return [partition(dag, NODES % 3, each).labels for each in ("fewest", "merge")]

    numbers, cores = np.random.default_rng(0).permutation(SIZE), os.sched_getaffinity(0)
    expected = solve()
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert np.array_equal(solve(), expected)
    finally:
        os.sched_setaffinity(0, cores)


def test_a_long_call_lets_threads_run_and_answers_ctrl_c():
    # Each long edge leads to another of seven paths, and only a walk along one shows that nothing
    # else does. That is quadratic: left alone, this runs for minutes.
    size = 1_000_000
    steps, half = np.arange(size - 7), np.arange(size // 2)
    dag = Dag(size, np.r_[steps, half], np.r_[steps + 7, half + size // 2])
    colors = np.random.default_rng(0).integers(0, 2, size)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            partition(dag, colors, "merge")
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert partition(dag, np.zeros(size, int)).count == 1
