import copy
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, strategies as st

from passmgr.graphs import CycleError, Dag
from tests.graphs.oracles import graphs, windowed


@given(graphs(), st.sampled_from(["stable", "bfs", "dfs", "rdfs"]))
def test_every_order_is_topological(graph, name):
    order = graph.dag.topological_order(name).tolist()
    assert sorted(order) == list(range(graph.size))
    assert all(order.index(a) < order.index(b) for a, b in graph.edges)


@given(graphs(most=20))
def test_the_stable_order_takes_the_lowest_ready_node(graph):
    expected = list(nx.lexicographical_topological_sort(graph.nx))
    assert graph.dag.topological_order("stable").tolist() == expected


def test_the_four_orders_differ_as_described():
    dag = Dag(6, [0, 0, 1, 2, 4], [1, 3, 5, 5, 3])
    assert dag.topological_order().tolist() == [0, 1, 2, 4, 3, 5]
    assert dag.topological_order("bfs").tolist() == [0, 2, 4, 1, 3, 5]
    assert dag.topological_order("dfs").tolist() == [0, 1, 2, 5, 4, 3]
    assert dag.topological_order("rdfs").tolist() == [0, 4, 3, 1, 2, 5]


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=12))
def test_a_cycle_is_refused_with_a_witness(edges):
    src, dst = [a for a, _ in edges], [b for _, b in edges]
    if nx.is_directed_acyclic_graph(nx.DiGraph(edges)):
        assert Dag(8, src, dst).num_edges == len(edges)
        return
    with pytest.raises(CycleError) as caught:
        Dag(8, src, dst)
    cycle = caught.value.cycle
    assert len(set(cycle)) == len(cycle) > 0
    assert set(pairwise([*cycle, cycle[0]])) <= set(edges)


def test_a_long_cycle_has_a_short_message():
    with pytest.raises(CycleError, match=r"0 -> 1 .* more") as caught:
        Dag(10_000, np.arange(10_000), np.roll(np.arange(10_000), -1))
    assert caught.value.cycle == list(range(10_000))
    assert len(str(caught.value)) < 200
    assert copy.deepcopy(caught.value).cycle == caught.value.cycle


@given(graphs(least=1))
def test_reaches_and_path_agree_with_networkx(graph):
    dag, distances = graph.dag, dict(nx.all_pairs_shortest_path_length(graph.nx))
    reached = dag.reaches(*np.indices((graph.size, graph.size)))
    for a, b in np.ndindex(reached.shape):
        path = dag.path(a, b)
        assert reached[a, b] == (b in distances[a]) == (path is not None)
        if path:
            assert (path[0], path[-1], len(path) - 1) == (a, b, distances[a][b])
            assert set(pairwise(path)) <= set(graph.edges)


@pytest.mark.parametrize("window", [4, 60, 3000])
def test_reaches_where_the_index_leaves_pairs_open(window):
    numbers = np.random.default_rng(1).permutation(3000)
    dag = Dag(3000, *(numbers[ends] for ends in windowed(3000, window)))
    graph = dag.to_networkx()
    for source in range(0, 3000, 100):
        found = np.flatnonzero(dag.reaches(source, np.arange(3000)))
        assert set(found.tolist()) == nx.descendants(graph, source) | {source}


@pytest.mark.parametrize("kept", [1, 0.9, 0.7])
def test_reaches_on_a_grid_where_searches_are_long(kept):
    rng = np.random.default_rng(2)
    grid = rng.permutation(3600).reshape(60, 60)
    edges = np.c_[
        [grid[:-1].ravel(), grid[1:].ravel()], [grid[:, :-1].ravel(), grid[:, 1:].ravel()]
    ]
    dag = Dag(3600, *edges[:, rng.random(edges.shape[1]) < kept])
    graph, sources = dag.to_networkx(), np.arange(0, 3600, 30)
    reached = dag.reaches(*np.broadcast_arrays(sources[:, None], np.arange(3600)))
    for source, found in zip(sources, reached, strict=True):
        assert set(np.flatnonzero(found).tolist()) == nx.descendants(graph, source) | {source}


@given(graphs())
def test_networkx_and_copies_keep_the_graph(graph):
    assert nx.utils.graphs_equal(Dag.from_networkx(graph.nx).to_networkx(), graph.nx)
    assert nx.utils.graphs_equal(copy.deepcopy(graph.dag).to_networkx(), graph.nx)


def test_networkx_nodes_keep_their_numbers_or_their_names():
    assert Dag.from_networkx(nx.DiGraph([(2, 0), (0, 1)])).path(2, 1) == [2, 0, 1]
    named = Dag.from_networkx(nx.MultiDiGraph([("b", "a"), ("b", "a"), ("a", 7)]))
    assert named.names == ("b", "a", 7)
    assert list(named.to_networkx().edges) == [("b", "a"), ("a", 7)]
