"""`partition` and `explain` must give without the IR what they give with it."""

import random
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from onnx import helper, numpy_helper

from passmgr.compiler.legalize.precision import has_narrow_floats
from passmgr.engines.cpu import Cpu
from passmgr.ir import table
from passmgr.ir.reading import open_model, read_model
from passmgr.ir.table import NeedsIr, NodeTable
from passmgr.protocols.target import Target
from passmgr.report import dry_run
from passmgr.testing import models
from tests.support import CASES, DATA, Case, engine_file, model, saved

UNOPTIMISED = "--set=opt_level=0"
EDGE = ["--engine", DATA / "edge.toml", "--engine", "cpu"]
CHAIN = """g (float[2] x) => (float[2] y) {
    [a] a = Neg(x)  [b] b = Sin(a)  [c] c = Neg(b)  [d] y = Sin(c) }"""


def both_ways(cli, source, folder, *flags):
    """Assert that the two ways agree, and return why the first needed the IR, if it did."""
    for name in "ab":
        (folder / name).mkdir(exist_ok=True)
    quick = cli("partition", source, "-o", folder / "a/cut.onnx", "--json", *flags)
    watched = ["--reproducer", folder / "unused"]
    slow = cli("partition", source, "-o", folder / "b/cut.onnx", "--json", *flags, *watched)
    said = [re.sub(r"(?m)^\[\d+ s\].*\n", "", each.err) for each in (quick, slow)]  # no progress
    assert (quick.status, said[0]) == (slow.status, said[1])
    if quick.status:
        return quick.err
    assert slow.json["needs_ir"]
    own = dict.fromkeys(("needs_ir", "seconds", "written"))
    assert quick.json | own == slow.json | own
    assert (folder / "a/cut.onnx").read_bytes() == (folder / "b/cut.onnx").read_bytes()
    return quick.json["needs_ir"]


def explains_without_ir(cli, source, folder, *flags):
    """Assert that both ways print the same, and return whether the plain one did without the IR."""
    with mock.patch.object(dry_run, "run_dry", wraps=dry_run.run_dry) as with_ir:
        plain = cli("explain", source, *flags)
    slow = cli("explain", source, *flags, "--dot", folder / "plan.dot")
    assert (plain.status, plain.out) == (0, slow.out)
    return not with_ir.called


def assert_same_types(source):
    found = NodeTable.of(open_model(source))
    _, samples = found.sample(found.signatures)

    def seen(node):
        values = (v for v in (*node.inputs, *node.outputs) if v is not None and v.name)
        return node.op_type, [(v.type, str(v.shape)) for v in values]

    expected = list(map(seen, read_model(source).graph))
    assert [seen(samples[number]) for number in found.signatures] == expected


def repetitive(seed, size=60):
    """A model of few signatures, with all that a signature must tell apart."""
    rng = random.Random(seed)
    dims = [rng.choice([2, "N", None]), 4]
    tensors = [numpy_helper.from_array(np.eye(4, dtype=np.float32), f"w{n}") for n in range(3)]
    nodes, values, infos = [], ["x"], []

    def add(op, *inputs, outputs=1, **attributes):
        names = [f"v{len(nodes)}_{n}" for n in range(outputs)]
        name = rng.choice([f"n{len(nodes)}", f"n{len(nodes)}", "", "twice"])
        nodes.append(helper.make_node(op, inputs, names, name, **attributes))
        return names[0] if outputs == 1 else names

    def constant(array):
        if rng.random() < 0.5:
            return add("Constant", value=numpy_helper.from_array(array))
        tensors.append(numpy_helper.from_array(array, f"k{len(tensors)}"))
        return tensors[-1].name

    def quantised(value):
        scale = constant(np.array(rng.random() + 0.1, np.float32))
        return add("DequantizeLinear", add("QuantizeLinear", value, scale), scale)

    def reshaped(value):
        shape = rng.choice([[-1], [-1, 2, 2], [0, 2, 2]])
        other = add("Softmax", add("Reshape", value, constant(np.array(shape))))
        return add("Reshape", other, constant(np.array([-1, 4])))

    steps = [
        lambda a, b: add(rng.choice(["Add", "Mul", "Div"]), a, b),
        lambda a, b: add(rng.choice(["Relu", "Softmax", "Sin", "Softplus"]), a),
        lambda a, b: add("MatMul", a, f"w{rng.randrange(3)}"),
        lambda a, b: add("Cast", add("Abs", add("Cast", a, to=rng.choice([6, 7, 11]))), to=1),
        lambda a, b: add("Concat", *add("Split", a, outputs=2, axis=1, num_outputs=2), axis=1),
        lambda a, b: add("Clip", a, "", constant(np.array(6, np.float32))),
        lambda a, b: reshaped(a),
        lambda a, b: add("Add", a, constant(np.full(4, rng.random(), np.float32))),
        *[lambda a, b: quantised(a)] * rng.choice([0, 4]),
    ]
    while len(nodes) < size:
        values.append(rng.choice(steps)(*(rng.choice(values[-4:]) for _ in range(2))))
        if rng.random() < 0.2:
            infos.append(helper.make_tensor_value_info(values[-1], 1, rng.choice([None, dims])))
        if rng.random() < 0.1 and seed % 2:
            marks = [("_stream_label", "s"), ("_specified_engine_name", "cpu"), ("note", "x")]
            helper.set_metadata_props(nodes[-1], dict([rng.choice(marks)]))
    if rng.random() < 0.3:
        rng.shuffle(nodes)
    ends = [helper.make_tensor_value_info(name, 1, dims) for name in ("x", *values[-2:])]
    graph = helper.make_graph(nodes, "g", ends[:1], ends[1:], tensors, value_info=infos)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


FLAGS = [
    ["--host-op", "Softmax"],
    EDGE,
    ["--host-op", "Relu", "--set", "partition_mode=atomic"],
    [*EDGE, "--set", "partition_strategy=merge", "--set", "max_partition_nodes=1000"],
    ["--host-op", "Sin", "--set", "topo_sorting_mode=1", "--set", "keep_qdq_together=false"],
]


@pytest.mark.parametrize("seed", range(15))
def test_models_that_repeat_themselves(seed, cli, tmp_path):
    source = saved(repetitive(seed), tmp_path)
    assert_same_types(source)
    assert both_ways(cli, source, tmp_path, *FLAGS[seed % len(FLAGS)]) is None
    assert explains_without_ir(cli, source, tmp_path, UNOPTIMISED, *FLAGS[seed % len(FLAGS)])


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(models(control_flow=False))
def test_generated_models(cli, tmp_path, sample):
    assume(open_model(sample.model).file.is_flat)  # SequenceMap has a body too
    source = saved(sample.model, tmp_path)
    assert_same_types(source)
    assert both_ways(cli, source, tmp_path, *EDGE) is None
    is_narrow = has_narrow_floats(read_model(source))
    assert explains_without_ir(cli, source, tmp_path, UNOPTIMISED, *EDGE) != is_narrow


NEED_THE_IR = {
    **dict.fromkeys(("capture_cycle", "constant_condition"), "it has control flow"),
    **dict.fromkeys(("loop_zero_trip", "nested_capture", "fold_explosion"), "it has control flow"),
    **dict.fromkeys(("function_attr_refs", "metadata"), "it has local functions"),
    "sparse_initializer": "it has sparse tensors or lists of them, or is over 1.5 GB",
}


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_cases(folder, cli, tmp_path):
    case = Case(folder)
    flags = [f"--host-op={op}" for op in case.host_ops]
    assert both_ways(cli, case.model, tmp_path, *flags) == NEED_THE_IR.get(folder.name)
    needs_ir = folder.name in NEED_THE_IR or has_narrow_floats(read_model(case.model))
    assert explains_without_ir(cli, case.model, tmp_path, UNOPTIMISED, *flags) != needs_ir


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[2] x, float[N] unread) => (float[2] y) { y = Neg(x) }",
        "g (float[2] x) => (float[2] x) { }",
        "g (float[2] x, float[2] w) => (float[2] y, float[2] x, float[2] k, float[2] a) "
        "<float[2] w = {1, 2}, float[2] k = {3, 4}> { a = Add(x, w)  b = Sin(a)  y = Mul(b, k) }",
        "g (float[9, 9] x) => (int64[2] s, float[9, 9] y) "
        "{ a = Neg(x)  b = Abs(a)  s = Shape(a)  c = Shape(b)  d = Sin(b)  y = Reshape(d, c) }",
    ],
)
def test_explaining_odd_ends(graph, cli, tmp_path):
    source, flags = saved(model(graph), tmp_path), ["--host-op=Sin", "--host-op=Shape"]
    assert explains_without_ir(cli, source, tmp_path, UNOPTIMISED, *flags)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        [UNOPTIMISED, "--set=precision_mode_v2=fp16"],
        [UNOPTIMISED, "--set=partition_mode=second"],
    ],
)
def test_explaining_what_passes_may_rewrite_gets_the_ir(flags, cli, tmp_path):
    assert not explains_without_ir(cli, saved(model(CHAIN), tmp_path), tmp_path, *flags)


@pytest.mark.parametrize("key", ["passes", "early_passes"])
def test_explaining_for_an_engine_with_passes_gets_the_ir(key, cli, tmp_path):
    toy = engine_file(tmp_path, f'ops = ["*"]\n{key} = "cse"')
    source = saved(model(CHAIN), tmp_path)
    assert not explains_without_ir(cli, source, tmp_path, UNOPTIMISED, "--engine", toy)


def test_a_constant_node_has_content_only_if_some_reader_may_look_at_it():
    nodes = "".join(
        f"k{n} = Constant<value = int64[2] {{{n + 1}, 4}}>()  v{n} = Add(x, k{n})\n"
        for n in range(4)
    )
    more = "a = Expand(x, k0)  b = Expand(x, k1)"
    proto = model(f"g (int64[1] x) => (int64[1] x) {{ {nodes} {more} }}")
    assert NodeTable.of(open_model(proto)).signatures.tolist() == [0, 1, 2, 3, 4, 5, 4, 5, 6, 7]
    assert_same_types(proto)


def test_biases_split_no_signature_but_the_scales_of_a_resize_do():
    def signatures(step, first, second):
        constants = f"float[4] a = {{{first}}}, float[4] b = {{{second}}}"
        nodes = f"p = {step}a)  q = {step}b)  y = Concat<axis = 0>(x, x)"
        proto = model(
            f"g (float[1, 1, 4, 4] x) => (float[2, 1, 4, 4] y) <{constants}> {{ {nodes} }}"
        )
        return NodeTable.of(open_model(proto)).signatures.tolist()

    for step in ("Add(x, ", "Mul(x, ", "LayerNormalization(x, "):
        assert signatures(step, "1, 1, 2, 2", "1, 1, 3, 3") == [0, 0, 1]
    assert signatures('Resize(x, "", ', "1, 1, 2, 2", "1, 1, 3, 3") == [0, 1, 2]


def test_alike_layers_share_their_signatures_whatever_their_scales():
    layers = "".join(
        f"q{n} = QuantizeLinear(v{n}, s{n})  d{n} = DequantizeLinear(q{n}, s{n})  "
        f"z{n} = NonZero(d{n})  v{n + 1} = Relu(d{n})\n"
        for n in range(50)
    )
    scales = ", ".join(f"float s{n} = {{{n + 1}}}" for n in range(50))
    proto = model(f"g (float[N] v0) => (float[N] v50) <{scales}> {{ {layers} }}")
    assert NodeTable.of(open_model(proto)).signatures.max() + 1 == 6  # the two ends differ


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--optimize"], "a pass may rewrite it"),
        (["--set", "placement=cost"], "the option placement is given"),
        (["--set", "max_partition_nodes=1"], "a cap on the size"),
    ],
)
def test_what_looks_at_neighbours_gets_the_ir(flags, why, cli, tmp_path):
    source = saved(model(CHAIN), tmp_path)
    assert both_ways(cli, source, tmp_path, *flags).startswith(why)


def test_an_engine_with_a_least_size_gets_the_ir(cli, tmp_path):
    toy = engine_file(tmp_path, 'ops = ["Neg"]\nmin_partition_nodes = 2')
    source = saved(model(CHAIN), tmp_path)
    assert "toy" in both_ways(cli, source, tmp_path, "--engine", toy, "--engine", "cpu")


def test_a_subclass_with_its_own_support_must_say_by_signature_again():
    class Renamed(Cpu):
        name = "renamed"

    class Choosy(Cpu):
        def support(self, model):
            return {}

    assert [Target.of(e).by_signature for e in (Cpu, Renamed, Choosy)] == [True, True, False]


def test_an_error_counts_all_its_nodes_and_a_warning_comes_once(cli, tmp_path):
    toy = engine_file(tmp_path, 'ops = ["Neg"]')
    flags = ["--engine", toy, "--host-op", "Cosh"]
    said = both_ways(cli, saved(model(CHAIN), tmp_path), tmp_path, *flags)
    assert "No engine takes 2 nodes" in said
    assert said.count("matches no node") == 1


def test_types_that_do_not_fit_are_refused(cli, tmp_path):
    wrong = model("g (float[2] x, int64[2] i) => (float[2] y) { y = Add(x, i) }")
    assert "do not fit together" in both_ways(cli, saved(wrong, tmp_path), tmp_path)


def test_too_many_signatures_are_left_to_the_ir(monkeypatch):
    monkeypatch.setattr(table, "FREE_SIGNATURES", 2)
    with pytest.raises(NeedsIr, match="too unlike"):
        NodeTable.of(open_model(model(CHAIN)))
