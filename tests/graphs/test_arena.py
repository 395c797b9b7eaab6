"""Memory for several streams, against happens-before from networkx."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, strategies as st

from passmgr.graphs import (
    CapacityError,
    Dag,
    GraphError,
    InvalidPlanError,
    Schedule,
    assign_streams,
    check_arena,
    plan_arena,
)
from tests.graphs.oracles import graphs
from tests.graphs.test_memory import least_peak, overlaps
from tests.graphs.test_streams import happens_before


@st.composite
def programs(draw, most):
    """The first arguments of `plan_arena`, `keep`, and the pairs of buffers that must be apart."""
    graph = draw(graphs(least=1, most=8))
    schedule = assign_streams(graph.dag, draw(st.none() | st.integers(1, 3)))
    before = nx.transitive_closure_dag(happens_before(schedule))
    before.add_edges_from((-1, task) for task in range(graph.size))
    writer = draw(st.lists(st.integers(-1, graph.size - 1), max_size=most))
    readers = [draw(st.lists(st.sampled_from([*before[w]] or [w]), max_size=2)) for w in writer]
    size = [draw(st.integers(0, 9)) for _ in writer]
    keep = [draw(st.integers(0, 5)) == 5 for _ in writer]

    def over(a, b):
        users = [writer[a], *readers[a]]
        return not keep[a] and all(before.has_edge(user, writer[b]) for user in users)

    apart = [(a, b) for a, b in combinations(range(len(size)), 2) if not (over(a, b) or over(b, a))]
    read = [buffer for buffer, tasks in enumerate(readers) for _ in tasks]
    tasks = [task for tasks in readers for task in tasks]
    return (graph.dag, schedule, writer, read, tasks, size), keep, apart


@given(programs(most=6), st.sampled_from([1, 4]))
def test_a_capacity_is_met_exactly_when_it_can_be(program, alignment):
    arguments, keep, apart = program
    least = least_peak(apart, arguments[-1], alignment)
    plan = plan_arena(*arguments, alignment, least, keep=keep)
    assert not overlaps(apart, arguments[-1], plan.offsets)
    assert plan.lower_bound <= plan.peak == least
    if least:
        with pytest.raises(CapacityError) as caught:
            plan_arena(*arguments, alignment, least - 1, keep=keep)
        assert caught.value.proved


@given(programs(most=25))
def test_reuse_follows_happens_before(program):
    arguments, keep, apart = program
    assert not overlaps(apart, arguments[-1], plan_arena(*arguments, keep=keep).offsets)


@given(programs(most=14))
def test_the_error_lists_the_heaviest_buffers_that_must_all_be_apart(program):
    arguments, keep, apart = program
    size, conflicts = arguments[-1], nx.Graph(apart)
    conflicts.add_nodes_from((buffer, {"size": n}) for buffer, n in enumerate(size))
    if any(size):
        with pytest.raises(CapacityError) as caught:
            plan_arena(*arguments, capacity=0, keep=keep)
        assert set(combinations(sorted(caught.value.buffers), 2)) <= set(apart)
        assert sum(caught.value.sizes) == nx.max_weight_clique(conflicts, "size")[1]


@given(programs(most=5), st.data())
def test_the_checker_agrees_with_the_definition(program, data):
    arguments, keep, apart = program
    offsets = [data.draw(st.integers(0, 20)) for _ in keep]
    if wrong := overlaps(apart, arguments[-1], offsets):
        with pytest.raises(InvalidPlanError) as caught:
            check_arena(*arguments, offsets, keep=keep)
        assert tuple(sorted(caught.value.buffers)) in wrong
    else:
        check_arena(*arguments, offsets, keep=keep)


def test_what_is_safe_on_one_stream_is_a_race_on_two():
    dag, buffers = Dag(2, [], []), ([0, 1], [], [], [8, 8])
    assert plan_arena(dag, assign_streams(dag, 1), *buffers).peak == 8
    assert plan_arena(dag, assign_streams(dag, 2), *buffers).peak == 16
    with pytest.raises(InvalidPlanError, match="writes buffer 1 over buffer 0, which task 0"):
        check_arena(dag, assign_streams(dag, 2), *buffers, [0, 0])


def test_long_independent_streams_still_reuse_memory():
    tasks, lanes = 30_000, 3
    src = np.arange(tasks - lanes)
    src, dst = np.r_[src, 0, 7], np.r_[src + lanes, 4, 101]
    dag = Dag(tasks, src, dst)
    plan = plan_arena(dag, assign_streams(dag), np.arange(tasks), src, dst, np.full(tasks, 10))
    assert plan.lower_bound <= plan.peak <= 10 * (2 * lanes + 2)


@pytest.mark.parametrize("streams", [None, 20, 3])
def test_wide_forks_in_a_row_share_their_memory(streams):
    """A fork's buffers are over once it joins, except the hub that the next one reads."""
    width, forks = 500, 4
    tasks = np.arange(forks * (width + 1) + 1)
    rays = tasks[tasks % (width + 1) != 0]
    hubs = rays - rays % (width + 1)
    src, dst = np.r_[hubs, rays], np.r_[rays, hubs + width + 1]
    dag = Dag(len(tasks), src, dst)
    arguments = dag, assign_streams(dag, streams), tasks, src, dst, np.full(len(tasks), 8)
    plan = plan_arena(*arguments)
    check_arena(*arguments, plan.offsets)
    assert plan.lower_bound == 8 * (width + 1)
    assert plan.peak <= 8 * (width + 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"writer": [-2]}, r"writer\[0\] is -2"),
        ({"writer": [3]}, r"writer\[0\] is 3"),
        ({"reader_buffer": [1]}, r"reader_buffer\[0\] is 1"),
        ({"reader_task": [1, 1]}, "equally long"),
        ({"reader_task": [2]}, "Add the edge 0 -> 2"),
        ({"keep": [0]}, "boolean"),
        ({"keep": [True, True]}, "keep has 2 entries"),
        ({"schedule": Schedule([0, 1, 2], [0, 1, 2], [])}, "schedule is not valid"),
        ({"schedule": None}, "must be a Schedule"),
    ],
)
def test_bad_arguments(changes, message):
    dag = Dag(3, [0], [1])
    sound = {"writer": [0], "reader_buffer": [0], "reader_task": [1], "size": [4]}
    with pytest.raises(GraphError, match=message):
        plan_arena(dag, **{"schedule": assign_streams(dag), **sound, **changes})
