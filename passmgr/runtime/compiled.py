"""A compiled model: what its user can ask of it, whichever of its builds then runs."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self, overload

import onnx_ir as ir

from passmgr.errors import InputError, suggest
from passmgr.options import Options
from passmgr.protocols.engines import Engine
from passmgr.protocols.target import Target
from passmgr.runtime.artifact import notes
from passmgr.runtime.artifact.decoder import Decoder
from passmgr.runtime.artifact.gear_folder import Shapes
from passmgr.runtime.artifact.manifest import Manifest
from passmgr.runtime.artifact.records import CompiledPartition
from passmgr.runtime.artifact.snapshot import Snapshot
from passmgr.runtime.build import Build, StepHook
from passmgr.runtime.builds import Builds, shapes_text as shapes_text
from passmgr.runtime.decoding import DecoderState
from passmgr.runtime.dumping import Dumper, Hook
from passmgr.runtime.execution.execution_context import Observer
from passmgr.runtime.overlap import MOST_IN_FLIGHT, overlapped
from passmgr.runtime.program.tasks import TaskProgram
from passmgr.runtime.state import State
from passmgr.wording import one_line, title


class CompiledModel:
    """What `passmgr.compile` and `passmgr.load` return.

    It holds one build or, with `dynamic_dims` or ``lazy_recompile``, several. `partitions` and the
    other descriptions are those of the first gear or, without gears, of the build for any shape.
    Devices are opened and partitions loaded on the first run, so compiling and saving need none.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        targets: Mapping[str, Target],
        *,
        temporary: bool,
        options: Options | None = None,
        program: TaskProgram | None = None,
        snapshot: Snapshot | None = None,
    ) -> None:
        build = Build(folder, manifest, targets, temporary, Options.of(options), program, snapshot)
        self._hold(Builds(build.interface, only=build))

    def _hold(self, builds: Builds) -> Self:
        self.interface, self._held = builds.interface, builds
        self._views: weakref.WeakValueDictionary[Build, CompiledModel]
        self._views = weakref.WeakValueDictionary({builds.only: self} if builds.only else {})
        self._decoder = notes.find(builds.gears[0][1].interface, Decoder) if builds.gears else None
        return self

    @property
    def folder(self) -> Path:
        """Where the build's files are."""
        return self._first().home

    @property
    def manifest(self) -> Manifest:
        """All that is known of the build without opening its partitions."""
        return self._first().manifest

    @property
    def engines(self) -> Mapping[str, Engine]:
        """The engine objects, by name."""
        return {name: target.engine for name, target in self.targets.items()}

    @property
    def targets(self) -> Mapping[str, Target]:
        """The engines as they were resolved, by name."""
        return self._first().targets

    @property
    def partitions(self) -> list[CompiledPartition]:
        """The partitions by rank, each with its `engine` and the names of its `nodes`."""
        return self.manifest.partitions

    @property
    def lower_bound(self) -> int:
        """A count of partitions that no valid cut of the same placement goes below."""
        return self.manifest.lower_bound

    @property
    def precision(self) -> notes.PrecisionReport:
        """The nodes that were raised or lowered."""
        return notes.precision_of(self._first().interface)

    @property
    def compiler_versions(self) -> dict[str, str | None]:
        """For each engine that compiled a partition, its compiler's version, if it tells that."""
        return {name: compiler.version for name, compiler in self.manifest.compilers.items()}

    @property
    def profile_files(self) -> list[Path]:
        """The Chrome traces and the costs that ``profiling_mode`` has written, if it has."""
        profiles = (build.executor.profile for build in self._held.all())
        return [path for profile in profiles if profile for path in profile.files]

    @property
    def step_hook(self) -> StepHook | None:
        """Where set, it is entered round each step of the build, and yields one more observer."""
        return self._first().step_hook

    @step_hook.setter
    def step_hook(self, hook: StepHook | None) -> None:
        self._first().step_hook = hook

    @property
    def is_shaped(self) -> bool:
        """Whether the shapes of the inputs choose the build."""
        return self._held.only is None

    @property
    def max_context(self) -> int | None:
        """How many tokens a state can hold, if this is a language model with a fixed cache."""
        return self._decoder.context if self._decoder else None

    @property
    def gears(self) -> list[dict[str, tuple[int, ...]]]:
        """The shapes of the inputs in each gear."""
        return [dict(shapes) for shapes, _ in self._held.gears]

    @property
    def recompiled(self) -> list[dict[str, tuple[int, ...]]]:
        """The shapes in the cache of ``lazy_recompile``, the one used last at the end."""
        return list(map(dict, self._held.recompiled.held()))

    @property
    def takes_any_shape(self) -> bool:
        """Whether inputs that fit `interface`, but no gear, can be run."""
        return self._held.takes_any_shape

    def run(
        self, inputs: Mapping[str, Any] | None = None, *, observer: Observer | None = None
    ) -> dict[str, Any]:
        """Return the outputs by name. Safe to call from several threads.

        With ``max_context``, each call starts from an empty cache.

        Raises:
            InputError: An input is missing, unknown, or of the wrong type or shape.
            EngineError: A partition failed or timed out, or memory ran out. The message names it.
        """
        inputs = {} if inputs is None else inputs
        if self._held.only is not None:
            return self._held.only.run(inputs, {}, {}, None, observer)[0]
        if self._decoder is not None:
            return self.bind().run(inputs, observer=observer)
        with self._held.chosen(shapes := self._held.shapes_of(inputs)) as build:
            return self._held.announce(build, shapes).run(inputs, {}, {}, None, observer)[0]

    def run_many(
        self, requests: Iterable[Mapping[str, Any]], *, in_flight: int | None = None
    ) -> Iterator[dict[str, Any]]:
        """Return an iterator of each request's outputs, in order, with several runs in flight.

        A request that fails raises in its turn, and the later ones are dropped.

        Args:
            in_flight: How many at once; by default, one more than there are devices.
        """
        if in_flight is None:
            devices = max((len(b.executor.program.devices) for b in self._held.all()), default=1)
            in_flight = min(devices + 1, MOST_IN_FLIGHT)
        return overlapped(self.run, requests, in_flight)

    def build_for(self, inputs: Mapping[str, Any]) -> AbstractContextManager["CompiledModel"]:
        """Return the build that runs these inputs, for a ``with`` block in which it stays open.

        Raises:
            InputError: They fit no gear. The message lists the gears.
        """
        return self._as_model(self._held.chosen(shapes := self._held.shapes_of(inputs)), shapes)

    @overload
    def bind(self) -> DecoderState: ...
    @overload
    def bind(
        self, bindings: Mapping[str, str], initial: Mapping[str, Any] | None = None
    ) -> State: ...
    def bind(
        self, bindings: Mapping[str, str] | None = None, initial: Mapping[str, Any] | None = None
    ) -> State | DecoderState:
        """Carry outputs into the next run's inputs, without copying them to the host.

        Each run takes the gear of its shapes. With ``max_context``, give no arguments: the state
        is then an empty key-value cache.

        Args:
            bindings: From the name of each such input to that of its output.
            initial: The first value of each that has no default.
        """
        self._held.check_open()
        if self._decoder is not None:
            if bindings is not None or initial is not None:
                raise InputError("With max_context, the cache is bound already. Call bind() bare.")
            name, axis = next(iter(self._decoder.token_inputs.items()))
            gears = {s[name][axis]: self._held.announce(build, s) for s, build in self._held.gears}
            return DecoderState(self.interface, self._decoder, gears)
        if bindings is None:
            raise InputError(
                "Say which outputs feed which inputs, as in bind({'past': 'present'}), or compile "
                "a language model with max_context."
            )
        return State(self.interface, self._held.for_state, self._first(), bindings, initial or {})

    def watch(self, names: Iterable[str], callback: Callable[[str, Any], object]) -> Observer:
        """Return an observer for `run` that calls ``callback(name, value)`` for these values.

        Raises:
            InputError: A value does not leave its partition, so no caller can see it.
        """
        wanted = dict.fromkeys([names] if isinstance(names, str) else names)
        visible = {name for part in self.partitions for name in part.outputs}
        if hidden := [name for name in wanted if name not in visible]:
            raise InputError(
                f"No partition hands out a value {hidden[0]!r}.{suggest(str(hidden[0]), visible)} "
                f"To see an inner value, compile with watch={hidden!r}."
            )

        def observe(rank: int, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
            for name in outputs:
                if name in wanted:
                    callback(name, outputs[name])

        return observe

    def describe_tasks(self) -> str:
        """Return each build's devices, and its tasks in the order in which they are issued."""
        titles: dict[Build, list[str]] = {}
        for shapes, build in self._held.standing() or [(None, self._first())]:
            heading = "Any shape" if shapes is None else f"Gear {one_line(shapes_text(shapes))}"
            titles.setdefault(build, []).extend([heading] * self.is_shaped)
        return "\n\n".join("\n".join([*t, b.executor.describer.text()]) for b, t in titles.items())

    def schedule(self, shapes: Mapping[str, Iterable[int]] | None = None) -> dict[str, Any]:
        """Return the devices, tasks, events and planned buffers as JSON data. Needs no device.

        Args:
            shapes: Those of the inputs with symbolic sizes; by default, the first gear's. Without
                any, only the buffers whose size is the same in every run are listed.
        """
        if self._held.only is not None or not shapes:
            return self._first().schedule(self._held.gears[0][0] if self._held.gears else shapes)
        given = {name: tuple(dims) for name, dims in shapes.items()}
        with self._held.chosen(given) as build:
            return build.schedule(given)

    def prepare(self, progress: Callable[[int, int], None] | None = None) -> None:
        """Open the devices and load each build's partitions now, and not on its first run."""
        self._held.check_open()
        for build in self._held.all():
            with build.unchanged():
                build.executor.prepare(progress)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder that `passmgr.load` opens anywhere, with one copy of the weights.

        A loaded model does not compile, so with ``lazy_recompile`` the shapes in the cache are
        saved as gears, beside a build for any shape if the engines can make one.
        """
        self._held.save(path)

    def close(self) -> None:
        """Free the devices, the partitions, and the temporary files."""
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self.is_shaped:
            held = self._held
            others = "recompiled" if held.recompile else "dynamic" if held.dynamic else "refused"
            return f"<ShapedModel: {len(held.gears)} gears, other shapes {others}>"
        names = ", ".join(title(e.name, e.simulated) for e in self.manifest.engines)
        return f"<CompiledModel: {len(self.partitions)} partitions for {names}>"

    @contextmanager
    def _as_model(
        self, lease: AbstractContextManager[Build], shapes: Shapes
    ) -> Iterator["CompiledModel"]:
        with lease as build:
            self._held.announce(build, shapes)
            yield self._views.get(build) or self._views.setdefault(
                build, object.__new__(CompiledModel)._hold(Builds(build.interface, only=build))
            )

    def _builds(self) -> list[Build]:
        return self._held.all()

    def _first(self) -> Build:
        return self._held.first()


class ShapedModel(CompiledModel):
    """A `CompiledModel` that is put together from the builds of others, which it takes over.

    Args:
        interface: The model's inputs and outputs, with the variable dimensions left open.
        gears: Each gear's shapes and model. Those that are in one folder share one build.
        dynamic: The model for the shapes outside the gears.
        recompile: Compiles for each such shape instead. Given no shapes, it compiles for any.
        temporary: A folder to remove once the builds are closed.
    """

    def __init__(
        self,
        interface: ir.Model,
        gears: Sequence[tuple[Shapes, CompiledModel]],
        dynamic: CompiledModel | None,
        recompile: Callable[[Shapes], CompiledModel] | None,
        options: Options,
        temporary: Path | None = None,
    ) -> None:
        dumper = Dumper(options)
        first_in: dict[Path, Build] = {}

        def take(model: CompiledModel) -> Build:
            if isinstance(model.step_hook, Hook):  # all builds count steps, and dump, as one
                model.step_hook.dumper = dumper
            return model._first()

        builds = Builds(
            interface,
            gears=[
                (shapes, first_in.setdefault(m._first().folder, take(m))) for shapes, m in gears
            ],
            dynamic=None if dynamic is None else take(dynamic),
            recompile=None if recompile is None else lambda shapes: take(recompile(shapes)),
            cache_size=options.recompile_cache_size,
            temporary=temporary,
        )
        self._hold(builds)
