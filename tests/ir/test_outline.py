import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

import passmgr
from passmgr.ir.outline import DOMAIN
from tests.ir.support import assert_same_model
from tests.support import DATA, assert_same, engine_file, model, onnx_runtime, saved

DIAMOND = """g (float[2] x) => (float[2] y) {
    [first] a = Neg(x)  [host] h = Sin(a)  [two] k = Constant<value_float=2.0>()
    [side] s = Mul(a, k)  [last] y = Add(s, h) }"""
X = {"x": np.array([1, -2], np.float32)}


@pytest.fixture
def cut(tmp_path, cli):
    source = saved(model(DIAMOND, opset=13, ir_version=7), tmp_path)
    assert cli("partition", source, "-o", tmp_path / "cut.onnx", "--host-op", "Sin").status == 0
    return tmp_path / "cut.onnx"


def test_one_function_for_each_partition_with_its_engine(cut):
    proto = onnx.load(cut)
    constant, *calls = proto.graph.node
    assert constant.name == "two"
    engines = [onnx.helper.get_node_attr_value(call, "engine") for call in calls]
    assert engines == [b"ascend-sim", b"cpu", b"ascend-sim"]
    assert onnx.helper.get_node_attr_value(calls[0], "simulated") == 1
    assert all("engine" in function.attribute for function in proto.functions)
    onnx.checker.check_model(proto, full_check=True)


def test_a_file_of_format_1_merges(tmp_path, cli):
    assert cli("merge", DATA / "formats/partitioned-1.onnx", "-o", tmp_path / "m.onnx").status == 0
    assert_same_model(onnx.load(tmp_path / "m.onnx"), model(DIAMOND, opset=13, ir_version=7))


def test_a_newer_format_is_refused(cut, cli):
    proto = onnx.load(cut)
    next(entry for entry in proto.opset_import if entry.domain == DOMAIN).version = 2
    cli("merge", saved(proto, cut.parent), "-o", cut).refused("format 2", "upgrade")


def test_merges_after_another_tool_renamed_and_cleared_things(cut, cli):
    edited = ir.load(cut)
    ClearMetadataAndDocStringPass()(edited)
    edited.graph[1].outputs[0].name = "renamed"
    ir.save(edited, cut)
    assert cli("merge", cut, "-o", cut).status == 0
    assert not onnx.load(cut).functions
    assert_same(onnx_runtime(cut, X), onnx_runtime(model(DIAMOND), X))


def test_merge_refuses_a_model_that_is_not_partitioned(tmp_path, cli):
    source = saved(model(DIAMOND), tmp_path)
    cli("merge", source, "-o", tmp_path / "out.onnx").refused("not partitioned")


def test_operators_that_only_the_users_engine_knows(tmp_path, cli):
    proto = model("g (float[2] x) => (float[2] y) { a = my.Op(x) y = Neg(a) }", my=1)
    engines = ["--engine", engine_file(tmp_path, 'ops = ["my::Op"]'), "--engine", "cpu"]
    cut = tmp_path / "cut.onnx"
    assert (
        cli("partition", saved(proto, tmp_path), "-o", cut, "--json", *engines).json["partitions"]
        == 2
    )
    cli("merge", cut, "-o", cut)
    assert_same_model(onnx.load(cut), proto)
    cli("run", cut, *engines).refused("my::Op", "result types")


def test_past_the_checkers_limit_it_warns_and_still_merges(tmp_path, cli):
    ops = ["Sin", "Neg"] * 5001
    nodes = " ".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(ops))
    proto = model(f"g (float[2] v0) => (float[2] v{len(ops)}) {{ {nodes} }}")
    cut = tmp_path / "cut.onnx"
    outcome = cli("partition", saved(proto, tmp_path), "-o", cut, "--host-op", "Sin")
    assert "10,002 partitions" in outcome.err
    cli("merge", cut, "-o", cut)
    assert_same_model(onnx.load(cut), proto)


def test_external_weights_inside_a_body_stay_readable(tmp_path, cli):
    proto = model(
        """g (float[16] x, bool c) => (float[16] y) { y = If(c) <
            then_branch = a () => (float[16] t) { t = Add(x, w) },
            else_branch = b () => (float[16] t) { t = Neg(x) }> }"""
    )
    weight = np.arange(16, dtype=np.float32)
    proto.graph.node[0].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    cli("partition", tmp_path / "m.onnx", "-o", tmp_path / "out/cut.onnx")
    inputs = {"x": weight, "c": np.array(True)}
    assert_same(onnx_runtime(tmp_path / "out/cut.onnx", inputs), {"y": 2 * weight})
    assert_same(passmgr.compile(tmp_path / "out/cut.onnx").run(inputs), {"y": 2 * weight})
