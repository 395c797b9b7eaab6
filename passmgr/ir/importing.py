"""Importing onnx-ir without sympy, in a process that is passmgr's own."""

import importlib
import sys
from types import ModuleType
from typing import Any

_FOR_ARITHMETIC_ON_SIZES = ("sympy", "onnx_ir._symbolic_shapes")
"""Most of the time that onnx-ir takes to import. passmgr has its own arithmetic on sizes."""


def import_onnx_ir() -> None:
    """Import it so that it loads sympy only if someone calculates with a `SymbolicDim`."""
    stand_ins = [_StandIn(name) for name in _FOR_ARITHMETIC_ON_SIZES if name not in sys.modules]
    sys.modules.update({each.__name__: each for each in stand_ins})
    try:
        importlib.import_module("onnx_ir")
    finally:
        for each in stand_ins:
            each.withdraw()


class _StandIn(ModuleType):
    """Imports the module of its name when a member is first asked for.

    `importlib.util.LazyLoader` will not do, as an ``import`` statement sets it off.
    """

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        if name == "__file__":  # which `inspect` asks of every module
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)
