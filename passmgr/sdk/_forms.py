"""Choosing between a fused operator and its pieces, by asking the engines about both."""

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from passmgr.ir.analysis.attributes import tensor_key
from passmgr.ir.analysis.facts import Fact
from passmgr.ir.io.tensors import holds_weight
from passmgr.protocols.target import Target
from passmgr.rules.goals import Goal, operand_of
from passmgr.rules.rule import Rule
from passmgr.rules.search import Derivation, Search
from passmgr.sdk._rewriter import Rewriter

Mode: TypeAlias = Literal["auto", "fuse", "decompose"]
"""Whether to ask the engines, or to take one form whatever they say."""
Operand: TypeAlias = ir.Value | np.ndarray[Any, Any] | None
"""An input of a form: a value, a new constant, or None where it is left out."""


class Emit(Protocol):
    """Adds a node and returns its result. An array among the inputs becomes a constant."""

    def __call__(
        self, op_type: str, inputs: Sequence[Operand], attributes: Mapping[str, Any] | None = None
    ) -> ir.Value: ...


@dataclass(frozen=True)
class Form:
    """One way to compute `result` from `inputs`, which needs `opset` or later.

    Forms of one `kind`, other than None, build the same nodes. Engines are then asked only once
    about those whose operands are alike.
    """

    inputs: Sequence[Operand]
    result: ir.Value
    build: Callable[[Emit, Sequence[Operand]], ir.Value]
    opset: int = 0
    kind: Hashable = None

    def put_in_place(
        self, editor: Rewriter, root: ir.Node, fused: Sequence[ir.Node] = ()
    ) -> ir.Node:
        """Replace `root`, and the nodes in `fused` that feed only it. Return the last node."""

        def values(inputs: Sequence[Operand]) -> list[ir.Value | None]:
            name = f"{root.name}/operand"
            return [
                editor.constant(root, x, name) if isinstance(x, np.ndarray) else x for x in inputs
            ]

        def emit(
            op_type: str, inputs: Sequence[Operand], attributes: Mapping[str, Any] | None = None
        ) -> ir.Value:
            return editor.add(root, op_type, values(inputs), attributes)

        # The last node is made twice, so that the one that stays has the name and metadata.
        last = self.build(emit, self.inputs).producer()
        assert last is not None
        new = editor.substitute(root, last.op_type, last.inputs, last.attributes, fused=fused)
        editor.drop(last)
        return new


class FormChooser:
    """Chooses between two forms, by asking the targets about a small model of each."""

    def __init__(self, editor: Rewriter, mode: Mode = "auto") -> None:
        self._editor = editor
        self._mode = mode
        self._taken: dict[Hashable, bool] = {}

    @functools.cached_property
    def _search(self) -> Search:
        return Search((), {"": self._editor.opset})

    @functools.cached_property
    def _by_rule(self) -> Callable[[Goal, Rule], Derivation | None]:
        return functools.cache(self._search.by_rule)

    def pieces(
        self, rule: str, op_type: str, attributes: Mapping[str, Any], fused: Form
    ) -> Form | None:
        """Return what a built-in rule makes of a fused operator, or None if it does not apply."""
        shapes = self._editor.shapes
        facts = [
            Fact(ir.DataType.from_numpy(x.dtype), x.shape)
            if isinstance(x, np.ndarray)
            else shapes[x]._replace(content=None)
            for x in fused.inputs
            if x is not None
        ]
        # Each operand has the type of the first, known or not.
        operands = [operand_of(fact._replace(dtype=facts[0].dtype)) for fact in facts]
        settings = ir.convenience.convert_attributes(attributes)
        goal = self._search.goals.get(("", op_type), fused.opset, settings, operands, [True])
        derivation = self._by_rule(goal, _built_in(rule))
        if derivation is None:
            return None

        def build(emit: Emit, inputs: Sequence[Operand]) -> ir.Value:
            values: dict[int | None, Any] = {None: None, **dict(enumerate(inputs[: len(facts)]))}
            for what, reads, (made,), *_ in derivation.steps:
                values[made] = (
                    emit(what.node.op_type, [values[k] for k in reads], what.node.attributes)
                    if isinstance(what, Goal)
                    else what
                )
            result: ir.Value = values[derivation.results[0]]
            return result

        return Form(fused.inputs, fused.result, build, kind=(rule, goal))

    def prefers_fused(self, fused: Form, pieces: Form | Callable[[], Form | None]) -> bool:
        """Tell whether the first engine that takes either form takes the fused one.

        Args:
            pieces: The other form, or what builds it if it can. Most choices do without it.
        """
        build = (lambda: pieces) if isinstance(pieces, Form) else pieces
        if self._mode != "auto":
            return self._mode == "fuse"
        for target in self._editor.ctx.targets:
            if self._takes(target, fused):
                return True
            # A higher opset for the sake of a later engine might cost this one every node.
            other = build() if fused.opset <= self._editor.opset else None
            if other is None or self._takes(target, other):
                return False
        if not self._editor.ctx.options.host_ops or not self._names_host_op(self._probe(fused)):
            return True
        return (other := build()) is not None and self._names_host_op(self._probe(other))

    def _names_host_op(self, probe: ir.Model) -> bool:
        return any(map(self._editor.is_host_op, probe.graph))

    def _takes(self, target: Target, form: Form) -> bool:
        operands = map(self._outline, (*form.inputs, form.result))
        key = (target, form.kind, form.opset, self._editor.opset, *operands)
        if form.kind is None or key not in self._taken:
            probe, support = self._probe(form), self._editor.ctx.support
            self._taken[key] = not (self._names_host_op(probe) or support.refusal(target, probe))
        return self._taken[key]

    def _outline(self, operand: Operand) -> Hashable:
        """Return what a signature holds of an operand."""
        if operand is None:
            return None
        if isinstance(operand, np.ndarray):
            return operand.dtype, operand.shape, operand.tobytes()
        (dtype, dims, _), tensor = self._editor.shapes[operand], self._editor.tensor(operand)
        sizes = None if dims is None else tuple(d if isinstance(d, int) else None for d in dims)
        return dtype, sizes, tensor is not None and (holds_weight(tensor) or tensor_key(tensor))

    def _probe(self, form: Form) -> ir.Model:
        editor = self._editor
        opsets = {"": max(editor.opset, form.opset)}
        graph = ir.Graph([], [], nodes=[], opset_imports=opsets, name="probe")
        names = (f"operand{number}" for number in itertools.count())

        def local(operand: Operand) -> ir.Value | None:
            if operand is None or (isinstance(operand, ir.Value) and operand.graph is graph):
                return operand
            if isinstance(operand, np.ndarray):
                fact = Fact(ir.DataType.from_numpy(operand.dtype), operand.shape)
                value = _described(next(names), fact)
                value.const_value = ir.Tensor(operand)
            else:
                value = _described(next(names), editor.shapes[operand])
                if (tensor := editor.tensor(operand)) is not None:
                    value.const_value = ir.LazyTensor(lambda: tensor, tensor.dtype, tensor.shape)  # type: ignore[arg-type]
            if value.const_value is None:
                graph.inputs.append(value)
            else:
                graph.register_initializer(value)
            return value

        def emit(
            op_type: str, inputs: Sequence[Operand], attributes: Mapping[str, Any] | None = None
        ) -> ir.Value:
            domain, _, op_type = op_type.rpartition("::")
            graph.opset_imports.setdefault(domain, 1)
            given = [*map(local, inputs)]
            return ir.node(op_type, given, attributes, domain=domain, graph=graph).outputs[0]

        result = form.build(emit, [*map(local, form.inputs)])
        like = _described("", editor.shapes[form.result])
        result.type, result.shape = like.type, like.shape
        graph.outputs.append(result)
        return ir.Model(graph, ir_version=10)


@functools.cache
def _built_in(name: str) -> Rule:
    from passmgr.rules.standard import RULES

    found: Rule = next(rule for rule in RULES if rule.name == name)
    return found


def _described(name: str, fact: Fact) -> ir.Value:
    value = ir.Value(name=name, type=None if fact.dtype is None else ir.TensorType(fact.dtype))
    if fact.shape is not None:
        value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in fact.shape])
    return value
