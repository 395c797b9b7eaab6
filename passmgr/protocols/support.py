"""The one place that asks an engine what it takes, of real nodes and of forms not yet made."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import onnx_ir as ir

from passmgr.errors import EngineError
from passmgr.ir.analysis.declared_types import infer_types
from passmgr.ir.analysis.signatures import Signatures
from passmgr.ir.control import is_after
from passmgr.ir.copying import extract
from passmgr.ir.custom.operator import is_taken_whole
from passmgr.ir.functions import inlined
from passmgr.ir.refusal import Refusal
from passmgr.ir.structure import all_nodes, is_constant_node, op_name, reads, results
from passmgr.protocols.engines import Verdict
from passmgr.protocols.errors import blamed_on
from passmgr.protocols.target import Target


class Answers:
    """One target's verdicts on the nodes of a model, as the model was when it was asked."""

    def __init__(self, verdicts: Mapping[ir.Node, Verdict]) -> None:
        self.verdicts = verdicts

    def takes(self, node: ir.Node) -> bool:
        """Tell whether the target takes the node."""
        return bool(self.verdicts.get(node))

    def refusal(self, node: ir.Node) -> Refusal | None:
        """Return why the target does not take the node, or None if it does."""
        if verdict := self.verdicts.get(node):
            return None
        if reason := getattr(verdict, "reason", ""):
            return reason if isinstance(reason, Refusal) else Refusal(reason)
        return Refusal(f"it does not take {op_name(node)}", "operator")

    def sub_engines(self, node: ir.Node) -> tuple[str, ...]:
        """Return the parts of the target that can run the node, the best first."""
        return getattr(self.verdicts.get(node), "sub_engines", ())

    def pattern(self, node: ir.Node) -> object:
        """Return what stands for the nodes that the target takes only with this one, or None."""
        return getattr(self.verdicts.get(node), "together", None)


class Query(NamedTuple):
    """A question that a target answered with a refusal.

    Attributes:
        refused: The operators that it refused, in the order of their nodes.
        is_form: The nodes were one form, which a single refusal rules out.
    """

    target: str
    refused: tuple[str, ...]
    is_form: bool


class Support:
    """Asks targets on behalf of one run of a pipeline. Passes reach it as ``ctx.support``.

    Attributes:
        log: Each query that met a refusal, in order.
        bypassed: A pass got hold of the engines themselves, so the log may lack its questions.
    """

    def __init__(self) -> None:
        self.log: list[Query] = []
        self.bypassed = False
        self._forms: dict[tuple[Target, str], tuple[Verdict, Query]] = {}

    def answers(self, target: Target, model: ir.Model) -> Answers:
        """Ask about every node of a model. A call of a local function is judged by its body.

        An engine may judge a node by its neighbours, so these answers are never shared by
        signature.
        """
        verdicts = _ask(target, model)
        if model.functions:
            verdicts, signatures = dict(verdicts), Signatures(model)
            for call in all_nodes(model.graph):
                is_open = call.op_identifier() in model.functions and not verdicts.get(call)
                if is_open and not is_taken_whole(call, target.name):
                    verdicts[call] = self._judge_call(target, model, call, signatures.of(call))
        answers = Answers(verdicts)
        self._note(Query(target.name, _refused(answers, all_nodes(model.graph)), False))
        return answers

    def refusal(self, target: Target, form: ir.Model) -> Refusal | None:
        """Return why the target does not take all of a small model, or None if it does.

        The target is asked once for each signature. The form's missing types may be filled in.
        """

        def typed() -> ir.Model:
            infer_types(form)
            return form

        verdict, query = self._judge(target, Signatures(form).of_graph(form.graph), typed)
        self._note(query)
        return None if verdict else Refusal(verdict.reason)

    def _judge_call(self, target: Target, model: ir.Model, call: ir.Node, key: str) -> Verdict:
        def body() -> ir.Model:
            operands = dict.fromkeys(reads(call))
            return inlined(extract(model, [call], operands, results(call), "call"))

        return self._judge(target, key, body)[0]

    def _judge(
        self, target: Target, signature: str, make: Callable[[], ir.Model]
    ) -> tuple[Verdict, Query]:
        if (target, signature) not in self._forms:
            form = make()
            answers = Answers(_ask(target, form))
            nodes = [
                n for n in all_nodes(form.graph) if not is_constant_node(n) and not is_after(n)
            ]
            refusal = next(filter(None, map(answers.refusal, nodes)), None)
            # A fused operator runs where its first node does that is no change of layout.
            heart = next((node for node in nodes if node.op_type != "Transpose"), None)
            taken = Verdict.yes(*answers.sub_engines(heart)) if heart else Verdict.yes()
            query = Query(target.name, _refused(answers, nodes), True)
            self._forms[target, signature] = (Verdict.no(refusal) if refusal else taken), query
        return self._forms[target, signature]

    def _note(self, query: Query) -> None:
        if query.refused:
            self.log.append(query)


def _ask(target: Target, model: ir.Model) -> Mapping[ir.Node, Verdict]:
    with blamed_on(f"The engine {target.name!r} failed to say what it supports"):
        verdicts = target.support(model)
        if not isinstance(verdicts, Mapping):
            raise EngineError(f"it returned {type(verdicts).__name__}, not verdicts by node.")
    return verdicts


def _refused(answers: Answers, nodes: Iterable[ir.Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(op_name(node) for node in nodes if not answers.takes(node)))
