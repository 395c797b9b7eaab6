"""The Rust reader and writer, against the onnx package."""

import random
import warnings

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, given, settings

from passmgr.errors import ModelError
from passmgr.ir.io import source
from passmgr.ir.protos import graphs_of
from passmgr.ir.reading import open_model, read_model, to_ir
from passmgr.ir.table import NeedsIr, NodeTable
from passmgr.ir.writing import write_model
from passmgr.testing import models
from tests.support import CASES, DATA, model, saved

UNKNOWN = b"\xc2\x3e\x03new" + b"\xc8\x3e\x07"
"""Two fields of numbers that ONNX has not given out."""
BRANCHES = """g (float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}> {
    a = Add(x, w)  b = Softmax<axis=0>(a)
    y = If(c) <then_branch = t () => (float[2] p) { q = Neg(b)  p = Softmax(q) },
               else_branch = e () => (float[2] r) { r = Abs(a) }> }"""
FLAT = (
    "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { a = Add(x, w) y = Softmax<axis=0>(a)}"
)


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(models())
def test_a_shuffled_model_is_sorted_as_the_checker_wants(sample):
    proto = onnx.ModelProto.FromString(content := sample.model.SerializeToString())
    assert source.parse(content).encode() == content
    for graph in graphs_of(proto.graph):
        graph.node.reverse()
    file = source.parse(proto.SerializeToString())
    file.name_nodes()
    file.sort()
    named = onnx.ModelProto.FromString(file.encode())
    onnx.checker.check_model(named, full_check=True)
    names = [node.name for graph in graphs_of(named.graph) for node in graph.node]
    assert all(names)
    assert len(set(names)) == sum(len(graph.node) for graph in graphs_of(proto.graph))


def with_unknown_fields(text):
    proto = model(text)
    proto.opset_import[0].ClearField("domain")
    messages = [proto, *proto.opset_import]
    for graph in graphs_of(proto.graph):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        messages += [graph, *graph.node, *attributes, *graph.initializer, *graph.output]
    for message in messages:
        message.MergeFromString(UNKNOWN)
    return proto


@pytest.mark.parametrize("text", [FLAT, BRANCHES], ids=["flat", "branches"])
def test_partition_and_merge_give_back_every_byte(text, cli, tmp_path):
    original = saved(with_unknown_fields(text), tmp_path)
    assert cli("partition", original, "-o", tmp_path / "p.onnx", "--host-op=Softmax").status == 0
    assert len(onnx.load(tmp_path / "p.onnx").functions) > 1
    assert cli("merge", tmp_path / "p.onnx", "-o", tmp_path / "m.onnx").status == 0
    assert (tmp_path / "m.onnx").read_bytes() == original.read_bytes()


def test_a_graph_in_two_pieces_is_one_graph(tmp_path):
    proto, rest = model(FLAT), onnx.ModelProto()
    rest.graph.node.append(proto.graph.node.pop())
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString() + rest.SerializeToString())
    assert [node.op_type for node in read_model(tmp_path / "m.onnx").graph] == ["Add", "Softmax"]


def test_a_model_over_the_limit_in_memory_is_read_without_its_weights(monkeypatch):
    proto = model("g (float[99] x) => (float[99] y) { y = Add(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(99, dtype="f"), "w"))
    real, before = source.file_of_proto, proto.SerializeToString()
    monkeypatch.setattr(source, "file_of_proto", lambda p: real(p) if p.ByteSize() < 396 else None)
    assert read_model(proto).graph.initializers["w"].const_value.numpy().tolist() == [*range(99)]
    assert proto.SerializeToString() == before


def mutants(seed, count):
    rng = random.Random(seed)
    files = [*(folder / "model.onnx" for folder in CASES), DATA / "formats/partitioned-1.onnx"]
    seeds = [content for file in files if len(content := file.read_bytes()) < 4000]
    for _ in range(count):
        content = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            at, other = (rng.randrange(len(content)) for _ in range(2))
            same_size = [bytes([rng.randrange(256)]), bytes([content[at] ^ 1]), content[other:][:1]]
            content[at : at + 1] = rng.choice([*same_size * 6, b"", content[other:][:9]])
        yield bytes(content)


@pytest.mark.filterwarnings("ignore::passmgr.errors.PassmgrWarning")
def test_damaged_bytes_are_judged_as_protobuf_judges_them(seed=0, count=4000):
    taken = 0
    for content in mutants(seed, count):
        try:
            expected = onnx.ModelProto.FromString(content)
        except DecodeError:
            expected = onnx.ModelProto()
        if not expected.HasField("graph"):
            with pytest.raises(ModelError):
                source.parse(content)
            continue
        source._escape(expected)
        again = onnx.ModelProto.FromString(source.parse(content).encode())
        assert again.SerializeToString() == expected.SerializeToString()
        taken += 1
    assert count / 10 < taken < count * 0.9


def test_a_damaged_model_is_read_or_refused_alike_with_and_without_the_ir(
    tmp_path, seed=1, count=500
):
    tabled = 0
    for content in mutants(seed, count):
        (tmp_path / "m.onnx").write_bytes(content)
        with warnings.catch_warnings(action="ignore"):
            try:
                opened = open_model(tmp_path / "m.onnx")
                NodeTable.of(opened)
            except (ModelError, NeedsIr):
                continue
        assert len(to_ir(opened).graph) == opened.file.node_count
        tabled += 1
    assert tabled > count / 50


def test_weights_are_written_alike_from_the_ir_and_from_a_mapped_file(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_MAPPED_FROM", 0)
    proto = model("g (float[5000] x) => (float[5000] y) { a = Add(x, w)  y = Add(a, v) }")
    for name in "wv":
        weight = onnx.numpy_helper.from_array(np.arange(5000, dtype="f") + ord(name), name)
        weight.doc_string = "after the raw data"
        proto.graph.initializer.append(weight)
    read = read_model(path := saved(proto, tmp_path))
    path.write_bytes(b"gone")
    write_model(read, path, as_read=True)
    assert list(onnx.load(path).graph.initializer) == list(proto.graph.initializer)
