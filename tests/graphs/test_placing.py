"""Placement by cost, against an estimate written out plainly and against brute force."""

import itertools

import networkx as nx
import numpy as np
import pytest

from passmgr.graphs import CycleError, Dag, partition, place_by_cost, placement_cost


def problem(seed, nodes, engines, launches=True, window=4):
    """Return random arguments: shuffled nodes with up to two results, inputs, outputs, groups."""
    rng = np.random.default_rng(seed)
    names = np.append(rng.permutation(nodes), -1)
    producers, reads = [-1, -1], []
    for node in range(nodes):
        recent = range(max(0, len(producers) - window), len(producers))
        reads += [(value, node) for value in rng.choice(recent, rng.integers(4))]
        producers += [node] * rng.integers(1, 3)
    reads += [(value, -1) for value in rng.choice(len(producers), 2)]
    groups = np.where(rng.random(nodes) < 0.3, rng.integers(2, size=nodes), -1)
    start = np.where(groups < 0, rng.integers(engines, size=nodes), groups % engines)
    compute = rng.exponential(3, (nodes, engines))
    compute[(rng.random(compute.shape) < 0.15) & (np.arange(engines) != start[:, None])] = np.inf
    shape = (len(producers), engines) if rng.random() < 0.5 else len(producers)
    return {
        "compute": compute,
        "value_producer": names[producers],
        "reader_value": np.array([value for value, _ in reads]),
        "reader_node": names[[node for _, node in reads]],
        "transfer": rng.exponential(rng.choice([0.2, 1, 3]), shape),
        "launch": rng.exponential(rng.choice([0.5, 3]), engines) * launches,
        "start": start,
        "groups": groups,
        "host": int(rng.integers(engines)) if rng.random() < 0.7 else None,
    }


def plain_cost(given, engines):
    total = sum(given["compute"][node, engine] for node, engine in enumerate(engines))
    where = [*engines, given["host"]]
    for value, producer in enumerate(given["value_producer"]):
        readers = given["reader_node"][given["reader_value"] == value]
        others = {where[node] for node in readers} - {where[producer], None}
        if others and where[producer] is not None:
            price = given["transfer"][value]
            total += price[[where[producer], *others]].sum() if price.ndim else price * len(others)
    src, dst = given["value_producer"][given["reader_value"]], given["reader_node"]
    inner = (src >= 0) & (dst >= 0)
    labels = partition(Dag(len(engines), src[inner], dst[inner]), engines).labels
    return total + sum(given["launch"][e] for _, e in set(zip(labels, engines, strict=True)))


def every_placement(given):
    compute, groups = given["compute"], given["groups"].tolist()
    for engines in itertools.product(*(np.flatnonzero(np.isfinite(row)) for row in compute)):
        if len({pair for pair in zip(groups, engines, strict=True) if pair[0] >= 0}) <= len(
            set(groups) - {-1}
        ):
            yield np.array(engines)


@pytest.mark.parametrize(("nodes", "engines"), [(1, 2), (4, 1), (9, 2), (6, 3), (5, 4)])
@pytest.mark.parametrize("launches", [False, True])
def test_small_graphs_get_the_optimum(nodes, engines, launches):
    for seed in range(20):
        given = problem(seed, nodes, engines, launches)
        found = place_by_cost(**given)
        least = min(placement_cost(**given | {"start": each}) for each in every_placement(given))
        assert found.cost == pytest.approx(least)
        assert found.cost == pytest.approx(plain_cost(given, found.engines))
        assert found.start_cost == pytest.approx(plain_cost(given, given["start"]))


@pytest.mark.parametrize("seed", range(8))
def test_two_engines_without_launches_get_the_minimum_cut(seed):
    given = problem(seed, 150, 2, launches=False, window=20) | {"groups": None, "host": None}
    given["compute"] = np.ceil(given["compute"] * 10)
    given["transfer"] = np.ceil(given["transfer"].reshape(-1)[: len(given["value_producer"])] * 10)
    network = nx.DiGraph()
    for node, (first, second) in enumerate(given["compute"]):
        network.add_edge("first", node, capacity=second)
        network.add_edge(node, "second", capacity=first)
    for value, producer in enumerate(given["value_producer"]):
        network.add_edge(("in", value), ("out", value), capacity=given["transfer"][value])
        for node in {
            int(producer),
            *given["reader_node"][given["reader_value"] == value].tolist(),
        } - {-1}:
            if producer >= 0:
                network.add_edges_from([(node, ("in", value)), (("out", value), node)])
    assert place_by_cost(**given).cost == nx.minimum_cut_value(network, "first", "second")


@pytest.mark.parametrize("engines", [2, 3, 5])
def test_larger_graphs_keep_their_limits_and_repeat(engines):
    for seed in range(3):
        given = problem(seed, 200, engines)
        found = place_by_cost(**given)
        assert found.cost == pytest.approx(plain_cost(given, found.engines))
        assert found.cost < found.start_cost
        assert all(len(set(found.engines[given["groups"] == group])) == 1 for group in (0, 1))
        assert np.array_equal(place_by_cost(**given).engines, found.engines)
        assert place_by_cost(**given | {"start": found.engines}).cost <= found.cost


def test_flow_that_has_far_to_go_still_gives_the_optimum():
    # The first half would sooner be on one engine and the second on the other, but cannot part.
    nodes = np.arange(100_000)
    compute = np.where(nodes[:, None] < 50_000, [2.0, 1.0], [1.0, 2.0])
    compute[0, 0] += 1
    given = compute, nodes, nodes[:-1], nodes[1:], np.full(len(nodes), 1e6), [0, 0], 0 * nodes
    found = place_by_cost(*given)
    assert (found.start_cost, found.cost) == (150_001, 150_000) and found.engines.all()


@pytest.mark.parametrize("engines", [2, 3])
@pytest.mark.parametrize("size", [20_000, 50_000], ids=["thorough", "quick"])
def test_a_long_chain_is_as_good_as_dynamic_programming(engines, size):
    rng, nodes = np.random.default_rng(0), np.arange(size)
    compute, transfer = rng.exponential(2, (len(nodes), engines)), rng.random(len(nodes))
    compute[rng.random(len(nodes)) < 0.1, 1] = np.inf
    launch = np.array([1.0, 4, 2][:engines])
    least = compute[0] + launch
    for row, moving in zip(compute[1:], transfer, strict=False):
        least = row + np.minimum(least, least.min() + moving + launch)
    start = np.isfinite(compute[:, 1]).astype(int)
    found = place_by_cost(compute, nodes, nodes[:-1], nodes[1:], transfer, launch, start)
    assert found.cost == pytest.approx(least.min(), rel=1e-9 if engines == 2 else 0.02)


PAIR = {
    "compute": [[1, np.inf], [2, 2]],
    "value_producer": [0],
    "reader_value": [0],
    "reader_node": [1],
    "transfer": [0],
    "launch": [0, 0],
    "start": [0, 1],
}


def test_a_tie_moves_nothing_and_a_refused_node_costs_infinity():
    assert place_by_cost(**PAIR).engines.tolist() == [0, 1]
    assert placement_cost(**PAIR | {"start": [1, 1]}) == np.inf
    assert place_by_cost(np.empty((0, 2)), [-1], [0], [-1], [1], [1, 1], [], host=0).cost == 0


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"start": [1, 1]}, ValueError, "node 0 on engine 1, where its compute is infinite"),
        ({"start": [0, 2]}, ValueError, r"start\[1\] is 2, but the engines are 0 to 1"),
        ({"groups": [5, 5]}, ValueError, "Nodes 0 and 1 are in one group"),
        ({"compute": [[1, np.nan], [2, 2]]}, ValueError, r"compute\[0, 1\] is nan"),
        ({"compute": [1, 2]}, ValueError, "a row for each node"),
        ({"transfer": [np.inf]}, ValueError, r"transfer\[0\] is inf"),
        ({"transfer": [[1, 2, 3]]}, ValueError, r"not \(1,\) or \(1, 2\)"),
        ({"launch": [-1, 0]}, ValueError, r"launch\[0\] is -1"),
        ({"launch": ["a", "b"]}, TypeError, "real numbers"),
        ({"reader_node": [-2]}, ValueError, "-1 means none"),
        ({"reader_value": [1]}, ValueError, "the values are 0 to 0"),
        ({"reader_node": [0]}, CycleError, "0 -> 0"),
        ({"host": 2}, ValueError, "host is 2"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        place_by_cost(**PAIR | change)
