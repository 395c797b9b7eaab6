"""Inputs in the forms that people have them in."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from passmgr.ir.reference.npz import read_npz
from tests.support import model, saved

ONE = "g (float[n] x, float[1] w) => (float[n] y) <float[1] w = {2}> { y = Mul(x, w) }"
TWO = """g (float[n] a, int32[n] b) => (float[n] y, float[n] z) {
    c = Cast<to = 1>(b)
    y = Sub(a, c)
    z = Neg(y) }"""
A, B, Y = np.float32([1.5, -2]), np.int32([1, 3]), np.float32([0.5, -5])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(model(ONE), tmp_path, "one.onnx")
    saved(model(TWO), tmp_path, "two.onnx")


def write(name, content, label=""):
    """Write a file of the kind that its name says."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        Path(name).write_bytes(content)
    elif name.endswith(".pb"):
        onnx.save_tensor(numpy_helper.from_array(content, label), name, "protobuf")
    elif name.endswith(".npy"):
        np.save(name, content)
    elif name.endswith(".npz"):
        np.savez(name, **content) if isinstance(content, dict) else np.savez(name, content)
    else:
        Path(name).write_text(json.dumps(content))
    return name


def data_set(folder="set", y=Y):
    for name, array in {"input_0": A, "input_1": B, "output_0": y, "output_1": -Y}.items():
        write(f"{folder}/{name}.pb", array)
    return folder


def run(cli, path, *inputs):
    flags = [word for text in inputs for word in ("--inputs", text)]
    return cli("run", path, "--engine", "cpu", "-o", "out.npz", *flags)


def result(outcome, name="y"):
    assert outcome.status == 0, outcome.err
    return read_npz("out.npz")[name]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.npy", A),
        ("in.npy", A.astype(">f4")),
        ("in.npz", A),
        ("in.pb", A),
        ("in.json", [1.5, -2]),
        ("in.json", {"x": [1.5, -2]}),
        ("IN.TXT", " [1.5,\r\n-2]\r\n".encode("utf-16")),
        ("lr=0.1.npy", A),
    ],
)
def test_the_only_input_needs_no_name(cli, name, content):
    outcome = run(cli, "one.onnx", write(name, content))
    assert (result(outcome).tolist(), outcome.err) == ([3, -4], "")


@pytest.mark.parametrize(
    "inputs",
    [
        lambda: [f"a={write('1.npy', A)}", f"b={write('k=2.json', [1, 3.0])}"],
        lambda: [write("b.npy", B), write("a.npy", A)],
        lambda: [write("1.pb", B, "b"), f"a={write('all.npz', {'a': A, 'q': B})}"],
        lambda: [write("input_1.pb", B), f"a={write('other.npz', {'q': A})}"],
        lambda: [write("d/a.npy", A) and write("d/b.npy", B) and "d"],
        lambda: [write("d/input_0.pb", B, "b") and write("d/input_1.pb", A, "a") and "d"],
        lambda: [data_set("zoo/test_data_set_0") and "zoo"],
    ],
)
def test_several_inputs(cli, inputs):
    assert result(run(cli, "two.onnx", *inputs())).tolist() == Y.tolist()


def test_types_are_converted_with_one_note_each(cli):
    write("in.npz", {"a": np.float64(A), "b": np.int64(B)})
    outcome = run(cli, "two.onnx", "in.npz")
    assert result(outcome).tolist() == Y.tolist()
    assert outcome.err.splitlines() == [
        "note: in.npz: input 'a' was converted from float64 to float32.",
        "note: in.npz: input 'b' was converted from int64 to int32.",
    ]
    assert cli("compare", "two.onnx", "--inputs", "in.npz").err == outcome.err


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("b.npy", np.int64([1, 2**31]), "cannot hold its 2147483648"),
        ("b.npy", np.uint32([1, 2**31]), "cannot hold its 2147483648"),
        ("b.npy", np.float32([1, 3]), "its type is float32"),
        ("a.npy", np.float64([1, 1e39]), "cannot hold its 1e+39"),
        ("a.npy", np.int64([1, 2**24 + 1]), "cannot hold its 16777217"),
        ("a.npy", np.array([{}, {}]), "no plain array"),
        ("a.npy", b"\x93NUMPY\x01", "damaged"),
        ("b.json", [1, 2.5], "cannot hold its 2.5"),
        ("b.json", [1, 10**30], "int32 cannot hold"),
        ("a.json", [1, 1e39], "cannot hold its 1e+39"),
        ("a.json", [1, None], "has null"),
        ("a.json", ["1", "2"], 'has "1"'),
        ("a.json", [[1], [2, 3]], "rows differ"),
        ("a.json", b"[1,\n2,]", "line 2"),
        ("a.json", b"[" * 100_000, "too deep"),
        ("a.json", b'{"a": [1], "a": [2]}', "twice"),
        ("a.json", {"q": [1], "r": [2]}, "and no 'a'"),
        ("a.pb", b"\xff\xff\xff", "onnx.TensorProto"),
        ("a.pb", model(ONE).SerializeToString(), "onnx.TensorProto"),
        ("a.pb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.pb", b"", "empty"),
        ("a.csv", b"1,2", ".npy, .pb or .json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_fit_is_refused(cli, name, content, words):
    other = write("ok/b.npy", B) if name[0] == "a" else write("ok/a.npy", A)
    run(cli, "two.onnx", f"{name[0]}={write(name, content)}", other).refused(name, words)


def test_names_that_do_not_fit(cli):
    run(cli, "two.onnx", write("in.npy", A)).refused("--inputs NAME=in.npy")
    run(cli, "two.onnx", "A=in.npy").refused("Did you mean 'a'")
    run(cli, "two.onnx", "a=gone.npy").refused("gone.npy: cannot read")
    run(cli, "two.onnx", "a=in.npy", write("a.npy", A)).refused("Both in.npy and a.npy")
    run(cli, "two.onnx", ".").refused("'b' is missing", "'in.npy' is not read")
    run(cli, "one.onnx", data_set()).refused("input_1.pb has no place")
    data_set("zoo/test_data_set_0"), data_set("zoo/test_data_set_1")
    run(cli, "two.onnx", "zoo").refused("2 data sets")


def test_large_integers_in_json_stay_exact(cli, tmp_path):
    saved(model("g (int64[3] x) => (int64[3] y) { y = Identity(x) }"), tmp_path)
    numbers = [2**62 + 1, -1, 2.0]
    assert result(run(cli, "model.onnx", write("in.json", numbers))).tolist() == numbers


def test_sequences_optionals_maps_and_strings(cli, tmp_path):
    proto = model(
        """g (seq(float[?]) s, optional(float[2]) o, string[1] t)
            => (float[?] y, bool has, string[1] u) {
            y = ConcatFromSequence<axis = 0>(s)
            has = OptionalHasElement(o)
            u = Identity(t)
            dense = ai.onnx.ml.DictVectorizer<int64_vocabulary = [7, 8]>(m) }""",
        ai_onnx_ml=1,
    )
    floats = helper.make_tensor_type_proto(1, None)
    proto.graph.input.append(helper.make_value_info("m", helper.make_map_type_proto(7, floats)))
    proto.graph.output.append(helper.make_value_info("dense", floats))
    saved(proto, tmp_path)
    protos = [numpy_helper.from_list([A, A[:1]]), numpy_helper.from_optional(A)]
    protos += [numpy_helper.from_array(np.array(["é"], object))]
    for number, each in enumerate(protos):
        write(f"set/input_{number}.pb", each.SerializeToString())
    write("in.json", {"s": [[1.5, -2], [1.5]], "o": [1, 2], "t": ["é"]})
    for source in ("set", "in.json"):
        outcome = run(cli, "model.onnx", source, f"m={write('m.json', {'8': 2.5})}")
        found = [result(outcome, name).tolist() for name in ("y", "has", "u", "dense")]
        assert found == [[1.5, -2, 1.5], True, ["é"], [[0, 2.5]]]


def test_a_data_set_judges_the_run(cli):
    checked = ("run", "two.onnx", "--check", "--inputs")
    assert "Check passed: matches the outputs in set" in cli(*checked, data_set()).out
    outcome = cli(*checked, data_set("bad", Y + np.float32(0.01)))
    assert outcome.status == 1
    assert "output 'y' differs by up to 0.01" in outcome.out
    assert "data set may be at fault: the run matches ONNX Runtime" in outcome.out
    assert cli(*checked, "bad", "--reference", "two.onnx").status == 0
    assert cli("run", "two.onnx", "--inputs", "bad").status == 0
    for name in ("input_0", "output_0"):
        write(f"tiled/{name}.pb", A)
    assert cli("tile", "one.onnx", "--check", "--inputs", "tiled").status == 1
    write("part/input_0.pb", A), write("part/input_1.pb", B), write("part/output_1.pb", -Y)
    assert "1 of the 2 outputs in part" in (out := cli(*checked, "part").out)
    assert "matches ONNX Runtime" in out


@pytest.mark.parametrize(
    "command",
    [
        "compile one.onnx -o pm --verify-engines",
        "opt one.onnx -o o.onnx --check-each",
        "tile one.onnx --check",
        "bisect one.onnx",
        "compare one.onnx",
    ],
)
def test_every_command_reads_them(cli, command):
    outcome = cli(*command.split(), "--inputs", write("in.npy", np.float64(A)))
    assert outcome.status == 0
    assert outcome.err == "note: in.npy: input 'x' was converted from float64 to float32.\n"


def test_no_output_replaces_one_of_them(cli):
    cli("run", "one.onnx", "--inputs", f"x={write('in.npz', A)}", "-o", "in.npz").refused(
        "--inputs"
    )
    flags = "--verify-engines", "--inputs", data_set(), "--trace", "set/output_0.pb"
    cli("compile", "two.onnx", "-o", "pm", *flags).refused("--inputs")
    assert numpy_helper.to_array(onnx.load_tensor("set/output_0.pb")).tolist() == Y.tolist()


def test_files_that_are_joined_by_a_comma(cli):
    files = f"a={write('a.npy', A)},b={write('b.npy', B)}"
    assert "Repeat --inputs for each" in cli("run", "two.onnx", "--inputs", files).err
