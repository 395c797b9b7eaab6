"""The rules between options."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from passmgr.errors import listing
from passmgr.options.ascend import grammars, switches
from passmgr.options.fields import without_options
from passmgr.options.findings import Findings
from passmgr.options.kinds import shown
from passmgr.options.settings import TWINS, Setting, label
from passmgr.options.table import OPTIONS

MAX_GEARS = 100

_TRIO = ("input_shape", "dynamic_dims", "dynamic_node_type")
_MIXED = {
    "precision_mode": (
        "allow_mix_precision",
        "allow_mix_precision_fp16",
        "allow_mix_precision_bf16",
    ),
    "precision_mode_v2": ("mixed_float16", "mixed_bfloat16", "mixed_hif8"),
}


@dataclass(frozen=True)
class _View:
    """The options as rules read them. A refused one counts as given, so it is reported once."""

    settings: Mapping[str, Setting]
    refused: set[str]

    def __getitem__(self, name: str) -> Any:
        return self.settings[name].value if name in self.settings else OPTIONS[name].default

    def given(self, name: str) -> Any:
        return self.settings[name].value if name in self.settings else None

    def has(self, name: str) -> bool:
        return name in self.settings or name in self.refused

    def maybe_on(self, name: str) -> bool:
        return bool(self[name]) or name in self.refused

    def label(self, name: str) -> str:
        return label(name, self.settings[name].source) if name in self.settings else name


def check(settings: Mapping[str, Setting], findings: Findings) -> None:
    """Add every broken rule to `findings`."""
    view = _View(settings, findings.refused)
    findings.problems.extend(problem for rule in _REFUSALS for problem in rule(view))
    findings.doubts.extend(doubt for rule in _DOUBTS for doubt in rule(view))


def _precision(view: _View) -> Iterator[str]:
    if all(map(view.has, _MIXED)):
        yield f"{' and '.join(map(view.label, _MIXED))} may not both be given. Keep one."
    mixed = any(view[name] in modes or name in view.refused for name, modes in _MIXED.items())
    if view["modify_mixlist"] and not mixed:
        needed = ", or ".join(
            f"{name} as one of {listing(modes)}" for name, modes in _MIXED.items()
        )
        yield f"{view.label('modify_mixlist')} needs mixed precision: give {needed}."
    if view["optypelist_for_implmode"] and not view.has("op_select_implmode"):
        yield f"{view.label('optypelist_for_implmode')} needs op_select_implmode."


def _shapes(view: _View) -> Iterator[str]:
    given = [name for name in _TRIO if view.has(name)]
    missing = [name for name in _TRIO if name not in given]
    shapes = grammars.input_sizes(view["input_shape"]) if view["input_shape"] else []
    slots = sum(dims == -1 if isinstance(dims, int) else dims.count(-1) for _, dims in shapes)
    if given and missing and not (given == ["input_shape"] and slots == 0):
        yield (
            f"{' with '.join(map(view.label, given))} also needs {' and '.join(missing)}."
            " Only an input_shape with no -1 may stand alone."
        )
    if shapes and view["dynamic_dims"]:
        for number, profile in enumerate(grammars.dynamic_dims(view["dynamic_dims"]), 1):
            if len(profile) != slots:
                yield (
                    f"{view.label('dynamic_dims')} needs one value for each -1 in"
                    f" {view.label('input_shape')}, which has {slots};"
                    f" profile {number} has {len(profile)}."
                )
                break
    if view["compile_hybrid_mode"] == 1 and (missing or view["dynamic_node_type"] == 0):
        yield (
            f"{view.label('compile_hybrid_mode')}=1 needs input_shape, dynamic_dims"
            " and dynamic_node_type=1."
        )


def _context(view: _View) -> Iterator[str]:
    if not view.has("max_context"):
        for name in ("prefill_chunk", "cache_inputs", "mask_input", "positions_input"):
            if view[name]:
                yield f"{view.label(name)} needs max_context, the most tokens that the cache holds."
    elif view["max_context"]:
        if (view["prefill_chunk"] or 1) > view["max_context"]:
            yield f"{view.label('prefill_chunk')} is over {view.label('max_context')}. Lower it."
        is_lazy = view["dynamic_graph_execute_mode"] == "lazy_recompile"
        for name in ("dynamic_dims", "dynamic_input")[: 1 + is_lazy]:
            if view[name]:
                yield f"{view.label('max_context')} makes its own gears. Drop {view.label(name)}."


def _compression(view: _View) -> Iterator[str]:
    if view["enable_compress_weight"] and view["compress_weight_conf"]:
        yield (
            f"{view.label('enable_compress_weight')} and {view.label('compress_weight_conf')}"
            " may not both be on. Compress the whole graph or the listed nodes."
        )


def _folders(view: _View) -> Iterator[str]:
    for name in ("dump_path", "work_path"):
        users = " and ".join(view.label(user) for user in OPTIONS[name].needs if view[user])
        if not users or name in view.refused:
            continue
        if not view[name]:
            yield f"{users} needs {name}, an existing folder that is readable and writable."
        elif not os.access(view[name], os.F_OK) or not Path(view[name]).is_dir():
            yield f"{view.label(name)}: {view[name]!r} is not a folder, and {users} needs one."
        elif not os.access(view[name], os.R_OK | os.W_OK | os.X_OK):
            yield f"{view.label(name)}: the folder {view[name]!r} is not readable and writable."


def _contradictions(view: _View) -> Iterator[str]:
    for (ours, theirs), spelling in TWINS.items():
        both = ours in view.settings and theirs in view.settings
        if both and view[theirs] not in ("", spelling.format(view[ours])):
            yield (
                f"{view.label(ours)} is {shown(view[ours])} but {view.label(theirs)} is"
                f" {shown(view[theirs])}. They set the same thing: keep one."
            )
    least, most = "min_partition_nodes", "max_partition_nodes"
    if view[least] and view[most] and view[least] > view[most]:
        yield f"{view.label(least)} is over {view.label(most)}. Swap them."
    if torn := sorted({*map(without_options, view["enable_passes"])} & {*view["disable_passes"]}):
        yield (
            f"{view.label('enable_passes')} and {view.label('disable_passes')}"
            f" both name {listing(torn)}. Keep one."
        )


def _deprecations(view: _View) -> Iterator[str]:
    for name in view.settings:
        if (successor := OPTIONS[name].deprecated) is not None:
            advice = f"Use {successor}." if successor else "It has no replacement."
            yield f"{view.label(name)} is deprecated. {advice}"


def _switched_off(view: _View) -> Iterator[str]:
    for name in view.settings:
        row = OPTIONS[name]
        is_off = row.needs and not any(map(view.maybe_on, row.needs))
        if is_off and view[name] not in ("", row.default):
            yield f"{view.label(name)} is ignored unless {' or '.join(row.needs)} is on."


def _overruled(view: _View) -> Iterator[str]:
    if view["graph_run_mode"] == 0 and view.given("enable_small_channel") == 0:
        yield f"{view.label('enable_small_channel')} is 0, but graph_run_mode=0 forces it to 1."
    if view["topo_sorting_mode"] == 3 and view.given("partition_strategy") not in (None, "stable"):
        yield (
            f"{view.label('topo_sorting_mode')}=3 asks for the stable strategy,"
            f" but {view.label('partition_strategy')} overrules it."
        )
    asked = switches.from_ascend(view["optimization_switch"], view.given("oo_constant_folding"))
    for name, state in (("enable_passes", True), ("disable_passes", False)):
        if torn := [item for item in view[name] if asked.get(item, state) != state]:
            yield (
                f"{view.label(name)} overrules optimization_switch or oo_constant_folding"
                f" for {listing(torn)}."
            )


def _vendor_advice(view: _View) -> Iterator[str]:
    """Yield a warning for each broken rule that the vendor states but does not enforce."""
    if view["enable_dump"] and view["enable_dump_debug"]:
        yield "enable_dump and enable_dump_debug are both on, which GE does not support."
    if view["compile_dynamic_mode"] and view["dynamic_dims"]:
        yield "compile_dynamic_mode is on with dynamic_dims, which GE does not support."
    if view["variable_placement"] == "Host" and not view["mix_compile_mode"]:
        yield f"{view.label('variable_placement')} is Host, which needs mix_compile_mode in GE."
    if view["dynamic_dims"] and not 2 <= view["dynamic_dims"].count(";") + 1 <= MAX_GEARS:
        yield f"{view.label('dynamic_dims')} should have 2 to {MAX_GEARS} profiles for GE and ATC."
    if view["auto_tune_mode"]:
        yield f"{view.label('auto_tune_mode')} is refused by current GE and ATC. Use aoe_mode."


_Rule = Callable[[_View], Iterator[str]]
_REFUSALS: tuple[_Rule, ...] = (
    _precision,
    _shapes,
    _context,
    _compression,
    _folders,
    _contradictions,
)
_DOUBTS: tuple[_Rule, ...] = (_deprecations, _switched_off, _overruled, _vendor_advice)
