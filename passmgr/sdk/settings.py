"""Reading options and files of settings."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.ir import catalogue as catalogue
    from passmgr.options.ascend import grammars as grammars
    from passmgr.options.ascend.chips import (
        KNOWN_MEMORY as KNOWN_MEMORY,
        Chip as Chip,
        chip as chip,
        family as family,
    )
    from passmgr.options.attribute_rules import AttributeRule as AttributeRule
    from passmgr.options.files import read_table as read_table
    from passmgr.options.findings import Findings as Findings, warn as warn
    from passmgr.options.table import OPTIONS as OPTIONS
else:
    __getattr__ = lazy_names(__name__, __file__)
