"""The built-in engines pass the conformance suite, and deliberately wrong ones do not."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest

from examples.plugin.example_engine import NumpyEngine, Program
from passmgr import Verdict
from passmgr.errors import OptionError
from passmgr.testing import CheckFailed, check_engine
from passmgr.testing._engine_cases import NAMES
from tests.support import DATA

FEW = ("weights", "symbolic dimensions", "nan and infinity", "large integers", "broadcasting")
OTHERS = [name for name in NAMES if name not in FEW]


@pytest.mark.parametrize(
    ("engine", "least"),
    [("cpu", len(NAMES)), ("ascend-sim", 30), (DATA / "formats/engine-1.toml", 20)],
)
def test_built_in_engine(engine, least):
    report = check_engine(engine, ops=["Add", "Conv"], examples=3)
    assert len(report.passed) >= least
    assert ("simulated" in str(report)) == (engine != "cpu")


def judging(edit):
    class Engine(NumpyEngine):
        def support(self, model):
            return edit(super().support(model), model)

    return Engine


def running(edit):
    class Wrong(Program):
        def run(self, inputs):
            return edit(lambda given=inputs: Program.run(self, given), inputs, vars(self))

    class Engine(NumpyEngine):
        def load(self, out):
            return Wrong(out, self.inner)

    return Engine


def each(function):
    return running(lambda run, *_: {name: function(array) for name, array in run().items()})


def clears_its_inputs(run, inputs, _):
    outputs = run()
    for array in inputs.values():
        array[...] = 0
    return outputs


def reuses_its_buffers(run, _, state):
    outputs = run()
    for name, array in outputs.items():
        outputs[name] = state.setdefault(f"{name}{array.shape}", array)
        outputs[name][...] = array
    return outputs


def assumes_contiguous(run, inputs, _):
    return run({name: a.ravel("K").reshape(a.shape) for name, a in inputs.items()})


def relabels(verdicts, model):
    model.graph[0].doc_string = "mine"
    return verdicts


class StoresItsPath(NumpyEngine):
    def compile(self, part, out):
        super().compile(part, out)
        (out / "path.json").write_text(json.dumps(str(out)))

    def load(self, out):
        return Program(type(out)(json.loads((out / "path.json").read_text())), self.inner)


class RemembersThePart(NumpyEngine):
    def compile(self, part, out):
        super().compile(part, out)
        self.program = Program(out, self.inner)

    def load(self, out):
        return self.program


class SharesOneProgram(NumpyEngine):
    def load(self, out):
        self.program = vars(self).get("program") or Program(out, self.inner)
        self.program.__init__(out, self.inner)
        return self.program


TURNS = itertools.cycle([Verdict.yes(), Verdict.no("busy")])
WRONG = {
    "takes too much": (judging(lambda v, _: dict.fromkeys(v, Verdict.yes())), "KeyError"),
    "gives no reason": (judging(lambda v, _: dict.fromkeys(v, Verdict(False))), "without a reason"),
    "answers in booleans": (judging(lambda v, _: dict.fromkeys(v, True)), "not a Verdict"),
    "answers by name": (judging(lambda v, _: {n.name: v[n] for n in v}), "no node of the model"),
    "wavers": (judging(lambda v, _: dict.fromkeys(v, next(TURNS))), "when asked again"),
    "edits the model": (judging(relabels), "support changed the model"),
    "takes nothing": (judging(lambda *_: {}), "nothing was checked"),
    "is a little off": (each(lambda array: array * np.float32(1.01)), "differs by up to"),
    "widens": (each(np.float64), "has the type float64"),
    "flattens": (each(np.ravel), "has the shape"),
    "loses NaN": (each(np.nan_to_num), "NaN or infinity"),
    "returns lists": (each(np.ndarray.tolist), "returned a list"),
    "returns a row": (running(lambda run, *_: list(run().values())), "not outputs by name"),
    "omits an output": (running(lambda run, *_: dict([run().popitem()])), "returned no output"),
    "clears its inputs": (running(clears_its_inputs), "wrote into an input"),
    "reuses its buffers": (running(reuses_its_buffers), "overwrote the outputs"),
    "caches its result": (running(lambda run, _, kept: kept.setdefault("y", run())), "in run 2"),
    "assumes contiguous inputs": (running(assumes_contiguous), "not contiguous"),
    "stores its path": (StoresItsPath, "folder that has moved"),
    "remembers the part": (RemembersThePart, "load.* AttributeError"),
    "shares one program": (SharesOneProgram, "run failed"),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_engine_is_caught(name):
    engine, cause = WRONG[name]
    skip = [case for case in OTHERS if (name, case) != ("takes too much", "softmax")]
    with pytest.raises(CheckFailed, match=cause):
        check_engine(engine, skip=skip, ops=[])


def test_models_of_ones_own_and_a_tolerance():
    text = "(float[N] x) => (float[N] y) { s = Sin(x) y = Abs(s) }"
    engine = each(lambda array: array * np.float32(1.001))
    report = check_engine(engine, models=[text], skip=NAMES, ops=[], tolerance=1e-2)
    assert (report.passed, report.ops) == (["model 1"], {"Abs"})


def fails_if_empty(run, inputs, _):
    if not all(array.size for array in inputs.values()):
        raise ValueError("nothing to do")
    return run()


def test_an_error_on_an_empty_batch_is_excused_only_in_generated_models():
    engine, text = running(fails_if_empty), "(float[N,3] x) => (float[N,3] y) { y = Abs(x) }"
    with pytest.raises(CheckFailed, match="empty tensors: run failed: ValueError"):
        check_engine(engine, skip=set(NAMES) - {"empty tensors"}, ops=[])
    with pytest.raises(CheckFailed, match="model 1: run failed: ValueError"):
        check_engine(engine, models=[text], skip=NAMES, ops=[])
    assert check_engine(engine, skip=NAMES, ops=["Abs"], examples=0).passed == ["Abs"]


def test_a_misspelt_case():
    with pytest.raises(OptionError, match="Did you mean 'softmax'"):
        check_engine("cpu", skip=["sofmax"])


def test_only_the_strategies_need_hypothesis():
    script = (
        "import sys; sys.modules['hypothesis'] = None; from passmgr import testing;"
        f"print(testing.check_engine('cpu', skip={OTHERS}, ops=['Neg'])); testing.models"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "cpu passed 7 cases" in done.stdout
    assert "pip install 'passmgr[testing]'" in done.stderr
