"""Operators that ONNX lacks, as calls of local functions, so that any runtime can check them."""

import hashlib
from collections.abc import Iterable, Sequence

import onnx
import onnx_ir as ir

from passmgr.sdk.graph import all_nodes
from passmgr.sdk.rewriting import Editor

DOMAIN = "passmgr.fused"
VERSION = 1

ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod
    Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor""".split()  # noqa: SIM905
)
BROADCASTING_OPSET = 7
"""Before it, an elementwise operator lines its inputs up by attributes."""

_FUNCTIONS_IR_VERSION = 8
_OPS_IN_NAME = 4


def callee(node: ir.Node, model: ir.Model) -> ir.Function | None:
    """Return the function that the node calls, if `Body` made it."""
    return model.functions.get(node.op_identifier()) if node.domain == DOMAIN else None


class Body:
    """A function being written. Its values are numbered, so that alike bodies are equal."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._proto = onnx.FunctionProto(domain=DOMAIN)

    def parameter(self) -> str:
        """Add an input, and return its name."""
        self._proto.input.append(f"x{len(self._proto.input)}")
        return self._proto.input[-1]

    def emit(self, op_type: str, inputs: Sequence[str], attributes: Iterable[ir.Attr]) -> str:
        """Add an operator of the default domain, and return the name of its one result."""
        result = f"v{len(self._proto.node)}"
        node = self._proto.node.add(op_type=op_type, input=inputs, output=[result], name=result)
        ordered = sorted(attributes, key=lambda attribute: attribute.name)
        node.attribute.extend(map(ir.serde.serialize_attribute, ordered))
        return result

    def include(self, node: ir.Node, inputs: Sequence[str]) -> str:
        """Add what the node computes. A call is expanded, so that no function needs another."""
        function = callee(node, self._model)
        if function is None:
            return self.emit(node.op_type, inputs, node.attributes.values())
        names: dict[ir.Value | None, str] = dict(zip(function.inputs, inputs, strict=False))
        for inner in function:
            read = [names.get(value, "") for value in inner.inputs]
            names[inner.outputs[0]] = self.emit(inner.op_type, read, inner.attributes.values())
        return names[function.outputs[0]]

    def define(self, title: Sequence[str]) -> str:
        """Give the model the function, which returns its last result, and return its name."""
        model, proto = self._model, self._proto
        proto.output.append(proto.node[-1].output[0])
        proto.opset_import.add(domain="", version=model.opset_imports[""])
        digest = hashlib.sha256(proto.SerializeToString(deterministic=True)).hexdigest()
        proto.name = "_".join([*title[:_OPS_IN_NAME], digest[:16]])
        if (DOMAIN, proto.name, "") not in model.functions:
            model.functions[DOMAIN, proto.name, ""] = ir.serde.deserialize_function(proto)
        model.opset_imports[DOMAIN] = VERSION
        if model.ir_version >= 4:  # raising IR 3 would turn its weights into defaults
            model.ir_version = max(model.ir_version, _FUNCTIONS_IR_VERSION)
        return proto.name


def finish(editor: Editor) -> bool:
    """Finish the edits, and remove the functions of `Body` that nothing calls any more."""
    if not editor.finish():
        return False
    model = editor.model
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    called = {n.op_identifier() for graph in graphs for n in all_nodes(graph) if n.domain == DOMAIN}
    for identifier in list(model.functions):
        if identifier[0] == DOMAIN and identifier not in called:
            del model.functions[identifier]
    if not called:
        model.opset_imports.pop(DOMAIN, None)
    return True
