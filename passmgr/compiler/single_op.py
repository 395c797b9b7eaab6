"""Running one operator, compiled once for each signature."""

import functools
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.compiler.api import compile
from passmgr.engines.registry import EngineSource
from passmgr.errors import InputError, ModelError, suggest
from passmgr.ir.custom.operator import declared
from passmgr.ir.protos import schema_of
from passmgr.options import Options, load_options
from passmgr.protocols.engines import Engine
from passmgr.runtime.compiled import CompiledModel
from passmgr.runtime.lru import LeasingCache

CACHE_SIZE = 256
_MOST_OUTPUTS = 65_536
_USUAL_OPSET = 18  # the newest that Ascend's compiler reads

_cache: LeasingCache[Hashable, CompiledModel] = LeasingCache(CACHE_SIZE)
_Array = np.ndarray[Any, Any]


def run_op(
    op_type: str,
    /,
    *inputs: Any,
    engines: Iterable[EngineSource] | EngineSource | None = None,
    options: Options | Mapping[str, Any] | None = None,
    opset: int | None = None,
    outputs: int | None = None,
    **attributes: Any,
) -> Any:
    """Run one ONNX operator, and return its result, or a tuple if it has several.

    The last `CACHE_SIZE` signatures stay compiled. Safe to call from several threads.

    Args:
        op_type: Such as ``Add`` or ``com.microsoft::Gelu``.
        inputs: Arrays, Python numbers or lists of them, or None for one that is omitted.
        engines: As for `passmgr.compile`, and so are `options`.
        opset: By default, the one nearest to 18 that has these inputs and attributes.
        outputs: How many results to compute. By default, those that are not optional.

    Raises:
        PassmgrError: The operator does not take these inputs or attributes, or no engine takes it.
    """
    domain, _, name = str(op_type).rpartition("::")
    domain = "" if domain == "ai.onnx" else domain
    arrays = _arrays(inputs, _definitions(domain, name))
    node = _node(domain, name, arrays, attributes)
    count = _output_count(node, arrays) if outputs is None else outputs
    for keyword, number in (("outputs", count), ("opset", 1 if opset is None else opset)):
        if type(number) is not int or not 1 <= number <= _MOST_OUTPUTS:
            raise InputError(
                f"run_op: {keyword} must be a whole number from 1 to {_MOST_OUTPUTS:,}, "
                f"not {number!r}."
            )
    node.output.extend(f"output{position}" for position in range(count))
    if isinstance(engines, str | os.PathLike | Engine):
        engines = [engines]
    chosen = None if engines is None else list(engines)
    settings = options if isinstance(options, Options) else load_options(arguments=options)
    key = (
        node.SerializeToString(),
        tuple(None if array is None else (array.dtype, array.shape) for array in arrays),
        opset,
        declared(node),
        settings,
        tuple(map(_engine_key, settings.engines if chosen is None else chosen)),
    )

    def build() -> CompiledModel:
        # One node leaves nothing to optimise, and the passes take its operands to be valid.
        plain = settings.replace(opt_level=0)
        try:
            return compile(_model(node, arrays, opset), chosen, options=plain)
        except ModelError as error:
            cause = str(error).removeprefix("The model is not valid: ")
            raise InputError(f"run_op: {cause.removesuffix(' Export it again.')}") from None

    with _cache.lease(key, build) as compiled:
        results = compiled.run({n: a for n, a in zip(node.input, arrays, strict=True) if n})
    return results["output0"] if count == 1 else tuple(results[name] for name in node.output)


@functools.lru_cache(maxsize=1024)
def _definitions(domain: str, name: str) -> list[tuple[int, onnx.defs.OpSchema]]:
    """Return the operator's definition in each opset, the preferred first."""
    if domain:
        return []
    versions = [*range(_USUAL_OPSET, onnx.defs.onnx_opset_version() + 1)]
    versions += range(_USUAL_OPSET - 1, 6, -1)
    found = [(v, s) for v in versions if (s := schema_of("", name, v)) and not s.deprecated]
    if not found:
        hint = suggest(name, {s.name for s in onnx.defs.get_all_schemas() if not s.domain})
        raise InputError(f"run_op: {name!r} is no ONNX operator.{hint}")
    return found


def _parameter(definition: onnx.defs.OpSchema, position: int) -> str:
    formals = definition.inputs
    return str(formals[min(position, len(formals) - 1)].type_str) if formals else ""


def _arrays(
    inputs: Sequence[Any], definitions: Sequence[tuple[int, onnx.defs.OpSchema]]
) -> list[_Array | None]:
    """Python's numbers take the type of the array that they must match, or else ONNX's usual."""
    parameters = [
        _parameter(definitions[0][1], i) if definitions else "" for i in range(len(inputs))
    ]
    arrays: list[_Array | None] = []
    for position, given in enumerate(inputs):
        try:
            array = None if given is None else np.asarray(given)
            if array is not None and array.dtype.kind in "SU":
                array = array.astype(str).astype(object)
            if array is not None and array.dtype == object:
                if not all(isinstance(item, str | bytes) for item in array.flat):
                    raise ValueError("it holds objects that are no text")
            elif array is not None:
                ir.DataType.from_numpy(array.dtype)
        except (ValueError, TypeError) as error:
            raise InputError(f"run_op: input {position} is no ONNX tensor: {error}") from None
        arrays.append(array)
    typed = {
        parameter: array.dtype
        for parameter, given, array in zip(parameters, inputs, arrays, strict=True)
        if array is not None and hasattr(given, "dtype")
    }
    for position, array in enumerate(arrays):
        if (
            array is not None
            and array.dtype.kind in "if"
            and not hasattr(inputs[position], "dtype")
        ):
            usual = np.dtype(np.float32) if array.dtype.kind == "f" else array.dtype
            converted = array.astype(typed.get(parameters[position], usual))
            if converted.dtype.kind in "biu" and not np.array_equal(converted, array):
                raise InputError(f"run_op: input {position} does not fit {converted.dtype}.")
            arrays[position] = converted
    return arrays


def _node(
    domain: str, name: str, arrays: Sequence[_Array | None], attributes: Mapping[str, Any]
) -> onnx.NodeProto:
    names = ["" if array is None else f"input{i}" for i, array in enumerate(arrays)]
    node = onnx.helper.make_node(name, names, [], name, domain=domain or None)
    declared = {
        key: attribute.type
        for _, definition in reversed(_definitions(domain, name) if attributes else ())
        for key, attribute in definition.attributes.items()
    }
    for key, value in sorted(attributes.items()):
        try:
            if value is not None:
                node.attribute.append(_attribute(key, value, declared.get(key)))
        except (ValueError, TypeError) as error:
            raise InputError(f"run_op: the attribute {key!r} of {name} is wrong: {error}") from None
    return node


def _attribute(name: str, value: Any, declared: Any) -> onnx.AttributeProto:
    kind = getattr(declared, "name", "")
    if kind == "TENSOR" and not isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.from_array(np.asarray(value))
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, np.dtype | type):
        value = int(ir.DataType.from_numpy(np.dtype(value)))
    if kind == "FLOAT":
        value = float(value)
    elif kind == "FLOATS":
        value = [float(item) for item in value]
    wanted = getattr(onnx.AttributeProto, kind) if kind else None
    return onnx.helper.make_attribute(name, value, attr_type=wanted)


def _output_count(node: onnx.NodeProto, arrays: Sequence[_Array | None]) -> int:
    if node.op_type == "Split" and not node.domain:
        given = {attribute.name: attribute.i or len(attribute.ints) for attribute in node.attribute}
        sizes = arrays[1].size if len(arrays) > 1 and arrays[1] is not None else 0
        return given.get("num_outputs") or given.get("split") or sizes or 1
    definitions = _definitions(node.domain, node.op_type)
    return max(1, definitions[0][1].min_output) if definitions else 1


def _model(
    node: onnx.NodeProto, arrays: Sequence[_Array | None], opset: int | None
) -> onnx.ModelProto:
    types = {i: ir.DataType.from_numpy(a.dtype) for i, a in enumerate(arrays) if a is not None}

    def fits(definition: onnx.defs.OpSchema) -> bool:
        allowed = {c.type_param_str: c.allowed_type_strs for c in definition.type_constraints}
        return (
            all(attribute.name in definition.attributes for attribute in node.attribute)
            and definition.min_input <= len(arrays) <= definition.max_input
            and all(
                f"tensor({dtype.name.lower()})" in allowed.get(parameter, [parameter])
                for position, dtype in types.items()
                for parameter in [_parameter(definition, position)]
            )
        )

    definitions = _definitions(node.domain, node.op_type)
    versions = [v for v, definition in definitions if fits(definition)]
    versions += [v for v, _ in definitions] or [1]
    imports = {"": _USUAL_OPSET, node.domain: versions[0] if opset is None else opset}
    graph = onnx.helper.make_graph(
        [node],
        node.op_type,
        [
            onnx.helper.make_tensor_value_info(node.input[i], types[i], array.shape)
            for i, array in enumerate(arrays)
            if array is not None
        ],
        [onnx.ValueInfoProto(name=name) for name in node.output],
    )
    opsets = [onnx.helper.make_opsetid(*entry) for entry in imports.items()]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


class _Identity:
    """Equal only for the same object, which it keeps alive so that its `id` is not reused."""

    def __init__(self, item: object) -> None:
        self._item = item

    def __hash__(self) -> int:
        return id(self._item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._item is self._item


def _engine_key(source: EngineSource) -> Hashable:
    if isinstance(source, str | os.PathLike):
        try:
            status = Path(source).stat()
        except (OSError, ValueError):
            return os.fspath(source)
        return os.path.realpath(source), status.st_mtime_ns, status.st_size
    try:
        hash(source)
    except TypeError:
        return _Identity(source)
    return cast("Hashable", source)
