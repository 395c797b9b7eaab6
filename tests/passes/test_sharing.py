"""Small constants that folding makes one, and those that it must keep apart."""

import numpy as np
import onnx_ir as ir

from passmgr import PassManager
from passmgr.ir.reading import read_model
from passmgr.sdk.rewriting import RewritePass
from tests.passes.harness import optimised, parse, watch


def names(graph):
    return [tensor.name for tensor in graph.initializer]


def test_only_the_same_type_shape_and_bits_become_one():
    text = """(float[1] x) => (float[1] p, float[1] q, float[1] r, float[1] s, int32[1] t) {
        a = Constant<value = float {0.0}>() b = Constant<value = float {-0.0}>()
        c = Constant<value = float[1] {0.0}>() d = Constant<value = float {0.0}>()
        e = Constant<value = int32 {0}>() n = Cast<to=6>(x)
        p = Div(x, a) q = Div(x, b) r = Div(x, c) s = Div(x, d) t = Add(n, e) }"""
    assert names(optimised(parse(text), "fold-constants").graph) == ["a", "b", "c", "e"]


def test_outputs_and_watched_values_keep_their_names():
    text = """(float x) => (float y, float b) <float one = {1}> {
        a = Neg(one) b = Neg(one) c = Neg(one) d = Neg(one) y = Sum(x, a, b, c, d) }"""
    graph = optimised(watch(parse(text), "c"), "fold-constants").graph
    assert graph.node[-1].input == ["x", "a", "b", "c", "a"]


def test_a_constant_of_one_body_is_read_neither_by_another_nor_outside():
    text = """(float x, bool c) => (float z) <float one = {1}> {
        y = If(c) <then_branch = t () => (float p) { a = Neg(one) p = Add(x, a) },
                   else_branch = e () => (float q) { b = Neg(one) q = Mul(x, b) }>
        d = Neg(one) z = Sub(y, d) }"""
    graph = optimised(parse(text), "fold-constants").graph
    assert [names(each.g) for each in graph.node[0].attribute] == [["a"], ["b"]]
    assert names(graph) == ["d"]


def test_folding_takes_a_numpy_scalar_and_keeps_what_an_annotation_names():
    class Zero(RewritePass):
        name = "zero"

        def rewrite(self, editor):
            for node in editor.walk("Sub"):
                editor.fold(node.outputs[0], np.float32(0))
                editor.drop(node)

    text = """(float x) => (float y) <float scale = {1}> {
        a = Sub(x, x) b = Sub(x, x) c = Sub(x, x) y = Sum(a, b, c) }"""
    source = parse(text)
    note = source.graph.quantization_annotation.add(tensor_name="c")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    PassManager([Zero()]).run(model := read_model(source))
    assert [value.name for value in model.graph[0].inputs] == ["a", "a", "c"]
    assert list(ir.to_proto(model).graph.quantization_annotation) == [note]
