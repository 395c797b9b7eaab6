import networkx as nx
import numpy as np
import onnx
import pytest
from hypothesis import find, given, settings

from passmgr import PassmgrError
from passmgr.graphs import Dag
from passmgr.testing import Sample, dags, models
from tests.passes.harness import ops
from tests.support import onnx_runtime

QUICK = settings(max_examples=25)


@QUICK
@given(dags(2, 9))
def test_dags_are_acyclic_and_print_as_calls(dag):
    assert 2 <= dag.num_nodes <= 9
    assert nx.is_directed_acyclic_graph(dag.to_networkx())
    np.testing.assert_array_equal(eval(repr(dag), {"Dag": Dag}).edges(), dag.edges())


def test_dags_shrink():
    found = find(dags(), lambda dag: nx.dag_longest_path_length(dag.to_networkx()) >= 2)
    assert repr(found) == "Dag(3, [0, 1], [1, 2])"


@QUICK
@given(models(opsets=[18, 9, 21], min_steps=3))
def test_models_are_valid_run_and_print_as_themselves(sample):
    onnx.checker.check_model(sample.model, full_check=True)
    again = eval(repr(sample), {"Sample": Sample})
    for inputs in sample.inputs:
        np.testing.assert_equal(*(onnx_runtime(s.model, inputs) for s in (again, sample)))


def test_models_shrink_to_what_matters():
    samples = models(ops=["Neg", "Add", "Transpose", "Softmax"], control_flow=False)
    assert ops(find(samples, lambda sample: "Softmax" in ops(sample.model)).model) == "Softmax"


def test_the_kinds_of_model_asked_for_turn_up():
    seen = set()

    @settings(max_examples=60)
    @given(models(ops=["Add", "Cast"], min_steps=6))
    def note(sample):
        seen.update(ops(sample.model).split())
        for array in (array for inputs in sample.inputs for array in inputs.values()):
            seen.update([array.dtype.kind, array.size, bool(np.isnan(array).any()) and "NaN"])

    note()
    assert seen >= {"If", "Loop", "Scan", "Add", "Cast", "f", "i", "b", 0, "NaN"}


@QUICK
@given(models(ops=["Mul"], dtypes=["int32"], control_flow=False, symbolic=False))
def test_models_keep_to_what_was_chosen(sample):
    assert set(ops(sample.model).split()) <= {"Mul", "Constant"}
    assert {info.type.tensor_type.elem_type for info in sample.model.graph.output} == {6}
    assert "N" not in repr(sample).replace("Constant", "")


@QUICK
@given(
    models(
        pattern="(float[N,3] x, bool c) => (float[] y) <float k = {2}> { a = Celu(x) y = If(c) <"
        "then_branch = t () => (float[?,?] p) { p = Mul(a, k) },"
        "else_branch = e () => (float[?,?] q) { q = Cosh(x) }> }"
    )
)
def test_a_pattern_is_in_every_model(sample):
    assert {"Celu", "If", "Cosh"} <= set(ops(sample.model).split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ops": ["Rleu"]}, "Did you mean 'Relu'"),
        ({"ops": ["ImageDecoder"]}, "give that as `pattern`"),
        ({"ops": []}, "an operator or a pattern"),
        ({"dtypes": ["str"]}, "cannot make 'str'"),
        ({"opsets": [3]}, "opsets from 9"),
        ({"min_steps": 20}, "min_steps <= max_steps"),
        ({"pattern": "(float x) => (float y) { y = Neg(x"}, "no ONNX model"),
        ({"pattern": "(float x) => (float y) { y = Neg(z) }"}, "reads 'z'"),
        ({"pattern": "(float x) => (float y) { y = Not(x) }"}, "does not run"),
    ],
)
def test_a_wish_that_cannot_be_met(arguments, message):
    with pytest.raises(PassmgrError, match=message):
        models(**arguments)
