import itertools
import json
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings, strategies as st

import passmgr
from passmgr import demo
from passmgr.errors import OptionError, PassmgrWarning
from passmgr.ir.reading import read_model
from passmgr.ir.reference.rounding import force_rounding
from passmgr.ir.writing import to_proto
from tests.shaping.support import casts, floats, named, retyped, types
from tests.support import CASES, Case, engine_file, onnx_runtime, saved

BLOCK = """g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {0.1, 0.2, 0.3, 0.4}> {
    m = MatMul(x, w)  r = Relu(m)  y = Softmax(r) }"""
X = {"x": floats([1, 2], [3, 4])}


@pytest.mark.parametrize(
    ("option", "mode", "expected", "count"),
    [
        ("precision_mode_v2", "origin", "f32 f32 f32", 0),
        ("precision_mode", "must_keep_origin_dtype", "f32 f32 f32", 0),
        ("precision_mode", "force_fp32", "f32 f32 f32", 0),
        ("precision_mode", "allow_fp32_to_bf16", "f32 f32 f32", 0),
        ("precision_mode_v2", "fp16", "f16 f16 f16", 2),
        ("precision_mode", "force_fp16", "f16 f16 f16", 2),
        ("precision_mode", "allow_fp32_to_fp16", "f16 f32 f32", 2),
        ("precision_mode_v2", "mixed_float16", "f16 f16 f32", 2),
        ("precision_mode", "allow_mix_precision", "f16 f16 f32", 2),
        ("precision_mode", "allow_mix_precision_fp16", "f16 f16 f32", 2),
        ("precision_mode_v2", "mixed_bfloat16", "bf16 bf16 f32", 2),
        ("precision_mode", "allow_mix_precision_bf16", "bf16 bf16 f32", 2),
        ("precision_mode", "cube_fp16in_fp32out", "f32 f32 f32", 2),
        ("precision_mode_v2", "cube_fp16in_fp32out", "f32 f32 f32", 2),
    ],
)
def test_each_mode(option, mode, expected, count):
    edited = retyped(named(BLOCK), **{option: mode})
    assert (" ".join(types(edited).values()), casts(edited)) == (expected, count)
    assert len(edited.graph.initializers) == 1
    with passmgr.compile(named(BLOCK), options={option: mode}) as compiled:
        result, exact = compiled.run(X)["y"], onnx_runtime(named(BLOCK), X)["y"]
        assert compiled.precision.casts == count
    assert result.dtype == np.float32
    assert np.array_equal(result, exact) == (count == 0)
    np.testing.assert_allclose(result, exact, rtol=2e-2)


def test_cube_rounds_what_goes_in_and_not_what_comes_out():
    text = "g (float[1,2] x) => (float[1,1] y) <float[2,1] w = {1.0001, 1}> { y = MatMul(x, w) }"
    compiled = passmgr.compile(named(text), options={"precision_mode_v2": "cube_fp16in_fp32out"})
    assert compiled.run({"x": floats([2048.4, 1])})["y"] == 2049


@pytest.mark.parametrize("mode", ["cube_hif8", "mixed_hif8"])
def test_hifloat8_is_refused(mode):
    with pytest.raises(OptionError, match=f"{mode} needs HiFloat8"):
        passmgr.compile(named(BLOCK), options={"precision_mode_v2": mode})


def test_the_simulator_rounds_after_each_node():
    text = "g (T[1] x, T[1] e) => (T[1] y) { s = Add(x, e)  y = Sub(s, x) }"
    inputs = {"x": floats(1), "e": floats(1e-4)}
    for mode, expected in (("origin", pytest.approx(1e-4, rel=1e-2)), ("fp16", 0)):
        proto = named(text.replace("T[", "float["))
        assert (
            passmgr.compile(proto, options={"precision_mode_v2": mode}).run(inputs)["y"] == expected
        )
    half = read_model(named(text.replace("T[", "float16[")))
    inputs = {name: value.astype(np.float16) for name, value in inputs.items()}
    assert onnx_runtime(to_proto(force_rounding(half)), inputs)["y"] == 0
    assert onnx_runtime(to_proto(half), inputs)["y"] > 0  # left as it was, and not rounded


def test_a_type_that_the_engine_lacks_is_raised_and_never_lowered(tmp_path):
    text = "g (T[2] x) => (T[2] y) { a = Exp(x)  y = Neg(a) }"
    wide = engine_file(tmp_path, 'ops = ["*"]\ndtypes = ["float32"]', "wide")
    compiled = passmgr.compile(named(text.replace("T[", "float16[")), [wide, "cpu"])
    assert (compiled.precision.raised, compiled.precision.casts) == (["A", "Y"], 2)
    assert [part.nodes for part in compiled.partitions if part.engine == "wide"] == [["A", "Y"]]
    assert compiled.run({"x": np.zeros(2, np.float16)})["y"].dtype == np.float16

    narrow = [engine_file(tmp_path, 'ops = ["*"]\ndtypes = ["float16"]', "narrow"), "cpu"]
    single = named(text.replace("T[", "float["))
    assert casts(retyped(single, narrow)) == 0
    assert types(retyped(single, narrow, precision_mode="allow_fp32_to_fp16"))["A"] == "f16"


def test_force_fp32_raises_a_half_model():
    proto = named(
        "g (float16[1] x, float16[1] e) => (float16[1] y) { s = Add(x, e) y = Sub(s, x) }"
    )
    compiled = passmgr.compile(proto, options={"precision_mode": "force_fp32"})
    assert compiled.precision.raised == ["S", "Y"]
    assert compiled.run({"x": [1], "e": [1e-4]})["y"] > 0


def test_what_keeps_its_type():
    proto = named(BLOCK)
    assert types(retyped(proto, precision_mode_v2="fp16", host_ops=["Softmax"]))["Y"] == "f32"
    proto.graph.node[1].metadata_props.add(key="_keep_dtype", value="1")
    assert types(retyped(proto, precision_mode_v2="fp16")) == {"M": "f16", "R": "f32", "Y": "f16"}
    with pytest.warns(PassmgrWarning, match="changed no node"):
        retyped(proto, precision_mode_v2="mixed_bfloat16", soc_version="Ascend310P3")


def test_a_mask_beyond_the_range_makes_no_nan():
    text = """g (float[2] x, float[2] hide) => (float[2] y) <float least = {-3.4e38}> {
        m = Mul(hide, least)  a = Add(x, m)  s = Softmax(a)  y = Neg(s) }"""
    compiled = passmgr.compile(named(text), options={"precision_mode_v2": "fp16"})
    assert compiled.precision.lowered == ["Y"]
    assert compiled.run({"x": floats(1, 2), "hide": floats(0, 1)})["y"].tolist() == [-1, 0]


def test_sizes_are_not_rounded():
    text = """g (float[n] x) => (int64[1] k, float[n] y) <float two = {2}> { y = Neg(x)
        s = Shape(y)  f = Cast<to = 1>(s)  d = Mul(f, two)  k = Cast<to = 7>(d) }"""
    compiled = passmgr.compile(named(text), options={"precision_mode_v2": "fp16"})
    assert compiled.run({"x": np.zeros(4097, np.float32)})["k"] == 8194


def test_the_models_own_casts_are_reused():
    text = """g (float16[2] x, bool[2] i) => (float16[2] y) { a = Cast<to = 1>(x)
        b = Cast<to = 1>(i)  s = Add(a, b)  h = Cast<to = 10>(s)  y = Neg(h) }"""
    edited = retyped(named(text), precision_mode_v2="fp16")
    assert [node.op_type for node in edited.graph] == ["Cast", "Add", "Neg"]


_STEPS = st.tuples(st.sampled_from(["MatMul", "Add", "Add", "Div"]), *[st.integers(0, 9)] * 2)


@settings(max_examples=40)
@given(st.lists(_STEPS, min_size=3, max_size=9))
def test_no_choice_has_fewer_casts(steps):
    nodes = [(op, a % (i + 1), b % (i + 1)) for i, (op, a, b) in enumerate(steps)]
    read = {operand for _, *operands in nodes for operand in operands}
    outputs = [i for i in range(1, len(nodes) + 1) if i not in read]
    body = " ".join(f"v{i} = {op}(v{a}, v{b})" for i, (op, a, b) in enumerate(nodes, 1))
    text = f"g (float[2,2] v0) => ({', '.join(f'float[2,2] v{i}' for i in outputs)}) {{ {body} }}"

    def needed(low):
        crossing = {v for i, (_, *vs) in enumerate(nodes, 1) for v in vs if low[v] != low[i]}
        return len(crossing | {i for i in outputs if low[i]})

    choices = [{"MatMul": [True], "Div": [False], "Add": [False, True]}[op] for op, *_ in nodes]
    with warnings.catch_warnings(action="ignore"):
        edited = retyped(named(text), precision_mode_v2="mixed_float16")
    assert casts(edited) == min(map(needed, itertools.product([False], *choices)))


@pytest.mark.filterwarnings("ignore::passmgr.PassmgrWarning")
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_hard_cases_keep_their_interface(folder):
    case = Case(folder)
    inputs, expected = (dict(np.load(folder / f"{kind}_0.npz")) for kind in ("inputs", "expected"))
    options = {"precision_mode_v2": "fp16"}
    with passmgr.compile(case.model, host_ops=case.host_ops, options=options) as compiled:
        outputs = compiled.run(inputs)
    assert outputs.keys() == expected.keys()
    for name, want in expected.items():
        if want.dtype.kind == "f":
            assert outputs[name].dtype == want.dtype
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(outputs[name], want, rtol=2e-2, atol=2e-2 * scale)


def mixed(tmp_path, content):
    path = tmp_path / "ops_info.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    edited = retyped(named(BLOCK), precision_mode_v2="mixed_float16", modify_mixlist=str(path))
    return " ".join(types(edited).values())


def test_the_mix_list(tmp_path):
    assert mixed(tmp_path, {"white-list": {"to-add": ["SoftmaxV2"]}}) == "f16 f16 f16"
    assert mixed(tmp_path, {"black-list": {"to-add": ["Relu"]}}) == "f16 f32 f32"
    assert mixed(tmp_path, {"black-list": {"to-remove": ["Softmax"]}}) == "f16 f16 f16"
    lists = {"black-list": {"to-add": ["BatchMatMulV2"]}, "white-list": {"to-add": ["Relu"]}}
    assert mixed(tmp_path, lists) == "f32 f16 f32"
    typed = '{"Black_List":\r\n {"To-Add": " relu "}}\r\n'.encode("utf-8-sig")
    assert mixed(tmp_path, typed) == "f16 f32 f32"
    with pytest.warns(PassmgrWarning, match="'Rellu' is no ONNX operator.*Did you mean 'Relu'"):
        assert mixed(tmp_path, {"black-list": {"to-add": ["Rellu"]}}) == "f16 f16 f32"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"blak-list": {}}, "Did you mean 'black-list'"),
        ({"black-list": ["Relu"]}, "must be an object"),
        ({"black-list": {"to-add": [1]}}, "list of operator types"),
        ({"black-list": {"to-add": ["Relu"]}, "white-list": {"to-add": ["Relu"]}}, "Keep one"),
        ({"black-list": {"to-add": ["Relu"], "to-remove": ["Relu"]}}, "Keep one"),
        (b'{"black-list": ', "line 1"),
    ],
)
def test_a_wrong_mix_list(tmp_path, content, words):
    with pytest.raises(OptionError, match=f"modify_mixlist: .*ops_info.json: .*{words}"):
        mixed(tmp_path, content)


@pytest.mark.parametrize("mode", ["fp16", "mixed_bfloat16"])
def test_the_commands_count_and_check(cli, tmp_path, mode):
    path, option = saved(demo.transformer(layers=1), tmp_path), f"precision_mode_v2={mode}"
    report = cli("run", path, "--check", "--set", option, "--json").json
    assert report["check"]["passed"] and report["precision"]["lowered"] > 10
    text = cli("compile", path, "-o", tmp_path / "m.pm", "--set", option).out
    assert f"Precision {mode}: {report['precision']['lowered']} nodes lowered, 0 raised" in text
    again = cli("run", tmp_path / "m.pm", "--reference", path, "--json").json
    assert again["precision"] == report["precision"]

    other = demo.transformer(layers=1)
    next(node for node in other.graph.node if node.op_type == "Softmax").op_type = "Sigmoid"
    onnx.save(other, tmp_path / "other.onnx")
    assert cli("run", tmp_path / "m.pm", "--reference", tmp_path / "other.onnx").status == 1


@dataclass
class Doubler:
    """The least that an engine can be. It takes Add in float16 alone."""

    name: str = "doubler"

    def support(self, model):
        half = ir.DataType.FLOAT16
        return {
            node: passmgr.Verdict(node.op_type == "Add" and node.inputs[0].dtype == half)
            for node in model.graph
        }

    def compile(self, part, out):
        (out / "name").write_text(part.graph.outputs[0].name)

    def load(self, out):
        name = (out / "name").read_text()
        return SimpleNamespace(run=lambda inputs: {name: 2 * next(iter(inputs.values()))})


def test_any_engine_is_asked_through_its_support():
    proto = named("g (float[1] x) => (float[1] y) { a = Add(x, x)  y = Neg(a) }")
    compiled = passmgr.compile(proto, [Doubler(), "cpu"], options={"precision_mode_v2": "fp16"})
    assert [part.engine for part in compiled.partitions] == ["cpu", "doubler", "cpu"]
    assert compiled.run({"x": floats(2049)})["y"] == -4096
    assert compiled.precision.lowered == ["A"]
