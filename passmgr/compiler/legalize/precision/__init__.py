"""Choosing the floating-point type of each node from what its engine supports."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from passmgr.compiler.legalize.precision.casting import apply_types, lowered_for_fewest_casts
from passmgr.compiler.legalize.precision.guards import unsafe_to_lower
from passmgr.compiler.legalize.precision.modes import BF16, F16, F32, Mode, Wish, keeping
from passmgr.compiler.legalize.precision.type_support import TypeSupport
from passmgr.compiler.plan.constraints import Constraints
from passmgr.ir import keys
from passmgr.ir.analysis.declared_types import infer_types
from passmgr.ir.retyping import Operands, float_operands
from passmgr.ir.structure import all_nodes
from passmgr.ir.writing import collector_paused
from passmgr.options.findings import warn
from passmgr.protocols.passes import Context, Pass
from passmgr.protocols.target import Target
from passmgr.runtime.artifact import notes


class Precision(Pass):
    """Give each node the float type that the precision mode and its engine allow, and cast."""

    name = "precision"
    phase = "place"
    before = ("place",)
    level = 0

    @collector_paused()
    def run(self, model: ir.Model, ctx: Context) -> bool:
        mode = Mode.of(ctx.options)
        if mode.name == "origin" and not has_narrow_floats(model):
            return False
        delegated = mode.name != "origin" and any(map(_chooses_itself, ctx.targets))
        if not delegated:
            mode.check_available()
        typed, noted = infer_types(model), dict(model.metadata_props)
        opset = model.opset_imports.get("", 0)
        operands = {n: found for n in all_nodes(model.graph) if (found := float_operands(n, opset))}
        chosen, half_inputs = _choose(model, operands, mode, ctx)
        chosen = {
            node: dtype
            for node, dtype in chosen.items()
            if dtype != operands[node].dtype or node in half_inputs
            if ctx.step(f"compute {node.name!r} in {dtype.numpy().name}")
        }
        lowered = {node: dtype for node, dtype in chosen.items() if dtype != F32}
        lowered |= {n: F16 for n in chosen if n in half_inputs and operands[n].dtype != F16}
        for node, dtype in chosen.items():
            how = " from inputs rounded to float16" if node in half_inputs else ""
            verb = "lowered" if node in lowered else "raised"
            ctx.remark(node, f"{verb}: computes in {dtype.numpy().name}{how}")
            ctx.count(f"{verb} nodes")
        casts = apply_types(model, operands, chosen, half_inputs) if chosen else 0
        ctx.count("casts", casts)
        if not (chosen or delegated) and any(o.dtype == F32 for o in operands.values()):
            _warn_of_no_effect(mode, ctx.targets)
        earlier = notes.precision_of(model)
        coarse = {*lowered.values(), earlier.coarsest, mode.low if delegated else None}
        report = notes.PrecisionReport(
            mode=mode.given,
            raised=earlier.raised + [node.name or "" for node in chosen if node not in lowered],
            lowered=earlier.lowered + [node.name or "" for node in chosen if node in lowered],
            casts=earlier.casts + casts,
            coarsest=next((dtype for dtype in (BF16, F16) if dtype in coarse), None),
            left_to=[e.name for e in ctx.targets if delegated and _chooses_itself(e)],
        )
        notes.leave(model, report)
        return bool(chosen) or typed or noted != model.metadata_props


def has_narrow_floats(model: ir.Model) -> bool:
    """Tell whether a node reads float16 or bfloat16."""
    nodes = all_nodes(model.graph)
    return any(value and value.dtype in (F16, BF16) for node in nodes for value in node.inputs)


def _chooses_itself(engine: Target) -> bool:
    """Tell whether the engine hands the mode to a compiler of its own."""
    return "precision_mode_v2" in engine.option_names


def _choose(
    model: ir.Model, operands: Mapping[ir.Node, Operands], mode: Mode, ctx: Context
) -> tuple[dict[ir.Node, ir.DataType], set[ir.Node]]:
    """Return the nodes' types, and the nodes whose inputs are to be rounded to float16."""
    support = TypeSupport(model, operands, ctx.support)
    constraints = Constraints(ctx.targets, ctx.options)
    excluded = [name for name, parts in constraints.excluded().items() if parts is None]
    engines = [engine for engine in ctx.targets if engine.name not in excluded]
    unsafe = unsafe_to_lower(model, mode.low) if mode.low else {}
    chosen: dict[ir.Node, ir.DataType] = {}
    half_inputs: set[ir.Node] = set()
    free: list[ir.Node] = []
    for node, (dtype, *_) in operands.items():
        wish = mode.wish(node.op_type, dtype)
        reason = "it has _keep_dtype" if keys.KEEP_DTYPE.get(node) else unsafe.get(node)
        if mode.name.endswith("hif8"):
            wish = keeping(dtype)
        elif reason and wish != keeping(dtype):
            ctx.remark(node, f"keeps its type, as {reason}")
            wish = keeping(dtype)
        constraint = constraints.of(node)
        allowed = [e for e in engines if e.name in constraint.engines] if constraint else engines
        engine, best = _best(node, wish, support, allowed)
        if engine is None:
            continue
        chosen[node] = best
        if wish.half_inputs and best == F32 and support.takes(engine, node, F16):
            half_inputs.add(node)
        if wish.follows and best != wish.follows and support.takes(engine, node, wish.follows):
            free.append(node)
    if free and mode.low:
        lowered = lowered_for_fewest_casts(model, operands, chosen, free, mode.low)
        chosen.update(dict.fromkeys(lowered, mode.low))
    return chosen, half_inputs


def _best(
    node: ir.Node, wish: Wish, support: TypeSupport, engines: Sequence[Target]
) -> tuple[Target | None, ir.DataType]:
    """Return the first engine that takes the node in a type it may have, and the best such type.

    There is none for a node that keeps its type, as it will run on the host.
    """
    for engine in engines:
        keeps = engine.is_host or _chooses_itself(engine)
        for dtype in (support.own_type(node),) if keeps else wish.types:
            if support.takes(engine, node, dtype):
                return (None if keeps else engine), dtype
    return None, support.own_type(node)


def _warn_of_no_effect(mode: Mode, engines: Sequence[Target]) -> None:
    if mode.low is not None and not mode.name.startswith("allow_"):
        names = ", ".join(engine.name for engine in engines) or "none"
        warn(
            f"The precision mode {mode.given} changed no node. It lowers only what the mode allows "
            f"and an engine other than the CPU takes in {mode.low.numpy().name} (engines: {names})."
        )
