"""One graph of ATen operators, compiled by passmgr and called with tensors."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import ml_dtypes
import numpy as np
import torch
from torch.fx import GraphModule, Interpreter
from torch.fx.traceback import preserve_node_meta
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from passmgr.compiler.api import options_of_call
from passmgr.compiler.session import Session
from passmgr.errors import ModelError, OptionError
from passmgr.ir.importers.torch.exporting import capture, convert
from passmgr.ir.reading import read_model
from passmgr.torch._record import Step

_NARROW = (torch.float16, torch.bfloat16)
DTYPES = {
    *(*_NARROW, torch.float32, torch.float64, torch.bool),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
}
"""The types that pass between torch and a piece."""

_ON_SHAPES = ("input_shape", "dynamic_dims", "max_context")


@dataclass(frozen=True)
class Settings:
    """The ``options`` of `torch.compile`, checked."""

    session: Session
    tolerance: float | None
    compare_weights: bool

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        rest = dict(given)
        tolerance, compares = rest.pop("tolerance", None), rest.pop("compare_weights", True)
        if tolerance is not None and not (type(tolerance) in (int, float) and tolerance >= 0):
            raise OptionError(f"tolerance: expected a number from 0 up, not {tolerance!r}.")
        if not isinstance(compares, bool):
            raise OptionError(f"compare_weights: expected True or False, not {compares!r}.")
        engines, passes = rest.pop("engines", None), rest.pop("passes", ())
        options = options_of_call(rest, None)
        for name in filter(options.given, _ON_SHAPES):
            raise OptionError(f"{name}: torch.compile takes the shapes from each call. Drop it.")
        return cls(Session.of(options, engines, passes=passes), tolerance, compares)


class Mismatch(ModelError):
    """A build does not give torch's results."""


class Build:
    """A graph that is compiled for some weights and numbers, and for one shape or for any.

    Args:
        args: Of one call.
        frozen: The places of the tensors that become constants.
        any_shape: Keep open the sizes that Dynamo found to vary.

    Attributes:
        numbers: The arguments that are no tensors and were compiled in, by place.
        steps: Its partitions.
    """

    def __init__(
        self,
        module: GraphModule,
        args: Sequence[Any],
        frozen: Collection[int],
        settings: Settings,
        any_shape: bool = False,
    ) -> None:
        # AOTAutograd watches a first call through a dispatch mode, under which tracing fails.
        with _disable_current_modes(), torch.inference_mode(False), torch.no_grad():
            bound = _Bound(module, args, frozen, any_shape)
            examples = tuple(args[place].detach().clone() for place in bound.places)
            shapes = {"tensors": tuple(bound.open_sizes)} if any_shape else None
            model = convert(capture(bound, examples, None, shapes))
        self._compiled = compiled = settings.session.compile(read_model(model), model)
        compiled.prepare()
        self._inputs = [
            (v.name or "", p) for v, p in zip(model.graph.inputs, bound.places, strict=True)
        ]
        self._outputs = [value.name or "" for value in model.graph.outputs]
        self.numbers, self.any_shape = bound.numbers, any_shape

        targets = [compiled.targets[part.engine] for part in compiled.partitions]
        self.steps = [
            Step(part.engine, tuple(part.nodes), "simulated" if target.simulated else "")
            for part, target in zip(compiled.partitions, targets, strict=True)
        ]
        values = tree_leaves([node.meta.get("val") for node in module.graph.nodes])
        is_narrow = (
            any(getattr(value, "dtype", None) in _NARROW for value in values)
            or any(target.computes_in not in (None, "float32", "float64") for target in targets)
            or compiled.precision.lowered
            or compiled.precision.left_to
        )
        usual = 0.1 if is_narrow else 1e-3
        self._tolerance = usual if settings.tolerance is None else settings.tolerance

    def run(self, args: Sequence[Any]) -> list[torch.Tensor]:
        """Return the results that are tensors. They share memory with nothing."""
        feeds = {name: _array(args[place]) for name, place in self._inputs}
        outputs, seen = self._compiled.run(feeds), list(feeds.values())
        for name in self._outputs:
            array = np.asarray(outputs[name])
            is_own = array.flags.writeable and not any(np.may_share_memory(array, s) for s in seen)
            seen.append(array if is_own and array.flags.c_contiguous else array.copy())
        return [_tensor(array) for array in seen[len(feeds) :]]

    def check(self, args: Sequence[Any], expected: Sequence[Any]) -> None:
        """Raise `Mismatch` unless the build gives these results, which are torch's."""
        tensors = [value for value in expected if isinstance(value, torch.Tensor)]
        for got, wanted in zip(self.run(args), tensors, strict=True):
            if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
                raise Mismatch(
                    f"it gives {got.dtype} {list(got.shape)} for torch's {wanted.dtype} "
                    f"{list(wanted.shape)}"
                )
            if (error := _error(got, wanted)) > self._tolerance:
                raise Mismatch(
                    f"it differs from torch by {error:.2g}, and tolerance is {self._tolerance:g}"
                )


class _Bound(torch.nn.Module):  # type: ignore[misc]
    """The graph as a module that holds its weights, and takes and returns only tensors."""

    def __init__(
        self, module: GraphModule, args: Sequence[Any], frozen: Collection[int], any_shape: bool
    ) -> None:
        super().__init__()
        self._interpreter = Interpreter(module)
        self._count = len(args)
        self.places: list[int] = []
        self.open_sizes: list[dict[int, Any]] = []
        self.numbers: dict[int, Any] = {}
        self._sizes: dict[int, tuple[int, int]] = {}
        traced = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        homes: dict[str, tuple[int, int]] = {}
        for place, given in enumerate(args):
            if place in frozen:
                weight = given.clone() if given.is_inference() else given
                self.register_buffer(f"weight_{place}", weight.detach())
            elif isinstance(given, torch.Tensor):
                axes = open_axes(traced[place]) if any_shape else []
                homes |= {str(traced[place].shape[axis]): (place, axis) for axis in axes}
                self.places.append(place)
                self.open_sizes.append(dict.fromkeys(axes, torch.export.Dim.AUTO))
        for place, given in enumerate(args):
            if isinstance(traced[place], torch.SymInt) and str(traced[place]) in homes:
                self._sizes[place] = homes[str(traced[place])]
            elif not isinstance(given, torch.Tensor):
                self.numbers[place] = given

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        args = self.numbers | dict(zip(self.places, tensors, strict=True))
        args |= {place: args[home].shape[axis] for place, (home, axis) in self._sizes.items()}
        every = (args[p] if p in args else self._buffers[f"weight_{p}"] for p in range(self._count))
        with preserve_node_meta():
            results = tree_leaves(self._interpreter.run(*every))
        return [result for result in results if isinstance(result, torch.Tensor)]


def open_axes(traced: Any) -> list[int]:
    """Return the axes whose size Dynamo found to vary."""
    sizes = traced.shape if isinstance(traced, torch.Tensor) else ()
    return [axis for axis, size in enumerate(sizes) if not str(size).isdigit()]


def _array(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    tensor = tensor.detach().resolve_neg().contiguous()
    is_brain = tensor.dtype == torch.bfloat16
    array: np.ndarray[Any, Any] = (tensor.view(torch.int16) if is_brain else tensor).numpy()
    return array.view(ml_dtypes.bfloat16) if is_brain else array


def _tensor(array: np.ndarray[Any, Any]) -> torch.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _error(got: torch.Tensor, wanted: torch.Tensor) -> float:
    """Return the largest difference, relative to the element plus a typical one."""
    differs = (got != wanted) & ~(got.isnan() & wanted.isnan())
    if not differs.any():
        return 0.0
    if not wanted.is_floating_point():
        return math.inf
    sizes = wanted.double().abs()
    typical = sizes[sizes < 1e30].square().mean().sqrt().nan_to_num()  # masks would hide any error
    errors = (got.double() - wanted.double()).abs() / (sizes + typical + 1e-6)
    return float(errors[differs].nan_to_num(math.inf, math.inf).max())
