"""Where the user says that a node must go: pins, forced operators and regions."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from passmgr.errors import OptionError, PassmgrWarning, PlacementError, listing, suggest
from passmgr.ir import keys
from passmgr.ir.refusal import Refusal
from passmgr.ir.source_record import source_of
from passmgr.ir.structure import all_nodes, matches_op, op_name
from passmgr.options import Options
from passmgr.protocols.target import DEFAULT_HOST, Target

_HOST_NAMES = (DEFAULT_HOST, "DNN_VM_HOST_CPU")
_CORE_TYPES = {
    **dict.fromkeys(("cube", "cubecore", "aic", "aicore", "mix", "mixed", "mix_aic"), "cube"),
    **dict.fromkeys(("vector", "vectorcore", "aiv", "mix_aiv", "mix_vector_core"), "vector"),
}

Allowed = Mapping[str, tuple[str, ...] | None]
"""Engines, each with some of its sub-engines, or None for all of them."""


@dataclass(frozen=True)
class Constraint:
    """Where a node must go, and the reason that the other engines are given."""

    engines: Allowed
    reason: Refusal
    is_host_op: bool = False
    """It comes of the option `host_ops`."""


class Constraints:
    """Reads constraints from the options and from the nodes' attributes."""

    def __init__(self, targets: Sequence[Target], options: Options) -> None:
        self._options = options
        self._targets = {target.name: target for target in targets}
        self.host = next((target.name for target in targets if target.is_host), DEFAULT_HOST)
        self._by_op: dict[tuple[str, str], Constraint | None] = {}
        self._names: dict[str, dict[str, tuple[str, ...] | None]] = {}
        for name in _HOST_NAMES:
            self._names[name] = {self.host: None}
        for engine, own in self._targets.items():
            parts = {**{sub: (sub,) for sub in own.sub_engines}, **own.aliases}
            for name, subs in parts.items():
                self._names.setdefault(name, {})[engine] = subs
                self._names[f"{engine}/{name}"] = {engine: subs}
        self._names |= {engine: {engine: None} for engine in self._targets}

    def of(self, node: ir.Node) -> Constraint | None:
        """Return the most specific constraint: a pin, then a region, then a forced operator."""
        if node.metadata_props and (constraint := self._marked(node)):
            return constraint
        op = (node.domain, node.op_type)
        if op not in self._by_op:
            self._by_op[op] = None
            if any(matches_op(node, forced) for forced in self._options.host_ops):
                reason = Refusal(f"{op_name(node)} is forced onto the host", "forced")
                self._by_op[op] = Constraint({self.host: None}, reason, is_host_op=True)
            elif not self._options.use_off_line:
                why = "use_off_line is false, which keeps everything on the host"
                self._by_op[op] = _forced({self.host: None}, why)
        return self._by_op[op]

    def excluded(self) -> dict[str, set[str] | None]:
        """Return the excluded sub-engines by engine, or None where all of it is excluded."""
        found: dict[str, set[str] | None] = {}
        for name in self._options.exclude_engines:
            targets = self._named(name)
            if targets is None:
                raise OptionError(f"exclude_engines: there is no {self._unknown(name)}")
            for engine, subs in targets.items():
                before = found.get(engine, set())
                found[engine] = None if subs is None or before is None else before | set(subs)
        return found

    def _marked(self, node: ir.Node) -> Constraint | None:
        if node.domain != "ge":
            core_type(node)  # a wrong one is refused even where no sub-engine is chosen
        pins = [pin for key in (keys.ENGINE, keys.COMPOSITE_ENGINE) if (pin := key.get(node))]
        if node.domain == "ge":  # a dump only records GE's choice, which binds no other engines
            is_forced = any(matches_op(node, op) for op in self._options.host_ops)
            pins = [pin for pin in pins[:1] if pin in self._targets and not is_forced]
        if pins:
            first, last = (self._pinned(node, pin) for pin in (pins[0], pins[-1]))
            if not (targets := {name: subs for name, subs in first.items() if name in last}):
                raise PlacementError(
                    f"Node {node.name!r} is pinned to both {pins[0]!r} and {pins[1]!r}. Drop one."
                )
            return _forced(targets, f"it is pinned to {pins[0]}")
        side = keys.SIDE.get(node)
        if side == "host":
            return _forced(
                {self.host: None}, "it is in a region that in_out_pair keeps on the host"
            )
        if side == "device":
            devices = dict.fromkeys(name for name in self._targets if name != self.host)
            return _forced(devices, "it is in a region that in_out_pair sends to the device")
        if side is not None:
            raise PlacementError(
                f"Node {node.name!r} has {keys.SIDE.name} = {side!r}. Write device or host."
            )
        return None

    def _pinned(self, node: ir.Node, name: str) -> Allowed:
        targets = self._named(name)
        if targets is None:
            raise PlacementError(
                f"Node {node.name!r} is pinned, but there is no {self._unknown(name)} "
                "Add that engine, or change the pin."
            )
        return targets

    def _named(self, name: str) -> Allowed | None:
        if name in self._names:
            return self._names[name]
        alike = [known for known in self._names if known.casefold() == name.strip().casefold()]
        return self._names[alike[0]] if len(alike) == 1 else None

    def _unknown(self, name: str) -> str:
        return (
            f"engine or sub-engine {name!r} among {listing(self._targets)}."
            f"{suggest(name, self._names)}"
        )


def _forced(engines: Allowed, reason: str) -> Constraint:
    return Constraint(engines, Refusal(reason, "forced"))


def core_type(node: ir.Node) -> str | None:
    """Return ``cube`` or ``vector``, where the node's attribute says which core runs it."""
    given = keys.CORE_TYPE.get(node)
    if given and given.lower() not in _CORE_TYPES:
        raise PlacementError(
            f"Node {node.name!r} has {keys.CORE_TYPE.name} = {given!r}. "
            "Write AiCore, VectorCore or MIX."
        )
    return _CORE_TYPES[given.lower()] if given else None


def warn_of_idle_host_ops(model: ir.Model, host_ops: Sequence[str]) -> None:
    """Warn of each forced operator type that the model does not hold."""
    kinds = {op_name(node): node for node in all_nodes(model.graph)} if host_ops else {}
    calls = source_of(model).calls
    for domain, name, _ in calls.functions if calls and host_ops else ():
        kinds[f"{domain}::{name}"] = ir.Node(domain, name, [])
    for op in host_ops:
        if not any(matches_op(node, op) for node in kinds.values()):
            message = f"The host operator {op!r} matches no node of the model.{suggest(op, kinds)}"
            warnings.warn(message, PassmgrWarning, stacklevel=3)
