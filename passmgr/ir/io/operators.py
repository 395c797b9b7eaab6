"""Checking each node against the definition of its operator."""

import functools

import onnx

from passmgr._core import OnnxFile
from passmgr.errors import ModelError, listing, suggest
from passmgr.ir import control
from passmgr.ir.protos import plain_domain, schema_of

_STANDARD_DOMAINS = ("", "ai.onnx.ml")


def check_operators(file: OnnxFile, versions: dict[str, int]) -> None:
    """Refuse unknown standard operators, and nodes with the wrong inputs or attributes."""
    newest = onnx.defs.onnx_opset_version()
    if not 1 <= versions.get("", 1) <= newest:
        raise ModelError(
            f"it uses opset {versions['']}, and the installed onnx package knows 1 to {newest}. "
            "Upgrade onnx, or export the model with one of those."
        )
    # Nodes of one form are right or wrong together, so one of each is enough.
    problems = []
    for node, names, count in file.forms():
        if fault := _fault(onnx.NodeProto.FromString(node), versions):
            rest = f" and {count - len(names):,} more" * (count > len(names))
            problems.append(f"{'nodes' if count > 1 else 'node'} {listing(names)}{rest}: {fault}")
    if problems:
        more = [f"and {len(problems) - 50:,} more"] if len(problems) > 50 else []
        raise ModelError("\n  ".join([*problems[:50], *more]))


def _fault(node: onnx.NodeProto, versions: dict[str, int]) -> str | None:
    domain = plain_domain(node.domain)
    if domain not in versions:
        return (
            f"the model imports no opset for the domain {domain or 'ai.onnx'!r} of "
            f"{node.op_type}. Add it to opset_import."
        )
    names = [attribute.name for attribute in node.attribute]
    if len(set(names)) < len(names):
        return f"{node.op_type} is given an attribute twice. Remove one."
    if any(attribute.ref_attr_name for attribute in node.attribute):
        return "an attribute refers to a function's, outside any function. Give it a value."
    if (domain, node.op_type) == (control.DOMAIN, control.AFTER):
        return control.fault(node, versions[domain])
    if domain not in _STANDARD_DOMAINS:
        return None
    definition = schema_of(domain, node.op_type, versions[domain])
    if definition is None or definition.deprecated:
        if versions[domain] >= _runtime_extensions().get((domain, node.op_type), 2**63):
            return None
        if definition is not None:
            return f"{node.op_type} was withdrawn at opset {definition.since_version}. Replace it."
        known = {s.name for s in onnx.defs.get_all_schemas() if s.domain == domain}
        if node.op_type in known:
            return (
                f"{node.op_type} does not exist yet at the model's opset {versions[domain]}. "
                "Export the model with a newer one."
            )
        return (
            f"{node.op_type!r} is no ONNX operator.{suggest(node.op_type, known)} "
            "A custom operator needs a domain of its own."
        )
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = versions
    try:
        onnx.checker.check_node(_without_content(node), context)
    except onnx.checker.ValidationError as error:
        return f"this is no valid {node.op_type}: {str(error).splitlines()[0].rstrip('.')}."
    if node.op_type == "Constant" and len(names) != 1:
        return "a Constant needs exactly one value attribute."
    return None


def _without_content(node: onnx.NodeProto) -> onnx.NodeProto:
    """Copy the node with stand-ins for its bodies and tensors, which are checked elsewhere."""
    copy = onnx.NodeProto(
        op_type=node.op_type, domain=plain_domain(node.domain), input=node.input, output=node.output
    )
    for attribute in node.attribute:
        if attribute.type == attribute.GRAPH:
            copy.attribute.add(name=attribute.name, type=attribute.type).g.name = "body"
        elif attribute.type == attribute.TENSOR:
            empty = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=[0])
            copy.attribute.add(name=attribute.name, type=attribute.type, t=empty)
        else:
            copy.attribute.append(attribute)
    return copy


@functools.cache
def _runtime_extensions() -> dict[tuple[str, str], int]:
    """Return the operators that ONNX Runtime adds to the standard domains, with their opset."""
    from passmgr.ir import ort  # slow to import, and most models never need it

    found: dict[tuple[str, str], int] = {}
    for known in ort.operator_schemas():
        standard = schema_of(known.domain, known.name, known.since_version)
        if known.domain in _STANDARD_DOMAINS and standard is None and not known.deprecated:
            key = (known.domain, known.name)
            found[key] = min(known.since_version, found.get(key, known.since_version))
    return found
