"""Computing custom operators on the host, between the sessions that compute everything else."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.errors import EngineError, PluginError, listing
from passmgr.ir import protos
from passmgr.ir.analysis.facts import Fact
from passmgr.ir.custom.inference import fact_of, inferred
from passmgr.ir.custom.operator import Operator, any_declared, declared, python_value

_NEEDED = "passmgr.numpy_operators"
_PLAIN_SCAN = 9
_Values = dict[str, Any]


class _Session(Protocol):
    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]: ...


def define_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    """Give the model the function of each declared operator, and list those that need numpy."""
    versions = protos.opsets(model.opset_import)
    if not any_declared(versions):
        return model
    defined = {(function.domain, function.name) for function in model.functions}
    scopes: list[protos.Scope] = [model.graph, *model.functions]
    nodes = (node for scope in scopes for node in protos.nodes_of(scope))
    used = dict.fromkeys(declared(n) for n in nodes if (n.domain, n.op_type) not in defined)
    in_numpy = []
    for operator in filter(None, used):
        if operator.function is not None:
            model.functions.append(operator.function)
            _adopt_opset(model.functions[-1], versions.get(""))
        elif operator.reference is not None:
            in_numpy.append(operator.name)
    if in_numpy and not numpy_operators(model):
        model.metadata_props.add(key=_NEEDED, value="\n".join(in_numpy))
    return model


def _adopt_opset(function: onnx.FunctionProto, opset: int | None) -> None:
    """Write the function in the model's opset, if that defines each of its operators alike."""
    for entry in function.opset_import:
        if opset and not protos.plain_domain(entry.domain):
            op_types = {node.op_type for node in protos.nodes_of(function) if not node.domain}
            if all(_means_the_same(op_type, entry.version, opset) for op_type in op_types):
                entry.version = opset


def _means_the_same(op_type: str, written: int, opset: int) -> bool:
    own, other = protos.schema_of("", op_type, written), protos.schema_of("", op_type, opset)
    if own is None or other is None:
        return False
    # An older definition may take fewer types.
    return own.since_version <= other.since_version and protos.reads_alike(own, other)


def numpy_operators(model: onnx.ModelProto) -> list[str]:
    """Return the names that `define_operators` listed."""
    return next((e.value.split("\n") for e in model.metadata_props if e.key == _NEEDED), [])


def open_stepped(
    model: onnx.ModelProto, open_model: Callable[[onnx.ModelProto], _Session]
) -> "Stepped | None":
    """Open the model in parts, or return None if one session can run it. The model is edited.

    Raises:
        PluginError: It was compiled with an operator that is not declared now.
    """
    needed = numpy_operators(define_operators(model))
    opset = protos.opsets(model.opset_import).get("")
    apart = {
        (function.domain, function.name): function.opset_import
        for function in model.functions
        if protos.opsets(function.opset_import).get("", opset) != opset
    }
    if not (needed or apart):
        return None
    for domain, _, op_type in (name.rpartition("::") for name in needed):
        operator = declared(onnx.NodeProto(domain=domain, op_type=op_type))
        if operator is None or operator.reference is None:
            raise PluginError(
                f"The host computes {domain}::{op_type} by its numpy reference, which is not "
                "declared. Install its plugin, or call the operator's `register` first."
            )
    return Stepped(_Whole(model, open_model, apart), model.graph, {})


class _Whole:
    """What the graphs of one model share."""

    def __init__(
        self,
        model: onnx.ModelProto,
        open_model: Callable[[onnx.ModelProto], _Session],
        apart: Mapping[tuple[str, str], Sequence[onnx.OperatorSetIdProto]],
    ) -> None:
        self._model, self._open_model, self._apart = model, open_model, apart
        self._in_numpy = set(numpy_operators(model))
        self.opset = protos.opsets(model.opset_import).get("", 0)
        self.types = {info.name: info.type for info in model.graph.input}
        self.sessions: list[_Session] = []

    def is_in_numpy(self, node: onnx.NodeProto) -> bool:
        return f"{node.domain}::{node.op_type}" in self._in_numpy

    def is_apart(self, node: onnx.NodeProto) -> bool:
        """Tell whether the node, or one in its bodies, cannot share a session with the others."""
        held = (inner for body in protos.nested_graphs([node]) for inner in body.node)
        return any(
            self.is_in_numpy(n) or (n.domain, n.op_type) in self._apart for n in (node, *held)
        )

    def open(self, graph: onnx.GraphProto) -> _Session:
        """Open some nodes. A function of another opset is alone, and gets its own."""
        model, (first, *_) = self._model, graph.node
        own = protos.opsets(self._apart.get((first.domain, first.op_type), ()))
        versions = protos.opsets(model.opset_import) | own
        functions = [
            function
            for function in model.functions
            if protos.opsets(function.opset_import).get("", versions.get("")) == versions.get("")
        ]
        part = onnx.ModelProto(
            ir_version=max(model.ir_version, 8),
            opset_import=itertools.starmap(onnx.helper.make_opsetid, versions.items()),
            functions=functions,
            graph=graph,
        )
        with suppress(*protos.INFERENCE_ERRORS):  # with types, it can share the pool of threads
            typed = onnx.shape_inference.infer_shapes(part).graph.output
            for info, found in zip(part.graph.output, typed, strict=True):
                if dtype := found.type.tensor_type.elem_type:
                    info.type.tensor_type.elem_type = dtype
        self.sessions.append(self._open_model(part))
        return self.sessions[-1]


class Stepped:
    """Runs a graph step by step. Each session opens on first use, for the types that it meets."""

    def __init__(
        self, whole: _Whole, graph: onnx.GraphProto, outer: Mapping[str, onnx.TensorProto]
    ) -> None:
        self._whole, self.graph = whole, graph
        self._weights = {**outer, **{tensor.name: tensor for tensor in graph.initializer}}
        self._outputs = [info.name for info in graph.output]
        self._constant = functools.cache(self._load)
        groups: list[list[onnx.NodeProto]] = []
        for is_apart, run in itertools.groupby(graph.node, whole.is_apart):
            nodes = list(run)
            groups += [[node] for node in nodes] if is_apart else [nodes]
        self._steps: list[tuple[Callable[[_Values], Mapping[str, Any]], list[str]]] = []
        later = set(self._outputs)
        for group in reversed(groups):
            spent = _names_read(group) - later
            self._steps.append((self._step(group, later), sorted(spent)))
            later |= spent
        self._steps.reverse()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Compute every output."""
        return dict(zip(self._outputs, self.call([], inputs), strict=True))

    def close(self) -> None:
        """Unload the sessions."""
        for session in self._whole.sessions:
            getattr(session, "close", int)()

    def call(self, inputs: Sequence[Any], outer: Mapping[str, Any]) -> list[Any]:
        """Compute the outputs in order, from inputs in order and from other values by name."""
        values = {**outer, **{i.name: x for i, x in zip(self.graph.input, inputs, strict=False)}}
        for step, spent in self._steps:
            values.update(step(values))
            for name in spent:
                values.pop(name, None)
        return [values[n] if n in values else np.copy(self._constant(n)) for n in self._outputs]

    def _step(self, nodes: list[onnx.NodeProto], later: set[str]) -> Callable[[_Values], Any]:
        node, whole = nodes[0], self._whole
        if whole.is_in_numpy(node) and (operator := declared(node)):
            attributes = {attribute.name: python_value(attribute) for attribute in node.attribute}
            compute = functools.partial(_in_numpy, operator, node, attributes)
        elif whole.is_apart(node) and protos.node_bodies(node):
            if node.domain or node.op_type not in _CONTROL or whole.opset < _PLAIN_SCAN:
                raise EngineError(
                    f"The host cannot compute a custom operator in the body of {node.name!r}, "
                    f"but only in an If, Loop or Scan of opset {_PLAIN_SCAN} or later."
                )
            held = (attribute for attribute in node.attribute if attribute.HasField("g"))
            graphs = {a.name: Stepped(whole, a.g, self._weights) for a in held}
            compute = functools.partial(_CONTROL[node.op_type], node, graphs)
        else:
            return self._stretch(nodes, [o for n in nodes for o in n.output if o in later])

        def step(values: _Values) -> _Values:
            operands = [
                values[name] if name in values else self._constant(name) if name else None
                for name in node.input
            ]
            return dict(zip(node.output, compute(operands, values), strict=False))

        return step

    def _stretch(self, nodes: list[onnx.NodeProto], outputs: list[str]) -> Callable[[_Values], Any]:
        reads = sorted(_names_read(nodes).difference(o for node in nodes for o in node.output))
        sessions: dict[tuple[str, ...], _Session] = {}

        def step(values: _Values) -> Mapping[str, Any]:
            feeds = {name: values[name] for name in reads if name in values}
            if (key := tuple(feeds)) not in sessions:
                graph = onnx.GraphProto(name="part", node=nodes)
                graph.input.extend(self._described(name, feeds[name]) for name in feeds)
                graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
                weights = (n for n in reads if n in self._weights and n not in feeds)
                graph.initializer.extend(self._weights[name] for name in weights)
                sessions[key] = self._whole.open(graph)
            return sessions[key].run(feeds)

        return step if outputs else lambda values: {}

    def _load(self, name: str) -> Any:
        """Have a session read a weight, wherever and however it is stored."""
        node = onnx.helper.make_node("Identity", [name], [f"{name} (read)"])
        return self._stretch([node], node.output[:])({})[node.output[0]]

    def _described(self, name: str, value: Any) -> onnx.ValueInfoProto:
        item = value[0] if isinstance(value, list) and value else value
        if isinstance(item, np.ndarray):
            dtype = onnx.helper.np_dtype_to_tensor_dtype(item.dtype)
            type_ = onnx.helper.make_tensor_type_proto(dtype, None)
            type_ = type_ if item is value else onnx.helper.make_sequence_type_proto(type_)
        elif (type_ := self._whole.types.get(name)) is None:  # type: ignore[assignment]
            raise EngineError(f"{name!r} is empty or no tensor, and cannot pass a custom operator.")
        return onnx.ValueInfoProto(name=name, type=type_)


def _names_read(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    bodies = list(protos.nested_graphs(nodes))
    every = [*nodes, *(node for body in bodies for node in body.node)]
    names = {name for node in every for name in node.input if name}
    return names | {info.name for body in bodies for info in body.output}


_Bodies = Mapping[str, Stepped]


def _if(node: onnx.NodeProto, bodies: _Bodies, operands: list[Any], values: _Values) -> list[Any]:
    return bodies["then_branch" if operands[0].item() else "else_branch"].call([], values)


def _loop(node: onnx.NodeProto, bodies: _Bodies, operands: list[Any], values: _Values) -> list[Any]:
    body, (most, condition, *state) = bodies["body"], operands
    goes_on, rows = np.array(True) if condition is None else condition, []
    for trip in itertools.count() if most is None else range(most.item()):
        if not goes_on.item():
            break
        goes_on, *made = body.call([np.array(trip, np.int64), goes_on, *state], values)
        state, row = made[: len(state)], made[len(state) :]
        rows.append(row)
    return [*state, *_stacked(rows, body.graph.output[1 + len(state) :])]


def _scan(node: onnx.NodeProto, bodies: _Bodies, operands: list[Any], values: _Values) -> list[Any]:
    body, rows = bodies["body"], []
    given = {a.name: python_value(a) for a in node.attribute if a.name != "body"}
    count = len(operands) - given["num_scan_inputs"]

    def ways(side: str) -> Iterator[tuple[int, int]]:
        """Yield the axis and the step of each scanned input or output."""
        lists = (given.get(f"scan_{side}_{w}", itertools.repeat(0)) for w in ("axes", "directions"))
        return ((axis, -1 if is_back else 1) for axis, is_back in zip(*lists, strict=False))

    state, pairs = operands[:count], zip(operands[count:], ways("input"), strict=False)
    for items in zip(*(np.moveaxis(x, axis, 0)[::step] for x, (axis, step) in pairs), strict=True):
        made = body.call([*state, *(np.array(item, order="C") for item in items)], values)
        state, row = made[:count], made[count:]
        rows.append(row)
    pairs = zip(_stacked(rows, body.graph.output[count:]), ways("output"), strict=False)
    return [*state, *(np.moveaxis(y[::step], 0, axis).copy() for y, (axis, step) in pairs)]


def _stacked(rows: Sequence[Sequence[Any]], infos: Sequence[onnx.ValueInfoProto]) -> list[Any]:
    """Join what the trips gave. Without any, the declared types tell the empty results."""
    if rows:
        return list(map(np.stack, zip(*rows, strict=True)))
    types = [info.type.tensor_type for info in infos]
    return [
        np.zeros([0, *(dim.dim_value for dim in t.shape.dim)], ir.DataType(t.elem_type).numpy())
        for t in types
    ]


_CONTROL = {"If": _if, "Loop": _loop, "Scan": _scan}


def _in_numpy(
    operator: Operator,
    node: onnx.NodeProto,
    attributes: Mapping[str, Any],
    operands: list[Any],
    values: _Values,
) -> list[Any]:
    """Call the reference, and hold it to what `infer` has promised the rest of the model."""
    assert callable(operator.reference)
    where = f"The reference of {operator.name}, on node {node.name!r},"
    try:
        made = operator.call(operator.reference, list(map(_read_only, operands)), attributes)
        made = made if isinstance(made, list | tuple) else [made]
        promised = inferred(
            operator, [None if x is None else fact_of(x) for x in operands], attributes
        )
    except Exception as error:
        raise EngineError(f"{where} failed: {type(error).__name__}: {error}") from error
    # Copies, since a result may be a view of an input, or a buffer that the next call fills.
    arrays = [np.array(result, order="C") for result in made]
    arrays = [array.astype(object) if array.dtype.kind == "U" else array for array in arrays]
    fit = [_fits(array, fact) for array, fact in zip(arrays, promised, strict=False)]
    if not all(fit) or any(node.output[len(fit) :]):
        got = listing(f"{array.dtype}{list(array.shape)}" for array in arrays)
        wanted = listing(f"{f.dtype and f.dtype.numpy()}{list(f.shape or ())}" for f in promised)
        raise EngineError(f"{where} gave {got}, and its `infer` says {wanted}. Mend one of them.")
    return arrays


def _read_only(array: Any) -> Any:
    if array is not None:
        array = np.asarray(array).view()
        array.flags.writeable = False
    return array


def _fits(array: Any, fact: Fact) -> bool:
    shape = array.shape if fact.shape is None else fact.shape
    has_shape = len(shape) == array.ndim and all(
        wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    )
    return has_shape and ir.DataType.from_numpy(array.dtype) == fact.dtype
