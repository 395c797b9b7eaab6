"""What a user waits for: the first result, many partitions, and the command line's start.

    python benches/corpus/export.py build/corpus     # once, in an environment of its own
    python benches/waiting.py [FOLDER] [--update-docs]

The engines are the default ones, so the NPU is simulated, and legalizing is on. Without the corpus,
the first results are left out.
"""

import argparse
import gc
import math
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from common import ROOT, Report, duration, times

import passmgr
from passmgr.demo import transformer
from passmgr.testing import parse_model

MODELS = ("minilm", "piper", "detr", "smollm2")
NODES, PARTITIONS = 10_000, 1000
UNARY = ("Abs", "Neg", "Relu", "Sigmoid", "Tanh")


def processor_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def least(calls: list[Callable[[], Any]], rounds: int, clock: Callable[[], float]) -> list[float]:
    """Time each call in turn. Freeing what it returns, or left behind, is no part of the wait."""
    found = [math.inf] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            gc.collect()
            start = clock()
            result = call()
            found[index] = min(found[index], clock() - start)
            del result
    return found


Least = Callable[[list[Callable[[], Any]]], list[float]]


def in_onnx_runtime(path: Path, inputs: dict[str, Any]) -> object:
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(path)
    return session, session.run(None, inputs)


def in_passmgr(path: Path, inputs: dict[str, Any], **options: Any) -> object:
    compiled = passmgr.compile(path, options=options)
    return compiled, compiled.run(inputs)


def first_results(corpus: Path, scratch: Path, timed: Least) -> Iterator[list[object]]:
    ratios = []
    for name in MODELS:
        given = corpus / name / "model.onnx", dict(np.load(corpus / name / "inputs.npz"))
        cached = partial(in_passmgr, *given, graph_compiler_cache_dir=str(scratch / "cache"))
        cached()
        calls = [partial(in_onnx_runtime, *given), partial(in_passmgr, *given), cached]
        peer, cold, warm = timed(calls)
        ratios.append((cold / peer, warm / peer))
        ours = (cell for own in (cold, warm) for cell in (duration(own), times(own / peer)))
        yield [name, duration(peer), *ours]
    cold, warm = map(statistics.geometric_mean, zip(*ratios, strict=True))
    yield ["geometric mean", "", "", times(cold), "", times(warm)]


def chain(are_alike: bool) -> onnx.ModelProto:
    """Return a chain with a Softmax between each two stretches of other operators."""
    period, random = 2 * NODES // PARTITIONS, np.random.default_rng(0)
    drawn = np.arange(NODES) % period if are_alike else random.integers(0, len(UNARY), NODES)
    ops = [UNARY[n % len(UNARY)] if (k + 1) % period else "Softmax" for k, n in enumerate(drawn)]
    body = "\n".join(f"x{k + 1} = {op}(x{k})" for k, op in enumerate(ops))
    return parse_model(f"(float[2,8] x0) => (float[2,8] x{NODES}) {{ {body} }}")


def cut_into(count: int, model: onnx.ModelProto) -> object:
    compiled = passmgr.compile(model, host_ops=["Softmax"] if count > 1 else None)
    assert len(compiled.partitions) == count
    return compiled


def many_partitions(timed: Least) -> Iterator[list[object]]:
    for title, are_alike in (("alike, as layers are", True), ("all different", False)):
        model = chain(are_alike)
        one, many = timed([partial(cut_into, count, model) for count in (1, PARTITIONS)])
        yield [title, duration(one), duration(many), times(many / one)]


def start_up(scratch: Path, timed: Least) -> Iterator[list[object]]:
    onnx.save(transformer(), path := scratch / "transformer.onnx")
    opening = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    commands = (["-c", opening, path], ["-m", "passmgr", "run", path])
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    peer, ours = timed([partial(run, [sys.executable, *command]) for command in commands])
    yield ["`passmgr run` on the demo", duration(peer), duration(ours), times(ours / peer)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "build" / "corpus")
    parser.add_argument("--rounds", type=int, default=3, help="the least of so many counts")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    report = Report(parser)
    corpus, rounds = report.arguments.folder, report.arguments.rounds
    clock = processor_time if report.arguments.cpu_time else time.perf_counter
    timed = partial(least, rounds=rounds, clock=clock)
    warnings.simplefilter("ignore", passmgr.PassmgrWarning)
    with tempfile.TemporaryDirectory(prefix="passmgr-") as folder:
        header = ["Command", "Opening it in ONNX Runtime", "passmgr", "Ratio"]
        rows = start_up(Path(folder), partial(timed, rounds=3 * rounds))
        report.table("waiting start", header, rows)
        if all((corpus / name / "model.onnx").is_file() for name in MODELS):
            header = ["Model", "ONNX Runtime", "passmgr", "Ratio", "From the cache", "Ratio"]
            report.table("waiting first result", header, first_results(corpus, Path(folder), timed))
        else:
            print(f"\nNot run: {corpus} lacks some of {', '.join(MODELS)}.")
    header = ["The partitions", "As one", f"As {PARTITIONS:,}", "Ratio"]
    report.table("waiting partitions", header, many_partitions(timed))


if __name__ == "__main__":
    main()
