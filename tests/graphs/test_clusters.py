import numpy as np
import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from passmgr.graphs import ClusterGraph, CycleError, Dag, check_partition
from tests.graphs.oracles import (
    blocks,
    graphs,
    has_second_path,
    is_valid,
    is_walk,
    joined,
    windowed,
)


class Clusters(RuleBasedStateMachine):
    @initialize(graph=graphs(least=2, most=14))
    def start(self, graph):
        self.graph, self.clusters = graph, ClusterGraph(graph.dag)
        self.model = list(range(graph.size))

    @rule(data=st.data())
    def merge(self, data):
        a, b = (data.draw(st.integers(0, self.graph.size - 1)) for _ in range(2))
        path = self.clusters.second_path(a, b)
        assert (path is not None) == has_second_path(self.graph, self.model, a, b)
        if path is None:
            self.clusters.merge(a, b)
            self.model = joined(self.model, a, b)
            return
        before = self.clusters.labels()
        with pytest.raises(CycleError) as caught:
            self.clusters.merge(a, b)
        assert np.array_equal(self.clusters.labels(), before)
        for witness in (path, caught.value.cycle):
            first, *middle, last = (self.model[node] for node in witness)
            assert {first, last} == {self.model[a], self.model[b]}
            assert middle and not {first, last} & set(middle)
            assert is_walk(self.graph, witness, self.model)

    @invariant()
    def labels_are_the_clusters_in_a_run_order(self):
        labels = self.clusters.labels().tolist()
        assert blocks(labels) == blocks(self.model)
        assert is_valid(self.graph, [0] * self.graph.size, labels)


TestClusters = Clusters.TestCase
TestClusters.settings = settings(max_examples=80, stateful_step_count=20)


def test_many_merges_between_any_nodes_keep_a_run_order():
    dag = Dag(4000, *windowed(4000, 4000))
    clusters, merged = ClusterGraph(dag), 0
    for a, b in np.random.default_rng(0).integers(0, 4000, (6000, 2)):
        if clusters.second_path(a, b) is None:
            clusters.merge(a, b)
            merged += 1
    assert 1000 < merged < 6000
    check_partition(dag, np.zeros(4000, int), clusters.labels())
