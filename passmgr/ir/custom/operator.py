"""What a custom operator is, and finding the one that a node stands for."""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.errors import PluginError, listing, suggest
from passmgr.ir import protos
from passmgr.plugins import Registry

if TYPE_CHECKING:
    from passmgr.ir.analysis.facts import Fact

REQUIRED: Any = inspect.Parameter.empty
LOCAL = "passmgr.operator"
"""In the `meta` of a call that was kept whole: its `LocalFunction`."""

_HEADER = re.compile(r"\s*<\s*(domain|opset_import)\s*:")
_OURS = re.compile(r"(ai\.onnx|passmgr)(\..*)?|")
_registered: dict[str, dict[str, "Operator"]] = {}
_hidden: dict["Operator", list["Operator | None"]] = {}
"""What each operator's open ``with`` blocks have taken the place of."""


@dataclass(frozen=True, eq=False)
class Operator:
    """An operator of a domain of your own. Install it under ``passmgr.operators``, or `register`.

    `reference`, `infer` and `flops` take the node's inputs by position, with None for one that is
    left out. Each gets those of its attributes that it has further parameters for.

    Attributes:
        name: As ``com.example::Swish``.
        reference: What it computes: a function of numpy arrays, or an ONNX function. That is a
            ``FunctionProto``, an onnxscript function, or text such as ``(x) => (y) { y = Neg(x) }``
            at opset 18. Without a reference, only an engine that takes it can run it.
        infer: Given inputs that have a ``dtype`` and a ``shape``, returns one such or a pair of the
            two; for several results, a list. It raises to refuse them. An ONNX function needs none.
        pure: Equal inputs give equal results, so that its nodes may be merged, folded and dropped.
        flops: Given such inputs, returns how many arithmetic operations a node takes.
        draw: Given a numpy ``Generator``, returns a list of inputs and a dict of attributes, for
            the test kit.
    """

    name: str
    reference: Callable[..., Any] | onnx.FunctionProto | str | None = None
    _: KW_ONLY
    infer: Callable[..., Any] | None = None
    pure: bool = True
    flops: Callable[..., float] | None = None
    draw: Callable[[np.random.Generator], tuple[Sequence[Any], Mapping[str, Any]]] | None = None

    def __post_init__(self) -> None:
        if type(self.name) is not str or _OURS.fullmatch(self.domain) or not self.op_type:
            raise self._wrong("needs a domain of its own, as in 'com.example::Swish'")
        for member in ("infer", "flops", "draw"):
            if (given := getattr(self, member)) is not None and not callable(given):
                raise self._wrong(f"has {member}={given!r}. Give a function")
        if self.function is None and self.reference is not None and not callable(self.reference):
            raise self._wrong("needs an ONNX function or a numpy function as its reference")
        if self.function is None and self.infer is None:
            raise self._wrong("needs `infer` to type its results, such as `infer=lambda x: x`")
        if type(self) is Operator and self.function and (fault := _body_fault(self.function)):
            raise self._wrong(fault)

    @property
    def domain(self) -> str:
        """The part of its name before the ``::``."""
        return self.name.rpartition("::")[0]

    @property
    def op_type(self) -> str:
        """The rest of its name."""
        return self.name.rpartition("::")[2]

    def register(self) -> Self:
        """Declare it in this process, in place of any other of its name. ``with`` does so too."""
        _registered.setdefault(self.domain, {})[self.op_type] = self
        return self

    def unregister(self) -> None:
        """Undo `register`."""
        if _registered.get(self.domain, {}).get(self.op_type) is self:
            del _registered[self.domain][self.op_type]

    def __enter__(self) -> Self:
        _hidden.setdefault(self, []).append(_registered.get(self.domain, {}).get(self.op_type))
        return self.register()

    def __exit__(self, *failure: object) -> None:
        self.unregister()
        if before := _hidden[self].pop():
            before.register()
        if not _hidden[self]:
            del _hidden[self]

    def __reduce__(self) -> tuple[Any, ...]:
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        given["reference"] = self.function or self.reference  # onnxscript's cannot be pickled
        return functools.partial(type(self), **given), ()

    @functools.cached_property
    def function(self) -> onnx.FunctionProto | None:
        """Its reference under its own name, if that is an ONNX function."""
        given: Any = self.reference
        if isinstance(given, str):
            header = "" if _HEADER.match(given) else '<opset_import: ["": 18]> f '
            try:
                given = onnx.parser.parse_function(header + given)
            except onnx.parser.ParseError as error:
                said = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
                raise self._wrong(f"has a reference that is no ONNX function: {said}") from None
        elif hasattr(given, "to_function_proto"):
            given = given.to_function_proto()
        if not isinstance(given, onnx.FunctionProto):
            return None
        function = onnx.FunctionProto()
        function.CopyFrom(given)
        function.domain, function.name = self.domain, self.op_type
        return function

    @functools.cached_property
    def body_ops(self) -> frozenset[str]:
        """The operators of its ONNX function."""
        return frozenset(
            n.op_type for n in (protos.nodes_of(self.function) if self.function else ())
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of what a compiled partition may hold of it. Numpy code is looked up to load."""
        body = self.function and self.function.SerializeToString(deterministic=True)
        facts = body or (self.reference is None, _named(self._signature, 0))
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    @functools.cached_property
    def attributes(self) -> Mapping[str, Any]:
        """Each attribute's default, or `REQUIRED`. None stands for one that may be left out."""
        if (function := self.function) is not None:
            defaults = {a.name: python_value(a) for a in function.attribute_proto}
            constants = (node for node in protos.nodes_of(function) if node.op_type == "Constant")
            needed = {a.ref_attr_name for node in constants for a in node.attribute}
            return {n: REQUIRED if n in needed else None for n in function.attribute} | defaults
        named = self._signature.parameters.values()
        return {p.name: p.default for p in named if p.kind is p.KEYWORD_ONLY}

    def fault(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> str | None:
        """Say why a node with these inputs and attributes is not one of this operator."""
        known = self._defaults(len(inputs))
        if self.reference is not None and not _takes_any(self._signature):
            for name in attributes.keys() - known.keys():
                hint = suggest(name, known) or f" It has {listing(known) or 'none'}."
                return f"it has no attribute {name!r}.{hint}"
        if self.function is not None:
            given = {n for n, x in zip(self.function.input, inputs, strict=False) if x is not None}
            lacking = [n for n in known if known[n] is REQUIRED and n not in attributes]
            if lacking := [*(n for n in self._needed_inputs if n not in given), *lacking]:
                return f"it lacks {listing(lacking)}."
        try:
            self._signature.bind(
                *inputs, **{k: v for k, v in attributes.items() if k in known and not self.function}
            )
        except TypeError as error:
            return f"{error}, for {self._signature}."
        return None

    def call(
        self, member: Callable[..., Any], inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> Any:
        """Call one of its functions, with the attributes that it asks for."""
        count = len(inputs)
        given = {k: v for k, v in self._defaults(count).items() if v is not REQUIRED}
        given.update(attributes)
        wanted = _keywords(member, count)
        return member(*inputs, **{k: v for k, v in given.items() if wanted is None or k in wanted})

    def sample(self, random: np.random.Generator) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Return inputs and attributes for a node: by default, floats of one shape, and none."""
        if self.draw is not None:
            return self.draw(random)
        shape = random.integers(1, 5, random.integers(1, 4))
        named = self._signature.parameters.values()
        count = len(self.function.input) if self.function else sum(map(_is_needed, named)) or 1
        return [random.standard_normal(shape, np.float32) for _ in range(count)], {}

    def results(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list["Fact"]:
        """Return the type and shape of each result that it gives for these arrays."""
        from passmgr.ir.custom.inference import results_for  # which imports this module

        return results_for(self, inputs, attributes)

    @functools.cached_property
    def _needed_inputs(self) -> list[str]:
        """The inputs of its ONNX function that some operator in it cannot do without."""
        assert self.function is not None
        opset, needed = protos.opsets(self.function.opset_import).get("", 0), set[str]()
        for node in self.function.node:
            schema = protos.schema_of("", node.op_type, opset)
            needed.update(node.input[: schema.min_input if schema else 0])
        return [name for name in self.function.input if name in needed]

    def _defaults(self, inputs: int) -> Mapping[str, Any]:
        """Return the attributes of a node with so many inputs."""
        return self.attributes if self.function else _named(self._signature, inputs)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        make = inspect.Parameter
        if self.function is not None:  # a call may leave out its last inputs
            count = len(self.function.input)
            return inspect.Signature(
                [make(f"x{k}", make.POSITIONAL_ONLY, default=None) for k in range(count)]
            )
        return _signature_of(self.reference or self.infer)

    def _wrong(self, fault: str) -> PluginError:
        return PluginError(f"The operator {self.name!r} {fault.rstrip('. ')}.")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LocalFunction(Operator):
    """One of a model's own functions, which counts as a declaration.

    Attributes:
        callees: The local functions that it calls.
        takers: The engines that know it, and so get it whole.
    """

    callees: Mapping[ir.OperatorIdentifier, "LocalFunction"]
    takers: frozenset[str] = frozenset()

    def fault(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
        """Reading has checked its calls, and lets them have attributes that it ignores."""

    def __repr__(self) -> str:
        """A partition's hash holds this text, so it stands for the body."""
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(f"{self.fingerprint}{[*self.callees.values()]}".encode()).hexdigest()


def _body_fault(function: onnx.FunctionProto) -> str | None:
    nodes = protos.nodes_of(function)
    if foreign := {f"{n.domain}::{n.op_type}" for n in nodes if protos.plain_domain(n.domain)}:
        return f"calls {listing(sorted(foreign))}. Write it with ONNX's own operators"
    made = {*function.input, *(name for node in function.node for name in node.output)}
    if lacking := [name for name in function.output if name not in made]:
        return f"has a reference that never computes {listing(lacking)}"
    declared = {"", *function.attribute, *(a.name for a in function.attribute_proto)}
    if unknown := {a.ref_attr_name for node in nodes for a in node.attribute} - declared:
        return f"has a reference that reads the attribute {listing(sorted(unknown))}. Declare it"
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = (
        onnx.IR_VERSION,
        protos.opsets(function.opset_import),
    )
    try:
        onnx.checker.check_function(function, context)
    except onnx.checker.ValidationError as error:
        return f"has a reference that ONNX refuses: {' '.join(str(error).split())}"
    return None


def _is_needed(parameter: inspect.Parameter) -> bool:
    return parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and parameter.default is REQUIRED


def _signature_of(function: Any) -> inspect.Signature:
    make = inspect.Parameter
    if isinstance(function, np.ufunc):  # whose other parameters are no attributes
        return inspect.Signature([make(f"x{k}", make.POSITIONAL_ONLY) for k in range(function.nin)])
    try:
        return inspect.signature(function)
    except ValueError:
        return inspect.Signature([make("inputs", make.VAR_POSITIONAL)])


def _named(signature: inspect.Signature, inputs: int) -> dict[str, Any]:
    """Return the default of each parameter that can be given by name, after so many inputs."""
    return {
        p.name: p.default
        for at, p in enumerate(signature.parameters.values())
        if p.kind is p.KEYWORD_ONLY or (p.kind is p.POSITIONAL_OR_KEYWORD and at >= inputs)
    }


def _takes_any(signature: inspect.Signature) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())


@functools.lru_cache(maxsize=256)
def _keywords(function: Callable[..., Any], inputs: int) -> frozenset[str] | None:
    """Return the names that the function takes after the inputs, or None if it takes any."""
    signature = _signature_of(function)
    return None if _takes_any(signature) else frozenset(_named(signature, inputs))


def python_value(attribute: ir.Attr | onnx.AttributeProto) -> Any:
    """Return an attribute as an operator's functions get it: a number, text, tuple or array."""
    if isinstance(attribute, onnx.AttributeProto):
        return python_value(ir.serde.deserialize_attribute(attribute))
    if attribute.type is ir.AttributeType.TENSOR:
        return attribute.value.numpy()
    return tuple(attribute.value) if isinstance(attribute.value, list) else attribute.value


def _fault(domain: str, plugin: Any) -> str | None:
    for operator in plugin if isinstance(plugin, list | tuple) else [plugin]:
        if not isinstance(operator, Operator):
            return "is not a passmgr.Operator or a list of them"
        if operator.domain != domain:
            return f"must be named after the domain of its operators, {operator.domain!r}"
    return None


OPERATORS = Registry("passmgr.operators", "set of operators", _fault)
"""Each entry point is named after a domain, so only a model that uses it imports the plugin."""


def operators_in(domain: str) -> Mapping[str, Operator]:
    """Return the declared operators of a domain, by type."""
    own = _registered.get(domain, {})
    is_installed = not _OURS.fullmatch(domain) and OPERATORS.distributions(domain)
    return _installed(domain, *is_installed) | own if is_installed else own


@functools.cache
def _installed(domain: str, *distributions: str) -> dict[str, Operator]:
    plugin = OPERATORS.load(domain)
    return {o.op_type: o for o in (plugin if isinstance(plugin, list | tuple) else [plugin])}


def registered() -> list[Operator]:
    """Return the operators that are declared in this process alone."""
    return [operator for domain in _registered.values() for operator in domain.values()]


def all_declared() -> list[Operator]:
    """Return every operator that is installed or registered, which imports their plugins."""
    domains = sorted({*OPERATORS.names(), *_registered})
    return [operator for domain in domains for operator in operators_in(domain).values()]


def any_declared(domains: Iterable[str]) -> bool:
    """Tell whether a model that imports these domains may hold a declared operator."""
    return any(operators_in(domain) for domain in domains if domain)


def declared(node: ir.Node | onnx.NodeProto) -> Operator | None:
    """Return the installed or registered operator of a node, if it has one."""
    domain = protos.plain_domain(node.domain)
    return operators_in(domain).get(node.op_type) if domain else None


def is_taken_whole(call: ir.Node, engine: str) -> bool:
    """Tell whether the engine knows the local function, and so never gets its body."""
    return engine in getattr(call.meta.get(LOCAL), "takers", ())


def operator_of(node: ir.Node) -> Operator | None:
    """Do as `declared`, and know a local function that was kept whole too."""
    return node.meta.get(LOCAL) or declared(node) if node.domain else None
