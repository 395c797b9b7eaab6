"""The time of a run on the cpu engine, beside a default ONNX Runtime session.

    python benches/corpus/export.py build/corpus     # once, in an environment of its own
    python benches/cpu.py [FOLDER] [--threads N] [--update-docs]

Each result is judged as `passmgr run --check` does, and a wrong one ends the benchmark.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import common
import numpy as np
import onnxruntime

import passmgr
from passmgr.ir.reading import read_model
from passmgr.ir.reference.check import Reference

MODELS = ("resnet18", "resnet18_qdq", "minilm_int8", "distilbert_int8", "smollm2_int4")


def least_times(*runs: Callable[[], object]) -> list[float]:
    """They take turns, with a pause in which the last one's threads stop spinning."""
    least = [float("inf")] * len(runs)
    for _ in range(5):
        for index, run in enumerate(runs):
            time.sleep(0.1)
            least[index] = min(least[index], *common.least_times(run, rounds=5))
    return least


def measure(folder: Path, threads: int | None) -> list[float]:
    path, feeds = folder / "model.onnx", dict(np.load(folder / "inputs.npz"))
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads or 0
    peer = onnxruntime.InferenceSession(path, settings)
    options = {"cpu_threads": threads} if threads else {}
    with (
        passmgr.compile(path, ["cpu"], options={**options, "opt_level": 2}) as plain,
        passmgr.compile(path, ["cpu"], options=options) as ours,
    ):
        check = Reference(read_model(path), feeds).judge(ours.run(feeds))
        if not check.passed:
            raise SystemExit(f"{folder.name}: {check.message}")
        return least_times(
            lambda: peer.run(None, feeds), lambda: plain.run(feeds), lambda: ours.run(feeds)
        )


def rows(corpus: Path, threads: int | None) -> Iterator[list[object]]:
    ratios = []
    for name in MODELS:
        peer, *ours = measure(corpus / name, threads)
        ratios.append([seconds / peer for seconds in ours])
        yield [name, common.duration(peer), *(f"{ratio:.2f}" for ratio in ratios[-1])]
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    yield ["Geometric mean", "", *(f"{mean:.2f}" for mean in means)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=common.ROOT / "build" / "corpus")
    parser.add_argument("--threads", type=int, help="for both sides; by default, one a core")
    report = common.Report(parser)
    header = ["Model", "Default session", "Level 2 / that", "Level 3 / that"]
    report.table("cpu engine", header, rows(report.arguments.folder, report.arguments.threads))


if __name__ == "__main__":
    main()
