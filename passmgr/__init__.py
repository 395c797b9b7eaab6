"""A pluggable pass manager for ML graphs, with a partitioning core in Rust."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from passmgr import _moved
from passmgr._lazy import lazy_names
from passmgr.errors import PassmgrError, PassmgrWarning

if TYPE_CHECKING:
    from passmgr.compiler.api import compile, optimize
    from passmgr.compiler.single_op import run_op
    from passmgr.inference.session import InferenceSession
    from passmgr.ir.custom.operator import Operator
    from passmgr.ir.importers import Importer
    from passmgr.ir.refusal import Refusal
    from passmgr.options import Options
    from passmgr.pipeline import PassManager
    from passmgr.protocols.costs import Costs
    from passmgr.protocols.engines import BuildContext, Engine, Executable, Verdict
    from passmgr.protocols.errors import EngineUnavailable, NodesRefused
    from passmgr.protocols.instruments import Instrument
    from passmgr.protocols.passes import Context, Pass
    from passmgr.protocols.plan import Plan
    from passmgr.protocols.support import Support
    from passmgr.protocols.target import Target
    from passmgr.report.explanation import Explanation, explain
    from passmgr.runtime.compiled import CompiledModel, ShapedModel
    from passmgr.runtime.loading import load

__all__ = [
    "BuildContext",
    "CompiledModel",
    "Context",
    "Costs",
    "Engine",
    "EngineUnavailable",
    "Executable",
    "Explanation",
    "Importer",
    "InferenceSession",
    "Instrument",
    "NodesRefused",
    "Operator",
    "Options",
    "Pass",
    "PassManager",
    "PassmgrError",
    "PassmgrWarning",
    "Plan",
    "Refusal",
    "ShapedModel",
    "Support",
    "Target",
    "Verdict",
    "compile",
    "explain",
    "load",
    "optimize",
    "run_op",
]

# Imported on first use, so that `passmgr.graphs` costs no ONNX import.
_public = lazy_names(__name__, __file__)
_moved.install()
# ONNX Runtime reads this as it is imported, which a plugin may do before `passmgr.ir.ort` does.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name in ("fx", "graphs", "testing", "tile", "torch", *_moved.MODULES):
        return importlib.import_module(f"passmgr.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("passmgr")
    return _public(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
