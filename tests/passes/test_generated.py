"""Every standard pass, and random pipelines of them, on generated models."""

import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings, strategies as st

from passmgr.ir.analysis.dims import Symbol
from passmgr.ir.analysis.shapes import Shapes
from passmgr.testing import Sample, check_pass, models
from passmgr.testing._generating import operators_at
from passmgr.testing._samples import expected_runs
from tests.passes.harness import EVERYTHING, EXACT

EXACT_PASSES = list(dict.fromkeys(EXACT.split(",")))
SHAPE_OPS = """Shape Size Gather Concat Reshape Flatten Squeeze Unsqueeze Transpose Slice Expand
    Tile Pad Add Sub Mul Div Equal Where Cast Range ConstantOfShape ReduceProd MatMul""".split()  # noqa: SIM905
SMOOTH = {"ops": ["Add", "Neg", "Tanh", "Transpose", "Identity"], "awkward": False}
SMOOTH |= {"dtypes": ["float32"], "control_flow": False, "max_steps": 5}
NORM = """(float[N,3] x) => (float[N,3] y) <float eps = {0.1}, float[3] s = {1,2,3}> {
    m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Mul(d, d) v = ReduceMean<axes=[-1]>(p)
    e = Add(v, eps) r = Sqrt(e) n = Div(d, r) y = Mul(n, s) }"""
GELU = """(float[] x) => (float[] y) <float r = {1.4142135}, float one = {1}, float half = {0.5}> {
    d = Div(x, r) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half) }"""
PRODUCT = (
    "(float[N,3] x, float[3,3] w, float[3] b) => (float[] y) { m = MatMul(x, w) y = Add(m, b) }"
)
FUSIONS = {
    "fuse-conv-bn": lambda: models(**SMOOTH | {"ops": ["BatchNormalization", "Conv", "Add"]}),
    "fuse-matmul-add": lambda: models(pattern=PRODUCT, **SMOOTH),
    "layer-norm": lambda: models(pattern=NORM, opsets=[13, 17], **SMOOTH),
    "layer-norm{mode=decompose}": lambda: models(**SMOOTH | {"ops": ["LayerNormalization"]}),
    "gelu": lambda: models(pattern=GELU, opsets=[13, 20], **SMOOTH),
    "gelu{mode=decompose}": lambda: models(opsets=[20], **SMOOTH | {"ops": ["Gelu", "Add"]}),
}


def test_every_standard_pass_is_covered():
    assert {*EXACT_PASSES, *FUSIONS} >= set(EVERYTHING.split(","))


@pytest.mark.parametrize("name", EXACT_PASSES)
def test_exact_pass(name):
    check_pass(name, models(ops=SHAPE_OPS, min_steps=8), examples=20)


@pytest.mark.parametrize("name", FUSIONS)
def test_fusion(name):
    check_pass(name, FUSIONS[name](), tolerance=1e-4, examples=12)


def test_opset_conversion():
    # ONNX Runtime's newer pooling kernels add in another order.
    ops = [op for op in operators_at(11) if op not in ("AveragePool", "LpPool")]
    ops = [op for op in ops if op != "StringNormalizer"][::3]
    types = ["float32", "int64", "bool", "uint8"]
    samples = models(ops=ops, dtypes=types, opsets=[11, 13, 17], min_steps=6)
    check_pass("convert-opset{version=21}", samples, examples=20)


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(EXACT_PASSES), min_size=2, max_size=8),
    st.sampled_from(["{}", "repeat({})"]),
    models(opsets=[18, 11, 13, 21], min_steps=6),
)
def test_random_pipeline(names, form, sample):
    check_pass(form.format(",".join(names)), sample)


def check_facts(sample):
    model = onnx.ModelProto.FromString(sample.model.SerializeToString())
    del model.graph.output[:]
    for name in [name for node in model.graph.node for name in node.output]:
        model.graph.output.add(name=name)
    graph = ir.from_proto(model).graph
    facts = Shapes(graph)
    for inputs, outputs in expected_runs(Sample(model, sample.inputs)):
        symbols, arrays = {}, inputs | outputs
        for value in (v for v in (*graph.inputs, *graph.outputs) if v.name in arrays):
            array, (_, shape, content) = arrays[value.name], facts[value]
            claims = [] if shape is None else [*zip(shape, array.shape, strict=True)]
            claims += [] if content is None else zip(content.flat, array.flat, strict=True)
            for claim, truth in claims:
                known = symbols.setdefault(claim, truth) if isinstance(claim, Symbol) else claim
                assert known == truth or truth != truth, (value.name, facts[value], array)


@settings(max_examples=40)
@given(
    models(ops=SHAPE_OPS, dtypes=["float32", "int64", "bool", "int32"], min_steps=12, max_steps=20)
)
def test_facts_hold(sample):
    check_facts(sample)
