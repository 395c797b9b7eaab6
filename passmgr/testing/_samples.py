"""A model with the inputs to try it on, from text, a file or an object."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.errors import ModelError, PassmgrError
from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.protos import nested_graphs, nodes_of
from passmgr.ir.reading import read_model
from passmgr.ir.reference.check import coarsest_of, tolerance_of
from passmgr.ir.reference.difference import arrays_in
from passmgr.ir.reference.feeds import make_inputs, model_inputs
from passmgr.ir.reference.sessions import needs_ml_dtypes
from passmgr.ir.reference.strict import Feeds
from passmgr.ir.writing import to_proto
from passmgr.testing._worker import Runs, reference_runs

Source: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | ir.Model

DEFAULT_OPSET = 18
_MOST_NODES_SHOWN = 100
AWKWARD_FLOATS = (-0.0, 0.0, np.nan, np.inf, -np.inf, 1e-30, -1e-42, 1e30, 1.5, -2.5, 0.1, 300.7)
# Each row is dealt out to the symbolic dimensions of one set of inputs.
SIZES = ((2, 3, 5), (3, 2, 4), (1, 1, 1), (0, 4, 1), (4, 0, 3), (6, 1, 0))


class CheckFailed(PassmgrError, AssertionError):
    """A pass or an engine broke its contract."""


def parse_model(text: str, opset: int = DEFAULT_OPSET) -> onnx.ModelProto:
    """Parse ONNX's text form, in which the header and the graph's name may be left out.

    Without a header, the model imports `opset`, and version 1 of each other domain that it uses.
    A node without a name is named after its first result.

    Raises:
        ModelError: The text is wrong.
    """
    text = text.removeprefix("\ufeff")
    start = re.sub(r"(?m)^\s*#.*$", "", text).lstrip()[:1]
    if start != "<":
        header = f'<ir_version: 10, opset_import: ["" : {opset}]> '
        text = header + ("model " if start == "(" else "") + text
    try:
        model = onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, RuntimeError, ValueError) as error:
        cause = error.args[0] if error.args else error
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise ModelError(f"The text is no ONNX model: {cause}") from None
    nodes = nodes_of(model.graph)
    for node in nodes:
        node.name = node.name or next(iter(node.output), "")
    if start != "<":
        for domain in sorted({node.domain for node in nodes} - {""}):
            model.opset_import.add(domain=domain, version=1)
    return model


def as_text(model: onnx.ModelProto) -> str:
    """Print the model as ONNX text, without what only repeats its wiring."""
    plain = copy.deepcopy(model)
    for node in nodes_of(plain.graph):
        node.ClearField("name")
    return "\n".join(line.rstrip() for line in onnx.printer.to_text(plain).splitlines())


class Sample:
    """A model, and sets of inputs for it. It prints as ONNX text.

    Args:
        model: ONNX text, a path, a ModelProto or an ir.Model.
        inputs: One set of inputs, or several. By default they are made up, in several sizes.
        awkward: Whether made-up inputs hold signed zeros, NaN, infinities and extreme numbers.
    """

    def __init__(
        self, model: Source, inputs: Feeds | Sequence[Feeds] | None = None, *, awkward: bool = True
    ) -> None:
        self.model: onnx.ModelProto = _as_proto(model)
        self.made_up = inputs is None
        """Whether the inputs were made up, so that the model may refuse some of them."""
        if inputs is None:
            inputs = _made_up(ir.from_proto(copy.deepcopy(self.model)), awkward)
        self.inputs: list[Feeds] = [inputs] if isinstance(inputs, Mapping) else list(inputs)

    def __repr__(self) -> str:
        return f'Sample("""\n{as_text(self.model)}\n""")'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def _as_proto(model: Source) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        return copy.deepcopy(model)
    if isinstance(model, str) and "=>" in model:
        return parse_model(model)
    return to_proto(read_model(model))


def _made_up(model: ir.Model, awkward: bool) -> list[Feeds]:
    inputs = model_inputs(model)
    dims = (dim for value in inputs for dim in value.shape or ())
    names = list(dict.fromkeys(d.value for d in dims if not isinstance(d, int) and d.value))
    sets: list[Feeds] = []
    for seed, row in enumerate(SIZES):
        random = np.random.default_rng(seed)
        feeds = make_inputs(model, {n: row[k % len(row)] for k, n in enumerate(names)}, seed)
        for name, array in feeds.items():
            # The second set stays mild, for a model whose integers are indices or sizes.
            if isinstance(array, np.ndarray) and (seed != 1 or array.dtype == bool):
                feeds[name] = _varied(array, seed, awkward, random)
        sets.append(feeds)
    overrides = _overrides(inputs)
    return [*sets, {**sets[1], **overrides}] if overrides else sets


def _varied(array: Array, seed: int, awkward: bool, random: np.random.Generator) -> Array:
    kind = array.dtype.kind
    if kind == "b":
        return np.array((np.arange(array.size).reshape(array.shape) + seed) % 2, bool)
    # A lone integer is likely a size or a count of trips, which must stay small.
    if kind in "iu" and awkward and array.size > 1 and array.dtype.isbuiltin == 1:
        limits = np.iinfo(array.dtype)
        return random.integers(limits.min, limits.max, array.shape, array.dtype, endpoint=True)
    if kind != "f":
        return array
    numbers = np.array(random.normal(size=array.shape))
    if awkward:
        numbers.flat[: len(AWKWARD_FLOATS)] = np.roll(AWKWARD_FLOATS, -seed)[: array.size]
    with np.errstate(over="ignore"):
        return numbers.astype(array.dtype)


def _overrides(inputs: Sequence[ir.Value]) -> dict[str, Array]:
    """Give each input that has a default another value."""
    changed = {}
    for value in inputs:
        default = None if value.const_value is None else value.const_value.numpy()
        if default is not None and default.dtype.kind in "biuf":
            other = ~default if default.dtype == bool else default + 1
            changed[value.name or ""] = np.array(other, default.dtype)
    return changed


def names_read(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """Return what the nodes read, also inside their bodies."""
    inner = [node for graph in nested_graphs(nodes) for node in graph.node]
    return {name for node in (*nodes, *inner) for name in node.input}


def every_value(sample: Sample) -> list[Feeds]:
    """Return what each value of the main graph holds, for each set of inputs that runs."""
    exposed = Sample(sample.model, sample.inputs)
    exposed.made_up, graph = sample.made_up, exposed.model.graph
    # A type that numpy lacks can be fetched only if it is declared.
    inferred = onnx.shape_inference.infer_shapes(sample.model).graph.value_info
    types = {info.name: info.type.tensor_type.elem_type for info in inferred}
    listed = {"", *(info.name for info in graph.output)}
    for name in [name for node in graph.node for name in node.output if name not in listed]:
        info = graph.output.add(name=name)
        if needs_ml_dtypes(ir.DataType(types.get(name, 0))):
            info.type.tensor_type.elem_type = types[name]
    inputs = {info.name for info in graph.input}
    defaults = {
        w.name: onnx.numpy_helper.to_array(w) for w in graph.initializer if w.name in inputs
    }
    return [{**defaults, **feeds, **outputs} for feeds, outputs in expected_runs(exposed)]


def tolerance_for(tolerance: float, values: list[Any]) -> float:
    """Return a tolerance that allows for the rounding of the coarsest of these values, unless 0."""
    coarsest = coarsest_of(*(array.dtype.name for array in arrays_in(values)))
    is_coarse = tolerance and coarsest and coarsest.itemsize < 4
    return (
        max(tolerance, tolerance_of(coarsest, is_lowered=False))
        if coarsest and is_coarse
        else tolerance
    )


def shown_model(title: str, model: onnx.ModelProto) -> str:
    """Print a model under a title, if it is small."""
    count = len(nodes_of(model.graph))
    small = count <= _MOST_NODES_SHOWN and model.ByteSize() < 1 << 16
    return f"{title}:\n{as_text(model)}" if small else f"{title}: {count:,} nodes."


def shown_values(feeds: Feeds) -> str:
    """Print one set of inputs or outputs, each on a line."""
    with np.printoptions(threshold=48, linewidth=100):
        lines = [f"  {name} = {' '.join(repr(value).split())}" for name, value in feeds.items()]
    return "\n".join(lines) or "  (none)"


def expected_runs(sample: Sample) -> Runs:
    """Return the sets of inputs that the sample runs on, each with the reference's outputs."""
    return reference_runs(sample.model, sample.inputs, made_up=sample.made_up)
