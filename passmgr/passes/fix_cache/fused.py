"""Writing out the operators that hide a cache or positions inside, by the legalizer's rules."""

from collections.abc import Sequence

import onnx_ir as ir

from passmgr.passes.fix_cache.roles import GROUP_QUERY, declare, declared_shapes, shapes_at
from passmgr.rules import ROUNDING, Rule
from passmgr.sdk.forms import Applier, Search, attention, installed_rules
from passmgr.sdk.graph import attribute, op_name
from passmgr.sdk.rewriting import Rewriter
from passmgr.sdk.running import Decoder
from passmgr.sdk.shapes import Shapes

_RULES = {op: rule for rule in attention.RULES for op in rule.ops} | {
    GROUP_QUERY: Rule("growing-cache", (GROUP_QUERY,), attention.with_growing_cache, ROUNDING)
}


def lower_fused(editor: Rewriter, decoder: Decoder) -> None:
    """Replace each fused attention and rotary embedding that a rule applies to."""
    model = editor.model
    if not (nodes := [node for node in model.graph if op_name(node) in _RULES]):
        return
    for node in nodes:  # a cache that keeps every row needs only the window's mask
        if attribute(node, "local_window_size", -1) > 0:
            node.attributes.pop("sliding_window_cache", None)
    search = Search(installed_rules(), model.opset_imports)
    applier = Applier(editor, _steady_shapes(model, decoder, nodes), editor.tensor)
    for node, goal in [(node, applier.goal(search, node)) for node in nodes]:
        if goal and (derivation := search.by_rule(goal, _RULES[op_name(node)])):
            applier.replace(node, derivation, search)
            editor.ctx.count("fused operators written out")
    editor.finish()


def _steady_shapes(model: ir.Model, decoder: Decoder, nodes: Sequence[ir.Node]) -> Shapes:
    """Return shapes in which the nodes' operands have each size that no length changes.

    Symbolic inference loses the count of heads where an export reshapes with -1.
    """
    operands = [value for node in nodes for value in node.inputs if value is not None]
    declared, samples = declared_shapes(model), []
    for past, tokens in ((0, 1), (3, 5)):
        declare(model, shapes_at(declared, decoder, past, tokens))
        known = Shapes.of(model)
        samples.append([known[value].shape for value in operands])
    declare(model, declared)
    known = Shapes.of(model)
    for value, first, second in zip(operands, *samples, strict=True):
        if first is not None and second is not None and len(first) == len(second):
            dims = zip(first, second, strict=True)
            steady = (
                a if isinstance(a, int) and a == b else known.unknowns.size() for a, b in dims
            )
            known.assume(value, known[value]._replace(shape=tuple(steady)))
    return known
