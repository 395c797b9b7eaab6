"""Generated models keep their results when they are legalized for engines of drawn operators."""

import os
import warnings

import numpy as np
import onnx
import onnx_ir as ir
from hypothesis import Phase, given, settings, strategies as st

import passmgr
from passmgr.ir.reference.difference import mismatch
from passmgr.ir.reference.strict import strict_session
from passmgr.testing import models
from passmgr.testing._samples import as_text, expected_runs, tolerance_for
from tests.support import engine_file

PRIMITIVES = """
    Abs Add And AveragePool Ceil Clip Concat Conv Div Equal Erf Exp Expand Floor Gather Gemm Greater
    Less Log MatMul Max MaxPool Min Mul Neg Not Or Pad Pow Reciprocal ReduceMax ReduceMean ReduceSum
    Relu Round Shape Sigmoid Slice Softmax Split Sqrt Sub Tanh Transpose Where
""".split()  # noqa: SIM905
LIMITS = [
    "",
    'dtypes = ["float32", "int32", "bool"]',
    'dtypes = ["float32", "int32", "bool"]\nstatic_shapes = true\nranks = [0, 1, 2, 3]',
    "max_opset = 13",
]


def test_results_stay_the_same(tmp_path):
    rewritten = []

    @settings(
        max_examples=int(os.environ.get("PASSMGR_RULE_EXAMPLES", "8")) * 4, phases=[Phase.generate]
    )
    @given(models(), st.integers(0, 2**32))
    def check(sample, seed):
        random = np.random.default_rng(seed)
        ops = ["Reshape", "Cast", *(op for op in PRIMITIVES if random.random() < 0.6)]
        text = f"ops = {ops}\n{LIMITS[random.integers(len(LIMITS))]}"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            engines = [engine_file(tmp_path, text), "cpu"]
            result = ir.to_proto(passmgr.optimize(sample.model, "legalize", engines=engines))
        onnx.checker.check_model(result, full_check=True)
        session = strict_session(result)
        if any("holds only" in str(warning.message) for warning in caught):
            return
        rewritten.append(len(result.graph.node) != len(sample.model.graph.node))
        for feeds, expected in expected_runs(sample):
            fault = mismatch(session.run(feeds), expected, tolerance_for(1e-3, [*feeds.values()]))
            assert not fault, (
                f"{fault}\n{text}\n{as_text(sample.model)}\n{as_text(result)}\n{feeds}"
            )

    check()
    assert sum(rewritten) > len(rewritten) / 4
