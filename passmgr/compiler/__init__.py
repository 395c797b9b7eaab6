"""The way from a model to a compiled one: legalize, plan, schedule, build and package."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.compiler.api import compile as compile

__getattr__ = lazy_names(__name__, __file__)
