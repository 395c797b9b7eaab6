"""Generating models step by step: operators, control flow and planted patterns."""

import copy
import functools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from passmgr.errors import OptionError, suggest
from passmgr.ir.analysis.effects import RANDOM_OPS
from passmgr.ir.custom.operator import all_declared, operators_in
from passmgr.ir.ort import RuntimeRefusal, newest_opset
from passmgr.ir.protos import graphs_of, node_bodies, schema_of
from passmgr.ir.reference.strict import strict_runs
from passmgr.protocols.isolation.calls import Crash
from passmgr.testing import _layers  # noqa: F401  (it adds its recipes)
from passmgr.testing._attributes import options
from passmgr.testing._builder import Builder, Rejected, Scope, Style, Value
from passmgr.testing._drafts import Draft
from passmgr.testing._idioms import FAVOURED, IDIOMS, LEADS
from passmgr.testing._recipes import RECIPES, from_schema
from passmgr.testing._samples import Sample, names_read
from passmgr.testing._worker import in_child

GENOME_BYTES = 16
CONTROL_FLOW = ("If", "Loop", "Scan")
_DEEPEST = 2
_CUSTOM_DRAWS = 24


def every_opset() -> range:
    """Return the opsets that can be generated and run."""
    return range(9, newest_opset() + 1)


@functools.cache
def operators_at(opset: int) -> list[str]:
    """Return the operators of ONNX at an opset."""
    names = sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain})
    return [op for op in names if (schema := schema_of("", op, opset)) and not schema.deprecated]


@dataclass(frozen=True)
class Generator:
    """Makes models of one kind from genomes: lists of numbers that decide every choice.

    Attributes:
        ops: None for every operator, and for the chains of them that exporters write.
        pattern: A serialised graph.
    """

    ops: tuple[str, ...] | None = None
    pattern: bytes | None = None
    style: Style = Style()  # noqa: RUF009
    control_flow: bool = True

    def draw(
        self, opset: int, before: Sequence[bytes], planting: bytes, after: Sequence[bytes]
    ) -> Sample | None:
        """Do `build` in the child process. If that dies, try without empty inputs."""
        for generator in (self, replace(self, style=replace(self.style, sets=3))):
            with suppress(Crash):
                return in_child(generator.build, opset, before, planting, after)
        return None

    def seeded(self, opset: int, count: int) -> Iterator[Sample]:
        """Yield up to so many models of a few steps, without Hypothesis."""
        for seed in range(count):
            genomes = [random.Random(f"{seed} {k}").randbytes(GENOME_BYTES) for k in range(6)]
            if sample := self.draw(opset, genomes[:2], genomes[2], genomes[3:]):
                yield sample

    def build(
        self, opset: int, before: Sequence[bytes], planting: bytes, after: Sequence[bytes]
    ) -> Sample | None:
        """Return the model that the genomes spell, or None if it is empty or not valid.

        A step that cannot be taken is skipped, so any genome can be deleted while shrinking.
        """
        is_lone = self.style.every_type and not (before or after or self.pattern)
        b = Builder(opset, self.style if is_lone else self.style.for_chains())
        shown: list[Value] = []
        dead: list[Value] = []
        for index, genome in enumerate([*before, planting, *after]):
            b.genes, count = genes(genome), len(b.scope.nodes)
            fate = b.choice(["plain"] * 8 + ["shown", "dead"])
            is_planted = self.pattern is not None and index == len(before)
            if not (any(genome) or is_planted) and (before or after):
                continue  # so that shrinking can take this step away too
            with b.attempt():
                last = self.plant(b) if is_planted else self.step(b, is_lone=is_lone)
                if fate == "shown":
                    shown.append(b.choice(_results(b, b.scope.nodes[count:])))
                elif fate == "dead" and not is_planted:
                    dead.append(last)
            if is_planted and len(b.scope.nodes) == count:
                return None
        return finished(b, shown, dead)

    def step(self, b: Builder, *, is_lone: bool = False) -> Value:
        """Add one operator with its operands, or a chain that optimisers look for."""
        b.focus = None
        if self.pattern is not None and (self.ops == () or b.one_in(8)):
            return self.plant(b)
        ops = operators_at(b.opset) if self.ops is None else self.ops
        kinds = ["any"] * 12 + ["twin"] + ["control flow"] * 2 * self.control_flow
        kinds += ["favoured"] * 6 * (self.ops is None) + ["idiom"] * 2
        kind = "any" if is_lone else b.choice(kinds)
        if kind == "twin" and b.scope.nodes and not node_bodies(twin := b.scope.nodes[-1]):
            twin = copy.deepcopy(twin)
            return b.add(_varied(b, twin) if self.style.awkward else twin)[0]
        if kind == "idiom" and self.ops is None:
            return b.choice(IDIOMS)(b, b.pick("f", range(1, 5)))
        if kind == "control flow":
            return self.operator(b, b.choice([*CONTROL_FLOW, "If"]))
        op = b.choice(FAVOURED if kind == "favoured" else ops)
        # A session that has run before draws other numbers, which few tests would expect.
        is_noise = op in RANDOM_OPS and op != "Dropout"
        if self.ops is None and (is_noise or (op in CONTROL_FLOW and not self.control_flow)):
            raise Rejected
        leads = [lead for lead in LEADS.get(op, "").split() if lead in ops]
        if not is_lone and b.one_in(2 if leads else 6):
            with b.attempt():
                b.focus = self.operator(b, b.choice([*leads, *leads, op]))
        return self.operator(b, op)

    def operator(self, b: Builder, op: str) -> Value:
        """Add one operator with whatever makes its operands."""
        if "::" in op:
            return _custom(b, op)
        if op not in CONTROL_FLOW:
            draft = Draft(b, op)
            return draft.finish(RECIPES.get(op, from_schema)(draft))
        if b.scope.depth >= _DEEPEST:
            raise Rejected
        b.style = b.style.for_chains()
        return {"If": self._if, "Loop": self._loop, "Scan": self._scan}[op](b)

    def _if(self, b: Builder) -> Value:
        x = b.pick()
        conditions: list[Callable[[], Value]] = [
            lambda: b.input(np.dtype(bool), ()),
            lambda: b.constant(b.one_in(2)),
            lambda: b.op("Greater", b.op("Size", b.pick()), b.choice([2, 0, 5])),
        ]
        condition, branches = b.choice(conditions)(), dict[str, Any]()
        for name in ("then_branch", "else_branch"):
            with _inside(b, []) as scope:
                result = self._transformed(b, x, same_shape=False)
            branches[name] = helper.make_graph(scope.nodes, name[:4], [], [result.info()])
        return b.add(helper.make_node("If", [condition.name], ["y"], **branches))[0]

    def _loop(self, b: Builder) -> Value:
        x = b.pick()
        trips, go = b.constant(b.choice([2, 0, 1, 3])), b.constant(not b.one_in(6))
        index, going = (b.value("i", dict.fromkeys(b.sets, np.array(v))) for v in (0, True))
        carried = b.value("i", x.arrays)
        with _inside(b, [index, carried], repeats=True) as scope:
            results = [self._transformed(b, carried, same_shape=True)]
            results.insert(0, b.op("Identity", going))
            # The shape of an empty scan output is the runtime's choice.
            is_scanned = b.decide("output of each trip", [False, True])
            if is_scanned and all(v.arrays[k] for v in (trips, go) for k in b.sets):
                results.append(b.op("Identity", results[1]))
        inputs = [index.info(), going.info(), carried.info()]
        body = helper.make_graph(scope.nodes, "body", inputs, [value.info() for value in results])
        names = [trips.name, go.name, x.name]
        return b.add(helper.make_node("Loop", names, ["y"] * len(results[1:]), body=body))[0]

    def _scan(self, b: Builder) -> Value:
        d = Draft(b, "Scan")
        x = d.data((3, 2, 4), (3, 2), (3,))
        if not all(x.arrays[k].size for k in b.sets) or d.hidden:
            raise Rejected
        (axis,) = d.draw("scan_input_axes", [[x.rank - 1]]) or [0]
        d.draw("scan_output_axes", [[x.rank - 1]])
        for side in ("input", "output"):
            d.draw(f"scan_{side}_directions", [[1]])
        row = b.value("i", {k: np.array(x.arrays[k].take(0, axis)) for k in b.sets})
        states = [b.value("i", row.arrays)] if d.variant("state", False, True) else []
        with _inside(b, [row], repeats=True) as scope:
            results = [self._transformed(b, row, same_shape=True)]
            results[:0] = [b.op("Add", state, results[0]) for state in states]
        inputs, outputs = ([value.info() for value in side] for side in ([*states, row], results))
        d.fix(body=helper.make_graph(scope.nodes, "body", inputs, outputs), num_scan_inputs=1)
        d.results = len(results)
        return d.finish([*(row.arrays[0] for _ in states), x])

    def _transformed(self, b: Builder, x: Value, *, same_shape: bool) -> Value:
        """Take a few steps inside a body, and return a result that is like `x`."""

        def fits(value: Value) -> bool:
            equal = all(value.arrays[k].shape == x.arrays[k].shape for k in b.sets)
            return (value.dtype, value.rank) == (x.dtype, x.rank) and (equal or not same_shape)

        b.scope.values.append(x)
        for _ in range(b.choice([0, 2, 4, 6]) if b.wishes is None else 0):
            with b.attempt():
                if not fits(self.step(b)) and not b.one_in(4):  # it would mostly be dead code
                    raise Rejected
        made = reversed(_results(b, b.scope.nodes))
        return next(filter(fits, made), None) or b.op("Identity", x)

    def plant(self, b: Builder) -> Value:
        """Add the pattern: at times with other attributes, if it runs so."""
        if b.wishes is not None or b.one_in(2):
            with b.attempt():
                return self._plant(b, _varied)
        return self._plant(b, lambda b, node, place: node)

    def _plant(
        self, b: Builder, vary: Callable[[Builder, onnx.NodeProto, int], onnx.NodeProto]
    ) -> Value:
        pattern, sizes = onnx.GraphProto.FromString(self.pattern or b""), dict[str, Any]()
        names = {"": ""}
        for tensor in pattern.initializer:
            names[tensor.name] = b.constant(numpy_helper.to_array(tensor)).name
        for info in pattern.input:
            if info.name not in names:
                names[info.name] = _bound(b, info, sizes).name
        for place, node in enumerate(pattern.node):
            own = list(node.output)
            node.ClearField("name")
            node.input[:] = [names[name] for name in node.input]
            for body in node_bodies(node):
                _rename_inside(body, names, b.value("p", {}).name)
            b.add(vary(b, node, place))
            names |= {old: new for old, new in zip(own, node.output, strict=True) if old}
        return b.known[names[pattern.output[0].name]]


def operators_in_any(opsets: Iterable[int]) -> list[str]:
    """Return the operators of ONNX at any of these opsets."""
    return sorted({op for opset in opsets for op in operators_at(opset)})


def known_operators() -> list[str]:
    """Return the operators of ONNX, and the declared ones that something can compute."""
    declared = [each.name for each in all_declared() if each.reference is not None]
    return operators_in_any(every_opset()) + declared


def unknown_operator(op: str) -> OptionError:
    """Return the error for a name that is none of those."""
    return OptionError(
        f"{op!r} is no ONNX operator, nor a declared one with a reference."
        f"{suggest(op, known_operators())}"
    )


def _custom(b: Builder, op: str) -> Value:
    """Add a node as its operator draws it. A value of the model may stand for its first operand."""
    domain, _, op_type = op.rpartition("::")
    operator = operators_in(domain)[op_type]
    seed = b.choice(range(256)) if b.wishes is None else b.decide("draw", range(_CUSTOM_DRAWS))
    arrays, attributes = operator.sample(np.random.default_rng(seed))
    names: list[str] = []
    for array in (None if each is None else np.asarray(each) for each in arrays):
        if array is None:
            names.append("")
        elif array.dtype.kind != "f" and names:
            names.append(b.constant(array, plain=True).name)
        else:
            kind = array.dtype, {array.shape}
            fit = [
                v for v in b.scope.values if (v.dtype, {v.arrays[k].shape for k in b.sets}) == kind
            ]
            old = b.recent(fit) if array.dtype.kind == "f" and not names else None
            names.append((old or b.given(dict.fromkeys(b.sets, array), array.shape)).name)
    results = [f"y{k}" for k in range(len(operator.results(arrays, attributes)))]
    given: dict[str, Any] = {
        name: numpy_helper.from_array(each) if isinstance(each, np.ndarray) else each
        for name, each in attributes.items()
    }
    return b.add(helper.make_node(op_type, names, results, domain=domain, **given))[0]


def _varied(b: Builder, node: onnx.NodeProto, place: int = 0) -> onnx.NodeProto:
    """Give the node, in place, another value of an attribute, or take one away."""
    schema = schema_of(node.domain, node.op_type, b.opset)
    first = b.known.get(next(iter(node.input), ""))
    if schema is None or first is None or not first.arrays:
        return node
    names, has = sorted(schema.attributes), {each.name: each for each in node.attribute}
    if b.wishes is None and names:
        names = [b.choice(names)]
    for name in names:
        others = [*options(b, schema, name, first.rank), *[None] * (name in has)]
        if (content := b.decide(f"{name} of node {place}", [..., *others])) is not ...:
            for old in {name, "pads" * (name == "auto_pad")} & has.keys():
                node.attribute.remove(has.pop(old))
            if content not in (None, []):
                node.attribute.append(has.setdefault(name, helper.make_attribute(name, content)))
    return node


def _results(b: Builder, nodes: Sequence[onnx.NodeProto]) -> list[Value]:
    made = (b.known[name] for node in nodes for name in node.output if name)
    return [value for value in made if value.arrays]


def finished(b: Builder, shown: Sequence[Value] = (), dead: Sequence[Value] = ()) -> Sample | None:
    """Return the model with the inputs that it runs on, or None if it is refused as a whole."""
    read = names_read(b.scope.nodes)
    ends = [value for value in _results(b, b.scope.nodes) if value.name not in read]
    if not ends:
        return None
    sample = b.finish(list(dict.fromkeys([*(v for v in ends if v not in dead), *shown])) or ends)
    try:
        onnx.checker.check_model(sample.model, full_check=True)
        sample.inputs = [run[0] for run in strict_runs(sample.model, sample.inputs, made_up=True)]
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeRefusal):
        return None
    graph = onnx.shape_inference.infer_shapes(sample.model).graph
    if not all(_is_true(b, info, [0]) for info in (*graph.value_info, *graph.output)):
        return None  # ONNX Runtime and ONNX disagree on a shape
    # An engine that needs fixed shapes takes only what is declared so, and not every model is.
    if b.wishes is not None or not b.one_in(4):
        for declared, info in zip(sample.model.graph.output, graph.output, strict=True):
            pairs = zip(declared.type.tensor_type.shape.dim, _dims(info), strict=False)
            for dim, size in pairs if _is_true(b, info, b.sets) else ():
                if size is not None:
                    dim.dim_value = size
    return sample


def _dims(info: onnx.ValueInfoProto) -> list[int | None]:
    dims = info.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]


def _is_true(b: Builder, info: onnx.ValueInfoProto, sets: Sequence[int]) -> bool:
    """Tell whether the value has the sizes that are inferred for it, for these sets of inputs."""
    arrays = b.known[info.name].arrays
    pairs = (zip(_dims(info), arrays[k].shape, strict=False) for k in sets if arrays)
    return all(claim in (None, size) for each in pairs for claim, size in each)


def genes(genome: bytes) -> Iterator[int]:
    """Yield the genome, and then as many more numbers as it determines: zeros if it ends in one."""
    yield from genome
    more = random.Random(genome[-1])
    while genome[-1]:
        yield more.randrange(256)


@contextmanager
def _inside(b: Builder, inputs: Sequence[Value], *, repeats: bool = False) -> Iterator[Scope]:
    outer = b.scope
    b.scope = Scope([*outer.values, *inputs], [], outer.depth + 1, outer.repeats or repeats)
    try:
        yield b.scope
    finally:
        b.scope = outer


def _rename_inside(body: onnx.GraphProto, outer: dict[str, str], prefix: str) -> None:
    def renamed(name: str) -> str:
        return outer.get(name, f"{prefix}_{name}")

    for graph in graphs_of(body):
        holders: list[Any] = [*graph.input, *graph.output, *graph.initializer, *graph.value_info]
        for holder in holders:
            holder.name = renamed(holder.name)
        for node in graph.node:
            node.ClearField("name")
            node.input[:] = map(renamed, list(node.input))
            node.output[:] = map(renamed, list(node.output))


def _bound(b: Builder, info: onnx.ValueInfoProto, sizes: dict[str, Any]) -> Value:
    """Choose a value for an input of the pattern: one that fits its declaration, or a new input."""
    tensor = info.type.tensor_type
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    dims = [d.dim_value if d.HasField("dim_value") else d.dim_param for d in tensor.shape.dim]

    def sizes_of(value: Value, axis: int) -> list[int]:
        return [value.arrays[k].shape[axis] for k in b.sets]

    def fits(value: Value) -> bool:
        if value.dtype != dtype or (tensor.HasField("shape") and value.rank != len(dims)):
            return False
        return all(
            set(sizes_of(value, axis)) == {dim}
            if isinstance(dim, int)
            else dim not in sizes or sizes_of(value, axis) == sizes_of(*sizes[dim])
            for axis, dim in enumerate(dims)
        )

    fit = [value for value in reversed(b.scope.values) if fits(value)]
    if fit and not b.one_in(3):
        value = b.choice(fit)
    else:
        declared = dims if tensor.HasField("shape") else b.choice([[2, 3], [3], [], [2, 3, 2]])
        is_open = b.style.symbolic
        value = b.input(dtype, [dim if isinstance(dim, int) or is_open else 3 for dim in declared])
    sizes |= {dim: (value, axis) for axis, dim in enumerate(dims) if isinstance(dim, str) and dim}
    return value
