"""What engines need besides their protocol: costs, records and folders."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.cleanup import temporary as temporary, temporary_folder as temporary_folder
    from passmgr.files import (
        cache_home as cache_home,
        file_hash as file_hash,
        replacing as replacing,
        text_of as text_of,
    )
    from passmgr.formats import Content as Content, Format as Format
    from passmgr.ir.analysis.work import (
        MATRIX_OPS as MATRIX_OPS,
        elements as elements,
        result_bytes as result_bytes,
        work_of as work_of,
    )
    from passmgr.ir.refusal import RefusalKind as RefusalKind
    from passmgr.plugins import ENGINES as ENGINES
    from passmgr.protocols.target import (
        DEFAULT_HOST as DEFAULT_HOST,
        IF_LAST as IF_LAST,
        installed_target as installed_target,
    )
    from passmgr.runtime.artifact.records import (
        Record as Record,
        read_record as read_record,
        write_record as write_record,
    )
    from passmgr.runtime.artifact.weights import (
        FAMILIES as FAMILIES,
        holding as holding,
        store_weights as store_weights,
        weights_folder as weights_folder,
    )
    from passmgr.threads import Worker as Worker, when_abandoned as when_abandoned
    from passmgr.wording import Simulated as Simulated, plural as plural
else:
    __getattr__ = lazy_names(__name__, __file__)
