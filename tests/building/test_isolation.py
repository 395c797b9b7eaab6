"""Engines whose `support` and `compile` run in a child process, and crash or hang there."""

import importlib.util
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

import passmgr
from passmgr.errors import EngineError
from passmgr.ir.reading import read_model
from passmgr.ir.writing import to_proto
from passmgr.protocols.isolation import processes, transfer
from tests.building.fragile import DEATHS, Fragile, Reckless
from tests.building.support import build, layers
from tests.building.test_executors import Inline
from tests.support import CASES, Case, model

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="signals")


def placed(proto, engine, executor=None, **options):
    """Return the operators on the CPU, and the warnings."""
    options = {"opt_level": 0, "legalize": False, **options}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compiled = passmgr.compile(proto, [engine, "cpu"], options=options, executor=executor)
    names = {name for part in compiled.partitions if part.engine == "cpu" for name in part.nodes}
    return names, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)
def test_the_child_gets_the_very_model(case, monkeypatch):
    monkeypatch.setattr(transfer, "_LARGEST_SENT_BYTES", 16)
    original = read_model(Case(case).model)
    original.graph.meta["mine"] = [1]
    content, held = transfer.pack_model(original)
    twin = transfer.unpack_model(content, lambda number: bytearray(held[number].tobytes()))
    assert twin.graph.meta["mine"] == [1]
    assert to_proto(twin, keep_sparse=False) == to_proto(original, keep_sparse=False)


def test_it_compiles_as_at_home_and_reads_only_the_weights_that_it_needs():
    assert build(layers(2), Fragile())[0] == build(layers(2), Reckless())[0]

    class Peeking(Fragile):
        def support(self, model):
            total = model.graph.initializers["read"].const_value.numpy().sum()
            return {model.graph[0]: passmgr.Verdict.no(f"{total} in {os.getpid()}", "type")}

    unread = ir.LazyTensor(lambda: 1 / 0, ir.DataType.FLOAT, ir.Shape([10**6, 10**6]))
    read = ir.tensor(np.ones((3000, 1000), "i4"))
    weights = [ir.val("unread", const_value=unread), ir.val("read", const_value=read)]
    nodes = [ir.node("Add", weights)]
    for _ in range(3000):  # far past Python's limit on recursion
        nodes.append(ir.node("Neg", nodes[-1].outputs))
    graph = ir.Graph([], nodes[-1].outputs, nodes=nodes, initializers=weights)
    target = passmgr.Target.of(Peeking)
    first, second = (target.support(ir.Model(graph, ir_version=10))[nodes[0]] for _ in "12")
    assert first == second
    assert first.kind == "type"
    assert first.reason.startswith("3000000 in ")
    assert not first.reason.endswith(f" {os.getpid()}")


@pytest.mark.parametrize("death", DEATHS)
def test_a_compile_that_dies_moves_the_node(death):
    proto = layers(1) if "answer" not in death else model(
        "g (float[2] x) => (float[2] y) { [layer0_sin] y = Sin(x) }"
    )  # fmt: skip
    on_cpu, [told] = placed(proto, Fragile("compile", death), engine_timeout=1)
    assert on_cpu == {"layer0_sin"}
    assert death in told
    assert "assertion failed in the vendor's code" in told


def test_a_crash_in_support_refuses_only_its_nodes():
    proto = model("""g (float[2] x, bool c) => (float[2] y) {
        [before] a = Neg(x) [sin] b = Sin(a)
        [choice] y = If(c) <
            then_branch = t () => (float[2] p) { [inner_sin] s = Sin(b) [inner] p = Abs(s) },
            else_branch = e () => (float[2] q) { [other] q = Abs(b) }> }""")
    target, read = passmgr.Target.of(Fragile("support")), read_model(proto)
    with pytest.warns(passmgr.PassmgrWarning, match="'sin', 'inner_sin'.*SIGABRT"):
        verdicts = target.support(read)
    assert {node.name for node in verdicts if verdicts[node]} == {"before", "inner", "other"}
    assert {verdict.kind for verdict in verdicts.values()} == {None, "failed"}
    assert target.support(read) == verdicts


def test_support_that_crashes_only_on_nodes_together_or_always():
    on_cpu, [told] = placed(layers(1), Fragile("support", ops=("Sin", "Tanh")))
    assert not on_cpu
    assert "asked about fewer" in told
    with pytest.raises(EngineError, match="empty model too"):
        placed(layers(1), Fragile("support", ops=()))


def test_the_legalizer_keeps_what_crashes_on_the_device():
    proto = model("g (float[2, 4] x) => (float[2, 4] y) { y = HardSwish(x) }")
    for method in ("support", "compile"):
        on_cpu, told = placed(proto, Fragile(method, ops=["HardSwish"]), legalize=True, opt_level=3)
        assert not on_cpu
        assert any("HardSwish" in text and "SIGABRT" in text for text in told)


def test_a_child_that_an_earlier_call_damaged_blames_no_node():
    class Corrupting(Fragile):
        def support(self, model):
            self.is_corrupt = True
            return super().support(model)

        def compile(self, part, out):
            if hasattr(self, "is_corrupt"):
                (out / "half-written").touch()
                os.abort()
            super().compile(part, out)

    assert build(layers(1), Corrupting())[0] == build(layers(1), Reckless())[0]


def test_warnings_errors_output_and_the_environment_cross(monkeypatch, capfd):
    lock = threading.Lock()

    class Talking(Fragile):
        def compile(self, part, out):
            with lock:
                print("working")
            warnings.warn(os.environ["GREETING"], stacklevel=1)
            if "layer0_sin" in [node.name for node in part.graph]:
                raise passmgr.NodesRefused({"layer0_sin": "no sines"})
            super().compile(part, out)

    monkeypatch.setenv("GREETING", "hello")
    on_cpu, told = placed(layers(1), Talking())
    assert on_cpu == {"layer0_sin"}
    assert "hello" in told
    assert any("no sines" in text for text in told)
    assert "working" in capfd.readouterr().err


def test_an_engine_that_cannot_be_sent_is_an_error():
    engine = Fragile()
    engine.pending = (each for each in "ab")
    with pytest.raises(EngineError, match=r"cannot be sent to a child process.*generator"):
        placed(layers(1), engine)


@pytest.mark.parametrize("is_on_path", [True, False])
def test_a_plugin_file_that_is_loaded_again(tmp_path, monkeypatch, is_on_path):
    if is_on_path:
        monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    read = read_model(layers(1))
    for reason in ("old", "newer"):
        (tmp_path / "plugin.py").write_text(f"""import passmgr
class Mine:
    name, isolated, compile, load = "mine", True, print, print
    def support(self, model): return {{model.graph[0]: passmgr.Verdict.no({reason!r})}}""")
        spec = importlib.util.spec_from_file_location("plugin", tmp_path / "plugin.py")
        monkeypatch.setitem(sys.modules, "plugin", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        assert passmgr.Target.of(module.Mine).support(read)[read.graph[0]].reason == reason


def test_parallel_compiles_have_a_child_each(tmp_path):
    class Meeting(Fragile):
        parallel = True

        def compile(self, part, out):
            (tmp_path / str(os.getpid())).touch()
            while len(list(tmp_path.iterdir())) < 2:
                time.sleep(0.01)
            super().compile(part, out)

    build(layers(2), Meeting(), jobs=2, engine_timeout=20)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_compiler_that_aborts_in_a_pool_is_not_run_here():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        on_cpu, told = placed(layers(1), Reckless("compile"), pool)
    assert on_cpu == {"layer0_sin"}
    assert "SIGABRT" in told[-1]


def test_a_job_that_lost_its_worker_is_sent_again_in_isolation():
    class Cluster(Inline):
        def submit(self, function, target, request):
            if target.isolated or b"Sin" not in request.model:
                return super().submit(function, target, request)
            (future := Future()).set_exception(ConnectionError("the worker died"))
            return future

    assert placed(layers(1), Reckless("compile"), Cluster())[0] == {"layer0_sin"}


def test_a_job_that_lost_its_worker_is_isolated_here_if_the_executor_then_closes():
    class Closing(Inline):
        is_closed = False

        def submit(self, function, *arguments):
            if self.is_closed:
                raise RuntimeError("it is shut down")
            self.is_closed = True
            (future := Future()).set_exception(ConnectionError("the worker died"))
            return future

    assert placed(layers(1), Reckless("compile"), Closing())[0] == {"layer0_sin"}


def test_where_there_is_no_fork(monkeypatch):
    processes.retire_idle()
    monkeypatch.setattr(processes, "_CAN_FORK", False)
    try:
        with pytest.raises(EngineError, match="status 3"):
            placed(layers(1), Fragile("compile", "status 3"), compile_fallback=False)
    finally:
        processes.retire_idle()


SCRIPT = """
import ctypes, os, subprocess, tempfile
import onnx.parser, passmgr
from passmgr.ir.reading import read_model

class Stuck:
    name, isolated, compile, load = "stuck", True, print, print

    def support(self, model):
        tool = subprocess.Popen(["sleep", "60"])
        with open("told", "w") as pipe:
            print(os.getpid(), tool.pid, tempfile.mkdtemp(), file=pipe)
        ctypes.PyDLL(None).sleep(60)

passmgr.Target.of(Stuck).support(read_model(onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Neg(x) }')))
"""


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_script_without_a_guard_leaves_nothing_behind(tmp_path, ending):
    (tmp_path / "script.py").write_text(SCRIPT)
    told = tmp_path / "told"
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path) as script:
        while script.poll() is None and not (told.exists() and told.read_text().endswith("\n")):
            time.sleep(0.02)
        script.send_signal(ending)
    *pids, folder = told.read_text().split()
    deadline = time.monotonic() + 20
    while any(map(is_running, pids)) or Path(folder).exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
