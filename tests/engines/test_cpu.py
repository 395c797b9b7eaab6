"""The cpu engine's threads."""

import gc
from pathlib import Path

import numpy as np
import onnx
import pytest

import passmgr

PRODUCT = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    g (float[8, 8] x) => (float[8, 8] y) { y = MatMul(x, x) }""")
TASKS = Path("/proc/self/task")


def threads_added(open_model):
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    with passmgr.compile(PRODUCT, ["cpu"]) as first:  # starts the shared pool
        first.run({"x": x})
    gc.collect()
    before = set(TASKS.iterdir())
    with open_model() as model:
        np.testing.assert_array_equal(model.run({"x": x})["y"], x @ x)
        return len(set(TASKS.iterdir()) - before)


@pytest.mark.skipif(not TASKS.exists(), reason="it counts threads as Linux lists them")
@pytest.mark.parametrize("threads", [1, 5])
def test_cpu_threads_sets_the_threads_when_compiling_or_loading(threads, tmp_path):
    options = {"cpu_threads": threads}
    assert threads_added(lambda: passmgr.compile(PRODUCT, ["cpu"], options=options)) == threads - 1
    passmgr.compile(PRODUCT, ["cpu"]).save(tmp_path / "m")
    assert threads_added(lambda: passmgr.load(tmp_path / "m", options=options)) == threads - 1
    assert threads_added(lambda: passmgr.load(tmp_path / "m")) == 0
