"""The cache of whole models: what is a hit, and that a hit is never stale."""

import errno
import json
import os
import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

import passmgr
from passmgr.compiler.build import model_cache, model_key
from passmgr.compiler.session import Session
from passmgr.engines.ascend.simulator.engine import AscendSim
from passmgr.engines.registry import resolve_targets
from passmgr.ir.reference import integer_products
from passmgr.pipeline import Timing
from passmgr.protocols.isolation.calls import Calls, Crash
from tests.building.support import Keyed, X, layers
from tests.language.decoders import decoder
from tests.support import assert_same, engine_file, model, onnx_runtime, saved

STORED = Path(__file__).parent / "formats/model-v1"


class Compiling:
    """Calling it compiles, checks a run, and tells whether the pipeline was spared."""

    def __init__(self, folder):
        self.folder, self.runs = folder, 0

    def open(self, source, engines=None, more=None, **options):
        options = {"graph_compiler_cache_dir": str(self.folder), **options}
        return passmgr.compile(source, engines, options=options, **more or {})

    def __call__(self, source, *arguments, feeds=X, **options):
        before = self.runs
        with self.open(source, *arguments, **options) as compiled:
            assert_same(compiled.run(feeds), onnx_runtime(source, feeds))
        return self.runs == before

    def entries(self):
        return sorted(self.folder.glob("compiled-models/*"))


@pytest.fixture
def hits(tmp_path, monkeypatch):
    compiling, run = Compiling(tmp_path / "cache"), Session.run

    def counted(*arguments):
        compiling.runs += 1
        return run(*arguments)

    monkeypatch.setattr(Session, "run", counted)
    return compiling


def rewrite(path, content):
    """Change a file so that neither its size nor its time tells."""
    status = path.stat()
    assert len(content) == status.st_size
    assert content != path.read_bytes()
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_hit_is_the_same_model_wherever_its_bytes_are(hits, tmp_path):
    path = saved(layers(2), tmp_path)
    with hits.open(path, host_ops="Tanh") as cold, hits.open(path, host_ops="Tanh") as warm:
        assert hits.runs == 1
        assert (warm.manifest, warm.describe_tasks()) == (cold.manifest, cold.describe_tasks())
        assert warm.engines == cold.engines
        shutil.rmtree(hits.folder / "compiled-models")
        assert_same(warm.run(X), cold.run(X))
        assert (warm.folder / "manifest.json").is_file()
    sources = [path, saved(layers(2), tmp_path, "other.onnx"), layers(2)]
    assert [hits(source) for source in sources] == [False, True, True]
    rewrite(path, layers(2, changed=1).SerializeToString())
    assert not hits(path)


def test_external_weights_count(hits, tmp_path, monkeypatch):
    monkeypatch.setattr(model_key, "_CHUNK", 7)
    location = "weights.bin"
    path, data = tmp_path / "model.onnx", tmp_path / location
    onnx.save(layers(1), path, save_as_external_data=True, location=location, size_threshold=0)
    assert [hits(path), hits(path)] == [False, True]
    rewrite(data, (np.fromfile(data, "f") * 2).tobytes())
    assert [hits(path), hits(path)] == [False, True]
    data.unlink()
    with pytest.raises(passmgr.PassmgrError, match="missing"):
        hits(path)


def test_nothing_is_kept_of_weights_that_the_key_missed_or_that_changed_meanwhile(
    hits, tmp_path, monkeypatch
):
    path = tmp_path / "model.onnx"
    onnx.save(layers(1), path, save_as_external_data=True, location="data", size_threshold=0)
    with monkeypatch.context() as patch:
        patch.setattr(model_key, "_locations", lambda content: ())
        hits(path)
    run = Session.run
    monkeypatch.setattr(
        Session, "run", lambda *a: (os.utime(tmp_path / "data", (0, 0)), run(*a))[1]
    )
    hits(path)
    assert not hits.entries()


@pytest.mark.filterwarnings("ignore:The precision mode")
def test_options_engines_and_the_files_that_they_name_count(hits, tmp_path):
    proto, toy, mix = layers(1), engine_file(tmp_path, 'ops = ["Sin"]'), tmp_path / "mix.json"
    mix.write_text('{"black-list": {"to-add": ["MatMul", "Sin", "Tanh"]}}')
    mixed = {"precision_mode": "allow_mix_precision", "modify_mixlist": str(mix)}
    settings = [
        {},
        {"opt_level": 0},
        {"host_ops": ["Sin"]},
        {"engines": ["cpu"]},
        {"engines": [toy, "cpu"]},
        {"engines": [AscendSim(soc="Ascend910B1"), "cpu"]},
        mixed,
    ]
    for expected in (False, True):
        assert [hits(proto, **setting) for setting in settings] == [expected] * len(settings)
    assert hits(proto, compile_cache_megabytes=100)
    rewrite(toy, toy.read_bytes().replace(b"Sin", b"Cos"))
    rewrite(mix, mix.read_bytes().replace(b'"Sin", "Tanh"', b'"Tanh", "Sin"'))
    assert [hits(proto, [toy, "cpu"]), hits(proto, **mixed)] == [False, False]


PLUGIN = """
import warnings
from dataclasses import dataclass
import passmgr

@dataclass(frozen=True)
class Noted(passmgr.Pass):
    name = "noted"
    table: str = ""

    def run(self, model, ctx):
        warnings.warn("noted", passmgr.PassmgrWarning)
        return False
"""


@pytest.mark.filterwarnings("ignore:noted")
def test_plugins_count_with_their_code_their_files_and_the_libraries(hits, tmp_path, monkeypatch):
    site, table, proto = tmp_path / "site", tmp_path / "table.txt", layers(1)
    (about := site / "noted-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: noted\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[passmgr.passes]\nnoted = noted_plugin:Noted\n")
    (code := site / "noted_plugin.py").write_text(PLUGIN)
    table.write_text("1")
    assert not hits(proto)
    monkeypatch.syspath_prepend(site)
    assert not hits(proto)

    def in_new_process():
        model_key._package.cache_clear()
        return hits(proto, pipeline=f"noted{{table='{table}'}}")

    try:
        assert [in_new_process(), in_new_process()] == [False, True]
        for change in (
            lambda: rewrite(table, b"2"),
            lambda: code.write_text(PLUGIN + "# mended"),
            (site / "library-2.0.dist-info").mkdir,
        ):
            change()
            assert [in_new_process(), in_new_process()] == [False, True]
    finally:
        sys.modules.pop("noted_plugin", None)


@dataclass(frozen=True)
class Derived(AscendSim):
    """Its code is in no installed package."""


@pytest.mark.parametrize(
    "setting",
    [
        {"engines": [Keyed(), "cpu"]},
        {"engines": [Derived(), "cpu"]},
        {"more": {"instruments": [Timing()]}},
        {"more": {"executor": ThreadPoolExecutor(1)}},
        {"verify_engines": True},
        {"op_compiler_cache_mode": "disable"},
        {"dynamic_input": True, "dynamic_graph_execute_mode": "lazy_recompile"},
    ],
)
@pytest.mark.filterwarnings("ignore:dynamic_.* is deprecated")
def test_what_cannot_be_keyed_or_must_run_is_never_kept(hits, setting):
    assert [hits(layers(1), **setting) for _ in range(2)] == [False, False]
    assert not hits.entries()


@pytest.mark.parametrize("name", ["ascend-sim", "cpu", "onnxruntime", "openvino", "qnn"])
def test_the_built_in_engines_have_the_same_key_each_time(name):
    if module := {"openvino": "openvino", "qnn": "onnxruntime_qnn"}.get(name):
        pytest.importorskip(module)
    sessions = [Session.of(passmgr.Options(), [name]) for _ in range(2)]
    keys = {model_key.ModelKey(layers(1), s.options, s.targets, s.pipeline).text for s in sessions}
    assert len(keys) == 1


def test_force_replaces_the_entry(hits):
    modes = ("force", "enable", "force", "enable")
    assert [hits(layers(1), op_compiler_cache_mode=mode) for mode in modes] == [False, True] * 2
    assert len(hits.entries()) == 1


def test_a_compile_in_which_an_engine_failed_is_tried_again(hits, monkeypatch):
    compile = AscendSim.compile

    def failing(self, part, out):
        if any(node.op_type == "Tanh" for node in part.graph):
            raise RuntimeError("out of patience")
        compile(self, part, out)

    monkeypatch.setattr(AscendSim, "compile", failing)
    with pytest.warns(passmgr.PassmgrWarning, match="out of patience"):
        assert [hits(layers(1), legalize=False) for _ in range(3)] == [False, False, True]
    monkeypatch.setattr(AscendSim, "compile", compile)
    shutil.rmtree(Path(os.environ["PASSMGR_CACHE_HOME"], "failures"))
    with hits.open(layers(1), legalize=False) as compiled:
        assert [part.engine for part in compiled.partitions] == ["ascend-sim"]


def test_warnings_are_repeated_even_if_they_were_ignored_at_first(hits):
    options = {"host_ops": ["Softmax"], "stream_max_parallel_num": "nobody:2"}
    with warnings.catch_warnings(action="ignore"):
        hits(layers(1), **options)
    told = []
    for mode in ("enable", "force"):
        with pytest.warns(passmgr.PassmgrWarning) as caught:
            assert hits(layers(1), op_compiler_cache_mode=mode, **options) == (mode == "enable")
        told.append([str(warning.message) for warning in caught])
    assert told[0] == told[1]
    assert len(told[0]) == 2


def test_gears_are_kept(hits):
    proto = model("g (float[n, 4] x) => (float[n, 4] y) { y = Sin(x) }")
    options = {"input_shape": "x:-1,4", "dynamic_dims": "1;2", "dynamic_node_type": 1}
    assert [hits(proto, **options) for _ in range(2)] == [False, True]
    with hits.open(proto, **options) as compiled:
        assert compiled.gears == [{"x": (1, 4)}, {"x": (2, 4)}]


def test_a_language_model_is_kept(hits, cli, tmp_path):
    flags = ("--set", f"graph_compiler_cache_dir={hits.folder}", "--set", "max_context=8")
    path = saved(decoder(layers=1), tmp_path)
    cold, warm = (cli("run", path, "--check", "--json", *flags).json for _ in range(2))
    assert (hits.runs, warm["check"]["passed"], warm["gears"]) == (2, True, cold["gears"])


def test_an_operator_registered_from_python_turns_it_off(hits, monkeypatch):
    monkeypatch.setattr(model_key, "registered", lambda: [object()])
    assert [hits(layers(1)) for _ in range(2)] == [False, False]


def test_any_damaged_file_is_found_and_the_entry_is_rebuilt(hits):
    proto = layers(1)
    hits(proto)
    [entry] = hits.entries()
    for number, path in enumerate(sorted(filter(Path.is_file, entry.rglob("*")))):
        content = path.read_bytes()
        rewrite(path, bytes([content[0] ^ 1]) + content[1:]) if number % 2 else path.unlink()
        with pytest.warns(passmgr.PassmgrWarning, match="is damaged, and is rebuilt"):
            assert not hits(proto)
    with warnings.catch_warnings(action="error"):
        assert hits(proto)


@pytest.mark.parametrize("part", [".", "model"])
def test_the_entry_of_another_model_is_not_taken(hits, part):
    hits(layers(1))
    [first] = hits.entries()
    hits(layers(1, changed=0))
    [second] = set(hits.entries()) - {first}
    shutil.rmtree(first / part)
    shutil.copytree(second / part, first / part)
    with pytest.warns(passmgr.PassmgrWarning, match="is damaged"):
        assert not hits(layers(1))


def test_writers_at_the_same_time_leave_one_whole_entry(hits):
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: hits(layers(2)), range(4)))
    assert (len(hits.entries()), caught) == (1, [])
    assert hits(layers(2))


def test_a_full_disk_is_a_warning_and_leaves_nothing(hits, monkeypatch):
    def full(self, path):
        (path / "half").mkdir(parents=True)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(passmgr.CompiledModel, "save", full)
    with pytest.warns(passmgr.PassmgrWarning, match="cannot be written: No space left"):
        hits(layers(1))
    assert not hits.entries()


def test_a_full_temporary_folder_costs_no_entry(hits, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    hits(layers(1))
    with monkeypatch.context() as patch, warnings.catch_warnings(action="error"):
        patch.setattr(model_cache, "open_folder", full)
        patch.setattr(model_cache, "store", lambda *_: None)
        assert not hits(layers(1))
    assert hits(layers(1))


def test_a_cache_that_cannot_even_be_listed_is_a_warning(hits):
    hits.folder /= "long" * 100
    hits.folder.parent.mkdir()
    with pytest.warns(passmgr.PassmgrWarning, match="cannot be written"):
        assert not hits(layers(1))


def test_force_warns_if_the_old_entry_must_stay(hits, monkeypatch):
    def refused(path):
        raise OSError(errno.EROFS, "Read-only file system")

    hits(layers(1))
    monkeypatch.setattr(model_cache, "remove", refused)
    with pytest.warns(passmgr.PassmgrWarning, match="cannot be written: Read-only"):
        hits(layers(1), op_compiler_cache_mode="force")


def test_a_refusal_that_was_a_crash_is_not_kept(hits, monkeypatch):
    def support(self, model):
        if is_short_of_memory and any(node.op_type == "Tanh" for node in model.graph):
            raise Crash("It was killed.")
        return self.engine.support(model)

    monkeypatch.setattr(AscendSim, "isolated", True, raising=False)
    monkeypatch.setattr("passmgr.compiler.session.start_server", lambda: None)
    monkeypatch.setattr(Calls, "__init__", lambda self, engine, _: setattr(self, "engine", engine))
    monkeypatch.setattr(Calls, "support", support)
    monkeypatch.setattr(Calls, "compile", lambda self, part, out, _: self.engine.compile(part, out))
    is_short_of_memory = True
    with pytest.warns(passmgr.PassmgrWarning, match="It was killed"):
        hits(layers(1), legalize=False)
    is_short_of_memory = False
    assert [hits(layers(1), legalize=False) for _ in range(2)] == [False, True]


def test_integer_products_are_exact_on_another_processor(hits, monkeypatch):
    proto = model("g (uint8[8, 64] x) => (int32[8, 32] y) { y = MatMulInteger(x, w) }")
    weight = onnx.numpy_helper.from_array(np.full((64, 32), 127, np.int8), "w")
    proto.graph.initializer.append(weight)
    monkeypatch.setattr(integer_products, "saturates", lambda: False)
    hits.open(proto, ["cpu"]).close()
    asked = []
    monkeypatch.setattr(integer_products, "saturates", lambda: not asked.append(1))
    with hits.open(proto, ["cpu"]) as compiled:
        result = compiled.run({"x": np.full((8, 64), 255, np.uint8)})["y"]
    assert (hits.runs, bool(asked), np.unique(result).tolist()) == (1, True, [64 * 255 * 127])


def test_openvino_compiles_again_for_another_processor(monkeypatch):
    pytest.importorskip("openvino")
    from passmgr.engines.openvino import engine

    monkeypatch.setattr(engine, "_hardware", engine._hardware.__wrapped__)
    [target] = resolve_targets(passmgr.Options(), ["openvino"])
    here = target.compile_key
    monkeypatch.setattr(engine, "_instructions", lambda: ["older"])
    assert target.compile_key != here


def test_print_model_runs_the_passes(hits, monkeypatch):
    hits(layers(1))
    monkeypatch.setenv("PRINT_MODEL", "1")
    assert not hits(layers(1))


def test_the_size_holds_and_the_model_used_longest_ago_goes(hits):
    def of(kilobytes, seed):
        proto = model(f"g (float[2, 4] x) => (float[2, {kilobytes * 64}] y) {{ y = MatMul(x, w) }}")
        weight = np.random.default_rng(seed).random((4, kilobytes * 64), "f")
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        return proto

    found = [hits(of(400, seed), compile_cache_megabytes=1) for seed in (0, 1, 0, 2, 0, 1)]
    assert found == [False, False, True, False, True, False]
    with pytest.warns(passmgr.PassmgrWarning, match="too small .* not kept whole"):
        hits(of(1100, 0), compile_cache_megabytes=1)
    assert len(hits.entries()) == 2


def test_an_entry_of_version_1_opens_and_a_later_one_is_rebuilt(tmp_path):
    key = json.loads((STORED / "entry.json").read_text())["key"]
    entry = shutil.copytree(STORED, tmp_path / "compiled-models" / key)
    options = passmgr.Options(graph_compiler_cache_dir=str(tmp_path))
    with pytest.warns(passmgr.PassmgrWarning, match="Softmax"):
        compiled, _ = model_cache.fetch(key, resolve_targets(options), options)
    with compiled:
        assert_same(compiled.run(X), onnx_runtime(layers(1), X))
    stored = json.loads((entry / "entry.json").read_text())
    (entry / "entry.json").write_text(json.dumps(stored | {"version": 2}))
    with pytest.warns(passmgr.PassmgrWarning, match="is rebuilt"):
        assert model_cache.fetch(key, [], options) is None


def test_the_commands_use_list_and_clear_it(hits, cli, tmp_path):
    path, out = tmp_path / "model.onnx", tmp_path / "out"
    onnx.save(layers(2), path, save_as_external_data=True, location="data", size_threshold=0)
    flags = ("--set", f"graph_compiler_cache_dir={hits.folder}", "--set", "seed=0", "--json")
    assert cli("run", path, *flags).json["jobs"]["compiled"] == 1
    warm = cli("run", path, "--check", *flags).json
    assert (warm["jobs"]["cached"], warm["check"]["passed"]) == (1, True)
    assert list(cli("compile", path, "-o", out, *flags).json["seconds"]) == ["cache"]
    with passmgr.load(out) as compiled:
        assert_same(compiled.run(X), onnx_runtime(path, X))
    cli("run", path, "-o", tmp_path / "data", *flags).refused("weights")
    assert hits.runs == 1
    assert "legalize" in cli("run", path, "--timing", *flags).err
    [listed] = cli("cache", "--dir", hits.folder, "--json").json["models"]
    assert listed["model"] == str(path)
    assert "model.onnx" in cli("cache", "--dir", hits.folder).out
    assert "and 1 whole model" in cli("cache", "clear", "--dir", hits.folder).out
    assert not hits.entries()
