"""Setting up a process that is the command line's own, so that a command starts and ends soon."""

import atexit
import gc
import importlib
import sys
from types import ModuleType
from typing import Any

_EDIT_MODELS = ("run", "compile", "export", "opt", "report", "compare", "tile")
_FOR_ARITHMETIC_ON_SIZES = ("sympy", "onnx_ir._symbolic_shapes")
"""Most of the time that onnx-ir takes to import. passmgr has its own arithmetic on sizes."""


def start(command: str | None) -> None:
    """Prepare the process for one command."""
    atexit.register(gc.freeze)  # or Python would walk a whole model only to exit
    if command in ("partition", "merge"):  # these end once the model is written
        gc.disable()
    gc.set_threshold(100_000)  # modules and models are many objects, and none is garbage
    if command in _EDIT_MODELS:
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
