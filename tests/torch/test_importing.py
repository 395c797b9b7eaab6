"""PyTorch's programs and modules as models."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import passmgr  # noqa: E402
from passmgr.errors import EngineError, InputError, ModelError  # noqa: E402
from passmgr.ir.reading import read_model  # noqa: E402
from passmgr.ir.reference.feeds import make_inputs  # noqa: E402
from tests.support import engine_file  # noqa: E402
from tests.torch.operators import twice  # noqa: E402

nn = torch.nn


def same(array, tensor, tolerance=1e-5):
    np.testing.assert_allclose(np.float32(array), tensor.detach().float(), tolerance, tolerance)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.function(self, x)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())

    def forward(self, Tokens, *, masks=None, scale=2):
        self.last = y = self.blocks(Tokens) * scale
        if masks is None:
            return y
        return {"sigmoid": y * masks[0], "none": None, "again": (y, y), "masks_0": masks[0]}


@pytest.fixture(scope="module")
def program():
    shapes = ({0: torch.export.Dim("batch")},)
    blocks = Encoder().blocks
    return torch.export.export(nn.Sequential(blocks), (torch.randn(3, 4),), dynamic_shapes=shapes)


def test_a_program_keeps_its_names_and_dimensions(program):
    with passmgr.compile(program, ["cpu"]) as compiled:
        assert str(compiled.interface.graph.inputs[0].shape) == "[batch,4]"
        for x in (torch.randn(1, 4), torch.randn(7, 4)):
            same(compiled.run({"input": x})["output"], program.module()(x))


def test_reasons_name_the_layers(program, tmp_path):
    engine = engine_file(tmp_path, 'ops = ["Gemm"]')
    assert "'0.1/Sigmoid'" in str(passmgr.explain(program, [engine, "cpu"]))


def test_int64_tokens_leave_only_their_cast_on_the_host():
    module, tokens = nn.Sequential(nn.Embedding(9, 4), nn.LayerNorm(4)), torch.tensor([[1, 8]])
    edge = Path(__file__).parents[1] / "data" / "edge.toml"
    compiled = passmgr.compile((module, tokens), [edge, "cpu"])
    assert [part.engine for part in compiled.partitions] == ["cpu", "edge"]
    assert list(compiled.partitions[0].nodes) == ["0/Gather/Cast"]
    same(compiled.run({"input": tokens})["output"], module(tokens))


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_keywords_and_nested_values_and_the_module_is_left_alone():
    module, x, mask = Encoder(), torch.randn(3, 4), torch.rand(3, 4)
    before = dict(vars(module))
    model = passmgr.optimize((module, (x,), {"masks": [x], "scale": 3}))
    assert vars(module) == before
    wanted = module(x, masks=[mask], scale=3)
    module.blocks[0].weight.data.zero_()  # the model has its own copy
    got = passmgr.compile(model, ["cpu"]).run({"Tokens": x, "masks_0": mask})
    assert list(got) == ["sigmoid", "again_0", "again_1", "masks_0_1"]
    for array, tensor in zip(
        got.values(), [wanted["sigmoid"], *wanted["again"], mask], strict=True
    ):
        same(array, tensor)


def test_an_onnx_program_keeps_the_names_that_it_was_given(program):
    converted = torch.onnx.export(program, input_names=["a"], output_names=["b"], verbose=False)
    before, x = str(converted.model), torch.randn(2, 4)
    same(passmgr.compile(converted, ["cpu"]).run({"a": x})["b"], program.module()(x))
    assert str(converted.model) == before


def test_attention_with_all_keys_masked_gives_zeros_and_a_split_is_no_sequence():
    def function(_, x):
        seen = x[0, 0, :, :3] > 0
        masks = (seen, torch.where(seen, 0.5, -torch.inf))
        attend = nn.functional.scaled_dot_product_attention
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        results = [attend(*x.split(2, -1), attn_mask=mask) for mask in masks]
        return *results, flash(*x.split([2, 2, 2], -1), attn_mask=masks[1])[0], x.split(4, -1)[1]

    x = torch.randn(1, 2, 3, 6)
    x[0, 0, :2, :3] = torch.tensor([[-1, -1, -1], [1, -1, 1]])
    model = passmgr.optimize((Calls(function), x))
    assert not any("Sequence" in node.op_type for node in model.graph)
    got = passmgr.compile(model, ["cpu"]).run({"x": x})
    for array, tensor in zip(got.values(), function(None, x), strict=True):
        same(array, tensor)


def test_bfloat16():
    module = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(4, 4)).bfloat16()
    x = torch.randn(1, 2, 4).bfloat16()
    compiled = passmgr.compile((module, x), ["cpu"])
    same(compiled.run({"input": x.float().numpy()})["output"], module(x), 0.02)


@pytest.mark.parametrize(
    ("module", "fault"),
    [
        (lambda: nn.Sequential(nn.BatchNorm1d(2)), r"'0' is in training mode.*module\.eval\(\)"),
        (lambda: nn.Sequential(nn.Dropout()), "'0' is in training mode"),
        (lambda: Calls(lambda self, x: self.total.add_(x[0]) * 2), "forward changes 'total'"),
        (lambda: Calls(lambda _, x: (x + 1, len(x))), "imported: forward returns 3, which is no"),
        (lambda: Calls(lambda _, x: twice(x)), "passmgr_tests.twice has no ONNX form"),
        (lambda: Calls(lambda _, x: x if x.sum() > 0 else -x), "torch.export cannot trace it"),
    ],
)
def test_what_onnx_would_get_wrong_is_refused(module, fault):
    with pytest.raises(ModelError, match=fault) as caught:
        read_model((module(), torch.ones(3, 2)))
    assert "\n" not in str(caught.value)


def test_a_write_to_an_input_is_not_made():
    x = torch.ones(2)
    with pytest.warns(passmgr.PassmgrWarning, match="changes 'x' in place"):
        compiled = passmgr.compile((Calls(lambda _, x: x.add_(1) * 2), x), ["cpu"])
    assert (compiled.run({"x": x})["output"].tolist(), x.tolist()) == ([4, 4], [1, 1])


def test_a_module_needs_inputs():
    for source in (nn.ReLU(), (nn.ReLU(), np.ones(2))):
        with pytest.raises(ModelError, match=r"Give \(module, inputs\)"):
            passmgr.compile(source)
    with pytest.raises(EngineError, match=r"as in compile\(\(module, inputs\)"):
        passmgr.compile(nn.ReLU(), torch.ones(2))


def test_an_older_torch_is_named(program, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.6.0+cpu"))
    with pytest.raises(ModelError, match=r"needs torch 2\.13 or later, and this is 2\.6"):
        passmgr.compile(program)


@pytest.mark.parametrize("form", [lambda p: p, lambda p: torch.onnx.export(p, input_names=["x"])])
def test_sizes_outside_a_dims_bounds_are_refused(form, tmp_path):
    module = Calls(lambda _, x: x * (2 if 4 <= x.shape[0] <= 8 else 3))
    shapes = ({0: 2 * torch.export.Dim("n", min=2, max=4), 1: torch.export.Dim.AUTO},)
    program = form(torch.export.export(module, (torch.ones(6, 2),), dynamic_shapes=shapes))
    passmgr.compile(program, ["cpu"]).save(tmp_path / "saved")
    compiled = passmgr.load(tmp_path / "saved")
    assert make_inputs(compiled.interface)["x"].shape == (8, 16)
    same(*compiled.run({"x": torch.ones(8, 1)}).values(), torch.full((8, 1), 2))
    for rows in (2, 5, 10):
        with pytest.raises(InputError, match="sizes from 4 to 8 in steps of 2"):
            compiled.run({"x": torch.ones(rows, 2)})


def test_a_pt2_file_is_loaded_only_when_trusted(program, tmp_path, cli, monkeypatch):
    torch.export.save(program, path := tmp_path / "model.pt2")
    loads, load = [], torch.export.load
    monkeypatch.setattr(torch.export, "load", lambda file: loads.append(1) or load(file))
    refused = cli("run", path)
    assert refused.status and "--trust-model" in refused.err and not loads
    assert cli("run", path, "--trust-model", "--check", "--engine", "cpu").status == 0
    assert loads == [1]
    assert cli("diff", path, path, "--trust-model", "--exit-code").status == 0
    with pytest.raises(ModelError, match="not loaded"):
        passmgr.compile(path)


OWN_RESULT = """
import dataclasses, torch

@dataclasses.dataclass
class Result:
    logits: torch.Tensor

torch.export.register_dataclass(Result, serialized_type_name="own_result.Result")

class Net(torch.nn.Module):
    def forward(self, x):
        return Result(x.exp())
"""


def test_a_pt2_file_with_a_librarys_result_type(tmp_path, cli, monkeypatch):
    (tmp_path / "own_result.py").write_text(OWN_RESULT)
    saving = (
        "import torch, own_result\n"
        "torch.export.save(torch.export.export(own_result.Net(), (torch.ones(2),)), 'net.pt2')"
    )
    subprocess.run([sys.executable, "-c", saving], cwd=tmp_path, check=True)
    command = "run", tmp_path / "net.pt2", "--trust-model", "--check", "--engine", "cpu"
    cli(*command).refused("No module named 'own_result'")
    monkeypatch.syspath_prepend(tmp_path)
    assert cli(*command).status == 0


def test_torchs_other_files_are_named(program, tmp_path, cli):
    torch.save({}, tmp_path / "new.pt")
    torch.save({}, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.export.save(program, tmp_path / "cut.pt2")
    os.truncate(tmp_path / "cut.pt2", 500)
    with zipfile.ZipFile(tmp_path / "hollow.pt2", "w") as archive:
        archive.writestr("hollow/archive_format", "pt2")
    faults = {
        "new.pt": "PyTorch checkpoint",
        "old.pth": "PyTorch checkpoint",
        "cut.pt2": "truncated",
        "hollow.pt2": "torch cannot load it",
    }
    for name, fault in faults.items():
        outcome = cli("explain", tmp_path / name, "--trust-model")
        assert outcome.status and fault in outcome.err and "Traceback" not in outcome.err
