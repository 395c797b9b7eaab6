"""What an export computes from the count of tokens alone, and its shapes, at a few lengths."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from passmgr.errors import ModelError
from passmgr.passes.fix_cache.roles import (
    declare,
    declared_shapes,
    dropped_inputs,
    refusal,
    shapes_at,
)
from passmgr.sdk.engines import plural
from passmgr.sdk.evaluation import ONE_THREAD, Array, RuntimeRefusal, Session, compute
from passmgr.sdk.graph import attribute, constant, op_name, reads, reads_only_shape
from passmgr.sdk.protos import to_proto
from passmgr.sdk.rewriting import extract
from passmgr.sdk.running import Decoder
from passmgr.sdk.shapes import MAX_CONTENT, Fact, Shapes, is_concrete, shape_window

_FEW_TOKENS, _FEW_ROWS = 5, 3


def where(node: ir.Node | None) -> str:
    """Name a node for a message."""
    return f"node {node.name!r} ({op_name(node)})" if node else "an input"


@dataclass(frozen=True)
class Probe:
    """One call of the export: so many tokens, after `past` others.

    Attributes:
        contents: Those of the values that follow from these two numbers, and that others read.
    """

    past: int
    tokens: int
    facts: dict[ir.Value, Fact]
    contents: dict[ir.Value, Array]

    def __str__(self) -> str:
        return f"{plural(self.tokens, 'token')} after {self.past:,}"

    def shape(self, value: ir.Value) -> tuple[int, ...]:
        """Return the shape of a value that depends on the tokens or the cache."""
        if value in self.contents:
            return self.contents[value].shape
        if value in self.facts and is_concrete(shape := self.facts[value].shape):
            return tuple(shape)
        first = next((v for v, f in self.facts.items() if not is_concrete(f.shape)), value)
        raise refusal(
            f"for {self}, the shape that "
            f"{where(first.producer())} gives is not known ahead of a run. If the model was "
            "made for fewer tokens, lower max_context."
        )


class Probes:
    """Sorts a model's values by what they depend on, and tries it at several lengths.

    Attributes:
        data: The values that depend on the tokens or on what the cache holds.
        side_nodes: The nodes that depend only on sizes, the mask and the positions.
        frontier: Their results, and the mask and positions, where data is computed from them.
        varying: Those of them that change with the length of the cache.
        first: The first token alone; `middle` and `last` are single tokens too.
        early: A few tokens near the start of the context, and `late` as many at its end.
        step: The first step of the gear that is being made.
    """

    def __init__(self, model: ir.Model, decoder: Decoder, tokens: int) -> None:
        self.model, self.decoder, self.declared = model, decoder, declared_shapes(model)
        inputs = [value for value in model.graph.inputs if constant(value, model) is None]
        side = {value for value in inputs if value.name in decoder.dropped}
        self.data = dict.fromkeys(value for value in inputs if value not in side).keys()
        self._sort(side)
        self._constants = Shapes.of(model)
        self._session = _SideModel(self, self.frontier)
        self._single: dict[ir.Value, _SideModel] = {}
        context, few = decoder.context, min(_FEW_TOKENS, decoder.context)
        self.first, self.last = self._at(0, 1), self._at(context - 1, 1)
        self.middle = self._at(context // 2, 1)
        self.early = self._at(min(_FEW_ROWS, context - few), few)
        self.late = self._at(context - few, few)
        self.step = self.first if tokens == 1 else self._at(0, tokens)
        self.all = (self.first, self.middle, self.last, self.early, self.late, self.step)
        pairs = (self.first, self.middle), (self.first, self.last), (self.early, self.late)
        self.varying = {
            value
            for value in self.frontier
            if not all(np.array_equal(a.contents[value], b.contents[value]) for a, b in pairs)
        }

    def content(self, value: ir.Value) -> Array | None:
        """Return what a value holds in `early`, if that does not depend on the data."""
        return self.early.contents.get(value, self._constants[value].array)

    def size_of(self, value: ir.Value) -> tuple[int, ...]:
        """Return the shape in `early` of any value, even a weight."""
        shape = self._constants[value].shape
        is_weight = value not in self.data and value not in self.frontier
        return tuple(shape) if is_weight and is_concrete(shape) else self.early.shape(value)

    def moved(self, node: ir.Node, labels: Mapping[Any, Array]) -> list[Array] | None:
        """Do to labels of some inputs' elements what the node does to the elements in `early`."""
        operands = [labels.get(v, self.content(v)) if v else None for v in node.inputs]
        if any(v is not None and o is None for v, o in zip(node.inputs, operands, strict=True)):
            return None
        source = labels[node.inputs[0]]
        if node.op_type == "Split":
            axis = attribute(node, "axis", 0)
            sizes = [self.early.shape(value)[axis] for value in node.outputs]
            return np.split(source, np.cumsum(sizes)[:-1], axis)
        if node.op_type == "Tile" and operands[1] is not None:
            return [np.tile(source, operands[1])]
        return None if (moved := compute(node, operands)) is None else [moved]

    def whole(self, wanted: Collection[ir.Value]) -> Probe:
        """Return the contents of some values for the whole context at once."""
        return self._at(0, self.decoder.context, _SideModel(self, wanted))

    def token_axis(self, value: ir.Value, *, has_keys: bool = False) -> int:
        """Return the axis with an entry for each token. With `has_keys`, the last is ignored."""
        end = -1 if has_keys else None
        one, few = self.first.shape(value)[:end], self.early.shape(value)[:end]
        axes = [axis for axis, (a, b) in enumerate(zip(one, few, strict=False)) if a != b]
        if [(one[axis], few[axis]) for axis in axes] != [(1, self.early.tokens)]:
            raise refusal(f"{where(value.producer())} gives no axis with an entry for each token.")
        return axes[0]

    def _sort(self, side: set[ir.Value]) -> None:
        data = dict.fromkeys(self.data)
        self.side_nodes: set[ir.Node] = set()
        self.frontier: dict[ir.Value, None] = {}
        for node in self.model.graph:
            needs = reads(node)
            has_data = any(value in data for value in needs)
            if has_data and not reads_only_shape(node):
                data.update(dict.fromkeys(node.outputs))
                self.frontier.update((value, None) for value in needs if value in side)
            elif has_data or not side.isdisjoint(needs):
                side.update(node.outputs)
                self.side_nodes.add(node)
        self.data = data.keys()
        for value in self.model.graph.outputs:
            if value not in data:
                raise refusal(f"its output {value.name!r} does not depend on the tokens. Drop it.")

    def _at(self, past: int, tokens: int, session: "_SideModel | None" = None) -> Probe:
        shapes = shapes_at(self.declared, self.decoder, past, tokens)
        declare(self.model, shapes)
        known, given = Shapes.of(self.model), dropped_inputs(self.model, self.decoder, past, shapes)
        probe = Probe(past, tokens, {}, {})
        for value in self.data:
            for read in node.inputs if (node := value.producer()) else ():
                if read is not None and read in self.frontier and _is_vague(known[read]):
                    if read not in self._single:
                        self._single[read] = _SideModel(self, [read])
                    array = self._single[read].run(probe, given)[read]
                    content = array if array.size <= MAX_CONTENT else None
                    known.assume(read, Fact(ir.tensor(array).dtype, array.shape, content))
            probe.facts[value] = known[value]
        probe.contents.update((session or self._session).run(probe, given))
        return probe


def _is_vague(fact: Fact) -> bool:
    """Tell whether only a run shows a value's shape or, for a list of sizes, its content."""
    is_list = fact.content is not None and len(fact.shape or ()) < 2
    return not is_concrete(fact.shape) or (is_list and fact.array is None)


class _SideModel:
    """Computes some values from the mask, the positions and the shapes of the data."""

    def __init__(self, probes: Probes, wanted: Collection[ir.Value]) -> None:
        model, pending = probes.model, list(wanted)
        self._wanted, self._measures = wanted, list[ir.Node]()
        seen, nodes, needs = set(wanted), set[ir.Node](), list[ir.Value]()
        while pending:
            node = (value := pending.pop()).producer()
            if node is not None and not any(read in probes.data for read in reads(node)):
                nodes.add(node)
                pending += [read for read in dict.fromkeys(reads(node)) if read not in seen]
                seen.update(reads(node))
                continue
            needs.append(value)
            if node is not None:
                value.dtype = ir.DataType.INT64
                self._measures.append(node)
        computed = [value for value in wanted if value.producer() in nodes]
        part = extract(model, [n for n in model.graph if n in nodes], needs, computed, "side")
        for value in part.graph.inputs:
            value.shape = None
        self._inputs = [value.name or "" for value in part.graph.inputs]
        try:
            self._session = Session(to_proto(part), ONE_THREAD) if computed else None
        except RuntimeRefusal as error:
            raise refusal(f"ONNX Runtime cannot compute its mask and positions: {error}") from None

    def run(self, probe: Probe, given: Mapping[str, Array]) -> dict[ir.Value, Array]:
        found = dict(given)
        for node in self._measures:
            assert node.inputs[0] is not None
            shape = np.array(probe.shape(node.inputs[0]), np.int64)
            measured = shape[shape_window(node)] if node.op_type == "Shape" else shape.prod()
            found[node.outputs[0].name or ""] = np.asarray(measured)
        try:
            if self._session is not None:
                found |= self._session.run({name: found[name] for name in self._inputs})
        except RuntimeRefusal as error:
            raise _too_long(probe, error) from None
        for value in self._wanted:
            if not isinstance(found[value.name or ""], np.ndarray):
                raise refusal(
                    f"{where(value.producer())} makes a sequence from the cache's length."
                )
        return {value: found[value.name or ""] for value in self._wanted}


def _too_long(probe: Probe, error: Exception) -> ModelError:
    return refusal(
        f"it cannot compute its mask and positions for {probe}. "
        f"If it was made for fewer tokens, lower max_context. {error}"
    )
