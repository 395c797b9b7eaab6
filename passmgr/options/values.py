"""`Options`: checked, immutable values, and what follows from them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

from passmgr.errors import OptionError
from passmgr.options import rules
from passmgr.options.ascend import environment, export, grammars, switches
from passmgr.options.fields import without_options
from passmgr.options.findings import Findings, warn
from passmgr.options.kinds import shown
from passmgr.options.settings import ARGUMENT, Setting, find, overlay, read_settings
from passmgr.options.table import OPTIONS, OptionTable

Order = Literal["stable", "bfs", "dfs", "rdfs"]

_ORDERS: dict[int | None, Order] = {0: "bfs", 1: "dfs", 2: "rdfs", 3: "stable", None: "stable"}


class Options(OptionTable):
    """passmgr's options and the Ascend adapter's, each an attribute with its own type.

    An option may be given by its name, a GE key or an ATC flag; None leaves it unset. Ascend's
    environment variables are read once, here. `load_options` adds a file and `PASSMGR_*`.

    Raises:
        OptionError: with every problem, each under its option's name.
    """

    _given: dict[str, Setting]
    _settings: dict[str, Setting]  # the given ones, and those that follow from something else
    _values: dict[str, Any]
    _device: Setting
    _environ: dict[str, str]
    _doubts: frozenset[str]

    def __init__(self, /, **values: Any) -> None:
        self._settle(values, {}, os.environ, Findings())

    @classmethod
    def of(cls, values: "Mapping[str, Any] | Options | None") -> "Options":
        """Return `values` as options. An `Options` object is returned as it is."""
        if isinstance(values, Options):
            return values
        return cls.__new__(cls)._settle(values, {}, os.environ, Findings())

    def _settle(
        self,
        arguments: object,
        weaker: Mapping[str, Setting],
        environ: Mapping[str, str],
        findings: Findings,
    ) -> Self:
        """Fill a new object with `arguments` laid over the weaker sources, and return it."""
        given = overlay(weaker, read_settings(_as_mapping(arguments).items(), ARGUMENT, findings))
        environ = environment.snapshot(environ)
        device = environment.device(given, environ, findings)
        settings = given | environment.tuning(given, environ, findings)
        if mode := given.get("experimental_accelerate_train_mode"):
            environment.check_progress(mode.value, environ, findings)
        rules.check(settings, findings)
        findings.raise_problems()
        if "graph_run_mode" in given and given["graph_run_mode"].value == 0:
            settings["enable_small_channel"] = Setting(1, "graph_run_mode")
        vars(self).update(
            _given=given,
            _settings=settings,
            _values={name: setting.value for name, setting in settings.items()},
            _device=device,
            _environ=environ,
            _doubts=frozenset(findings.doubts),
        )
        for doubt in findings.doubts:
            if doubt not in findings.warned:
                warn(doubt)
        return self

    def replace(self, /, **values: Any) -> Self:
        """Return a copy with `values` laid over these. Only what is new is warned of."""
        findings = Findings(warned=self._doubts)
        return object.__new__(type(self))._settle(values, self._given, self._environ, findings)

    def given(self, name: str) -> bool:
        """Return whether the option was given, even if as its default."""
        return find(name).name in self._given

    def source(self, name: str) -> str:
        """Return where a value came from: "default", a file, a variable, "--set" or "argument"."""
        setting = self._settings.get(find(name).name)
        return setting.source if setting else environment.DEFAULT

    def to_dict(self) -> dict[str, Any]:
        """Return what was given, as JSON data that `Options.of` reads back."""
        given = self._given
        return {
            name: row.plain(given[name].value) for name, row in OPTIONS.items() if name in given
        }

    def to_ge(self) -> dict[str, str]:
        """Return GE's init, session and graph maps, merged."""
        maps = export.ge_maps(self)
        return {key: text for scope in export.GE_SCOPES for key, text in maps[scope].items()}

    def to_atc(self) -> list[str]:
        """Return ATC's arguments, but for those that name the model, its format and the output."""
        return export.atc_arguments(self)

    @property
    def optimisation_level(self) -> int:
        """0 to 3, from `opt_level` or `oo_level`."""
        return int(self.oo_level[1:]) if self.given("oo_level") else self.opt_level

    @property
    def pass_switches(self) -> dict[str, bool]:
        """Our passes that were switched on or off, under any option, by name."""
        folding = self.oo_constant_folding if self.given("oo_constant_folding") else None
        return (
            switches.from_ascend(self.optimization_switch, folding)
            | dict.fromkeys(map(without_options, self.enable_passes), True)
            | dict.fromkeys(self.disable_passes, False)
        )

    @property
    def ge_pass_switches(self) -> dict[str, bool]:
        """GE's passes that `optimization_switch` names, for an engine to forward."""
        return switches.for_ge(self.optimization_switch)

    @property
    def topological_order(self) -> Order:
        """The order of `topo_sorting_mode`; unset, the model's own order is kept."""
        return _ORDERS[self.topo_sorting_mode]

    @property
    def strategy(self) -> str:
        """`partition_strategy` if it is given; otherwise `topo_sorting_mode` 3 means stable."""
        if self.topo_sorting_mode == 3 and not self.given("partition_strategy"):
            return "stable"
        return self.partition_strategy

    @property
    def soc(self) -> str:
        """The chip, from `soc_config` or `soc_version`."""
        return self.soc_config or self.soc_version

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes that `input_shape` gives to inputs; -1 is a variable dimension."""
        return grammars.input_shape(self.input_shape) if self.input_shape else {}

    @property
    def dimension_sizes(self) -> dict[str, int]:
        """The sizes that `input_shape` gives to named dimensions; -1 is a variable one."""
        return grammars.dimension_sizes(self.input_shape) if self.input_shape else {}

    @property
    def gears(self) -> tuple[tuple[int, ...], ...]:
        """`dynamic_dims`, parsed: for each gear, a value for each -1 of `input_shape`."""
        return grammars.dynamic_dims(self.dynamic_dims) if self.dynamic_dims else ()

    @property
    def device_id(self) -> int:
        """The logical device: `session_device_id`, ASCEND_DEVICE_ID, DEVICE_ID or else 0."""
        return int(self._device.value)

    @property
    def device_source(self) -> str:
        """Where `device_id` came from."""
        return self._device.source

    def choose_device(self) -> int:
        """Return `device_id`, for an engine that opens a real device; warn if nobody chose it."""
        if self.device_source == environment.DEFAULT:
            warn("No device is chosen, so 0 is used. Set session_device_id or ASCEND_DEVICE_ID.")
        return self.device_id

    @property
    def dump_graphs(self) -> bool:
        """Whether PRINT_MODEL asks for graph dumps."""
        return self._environ.get("PRINT_MODEL", "").lower() in ("1", "true")

    def graph_dump_folder(self) -> Path:
        """Make and return the folder of NPU_COLLECT_PATH or DUMP_GRAPH_PATH, or else `./`."""
        return environment.graph_dump_folder(self._environ, self.device_id)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"Options cannot be changed. Use options.replace({name}=...).")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"Options cannot be changed. Use options.replace({name}=None).")

    def _identity(self) -> object:
        return frozenset(self._values.items()), frozenset(self._given), self.device_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"Options({', '.join(f'{k}={v!r}' for k, v in self.to_dict().items())})"


def _as_mapping(values: object) -> Mapping[str, Any]:
    """Return a caller's `options` argument, which must be a mapping or None."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise OptionError(f"Options must be a mapping of names to values, not {shown(values)}.")
    return values
