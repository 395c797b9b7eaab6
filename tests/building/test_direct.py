"""Partitions that share nothing, which go straight into the compiled model."""

from dataclasses import dataclass

import pytest

import passmgr
from passmgr.engines.ascend.simulator.engine import AscendSim
from passmgr.engines.cpu import Cpu
from tests.building.support import X, layers
from tests.support import assert_same, onnx_runtime


def test_it_is_the_model_that_linking_makes(tmp_path, monkeypatch):
    proto, options = layers(2), {"op_compiler_cache_dir": str(tmp_path)}
    with passmgr.compile(proto, options=options) as linked:
        monkeypatch.setattr("passmgr.engines.onnxruntime.engine.bind", None)
        with passmgr.compile(proto) as direct:
            assert direct.manifest == linked.manifest
            assert_same(direct.run(X), onnx_runtime(proto, X))


def test_a_subclass_with_its_own_link_is_still_linked():
    linked = []

    @dataclass(frozen=True)
    class Linking(Cpu):
        def link(self, compiled, out, nodes, values, weights):
            linked.extend(weights)
            super().link(compiled, out, nodes, values, weights)

    passmgr.compile(layers(1), [Linking()]).close()
    assert linked


@pytest.mark.filterwarnings("ignore:.*out of patience")
def test_a_new_cut_leaves_nothing_of_the_old_one(monkeypatch):
    compile = AscendSim.compile

    def failing(self, part, out):
        compile(self, part, out)
        if any(node.op_type == "Tanh" for node in part.graph):
            (out.parent.parent / "weights" / "left").write_text("")
            (out / "left").write_text("")
            raise RuntimeError("out of patience")

    monkeypatch.setattr(AscendSim, "compile", failing)
    with passmgr.compile(proto := layers(1), options={"legalize": False}) as compiled:
        assert "cpu" in {part.engine for part in compiled.partitions}
        assert not [name for name in compiled.manifest.files if name.endswith("left")]
        assert_same(compiled.run(X), onnx_runtime(proto, X))
