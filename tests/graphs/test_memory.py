"""Memory plans for buffers with lifetimes, against brute force."""

import os
import pickle
import signal
import threading
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st

from passmgr.graphs import CapacityError, GraphError, InvalidPlanError, check_memory, plan_memory

DATA = Path(__file__).parents[1] / "data"
HARD = os.environ.get("PASSMGR_HARD_MEMORY_PROBLEMS")


def overlaps(apart, size, offsets):
    return [
        (a, b)
        for a, b in apart
        if max(offsets[a], offsets[b]) < min(offsets[a] + size[a], offsets[b] + size[b])
    ]


def least_peak(apart, size, alignment):
    """Some best plan comes from dropping the buffers in some order."""
    apart = {*apart, *((b, a) for a, b in apart)}

    def peak(order):
        ends = {}
        for new in order:
            below = max((end for old, end in ends.items() if (old, new) in apart), default=0)
            ends[new] = -(-below // alignment) * alignment + size[new]
        return max(ends.values(), default=0)

    return min(map(peak, permutations(b for b in range(len(size)) if size[b])))


@st.composite
def lifetimes(draw, most):
    rows = st.tuples(st.integers(-3, 8), st.integers(0, 6), st.integers(0, 9))
    start, length, size = np.array(draw(st.lists(rows, max_size=most)), int).reshape(-1, 3).T
    end = start + length
    pairs = combinations(range(len(size)), 2)
    apart = [(a, b) for a, b in pairs if max(start[a], start[b]) < min(end[a], end[b])]
    return start, end, size, apart


@given(lifetimes(most=40), st.sampled_from([1, 3, 8]))
def test_plans_are_valid(buffers, alignment):
    start, end, size, apart = buffers
    plan = plan_memory(start, end, size, alignment)
    assert not overlaps(apart, size, plan.offsets)
    assert not (plan.offsets % alignment).any()
    load = max(size[(start <= time) & (time < end)].sum() for time in range(-3, 9))
    assert load <= plan.lower_bound <= plan.peak == (plan.offsets + size).max(initial=0)


@given(lifetimes(most=6), st.sampled_from([1, 4]))
def test_a_capacity_is_met_exactly_when_it_can_be(buffers, alignment):
    start, end, size, apart = buffers
    least = least_peak(apart, size, alignment)
    plan = plan_memory(start, end, size, alignment, least)
    assert plan.lower_bound <= plan.peak == least
    if least:
        with pytest.raises(CapacityError) as caught:
            plan_memory(start, end, size, alignment, least - 1)
        assert caught.value.proved


@given(lifetimes(most=6), st.data())
def test_the_checker_agrees_with_the_definition(buffers, data):
    start, end, size, apart = buffers
    offsets = [data.draw(st.integers(0, 20)) for _ in size]
    if wrong := overlaps(apart, size, offsets):
        with pytest.raises(InvalidPlanError) as caught:
            check_memory(start, end, size, offsets)
        assert tuple(sorted(caught.value.buffers)) in wrong
    else:
        check_memory(start, end, size, offsets)


def tiling(count, seed):
    """Cut a rectangle of height 1024 into `count` buffers, so that a plan of that peak exists."""
    rng, tiles = np.random.default_rng(seed), [(0, 1024, 1024)]
    while len(tiles) < count:
        start, end, size = tiles.pop(rng.integers(len(tiles)))
        if rng.random() < 0.5 and end - start > 1:
            cut = rng.integers(start + 1, end)
            tiles += [(start, cut, size), (cut, end, size)]
        else:
            cut = rng.integers(size)
            tiles += [(start, end, part) for part in (cut, size - cut) if part]
    return np.array(tiles).T


def crowded(count):
    """Random lifetimes, with no known plan at the lower bound."""
    rng, start = np.random.default_rng(0), np.arange(count)
    return start, start + rng.integers(1, 200, count), rng.integers(1, 10_000, count)


@pytest.mark.parametrize("seed", range(5))
def test_a_tiling_is_put_together_again(seed):
    assert plan_memory(*tiling(150, seed), capacity=1024).peak == 1024


def test_the_search_proves_what_the_load_does_not():
    rows = [(1, 3, 2), (2, 6, 2), (3, 8, 1), (5, 7, 1), (6, 8, 1), (7, 10, 2), (8, 10, 2)]
    start, end, size = np.array(rows).T
    assert max(size[(start <= time) & (time < end)].sum() for time in start) == 4
    apart = [(a, b) for a, b in combinations(range(len(rows)), 2) if start[b] < end[a]]
    with pytest.raises(CapacityError, match="cannot fit") as caught:
        plan_memory(start, end, size, capacity=4)
    assert caught.value.lower_bound == caught.value.peak == least_peak(apart, size, 1) == 5


def test_a_search_that_runs_out_of_time_keeps_its_best_plan():
    buffers = crowded(3000)
    bound = plan_memory(*buffers, time_limit=0).lower_bound
    with pytest.raises(CapacityError, match="time limit") as caught:
        plan_memory(*buffers, capacity=bound, time_limit=0.2)
    assert not caught.value.proved
    check_memory(*buffers, caught.value.plan.offsets, capacity=caught.value.peak)


def test_ctrl_c_stops_the_search():
    buffers = crowded(3000)
    bound = plan_memory(*buffers, time_limit=0).lower_bound
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            plan_memory(*buffers, capacity=bound)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("model", ["minilm", "piper", "kokoro"])
def test_real_models_come_within_a_twentieth_of_the_bound(model):
    with np.load(DATA / "memory" / f"{model}.npz") as arrays:
        start, size, end = arrays["writer"], arrays["size"], arrays["writer"] + 1
        np.maximum.at(end, arrays["reader_buffer"], arrays["reader_task"] + 1)
    load = max(size[(start <= time) & (time < end)].sum() for time in start)
    assert load <= plan_memory(start, end, size, alignment=64).peak <= 1.05 * load


def test_many_buffers_that_live_together():
    rng, start = np.random.default_rng(0), np.arange(100_000)
    plan = plan_memory(start, start + rng.permutation(start), rng.integers(1, 999, len(start)))
    assert plan.peak <= 1.05 * plan.lower_bound


@pytest.mark.skipif(not HARD, reason="PASSMGR_HARD_MEMORY_PROBLEMS names no folder")
@pytest.mark.parametrize("name", "ABCDEFGHIJK")
def test_the_hard_problems_of_minimalloc_fit(name):
    (path,) = Path(HARD).glob(f"{name}*.csv")
    buffers = np.loadtxt(path, int, delimiter=",", skiprows=1, usecols=(1, 2, 3)).T
    assert plan_memory(*buffers, capacity=2**20).peak <= 2**20


def test_the_checker_knows_alignment_and_capacity():
    check_memory([0], [1], [5], [8], alignment=8, capacity=13)
    with pytest.raises(InvalidPlanError, match="no multiple of 16"):
        check_memory([0], [1], [5], [8], alignment=16)
    with pytest.raises(InvalidPlanError, match="ends at 13, past the capacity of 12"):
        check_memory([0], [1], [5], [8], capacity=12)


def test_what_does_not_fit_names_the_largest_live_buffers():
    with pytest.raises(CapacityError) as caught:
        plan_memory([0, 1, 1, 5], [2, 3, 4, 6], [10, 30, 20, 50], capacity=55)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.peak, error.capacity, error.proved) == (60, 55, True)
    assert (error.buffers, error.sizes) == ([1, 2, 0], [30, 20, 10])
    assert "peak of 60 bytes" in str(error)
    assert "b (30 bytes), c (20 bytes), a (10 bytes)" in error.describe("abcd".__getitem__)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"end": [0, 0]}, "Buffer 1 has its end, 0, before its start, 1"),
        ({"start": [0]}, "start has 1 entries, but size has 2"),
        ({"start": [0.5, 1]}, "must hold integers"),
        ({"end": [2, 2**63]}, "over the limit"),
        ({"size": [4, -1]}, r"size\[1\] is -1"),
        ({"size": [2**63, 2**63]}, "add up to more"),
        ({"alignment": 0}, "at least 1"),
        ({"capacity": -1}, "must not be negative"),
        ({"time_limit": float("nan")}, "0 seconds or more"),
        ({"time_limit": "1"}, "must be a number"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(GraphError, match=message):
        plan_memory(**{"start": [0, 1], "end": [2, 2], "size": [4, 4], **changes})
