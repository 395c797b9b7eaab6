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


@dataclass(frozen=True, eq=False)
class Operator:
    """An operator of a domain of your own. Install it under ``passmgr.operators``, or `register`.

    `reference`, `infer` and `flops` take the node's inputs by position, with None for one that is
    left out. Each gets those of its attributes that it has keyword-only parameters for.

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
        if _OURS.fullmatch(self.domain) or not self.op_type:
            raise self._wrong("needs a domain of its own, as in 'com.example::Swish'")
        for member in ("infer", "flops", "draw"):
            if not callable(getattr(self, member) or print):
                raise self._wrong(f"has {member}={getattr(self, member)!r}. Give a function")
        if self.function is None and not callable(self.reference or print):
            raise self._wrong("needs an ONNX function or a numpy function as its reference")
        if self.function is None and self.infer is None:
            raise self._wrong("needs `infer` to type its results, such as `infer=lambda x: x`")
        if type(self) is Operator and (foreign := sorted(o for o in self.body_ops if "::" in o)):
            raise self._wrong(f"calls {listing(foreign)}. Write it with ONNX's own operators")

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
        return self.register()

    def __exit__(self, *failure: object) -> None:
        self.unregister()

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
        """The operators of its ONNX function, with ``domain::`` before any of another domain."""
        nodes = protos.nodes_of(self.function) if self.function else []
        return frozenset(
            f"{protos.plain_domain(node.domain)}::{node.op_type}".removeprefix("::")
            for node in nodes
        )

    @functools.cached_property
    def attributes(self) -> Mapping[str, Any]:
        """Each attribute's default, or `REQUIRED`. None stands for one that may be left out."""
        if (function := self.function) is not None:
            defaults = {a.name: python_value(a) for a in function.attribute_proto}
            return dict.fromkeys(function.attribute) | defaults
        named = self._signature.parameters.values()
        return {p.name: p.default for p in named if p.kind is p.KEYWORD_ONLY}

    def fault(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> str | None:
        """Say why a node with these inputs and attributes is not one of this operator."""
        kinds = {p.kind for p in self._signature.parameters.values()}
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            for name in attributes.keys() - self.attributes.keys():
                known = f" It has {listing(self.attributes) or 'none'}."
                return f"it has no attribute {name!r}.{suggest(name, self.attributes) or known}"
        try:
            self._signature.bind(*inputs, **({} if self.function else attributes))
        except TypeError as error:
            return f"{error}, for {self._signature}."
        return None

    def call(
        self, member: Callable[..., Any], inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> Any:
        """Call one of its functions, with the attributes that it asks for."""
        given = {k: v for k, v in self.attributes.items() if v is not REQUIRED} | dict(attributes)
        wanted = _keywords(member)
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
        assert self.function is not None
        body = self.function.SerializeToString(deterministic=True)
        return hashlib.sha256(body + repr([*self.callees.values()]).encode()).hexdigest()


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


@functools.lru_cache(maxsize=256)
def _keywords(function: Callable[..., Any]) -> frozenset[str] | None:
    """Return the names that the function takes, or None if it takes any."""
    named = _signature_of(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in named):
        return None
    return frozenset(p.name for p in named if p.kind is p.KEYWORD_ONLY)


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
