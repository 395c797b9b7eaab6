"""The change flag and `preserves` of every built-in pass, against what the pass did."""

import pytest
from hypothesis import given, settings

from passmgr.demo import transformer
from passmgr.ir.analysis.dims import Symbol
from passmgr.ir.analysis.shapes import shapes
from passmgr.ir.names import defined_values
from passmgr.ir.reading import read_model
from passmgr.ir.structure import all_graphs
from passmgr.pipeline import Instrument, PassManager, Timing
from passmgr.plugins import PASSES
from passmgr.testing import models
from passmgr.testing._contract_checks import model_state
from tests.language.decoders import decoder
from tests.passes.harness import EVERYTHING, parse
from tests.passes.test_generated import FUSIONS, SHAPE_OPS
from tests.support import CASES

pytestmark = pytest.mark.filterwarnings("ignore::passmgr.PassmgrWarning")

PIPELINE = (
    f"set-attributes,freeze-weights,fix-shapes,watch,{EVERYTHING},try(convert-opset{{version=21}}),"
    "channels-last,fuse-elementwise,mark-dumps"
)
BRANCHES = """(bool c, float[2] x) => (float[2] y) { y = If(c) <
    then_branch = a () => (float[2] r) { r = Neg(x) },
    else_branch = b () => (float[2] r) { r = Abs(x) }> }"""


def described(facts, model):
    """List the fact of each value, with its symbols numbered in order of appearance."""
    numbers = {}

    def plain(items):
        return [
            f"s{numbers.setdefault(item, len(numbers))}" if isinstance(item, Symbol) else str(item)
            for item in items
        ]

    return [
        (value.name, dtype, dims and plain(dims), content is not None and plain(content.flat))
        for graph in all_graphs(model.graph)
        for value in defined_values(graph)
        for dtype, dims, content in [facts[value]]
    ]


class Claims(Instrument):
    """Stricter than `check_pass`: the flag must be right for required passes too."""

    def __init__(self):
        self.changers = set()

    def before_pipeline(self, pipeline):
        self.state = model_state(pipeline.model)

    def rolled_back(self, model, first, error):
        self.state = model_state(model)

    def before_pass(self, run):
        assert set(run.pass_.preserves) <= {shapes}

    def after_pass(self, run):
        before, self.state = self.state, model_state(run.model)
        assert run.changed == (before != self.state), run.name
        if run.changed:
            self.changers.add(run.name)


def check_claims(source, pipeline=PIPELINE, **options):
    """Return the passes that changed the model."""
    claims = Claims()
    PassManager.parse(pipeline).run(read_model(source), options=options, instruments=[claims])
    return claims.changers


def test_every_pass_of_the_package_is_covered():
    own = {n for n in PASSES.names() if PASSES.load(n).__module__.startswith("passmgr.passes.")}
    assert own == {pass_.name for pass_ in PassManager.parse(f"fix-cache,{PIPELINE}").passes}


def test_a_decoder():
    assert "fix-cache" in check_claims(decoder(layers=1), f"fix-cache,{PIPELINE}", max_context=8)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_cases(folder):
    assert check_claims(folder / "model.onnx")


@settings(max_examples=25)
@given(models(min_steps=6) | models(ops=SHAPE_OPS, min_steps=8))
def test_generated(sample):
    check_claims(sample.model)


@pytest.mark.parametrize("name", FUSIONS)
def test_fusions(name):
    changers = set()

    @settings(max_examples=10)
    @given(FUSIONS[name]())
    def check(sample):
        changers.update(check_claims(sample.model, f"{name},{name}"))

    check()
    assert changers


def test_passes_that_options_drive_change_the_model_once():
    model = transformer()
    options = {
        "input_shape": "tokens:1,8",
        "watch": [model.graph.output[0].name],
        "attributes": [{"op_type": "Softmax", "set": {"_force_unknown_shape": True}}],
    }
    driven = "set-attributes,fix-shapes,watch,mark-dumps"
    assert check_claims(model, f"{driven},{driven}", **options) == set(driven.split(","))


def test_renaming_values_for_dumps_is_a_change():
    model = read_model(parse(BRANCHES))
    manager = PassManager.parse("mark-dumps")
    manager.run(model)
    for branch in model.graph[0].attributes.values():
        branch.value.outputs[0].name = "r"
    assert manager.run(model, instruments=[Claims()]).changed


def test_shapes_outlive_the_passes_that_preserve_them():
    text = """(float[N,2] x) => (float[N,2] y) <float[2] a = {1,2}, float[2] b = {1,2}> {
        dead = Neg(x) s = Add(x, a) y = Mul(s, b) }"""
    timing = Timing()
    manager = PassManager.parse("remove-noops,dce,share-weights,infer-shapes")
    manager.run(read_model(parse(text)), instruments=[timing])
    totals = {total.name: total for total in timing.totals()}
    assert totals["dce"].changes == totals["share-weights"].changes == totals["shapes"].runs == 1
