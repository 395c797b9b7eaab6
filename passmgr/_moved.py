"""The modules of earlier releases, which stay importable under their old names."""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_TABLE = {
    "analyses": "ir.analysis",
    "analyses._shape_rules": "ir.analysis.shape_rules",
    "analyses.kernels": "ir.analysis.const_eval",
    "analyses.slices": "ir.analysis.dims",
    "artifact": "runtime.artifact",
    "artifact.costs": "runtime.artifact.cost_profile",
    "artifact.program": "runtime.program.tasks",
    "building": "compiler.build",
    "building.blame": "compiler.build.recovery",
    "building.engine_keys": "compiler.build.cache_key",
    "building.errors": "protocols.errors",
    "building.forms": "compiler.build.structural_hash",
    "building.memory": "compiler.build.failure_cache",
    "building.parcels": "compiler.build.remote",
    "building.signatures": "ir.analysis.signatures",
    "building.units": "compiler.build.units runtime.artifact.weights",
    "cli.builds": "cli.summary",
    "cli.job_flags": "cli.summary",
    "cli.reporting": "cli.explaining",
    "cli.subject": "cli.run_target",
    "debug.surgery": "debug.reducing",
    "engines.ascend.diagnosis": "engines.ascend.atc",
    "engines.ascend.shape_inputs": "engines.ascend.gearing",
    "engines.ascend.datasets": "engines.ascend.slots",
    "engines.ascend_ops": "engines.ascend.operators",
    "engines.ascend_sim": "engines.ascend.simulator.engine",
    "engines.ascend_traits": "engines.ascend.traits",
    "engines.chips": "options.ascend.chips",
    "engines.engine_file": "engines.file.engine",
    "engines.engine_keys": "engines.file.schema",
    "engines.file_engine": "engines.file.engine",
    "engines.limits": "engines.file.limits",
    "engines.linking": "engines.onnxruntime.engine",
    "engines.onnx_runtime": "engines.onnxruntime.engine",
    "engines.openvino_limits": "engines.openvino.limits",
    "engines.provider": "engines.onnxruntime.provider",
    "engines.handover": "ir.io.handover",
    "engines.records": "runtime.artifact.records",
    "engines.sim_device": "engines.ascend.simulator.device",
    "engines.sim_streams": "engines.ascend.simulator.streams",
    "gears": "compiler.gears",
    "ir._taken_names": "ir.names",
    "ir.expanding": "ir.functions",
    "ir.files": "files",
    "ir.ge": "ir.importers.ge",
    "ir.inference": "ir.analysis.declared_types",
    "ir.mapping": "ir.io.mapped_files",
    "ir.text": "ir.io.source",
    "ir.unique_names": "ir.names",
    "ir.{attribute_check,data_file,maps,operators,source,sparse,streaming,tensors}": "ir.io.*",
    "ir.weights": "ir.io.weights",
    "ir.wiring": "ir.reading",
    "options.names": "options.settings",
    "optimizer": "compiler.api compiler.session",
    "options.table.backends": "options.table.own",
    "options.table.compiler": "options.table.own",
    "options.table.executor": "options.table.own",
    "options.table.placing": "options.table.own",
    "options.table.streams": "options.table.device",
    "options.table.tuning": "options.table.optimisation",
    "options.{environment,export,grammars,switches}": "options.ascend.*",
    "partition": "compiler.plan",
    "partition.by_cost": "compiler.plan.policy",
    "partition.choices": "compiler.plan.candidates",
    "partition.cutting": "compiler.plan.cut",
    "partition.demands": "compiler.plan.constraints",
    "partition.kinds": "compiler.plan.colors",
    "partition.merging": "compiler.plan.merger",
    "partition.plan": "compiler.plan.bound_plan",
    "partition.regions": "passes.set_attributes",
    "partition.rewriting": "compiler.plan.engine_passes",
    "partition.sizes": "ir.analysis.work",
    "partition.staging": "compiler.plan.device_stages",
    "partition.support": "protocols.support",
    "partition.replan": "compiler.plan.passes",
    "partition.unmet": "compiler.plan.cut",
    "partition.work": "ir.analysis.work",
    "passes._disk": "ir.io.disk_rewrites",
    "passes._evaluation": "ir.evaluation",
    "passes._opset_changes": "rules.opsets",
    "passes._forms": "sdk._forms",
    "passes._selection": "passes.set_attributes",
    "passes.compiling": "compiler.build.driver",
    "passes.lowering": "compiler.plan.passes",
    "passes.mark_gears": "compiler.gears",
    "passes.precision": "compiler.legalize.precision",
    "passes.precision.fewest_casts": "compiler.legalize.precision.casting",
    "passes.precision.mixlist": "compiler.legalize.precision.modes",
    "passes.precision.probing": "compiler.legalize.precision.type_support",
    "passes.rewriting": "sdk._rewriter",
    "passes.standard": "compiler.default_pipeline",
    "pipeline.constraints": "pipeline.provenance.constraints",
    "pipeline.fields": "options.fields",
    "pipeline.heirs": "pipeline.provenance.diff",
    "pipeline.ledger": "pipeline.provenance.tracker",
    "pipeline.listing": "pipeline.instruments.printing pipeline.irs.onnx_text",
    "pipeline.snapshot": "pipeline.provenance.diff",
    "pipeline.state": "ir.fingerprint ir.structure ir.copying",
    "pipeline.verify": "pipeline.instruments.verify pipeline.irs.onnx_models",
    "pipeline.{printing,timing}": "pipeline.instruments.*",
    "protocols.traits": "protocols.target",
    "report.history": "report.dry_run",
    "report.proxies": "report.what_if",
    "report.study": "report.dry_run",
    "runtime.audit": "debug.audit",
    "runtime.comparing": "debug.first_difference",
    "runtime.engines": "protocols.target protocols.errors wording",
    "runtime.kernels": "ir.reference.ort_support",
    "runtime.lane": "runtime.execution.execution_context",
    "runtime.profiling": "runtime.execution.profiler",
    "runtime.reference": "ir.reference.uncut",
    "runtime.sessions": "ir.reference.sessions ir.ort",
    "runtime.shaped": "runtime.compiled",
    "runtime.watching": "runtime.execution.execution_context",
    "runtime.workers": "threads",
    "runtime.{binding,control,executor,failures,layouts,loaded,memory}": "runtime.execution.*",
    "runtime.{c_api,pooled}": "engines.onnxruntime.*",
    "runtime.{check,difference,feeds,npz,rounding}": "ir.reference.*",
    "runtime.{gear_folder,interface,notes}": "runtime.artifact.*",
    "runtime.{steps}": "runtime.execution.*",
    "schedule": "compiler.schedule",
    "schedule.aliases": "compiler.schedule.aliases runtime.execution.control",
    "schedule.building": "compiler.schedule.scheduler",
    "schedule.describing": "runtime.program.description",
    "schedule.lowering": "compiler.schedule.control_flow",
    "schedule.memory": "runtime.program.layout",
    "schedule.ordering": "runtime.program.happens_before",
    "schedule.sizes": "runtime.program.sizes",
    "single_op": "compiler.single_op",
    "stages": "compiler.default_pipeline",
    "testing._honesty": "testing._contract_checks",
    "testing._oracle": "ir.reference.strict ir.reference.difference testing._samples",
    "testing._trials": "testing._builder",
}
"""Where each module's names are now. A moved package's other modules keep their names in it."""
MODULES = {
    old.partition("{")[0] + name: new.replace("*", name)
    for old, new in _TABLE.items()
    for name in old.partition("{")[2].rstrip("}").split(",")
}

NAMES = {
    "artifact.program.HOST": "HOST_DEVICE",
    "artifact.program.Program": "TaskProgram",
    "artifact.program.Record": "RecordEvent",
    "partition.plan.Plan": "BoundPlan",
    "partition.plan.Partition": "BoundPartition",
    "passes.lowering.Partition": "Cut",
    "runtime.engines.installed_engine": "installed_target",
    "stages.STAGES": "PHASES",
    "stages.OPTIMISATION_STAGES": "OPTIMISATION_PHASES",
}
"""What was renamed, by its old module and name."""


def _homes(old: str) -> list[str]:
    package, _, child = old.rpartition(".")
    if old in MODULES:
        return MODULES[old].split()
    return [f"{home}.{child}" for home in _homes(package)[:1]] if package else []


class _OldModule(ModuleType):
    """A module under its old name. Reading or patching one of its names reaches the new module."""

    _modules: Sequence[ModuleType] = ()

    def _find(self, name: str) -> tuple[ModuleType | None, str]:
        name = NAMES.get(f"{self.__name__.removeprefix('passmgr.')}.{name}", name)
        return next((home for home in self._modules if hasattr(home, name)), None), name

    def __getattr__(self, name: str) -> Any:
        home, current = self._find(name)
        if home is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(home, current)

    def __setattr__(self, name: str, value: object) -> None:
        home, current = self._find(name)
        if home is not None and not isinstance(value, _OldModule):
            setattr(home, current, value)
        super().__setattr__(name, value)


class _Finder:
    """Imports each old name as an `_OldModule`."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        homes = _homes(name.removeprefix("passmgr.")) if name.startswith("passmgr.") else []
        if not homes or not importlib.util.find_spec(f"passmgr.{homes[0]}"):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("passmgr.")
        homes = [importlib.import_module(f"passmgr.{home}") for home in _homes(old)]
        names = {k: v for home in homes[::-1] for k, v in vars(home).items() if k[:2] != "__"}
        names = {k: v for k, v in names.items() if f"{old}.{k}" not in NAMES}
        public = [name for name in names if not name.startswith("_")]
        vars(module).update(names, _modules=homes, __all__=public, __doc__=homes[0].__doc__)


def install() -> None:
    """Let the import system find the old names. It asks here only after the real files."""
    sys.meta_path.append(_Finder())
