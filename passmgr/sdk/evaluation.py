"""Computing nodes and models on the host, as the reference does."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.ir import ort as ort
    from passmgr.ir.analysis.const_eval import (
        KERNELS as KERNELS,
        Array as Array,
        compute as compute,
        has_integer_zero as has_integer_zero,
        is_native as is_native,
    )
    from passmgr.ir.custom.operator import declared as declared
    from passmgr.ir.custom.running import (
        Stepped as Stepped,
        define_operators as define_operators,
        open_stepped as open_stepped,
    )
    from passmgr.ir.evaluation import (
        SESSION_WORK as SESSION_WORK,
        Evaluator as Evaluator,
        estimate as estimate,
        is_reproducible as is_reproducible,
    )
    from passmgr.ir.ort import (
        ONE_THREAD as ONE_THREAD,
        RuntimeRefusal as RuntimeRefusal,
        SessionSettings as SessionSettings,
    )
    from passmgr.ir.reference.feeds import (
        describe as describe,
        dtype_name as dtype_name,
        model_inputs as model_inputs,
        with_sums as with_sums,
    )
    from passmgr.ir.reference.integer_products import saturates as saturates
    from passmgr.ir.reference.ort_support import Kernels as Kernels, widen as widen
    from passmgr.ir.reference.rounding import force_rounding as force_rounding
    from passmgr.ir.reference.sessions import Session as Session, runnable as runnable
    from passmgr.ir.reference.uncut import run_reference as run_reference
else:
    __getattr__ = lazy_names(__name__, __file__)
