"""Whole models through ATC and pyACL: the stand-ins, or with `-m npu` a real device."""

import numpy as np
import pytest

import passmgr
from passmgr.testing import check_engine
from tests.support import CASES, Case, assert_same, model, onnx_runtime

ENGINES = ["ascend", "cpu"]
STRICT = {"compile_fallback": False}


def test_conformance(backend):
    settings = {"tolerance": backend} if backend else {"options": STRICT, "ops": []}
    report = check_engine("ascend", **{"tolerance": 1e-4} | settings)
    assert len(report.passed) > 25


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_cases(folder, backend):
    case = Case(folder)
    for key in ("rtol", "atol"):
        case.about[key] = max(case.about[key], backend)
    options = {"opt_level": 0, **({} if backend else STRICT)}
    with passmgr.compile(case.model, ENGINES, case.host_ops, options) as compiled:
        case.check(compiled.run)


def test_a_loop_whose_carried_value_grows(backend):
    proto = model("""g (float[n] x, int64 k) => (float[m] y, float[a, b] s) <bool go = {1}> {
        y, s = Loop(k, go, x) <body = b (int64 i, bool c, float[q] v)
            => (bool d, float[r] w, float[n] o) {
            d = Identity(c) u = Sin(v) e = Exp(u) w = Concat<axis = 0>(e, x) o = Cos(x) }> }""")
    with passmgr.compile(proto, ENGINES, ["Exp"], STRICT) as compiled:
        assert sum(len(part.nodes) for part in compiled.partitions if part.engine == "cpu") == 1
        for trips in (3, 1):
            feeds = {"x": np.ones(2, "f"), "k": np.array(trips)}
            assert_same(compiled.run(feeds), onnx_runtime(proto, feeds), backend or 1e-6)


def test_shapes_vary_from_run_to_run_and_may_be_empty(backend):
    proto = model("""g (float[n, 3] x, float[m, 3] past) => (float[k, 3] y, float[3] total)
        <int64[1] axes = {0}> {
        y = Concat<axis = 0>(past, x)
        e = Exp(y)
        total = ReduceSum<keepdims = 0>(e, axes) }""")
    with passmgr.compile(proto, ENGINES, ["Exp"]) as compiled:
        assert [part.engine for part in compiled.partitions] == ["ascend", "cpu", "ascend"]
        for n, m in [(2, 1), (1, 0), (5, 4), (0, 0), (2, 1)]:
            feeds = {"x": np.ones((n, 3), "f"), "past": np.full((m, 3), 0.5, "f")}
            assert_same(compiled.run(feeds), onnx_runtime(proto, feeds), backend or 1e-6)


@pytest.mark.parametrize(
    "backend",
    [pytest.param("stand-in", marks=pytest.mark.hub), pytest.param("npu", marks=pytest.mark.npu)],
    indirect=True,
)
@pytest.mark.parametrize("geared", [False, True], ids=["ranges", "gears"])
def test_minilm(backend, geared, cli):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    flags = ["--engine", "ascend", "--engine", "cpu", "--host-op", "Softmax"]
    if geared:
        flags += ["--set", "input_shape=input_ids:1,-1", "--set", "dynamic_dims=32;64"]
        flags += ["--set", "dynamic_node_type=1"]
    report = cli("run", path, "--check", "--json", "--dim", "sequence_length=32", *flags).json
    assert report["check"]["passed"]
    nodes = {engine["name"]: engine["nodes"] for engine in report["engines"]}
    assert nodes["ascend"] > 10 * nodes["cpu"] > 0
