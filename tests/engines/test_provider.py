"""ONNX Runtime's execution providers. A pretended CUDA shows what a session is asked for."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import passmgr
from passmgr.engines.onnxruntime import provider
from passmgr.errors import EngineError
from passmgr.ir.reference.sessions import Session
from passmgr.testing import check_engine
from tests.support import engine_file, model, saved

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
PROTO = model("g (float[2] x) => (float[2] y) { a = Relu(x) y = Neg(a) }")
FEEDS = {"x": np.array([-1, 2], "f")}
TOML = 'ops = ["Relu"]\nprovider = "cuda"\nprovider_options = { device_id = 1 }'


@pytest.fixture
def cuda(monkeypatch):
    class Pretending(Session):
        asked = None
        starts = True

        def __init__(self, model, settings, seed):
            super().__init__(model, replace(settings, providers=[CPU]), seed)
            Pretending.asked = settings.providers
            self.providers = [CUDA, CPU] if self.starts else [CPU]

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(provider, "Session", Pretending)
    return Pretending


def test_conformance():
    assert check_engine("onnxruntime", ops=[]).passed


def test_a_compiled_folder_remembers_its_provider(cuda, tmp_path, monkeypatch):
    passmgr.compile(PROTO, [engine_file(tmp_path, TOML), "cpu"]).save(tmp_path / "out")
    kept = Path(__file__).parent / "formats/provider-v1.json"
    written = tmp_path / "out/partitions/0/provider.json"
    assert json.loads(written.read_text()) == json.loads(kept.read_text())
    assert passmgr.load(tmp_path / "out").run(FEEDS)["y"].tolist() == [0, -2]
    assert cuda.asked == [(CUDA, {"device_id": "1"})]
    cuda.starts = False
    with pytest.raises(EngineError, match=f"{CUDA} did not start"):
        passmgr.load(tmp_path / "out").run(FEEDS)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    with pytest.raises(EngineError, match=f"{CUDA} is missing"):
        passmgr.load(tmp_path / "out").run(FEEDS)


def test_the_provider_comes_from_the_options(cuda):
    options = {"provider": CUDA, "provider_options": {"use_tf32": 0}}
    passmgr.compile(PROTO, ["onnxruntime"], options=options).run(FEEDS)
    assert cuda.asked == [(CUDA, {"use_tf32": "0"})]


def test_settings_reach_a_real_session():
    options = {"provider": "cpu", "provider_options": {"device_id": 0}}
    compiled = passmgr.compile(PROTO, ["onnxruntime"], options=options)
    assert compiled.run(FEEDS)["y"].tolist() == [0, -2]


def test_a_missing_provider_is_an_error_and_not_a_fallback(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    run = ("run", saved(PROTO, tmp_path), "--engine")
    cli(*run, engine_file(tmp_path, TOML), "--engine", "cpu").refused(CUDA, "onnxruntime-gpu")
    cli(*run, "onnxruntime", "--set", "provider=cudda").refused("Did you mean 'CUDA'")
    cli(*run, "onnxruntime", "--set", "provider_options=[1]").refused("provider_options")
    cli(*run, "onnxruntime", "--set", 'provider_options={"a": []}').refused("provider_options")
