"""The one place where a pipeline is assembled: named phases, filled by the options."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from passmgr.errors import OptionError, PassmgrWarning, PipelineError, suggest
from passmgr.options import Options
from passmgr.options.fields import without_options, write_value
from passmgr.pipeline import PassManager
from passmgr.pipeline.catalog import Catalog
from passmgr.pipeline.steps import Step, as_steps, passes_of, regrouped
from passmgr.pipeline.text import parse_steps
from passmgr.protocols.passes import Pass

# A fixed sequence, not a `repeat`: each pass settles its own chains in one sweep, so the time
# stays linear and no model can exhaust a cap on the rounds.
STANDARD: dict[str, str] = {
    "canonicalize": "dce,fold-conditions,fold-constants,share-weights,cse",
    "simplify": (
        "fold-shapes,fold-constants,fold-conditions,remove-noops,merge-chains,share-weights,cse,"
        "fold-shapes,fold-constants,remove-noops,merge-chains"
    ),
    "fuse": "fuse-conv-bn,fuse-matmul-add,layer-norm,gelu",
    "cleanup": "share-weights,cse,dce,infer-shapes",
}

OPTIMISATION_PHASES = ("canonicalize", "simplify", "fuse", "cleanup")
_BUILT_IN = {
    "prepare": (
        "set-attributes",
        "freeze-weights",
        "fix-shapes",
        "fix-cache",
        "watch",
        "keep-functions",
    ),
    **dict.fromkeys(OPTIMISATION_PHASES, ()),
    "place": ("early-passes", "legalize", "precision", "mark-dumps", "mark-gears", "place"),
    "partition": ("partition",),
    "engine-passes": ("engine-passes",),
    "compile": ("check-gears", "schedule", "compile", "package"),
}
"""The phases in order, each with the passes that are put in it whatever optimises the model."""
PHASES = tuple(_BUILT_IN)
_PHASE_OF = {name: phase for phase, names in _BUILT_IN.items() for name in names}
_REQUIRED = (
    "set-attributes",
    "place",
    "partition",
    "engine-passes",
    "schedule",
    "compile",
    "package",
)


def default_pipeline(
    options: Options | Mapping[str, Any] | None = None,
    *,
    optimise: bool = True,
    until: str = "compile",
    custom: PassManager | None = None,
    passes: Any = (),
    folder: str | None = None,
    expose: bool = False,
    engines_named: bool = False,
) -> PassManager:
    """Build the pipeline that the options ask for.

    Args:
        options: Gives the optimisation level, the switches, and `pipeline`, which replaces the
            optimisation phases and is not filtered by the level.
        optimise: False leaves the built-in optimisation phases empty. What the options ask for
            by name still runs.
        until: The last phase.
        custom: Stands for the option `pipeline`, and may hold passes that are not installed.
        passes: Passes or their text, to add as `enable_passes` does, but in this order.
        folder: Where the compiled model goes.
        expose: Have every inner value leave its partition, as for dumps.
        engines_named: The caller has engines, as if the option named them. A pipeline that only
            optimises then legalizes too.

    Raises:
        OptionError: A switch names no pass, or turns off one that is required.
        PipelineError: The text is wrong, or the enabled passes cannot be ordered.
    """
    options = Options.of(options)
    if until not in PHASES:
        raise PipelineError(f"There is no phase {until!r}. The phases are {', '.join(PHASES)}.")
    wanted = PHASES[: PHASES.index(until) + 1]
    catalog = Catalog(custom.passes if custom else ())
    switches, given = _checked_switches(options, catalog), _given(options, passes, catalog)
    for name in (pass_.name for pass_ in passes_of(given)):
        if not switches.setdefault(name, True):
            raise OptionError(f"The pass {name!r} is given, and also switched off. Drop one.")

    phases: dict[str, list[Step]] = {phase: [] for phase in PHASES}
    if custom is None and options.pipeline is not None:
        custom = PassManager.parse(options.pipeline)
    if custom is not None:
        _spread(custom.steps, phases)
    elif optimise:
        for phase in OPTIMISATION_PHASES:
            phases[phase] = _built_in(STANDARD[phase])
    level = options.optimisation_level if custom is None else None
    phases = {phase: _filtered(steps, switches, level) for phase, steps in phases.items()}

    present = {pass_.name for steps in phases.values() for pass_ in passes_of(steps)}
    places, is_named = "place" in wanted, engines_named or options.given("engines")
    is_usual = optimise and (places or (until == "cleanup" and is_named and custom is None))
    is_on = switches.get("legalize", is_usual and options.optimisation_level >= 1)
    if switches.get("legalize") and not options.legalize:
        raise OptionError("The pass 'legalize' is switched on, and legalize is false. Drop one.")
    if is_on and options.legalize and "legalize" not in present:
        present.add("legalize")
        if places:
            _insert("legalize", phases["place"])
        else:
            phases["cleanup"] += _built_in("legalize")
    enabled = [name for name, on in switches.items() if on]
    own, added = {pass_.name for pass_ in passes_of(given)}, list[Step]()
    added += (_enabled(name) for name in sorted({*enabled} - {*present, *_REQUIRED, *own}))
    known = {*present, *_REQUIRED}
    in_place = {s.name: s for s in reversed(given) if isinstance(s, Pass) and s.name in known}
    added += (step for step in given if not any(step is other for other in in_place.values()))
    # An enabled pass may order itself against any required one, even past the last phase.
    needed = [name for name in _REQUIRED if added or _PHASE_OF[name] in wanted]
    for name in (
        *needed,
        *_asked_for(options, switches, wanted, optimise, expose, {*present, *enabled}),
    ):
        if name not in present:
            _insert(name, phases[_PHASE_OF[name]])
    phases = {phase: _replaced(steps, in_place) for phase, steps in phases.items()}
    if added:
        from passmgr.pipeline.ordering import arrange

        phases = arrange(phases, added)
    _warn_of_cut([step for phase in PHASES[len(wanted) :] for step in phases[phase]], until)
    steps = [step for phase in wanted for step in phases[phase]]
    if folder is not None:
        (saving,) = _built_in(f"compile{{folder={write_value(folder)}}}")
        steps = [saving if isinstance(s, Pass) and s.name == "compile" else s for s in steps]
    return PassManager(steps)


def _asked_for(
    options: Options,
    switches: Mapping[str, bool],
    wanted: Sequence[str],
    optimise: bool,
    expose: bool,
    present: Collection[str],
) -> list[str]:
    """Return the passes that the options for shapes, precision and dumps still call for."""
    mode = options.precision_mode_v2 or options.precision_mode
    lowers = mode not in (None, "origin", "must_keep_origin_dtype")
    runs, dumps = "compile" in wanted, options.enable_dump or options.enable_dump_debug
    asked = {
        "freeze-weights": options.freeze_weights,
        "fix-shapes": bool(options.input_shape),
        "fix-cache": bool(options.max_context),
        "watch": runs and (dumps or bool(options.watch)),
        "precision": lowers and "place" in wanted,
        "mark-dumps": runs and (dumps or expose),
    }
    for name in asked:
        if asked[name] and switches.get(name) is False:
            raise OptionError(f"The options need the pass {name!r}, and switch it off. Drop one.")
    if options.dynamic_dims and not runs:
        message = "dynamic_dims acts when a model is compiled. Here each -1 stays variable."
        warnings.warn(message, PassmgrWarning, stacklevel=3)
    if lowers and not asked["precision"] and "precision" not in present:
        message = f"The precision mode {mode} acts when a model is placed, so here it does nothing."
        warnings.warn(message, PassmgrWarning, stacklevel=3)
    # Only the engines can tell whether a node must be raised, so the pass is there to ask them.
    asked["precision"] |= optimise and "place" in wanted and switches.get("precision", True)
    for name in ("keep-functions", "early-passes"):  # which do nothing for most engines
        asked[name] = optimise and "place" in wanted and switches.get(name, True)
    asked["mark-gears"] = asked["check-gears"] = runs and bool(options.dynamic_dims)
    return [name for name in asked if asked[name] and name not in present]


def _insert(name: str, steps: list[Step]) -> None:
    """Put a built-in pass into its phase, beside those that it must precede or follow."""
    order = _BUILT_IN[_PHASE_OF[name]]
    own = order.index(name)
    held = [{pass_.name for pass_ in passes_of([step])} for step in steps]
    later = [at for at, names in enumerate(held) if names.intersection(order[own + 1 :])]
    earlier = [at + 1 for at, names in enumerate(held) if names.intersection(order[:own])]
    at = later[0] if later else max(earlier, default=0)
    steps[at:at] = _built_in(name)


def _built_in(text: str) -> list[Step]:
    return parse_steps(text, Catalog(prefer_built_in=True))


def _checked_switches(options: Options, catalog: Catalog) -> dict[str, bool]:
    for name, on in options.pass_switches.items():
        if not catalog.has(name):
            hint = suggest(name, catalog.names(name)) or " `passmgr list passes` shows them."
            raise OptionError(
                f"The options switch {'on' if on else 'off'} the pass {name!r}, "
                f"and none of that name is installed.{hint}"
            )
        if not on and name in _REQUIRED:
            raise _cannot_switch_off(name)
    return options.pass_switches


def _cannot_switch_off(name: str) -> OptionError:
    return OptionError(f"The pass {name!r} is required, and cannot be switched off.")


def _enabled(name: str) -> Pass:
    return next(passes_of(parse_steps(name, Catalog())))


def _given(options: Options, passes: Any, catalog: Catalog) -> list[Step]:
    """Return the passes that are enabled with options, and then those of the argument."""
    is_list = isinstance(passes, Iterable) and not isinstance(passes, str | Mapping)
    items = [text for text in options.enable_passes if text != without_options(text)]
    items += passes if is_list else [] if passes is None else [passes]
    read = (parse_steps(i, catalog) if isinstance(i, str) else as_steps([i]) for i in items)
    return [step for steps in read for step in steps]


def _replaced(steps: Sequence[Step], passes: Mapping[str, Pass]) -> list[Step]:
    """Put each of the passes in the place of those of its name."""
    return [
        passes.get(s.name, s) if isinstance(s, Pass) else regrouped(s, _replaced(s.steps, passes))
        for s in steps
    ]


def _spread(steps: Sequence[Step], phases: dict[str, list[Step]]) -> None:
    """Deal a user's steps to the phases, in their order: a required pass starts its own phase."""
    names = {pass_.name for pass_ in passes_of(steps)}
    # The passes that go with `place` are ordinary ones in a pipeline that does not name it.
    starters = {*_REQUIRED, "check-gears", *(_BUILT_IN["place"] if "place" in names else ())}
    phase_of = {name: _PHASE_OF[name] for name in starters}
    current = "prepare" if "set-attributes" in names else "simplify"
    for step in steps:
        own = [phase_of[pass_.name] for pass_ in passes_of([step]) if pass_.name in phase_of]
        current = max([current, *own], key=PHASES.index)
        phases[current].append(step)
        if current == "prepare" and own:
            current = "simplify"


def _filtered(steps: Sequence[Step], switches: Mapping[str, bool], level: int | None) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        if not isinstance(step, Pass):
            if inner := _filtered(step.steps, switches, level):
                kept.append(regrouped(step, inner))
        elif step.required and switches.get(step.name) is False:
            raise _cannot_switch_off(step.name)
        elif step.required or switches.get(step.name, level is None or step.level <= level):
            kept.append(step)
    return kept


def _warn_of_cut(steps: Sequence[Step], until: str) -> None:
    for pass_ in passes_of(steps):
        is_usual = pass_.name in _PHASE_OF
        if not is_usual and until not in OPTIMISATION_PHASES[:-1]:
            message = (
                f"The pass {pass_.name!r} does not run, as it comes after the phase {until!r}."
            )
            warnings.warn(message, PassmgrWarning, stacklevel=3)
