"""Which ONNX operators, types and opsets an Ascend SoC takes.

``operators.tsv`` has a row for each operator that ATC parses: its opsets, the types of its AI
Core kernel on each family of chips (``=`` for those of the 310P), and the types of its AI CPU
kernel. The opsets are from CANN's parser plugins, and the types from its 8.1.RC1 kernel tables or,
where those leave them open, from GE's definitions. `limits` has the rest of the table.
"""

import csv
import functools
from dataclasses import dataclass
from importlib import resources

import onnx_ir as ir

from passmgr import Refusal
from passmgr.engines.ascend import limits
from passmgr.sdk.evaluation import dtype_name
from passmgr.sdk.graph import op_name
from passmgr.sdk.opsets import Draft, Refused, adapt, is_redefined
from passmgr.sdk.settings import family
from passmgr.sdk.shapes import MAX_CONTENT, UNKNOWN, Fact, Unknowns

_T = ir.DataType
_INTEGERS = {
    f"{sign[0]}{bits}": ir.DataType[f"{sign.upper()}{bits}"]
    for sign in ("int", "uint")
    for bits in (8, 16, 32, 64)
}
_TYPES = {"bool": _T.BOOL, "f16": _T.FLOAT16, "bf16": _T.BFLOAT16, "f32": _T.FLOAT}
_TYPES |= {"f64": _T.DOUBLE, **_INTEGERS}
_GROUPS = {"none": (), "ints": tuple(_INTEGERS), "any": tuple(_TYPES)}

# The table's types are those of the operand that carries the data: by default, the first.
_DATA_INPUT = {"Where": 1, "OneHot": 2}
_DATA_IS_OUTPUT = {"ConstantOfShape"}


@dataclass(frozen=True)
class Operator:
    """One row of the table, for one chip family."""

    opsets: tuple[int, ...]
    core_types: frozenset[ir.DataType]
    ai_cpu_types: frozenset[ir.DataType]


@functools.cache
def _usual_types(column: str) -> frozenset[ir.DataType]:
    return frozenset(_TYPES.values()) - ({_T.BFLOAT16} if column != "910B" else set())


def operators(soc: str) -> dict[str, Operator]:
    """Return the operators that ATC parses, with their kernels on the SoC."""
    return _read_table(family(soc).operator_column)


@functools.cache
def _read_table(column: str) -> dict[str, Operator]:
    def types(cell: str) -> frozenset[ir.DataType]:
        names = (name for item in cell.split(",") for name in _GROUPS.get(item, [item]))
        return _usual_types(column).intersection(_TYPES[name] for name in names)

    def versions(cell: str) -> tuple[int, ...]:
        spans = [[int(end) for end in span.split("-")] for span in cell.split(",")]
        return tuple(version for span in spans for version in range(span[0], span[-1] + 1))

    text = resources.files(__package__).joinpath("operators.tsv").read_text("utf-8")
    return {
        row["op"]: Operator(
            versions(row["opsets"]),
            types(row[column].replace("=", row["310P"])),
            types(row["ai_cpu"]),
        )
        for row in csv.DictReader(text.splitlines(), delimiter="\t")
    }


def data_operand(node: ir.Node) -> ir.Value | None:
    """Return the value whose type picks the kernel."""
    if node.op_type in _DATA_IS_OUTPUT or not node.inputs:
        return node.outputs[0]
    return node.inputs[min(_DATA_INPUT.get(node.op_type, 0), len(node.inputs) - 1)]


def refusal(
    node: ir.Node, model: ir.Model, soc: str, lowered_to: ir.DataType | None = None
) -> str | None:
    """Return why the SoC does not take the node, or None if it does.

    Args:
        lowered_to: The type that ATC may compute the node in, if it is a float32 one.
    """
    row = None if node.domain else operators(soc).get(node.op_type)
    if row is None:
        return Refusal(f"{op_name(node)} is not among the operators of {soc}", "operator")
    if not row.core_types and not row.ai_cpu_types:
        return Refusal(f"{node.op_type} has no kernel on {soc}", "operator")
    usual = _usual_types(family(soc).operator_column)
    data = data_operand(node)
    for value in (*node.inputs, *node.outputs):
        if value is None or not value.name:
            continue
        if value.type is None:
            return Refusal(f"the type of an operand of {node.op_type} is unknown", "type")
        if not isinstance(value.type, ir.TensorType) and (
            "Sequence" not in node.op_type or not isinstance(value.type, ir.SequenceType)
        ):
            return Refusal(f"{node.op_type} takes only tensors on {soc}", "type")
        dtype = value.type.dtype or _T.UNDEFINED
        has_kernel = dtype in row.core_types or dtype in row.ai_cpu_types
        has_kernel |= dtype == _T.FLOAT and lowered_to in row.core_types
        if dtype not in usual or (value is data and not has_kernel):
            return Refusal(f"{node.op_type} does not take {dtype_name(dtype)} on {soc}", "type")
    opset = model.opset_imports.get("", 0)
    reason = None if opset in row.opsets else _conversion_refusal(node, opset, row.opsets)
    return Refusal(reason, "opset") if reason else limits.refusal(node, model)


def _conversion_refusal(node: ir.Node, opset: int, known: tuple[int, ...]) -> str | None:
    """Return why the node cannot be written in an opset that ATC parses."""
    target = max((version for version in known if version < opset), default=None)
    if target is None:
        return f"{node.op_type} needs opset {known[0]} or later, and the model has {opset}"
    if not is_redefined(node, opset, target):
        return None
    facts = {value: _declared(value) for value in (None, *node.inputs, *node.outputs)}
    try:
        adapt(Draft(node, facts), opset, target)
    except Refused as refused:
        return f"this {node.op_type} has no form in opset {target}: it {refused.why}"
    return None


def _declared(value: ir.Value | None) -> Fact:
    if value is None:
        return UNKNOWN
    unknowns, tensor = Unknowns(), value.const_value
    dims = (d if isinstance(d, int) else unknowns.size() for d in value.shape or ())
    content = tensor.numpy() if tensor is not None and tensor.size <= MAX_CONTENT else None
    return Fact(value.dtype, None if value.shape is None else tuple(dims), content)
