"""What one fx node does to memory: which inputs it overwrites, and which its result may share."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.fx import Node, map_arg

_ASSIGNING = {"setitem", "delitem", "setattr", "iconcat"}
_ARITHMETIC = {"add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"}
_ARITHMETIC |= {"and", "or", "xor", "lshift", "rshift"}
_AUGMENTED = {f"i{name}" for name in _ARITHMETIC}
# Results that share nothing, though no aten operator of that name says so.
_FRESH = _ARITHMETIC | {"invert", "not", "is", "is_not", "len", "interpolate", "normalize"}
# Their schemas promise a new tensor, yet they may return an input or a view of one.
_SECRET_VIEWS = (
    *("_unsafe_view", "unsafe_split", "unsafe_chunk", "atleast_", "broadcast_tensors", "meshgrid"),
    *("einsum", "type_as", "sum_to_size", "cartesian_prod", "to_dense", "conj_physical", "data"),
    *("dequantize", "lift", "_cast_", "align_"),
)
_VIEWING_MODULES = ("Identity", "Flatten", "Dropout", "Sequential")
_RUNNING_STATISTICS = ("running_mean", "running_var")
# Their schemas or their names promise no write to these parameters.
_SECRET_WRITES = {
    "batch_norm_update_stats": _RUNNING_STATISTICS,
    "batch_norm_gather_stats": _RUNNING_STATISTICS,
    "batch_norm_gather_stats_with_counts": _RUNNING_STATISTICS,
    "fused_moving_avg_obs_fake_quant": ("running_min", "running_max", "scale", "zero_point"),
    "rrelu_with_noise": ("noise",),
}


@dataclass(frozen=True)
class Operator:
    """What a target does, by the names of its parameters."""

    parameters: tuple[str, ...]
    writes: tuple[str, ...]
    # None where the result may share memory with any argument.
    views: tuple[str, ...] | None
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def has_switches(self) -> bool:
        """Whether the value of an argument can make it write."""
        return not {"inplace", "running_mean", "max_norm"}.isdisjoint(self.parameters)

    def written(self, node: Node) -> list[Node]:
        """Return the inputs that `node` overwrites."""
        if not (self.writes or node.kwargs or self.has_switches):
            return []
        given = {**self.defaults, **self._arguments(node)}
        names = [*self.writes, "out"]
        if given.get("inplace"):
            names.append(self.parameters[0])
        if given.get("training") or given.get("use_input_stats"):
            names += _RUNNING_STATISTICS
        if given.get("max_norm") is not None:  # an embedding scales down the rows that it reads
            names.append("weight")
        return nodes_in(given.get(name) for name in names)

    def viewed(self, node: Node) -> list[Node]:
        """Return the inputs, besides those overwritten, that the result may share memory with."""
        if self.views is None:
            return list(node.all_input_nodes)
        given = self._arguments(node)
        return nodes_in(given.get(name) for name in self.views)

    def _arguments(self, node: Node) -> dict[str, Any]:
        given = dict(zip(self.parameters, node.args, strict=False)) | dict(node.kwargs)
        if self.parameters and self.parameters[0] not in given and node.all_input_nodes:
            # torch's functions call `input` what their schemas call `self`.
            given[self.parameters[0]] = given.get("input", node.all_input_nodes[0])
        return given


def describe_call(target: Any) -> Operator:
    """Describe a function, an operator, or a method by its name. The unknown may return a view."""
    full_name = target if isinstance(target, str) else getattr(target, "__name__", "")
    name = full_name.partition(".")[0]
    if (schema := getattr(target, "_schema", None)) is not None:
        return _from_schema(schema, name)
    module = getattr(target, "__module__", None) or "torch"
    is_python = module in ("_operator", "builtins") or name.startswith("__")
    if is_python:
        name = name.strip("_")
    parameters = _parameters(target, name)
    if name in _ASSIGNING | _AUGMENTED or name.endswith("_"):
        return Operator(parameters, parameters[:1], None)
    schemas = _schemas(target, name) if is_python or module.split(".")[0] == "torch" else []
    if schemas and hasattr(target, "overloads"):
        # A packet picks its overload only when it is called, so any of them may apply.
        overloads = [_from_schema(schema, name) for schema in schemas]
        if writer := next(
            (each for each in overloads if set(each.writes) & set(each.parameters)), None
        ):
            return writer
    is_fresh = (name in _FRESH and (is_python or module.startswith("torch"))) or (
        bool(schemas) and not _may_hide_a_view(name) and not any(map(_returns_a_view, schemas))
    )
    writes = [*_SECRET_WRITES.get(name, ())]
    if schemas and not inspect.isfunction(target):  # a builtin writes what its first schema says
        writes += (each for each in _from_schema(schemas[0], name).writes if each in parameters)
    return Operator(parameters, tuple(writes), () if is_fresh else None, _defaults(target))


def describe_module(module: torch.nn.Module) -> Operator:
    """Describe a module that the graph calls as a whole."""
    kind = type(module)
    is_fresh = kind.__module__.startswith("torch.nn.") and not any(
        word.lower() in kind.__name__.lower() for word in _VIEWING_MODULES
    )
    parts = module.modules() if isinstance(module, torch.nn.Sequential) else [module]
    in_place = any(getattr(part, "inplace", False) is True for part in parts)
    return Operator(("input",), ("input",) if in_place else (), () if is_fresh else None)


def written_state(module: torch.nn.Module) -> list[torch.Tensor]:
    """Return the parameters and buffers that a call of the module may overwrite."""
    written: list[torch.Tensor] = []
    for part in module.modules():
        # Observers and fake quantisers have switches of their own, and gather in either mode.
        if part.training or type(part).__module__.startswith("torch.ao.quantization"):
            written += part.buffers(recurse=False)
        if getattr(part, "max_norm", None) is not None:
            written += part.parameters()
    return written


def nodes_in(arguments: Iterable[Any]) -> list[Node]:
    """Return the nodes among `arguments`, at any depth."""
    found: list[Node] = []
    map_arg(list(arguments), found.append)
    return found


def _from_schema(schema: Any, name: str) -> Operator:
    shared = [argument for argument in schema.arguments if argument.alias_info is not None]
    return Operator(
        tuple(argument.name for argument in schema.arguments if not argument.kwarg_only),
        (
            *(each.name for each in shared if each.alias_info.is_write),
            *_SECRET_WRITES.get(name, ()),
        ),
        None if _may_hide_a_view(name) else tuple(argument.name for argument in shared),
    )


def _may_hide_a_view(name: str) -> bool:
    return "dropout" in name or name.startswith(_SECRET_VIEWS)


def _returns_a_view(schema: Any) -> bool:
    return any(each.alias_info and not each.alias_info.is_write for each in schema.arguments)


def _schemas(target: Any, name: str) -> list[Any]:
    """Return the schemas on tensors of the operator that `target` is, or is named after."""
    packet = target if hasattr(target, "overloads") else getattr(torch.ops.aten, name, None)
    if packet is None or not hasattr(packet, "overloads"):
        return []
    schemas = (getattr(packet, overload)._schema for overload in packet.overloads())
    return [each for each in schemas if any("Tensor" in str(arg.type) for arg in each.arguments)]


def _defaults(target: Any) -> dict[str, Any]:
    parameters = inspect.signature(target).parameters if inspect.isfunction(target) else {}
    return {
        name: each.default for name, each in parameters.items() if each.default is not each.empty
    }


def _parameters(target: Any, name: str) -> tuple[str, ...]:
    if inspect.isfunction(target):
        return tuple(inspect.signature(target).parameters) or ("self",)
    schemas = _schemas(target, name)
    return (_from_schema(schemas[0], name).parameters if schemas else ()) or ("self",)
