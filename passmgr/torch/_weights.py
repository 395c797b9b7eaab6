"""Noticing that weights have changed since they were compiled in."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch

T = TypeVar("T")


class Weights(Generic[T]):
    """One module's weights, and what was made for their present values.

    A weight that changes a second time is an input from then on, so compiling comes to an end.

    Args:
        places: Theirs among the arguments.
        make: Given the places of those that are still constants, returns a fresh start.
        compares: Keep and compare their bytes. torch does not count writes through ``.data``.
    """

    def __init__(
        self, places: Sequence[int], make: Callable[[Sequence[int]], T], *, compares: bool
    ) -> None:
        self._make, self._compares = make, compares
        self._stamps: dict[int, Any] = dict.fromkeys(places)
        self._changed: set[int] = set()
        self._made = make(places)
        self._lock = threading.Lock()

    def current(self, args: Sequence[Any]) -> T:
        """Return what was made for these values."""
        with self._lock:
            for place, stamp in list(self._stamps.items()):
                now = self._stamp(args[place])
                if stamp == now:
                    continue
                self._stamps[place] = (now[0], bytearray(now[1]))
                if place in self._changed:
                    del self._stamps[place]
                if stamp is not None:
                    self._changed.add(place)
                    self._made = self._make(list(self._stamps))
            return self._made

    def _stamp(self, weight: torch.Tensor) -> tuple[Any, Any]:
        form = (weight.shape, weight.stride(), weight.dtype)
        if not self._compares and not weight.is_inference():
            return (form, weight.data_ptr(), weight._version), b""
        flat = weight.detach()
        if not flat.is_contiguous():
            flat = flat.permute(flat.dim_order()).contiguous()
        # A bytearray on the left compares with memcmp.
        return form, flat.as_strided([flat.numel()], [1]).view(torch.uint8).numpy().data
