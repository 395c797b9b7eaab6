"""Noticing that weights have changed since they were compiled in."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch

T = TypeVar("T")

_MOST_ELEMENTS_WHOLE = 2**12
_MOST_SAMPLES = 2**16


class _Stamp:
    """A weight's state. torch counts no write through ``.data`` or numpy, so values are kept too.

    Args:
        whole: Keep them all, and not only one of about every row and every column.
    """

    def __init__(self, weight: torch.Tensor, *, whole: bool) -> None:
        self._form, count = _form(weight), weight.numel()
        memory = weight.detach()
        extent = 1 + sum((n - 1) * s for n, s in zip(weight.shape, weight.stride(), strict=True))
        flat = memory.as_strided([extent if count else 0], [1])
        # It keeps the memory alive, so no other tensor gets this address.
        self._view = flat.view(getattr(torch, f"int{8 * weight.element_size()}")).numpy()
        if not (whole or weight.is_inference() or count <= _MOST_ELEMENTS_WHOLE):
            row = max(weight.stride())
            self._view = self._view[:: max(row - 1, extent // _MOST_SAMPLES | 1)]
        self._values = bytearray(self._view.tobytes())

    def holds_for(self, weight: torch.Tensor) -> bool:
        if _form(weight) != self._form:  # and then the view may be of freed memory
            return False
        now = np.ascontiguousarray(self._view).view(np.uint8)
        return self._values == now.data  # a bytearray on the left compares with memcmp


def _form(weight: torch.Tensor) -> object:
    version = None if weight.is_inference() else weight._version
    return weight.data_ptr(), version, weight.shape, weight.stride(), weight.dtype


class Weights(Generic[T]):
    """One module's weights, and what was made for their present values.

    A weight that changes a second time is an input from then on, so compiling comes to an end.

    Args:
        places: Theirs among the arguments.
        make: Given the places of those that are still constants, returns a fresh start.
        compares: Compare all their values on each call, and not a sample.
    """

    def __init__(
        self, places: Sequence[int], make: Callable[[Sequence[int]], T], *, compares: bool
    ) -> None:
        self._make, self._compares = make, compares
        self._stamps: dict[int, _Stamp | None] = dict.fromkeys(places)
        self._changed: set[int] = set()
        self._made = make(places)
        self._lock = threading.Lock()

    def current(self, args: Sequence[Any]) -> T:
        """Return what was made for these values."""
        with self._lock:
            for place, stamp in list(self._stamps.items()):
                if stamp is not None and stamp.holds_for(args[place]):
                    continue
                if place in self._changed:
                    del self._stamps[place]
                else:
                    self._stamps[place] = _Stamp(args[place], whole=self._compares)
                if stamp is not None:
                    self._changed.add(place)
                    self._made = self._make(list(self._stamps))
            return self._made
