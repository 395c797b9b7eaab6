"""Two pretrained PyTorch models beside eager mode. Needs torch, timm and transformers."""

import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from common import ROOT, Report, duration, least_times

if not all(map(find_spec, ("torch", "timm", "transformers"))):
    print("\nThe PyTorch benchmark is skipped. Install passmgr[torch], timm and transformers.")
    raise SystemExit

import timm
import torch
import transformers

import passmgr
from passmgr.torch import recording

EDGE = [ROOT / "tests" / "data" / "edge.toml", "cpu"]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
Case = tuple[str, torch.nn.Module, dict[str, torch.Tensor]]


def cases() -> list[Case]:
    torch.manual_seed(0)
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    encoder = transformers.AutoModel.from_pretrained(MINILM).eval()
    tokenize = transformers.AutoTokenizer.from_pretrained(MINILM)
    tokens = tokenize("A cat sat on the mat.", padding="max_length", max_length=128)
    return [
        ("ResNet-18", resnet, {"x": torch.randn(1, 3, 224, 224)}),
        *(
            (f"MiniLM, {kind}", encoder, {k: torch.tensor([v], dtype=t) for k, v in tokens.items()})
            for kind, t in (("int32", torch.int32), ("int64", torch.int64))
        ),
    ]


def compiled(module: torch.nn.Module, **options: Any) -> Any:
    torch.compiler.reset()
    return torch.compile(module, backend="passmgr", options=options)


def on_edge(name: str, module: torch.nn.Module, inputs: dict[str, Any]) -> Iterator[list[object]]:
    def row(way: str, steps: Any, results: Any) -> list[object]:
        seconds = time.process_time() - start
        pairs = zip(*map(torch.utils._pytree.tree_leaves, (results, module(**inputs))), strict=True)
        worst = max(float((torch.as_tensor(got) - wanted).abs().max()) for got, wanted in pairs)
        where = ", ".join(f"{step.engine} {len(step.nodes)}" for step in steps)
        return [name, way, where, f"{worst:.1e}", duration(seconds)]

    start = time.process_time()
    with passmgr.compile((module, inputs), EDGE) as model:
        yield row("`passmgr.compile`", model.partitions, model.run(inputs))
    start = time.process_time()
    with recording() as record:
        yield row(
            "`torch.compile`", results=compiled(module, engines=EDGE)(**inputs), steps=record.steps
        )


def calls(name: str, module: torch.nn.Module, inputs: dict[str, Any]) -> list[object]:
    ways = [module, *(compiled(module, engines=["cpu"], compare_weights=c) for c in (True, False))]
    eager, *ours = least_times(*(lambda way=way: way(**inputs) for way in ways), rounds=20)
    return [name, duration(eager), *(f"{duration(t)} ({t / eager:.2f})" for t in ours)]


if __name__ == "__main__":
    report, every = Report(__doc__), cases()
    with torch.no_grad():
        header = ["Model", "Through", "Partitions and their nodes", "Largest difference"]
        rows = (row for case in every for row in on_edge(*case))
        report.table("pytorch-edge", [*header, "CPU time to the first result"], rows)
        header = ["Model", "Eager", "`torch.compile` on `cpu`", "With `compare_weights` off"]
        report.table("pytorch-calls", header, (calls(*case) for case in every[::2]))
