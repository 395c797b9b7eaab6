"""The types, shapes and arithmetic of a custom operator's nodes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.errors import ModelError, PassmgrError, PluginError
from passmgr.ir.analysis.dims import Dim, Symbol
from passmgr.ir.analysis.facts import MAX_CONTENT, UNKNOWN, Fact, is_concrete
from passmgr.ir.custom.operator import LOCAL, LocalFunction, Operator, operator_of, python_value
from passmgr.ir.protos import INFERENCE_ERRORS, opsets
from passmgr.ir.structure import all_nodes, bodies, results

if TYPE_CHECKING:
    from passmgr.ir.analysis.shapes import Shapes

_ANY_SIZE = 64


class _Size(Symbol):
    """An unknown size as `infer` gets it, which must not branch on what only a run tells."""

    __hash__ = Symbol.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Symbol | int | np.integer) and not super().__eq__(other):
            raise TypeError("only a run tells this size")
        return isinstance(other, Symbol)

    def __bool__(self) -> bool:
        return self != 0

    def __add__(self, other: Dim) -> Any:
        return _as(_Size, super().__add__(other))

    def __mul__(self, other: Dim) -> Any:
        return _as(_Size, super().__mul__(other))

    __radd__, __rmul__ = __add__, __mul__


def _as(kind: type[Symbol], dim: Any) -> Any:
    return kind(dim.terms) if isinstance(dim, Symbol) else dim


def facts_of(
    operator: Operator, node: ir.Node, inputs: Sequence[Fact], shapes: "Shapes"
) -> list[Fact]:
    """Return the facts of a node's results.

    Raises:
        ModelError: The operator refuses the node.
    """
    given = [None if v is None else fact for v, fact in zip(node.inputs, inputs, strict=True)]
    if fault := operator.fault(given, node.attributes):
        raise ModelError(f"Node {node.name!r} is no valid {operator.name}: {fault}")
    if operator.infer is None:
        found = _of_body(operator, node, inputs, shapes)
    else:
        found = _of_infer(operator, node, given, shapes)
    if found and any(value.name for value in node.outputs[len(found) :]):
        raise ModelError(
            f"Node {node.name!r} is no valid {operator.name}: it has {len(node.outputs)} results, "
            f"and the operator gives {len(found)}."
        )
    return found


def body_types(
    function: onnx.FunctionProto, call: ir.Node, dtypes: Sequence[ir.DataType | None]
) -> list[ir.DataType | None]:
    """Return the types of a call's results as ONNX infers them, which raises if it does not fit."""
    make = onnx.helper.make_tensor_type_proto
    types = [make(dtype, None) if dtype else onnx.TypeProto() for dtype in dtypes]
    given = {a.name: a for a in function.attribute_proto}
    given |= {name: ir.serde.serialize_attribute(a) for name, a in call.attributes.items()}
    found = onnx.shape_inference.infer_function_output_types(function, types, [*given.values()])
    return [ir.DataType(type_.tensor_type.elem_type) or None for type_ in found]


def _of_body(
    operator: Operator, node: ir.Node, inputs: Sequence[Fact], shapes: "Shapes"
) -> list[Fact]:
    assert operator.function is not None
    named = {value.name: fact for value, fact in _through_body(operator, node, inputs, shapes)}
    found = [named.get(name, UNKNOWN) for name in operator.function.output]
    dtypes = [fact.dtype for fact in found]
    if not all(dtypes):  # as past an If
        with suppress(*INFERENCE_ERRORS):
            dtypes = body_types(operator.function, node, [fact.dtype for fact in inputs])
    # Without their content, or impure nodes would be folded.
    return [Fact(f.dtype or dtype, f.shape) for f, dtype in zip(found, dtypes, strict=True)]


def _of_infer(
    operator: Operator, node: ir.Node, given: Sequence[Fact | None], shapes: "Shapes"
) -> list[Fact]:
    if any(fact and fact.dtype is None for fact in given):
        return []
    wary = [
        f and f._replace(shape=f.shape and tuple(_as(_Size, d) for d in f.shape)) for f in given
    ]
    try:
        found = inferred(operator, wary, _attributes(node))
    except PluginError:
        raise
    except Exception as error:
        if all(fact is None or is_concrete(fact.shape) for fact in given):
            raise ModelError(
                f"Node {node.name!r} is no valid {operator.name}, whose `infer` says: "
                f"{type(error).__name__}: {error}"
            ) from error
        found = _without_sizes(operator, given, node)
    size = shapes.unknowns.size
    return [
        Fact(fact.dtype, fact.shape and tuple(size() if d is None else d for d in fact.shape))
        for fact in found
    ]


def results_for(operator: Operator, arrays: Sequence[Any], attributes: Any) -> list[Fact]:
    """Do as `facts_of`, for a node of these inputs and attributes."""
    from passmgr.ir.analysis.shapes import Shapes  # which imports this module

    values = [None if array is None else ir.Value() for array in arrays]
    node = ir.node(operator.op_type, values, attributes, domain=operator.domain, name="sample")
    inputs = [UNKNOWN if array is None else fact_of(array) for array in arrays]
    return facts_of(operator, node, inputs, Shapes(ir.Graph([], [], nodes=[])))


def fact_of(array: Any) -> Fact:
    """Describe an array as `infer` gets it."""
    content = array if array.size <= MAX_CONTENT else None
    return Fact(ir.DataType.from_numpy(array.dtype), array.shape, content)


def inferred(operator: Operator, inputs: Sequence[Fact | None], attributes: Any) -> list[Fact]:
    """Call `infer`, and check what it returns. A size that it does not know stays None."""
    assert operator.infer is not None
    said = operator.call(operator.infer, inputs, attributes)
    is_several = isinstance(said, list | tuple) and all(isinstance(item, tuple) for item in said)
    try:
        return [_fact(*item[:2]) for item in (said if is_several else [said])]
    except (AttributeError, TypeError, ValueError) as error:
        raise PluginError(
            f"The `infer` of {operator.name} returned {said!r}. Return an input, a pair of a "
            "type and a shape, or a list of those. A size that only a run tells is None."
        ) from error


def _fact(dtype: Any, shape: Any) -> Fact:
    if not isinstance(dtype, int | None):
        dtype = ir.DataType.from_numpy(np.dtype(dtype))
    return Fact(ir.DataType(dtype), None if shape is None else tuple(map(_dim, shape)))


def _dim(size: Any) -> Any:
    if size is None or isinstance(size, Symbol):
        return _as(Symbol, size)
    if size.__index__() < 0:
        raise ValueError(size)
    return size.__index__()


def _without_sizes(operator: Operator, given: Sequence[Fact | None], node: ir.Node) -> list[Fact]:
    """Find the types and ranks where `infer` cannot compute with an unknown size."""
    tried: list[list[Fact]] = []
    for size in (_ANY_SIZE, 1):  # a rank may depend on which sizes are 1
        with suppress(Exception):
            inputs = [fact and _sized(fact, size) for fact in given]
            tried.append(inferred(operator, inputs, _attributes(node)))
    is_ranked = all(fact is None or fact.shape is not None for fact in given)
    found = []
    for facts in zip(*tried, strict=False):
        rank, *others = {None if fact.shape is None else len(fact.shape) for fact in facts}
        blank: Any = (None,) * rank if is_ranked and rank is not None and not others else None
        found.append(Fact(facts[0].dtype, blank))
    return found


def _sized(fact: Fact, size: int = _ANY_SIZE) -> Fact:
    dims = (size,) * 2 if fact.shape is None else fact.shape
    return Fact(fact.dtype, tuple(d if isinstance(d, int) else size for d in dims), fact.array)


def _guessed(value: ir.Value) -> Fact:
    dims: Any = value.shape
    return _sized(Fact(value.dtype, dims))


def _attributes(node: ir.Node) -> dict[str, Any]:
    return {name: python_value(attribute) for name, attribute in node.attributes.items()}


def _through_body(
    operator: Operator, call: ir.Node, inputs: Sequence[Fact], shapes: "Shapes"
) -> Iterator[tuple[ir.Value, Fact]]:
    """Yield each value of a new copy of the operator's function, as the call runs it."""
    assert operator.function is not None
    function = ir.serde.deserialize_function(operator.function)
    versions = opsets(operator.function.opset_import)
    arguments = {name: a for name, a in function.attributes.items() if a.value is not None}
    arguments |= call.attributes
    facts: dict[ir.Value | None, Fact] = {
        formal: fact
        for formal, actual, fact in zip(function.inputs, call.inputs, inputs, strict=False)
        if actual is not None
    }
    for node in function:
        for position, value in enumerate(node.inputs):
            if value not in facts:
                node.replace_input_with(position, None)
        for name, attribute in list(node.attributes.items()):
            if attribute.is_ref():
                del node.attributes[name]
                if (given := arguments.get(attribute.ref_attr_name or "")) is not None:
                    node.attributes[name] = ir.Attr(name, given.type, given.value)
        node.version = versions.get(node.domain)
        if isinstance(operator, LocalFunction):
            node.meta[LOCAL] = operator.callees.get(node.op_identifier())
        operands = [facts.get(value, UNKNOWN) for value in node.inputs]
        found = [UNKNOWN] * len(node.outputs) if bodies(node) else shapes.infer(node, operands)
        facts.update(zip(node.outputs, found, strict=True))
    return ((value, fact) for value, fact in facts.items() if value is not None)


def flops_of(operator: Operator, node: ir.Node) -> tuple[float, bool] | None:
    """Estimate a node's arithmetic, and whether it multiplies matrices, if its operator tells."""
    from passmgr.ir.analysis.shapes import Shapes  # both import this module
    from passmgr.ir.analysis.work import work_of

    inputs = [_guessed(value) if value else None for value in node.inputs]
    if operator.flops is not None:
        try:
            return float(operator.call(operator.flops, inputs, _attributes(node))), False
        except PassmgrError:
            raise
        except Exception as error:
            if any(value and value.shape is None for value in node.inputs):
                return None
            cause = f"{type(error).__name__}: {error}"
            raise PluginError(f"The `flops` of {operator.name} failed: {cause}") from error
    if operator.function is None:
        return None
    shapes, nodes = Shapes(ir.Graph([], [], nodes=[])), {}
    for value, fact in _through_body(operator, node, [f or UNKNOWN for f in inputs], shapes):
        _describe(value, fact, {})
        nodes[value.producer()] = True
    works = [work_of(inner) for inner in nodes if inner is not None]
    return sum(work.flops for work in works), any(work.is_matrix for work in works)


def fill_types(model: ir.Model) -> list[ir.Value]:
    """Give types and shapes to what ONNX cannot type, past a custom operator, and return those.

    Raises:
        ModelError: A node does not fit its operator.
    """
    from passmgr.ir.analysis.shapes import Shapes

    shapes, filled, is_past = Shapes.of(model), [], False
    for node in all_nodes(model.graph):
        operator = operator_of(node)
        is_past |= operator is not None
        for value in results(node) if is_past else ():
            if not isinstance(value.type, ir.TensorType | None):
                continue
            dtype = shapes[value].dtype
            if operator and dtype and value.dtype and dtype != value.dtype:
                raise ModelError(
                    f"Node {node.name!r} gives {value.name!r} as {dtype}, by the declaration of "
                    f"{operator.name}, and the model says {value.dtype}. Mend one of them."
                )
            before = value.dtype, value.shape
            if not value.dtype or value.shape is None:
                _describe(value, shapes[value], shapes.input_names)
            if (value.dtype, value.shape) != before:
                filled.append(value)
    return filled


def _describe(value: ir.Value, fact: Fact, names: Any) -> None:
    if fact.dtype is not None:
        value.type = value.type if value.dtype else ir.TensorType(fact.dtype)
        if fact.shape is not None:
            value.shape = ir.Shape([d if isinstance(d, int) else names.get(d) for d in fact.shape])
