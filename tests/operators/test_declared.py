"""A declared operator is typed, merged, folded, computed and checked like any other."""

import pickle

import numpy as np
import onnx_ir as ir
import pytest

import passmgr
from passmgr import Operator
from passmgr.engines.cpu import Cpu
from passmgr.errors import EngineError, ModelError, PluginError
from passmgr.ir.analysis.work import work_of
from passmgr.ir.reading import read_model
from passmgr.ir.reference.uncut import run_reference
from passmgr.testing import parse_model
from tests.support import assert_same, onnx_runtime

X = np.linspace(-2, 3, 12, dtype=np.float32).reshape(3, 4)


def rows(x, *, scale=1.0):
    return x.mean(-1) * np.float32(scale)


IN_NUMPY = Operator("acme::Rows", rows, infer=lambda x: (x.dtype, x.shape[:-1]))
IN_ONNX = Operator(
    "acme::Rows",
    """<scale: float = 1.0> (x) => (y) {
        axes = Constant<value_ints = [-1]>()
        mean = ReduceMean<keepdims = 0>(x, axes)
        factor = Constant<value_float: float = @scale>()
        y = Mul(mean, factor)
    }""",
)
MODEL = """(float[N, 4] x) => (float[N] y) {
    a = Relu(x)  b = acme.Rows<scale = 2.0>(a)  c = Neg(b)  y = Tanh(c)
}"""
EXPECTED = np.tanh(-2 * np.maximum(X, 0).mean(-1))


@pytest.fixture(params=[IN_NUMPY, IN_ONNX], ids=["numpy", "onnx"])
def operator(request):
    with request.param:
        yield request.param


def ops(model):
    return [node.op_type for node in model.graph]


def test_it_is_typed_and_so_is_what_follows(operator):
    _, custom, negated, _ = read_model(parse_model(MODEL)).graph
    for value in (*custom.outputs, *negated.outputs):
        assert (value.dtype, value.shape) == (ir.DataType.FLOAT, ir.Shape(["N"]))


@pytest.mark.parametrize("opset", [13, 18, 21])
@pytest.mark.parametrize("engines", [["cpu"], ["ascend-sim", "cpu"]])
@pytest.mark.parametrize("legalize", [False, True])
def test_it_runs_also_after_save_and_load(operator, opset, engines, legalize, tmp_path):
    model = parse_model(MODEL, opset=opset)
    np.testing.assert_allclose(run_reference(read_model(model), {"x": X})["y"], EXPECTED, 1e-5)
    with passmgr.compile(model, engines, options={"legalize": legalize}) as compiled:
        compiled.save(tmp_path / "saved")
    with passmgr.load(tmp_path / "saved") as loaded:
        np.testing.assert_allclose(loaded.run({"x": X})["y"], EXPECTED, 1e-5)


def test_only_a_numpy_reference_is_needed_to_load(operator, tmp_path):
    passmgr.compile(parse_model(MODEL), ["cpu"]).save(tmp_path / "saved")
    operator.unregister()
    if operator is IN_NUMPY:
        with pytest.raises(passmgr.PassmgrError, match=r"acme::Rows .* Install its plugin"):
            passmgr.load(tmp_path / "saved").run({"x": X})
    else:
        got = passmgr.load(tmp_path / "saved").run({"x": X})["y"]
        np.testing.assert_allclose(got, EXPECTED, 1e-5)


REPEATS = """(float[3, 4] x) => (float[3] y) <float[1, 2] w = {1, 5}> {
    a = acme.Rows(x)  b = acme.Rows(x)  dead = acme.Rows<scale = 3.0>(x)
    k = acme.Rows<scale = 2.0>(w)  y = Sum(a, b, k)
}"""


def test_it_is_merged_folded_and_dropped(operator):
    model = passmgr.optimize(parse_model(REPEATS))
    assert ops(model) == ["Rows", "Sum"]
    assert [v.const_value.numpy().tolist() for v in model.graph.initializers.values()] == [[6]]


def test_an_impure_one_is_left_alone():
    with Operator("acme::Rows", rows, infer=IN_NUMPY.infer, pure=False):
        assert ops(passmgr.optimize(parse_model(REPEATS))).count("Rows") == 4


def test_a_function_that_draws_is_not_merged():
    text = "(float[3] x) => (float[3] y) { a = acme.Noise(x) b = acme.Noise(x) y = Sub(a, b) }"
    with Operator("acme::Noise", "(x) => (y) { y = RandomUniformLike(x) }"):
        assert ops(passmgr.optimize(parse_model(text))).count("Noise") == 2


def test_one_that_shares_a_standard_name_keeps_its_own_meaning():
    text = """(float[2] x) => (float[2] y) <float[2] w = {1, 5}> {
        k = acme.Identity(w)  m = acme.Neg(k)  y = acme.Add(x, m)
    }"""
    same = {"infer": lambda x, *others: x}
    with (
        Operator("acme::Identity", np.square, **same),
        Operator("acme::Neg", np.sqrt, **same),
        Operator("acme::Add", np.multiply, **same),
    ):
        got = passmgr.compile(parse_model(text)).run({"x": np.float32([2, 3])})
    assert got["y"].tolist() == [2, 15]


def test_it_runs_in_loops_and_branches(operator):
    text = """(float[3, 4] x, bool go) => (float[3] y, float[2, 3] seen)
    <int64 trips = {2}, float[3] start = {1, 2, 3}> {
        y, seen = Loop(trips, "", start) <body = body (int64 i, bool c, float[3] s)
        => (bool more, float[3] next, float[3] row) {
            more = Identity(c)
            row = If(go) <
                then_branch = yes () => (float[3] a) { a = acme.Rows(x) },
                else_branch = no () => (float[3] b) { b = Neg(start) }>
            next = Add(s, row)
        }>
    }"""
    model = parse_model(text)
    compiled = passmgr.compile(model, ["cpu"])
    for go, row in ((True, X.mean(-1)), (False, -np.float32([1, 2, 3]))):
        feeds = {"x": X, "go": np.array(go)}
        for got in (compiled.run(feeds), run_reference(read_model(model), feeds)):
            np.testing.assert_allclose(got["y"], [1, 2, 3] + 2 * row, 1e-6)
            np.testing.assert_allclose(got["seen"], [row, row], 1e-6)


@pytest.mark.parametrize(
    "how",
    [
        "",
        "scan_input_axes = [1], scan_input_directions = [1],",
        "scan_output_axes = [-1], scan_output_directions = [1],",
    ],
)
def test_it_runs_in_a_scan_as_a_standard_operator_does(how):
    text = f"""(float[3, 4] x) => (float[1] last, float[A, B] y) <float[1] start = {{1}}> {{
        last, y = Scan <{how} num_scan_inputs = 1, body = body (float[1] s, float[K] row)
        => (float[1] next, float[K] out) {{
            moved = Add(row, s)  out = acme.Sin(moved)  next = ReduceSum(out)
        }}> (start, x)
    }}"""
    expected = onnx_runtime(parse_model(text.replace("acme.", "")), {"x": X})
    with Operator("acme::Sin", np.sin, infer=lambda x: x):
        assert_same(passmgr.compile(parse_model(text), ["cpu"]).run({"x": X}), expected, 1e-4, 1e-5)


def test_an_onnxscript_function_is_a_reference_that_can_be_sent():
    from onnxscript import opset18, script, values

    @script(values.Opset("other", 1))
    def twice(x):
        return opset18.Add(x, x)

    with pickle.loads(pickle.dumps(Operator("acme::Twice", twice))):
        compiled = passmgr.compile(
            parse_model("(float[3, 4] x) => (float[3, 4] y) { y = acme.Twice(x) }")
        )
    assert_same(compiled.run({"x": X}), {"y": 2 * X})


def test_several_results_optional_inputs_and_sizes_that_infer_cannot_follow():
    def halves(x, shift=None):
        return np.split(x if shift is None else x + shift, 2)

    def infer(x, shift=None):
        return [(x.dtype, (int(x.shape[0]) // 2,))] * 2

    text = "(float[N] x) => (float[M] y) { a, b = acme.Halves(x) y = Sub(b, a) }"
    with Operator("acme::Halves", halves, infer=infer):
        got = passmgr.compile(parse_model(text)).run({"x": np.float32([1, 2, 4, 8])})
    assert got["y"].tolist() == [3, 6]


def test_its_cost_is_told_or_follows_from_its_body():
    text = "(float[8, 4] x, float[4, 2] w) => (float[8, 2] y) { y = acme.Dense(x, w) }"
    body = "(x, w) => (y) { p = MatMul(x, w) y = Relu(p) }"
    with Operator("acme::Dense", body):
        assert work_of(read_model(parse_model(text)).graph[0]) == (2 * 8 * 4 * 2 + 16, 224, True)
    with Operator("acme::Dense", body, flops=lambda x, w: 100 * x.size):
        assert work_of(read_model(parse_model(text)).graph[0]).flops == 3200


@pytest.mark.parametrize(
    ("node", "said"),
    [
        ("acme.Rows<scal = 2.0>(x)", "no attribute 'scal'. Did you mean 'scale'"),
        ("acme.Rows(x, x)", "too many"),
    ],
)
def test_a_node_that_does_not_fit_is_named(operator, node, said):
    with pytest.raises(ModelError, match=f"'y' is no valid acme::Rows: .*{said}"):
        read_model(parse_model(f"(float[3, 4] x) => (float[3] y) {{ y = {node} }}"))


def test_a_declared_type_that_contradicts_it_is_refused(operator):
    with pytest.raises(ModelError, match="FLOAT, by the declaration of acme::Rows"):
        read_model(parse_model("(float[3, 4] x) => (int64[3] y) { y = acme.Rows(x) }"))


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        (lambda x, *, scale: x.mean(-1, dtype=np.float64), r"gave 'float64\[3\]', and its `infer`"),
        (lambda x, *, scale: x, r"gave 'float32\[3, 4\]'"),
        (lambda x, *, scale: np.negative(x, out=x), "read-only"),
    ],
)
def test_a_reference_is_held_to_its_declaration(reference, said):
    with Operator("acme::Rows", reference, infer=IN_NUMPY.infer):
        compiled = passmgr.compile(parse_model(MODEL), [Cpu()])
        with pytest.raises(EngineError, match=f"acme::Rows, on node 'b'.*{said}"):
            compiled.run({"x": X})


@pytest.mark.parametrize(
    ("name", "reference", "said"),
    [
        ("Rows", rows, "needs a domain"),
        ("ai.onnx::Rows", rows, "needs a domain"),
        ("acme::Rows", rows, "needs `infer`"),
        ("acme::Rows", 3, "needs an ONNX function or"),
        ("acme::Rows", "(x) => y", "no ONNX function"),
        ("acme::Rows", "(x) => (y) { y = other.Op(x) }", "calls 'other::Op'"),
    ],
)
def test_a_wrong_declaration_is_refused(name, reference, said):
    with pytest.raises(PluginError, match=said):
        Operator(name, reference)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("(x) => (y) { y = Foo(x) }", "ONNX refuses: No Op registered for Foo"),
        ("(x) => (y) { y = Add(x, z) }", "ONNX refuses: .* input 'z'"),
        ("(x) => (y) { z = Neg(x) }", "never computes 'y'"),
        ("(x) => (y) { y = Elu<alpha: float = @k>(x) }", "reads the attribute 'k'"),
    ],
)
def test_a_broken_function_is_refused_at_once(body, said):
    with pytest.raises(PluginError, match=said):
        Operator("acme::F", body)


def computed(nodes, result="float[A, B] y", x=X, **options):
    model = parse_model(f"(float[N, 4] x) => ({result}) {{ {nodes} }}")
    return passmgr.compile(model, ["cpu"], options=options).run({"x": x})["y"]


SCALE = "<k> (x, w) => (y) { c = Constant<value_float: float = @k>() m = Mul(x, c) y = Add(m, w) }"


@pytest.mark.parametrize(
    ("nodes", "said"),
    [
        ("y = acme.F(x, x)", "no valid acme::F: it lacks 'k'"),
        ("y = acme.F<k = 2.0>(x)", "no valid acme::F: it lacks 'w'"),
        ("z, y = acme.F<k = 2.0>(x, x)", "it has 2 results, and the operator gives 1"),
        ("y = acme.F<k = 2>(x, x)", "does not fit the body of acme::F"),
    ],
)
def test_a_call_that_does_not_fit_the_function_fails_to_compile(nodes, said):
    model = parse_model(f"(float[3, 4] x) => (float[3, 4] y) {{ {nodes} }}")
    with Operator("acme::F", SCALE), pytest.raises(passmgr.PassmgrError, match=said):
        passmgr.compile(model, ["cpu"])


def test_a_function_with_a_branch_is_typed():
    body = """(x) => (y) {
        total = ReduceSum<keepdims = 0>(x)  go = Cast<to = 9>(total)
        y = If(go) <then_branch = a () => (p) { p = Neg(x) },
                    else_branch = b () => (q) { q = Abs(x) }>
    }"""
    with Operator("acme::F", body):
        np.testing.assert_array_equal(computed("y = acme.F(x)"), -X)
        inner, _ = read_model(
            parse_model("(float[2] x) => (float[2] y) { a = acme.F(x) y = Abs(a) }")
        ).graph
    assert inner.outputs[0].dtype == ir.DataType.FLOAT


def test_attributes_need_not_be_keyword_only():
    def infer(x, axis=None):
        return x.dtype, [1 if at == axis else size for at, size in enumerate(x.shape)]

    with Operator("acme::F", lambda x, axis=1: x.sum(axis, keepdims=True), infer=infer):
        for given, shape in (("", [3, 1]), ("<axis = 0>", [1, 4])):
            assert computed(f"a = acme.F{given}(x) y = Shape(a)", "int64[2] y").tolist() == shape


def test_one_without_a_reference_may_have_any_attribute():
    with Operator("acme::Rows", infer=IN_NUMPY.infer):
        assert read_model(parse_model(MODEL)).graph[1].outputs[0].shape == ir.Shape(["N"])


@pytest.mark.parametrize("keeps", [lambda d: d != 1, lambda d: d - 1, lambda d: 2 * d != 2])
def test_a_branch_on_an_unknown_size_is_not_taken_for_good(keeps):
    with Operator("acme::F", np.squeeze, infer=lambda x: (x.dtype, [*filter(keeps, x.shape)])):
        for count, rank in ((1, 1), (3, 2)):
            assert computed("a = acme.F(x) s = Shape(a) y = Size(s)", "int64 y", X[:count]) == rank


@pytest.mark.parametrize("said", [(np.float32, (-1, 4)), (np.float32, ("n", 4)), (None, (3, 4))])
def test_a_wrong_answer_of_infer_is_named(said):
    operator = Operator("acme::F", np.negative, infer=lambda x: said)
    with operator, pytest.raises(PluginError, match="The `infer` of acme::F returned"):
        computed("y = acme.F(x)")


def test_a_changed_reference_is_not_taken_from_a_cache(tmp_path):
    for reference, expected in (
        ("(x) => (y) { y = Neg(x) }", -X),
        ("(x) => (y) { y = Abs(x) }", abs(X)),
        (np.square, X * X),
    ):
        with Operator("acme::F", reference, infer=lambda x: x):
            got = computed("y = acme.F(x)", graph_compiler_cache_dir=tmp_path)
            np.testing.assert_array_equal(got, expected)
            np.testing.assert_array_equal(passmgr.run_op("acme::F", X, engines=["cpu"]), expected)


def test_a_block_gives_back_the_declaration_that_it_hid():
    with Operator("acme::F", np.negative, infer=lambda x: x) as outer:
        with Operator("acme::F", np.abs, infer=lambda x: x), outer:
            pass
        np.testing.assert_array_equal(computed("y = acme.F(x)"), -X)


def test_float16_with_gears_stays_within_its_rounding(operator):
    options = {"input_shape": "x:-1,4", "dynamic_dims": "1;3", "dynamic_node_type": 1}
    options["precision_mode_v2"] = "fp16"
    with passmgr.compile(parse_model(MODEL), ["ascend-sim", "cpu"], options=options) as compiled:
        for count in (1, 3):
            got = compiled.run({"x": X[-count:]})["y"]
            np.testing.assert_allclose(got, EXPECTED[-count:], 4 * np.finfo(np.float16).eps)
            assert (got == got.astype(np.float16)).all()


def test_a_reference_may_return_a_buffer_that_it_fills_again():
    buffer = np.empty_like(X)
    with Operator("acme::F", lambda x: np.negative(x, out=buffer), infer=lambda x: x):
        got = computed("a = acme.F(x) b = acme.F(a) y = Sub(b, a)")
    np.testing.assert_array_equal(got, 2 * X)
