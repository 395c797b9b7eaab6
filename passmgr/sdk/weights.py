"""Weights that may be on disk, and larger than memory."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.ir.io.disk_rewrites import (
        STAYS_ON_DISK as STAYS_ON_DISK,
        as_view as as_view,
        may_load as may_load,
    )
    from passmgr.ir.io.handover import with_dense_weights as with_dense_weights
    from passmgr.ir.io.mapped_files import map_file as map_file, release as release
    from passmgr.ir.io.streaming import DiskTensor as DiskTensor, blocks as blocks, sample as sample
    from passmgr.ir.io.tensors import (
        Location as Location,
        byte_count as byte_count,
        holds_weight as holds_weight,
        location_of as location_of,
    )
else:
    __getattr__ = lazy_names(__name__, __file__)
