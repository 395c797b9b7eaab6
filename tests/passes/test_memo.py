"""Facts that are taken from a memo of signatures, against those worked out for each node."""

import onnx_ir as ir
import pytest
from hypothesis import given, settings

from passmgr.ir.analysis.shapes import Memo, Shapes
from passmgr.ir.reading import read_model
from passmgr.pipeline import Instrument, PassManager
from passmgr.testing import models
from tests.passes.harness import EVERYTHING, parse
from tests.passes.test_claims import described
from tests.passes.test_generated import SHAPE_OPS
from tests.support import CASES

pytestmark = pytest.mark.filterwarnings("ignore::passmgr.PassmgrWarning")


class Forgetful(dict):
    def get(self, key):
        return None


def unaided(model):
    memo = Memo()
    memo.results, memo.constants = Forgetful(), Forgetful()
    memo.constants.setdefault = lambda key, fact: fact
    return Shapes.of(model, memo)


class Comparing(Instrument):
    def before_pipeline(self, pipeline):
        self.memo = Memo()
        self.compare(pipeline.model)

    def after_pass(self, run):
        if run.changed:
            self.compare(run.model)

    def compare(self, model):
        assert described(Shapes.of(model, self.memo), model) == described(unaided(model), model)


def check(source):
    pipeline = PassManager.parse(f"{EVERYTHING},try(convert-opset{{version=21}}),channels-last")
    pipeline.run(read_model(source), instruments=[Comparing()])


@settings(max_examples=30)
@given(models(opsets=[18, 11, 13], min_steps=6) | models(ops=SHAPE_OPS, min_steps=10))
def test_generated(sample):
    check(sample.model)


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
