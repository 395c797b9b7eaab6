"""The pass manager on a torch.fx.GraphModule."""

import operator
from dataclasses import dataclass

import pytest

import passmgr
from passmgr.debug import Case, bisect
from passmgr.errors import PipelineError
from passmgr.pipeline import CheckError, PrintIR, Timing, Verify

torch = pytest.importorskip("torch")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        return torch.relu(self.linear(x * 1) * 2) * 1


@dataclass(frozen=True)
class DropScale(passmgr.Pass):
    name = "drop-scale"
    works_on = torch.fx.GraphModule
    up_to: int = 1

    def run(self, module, ctx):
        changed = False
        for node in module.graph.find_nodes(op="call_function", target=operator.mul):
            if node.args[1] <= self.up_to and ctx.step(f"drop {node.name}"):
                ctx.remark(node, "dropped")
                node.replace_all_uses_with(node.args[0])
                module.graph.erase_node(node)
                changed = True
        return changed


class Scramble(passmgr.Pass):
    name = "scramble"
    works_on = torch.fx.GraphModule

    def run(self, module, ctx):
        nodes = list(module.graph.nodes)
        nodes[1].prepend(nodes[-2])
        module.linear.weight = torch.nn.Parameter(torch.zeros(4, 4))
        return True


def parsed(text):
    return passmgr.PassManager.parse(text, passes=[DropScale, Scramble])


@pytest.fixture
def module():
    torch.manual_seed(0)
    return torch.fx.symbolic_trace(Net())


X = torch.linspace(-2, 2, 8).reshape(2, 4)


def test_a_text_pipeline_is_timed_and_printed(module):
    wanted, listings, timing = module(X), [], Timing()
    watchers = [timing, Verify(), PrintIR(changes=True, write=listings.append)]
    result = parsed("repeat(drop-scale)").run(module, instruments=watchers)
    assert module.code.count(" * ") == 1 and torch.equal(module(X), wanted)
    assert [remark.node for remark in result.remarks] == ["mul", "mul_2"]
    assert timing.totals()[0].runs == 2 and "\n-%mul_2 " in listings[0]


def test_a_broken_graph_names_the_pass_and_try_puts_it_back(module):
    wanted, code = module(X), module.code
    with pytest.warns(passmgr.PassmgrWarning, match="rolled back"):
        parsed("try(drop-scale,scramble)").run(module, instruments=[Verify()])
    assert module.code == code and torch.equal(module(X), wanted)
    assert module.graph.owning_module is module
    with pytest.raises(CheckError, match=r"'scramble'.*before it has been defined"):
        parsed("scramble").run(module, instruments=[Verify()])


def test_bisecting_finds_the_rewrite(module):
    wanted, code = module(X), module.code
    case = Case(module, parsed("drop-scale,drop-scale{up-to=2}"))
    culprit = bisect(case, lambda trial: torch.equal(trial(X), wanted))
    assert (culprit.number, culprit.rewrite, module.code) == (2, "drop mul_1", code)
    assert case.copy().linear.weight is module.linear.weight
    with pytest.raises(PipelineError, match=r"needs an ONNX model.* Use `bisect` with a test"):
        bisect(case)
