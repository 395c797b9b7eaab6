"""OpenVINO, which really runs here."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

import passmgr
from passmgr.engines.openvino import engine as openvino
from passmgr.errors import EngineError
from passmgr.testing import check_engine
from tests.support import DATA, Case, assert_same, model, onnx_runtime, saved

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra")

ENGINES = ["openvino", "cpu"]
FLAGS = ["--engine", "openvino", "--engine", "cpu"]
RELU = model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
HARD_CASES = (
    "bfloat16_boundary bool_boundary float16_boundary loop_zero_trip "
    "missing_value_info odd_value_names random_split scalars sparse_initializer symbolic_dims"
)


def run(proto, feeds, **options):
    options = {"compile_fallback": False, "opt_level": 0, **options}
    with passmgr.compile(proto, ENGINES, options=options) as compiled:
        assert_same(compiled.run(feeds), onnx_runtime(proto, feeds), 1e-4, 1e-5)
        return {name: part.engine for part in compiled.partitions for name in part.nodes}


def test_conformance():
    assert len(check_engine("openvino", options={"compile_fallback": False}, ops=[]).passed) > 25


@pytest.mark.parametrize("name", HARD_CASES.split())
def test_cases(name):
    case = Case(DATA / "cases" / name)
    options = {"compile_fallback": False}
    case.check(passmgr.compile(case.model, ENGINES, case.host_ops, options).run)


def test_what_it_does_not_know_or_would_narrow_goes_to_the_cpu():
    proto = model("""g (float[2, 2] x, int64[2] i, double[1] d, int64[1] at)
        => (float y, int64[2] j, double[1] e, float[1, 2] row) {
        [known] a = Relu(x) [unknown] y = Det(a) [index] row = Gather(x, at)
        [long] j = Add(i, i) [double] e = Add(d, d) }""")
    feeds = {"x": np.eye(2, dtype="f"), "i": np.array([2**40, 1]), "d": np.array([1e200])}
    engines = run(proto, {**feeds, "at": np.array([1], np.longlong)})
    assert {name for name in engines if engines[name] == "openvino"} == {"known", "index"}


@pytest.mark.parametrize(
    "second", ["t = Transpose(w) y = MatMul(a, t)", "y = Gemm<transB=1>(a, w)"]
)
def test_a_square_weight_that_is_also_read_transposed(second):
    proto = model(f"g (float[2, 4] x) => (float[2, 4] y) {{ a = MatMul(x, w) {second} }}")
    weight = np.arange(16, dtype="f").reshape(4, 4)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    assert set(run(proto, {"x": np.eye(2, 4, dtype="f")}).values()) == {"openvino"}


def test_a_large_constant_result_is_not_stored():
    proto = model("""g (float x) => (float[1024, 512] y) <int64[2] size = {1024, 512}> {
        [fill] zeros = ConstantOfShape(size) [add] y = Add(zeros, x) }""")
    assert run(proto, {"x": np.array(2, "f")}) == {"fill": "cpu", "add": "openvino"}


def test_blobs_are_saved_and_tied_to_their_version(tmp_path, monkeypatch):
    passmgr.compile(RELU, ENGINES).save(tmp_path / "out")
    folder = tmp_path / "out/partitions/0"
    assert {path.name for path in folder.iterdir()} == {"model.blob", "openvino.json"}
    monkeypatch.setattr(openvino.import_openvino().Core, "compile_model", None)
    assert passmgr.load(tmp_path / "out").run({"x": np.array([-1, 2], "f")})["y"].tolist() == [0, 2]
    old = Path(__file__).parent / "formats/openvino-v1.json"
    (folder / "openvino.json").write_bytes(old.read_bytes())
    with pytest.raises(EngineError, match=r"compiled with OpenVINO 2025\.0"):
        openvino.OpenVino().load(folder)


def test_a_missing_device_or_package_is_an_error(cli, tmp_path, monkeypatch):
    path = saved(RELU, tmp_path)
    assert cli("run", path, *FLAGS, "--check", "--set", "openvino_device=cpu").status == 0
    cli("run", path, *FLAGS, "--set", "openvino_device=GPU.7").refused("GPU.7", "'CPU'")
    monkeypatch.setitem(sys.modules, "openvino", None)
    openvino._core.cache_clear()
    cli("run", path, *FLAGS).refused("passmgr[openvino]")


def test_telemetry_is_off_before_the_import(tmp_path):
    (tmp_path / "openvino.py").write_text(
        "import os\nassert os.environ['OPENVINO_TELEMETRY_OPTOUT'] == '1'\nprint('off')"
    )
    code = "from passmgr.engines.openvino.engine import import_openvino; import_openvino()"
    environ = {**os.environ, "PYTHONPATH": str(tmp_path)}
    environ.pop("OPENVINO_TELEMETRY_OPTOUT", None)
    assert subprocess.check_output([sys.executable, "-c", code], env=environ) == b"off\n"


@pytest.mark.hub
def test_minilm_split_with_onnx_runtime(cli):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    flags = [*FLAGS, "--host-op", "Softmax", "--set", "compile_fallback=false"]
    report = cli("run", path, "--check", "--json", "--dim", "sequence_length=128", *flags).json
    assert report["check"]["verdict"] == "match"
    nodes = {engine["name"]: engine["nodes"] for engine in report["engines"]}
    assert nodes["openvino"] > 5 * nodes["cpu"] > 0
