"""Small models that were read and left as they were. Most cases of a sweep concern no one pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import onnx_ir as ir

from passmgr.ir.fingerprint import fingerprint

_MOST_MODELS, _LARGEST_BYTES = 2048, 2**13


class Loan:
    """A model to try something on."""

    def __init__(self, model: ir.Model) -> None:
        self.model, self._before = model, fingerprint(model)
        self.is_changed = False
        """Known once the loan has ended."""


_idle: dict[tuple[Any, bytes], Loan] = {}


@contextmanager
def lent(proto: onnx.ModelProto, read: Callable[[onnx.ModelProto], ir.Model]) -> Iterator[Loan]:
    """Lend what `read` makes of a model, and keep that for the next time unless it is changed."""
    key = read, proto.SerializeToString()
    loan = _idle.pop(key, None) or Loan(read(proto))
    yield loan
    loan.is_changed = fingerprint(loan.model) != loan._before
    is_standard = len(proto.opset_import) == 1  # a custom operator may be declared anew
    if is_standard and not loan.is_changed and len(key[1]) <= _LARGEST_BYTES:
        _idle[key] = loan
        if len(_idle) > _MOST_MODELS:
            del _idle[next(iter(_idle))]
