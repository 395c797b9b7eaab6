import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passmgr
from passmgr.errors import PassmgrError
from passmgr.ir.reference.difference import mismatch
from passmgr.ir.reference.strict import strict_session
from tests.passes.harness import apply, assert_same, optimised, parse

X = "(float[2,3,4,4] x) => (float[?,?,?,?] y)"
OLD = {
    "Slice": (7, X + "{ y = Slice<starts=[1], ends=[3], axes=[2]>(x) }"),
    "Clip": (7, X + "{ y = Clip<max=0.5>(x) }"),
    "Pad": (7, X + "{ y = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(x) }"),
    "TopK": (7, X + "{ y, i = TopK<k=2>(x) }"),
    "Upsample": (7, X + "{ y = Upsample<scales=[1.0,1.0,1.5,2.0]>(x) }"),
    "Upsample, linear": (7, X + '{ y = Upsample<scales=[1.0,1.0,1.5,2.0], mode="linear">(x) }'),
    "Softmax": (7, X + "{ a = Softmax(x) y = LogSoftmax<axis=2>(a) }"),
    "Softmax, last": (11, X + "{ y = Softmax<axis=3>(x) }"),
    "Hardmax": (11, X + "{ y = Hardmax(x) }"),
    "Squeeze": (7, X + "{ a = Unsqueeze<axes=[0,2]>(x) b = Squeeze<axes=[0]>(a) y = Squeeze(b) }"),
    "Split": (7, X + "{ a, b = Split<axis=2>(x) y, c = Split<axis=1, split=[1,2]>(b) }"),
    "Reduce": (
        7,
        X + "{ a = ReduceSum<axes=[1]>(x) b = ReduceMax<axes=[2]>(a) y = ReduceMean(b) }",
    ),
    "Dropout": (7, X + "{ y = Dropout<ratio=0.3>(x) }"),
    "Scatter": (
        9,
        X + "<int64[1,1,1,1] i = {1}, float[1,1,1,1] u = {7}> { y = Scatter<axis=1>(x, i, u) }",
    ),
    "Resize": (
        11,
        X + "<float[0] e = {}, int64[4] s = {2,3,6,5}> { y = Resize(x, e, e, s) }",
    ),
    "RoiAlign": (
        10,
        X + "<float[1,4] r = {0,0,2,3}, int64[1] i = {0}> { y = RoiAlign(x, r, i) }",
    ),
    "GridSample": (
        16,
        X + '<float[2,1,1,2] g = {0.1,0.2,0.3,0.4}> { y = GridSample<mode="bicubic">(x, g) }',
    ),
    "DFT": (17, "(float[2,4,4,1] x) => (float[?,?,?,?] y) { y = DFT(x) }"),
    "in a branch": (
        11,
        "(float[2,3] x, bool c) => (float[?,?] y) { y = If(c) <"
        "then_branch = t () => (float[?,?] a) { a = ReduceSum<axes=[0]>(x) },"
        "else_branch = e () => (float[?,?] b) { b = Softmax<axis=0>(x) }> }",
    ),
}


@pytest.mark.parametrize("version", [13, 17, 18, 21])
@pytest.mark.parametrize("name", OLD)
def test_up(name, version):
    opset, text = OLD[name]
    if version > opset:
        result = optimised(parse(text, opset), f"convert-opset{{version={version}}}")
        assert result.opset_import[0].version == version


@pytest.mark.parametrize(
    "name",
    [
        "Slice",
        "Clip",
        "Pad",
        "Softmax, last",
        "Squeeze",
        "Split",
        "Reduce",
        "RoiAlign",
        "GridSample",
    ],
)
def test_up_and_down_again(name):
    opset, text = OLD[name]
    source = parse(text, opset)
    if name == "Squeeze":
        text = text.replace("Squeeze(b)", "Squeeze<axes=[1]>(b)")
        source = parse(text, opset)
    result = apply(apply(source, "convert-opset{version=21}"), f"convert-opset{{version={opset}}}")
    assert result.opset_import[0].version == opset
    assert_same(source, result)


@pytest.mark.parametrize(
    ("opset", "version", "nodes", "cause"),
    [
        (20, 8, "y = Gelu(x)", "Gelu 'y' is no operator of opset 8"),
        (17, 15, "y = DFT(x)", "DFT 'y' is no operator of opset 15"),
        (13, 11, "r = NonZero(x) a = Squeeze(r) y = ReduceSum(x, a)", "no constant axes"),
        (13, 17, "y = LayerNormalization(x, x)", "no operator of opset 13"),
        (9, 13, "a, m = Dropout(x) y = Add(a, m)", "has a mask"),
    ],
)
def test_refusal_names_the_node(opset, version, nodes, cause):
    with pytest.raises(PassmgrError, match=cause):
        apply(parse(f"{X} {{ {nodes} }}", opset), f"convert-opset{{version={version}}}")


NEW = {
    "norm": (20, 7, "<float[4] w = {1,2,3,4}> { y = LayerNormalization(x, w) }"),
    "Gelu": (20, 9, "{ y = Gelu(x) }"),
    "HardSwish": (14, 7, "{ y = HardSwish(x) }"),
    "Trilu": (14, 9, "{ y = Trilu(x) }"),
    "Softmax": (13, 7, "{ y = Softmax<axis=-3>(x) }"),
    "allowzero": (14, 13, "<int64[4] s = {4,3,2,4}> { y = Reshape<allowzero=1>(x, s) }"),
    "Shape": (15, 9, "{ s = Shape<start=1>(x) y = Expand(x, s) }"),
    "Gather": (13, 7, "<int64[2] i = {-1,0}> { y = Gather<axis=-1>(x, i) }"),
    "Constant": (13, 7, "{ s = Constant<value_ints=[4,3,2,4]>() y = Reshape(x, s) }"),
    "Split": (18, 7, "{ a, y = Split<axis=1, num_outputs=2>(x) }"),
    "Resize": (13, 7, "<int64[4] s = {2,3,8,12}> { y = Resize(x, , , s) }"),
    "int8": (14, 13, "{ s = Sign(x) a = Cast<to=3>(s) b = Relu(a) y = Cast<to=1>(b) }"),
    "tied types": (12, 11, "<double e = {2}> { y = Pow(x, e) }"),
}


@pytest.mark.parametrize("name", NEW)
def test_down_by_rules(name):
    opset, version, text = NEW[name]
    result = optimised(parse(X + text, opset), f"convert-opset{{version={version}}}", None, 1e-5)
    assert result.opset_import[0].version == version


def test_a_low_level_says_which_would_do():
    model, pipeline = parse(X + "{ y = Gelu(x) }", 20), "convert-opset{version=17}"
    with pytest.raises(PassmgrError, match=r"Gelu 'y' .* Optimisation level 3 converts it"):
        passmgr.optimize(model, pipeline, options={"opt_level": 1})


def test_a_double_clip_keeps_its_missing_bound():
    source = parse("(double[2] x) => (double[2] y) { y = Clip<min=0.0>(x) }", 9)
    result = apply(source, "convert-opset{version=13}")
    bounds = [onnx.numpy_helper.to_array(tensor).item() for tensor in result.graph.initializer]
    assert bounds == [0, float(np.finfo(np.float32).max)]


def test_a_type_that_a_later_opset_lost():
    with pytest.raises(PassmgrError, match="Erf 'y' has a type"):
        apply(parse("(int32[2] x) => (int32[2] y) { y = Erf(x) }", 9), "convert-opset")


@pytest.mark.parametrize(
    ("limits", "opset", "nodes"),
    [
        ("max_opset = 11", 20, "a = Gelu(x) b = Softmax<axis=1>(a) y = Add(a, b)"),
        ("max_opset = 11", 20, "y = HardSwish(x)"),
        ("min_opset = 13", 7, "a = Softmax(x) y = Clip<max=0.5>(a)"),
    ],
)
def test_an_engine_gets_an_opset_that_it_takes(tmp_path, limits, opset, nodes):
    ops = ["Add", "Mul", "Erf", "Softmax", "Transpose", "Reshape", "Clip"]
    (tmp_path / "npu.toml").write_text(f'name = "npu"\nops = {ops}\n{limits}')
    source = parse(f"(float[2,3,4] x) => (float[2,3,4] y) {{ {nodes} }}", opset)
    feeds = {"x": np.linspace(-3, 3, 24, dtype=np.float32).reshape(2, 3, 4)}
    with passmgr.compile(source, engines=[tmp_path / "npu.toml", "cpu"]) as model:
        assert [part.engine for part in model.partitions] == ["npu"]
        assert not mismatch(model.run(feeds), strict_session(source).run(feeds), 1e-5)


def test_functions_follow_or_refuse():
    text = X + '{ y = local.F(x) } <domain: "local", opset_import: ["" : 11]> F (p) => (q) {%s}'
    result = optimised(parse(text % "q = Relu(p)", 11), "convert-opset")
    assert result.functions[0].opset_import[0].version == 17
    summing = parse(text % "q = ReduceSum<axes=[0]>(p)", 11)
    assert_same(summing, apply(summing, "convert-opset"))
    with pytest.raises(PassmgrError, match=r"Softmax .* has another meaning there"):
        apply(parse(text % "q = Softmax<axis=1>(p)", 11), "convert-opset")


def test_a_model_of_opset_6_goes_to_the_device():
    nodes = "a = Add<broadcast=1>(x, b) c = Dropout<is_test=1>(a) y = Clip<min=0.0>(c)"
    source = parse(f"(float[1,3] x, float[3] b) => (float[1,3] y) {{ {nodes} }}", 6, 3)
    feeds = {"x": np.ones((1, 3), np.float32), "b": np.array([-3, 0, 1], np.float32)}
    with passmgr.compile(source) as model:
        assert [part.engine for part in model.partitions] == ["ascend-sim"]
        assert model.run(feeds)["y"].tolist() == [[0, 1, 2]]


def test_types_that_an_older_opset_ties_never_stay_apart():
    text = "(float16[1,2] h, float[2] f) => (float16[1,2] y) { y = BatchNormalization(h,f,f,f,f) }"
    converted = passmgr.optimize(parse(text, 15), "convert-opset{version=13}")
    onnx.checker.check_model(ir.to_proto(converted), full_check=True)
    text = "(float[2] x, float16 s) => (uint8[2] y) { y = QuantizeLinear(x, s) }"
    with pytest.raises(PassmgrError, match="QuantizeLinear 'y' has a type"):
        apply(parse(text, 23), "convert-opset{version=21}")
