"""What ATC is given, and what becomes of its failures."""

import json
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import passmgr
from passmgr.engines.ascend import Ascend
from passmgr.engines.ascend.atc import diagnose
from passmgr.engines.ascend.record import Compiled
from passmgr.errors import ArtifactError, EngineError, PassmgrError, PassmgrWarning
from passmgr.ir.io import handover
from passmgr.options.ascend.chips import chip
from passmgr.runtime.artifact.records import read_record
from tests.support import assert_same, model, onnx_runtime, saved

ENGINES = ["ascend", "cpu"]
FORMATS = Path(__file__).parent / "formats"
FLAGS = ["--engine", "ascend", "--engine", "cpu"]
FEEDS = {"x": np.linspace(0.1, 0.9, 6, dtype="f").reshape(2, 3)}


def chain(shape="2, 3", opset=18):
    body = "[a] s = Sin(x) [b] c = Cos(s) [d] y = Abs(c)"
    return model(f"g (float[{shape}] x) => (float[{shape}] y) {{ {body} }}", opset)


def run(proto, host_ops=(), feeds=FEEDS, **options):
    """Return each partition's engine, after checking the results."""
    with passmgr.compile(proto, ENGINES, host_ops, {"legalize": False, **options}) as compiled:
        assert_same(compiled.run(feeds), onnx_runtime(proto, feeds))
        return [part.engine for part in compiled.partitions]


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend310B4", "Ascend910B3"])
def test_this_machines_chip_and_the_models_own_precision_are_the_default(cann, soc):
    cann.plug_in(soc=soc)
    assert run(chain()) == ["ascend"]
    assert cann.flags()["--soc_version"] == soc
    assert cann.flags()["--precision_mode_v2"] == "origin"


def test_a_chip_that_is_named_only_after_init(cann):
    acl = cann.plug_in(soc="Ascend310P3")
    acl.module.get_soc_name = lambda: acl.soc if acl.is_initialised else None
    assert run(chain()) == ["ascend"]


@pytest.mark.parametrize("folder", ["bin", "compiler/bin"])
def test_a_cann_that_is_not_on_the_path_and_has_no_version(cann, folder, monkeypatch):
    (cann.home / "python").mkdir()
    (cann.home / "bin/python3").rename(cann.home / "python/python3")
    monkeypatch.setenv("PATH", str(cann.home / "python"))
    (cann.home / "x86_64-linux/ascend_toolkit_install.info").unlink()
    (cann.home / folder).mkdir(parents=True, exist_ok=True)
    atc = (cann.home / "bin/atc").rename(cann.home / folder / "atc")
    assert run(chain()) == run(chain()) == ["ascend"]
    assert len(cann.runs) == 1
    os.utime(atc, (1, 1))
    run(chain())
    assert len(cann.runs) == 2


def test_compiling_needs_no_device_and_running_no_compiler(cann, tmp_path, monkeypatch):
    cann.plug_in(devices=0)
    monkeypatch.chdir(tmp_path)
    options = {"soc_version": "Ascend310P3", "external_weight": 1}
    with passmgr.compile(chain(), ENGINES, options=options) as compiled:
        compiled.save("a folder+@.om")
    assert cann.acl.calls == []
    assert [path.name for path in tmp_path.iterdir()] == ["a folder+@.om"]
    (cann.home / "bin/atc").unlink()
    with passmgr.load("a folder+@.om") as loaded, pytest.raises(EngineError, match="No Ascend dev"):
        loaded.run(FEEDS)
    cann.plug_in(soc="Ascend910B4")
    with passmgr.load("a folder+@.om") as loaded, pytest.raises(EngineError) as raised:
        loaded.run(FEEDS)
    assert "Compile with soc_version=Ascend910B4" in str(raised.value)
    cann.assert_clean()
    cann.plug_in(soc="Ascend310P3")
    with passmgr.load("a folder+@.om") as loaded:
        assert_same(loaded.run(FEEDS), onnx_runtime(chain(), FEEDS))


def test_options_and_their_files_reach_atc(cann, tmp_path, monkeypatch):
    cann.install("9.2.0")
    monkeypatch.chdir(tmp_path)
    mixlist = '{"black-list": {"to-add": ["Sin"]}}'
    Path("my list; $(x).json").write_text(mixlist)
    proto = chain()
    proto.graph.node[1].metadata_props.add(key="_keep_dtype", value="1")
    run(
        proto,
        precision_mode="allow_mix_precision",
        modify_mixlist="my list; $(x).json",
        deterministic=1,
        optimization_switch="cse:off;SomeFusionPass:off",
    )
    assert cann.runs[0]["files"] == {"modify_mixlist": mixlist, "keep_dtype": "b\n"}
    assert cann.flags()["--precision_mode"] == "allow_mix_precision"
    assert cann.flags()["--deterministic"] == "1"
    assert cann.flags()["--optimization_switch"] == "SomeFusionPass:off"
    with pytest.raises(PassmgrError, match=r"fusion_switch_file.*absent"):
        run(proto, fusion_switch_file="absent.cfg")


def test_symbolic_sizes_become_ranges_but_not_on_the_310b(cann):
    assert run(chain("n, 3")) == ["ascend"]
    assert cann.flags()["--input_shape"] == "x:-1,3"
    cann.plug_in(soc="Ascend310B1")
    assert run(chain("n, 3")) == ["cpu"]
    assert run(chain("n, 3"), input_shape="x:2,3") == ["ascend"]


def test_a_model_too_large_for_the_chip_is_refused_before_atc_runs(cann):
    huge = chain("100000, 100000")
    with pytest.raises(PassmgrError, match="device_memory"):
        passmgr.compile(huge, ENGINES)
    assert cann.runs == []
    passmgr.compile(huge, ENGINES, options={"soc_version": "Ascend310P3"}).close()


def test_the_summary_says_that_atc_chooses_the_types(cann, cli, tmp_path):
    outcome = cli("run", saved(chain(), tmp_path), *FLAGS, "--set", "precision_mode_v2=fp16")
    assert "Precision fp16: ascend chooses its own types" in outcome.out
    assert "lowered" not in outcome.out
    assert cann.flags()["--precision_mode_v2"] == "fp16"
    assert "Cast" not in cann.runs[0]["ops"]


@pytest.mark.parametrize("opset", [9, 21])
def test_opsets_are_converted(cann, opset):
    assert run(chain(opset=opset), compile_fallback=False) == ["ascend"]


def test_names_and_paths_that_atc_would_refuse(cann, tmp_path, monkeypatch):
    (tmp_path / "my.om files").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "my.om files"))
    long = "z" * 300
    proto = model(f"""g (float[n, 3] "a;b", float "a:b") => (float[n, 3] "y:0", float[n, 3] {long})
        {{ ["a;b"] "y:0" = Add("a;b", "a:b") ["节点 [1]"] {long} = Sub("a;b", "a:b") }}""")
    feeds = {"a;b": FEEDS["x"], "a:b": np.array(2, "f")}
    assert run(proto, feeds=feeds, compile_fallback=False) == ["ascend"]


def test_many_weights_go_beside_the_file(cann, monkeypatch):
    monkeypatch.setattr(handover, "MOST_EMBEDDED_BYTES", 0)
    proto = model("g (float[2, 3] x) => (float[2, 3] y) { h = MatMul(x, v) y = MatMul(h, w) }")
    for name, shape in (("v", (3, 5)), ("w", (5, 3))):
        weight = np.arange(15, dtype="f").reshape(shape) + len(proto.graph.initializer)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    assert run(proto, compile_fallback=False) == ["ascend"]


@pytest.mark.parametrize(
    ("how", "layout", "words", "runs"),
    [
        ("parser", 0, "E13010: No parser is registered for Op [b,", 4),
        ("precheck", 1, "precheck: The type ai.onnx::18::Cos is not supported", 4),
        ("kernel", 2, "[b], optype [Cos]. EZ3002: Optype [Cos] of Ops kernel", 4),
        ("silent", 1, "E19999: Inner Error!", 6),
        ("crash", 0, "status -15", 6),
    ],
)
def test_a_node_that_atc_fails_on_goes_to_the_cpu(cann, how, layout, words, runs):
    cann.configure_atc(refuse={"Cos": how}, layout=layout)
    with pytest.warns(PassmgrWarning, match="ascend cannot compile 'b'") as caught:
        assert run(chain()) == ["ascend", "cpu", "ascend"]
    assert words in str(caught[0].message)
    assert len(cann.runs) <= runs


def test_failures_are_remembered_for_one_cann_chip_and_precision(cann):
    proto = model("g (float[2, 3] x) => (float[2, 3] y) { y = Floor(x) }")
    cann.configure_atc(refuse={"Floor": "kernel"})
    with pytest.raises(EngineError, match="EZ3003"):
        run(proto, compile_fallback=False)
    with pytest.warns(PassmgrWarning, match="EZ3003"):
        run(proto)
    cann.configure_atc()
    with pytest.warns(PassmgrWarning, match="(?s)EZ3003.*earlier compile"):
        assert run(proto) == ["cpu"]
    assert cann.runs == []
    assert run(proto, precision_mode_v2="fp16") == ["ascend"]
    cann.plug_in(soc="Ascend310P3")
    assert run(proto) == ["ascend"]
    cann.plug_in()
    cann.install("9.0.0")
    assert run(proto) == ["ascend"]


@pytest.mark.parametrize(
    ("printed", "words"),
    [("No module named 'decorator'", "decorator"), ("E19999: Inner Error!", "simplest models")],
)
def test_a_broken_atc_is_an_error(cann, cli, tmp_path, printed, words):
    cann.configure_atc(broken=printed)
    cli("compile", saved(chain(), tmp_path), "-o", tmp_path / "out", *FLAGS).refused(words)
    assert not (tmp_path / "out").exists()


def test_a_bad_flag_is_not_blamed_on_nodes(cann):
    cann.plug_in(soc="Ascend310B1")
    with pytest.raises(EngineError, match=r"E10001.*--deterministic"):
        run(chain(), deterministic=1)
    assert len(cann.runs) == 1


def test_a_flag_that_this_release_lacks(cann):
    with pytest.raises(EngineError, match=r"option optimization_switch, or use CANN 9\.2"):
        run(chain(), optimization_switch="ConstantFoldingPass:off")
    assert len(cann.runs) == 1


@pytest.mark.parametrize("code", ["E10003", "E10006", "E10007", "E10010"])
def test_each_code_of_a_bad_flag(code, tmp_path):
    error = diagnose(255, f"{code}: Value [9] for parameter [--x] is invalid.", tmp_path, {})
    assert "Correct the option" in str(error)


def test_atc_needs_a_python_without_numpy_2(cann, cli, tmp_path, monkeypatch):
    (tmp_path / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (tmp_path / "python3").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(EngineError, match=r"EC0010.*numpy before 2.*atc_python"):
        run(chain())
    assert len(cann.runs) == 1
    outcome = cli("doctor", "--engine", "ascend")
    assert outcome.status == 1
    assert "atc_python" in outcome.out
    older = str(cann.home / "bin/python3")
    assert run(chain(), atc_python=older) == ["ascend"]
    assert cli("doctor", "--engine", "ascend", "--set", f"atc_python={older}").status == 0
    for wrong in (tmp_path / "absent", tmp_path, cann.home / "bin/atc"):
        with pytest.raises(EngineError, match=r"atc_python: .* is not a Python"):
            run(chain("5"), atc_python=str(wrong))


def test_a_model_with_ranges_is_tied_to_its_hosts_processor(cann):
    other = "x86_64" if platform.machine() == "aarch64" else "aarch64"
    assert run(chain(), host_env_os="linux", host_env_cpu=other) == ["ascend"]
    with pytest.raises(EngineError, match=f"linux_{other}.*host_env_cpu={platform.machine()}"):
        run(chain("n, 3"), host_env_os="linux", host_env_cpu=other)


def test_hosts_with_different_processors_share_no_cached_model(cann, monkeypatch):
    keys = set()
    for processor in ("x86_64", "aarch64"):
        monkeypatch.setattr(platform, "machine", processor.__str__)
        keys.add(Ascend().compile_key)
    assert len(keys) == 2


def test_the_precheck_is_read_wherever_cann_keeps_its_work(cann, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_WORK_PATH", str(tmp_path))
    cann.configure_atc(refuse={"Cos": "precheck"})
    with pytest.raises(EngineError, match="precheck"):
        run(chain(), compile_fallback=False)


def test_the_compilers_version(cann):
    assert Ascend().compiler_version == "ATC of CANN 8.1.RC1"


@pytest.mark.parametrize(
    ("soc", "cores", "megahertz", "gib"),
    [
        ("Ascend310P1", 10, 1060, 22),
        ("Ascend910A", 32, 1000, 32),
        ("Ascend910B2C", 24, 1800, 64),
        ("Ascend910B4-1", 20, 1500, 32),
        ("Ascend910_9362", 20, 1500, 64),
        ("Ascend910_9363", 20, 1500, 32),
        ("Ascend910_9382", 24, 1800, 64),
        ("Ascend910_9391", 24, 1850, 64),
    ],
)
def test_each_chip_has_its_own_figures(soc, cores, megahertz, gib):
    figures = chip(passmgr.Options(soc_version=soc).soc)
    assert (figures.cube_cores, figures.megahertz, figures.memory >> 30) == (cores, megahertz, gib)


def test_a_time_out_stops_atc_and_its_children(cann):
    cann.configure_atc(refuse={"Cos": "hang"})
    with pytest.raises(EngineError, match=r"timed out after 3 s.*atc_timeout"):
        run(chain(), atc_timeout=3)
    status = Path(f"/proc/{(cann.home / 'helper.pid').read_text()}/cmdline")
    deadline = time.monotonic() + 10
    while status.exists() and status.read_bytes():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_partitions_compile_side_by_side(cann):
    cann.configure_atc(sleep=1.5)
    run(chain(), ["Cos"], jobs=2)
    assert max(each["start"] for each in cann.runs) < min(each["end"] for each in cann.runs)


def test_without_cann_there_is_an_error_and_no_simulator(cann, cli, tmp_path, monkeypatch):
    (cann.home / "bin/atc").unlink()
    monkeypatch.setenv("PATH", os.defpath)
    cli("run", saved(chain(), tmp_path), *FLAGS).refused("atc", "set_env.sh", "ascend-sim")


@pytest.mark.parametrize(
    ("output", "blamed"),
    [
        (
            "E19010: No parser is registered for Op [/a/B_1, optype [ai.onnx::11::Add]].\r\n"
            "        TraceBack (most recent call last):\r\n"
            "        No parser is registered for Op [c, optype [ai.onnx::11::Add]].\r\n",
            {"first", "second"},
        ),
        ("EZ3002: Optype [Add] of Ops kernel [AIcoreEngine] is unsupported.", None),
        ("[ERROR] GE: [EZ3003] No engine takes the node 'c'.", {"second"}),
        ("EZ3003: No engine for [PartitionedCall_/a/B_1_Slice_12], optype [Slice].", {"first"}),
        ("EZ3003: No engine for [PartitionedCall_c_3], optype [Slice].", {"second"}),
        ("W11001: Op [c] does not hit the library.\nE19999: Inner Error!", None),
        ("E19999: Inner Error!\n    Call InferShape for node [c] failed[FUNC:Infer]", {"second"}),
        ("E19999: Inner Error!\n    The edge from [Add] to [c] is bad", None),
    ],
)
def test_reading_atcs_errors(output, blamed, tmp_path):
    (tmp_path / "check_result.json").write_text('{"op": [1]}')
    names = {"/a/B_1": "first", "c": "second", "Add": "third", "/a/B": "shorter"}
    error = diagnose(255, output, tmp_path, names)
    assert set(getattr(error, "reasons", ())) == (blamed or set())
    assert "W11001" not in str(error)


def test_the_records_format(tmp_path):
    for version, host in ((1, None), (2, "linux_aarch64")):
        content = json.loads((FORMATS / f"ascend-v{version}.json").read_text())
        (tmp_path / "ascend.json").write_text(json.dumps(content))
        record = read_record(Compiled, tmp_path)
        assert (record.inputs[0].dims, record.host) == ([-1, 3], host)
    for change, words in (({"version": 3}, "version 3"), ({"inputs": 1}, "damaged")):
        (tmp_path / "ascend.json").write_text(json.dumps(content | change))
        with pytest.raises(ArtifactError, match=words):
            read_record(Compiled, tmp_path)
