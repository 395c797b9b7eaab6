"""The lowering under the manager, with a kernel author's passes."""

from dataclasses import dataclass

import numpy as np
import pytest

from passmgr import PassManager, PassmgrWarning, tile
from passmgr.debug import Case, Fuel, bisect
from passmgr.errors import PipelineError
from passmgr.ir.reading import read_model
from passmgr.pipeline import CheckError, Timing, Verify
from passmgr.pipeline.instruments.printing import PrintIR
from passmgr.testing import check_pass
from passmgr.tile.lowering import PASSES
from tests import support
from tests.tile.support import DENSE, agrees, feeds, kinds, lowered, until


@dataclass(frozen=True)
class Swap(tile.TilePass):
    name = "swap"
    old: str = "exp"
    new: str = "exp"

    def transform(self, program, ctx):
        def rule(op, body):
            swapped = op.kind == self.old and ctx.step(f"swap {op.kind}")
            return body.add(op._replace(kind=self.new) if swapped else op)

        return program.rewrite(rule)


@dataclass(frozen=True)
class DoubleNegation(tile.TilePass):
    name = "double-negation"

    def transform(self, program, ctx):
        def rule(op, body):
            if op.kind == "neg" and body[op.inputs[0]].kind == "neg":
                return body[op.inputs[0]].inputs[0]
            return body.add(op)

        return program.rewrite(rule)


def parsed(text):
    return PassManager.parse(text, passes=[*PASSES, Swap, DoubleNegation])


def inserting(text):
    return parsed(str(tile.default_pipeline()).replace("tile-functions", f"{text},tile-functions"))


def test_a_pass_of_ones_own_sees_the_fused_kernel():
    text = "g (float[8] x) => (float[8] y) { p = Neg(x) q = Neg(p) y = Exp(q) }"
    program = lowered(text, pipeline=inserting("repeat(double-negation)"))
    assert kinds(program) == ["view", "exp", "assemble"]


def test_the_text_form_carries_the_options():
    shapes = 'tile-shapes{soc=Ascend310P3,bounds=["n_rows=20"],cube=[8,8,8]}'
    manager = parsed(f"{shapes},tile-expand")
    assert str(manager) == f"{shapes},tile-expand"
    program = tile.program_of(manager.run(read_model(support.model(DENSE))).model)
    assert (program.soc, program.bounds, kinds(program).count("matmul")) == (
        "Ascend310P3",
        {"n_rows": 20},
        3 * 5 * 3,
    )


def test_every_phase_runs_and_is_timed_and_printed():
    proto, listings, timing = support.model(DENSE), [], Timing()
    watchers = [
        tile.CheckTiles(feeds(proto, n_rows=9)),
        PrintIR(after="all", write=listings.append),
    ]
    tile.lower(proto, instruments=[*watchers, timing])
    assert list(timing.seconds) == [kind.name for kind in PASSES]
    assert "[n_rows, 24, 40] in tiles of [128, 24, 40]  # dense" in listings[0]
    assert "%4 = matmul %1, %3 : float32[128, 24] L0C@0 FRACTAL_NZ" in listings[-1]
    assert "$0 <- x[0, 0] valid [clip(n_rows), 40]" in listings[-1]


@pytest.mark.parametrize(("new", "words"), [("tanh", "differs"), ("expp", "Did you mean 'exp'")])
def test_the_pass_that_breaks_the_program_is_named(new, words):
    proto = support.model(DENSE)
    watchers = [tile.CheckTiles(feeds(proto, n_rows=9))]
    with pytest.raises(CheckError, match=f"'swap'.*{words}"):
        tile.lower(proto, pipeline=inserting(f"swap{{new={new}}}"), instruments=watchers)


def test_try_puts_the_program_back():
    with pytest.warns(PassmgrWarning, match="rolled back"):
        lowered(DENSE, pipeline=inserting("try(swap{new=nonsense},tile-verify)"))


def test_bisecting_finds_the_rewrite():
    proto = support.model(DENSE)
    inputs = feeds(proto, n_rows=9)

    def is_good(model):
        try:
            agrees(proto, tile.program_of(model), inputs)
        except PipelineError:  # not lowered yet
            return True
        except AssertionError:
            return False
        return True

    culprit = bisect(Case(read_model(proto), inserting("swap{new=tanh}")), is_good)
    assert (culprit.pass_.name, culprit.rewrite) == ("swap", "swap exp")


def test_a_program_needs_no_model(tmp_path):
    proto, listings, timing = support.model(DENSE), [], Timing()
    tile.save_program(lowered(DENSE, pipeline=until("tile-expand")), tmp_path / "early.json")
    early = tile.load_program(tmp_path / "early.json")
    rest = str(tile.default_pipeline()).partition("tile-expand,")[2]
    watchers = [Verify(), PrintIR(changes=True, write=listings.append), timing]
    with pytest.warns(PassmgrWarning, match="rolled back.*'swap'.*left a broken"):
        result = parsed(f"try(swap{{new=expp}}),{rest}").run(early, instruments=watchers)
    assert str(result.unit) == str(lowered(DENSE)) and result.model is early
    assert "FRACTAL_NZ" in listings[1] and "tile-plan" in timing.seconds

    def is_good(program):
        inputs = feeds(proto, n_rows=9)
        got, wanted = (tile.interpret(each, inputs).outputs for each in (program, early))
        return all(np.allclose(got[name], wanted[name], atol=1e-5) for name in wanted)

    wrong = rest.replace("tile-functions", "swap{new=tanh},tile-functions")
    culprit = bisect(Case(early, parsed(wrong)), is_good)
    assert (culprit.pass_.name, culprit.rewrite) == ("swap", "swap exp")
    assert culprit.case.model.phase == tile.Phase.PARTITIONED
    with pytest.raises(PipelineError, match=r"'cse'.*works on a Model.*has a Program"):
        parsed("cse").run(early)


def test_the_kit_counts_lowering_as_a_change():
    checked = check_pass(tile.default_pipeline(), "g (float[8] x) => (float[8] y) { y = Exp(x) }")
    assert [node.op_type for node in checked.graph.node] == ["Exp"]


@pytest.mark.parametrize("fuel", range(6))
def test_any_fuel_leaves_a_right_program(fuel):
    program = lowered(DENSE, instruments=[Fuel(fuel)])
    assert len(program.steps) - len(program.kernels) == max(3 - fuel, 0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tile-fuse", "Run tile-shapes,tile-expand first"),
        ("tile-expand", "after tile-shapes"),
        (until("tile-expand") + ",tile-plan", "tile-plan must run after tile-functions"),
        (until("tile-plan") + ",tile-fuse", "tile-fuse must run before tile-functions"),
        (until("tile-memories") + ",tile-memories", "only once"),
    ],
)
def test_a_wrong_order_is_explained(text, words):
    with pytest.raises(PipelineError, match=words):
        tile.lower(support.model(DENSE), pipeline=text)
