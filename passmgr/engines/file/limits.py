"""What an engine file can demand of a node, and whether a node meets it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import onnx_ir as ir
import pydantic
from pydantic import BeforeValidator, NonNegativeInt

from passmgr import Refusal
from passmgr.errors import suggest
from passmgr.ir import keys
from passmgr.sdk.evaluation import dtype_name
from passmgr.sdk.graph import constant, is_static, schema_of

_DTYPES = {
    **{dtype.name.lower(): dtype for dtype in ir.DataType if dtype},
    **{dtype.short_name(): dtype for dtype in ir.DataType if dtype},
    **{dtype_name(dtype): dtype for dtype in ir.DataType if dtype},
    "fp16": ir.DataType.FLOAT16,
    "half": ir.DataType.FLOAT16,
    "fp32": ir.DataType.FLOAT,
    "fp64": ir.DataType.DOUBLE,
}


SubEngine = Annotated[
    str,
    pydantic.StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=200),
]


def as_list(value: Any) -> Any:
    """Return one item, or items joined by commas, as a list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _usual_name(name: Any) -> Any:
    dtype = _DTYPES.get(str(name).strip().lower())
    return dtype_name(dtype) if dtype else name


Precision = Annotated[Literal["float16", "bfloat16", "float32"], BeforeValidator(_usual_name)]


def _dtype(name: Any) -> ir.DataType:
    key = str(name).strip().lower()
    if key not in _DTYPES:
        hint = suggest(key, _DTYPES) or " Use numpy's names, such as float32."
        raise ValueError(f"{name!r} is no type.{hint}")
    return _DTYPES[key]


def plain_key(key: str) -> str:
    """Spell a key as its field is named."""
    return re.sub(r"[- ]", "_", key.strip().lower())


class Table(pydantic.BaseModel):
    """A table of a file that people type: keys in any case, with hyphens or underscores."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        plain: dict[str, Any] = {}
        problems = []
        for key, value in table.items():
            name = plain_key(key)
            if name not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                hint = suggest(name, cls.model_fields) or f" The keys here are {known}."
                problems.append(f"unknown key {key!r}.{hint}")
            elif name in plain:
                problems.append(f"the key {name!r} is given twice. Remove one.")
            elif isinstance(value, bool) and "bool" not in str(cls.model_fields[name].annotation):
                problems.append(f"{key!r} cannot be {str(value).lower()}.")
            plain[name] = value
        if problems:
            raise ValueError(" ".join(problems))
        return plain


class Bounds(Table):
    """A range for an attribute, or for each of its items."""

    min: float | None = None
    max: float | None = None

    @pydantic.model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is over max. Swap them.")
        return self


def _allowed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return Bounds.model_validate(value)
    return value if isinstance(value, list) else [value]


class Limits(Table):
    """Limits on a node. Those that are left out do not apply."""

    dtypes: (
        Annotated[list[Annotated[ir.DataType, BeforeValidator(_dtype)]], BeforeValidator(as_list)]
        | None
    ) = None
    ranks: Annotated[list[NonNegativeInt], BeforeValidator(as_list)] | None = None
    static_shapes: bool | None = None
    min_opset: NonNegativeInt | None = None
    max_opset: NonNegativeInt | None = None


class OperatorLimits(Limits):
    """Limits on the nodes of one operator. Each replaces the engine's own of the same name."""

    sub_engine: SubEngine | None = None
    constant_inputs: Annotated[list[NonNegativeInt], BeforeValidator(as_list)] = []
    attributes: dict[str, Annotated[Any, BeforeValidator(_allowed)]] = {}

    def refusal(self, node: ir.Node, model: ir.Model) -> Refusal | None:
        """Return the first limit that the node breaks, or None."""
        op, opset = node.op_type, model.opset_imports.get(node.domain, 0)
        if not node.domain:
            if opset < (self.min_opset or 0):
                reason = f"{op} needs opset {self.min_opset} or later, and the model has {opset}"
                return Refusal(reason, "opset")
            definition = schema_of("", op, opset) if self.max_opset is not None else None
            if definition and definition.since_version > (self.max_opset or 0):
                since = definition.since_version
                reason = f"this {op} is of opset {since}, and the newest taken is {self.max_opset}"
                return Refusal(reason, "opset")
        if self.dtypes is not None or self.ranks is not None or self.static_shapes:
            for value in (*node.inputs, *node.outputs):
                if value and value.name and (fault := self._value_fault(value, node, model)):
                    return fault.within(f"{op} ")
        for position in self.constant_inputs:
            value = node.inputs[position] if position < len(node.inputs) else None
            if value is not None and constant(value, model) is None:
                return Refusal(f"{op} needs a constant as input {position}", "attribute")
        for name, allowed in self.attributes.items():
            given = _attribute(node, name, opset)
            if given is not None and not _is_allowed(given, allowed):
                return Refusal(f"{op} does not take {name} = {given!r}", "attribute")
        return None

    def _value_fault(self, value: ir.Value, node: ir.Node, model: ir.Model) -> Refusal | None:
        if self.dtypes is not None:
            if not isinstance(type_ := value.type, ir.TensorType):
                return Refusal("has an operand that is not known to be a tensor", "type")
            if (dtype := type_.dtype) not in self.dtypes:
                may_index = dtype == ir.DataType.INT64 and _is_parameter(value, node, model)
                if not may_index or value is node.inputs[0]:
                    return Refusal(f"does not take {dtype_name(dtype)}", "type")
        rank = None if (shape := value.shape) is None else len(shape)
        if not (self.ranks is None or rank in self.ranks or _is_parameter(value, node, model)):
            if rank is None:
                return Refusal("has an operand of unknown rank", "rank")
            return Refusal(f"does not take rank {rank}", "rank")
        if self.static_shapes and (not is_static(value) or keys.FORCE_UNKNOWN_SHAPE.get(node)):
            return Refusal("needs static shapes", "shape")
        return None


def _is_parameter(value: ir.Value, node: ir.Node, model: ir.Model) -> bool:
    """Constant shapes, axes and scalars are parameters, which no device limits like data."""
    fixed = constant(value, model) if value in node.inputs else None
    return fixed is not None and len(fixed.shape) <= 1


def _attribute(node: ir.Node, name: str, opset: int) -> Any:
    """Return the attribute, or its default where the operator states one."""
    attribute = node.attributes.get(name)
    if attribute is None:
        definition = schema_of(node.domain, node.op_type, opset)
        declared = definition.attributes.get(name) if definition else None
        if declared is None or not declared.default_value.name:
            return None
        attribute = ir.serde.deserialize_attribute(declared.default_value)
    return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value


def _is_allowed(given: Any, allowed: Bounds | list[Any]) -> bool:
    def stored(number: Any) -> Any:  # ONNX keeps floats in 32 bits
        return float(np.float32(number)) if isinstance(number, float) else number

    items = given if isinstance(given, list) else [given]
    if isinstance(allowed, Bounds):
        low = -np.inf if allowed.min is None else stored(allowed.min)
        high = np.inf if allowed.max is None else stored(allowed.max)
        return all(isinstance(item, int | float) and low <= item <= high for item in items)
    options = [stored(option) for option in allowed]
    return given in options or all(item in options for item in items)
