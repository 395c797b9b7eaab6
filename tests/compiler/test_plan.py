"""The plan as plain data, and the plugins that make it."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest

import passmgr
from passmgr import Plan
from passmgr.compiler.default_pipeline import default_pipeline
from passmgr.engines.cpu import Cpu
from passmgr.errors import OptionError, PipelineError, PluginError
from passmgr.ir.reading import read_model
from tests.partition.support import Toy, marked
from tests.support import onnx_runtime

TEXT = "g (float[4] x) => (float[4] d) { a = Sin(x) b = Cos(a) c = Exp(b) d = Add(c, a) }"
ENGINES = [Toy("toy", ["Sin", "Cos", "Add"]), "cpu"]
X = {"x": np.arange(4, dtype=np.float32)}
PLUGINS = """
def apart(problem):
    return range(problem.dag.num_nodes)
def by_color(problem):
    return problem.colors
def short(problem):
    return [0]
def last(problem):
    return [len(problem.engines) - 1] * len(problem.start)
def first(problem):
    return [0] * len(problem.start)
def crashing(problem):
    return problem.nothing
"""


@pytest.fixture
def plugins(install):
    for group in ("strategies", "placements"):
        names = ("apart", "by_color", "short", "last", "first", "crashing")
        install(f"acme-{group}", {n: n for n in names}, PLUGINS, group=f"passmgr.{group}")


def layout(**options):
    with passmgr.compile(marked(TEXT), ENGINES, options=options) as compiled:
        np.testing.assert_allclose(compiled.run(X)["d"], onnx_runtime(marked(TEXT), X)["d"])
        return [(p.engine, "".join(p.nodes)) for p in compiled.partitions], compiled.lower_bound


def test_a_plan_is_plain_data():
    plan = passmgr.explain(marked(TEXT), ENGINES).plan
    assert plan.nodes == ("a", "b", "c", "d")
    parts = [(part.engine, part.nodes) for part in plan.partitions]
    assert parts == [("toy", (0, 1)), ("cpu", (2,)), ("toy", (3,))]
    assert (plan.lower_bound, plan.refusals) == (3, {2: {"toy": "no Exp"}})
    assert pickle.loads(pickle.dumps(plan)) == plan


def test_a_strategy_is_a_plugin(plugins):
    parts = [("toy", "a"), ("toy", "b"), ("cpu", "c"), ("toy", "d")]
    assert layout(partition_strategy="apart") == (parts, 3)
    explanation = passmgr.explain(marked(TEXT), ENGINES, options={"partition_strategy": "apart"})
    assert "the strategy 'apart'" in explanation.why_split("a", "b")["message"]


def test_a_policy_is_a_plugin(plugins):
    assert layout(placement="last") == ([("cpu", "abcd")], 1)
    plan = passmgr.explain(marked(TEXT), ENGINES, options={"placement": "last"}).plan
    assert plan.refusals[0] == {"toy": "the placement policy 'last' put it on cpu"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"partition_strategy": "by_color"}, "strategy 'by_color' returned an invalid cut"),
        ({"partition_strategy": "short"}, "strategy 'short' returned an invalid cut"),
        ({"partition_strategy": "crashing"}, "strategy 'crashing' crashed: AttributeError"),
        ({"placement": "first"}, "'first' put node 'c' on toy, which may not have it"),
        ({"placement": "apart"}, "'apart' did not return a number below 2"),
        ({"placement": "crashing"}, "policy 'crashing' crashed: AttributeError"),
    ],
)
def test_what_a_plugin_returns_is_checked(options, words, plugins):
    with pytest.raises(PluginError, match=words):
        layout(**options)


def test_a_name_that_is_not_installed_is_refused(plugins):
    with pytest.raises(OptionError, match="Did you mean 'apart'"):
        layout(partition_strategy="appart")
    with pytest.raises(OptionError, match="Did you mean 'fewest'"):
        layout(partition_strategy="fewst")


def regrouped(*groups):
    @dataclass(frozen=True)
    class Regroup(passmgr.Pass):
        name = "regroup"

        def run(self, model, ctx):
            plan = ctx.product(Plan)
            parts = [replace(plan.partitions[0], engine=e, nodes=nodes) for e, nodes in groups]
            ctx.publish(replace(plan, partitions=tuple(parts)))
            return False

    custom = passmgr.PassManager.parse("place,partition,regroup", passes=[Regroup])
    result = default_pipeline(custom=custom).run(
        read_model(marked(TEXT)), engines=[ENGINES[0], Cpu()]
    )
    with result.product(passmgr.CompiledModel) as compiled:
        return ["".join(part.nodes) for part in compiled.partitions]


def test_a_pass_may_regroup_the_plan_and_is_checked():
    assert regrouped(("toy", (0,)), ("toy", (1,)), ("cpu", (2,)), ("toy", (3,))) == list("abcd")
    with pytest.raises(PipelineError, match="not valid"):
        regrouped(("toy", (0, 1, 3)), ("cpu", (2,)))
    with pytest.raises(PipelineError, match="drops, repeats or moves a node"):
        regrouped(("toy", (0, 1, 2, 3)))
