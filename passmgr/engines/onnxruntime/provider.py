"""ONNX Runtime with any of its execution providers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import onnx_ir as ir

from passmgr import EngineUnavailable, Executable, Verdict
from passmgr.engines.cpu import Cpu
from passmgr.engines.onnxruntime import libraries
from passmgr.engines.onnxruntime.engine import read_partition
from passmgr.engines.onnxruntime.libraries import SUFFIX, settings_of, short_name
from passmgr.engines.onnxruntime.plugin import PluginEngine, PluginRecord, plugin_engine
from passmgr.errors import OptionError, listing, suggest
from passmgr.options import Options
from passmgr.sdk.engines import Record, read_record, weights_folder, write_record
from passmgr.sdk.evaluation import Session, ort

_CPU, _CUDA, _TENSORRT = (name + SUFFIX for name in ("CPU", "CUDA", "Tensorrt"))
_PACKAGES = {_CUDA: "onnxruntime-gpu", _TENSORRT: "onnxruntime-gpu"}
"""The published builds for other providers are older than the ONNX Runtime that we require."""


class _ProviderRecord(Record):
    FILE: ClassVar[str] = "provider.json"
    provider: str
    options: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class ProviderEngine(Cpu):
    """ONNX Runtime with an execution provider, such as CUDA, TensorRT, CoreML or CANN.

    Attributes:
        provider: In any letter case, with or without ``ExecutionProvider``. By default, the option.
        provider_options: The provider's own settings.
        provider_library: The file or the Python package of a provider that is a plugin.
    """

    name: ClassVar[str] = "onnxruntime"
    is_host: ClassVar[bool] = False
    weights_as_inputs: ClassVar[bool] = True
    provider: str | None = None
    provider_options: Mapping[str, Any] | None = None
    provider_library: str | None = field(default=None, metadata={"saved": False})  # it is code

    @property
    def option_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*Cpu.option_names, "provider", "provider_options", "provider_library")

    def configured(self, options: Options) -> Self | PluginEngine:  # type: ignore[override]
        """Take the provider from the options, unless this engine was made with one."""
        engine = super().configured(options)
        if self.provider is None:
            engine = replace(
                engine,
                provider=options.provider,
                provider_options=self.provider_options or settings_of(options.provider_options),
                provider_library=self.provider_library or options.provider_library,
            )
        provider = engine.provider or _CPU
        if short_name(provider) == short_name(_CPU):
            return engine
        library = engine.provider_library or libraries.library_of(provider)
        return engine._plugin(provider, library).configured(options) if library else engine

    def support(self, model: ir.Model) -> dict[ir.Node, Verdict]:
        """Take what ONNX Runtime can compute. It gives its CPU kernels what the provider lacks."""
        _require(self._choice().provider)
        return super().support(model)

    def compile(self, part: ir.Model, out: Path) -> None:
        """Write the partition as ONNX, and the provider beside it."""
        choice = self._choice()
        _require(choice.provider)
        super().compile(part, out)
        write_record(choice, out)

    def load(self, out: Path) -> Executable:
        """Open a session on the provider that the partition was compiled for."""
        if (out / PluginRecord.FILE).exists():
            provider = read_record(PluginRecord, out).provider
            return self._plugin(provider, self.provider_library).load(out)
        choice = read_record(_ProviderRecord, out)
        _require(choice.provider)
        if choice.provider == _CPU and not choice.options:
            return super().load(out)
        # TensorRT leaves what it cannot build to the providers after it.
        behind = [_CUDA] if choice.provider == _TENSORRT else []
        providers = [(choice.provider, choice.options), *behind]
        settings = ort.SessionSettings(folder=weights_folder(out), threads=1, providers=providers)
        session = Session(read_partition(out), settings, self.seed)
        if choice.provider not in session.providers:
            raise EngineUnavailable(
                f"{choice.provider} did not start, and ONNX Runtime would have used the CPU. "
                "Check its device, driver, libraries and provider_options."
            )
        return session

    def _choice(self) -> _ProviderRecord:
        if self.provider_library:
            raise OptionError("provider_library: name the plugin's provider too, with `provider`.")
        return _ProviderRecord(provider=_full_name(self.provider or _CPU), options=self._settings())

    def _settings(self) -> dict[str, str]:
        return settings_of(self.provider_options)

    def _plugin(self, provider: str, library: str | None) -> PluginEngine:
        return plugin_engine(
            provider, name=self.name, provider_library=library, provider_options=self._settings()
        )


def _full_name(provider: str) -> str:
    known = ort.known_providers()
    by_short: dict[str, str] = {short_name(name): name for name in known}
    short = short_name(provider)
    if short not in by_short:
        hint = suggest(short, (name.removesuffix(SUFFIX) for name in known))
        raise EngineUnavailable(
            f"ONNX Runtime has no provider {provider!r}.{hint} {_installed()} "
            "If it is a plugin, name its library or package with provider_library."
        )
    return by_short[short]


def _require(provider: str) -> None:
    if provider not in ort.available_providers():
        if short_name(provider) == "qnn":
            raise EngineUnavailable(f"{provider} is not installed. pip install 'passmgr[qnn]'.")
        package = _PACKAGES.get(provider, "a build of ONNX Runtime 1.32 or later that has it")
        raise EngineUnavailable(
            f"{provider} is missing from this ONNX Runtime. {_installed()} "
            f"Install {package} in its place, or choose another provider."
        )


def _installed() -> str:
    return f"It has {listing(ort.available_providers())}."
