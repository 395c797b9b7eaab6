"""A model as a table of nodes in Rust, with Python objects only for one node of each signature.

A node's signature is its operator, attributes and marks, the types and small constants that it
reads, and what the file declares of its results. ONNX types the first node of each.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from passmgr import _core
from passmgr.ir import control, keys
from passmgr.ir.analysis.declared_types import with_types
from passmgr.ir.custom.operator import any_declared
from passmgr.ir.io.maps import innermost
from passmgr.ir.protos import INFERENCE_ERRORS, opsets
from passmgr.ir.reading import OpenModel, to_ir

Numbers = NDArray[np.uint32]

FREE_SIGNATURES = 2000
NODES_PER_SIGNATURE = 8
"""A signature costs as much as several nodes of the IR, so past the free ones it needs as many."""
_UNKNOWN = "unk__"
"""How the names start that inference gives to sizes that it does not know."""


class NeedsIr(Exception):
    """The table will not do for this model or job. The message says why, for the curious."""


@dataclass(frozen=True, eq=False)
class NodeTable:
    """The typed nodes of a model without bodies, by their numbers in its graph.

    Attributes:
        signatures: Each node's. They are numbered in the order of their first nodes.
        sources: With `targets` and `values`, the edges, in the order of the inputs that they feed.
    """

    opened: OpenModel
    signatures: Numbers
    sources: Numbers
    targets: Numbers
    values: Numbers
    _found: _core.Signatures

    @classmethod
    def of(cls, opened: OpenModel) -> "NodeTable":
        """Type the model.

        Raises:
            NeedsIr: also for a model that is wrong, so that `to_ir` has the one say on that.
        """
        domains = opsets(opened.header.opset_import)
        for is_so, why in (
            (opened.is_dump, "it is a GE dump"),
            (not opened.file.is_flat, "it has control flow"),
            (opened.record.calls, "it has local functions"),
            (control.DOMAIN in domains, "it has control edges"),
            (any_declared(domains), "it may hold a declared custom operator"),
            (not opened.is_whole, "it has sparse tensors or lists of them, or is over 1.5 GB"),
        ):
            if is_so:
                raise NeedsIr(why)
        if (found := _core.Signatures.of(opened.file, list(keys.declared()))) is None:
            raise NeedsIr("a value has an attribute")
        count, asked_runtime = 0, False
        while alone := found.next():
            if (count := count + 1) > FREE_SIGNATURES + found.done // NODES_PER_SIGNATURE:
                raise NeedsIr("its nodes are too unlike")
            model = opened.shelf.unweighted(alone)
            types = _result_types(model, _inferred(model))
            if types is None:
                asked_runtime, types = True, _result_types(model, with_types(model))
            if types is None:
                raise NeedsIr(f"a result of node {model.graph.node[-1].name!r} has no type")
            found.resolve(types)
        table = cls(opened, *found.table(), found)
        if asked_runtime:
            table._check_runtime_loads()
        return table

    def sample(self, kinds: Numbers) -> tuple[ir.Model, list[ir.Node]]:
        """Return a model of the first node of each kind, and those nodes by kind.

        Args:
            kinds: A number from 0 for each node, such as `signatures`.
        """
        firsts = _firsts(kinds)
        model = to_ir(replace(self.opened, file=self._found.sample(np.sort(firsts))))
        named = {node.name: node for node in model.graph}
        return model, [named[name] for name in self.opened.file.names(firsts)]

    def inputs(self) -> Sequence[ir.Value]:
        """Return the graph's inputs."""
        return to_ir(replace(self.opened, file=self._found.inputs())).graph.inputs

    def ports(self) -> tuple[Numbers, Numbers, Numbers]:
        """Return the values that the nodes read and make, node by node, and the graph's outputs."""
        return self._found.ports()

    def value_name(self, value: int) -> str:
        """Return the name of a value."""
        return self._found.value_name(value)

    def _check_runtime_loads(self) -> None:
        """ONNX Runtime types the operators of a whole model only if it can load all of them."""
        model = self.opened.shelf.unweighted(self._found.sample(_firsts(self.signatures)))
        del model.graph.value_info[:]
        typed = _types((*(graph := with_types(model).graph).value_info, *graph.output))
        if not all(name in typed for node in graph.node for name in node.output if name):
            raise NeedsIr("ONNX Runtime cannot load all of its operators")


def _firsts(kinds: Numbers) -> Numbers:
    firsts = np.full(int(kinds.max()) + 1 if kinds.size else 0, len(kinds), np.uint32)
    np.minimum.at(firsts, kinds, np.arange(len(kinds), dtype=np.uint32))
    return firsts


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (*INFERENCE_ERRORS, ValueError, RuntimeError):
        raise NeedsIr(f"the types of node {model.graph.node[-1].name!r} do not fit") from None


def _types(infos: Iterable[onnx.ValueInfoProto]) -> dict[str, onnx.TypeProto]:
    """Return the types by name, but for those that lack even an element type."""
    return {
        info.name: info.type
        for info in infos
        if (kind := info.type.WhichOneof("value"))
        and (kind != "tensor_type" or info.type.tensor_type.elem_type)
    }


def _result_types(
    model: onnx.ModelProto, typed: onnx.ModelProto
) -> list[tuple[bytes, bytes]] | None:
    """Return each result's type as inference has it and as the IR would, unless one has none."""
    graph = model.graph
    declared = _types({info.name: info for info in (*graph.value_info, *graph.output)}.values())
    inferred = _types((*typed.graph.value_info, *typed.graph.output))
    found = []
    for name in graph.node[-1].output:
        if name and name not in inferred:
            return None
        whole = inferred.get(name) or onnx.TypeProto()
        unknown = [
            dim
            for dim in innermost(whole).tensor_type.shape.dim
            if dim.dim_param.startswith(_UNKNOWN)
        ]
        for dim in unknown:  # under one name, or no two layers would be alike
            dim.dim_param = _UNKNOWN
        known = whole.SerializeToString()
        for dim in unknown:
            dim.ClearField("dim_param")
        found.append((known, declared.get(name, whole).SerializeToString()))
    return found
