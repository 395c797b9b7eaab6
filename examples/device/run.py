"""Run two branches side by side on the example's device, with a Softmax on the host."""

import numpy as np
from threads_engine import Threads

import passmgr
from passmgr.testing import parse_model

MODEL = """(float[64, 64] x) => (float[64, 64] y) {
    product = MatMul(x, x)
    wave = Sin(x)
    soft = Softmax(wave)
    y = Add(product, soft)
}"""
# Partitions with different labels get different streams.
LABELS = [{"name": name, "set": {"_user_stream_label": name}} for name in ("product", "wave")]

engines, options = [Threads(streams=2), "cpu"], {"attributes": LABELS}
with passmgr.compile(parse_model(MODEL), engines, ["Softmax"], options) as compiled:
    print(compiled.describe_tasks())
    x = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    soft = np.exp(np.sin(x)) / np.exp(np.sin(x)).sum(-1, keepdims=True)
    np.testing.assert_allclose(compiled.run({"x": x})["y"], x @ x + soft, atol=1e-4)
    print("The result matches numpy's.")
