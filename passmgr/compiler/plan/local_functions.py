"""Giving a model's local functions, which reading has inlined, whole to engines that know them."""

import functools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx
import onnx_ir as ir
from onnx.defs import has

from passmgr.errors import EngineError
from passmgr.ir import protos
from passmgr.ir.analysis.effects import Effect
from passmgr.ir.analysis.signatures import Signatures
from passmgr.ir.copying import Copier, probe_model
from passmgr.ir.custom.operator import LOCAL, LocalFunction, declared
from passmgr.ir.editing import constraints
from passmgr.ir.names import defined_values
from passmgr.ir.source_record import Call, Calls, set_source, source_of
from passmgr.ir.structure import all_nodes, constant, inner_nodes, reads
from passmgr.protocols.passes import Context, Pass
from passmgr.protocols.support import Answers, Support
from passmgr.protocols.target import DEFAULT_HOST, Target
from passmgr.sdk.rewriting import Rewriter

_STRANGER = "passmgr.unknown"
_KNOWN_BY_NAME = ("ai", "com.microsoft", "passmgr")
"""Domains whose operators passes and runtimes know, so that a function must not stand for one."""
_FUNCTIONS_IR_VERSION = 8
_DEEPEST = 30


class KeepFunctions(Pass):
    """Make one node again of each call of a local function that an engine takes whole."""

    name = "keep-functions"
    phase = "prepare"
    after = ("set-attributes", "fix-shapes", "watch")
    level = 0
    _keeps_products = True

    def run(self, model: ir.Model, ctx: Context) -> bool:
        calls = source_of(model).calls
        if calls is not None:  # later passes make the record untrue
            set_source(model, replace(source_of(model), calls=None))
        is_asked = any(target.name != DEFAULT_HOST for target in ctx.targets)
        # A language model's layers have been rewritten, and are no longer the function's.
        if calls is None or not is_asked or ctx.options.max_context or model.ir_version < 4:
            return False
        keeper, level = _Keeper(model, calls, ctx), calls.outermost
        while level:
            level = [inner for call in keeper.keep(level) for inner in call.inner]
        if changed := keeper.editor.finish():
            model.graph.sort()
        return changed


class _Keeper:
    def __init__(self, model: ir.Model, calls: Calls, ctx: Context) -> None:
        self.editor, self._model, self._ctx = Rewriter(model, ctx), model, ctx
        self._functions = _Functions(calls.functions, model)
        self._taken_by = functools.cache(replace)
        self._nodes = {node.name: node for node in all_nodes(model.graph)}
        self._values = {value.name: value for value in defined_values(model.graph)}

    def keep(self, calls: Sequence[Call]) -> list[Call]:
        """Restore the calls that some engine takes, and return the others."""
        drafts = {k: draft for k, call in enumerate(calls) if (draft := self._draft(call))}
        takers = _takers(self._model, [node for node, _ in drafts.values()], self._ctx)
        kept = {k for k, (n, body) in drafts.items() if self._restore(n, body, takers[n])}
        return [call for k, call in enumerate(calls) if k not in kept]

    def _around(self, body: Sequence[ir.Node]) -> Mapping[str | None, ir.Value]:
        """Return values by name: those of the body, and the others for an input that it ignores."""
        own = {v.name: v for node in body for v in (*reads(node), *node.outputs)}
        return ChainMap(own, self._values)

    def _draft(self, call: Call) -> tuple[ir.Node, list[ir.Node]] | None:
        """Return the call on twins of its values, in no graph, and the nodes of its body."""
        proto = onnx.NodeProto.FromString(call.node)
        if not self._functions.get((proto.domain, proto.op_type, proto.overload)):
            return None
        body = [self._nodes.get(name) for name in _members(call)]
        nodes = [node for node in body if node is not None and node.graph is not None]
        values, names = self._around(nodes), {*proto.input, *proto.output} - {""}
        if len(nodes) < len(body) or protos.node_bodies(proto) or not values.keys() >= names:
            return None
        twins = {name: Copier().value(values[name]) for name in names}
        for name in filter(None, proto.input):
            twins[name].const_value = constant(values[name], self._model)
        if all(twins[name].const_value is not None for name in proto.input if name):
            return None  # its body is folded
        node = ir.Node(
            proto.domain,
            proto.op_type,
            [twins.get(name) for name in proto.input],
            map(ir.serde.deserialize_attribute, proto.attribute),
            overload=proto.overload,
            outputs=[twins.get(name) or ir.Value(name="") for name in proto.output],
            name=proto.name,
            metadata_props={entry.key: entry.value for entry in proto.metadata_props},
        )
        return node, nodes

    def _restore(self, draft: ir.Node, body: Sequence[ir.Node], takers: frozenset[str]) -> bool:
        editor, function = self.editor, self._functions.get(draft.op_identifier())
        if function is None or not (takers or editor.is_host_op(draft)):
            return False
        values = self._around(body)
        results = [values[value.name] if value.name else None for value in draft.outputs]
        inner = (value for node in body for value in node.outputs if value not in results)
        members = {*body, *inner_nodes(*body)}
        is_sealed = all(not v.is_graph_output() and members >= {*v.consumers()} for v in inner)
        # A call in a branch goes with the call that holds that branch.
        is_there = all(value.name in values for value in draft.inputs if value)
        # A constant has no engine, so a rule that pins nodes may have passed it by.
        computing = [node for node in body if node.op_type != "Constant"] or body
        if not (
            is_sealed
            and is_there
            and editor.may_rewrite(*computing)
            and all(editor.effects.of(node) is Effect.PURE for node in body)
            and editor.attempt("calls kept whole", draft)
        ):
            return False
        operands = [value and values[value.name] for value in draft.inputs]
        first = editor.add(body[-1], draft.op_type, operands, draft.attributes, domain=draft.domain)
        node = first.producer()
        assert node is not None
        editor.set_outputs(node, [old is not None for old in results])
        if draft.name and draft.name not in self._nodes:
            self._nodes[draft.name], node.name = node, draft.name
        node.overload = draft.overload
        node.metadata_props.update(draft.metadata_props | constraints(computing[0]))
        node.meta[LOCAL] = self._taken_by(function, takers=takers)
        for new, old in zip(node.outputs, results, strict=True):
            if old is not None:
                editor.take_over(new, old)
                editor.replace(old, new)
                if new.name in self._values:
                    self._values[new.name] = new
        for member in body:
            editor.drop(member, node)
        _define(function, self._model)
        return True


def _members(call: Call) -> Iterator[str]:
    pending = [call]
    for each in pending:
        yield from each.members
        pending += each.inner


class _Functions:
    """The local functions that can be kept, as operators in the model's opsets."""

    def __init__(self, stored: Mapping[ir.OperatorIdentifier, bytes], model: ir.Model) -> None:
        self._stored, self._opsets = stored, model.opset_imports
        self._known: dict[ir.OperatorIdentifier, LocalFunction | None] = {}
        self._heights: dict[ir.OperatorIdentifier, int] = {}

    def get(self, identifier: ir.OperatorIdentifier, depth: int = 0) -> LocalFunction | None:
        if identifier not in self._known:
            self._known[identifier] = self._read(identifier, depth) if depth < _DEEPEST else None
        return self._known[identifier]

    def _read(self, identifier: ir.OperatorIdentifier, depth: int) -> LocalFunction | None:
        domain, name, _ = identifier
        if not domain or any(f"{domain}.".startswith(f"{own}.") for own in _KNOWN_BY_NAME):
            return None
        proto = onnx.FunctionProto.FromString(self._stored[identifier])
        for entry in proto.opset_import:  # reading has checked that they mean the same
            entry.version = self._opsets.get(protos.plain_domain(entry.domain), entry.version)
        nodes = protos.nodes_of(proto)
        called = {(protos.plain_domain(n.domain), n.op_type, n.overload) for n in nodes}
        callees = {k: self.get(k, depth + 1) for k in sorted(called & self._stored.keys())}
        known = {key: callee for key, callee in callees.items() if callee is not None}
        # The host computes a declared operator only outside functions.
        is_plain = not any(declared(n) for n in nodes if (n.domain, n.op_type, "") not in known)
        self._heights[identifier] = 1 + max((self._heights[key] for key in known), default=0)
        if len(known) < len(callees) or not is_plain or self._heights[identifier] > _DEEPEST:
            return None
        return LocalFunction(f"{domain}::{name}", proto, callees=known)


def _define(function: LocalFunction, model: ir.Model) -> None:
    proto = function.function
    assert proto is not None
    if (identifier := (proto.domain, proto.name, proto.overload)) not in model.functions:
        model.functions[identifier] = ir.serde.deserialize_function(proto)
        model.opset_imports.setdefault(proto.domain, 1)
        model.ir_version = max(model.ir_version, _FUNCTIONS_IR_VERSION)
        for callee in function.callees.values():
            _define(callee, model)


def mark_known_calls(model: ir.Model, nodes: Iterable[ir.Node], ctx: Context) -> None:
    """Have each of the nodes that calls a local function go whole to the engines that take it."""
    calls = [node for node in nodes if node.op_identifier() in model.functions]
    stored = {
        identifier: ir.serde.serialize_function(function).SerializeToString()
        for identifier, function in (model.functions.items() if calls else ())
    }
    functions = _Functions(stored, model)
    for call, takers in _takers(model, calls, ctx).items():
        if takers and (function := functions.get(call.op_identifier())):
            call.meta[LOCAL] = replace(function, takers=takers)


def _takers(
    model: ir.Model, calls: Sequence[ir.Node], ctx: Context
) -> dict[ir.Node, frozenset[str]]:
    """Return the engines that take each call for what it is called.

    One that also takes it under a name that nobody knows says yes to anything, and gets the body.
    """
    signatures = Signatures(model)
    samples = {(call.overload, signatures.of(call)): call for call in calls}
    takers: dict[ir.Node, set[str]] = {call: set() for call in samples.values()}
    for target in (target for target in ctx.targets if target.name != DEFAULT_HOST):
        taken = _taken(target, model, [*takers])
        for call in {*taken} - {*_taken(target, model, taken, as_strangers=True)}:
            takers[call].add(target.name)
    return {call: frozenset(takers[samples[call.overload, signatures.of(call)]]) for call in calls}


def _taken(
    target: Target, model: ir.Model, calls: Sequence[ir.Node], *, as_strangers: bool = False
) -> list[ir.Node]:
    """Ask about the calls side by side, without their functions."""
    twins = []
    for number, call in enumerate(calls):
        copier = Copier()
        for value in filter(None, call.inputs):
            copier.value(value).const_value = constant(value, model)
        twins.append(twin := copier.node(call))
        if as_strangers:  # an engine may overlook the domain of a standard operator's namesake
            twin.domain, twin.op_type = _STRANGER, call.op_type if has(call.op_type) else "Unknown"
        twin.name = f"{twin.op_type}_{number}"
        for position, value in enumerate(v for v in copier.values.values() if v.name):
            value.name = f"{number}_{position}"
    probe = probe_model(twins, {twin.domain: 1 for twin in twins} | model.opset_imports)
    # An engine that has only ever met ONNX's operators may fail on any other.
    with suppress(EngineError):
        answers = Support().answers(target, probe) if twins else Answers({})
        return [call for call, twin in zip(calls, twins, strict=True) if answers.takes(twin)]
    return []
