"""A compiled model's builds, and the choice among them by the shapes of the inputs."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

import onnx_ir as ir

from passmgr.errors import ArtifactError, InputError, PlacementError
from passmgr.ir.reference.feeds import InputShapeError, fit_inputs
from passmgr.options.findings import warn
from passmgr.runtime.artifact import notes
from passmgr.runtime.artifact.decoder import Decoder
from passmgr.runtime.artifact.gear_folder import Shapes, write_geared
from passmgr.runtime.artifact.weights import FAMILIES, WEIGHTS
from passmgr.runtime.build import Build, remover
from passmgr.runtime.execution.devices import Devices
from passmgr.runtime.execution.loaded import CLOSED
from passmgr.runtime.lru import LeasingCache

_Key = tuple[tuple[str, tuple[int, ...]], ...]


def shapes_text(shapes: Shapes) -> str:
    """Spell shapes as the option `input_shape` does."""
    return ";".join(f"{name}:{','.join(map(str, dims))}" for name, dims in shapes.items())


def _folders(builds: Iterable[tuple[Shapes | None, Build]]) -> Iterator[tuple[Shapes | None, Path]]:
    for shapes, build in builds:
        with build.unchanged() as folder:
            yield shapes, folder


def _is_on_host(build: Build) -> bool:
    """Tell whether the host does most of the build's arithmetic, or without any, has every node."""
    used = {part.engine for part in build.manifest.partitions}
    hosts = {name for name in used if build.targets[name].is_host}
    flops = (notes.find(build.interface, notes.Workload) or notes.Workload()).flops
    return hosts == used or 2 * sum(flops.get(name, 0) for name in hosts) > sum(flops.values())


def _keeps_shapes(build: Build, bindings: Mapping[str, str]) -> bool:
    graph = build.interface.graph
    shapes = {value.name: value.shape for value in (*graph.inputs, *graph.outputs)}
    return all(shapes[before] == shapes[after] for before, after in bindings.items())


class Builds:
    """One build, or several and the choice among them.

    Args:
        only: The build for every run, if there is no choice.
        dynamic: The build for the shapes outside the gears.
        recompile: Compiles for each such shape instead, and keeps `cache_size` of those builds.
        temporary: A folder to remove once the builds are closed.
    """

    def __init__(
        self,
        interface: ir.Model,
        *,
        only: Build | None = None,
        gears: Sequence[tuple[Shapes, Build]] = (),
        dynamic: Build | None = None,
        recompile: Callable[[Shapes], Build] | None = None,
        cache_size: int = 0,
        temporary: Path | None = None,
    ) -> None:
        self.interface, self.only, self.gears = interface, only, gears
        self.dynamic, self.recompile = only or dynamic, recompile
        self.recompiled: LeasingCache[_Key, Build] = LeasingCache(cache_size)
        self._varying = [
            value.name or ""
            for value in interface.graph.inputs
            if isinstance(value.type, ir.TensorType) and value.const_value is None
        ]
        self._remove = remover(self, temporary)
        self._lock = threading.Lock()
        self._closed = False
        self._devices = Devices()
        self._announced: weakref.WeakSet[Build] = weakref.WeakSet()
        for build in self.all() if only is None else ():
            self._adopt(build)

    @property
    def takes_any_shape(self) -> bool:
        """Whether inputs that fit no gear can be run."""
        return self.dynamic is not None or self.recompile is not None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them all as one folder."""
        self.check_open()
        if self.only is not None:
            self.only.save(path)
            return
        with ExitStack() as stack:
            builds = self.standing()
            if self.recompile is not None:
                cached = [
                    (dict(k), stack.enter_context(self._lease(k))) for k in self.recompiled.held()
                ]
                builds = [*self.gears, *cached]
                try:
                    builds.append((None, self._any_shape()))
                except PlacementError:
                    if not builds:
                        raise
            write_geared(path, self.interface, _folders(builds))

    def close(self) -> None:
        """Close every build."""
        with self._lock:
            self._closed = True
        self.recompiled.close()
        for build in self.all():
            build.close()
        self._remove()

    def _adopt(self, build: Build) -> None:
        """Have the build use the same devices and loaded weights as the others."""
        build.executor.loaded.shared = FAMILIES[build.folder / WEIGHTS] = self._devices

    def chosen(self, given: Shapes) -> AbstractContextManager[Build]:
        """Return the build for these shapes, for a block in which it stays open."""
        self.check_open()
        if self.recompile is not None and self._gear(given) is None:
            return self._lease(tuple((n, given[n]) for n in self._varying if n in given))
        return nullcontext(self._lasting(given))

    def _gear(self, given: Shapes) -> Build | None:
        for shapes, build in self.gears:
            if all(given.get(name, dims) == dims for name, dims in shapes.items()):
                return build
        return None

    def _lasting(self, given: Shapes) -> Build:
        """Return a build that stays open: the gear of these shapes, or else the one for any."""
        if build := self._gear(given):
            return build
        if self.takes_any_shape:
            return self._any_shape()
        way_out = (
            "Pad the inputs to a gear, add one to dynamic_dims, or compile with "
            "compile_hybrid_mode=1. For a language model, use max_context instead."
        )
        if notes.find(self.gears[0][1].interface, Decoder):
            way_out = "run() and bind() take any number of tokens."
        raise InputError(
            f"No gear has the shapes {self._geared(given)}. {self._gear_list()}\n{way_out}"
        )

    def for_state(
        self, inputs: Mapping[str, Any], bound: Shapes, bindings: Mapping[str, str]
    ) -> Build:
        """Return the build for a run that carries outputs into inputs."""
        if self.only is not None:
            return self.only
        self.check_open()
        shapes = self.shapes_of(inputs, bound)
        build = self._lasting(shapes)
        if self.takes_any_shape and not _keeps_shapes(build, bindings):
            build = self._any_shape()  # a run of several steps would leave the gear
        return self.announce(build, shapes)

    def announce(self, build: Build, given: Shapes) -> Build:
        """Warn, once for each build, where `partitions` shows a device and a run goes without."""
        if self.gears and build not in self._announced:
            self._announced.add(build)
            if _is_on_host(build) and not _is_on_host(self.gears[0][1]):
                which, way_out = "a build", "`passmgr explain` with those shapes says why."
                if build is self.dynamic:
                    which = "the build for any shape"
                    way_out = "Pad the inputs to a gear or, for a language model, use max_context."
                warn(
                    f"A run with the shapes {self._geared(given)} takes {which}, which lies on "
                    f"the CPU, unlike the first gear. {way_out}"
                )
        return build

    def _lease(self, key: _Key) -> AbstractContextManager[Build]:
        assert self.recompile is not None
        return self.recompiled.lease(key, functools.partial(self.recompile, dict(key)))

    def standing(self) -> list[tuple[Shapes | None, Build]]:
        """Return the gears and the build for any shape, each after its shapes."""
        return [*self.gears, *([(None, self.dynamic)] if self.dynamic else [])]

    def all(self) -> list[Build]:
        """Return the `standing` builds, once each."""
        return list(dict.fromkeys(build for _, build in self.standing()))

    def first(self) -> Build:
        """Return the build that stands for the model in descriptions."""
        if self.gears:
            return self.gears[0][1]
        try:
            return self._any_shape()
        except PlacementError:  # the engines need static shapes
            if not (keys := self.recompiled.held()):
                raise
            with self._lease(keys[-1]) as build:
                return build

    def _any_shape(self) -> Build:
        with self._lock:
            if self.dynamic is None:
                self.check_open()
                assert self.recompile is not None
                self.dynamic = self.recompile({})
                self._adopt(self.dynamic)
            return self.dynamic

    def shapes_of(self, inputs: Mapping[str, Any], bound: Shapes | None = None) -> Shapes:
        """Return the shapes of the inputs, which are checked, and of those that are `bound`."""
        try:
            feeds = fit_inputs(self.interface, inputs, bound or ())
        except InputShapeError as error:
            if self.takes_any_shape:
                raise
            raise InputShapeError(f"{error} {self._gear_list()}") from None
        shapes = {name: value.shape for name, value in feeds.items() if hasattr(value, "shape")}
        return {**shapes, **(bound or {})}

    def _geared(self, given: Shapes) -> str:
        return shapes_text({name: given[name] for name in self.gears[0][0] if name in given})

    def _gear_list(self) -> str:
        return "The gears are:" + "".join(f"\n  {shapes_text(s)}" for s, _ in self.gears)

    def check_open(self) -> None:
        """Refuse to go on after `close`."""
        if self._closed:
            raise ArtifactError(CLOSED)
