"""What holds for any model, engines and labels, in every mode. TEST_EFFORT multiplies the runs."""

import os
import tempfile
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import onnx
import pytest
from hypothesis import assume, given, settings, strategies as st

import passmgr
from passmgr.compiler.plan.export import write_partitioned
from passmgr.errors import PlacementError
from passmgr.ir import keys
from passmgr.ir.control import is_after
from passmgr.ir.reading import read_model
from passmgr.ir.structure import bodies, is_constant_node, reads
from passmgr.ir.writing import to_proto
from tests.ir.support import assert_same_model
from tests.partition.problems import problems
from tests.partition.support import Toy, plan_of
from tests.support import assert_same, onnx_runtime

EFFORT = int(os.environ.get("TEST_EFFORT", "1"))
MODES = ["composite", "atomic", "second"]
STANDARD = "fold-shapes,fold-constants,fold-conditions,dce,channels-last"
IDLE = "pipeline_stages only cuts|split_layers cuts nothing"
pytestmark = pytest.mark.filterwarnings(f"ignore:{IDLE}")


@contextmanager
def stages_permitting():
    """A small model may have too few nodes, or groups of them, for two stages."""
    try:
        yield
    except PlacementError as error:
        assume("Ask for fewer stages" not in str(error))
        raise


def assert_valid(plan, mode):
    model, engines = plan.placement.candidates.model, plan.placement.targets
    pending = [model.graph]
    for graph in pending:
        parts = plan.of(graph)
        members = Counter(node for part in parts for node in part.nodes)
        assert members == Counter(node for node in graph if not is_constant_node(node))
        done = set()
        for part in parts:
            for node in part.nodes:
                assert {v.producer() for v in reads(node)} & members.keys() <= done
                done.add(node)
            pending += bodies(part.nodes[0]) if part.opened else []
    assert sum(len(plan.of(graph)) for graph in pending) == len(plan.partitions) >= plan.lower_bound
    main = plan.of(model.graph)
    assert [part.stage for part in main] == sorted(part.stage for part in main)
    groups = [group.nodes for graph in pending for group in plan.placement.groups[graph]]
    assert all(len({plan.partition_of[node] for node in group}) == 1 for group in groups)
    grouped = {node for group in groups for node in group}
    for part in plan.partitions:
        engine, nodes = engines[part.engine], [node for node in part.nodes if not is_after(node)]
        for node in nodes:
            label = keys.USER_STREAM_LABEL.get(node) or keys.STREAM_LABEL.get(node)
            assert part.label == label or (label is None and node in grouped)
            assert keys.ENGINE.get(node) in (None, part.engine)
        if isinstance(engine, Toy) and nodes and not part.opened:
            assert {node.op_type for node in nodes} <= engine.ops.keys()
            assert len(part.nodes) <= (engine.max_partition_nodes or 99)
            assert len(part.nodes) >= (engine.min_partition_nodes or 1) or mode == "second"
            subs = {engine.ops[node.op_type] for node in nodes if node not in grouped}
            if mode == "atomic":
                assert subs <= {part.sub_engine}
            elif mode == "second" and part.label not in ("u", "v"):
                assert {engine.shared_streams.get(sub, sub) for sub in subs} <= {part.sub_engine}
            if engine.separates_shapes and any(map(keys.FORCE_UNKNOWN_SHAPE.get, nodes)):
                assert part.dynamic


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=30 * EFFORT)
@given(problems())
def test_a_plan_is_valid_and_merges_back(mode, problem):
    sample, engines, options = problem
    with stages_permitting():
        plan = plan_of(sample.model, engines, partition_mode=mode, **options)
    assert_valid(plan, mode)
    if options["placement"] == "cost":
        plain = plan_of(
            sample.model, engines, partition_mode=mode, **options | {"placement": "priority"}
        )
        assert plan.estimated_seconds <= plain.estimated_seconds
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cut.onnx"
        write_partitioned(plan, plan.placement.candidates.model, path, as_read=True)
        onnx.checker.check_model(path)
        merged = to_proto(read_model(path))
        assert_same_model(merged, to_proto(read_model(sample.model)))
        assert_same(*(onnx_runtime(model, sample.inputs[0]) for model in (path, sample.model)))


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=20 * EFFORT)
@given(problems(), st.sampled_from([None, "fuse-elementwise", "cse,dce,remove-noops", STANDARD]))
def test_the_outputs_are_unchanged(mode, problem, passes):
    sample, engines, options = problem
    options = {**options, "partition_mode": mode, "opt_level": 0}
    if passes:
        options["engine_passes"] = passes
    with warnings.catch_warnings(), stages_permitting():
        warnings.simplefilter("error", passmgr.PassmgrWarning)
        warnings.filterwarnings("ignore", IDLE)
        compiled = passmgr.compile(sample.model, engines, options=options)
    with compiled:
        for inputs in sample.inputs:
            assert_same(compiled.run(inputs), onnx_runtime(sample.model, inputs))
