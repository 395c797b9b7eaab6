"""A part of a graph that is built when it is first called, and again for new shapes or weights.

No build is used for a shape until it has given torch's results once.
"""

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch.fx import Graph, GraphModule, Interpreter, Node, map_arg
from torch.utils._pytree import tree_leaves

from passmgr.errors import EngineError, InputError, ModelError, PlacementError, listing
from passmgr.pipeline.failures import PassError
from passmgr.protocols.errors import EngineUnavailable
from passmgr.torch._building import Build, Settings, open_axes
from passmgr.torch._cutting import WEIGHT, Cut, computes, is_plain_index, name_of, steps_in_torch
from passmgr.torch._record import ran, warn
from passmgr.torch._weights import Weights

_FAULTS = (EngineError, InputError, ModelError, PassError, PlacementError)
_MOST_MODULES = 64
_MOST_WARNINGS = 8
_MOST_SHAPES = 4096


@dataclass(frozen=True)
class _Route:
    """How calls of one shape run: on a build, or in torch for a reason.

    Attributes:
        results: For each tensor, an empty one with torch's strides. Sizes stand for themselves.
    """

    build: Build | None
    results: Sequence[Any] = ()
    reason: str = ""


class _Builds:
    """What is compiled for one state of the weights."""

    def __init__(self, frozen: Sequence[int]) -> None:
        self.frozen = frozenset(frozen)
        self.routes: dict[Hashable, _Route] = {}
        self.for_any_shape: list[Build] = []
        self.wants_fixed_shapes = False
        self.count = 0


class Piece:
    """Stands in for a graph that passmgr may take whole."""

    def __init__(self, module: GraphModule, settings: Settings) -> None:
        self._module, self._settings = module, settings
        inputs = module.graph.find_nodes(op="placeholder")
        self._weights = [place for place, node in enumerate(inputs) if node.meta.get(WEIGHT)]
        self._others = sorted({*range(len(inputs))} - {*self._weights})
        self._varies = any(open_axes(node.meta.get("val")) for node in inputs)
        self._indices = [place for place, node in enumerate(inputs) if is_plain_index(node)]
        self._is_tuple = isinstance(module.graph.output_node().args[0], tuple | list)
        # Dynamo calls one graph for all modules of a class, each with its own weights.
        self._modules: dict[Hashable, Weights[_Builds]] = {}
        self._unfrozen: Weights[_Builds] = Weights((), _Builds, compares=False)
        self._modules_seen = 0
        self._recut: Cut | None = None
        self._warned: set[str] = set()

    def __call__(self, *args: Any) -> Any:
        if self._recut:
            return self._recut(*args)
        if any(args[place].lt(0).any() for place in self._indices):
            return self._in_torch(args, "an index is negative")
        if any(_has_nan(args[place]) for place in self._others):
            return self._in_torch(args, "an input holds NaN")  # which ONNX's Max may drop
        if (route := self._route(args)) is None:
            return self(*args)
        if route.build is None:
            return self._in_torch(args, route.reason)
        try:
            tensors = route.build.run(args)
        except _FAULTS as error:  # torch has the answer, or its own word for what is wrong
            return self._in_torch(args, _reason(error))
        if any(map(_has_nan, tensors)):
            return self._in_torch(args, "an engine gave NaN")
        ran(route.build.steps)
        results = [
            _laid_out(tensors.pop(0), like) if isinstance(like, torch.Tensor) else like
            for like in route.results
        ]
        return tuple(results) if self._is_tuple else results[0]

    def _in_torch(self, args: Sequence[Any], reason: str) -> Any:
        results = self._module.forward(*args)
        steps = steps_in_torch(dict.fromkeys(filter(computes, self._module.graph.nodes), reason))
        ran(steps)
        if reason not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(reason)
            warn(f"The part with {listing(steps[0].nodes, 2)} runs in torch: {reason}.")
        return results

    def _route(self, args: Sequence[Any]) -> _Route | None:
        """Return None if the piece was cut again."""
        builds = self._weights_of(args).current(args)
        key = tuple(_form(arg) for place, arg in enumerate(args) if place not in builds.frozen)
        if route := builds.routes.get(key):
            return route
        with compile_lock:  # tracing changes torch's global state
            if key not in builds.routes and not self._recut:
                if len(builds.routes) >= _MOST_SHAPES:
                    builds.routes = {k: r for k, r in builds.routes.items() if _is_own(r)}
                builds.routes[key] = self._new_route(builds, args)
            if self._recut:
                self._modules.clear()
                return None
            return builds.routes[key]

    def _weights_of(self, args: Sequence[Any]) -> Weights[_Builds]:
        key = tuple(id(args[place]) for place in self._weights)
        if known := self._modules.get(key):
            return known
        if not key or self._modules_seen >= _MOST_MODULES:
            return self._unfrozen
        self._modules_seen += 1
        for place in self._weights:
            weakref.finalize(args[place], _forget, weakref.ref(self), key)
        new = Weights(self._weights, _Builds, compares=self._settings.compare_weights)
        return self._modules.setdefault(key, new)

    def _new_route(self, builds: _Builds, args: Sequence[Any]) -> _Route:
        expected = self._module.forward(*args)
        expected = expected if self._is_tuple else [expected]
        results = [
            torch.empty_like(value, device="meta") if isinstance(value, torch.Tensor) else value
            for value in expected
        ]
        for build in builds.for_any_shape:
            fits = all(_form(args[p]) == _form(number) for p, number in build.numbers.items())
            if fits and not _fault(build.check, args, expected):
                return _Route(build, results)
        most = self._settings.session.options.recompile_cache_size
        if builds.count >= most:
            return _Route(None, reason=f"it was compiled for recompile_cache_size={most} shapes")
        builds.count += 1
        try:
            return _Route(self._build(builds, args, expected), results)
        except EngineUnavailable:
            builds.count -= 1
            raise
        except _FAULTS as error:
            self._cut_again(args)
            return _Route(None, reason=_reason(error))

    def _build(self, builds: _Builds, args: Sequence[Any], expected: Sequence[Any]) -> Build:
        """Build for any shape if sizes vary, unless the engines then take less."""

        def checked(any_shape: bool) -> Build:
            build = Build(self._module, args, builds.frozen, self._settings, any_shape)
            build.check(args, expected)
            return build

        if not self._varies or builds.wants_fixed_shapes:
            return checked(any_shape=False)
        try:
            general = checked(any_shape=True)
        except _FAULTS:
            builds.wants_fixed_shapes = True
            return checked(any_shape=False)
        engines = [step.engine for step in general.steps]
        if set(engines) - {self._settings.session.targets[0].name}:
            fixed = checked(any_shape=False)
            if [step.engine for step in fixed.steps] != engines:
                builds.wants_fixed_shapes = True
                return fixed
        builds.for_any_shape.append(general)
        return general

    def _cut_again(self, args: Sequence[Any]) -> None:
        """Try each kind of call alone, and leave those that fail in torch from now on."""
        graph = Graph()
        graph.output(graph.graph_copy(self._module.graph, {}))
        module = GraphModule(self._module, graph)
        prober = _Prober(module, self._settings)
        prober.run(*args)
        if prober.faults:
            self._recut = Cut(module, prober.faults, lambda part: Piece(part, self._settings))
            node, reason = next(iter(prober.faults.items()))
            warn(f"{name_of(node)!r} runs in torch: {reason}.")


class _Prober(Interpreter):  # type: ignore[misc]
    """Runs a graph in torch, and builds and checks one node of each kind on the way."""

    def __init__(self, module: GraphModule, settings: Settings) -> None:
        super().__init__(module)
        self.faults: dict[Node, str] = {}
        self._settings = settings
        self._verdicts: dict[str, str] = {}

    def run_node(self, node: Node) -> Any:
        if computes(node):
            given = map_arg((node.args, node.kwargs), lambda source: _kind(self.env[source]))
            used = sorted(
                u.args[1] for u in node.users if isinstance(node.meta["val"], tuple | list)
            )
            if (kind := f"{node.target} {given} {used}") not in self._verdicts:
                self._verdicts[kind] = _fault(self._try, node)
            if self._verdicts[kind]:
                self.faults[node] = self._verdicts[kind]
        return super().run_node(node)

    def _try(self, node: Node) -> None:
        graph, sources = Graph(), node.all_input_nodes
        copies = {source: graph.placeholder(source.name) for source in sources}
        results = list(node.users) if isinstance(node.meta["val"], tuple | list) else [node]
        for each in dict.fromkeys([node, *results]):
            copies[each] = graph.node_copy(each, copies.__getitem__)
        graph.output([copies[result] for result in results])
        alone, args = GraphModule({}, graph), [self.env[source] for source in sources]
        Build(alone, args, (), self._settings).check(args, tree_leaves(alone(*args)))


def _fault(attempt: Callable[..., object], *args: Any) -> str:
    try:
        attempt(*args)
    except _FAULTS as error:
        return _reason(error)
    return ""


def _reason(error: Exception) -> str:
    """Return the first sentence: the ways out that follow are for other callers."""
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")[:300]


def _form(arg: Any) -> Hashable:
    return (arg.shape, arg.stride()) if isinstance(arg, torch.Tensor) else repr(arg)


def _has_nan(value: Any) -> bool:
    is_floats = isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel()
    return bool(is_floats) and math.isnan(value.detach().amax())


def _kind(value: Any) -> Any:
    return f"{value.dtype}/{value.ndim}" if isinstance(value, torch.Tensor) else value


def _is_own(route: _Route) -> bool:
    return route.build is not None and not route.build.any_shape


def _forget(piece: "weakref.ref[Piece]", key: Hashable) -> None:
    if alive := piece():
        alive._modules.pop(key, None)


def _laid_out(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Give a result torch's strides, which later views rely on."""
    if like.is_contiguous():
        return tensor
    return torch.empty_like(like, device="cpu").copy_(tensor)
