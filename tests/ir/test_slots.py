"""Each way past onnx-ir's properties, against the public way."""

import onnx_ir as ir
from hypothesis import given, settings, strategies as st

from passmgr.ir import slots
from passmgr.ir.structure import all_graphs
from passmgr.testing import models


@settings(max_examples=15)
@given(models(min_steps=4))
def test_getters(sample):
    graph = ir.from_proto(sample.model).graph
    graph.append(graph[0])
    graph.remove(graph[0])
    assert slots.nodes(graph) == list(graph)
    for node in graph.all_nodes():
        for holder in (node, *node.outputs):
            assert not slots.marks(holder) and not slots.notes(holder)
            holder.metadata_props["a"] = holder.meta["b"] = "c"
            assert slots.name(holder) == holder.name
            assert (slots.marks(holder), slots.notes(holder)) == ({"a": "c"}, {"b": "c"})
        public = (node.op_type, node.inputs, node.outputs, node.attributes.data)
        getters = (slots.op_type, slots.inputs, slots.outputs, slots.attributes)
        assert tuple(getter(node) for getter in getters) == public
        assert slots.parts(node) == (node.domain, *public, node.metadata_props)
        assert (slots.domain(node), slots.owner(node)) == (node.domain, node.graph)
        for held in node.attributes.values():
            assert slots.kind_and_value(held) == (slots.kind(held), held.value)
            assert slots.kind(held) is held.type
        for value in filter(None, node.inputs):
            assert slots.producer(value) is value.producer()
            assert slots.type_of(value) is value.type
            assert tuple(slots.uses(value)) == value.uses()


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 2))), st.booleans())
def test_edits(edits, thawed):
    def made():
        values = [ir.Value(name="a"), ir.Value(name="b"), None]
        return ir.node("Sum", [values[0], values[0], values[1]]), values

    def state(node, values):
        uses = [[(use.node is node, use.idx) for use in value.uses()] for value in values[:2]]
        return type(node.inputs), [value and value.name for value in node.inputs], uses

    (ours, our_values), (theirs, their_values) = made(), made()
    if thawed:
        slots.thaw(ours)
    for index, choice in edits:
        if index < 0:
            slots.clear_inputs(ours)
            theirs.resize_inputs(0)
            theirs.resize_inputs(3)
        else:
            slots.set_input(ours, index, our_values[choice])
            theirs.replace_input_with(index, their_values[choice])
    if thawed:
        slots.freeze(ours)
    assert state(ours, our_values) == state(theirs, their_values)


def test_a_new_node_has_every_field_of_one_that_onnx_ir_makes():
    def fields(make):
        read, results = ir.Value(), (ir.Value(), ir.Value())
        node = make((read, None, read), results, ir.AttrInt64("axis", 1))
        assert node.inputs == (read, None, read) and node.outputs == results
        assert [(v.producer(), v.index()) for v in results] == [(node, 0), (node, 1)]
        assert [(use.node, use.idx) for use in read.uses()] == [(node, 0), (node, 2)]
        assert vars(node.attributes) == {"_owner": node, "data": {"axis": ir.AttrInt64("axis", 1)}}
        plain = set(ir.Node.__slots__) - {"_inputs", "_outputs"}
        return {name: getattr(node, name) for name in plain}, vars(node)

    ours = fields(lambda i, o, a: slots.new_node(("ai.onnx", "Op", "b"), "n", i, o, {a.name: a}))
    assert ours == fields(
        lambda i, o, a: ir.Node("ai.onnx", "Op", i, [a], overload="b", outputs=o, name="n")
    )


def test_a_new_attribute_has_every_field_of_one_that_onnx_ir_makes():
    given = "perm", ir.AttributeType.INTS, (1, 0)
    ours, theirs = (
        ({name: getattr(made, name) for name in ir.Attr.__slots__}, getattr(made, "__dict__", {}))
        for made in (slots.new_attribute(*given), ir.Attr(*given))
    )
    assert ours == theirs


def test_a_body_is_found_under_any_operator_that_onnx_does_not_define():
    for domain, op_type in [("custom", "Add"), ("", "Unheard"), ("", "SequenceMap")]:
        body = ir.Graph([], [], nodes=[])
        graph = ir.Graph([], [], nodes=[ir.node(op_type, [], {"body": body}, domain=domain)])
        assert list(all_graphs(graph)) == [graph, body]


def test_a_frozen_copy_has_every_field_of_one_that_onnx_ir_makes():
    shape = ir.Shape([2, "n", None], ["DATA_BATCH", None, None], frozen=True)
    ours, theirs = (
        ([getattr(made, name) for name in ir.Shape.__slots__], vars(made))
        for made in (slots.frozen_copy(shape), shape.copy(frozen=True))
    )
    assert ours == theirs
