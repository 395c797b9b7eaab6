"""Running what an engine compiled, and comparing that with the reference."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from passmgr.errors import OutOfRange, PassmgrError, listing
from passmgr.ir.reference.difference import arrays_in, mismatch
from passmgr.ir.reference.strict import Feeds
from passmgr.protocols.engines import Engine, Executable
from passmgr.testing._samples import (
    shown_values,
    tolerance_for,
)

_COARSE = 1e-2
"""The tolerance of an engine that computes in 16 bits is at least this."""


class EngineFault(Exception):
    """One breach of the contract.

    Attributes:
        shown: The model and the values that show it.
    """

    def __init__(self, message: str, shown: str = "") -> None:
        super().__init__(message, shown)
        self.message, self.shown = message, shown


class WrongValue(EngineFault):
    """A result that is not the reference's."""


@dataclass
class CompiledCase:
    """Nodes that the engine took, compiled, with what goes in and must come out."""

    kinds: list[tuple[str, str]]
    """The operator and the type of each node."""
    folder: Path
    runs: Sequence[tuple[Feeds, Feeds]]
    loaded: Executable | None = None
    is_generated: bool = False

    def load(self, engine: Engine) -> None:
        with calling("load, from a folder that has moved,"):
            self.loaded = engine.load(self.folder)

    def run(self, tolerance: float) -> None:
        if self.loaded is None:
            raise EngineFault("load returned None, not something to run.")
        results = []
        for number, (inputs, expected) in enumerate(self.runs):
            given = {name: _laid_out(value, number) for name, value in inputs.items()}
            with calling("run"):
                try:
                    outputs = self.loaded.run(dict(given))
                except OutOfRange:
                    floats = (a for a in arrays_in([*inputs.values()]) if a.dtype.kind == "f")
                    if all(np.isfinite(array).all() for array in floats):
                        raise
                    continue  # a device without NaN or infinity may say so, and must not answer
                except Exception:
                    is_surprise = _is_empty(inputs) and not _is_empty(self.runs[0][0])
                    if not (is_surprise and self.is_generated):
                        raise
                    continue  # it could only avoid this by refusing every symbolic size
            if fault := mismatch(given, inputs, 0):
                raise EngineFault(f"run wrote into an input: {fault.removeprefix('output ')}.")
            if fault := _form_fault(outputs, expected):
                raise EngineFault(f"run {fault}.")
            allowed = tolerance_for(tolerance, [*inputs.values(), *expected.values()])
            if tolerance >= _COARSE and any(op.startswith("QLinear") for op, _ in self.kinds):
                outputs = {name: _snapped(outputs[name], want) for name, want in expected.items()}
            if fault := mismatch(outputs, expected, allowed):
                later = f", in run {number + 1} only" if number else ""
                later += ", whose inputs are not contiguous" if number == 2 else ""
                sets = {"The inputs": inputs, "Expected": expected, "Returned": outputs}
                shown = (f"{title}:\n{shown_values(values)}" for title, values in sets.items())
                raise WrongValue(f"{fault}{later}.", "\n".join(shown))
            results.append((dict(outputs), expected, allowed))
        for outputs, expected, allowed in results:
            if mismatch(outputs, expected, allowed):
                raise EngineFault("a later run overwrote the outputs of an earlier one.")

    def fault(self, tolerance: float, engine: Engine) -> EngineFault | None:
        """Load and run in an isolated engine's child, and return the breach, if there is one."""
        try:
            self.load(engine)
            self.run(tolerance)
        except EngineFault as fault:
            return fault
        return None


@contextmanager
def calling(what: str) -> Iterator[None]:
    """Turn whatever the engine raises into a fault."""
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, PassmgrError) else f"{type(error).__name__}: "
        raise EngineFault(f"{what} failed: {kind}{error}") from error


def _snapped(got: Any, want: Any) -> Any:
    """Excuse one step in 8-bit results, which a scale that is held in 16 bits can cost."""
    if np.shape(got) != np.shape(want) or not got.dtype == want.dtype in (np.int8, np.uint8):
        return got
    return np.where(np.abs(got.astype(int) - want) <= 1, want, got)


def _is_empty(inputs: Feeds) -> bool:
    return not all(array.size for array in arrays_in([*inputs.values()]))


def _laid_out(value: Any, number: int) -> Any:
    """Copy an input. In the third run it is not contiguous, as another engine's output may be."""
    if isinstance(value, np.ndarray) and number == 2:
        return np.array(value, order="F")
    return copy.deepcopy(value)


def _form_fault(outputs: Any, expected: Feeds) -> str:
    if not isinstance(outputs, Mapping):
        return f"returned a {type(outputs).__name__}, not outputs by name"
    if missing := [name for name in expected if name not in outputs]:
        return f"returned no output {listing(missing)}"
    for name, want in expected.items():
        got = outputs[name]
        if len(list(arrays_in(want))) and not isinstance(got, type(want) | np.generic):
            return f"returned a {type(got).__name__} for {name!r}, not a {type(want).__name__}"
    return ""
