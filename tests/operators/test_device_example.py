"""The engine in examples/device keeps the contract of a device."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import passmgr
from passmgr.demo import transformer
from passmgr.testing import check_engine, parse_model
from tests.support import assert_same, onnx_runtime

FOLDER = Path(__file__).parents[2] / "examples" / "device"


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return __import__("threads_engine").Threads


def test_its_script_uses_two_streams(engine, capsys):
    runpy.run_path(str(FOLDER / "run.py"))
    assert "2 streams" in capsys.readouterr().out


@pytest.mark.parametrize("options", [{}, {"input_shape": "tokens:1,8"}], ids=["any", "fixed"])
def test_it_runs_a_model_again_and_again(engine, options):
    with passmgr.compile(transformer(), [engine(), "cpu"], ["Softmax"], options) as compiled:
        assert {part.engine for part in compiled.partitions} == {"threads", "cpu"}
        for start in range(3):
            feeds = {"tokens": np.arange(start, start + 8)[None]}
            assert_same(compiled.run(feeds), onnx_runtime(transformer(), feeds), 1e-4, 1e-5)


def test_it_passes_the_kit(engine):
    assert {"MatMul", "NonZero"} <= check_engine(engine(), ops=["NonZero"], examples=3).ops


def test_a_failure_names_its_partition_and_the_next_run_works(engine):
    text = "(float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"
    x = np.float32([5, 6, 7])
    with passmgr.compile(parse_model(text), [engine()]) as compiled:
        with pytest.raises(passmgr.PassmgrError, match="Partition 0 on threads"):
            compiled.run({"x": x, "i": np.array([9])})
        assert compiled.run({"x": x, "i": np.array([1])})["y"] == 6
