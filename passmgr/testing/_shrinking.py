"""Cutting a failing model down to the nodes and attributes that it needs to fail."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from passmgr.errors import PassmgrError
from passmgr.ir.reference.difference import arrays_in
from passmgr.ir.reference.strict import Feeds
from passmgr.testing._samples import Sample, every_value, expected_runs, names_read
from passmgr.testing._worker import complaint


def shrunk(sample: Sample, fails: Callable[[Sample], object]) -> Sample:
    """Return a part of the sample that still fails, fed with what flowed into it."""
    try:
        values = every_value(sample)
    except PassmgrError:
        return sample
    while smaller := next((s for s in _smaller(sample, values) if _runs(s) and fails(s)), None):
        sample = smaller
    return sample


def _runs(sample: Sample) -> bool:
    try:
        return not complaint(sample.model) and bool(expected_runs(sample))
    except PassmgrError:
        return False


def _smaller(sample: Sample, values: Sequence[Feeds]) -> Iterator[Sample]:
    nodes = sample.model.graph.node
    for place in reversed(range(len(nodes) if len(nodes) > 1 else 0)):
        for as_weight in (False, True):
            if smaller := _without(sample, place, values, as_weight=as_weight):
                yield smaller
    for place, node in enumerate(nodes):
        for number, attribute in enumerate(node.attribute):
            if attribute.name != "seed":
                smaller = Sample(sample.model, sample.inputs)
                del smaller.model.graph.node[place].attribute[number]
                yield smaller


def _without(
    sample: Sample, place: int, values: Sequence[Feeds], *, as_weight: bool
) -> Sample | None:
    """Take a node out. Its results become inputs or weights, and its operands outputs."""
    model = copy.deepcopy(sample.model)
    graph = model.graph
    gone = graph.node.pop(place)
    read, freed = names_read(graph.node), names_read([gone])
    made = [name for node in graph.node for name in node.output if name]
    fed = [name for name in gone.output if name and name in read]
    shown = [name for name in made if name not in read and name in freed]
    arrays: dict[str, list[Any]] = {
        name: [run.get(name) for run in values] for name in (*fed, *shown)
    }
    kinds = (np.ndarray,) if as_weight else (np.ndarray, list)
    if not all(isinstance(a, kinds) and list(arrays_in(a)) for a in chain(*arrays.values())):
        return None
    if as_weight:
        if not fed or any(not np.array_equal(a, arrays[n][0]) for n in fed for a in arrays[n]):
            return None
        graph.initializer.extend(numpy_helper.from_array(values[0][name], name) for name in fed)
    else:
        graph.input.extend(_declared(name, values) for name in fed)
    for holders, kept in ((graph.input, read), (graph.initializer, read), (graph.output, made)):
        for number in reversed(range(len(holders))):
            if holders[number].name not in kept:
                del holders[number]
    listed = {info.name for info in graph.output}
    graph.output.extend(_declared(name, values) for name in shown if name not in listed)
    del graph.value_info[:]
    inputs = [{info.name: run[info.name] for info in graph.input} for run in values]
    return Sample(model, inputs) if graph.output else None


def _declared(name: str, values: Sequence[Feeds]) -> onnx.ValueInfoProto:
    if isinstance(first := values[0][name], list):
        dtype = helper.np_dtype_to_tensor_dtype(first[0].dtype)
        return helper.make_tensor_sequence_value_info(name, dtype, None)
    sizes = zip(*(run[name].shape for run in values), strict=False)
    shape = [each[0] if len(set(each)) == 1 else None for each in sizes]
    dtype = helper.np_dtype_to_tensor_dtype(first.dtype)
    return helper.make_tensor_value_info(name, dtype, shape)
