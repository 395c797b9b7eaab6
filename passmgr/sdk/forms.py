"""Asking whether an engine would take a form, and applying rules to find one."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.rules.applying import Applier as Applier
    from passmgr.rules.goals import Goal as Goal
    from passmgr.rules.rule import installed_rules as installed_rules
    from passmgr.rules.search import Derivation as Derivation, Search as Search
    from passmgr.rules.standard import attention as attention
    from passmgr.sdk._forms import (
        Emit as Emit,
        Form as Form,
        FormChooser as FormChooser,
        Mode as Mode,
        Operand as Operand,
    )
else:
    __getattr__ = lazy_names(__name__, __file__)
