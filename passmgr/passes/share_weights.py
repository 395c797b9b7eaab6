"""Sharing of equal weights."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import onnx_ir as ir

from passmgr.sdk.graph import bodies, is_constant_node, is_lazy, small_tensor_key, tensor_key
from passmgr.sdk.rewriting import RewritePass, Rewriter, is_read
from passmgr.sdk.shapes import shapes
from passmgr.sdk.weights import sample

_MOST_WHOLE = 1024  # elements of a tensor that is its own sample
_SAMPLE = "passmgr.sample"


class ShareWeights(RewritePass):
    """Keep one copy of constants that have the same type, shape and bits."""

    name = "share-weights"
    level = 1
    preserves = (shapes,)

    def rewrite(self, editor: Rewriter) -> None:
        tensors: dict[ir.Value, ir.TensorProtocol] = {}
        parents: dict[ir.Graph, ir.Graph | None] = {}
        values = list(editor.model.graph.initializers.values())
        constants = editor.walk("Constant", "Const")
        for node in editor.walk() if len(editor.graphs) > 1 else constants:
            if is_constant_node(node):
                values.append(node.outputs[0])
            for body in bodies(node):
                parents[body] = node.graph
                values.extend(body.initializers.values())
        for value in values:
            tensor = editor.tensor(value)
            # A lazy tensor, such as a sparse one, would have to be built to be compared.
            if tensor is not None and not is_lazy(tensor):
                tensors[value] = tensor

        # Each key costs more than the last, and is asked only of tensors that still look alike.
        groups = _split([list(tensors)], lambda v: _sample(tensors[v]))
        groups = _split(groups, lambda v: tensor_key(tensors[v]))
        groups = _split(groups, lambda v: frozenset(v.metadata_props.items()))
        for group in groups:
            kept: dict[ir.Graph | None, ir.Value] = {}
            for value in group:
                graph = value.graph
                while graph is not None and graph not in kept:
                    graph = parents.get(graph)
                if graph is None:
                    kept[value.graph] = value
                else:
                    _share(value, kept[graph], editor)


def _split(
    groups: list[list[ir.Value]], key: Callable[[ir.Value], Hashable]
) -> list[list[ir.Value]]:
    parts: defaultdict[Hashable, list[ir.Value]] = defaultdict(list)
    for number, group in enumerate(groups):
        for value in group:
            parts[number, key(value)].append(value)
    return [part for part in parts.values() if len(part) > 1]


def _sample(tensor: ir.TensorProtocol) -> Hashable:
    """Take it once, as it may have to be read from disk. It only rules tensors out."""
    notes = tensor.meta
    if _SAMPLE not in notes:
        found: Hashable = small_tensor_key(tensor, _MOST_WHOLE)
        if found is None:
            is_text = tensor.dtype == ir.DataType.STRING
            found = tensor.dtype, tensor.shape.dims, b"" if is_text else sample(tensor)
        notes[_SAMPLE] = found
    return notes[_SAMPLE]  # type: ignore[no-any-return]


def _share(copy: ir.Value, original: ir.Value, editor: Rewriter) -> None:
    node = copy.producer()
    if copy.is_graph_output() or editor.is_annotated(copy) or not is_read(copy):
        return
    if node is not None and not editor.may_fold(node):
        return
    if editor.ctx.step(f"shared weights: {copy.name!r}"):
        editor.ctx.count("shared weights")
        editor.replace(copy, original)
