"""`partition` and `explain` on large ONNX files, against onnx.load, infer_shapes and save."""

import filecmp
import multiprocessing
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from common import Report, duration

WIDTH = 4
WINDOW = 50
PEER = """import sys, onnx
onnx.save(onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1])), sys.argv[2])"""

Fill = Callable[[onnx.GraphProto, int], None]


def mixed(graph: onnx.GraphProto, size: int) -> None:
    """Add named nodes, a tenth of them for the host, that read from the last `WINDOW` values."""
    choose = random.Random(0)
    weights = [f"weight_{number}" for number in range(100)]
    square = np.eye(WIDTH, dtype=np.float32)
    graph.initializer.extend(onnx.numpy_helper.from_array(square, name) for name in weights)
    for number in range(size):
        (op,) = choose.choices(["Add", "Mul", "Relu", "MatMul", "Softmax"], [3, 2, 2, 2, 1])
        first, second = (f"value_{max(number - choose.randrange(WINDOW), 0)}" for _ in range(2))
        node = graph.node.add(
            op_type=op, name=f"{op}_{number}", input=[first], output=[f"value_{number + 1}"]
        )
        if op == "Softmax":
            node.attribute.add(name="axis", type=onnx.AttributeProto.INT, i=-1)
        elif op != "Relu":
            node.input.append(choose.choice(weights) if op == "MatMul" else second)


def alternating(graph: onnx.GraphProto, size: int) -> None:
    """Add a chain of unnamed nodes that changes engine at each, so that each is a partition."""
    for number in range(size):
        op = "Softmax" if number % 2 else "Relu"
        graph.node.add(op_type=op, input=[f"value_{number}"], output=[f"value_{number + 1}"])


def layers(graph: onnx.GraphProto, size: int) -> None:
    """Add layers as an exporter writes them: weights of their own, Constant nodes, long names."""
    square = np.eye(WIDTH, dtype=np.float32)
    shape = onnx.numpy_helper.from_array(np.array([-1, WIDTH]))
    for first in range(0, size, 10):
        scope, x = f"/model/layers.{first // 10}", f"value_{first}"
        for name in ("query", "out"):
            graph.initializer.append(onnx.numpy_helper.from_array(square, f"{scope}/{name}"))
        steps = [
            ("MatMul", x, "query"),
            ("Transpose", 0),
            ("MatMul", 1, x),
            ("Softmax", 2),
            ("MatMul", x, 3),
            ("Constant",),
            ("Reshape", 4, 5),
            ("MatMul", 6, "out"),
            ("Tanh", 7),
            ("Add", x, 8),
        ]
        for number, (op, *reads) in enumerate(steps):
            inputs = [x if read == x else f"{scope}/{read}" for read in reads]
            result = f"value_{first + 10}" if op == "Add" else f"{scope}/{number}"
            node = graph.node.add(op_type=op, name=f"{scope}/{op}_{number}", input=inputs)
            node.output.append(result)
            if op == "Constant":
                node.attribute.add(name="value", type=onnx.AttributeProto.TENSOR, t=shape)


def biased(graph: onnx.GraphProto, size: int) -> None:
    """Add narrow layers, each with a scale and a bias unlike any other's."""
    draw = np.random.default_rng(0)
    for number in range(size):
        op = ("Mul", "Add", "Relu", "Mul", "Add", "Softmax")[number % 6]
        node = graph.node.add(op_type=op, input=[f"value_{number}"], output=[f"value_{number + 1}"])
        if op in ("Mul", "Add"):
            node.input.append(f"own_{number}")
            own = draw.random(WIDTH, np.float32)
            graph.initializer.append(onnx.numpy_helper.from_array(own, node.input[1]))


def write_model(path: Path, fill: Fill, size: int) -> None:
    model = onnx.ModelProto(ir_version=10, graph=onnx.GraphProto(name="large"))
    model.opset_import.add(domain="", version=18)
    fill(model.graph, size)
    for infos, name in ((model.graph.input, "value_0"), (model.graph.output, f"value_{size}")):
        infos.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, WIDTH]))
    onnx.save(model, path)


def measure(*arguments: object) -> tuple[float, int, bytes]:
    """Run Python in a new process. Return its CPU seconds, its peak memory in MB and its output."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdout=printed, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        printed.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{errors.read().decode()}")
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024, printed.read()


def row(folder: Path, fill: Fill, size: int) -> list[object]:
    source, out = folder / "model.onnx", folder / "out.onnx"
    # A child's peak memory starts at its parent's, so the model is made in another process.
    maker = multiprocessing.Process(target=write_model, args=(source, fill, size))
    maker.start()
    maker.join()
    peer, peer_memory, _ = measure("-c", PEER, source, out)
    command = ["partition", source, "-o", out, "--host-op=Softmax"]
    time, memory, printed = measure("-m", "passmgr", *command)
    partitions = int(re.search(rb"([\d,]+) partitions?, lower", printed)[1].replace(b",", b""))
    merging, _, _ = measure("-m", "passmgr", "merge", out, "-o", folder / "merged.onnx")
    if not filecmp.cmp(source, folder / "merged.onnx", shallow=False):
        raise SystemExit(f"Merging did not give back the {fill.__name__} model of {size} nodes")
    command = ["explain", source, "--host-op=Softmax", "--set=opt_level=0"]
    explaining, _, printed = measure("-m", "passmgr", *command)
    if f"\n{partitions:,} partitions, lower".encode() not in printed:
        raise SystemExit(f"explain has another plan for the {fill.__name__} model of {size} nodes")
    others = [duration(merging), f"{duration(explaining)} ({explaining / peer:.2f})"]
    times = [duration(time), duration(peer), f"{time / peer:.2f}"]
    memories = [f"{memory:,} MB", f"{peer_memory:,} MB"]
    return [fill.__name__, size, partitions, *times, *memories, *others]


def main() -> None:
    report = Report(__doc__)
    header = ["Graph", "Nodes", "Partitions", "passmgr", "onnx", "Ratio", "Memory", "onnx's"]
    header += ["merge", "explain, at level 0 (ratio)"]
    cases = [(mixed, 10_000), (mixed, 100_000), (biased, 100_000)]
    cases += [(fill, 10**6) for fill in (mixed, layers, alternating)]
    with tempfile.TemporaryDirectory() as folder:
        report.table("file", header, (row(Path(folder), *case) for case in cases))


if __name__ == "__main__":
    main()
