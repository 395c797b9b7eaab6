"""What passes and devices share with the runtime."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.runtime.artifact import notes as notes
    from passmgr.runtime.artifact.decoder import (
        CacheTensor as CacheTensor,
        Decoder as Decoder,
        Role as Role,
    )
    from passmgr.runtime.compiled import shapes_text as shapes_text
    from passmgr.runtime.dumping import layer_names as layer_names, wants_dumps as wants_dumps
    from passmgr.runtime.execution.binding import unload as unload
    from passmgr.runtime.execution.execution_context import Queue as Queue
    from passmgr.runtime.execution.memory import (
        OpenDevice as OpenDevice,
        aligned as aligned,
        unpinned as unpinned,
    )
else:
    __getattr__ = lazy_names(__name__, __file__)
