"""Judging a model's outputs against the reference: the tolerances, and the verdict."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from passmgr.errors import EngineError, PassmgrError, listing
from passmgr.ir.analysis.effects import RANDOM_OPS
from passmgr.ir.copying import copy_model
from passmgr.ir.io.tensors import held_tensors, holds_weight, put
from passmgr.ir.provenance import origins
from passmgr.ir.reference.difference import (
    Difference,
    could_mask,
    difference,
    in_range_of_half,
    worst,
)
from passmgr.ir.reference.feeds import made_up_hint, make_inputs
from passmgr.ir.reference.rounding import with_rounded_operands
from passmgr.ir.reference.uncut import run_reference
from passmgr.ir.structure import all_nodes

Outcome = Literal["match", "random", "sensitive", "wrong"]

_TOLERANCES = {
    ir.DataType.DOUBLE: 1e-9,
    ir.DataType.FLOAT: 1e-4,
    ir.DataType.FLOAT16: 1e-2,
    ir.DataType.BFLOAT16: 5e-2,
}
_STORED_TOLERANCE, _STORED_NOISE = 1e-3, 1e-7
"""Those of ONNX's own tests, whose outputs another program computed."""
_LOWERED_FACTOR = 3
"""A lowered model rounds its weights and every result, where the reference rounds none."""
_SPREAD_FACTOR = 3
"""How many times the reference's own spread an error may be."""
_NUDGED_RUNS = 3
_NUDGED_TYPES = ("bfloat16", "float16", "float32", "float64")
_HALF_BITS = {ir.DataType.FLOAT16: 11, ir.DataType.BFLOAT16: 8}
"""The significant bits of each."""
_LENIENT_BITS = {ir.DataType.FLOAT: 16, ir.DataType.FLOAT16: 9, ir.DataType.BFLOAT16: 6}
"""Rounding to these errs by about a tenth of the tolerance, as a sound kernel may."""


@dataclass(frozen=True)
class Check:
    """The verdict on a result.

    ``match`` is within the tolerance. ``random`` is a model that draws noise, and ``sensitive``
    one that amplifies rounding, with a result as good as the reference's own. The rest is
    ``wrong``.
    """

    verdict: Outcome
    message: str
    differences: Mapping[str, Difference] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether the result is not wrong."""
        return self.verdict != "wrong"


class Reference:
    """A model's outputs in ONNX Runtime with optimisations off, to judge others by.

    Args:
        seed: For the random nodes that have none, as given to the run that is judged.
        same_draws: False where that run could not be given the seed.
        computed_in: The coarsest type that the run computed in, where the model does not show it.
        lenient: For inner values of a model. Only an error that is well beyond rounding is wrong.
    """

    def __init__(
        self,
        model: ir.Model,
        inputs: Mapping[str, Any],
        seed: int = 0,
        *,
        same_draws: bool = True,
        computed_in: ir.DataType | None = None,
        lenient: bool = False,
    ) -> None:
        self._lenient = lenient
        self._model = copy_model(model)
        self._inputs, self._seed, self._same_draws = inputs, seed, same_draws
        self._coarsest, self._is_lowered = _coarsest(model, computed_in), computed_in in _HALF_BITS
        self.tolerance = tolerance_of(self._coarsest, is_lowered=self._is_lowered)
        name = self._coarsest.numpy().name
        self._within = f" within the tolerance of {name}" if computed_in else ""
        self.outputs = run_reference(self._model, inputs, seed)
        self._probes = self._probe_runs()
        self._spread = {name: Difference() for name in self.outputs}

    def judge(self, outputs: Mapping[str, Any]) -> Check:
        """Compare outputs with the reference's."""
        if outputs.keys() != self.outputs.keys():
            return Check(
                "wrong", f"the outputs are {listing(outputs)}, not {listing(self.outputs)}"
            )
        found = self._differences(outputs)
        off = [name for name in found if not found[name].close]
        if not off:
            largest = worst(list(found.values())).largest
            how = f"matches ONNX Runtime{self._within} (largest difference {largest:.2g})"
            if noise := self._noise_sources:
                return Check("random", f"{_draws(noise)}; with the same seeds it {how}", found)
            return Check("match", how, found)
        unexplained = self._unexplained(found, off)
        name = (unexplained or off)[0]
        gap, spread = f"output {name!r} {found[name]}", self._spread[name]
        if unexplained:
            others = f" (so do {listing(unexplained[1:])})" if unexplained[1:] else ""
            return Check("wrong", f"{gap}{others}, which rounding does not explain", found)
        if not self._same_draws and (noise := self._noise_sources):
            message = (
                f"{_draws(noise)} on an engine that takes no seed: {gap}, and between two runs "
                f"of ONNX Runtime it {spread}"
            )
            return Check("random", message, found)
        how = (
            f"amplifies rounding: {gap}, and between runs of ONNX Runtime that only round "
            f"differently it {spread}"
        )
        if noise := self._noise_sources:
            return Check("random", f"{_draws(noise)}; with the same seeds it {how}", found)
        return Check("sensitive", f"the model {how}", found)

    def _differences(self, outputs: Mapping[str, Any]) -> dict[str, Difference]:
        is_half = self._coarsest == ir.DataType.FLOAT16
        if self._is_lowered or (is_half and self._lenient):
            excused = {"masks": self._lenient or self._has_mask, "tiny": is_half and self._lenient}
            outputs = {
                name: in_range_of_half(outputs[name], expected, **excused)
                for name, expected in self.outputs.items()
            }
        return {
            name: difference(outputs[name], expected, self.tolerance)
            for name, expected in self.outputs.items()
        }

    @functools.cached_property
    def _has_mask(self) -> bool:
        """A mask's number is a constant or an input. One that is only computed is an overflow."""
        held = (t.numpy() for _, t in held_tensors(self._model.graph) if t.dtype in _TOLERANCES)
        return any(map(could_mask, self._inputs.values())) or any(map(could_mask, held))

    def _unexplained(self, found: dict[str, Difference], off: list[str]) -> list[str]:
        """Return the outputs whose error is beyond the spread, probing no more than needed."""
        while off := [name for name in off if not _within(found[name], self._spread[name])]:
            probe = next(self._probes, None)
            if probe is None:
                break
            for name, gap in self._differences(probe).items():
                self._spread[name] = worst([self._spread[name], gap])
        return off

    def _probe_runs(self) -> Iterator[Mapping[str, Any]]:
        """Yield results that are as right as the reference's, and round differently."""
        for number, (model, inputs) in enumerate(self._variants()):
            seed = self._seed if self._same_draws else self._seed + 1 + number
            try:
                yield run_reference(model, inputs, seed, optimise=number == 0)
            except EngineError:
                continue  # a run that fails shows no spread, so it excuses nothing

    def _variants(self) -> Iterator[tuple[ir.Model, Mapping[str, Any]]]:
        model, inputs = self._model, self._inputs
        yield model, inputs
        for away in (False, True) if self._lenient else ():
            bits = _LENIENT_BITS.get(self._coarsest, _LENIENT_BITS[ir.DataType.FLOAT])
            yield with_rounded_operands(model, bits, away=away, wholes=False), inputs
        is_rounded = self._is_lowered or (self._lenient and self._coarsest in _HALF_BITS)
        for away in (False, True) if is_rounded else ():
            bits = _HALF_BITS[self._coarsest]
            yield with_rounded_operands(model, bits, away=away, wholes=True), inputs
        for number in range(1, 1 + _NUDGED_RUNS):
            yield _nudged(model, inputs, number, self._coarsest)

    @functools.cached_property
    def _noise_sources(self) -> list[str]:
        """The random operators, if other draws give other outputs."""
        noise = sorted({node.op_type for node in unseeded_random_nodes(self._model)})
        if not noise:
            return []
        again = run_reference(self._model, self._inputs, self._seed + 1)
        return [] if all(gap.close for gap in self._differences(again).values()) else noise


def check_stored(
    outputs: Mapping[str, Any],
    expected: Mapping[str, Any],
    source: str,
    model: ir.Model,
    computed_in: ir.DataType | None = None,
) -> Check:
    """Judge a model's outputs by those that are stored in `source`, which may be only some."""
    tolerance = tolerance_of(_coarsest(model, computed_in), is_lowered=computed_in in _HALF_BITS)
    tolerance = max(tolerance, _STORED_TOLERANCE)
    found = {name: difference(outputs[name], want, tolerance) for name, want in expected.items()}
    for name, gap in found.items():
        if not gap.close and (gap.misfit or gap.largest > _STORED_NOISE):
            return Check("wrong", f"beside the one in {source}, output {name!r} {gap}", found)
    share = "the" if len(found) == len(outputs) else f"{len(found)} of the {len(outputs)}"
    largest = worst(list(found.values())).largest
    how = f"matches {share} outputs in {source} (largest difference {largest:.2g})"
    return Check("match", how, found)


def tolerance_of(dtype: ir.DataType, *, is_lowered: bool) -> float:
    """Return the relative error allowed, in a model's own type or one that it was lowered to."""
    return _TOLERANCES[dtype] * (_LOWERED_FACTOR if is_lowered and dtype in _HALF_BITS else 1)


def coarsest_of(*dtypes: ir.DataType | str | None) -> ir.DataType | None:
    """Return the coarsest of some float types, which may be given by numpy's names."""
    given = [t for t in _TOLERANCES if t in dtypes or t.numpy().name in dtypes]
    return max(given, key=_TOLERANCES.__getitem__, default=None)


def unseeded_random_nodes(model: ir.Model) -> list[ir.Node]:
    """Return the nodes that may draw other numbers on each run."""
    return [n for n in all_nodes(model.graph) if may_draw(n) and "seed" not in n.attributes]


def may_draw(node: ir.Node) -> bool:
    """Tell whether the node may draw random numbers."""
    is_random = node.op_type in RANDOM_OPS and not node.domain
    return is_random and (node.op_type != "Dropout" or len(node.inputs) > 2)


def _draws(operators: list[str]) -> str:
    return f"the model draws random noise ({', '.join(operators)})"


def _within(error: Difference, spread: Difference) -> bool:
    if error.misfit:
        # Rounding can move a length or an overflow, but only in a model where it was seen to.
        return error.misfit.split()[:3] == spread.misfit.split()[:3]
    return (
        error.largest <= _SPREAD_FACTOR * spread.largest
        and error.typical <= _SPREAD_FACTOR * spread.typical
    )


def _coarsest(model: ir.Model, also: ir.DataType | None) -> ir.DataType:
    """Return the coarsest float that the model computes."""
    dtypes = {
        value.type.dtype
        for node in all_nodes(model.graph)
        for value in node.outputs
        if isinstance(value.type, ir.TensorType)
    }
    return coarsest_of(*dtypes, also) or ir.DataType.FLOAT


def _nudged(
    model: ir.Model, inputs: Mapping[str, Any], seed: int, coarsest: ir.DataType
) -> tuple[ir.Model, dict[str, Any]]:
    """Move the float weights and inputs by a unit in the last place of the `coarsest` type."""
    random = np.random.default_rng(seed)

    def nudge(array: Any) -> Any:
        if not isinstance(array, np.ndarray) or array.dtype.name not in _NUDGED_TYPES:
            return array
        toward = (random.integers(0, 2, array.shape, np.int8) - 0.5).astype(array.dtype) * np.inf
        with np.errstate(all="ignore"):
            moved = np.nextafter(array, toward)
            if coarsest in _HALF_BITS and array.dtype.itemsize > 2:
                moved = array * (1 + np.sign(toward) * 2.0 ** -_HALF_BITS[coarsest])
            # Whole numbers are exact, and often stand for counts or switches.
            moved = np.where(array == np.floor(array), array, moved)
        return moved.astype(array.dtype)

    twin = copy_model(model)
    for holder, tensor in held_tensors(twin.graph):
        if holds_weight(tensor) and tensor.dtype.numpy().name in _NUDGED_TYPES:
            put(holder, ir.Tensor(nudge(tensor.numpy()), tensor.dtype, name=tensor.name))
    return twin, {name: nudge(value) for name, value in inputs.items()}


class Baseline:
    """What a model computes, to compare its later states with.

    Raises:
        InputError: The inputs do not fit the model.
        EngineError: ONNX Runtime cannot run it.
    """

    def __init__(
        self,
        model: ir.Model,
        inputs: Mapping[str, Any] | None = None,
        dims: Mapping[str, int] | None = None,
        seed: int = 0,
    ) -> None:
        self.inputs = make_inputs(model, dims, seed, inputs)
        self._seed = seed
        self._random = {origins(node)[0]: node.name for node in unseeded_random_nodes(model)}
        try:
            self._reference = Reference(model, self.inputs, seed)
        except EngineError as error:
            is_given = self.inputs.keys() == (inputs or {}).keys()
            hint = "" if is_given else f"\n{made_up_hint(model, self.inputs)}"
            raise EngineError(
                f"No outputs can be compared: the model does not run before any pass. {error}{hint}"
            ) from error

    def fault(self, model: ir.Model) -> str | None:
        """Say how a well-formed model now differs, beyond what rounding explains, if it does."""
        try:
            outputs = run_reference(self._with_same_draws(model), self.inputs, self._seed)
        except (PassmgrError, ir.serde.SerdeError) as error:
            return f"the model no longer runs: {str(error.__cause__ or error).rstrip('. ')}"
        check = self._reference.judge(outputs)
        return None if check.passed else check.message

    def _with_same_draws(self, model: ir.Model) -> ir.Model:
        """Copy the model, and give rebuilt random nodes the names that their seeds follow."""
        twin = copy_model(model)
        nodes = unseeded_random_nodes(twin) if self._random else []
        taken = {node.name for node in nodes}
        for node in nodes:
            former = next((self._random[o] for o in origins(node) if o in self._random), node.name)
            if former not in taken:
                taken.add(former)
                node.name = former
        return twin
