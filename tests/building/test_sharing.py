"""Alike partitions compile once."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

import passmgr
from passmgr.compiler.build import units
from passmgr.compiler.build.structural_hash import structural_hash
from passmgr.engines.ascend.simulator.engine import AscendSim
from passmgr.engines.cpu import Cpu
from passmgr.engines.onnxruntime import engine as linking
from passmgr.errors import ArtifactError, EngineError
from passmgr.ir.reading import read_model
from passmgr.pipeline.instruments.timing import Timing
from passmgr.runtime.artifact import binding
from tests.building.support import Baking, X, build, compiles, layers
from tests.support import assert_same, engine_file, model, onnx_runtime

PLAIN = """g (float[n, 4] x, float[m, 4] z, bool c) => (float[n, 4] y) <float k = {2}> {
    [one] a = LeakyRelu<alpha = 0.5>(x)
    [two] b = Sub(a, x)
    [three] y = If(c) <then_branch = t () => (float[n, 4] p) { [four] p = Mul(b, k) },
                       else_branch = e () => (float[n, 4] q) { [five] q = Abs(a) }> }"""


def form(text, edit=lambda graph: None, **header):
    read = read_model(model(text, **header))
    edit(read.graph)
    return structural_hash(read)[0]


def test_names_play_no_part():
    other = PLAIN.replace("[n,", "[rows,").replace("[one]", "[uno]").replace("g (", "h (")
    other = other.replace(" b =", " beta =").replace("(b,", "(beta,").replace(" k", " kappa")
    assert form(other) == form(PLAIN)
    assert form(PLAIN, lambda g: g[0].metadata_props.update(namespace="layer.3")) == form(PLAIN)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.5", "0.25"),
        ("Sub(a, x)", "Sub(x, a)"),
        ("Sub", "Add"),
        ("{2}", "{3}"),
        (", 4]", ", 5]"),
        ("[m,", "[n,"),
        ("float", "double"),
        ("Abs(a)", "Abs(b)"),
        ("Abs", "Neg"),
    ],
)
def test_all_else_does(old, new):
    assert form(PLAIN.replace(old, new)) != form(PLAIN)


def test_so_do_opsets_notes_and_the_sign_of_zero():
    forms = [
        form(PLAIN),
        form(PLAIN, opset=17),
        form(PLAIN, lambda graph: graph[0].metadata_props.update(_keep_dtype="1")),
        form(PLAIN, lambda graph: graph[0].meta.update(tile=4)),
        form(PLAIN, lambda graph: graph.inputs[0].metadata_props.update(layout="nz")),
        form(PLAIN.replace("{2}", "{0.0}")),
        form(PLAIN.replace("{2}", "{-0.0}")),
    ]
    assert len(set(forms)) == len(forms)


@pytest.mark.parametrize("engine", ["ascend-sim", "onnxruntime", "file"])
def test_depth_costs_no_compiles_and_weights_stay_constants(engine, tmp_path):
    engine = engine_file(tmp_path) if engine == "file" else engine
    for depth in (2, 7):
        files, counts = build(layers(depth), engine)
        assert (counts["compiled"], counts["shared"]) == (2, 2 * depth - 2)
    graph = onnx.ModelProto.FromString(files["partitions/12/model.onnx"][0]).graph
    assert [node.name for node in graph.node] == ["layer6_matmul", "layer6_sin"]
    assert [tensor.name for tensor in graph.initializer] == ["layer6_w"]
    assert [info.name for info in graph.input] == ["layer5_out"]
    assert sum(name.startswith("weights/") for name in files) == 7


def test_linking_reaches_bodies_and_the_casts_that_compiling_adds():
    class Unshared(AscendSim):
        weights_as_inputs, reads_names = False, True

    layer = """
        k{i} = Constant<value = float16[4] {{{k}, 15360, 16384, 15000}}>()
        a{i} = Mul(v{i}, k{i})
        b{i} = If(c) <then_branch = t{i} () => (float16[4] p{i}) {{ p{i} = Add(a{i}, k{i}) }},
                      else_branch = e{i} () => (float16[4] q{i}) {{ q{i} = Neg(a{i}) }}>
        v{j} = Tanh(b{i})"""
    body = "".join(layer.format(i=i, j=i + 1, k=14000 + 500 * i) for i in range(3))
    proto = model(f"g (float16[4] v0, bool c) => (float16[4] v3) {{ {body} }}")
    feeds = {"v0": np.array([0.3, -0.7, 0.1, 0.9], "e"), "c": np.array(True)}

    def run(engine):
        timing = Timing()
        compiled = passmgr.compile(proto, [engine, "cpu"], ["Tanh"], instruments=[timing])
        return compiled.run(feeds)["v3"].tolist(), timing.spans[-2].statistics["compiled"]

    (linked, few), (plain, many) = run(AscendSim()), run(Unshared())
    assert linked == plain
    assert few < many


def test_an_engine_that_bakes_weights_in_shares_only_equal_ones():
    assert compiles(layers(5), Baking()) == 5
    assert compiles(layers(5, tied=True), Baking()) == 1
    assert compiles(layers(5, tied=True, changed=3), Baking()) == 2
    assert compiles(layers(5, tied=True), type("Named", (Baking,), {"reads_names": True})()) == 5


def test_an_engine_that_takes_weights_gets_them_on_each_run():
    class Taking(Baking):
        weights_as_inputs = True

    assert compiles(layers(5), Taking()) == 1


def test_a_subclass_with_its_own_compile_still_sees_the_weights():
    seen = []

    class Old(Cpu):
        name = "old"

        def compile(self, part, out):
            seen.extend(part.graph.initializers)
            super().compile(part, out)

    build(layers(2), Old())
    assert seen == ["layer0_w", "layer1_w"]


@dataclass(frozen=True)
class Unlinked(AscendSim):
    """A device whose code takes the weights as inputs."""

    @property
    def link(self):
        raise AttributeError


def test_weights_are_uploaded_to_a_device_and_survive_saving(tmp_path):
    proto = layers(4)
    with passmgr.compile(proto, [Unlinked(), "cpu"], ["Tanh"]) as compiled:
        compiled.save(tmp_path / "saved")
    assert len(list(tmp_path.glob("saved/partitions/[0246]/model.onnx"))) == 1
    with passmgr.load(tmp_path / "saved") as loaded:
        for _ in range(2):
            assert_same(loaded.run(X), onnx_runtime(proto, X))


@pytest.mark.parametrize("engine", [AscendSim(), Unlinked(), Baking()])
def test_a_failed_run_names_its_own_node(engine):
    proto = model("""g (float[4] x, int64[4] i, int64[4] j) => (float[4] y) {
        [first] a = Gather(x, i)
        b = Tanh(a)
        [second] y = Gather(b, j) }""")
    feeds = {"x": np.ones(4, "f"), "i": np.arange(4), "j": np.arange(4) + 9}
    with (
        passmgr.compile(proto, [engine, "cpu"], ["Tanh"]) as compiled,
        pytest.raises(EngineError, match=r"Partition 2 .*second") as caught,
    ):
        compiled.run(feeds)
    assert "first" not in str(caught.value)


def test_random_nodes_keep_their_own_numbers():
    class Seeded(Cpu):
        name = "seeded"

        def load(self, out):
            return super().load(out)

    proto = model("""g (float[64] x) => (float[64] a, float[64] y) {
        [first] a = RandomUniformLike(x)
        b = Tanh(a)
        [second] y = RandomUniformLike(b) }""")
    feeds, options = {"x": np.ones(64, "f")}, {"seed": 1, "opt_level": 0}
    uncut = passmgr.compile(proto, ["cpu"], options=options).run(feeds)
    assert not np.array_equal(uncut["a"], uncut["y"])
    assert_same(passmgr.compile(proto, [Seeded(), "cpu"], ["Tanh"], options).run(feeds), uncut)


@pytest.mark.parametrize("fault", ["named", "unnamed", "together"])
def test_a_failure_is_searched_for_once_and_moves_each_layers_own_node(fault):
    class Failing(Baking):
        weights_as_inputs = True
        tries = 0

        def compile(self, part, out):
            Failing.tries += 1
            sines = {node.name: "no Sin" for node in part.graph if node.op_type == "Sin"}
            if sines and (fault != "together" or len(part.graph) > 1):
                raise passmgr.NodesRefused(sines) if fault == "named" else RuntimeError("no Sin")
            super().compile(part, out)

    told = []
    files, counts = build(layers(20), Failing(), told=told)
    parts = json.loads(files["manifest.json"][0])["partitions"]
    kept = [name for part in parts if part["engine"] == "baking" for name in part["nodes"]]
    assert kept == [f"layer{i}_matmul" for i in range(20)]
    assert (len(told), counts["failed"]) == (1, 1)
    assert Failing.tries <= 4


def test_linking_swaps_names_and_keeps_clear_of_made_up_ones():
    proto = model("g (float[2] a, float[2] b) => (float[2] c) { t = Sub(a, b) c = Neg(t) }")
    linking.rename(proto, {}, {"a": "b", "b": "a", "c": "t"})
    feeds = {"b": np.full(2, 5, "f"), "a": np.ones(2, "f")}
    assert onnx_runtime(proto, feeds)["t"].tolist() == [-4, -4]


def test_a_stored_binding_is_read(tmp_path):
    text = (Path(__file__).parent / "formats/binding-v1.json").read_text()
    (tmp_path / binding.FILE).write_text(text)
    found = binding.read_binding(tmp_path)
    assert (found.code, found.inputs) == (0, {"layer0_out": "x"})
    assert found.weights["layer0_w"].shape == [4, 4]
    (tmp_path / binding.FILE).write_text(text.replace('"version": 1', '"version": 2'))
    with pytest.raises(ArtifactError, match="version 2"):
        binding.read_binding(tmp_path)


def test_of_alike_partitions_only_the_first_is_extracted(monkeypatch):
    ranks, standalone = [], units.standalone
    monkeypatch.setattr(
        units, "standalone", lambda m, p: (ranks.append(p.rank), standalone(m, p))[1]
    )
    with passmgr.compile(proto := layers(4), host_ops=["Tanh"]) as compiled:
        assert_same(compiled.run(X), onnx_runtime(proto, X))
    assert ranks == [0, 1]


@pytest.mark.parametrize("count", [4, 4000])
def test_constant_nodes_that_an_engine_bakes_in_tell_partitions_apart(count):
    body = "\n".join(
        f"""c{k} = Constant<value_floats = {[k + 1.0] * count}>()
            a{k} = Add(x{k}, c{k})  x{k + 1} = Neg(a{k})"""
        for k in range(4)
    )
    proto = model(f"g (float[{count}] x0) => (float[{count}] x4) {{ {body} }}")
    with passmgr.compile(proto, [Baking(), "cpu"], ["Neg"], {"opt_level": 0}) as compiled:
        assert compiled.run({"x0": np.zeros(count, "f")})["x4"].tolist() == [-2.0] * count
