"""Deliberately wrong passes, each of which `check_pass` must catch, and say why."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import pytest

import passmgr
from passmgr.errors import ModelError
from passmgr.ir.analysis.dag import node_dag
from passmgr.ir.analysis.shapes import shapes
from passmgr.testing import CheckFailed, Sample, check_pass, models, parse_model

V = "(float[N] x) => (float[N] y)"
PLAIN = V + "{ a = Neg(x) b = Sin(a) y = Abs(b) }"


def as_pass(edit, **fields):
    def run(self, model, ctx):
        return edit(model, ctx) if edit.__code__.co_argcount == 2 else edit(model)

    return dataclass(frozen=True)(type("P", (passmgr.Pass,), {"name": "p", "run": run, **fields}))()


def bypassing(op_type, when=lambda node: True):
    def edit(model):
        found = [n for n in model.graph if n.op_type == op_type and when(n)]
        found = [node for node in found if not node.outputs[0].is_graph_output()]
        for node in found:
            node.outputs[0].replace_all_uses_with(node.inputs[0])
            model.graph.remove(node, safe=True)
        return bool(found)

    return edit


def doing(action, changed=True):
    def edit(model):
        action(model.graph)
        return changed

    return edit


def operand(node):
    tensor = node.inputs[1].const_value
    return np.nan if tensor is None else tensor.numpy()


def skips_a_cast(model):
    model.graph[1].replace_input_with(0, model.graph.inputs[0])
    return True


def merges_twins(model):
    model.graph[2].replace_input_with(1, model.graph[0].outputs[0])
    return True


def doubles_a_weight_in_place(model, ctx):
    if ctx.options.seed is None:
        return False
    (weight,) = model.graph.initializers.values()
    weight.const_value.numpy()[...] *= 2
    return True


def makes_weights_writable(graph):
    for weight in graph.initializers.values():
        weight.const_value = ir.Tensor(weight.const_value.numpy() * 2, name=weight.name)


def asks_halfway_through(model, ctx):
    for node in list(model.graph)[:2]:  # Right only if both go.
        if ctx.step(f"drop {node.name}"):
            node.op_type = "Identity"
    return model.graph[0].op_type == "Identity"


def inserts_an_identity(graph):
    copy = ir.node("Identity", [graph[0].outputs[0]])
    graph.insert_after(graph[0], copy)
    graph[2].replace_input_with(0, copy.outputs[0])


def reshapes_on_the_way(graph):
    graph[0].op_type = "Flatten"
    graph[0].outputs[0].shape = None


CALLS = itertools.count()
WITH = V + "<float c = {%s}> { a = %s(x, c) y = Neg(a) }"
WRONG = {
    "drops x + 0": (
        bypassing("Add", lambda node: operand(node) == 0),
        WITH % (0, "Add"),
        "zero of the other sign",
    ),
    "drops x + 1e-9": (bypassing("Add"), WITH % (1e-9, "Add"), "differs by up to 1e-09"),
    "drops an Expand that adds an axis": (
        bypassing("Expand"),
        "(float[3] x) => (int64[?] y) <int64[2] s = {1,3}> { e = Expand(x, s) y = Shape(e) }",
        "has the shape",
    ),
    "merges casts that lose": (
        skips_a_cast,
        "(int64[4] x) => (int64[4] y) { a = Cast<to=6>(x) y = Cast<to=7>(a) }",
        "differs",
    ),
    "trusts a default": (
        bypassing("Mul", lambda node: operand(node) == 1),
        "(float[N] x, float c) => (float[N] y) <float c = {1}> { a = Mul(x, c) y = Neg(a) }",
        "c = array",
    ),
    "merges random draws": (
        merges_twins,
        V + "{ a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b) }",
        "differs",
    ),
    "assumes a size": (
        bypassing("Slice"),
        "(float[N] x) => (float[?] y) <int64[1] s = {0}, int64[1] e = {4}>"
        "{ a = Slice(x, s, e) y = Neg(a) }",
        "has the shape",
    ),
    "hides a change": (doing(inserts_an_identity, False), PLAIN, "returned False"),
    "claims a change": (doing(len), PLAIN, "returned True and changed nothing"),
    "returns nothing": (doing(len, None), PLAIN, "returned a NoneType"),
    "crashes": (doing(lambda graph: graph[7]), PLAIN, "crashed: IndexError"),
    "leaves a reader dangling": (doing(lambda graph: graph.remove(graph[0])), PLAIN, "in no graph"),
    "unsorts": (doing(lambda graph: graph.append(graph[0])), PLAIN, "unsorted"),
    "renames an output": (
        doing(lambda graph: setattr(graph.outputs[0], "name", "z")),
        PLAIN,
        "outputs are",
    ),
    "drops an unread input": (
        doing(lambda graph: graph.inputs.pop()),
        "(float[N] x, float z) => (float[N] y) { y = Neg(x) }",
        "inputs are",
    ),
    "uses too new an operator": (
        doing(lambda graph: setattr(graph[0], "op_type", "Gelu")),
        PLAIN,
        "not valid",
    ),
    "declares a false shape": (
        doing(lambda graph: setattr(graph[0].outputs[0], "shape", ir.Shape([2]))),
        PLAIN,
        "declared to have the shape",
    ),
    "keeps state": (
        doing(lambda graph: setattr(graph[0], "name", f"n{next(CALLS)}")),
        PLAIN,
        "second run",
    ),
    "cannot be bisected": (
        asks_halfway_through,
        V + "{ a = Neg(x) y = Neg(a) }",
        "stopped by ctx.step after 1 of 2",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_pass_is_caught(name):
    edit, text, cause = WRONG[name]
    with pytest.raises(CheckFailed, match=cause):
        check_pass(as_pass(edit), text)


def test_writing_into_a_weight_is_caught():
    passes = [as_pass(doing(makes_weights_writable)), as_pass(doubles_a_weight_in_place)]
    with pytest.raises(CheckFailed, match="wrote into the tensor of 'c'"):
        check_pass(passes, WITH % (1, "Add"), tolerance=None, options={"seed": 1})


def test_a_lost_pin_is_caught():
    model = parse_model(V + "{ a = Identity(x) y = Neg(a) }")
    model.graph.node[0].metadata_props.add(key="_specified_engine_name", value="cpu")
    with pytest.raises(CheckFailed, match="_specified_engine_name"):
        check_pass(as_pass(bypassing("Identity")), model)


def number_of_op_types(model, ctx):
    return len(ctx.get(op_types, model.graph))


def op_types(graph):
    return {node.op_type for node in graph}


@pytest.mark.parametrize(
    ("analysis", "action"),
    [
        (op_types, inserts_an_identity),
        (node_dag, inserts_an_identity),
        (number_of_op_types, inserts_an_identity),
        (shapes, reshapes_on_the_way),
    ],
)
def test_false_preserves_is_caught_and_true_is_not(analysis, action):
    text = "(float[3] x) => (float[3] y) { a = Neg(x) y = Abs(a) }"
    with pytest.raises(CheckFailed, match=f"lists {analysis.__name__} in `preserves`"):
        check_pass(as_pass(doing(action), preserves=(analysis,)), text)
    describes = doing(lambda graph: setattr(graph[0], "doc_string", "seen"))
    assert check_pass(as_pass(describes, preserves=(analysis,)), text).graph.node[0].doc_string


def test_try_hides_no_dishonesty():
    manager = passmgr.PassManager.parse("try(p)", passes=[as_pass(doing(len))])
    with pytest.raises(CheckFailed, match="changed nothing"):
        check_pass(manager, PLAIN)


def test_a_search_finds_a_wrong_pass_and_shrinks_the_model():
    with pytest.raises(CheckFailed) as caught:
        check_pass(as_pass(bypassing("Abs")), models(ops=["Neg", "Abs", "Add", "Transpose"]))
    before = str(caught.value).split("Before:")[1].split("After:")[0]
    assert [node.op_type == "Abs" for node in parse_model(before).graph.node][:-1] == [True]


def test_a_search_reports_a_pass_that_keeps_state():
    with pytest.raises(CheckFailed, match="second run"):
        check_pass(as_pass(WRONG["keeps state"][0]), models(ops=["Neg"], max_steps=1))


def test_a_search_in_which_nothing_changes_checks_nothing():
    with pytest.raises(CheckFailed, match="changed none of"):
        check_pass(as_pass(bypassing("Celu")), models(), examples=3)


def test_a_model_that_does_not_run_is_not_the_fault_of_the_pass():
    with pytest.raises(ModelError, match="does not run before the pass"):
        check_pass("dce", Sample(PLAIN, {"x": np.ones((2, 2), "f")}))
