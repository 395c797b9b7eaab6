import inspect

import pytest

torch = pytest.importorskip("torch")

from torch.fx.passes.infra import partitioner as theirs  # noqa: E402

from passmgr.fx import CapabilityBasedPartitioner, Partition  # noqa: E402
from tests.fx.graphs import (  # noqa: E402
    NON_COMPUTE,
    Marked,
    described,
    is_acyclic,
    on_host,
    outcome,
    random_module,
)

BOTH = (CapabilityBasedPartitioner, theirs.CapabilityBasedPartitioner)
SETTINGS = [
    {},
    {"allows_single_node_partition": True},
    {"non_compute_ops": NON_COMPUTE},
    {"non_compute_ops": NON_COMPUTE, "allowed_single_node_partition_ops": ["torch.sin"]},
]
needs_skipping = pytest.mark.skipif(
    "skip_horizontal_fusion" not in inspect.signature(BOTH[1]).parameters,
    reason="this torch has no skip_horizontal_fusion",
)


def test_has_torchs_methods_and_arguments():
    def defaults(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    for name, method in inspect.getmembers(BOTH[1], inspect.isfunction):
        assert defaults(getattr(BOTH[0], name))[: len(defaults(method))] == defaults(method)
    assert Partition is theirs.Partition


@pytest.mark.parametrize("settings", SETTINGS)
def test_proposes_and_trims_what_torch_does(settings):
    for seed in range(200):
        module = random_module(seed)
        partitioners = [kind(module, Marked(), **settings) for kind in BOTH]
        ours, torchs = (each.propose_partitions() for each in partitioners)
        assert described(ours) == described(torchs), seed
        partitioners[0].remove_bookend_non_compute_ops(ours)
        partitioners[1].remove_bookend_non_compute_ops(torchs)
        assert described(ours) == described(torchs), seed


def test_fuses_to_the_code_that_torch_writes():
    for seed in range(40):
        ours, torchs = (
            kind(random_module(seed), Marked()).partition_and_fuse("p") for kind in BOTH
        )
        assert ours.code == torchs.code, seed
        for (name, part), (their_name, their_part) in zip(
            ours.named_children(), torchs.named_children(), strict=True
        ):
            assert (name, part.code) == (their_name, their_part.code), seed
        assert vars(ours).keys() == vars(torchs).keys()
        assert outcome(ours) == outcome(random_module(seed))


@needs_skipping
def test_without_horizontal_fusion_differs_only_where_torch_is_cyclic():
    # torch 2.13 makes cyclic partitions of the last three.
    for seed in [*range(300), 2339, 3127, 3462]:
        module = random_module(seed)
        ours, torchs = (
            kind(module, Marked(), True, skip_horizontal_fusion=True).propose_partitions()
            for kind in BOTH
        )
        assert is_acyclic(module, ours), seed
        if is_acyclic(module, torchs):
            assert described(ours) == described(torchs), seed


def test_a_getitem_does_not_follow_its_index_into_a_cycle():
    def pick(x):
        index = torch.argmax(x)
        keep = torch.add(x, 1)
        return torch.sin(keep)[index]

    module = on_host(torch.fx.symbolic_trace(pick), "sin")
    partitioner = CapabilityBasedPartitioner(module, Marked(), True)
    assert is_acyclic(module, partitioner.propose_partitions())
    x = torch.tensor([1.0, 3.0, 2.0])
    assert partitioner.partition_and_fuse()(x) == pick(x)


def test_a_subclass_may_decide_what_is_supported():
    class Nothing(CapabilityBasedPartitioner):
        def _is_node_supported(self, node):
            return False

    assert Nothing(random_module(1), Marked(), True).propose_partitions() == []


def test_knows_the_same_descendants():
    module = random_module(5)
    ours, torchs = (kind(module, Marked()).dependency_viewer for kind in BOTH)
    for node in module.graph.nodes:
        assert ours.downstreams_of(node) == torchs.downstreams_of(node)


def test_an_empty_graph_has_no_partitions():
    module = torch.fx.GraphModule(torch.nn.Module(), torch.fx.Graph())
    assert CapabilityBasedPartitioner(module, Marked()).propose_partitions() == []


def test_an_unused_node_joins_the_last_partition():
    def function(x):
        torch.cos(x)
        return torch.sin(x)

    partitioner = CapabilityBasedPartitioner(torch.fx.symbolic_trace(function), Marked())
    assert described(partitioner.propose_partitions()) == [(1, [("cos", 2), ("sin", 1)])]


class Block(torch.nn.Module):
    """Harmless in-place operators, a tuple and attention, as real models have them."""

    def __init__(self):
        super().__init__()
        self.project, self.norm = torch.nn.Linear(2, 6), torch.nn.LayerNorm(2)
        self.act = torch.nn.ReLU(inplace=True)

    def forward(self, x, y):
        query, key, value = self.act(self.project(self.norm(x))).chunk(3, -1)
        mixed = (query @ key.T).softmax(-1) @ value
        mixed += y
        return (self.norm(mixed) + x,)


@pytest.mark.parametrize("exported", [False, True])
def test_a_traced_or_exported_model_gets_torchs_partitions(exported):
    model, inputs = Block().eval(), (torch.ones(2, 2), torch.ones(2, 2))
    module = (
        torch.export.export(model, inputs).module() if exported else torch.fx.symbolic_trace(model)
    )
    on_host(module, "softmax", "norm_1", "layer_norm_1", "_guards_fn")
    ours, torchs = (kind(module, Marked(), True).propose_partitions() for kind in BOTH)
    assert described(ours) == described(torchs)
    assert len(ours) == 3
    assert outcome(BOTH[0](module, Marked(), True).partition_and_fuse()) == outcome(model)
