"""Importers, as a third party writes them."""

import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import passmgr
from passmgr.errors import ModelError, PluginError
from passmgr.ir.importers import trusting
from passmgr.ir.reading import read_model
from tests.pipeline.support import installer, operators
from tests.support import model, saved

CHAINS = '''
from pathlib import Path

class Chains:
    """Operators in a row."""

    def takes(self, source):
        return isinstance(source, list) or (isinstance(source, Path) and source.suffix == ".chain")

    def read(self, source):
        return chain(*(source if isinstance(source, list) else source.read_text().split()))

class Risky(Chains):
    runs_code = True

class Wrong(Chains):
    def read(self, source):
        return "Relu"

class Crashing(Chains):
    def read(self, source):
        raise KeyError("boom")
'''


@pytest.fixture
def install(tmp_path, monkeypatch):
    for add in installer(tmp_path, monkeypatch):
        yield lambda add=add, **entries: add("chains", entries, CHAINS, "passmgr.importers")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "two.chain").write_text("Neg Relu")
    return tmp_path / "two.chain"


def test_files_and_objects_compile(install, file):
    install(chain="Chains")
    for source in (file, str(file), ["Neg", "Relu"]):
        with passmgr.compile(source, ["cpu"]) as compiled:
            assert compiled.run({"x": np.float32([1, -2, 3, -4])})["y"].tolist() == [0, 2, 0, 4]


def test_a_pipe_is_read_once(install, tmp_path):
    install(chain="Chains")
    os.mkfifo(pipe := tmp_path / "pipe.chain")
    threading.Thread(target=pipe.write_text, args=["Abs"], daemon=True).start()
    assert operators(read_model(pipe)) == ["Abs"]


def test_they_are_listed(install, cli):
    install(chain="Chains")
    listed = {row["name"]: row for row in json.loads(cli("list", "importers", "--json").out)}
    assert listed["chain"]["summary"] == "Operators in a row."
    assert listed["ge"]["distribution"] == "passmgr"


def test_a_file_that_runs_code_needs_trust(install, file):
    install(chain="Risky")
    with pytest.raises(ModelError, match=r"two\.chain: .*not loaded.*--trust-model"):
        read_model(file)
    with trusting():
        assert operators(read_model(file)) == ["Neg", "Relu"]
    assert operators(read_model(["Abs"])) == ["Abs"]


@pytest.mark.parametrize(("kind", "fault"), [("Wrong", "returned str"), ("Crashing", "crashed")])
def test_a_faulty_one_is_named(install, file, kind, fault):
    install(chain=kind)
    with pytest.raises(PluginError, match=f"importer 'chain' {fault}"):
        read_model(file)


def test_a_broken_one_hides_no_other(install, file):
    install(broken="Swap", chain="Chains")
    with pytest.warns(passmgr.PassmgrWarning, match="'broken'.*lacks 'takes'"):
        assert operators(read_model(file)) == ["Neg", "Relu"]


def test_an_onnx_file_imports_none(tmp_path):
    path = saved(model("g (float[1] x) => (float[1] y) { y = Relu(x) }"), tmp_path)
    script = (
        "import sys; from passmgr.ir.reading import read_model; read_model(sys.argv[1]); "
        "from passmgr.plugins import IMPORTERS; from importlib.metadata import entry_points; "
        "print([p.name for p in entry_points(group=IMPORTERS.group) if p.module in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "[]\n"
