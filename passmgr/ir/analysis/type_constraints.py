"""Element types that follow from ONNX Runtime's definitions of operators, without a session."""

import functools
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from passmgr.ir import ort
from passmgr.ir.protos import opsets, plain_domain, schema_of

_TENSORS = {f"tensor({dtype.name.lower()})": int(dtype) for dtype in ir.DataType if dtype}


class _Formals(NamedTuple):
    """The type variable of each input and output, and the variables that allow one type only."""

    inputs: list[str | None]
    outputs: list[str | None]
    fixed: Mapping[str | None, int]
    is_standard: bool


def constrained_types(model: onnx.ModelProto, untyped: Container[str]) -> dict[str, int]:
    """Return types for untyped results, in the main graph, of operators that ONNX does not define.

    A result gets the type of an input that shares its type variable, or the only one allowed.
    """
    graph, versions = model.graph, opsets(model.opset_import)
    infos = (*graph.input, *graph.value_info[:], *graph.output)
    known = {info.name: info.type.tensor_type.elem_type for info in infos}
    known.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    found = {}
    for node in graph.node[:]:
        results = node.output[:]
        if all(map(known.get, results)):
            continue
        domain = plain_domain(node.domain)
        if (formals := _formals(domain, node.op_type, versions.get(domain, 0))) is None:
            continue
        given = zip(formals.inputs, map(known.get, node.input[:]), strict=False)
        bound = {**formals.fixed, **{variable: dtype for variable, dtype in given if dtype}}
        for name, variable in zip(results, formals.outputs, strict=False):
            if name in untyped and variable and variable in bound:
                known[name] = bound[variable]
                if not formals.is_standard:
                    found[name] = bound[variable]
    return found


@functools.cache
def _formals(domain: str, op_type: str, opset: int) -> _Formals | None:
    schemas = [s for s in _schemas().get((domain, op_type), ()) if s.since_version <= opset]
    if not schemas:
        return None
    schema = max(schemas, key=lambda each: each.since_version)
    inputs, outputs = (
        [formal.typeStr if formal.isHomogeneous else None for formal in side]
        for side in (schema.inputs, schema.outputs)
    )
    only = ((formal.typeStr, *formal.types) for formal in schema.outputs if len(formal.types) == 1)
    fixed = {variable: _TENSORS[name] for variable, name in only if name in _TENSORS}
    return _Formals(inputs, outputs, fixed, schema_of(domain, op_type, opset) is not None)


@functools.cache
def _schemas() -> dict[tuple[str, str], list[Any]]:
    found: dict[tuple[str, str], list[Any]] = {}
    for schema in ort.operator_schemas():
        found.setdefault((schema.domain, schema.name), []).append(schema)
    return found
