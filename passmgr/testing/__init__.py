"""Checks for passes, rules and engines, and generated models to run them on.

Only `dags` and `models` need Hypothesis, which the extra ``passmgr[testing]`` installs.
"""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.testing._engines import EngineReport, check_engine
    from passmgr.testing._golden import check_golden
    from passmgr.testing._passes import check_pass
    from passmgr.testing._rules import check_rule
    from passmgr.testing._samples import CheckFailed, Sample, parse_model
    from passmgr.testing._strategies import dags, models

__all__ = [
    "CheckFailed",
    "EngineReport",
    "Sample",
    "check_engine",
    "check_golden",
    "check_pass",
    "check_rule",
    "dags",
    "models",
    "parse_model",
]
__getattr__ = lazy_names(__name__, __file__)
