"""Checking each pass's change flag and `preserves` against what it did."""

import hashlib
import inspect
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.errors import listing
from passmgr.graphs import Dag
from passmgr.ir.analysis.shapes import Shapes
from passmgr.ir.io.tensors import held_tensors
from passmgr.ir.protos import Scope, nodes_of
from passmgr.ir.source_record import source_of
from passmgr.ir.structure import all_graphs, all_nodes
from passmgr.ir.writing import to_proto
from passmgr.pipeline import CheckError, Instrument, PassRun, PipelineRun
from passmgr.pipeline.context import RunContext, analysis_name
from passmgr.pipeline.irs.onnx_models import structure_fault
from passmgr.testing._diffs import model_difference

_IDENTITIES = (ir.Node, ir.Value, ir.Graph)


class ContractCheck(Instrument):
    """Fails the first pass that leaves a broken model, or whose claims are false."""

    def before_pipeline(self, pipeline: PipelineRun) -> None:
        self._pipeline = pipeline
        self._state = model_state(pipeline.model)

    def rolled_back(self, model: ir.Model, first: int, error: Exception) -> None:
        if isinstance(error, _ContractBroken):
            raise error
        self._state = model_state(model)

    def before_pass(self, run: PassRun) -> None:
        self._unit = run.unit
        self._tensors = [
            ((holder[0] if isinstance(holder, tuple) else holder).name, tensor, _digest(tensor))
            for holder, tensor in held_tensors(run.model.graph)
            if type(tensor) is ir.Tensor and tensor.numpy().flags.writeable
        ]
        self._analyses = [
            (analysis, graph, self._computed(run, analysis, graph))
            for analysis in run.pass_.preserves
            for graph in (all_graphs(run.model.graph) if _takes_graph(analysis) else [None])
        ]

    def _computed(self, run: PassRun, analysis: Any, graph: ir.Graph | None) -> Any:
        """Return the analysis of the model as it is now, with nothing taken from a cache."""
        context = RunContext(self._pipeline)
        context.current = run
        return _evaluated(context.get(analysis, graph), run.model.graph if graph is None else graph)

    def after_pass(self, run: PassRun) -> None:
        if fault := self._fault(run):
            raise _ContractBroken(f"The pass {run.name!r} {fault}", run.name, run.number)

    def _fault(self, run: PassRun) -> str:
        if broken := structure_fault(run.model):
            return f"left a broken model: {broken}."
        for name, tensor, digest in self._tensors:
            if _digest(tensor) != digest:
                return f"wrote into the tensor of {name!r}, which copies of the model share."
        before, self._state = self._state, model_state(run.model)
        if run.changed and before == self._state and run.unit is self._unit:
            return "returned True and changed nothing, so a `repeat` of it would never end."
        # A required pass may add the types that it needs, which changes no result.
        if not run.changed and before != self._state and not run.pass_.required:
            shown = _state_difference(before, self._state)
            return f"changed the model and returned False, which leaves stale analyses.\n{shown}"
        graphs = {None, *all_graphs(run.model.graph)}
        for analysis, graph, old in self._analyses if run.changed else ():
            if graph not in graphs:
                continue
            new = self._computed(run, analysis, graph)
            if not _is_still_true(old, new, run.model.graph if graph is None else graph):
                named = analysis_name(analysis)
                return (
                    f"lists {named} in `preserves`, but that analysis now gives another result.\n"
                    f"{_state_difference(before, self._state)}"
                )
        return ""


class _ContractBroken(CheckError):
    """A fault that a ``try`` must not hide."""


class _State(NamedTuple):
    """All that a pass can change in a model."""

    content: bytes
    inferred: set[str | None]


def model_state(model: ir.Model) -> _State:
    """Return a value that differs whenever a pass has changed the model."""
    proto = to_proto(model, as_is=True)
    scopes: list[Scope] = [proto.graph, *proto.functions]
    for scope in scopes:
        for node in nodes_of(scope):
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    attribute.t.ClearField("name")  # onnx-ir's helpers set it when they read it
    inferred = {value.name for value in source_of(model).inferred}
    content = proto.SerializeToString(deterministic=True)
    return _State(content, inferred)


def _state_difference(old: _State, new: _State) -> str:
    if old.content != new.content:
        return model_difference(*(onnx.ModelProto.FromString(s.content) for s in (old, new)))
    names = listing(sorted(map(str, old.inferred ^ new.inferred)))
    return f"The difference: whether the type of {names} counts as inferred."


def _digest(tensor: ir.TensorProtocol) -> bytes:
    return hashlib.sha256(tensor.numpy().tobytes()).digest()


def _values(graph: ir.Graph) -> list[ir.Value]:
    return [*graph.inputs, *(value for node in all_nodes(graph) for value in node.outputs)]


def _takes_graph(analysis: Any) -> bool:
    """Tell ``analysis(graph)`` from ``analysis(model, ctx)``, which one argument does not fit."""
    try:
        inspect.signature(analysis).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some builtins, such as `set`, have no signature.
        pass
    return True


def _evaluated(result: Any, graph: ir.Graph) -> Any:
    """Return the result with its lazy facts derived, as earlier passes may have left it."""
    if isinstance(result, Shapes):
        for value in _values(graph):
            result[value]
    return result


def _is_still_true(old: Any, new: Any, graph: ir.Graph) -> bool:
    if not isinstance(old, Shapes):
        return _equal(old, new, set())
    for value in _values(graph):
        first, second = old[value], new[value]
        claims: list[tuple[object, object]] = [(first.dtype, second.dtype)]
        if first.shape is not None and second.shape is not None:
            claims.append((len(first.shape), len(second.shape)))
            claims += zip(first.shape, second.shape, strict=False)
        if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in claims):
            return False
    return True


def _equal(old: Any, new: Any, seen: set[tuple[int, int]]) -> bool:
    """Compare by content, also where a class defines no equality, but nodes by identity."""
    if old is new or (id(old), id(new)) in seen:
        return True
    if type(old) is not type(new) or isinstance(old, _IDENTITIES):
        return False
    if isinstance(old, np.ndarray):
        return np.array_equal(old, new, equal_nan=old.dtype.kind == "f")
    if isinstance(old, Dag):
        return old.num_nodes == new.num_nodes and _equal(old.edges(), new.edges(), seen)
    if isinstance(old, Mapping):
        return old.keys() == new.keys() and all(_equal(old[key], new[key], seen) for key in old)
    if isinstance(old, list | tuple):
        return len(old) == len(new) and all(map(_equal, old, new, [seen] * len(old)))
    if is_dataclass(old):
        names = [field.name for field in fields(old)]
    elif not any("__eq__" in vars(kind) for kind in type(old).__mro__[:-1]):
        names = [*getattr(old, "__dict__", ()), *getattr(old, "__slots__", ())]
    else:
        return bool(old == new or (old != old and new != new))
    seen.add((id(old), id(new)))
    return all(_equal(getattr(old, n, None), getattr(new, n, None), seen) for n in names)
