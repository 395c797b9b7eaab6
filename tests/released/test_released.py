"""What was written against 0.1.0, and what it stored, must work in every later release.

The program, the names and the stored files beside this one are never edited.
"""

import enum
import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

HERE = Path(__file__).parent
NAMES = json.loads((HERE / "names.json").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("script", [["program.py"], ["open_stored.py", "stored"]], ids=" ".join)
def test_the_released_script_holds(script):
    done = subprocess.run([sys.executable, *script], cwd=HERE, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("module", NAMES)
def test_the_released_names_take_their_parameters(module):
    if module == "passmgr.fx":
        pytest.importorskip("torch")
    for name, parameters in NAMES[module].items():
        found = getattr(importlib.import_module(module), name)
        if parameters and not isinstance(found, enum.EnumType):  # whose parameters are Python's
            accepted = inspect.signature(found).parameters.values()
            if not any(each.kind is each.VAR_KEYWORD for each in accepted):
                assert set(parameters) <= {each.name for each in accepted}, name


def test_an_old_name_reads_and_patches_the_new_module():
    old, new = map(
        importlib.import_module, ("passmgr.building.cache", "passmgr.compiler.build.cache")
    )
    assert old.Cache is new.Cache
    with mock.patch.object(old, "MEBIBYTE", 7):
        assert new.MEBIBYTE == 7
    assert new.MEBIBYTE == 2**20
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("passmgr.building.never_there")


def test_every_released_module_imports():
    for module in (HERE / "modules.txt").read_text().split():
        if not module.startswith("passmgr.fx"):  # which needs torch
            importlib.import_module(module)
