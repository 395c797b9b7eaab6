"""An engine's early passes fuse what it would refuse in pieces."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passmgr
from passmgr.errors import EngineError, PipelineError
from passmgr.sdk.rewriting import RewritePass, producer
from passmgr.testing import parse_model
from tests.operators.support import Npu, placed
from tests.operators.test_declared import X
from tests.pipeline.support import installer
from tests.support import assert_same, engine_file, onnx_runtime

BODY = "(x) => (y) { s = Sigmoid(x) y = Mul(x, s) }"
SWISH = passmgr.Operator("acme::Swish", BODY)
SOURCE = parse_model("""(float[3, 4] x) => (float[3, 4] y) {
    s = Sigmoid(x)  a = Mul(x, s)  e = Erf(a)  t = Sigmoid(e)  y = Mul(e, t)
}""")


class Fuse(RewritePass):
    """It does not ask `may_rewrite`, and so knows nothing of pins."""

    name = "fuse-swish"

    def rewrite(self, editor):
        for node in editor.walk():
            if node.op_type == "Mul" and (gate := producer(node.inputs[1], "Sigmoid")):
                editor.substitute(node, "Swish", gate.inputs, fused=[gate], domain="acme")


class Fusing(Npu):
    early_passes = (Fuse(),)


def checked(engines, host_ops=None, options=()):
    compiled = passmgr.compile(SOURCE, engines, host_ops, {"legalize": False, **dict(options)})
    assert_same(compiled.run({"x": X}), onnx_runtime(SOURCE, {"x": X}))
    return compiled


def test_it_gets_what_it_would_refuse_in_pieces():
    with SWISH:
        checked([npu := Fusing(ops="acme::Swish Erf"), "cpu"])
    assert npu.got == [["acme::Swish", "Erf", "acme::Swish"]]


@pytest.mark.parametrize(
    ("how", "engines"),
    [
        ({"host_ops": ["Sigmoid"]}, [("cpu", 5)]),
        (
            {"options": {"attributes": [{"name": "t", "set": {"_specified_engine_name": "cpu"}}]}},
            [("npu", 1), ("cpu", 3)],
        ),
        ({"options": {"max_partition_nodes": 1}}, [("npu", 1), ("cpu", 1), ("npu", 1)]),
        ({"options": {"disable_passes": ["early-passes"]}}, [("cpu", 5)]),
    ],
)
def test_pins_and_host_ops_are_out_of_its_reach(how, engines):
    with SWISH:
        assert placed(checked([Fusing(ops="acme::Swish"), "cpu"], **how)) == engines


def test_an_earlier_engine_keeps_its_nodes():
    with SWISH:
        compiled = checked([Npu(ops="Sigmoid Mul", name="a"), Fusing(ops="acme::Swish"), "cpu"])
    assert placed(compiled) == [("a", 2), ("cpu", 1), ("a", 2)]


def test_a_fused_node_that_it_does_not_get_still_runs():
    class Picky(Fusing):
        min_partition_nodes = 2

    with SWISH:
        assert placed(checked([Picky(ops="acme::Swish"), "cpu"])) == [("cpu", 3)]


def test_one_that_nothing_else_could_run_is_refused():
    with pytest.raises(PipelineError, match="early passes of 'npu' made the acme::Swish node 'a'"):
        passmgr.compile(SOURCE, [Fusing(ops="acme::Swish"), "cpu"])


def test_a_local_function_serves_as_its_declaration():
    class Define(passmgr.Pass):
        name = "define"

        def run(self, model, ctx):
            text = '<domain: "acme", opset_import: ["": 18]> Swish ' + BODY
            function = ir.serde.deserialize_function(onnx.parser.parse_function(text))
            model.functions[function.identifier()] = function
            return True

    class Defining(Npu):
        early_passes = (Fuse(), Define())

    checked([npu := Defining(ops="acme::Swish Erf"), "cpu"])
    assert npu.got == [["acme::Swish", "Erf", "acme::Swish"]]


@pytest.mark.parametrize(
    "passes", [Fuse(), Fuse, passmgr.PassManager([Fuse()]), iter([Fuse()])], ids=range(4)
)
def test_one_pass_needs_no_list(passes):
    with SWISH:
        checked([npu := type("One", (Npu,), {"early_passes": passes})(ops="acme::Swish"), "cpu"])
    assert npu.got[0] == ["acme::Swish"]


def test_a_method_in_place_of_the_list_is_refused():
    class Method(Npu):
        def early_passes(self):
            return [Fuse()]

    with pytest.raises(EngineError, match=r"has early_passes = .* a list of passes"):
        checked([Method(), "cpu"])


FROM_FILE = """
from dataclasses import dataclass
from pathlib import Path
import passmgr

@dataclass(frozen=True)
class Become(passmgr.Pass):
    name = "become"
    file: Path

    def run(self, model, ctx):
        model.graph[0].op_type = self.file.read_text()
        return True
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    yield from installer(tmp_path, monkeypatch)


def test_an_engine_file_brings_them_and_the_cache_follows_their_files(install, tmp_path):
    install("becoming", {"become": "Become"}, FROM_FILE)
    file, source = tmp_path / "op.txt", parse_model("(float[4] x) => (float[4] y) { y = Sin(x) }")
    npu = engine_file(tmp_path, f"ops = ['Neg', 'Abs']\nearly_passes = 'become{{file=\"{file}\"}}'")
    onnx.save(source, path := tmp_path / "model.onnx")
    for op, compute in (("Neg", np.negative), ("Abs", np.abs)):
        file.write_text(op)
        compiled = passmgr.compile(
            path, [npu], options={"graph_compiler_cache_dir": tmp_path / "c"}
        )
        assert_same(compiled.run({"x": X[1]}), {"y": compute(X[1])})
    assert len(list((tmp_path / "c").rglob("model/manifest.json"))) == 2
    with pytest.raises(EngineError, match=r"early_passes: .* no pass named 'becom'"):
        passmgr.compile(path, [engine_file(tmp_path, "ops = []\nearly_passes = 'becom'")])
