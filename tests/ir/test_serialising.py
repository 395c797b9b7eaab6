"""The quick way to the proto of a model, against onnx-ir's own."""

import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings

from passmgr.ir.serialising import serialise
from passmgr.testing import models, parse_model


def check(proto):
    model = ir.from_proto(proto)
    assert serialise(model).SerializeToString() == ir.to_proto(model).SerializeToString()


@settings(max_examples=30)
@given(models(min_steps=5))
def test_generated(sample):
    check(onnx.shape_inference.infer_shapes(sample.model))


@pytest.mark.parametrize("is_annotated", [False, True])
def test_repeats_keep_their_own_notes(is_annotated):
    text = """(float[n] x) => (float[n] y) <float w = {1}> {
        a = Abs(x) b = Abs(a) c = Abs(b) d = Abs(c) e = Abs(d) f = Clip(e, "", w) g = Abs(f)
        y, "" = Dropout(g) }"""
    proto = onnx.shape_inference.infer_shapes(parse_model(text, 18))
    graph = proto.graph
    graph.value_info[1].type.denotation = graph.node[0].doc_string = graph.doc_string = "said"
    graph.value_info[2].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.value_info[3].doc_string = "noted"
    del graph.value_info[-1]
    for holder in (graph, graph.node[3], graph.value_info[4]):
        holder.metadata_props.add(key="z", value="text")
        holder.metadata_props.add(key="a", value="text")
    if is_annotated:
        note = graph.quantization_annotation.add(tensor_name="b")
        note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="w")
    check(proto)
