"""What a node does besides computing its results from its inputs."""

import enum

import onnx_ir as ir

from passmgr.ir.custom.operator import declared
from passmgr.ir.protos import schema_of
from passmgr.ir.structure import all_nodes, bodies, constant

RANDOM_OPS = frozenset(
    {
        "Bernoulli",
        "Dropout",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)
"""The operators that may draw random numbers. ``Dropout`` does so only in training mode."""


class Effect(enum.IntEnum):
    """What a node may do besides computing. It has the greatest of anything that it runs."""

    PURE = 0
    """Equal inputs give equal results: it may be merged, folded and dropped."""
    RANDOM = 1
    """Each run draws afresh: it may be dropped, but never merged or folded."""
    UNKNOWN = 2
    """The operator is not ONNX's, so it may do anything and always stays."""


def opset_of(graph: ir.Graph) -> int:
    """Return the version of the default domain that a model's or a function's graph imports."""
    return graph.opset_imports.get("") or graph.opset_imports.get("ai.onnx", 0)


class Effects:
    """The effects of a model's nodes, through bodies and local functions."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._opsets = {**model.opset_imports, "": opset_of(model.graph)}
        self._of_function: dict[ir.OperatorIdentifier, Effect] = {}

    def of(self, node: ir.Node) -> Effect:
        """Return the node's effect. O(size of its bodies)."""
        effect = self._own(node)
        for body in bodies(node):
            effect = max([effect, *map(self._own, all_nodes(body))])
        return effect

    def _own(self, node: ir.Node) -> Effect:
        domain, op_type = node.domain, node.op_type
        if self._model.functions and node.op_identifier() in self._model.functions:
            return self._of_call(node.op_identifier())
        if domain not in ("", "ai.onnx.ml"):
            operator = declared(node)
            if operator is None or not operator.pure:
                return Effect.UNKNOWN
            return Effect.PURE if RANDOM_OPS.isdisjoint(operator.body_ops) else Effect.RANDOM
        if schema_of(domain, op_type, self._opsets.get(domain, 0)) is None:
            return Effect.UNKNOWN
        if op_type in RANDOM_OPS and (op_type != "Dropout" or self._may_train(node)):
            return Effect.RANDOM
        return Effect.PURE

    def _may_train(self, dropout: ir.Node) -> bool:
        if self._opsets[""] < 7:
            return not dropout.attributes.get_int("is_test", 0)
        mode = dropout.inputs[2] if len(dropout.inputs) > 2 else None
        if mode is None:
            return False
        tensor = constant(mode, self._model)
        return tensor is None or bool(tensor.numpy().any())

    def _of_call(self, identifier: ir.OperatorIdentifier) -> Effect:
        if identifier not in self._of_function:
            self._of_function[identifier] = Effect.UNKNOWN  # ends a recursion
            nodes = self._model.functions[identifier].all_nodes()
            self._of_function[identifier] = max(map(self._own, nodes), default=Effect.PURE)
        return self._of_function[identifier]
