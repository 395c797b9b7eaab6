"""`passmgr report`, and the data in its page."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, strategies as st

import passmgr
from passmgr.demo import transformer
from passmgr.report.page.folding import Fold, folds
from tests.partition.support import marked
from tests.report.test_explain import CHAIN
from tests.support import CASES, Case, saved


def data_of(html):
    return json.loads(re.search('type="application/json">(.*?)</script>', html)[1])


def unfolded(tokens, found):
    """Build the sequence again from the first copy of each fold."""
    built = []
    for start, period, times, inner in found:
        assert start >= len(built) and times > 1
        built += tokens[len(built) : start]
        built += unfolded(tokens[start : start + period], inner) * times
    return built + tokens[len(built) :]


@given(st.lists(st.tuples(st.lists(st.integers(0, 2), max_size=7), st.integers(1, 6)), max_size=6))
def test_folding_loses_nothing(pieces):
    tokens = [token for piece, times in pieces for token in piece * times]
    assert unfolded(tokens, folds(tokens)) == tokens


def test_folds_nest():
    layer = [0, *[1, 2] * 4, 3]
    assert folds([7, *layer * 5, 8]) == [Fold(1, 10, 5, [Fold(1, 2, 4, [])])]


def test_a_long_layer_of_few_operators_folds():
    layer = np.random.default_rng(0).integers(0, 3, 2000).tolist()
    assert [fold[:3] for fold in folds([5, *layer * 3, 6])] == [(1, 2000, 3)]


def test_the_memory_plan_is_that_of_the_compiled_model():
    explanation = passmgr.explain(transformer(), host_ops=["Softmax"])
    before = explanation.what_if([["Cast"]])
    run = data_of(explanation.to_html(dims={"batch": 3, "seq": 20}))["running"]
    real = passmgr.compile(transformer(), host_ops=["Softmax"]).schedule({"tokens": (3, 20)})
    planned = [b for b in real["buffers"] if b["offset"] is not None]
    assert planned
    assert [buffer[:5] for buffer in run["arenas"][0]["buffers"]] == sorted(
        [b["first"], b["last"], b["offset"], b["size"], b["name"]] for b in planned
    )
    assert run["inputs"] == ["tokens: int64[3, 20]"]
    assert explanation.what_if([["Cast"]]) == before
    assert data_of(explanation.to_html(dims={"seq": 900}))["running"]["seconds"] > run["seconds"]


def test_the_time_line_of_a_chain_adds_up_to_the_estimate():
    explanation = passmgr.explain(marked(CHAIN), host_ops=["Softmax"])
    run = data_of(explanation.to_html())["running"]
    assert run["seconds"] == pytest.approx(explanation.summary["estimated_seconds"])
    spans = sorted(span for lane in run["lanes"] for span in lane["spans"])
    assert [rank for _, _, rank, copied in spans if not copied] == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::passmgr.PassmgrWarning")
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_every_case_has_a_page(folder):
    explanation = passmgr.explain(Case(folder).model, host_ops=Case(folder).host_ops)
    data = data_of(explanation.to_html(what_if=False))
    assert len(data["nodes"]["names"]) == explanation.summary["nodes"]
    assert "absent" not in data["running"]


def test_a_model_that_does_not_fit_still_has_a_report():
    explanation = passmgr.explain(transformer(), options={"device_memory": 1000})
    with pytest.warns(passmgr.PassmgrWarning, match="does not fit"):
        assert "does not fit" in data_of(explanation.to_html())["running"]["absent"]


def test_the_command(cli, tmp_path):
    model, page = saved(marked(CHAIN), tmp_path), tmp_path / "out" / "report.html"
    flags = ("report", model, "-o", page, "--host-op", "Softmax")
    assert cli(*flags, "--json").json["partitions"] == 3
    assert data_of(page.read_text("utf-8"))["what_if"][0]["ops"] == ["Softmax"]
    assert cli(*flags, "--no-what-if", "--max-partitions", 2).status == 1
    assert data_of(page.read_text("utf-8"))["what_if"] is None


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--dim", "seq=3"], "no input of the model has a dimension 'seq'"),
        (["--node", "zz"], "no node is named 'zz'"),
        (["--node", "a", "--why-split", "a", "b"], "one question"),
    ],
)
def test_bad_flags_leave_no_file(cli, tmp_path, flags, words):
    model = saved(marked(CHAIN), tmp_path)
    cli("report", model, "-o", tmp_path / "report.html", *flags).refused(words)
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(("command", "flag"), [("report", "-o"), ("explain", "--dot")])
def test_the_model_is_never_overwritten(cli, tmp_path, command, flag):
    model = saved(marked(CHAIN), tmp_path)
    cli(command, model, flag, model).refused("the model itself")
