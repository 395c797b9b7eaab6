from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from passmgr.graphs import Dag, InvalidPartitionError, LimitError, check_partition, partition
from tests.graphs.oracles import (
    Graph,
    best_answers,
    blocks,
    graphs,
    greedy_merge,
    held,
    is_valid,
    is_walk,
    per_node,
    windowed,
)

STRATEGIES = ["fewest", "merge", "stable"]
ORDERS = st.sampled_from(["stable", "bfs", "dfs", "rdfs"])


@given(graphs(most=8), st.data())
def test_fewest_is_the_minimum_on_small_graphs(graph, data):
    colors = data.draw(per_node(graph, 0, data.draw(st.integers(1, 3))))
    found = partition(graph.dag, colors)
    assert found.labels.tolist() in best_answers(graph, colors)
    assert found.lower_bound == found.count == len(set(found.labels))


@settings(max_examples=200)
@given(graphs(least=4, most=10), st.data())
def test_two_colours_hold_the_least_that_their_count_allows(graph, data):
    colors, sizes = data.draw(per_node(graph, 0, 1)), data.draw(per_node(graph, 0, 50))
    groups = [-1] * graph.size
    if data.draw(st.booleans()) and colors[0] == colors[1]:
        groups[:2] = 0, 0
    if answers := best_answers(graph, colors, groups=groups):
        labels = partition(graph.dag, colors, groups=groups, sizes=sizes).labels
        src, dst = graph.dag.edges()
        assert held(src, dst, labels, sizes) == min(held(src, dst, each, sizes) for each in answers)


@pytest.mark.parametrize("third", [0, 2])
@pytest.mark.parametrize("scale", [1, 2**60])
def test_the_smaller_value_crosses_the_boundaries(third, scale):
    # Node 1 may run with node 0 or with node 4, which the host's node 2 keeps apart.
    dag = Dag(6, [0, 1, 0, 2, 3, 5], [1, 4, 5, 3, 4, 2])
    colors = [0, 0, 1, third, 0, 0]
    shrinks = partition(dag, colors, sizes=[9 * scale, scale, 1, 1, 1, 1]).labels
    grows = partition(dag, colors, sizes=[scale, 9 * scale, 1, 1, 1, 1]).labels
    assert shrinks[1] == shrinks[0]
    assert grows[1] == grows[4]


@given(graphs(most=16), ORDERS, st.data())
def test_merge_is_ges_method(graph, name, data):
    colors = data.draw(per_node(graph, 0, data.draw(st.integers(0, 2))))
    expected = greedy_merge(graph, colors, graph.dag.topological_order(name).tolist())
    assert blocks(partition(graph.dag, colors, "merge", order=name).labels) == blocks(expected)


@pytest.mark.parametrize("paths", [1, 2, 4])
@pytest.mark.parametrize("other_color", [0.1, 0.5])
def test_merge_is_ges_method_where_edges_skip_long_paths(paths, other_color):
    rng, nodes = np.random.default_rng(paths), 160
    skips = zip(
        range(nodes // 2), rng.integers(nodes // 2, nodes, nodes // 2).tolist(), strict=True
    )
    graph = Graph(nodes, [*((node - paths, node) for node in range(paths, nodes)), *skips])
    colors = (rng.random(nodes) < other_color).astype(int).tolist()
    expected = greedy_merge(graph, colors, range(nodes))
    assert blocks(partition(graph.dag, colors, "merge").labels) == blocks(expected)


@given(graphs(), ORDERS, st.data())
def test_stable_cuts_the_order_into_runs(graph, name, data):
    colors, order = data.draw(per_node(graph, 0, 2)), graph.dag.topological_order(name)
    runs = groupby(colors[node] for node in order)
    expected = [label for label, (_, run) in enumerate(runs) for _ in run]
    for given_order in (name, order):
        found = partition(graph.dag, colors, "stable", order=given_order)
        assert found.labels[order].tolist() == expected


@settings(max_examples=300)
@given(graphs(least=1, most=6), st.data())
def test_limits_are_met_exactly_when_they_can_be(graph, data):
    colors = data.draw(per_node(graph, 0, data.draw(st.integers(0, 2))))
    weights, groups = data.draw(per_node(graph, 0, 3)), data.draw(per_node(graph, -3, 1))
    cap = data.draw(st.none() | st.integers(2, 8))
    limits = {"weights": weights, "max_weight": cap, "groups": groups}
    answers = best_answers(graph, colors, **limits)
    for strategy in STRATEGIES:
        if answers:
            found = partition(graph.dag, colors, strategy, **limits)
            assert is_valid(graph, colors, found.labels.tolist(), **limits)
            assert found.lower_bound <= max(answers[0]) + 1 <= found.count
            assert strategy != "fewest" or found.count == max(answers[0]) + 1
            continue
        with pytest.raises(LimitError) as caught:
            partition(graph.dag, colors, strategy, **limits)
        nodes, path, weight = caught.value.nodes, caught.value.path, caught.value.weight
        if weight is None:
            assert len({colors[node] for node in nodes + path}) > 1
        else:
            assert weight == sum(weights[node] for node in nodes) > cap
        if path:
            assert is_walk(graph, path, groups)
            assert groups[path[0]] == groups[path[-1]] >= 0
            assert {path[0], path[-1]} <= set(nodes)


def test_a_refusal_names_the_nodes_and_the_path():
    with pytest.raises(LimitError, match=r"Nodes 0, 3 .* 0 -> 1 -> 2 -> 3") as caught:
        partition(Dag(4, [0, 1, 2], [1, 2, 3]), [0, 0, 1, 0], groups=[5, -1, -1, 5])
    assert "a -> b -> c -> d" in caught.value.describe("abcd".__getitem__)


def test_two_groups_that_feed_each_other_share_a_partition():
    dag, groups = Dag(4, [0, 2], [1, 3]), [2**40, 7, 7, 2**40]
    assert partition(dag, [0] * 4, "merge", groups=groups).count == 1
    with pytest.raises(LimitError, match="0 -> 1 -> 2 -> 3") as caught:
        partition(dag, [0] * 4, groups=groups, max_weight=3)
    assert (caught.value.nodes, caught.value.weight) == ([0, 1, 2, 3], 4)


def test_weights_near_the_top_of_64_bits_do_not_wrap():
    found = partition(Dag(3, [], []), [0] * 3, weights=[2**63] * 3, max_weight=2**64 - 1)
    assert (found.count, found.lower_bound) == (3, 3)


@given(graphs(least=1, most=5), st.data())
def test_the_checker_accepts_exactly_the_valid(graph, data):
    colors, labels = data.draw(per_node(graph, 0, 1)), data.draw(per_node(graph, 0, 2))
    limits = {
        "max_weight": data.draw(st.integers(1, 5)),
        "groups": data.draw(per_node(graph, -2, 0)),
    }
    if is_valid(graph, colors, labels, **limits):
        check_partition(graph.dag, colors, labels, **limits)
    else:
        with pytest.raises(InvalidPartitionError):
            check_partition(graph.dag, colors, labels, **limits)


@pytest.mark.parametrize(
    ("labels", "limits", "words", "nodes"),
    [
        ([1, 0, 2], {}, "edge 0 -> 1", [0, 1]),
        ([0, 1, 1], {}, "Nodes 1 and 2 share partition 1", [1, 2]),
        ([0, 0, 9], {}, "no node has label 1", [2]),
        ([0, 0, 1], {"max_weight": 1}, "Node 1 takes the weight", [1]),
        ([0, 1, 2], {"groups": [4, 4, -1]}, "one group", [0, 1]),
    ],
)
def test_the_checker_names_the_fault(labels, limits, words, nodes):
    with pytest.raises(InvalidPartitionError, match=words) as caught:
        check_partition(Dag(3, [0, 1], [1, 2]), [0, 0, 1], labels, **limits)
    assert caught.value.nodes == nodes


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_empty_graph_has_no_partitions(strategy):
    found = partition(Dag(0, [], []), [], strategy, max_weight=1, groups=[])
    assert (found.labels.tolist(), found.count, found.lower_bound) == ([], 0, 0)


def test_thousands_of_colours_in_layers_get_one_partition_each():
    dag = Dag(30_000, *windowed(30_000, 50))
    colors = np.random.default_rng(0).permutation(3000)[np.arange(30_000) // 10] * 2**40
    found = partition(dag, colors)
    assert found.count == found.lower_bound == 3000


@pytest.mark.parametrize("palette", [2, 4, 300])
@pytest.mark.parametrize("cap", [None, 20])
def test_fewest_never_loses_to_the_other_strategies(palette, cap):
    dag, colors = (
        Dag(2000, *windowed(2000, 30)),
        np.random.default_rng(0).integers(0, palette, 2000),
    )
    fewest, *others = (partition(dag, colors, each, max_weight=cap) for each in STRATEGIES)
    assert all(other.lower_bound <= fewest.count <= other.count for other in others)
