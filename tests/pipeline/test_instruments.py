import json
import re
from pathlib import Path

import onnx_ir as ir
import pytest
from hypothesis import given, strategies as st

from passmgr.errors import PassmgrWarning
from passmgr.pipeline import (
    CheckError,
    Instrument,
    PassError,
    PassManager,
    PrintIR,
    Progress,
    Timing,
    Try,
    Verify,
)
from passmgr.pipeline.instruments.printing import difference
from tests.pipeline.support import Crash, Idle, Swap, Unhook, chain, do, operators


def busy(model, ctx):
    ctx.get(len, model.graph)
    ctx.step("one")
    ctx.progress(1, 2)
    return False


def test_the_hooks_in_order():
    calls = []
    hooks = [name for name in vars(Instrument) if not name.startswith("_")]
    spies = {name: lambda self, *_, name=name: not calls.append(name) for name in hooks}
    with pytest.warns(PassmgrWarning):
        manager = PassManager([do(busy), Try([Crash()])])
        manager.run(chain("Relu"), instruments=[type("Spy", (Instrument,), spies)()])
    assert calls == [
        *("before_pipeline", "should_run", "before_pass", "before_analysis", "after_analysis"),
        *("should_step", "progress", "after_pass", "should_run", "before_pass", "pass_failed"),
        *("rolled_back", "after_pipeline"),
    ]


def test_an_instrument_may_skip_any_pass_but_a_required_one():
    class Never(Instrument):
        def should_run(self, run):
            return False

    model = chain("Relu", "Neg")
    PassManager([Swap(), do(Swap("Neg", "Exp").run, required=True)]).run(
        model, instruments=[Never()]
    )
    assert operators(model) == ["Relu", "Exp"]


def test_progress():
    shown = []
    PassManager([do(busy)]).run(chain("Relu"), instruments=[Progress(lambda *a: shown.append(a))])
    assert shown == [("do", 0, 0), ("do", 1, 2)]


def test_timing_as_a_table_json_and_a_trace():
    timing = Timing()
    PassManager([Swap(), do(busy), Swap()]).run(chain("Relu", "Relu"), instruments=[timing])
    assert list(timing.seconds) == ["swap", "do"]
    assert 0 < sum(timing.seconds.values()) < timing.total_seconds
    assert re.search(r"^swap +2 +1 .* swaps: 2$", timing.table(), re.MULTILINE)
    written = json.loads(timing.to_json())
    assert [(t["name"], t["runs"]) for t in written["totals"]] == [
        ("swap", 2),
        ("do", 1),
        ("len", 1),
    ]
    trace = json.loads(timing.chrome_trace())
    first, outer, inner, _ = trace["traceEvents"]
    assert first["ts"] + first["dur"] <= outer["ts"] <= inner["ts"]
    assert (first["ph"], first["args"]["swaps"], inner["cat"]) == ("X", 2, "analysis")

    def outline(data):
        if isinstance(data, dict):
            return {key: outline(value) for key, value in data.items()}
        return list(map(outline, data)) if isinstance(data, list) else type(data) is float or data

    kept = Path(__file__).parent / "formats"
    assert outline(written) == outline(json.loads((kept / "timing-v1.json").read_text()))
    assert outline(trace) == outline(json.loads((kept / "trace-v1.json").read_text()))


def test_a_pass_that_a_check_refuses_is_timed_once():
    timing = Timing()
    with pytest.raises(CheckError):
        PassManager([Unhook()]).run(chain("Neg", "Relu"), instruments=[timing, Verify()])
    assert [(span.name, span.failed) for span in timing.spans] == [("unhook", True)]


def test_changes_print_as_a_diff():
    printed = []
    printer = PrintIR(changes=True, write=printed.append)
    PassManager([Idle(), Swap()]).run(chain("Neg", "Exp", "Relu"), instruments=[printer])
    assert printed == [
        "// IR changed by swap (pass 2)\n"
        "@@ -3,5 +3,5 @@\n"
        "   %n1 = Neg(%x)  # n1\n"
        "   %n2 = Exp(%n1)  # n2\n"
        "-  %y: float[4] = Relu(%n2)  # y\n"
        "+  %y: float[4] = Abs(%n2)  # node_Abs_0\n"
        "   return %y\n"
        " }"
    ]


def test_listings_before_after_and_on_failure(tmp_path):
    printer = PrintIR(before="all", after=["swap,swpa"], on_failure=True, folder=tmp_path)
    with pytest.raises(PassError), pytest.warns(PassmgrWarning, match="Did you mean 'swap'"):
        PassManager([Swap(), Crash()]).run(chain("Relu", "Neg"), instruments=[printer])
    found = {path.name: re.findall(r"= (\w+)\(", path.read_text()) for path in tmp_path.iterdir()}
    assert found == {
        "001-swap.before.txt": ["Relu", "Neg"],
        "001-swap.after.txt": ["Abs", "Neg"],
        "002-crash.before.txt": ["Abs", "Neg"],
        "002-crash.failed.txt": ["Neg"],
    }


LINES = st.lists(st.sampled_from("abcdefghijkl"), max_size=30)


@given(LINES, LINES)
def test_a_diff_turns_one_listing_into_the_other(before, after):
    patched, at = [], 0
    for line in difference(before, after):
        if header := re.match(r"@@ -(\d+)", line):
            patched += before[at : int(header[1]) - 1]
            at = int(header[1]) - 1
            continue
        if line[0] != "+":
            assert before[at] == line[1:]
            at += 1
        if line[0] != "-":
            patched.append(line[1:])
    assert patched + before[at:] == after


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda g: g.remove(g[0]), "node 'y' reads 'n1', whose node 'n1' is in no graph"),
        (lambda g: g.remove(g[1]), "returns 'y'"),
        (lambda g: g.append(g[0]), "unsorted"),
        (lambda g: g[0].replace_input_with(0, g.outputs[0]), "cycle"),
        (lambda g: g[0].replace_input_with(0, ir.val("w")), "reads 'w', which is no input"),
        (lambda g: g.initializers.add(ir.val("w")), "'w' has no tensor"),
        (lambda g: setattr(g[0], "domain", "acme"), "'acme', which is not imported"),
    ],
)
def test_the_structural_check(damage, words):
    vandal = do(lambda model, ctx: not damage(model.graph), name="vandal")
    with pytest.raises(CheckError, match=f"'vandal'.*{words}"):
        manager = PassManager([Idle(), vandal, Idle()])
        manager.run(chain("Neg", "Relu"), instruments=[Verify(thorough=False)])


def test_the_thorough_check_catches_a_denied_change():
    sly = do(lambda model, ctx: not Swap().run(model, ctx), name="sly")
    with pytest.raises(CheckError, match=r"'sly'.*returned False"):
        PassManager([sly]).run(chain("Relu"), instruments=[Verify()])
