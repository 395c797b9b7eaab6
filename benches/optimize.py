"""Nodes left and time taken by the standard passes, beside other optimisers.

    python benches/corpus/export.py build/corpus     # once, in an environment of its own
    python benches/optimize.py [FOLDER] [--corpus-only] [--update-docs]

Each tool goes from the model's file to an optimised model in memory, and then to a file, in a
process of its own. ONNX Runtime can only write its result. Times are CPU times. Those on the
corpus are the least of three runs, so they leave out the imports.
"""

import argparse
import gc
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

MODELS = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


class Tool(NamedTuple):
    optimise: Callable[[Path, Path], object]
    write: Callable[[Any, Path], object]


class Result(NamedTuple):
    in_memory: float
    to_file: float
    nodes: int


def load_passmgr() -> Tool:
    from passmgr import optimize
    from passmgr.ir.writing import write_model

    return Tool(lambda path, _: optimize(path), write_model)


def load_onnxsim() -> Tool:
    from onnxsim import simplify

    return Tool(lambda path, _: simplify(str(path))[0], onnx.save)


def load_onnxslim() -> Tool:
    from onnxslim import slim

    return Tool(lambda path, _: slim(str(path)), onnx.save)


def load_onnxscript() -> Tool:
    from onnxscript.optimizer import optimize

    return Tool(lambda path, _: optimize(ir.load(path)), ir.save)


def load_onnxruntime() -> Tool:
    import onnxruntime

    def run(path: Path, folder: Path) -> Path:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folder / "optimised.onnx")
        onnxruntime.InferenceSession(path, options)
        return folder / "optimised.onnx"

    return Tool(run, lambda *_: None)


TOOLS: dict[str, Callable[[], Tool]] = {
    "passmgr": load_passmgr,
    "onnxsim": load_onnxsim,
    "onnxslim": load_onnxslim,
    "onnxscript": load_onnxscript,
    "ONNX Runtime, basic": load_onnxruntime,
}


def count_nodes(model: object) -> int:
    """Count every node, Constant nodes and those of nested graphs too."""
    if isinstance(model, Path):
        model = ir.load(model)
    elif isinstance(model, onnx.ModelProto):
        model = ir.from_proto(model)
    assert isinstance(model, ir.Model)
    return sum(1 for _ in model.graph.all_nodes())


def measure(name: str, path: Path, runs: int) -> Result:
    tool, results = TOOLS[name](), []
    for _ in range(runs):
        gc.collect()
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            model = tool.optimise(path, Path(folder))
            in_memory = time.process_time() - start
            tool.write(model, Path(folder, "written.onnx"))
            results.append((in_memory, time.process_time() - start, count_nodes(model)))
            del model
    return Result(*map(min, zip(*results, strict=True)))


def alone(tool: str, path: Path, runs: int = 1) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, tool, path, runs).result()


def corpus(paths: list[Path]) -> Iterator[list[object]]:
    for path in paths:
        ours, theirs = (alone(tool, path, 3) for tool in ("passmgr", "onnxsim"))
        cells = [f"{each.nodes:,} in {each.to_file * 1e3:,.0f} ms" for each in (ours, theirs)]
        ratios = (ours.to_file / theirs.to_file, ours.in_memory / theirs.in_memory)
        yield [f"{path.parent.name} ({count_nodes(path):,})", *cells, *(f"{r:.2f}" for r in ratios)]


def real_models() -> Iterator[list[object]]:
    from huggingface_hub import hf_hub_download

    for name, source in MODELS.items():
        path = Path(hf_hub_download(*source))
        results = {tool: alone(tool, path) for tool in TOOLS}
        cells = [f"{nodes:,} in {seconds:.1f} s" for _, seconds, nodes in results.values()]
        yield [f"{name} ({count_nodes(path):,})", *cells]


def chain(nodes: int) -> onnx.ModelProto:
    """A chain of blocks of ten nodes, with work in each for most of the passes."""
    make, made = onnx.helper.make_node, []
    blocks = nodes // 10
    for k in range(blocks):
        value = onnx.numpy_helper.from_array(np.array(k % 50, np.float32))
        made += [
            make("Constant", [], [f"c{k}"], value=value),
            make("Sin", [f"c{k}"], [f"f{k}"]),
            make("Transpose", [f"x{k}"], [f"t{k}"]),
            make("Transpose", [f"t{k}"], [f"u{k}"]),
            make("Relu", [f"u{k}"], [f"a{k}"]),
            make("Relu", [f"u{k}"], [f"b{k}"]),
            make("Add", [f"a{k}", f"b{k}"], [f"d{k}"]),
            make("Shape", [f"d{k}"], [f"s{k}"]),
            make("Reshape", [f"d{k}", f"s{k}"], [f"r{k}"]),
            make("Mul", [f"r{k}", f"f{k}"], [f"x{k + 1}"]),
        ]
    first, last = (onnx.helper.make_tensor_value_info(f"x{k}", 1, ["n", 4]) for k in (0, blocks))
    graph = onnx.helper.make_graph(made, "chain", [first], [last])
    opsets = [onnx.helper.make_opsetid("", 18)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def chains() -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        for nodes in (5_000, 50_000):
            path = Path(folder) / "chain.onnx"
            onnx.save(chain(nodes), path)
            seconds, _, left = alone("passmgr", path, 2)
            yield [nodes, left, f"{seconds:.1f} s", f"{seconds / nodes * 1e6:.0f} µs"]


def main() -> None:
    from common import ROOT, Report  # here, as a test imports this file

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "build" / "corpus")
    parser.add_argument("--corpus-only", action="store_true", help="download nothing")
    report = Report(parser)
    if paths := sorted(report.arguments.folder.glob("*/model.onnx")):
        header = ["Model (nodes)", "passmgr", "onnxsim", "Ratio", "Ratio without writing"]
        report.table("onnxsim", header, corpus(paths))
    else:
        print(f"\nNot run: {report.arguments.folder} has no models. See {Path(__file__).name}.")
    if report.arguments.corpus_only:
        return
    report.table("optimisers", ["Model (nodes)", *TOOLS], real_models())
    report.table("chains", ["Nodes", "Left", "Time", "A node"], chains())
    peers = ", ".join(
        f"{name} {version(name)}" for name in ("onnxsim", "onnxslim", "onnxscript", "onnxruntime")
    )
    report.note("optimiser peers", f"The peers are {peers}.")


if __name__ == "__main__":
    main()
