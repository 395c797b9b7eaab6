"""Compiling for the gears of `dynamic_dims` or `max_context`, or for each shape that is met."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import ClassVar

import onnx_ir as ir

from passmgr.compiler.plan.bound_plan import standalone
from passmgr.compiler.plan.passes import RequiredPass, current_plan
from passmgr.errors import OptionError, PassmgrWarning
from passmgr.ir.analysis.declared_types import infer_types
from passmgr.ir.analysis.gears import gear_facts
from passmgr.ir.copying import copy_model
from passmgr.options import Options
from passmgr.options.ascend import grammars
from passmgr.passes.fix_shapes import dimension_names, fix_shapes, input_sizes
from passmgr.passes.freeze_weights import freeze_weights
from passmgr.protocols.errors import blamed_on
from passmgr.protocols.gears import CONTENTS, SHAPES, GearsRefused, Row, mark
from passmgr.protocols.passes import Context
from passmgr.protocols.target import Target
from passmgr.runtime.artifact import notes
from passmgr.runtime.artifact.decoder import Decoder, interface_by_tokens
from passmgr.runtime.artifact.gear_folder import Shapes, share_weights
from passmgr.runtime.artifact.interface import interface_of
from passmgr.runtime.compiled import CompiledModel, ShapedModel

MAX_GEARS = 256

Compiler = Callable[[Callable[[], ir.Model]], CompiledModel]


def is_lazy(options: Options) -> bool:
    """Tell whether each new shape is to be compiled for."""
    return options.dynamic_input and options.dynamic_graph_execute_mode == "lazy_recompile"


def is_shaped(options: Options) -> bool:
    """Tell whether the options ask for several builds."""
    return bool(options.dynamic_dims or options.max_context) or is_lazy(options)


def gear_shapes(model: ir.Model, options: Options) -> list[Shapes]:
    """Return the inputs' shapes in each gear, once each."""
    gears = dict.fromkeys(options.gears)
    if len(gears) > MAX_GEARS:
        raise OptionError(
            f"dynamic_dims has {len(gears):,} gears, over the limit of {MAX_GEARS}. "
            "Keep the commonest, and set compile_hybrid_mode=1 for the rest."
        )
    return [_shapes_in_gear(model, options, iter(gear)) for gear in gears]


def _shapes_in_gear(model: ir.Model, options: Options, gear: Iterator[int]) -> Shapes:
    """Return the shapes of the listed inputs, and of those with a dimension that the gear names."""
    shapes: dict[str, tuple[int, ...]] = {}
    dims: dict[str, int] = {}
    for name, given in grammars.input_sizes(options.input_shape or ""):
        if isinstance(given, int):
            dims[name] = next(gear) if given < 0 else given
        else:
            shapes[name] = tuple(next(gear) if dim < 0 else dim for dim in given)
    sizes, names = input_sizes(model, shapes, dims), dimension_names(model)
    varying = {name for name, size in options.dimension_sizes.items() if size < 0}
    for (holder, _), name in names.items():
        if name in varying and holder in sizes:
            if -1 in sizes[holder]:
                axis = sizes[holder].index(-1)
                raise OptionError(
                    f"input_shape: a gear fixes all of input {holder!r}, and its dimension "
                    f"{names.get((holder, axis), axis)!r} has no size. Give it one, or -1."
                )
            shapes[holder] = tuple(sizes[holder])
    return shapes


class GearBuilder:
    """Compiles copies of one model for the gears, and later for other shapes.

    Args:
        build: Compiles the model that its argument returns, which it may call again.
    """

    def __init__(self, model: ir.Model, options: Options, build: Compiler) -> None:
        if options.freeze_weights:
            freeze_weights(model)
        fix_shapes(model, options.input_shapes, options.dimension_sizes)
        self._model, self._options, self._build = model, options, build
        self._gears: list[tuple[Shapes, CompiledModel]] = []
        self._lock = threading.Lock()  # the copies share tensors, which serialising renames

    def compile(self, targets: Sequence[Target]) -> ShapedModel:
        """Compile the gears, in as few builds as the targets allow."""
        options = self._options
        with ExitStack() as on_failure:
            pending = _groups(gear_shapes(self._model, options), _most_at_once(targets))
            while pending:
                group = pending.pop(0)
                try:
                    compiled = on_failure.enter_context(self._compile_for(*group))
                except GearsRefused as refusal:
                    if len(group) == 1:
                        raise
                    cause = refusal.reason or refusal
                    message = (
                        f"Each gear is compiled by itself, with its own weights, since {cause}."
                    )
                    warnings.warn(message, PassmgrWarning, stacklevel=2)
                    pending[:0] = _groups(group, 1)
                else:
                    self._gears += [(shapes, compiled) for shapes in group]
            is_hybrid = options.compile_hybrid_mode == 1 and not is_lazy(options)
            dynamic = self._compile_for({}) if is_hybrid else None
            on_failure.pop_all()
        recompile = self._compile_for if is_lazy(options) else None
        return ShapedModel(interface_of(self._model), self._gears, dynamic, recompile, options)

    def _compile_for(self, *group: Shapes) -> CompiledModel:
        with self._lock:
            compiled = self._build(functools.partial(self._copy_for, group))
        share_weights(compiled.folder, [first.folder for _, first in self._gears[:1]])
        return compiled

    def _copy_for(self, group: Sequence[Shapes]) -> ir.Model:
        twin = copy_model(self._model)
        if len(group) == 1:
            fix_shapes(twin, group[0])
        else:
            _mark_inputs(twin, group)
        return twin


def decoder_gears(
    model: ir.Model,
    options: Options,
    build: Callable[[Callable[[], ir.Model], Options], CompiledModel],
) -> ShapedModel:
    """Compile a language model for a chunk of a prompt, and for a single token."""
    from passmgr.passes.fix_cache import chunk_of

    gears: list[tuple[Shapes, CompiledModel]] = []
    with ExitStack() as on_failure:
        for tokens in dict.fromkeys((chunk_of(options), 1)):
            own = options.replace(prefill_chunk=tokens)
            compiled = on_failure.enter_context(build(functools.partial(copy_model, model), own))
            share_weights(compiled.folder, [first.folder for _, first in gears])
            decoder = notes.find(compiled.interface, Decoder)
            assert decoder is not None
            inputs = (v for v in compiled.interface.graph.inputs if v.name in decoder.token_inputs)
            gears.append(({v.name or "": v.shape.numpy() for v in inputs if v.shape}, compiled))
        on_failure.pop_all()
    assert decoder is not None
    return ShapedModel(interface_by_tokens(compiled.interface, decoder), gears, None, None, options)


def _most_at_once(targets: Sequence[Target]) -> int:
    """Return how many gears one build may serve. A host behind the devices takes any shape."""
    judged = targets[:-1] if targets[1:] and targets[-1].is_host else targets
    return max(1, min((target.max_gears for target in judged), default=1))


def _groups(gears: Sequence[Shapes], most: int) -> list[Sequence[Shapes]]:
    """Deal the gears into the fewest groups, of nearly one size."""
    total, count = len(gears), -(-len(gears) // most)
    return [gears[total * n // count : total * (n + 1) // count] for n in range(count)]


def _mark_inputs(model: ir.Model, group: Sequence[Shapes]) -> None:
    """Mark also the inputs that `input_shape` leaves out, where a named dimension fixes them."""
    common = {
        name: [
            s[0] if len(set(s)) == 1 else -1 for s in zip(*(g[name] for g in group), strict=True)
        ]
        for name in group[0]
    }
    fix_shapes(model, common)
    rows: dict[str | None, list[tuple[int, ...]]] = {}
    for shapes in group:
        for name, sizes in input_sizes(model, shapes, {}).items():
            if -1 not in sizes:
                rows.setdefault(name, []).append(tuple(sizes))
    for value in model.graph.inputs:
        found = rows.get(value.name, [])
        is_known = len(found) == len(group) and isinstance(value.type, ir.TensorType)
        mark_shapes(value, found if is_known else [])


class MarkGears(RequiredPass):
    """Note each value's shape in each gear, for the engines to judge nodes by."""

    name: ClassVar[str] = "mark-gears"
    phase = "place"
    before: ClassVar[tuple[str, ...]] = ("place",)

    def run(self, model: ir.Model, ctx: Context) -> bool:
        return _has_gears(model) and (infer_types(model) | _mark_results(model))


class CheckGears(RequiredPass):
    """Ask the engines whether their partitions can take the gears, before any is compiled."""

    name: ClassVar[str] = "check-gears"
    phase = "compile"
    before: ClassVar[tuple[str, ...]] = ("schedule",)
    annotates = True

    def run(self, model: ir.Model, ctx: Context) -> bool:
        if not _has_gears(model):
            return False
        plan = current_plan(ctx)
        # The engines' passes may have made new values.
        has_passes = bool(ctx.options.engine_passes) or any(t.passes for t in ctx.targets)
        changed = has_passes and _mark_results(model)
        for part in plan.partitions:
            if (judge := plan.placement.targets[part.engine].gear_refusal) and not part.opened:
                with blamed_on(f"The engine {part.engine!r} failed to judge partition {part.rank}"):
                    reason = judge(standalone(model, part))
                if reason:
                    raise GearsRefused(reason)
        return changed


def mark_shapes(value: ir.Value, shapes: Sequence[Row]) -> None:
    """Declare the sizes that all gears agree on, and mark the value if there are others."""
    if len({len(shape) for shape in shapes}) > 1:
        raise GearsRefused(f"the rank of {value.name!r} depends on the gear")
    mark(value, SHAPES, shapes if len(set(shapes)) > 1 else ())
    if shapes:
        old = value.shape if value.shape is not None and len(value.shape) == len(shapes[0]) else ()
        names = [None if isinstance(dim, int) else dim for dim in old] or [None] * len(shapes[0])
        columns = zip(zip(*shapes, strict=True), names, strict=True)
        value.shape = ir.Shape([s[0] if len(set(s)) == 1 else name for s, name in columns])


def _has_gears(model: ir.Model) -> bool:
    return any(SHAPES in value.metadata_props for value in model.graph.inputs)


def _mark_results(model: ir.Model) -> bool:
    """Mark the values that nodes make, and return whether any mark or shape changed."""
    changed = False
    known = gear_facts(model)
    if known.may_fail:
        raise GearsRefused("a branch or a loop's body does not suit the shapes of every gear")
    for value in known.facts:
        if isinstance(value.type, ir.TensorType):
            before = value.shape, dict(value.metadata_props)
            mark_shapes(value, known.shapes(value))
            mark(value, CONTENTS, known.contents(value))
            changed |= before != (value.shape, value.metadata_props)
    return changed
