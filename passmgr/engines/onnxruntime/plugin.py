"""An engine for a provider that ONNX Runtime loads as a plugin."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import onnx
import onnx_ir as ir

from passmgr import EngineUnavailable, Executable, NodesRefused, Refusal, Verdict
from passmgr.engines.onnxruntime import libraries
from passmgr.engines.onnxruntime.asking import Answer, Asker, Reply, is_asked, refused_by
from passmgr.errors import EngineError
from passmgr.options import Options
from passmgr.sdk.engines import ENGINES, Record, read_record, temporary_folder, write_record
from passmgr.sdk.evaluation import Session, ort
from passmgr.sdk.graph import all_nodes, bodies, op_name
from passmgr.sdk.rewriting import copy_model
from passmgr.sdk.weights import location_of, with_dense_weights

MODEL = "model.onnx"
"""In a partition's folder: the provider's EPContext nodes or, if it makes none, plain ONNX."""
_RECORDED = {"session.record_ep_graph_assignment_info": "1"}
_NO_FALLBACK = {"session.disable_cpu_ep_fallback": "1"}


class PluginRecord(Record):
    """The provider that a partition was compiled for. It names no library.

    Attributes:
        halves: See `PluginEngine.halves`.
    """

    FILE: ClassVar[str] = "plugin.json"
    provider: str
    options: dict[str, str]
    halves: tuple[str, ...] = ()


def assigned(model: onnx.ModelProto, settings: ort.SessionSettings) -> Reply:
    """Open a session, and return which nodes its first provider got."""
    config = {**settings.config, **_RECORDED}
    session = ort.open_session(model.SerializeToString(), replace(settings, config=config))
    provider = settings.providers[0][0]
    if provider not in session.get_providers():
        raise EngineUnavailable(f"{provider} did not start.")
    parts = ort.assignment(session)
    return Reply(
        [name for owner, names in parts if owner != "CPUExecutionProvider" for name in names],
        [name for owner, names in parts if owner == "CPUExecutionProvider" for name in names],
    )


@dataclass(frozen=True, kw_only=True)
class PluginEngine:
    """Takes what a plugin provider takes, and keeps what that compiles. Nothing runs on the CPU.

    A subclass that is installed under the provider's name is used wherever that is named.

    Attributes:
        provider_library: A file or a Python package. By default, `libraries.library_of`.
    """

    isolated: ClassVar[bool] = True
    # A compiled context knows its inputs and outputs by name, and `export` cannot translate them.
    reads_names: ClassVar[bool] = True
    option_names: ClassVar[tuple[str, ...]] = ("provider", "provider_options", "provider_library")
    name: str = "onnxruntime"
    provider: str
    provider_library: str | None = field(default=None, metadata={"saved": False})  # it is code
    provider_options: Mapping[str, str] = field(default_factory=dict)

    @property
    def compiler_version(self) -> str:
        """The provider, and what tells its library from another."""
        provider, library = self._registered()
        return f"{provider} {libraries.version_of(library)}"

    @property
    def compile_key(self) -> str:
        return f"{self.compiler_version} {sorted(self.settings().items())}"

    def configured(self, options: Options) -> Self:
        """Return the engine to use under these options."""
        return self

    def settings(self) -> dict[str, str]:
        """Return the provider's options."""
        return dict(self.provider_options)

    def limits(self, model: ir.Model) -> Callable[[ir.Node], str | None]:
        """Return what says why the provider must not even be asked about a node."""

        def refusal(node: ir.Node) -> str | None:
            if any(v and v.name and v.type is None for v in (*node.inputs, *node.outputs)):
                return Refusal(f"the type of an operand of {op_name(node)} is unknown", "type")
            return None

        return refusal

    def ask(self, question: onnx.ModelProto, folder: Path) -> Reply:
        """Learn which nodes the provider takes. It may write into `folder`."""
        return assigned(question, self.session(self.settings(), folder))

    def explain(self, node: ir.Node, reason: str) -> Answer:
        """Word a refusal."""
        return refused_by(self._registered()[0], node, reason)

    def halves(self, part: ir.Model) -> tuple[str, ...]:
        """Return the float32 outputs that are float16 numbers with a stray last bit, as 3.0000002.

        The bit is cleared before a host's node reads them, or its Ceil would give 4.
        """
        return ()

    def session(
        self, options: Mapping[str, str], folder: Path, config: Mapping[str, str] = {}
    ) -> ort.SessionSettings:
        """Return the settings of a session on the provider."""
        providers = [(self._registered()[0], options)]
        return ort.SessionSettings(folder=folder, threads=1, providers=providers, config=config)

    def support(self, model: ir.Model) -> dict[ir.Node, Verdict]:
        """Ask the provider."""
        asker = Asker(model, self.compile_key, self.ask, self.explain)
        refusal, verdicts = self.limits(model), {}
        for node in all_nodes(model.graph):
            if bodies(node) or node.op_identifier() in model.functions:
                verdicts[node] = Verdict.no(f"it is not given {op_name(node)} whole", "operator")
            else:
                verdicts[node] = Verdict.unless(refusal(node) if is_asked(node) else None)
        return verdicts | asker.verdicts([n for n in verdicts if verdicts[n] and is_asked(n)])

    def compile(self, part: ir.Model, out: Path) -> None:
        """Have the provider compile the partition, and fail if it leaves a node to the CPU."""
        self.write_model(part, out)
        provider, halves = self._registered()[0], self.halves(part)
        write_record(PluginRecord(provider=provider, options=self.settings(), halves=halves), out)

    def write_model(self, part: ir.Model, out: Path) -> None:
        """Write the partition's `MODEL`."""
        with temporary_folder() as folder:
            proto = with_dense_weights(copy_model(part), folder / MODEL)
            ort.lower_opset(proto)
            is_large = any(map(location_of, proto.graph.initializer))
            config = {
                "ep.context_enable": "1",
                "ep.context_embed_mode": "0" if is_large else "1",
                "ep.context_file_path": str(out / MODEL),
            }
            left = assigned(proto, self.session(self.settings(), folder, config)).left
            if left:
                raise _left_to_the_cpu(self._registered()[0], part, left)
            if not (out / MODEL).exists():
                (out / MODEL).write_bytes(with_dense_weights(part, out / MODEL).SerializeToString())

    def load(self, out: Path) -> Executable:
        """Open what the provider compiled."""
        record = read_record(PluginRecord, out)
        is_named = libraries.short_name(self.provider) == libraries.short_name(record.provider)
        provider, library = libraries.register(
            record.provider, self.provider_library if is_named else None
        )
        libraries.check_stored_options(record.options, self.provider_options, library)
        settings = ort.SessionSettings(
            folder=out,
            threads=1,
            providers=[(provider, {**record.options, **self.provider_options})],
            config={**_NO_FALLBACK, "ep.context_file_path": str(out / MODEL)},
        )
        try:
            session = Session(onnx.ModelProto.FromString((out / MODEL).read_bytes()), settings)
        except ort.RuntimeRefusal as error:
            why = "" if "fallback to CPU EP" in str(error) else f" {error}"
            raise EngineError(
                f"{provider} does not take what was compiled.{why} Compile the model again, for "
                "this device and with this version of the plugin."
            ) from error
        return _Cleared(session, record.halves) if record.halves else session

    def _registered(self) -> tuple[str, Path]:
        return libraries.register(self.provider, self.provider_library)


class _Cleared(NamedTuple):
    session: Session
    halves: Collection[str]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = self.session.run(inputs)
        for name in self.halves:
            bits = outputs[name].view(np.uint32)
            bits &= ~np.uint32(1)
        return outputs


def plugin_engine(provider: str, **given: Any) -> PluginEngine:
    """Return the engine for a plugin: the installed one of its name, or else the general one."""
    name = libraries.short_name(provider)
    kind = ENGINES.load(name) if name in ENGINES.names() else None
    is_own = isinstance(kind, type) and issubclass(kind, PluginEngine)
    engine: PluginEngine = (kind if kind and is_own else PluginEngine)(provider=provider, **given)
    return engine


def _left_to_the_cpu(provider: str, part: ir.Model, left: Collection[str]) -> EngineError:
    names = {re.sub(r"(_token_\d+)+$", "", name) for name in left}
    reason = f"{provider} leaves it to the CPU in this partition"
    refused = {node.name: reason for node in part.graph if node.name and node.name in names}
    return NodesRefused(refused) if refused else EngineError(reason.replace(" it ", " some work "))
