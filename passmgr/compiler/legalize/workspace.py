"""A model while it is legalized, with what its targets say of it as it is now."""

import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import onnx_ir as ir

from passmgr.compiler.legalize.extremes import Extremes
from passmgr.compiler.legalize.forms import Forms
from passmgr.compiler.legalize.ledger import Ledger
from passmgr.compiler.plan.candidates import Candidates
from passmgr.compiler.plan.passes import make_plan
from passmgr.compiler.plan.placement import place_as_asked
from passmgr.errors import PassmgrWarning, PlacementError, listening
from passmgr.ir.analysis.declared_types import infer_types
from passmgr.ir.analysis.effects import opset_of
from passmgr.ir.analysis.shapes import Shapes, shapes
from passmgr.ir.control import is_after
from passmgr.ir.copying import replace_contents
from passmgr.ir.names import repair_value_names
from passmgr.protocols.passes import Context
from passmgr.protocols.support import Support
from passmgr.protocols.target import Target
from passmgr.rules.applying import Applier
from passmgr.rules.references import reference_rules
from passmgr.rules.rule import Rule, installed_rules
from passmgr.sdk._rewriter import Rewriter


class Editor(Rewriter):
    """Has facts of its own, as the context's are those of the model before legalizing began."""

    @functools.cached_property
    def shapes(self) -> Shapes:
        return shapes(self.model, self.ctx)

    @functools.cached_property
    def applier(self) -> Applier:
        """Describes this model's nodes to searches, and replaces them."""
        return Applier(self, self.shapes, self.tensor)

    @functools.cached_property
    def _fragile(self) -> frozenset[ir.Node]:
        return self.shapes.fragile_nodes() if len(self.graphs) > 1 else frozenset()


class Workspace:
    """What the steps of legalizing share. Each step edits through an `editor`, and `finish`es.

    Attributes:
        may_step: As ``ctx.step``, but a rewrite that is made afresh is announced only once.
    """

    def __init__(self, model: ir.Model, ctx: Context, targets: Sequence[Target]) -> None:
        self.model, self.ctx, self._targets = model, ctx, targets
        self.changed = repair_value_names(model.graph) | infer_types(model)
        self.ledger, self.may_step = Ledger(model, ctx), functools.cache(ctx.step)
        self._searches: dict[tuple[str, int], Forms] = {}
        self._ask_again()

    @functools.cached_property
    def rules(self) -> Sequence[Rule]:
        """Those that the optimisation level allows."""
        installed = installed_rules(self.ctx.options.optimisation_level)
        return [*installed, *reference_rules(self.model)]

    def nodes(self) -> Iterator[ir.Node]:
        """Yield the nodes that are placed one by one."""
        return (n for dag in self.candidates.dags.values() for n in dag.nodes if not is_after(n))

    def is_mendable(self, node: ir.Node, engine: str) -> bool:
        """Tell whether the engine refuses the node, and not because the user says so."""
        refusal = self.candidates.refusal(node, engine)
        return refusal is not None and refusal.kind != "forced"

    def forms(self, engine: str) -> Forms:
        """Return the engine's search in the model's opset, with all that it has learnt."""
        key = engine, opset_of(self.model.graph)
        if key not in self._searches:
            self._searches[key] = self.new_forms(engine, self.rules, key[1])
        return self._searches[key]

    def new_forms(self, engine: str, rules: Sequence[Rule], opset: int) -> Forms:
        """Start a search with other rules, or in another opset."""
        opsets = {**self.model.opset_imports, "": opset}
        return Forms(self.ctx, self._targets, self.candidates.targets[engine], rules, opsets)

    def editor(self) -> Editor:
        """Start a step."""
        return Editor(self.model, self.ctx)

    def finish(self, editor: Editor) -> None:
        """End a step."""
        if editor.finish():
            self.changed = True
            infer_types(self.model)
            self._ask_again()

    def restore(self, copy: ir.Model) -> None:
        """Go back to a copy of the model, whose nodes have the same names and are other objects."""
        replace_contents(self.model, copy)
        self._ask_again()

    def planned(self) -> Mapping[ir.Node, str]:
        """Return where a plan puts each node or, if there is no plan, the first that takes it."""
        candidates = self.candidates
        with warnings.catch_warnings(), listening(), suppress(PlacementError):
            warnings.simplefilter("ignore", PassmgrWarning)  # the real plan gives them
            return make_plan(place_as_asked(candidates), "composite").placement.engine_of
        engines = reversed(candidates.targets)
        return {n: e for e in engines for n in self.nodes() if not candidates.refusal(n, e)}

    def _ask_again(self) -> None:
        # Placing asks the same again, so only the questions about forms go into the run's log.
        self.candidates = Candidates(self.model, self._targets, self.ctx.options, Support())
        self.extremes = Extremes(self.model)
