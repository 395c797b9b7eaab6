"""An engine, resolved once into a checked record. No other module looks for its members."""

import difflib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from passmgr.errors import EngineError, PassmgrWarning, listing
from passmgr.options import Options
from passmgr.options.braces import in_braces
from passmgr.options.fields import without_options
from passmgr.protocols.costs import Costs
from passmgr.protocols.devices import Device, DeviceSpec
from passmgr.protocols.engine_options import installed_engine, is_installed, options_set, saved
from passmgr.protocols.engines import BuildContext, Engine, Executable, Verdict, call_compile
from passmgr.protocols.errors import blamed_on
from passmgr.protocols.isolation.calls import Calls
from passmgr.protocols.isolation.narrowing import NarrowingSupport
from passmgr.protocols.isolation.transfer import pack_operators, unpack_operators
from passmgr.wording import Simulated, title

DEFAULT_HOST = "cpu"
"""The installed engine that is the host where no other is."""
IF_LAST = "if last"
"""As `is_host`: the engine is the host if it ends a list of several that has no other host."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Target:
    """An engine with all its optional members, checked, and with their defaults filled in.

    An engine declares each as an attribute or a method of the same name.

    Attributes:
        engine: The object that the user or the plugin gave.
        is_host: It gets the nodes that are forced onto the host.
        simulated: No real device computes. It is ``"emulated"`` if an emulator runs the real code.
        stands_in: It only stands for an engine that a GE dump names.
        loader: The installed engine that loads what it compiles, if that is another or has options.
        option_names: The options that it reads.
        sub_engines: The names that its verdicts may give.
        aliases: Other names that a pin may use, each for some of its sub-engines.
        shared_streams: Sub-engines that have no stream of their own, with the one that they use.
        attaches_to: Another engine, whose streams it uses.
        min_partition_nodes: A smaller partition goes to the next engine.
        max_partition_nodes: A larger partition is cut.
        separates_shapes: Nodes with static shapes and those without never share a partition.
        opens_control_flow: It leaves every If, Loop and Scan to the executor, and gets the bodies.
        by_signature: Its verdict on a node depends on no name and no other node, so it may be
            shown only one node of each signature.
        needs_types: It cannot run a partition that has an input of no known type.
        veto: Given a finished partition, returns why the engine will not have it, or None.
        passes: What it runs on each of its partitions: a pipeline's text, or passes.
        early_passes: What it runs before nodes are placed, to fuse what it would refuse in pieces.
        costs: Its speeds, for placing by cost and for estimates.
        computes_in: The narrowest float type that it computes in, whatever the model says, such
            as ``float16``. Checks allow for that rounding.
        isolated: `support` and `compile` run in a child process, which may crash or hang.
        parallel: It may compile in several threads.
        version: Counts in the cache's key, where there is no `compile_key`.
        weights_as_inputs: It takes weights as inputs, so that alike layers share one compile.
        link: Gives a shared compile one partition's names and weights.
        needs_link: If false, a partition that shares nothing keeps its weights, and is not linked.
        reads_names: What it compiles depends on names, so only equal names share a compile.
        max_gears: The most gears in one compile. It needs `gear_refusal`.
        gear_refusal: Returns why a partition needs a static build for each gear, or None.
        device_spec: What the method of that name returned; None if it runs as host tasks.
        open_device: Opens its device, by number.
    """

    engine: Engine
    name: str
    support: Callable[[ir.Model], Mapping[ir.Node, Verdict]]
    is_host: bool = False
    simulated: Simulated = False
    stands_in: bool = False
    loader: str | None = None
    option_names: Sequence[str] = ()
    sub_engines: Sequence[str] = ()
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    shared_streams: Mapping[str, str] = field(default_factory=dict)
    attaches_to: str | None = None
    min_partition_nodes: int | None = None
    max_partition_nodes: int | None = None
    separates_shapes: bool = False
    opens_control_flow: bool = False
    by_signature: bool = False
    needs_types: bool = False
    veto: Callable[[ir.Model], str | None] | None = None
    passes: str | Iterable[Any] = ()
    early_passes: str | Iterable[Any] = ()
    costs: Costs | None = None
    computes_in: str | None = None
    isolated: bool = False
    parallel: bool = False
    version: object = None
    weights_as_inputs: bool = False
    link: Callable[..., None] | None = None
    needs_link: bool = True
    reads_names: bool = False
    max_gears: int = 1
    gear_refusal: Callable[[ir.Model], str | None] | None = None
    device_spec: DeviceSpec | None = None
    open_device: Callable[[int], Device] | None = None
    _calls: Calls | None = None
    _settings: str = ""

    @classmethod
    def of(cls, engine: object, options: Options | None = None) -> "Target":
        """Resolve an engine or its class, after configuring it if there are `options`.

        Raises:
            EngineError: It is no engine, fails to start, or has a member of the wrong kind.
        """
        return engine if isinstance(engine, Target) else cls._of(engine, options)

    @classmethod
    def _of(
        cls, engine: object, options: Options | None, written: Mapping[str, Any] | None = None
    ) -> "Target":
        with blamed_on(f"The engine {getattr(engine, 'name', engine)!r} failed to start"):
            made: Any = engine() if isinstance(engine, type) else engine
            kind, own = type(made), written or options_set(made)
            if options is not None and hasattr(made, "configured"):
                made = made.configured(options)
            lacking = [member for member in _REQUIRED if getattr(made, member, None) is None]
            given = {} if lacking else _members(made)
        if hasattr(made, "__array__"):  # as in compile(module, x)
            raise EngineError(
                f"A {type(made).__name__} is no engine. Give a module and its example inputs "
                "together, as in compile((module, inputs), engines)."
            )
        if lacking or not isinstance(made.name, str):
            raise EngineError(
                f"{made!r} is no engine: it lacks {', '.join(lacking) or 'a name'}. Give an "
                "engine's name, a TOML file, or an object with name, support, compile and load."
            )
        _warn_of_near_misses(made)
        if (kept := saved(made, own)) and type(made) is kind and is_installed(made):
            given.setdefault("loader", made.name + in_braces(kept))
        target = cls(engine=made, _settings=in_braces(own), **_checked(given))
        return target.isolate((options or Options()).engine_timeout) if target.isolated else target

    def isolate(self, seconds: float) -> "Target":
        """Return it with `support` and `compile` in a child process, for at most so long each."""
        calls = Calls(self.engine, seconds)
        support = NarrowingSupport(self.title, calls)
        return replace(self, isolated=True, support=support, _calls=calls)

    @property
    def title(self) -> str:
        """Its name as every output shows it."""
        return title(self.name, self.simulated)

    @property
    def compile_key(self) -> str | None:
        """Text that stands for its version and settings. Only its compiler's machine may know."""
        own: str | None = getattr(self.engine, "compile_key", None)
        return f"{own}{self._settings}" if own is not None and self._settings else own

    @property
    def compiler_version(self) -> str | None:
        """Its compiler's name and version, for people. Only its compiler's machine may know."""
        return getattr(self.engine, "compiler_version", None)

    def compile(self, part: ir.Model, out: Path, build: BuildContext | None = None) -> None:
        """Have the engine compile a partition into the folder `out`."""
        if self._calls is None:
            call_compile(self.engine, part, out, build)
        else:
            self._calls.compile(part, out, build)

    def apply(self, task: Callable[[Engine], Any]) -> Any:
        """Return what a picklable function makes of the engine: in its child, if it is isolated."""
        return task(self.engine) if self._calls is None else self._calls.apply(task)

    def load(self, out: Path) -> Executable:
        """Have the engine open what it compiled."""
        return self.engine.load(out)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the engine alone, since a member of its class may not be picklable."""
        seconds = self._calls and self._calls.seconds
        return _received, (self.engine, self._settings, seconds, pack_operators())


def _received(engine: Engine, settings: str, seconds: float | None, operators: bytes) -> Target:
    unpack_operators(operators)
    target = replace(Target.of(engine), _settings=settings)
    return target if seconds is None else target.isolate(seconds)


_REQUIRED = ("name", "support", "compile", "load")
_MEMBERS = [member.name for member in fields(Target)[1:] if not member.name.startswith("_")]
_ASKED_LATE = ("configured", "compile_key", "compiler_version", "api_version")
_OPTIONAL = {*_MEMBERS, *_ASKED_LATE} - {*_REQUIRED}
_METHODS = ("veto", "link", "gear_refusal", "open_device")
_FLOATS = ("float16", "bfloat16", "float32")
_NEAR = 0.85
"""Close enough for one slip in a short name, and not for `loaded` or `passed`."""


def resolve(engines: Iterable[object], options: Options | None = None) -> list[Target]:
    """Resolve engines that are used together, by priority, and give one the role of host.

    The host is the engine that sets `is_host`, or else the one named ``cpu``, or else the last of
    several if it is derived from ``cpu`` and really computes on the host.
    """
    targets = [Target.of(engine, options) for engine in engines]
    names = [target.name for target in targets]
    for name in names:
        if names.count(name) > 1:
            raise EngineError(f"Two of the engines are named {name!r}. Drop or rename one.")
    hosts = [target for target in targets if target.is_host]
    if len(hosts) > 1:
        hosts = [target for target in hosts if target.name != DEFAULT_HOST]
    if len(hosts) > 1:
        raise EngineError(f"{listing(t.name for t in hosts)} each set is_host. Only one may.")
    if not hosts and len(targets) > 1:
        last = targets[-1]
        is_willing = getattr(last.engine, "is_host", None) == IF_LAST
        hosts = [last] if is_willing and not (last.simulated or last.device_spec) else []
    return [t if t.is_host == (t in hosts) else replace(t, is_host=t in hosts) for t in targets]


def installed_target(text: str, options: Options, *, is_stored: bool = False) -> Target:
    """Return the engine that is installed under a name, which options may follow, resolved."""
    name, (engine, written) = without_options(text), installed_engine(text, is_stored=is_stored)
    target = Target._of(engine, options, written)
    if target.name != name:
        raise EngineError(
            f"The engine installed as {name!r} calls itself {target.name!r}. Make them the same."
        )
    return target


def _members(engine: Any) -> dict[str, Any]:
    given = {name: value for name in _MEMBERS if (value := getattr(engine, name, None)) is not None}
    if "device_spec" in given:
        given["device_spec"] = given["device_spec"]()
    if not given.get("weights_as_inputs") or not _says(
        engine, "weights_as_inputs", "compile", "load"
    ):
        given |= {"weights_as_inputs": False, "link": None}
    if not _says(engine, "needs_link", "compile", "link", "load"):
        given["needs_link"] = True
    if given.get("isolated") or not _says(engine, "by_signature", "support"):
        given["by_signature"] = False
    return given


def _says(engine: object, member: str, *methods: str) -> bool:
    """A subclass with one of the methods of its own must say so again, and so must a wrapper."""
    deciding = (
        own for own in _declarations(engine) if not own.keys().isdisjoint((member, *methods))
    )
    return member in next(deciding, {})


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    name = given["name"]

    def refuse(member: str, wanted: str) -> EngineError:
        return EngineError(f"The engine {name!r} has {member} = {given[member]!r}. Give {wanted}.")

    for member in ("min_partition_nodes", "max_partition_nodes"):
        if not isinstance(limit := given.get(member, 1), int) or limit < 1:
            raise refuse(member, "a whole number from 1")
    for member in _METHODS:
        if given.get(member) and not callable(given[member]):
            raise refuse(member, "a method")
    if not isinstance(dtype := given.get("computes_in", "float32"), str) or dtype not in _FLOATS:
        raise refuse("computes_in", "the text 'float16', 'bfloat16' or 'float32'")
    if not isinstance(given.get("costs", Costs()), Costs):
        raise EngineError(f"The `costs` of the engine {name!r} must be a passmgr.Costs.")
    for member, partner in (("max_gears", "gear_refusal"), ("device_spec", "open_device")):
        if given.get(member) and partner not in given:
            _warn(f"The engine {name!r} has {member}, which does nothing without {partner}.")
            del given[member]
    for member in {"option_names", "sub_engines"} & given.keys():
        given[member] = (given[member],) if isinstance(given[member], str) else (*given[member],)
    for member in {"passes", "early_passes"} & given.keys():
        passes = given[member] or ()
        if inspect.isroutine(passes) or isinstance(passes, int | Mapping):
            raise refuse(member, "a pipeline's text, or a list of passes")
        if not isinstance(passes, str | list | tuple):
            given[member] = (*passes,) if isinstance(passes, Iterable) else (passes,)
    if given.get("simulated") != "emulated":
        given["simulated"] = bool(given.get("simulated"))
    given["is_host"] = given.get("is_host") is True or name == DEFAULT_HOST
    return given


def _declarations(engine: object) -> Iterator[Mapping[str, object]]:
    """Yield what the object itself declares, and then each of its classes, the nearest first."""
    for holder in (engine, *type(engine).__mro__[:-1]):
        yield getattr(holder, "__dict__", {})


def _warn_of_near_misses(engine: Engine) -> None:
    for own in _declarations(engine):
        for name in own:
            if not name.startswith("_") and (meant := _nearest(name)) and meant not in own:
                _warn(
                    f"The engine {engine.name!r} has {name!r}, which passmgr does not read. "
                    f"Did you mean {meant!r}? If not, start its name with an underscore."
                )


@functools.lru_cache(maxsize=1024)
def _nearest(name: str) -> str | None:
    """Return the optional member that `name` looks like a misspelling of."""
    plain = {member.replace("_", ""): member for member in _OPTIONAL}
    found = difflib.get_close_matches(name.replace("_", "").lower(), plain, 1, _NEAR)
    return plain[found[0]] if found and name not in _OPTIONAL else None


def _warn(message: str) -> None:
    warnings.warn(message, PassmgrWarning, stacklevel=2)
