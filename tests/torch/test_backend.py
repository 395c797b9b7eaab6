"""`torch.compile(backend="passmgr")` against eager mode."""

import copy
import gc

import pytest

torch = pytest.importorskip("torch")

from passmgr import PassmgrWarning  # noqa: E402
from passmgr.torch import _building, _weights, recording  # noqa: E402
from tests.support import engine_file  # noqa: E402
from tests.torch.operators import twice  # noqa: E402

nn, same = torch.nn, torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("error::passmgr.PassmgrWarning")


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def builds(monkeypatch):
    """Grows by one for each compile."""
    made, convert = [], _building.convert
    monkeypatch.setattr(_building, "convert", lambda program: made.append(1) or convert(program))
    return made


def compiled(function, dynamic=None, **options):
    options = {"engines": ["cpu"], **options}
    return torch.compile(function, backend="passmgr", dynamic=dynamic, options=options)


def run(function, *args):
    """Return the result, and the engine of each step, with its reason if that is torch."""
    with recording() as record:
        result = function(*args)
    return result, sorted(s.note if s.engine == "torch" else s.engine for s in record.steps)


def test_a_module_runs_as_one_partition_named_by_its_layers(tmp_path):
    block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    module = nn.Sequential(block, nn.Flatten(), nn.Linear(144, 5), nn.Dropout()).eval()
    fast, x = compiled(module, engines=[engine_file(tmp_path), "cpu"]), torch.randn(2, 3, 8, 8)
    with recording() as record, torch.inference_mode():
        same(fast(x), module(x))
    (step,) = record.steps
    assert (step.engine, step.note, step.nodes[0]) == ("toy", "simulated", "0.0/Conv")
    assert "0.0/Conv" in str(record)


def test_what_has_no_onnx_form_stays_in_torch_across_a_graph_break():
    def function(x):
        y = twice(x.t() + 1).t().view(-1)  # needs the strides that eager gives
        torch._dynamo.graph_break()
        return y[y > 0].sum()

    x = torch.randn(3, 4)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        result, where = run(compiled(function), x)
    same(result, function(x))
    assert "has no ONNX form" in where
    assert "has a size or a number that depends on the data" in where
    assert "cpu" in where


def test_a_wrong_translation_is_found_and_left_in_torch(monkeypatch):
    def miswritten(program, convert=_building.convert):
        model = convert(program)
        for node in model.graph:
            node.op_type = {"Sin": "Cos"}.get(node.op_type, node.op_type)
        return model

    def function(x):
        return x.exp().sin()

    monkeypatch.setattr(_building, "convert", miswritten)
    x = torch.randn(5)
    with pytest.warns(PassmgrWarning, match="'sin' runs in torch: it differs from torch"):
        result, where = run(compiled(function), x)
    same(result, function(x))
    assert where[0] == "cpu" and len(where) == 2


def test_gradients_are_eager_modes_and_a_frozen_layer_is_still_compiled():
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
    module[0].requires_grad_(False)
    twin, x = copy.deepcopy(module), torch.randn(3, 4)
    with torch.enable_grad():
        result, where = run(compiled(module), x)
        result.square().sum().backward()
        twin(x).square().sum().backward()
    assert where == ["cpu", "needs gradients"]
    same(module[2].weight.grad, twin[2].weight.grad)


def test_a_graph_that_is_all_gradients_has_second_derivatives():
    x = torch.tensor(2.0, requires_grad=True)
    with torch.enable_grad(), pytest.warns(PassmgrWarning, match="no_grad"):
        (slope,) = torch.autograd.grad(compiled(lambda x: x**3)(x), x, create_graph=True)
        assert torch.autograd.grad(slope, x)[0] == 12


def test_changed_weights_are_noticed_and_compiling_ends(builds):
    module, x = nn.Linear(100, 100), torch.randn(2, 100)  # too large to be sampled whole
    fast = compiled(module)
    for _ in range(5):
        result, where = run(fast, x)
        same(result, module(x))
        assert where == ["cpu"]
        module.weight.data[1, 2] += 1  # torch counts no version for this
    assert len(builds) == 3


@pytest.mark.parametrize(
    ("write", "whole"),
    [
        (lambda w: w[3, 5].add_(1), False),
        (lambda w: w.data[77].add_(1), False),
        (lambda w: w.data[:, 9].add_(1), False),
        (lambda w: setattr(w, "data", w.clone()), False),
        (lambda w: w.data[3, 5].add_(1), True),
    ],
)
@pytest.mark.parametrize("layout", [torch.clone, lambda w: w.t().contiguous().t().bfloat16()])
def test_writes_to_a_large_weight_are_noticed(write, whole, layout):
    weight = layout(torch.randn(100, 100))
    weights = _weights.Weights([0], lambda _: object(), compares=whole)
    made = weights.current([weight])
    assert weights.current([weight]) is made
    write(weight)
    assert weights.current([weight]) is not made


def test_a_call_without_no_grad_warns_though_a_mask_is_compiled():
    layer = nn.Linear(4, 4)
    fast = compiled(lambda x: layer(x) * (x > 0), passes=["dce"])
    with torch.enable_grad(), pytest.warns(PassmgrWarning, match="no_grad"):
        assert run(fast, torch.ones(4))[1] == ["cpu", "needs gradients"]


def test_modules_of_one_class_keep_their_own_weights_and_free_their_builds(builds):
    apply, x = compiled(lambda module, x: module(x)), torch.randn(2, 4)
    modules = [nn.Linear(4, 4), nn.Linear(4, 4)]
    for module in modules * 2:
        same(apply(module, x), module(x))
    assert len(builds) == 2

    def alive():
        gc.collect()
        return sum(type(item) is _building.Build for item in gc.get_objects())

    before = alive()
    del module, modules[1]
    assert alive() == before - 1


def test_writes_and_aliases_are_as_in_eager():
    def function(x, total):
        x.add_(1)
        total += x.sum()
        y = (x * 2).t()
        return x[1], y, y[0], y.exp()

    ours, theirs = ([torch.arange(6.0).view(2, 3), torch.zeros(())] for _ in range(2))
    (got, where), wanted = run(compiled(function), *ours), function(*theirs)
    assert where == ["cpu"]
    for results in (got, wanted):
        results[0].zero_()
        results[2].zero_()
    same((got, ours), (wanted, theirs), check_stride=True)


def test_results_share_memory_with_nothing():
    def function(x):
        return x.clone(), x + 1, x + 1, torch.ones(3), x.sum()

    fast, x = compiled(function), torch.randn(6)[::2]
    kept, wanted = fast(x), function(x)
    for result, other in zip(fast(x), wanted, strict=True):
        same(result, other)
        result.fill_(9)
    fast(-x)
    same((kept, fast(x), x), (wanted, wanted, wanted[0]))


def test_a_seed_gives_eager_modes_draws():
    def function(x):
        first = torch.bernoulli(x.sigmoid())
        return first, torch.randn(50).tanh()

    x, results = torch.randn(50), []
    for each in (compiled(function), function):
        torch.manual_seed(1)
        results.append([each(x), each(x)])
    same(*results)


def test_varying_sizes_are_compiled_once(builds):
    def function(x):
        return x.reshape(x.shape[0] * 2, -1).softmax(-1) * x.shape[0], x.shape[0] + 1

    fast = compiled(function, dynamic=True)
    for rows in (3, 5, 7):
        x = torch.randn(rows, 4)
        result, where = run(fast, x)
        same(result, function(x))
        assert where == ["cpu"]
    assert len(builds) == 1


def test_an_engine_for_fixed_shapes_gets_each_up_to_a_limit(tmp_path):
    engines = [engine_file(tmp_path, 'ops = ["*"]\nstatic_shapes = true'), "cpu"]
    fast = compiled(lambda x: x.relu(), dynamic=True, engines=engines, recompile_cache_size=2)
    assert [run(fast, torch.ones(rows))[1] for rows in (2, 3, 2)] == [["toy"]] * 3
    with pytest.warns(PassmgrWarning, match="recompile_cache_size=2"):
        same(fast(torch.ones(4)), torch.ones(4))


def test_a_bad_index_raises_torchs_error():
    table = nn.Embedding(4, 2)
    fast = compiled(lambda ids: table(ids.view(ids.shape[0], 1)), dynamic=True)
    assert run(fast, torch.tensor([1, 2]))[1] == ["cpu"]
    for index in (4, -1):
        with pytest.raises(IndexError):
            fast(torch.tensor([index, 0]))


def test_torch_answers_where_there_is_nan():
    fast = compiled(lambda x: (x.max(), x.sqrt()))
    assert run(fast, torch.ones(3))[1] == ["cpu"]
    with pytest.warns(PassmgrWarning, match="an input holds NaN"):
        assert fast(torch.tensor([1, torch.nan, 3]))[0].isnan()
    with pytest.warns(PassmgrWarning, match="gave NaN"):
        assert run(fast, -torch.ones(3))[1] == ["an engine gave NaN"]


def test_torchs_fused_layers_are_opened_up():
    layers = [
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **kind).eval()
        for kind in ({}, {"norm_first": True, "activation": "gelu"})
    ]
    for weight in (weight for layer in layers for weight in layer.parameters()):
        weight.normal_(std=0.4)

    def function(x, padding, causal):
        y = layers[1](layers[0](x, src_key_padding_mask=padding), causal, padding)
        return layers[0].self_attn(y, y, y)

    padding = torch.tensor([[False, False, True], [False] * 3])
    given = (torch.randn(2, 3, 8), padding, torch.ones(3, 3).triu(1).bool())
    result, where = run(compiled(function), *given)
    same(result, function(*given))
    assert where == ["cpu"]


def test_bfloat16_passes_both_ways():
    module, x = nn.Linear(4, 4).bfloat16(), torch.randn(2, 4).bfloat16()
    result, where = run(compiled(module), x)
    same(result, module(x), atol=0.02, rtol=0.02)
    assert where == ["cpu"]


def test_other_devices_and_types_stay_in_torch():
    result, where = run(compiled(lambda x: x + 1), torch.ones(2, device="meta"))
    assert (result.device.type, where) == ("meta", ["is on the device meta"])
    result, where = run(compiled(lambda x: x * x), torch.tensor([1j]))
    assert (result.item(), where) == (-1, ["works on torch.complex64"])


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"engins": ["cpu"]}, "engines"),
        ({"engines": ["cpuu"]}, "no engine named 'cpuu'"),
        ({"tolerance": "1"}, "tolerance: expected a number"),
        ({"input_shape": "x:1"}, "takes the shapes from each call"),
    ],
)
def test_wrong_options_are_refused(options, fault):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=fault):
        compiled(lambda x: x + 1, **options)(torch.ones(1))
