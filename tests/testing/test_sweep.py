"""What the generator covers, counted against ONNX's schemas, and that the checks use it."""

import re
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings

import passmgr
from examples.plugin.example_engine import NumpyEngine
from passmgr import Verdict
from passmgr.engines.cpu import Cpu
from passmgr.errors import OptionError
from passmgr.ir.protos import nodes_of, schema_of
from passmgr.ir.structure import all_nodes
from passmgr.rules.rule import installed_rules
from passmgr.testing import (
    CheckFailed,
    Sample,
    check_engine,
    check_pass,
    check_rule,
    models,
    parse_model,
)
from passmgr.testing._engine_cases import NAMES
from passmgr.testing._generating import every_opset
from passmgr.testing._strategies import drawn, sweep_of
from passmgr.testing._worker import in_child
from tests.testing.test_wrong_passes import as_pass

pytestmark = pytest.mark.slow

CANNOT_RUN = {"ImageDecoder", "SwiGLU"}
NEVER_SET = {
    "CastLike.round_mode",  # ONNX Runtime ignores it
    "Constant.sparse_value",  # ONNX's checker lets nothing read it
    "GRU.layout",  # ONNX Runtime refuses these three
    "LSTM.layout",
    "RNN.layout",
    "Optional.type",
    "SequenceMap.additional_inputs",
}


def nodes_in(samples, op):
    return [n for sample in samples for n in nodes_of(sample.model.graph) if n.op_type == op]


def shown(failure):
    text = re.search(r"(?:Before|The model):\n(.*?\n})(\n|$)", str(failure.value), re.DOTALL)[1]
    return parse_model(text).graph.node


def test_every_operator_has_every_attribute_and_optional_operand():
    sweep, absent, unset = sweep_of(models()), set(), set()
    for op in sweep.ops:
        samples = sweep.cases(op, "plain") + sweep.cases(op, "attributes")
        if not (nodes := nodes_in(samples, op)):
            absent.add(op)
            continue
        schemas = [s for opset in every_opset() if (s := schema_of("", op, opset))]
        given = {attribute.name for node in nodes for attribute in node.attribute}
        unset |= {f"{op}.{name}" for schema in schemas for name in schema.attributes.keys() - given}
        for formals, side in ((schemas[-1].inputs, "input"), (schemas[-1].outputs, "output")):
            used = {k for node in nodes for k, name in enumerate(getattr(node, side)) if name}
            unset |= {f"{op}.{each.name}" for k, each in enumerate(formals) if k not in used}
    assert (absent, unset) == (CANNOT_RUN, NEVER_SET)
    assert len(sweep.ops) - len(absent) >= 200


def test_every_type_and_definition_of_an_operator_is_swept():
    sweep = sweep_of(models())
    samples = sweep.cases("Transpose", "forms") + sweep.cases("Transpose", "plain")
    types = {sample.model.graph.input[0].type.tensor_type.elem_type for sample in samples}
    assert {ir.DataType(code).numpy().name for code in types} == {
        *("bool", "float16", "float32", "float64"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    }
    between = {node.attribute[0].i for node in nodes_in(samples, "Cast")}
    assert {onnx.TensorProto.BFLOAT16, onnx.TensorProto.STRING} <= between
    versions = {sample.model.opset_import[0].version for sample in sweep.cases("Pad", "forms")}
    assert {schema_of("", "Pad", v).since_version for v in versions} >= {2, 13, 18, 19}


@dataclass(frozen=True)
class Drops(passmgr.Pass):
    name = "drops"
    op: str
    attribute: str

    def run(self, model, ctx=None):
        nodes = [node for node in all_nodes(model.graph) if node.op_type == self.op]
        return any([node.attributes.pop(self.attribute, None) for node in nodes])  # noqa: C419


def careless(op, attribute):
    class Careless(Cpu):
        name = "careless"

        def support(self, model):
            verdicts = super().support(model)
            return {n: verdicts[n] if n.op_type == op else LACKS for n in model.graph}

        def compile(self, part, out):
            Drops(op, attribute).run(part)
            super().compile(part, out)

    return Careless


LACKS = Verdict.no("it has no such kernel", "operator")
SUBTLE = [
    ("Resize", "exclude_outside"),
    ("ArgMax", "select_last_index"),
    ("GRU", "linear_before_reset"),
    ("AveragePool", "count_include_pad"),
    ("Gelu", "approximate"),
    ("Clip", "min"),
]


@pytest.mark.parametrize(("op", "attribute"), SUBTLE)
def test_a_pass_that_drops_an_attribute_is_caught_by_default(op, attribute):
    with pytest.raises(CheckFailed, match=f"output '.*\n(.*\n)*  - .*{attribute}") as failure:
        check_pass(Drops(op, attribute), models())
    assert [node.op_type for node in shown(failure)] == [op]


@pytest.mark.parametrize(("op", "attribute"), SUBTLE)
def test_an_engine_that_drops_an_attribute_is_caught(op, attribute):
    with pytest.raises(CheckFailed, match=f"{op}: output .*(\n.*)*Expected:(\n.*)*Returned:") as f:
        check_engine(careless(op, attribute), ops=[op], skip=NAMES)
    [node] = shown(f)
    assert attribute in {each.name for each in node.attribute}


@pytest.mark.parametrize(("op", "attribute"), [("ArgMax", "axis"), ("Transpose", "perm")])
def test_a_written_case_is_cut_down_too(op, attribute):
    with pytest.raises(CheckFailed) as failure:
        check_engine(careless(op, attribute), ops=[])
    assert [node.op_type for node in shown(failure)] == [op]


def test_an_operator_can_be_skipped():
    report = check_engine(careless("Elu", "alpha"), ops=["Elu"], skip=["Elu"])
    assert "Elu" not in report.passed


def test_a_pattern_is_planted_with_other_attributes():
    def cancels(model):
        first, second = model.graph
        second.replace_input_with(0, first.inputs[0])
        second.op_type = "Identity"
        second.attributes.clear()
        return True

    pattern = "(float[3,3] x) => (float[3,3] y) { a = Transpose(x) y = Transpose(a) }"
    check_pass(as_pass(cancels), pattern)
    with pytest.raises(CheckFailed, match=r"output 'v.*(\n.*)*perm"):
        check_pass(as_pass(cancels), models(pattern=pattern, ops=[], max_steps=1))
    samples = drawn(models(pattern="(float[] x) => (float[] y) { y = Elu(x) }", ops=[]), 20)
    assert len({str(node.attribute) for node in nodes_in(samples, "Elu")}) > 1


def test_the_default_draws_make_rewrites_fire():
    samples = drawn(models(min_steps=8), 60)
    for name in ("merge-chains", "remove-noops", "cse", "fold-shapes", "fuse-matmul-add", "gelu"):
        manager = passmgr.PassManager.parse(name)
        assert any(manager.run(ir.from_proto(Sample(s.model, []).model)).changed for s in samples)


def test_an_engine_is_tried_on_a_strategy():
    class Forgets(NumpyEngine):
        def compile(self, part, out):
            for node in part.graph:
                if node.op_type == "Neg" and any(m.op_type == "Abs" for m in node.predecessors()):
                    node.op_type = "Abs"
            super().compile(part, out)

    samples = models(ops=["Abs", "Neg", "Sin"], dtypes=["float32"], min_steps=8, awkward=False)
    with pytest.raises(CheckFailed, match="drawn models: output") as failure:
        check_engine(Forgets, models=samples, examples=10, ops=[])
    assert [node.op_type for node in shown(failure)] == ["Abs", "Neg"]


def test_what_is_claimed_and_never_tried_is_listed():
    class Boasts(NumpyEngine):
        def support(self, model):
            taken = {n: v for n, v in super().support(model).items() if v and n.op_type == "Neg"}
            for node in model.graph:
                is_wide = node.op_type == "Neg" and node.inputs[0].dtype == ir.DataType.BFLOAT16
                boasts = is_wide or node.op_type == "Inverse"
                taken.setdefault(node, Verdict.yes() if boasts else LACKS)
            return taken

    report = check_engine(Boasts, examples=2)
    assert report.ops == {"Neg"}
    assert report.untried == {
        "Neg": ["bfloat16"],
        "com.microsoft::Inverse": ["double", "float", "float16"],
    }
    assert "never tried: com.microsoft::Inverse.\nNever tried on bfloat16: Neg." in str(report)


def test_a_misspelt_operator():
    with pytest.raises(OptionError, match="Did you mean 'Resize'"):
        check_engine("cpu", ops=["Resise"])


def test_a_custom_operator_is_drawn_and_run():
    def draw(random):
        return [random.standard_normal((2, 3), np.float32)], {"by": int(random.integers(1, 3))}

    class Engine(Cpu):
        name = "rolling"

        def compile(self, part, out):
            Drops("Roll", "by").run(part)
            super().compile(part, out)

    roll = passmgr.Operator(
        "acme::Roll", lambda x, *, by=1: np.roll(x, by), infer=lambda x: x, draw=draw
    )
    with roll:
        with pytest.raises(CheckFailed, match="output 'v"):
            check_pass(Drops("Roll", "by"), models(ops=["acme::Roll", "Neg"]))
        with pytest.raises(CheckFailed, match="acme::Roll: output 'v"):
            check_engine(Engine, ops=["acme::Roll"], skip=NAMES)
    with pytest.raises(OptionError, match="nor a declared one"):
        models(ops=["acme::Roll"])


@settings(max_examples=15)
@given(models(ops=["DFT", "Einsum"]))
def test_operators_that_can_abort_the_runtime_are_drawn(sample):
    assert len(sample.inputs) >= 2


ABORTS = "() => (float[2] y) { y = RandomUniform<shape=[2], low=2.0, high=1.0>() }"


def test_a_model_that_aborts_the_runtime_ends_only_the_child():
    def swaps(model):
        model.graph[0].attributes.add(ir.AttrFloat32("low", 2.0))
        return True

    with pytest.raises(CheckFailed, match="no longer runs: ONNX Runtime crashed"):
        check_pass(as_pass(swaps), Sample(ABORTS.replace("low=2.0", "low=0.0"), {}))
    assert in_child(len, "on") == 2


def test_an_einsum_of_an_empty_batch_is_left_out():
    text = """(float[N,2,3] x, float[N,3,2] z) => (float[N,2,2] y) {
        a = Identity(x) y = Einsum<equation="bij,bjk->bik">(a, z) }"""
    assert [node.op_type for node in check_pass("remove-noops", text).graph.node] == ["Einsum"]


def test_reading_a_constant_is_no_change():
    def reads(model):
        assert ir.convenience.get_const_tensor(model.graph[0].outputs[0]).numpy() == 2
        return False

    text = "(float x) => (float y) { c = Constant<value = float {2}>() y = Mul(x, c) }"
    assert len(check_pass(as_pass(reads), text).graph.node) == 2


def test_a_change_that_the_text_hides_is_shown():
    def notes(model):
        model.graph[0].outputs[0].doc_string = "seen"
        return False

    with pytest.raises(CheckFailed, match=r'returned False.*\nThe difference:(\n.*)*\+.*"seen"'):
        check_pass(as_pass(notes), "(float x) => (float y) { y = Neg(x) }")


def test_a_change_in_a_large_model_is_shown():
    def spoils(model):
        weight = model.graph.initializers["w"]
        weight.const_value = ir.tensor(weight.const_value.numpy() * 2, name="w")
        return False

    model = parse_model("(float[30000] x) => (float[30000] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(30000, "f"), "w"))
    with pytest.raises(CheckFailed, match=r"The difference:\n  -.* w .*\n  \+.* w "):
        check_pass(as_pass(spoils), model)


def test_a_rule_is_checked_in_a_type_that_the_runtime_must_widen():
    (rule,) = (rule for rule in installed_rules() if rule.name == "abs-by-max")
    assert check_rule(rule, "(int16[3] x) => (int16[3] y) { y = Abs(x) }")
