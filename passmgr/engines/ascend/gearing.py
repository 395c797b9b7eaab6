"""Which of ATC's gears a partition gets, if any."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from passmgr.engines.ascend.record import GearKind, Gears, GearShapes
from passmgr.protocols.gears import CONTENTS, SHAPES, Row, every_gear, rows_of
from passmgr.sdk.graph import is_static
from passmgr.sdk.rewriting import Namer, copy_model, defined_values
from passmgr.sdk.shapes import gear_facts

_Axis = tuple[ir.Value, int]
_Term = tuple[int, tuple[_Axis, ...]]
"""A number, times the sizes of some inputs' axes."""


def without_shape_inputs(part: ir.Model) -> ir.Model:
    """Return a copy in which each input that follows from the others' sizes is computed."""
    model = copy_model(part)
    graph = model.graph
    kept = [value for value in graph.inputs if not rows_of(value, CONTENTS)]
    axes = {
        sizes: (value, axis)
        for value in kept
        for axis, sizes in enumerate(zip(*rows_of(value, SHAPES), strict=True))
        if len(set(sizes)) > 1 and all(sizes)
    }
    writer = _Writer(graph)
    for value in [value for value in graph.inputs if kept and value not in kept]:
        if rows_of(value, SHAPES):
            continue
        terms = [_term(sizes, axes) for sizes in zip(*rows_of(value, CONTENTS), strict=True)]
        if terms and all(terms):
            is_scalar = value.shape is not None and not len(value.shape)
            value.replace_all_uses_with(writer.computed(list(filter(None, terms)), is_scalar))
            graph.inputs.remove(value)
    if writer.nodes:
        graph.insert_before(graph[0], writer.nodes)
    return model


def _term(sizes: Row, axes: Mapping[Row, _Axis]) -> _Term | None:
    """Find a product of up to two axes that gives the size in every gear."""
    for count in range(3):
        for chosen in itertools.combinations_with_replacement(axes, count):
            products = [int(np.prod([axis[n] for axis in chosen])) for n in range(len(sizes))]
            factor = sizes[0] // products[0]
            if sizes == tuple(factor * product for product in products):
                return factor, tuple(axes[axis] for axis in chosen)
    return None


class _Writer:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._namer = Namer(named.name for named in (*defined_values(graph), *graph))
        self.nodes: list[ir.Node] = []

    def computed(self, terms: list[_Term], is_scalar: bool) -> ir.Value:
        if not any(axes for _, axes in terms):
            return self._constant(terms[0][0] if is_scalar else [factor for factor, _ in terms])
        elements = [self._element(term, is_scalar) for term in terms]
        return self._node("Concat", *elements, axis=0) if elements[1:] else elements[0]

    def _element(self, term: _Term, is_scalar: bool) -> ir.Value:
        def number(value: int) -> ir.Value:
            return self._constant(value if is_scalar else [value])

        factor, axes = term
        factors = [self._node("Gather", self._node("Shape", v), number(a)) for v, a in axes]
        product, *others = factors if factors and factor == 1 else [*factors, number(factor)]
        for other in others:
            product = self._node("Mul", product, other)
        return product

    def _constant(self, content: int | list[int]) -> ir.Value:
        tensor = ir.tensor(np.array(content, np.int64), name=self._namer.fresh("gear_size"))
        value = ir.val(tensor.name or "", const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def _node(self, op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        result = ir.val(self._namer.fresh("gear_size"), ir.DataType.INT64)
        name = self._namer.fresh(f"gear_{op_type}")
        self.nodes.append(ir.node(op_type, inputs, attributes, outputs=[result], name=name))
        return result


MOST_GEARS = 100
_MOST_DIMS = 128
"""The most that ACL's list of all the inputs' dimensions holds."""


@dataclass(frozen=True)
class Gearing:
    """The model to give ATC, which is static or has ranges where there are no `gears`.

    Attributes:
        refusal: Why it has none, although a static build for each gear would know its shapes.
    """

    model: ir.Model
    gears: Gears | None = None
    refusal: str | None = None


def gearing(part: ir.Model) -> Gearing:
    """Return the partition's gears, if all its inner shapes follow from those of its inputs."""
    if not every_gear(part):
        return Gearing(part)
    model, known = part, gear_facts(part)
    if not all(map(known.shapes, known.facts)):
        model = without_shape_inputs(part)
        known = gear_facts(model)
    if (unknown := next((v for v in known.facts if not known.shapes(v)), None)) is not None:
        if rows_of(unknown, SHAPES) or is_static(unknown):
            return Gearing(part, refusal=f"ATC cannot infer the shape of {unknown.name!r}")
        return Gearing(part)  # it depends on the data
    for value in (*model.graph.inputs, *known.facts):
        if any(0 in shape for shape in rows_of(value, SHAPES)):
            return Gearing(part, refusal=f"{value.name!r} is empty in a gear")
    outputs = [known.shapes(value) for value in model.graph.outputs]
    numbers = {tuple(gear.values()): n for n, gear in enumerate(every_gear(model))}
    if len(numbers) < 2:
        return Gearing(model)
    kind = _kind(list(numbers))
    if kind == "dims" and sum(map(len, next(iter(numbers)))) > _MOST_DIMS:
        return Gearing(part, refusal=f"a partition's inputs have over {_MOST_DIMS} dimensions")
    shapes = [
        GearShapes(inputs=list(inputs), outputs=[rows[number] for rows in outputs])
        for inputs, number in numbers.items()
    ]
    return Gearing(model, Gears(kind=kind, shapes=shapes))


def gear_flags(gears: Gears) -> dict[str, str]:
    """Return the flag that lists the gears, with the input format that it needs."""
    lists = [",".join(map(str, sizes)) for sizes in gear_sizes(gears)]
    if gears.kind == "batch":
        return {"--dynamic_batch_size": ",".join(lists)}
    if gears.kind == "image":
        return {"--dynamic_image_size": ";".join(lists), "--input_format": "NCHW"}
    return {"--dynamic_dims": ";".join(lists), "--input_format": "ND"}


def gear_sizes(gears: Gears) -> list[Row]:
    """Return each gear's batch, its height and width, or its size for each -1."""
    columns = [sizes for _, _, sizes in _varying([gear.inputs for gear in gears.shapes])]
    return list(zip(*columns[: {"batch": 1, "image": 2}.get(gears.kind)], strict=True))


def _kind(gears: Sequence[Sequence[Row]]) -> GearKind:
    """Return which flag lists the gears. Batch and image need all inputs to vary alike."""
    by_input: dict[int, list[tuple[int, Row]]] = {}
    for position, axis, sizes in _varying(gears):
        by_input.setdefault(position, []).append((axis, sizes))
    first, *others = by_input.values()
    axes = [axis for axis, _ in first] if all(other == first for other in others) else []
    if axes == [0] and all(gears[0]):  # that flag refuses a scalar input
        return "batch"
    return "image" if axes == [2, 3] and all(len(shape) == 4 for shape in gears[0]) else "dims"


def _varying(gears: Sequence[Sequence[Row]]) -> Iterator[tuple[int, int, Row]]:
    """Yield the input, the axis and the size in each gear of every dimension that varies."""
    for position, shapes in enumerate(zip(*gears, strict=True)):
        for axis, sizes in enumerate(zip(*shapes, strict=True)):
            if len(set(sizes)) > 1:
                yield position, axis, sizes
