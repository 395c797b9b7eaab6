import numpy as np
import onnx
import pytest

import passmgr
from passmgr.errors import InputError
from tests.support import engine_file, model, onnx_runtime, saved

TEXT = """g (float[n,2] x, float[k,2] w, float[1] unused) => (float[n,2] y)
    <float[2,2] w = {1, 2, 3, 4}, float[1] unused = {0}> {
    t = Transpose(w)
    y = MatMul(x, t) }"""
X, FROZEN = {"x": np.float32([[1, 1]])}, {"freeze_weights": True}


@pytest.mark.parametrize("ir_version", [3, 10])
def test_frozen_weights_fold(ir_version, cli, tmp_path):
    path = saved(model(TEXT, 9, ir_version), tmp_path)
    flags = "--set", "freeze_weights=true", "--check-each"
    assert cli("opt", path, "-o", tmp_path / "o.onnx", *flags).status == 0
    frozen = onnx.load(tmp_path / "o.onnx")
    onnx.checker.check_model(frozen)
    assert {node.op_type for node in frozen.graph.node} - {"Constant"} == {"MatMul"}
    assert onnx_runtime(frozen, X)["y"].tolist() == [[3, 7]]


@pytest.mark.parametrize(
    "gears", [{}, {"input_shape": "x:-1,2", "dynamic_dims": "1;2", "dynamic_node_type": 1}]
)
def test_they_are_inputs_no_longer(gears):
    compiled = passmgr.compile(model(TEXT), options=FROZEN | gears)
    assert [value.name for value in compiled.interface.graph.inputs] == ["x"]
    assert compiled.run(X)["y"].tolist() == [[3, 7]]
    with pytest.raises(InputError, match="no input 'w'"):
        compiled.run(X | {"w": np.eye(2, dtype=np.float32)})


def test_what_if_suggests_it(cli, tmp_path):
    npu = engine_file(tmp_path, 'ops = ["MatMul"]\n[op.MatMul]\nconstant_inputs = [1]')
    flags = "--engine", npu, "--engine", "cpu", "--what-if", "--json"
    best = cli("explain", saved(model(TEXT), tmp_path), *flags).json["remedies"][0]
    assert (best["change"], best["compute_share"]) == ("freeze_weights=true", 1)
