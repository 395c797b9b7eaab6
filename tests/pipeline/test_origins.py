"""Origins and constraints, through passes that take no care of either."""

import warnings

import onnx_ir as ir
import onnx_ir.passes.common as stock
import pytest
from hypothesis import given, strategies as st

from passmgr.ir import keys
from passmgr.ir.provenance import inherit
from passmgr.pipeline import ConstraintWarning, PassManager
from tests.pipeline.support import Swap, chain, do, lineage, model_of, replace

WEIGHTS = "(float[4] x) => (float[4] y) <float u = {1}, float v = {2}, float w = {3}>"
TWINS = "a = Neg(x)\n b = Relu(a)\n c = Neg(x)\n d = Relu(c)\n y = Add(b, d)"
LAYOUT = keys.Key("tests.pipeline.layout", str, on="value", constraint=True)


class Rebuild(ir.passes.FunctionalPass):
    """Go through a proto, and lose all metadata on the way."""

    def call(self, model):
        rebuilt = ir.from_proto(ir.to_proto(model))
        rebuilt.graph.metadata_props.clear()
        stock.ClearMetadataAndDocStringPass()(rebuilt)
        return ir.passes.PassResult(rebuilt, True)


def fuse_neg_add(model, ctx):
    for node in model.graph:
        maker = node.inputs[0].producer()
        if node.op_type == "Add" and maker is not None and maker.op_type == "Neg":
            replace([maker, node], [ir.node("Sub", [node.inputs[1], maker.inputs[0]])])
    return True


def split_sub(model, ctx):
    for node in model.graph:
        if node.op_type == "Sub":
            negated = ir.node("Neg", [node.inputs[1]])
            replace([node], [negated, ir.node("Add", [node.inputs[0], negated.outputs[0]])])
    return True


def after(model, *passes):
    PassManager(passes).run(model)
    return lineage(model)


def test_origins_last_through_fusing_splitting_and_swapping():
    model = model_of("a = Neg(x)\n b = Add(a, w)\n y = Relu(b)", WEIGHTS)
    assert after(model, do(fuse_neg_add), do(split_sub), Swap("Neg", "Exp")) == [
        ("Exp", ["a", "b"]),
        ("Add", ["a", "b"]),
        ("Relu", ["y"]),
    ]
    assert not model.graph[2].metadata_props


@given(st.lists(st.sampled_from(["Relu", "Neg"]), min_size=1, max_size=12))
def test_swaps_side_by_side_are_told_apart(ops):
    model = chain(*ops)
    names = [[node.name] for node in model.graph]
    assert [found for _, found in after(model, Swap())] == names


def test_fusions_side_by_side_are_told_apart_by_their_weights():
    def fuse_or_swap(model, ctx):
        return fuse_neg_add(model, ctx) & Swap("Mul", "Div").run(model, ctx)

    body = "a = Neg(x)\n b = Add(a, u)\n c = Mul(b, v)\n y = Mul(c, w)"
    assert after(model_of(body, WEIGHTS), do(fuse_or_swap)) == [
        ("Sub", ["a", "b"]),
        ("Div", ["c"]),
        ("Div", ["y"]),
    ]


def test_alike_fusions_side_by_side_are_told_apart():
    model = model_of("a = Neg(x)\n b = Add(a, u)\n c = Neg(b)\n y = Add(c, v)", WEIGHTS)
    assert after(model, do(fuse_neg_add)) == [("Sub", ["a", "b"]), ("Sub", ["c", "y"])]


def test_origins_stay_small_when_a_whole_model_is_rewritten():
    def rewrite_all(model, ctx):
        for node in list(model.graph):
            first = ir.node("Abs", node.inputs)
            rest = [ir.node("Exp", first.outputs)] if node.op_type == "Neg" else []
            replace([node], [first, *rest])
        return True

    found = after(chain("Neg", *["Relu", "Relu", "Neg"] * 1000), do(rewrite_all))
    assert sum(len(names) for _, names in found) <= 2 * len(found)
    assert len({name for _, names in found for name in names}) == 3001


def test_duplicates_go_to_their_twins():
    assert after(model_of(TWINS), stock.CommonSubexpressionEliminationPass()) == [
        ("Neg", ["a", "c"]),
        ("Relu", ["b", "d"]),
        ("Add", ["y"]),
    ]


def test_no_ops_go_to_a_neighbour_and_dead_code_to_nobody():
    model = model_of("a = Identity(x)\n b = Neg(a)\n d = Exp(b)\n c = Identity(b)\n y = Relu(c)")
    assert after(model, stock.IdentityEliminationPass(), stock.RemoveUnusedNodesPass()) == [
        ("Neg", ["a", "b", "c"]),
        ("Relu", ["y"]),
    ]


def test_an_inserted_node_stands_for_its_reader():
    def insert(model, ctx):
        reader = model.graph[1]
        copy = ir.node("Identity", reader.inputs, name=reader.name)
        reader.prepend(copy)
        reader.replace_input_with(0, copy.outputs[0])
        return True

    model = chain("Neg", "Relu")
    assert after(model, do(insert)) == [("Neg", ["n1"]), ("Identity", ["y"]), ("Relu", ["y"])]
    assert [node.name for node in model.graph] == ["n1", "y_1", "y"]


def test_origins_survive_renaming_wiping_and_rebuilding():
    def rename(model, ctx):
        for node in model.graph:
            node.name = ""
        return True

    model = chain("Relu", "Neg")
    passes = [Swap(), do(rename), stock.ClearMetadataAndDocStringPass(), Rebuild()]
    assert after(model, *passes) == [("Abs", ["n1"]), ("Neg", ["y"])]
    assert len({node.name for node in model.graph} - {""}) == 2


def test_what_a_pass_records_itself_is_kept():
    def absorb(model, ctx):
        first, middle, last = model.graph
        inherit(last, [middle, last])
        last.replace_input_with(0, first.outputs[0])
        model.graph.remove(middle, safe=True)
        return True

    found = after(chain("Neg", "Relu", "Relu"), do(absorb))
    assert found == [("Neg", ["n1"]), ("Relu", ["n2", "y"])]


def test_origins_in_bodies_and_of_inlined_calls():
    model = model_of(
        """y = If(c) <then_branch = t () => (float[4] p) { p = Relu(x) },
                      else_branch = e () => (float[4] q) { q = Relu(x) }>""",
        "(float[4] x, bool c) => (float[4] y)",
    )
    assert after(model, Swap()) == [("If", ["y"]), ("Abs", ["p"]), ("Abs", ["q"])]
    assert len({node.name for node in model.graph.all_nodes()}) == 3

    model = ir.from_onnx_text(
        """<ir_version: 10, opset_import: ["": 21, "my": 1]>
        g (float[4] x) => (float[4] y) { [call] y = my.F(x) }
        <domain: "my", opset_import: ["": 21]> F (a) => (c) { b = Neg(a)\n c = Relu(b) }"""
    )
    assert after(model, stock.InlinePass()) == [("Neg", ["call"]), ("Relu", ["call"])]


def fold(model, ctx):
    model.graph[1].replace_input_with(1, model.graph.initializers["w"])
    model.graph.remove(model.graph[0], safe=True)
    return True


def pinned(model, key=keys.ENGINE, **values):
    for name, value in values.items():
        key.set(model.graph.node(name), value)
    return model


CSE = stock.CommonSubexpressionEliminationPass()
FOLDABLE = "a = Abs(w)\n y = Add(x, a)"
DEAD = "d = Exp(x)\n y = Relu(x)"


@pytest.mark.parametrize(
    ("model", "pass_", "words"),
    [
        (pinned(chain("Relu"), y="cpu"), Swap(), "lost _specified_engine_name=cpu by replacing"),
        (pinned(chain("Relu"), y="cpu"), Rebuild(), "lost _specified_engine_name=cpu on node 'y'"),
        (pinned(model_of(TWINS), a="cpu", c="npu"), CSE, "merged node 'c', which had .*=npu"),
        (pinned(model_of(FOLDABLE, WEIGHTS), keys.DO_NOT_FOLD, a=True), do(fold), "by removing"),
        (pinned(model_of(TWINS), c="cpu"), CSE, "lost .*=cpu by replacing node 'c' with 'a'"),
        (pinned(model_of(TWINS), a="cpu"), CSE, "merged node 'c', which had no _specified"),
        (
            pinned(model_of(DEAD), keys.CANNOT_BE_DELETED, d=True),
            stock.RemoveUnusedNodesPass(),
            "removed node 'd', which had _cannot_be_deleted=true",
        ),
    ],
)
def test_a_lost_or_merged_constraint_is_reported(model, pass_, words):
    manager = PassManager([pass_])
    with pytest.warns(ConstraintWarning, match=f"The pass '{manager}'.*{words}"):
        assert manager.run(model).remarks[-1].origins in (("y",), ("a",), ("c",), ("d",))


def test_constraints_of_graphs_and_values_are_watched():
    model = chain("Neg", "Neg")
    keys.NO_PARTITION.set(model.graph, True)
    with pytest.warns(ConstraintWarning, match="lost _no_need_partition=true on graph 'main'"):
        PassManager([Rebuild()]).run(model)
    model = chain("Relu")
    LAYOUT.set(model.graph.outputs[0], "NZ")
    with pytest.warns(ConstraintWarning, match="layout=NZ on value 'y'"):
        PassManager([Swap()]).run(model)


@pytest.mark.parametrize(
    ("model", "pass_"),
    [
        (pinned(model_of(TWINS), a="cpu", c="cpu"), CSE),
        (pinned(model_of(DEAD), d="cpu"), stock.RemoveUnusedNodesPass()),
        (pinned(model_of(DEAD), keys.CANNOT_BE_DELETED, d=False), stock.RemoveUnusedNodesPass()),
        (pinned(chain("Neg", "Identity", "Relu"), n1="cpu"), stock.IdentityEliminationPass()),
        (pinned(chain("Neg", "Relu"), n1="cpu"), Swap()),
        (pinned(model_of(FOLDABLE, WEIGHTS), keys.STREAM_LABEL, a="s"), do(fold)),
    ],
)
def test_a_constraint_that_still_holds_is_not_reported(model, pass_):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert PassManager([pass_]).run(model).changed
