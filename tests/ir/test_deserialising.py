"""The quick way to the IR of a flat model, against onnx-ir's own."""

import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings

from passmgr.ir.deserialising import deserialise_flat
from passmgr.ir.protos import graphs_of
from passmgr.testing import models, parse_model
from tests.support import CASES


def wiring(model):
    numbers = {}
    values = [*model.graph.inputs, *model.graph.initializers.values(), *model.graph.outputs]
    values += [value for node in model.graph for value in (*node.inputs, *node.outputs)]
    return [
        value
        and (
            numbers.setdefault(value, len(numbers)),
            (value.type, value.shape, value.is_graph_output(), value.index()),
            [(use.node.name, use.idx) for use in value.uses()],
        )
        for value in values
    ]


def check(proto):
    content = proto.SerializeToString()
    ours, theirs = (
        read(onnx.ModelProto.FromString(content)) for read in (deserialise_flat, ir.from_proto)
    )
    assert ir.to_proto(ours).SerializeToString() == ir.to_proto(theirs).SerializeToString()
    assert wiring(ours) == wiring(theirs)
    return ours


@settings(max_examples=30)
@given(models(control_flow=False, min_steps=5))
def test_generated(sample):
    check(onnx.shape_inference.infer_shapes(sample.model))


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_cases(folder):
    proto = onnx.load(folder / "model.onnx")
    if len(list(graphs_of(proto.graph))) == 1:
        check(proto)


def test_repeats_keep_their_own_notes_and_share_nothing_that_can_change():
    text = """(float[2] x) => (float[2] y, float[2] x, float[2] y) {
        a = Elu<alpha=0.0>(x) b = Elu<alpha=-0.0>(a) c = Elu<alpha=0.0>(b) d = Elu<alpha=0.0>(c)
        y, "" = Dropout(d, "", "") }"""
    proto = onnx.shape_inference.infer_shapes(parse_model(text, 18))
    proto.graph.node[2].attribute[0].doc_string = proto.graph.node[1].doc_string = "said"
    proto.graph.value_info[1].doc_string = "noted"
    for holder in (proto.graph.node[3], proto.graph.value_info[2]):
        holder.metadata_props.add(key="key", value="text")
    first, _, _, last, _ = check(proto).graph
    assert first.attributes["alpha"] is not last.attributes["alpha"]
    assert first.outputs[0].type is not last.outputs[0].type
    assert first.outputs[0].shape.frozen
    first.outputs[0].shape.set_denotation(0, "DATA_BATCH")
    assert last.outputs[0].shape.get_denotation(0) is None
