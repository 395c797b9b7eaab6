"""The short cuts of packaging give what the long way gives."""

import hashlib

import numpy as np
import onnx
import pytest

import passmgr
from passmgr.ir.reading import read_model
from passmgr.runtime.artifact.weights import store_weights
from passmgr.runtime.program.sizes import skeleton_bytes
from tests.support import assert_same, model, onnx_runtime


def with_weights(text, **arrays):
    proto = model(text)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    return proto


def test_weights_stored_by_several_threads_are_whole_and_there_once(tmp_path):
    first, second = np.random.default_rng(0).random((2, 300, 300), "f")
    text = "g (float[300, 300] x) => (float[300, 300] y) { y = Sum(x, a, b, c) }"
    proto = store_weights(read_model(with_weights(text, a=first, b=first, c=second)), tmp_path)
    names = [hashlib.sha256(array).hexdigest() for array in (first, first, second)]
    assert [tensor.external_data[0].value for tensor in proto.graph.initializer] == names
    stored = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert stored == {names[0]: first.tobytes(), names[2]: second.tobytes()}


def test_a_skeleton_from_the_stored_model_has_the_same_small_tensors(tmp_path):
    text = "g (float[n, 1] x) => (float[n, 65] y, float[n, 16] z) { y = Add(x, a)  z = Add(x, b) }"
    read = read_model(with_weights(text, a=np.zeros(65, "f"), b=np.arange(16, dtype="f")))
    slow, quick = (
        onnx.load_from_string(skeleton_bytes(read, stored))
        for stored in (None, store_weights(read, tmp_path, "weights/"))
    )
    assert quick.graph.initializer[1].raw_data == np.arange(16, dtype="f").tobytes()
    del slow.graph.initializer[0].external_data[1:]  # an offset and a length, which nothing reads
    assert quick == slow


@pytest.mark.parametrize(("options", "plans"), [({}, [0, 1]), ({"device_memory": 2**20}, [1, 1])])
def test_one_launch_is_planned_when_its_shape_comes_again(options, plans):
    proto, x = model("g (float[n] x) => (float[n] y) { y = Sin(x) }"), {"x": np.ones(3, "f")}
    with passmgr.compile(proto, options=options) as compiled:
        for expected in plans:
            assert_same(compiled.run(x), onnx_runtime(proto, x))
            assert sum(map(bool, compiled._first().executor.layouts._cache.values())) == expected
