"""Shrinking a failing case for as long as it fails in the same way."""

import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from passmgr.debug.case import Case, check_that_found, quietly
from passmgr.debug.numerical import OutputsError, require_onnx
from passmgr.errors import PassmgrError, PassmgrWarning, PipelineError
from passmgr.ir.copying import copy_model, extract
from passmgr.ir.io.tensors import holds_weight
from passmgr.ir.reading import read_model
from passmgr.ir.reference.uncut import inner_values
from passmgr.ir.structure import all_graphs, all_nodes, count_nodes, reads, results
from passmgr.pipeline import PassError, PassManager


def with_only(model: ir.Model, graph: ir.Graph, nodes: Sequence[ir.Node]) -> ir.Model:
    """Return some nodes of a graph, which may be a body, as a model.

    What they read from elsewhere becomes an input or a weight. What others read of them, and what
    nothing reads, becomes an output.
    """
    kept = set(nodes)
    read = dict.fromkeys(value for node in nodes for value in reads(node))
    wanted = {value for node in graph if node not in kept for value in reads(node)}
    outputs = [
        value
        for node in nodes
        for value in results(node)
        if value.is_graph_output() or (value in wanted and value not in read)
    ]
    outputs = outputs or [value for value in results(nodes[-1]) if value not in read]
    needs = [value for value in read if value.producer() not in kept]
    part = extract(model, nodes, needs, outputs, model.graph.name or "reduced")
    part.opset_imports.update(model.opset_imports)
    part.metadata_props.update(model.metadata_props)
    part.graph.metadata_props.update(model.graph.metadata_props)
    defaults = {value.name: value.const_value for value in needs if value.is_initializer()}
    for value in part.graph.inputs:
        if value.name in defaults:
            value.const_value = defaults[value.name]
            part.graph.initializers.add(value)
    return part


def bypassed(model: ir.Model, names: Collection[str | None]) -> ir.Model | None:
    """Take nodes out of any graph, and let their readers read one of their inputs instead."""
    smaller, changed = copy_model(model), False
    for node in reversed([node for node in all_nodes(smaller.graph) if node.name in names]):
        used = [value for value in node.outputs if value.uses() or value.is_graph_output()]
        stand_ins = [_stand_in(node, value) for value in used]
        if node.graph is None or None in stand_ins:
            continue
        for value, stand_in in zip(used, stand_ins, strict=True):
            assert stand_in is not None
            value.replace_all_uses_with(stand_in, replace_graph_outputs=True)
        node.graph.remove(node, safe=True)
        changed = True
    return smaller if changed else None


def _stand_in(node: ir.Node, value: ir.Value) -> ir.Value | None:
    for candidate in node.inputs:
        if candidate is None or (candidate.type, candidate.shape) != (value.type, value.shape):
            continue
        made_here = candidate.producer() is not None and candidate.graph is node.graph
        if not value.is_graph_output() or (made_here and not candidate.is_graph_output()):
            return candidate
    return None


def tidied(model: ir.Model) -> Iterator[ir.Model]:
    """Yield the model without what no node reads, without weights, and without each output."""
    lean = copy_model(model)
    for graph in all_graphs(lean.graph):
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_output() or value.is_graph_input()):
                del graph.initializers[name]
    for value in list(lean.graph.inputs):
        if not (value.uses() or value.is_graph_output()):
            lean.graph.inputs.remove(value)
            lean.graph.initializers.pop(value.name or "", None)
    yield lean
    light = copy_model(lean)
    for name, value in list(light.graph.initializers.items()):
        if value.const_value is not None and holds_weight(value.const_value):
            del light.graph.initializers[name]
            value.const_value = None
            if not value.is_graph_input():
                light.graph.inputs.append(value)
    yield light
    for number in range(len(model.graph.outputs)) if len(model.graph.outputs) > 1 else ():
        fewer = copy_model(model)
        fewer.graph.outputs.pop(number)
        yield fewer


def feeds_for(
    part: ir.Model, whole: ir.Model, inputs: Mapping[str, Any], seed: int
) -> dict[str, Any]:
    """Return what the inputs of `part` held when `whole` ran, and declare shapes that they lack."""
    wanted = {value.name or "": value for value in part.graph.inputs}
    feeds = {name: array for name, array in inputs.items() if name in wanted}
    for name, value in whole.graph.initializers.items():
        if name in wanted and name not in feeds and value.const_value is not None:
            feeds[name] = value.const_value.numpy()
    feeds |= inner_values(whole, wanted, inputs, seed, with_outputs=False)
    for name, array in feeds.items():
        if wanted[name].shape is None and isinstance(array, np.ndarray):
            wanted[name].shape = ir.Shape(array.shape)
    return feeds


T = TypeVar("T")


def thin(
    items: Callable[[], Sequence[T]],
    without: Callable[[Sequence[T]], bool],
    must_stop: Callable[[], bool],
) -> None:
    """Try to drop halves, then quarters and so on. Later items go first, as none needs them."""
    width = len(items())
    while width > 1:
        end = len(items())
        width = (min(width, end) + 1) // 2
        while end > 0 and not must_stop():
            start = max(end - width, 0)
            without(items()[start:end])
            end = start


def reduce(
    case: Case, *, time_limit: float = 600, report: Callable[[str], None] = lambda text: None
) -> tuple[Case, PassError]:
    """Return a smaller case in which the same pass fails in the same way, and its failure.

    Every model that is tried is valid. Where the graph is cut, a new input gets the value that
    flowed there.

    Args:
        time_limit: After this many seconds, warn and return the smallest so far.
        report: Receives a line for each gain.

    Raises:
        PipelineError: The case does not fail.
    """
    require_onnx(case.model, "Reducing")
    # Comparing outputs comes last, since it alone needs a model that runs.
    cheap = replace(case, check="structure") if case.check == "outputs" else case
    failure = cheap.failure() or _failure(case)
    case = replace(case, check=check_that_found(failure))
    if isinstance(failure, OutputsError):
        case = replace(case, inputs=failure.inputs)
    search = _Reducer(case.narrowed(failure), failure, time.monotonic() + time_limit, report)
    search.run()
    if search.out_of_time():
        message = f"Reducing stopped after {time_limit:g} s. Reduce the result to go on."
        warnings.warn(message, PassmgrWarning, stacklevel=2)
    return search.case, _failure(search.case)


def _failure(case: Case) -> PassError:
    if failure := case.failure():
        return failure
    raise PipelineError(f"There is nothing to reduce: {case.pipeline} does not fail on this model.")


def _size(model: ir.Model) -> tuple[int, ...]:
    weights = sum(len(graph.initializers) for graph in all_graphs(model.graph))
    return count_nodes(model), weights, len(model.graph.inputs) + len(model.graph.outputs)


class _Reducer:
    """Holds the smallest failing case found so far, and tries smaller ones."""

    def __init__(
        self, case: Case, failure: PassError, deadline: float, report: Callable[[str], None]
    ) -> None:
        self.case = case
        self._failure, self._deadline, self._report = failure, deadline, report

    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def run(self) -> None:
        """Go through the ways to shrink, until a whole round gains nothing."""
        before, stop = None, self.out_of_time
        while before is not self.case and not self.out_of_time():
            before = self.case
            thin(lambda: self.case.pipeline.steps, self._without_steps, stop)
            thin(lambda: list(self.case.model.graph), self._without_nodes, stop)
            while any(map(self._take, self._bodies())):
                pass
            thin(lambda: [n.name for n in all_nodes(self.case.model.graph)], self._bypassing, stop)
            while any(map(self._take, tidied(self.case.model))):
                pass

    def _without_steps(self, dropped: Sequence[object]) -> bool:
        steps = [s for s in self.case.pipeline.steps if not any(s is other for other in dropped)]
        return self._keep(replace(self.case, pipeline=PassManager(steps)))

    def _without_nodes(self, dropped: Sequence[ir.Node]) -> bool:
        model, gone = self.case.model, set(dropped)
        nodes = [node for node in model.graph if node not in gone]
        return bool(nodes) and self._take(with_only(model, model.graph, nodes))

    def _bypassing(self, names: Sequence[str | None]) -> bool:
        smaller = bypassed(self.case.model, set(names))
        return smaller is not None and self._take(smaller)

    def _bodies(self) -> Iterator[ir.Model]:
        model = self.case.model
        for body in list(all_graphs(model.graph))[1:]:
            if len(body):
                yield with_only(model, body, list(body))

    def _take(self, model: ir.Model) -> bool:
        case = self.case
        if self.out_of_time() or _size(model) >= _size(case.model):
            return False
        try:
            with quietly():
                compared = case.check == "outputs"
                inputs = feeds_for(model, case.model, case.inputs, case.seed) if compared else {}
                # Reading checks the model, and gives just what a replay will see.
                model = read_model(model)
        except PassmgrError:
            return False
        return self._keep(replace(case, model=model, inputs=inputs))

    def _keep(self, case: Case) -> bool:
        if not case.fails_like(self._failure):
            return False
        self.case = case
        self._report(f"nodes: {count_nodes(case.model):,}, passes: {len(case.pipeline.passes)}")
        return True
