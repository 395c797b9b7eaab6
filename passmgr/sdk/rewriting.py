"""Editing a model under the user's constraints."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.ir.copying import (
        copy_model as copy_model,
        extract as extract,
        is_probe as is_probe,
    )
    from passmgr.ir.editing import (
        IEEE_FLOATS as IEEE_FLOATS,
        Editor as Editor,
        as_attributes as as_attributes,
        constraints as constraints,
        is_read as is_read,
        is_read_only_by as is_read_only_by,
        is_watched as is_watched,
        watch as watch,
    )
    from passmgr.ir.functions import inlined as inlined
    from passmgr.ir.io.attribute_check import check_attributes as check_attributes
    from passmgr.ir.names import (
        Namer as Namer,
        defined_values as defined_values,
        make_value_names_unique as make_value_names_unique,
    )
    from passmgr.ir.source_record import set_inferred as set_inferred, source_of as source_of
    from passmgr.ir.writing import collector_paused as collector_paused
    from passmgr.sdk._rewriter import (
        RewritePass as RewritePass,
        Rewriter as Rewriter,
        input_at as input_at,
        is_op as is_op,
        must_stay as must_stay,
        producer as producer,
        size_in_bytes as size_in_bytes,
    )
else:
    __getattr__ = lazy_names(__name__, __file__)
