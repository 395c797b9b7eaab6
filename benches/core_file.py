"""`passmgr partition` from file to file, beside onnx's load, inference and save, and the core."""

import json
import tempfile
from pathlib import Path

import onnx
import onnx_ir as ir
from common import Report, duration, least_times
from partition_file import PEER, measure

from passmgr.demo import transformer
from passmgr.graphs import Dag, partition
from passmgr.ir.analysis.dag import node_dag

MODELS = [(32, 16), (320, 16), (3200, 16), (3200, 8)]
"""Layers and width. At a width of 8, each bias is a small constant with a signature of its own."""


def row(folder: Path, layers: int, width: int) -> list[object]:
    source, written = folder / "model.onnx", folder / "partitioned.onnx"
    onnx.save(transformer(layers, width=width, heads=2), source)
    peer, _, _ = measure("-c", PEER, source, written)
    command = ["partition", source, "-o", written, "--host-op", "Softmax", "--json"]
    whole, _, printed = measure("-m", "passmgr", *command)
    steps = json.loads(printed)["seconds"]

    # The same graph and colours for the core alone: the host takes what the summary says fell back.
    numbered = node_dag(ir.load(source).graph)
    on_host = {name for each in json.loads(printed)["fallbacks"] for name in each["nodes"]}
    colors = [node.name in on_host for node in numbered.nodes]
    nodes, edges = len(colors), numbered.dag.edges()
    count = partition(numbered.dag, colors).count
    if count != len(onnx.load(written).functions):
        raise SystemExit(f"The command and the core disagree on the partitions of {layers} layers")
    [core] = least_times(lambda: partition(Dag(nodes, *edges), colors))
    way = "the IR" if json.loads(printed)["needs_ir"] else "signature"
    cells = map(duration, [whole, peer, steps["read"], steps["cut"], steps["write"], core])
    return [f"{layers:,} layers of {width}", nodes, count, way, *cells, f"{core / whole:.2%}"]


if __name__ == "__main__":
    report = Report(__doc__)
    header = [
        "Model",
        "Nodes",
        "Partitions",
        "By",
        "Command",
        "onnx",
        "Read",
        "Place and cut",
        "Write",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        rows = (row(Path(scratch), *model) for model in MODELS)
        report.table("file to file", [*header, "Core", "Core's share"], rows)
