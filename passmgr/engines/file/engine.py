"""Reading an engine file, and the engine that it describes."""

import math
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from pydantic import ValidationError

from passmgr import BuildContext, Executable, Refusal, Target, Verdict, errors
from passmgr.engines.file.limits import Limits, OperatorLimits, plain_key
from passmgr.engines.file.schema import FORMAT, EngineFile
from passmgr.errors import EngineError, PassmgrWarning, suggest
from passmgr.options import Options
from passmgr.pipeline import PassManager
from passmgr.protocols.costs import Costs
from passmgr.protocols.devices import DeviceSpec
from passmgr.sdk.engines import ENGINES, installed_target
from passmgr.sdk.graph import all_nodes, matches_op, op_name
from passmgr.sdk.protos import plain_domain
from passmgr.sdk.providers import PluginEngine, ProviderEngine, is_file_name
from passmgr.sdk.settings import read_table


class FileEngine:
    """Takes the nodes that its file describes, and has an installed engine compute them."""

    def __init__(self, file: EngineFile, runner: Target) -> None:
        self.file, self._runner = file, runner
        self.name, self.passes, self.attaches_to = file.name, file.passes, file.attaches_to
        self.early_passes, self.needs_types = file.early_passes, runner.needs_types
        self.min_partition_nodes = file.min_partition_nodes
        self.max_partition_nodes = file.max_partition_nodes
        self.separates_shapes = file.separates_shapes
        named = (file.sub_engine, *(limits.sub_engine for limits in file.op.values()))
        self.sub_engines = tuple(dict.fromkeys(filter(None, named)))
        self.computes_in = file.computes_in or runner.computes_in
        self.version = runner.version
        self.costs = runner.costs
        if file.costs is not None:
            self.costs = Costs(**file.costs.model_dump(exclude_none=True))

        self.loader = runner.loader or runner.name
        self.simulated = runner.is_host or runner.simulated
        self.option_names, self.parallel = runner.option_names, runner.parallel
        self.link, self.reads_names = runner.link, runner.reads_names
        self.needs_link, self.open_device = runner.needs_link, runner.open_device
        keeps_constants = runner.link or not any(op.constant_inputs for op in file.op.values())
        self.weights_as_inputs = runner.weights_as_inputs and bool(keeps_constants)

    @property
    def by_signature(self) -> bool:
        return not isinstance(self._runner.engine, PluginEngine)

    @property
    def compile_key(self) -> str | None:
        return self._runner.compile_key

    @property
    def compiler_version(self) -> str | None:
        return self._runner.compiler_version

    def configured(self, options: Options) -> "FileEngine":
        return FileEngine(self.file, runner_of(self.file, options))

    def device_spec(self) -> DeviceSpec | None:
        return self._runner.device_spec

    def support(self, model: ir.Model) -> dict[ir.Node, Verdict]:
        general = {name: getattr(self.file, name) for name in Limits.model_fields}
        by_op: dict[str, OperatorLimits | str] = {}
        verdicts = {}
        # A plugin provider leaves nothing to the CPU, so it cannot compute what it does not take.
        is_plugin = isinstance(self._runner.engine, PluginEngine)
        provided = self._runner.support(model) if is_plugin else {}
        for node in all_nodes(model.graph):
            op = op_name(node)
            if op not in by_op:
                own = self.file.op.get(op, OperatorLimits())
                inherited = {k: v for k, v in general.items() if k not in own.model_fields_set}
                by_op[op] = self._unlisted(node) or own.model_copy(update=inherited)
            limits = by_op[op]
            reason = limits if isinstance(limits, str) else limits.refusal(node, model)
            sub_engine = getattr(limits, "sub_engine", None) or self.file.sub_engine
            verdict = Verdict.no(reason) if reason else provided.get(node, Verdict.yes())
            if verdict and sub_engine:
                verdict = Verdict.yes(sub_engine, together=verdict.together)
            verdicts[node] = verdict
        return verdicts

    def compile(self, part: ir.Model, out: Path, build: BuildContext | None = None) -> None:
        self._runner.compile(part, out, build)

    def load(self, out: Path) -> Executable:
        return self._runner.load(out)

    def _unlisted(self, node: ir.Node) -> str | None:
        wildcard = f"{node.domain or 'ai.onnx'}::*"
        if wildcard in self.file.exclude or any(matches_op(node, op) for op in self.file.exclude):
            return Refusal(f"{op_name(node)} is excluded", "operator")
        if {"*", wildcard, op_name(node)}.isdisjoint(self.file.ops):
            return Refusal(f"{op_name(node)} is not among its operators", "operator")
        return None


def runner_of(file: EngineFile, options: Options) -> Target:
    """Return the engine that computes for the file."""
    if file.provider is None:
        return installed_target(file.runner, options)
    engine = ProviderEngine(
        provider=file.provider,
        provider_options=file.provider_options,
        provider_library=file.provider_library,
    )
    return Target.of(engine, options)


_MOST_PROBLEMS = 50


def read_engine_file(path: str | os.PathLike[str]) -> FileEngine:
    """Read an engine file, and report all that is wrong with it at once."""
    label = os.fspath(path)
    try:
        table = read_table(path)
    except errors.OptionError as error:
        raise EngineError(f"Engine file {error}") from None
    version = next((v for key, v in table.items() if key.lower() == "version"), FORMAT.version)
    with suppress(ValueError):
        version = int(str(version))  # like any number here, it may be in quotes
    table = FORMAT.migrate(table, version, label)
    try:
        file = EngineFile.model_validate(table)
    except ValidationError as error:
        file, problems = _sound_part(table)
        problems = problems or [_explain(problem) for problem in error.errors()]
    else:
        problems = []
    problems += _contradictions(file)
    file = _with_known_operators(file, label, problems)
    if problems:
        raise EngineError(f"{label}: " + "\n  ".join(problems))
    try:
        installed = {name.lower(): name for name in ENGINES.names()}
        runner = installed.get(file.runner.lower(), file.runner)
        library = file.provider_library
        if library and is_file_name(library):
            library = str(Path(path).absolute().parent / os.path.expanduser(library))  # noqa: PTH111
        file = file.model_copy(update={"runner": runner, "provider_library": library})
        return FileEngine(file, runner_of(file, Options()))
    except errors.PluginError as error:
        raise EngineError(f"{label}: runner: {error}") from error


def _sound_part(table: Mapping[str, Any]) -> tuple[EngineFile, list[str]]:
    """Check each key alone, so that a bad one hides no other fault."""
    required: dict[str, Any] = {"name": "unnamed", "ops": ["*"]}
    sound, problems, seen = dict(required), [], set()
    for key, value in table.items():
        name = plain_key(key)
        if name in seen:
            problems.append(f"the key {name!r} is given twice. Remove one.")
        seen.add(name)
        try:
            EngineFile.model_validate(
                {k: v for k, v in required.items() if k != name} | {key: value}
            )
        except ValidationError as error:
            problems += map(_explain, error.errors())
        else:
            sound[name] = value
        if len(problems) >= _MOST_PROBLEMS:
            break
    else:
        problems += [
            f"the key {name!r} is missing. An engine file needs `name` and `ops`."
            for name in required
            if name not in seen
        ]
    return EngineFile.model_validate(sound), problems


def _contradictions(file: EngineFile) -> list[str]:
    problems = []
    if file.attaches_to == file.name:
        problems.append("attaches_to: it names this engine. Name another, or drop the key.")
    if (file.min_partition_nodes or 1) > (file.max_partition_nodes or math.inf):
        problems.append("min_partition_nodes is over max_partition_nodes. Swap them.")
    if file.provider_options and file.provider is None:
        problems.append("provider_options: there is no `provider` to give them to. Name one.")
    if file.provider_library and file.provider is None:
        problems.append("provider_library: name the plugin's provider too, with `provider`.")
    if file.provider and "runner" in file.model_fields_set and file.runner.lower() != "onnxruntime":
        problems.append("provider: it is for ONNX Runtime, and `runner` names another. Drop one.")
    for key in ("passes", "early_passes"):
        try:
            PassManager.parse(getattr(file, key) or "")
        except errors.PassmgrError as error:
            problems.append(f"{key}: {error}")
    return problems


def _explain(problem: Any) -> str:
    place = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
    elif problem["type"] in ("model_type", "dict_type"):
        cause = f"it must be a table, not {problem['input']!r:.80}."
    else:
        cause = (
            f"{problem['msg'].replace('Input should', 'it must')}, not {problem['input']!r:.80}."
        )
    return f"{place}: {cause}" if place else cause


def _with_known_operators(file: EngineFile, label: str, problems: list[str]) -> EngineFile:
    """Spell the standard operators as ONNX does, and catch those that are misspelt."""
    schemas = onnx.defs.get_all_schemas_with_history()
    standard = {schema.name.lower(): schema.name for schema in schemas if not schema.domain}

    def spelt(entry: str, key: str) -> str:
        domain, _, op_type = (part.strip() for part in entry.rpartition("::"))
        if op_type == "*" or plain_domain(domain):
            return f"{domain}::{op_type}" if domain else op_type
        if op_type.lower() not in standard:
            fault = f"{key}: {entry!r} is no ONNX operator."
            if (hint := suggest(op_type, standard.values())) and key != "exclude":
                problems.append(f"{fault}{hint} Write one of another domain as 'domain::Type'.")
            else:
                message = f"{label}: {fault}{hint} Write one of another domain as 'domain::Type'."
                warnings.warn(message, PassmgrWarning, stacklevel=2)
        return standard.get(op_type.lower(), op_type)

    ops = [spelt(entry, "ops") for entry in file.ops]
    limits = {spelt(entry, "op"): limit for entry, limit in file.op.items()}
    if len(limits) < len(file.op):
        problems.append("op: one operator has two tables. Join them.")
    for op, limit in limits.items():
        domain = op.rpartition("::")[0] or "ai.onnx"
        if op.endswith("*"):
            problems.append(f"op.{op}: a table is for one operator. Put limits on all at the top.")
        elif {"*", f"{domain}::*", op}.isdisjoint(ops):
            problems.append(f"op.{op}: it has limits, but is not in `ops`. Add it there.")
        versions = [schema for schema in schemas if not schema.domain and schema.name == op]
        known = {name for schema in versions for name in schema.attributes}
        most = max((schema.max_input for schema in versions), default=math.inf)
        if max(limit.constant_inputs, default=-1) >= most:
            problems.append(f"op.{op}: constant_inputs count from 0, and {op} has {most} inputs.")
        for name in limit.attributes if op in standard.values() else ():
            if name not in known:
                problems.append(f"op.{op}: {op} has no attribute {name!r}.{suggest(name, known)}")
    exclude = [spelt(entry, "exclude") for entry in file.exclude]
    if "*" in exclude:
        problems.append("exclude: '*' would leave nothing. Write `ops = []` for that.")
    costs = file.costs
    if costs is not None:
        seconds = {spelt(op, "costs").rpartition("::")[2]: s for op, s in costs.op_seconds.items()}
        costs = costs.model_copy(update={"op_seconds": seconds})
    return file.model_copy(update={"ops": ops, "exclude": exclude, "op": limits, "costs": costs})
