"""The summary, one node's story, and why two nodes are split."""

import itertools
import re

import networkx as nx
import onnx
import pytest
from hypothesis import given, settings, strategies as st

import passmgr
from passmgr.errors import OptionError
from passmgr.testing import models
from tests.ge.samples import ge_proto
from tests.partition.support import Toy, marked
from tests.support import DATA, saved

CHAIN = """g (float[2,2] x) => (float[2,2] e) {
    a = Relu(x)  b = MatMul(a, a)  c = Softmax(b)  d = Add(c, a)  e = Abs(d) }"""
CROSS = """g (float[2] x) => (float[2] b, float[2] d) {
    a = Relu(x)  b = Softmax(a)  c = Softmax(x)  d = Abs(c) }"""
FORK = "g (float[2] x) => (float[2] a, float[2] b) { a = Relu(x)  b = Softmax(x) }"


def explained(text=CHAIN, marks=None, **options):
    return passmgr.explain(marked(text, marks), host_ops=["Softmax"], options=options)


def test_the_summary():
    summary = explained().summary
    npu, cpu = summary["engines"]
    assert (npu["nodes"], npu["partitions"], npu["simulated"], cpu["nodes"]) == (4, 2, True, 1)
    assert (npu["flops"], npu["bytes"]) == (4 + 16 + 4 + 4, 32 + 48 + 48 + 32)
    assert [(f["reason"], f["nodes"]) for f in summary["fallbacks"]] == [
        ("Softmax is forced onto the host", ["c"])
    ]
    assert {boundary["value"] for boundary in summary["boundaries"]} == {"b", "c"}
    assert "ascend-sim (simulated)" in str(explained())


@pytest.mark.parametrize(
    ("text", "argument", "count", "paths"),
    [
        (CHAIN, "one path", 3, 1),
        (FORK, "each kind", 2, 2),
        (CROSS, "either start", 3, 2),
    ],
)
def test_paths_prove_the_bound(text, argument, count, paths):
    explanation = explained(text)
    (proof,) = explanation.summary["proof"]
    assert (proof["argument"], proof["at_least"], len(proof["paths"])) == (argument, count, paths)
    assert explanation.summary["lower_bound"] == count
    assert f"at least {count}" in str(explanation)


def test_an_original_name_finds_what_it_became():
    text = """g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1,2,3,4}, float[2] k = {1,2}> {
        same = Identity(x)  m = MatMul(same, w)  y = Add(m, k) }"""
    explanation = passmgr.explain(marked(text))
    story = explanation.node("m")
    (node,) = story["nodes"]
    assert (story["original_op"], node["op"], node["engine"]) == ("MatMul", "Gemm", "ascend-sim")
    assert {"m", "y"} <= set(node["origins"])
    assert "fuse-matmul-add" in [touch["pass"] for touch in story["passes"]]
    assert [(v["chosen"], v["supported"]) for v in node["verdicts"]] == [
        (True, True),
        (False, True),
    ]
    assert "remove-noops" in [touch["pass"] for touch in explanation.node("same")["passes"]]
    with pytest.raises(OptionError, match=r"No node is named 'sane'. Did you mean 'same'"):
        explanation.node("sane")


def test_a_dead_node_was_optimised_away(cli, tmp_path):
    path = saved(marked("g (float x) => (float y) { dead = Abs(x)  y = Neg(x) }"), tmp_path)
    assert "The Abs 'dead' was optimised away.\nPasses:\n  dce: removed it" in (
        cli("explain", path, "--node", "dead").out
    )
    cli("explain", path, "--why-split", "dead", "y").refused("'dead' was optimised away")


@pytest.mark.parametrize(
    ("pair", "marks", "options", "cause"),
    [
        ("ab", None, {}, "together"),
        ("bc", None, {}, "engine"),
        ("db", None, {}, "second path"),
        ("de", {"e": {"_stream_label": "s"}}, {}, "label"),
        ("ab", None, {"partition_mode": "atomic"}, "sub-engine"),
        ("de", None, {"max_partition_nodes": 1}, "limit"),
    ],
)
def test_why_two_nodes_are_split(pair, marks, options, cause):
    split = explained(marks=marks, **options).why_split(*pair)
    assert split["cause"] == cause
    assert [step["name"] for step in split["path"]] == (list("bcd") if pair == "db" else [])


def test_a_path_may_part_only_the_partitions():
    text = """g (float[2] x) => (float[2] t, float[2] d) {
        a = Relu(x)  t = Neg(a)  b = Softmax(a)  d = Abs(b) }"""
    split = explained(text).why_split("t", "d")
    assert (split["cause"], [step["name"] for step in split["path"]]) == ("second path", [*"abd"])


def test_the_strategy_may_be_to_blame():
    text = "g (float[2] x) => (float[2] a, float[2] b) { a = Relu(x)  b = Softmax(x) }"
    explanation = passmgr.explain(marked(text), options={"partition_strategy": "merge"})
    assert explanation.why_split("a", "b")["cause"] == "strategy"


@settings(max_examples=25)
@given(models(min_steps=4, control_flow=False), st.data())
def test_every_answer_holds_in_the_graph(sample, data):
    ops = sorted({node.op_type for node in sample.model.graph.node})
    npu = Toy("npu", [op for op in ops if data.draw(st.booleans())])
    explanation = passmgr.explain(sample.model, [npu, "cpu"], options={"opt_level": 0})
    graph, summary = explanation.to_networkx(nodes=True), explanation.summary
    assert sum(proof["at_least"] for proof in summary["proof"]) == summary["partitions"]
    for path in (path for proof in summary["proof"] for path in proof["paths"]):
        assert nx.is_path(graph, [name for run in path for name in run["nodes"]])
    for a, b in itertools.islice(itertools.combinations(graph, 2), 30):
        split = explanation.why_split(a, b)
        ours, theirs = graph.nodes[a], graph.nodes[b]
        apart = "engine" if ours["engine"] != theirs["engine"] else "second path"
        assert split["cause"] == ("together" if ours["partition"] == theirs["partition"] else apart)
        for x, y in itertools.pairwise(split["path"]):
            assert graph.has_edge(x["name"], y["name"]) or x["partition"] == y["partition"]
        assert len({step["partition"] for step in split["path"]}) >= 3 * (
            apart == split["cause"] != "engine"
        )


def test_a_dump_is_explained(cli, tmp_path):
    (tmp_path / "dump.txt").write_text(ge_proto())
    report = cli("explain", tmp_path / "dump.txt", "--json", "--node", "add").json
    assert (report["node"][0]["nodes"][0]["engine"], report["fallbacks"]) == ("AIcoreEngine", [])
    assert cli("explain", tmp_path / "dump.txt", "--what-if").status == 0


def test_names_stay_text(cli, tmp_path):
    proto = marked(CHAIN)
    name = proto.graph.node[2].name = '<script>"\\N&lt;\x1b[2J\n'
    onnx.save(proto, tmp_path / "m.onnx")
    outcome = cli("explain", tmp_path / "m.onnx", "--host-op=Softmax", "--node", name)
    assert "<script>" in outcome.out
    assert "\x1b" not in outcome.out
    dot = passmgr.explain(proto).to_dot(nodes=True)
    assert r'label="Softmax\n<script>\"\\N&amp;lt;\\x1b[2J\\n"' in dot


def test_a_plan_exports(cli, tmp_path):
    graph = explained().to_networkx()
    assert sorted(graph.edges(data="bytes")) == [(0, 1, 16), (0, 2, 16), (1, 2, 16)]
    assert (graph.nodes[1]["engine"], graph.nodes[1]["nodes"]) == ("cpu", ["c"])
    path = saved(marked(CHAIN), tmp_path)
    assert cli("explain", path, "--host-op=Softmax", "--dot", tmp_path / "p.dot").status == 0
    assert (tmp_path / "p.dot").read_text().count(" -> ") == 3


def test_each_control_node_counts_in_the_proof(tmp_path):
    def branch(name, x):
        arms = (
            f"{arm}_branch = {name}{arm} () => (float[2] {name}{arm}) {{ {name}{arm} = {op}({x}) }}"
            for arm, op in (("then", "Softmax"), ("else", "Neg"))
        )
        return f"{name} = If<{', '.join(arms)}>(c)"

    steps = f"a = Relu(x)  {branch('p', 'a')}  {branch('q', 'p')}  y = Abs(q)"
    summary = explained(f"g (float[2] x, bool c) => (float[2] y) {{ {steps} }}").summary
    assert [proof["at_least"] for proof in summary["proof"]] == [4, 1, 1, 1, 1]
    assert summary["lower_bound"] == summary["partitions"] == 8


def test_dot_nests_bodies_in_their_control_nodes():
    dot = passmgr.explain(DATA / "cases/nested_capture/model.onnx", host_ops=["Add"]).to_dot()
    outline = "".join(re.findall(r"[{}]|p\d(?= \[label=.\d)", dot))
    assert outline == "{p0{p1{p2{p3{p4}{p5}}}}}"


@pytest.mark.parametrize(("name", "hint"), [("x", "which 'a' reads"), ("Abs", "operator of 'e'")])
def test_a_name_of_something_else_leads_to_a_node(name, hint):
    with pytest.raises(OptionError, match=hint):
        explained().node(name)
