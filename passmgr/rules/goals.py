"""Nodes without names or a graph, known by their signatures, and the forms made of them."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from passmgr.ir.analysis.attributes import settings_key
from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.analysis.dims import Symbol, Unknowns
from passmgr.ir.analysis.effects import RANDOM_OPS
from passmgr.ir.analysis.facts import MAX_CONTENT, UNKNOWN, Fact
from passmgr.ir.analysis.ranges import RANGE, Range, range_of_tensor, range_of_type, result_ranges
from passmgr.ir.analysis.shapes import Shapes
from passmgr.ir.copying import probe_model
from passmgr.ir.custom.operator import declared
from passmgr.ir.evaluation import Evaluator, bytes_of, estimate
from passmgr.ir.protos import schema_of
from passmgr.ir.refusal import Refusal
from passmgr.rules.opsets import Draft, Refused, adapt, type_name, unfit_type
from passmgr.rules.rule import Rule

MOST_FOLDED_BYTES = 2**30
_FREELY_FOLDED_BYTES = 1024
_PARTS = ("Slice", "Split", "Gather")
_MOST_GROWTH = 2
"""A weight that would grow by more than this is widened by the engine, if it can be."""


class Operand(NamedTuple):
    """What a rule may know of a tensor.

    Attributes:
        shape: None for a size, or for all of it, that is not known before a run.
        content: The bytes of a small constant.
        is_constant: It is known before a run.
        stored: If it follows from weights alone, the bytes that those take. Otherwise None.
        range: For integers, the least and the most that they can be.
        may_round: It is an int64 that no reader can tell from the nearest float32.
    """

    dtype: ir.DataType
    shape: tuple[int | None, ...] | None
    content: bytes | None = None
    is_constant: bool = False
    stored: int | None = None
    range: Range | None = None
    may_round: bool = False

    @classmethod
    def of_array(cls, array: Array) -> "Operand":
        """Describe a constant."""
        dtype = ir.DataType.from_numpy(array.dtype)
        content = array.tobytes() if array.size <= MAX_CONTENT else None
        bounds = range_of_tensor(ir.Tensor(array)) if dtype.is_integer() else None
        return cls(dtype, array.shape, content, True, bytes_of(dtype, array.size), bounds)

    @property
    def array(self) -> Array | None:
        """The elements of a small constant."""
        if self.content is None:
            return None
        return np.frombuffer(self.content, self.dtype.numpy()).reshape(self.static_shape or ())

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every size is known."""
        if self.shape is None or None in self.shape:
            return None
        return tuple(dim or 0 for dim in self.shape)

    def value(self, name: str) -> ir.Value:
        """Return a value of this type and shape. A large constant holds zeros, made if read."""
        shape = None if self.shape is None else ir.Shape(self.shape)
        value = ir.Value(name=name, type=ir.TensorType(self.dtype), shape=shape)
        if (array := self.array) is not None:
            value.const_value = ir.Tensor(array, self.dtype)
        elif self.is_constant and shape is not None:
            zeros = functools.partial(np.zeros, self.static_shape or (), self.dtype.numpy())
            value.const_value = ir.LazyTensor(lambda: ir.Tensor(zeros()), self.dtype, shape)
        return value


@dataclass(eq=False)
class Goal:
    """A node by its signature, with what the search has found out about it.

    Attributes:
        node: One such node, in no graph. Its ``version`` is the opset that it is written in.
        misfit: Why a model of the search's opset cannot hold it as it is.
        folds: Its operands are constant, and its results small enough to be stored.
        can_fold: Its operands are constant, and it can be computed if nothing else helps.
        forms: What the rules give for it, once they have been tried.
    """

    node: ir.Node
    inputs: Sequence[Operand | None]
    outputs: Sequence[Operand | None]
    misfit: Refusal | None = None
    folds: bool = False
    can_fold: bool = False
    forms: "list[Form] | None" = None

    @functools.cached_property
    def family(self) -> Hashable:
        """What it shares with the goals that differ only in their sizes and attributes."""
        kinds = (o and (o.dtype, o.is_constant, o.static_shape is None) for o in self.inputs)
        return self.node.domain, self.node.op_type, *kinds


class Step(NamedTuple):
    """One part of a form. Values are numbered: the node's inputs first, then what steps make.

    Attributes:
        what: A node, a constant, or a function that computes a constant from others.
        is_boundary: A cast or reshape to or from a type or rank that the engine may lack. Either it
            cancels against its neighbour's, or the value crosses to the host, which does it.
        keeps_type: It is part of the form of a node that no precision mode may lower.
    """

    what: Goal | Array | Callable[..., Array]
    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]
    results: Sequence[Operand | None]
    is_boundary: bool = False
    keeps_type: bool = False


@dataclass(eq=False)
class Form:
    """Steps that compute a node's results, as a rule gave them."""

    rule: Rule | None
    steps: Sequence[Step]
    results: Sequence[int | None]
    needs: Mapping[Goal, int] = field(default_factory=dict)
    """The nodes that an engine must take, each with how often it occurs."""


class Goals:
    """Makes one `Goal` for each signature, for a model of some opsets."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opsets, self.opset = opsets, opsets.get("", 0)
        self._known: dict[Hashable, Goal] = {}
        self._drafts: dict[tuple[Goal, int], Draft | None] = {}
        self._unknowns = Unknowns()
        self._shapes = Shapes(ir.Graph([], [], nodes=[], opset_imports={"": self.opset}))
        self.evaluator = functools.cache(Evaluator)

    def get(
        self,
        op: tuple[str, str],
        version: int,
        attributes: Sequence[ir.Attr],
        inputs: Sequence[Operand | None],
        wanted: Sequence[bool],
        known: Sequence[Operand | None] = (),
    ) -> Goal:
        """Return the goal for a node.

        Args:
            op: Its domain and type.
            wanted: For each output, whether it is made.
            known: What the model knows of the results, beyond what follows from the inputs.
        """
        schema = schema_of(*op, version)
        version = schema.since_version if schema and not op[0] else version
        settings = settings_key({a.name: a for a in attributes})
        key = (op, version, settings, tuple(inputs), tuple(wanted), tuple(known))
        if settings is None or key not in self._known:
            node = ir.Node(
                *op,
                [operand and operand.value(f"in{k}") for k, operand in enumerate(inputs)],
                attributes,
                outputs=[ir.Value(name=f"out{k}" * made) for k, made in enumerate(wanted)],
                version=version,
                name=op[1],
            )
            self._known[key] = self._goal(node, inputs, known)
        return self._known[key]

    def like(self, goal: Goal) -> Goal:
        """Return the goal for a node that a search in another opset has described."""
        node, wanted = goal.node, [operand is not None for operand in goal.outputs]
        op, settings = (node.domain, node.op_type), list(node.attributes.values())
        return self.get(op, node.version or 0, settings, goal.inputs, wanted, goal.outputs)

    def draft(self, goal: Goal, opset: int) -> Draft | None:
        """Return the node as another opset writes it, or None if no one node there is equal."""
        if (goal, opset) not in self._drafts:
            node = goal.node
            values, known = (*node.inputs, *node.outputs), (*goal.inputs, *goal.outputs)
            operands = dict(zip(values, known, strict=True))
            naturals = [v for v, o in operands.items() if v and o and o.range and o.range.low >= 0]
            facts = {None: UNKNOWN} | {v: self._fact(o) for v, o in operands.items()}
            draft = Draft(node, facts, naturals)
            try:
                adapt(draft, node.version or opset, opset)
                self._drafts[goal, opset] = draft
            except Refused:
                self._drafts[goal, opset] = None
        return self._drafts[goal, opset]

    def evaluate(self, goal: Goal, arrays: Sequence[Array | None]) -> list[Array] | None:
        """Compute the results that the node makes, or return None if that fails."""
        facts = [self._fact(operand) for operand in goal.outputs if operand]
        return self.evaluator(max(goal.node.version or 0, 7)).run(goal.node, arrays, facts)

    def _goal(
        self, node: ir.Node, inputs: Sequence[Operand | None], known: Sequence[Operand | None]
    ) -> Goal:
        facts = [self._fact(operand) for operand in inputs]
        results = self._shapes.infer(node, facts)
        ranges = [(o and o.range) or range_of_type(o.dtype if o else _FLOAT) for o in inputs]
        has_integers = any(fact.dtype and fact.dtype.is_integer() for fact in results)
        bounds = (
            result_ranges(node, facts, ranges, results) if has_integers else [None] * len(results)
        )
        weights = [operand.stored for operand in inputs if operand]
        stored = (
            None if None in weights or node.op_type in RANDOM_OPS else sum(filter(None, weights))
        )
        if stored and node.op_type in _PARTS and facts[0].size and results[0].size is not None:
            # Or each of many parts could grow to twice the whole.
            stored = min(stored, stored * results[0].size // facts[0].size)
        outputs = [
            _merged(_operand(fact, stored, bound), known[k] if known else None)
            if value.name
            else None
            for k, (value, fact, bound) in enumerate(
                zip(node.outputs, results, bounds, strict=True)
            )
        ]
        goal = Goal(node, inputs, outputs)
        if stored is not None and not node.domain and all(o.is_constant for o in inputs if o):
            self._fold(goal, facts, [f for f, o in zip(results, outputs, strict=True) if o], stored)
        for value, operand in zip(node.outputs, goal.outputs, strict=True):
            if operand is not None:
                value.type = ir.TensorType(operand.dtype)
                value.shape = None if operand.shape is None else ir.Shape(operand.shape)
        goal.misfit = self._misfit(goal)
        return goal

    def _fold(self, goal: Goal, inputs: list[Fact], results: list[Fact], stored: int) -> None:
        """Decide whether a node of constants is computed now, later or only as a last resort."""
        cost = estimate(goal.node, inputs, results)
        if cost is None or cost.size > max(MOST_FOLDED_BYTES, _MOST_GROWTH * stored):
            return
        is_small = all((fact.size or 0) <= MAX_CONTENT for fact in results)
        is_open = any(o and o.content is None for o in goal.outputs)
        if is_open and is_small and all(o.content is not None for o in goal.inputs if o):
            arrays = self.evaluate(goal, [o and o.array for o in goal.inputs])
            if arrays is None:
                return
            made = map(Operand.of_array, arrays)
            goal.outputs = [o and next(made) for o in goal.outputs]
        goal.can_fold = True
        goal.folds = may_store(cost.size, stored)
        if goal.folds:
            goal.outputs = [o and o._replace(is_constant=True) for o in goal.outputs]

    def _misfit(self, goal: Goal) -> Refusal | None:
        node = goal.node
        if node.domain:
            is_there = node.domain in self.opsets or declared(node)
            return None if is_there else Refusal(f"the model has no {node.domain}", "operator")
        schema = schema_of("", node.op_type, self.opset)
        if schema is None or schema.since_version != node.version or schema.deprecated:
            return Refusal(f"opset {self.opset} has no such {node.op_type}", "opset")
        types = ([o and type_name(o.dtype) for o in side] for side in (goal.inputs, goal.outputs))
        if name := unfit_type(schema, *types):
            return Refusal(f"{node.op_type} of opset {self.opset} takes no {name}", "opset")
        return None

    def _fact(self, operand: Operand | None) -> Fact:
        if operand is None:
            return UNKNOWN
        dims = (self._unknowns.size() if d is None else d for d in operand.shape or ())
        return Fact(operand.dtype, None if operand.shape is None else tuple(dims), operand.array)


def may_store(size: int, stored: int) -> bool:
    """Tell whether a result of this many bytes may replace the weights that it follows from."""
    return size <= max(_FREELY_FOLDED_BYTES, _MOST_GROWTH * stored)


def side_by_side(goals: Sequence[Goal], opsets: Mapping[str, int]) -> ir.Model:
    """Return a model of one unconnected node for each goal, in order, to ask an engine about."""
    nodes = []
    for number, goal in enumerate(goals):
        inputs = [o and o.value(f"{number}_in{k}") for k, o in enumerate(goal.inputs)]
        made = [o and o._replace(content=None, is_constant=False) for o in goal.outputs]
        outputs = [o.value(f"{number}_{k}") if o else ir.Value() for k, o in enumerate(made)]
        for value, operand in zip((*inputs, *outputs), (*goal.inputs, *made), strict=True):
            if value and operand and operand.range:
                value.meta[RANGE] = operand.range
        like, name = goal.node, f"{goal.node.op_type}_{number}"
        settings = list(like.attributes.values())
        nodes.append(
            ir.Node(like.domain, like.op_type, inputs, settings, outputs=outputs, name=name)
        )
    return probe_model(nodes, {node.domain: 1 for node in nodes if node.domain} | dict(opsets))


_FLOAT = ir.DataType.FLOAT


def operand_of(fact: Fact, bound: Range | None = None) -> Operand:
    """Describe a value that is not a constant, unless the fact gives its content."""
    return _operand(fact, None, bound)


def _operand(fact: Fact, stored: int | None, bound: Range | None) -> Operand:
    if fact.array is not None:
        return Operand.of_array(fact.array)
    dtype = fact.dtype or ir.DataType.UNDEFINED
    dims = (None if isinstance(dim, Symbol) else dim for dim in fact.shape or ())
    shape = None if fact.shape is None else tuple(dims)
    return Operand(dtype, shape, None, False, stored, bound if dtype.is_integer() else None)


def _merged(derived: Operand, known: Operand | None) -> Operand:
    """Add what the whole model says of a result: more of its shape, and a range from its use."""
    if known is None or derived.content is not None:
        return derived
    shape = derived.shape if known.shape is None else known.shape
    return derived._replace(
        dtype=known.dtype or derived.dtype,
        shape=shape,
        range=known.range,
        may_round=known.may_round,
    )
