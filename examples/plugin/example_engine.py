import json
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from passmgr import Verdict
from passmgr.sdk.graph import op_name

KERNELS = {"Abs": np.abs, "Add": np.add, "Mul": np.multiply, "Neg": np.negative, "Tanh": np.tanh}
KERNELS["example::Squash"] = lambda x, knee=1.0: x / (np.abs(x) + knee)


@dataclass(frozen=True)
class NumpyEngine:
    """A few elementwise operators, in numpy."""

    name = "numpy"

    inner: Literal["float32", "float64"] = "float32"
    """The type of the values inside a partition."""

    def support(self, model):
        return {node: Verdict.unless(refusal(node)) for node in model.graph}

    def compile(self, part, out):
        graph, steps = part.graph, []
        for node in graph:
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            steps.append((op_name(node), names(node.inputs), attributes, node.outputs[0].name))
        program = [list(graph.initializers), steps, names(graph.outputs)]
        (out / "program.json").write_text(json.dumps(program))
        np.savez(out / "weights.npz", *(v.const_value.numpy() for v in graph.initializers.values()))

    def load(self, out):
        return Program(out, self.inner)


def refusal(node):
    if op_name(node) not in KERNELS:
        return f"it has no kernel for {op_name(node)}"
    return None if node.outputs[0].dtype == ir.DataType.FLOAT else "it takes float32 only"


def names(values):
    return [value.name for value in values]


class Program:
    def __init__(self, folder, dtype):
        self.dtype = dtype
        weights, self.steps, self.outputs = json.loads((folder / "program.json").read_text())
        with np.load(folder / "weights.npz") as arrays:
            self.weights = dict(zip(weights, arrays.values(), strict=True))

    def run(self, inputs):
        values = {name: x.astype(self.dtype) for name, x in {**self.weights, **inputs}.items()}
        for op, operands, attributes, result in self.steps:
            values[result] = KERNELS[op](*(values[name] for name in operands), **attributes)
        return {name: np.asarray(values[name], np.float32) for name in self.outputs}
