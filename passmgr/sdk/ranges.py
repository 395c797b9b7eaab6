"""How large a value can get."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.ir.analysis.range_rules import (
        LARGEST_SIZE as LARGEST_SIZE,
        axis_size as axis_size,
        hull as hull,
        largest as largest,
        moved_inputs as moved_inputs,
        range_of_tensor as range_of_tensor,
    )
    from passmgr.ir.analysis.ranges import (
        COMPARISONS as COMPARISONS,
        WHOLE_IN_FLOAT32 as WHOLE_IN_FLOAT32,
        Range as Range,
        Ranges as Ranges,
        accepted as accepted,
        range_of_type as range_of_type,
    )
else:
    __getattr__ = lazy_names(__name__, __file__)
