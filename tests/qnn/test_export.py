"""`passmgr export`, whose files are run here by ONNX Runtime alone."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import passmgr
from passmgr.engines.onnxruntime import libraries
from passmgr.engines.qnn.engine import Qnn
from passmgr.ir.io import handover
from tests.qnn.helpers import X, assert_near, chain, compiled, needs_qnn, python, weighted
from tests.support import model, saved

pytestmark = needs_qnn
FLAGS = ["--engine", "qnn", "--engine", "cpu"]
LAYERS = weighted(
    """g (float[2,4] x) => (float[2,4] y, float[2,4] a) {
    a = Tanh(x) b = MatMul(a, w) c = Tanh(b) d = MatMul(c, w) e = Tanh(d) y = Add(e, a) }""",
    w=(4, 4),
)
ALONE = """
import json, sys
sys.modules["passmgr"] = None
import numpy as np, onnx, onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
options = ort.SessionOptions()
devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path()})
session = ort.InferenceSession("out.onnx", options)
names = [output.name for output in session.get_outputs()]
np.savez("got.npz", **dict(zip(names, session.run(None, dict(np.load("x.npz"))))))
"""


def run_exported(path, inputs):
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    ((name, settings),) = json.loads(metadata["passmgr.providers"]).items()
    libraries.register(name, None)
    options = onnxruntime.SessionOptions()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
    options.add_provider_for_devices(devices, settings)
    session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_a_cut_model_runs_without_passmgr(cli, tmp_path):
    proto = type(LAYERS).FromString(LAYERS.SerializeToString())
    onnx.helper.set_model_props(proto, {"labels": "cat,dog"})
    out = tmp_path / "out.onnx"
    report = cli(
        "export", saved(proto, tmp_path), *FLAGS, "--host-op", "MatMul", "-o", out, "--json"
    )
    assert list(report.json["providers"]) == ["QNNExecutionProvider"]
    assert (ops(out).count("EPContext"), ops(out).count("MatMul")) == (3, 2)
    written = onnx.load(out)
    onnx.checker.check_model(written)
    assert [list(tensor.dims) for tensor in written.graph.initializer].count([4, 4]) == 1
    assert ("labels", "cat,dog") in [(entry.key, entry.value) for entry in written.metadata_props]
    np.savez(tmp_path / "x.npz", **X)
    python(ALONE, tmp_path)
    assert_near(dict(np.load(tmp_path / "got.npz")), proto, X)


def test_a_whole_model_is_one_node(cli, tmp_path):
    compiled(LAYERS).save(tmp_path / "built")
    assert cli("export", tmp_path / "built", "-o", tmp_path / "out.onnx").status == 0
    assert ops(tmp_path / "out.onnx") == ["EPContext"]
    assert_near(run_exported(tmp_path / "out.onnx", X), LAYERS, X)


class InProcess(Qnn):
    isolated = False


def test_code_that_was_kept_in_a_file_of_its_own_is_brought_in(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(handover, "MOST_EMBEDDED_BYTES", 0)
    text = "g (float[2,4] x) => (float[2,512] y) { a = Tanh(x) y = MatMul(a, w) }"
    proto = weighted(text, w=(4, 512))
    compiled(proto, [InProcess()]).save(tmp_path / "built")
    assert list(tmp_path.glob("built/partitions/0/*.bin"))
    assert_near(passmgr.load(tmp_path / "built").run(X), proto, X)
    assert cli("export", tmp_path / "built", "-o", tmp_path / "out.onnx").status == 0
    assert_near(run_exported(tmp_path / "out.onnx", X), proto, X)


@pytest.mark.parametrize("opset", [10, 18])
def test_a_whole_number_reaches_the_hosts_nodes_whole(opset, cli, tmp_path):
    proto = model("g (float[3] x) => (float[3] y) { a = Abs(x) y = Ceil(a) }", opset)
    out = tmp_path / "out.onnx"
    assert cli("export", saved(proto, tmp_path), *FLAGS, "--host-op", "Ceil", "-o", out).status == 0
    assert run_exported(out, {"x": np.float32([1, -3, 100])})["y"].tolist() == [1, 3, 100]


def test_control_flow_stays_whole_on_the_host(cli, tmp_path):
    proto = model(
        """g (float[2,4] x, bool c) => (float[2,4] y) { a = Tanh(x)
        y = If(c) <then_branch = t () => (float[2,4] p) { p = Exp(a) },
                   else_branch = e () => (float[2,4] q) { q = Neg(a) }> }"""
    )
    assert cli("export", saved(proto, tmp_path), *FLAGS, "-o", tmp_path / "out.onnx").status == 0
    for inputs in (X | {"c": np.array(c)} for c in (True, False)):
        assert_near(run_exported(tmp_path / "out.onnx", inputs), proto, inputs)


def test_a_file_holds_one_gear(cli, tmp_path):
    proto, out = chain("Tanh", shape="n,4"), tmp_path / "out.onnx"
    gears = {"input_shape": "x:-1,4", "dynamic_dims": "1;2", "dynamic_node_type": 1}
    compiled(proto, **gears).save(tmp_path / "built")
    cli("export", tmp_path / "built", "-o", out).refused("--gear", "1: x")
    assert cli("export", tmp_path / "built", "--gear", 1, "-o", out).status == 0
    assert_near(run_exported(out, X), proto, X)


@pytest.mark.parametrize(
    ("shape", "flags", "words"),
    [
        ("2,4", ["--engine", "cpu"], "Add `--engine qnn`"),
        ("2,4", [], "cannot run the partitions of 'ascend-sim'"),
        ("n,4", FLAGS, "needs fixed shapes"),
        ("2,4", [*FLAGS, "--gear", "0"], "has no gears"),
    ],
)
def test_what_cannot_be_exported_writes_nothing(shape, flags, words, cli, tmp_path):
    path = saved(chain("Tanh", shape=shape), tmp_path)
    cli("export", path, *flags, "-o", tmp_path / "out.onnx").refused(words)
    assert list(tmp_path.iterdir()) == [path]


def test_the_model_is_not_written_over(cli, tmp_path):
    path = saved(LAYERS, tmp_path)
    cli("export", path, *FLAGS, "-o", path).refused("model.onnx")
    assert onnx.load(path) == LAYERS


@pytest.mark.parametrize("reference", ["(x) => (y) { y = Neg(x) }", np.negative])
def test_a_custom_operator_on_the_host_is_written_or_refused(cli, tmp_path, reference):
    text = "g (float[2,4] x) => (float[2,4] y) { a = acme.F(x) b = Tanh(a) y = acme.F(b) }"
    path, out = saved(model(text, acme=1), tmp_path), tmp_path / "out.onnx"
    with passmgr.Operator("acme::F", reference, infer=lambda x: x):
        ran = cli("export", path, *FLAGS, "--host-op", "acme::F", "-o", out)
    if callable(reference):
        assert ran.status == 2 and "cannot compute 'acme::F'" in ran.err and not out.exists()
    else:
        x = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
        np.testing.assert_allclose(run_exported(out, {"x": x})["y"], np.tanh(x), atol=5e-3)
