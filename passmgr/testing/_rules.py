"""Checking that a rule's form computes what the node does."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.errors import PassmgrError
from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.analysis.shapes import Shapes
from passmgr.ir.editing import Editor
from passmgr.ir.reference.difference import mismatch
from passmgr.ir.reference.ort_support import Kernels, widen
from passmgr.ir.reference.strict import Feeds
from passmgr.ir.refusal import Refusal
from passmgr.ir.structure import constant, op_name
from passmgr.ir.writing import to_proto
from passmgr.rules.applying import Applier
from passmgr.rules.goals import Goal, side_by_side
from passmgr.rules.rule import Exactness, Rule, installed_rules
from passmgr.rules.search import Search
from passmgr.testing._samples import CheckFailed, Sample, Source, as_text, expected_runs
from passmgr.testing._worker import reference_runs

_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-6}
"""What rounding may cost, by the bytes of a float, as a share of 1 plus the result's size."""


def check_rule(rule: Rule, model: Sample | Source) -> bool:
    """Apply a rule to each node that it fits, and compare the outputs as closely as it promises.

    Inputs outside the range that the rule states are left out. Returns whether any were compared.

    Raises:
        CheckFailed: The form does not run, or gives other results.
    """
    sample = model if isinstance(model, Sample) else Sample(model)
    rewritten = ir.from_proto(onnx.shape_inference.infer_shapes(sample.model))
    used = _apply(rule, rewritten)
    runs = (
        [run for run in expected_runs(sample) if _is_within(sample, run[0], used)] if used else []
    )
    widen(Kernels(rewritten).need_widening())  # as the cpu engine would, for int16 or bfloat16
    result = to_proto(rewritten)
    for feeds, expected in runs:
        try:
            fault = _fault(reference_runs(result, [feeds], made_up=False)[0][1], expected, used)
        except PassmgrError as error:
            fault = f"the form does not run: {error}"
        if fault:
            shown = f"Before:\n{as_text(sample.model)}\n\nAfter:\n{as_text(result)}"
            raise CheckFailed(f"With the rule {rule.name!r}, {fault}\n\n{shown}\n\nInputs: {feeds}")
    return bool(runs)


def _apply(rule: Rule, model: ir.Model) -> list[Exactness]:
    """Rewrite the model, and return the exactness of each rule that had a part in that."""

    def judge(goals: Sequence[Goal]) -> list[Refusal | None]:
        probe = side_by_side(goals, model.opset_imports)
        reasons = map(Kernels(probe).refusal, probe.graph)
        return [Refusal(reason) if reason else None for reason in reasons]

    editor, search = Editor(model), Search(installed_rules(), model.opset_imports, judge)
    applier = Applier(editor, Shapes.of(model), lambda value: constant(value, model))
    nodes = [node for node in model.graph if {"*", op_name(node)} & {*rule.ops}]
    used = []
    for node, goal in [(node, applier.goal(search, node)) for node in nodes]:
        if derivation := goal and search.by_rule(goal, rule):
            applier.replace(node, derivation, search)
            used += [each.exactness for each in derivation.rules]
    editor.finish()
    return used


def _is_within(sample: Sample, feeds: Feeds, used: Sequence[Exactness]) -> bool:
    arrays = [*feeds.values(), *map(onnx.numpy_helper.to_array, sample.model.graph.initializer)]
    floats = [array.astype(float) for array in arrays if array.dtype.kind == "f"]
    spans = [exactness.within for exactness in used if exactness.within]
    return all(((low <= x) & (x <= high)).all() for low, high in spans for x in floats)


def _fault(actual: Feeds, expected: Feeds, used: Sequence[Exactness]) -> str:
    if not any(exactness.rounds for exactness in used):
        return mismatch(actual, expected, 0)
    snapped = {name: _snapped(actual[name], want) for name, want in expected.items()}
    return mismatch(snapped, expected, 0)


def _snapped(got: Array, want: Array) -> Array:
    """Return `got`, with the expected value wherever it differs from that only by rounding."""
    if (got.shape, got.dtype, "f") != (want.shape, want.dtype, want.dtype.kind):
        return got
    tolerance = _TOLERANCES[want.itemsize]
    with np.errstate(all="ignore"):
        return np.where(np.isclose(got, want, tolerance, tolerance), want, got)
