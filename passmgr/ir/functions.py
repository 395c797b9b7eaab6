"""Inlining a model's local functions: in its proto as it is read, or in a copy of its IR."""

from collections.abc import Callable, Mapping

import onnx
import onnx_ir as ir

from passmgr.errors import ModelError
from passmgr.graphs import CycleError, Dag
from passmgr.ir import protos
from passmgr.ir.analysis.declared_types import infer_types
from passmgr.ir.copying import Copier, copy_model
from passmgr.ir.names import Namer, defined_values
from passmgr.ir.source_record import Call, Calls
from passmgr.ir.structure import all_graphs, all_nodes
from passmgr.ir.writing import collector_paused

MAX_INLINED_NODES = 5_000_000

_Identifier = tuple[str, str, str]


def inline_functions(model: onnx.ModelProto) -> Calls | None:
    """Replace every call of a local function by its body, drop the functions, and return both."""
    if not model.functions:
        return None
    functions: dict[_Identifier, onnx.FunctionProto] = {}
    for function in model.functions:
        identifier = (protos.plain_domain(function.domain), function.name, function.overload)
        if functions.setdefault(identifier, function) != function:
            raise ModelError(f"function {function.name!r} is defined twice. Remove one.")
    _check_expansion(model, functions)
    inliner = _Inliner(model)
    calls = Calls({key: function.SerializeToString() for key, function in functions.items()}, [])
    for graph in protos.graphs_of(model.graph):
        nodes = []
        pending: list[tuple[onnx.NodeProto, Call | None]] = [(n, None) for n in graph.node[::-1]]
        while pending:
            node, caller = pending.pop()
            callee = functions.get(_called(node))
            if callee is None:
                nodes.append(node)
                if caller is not None:
                    caller.members.append(node.name)
            else:
                call = Call(node.SerializeToString(), [], [])
                (calls.outermost if caller is None else caller.inner).append(call)
                pending += [(inner, call) for inner in inliner.expand(node, callee, graph)][::-1]
        protos.replace_nodes(graph, nodes)
    del model.functions[:]
    return calls


def _called(node: onnx.NodeProto) -> _Identifier:
    return protos.plain_domain(node.domain), node.op_type, node.overload


def _check_expansion(
    model: onnx.ModelProto, functions: dict[_Identifier, onnx.FunctionProto]
) -> None:
    """Refuse recursion, and nested calls that multiply past the limit, before any is expanded."""
    numbers = {identifier: number for number, identifier in enumerate(functions)}
    scopes: list[protos.Scope] = [*functions.values(), model.graph]
    callees = [[numbers.get(_called(node)) for node in protos.nodes_of(scope)] for scope in scopes]
    calls = [(i, j) for i, called in enumerate(callees) for j in called if j is not None]
    try:
        dag = Dag(len(scopes), [i for i, _ in calls], [j for _, j in calls])
    except CycleError as error:
        names = [scopes[number].name for number in error.cycle]
        raise ModelError(
            f"local functions are recursive: {' -> '.join([*names[:20], names[0]])}. "
            "ONNX forbids recursion; write it as a Loop."
        ) from None
    sizes = [0] * len(scopes)
    for number in dag.topological_order("stable")[::-1]:
        size = sum(1 if callee is None else 1 + sizes[callee] for callee in callees[number])
        sizes[number] = min(size, MAX_INLINED_NODES + 1)
    if sizes[-1] > MAX_INLINED_NODES:
        raise ModelError(
            f"its local functions expand to more than {MAX_INLINED_NODES:,} nodes, which is the "
            "limit. Write the repetition as a Loop."
        )


class _Inliner:
    """Expands calls in a proto, under names that the model does not use."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._opsets = protos.opsets(model.opset_import)
        graphs = list(protos.graphs_of(model.graph))
        self._values = Namer(name for graph in graphs for name in _defined_names(graph))
        self._nodes = Namer(node.name for node in protos.nodes_of(model.graph))
        self._adopted: set[_Identifier] = set()

    def expand(
        self, call: onnx.NodeProto, function: onnx.FunctionProto, graph: onnx.GraphProto
    ) -> list[onnx.NodeProto]:
        """Return the function's nodes, rewritten to stand where the call stood."""
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise ModelError(
                f"node {call.name!r} has more inputs or outputs than its function "
                f"{function.name!r} declares. Export the model again."
            )
        if _called(call) not in self._adopted:
            self._adopted.add(_called(call))
            self._adopt_opsets(function)
        # Only the tail, or a chain of nested calls would make names of quadratic total length.
        prefix = (call.name or function.name)[-200:]
        body = onnx.FunctionProto(node=function.node)
        renames = {"": "", **dict.fromkeys(function.input, "")}
        renames.update(zip(function.input, call.input, strict=False))
        for formal, actual in zip(function.output, call.output, strict=False):
            if actual and formal in renames:
                # An input passed through, or one result returned twice.
                alias = f"{formal}\0{actual}"
                body.node.add(op_type="Identity", input=[formal], output=[alias])
                renames[alias] = actual
            elif actual:
                renames[formal] = actual
        inner_graphs = list(protos.nested_graphs(body.node))
        defined = [name for node in body.node for name in node.output]
        for name in (*defined, *(name for g in inner_graphs for name in _defined_names(g))):
            if name not in renames:
                renames[name] = self._values.fresh(f"{prefix}/{name}")

        def renamed(name: str) -> str:
            if name not in renames:
                raise ModelError(
                    f"function {function.name!r} reads {name!r}, which nothing in it defines. "
                    "Export the model again."
                )
            return renames[name]

        for inner in inner_graphs:
            sparse = [tensor.values for tensor in inner.sparse_initializer]
            for info in (*inner.input, *inner.output):
                info.name = renamed(info.name)
            for tensor in (*inner.initializer, *sparse):
                tensor.name = renamed(tensor.name)
            del inner.value_info[:]  # what held for one call need not hold for another
        nodes = protos.nodes_of(body)
        for node in nodes:
            node.input[:] = [renamed(name) for name in node.input]
            node.output[:] = [renamed(name) for name in node.output]
            node.name = self._nodes.fresh(f"{prefix}/{node.name or node.op_type}")
            own = {entry.key for entry in node.metadata_props}
            node.metadata_props.extend(e for e in call.metadata_props if e.key not in own)
        arguments = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
        for node in nodes:
            _bind_attributes(node, arguments)
        for info in function.value_info:
            if (info.doc_string or info.metadata_props) and info.name in defined:
                kept = graph.value_info.add(name=renames[info.name], doc_string=info.doc_string)
                kept.metadata_props.extend(info.metadata_props)
        return list(body.node)

    def _adopt_opsets(self, function: onnx.FunctionProto) -> None:
        own = protos.opsets(function.opset_import)
        for domain, version in own.items():
            if domain not in self._opsets:
                self._opsets[domain] = version
                self._model.opset_import.add(domain=domain, version=version)
        for node in protos.nodes_of(function):
            domain = protos.plain_domain(node.domain)
            if domain in own and own[domain] != self._opsets[domain]:
                meant = protos.schema_of(domain, node.op_type, own[domain])
                found = protos.schema_of(domain, node.op_type, self._opsets[domain])
                if meant and (found is None or not protos.reads_alike(meant, found)):
                    raise ModelError(
                        f"function {function.name!r} uses {node.op_type} at opset {own[domain]}, "
                        f"but the model's opset {self._opsets[domain]} defines it differently. "
                        "Export the model with one opset."
                    )


def _defined_names(graph: onnx.GraphProto) -> list[str]:
    return [
        *(info.name for info in graph.input),
        *(tensor.name for tensor in graph.initializer),
        *(tensor.values.name for tensor in graph.sparse_initializer),
        *(name for node in graph.node for name in node.output),
    ]


def _bind_attributes(node: onnx.NodeProto, arguments: dict[str, onnx.AttributeProto]) -> None:
    for position in reversed(range(len(node.attribute))):
        attribute = node.attribute[position]
        if not attribute.ref_attr_name:
            continue
        argument = arguments.get(attribute.ref_attr_name)
        if argument is None:
            del node.attribute[position]
        else:
            name = attribute.name
            attribute.CopyFrom(argument)
            attribute.name = name


def inlined(model: ir.Model, keep: Callable[[ir.Node], bool] = lambda call: False) -> ir.Model:
    """Return a typed copy of the model, with each call expanded that is not to be kept."""
    copy = copy_model(model)
    if copy.functions:
        with collector_paused():
            _expand_calls(copy, keep)
            infer_types(copy)
    return copy


def _expand_calls(model: ir.Model, keep: Callable[[ir.Node], bool]) -> None:
    """Do as `inline_functions` in the IR, which copies no weight. O(result).

    onnx-ir's own inliner takes time quadratic in the calls of one function.
    """
    expander = _Expander(model)
    for graph in all_graphs(model.graph):
        calls = [
            node for node in graph if node.op_identifier() in model.functions and not keep(node)
        ]
        for call in calls:
            expander.expand(call, graph)
        graph.remove(calls)
    for function in model.functions.values():
        for domain, version in function.opset_imports.items():
            model.opset_imports.setdefault(domain, version)
    called = {function.domain for function in model.functions.values()}
    drop_uncalled(model)
    scopes = [model.graph, *(function.graph for function in model.functions.values())]
    for domain in called - {"", *(node.domain for scope in scopes for node in all_nodes(scope))}:
        model.opset_imports.pop(domain, None)


def drop_uncalled(model: ir.Model) -> None:
    """Remove the functions that the graph does not call, at any depth."""
    unseen, scopes = dict(model.functions), [model.graph]
    for scope in scopes:
        callees = (unseen.pop(node.op_identifier(), None) for node in all_nodes(scope))
        scopes += [callee.graph for callee in callees if callee is not None]
    for identifier in unseen:
        del model.functions[identifier]


class _Expander:
    """Replaces one call at a time, under names that the model does not use."""

    def __init__(self, model: ir.Model) -> None:
        self.functions = model.functions
        graphs = list(all_graphs(model.graph))
        self.value_names = Namer(value.name for graph in graphs for value in defined_values(graph))
        self.node_names = Namer(node.name for graph in graphs for node in graph)

    def expand(self, call: ir.Node, graph: ir.Graph) -> None:
        """Insert the body before the call, and leave the call connected to nothing."""
        nodes, results = _Instance(self, call, frozenset()).body()
        made = {value for node in nodes for value in node.outputs}
        for old, new in zip(call.outputs, results, strict=False):
            if not old.name:
                continue
            if new is None or new not in made:  # an input passed through, or a repeated result
                name = self.node_names.fresh(f"{call.name}/Identity")
                nodes.append(ir.Node("", "Identity", [new], name=name))
                new = nodes[-1].outputs[0]
            made.discard(new)
            new.name, new.type, new.shape = old.name, old.type, old.shape
            new.doc_string = old.doc_string
            new.metadata_props.update(old.metadata_props)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        graph.insert_before(call, nodes)
        call.resize_inputs(0)


class _Instance(Copier):
    """A function's body as one call runs it: renamed, and with the calls in it expanded."""

    def __init__(
        self, expander: _Expander, call: ir.Node, callers: frozenset[ir.OperatorIdentifier]
    ) -> None:
        super().__init__()
        self._expander, self._call = expander, call
        self._function = function = expander.functions[call.op_identifier()]
        if function.identifier() in callers:
            raise ModelError(f"The function {function.name!r} is recursive. Write it as a Loop.")
        self._callers = callers | {function.identifier()}
        self._prefix = (call.name or function.name)[-200:]
        defaults = {name: a for name, a in function.attributes.items() if a.value is not None}
        self._arguments = {**defaults, **call.attributes}
        self._actual: dict[ir.Value | None, ir.Value | None] = dict.fromkeys(
            [None, *function.inputs]
        )
        self._actual.update(zip(function.inputs, call.inputs, strict=False))

    def body(self) -> tuple[list[ir.Node], list[ir.Value | None]]:
        """Return the nodes that stand for the call, and its results."""
        return self.nodes(self._function.graph), [self._actual[v] for v in self._function.outputs]

    def value(self, value: ir.Value) -> ir.Value:
        twin = self._actual.get(value)
        if twin is None:
            name = value.name and self._expander.value_names.fresh(f"{self._prefix}/{value.name}")
            twin = self._actual[value] = ir.Value(name=name, const_value=value.const_value)
            if value.producer() is None:
                twin.type, twin.shape = value.type, value.shape
        return twin

    def nodes(self, graph: ir.Graph) -> list[ir.Node]:
        nodes = []
        for node in graph:
            own = [self.attribute(a) for a in node.attributes.values() if not a.is_ref()]
            twin = ir.Node(
                node.domain,
                node.op_type,
                [self._actual[value] for value in node.inputs],
                own + _bound(node, self._arguments),
                overload=node.overload,
                outputs=[self.value(value) for value in node.outputs],
                name=self._expander.node_names.fresh(f"{self._prefix}/{node.op_type}"),
                metadata_props={**self._call.metadata_props, **node.metadata_props},
            )
            if twin.op_identifier() in self._expander.functions:
                inner, results = _Instance(self._expander, twin, self._callers).body()
                self._actual.update(zip(node.outputs, results, strict=False))
                twin.resize_inputs(0)
                nodes += inner
            else:
                nodes.append(twin)
        return nodes


def _bound(node: ir.Node, arguments: Mapping[str, ir.Attr]) -> list[ir.Attr]:
    """Return the attributes that the node takes from its caller."""
    return [
        ir.Attr(name, argument.type, argument.value)
        for name, attribute in node.attributes.items()
        if (argument := arguments.get(attribute.ref_attr_name or "")) is not None
    ]
