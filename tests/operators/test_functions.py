"""An engine that knows a function gets it whole, and the others get its body."""

import copy
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import onnx
import pytest

import passmgr
from passmgr.ir.reading import read_model
from tests.operators.support import Npu, placed
from tests.operators.test_declared import EXPECTED, IN_NUMPY, IN_ONNX, MODEL, X
from tests.support import assert_same, engine_file, model, onnx_runtime, saved

FUNCTIONS = """
<domain: "acme", opset_import: ["": 18]>
Swish <alpha: float = 1.0> (x) => (y) {
    a = Constant<value_float: float = @alpha>()  m = Mul(x, a)  s = Sigmoid(m)  y = Mul(x, s)
}
<domain: "acme", opset_import: ["": 18, "acme": 1]>
Block (x, unused) => (y, z) { s = acme.Swish<alpha = 3.0>(x)  y = Neg(s)  z = Abs(s) }
"""
CALLS = model(
    """g (float[3, 4] x) => (float[12] y) {
        r = Tanh(x)  [first] a = acme.Swish<alpha = 2.0>(r)  [second] b, c = acme.Block(a, x)
        d = Add(b, c)  n = Size(d)  zero = Constant<value_ints = [0]>()  s = Unsqueeze(n, zero)
        y = Reshape(d, s)
    }"""
    + FUNCTIONS,
    acme=1,
)


def checked(engines, source=CALLS, host_ops=None, **options):
    compiled = passmgr.compile(source, engines, host_ops, {"legalize": False, **options})
    assert_same(compiled.run({"x": X}), onnx_runtime(source, {"x": X}))
    return compiled


@pytest.mark.parametrize(
    ("ops", "got"),
    [
        ("acme::Block acme::Swish", [["acme::Swish", "acme::Block"]]),
        ("acme::Swish", [["acme::Swish", "acme::Swish"]]),
        ("acme::Block", [["acme::Block"]]),
    ],
)
def test_the_outermost_call_that_it_knows_is_kept(ops, got):
    checked([npu := Npu(ops=ops), "cpu"])
    assert npu.got == got


def test_shapes_are_known_past_a_kept_call():
    checked([npu := Npu(ops="acme::Block acme::Swish Tanh Add Reshape"), "cpu"])
    assert npu.got == [["Tanh", "acme::Swish", "acme::Block", "Add", "Reshape"]]


def test_one_that_takes_anything_gets_bodies():
    checked([npu := Npu(ops="*"), "cpu"])
    assert npu.got and not any("::" in op for op in npu.got[0])


def test_one_that_overlooks_domains_gets_the_body_of_a_namesake():
    class ByType(Npu):
        def support(self, model):
            return {n: passmgr.Verdict.unless(n.op_type not in "Relu Neg") for n in model.graph}

    function = '<domain: "acme", opset_import: ["": 18]> Relu (x) => (y) { y = Neg(x) }'
    source = model("g (float[3, 4] x) => (float[3, 4] y) { y = acme.Relu(x) }" + function, acme=1)
    checked([npu := ByType(), "cpu"], source)
    assert npu.got == [["Neg"]]


def test_one_that_fails_on_unknown_operators_gets_bodies():
    class Strict(Npu):
        def support(self, model):
            for node in model.graph:
                onnx.defs.get_schema(node.op_type)
            return super().support(model)

    checked([npu := Strict(ops="Sigmoid"), "cpu"])
    assert npu.got[0] == ["Sigmoid"]


def test_an_earlier_engine_gets_the_body():
    first, second = Npu(ops="Mul Sigmoid", name="first"), Npu(ops="acme::Swish")
    checked([first, second, "cpu"])
    assert not second.got
    assert {op for part in first.got for op in part} == {"Mul", "Sigmoid"}


def test_a_body_is_legalized_for_an_earlier_engine():
    first = Npu(ops="Mul Tanh Add Neg Abs Reshape", name="first")
    assert [e for e, _ in placed(checked([first, Npu(ops="acme::Swish")], legalize=True))] == [
        "first"
    ]


def test_a_call_that_is_vetoed_or_fails_still_runs():
    class Vetoing(Npu):
        def veto(self, part):
            return "too small"

    class Failing(Npu):
        def compile(self, part, out):
            raise passmgr.NodesRefused({node.name: "no kernel" for node in part.graph})

    assert placed(checked([Vetoing(ops="acme::Swish"), "cpu"]))[0][0] == "cpu"
    with pytest.warns(passmgr.PassmgrWarning, match="no kernel"):
        assert {e for e, _ in placed(checked([Failing(ops="acme::Swish"), "cpu"]))} == {"cpu"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("forced", ["Sigmoid", "acme::Swish"])
def test_host_ops_hold_for_the_call_and_inside_it(forced):
    checked([npu := Npu(ops="acme::Swish Tanh"), "cpu"], host_ops=[forced])
    assert npu.got == [["Tanh"]]


def test_the_cache_tells_two_bodies_apart(tmp_path):
    other = copy.deepcopy(CALLS)
    other.functions[0].node[2].op_type = "Softsign"
    for source in (CALLS, other):
        checked([Npu(ops="acme::Block"), "cpu"], source, graph_compiler_cache_dir=tmp_path)


def test_optimize_still_inlines():
    engines = [Npu(ops="acme::Swish"), "cpu"]
    assert not passmgr.optimize(CALLS, engines=engines, options={"legalize": False}).functions


def test_from_the_command_line(cli, tmp_path):
    path, npu = saved(CALLS, tmp_path), engine_file(tmp_path, 'ops = ["acme::Swish"]')
    engines = ("--engine", npu, "--engine", "cpu", "--set", "legalize=false")
    ran = cli("run", path, *engines, "--check")
    assert ran.status == 0 and "Check passed" in ran.out
    assert "Sigmoid" not in ran.out
    for flags in ((), ("--optimize",)):
        assert cli("partition", path, *engines, *flags, "-o", tmp_path / "cut.onnx").status == 0
        assert cli("merge", tmp_path / "cut.onnx", "-o", tmp_path / "whole.onnx").status == 0
        for name in ("cut.onnx", "whole.onnx"):
            assert_same(onnx_runtime(tmp_path / name, {"x": X}), onnx_runtime(CALLS, {"x": X}))


@pytest.mark.parametrize("opset", [13, 18])
def test_a_declared_function_is_legalized_for_the_others(opset):
    source = passmgr.testing.parse_model(MODEL, opset=opset)
    with IN_ONNX:
        for ops, middle in (("acme::Rows", ["acme::Rows"]), ("ReduceSum Mul", None)):
            npu = Npu(ops=f"Relu Neg Tanh {ops}")
            compiled = passmgr.compile(source, [npu, "cpu"])
            np.testing.assert_allclose(compiled.run({"x": X})["y"], EXPECTED, 1e-5)
            assert [engine for engine, _ in placed(compiled)] == ["npu"]
            assert npu.got[0][1:-2] == middle or (not middle and "ReduceSum" in npu.got[0])


class Isolated(Npu):
    isolated = True


def test_a_registered_operator_reaches_children_and_workers():
    source = passmgr.testing.parse_model(MODEL)
    with IN_NUMPY, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for engine, executor in ((Isolated(ops="*"), None), (Npu(ops="*"), pool)):
            options = {"verify_engines": executor is None}
            compiled = passmgr.compile(source, [engine], options=options, executor=executor)
            assert not engine.got
            np.testing.assert_allclose(compiled.run({"x": X})["y"], EXPECTED, 1e-5)


@pytest.mark.parametrize("reader", ["cpu", "onnxruntime{provider=CPU}", Npu(ops="*", name="next")])
def test_an_operator_that_nothing_types_is_named(reader):
    class Vendor(Npu):
        def compile(self, part, out):
            pass

    source = passmgr.testing.parse_model(MODEL)
    assert read_model(source).graph[1].outputs[0].type is None
    with pytest.raises(passmgr.PassmgrError, match="result types of the acme::Rows node 'b'"):
        passmgr.compile(source, [Vendor(ops="acme::Rows Neg"), reader])


@pytest.mark.parametrize(("axis", "is_raised"), [(1, True), (0, False)])
def test_a_kept_function_follows_the_model_to_another_opset(axis, is_raised):
    source = model(
        f"""g (float[3, 4] x) => (float[3, 4] y) <float half = {{0.5}}, float one = {{1}},
            float root = {{1.4142135}}> {{
            a = acme.Soft<axis = {axis}>(x)
            d = Div(a, root)  e = Erf(d)  p = Add(e, one)  m = Mul(a, p)  y = Mul(m, half)
        }}
        <domain: "acme", opset_import: ["": 11]> Soft <axis> (x) => (y) {{
            s = Softmax<axis: int = @axis>(x)  m = ReduceMean<axes = [0]>(s)  y = Sub(s, m)
        }}""",
        opset=11,
        acme=1,
    )
    checked([npu := Npu(ops="acme::Soft Gelu"), "cpu"], source)
    assert npu.got == [["acme::Soft", "Gelu"] if is_raised else ["acme::Soft"]]
    if is_raised:  # the converted body serves an engine that does not know it
        checked([Npu(ops="Softmax ReduceMean Sub", name="first"), npu, "cpu"], source)
