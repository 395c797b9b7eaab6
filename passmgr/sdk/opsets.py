"""Writing a node in another opset."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.rules.opsets import (
        NEWEST as NEWEST,
        OLDEST as OLDEST,
        OLDEST_SOURCE as OLDEST_SOURCE,
        Draft as Draft,
        Refused as Refused,
        adapt as adapt,
        is_redefined as is_redefined,
    )
else:
    __getattr__ = lazy_names(__name__, __file__)
