import numpy as np
import onnx
import onnx_ir as ir
import pytest

from passmgr.errors import ModelError
from passmgr.ir.functions import inlined
from passmgr.ir.writing import to_proto
from passmgr.pipeline.irs.onnx_models import structure_fault
from tests.support import DATA, Case, assert_same, model, onnx_runtime

HEADER = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def test_attributes_of_the_caller_reach_the_body():
    case = Case(DATA / "cases/function_attr_refs")
    source = ir.load(case.model)
    flat = inlined(source)
    assert source.functions and not flat.functions
    case.check(lambda inputs: onnx_runtime(to_proto(flat), inputs))


def test_nested_calls_bodies_and_results_passed_through():
    proto = model(
        f"""g (float[2] x, bool c) => (float[2] p, float[2] q, float[2] r, float[2] s) {{
            p, q, r = local.Outer(x, c)  s = local.Inner<slope = 0.25>(p) }}
        {HEADER} Outer (a, c) => (b, a, b) {{ b = If(c) <
            then_branch = t () => (float[2] u) {{ u = local.Inner(a) }},
            else_branch = e () => (float[2] v) {{ v = Abs(a) }}> }}
        {HEADER} Inner <slope: float = 0.5> (a) => (b) {{
            m = Neg(a)  b = LeakyRelu<alpha: float = @slope>(m) }}""",
        local=1,
    )
    flat = inlined(ir.from_proto(proto))
    assert structure_fault(flat) is None and set(flat.opset_imports) == {""}
    assert all(value.dtype == ir.DataType.FLOAT for node in flat.graph for value in node.outputs)
    onnx.checker.check_model(to_proto(flat), full_check=True)
    x, b = np.array([2, -4], np.float32), np.array([-1, 4], np.float32)
    expected = {"p": b, "q": x, "r": b, "s": np.array([1, -1], np.float32)}
    assert_same(onnx_runtime(to_proto(flat), {"x": x, "c": np.array(True)}), expected)


def test_recursion_is_refused():
    text = (
        f"g (float x) => (float y) {{ y = local.F(x) }} {HEADER} F (a) => (b) {{ b = local.F(a) }}"
    )
    with pytest.raises(ModelError, match="recursive"):
        inlined(ir.from_proto(model(text, local=1)))
