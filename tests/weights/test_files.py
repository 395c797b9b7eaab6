"""Where the weights of a written model go, and what is never written over."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from benches._weights import LAYOUTS, Chain, products
from passmgr.ir import writing
from tests.support import assert_same, onnx_runtime

X = {"x": np.ones((1, 32), np.float32)}
WEIGHT_BYTES = 4 * 32 * 32


def three(folder, file="model.onnx.data"):
    return products(3, lambda c, k, n: c.weight(n, n, file=file))(folder, 3 * WEIGHT_BYTES)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_writing_again_replaces_its_own_data(cli, tmp_path):
    source, out = three(tmp_path / "in"), tmp_path / "out/out.onnx"
    for command in ("opt", "partition", "opt"):
        assert cli(command, source, "-o", out).status == 0
    assert names(out.parent) == ["out.onnx", "out.onnx.data"]
    assert_same(onnx_runtime(out, X), onnx_runtime(source, X))


def test_writing_over_the_input_keeps_its_data_every_time(cli, tmp_path):
    source = three(tmp_path)
    expected, data = onnx_runtime(source, X), tmp_path / "model.onnx.data"
    before = data.stat()
    for number in (1, 2):
        outcome = cli("opt", source, "-o", source)
        assert f"model.onnx.{number}.data" in outcome.err
        assert_same(onnx_runtime(source, X), expected)
    assert (data.stat().st_ino, data.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("owner", ["nobody", "a sibling", "a copy", "a hard link", "a link"])
def test_a_data_file_that_may_be_needed_is_left(owner, cli, tmp_path):
    source, out = three(tmp_path / "in"), tmp_path / "out/model.onnx"
    three(out.parent)
    if owner == "nobody":
        out.unlink()
    elif owner == "a sibling":
        out.rename(out.with_name("theirs.onnx"))
    elif owner == "a copy":
        shutil.copy(out, out.with_name("model.onnx.bak"))
    elif owner == "a hard link":
        os.link(out, out.with_name("kept"))
    else:
        out.symlink_to(out.rename(out.with_name("kept")))
    theirs = {path: content for path, content in contents(tmp_path).items() if path != out}
    inode = out.with_name("model.onnx.data").stat().st_ino
    assert cli("opt", source, "-o", out).status == 0
    assert theirs.items() <= contents(tmp_path).items()
    assert out.with_name("model.onnx.data").stat().st_ino == inode
    assert_same(onnx_runtime(out, X), onnx_runtime(source, X))


def test_links_to_the_input_are_not_written_through(cli, tmp_path):
    source = three(tmp_path / "blobs")
    before = contents(source.parent)
    for name in ("model.onnx", "model.onnx.data"):
        (tmp_path / name).symlink_to(source.with_name(name))
    assert cli("opt", tmp_path / "model.onnx", "-o", tmp_path / "model.onnx").status == 0
    assert contents(source.parent) == before
    assert_same(onnx_runtime(tmp_path / "model.onnx", X), onnx_runtime(source, X))


@pytest.mark.parametrize("command", ["opt", "partition"])
def test_the_data_file_is_refused_as_the_output(command, cli, tmp_path):
    source = three(tmp_path)
    (tmp_path / "link").symlink_to("model.onnx.data")
    before = contents(tmp_path)
    for name in ("model.onnx.data", "link"):
        cli(command, source, "-o", tmp_path / name).refused(name, "holds the model's weights")
    assert contents(tmp_path) == before


def test_a_source_is_kept_though_none_of_its_weights_is_left(cli, tmp_path):
    chain = Chain(tmp_path)
    chain.weight(32, 32, file="unused.bin")
    chain.op("MatMul", "x", chain.weight(32, 32))
    cli("opt", chain.save(1, 32), "-o", tmp_path / "unused.bin").refused("weights")


@pytest.mark.parametrize("command", ["opt", "partition", "compile"])
def test_equal_weights_are_stored_once(command, cli, tmp_path):
    source, out = LAYOUTS["equal weights"](tmp_path / "in", 16 * WEIGHT_BYTES), tmp_path / "out/m"
    assert cli(command, source, "-o", out).status == 0
    data = list(out.glob("weights/*")) or [out.with_name("m.data")]
    assert sum(path.stat().st_size for path in data) == 2 * WEIGHT_BYTES
    if command != "compile":
        assert_same(onnx_runtime(out, X), onnx_runtime(source, X))


def test_weights_that_differ_in_one_element_are_both_stored(cli, tmp_path):
    source = products(2, lambda c, k, n: c.weight(n, n, seed=0))(tmp_path, 2 * WEIGHT_BYTES)
    with (tmp_path / "weights.bin").open("r+b") as data:
        data.write(np.float32(9).tobytes())
    for command in ("opt", "partition"):
        assert cli(command, source, "-o", tmp_path / "out.onnx").status == 0
        assert_same(onnx_runtime(tmp_path / "out.onnx", X), onnx_runtime(source, X))


@pytest.mark.parametrize("command", ["opt", "partition"])
def test_external_weight(command, cli, tmp_path):
    source, inside, outside = three(tmp_path / "in"), tmp_path / "a/m.onnx", tmp_path / "b/m.onnx"
    first = cli(command, source, "-o", inside, "--set", "external_weight=false")
    second = cli(command, inside, "-o", outside, "--set", "external_weight=true")
    assert "external_weight" not in first.err + second.err
    assert (names(inside.parent), names(outside.parent)) == (["m.onnx"], ["m.onnx", "m.onnx.data"])
    assert outside.stat().st_size < WEIGHT_BYTES
    assert_same(onnx_runtime(outside, X), onnx_runtime(source, X))


def test_weights_too_many_to_embed_go_outside_with_a_warning(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "EMBED_AT_MOST", WEIGHT_BYTES)
    out = tmp_path / "out/m.onnx"
    outcome = cli("opt", three(tmp_path), "-o", out, "--set", "external_weight=false")
    assert "too many to embed" in outcome.err
    assert names(out.parent) == ["m.onnx", "m.onnx.data"]


def test_large_weights_in_a_body_stay_external_through_partition_and_merge(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(writing, "_EMBED_BESIDE_EXTERNAL", WEIGHT_BYTES)
    proto = onnx.load(source := three(tmp_path), load_external_data=False)
    expected, helper, graph = onnx_runtime(source, X), onnx.helper, proto.graph
    result = helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, [1, 32])
    graph.node[-1].output[0] = "z"
    then = helper.make_graph(graph.node, "then", [], [result], graph.initializer)
    otherwise = helper.make_graph([helper.make_node("Neg", ["x"], ["z"])], "else", [], [result])
    choice = helper.make_node("If", ["c"], ["y"], then_branch=then, else_branch=otherwise)
    inputs = [*graph.input, helper.make_tensor_value_info("c", onnx.TensorProto.BOOL, [])]
    graph.CopyFrom(helper.make_graph([choice], "outer", inputs, graph.output))
    source.write_bytes(proto.SerializeToString())
    cut, merged = tmp_path / "cut/m.onnx", tmp_path / "merged/m.onnx"
    assert cli("partition", source, "-o", cut).status == 0
    assert cli("merge", cut, "-o", merged).status == 0
    for path in (cut, merged):
        assert path.stat().st_size < WEIGHT_BYTES
        assert_same(onnx_runtime(path, {**X, "c": np.array(True)}), expected)


WRITER = """
import sys
from passmgr.ir import files
folder = sys.argv[1].endswith("pm")
with files.replacing_folder(sys.argv[1]) if folder else files.replacing(sys.argv[1], large=True):
    print(flush=True)
    input()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
@pytest.mark.parametrize(
    ("command", "name", "busy"), [("opt", "m.onnx", "m.onnx.data"), ("compile", "m.pm", "m.pm")]
)
def test_what_a_writer_leaves_goes_only_once_it_is_dead(command, name, busy, cli, tmp_path):
    source, out = three(tmp_path / "in"), tmp_path / "out" / name
    arguments, pipe = [sys.executable, "-c", WRITER, out.with_name(busy)], subprocess.PIPE
    with subprocess.Popen(arguments, stdin=pipe, stdout=pipe) as writer:
        writer.stdout.readline()
        assert cli(command, source, "-o", out).status == 0
        assert len(list(out.parent.glob(".*"))) == 1
        writer.kill()
    (theirs := out.with_name(f".{busy}.notes.tmp")).touch()
    assert cli(command, source, "-o", out).status == 0
    assert list(out.parent.glob(".*")) == [theirs]
