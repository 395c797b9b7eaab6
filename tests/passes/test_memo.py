"""Facts that are remembered or kept up to date, against those worked out afresh for each node."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings, strategies as st

from passmgr import Pass, PassManager
from passmgr.ir.analysis.attributes import tensor_key
from passmgr.ir.analysis.shapes import Memo, Shapes, shapes
from passmgr.ir.custom.operator import LOCAL, Operator
from passmgr.ir.reading import read_model
from passmgr.testing import models
from tests.passes.harness import EVERYTHING, parse
from tests.passes.test_claims import described
from tests.passes.test_generated import FUSIONS, SHAPE_OPS
from tests.support import CASES

pytestmark = pytest.mark.filterwarnings("ignore::passmgr.PassmgrWarning")


class Forgetful(dict):
    def get(self, key):
        return None


def unaided(model):
    memo = Memo()
    memo.results, memo.constants = Forgetful(), Forgetful()
    return Shapes.of(model, memo)


class Compare(Pass):
    name = "compare"

    def run(self, model, ctx):
        afresh = described(unaided(model), model)
        assert described(ctx.get(shapes), model) == afresh, "kept"
        assert described(shapes(model, ctx), model) == afresh, "from the memo"
        return False


def check(source, text=f"{EVERYTHING},try(convert-opset{{version=21}}),channels-last", every=1):
    """Comparing derives every fact, so with a larger `every` the passes meet only some."""
    steps = []
    for number, step in enumerate(PassManager.parse(text).steps):
        steps += [Compare(), step] if number % every == 0 else [step]
    PassManager([*steps, Compare()]).run(read_model(source))


@settings(max_examples=30)
@given(
    models(opsets=[18, 11, 13], min_steps=6) | models(ops=SHAPE_OPS, min_steps=10),
    st.integers(1, 6),
)
def test_generated(sample, every):
    check(sample.model, every=every)


@pytest.mark.parametrize("name", FUSIONS)
def test_fusions(name):
    @settings(max_examples=5)
    @given(FUSIONS[name]())
    def check_one(sample):
        check(sample.model, name)

    check_one()


def test_what_a_rewrite_reveals_reaches_the_last_node():
    text = """(float[4] x) => (int64[] y) {
        a = NonZero(x) b = NonZero(x) sum = Add(a, b) less = Neg(sum) y = Sub(less, a) }"""
    check(parse(text), "cse")


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_cases(folder):
    check(folder / "model.onnx")


def facts_of(text):
    model = ir.from_proto(parse(text))
    facts = Shapes.of(model)
    return [facts[value] for value in model.graph.outputs]


def test_nodes_of_one_signature_do_not_share_a_size_that_follows_from_their_data():
    first, second = facts_of(
        "(float[4] a, float[4] b) => (int64[] y, int64[] z) { y = NonZero(a) z = NonZero(b) }"
    )
    assert first.shape[0] == second.shape[0] == 1
    assert first.shape[1] != second.shape[1]


def test_lists_of_one_signature_do_not_share_their_elements():
    first, second = facts_of(
        "(float[2] a, float[2] b) => (int64[] y, int64[] z) { y = Cast<to=7>(a) z = Cast<to=7>(b) }"
    )
    assert len({*first.content, *second.content}) == 4


def test_an_input_that_is_left_out_differs_from_one_that_is_unknown():
    absent, unknown = facts_of(
        """(float[2,3] a) => (float[] y, float[] z) {
        axes = custom.Axes(a) y = ReduceSum(a, "") z = ReduceSum(a, axes) }"""
    )
    assert absent.shape == (1, 1)
    assert not any(isinstance(dim, int) for dim in unknown.shape)


def test_an_attribute_that_is_edited_in_place_is_seen():
    model = ir.from_proto(parse("(float[2,3] a) => (float[] y) { y = Flatten<axis=0>(a) }"))
    memo, (result,) = Memo(), model.graph.outputs
    assert Shapes.of(model, memo)[result].shape == (1, 6)
    model.graph[0].attributes.add(ir.AttrInt64("axis", 2))
    assert Shapes.of(model, memo)[result].shape == (6, 1)


def test_custom_nodes_of_one_name_follow_their_own_operators():
    text = "(float[2,3] a) => (float[] y, float[] z) { y = custom.Op(a) z = custom.Op(a) }"
    model, memo = ir.from_proto(parse(text)), Memo()

    def found():
        return [Shapes.of(model, memo)[value].shape for value in model.graph.outputs]

    assert found() == [None, None]
    with Operator("custom::Op", infer=lambda x: x):
        assert found() == [(2, 3), (2, 3)]
        model.graph[1].meta[LOCAL] = Operator("custom::Op", "(x) => (y) { y = Transpose(x) }")
        assert found() == [(2, 3), (3, 2)]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "int32", "int8", "uint8", "bool"])
@pytest.mark.parametrize("numbers", [[], [1], [0, -0.0, 100], [np.nan, -np.inf, 1e-45]])
def test_a_constant_has_one_key_and_one_fact_however_it_is_stored(dtype, numbers):
    with np.errstate(all="ignore"):
        array = np.array(numbers, np.float64).astype(dtype)
    raw = onnx.numpy_helper.from_array(array)
    listed = onnx.helper.make_tensor("", raw.data_type, array.shape, array.tolist())
    tensors = [ir.Tensor(array), *map(ir.serde.deserialize_tensor, (raw, listed))]
    assert len(set(map(tensor_key, tensors))) == 1
    for tensor in tensors:
        value = ir.Value(name="c", const_value=tensor)
        content = Shapes(ir.Graph([], [], nodes=[], initializers=[value]))[value].content
        assert (content.dtype, content.tobytes()) == (array.dtype, array.tobytes())


def test_values_of_one_fact_keep_their_own_denotations():
    text = """(float[2,3] x) => (float[] y) <float[n,3] a, float[n,3] b, float[m] c> {
        a = Abs(x) b = Abs(a) c = Abs(b) y = Abs(c) }"""
    model = ir.from_proto(parse(text))
    a, b, c, _ = (node.outputs[0] for node in model.graph)
    b.shape.set_denotation(0, "DATA_BATCH")
    PassManager.parse("infer-shapes").run(model)
    assert a.shape == b.shape == c.shape == [2, 3]
    assert [value.shape.get_denotation(0) for value in (a, b, c)] == [None, "DATA_BATCH", None]
