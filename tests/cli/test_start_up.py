"""A command imports only what it uses."""

import subprocess
import sys

import pytest

from passmgr.cli import start_up
from passmgr.demo import transformer
from tests.support import saved

HEAVY = {"numpy", "onnx", "onnx_ir", "onnxruntime", "sympy"}


def imported(*arguments, then=""):
    code = f"""
import sys
from passmgr.cli import main
status = main()
print(*sys.modules, file=sys.stderr)
{then}
sys.exit(status)
"""
    ended = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return set(ended.stderr.split())


@pytest.mark.parametrize("arguments", [["--help"], ["list", "options"]])
def test_a_command_without_a_model_imports_no_library_for_one(arguments):
    assert imported(*arguments) & HEAVY == set()


def test_run_imports_no_other_command_or_engine_and_sympy_only_for_a_plugin(tmp_path):
    as_a_plugin_might = """
import onnx_ir, sympy
assert (onnx_ir.SymbolicDim("2*n") + 1).evaluate({"n": 3}) == 7
assert onnx_ir.SymbolicDim(sympy.Symbol("n")).value == "n"
"""
    modules = imported("run", saved(transformer(), tmp_path), then=as_a_plugin_might)
    assert modules & {*HEAVY, "openvino", "onnxscript", "rich", "torch", "ray"} == HEAVY - {"sympy"}
    unused = "cli.debug cli.explaining cli.doctor engines.ascend.atc engines.file engines.qnn"
    unused += " engines.openvino report.page testing tile fx"
    assert modules.isdisjoint(f"passmgr.{name}" for name in unused.split())


def test_the_last_collection_is_skipped_only_without_others_code(monkeypatch):
    frozen = []
    monkeypatch.setattr(start_up.gc, "freeze", lambda: frozen.append(True))
    monkeypatch.setattr(start_up, "entry_points", list)
    monkeypatch.setitem(sys.modules, "torch", None)
    start_up.skip_last_collection()
    assert not frozen
    monkeypatch.delitem(sys.modules, "torch")
    start_up.skip_last_collection()
    assert frozen
