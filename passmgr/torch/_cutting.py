"""Cutting a functional graph of ATen operators into pieces for passmgr, and the rest for torch."""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.passes.operator_support import create_op_support
from torch.utils._pytree import tree_leaves

from passmgr.fx import CapabilityBasedPartitioner
from passmgr.ir.importers.torch.exporting import arguments_of
from passmgr.ir.importers.torch.naming import layer_of
from passmgr.torch._building import DTYPES
from passmgr.torch._record import Step, ran

WEIGHT = "passmgr.weight"
"""In the ``meta`` of an input, whether it is a parameter, a buffer or a constant."""

_AFTER = "passmgr_after"
_DRAWS = "draws random numbers"
_PLAIN_INDEXING = ("embedding.", "gather.", "index_select.", "scatter")
_ON_MEMORY = ("as_strided", "empty", "new_empty", "resize", "set", "sym_stride", "sym_storage")


class Cut:
    """A graph that runs in torch, and calls pieces.

    Args:
        module: It is edited.
        refused: Nodes that must stay in torch, with the reasons.
        piece: Given the graph of one piece, returns what runs it.
    """

    def __init__(
        self,
        module: GraphModule,
        refused: Mapping[Node, str],
        piece: Callable[[GraphModule], Callable[..., Any]],
    ) -> None:
        calls = [node for node in module.graph.nodes if node.op == "call_function"]
        reasons = {node: why for node in calls if (why := _refusal(node) or refused.get(node))}
        self.in_torch = steps_in_torch(reasons)
        taken = set(calls) - reasons.keys()
        _leave_views(module, taken)

        # The partitioner may reorder what no edge orders, and a seed would then give other draws.
        effects = [node for node in calls if reasons.get(node) == _DRAWS or _has_effects(node)]
        for earlier, later in itertools.pairwise(effects):
            later.update_kwarg(_AFTER, earlier)
        support = create_op_support(lambda _, node: node in taken)
        partitioner = CapabilityBasedPartitioner(module, support, allows_single_node_partition=True)
        parts = [p for p in partitioner.propose_partitions() if any(map(computes, p.nodes))]
        module = partitioner.fuse_partitions(parts)
        for node in module.graph.nodes:
            if _AFTER in node.kwargs:
                node.kwargs = {key: value for key, value in node.kwargs.items() if key != _AFTER}
        module.recompile()

        self.pieces = [node.target for node in module.graph.nodes if node.op == "call_module"]
        for name in self.pieces:
            vars(module)[name] = piece(module.get_submodule(name))
        self._module = module

    def __call__(self, *args: Any) -> Any:
        ran(self.in_torch)
        return self._module.forward(*args)


def steps_in_torch(reasons: Mapping[Node, str]) -> list[Step]:
    """Return the nodes that compute, grouped by the reason why torch runs them."""
    groups: dict[str, list[str]] = {}
    for node, reason in reasons.items():
        if computes(node) or _has_effects(node):
            groups.setdefault(reason, []).append(name_of(node))
    return [Step("torch", tuple(names), reason) for reason, names in groups.items()]


def name_of(node: Node) -> str:
    """Return the node's layer and operator."""
    return f"{layer_of(node)}/{node.target.__name__.partition('.')[0]}".removeprefix("/")


def computes(node: Node) -> bool:
    """Tell whether the node is more than a view, a choice among results, or arithmetic on sizes."""
    is_call = node.op == "call_function" and node.target is not operator.getitem
    return is_call and not _is_view(node) and bool(_tensors(node))


def is_plain_index(node: Node) -> bool:
    """Tell whether the node is an index that torch refuses if negative, where ONNX counts back."""
    pending = [node] if _tensors(node) else []
    for each in pending:
        pending += filter(_is_view, each.users)
        for user in each.users:
            if getattr(user.target, "__name__", "").startswith(_PLAIN_INDEXING):
                given = arguments_of(user)
                if each is given.get("index", given.get("indices")):
                    return True
    return False


def _tensors(*nodes: Node) -> list[torch.Tensor]:
    values = tree_leaves([node.meta.get("val") for node in nodes])
    return [value for value in values if isinstance(value, torch.Tensor)]


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def _has_effects(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    is_opaque = isinstance(node.target, torch._ops.HigherOrderOperator)
    return is_opaque or bool(schema and (schema.is_mutable or not schema.returns))


def _refusal(node: Node) -> str | None:
    """Return why the node must stay in torch, or None."""
    target, given = node.target, arguments_of(node)
    if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()):
        is_attention = "scaled_dot_product" in target.__name__
        if not is_attention or given.get("dropout_p"):
            return _DRAWS
    for tensor in _tensors(node, *node.all_input_nodes):
        if tensor.device.type != "cpu":
            return f"is on the device {tensor.device.type}"
        if tensor.dtype not in DTYPES or tensor.layout != torch.strided:
            return f"works on {tensor.layout if tensor.dtype in DTYPES else tensor.dtype}"
    for value in tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)]):
        is_symbolic = isinstance(
            value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool
        )
        if is_symbolic and free_unbacked_symbols(value):
            return "has a size or a number that depends on the data"
    if not isinstance(target, torch._ops.OperatorBase):
        return None  # getitem, or Python's arithmetic on sizes
    if target.__name__.startswith(_ON_MEMORY):
        return "works on memory, not on values"
    if _has_effects(node) or not _is_convertible()(target):
        return "has no ONNX form"
    return None


@functools.cache
def _is_convertible() -> Callable[[Any], bool]:
    """Return a quick test, which errs towards yes. A piece finds out the rest as it is built."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    registry = ONNXRegistry.from_torchlib()
    decomposed = {*torch.export.default_decompositions(), *torch._decomp.decomposition_table}
    return lambda target: target in decomposed or registry.is_registered(target)


def _leave_views(module: GraphModule, taken: set[Node]) -> None:
    """Have torch make the views that it uses or returns, so that they share memory as in eager.

    A view that a piece uses too is made twice, or it would cut that piece in two.
    """
    for node in reversed(module.graph.nodes):
        outside = [user for user in node.users if user not in taken]
        if node not in taken or not _is_view(node) or not outside:
            continue
        if len(outside) == len(node.users):
            taken.remove(node)
            continue
        with module.graph.inserting_after(node):
            twin = module.graph.node_copy(node)
        for user in outside:
            user.replace_input_with(node, twin)
