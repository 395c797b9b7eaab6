"""Moving a model to another version of the default domain."""

import functools
from collections.abc import Hashable, Set
from dataclasses import dataclass
from itertools import filterfalse

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.errors import PipelineError
from passmgr.rules import ROUNDING
from passmgr.sdk.forms import Applier, Derivation, Goal, Search, installed_rules
from passmgr.sdk.graph import (
    all_nodes,
    attributes_key,
    constant_of,
    is_constant_node,
    opset_of,
    schema_of,
)
from passmgr.sdk.opsets import NEWEST, OLDEST, OLDEST_SOURCE, Draft, Refused, adapt, is_redefined
from passmgr.sdk.rewriting import RewritePass, Rewriter, as_attributes, inlined, is_op
from passmgr.sdk.shapes import Shapes

_NEVER_APPROXIMATED = "Erf"
"""No older operators define it, and a converted model is to be the same function."""


@dataclass(frozen=True)
class ConvertOpset(RewritePass):
    """Convert every node to another opset, or fail and change nothing.

    Args:
        version: The opset to reach, higher or lower.
    """

    name = "convert-opset"
    phase = "canonicalize"
    level = 1

    version: int = 17

    def __post_init__(self) -> None:
        if not OLDEST <= self.version <= NEWEST:
            raise PipelineError(
                f"convert-opset cannot reach opset {self.version}. "
                f"Give a version from {OLDEST} to {NEWEST}."
            )

    def rewrite(self, editor: Rewriter) -> None:
        if editor.opset in (0, self.version):
            return
        level = editor.ctx.options.optimisation_level
        conversion = Conversion(editor, self.version, level)
        if conversion.obstacle:
            way_out = "Choose another version, or export the model at that opset."
            if (
                level < ROUNDING.level
                and not Conversion(editor, self.version, ROUNDING.level).obstacle
            ):
                way_out = f"Optimisation level {ROUNDING.level} converts it, up to rounding."
            raise PipelineError(
                f"The model cannot go from opset {editor.opset} to {self.version}: "
                f"{conversion.obstacle}. {way_out}"
            )
        if editor.ctx.step(f"opset {editor.opset} to {self.version}"):
            conversion.apply()


class Conversion:
    """How each node of a model goes to another opset. Nothing touches the model until `apply`.

    A node that no one node there equals is rewritten by the rules of an optimisation level. Those
    that are exact serve at any level.

    Args:
        settled: Nodes that are known to mean the same in that opset.

    Attributes:
        obstacle: Why the model cannot be converted, or None if it can.
    """

    def __init__(
        self, editor: Rewriter, version: int, level: int = 1, settled: Set[ir.Node] = frozenset()
    ) -> None:
        self._editor, self._version, self._level = editor, version, max(level, 1)
        self._ways: dict[ir.Node, Draft | Derivation | ir.TensorProtocol] = {}
        self._in_functions: list[Draft] = []
        self._unchanged: set[Hashable] = set()
        self._settled = set(settled)
        self.obstacle: str | None = None
        source = editor.opset
        try:
            if source < OLDEST_SOURCE:
                raise Refused(f"opsets before {OLDEST_SOURCE}", "are not converted")
            for node in filterfalse(settled.__contains__, editor.walk()):
                if node.version != version and is_redefined(node, source, version):
                    self._plan(node, source)
                if node not in self._ways:
                    self._settled.add(node)
            for function in editor.model.functions.values():
                for node in function.all_nodes():
                    self._plan_in_function(node, opset_of(function.graph))
        except Refused as refusal:
            self.obstacle = str(refusal)

    def apply(self) -> None:
        """Convert a model that has no obstacle."""
        editor, version, model = self._editor, self._version, self._editor.model
        assert self.obstacle is None
        for graph in (model.graph, *(function.graph for function in model.functions.values())):
            for domain in graph.opset_imports.keys() & {"", "ai.onnx"}:
                graph.opset_imports[domain] = version
        for node, way in self._ways.items():
            if isinstance(way, Draft):
                way.apply(editor)
            elif isinstance(way, Derivation):
                if how := ", ".join(f"{rule.name} ({rule.exactness})" for rule in way.rules):
                    editor.ctx.remark(node, f"rewritten for opset {version} by {how}")
                self._applier.replace(node, way, self._search)
            else:
                editor.replace_by_constant(node.outputs[0], way)
                editor.drop(node)
        for draft in self._in_functions:
            _apply_in_function(draft)
        for node in editor.walk():
            if node.version is not None and not node.domain:
                node.version = version
        editor.ctx.count("nodes adapted to the opset", len(self._ways))
        editor.changed = True
        if model.ir_version >= 4:  # IR 3 stays, for from IR 4 its weights could be overridden
            needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)])
            model.ir_version = max(model.ir_version, needed)

    def plan_again(self) -> "Conversion":
        """Plan for the model as it is now, after rewrites that kept what each value computes."""
        return Conversion(self._editor, self._version, self._level, self._settled)

    def _plan(self, node: ir.Node, source: int) -> None:
        editor, signature = self._editor, self._signature(node)
        if signature in self._unchanged:
            return
        draft = Draft(node, editor.shapes)
        try:
            adapt(draft, source, self._version)
        except Refused:
            if (way := self._other_way(node)) is None:
                raise
            self._ways[node] = way
        else:
            if draft.differs:
                self._ways[node] = draft
            elif signature is not None:
                self._unchanged.add(signature)
            if draft.op_type == node.op_type:
                return
        if not editor.may_rewrite(node):
            raise draft.refuse("would become other operators, and is pinned or a host operator")

    def _plan_in_function(self, node: ir.Node, source: int) -> None:
        if not is_redefined(node, source, self._version):
            return
        try:
            adapt(draft := Draft(node, None), source, self._version)
        except Refused:
            # It may yet be right as it stands, for the shapes and attributes of every call.
            nodes, shapes = self._as_called
            drafts = [Draft(each, shapes) for each in nodes if is_op(each, node.op_type)]
            for draft in drafts:
                adapt(draft, source, self._version)
            if not drafts or any(draft.differs for draft in drafts):
                raise
        else:
            self._in_functions += [draft] * draft.differs

    @functools.cached_property
    def _as_called(self) -> tuple[list[ir.Node], Shapes]:
        """The nodes that stand for the calls, in a copy of the model where those are inlined."""
        own, flat = {node.name for node in self._editor.walk()}, inlined(self._editor.model)
        return [node for node in all_nodes(flat.graph) if node.name not in own], Shapes.of(flat)

    def _signature(self, node: ir.Node) -> Hashable:
        """Return all that a draft of the node can depend on, or None where that takes more."""
        shapes, settings = self._editor.shapes, attributes_key(node)
        values = (*node.inputs, *node.outputs)
        facts = [shapes[value] for value in values if value is not None and value.name]
        if settings is None or len(facts) < len(values) or not all(fact.dtype for fact in facts):
            return None
        return node.op_type, settings, len(node.inputs), *map(id, facts)

    def _other_way(self, node: ir.Node) -> Derivation | ir.TensorProtocol | None:
        if is_constant_node(node):
            tensor = constant_of(node)
            is_old = tensor is not None and tensor.dtype < ir.DataType.BFLOAT16
            return tensor if is_old else None
        is_defined = schema_of("", node.op_type, self._editor.opset)
        goal = self._applier.goal(self._search, node) if is_defined else None
        derivation = self._search.derivation(goal) if goal else None
        if derivation is None:
            return None
        # A search asks nothing about casts at a form's boundary.
        made = (step.what for step in derivation.steps if isinstance(step.what, Goal))
        return None if any(g.misfit and g not in derivation.folded for g in made) else derivation

    @functools.cached_property
    def _search(self) -> Search:
        rules = (r for r in installed_rules(self._level) if _NEVER_APPROXIMATED not in r.ops)
        return Search(rules, {**self._editor.model.opset_imports, "": self._version})

    @functools.cached_property
    def _applier(self) -> Applier:
        return Applier(self._editor, self._editor.shapes, self._editor.tensor)


def _apply_in_function(draft: Draft) -> None:
    """Do as `Draft.apply`, with nodes for the constants, since a function has no initializers."""
    node, inputs = draft.node, []
    for position, value in enumerate(draft.inputs):
        if isinstance(value, np.ndarray):
            made = ir.node("Constant", [], {"value": ir.tensor(value)})
            value = made.outputs[0]
            value.name = made.name = f"{node.outputs[0].name}/operand{position}"
            node.prepend(made)
        inputs.append(value)
    node.resize_inputs(len(inputs))
    for position, value in enumerate(inputs):
        node.replace_input_with(position, value)
    node.op_type = draft.op_type
    node.attributes.clear()
    node.attributes.update({a.name: a for a in as_attributes(draft.attributes)})
