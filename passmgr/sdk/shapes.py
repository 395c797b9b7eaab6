"""Types, shapes and small contents that hold on every run."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.ir.analysis.declared_types import (
        infer_types as infer_types,
        with_types as with_types,
    )
    from passmgr.ir.analysis.dims import (
        FOREVER as FOREVER,
        Dim as Dim,
        Symbol as Symbol,
        Unknowns as Unknowns,
        Window as Window,
        at_least as at_least,
        unknowns_in as unknowns_in,
    )
    from passmgr.ir.analysis.facts import (
        MAX_CONTENT as MAX_CONTENT,
        UNKNOWN as UNKNOWN,
        Dims as Dims,
        Fact as Fact,
        axes_of as axes_of,
        is_concrete as is_concrete,
        operand as operand,
        slice_bounds as slice_bounds,
    )
    from passmgr.ir.analysis.gears import gear_facts as gear_facts
    from passmgr.ir.analysis.shape_rules import shape_window as shape_window
    from passmgr.ir.analysis.shapes import Shapes as Shapes, shapes as shapes
else:
    __getattr__ = lazy_names(__name__, __file__)
