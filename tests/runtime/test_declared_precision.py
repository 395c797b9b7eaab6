"""An engine that says it computes in 16 bits is judged by that, and still caught when wrong."""

import json

import numpy as np
import onnx
import pytest

import passmgr
from passmgr.debug.audit import check_run, uncut_model
from passmgr.debug.first_difference import Trace
from passmgr.errors import EngineError
from passmgr.ir.reading import read_model
from passmgr.testing import CheckFailed, check_engine, parse_model
from passmgr.testing._engine_cases import NAMES
from tests.building.miscompilers import Npu

X = {"x": np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32)}
SMOOTH = "e = Exp(x) t = Tanh(x) y = Mul(e, t)"
CANCELLING = "k = Constant<value_float=900.3>() a = Add(x, k) y = Sub(a, k)"
STEPS = "k = Constant<value_float=700.3>() a = Mul(x, k) f = Floor(a) y = Sin(f)"
OVERFLOWING = "k = Constant<value_float=50000.5>() a = Mul(x, k) y = Div(a, k)"
MASKED = (
    "k = Constant<value_float=-1e9>() z = Constant<value_float=-1.0>() c = Less(x, z) "
    "m = Where(c, k, x) y = Softmax(m)"
)


def model(nodes):
    return parse_model(f"(float[4,64] x) => (float[4,64] y) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("nodes", "engine", "verdict"),
    [
        (SMOOTH, Npu(rounds="float16"), "wrong"),
        (SMOOTH, Npu(rounds="float16", computes_in="float16"), "match"),
        (SMOOTH, Npu(rounds="bfloat16", computes_in="bfloat16"), "match"),
        (SMOOTH, Npu(rounds="float16", computes_in="float16", swaps={"Tanh": "Erf"}), "wrong"),
        (SMOOTH, Npu(rounds="float16", computes_in="float16", refuses=("Exp", "Tanh")), "match"),
        (CANCELLING, Npu(rounds="float16", computes_in="float16"), "sensitive"),
        (STEPS, Npu(rounds="float16", computes_in="float16"), "sensitive"),
        (MASKED, Npu(rounds="float16", computes_in="float16", refuses=("Softmax",)), "match"),
        (OVERFLOWING, Npu(rounds="float16", computes_in="float16"), "wrong"),
    ],
)
def test_a_saved_model_is_judged_by_what_its_engine_declared(nodes, engine, verdict, tmp_path):
    proto = model(nodes)
    with passmgr.compile(proto, [engine, "cpu"], options={"opt_level": 0}) as compiled:
        compiled.save(tmp_path / "saved")
    with passmgr.load(tmp_path / "saved", [Npu()]) as loaded:
        cut = uncut_model(loaded)
        assert check_run(loaded, read_model(proto), X, loaded.run(X), 0, cut).verdict == verdict
        assert (Trace(loaded, cut, X).engine_fault() is not None) == (verdict == "wrong")


@pytest.mark.parametrize(
    "nodes",
    [
        "k = Constant<value_float=300.5>() a = Mul(x, k) b = Mul(a, a) c = Mul(b, x) y = Tanh(c)",
        "k = Constant<value_float=2e-8>() a = Mul(x, k) y = Add(a, x)",
    ],
)
def test_leaving_the_range_on_the_way_to_a_right_result_is_no_fault(nodes):
    engine, proto = Npu(rounds="float16", computes_in="float16"), model(nodes)
    every = [node.output[0] for node in proto.graph.node[1:-1]]
    with passmgr.compile(proto, [engine], options={"opt_level": 0}, watch=every) as compiled:
        trace = Trace(compiled, uncut_model(compiled), X)
        assert check_run(compiled, read_model(proto), X, trace.outputs, 0, None).passed
        assert trace.engine_fault(ends_right=True) is None


def test_an_engine_without_partitions_loosens_nothing():
    idle = Npu(name="idle", computes_in="float16", refuses=("Exp", "Tanh", "Mul"))
    engines, proto = [idle, Npu(rounds="float16"), "cpu"], model(SMOOTH)
    with passmgr.compile(proto, engines, options={"legalize": False}) as compiled:
        assert not check_run(compiled, read_model(proto), X, compiled.run(X), 0, None).passed


def test_an_engine_file_declares_it(tmp_path, cli):
    onnx.save(model(SMOOTH), tmp_path / "m.onnx")
    (tmp_path / "e.toml").write_text('name = "half"\nops = ["*"]\ncomputes_in = "FP16"')
    given = tmp_path / "m.onnx", "--engine", tmp_path / "e.toml"
    assert "within the tolerance of float16" in cli("compare", *given).out
    report = json.loads(cli("run", *given, "--check", "--json").out)
    assert report["compilers"]["half"]["computes_in"] == "float16"


@pytest.mark.parametrize("value", ["int8", "half", 16, np.float16])
def test_a_bad_value_is_refused(value):
    with pytest.raises(EngineError, match=r"'npu' has computes_in = .* Give the text 'float16'"):
        passmgr.compile(model(SMOOTH), [Npu(computes_in=value)])


def test_the_conformance_suite_allows_for_it():
    skip = [name for name in NAMES if name not in ("unary", "diamond", "softmax")]
    report = check_engine(Npu(rounds="float16", computes_in="float16"), skip=skip, ops=[])
    assert len(report.passed) == 3
    with pytest.raises(CheckFailed, match="diamond"):
        check_engine(Npu(rounds="float16"), skip=skip)
    with pytest.raises(CheckFailed, match="diamond"):
        check_engine(Npu(computes_in="float16", swaps={"Tanh": "Erf"}), skip=skip)
