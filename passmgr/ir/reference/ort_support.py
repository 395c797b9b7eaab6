"""Which nodes ONNX Runtime can compute, as they are or in a wider type."""

import functools
from collections.abc import Container, Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir

from passmgr.ir.analysis.schema_inference import anonymous
from passmgr.ir.analysis.signatures import type_signature
from passmgr.ir.custom.inference import body_types
from passmgr.ir.custom.operator import declared
from passmgr.ir.custom.running import define_operators
from passmgr.ir.io import maps
from passmgr.ir.names import Namer
from passmgr.ir.ort import ONE_THREAD, RuntimeRefusal, operators_with_kernels
from passmgr.ir.protos import INFERENCE_ERRORS, schema_of
from passmgr.ir.reference.sessions import Session
from passmgr.ir.refusal import Refusal
from passmgr.ir.retyping import widen_result
from passmgr.ir.structure import all_nodes, bodies, is_constant_node, op_name

_T = ir.DataType
_WIDER = {
    _T.BFLOAT16: _T.FLOAT,
    **dict.fromkeys((_T.INT8, _T.UINT8, _T.INT16, _T.UINT16), _T.INT32),
}
_PLAIN_ATTRIBUTES = {ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "STRING")}
_MOST_KEPT = 4096
_NO_KERNEL = "has no kernel"
_ILL_TYPED = "does not take these types for"


class _Answer(NamedTuple):
    """Why ONNX Runtime cannot compute a node, or else what it needs to."""

    refusal: str | None = None
    widened: bool = False
    sized: tuple[int, ...] = ()
    """The inputs from whose sizes it builds the operator's function body."""


_answers: dict[object, _Answer] = {}


class Kernels:
    """Tells which nodes of a model ONNX Runtime has kernels for, by loading one of each kind."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._known: dict[object, _Answer] = {}

    def refusal(self, node: ir.Node) -> str | None:
        """Return why ONNX Runtime cannot compute the node, or None if it can."""
        return self._kernel(node).refusal

    def need_widening(self) -> list[ir.Node]:
        """Return the nodes that have a kernel only in a wider type."""
        return [
            node
            for node in all_nodes(self._model.graph)
            if any(value is not None and value.dtype in _WIDER for value in node.inputs)
            and self._kernel(node).widened
        ]

    def needed_shapes(self) -> dict[ir.Value, ir.Shape]:
        """Return as much of each shape as the runtime must be told, to build function bodies."""
        needed: dict[ir.Value, ir.Shape] = {}
        for node in filter(self._has_only_a_body, all_nodes(self._model.graph)):
            sized = self._kernel(node).sized
            for position, value in enumerate(node.inputs):
                if value is not None and value.shape is not None:
                    if position in sized:
                        needed[value] = ir.Shape(_sizes(value.shape))
                    else:  # a Scan in the body loads without ranks, and then fails
                        needed.setdefault(value, ir.Shape([None] * len(value.shape)))
        return needed

    def _has_only_a_body(self, node: ir.Node) -> bool:
        """Tell whether the operator is computed by a function body that may depend on shapes."""
        if node.op_type == "CastLike" or (node.domain, node.op_type) in operators_with_kernels():
            return False
        schema = schema_of(node.domain, node.op_type, self._model.opset_imports.get(node.domain, 0))
        return schema is not None and schema.has_context_dependent_function  # type: ignore[attr-defined]

    def _kernel(self, node: ir.Node) -> _Answer:
        kind: object = type_signature(node)
        if node.domain:  # a declared operator's body may fit only some attributes
            kind = kind, *((name, each.type) for name, each in node.attributes.items())
        if self._has_only_a_body(node):
            kind = kind, *(_sizes(v.shape) if v and v.shape else None for v in node.inputs)
        if kind not in self._known:
            self._known[kind] = self._recall(node, kind)
        return self._known[kind]

    def _recall(self, node: ir.Node, kind: object) -> _Answer:
        """Each partition is a model of its own, and asks about the same few kinds of node."""
        attributes = node.attributes.data.values()
        if node.domain or any(each.type not in _PLAIN_ATTRIBUTES for each in attributes):
            return self._find(node)
        settings = repr([(each.name, each.value) for each in attributes])
        key = kind, settings, self._model.ir_version, self._model.opset_imports.get("")
        if (answer := _answers.get(key)) is None:
            if len(_answers) >= _MOST_KEPT:
                _answers.clear()
            answer = _answers[key] = self._find(node)
        return answer

    def _find(self, node: ir.Node) -> _Answer:
        if is_constant_node(node) or (not node.domain and bodies(node)):
            return _Answer()
        if (operator := declared(node)) and operator.function is None:
            lack = Refusal(f"{operator.name} is declared without a reference", "operator")
            return _Answer(None if operator.reference else lack)
        is_typed = all(isinstance(value.type, ir.TensorType) for value in node.inputs if value)
        if operator and operator.function and is_typed:
            try:
                body_types(operator.function, node, [v.dtype if v else None for v in node.inputs])
            except INFERENCE_ERRORS as error:
                said = str(error).strip().rpartition("Error] ")[2]
                return _Answer(Refusal(f"it does not fit the body of {operator.name}: {said}"))
        every = range(len(node.inputs) if self._has_only_a_body(node) else 0)

        def sized(retype: dict[ir.DataType, ir.DataType]) -> tuple[int, ...]:
            kept = set(every)
            for position in every:
                if not _fault(self._probe(node, retype, kept - {position})):
                    kept.remove(position)
            return tuple(kept)

        fault = _fault(self._probe(node, {}, every))
        fault = None if fault == _ILL_TYPED else fault  # an unknown type was only guessed
        values = [value for value in (*node.inputs, *node.outputs) if value and value.name]
        if fault is None or (fault == _NO_KERNEL and any(v.type is None for v in values)):
            return _Answer(sized=sized({}))
        if fault != _NO_KERNEL:
            return _Answer(Refusal(fault).within("ONNX Runtime ", f" {op_name(node)}"))
        is_plain = all(isinstance(value.type, ir.TensorType) for value in values)
        may_widen = is_plain and "dtype" not in node.attributes
        if may_widen and not _fault(self._probe(node, _WIDER, every)):
            return _Answer(widened=True, sized=sized(_WIDER))
        types = dict.fromkeys(v.dtype.name.lower() for v in values if v.dtype is not None)
        opset = self._model.opset_imports.get(node.domain)
        is_open = any(v.shape is None or None in _sizes(v.shape) for v in node.inputs if v)
        hint = ", and its function body may need fixed shapes" if every and is_open else ""
        return _Answer(
            Refusal(
                f"ONNX Runtime has no kernel for {op_name(node)} on {', '.join(types)} "
                f"at opset {opset}{hint}",
                "type",
            )
        )

    def _probe(
        self, node: ir.Node, retype: dict[ir.DataType, ir.DataType], sized: Container[int]
    ) -> bytes:
        proto = onnx.ModelProto(ir_version=max(self._model.ir_version, 4))
        for domain in {"", node.domain} & set(self._model.opset_imports):
            proto.opset_import.add(domain=domain, version=self._model.opset_imports[domain])
        alone = anonymous(node)
        alone.domain = node.domain
        proto.graph.node.append(alone)
        for position, value in enumerate(node.inputs):
            if value:
                type_ = value.type or ir.TensorType(_T.FLOAT)
                if isinstance(type_, ir.TensorType):
                    type_ = ir.TensorType(retype.get(type_.dtype, type_.dtype))
                info = proto.graph.input.add(name=f"in{position}")
                ir.serde.serialize_type_into(info.type, type_)
                if position in sized and value.shape is not None:
                    ir.serde.serialize_shape_into(info.type, ir.Shape(_sizes(value.shape)))
                maps.reveal(info.type)
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in alone.output if name)
        return define_operators(proto).SerializeToString()


def _sizes(shape: ir.Shape) -> tuple[int | None, ...]:
    return tuple(dim if isinstance(dim, int) else None for dim in shape)


@functools.lru_cache(maxsize=_MOST_KEPT)
def _fault(probe: bytes) -> str | None:
    try:
        Session(onnx.ModelProto.FromString(probe), ONE_THREAD)
    except RuntimeRefusal as refusal:
        text = str(refusal)
        if "not a registered function/op" in text or "No Op registered" in text:
            return Refusal("does not know the operator", "operator")
        if "official support for domain" in text:
            return Refusal("does not know this opset of", "opset")
        if refusal.status == "NotImplemented" or "not currently registered or supported" in text:
            return _NO_KERNEL
        if "Type Error" in text:
            return _ILL_TYPED
        # Anything else may come of loading the node alone, without its constants or shapes.
    return None


def widen(nodes: Sequence[ir.Node]) -> None:
    """Compute each node in a wider type, and round its results to their own."""
    namer = Namer()
    for node in nodes:
        graph = node.graph
        assert graph is not None

        def cast(value: ir.Value, to: ir.DataType, owner: ir.Node = node) -> ir.Node:
            name = namer.fresh(f"{owner.name} (cast)")
            result = ir.Value(name=name, type=ir.TensorType(to))
            return ir.node("Cast", [value], {"to": int(to)}, outputs=[result], name=name)

        for position, value in enumerate(node.inputs):
            if value is not None and value.dtype in _WIDER:
                wide = cast(value, _WIDER[value.dtype])
                graph.insert_before(node, wide)
                node.replace_input_with(position, wide.outputs[0])
        for value in node.outputs:
            if value.dtype in _WIDER and value.name:
                graph.insert_after(
                    node, widen_result(value, _WIDER[value.dtype], cast(value, value.dtype))
                )
