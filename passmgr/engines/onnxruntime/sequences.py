"""Partitions that edit a sequence which they are given, without copying its tensors.

ONNX Runtime copies a whole sequence into and out of a session, which a Loop would pay for on each
trip. So the operators that pick, add or drop one tensor run here, and sessions run the rest.
"""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from passmgr import Executable
from passmgr.errors import EngineError
from passmgr.sdk.protos import nested_graphs, plain_domain
from passmgr.sdk.running import unload
from passmgr.sdk.shapes import with_types

_EDITS = ("Identity", "If", "SequenceErase", "SequenceInsert")
_QUERIES = ("SequenceAt", "SequenceLength")

Convert = Callable[[Any], Any]


class _Stretch(NamedTuple):
    """Nodes that one session computes."""

    inputs: list[str]
    session: Executable


class _Choice(NamedTuple):
    """An If whose branches read a sequence."""

    node: onnx.NodeProto
    branches: list["SequenceSession"]
    """For a false condition, and for a true one."""


_Step = onnx.NodeProto | _Stretch | _Choice


class SequenceSession:
    """Runs operators on sequences, and the sessions between them, in order."""

    def __init__(self, steps: Sequence[_Step], outputs: list[str]) -> None:
        self._steps, self._outputs = steps, outputs

    def run(
        self, inputs: Mapping[str, Any], read: Convert = lambda item: item, keep: Convert = np.copy
    ) -> dict[str, Any]:
        """Compute every output.

        Args:
            read: Gives the array of a sequence's item. The items are not otherwise looked at.
            keep: Makes an item of a copy of an array.
        """
        values = dict(inputs)
        for step in self._steps:
            if isinstance(step, _Stretch):
                results = step.session.run(
                    {name: _each(read, values[name]) for name in step.inputs}
                )
                values.update((name, _each(keep, value)) for name, value in results.items())
            elif isinstance(step, _Choice):
                condition = np.ravel(values[step.node.input[0]])
                if condition.size != 1:
                    raise EngineError(f"the condition of {step.node.name!r} must be one value.")
                branch = step.branches[bool(condition[0])]
                results = branch.run(values, read, keep)
                values.update(zip(step.node.output, map(results.get, branch._outputs), strict=True))
            else:
                operands = [values[name] for name in step.input if name]
                values[step.output[0]] = _compute(step, operands, read, keep)
        return {name: values[name] for name in self._outputs}

    def close(self) -> None:
        """Unload the sessions."""
        for step in self._steps:
            if isinstance(step, _Stretch):
                unload(step.session)
            elif isinstance(step, _Choice):
                for branch in step.branches:
                    branch.close()


def _each(convert: Convert, value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return [item if isinstance(item, dict) else convert(item) for item in value]


def _compute(node: onnx.NodeProto, operands: list[Any], read: Convert, keep: Convert) -> Any:
    items, *others = operands
    if node.op_type == "Identity":
        return items
    if node.op_type == "SequenceLength":
        return np.array(len(items), np.int64)
    added = [keep(others.pop(0))] if node.op_type == "SequenceInsert" else []
    last = len(items) + len(added) - 1
    given = np.ravel(others[0]).tolist() if others else [last]
    if len(given) != 1 or not -len(items) <= given[0] <= last:
        raise EngineError(
            f"the {node.op_type} node {node.name!r} was given the position {given}, "
            f"in a sequence of {len(items)}."
        )
    if node.op_type == "SequenceAt":
        return np.copy(read(items[given[0]]))
    items = items.copy()
    if added:
        items.insert(given[0], added[0])
    else:
        del items[given[0]]
    return items


def open_around_sequences(
    model: onnx.ModelProto, open_model: Callable[[onnx.ModelProto], Executable]
) -> Executable:
    """Open a model with `open_model`: in parts if it edits a sequence that it is given."""
    graph = model.graph
    given = {i.name for i in graph.input if i.type.sequence_type.elem_type.HasField("tensor_type")}

    def runs_here(node: onnx.NodeProto) -> bool:
        if node.op_type not in _EDITS + _QUERIES or plain_domain(node.domain):
            return False
        is_here = not given.isdisjoint(
            _names_read([node]) if node.op_type == "If" else node.input[:1]
        )
        if is_here and node.op_type in _EDITS:
            given.update(node.output)
        return is_here

    groups = [(here, list(nodes)) for here, nodes in itertools.groupby(graph.node, runs_here)]
    if not any(here for here, _ in groups):
        return open_model(model)
    parts = _Parts(model, groups)
    if not parts.are_typed:
        return open_model(model)

    def stretch(part: onnx.ModelProto, session: Executable) -> _Stretch:
        return _Stretch([info.name for info in part.graph.input], session)

    def branch(node: onnx.NodeProto, name: str) -> SequenceSession:
        part = parts.branch(node, onnx.helper.get_node_attr_value(node, name))
        session = open_around_sequences(part, open_model)
        if isinstance(session, SequenceSession):
            return session
        return SequenceSession([stretch(part, session)], [i.name for i in part.graph.output])

    steps: list[_Step] = []
    for number, (here, nodes) in enumerate(groups):
        part = parts.model(number)
        if part.graph.output:
            steps.append(stretch(part, open_model(part)))
        steps += (
            _Choice(node, [branch(node, "else_branch"), branch(node, "then_branch")])
            if node.op_type == "If"
            else node
            for node in (nodes if here else ())
        )
    return SequenceSession(steps, [info.name for info in graph.output])


class _Parts:
    """Makes a model of each group of nodes. For a group that runs here, it gives the constants."""

    def __init__(
        self, model: onnx.ModelProto, groups: list[tuple[bool, list[onnx.NodeProto]]]
    ) -> None:
        self._model, self._groups, graph = model, groups, model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._declared = {info.name: info for info in (*graph.value_info, *graph.input)}
        typed = with_types(model).graph
        self._types = {i.name: i.type for i in (*typed.value_info, *typed.output, *typed.input)}
        for name, tensor in self._weights.items():
            self._types[name] = onnx.helper.make_tensor_type_proto(tensor.data_type, None)
        self._made = [[n for node in nodes for n in node.output if n] for _, nodes in groups]
        self._outer = outer = {
            *self._weights,
            *(i.name for i in graph.input),
            *itertools.chain(*self._made),
        }
        self._reads = [
            sorted(_names_read(nodes).intersection(outer).difference(made))
            for (_, nodes), made in zip(groups, self._made, strict=True)
        ]
        outputs = [info.name for info in graph.output]
        self._crossing = {*itertools.chain(*self._reads), *outputs}
        self.are_typed = (
            self._crossing <= self._types.keys()
            and self._weights.keys().isdisjoint(outputs)
            and not graph.sparse_initializer
        )

    def model(self, number: int) -> onnx.ModelProto:
        """Return the model of a group."""
        (here, nodes), reads, made = self._groups[number], self._reads[number], self._made[number]
        weights = [name for name in reads if name in self._weights]
        inputs = [] if here else [name for name in reads if name not in self._weights]
        operands = {name for node in nodes for name in node.input}
        weights = [name for name in weights if name in operands] if here else weights
        outputs = weights if here else [name for name in made if name in self._crossing]
        graph = onnx.helper.make_graph(
            [] if here else nodes,
            self._model.graph.name,
            [self._info(name) for name in inputs],
            [self._info(name) for name in outputs],
            [self._weights[name] for name in weights],
            value_info=[self._declared[name] for name in made if name in self._declared],
        )
        return self._holding(graph)

    def branch(self, node: onnx.NodeProto, body: onnx.GraphProto) -> onnx.ModelProto:
        """Return a branch of an If as a model, whose inputs are the values that it captures."""
        graph = copy.deepcopy(body)
        for name in sorted(_names_read(body.node) & self._outer):
            if name in self._weights:
                graph.initializer.append(self._weights[name])
            else:
                graph.input.append(self._info(name))
        for info, name in zip(graph.output, node.output, strict=True):
            info.type.CopyFrom(self._info(name).type if name in self._types else info.type)
        return self._holding(graph)

    def _holding(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        whole = self._model
        return onnx.ModelProto(
            ir_version=max(whole.ir_version, 4),
            opset_import=whole.opset_import,
            functions=whole.functions,
            graph=graph,
        )

    def _info(self, name: str) -> onnx.ValueInfoProto:
        """Describe a value, with no inferred size: ONNX Runtime would enforce a wrong one."""
        if name in self._declared:
            return self._declared[name]
        info = onnx.ValueInfoProto(name=name, type=self._types[name])
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
        if info.type.sequence_type.elem_type.HasField("tensor_type"):
            info.type.sequence_type.elem_type.tensor_type.ClearField("shape")
        return info


def _names_read(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    bodies = list(nested_graphs(nodes))
    every = [*nodes, *(node for body in bodies for node in body.node)]
    return {n for node in every for n in node.input} | {i.name for b in bodies for i in b.output}
