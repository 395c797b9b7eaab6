"""The engine on Qualcomm's own compiler. What runs is emulated."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import passmgr
from passmgr.engines.qnn.engine import Qnn
from passmgr.errors import EngineError
from passmgr.ir.reading import read_model
from passmgr.protocols.engines import Verdict
from passmgr.protocols.errors import NodesRefused
from passmgr.testing import check_engine
from tests.qnn.helpers import (
    X,
    assert_near,
    chain,
    compiled,
    layout,
    needs_qnn,
    reasons,
    weighted,
)
from tests.support import model, saved

pytestmark = needs_qnn
CONVOLUTIONS = weighted(
    """g (float[1,3,8,8] x) => (float[1,5] y) {
    a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
    d = Flatten(c) e = MatMul(d, v) y = Softmax(e) }""",
    w=(4, 3, 3, 3),
    v=(64, 5),
)
GELU = """g (float[2,4] x) => (float[2,4] y) <float r={1.4142135}, float one={1}, float half={0.5}>
    { a = Div(x, r) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half) }"""


@pytest.fixture
def questions(monkeypatch):
    """The number of nodes in each question that this process puts to the compiler."""
    asked, ask = [], Qnn.ask

    def counting(self, question, folder):
        asked.append(len(question.graph.node))
        return ask(self, question, folder)

    monkeypatch.setattr(Qnn, "ask", counting)
    return asked


def verdicts(proto, **given):
    return list(Qnn(**given).support(read_model(proto)).values())


def test_conformance():
    report = check_engine("qnn", ops=[])
    assert {"convolution", "products", "casts", "nan and infinity"} <= set(report.passed)
    assert "32 bits" in report.refused["large integers"]
    assert "empty" in report.refused["empty tensors"]


def test_a_run_is_called_emulated_and_is_checked_as_float16(cli, tmp_path):
    outcome = cli("run", saved(CONVOLUTIONS, tmp_path), "--engine", "qnn", "--check")
    assert outcome.status == 0, outcome.err
    assert "100% on qnn (emulated)" in outcome.out
    assert "within the tolerance of float16" in outcome.out
    assert "QAIRT" in outcome.out
    assert "simulated" not in outcome.out


def test_a_saved_folder_runs_as_it_was_compiled(tmp_path):
    built = compiled(chain("Relu", "Tanh"))
    built.save(tmp_path / "out")
    assert passmgr.load(tmp_path / "out").run(X)["y"].tolist() == built.run(X)["y"].tolist()
    for name in ("plugin", "qnn"):
        kept = Path(__file__).parent / f"formats/{name}-v1.json"
        written = tmp_path / f"out/partitions/0/{name}.json"
        assert json.loads(written.read_text()) == json.loads(kept.read_text())


def test_the_compiler_gives_the_reasons():
    built = compiled(proto := chain("Relu", "Hardmax", "Neg"), legalize=False)
    assert layout(built) == ["qnn", "cpu", "qnn"]
    assert reasons(built) == {"Hardmax_1": "QNN has no operator for Hardmax"}
    assert_near(built.run(X), proto, X)
    (verdict,) = verdicts(model("g (int8[4] x) => (int8[4] y) { y = Add(x, x) }"))
    assert (verdict.reason, verdict.kind) == ("QNN does not take this Add of int8", "type")


def test_a_refused_operator_is_rewritten_into_what_the_compiler_takes():
    built = compiled(proto := chain("Tanh", "Softsign", "Celu", "Neg"))
    assert layout(built) == ["qnn"]
    assert_near(built.run(X), proto, X)


def test_fused_embeddings_become_one_partition():
    proto = weighted(
        """g (int32[1,4] input_ids, int32[1,4] mask) => (float[1,4,8] y, int32[1] n) {
        y, n = com.microsoft.EmbedLayerNormalization(
            input_ids, "", words, places, "", k, b, mask) }""",
        words=(9, 8),
        places=(4096, 8),
        k=(8,),
        b=(8,),
    )
    proto.opset_import.add(domain="com.microsoft", version=1)
    inputs = {"input_ids": np.int32([[8, 0, 3, 3]]), "mask": np.int32([[1, 1, 1, 0]])}
    built = compiled(proto)
    assert layout(built) == ["qnn"]
    assert_near(built.run(inputs), proto, inputs)


def test_nodes_of_constants_are_folded_since_the_compiler_fails_on_some(recwarn):
    proto = weighted(
        """g (float[64,8] x) => (float[64,8] y) <int64[2] size={64, 8}> {
        ones = ConstantOfShape<value=float[1]{1}>(size) a = MatMul(ones, w)
        b = LayerNormalization(a, k) y = Add(x, b) }""",
        w=(8, 8),
        k=(8,),
    )
    inputs = {"x": np.ones((64, 8), "f")}
    built = compiled(proto, disable_passes=["fold-constants"])
    assert [(part.engine, part.nodes) for part in built.partitions] == [("qnn", ["Add_3"])]
    assert not recwarn
    assert_near(built.run(inputs), proto, inputs)


def test_a_piece_without_inputs_compiles(tmp_path):
    """Or the search for the node at fault would blame it."""
    text = "g () => (float[2] y) <int8[2] w={2, -4}, float k={0.5}> { y = DequantizeLinear(w, k) }"
    Qnn().compile(read_model(model(text)), tmp_path)
    assert Qnn().load(tmp_path).run({})["y"].tolist() == [1, -2]


def test_a_node_that_is_taken_only_with_its_neighbours_stays_with_them():
    assert not any(verdicts(chain("Erf")))
    found = verdicts(model(GELU))
    assert all(found)
    assert len({verdict.together for verdict in found} - {None}) == 1


def test_a_model_is_one_question_and_is_not_asked_about_again(questions):
    first = verdicts(CONVOLUTIONS)
    assert questions[0] == 6
    questions.clear()
    other = type(CONVOLUTIONS).FromString(CONVOLUTIONS.SerializeToString())
    other.graph.node[0].name = "another name"
    other.graph.initializer[1].raw_data = bytes(64 * 5 * 4)
    assert (verdicts(other), questions) == (first, [])
    verdicts(CONVOLUTIONS, soc="SM8750")
    assert questions


def test_alike_pieces_are_asked_about_once(questions):
    found = verdicts(chain(*["Tanh", "Softplus"] * 5))
    assert (list(map(bool, found)), questions) == ([True, False] * 5, [1])


def test_a_damaged_answer_is_asked_for_again(questions, monkeypatch, tmp_path):
    monkeypatch.setenv("PASSMGR_CACHE_HOME", str(tmp_path))
    assert not any(verdicts(chain("Hardmax")))
    (answer,) = tmp_path.glob("answers/*/*.json")
    kept = Path(__file__).parent / "formats/answer-v1.json"
    assert json.loads(answer.read_text()) == json.loads(kept.read_text())
    answer.write_text("{")
    assert not any(verdicts(chain("Hardmax")))
    assert questions == [1, 1]


def test_the_cache_tells_chips_apart(cli, tmp_path):
    path = saved(chain("Tanh"), tmp_path)

    def counts(soc):
        flags = ["--engine", "qnn", "--set", f"qnn_soc={soc}", "-o", tmp_path / "out"]
        return cli("compile", path, *flags).out

    assert "1 compiled, 0 cached" in counts("SM8650")
    assert "0 compiled, 1 cached" in counts("sm8650")
    assert "1 compiled, 0 cached" in counts(69)
    record = json.loads((tmp_path / "out/partitions/0/plugin.json").read_text())
    assert record["options"]["soc_model"] == "69"


@pytest.mark.parametrize("soc", ["snapdragon", "0", "12345"])
def test_an_unknown_chip_is_an_error_and_no_fallback(soc):
    with pytest.raises(EngineError, match="Set qnn_soc"):
        compiled(chain("Tanh"), qnn_soc=soc)


def test_symbolic_shapes_need_gears():
    proto = chain("Tanh", "Neg", shape="n,4")
    assert "give input_shape, or gears" in reasons(compiled(proto))["Tanh_0"]
    built = compiled(proto, input_shape="x:-1,4", dynamic_dims="1;2", dynamic_node_type=1)
    for inputs in (X, {"x": X["x"][:1]}):
        with built.build_for(inputs) as build:
            assert layout(build) == ["qnn"]
        assert_near(built.run(inputs), proto, inputs)


def test_a_partition_never_leaves_a_node_to_the_cpu(tmp_path):
    with pytest.raises(NodesRefused, match="leaves it to the CPU"):
        Qnn().compile(read_model(chain("Relu", "Hardmax")), tmp_path)


@dataclass(frozen=True, kw_only=True)
class Boastful(Qnn):
    def support(self, model):
        return dict.fromkeys(model.graph, Verdict.yes())


def test_a_failed_compile_moves_the_node():
    proto = chain("Relu", "Hardmax", "Neg")
    with pytest.warns(passmgr.PassmgrWarning, match="Hardmax_1"):
        built = compiled(proto, [Boastful(), "cpu"], legalize=False)
    assert layout(built) == ["qnn", "cpu", "qnn"]
    assert_near(built.run(X), proto, X)


def test_a_crash_of_the_compiler_moves_the_node():
    proto, empty = chain("Relu", shape="0,3"), {"x": np.zeros((0, 3), "f")}
    with pytest.warns(passmgr.PassmgrWarning, match="SIGFPE"):
        built = compiled(proto, [Boastful(), "cpu"], legalize=False, opt_level=0)
    assert layout(built) == ["cpu"]
    assert built.run(empty)["y"].shape == (0, 3)


def test_the_doctor_compiles_and_runs_a_model(cli):
    outcome = cli("doctor", "--engine", "qnn", "--json")
    (found,) = [finding for finding in outcome.json if finding["engine"] == "qnn"]
    assert "QAIRT" in found["detail"]
    assert "compiles for SM8650, and runs on qnn (emulated)" in found["detail"]
    assert cli("doctor", "--engine", "qnn", "--set", "qnn_soc=snapdragon").status == 1
