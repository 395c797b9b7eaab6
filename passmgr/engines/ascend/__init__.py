"""Ascend NPUs: ``ascend``, which ATC compiles for and pyACL runs, and its simulator."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.engines.ascend.engine import Ascend

__all__ = ["Ascend"]
__getattr__ = lazy_names(__name__, __file__)
