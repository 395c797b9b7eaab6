"""A custom operator's ONNX function, as the rule that gives other engines its body."""

import functools

import onnx_ir as ir

from passmgr.ir.custom.operator import Operator, operator_of, operators_in
from passmgr.ir.structure import all_nodes
from passmgr.rules.builder import Builder, Term
from passmgr.rules.rule import EXACT, Rule


def reference_rules(model: ir.Model) -> list[Rule]:
    """Return a rule for each pure operator with a function that the model has, or may come to."""
    found = [o for domain in model.opset_imports for o in operators_in(domain).values()]
    # The search cannot tell two overloads apart.
    calls = (n for n in all_nodes(model.graph) if not n.overload) if model.functions else ()
    by_name = {o.name: o for o in (*found, *map(operator_of, calls)) if o and o.function}
    overloaded = {f"{domain}::{name}" for domain, name, overload in model.functions if overload}
    return [
        Rule(f"body-of-{operator.op_type}", (name,), functools.partial(_body, operator), EXACT)
        for name, operator in by_name.items()
        if operator.pure and name not in overloaded
    ]


def _body(operator: Operator, op: Builder, *inputs: Term | None) -> list[Term | None]:
    assert operator.function is not None
    op.attributes = {**operator.attributes, **op.attributes}
    return op.inline(operator.function, *inputs)
