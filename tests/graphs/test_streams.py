"""Streams and events, against networkx."""

from itertools import combinations, pairwise

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, strategies as st

from passmgr.graphs import (
    Dag,
    GraphError,
    InvalidScheduleError,
    Schedule,
    assign_streams,
    check_schedule,
)
from tests.graphs.oracles import Graph, graphs, per_node, windowed


def happens_before(schedule):
    graph = nx.DiGraph()
    graph.add_nodes_from(schedule.order.tolist())
    graph.add_edges_from(schedule.events.tolist())
    for stream in set(schedule.streams):
        graph.add_edges_from(pairwise(n for n in schedule.order if schedule.streams[n] == stream))
    return graph


def orders_every_edge(graph, schedule):
    before = happens_before(schedule)
    return all(nx.has_path(before, a, b) for a, b in graph.edges)


def fewest_events(graph):
    edges = nx.transitive_reduction(graph.nx).edges
    halves = nx.Graph((a, b + graph.size) for a, b in edges)
    tops = [node for node in halves if node < graph.size]
    return len(edges) - len(nx.bipartite.maximum_matching(halves, tops)) // 2


@given(graphs(most=16))
def test_independent_nodes_are_apart_with_the_fewest_events(graph):
    schedule = assign_streams(graph.dag)
    closure = nx.transitive_closure_dag(graph.nx)
    for a, b in combinations(range(graph.size), 2):
        if schedule.streams[a] == schedule.streams[b]:
            assert closure.has_edge(a, b) or closure.has_edge(b, a)
    assert orders_every_edge(graph, schedule)
    assert schedule.events.shape == (fewest_events(graph), 2)


@pytest.mark.parametrize("window", [5, 60, 2000])
def test_the_fewest_events_across_blocks_of_the_reduction(window):
    src, dst = windowed(1500, window)
    graph = Graph(1500, list(zip(src.tolist(), dst.tolist(), strict=True)))
    assert len(assign_streams(graph.dag).events) == fewest_events(graph)


@given(graphs(), st.data())
def test_limits_hold_and_no_event_is_implied(graph, data):
    labels, pools = data.draw(per_node(graph, -3, 2)), data.draw(per_node(graph, 0, 1))
    caps = data.draw(st.lists(st.none() | st.integers(1, 4), min_size=2, max_size=2))
    schedule = assign_streams(graph.dag, caps, labels, pools=pools)
    assert orders_every_edge(graph, schedule)
    needed = nx.transitive_reduction(happens_before(schedule))
    for a, b in schedule.events:
        assert needed.has_edge(a, b)
        assert schedule.streams[a] != schedule.streams[b]
    placed = set(zip(pools, np.maximum(labels, -1), schedule.streams, strict=True))
    assert len({(pool, stream) for pool, _, stream in placed}) == len(set(schedule.streams))
    for pool, cap in enumerate(caps):
        own = [(label, stream) for its, label, stream in placed if its == pool]
        labelled = [(label, stream) for label, stream in own if label >= 0]
        cap = cap or graph.size
        assert len({stream for _, stream in own}) <= cap
        assert len(dict(labelled)) == len(labelled)
        assert len({stream for _, stream in labelled}) == min(len(labelled), cap)
        if len(labelled) < cap:
            assert not {s for _, s in labelled} & {s for label, s in own if label < 0}


def test_a_stream_whose_work_is_over_is_used_again():
    diamonds = [
        (n + a, n + b) for n in range(0, 30, 3) for a, b in [(0, 1), (0, 2), (1, 3), (2, 3)]
    ]
    assert set(assign_streams(Graph(31, diamonds).dag).streams) == {0, 1}
    chain = Graph(9, list(pairwise(range(9)))).dag
    assert assign_streams(chain, 4, pools=[0, 1, 0] * 3).streams.tolist() == [0, 1, 0] * 3


def test_a_cap_spreads_the_work():
    chains = Graph(80, [(node, node + 8) for node in range(72)])
    schedule = assign_streams(chains.dag, max_streams=4)
    assert np.bincount(schedule.streams).tolist() == [20] * 4
    assert len(schedule.events) == 0


def test_a_large_graph():
    dag = Dag(100_000, *windowed(100_000, 50))
    assert assign_streams(dag, max_streams=8).streams.max() == 7


@given(graphs(least=2), st.data())
def test_the_checker_agrees_with_networkx(graph, data):
    order = graph.dag.topological_order("dfs")
    events = data.draw(st.lists(st.sampled_from(list(combinations(order, 2))), max_size=12))
    streams = data.draw(per_node(graph, 0, 2))
    schedule = Schedule(np.array(streams), order, np.array(events))
    if orders_every_edge(graph, schedule):
        check_schedule(graph.dag, schedule)
    else:
        with pytest.raises(InvalidScheduleError) as caught:
            check_schedule(graph.dag, schedule)
        assert tuple(caught.value.nodes) in graph.edges
        assert not nx.has_path(happens_before(schedule), *caught.value.nodes)


@pytest.mark.parametrize(
    ("order", "events", "message"),
    [
        ([0, 0], [], "Node 0 is issued twice"),
        ([1, 0], [], "issued before its parent"),
        ([0, 1], [[1, 0]], "not issued before it"),
        ([0, 1], [[1, 1]], "not issued before it"),
        ([0, 1], [[0, 2]], r"events\[0, 1\] is 2"),
        ([0, 1], [0, 1], "shape"),
    ],
)
def test_the_checker_names_the_fault(order, events, message):
    with pytest.raises(GraphError, match=message):
        check_schedule(Dag(2, [0], [1]), Schedule([0, 0], order, events))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_streams": 0}, "at least 1"),
        ({"max_streams": 1.5}, "must be an integer"),
        ({"max_streams": "2"}, "must be an integer"),
        ({"max_streams": [2], "pools": [0, 1]}, "no entry for pool 1"),
        ({"pools": [0, -1]}, r"pools\[1\] is -1"),
        ({"labels": [0]}, "labels has 1 entries"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(GraphError, match=message):
        assign_streams(Dag(2, [0], [1]), **options)
