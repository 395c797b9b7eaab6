"""Drawn nodes and generated models beside ONNX Runtime. Run many after upgrading OpenVINO."""

import importlib
import os
import pkgutil
import random
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import Phase, given, settings

import passmgr
from passmgr.ir.reading import read_model
from passmgr.testing import models
from passmgr.testing._idioms import FAVOURED
from passmgr.testing._samples import as_text, expected_runs
from tests.rules import nodes
from tests.rules.drawing import RECIPES, Draw

pytestmark = [
    pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra"),
    pytest.mark.filterwarnings("ignore"),
]
EXAMPLES = int(os.environ.get("PASSMGR_OPENVINO_EXAMPLES", "12"))

for family in pkgutil.iter_modules(nodes.__path__):
    importlib.import_module(f"{nodes.__name__}.{family.name}")


class Ordinary(Draw):
    """The manual lists the differences for NaN, infinities and the like."""

    def tensor(self, shape, dtype="float32", *, extreme=True, **rest):
        is_float = np.dtype(dtype).kind == "f"
        return super().tensor(shape, dtype, extreme=not is_float and extreme, **rest)


def runs_there(sample, **options):
    """Compare the runs whose results are finite, and tell whether OpenVINO had a part in them."""
    rounds = any("Q" in node.op_type for node in sample.model.graph.node)
    with passmgr.compile(sample.model, ["openvino", "cpu"], options=options) as compiled:
        for feeds, expected in expected_runs(sample):
            if not all(np.isfinite(want).all() for want in expected.values()):
                continue
            outputs, about = compiled.run(feeds), f"{as_text(sample.model)}\n{feeds}"
            for name, want in expected.items():
                rtol, atol = (2e-2, 2e-2) if want.dtype.kind == "f" else (0, int(rounds))
                np.testing.assert_allclose(
                    outputs[name], want, rtol, atol, True, about, strict=True
                )
        return any(part.engine == "openvino" for part in compiled.partitions)


def test_drawn_nodes():
    ops = sorted(op for op in RECIPES if op.rpartition(":")[2][0].isupper())
    random.Random(0).shuffle(ops)
    taken = 0
    for seed in range(4 * EXAMPLES):
        draw, op = Ordinary(seed), ops[seed % len(ops)]
        sample = draw.pick(*RECIPES[op])(draw, op)
        try:
            expected_runs(sample)
            read_model(sample.model)
        except passmgr.PassmgrError:
            continue  # ONNX Runtime has no kernel for it, or its opset was withdrawn
        taken += runs_there(sample, opt_level=0)
    assert taken > EXAMPLES


def test_generated_models():
    taken = []

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(models(ops=FAVOURED, dtypes=["float32", "int64", "bool"], awkward=False))
    def check(sample):
        taken.append(runs_there(sample))

    check()
    assert sum(taken) > len(taken) / 4
