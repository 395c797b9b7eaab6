"""ONNX Runtime's execution providers as engines."""

import os
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from passmgr.engines.onnxruntime import libraries
from passmgr.engines.onnxruntime.libraries import SUFFIX
from passmgr.engines.registry import EngineSource
from passmgr.errors import OptionError, listing, suggest
from passmgr.ir import ort
from passmgr.options.findings import warn
from passmgr.protocols.errors import EngineUnavailable

CPU, _AZURE, _CANN, _CUDA, _OPENVINO, _QNN, _TENSORRT = (
    name + SUFFIX for name in ("CPU", "Azure", "CANN", "CUDA", "OpenVINO", "QNN", "Tensorrt")
)
_PROVIDER_OF = {"cpu": CPU, "ascend": _CANN, "openvino": _OPENVINO, "qnn": _QNN}
_OPTION_OF = {
    (_CANN, "device_id"): "session_device_id",
    (_OPENVINO, "device_type"): "openvino_device",
}

Listed = dict[str, dict[str, str]]
"""Providers by priority, each with its settings."""


class Choice(NamedTuple):
    """The providers that can be had, the engine of each, and the options that they ask for."""

    providers: Listed
    engines: list[EngineSource]
    options: dict[str, str]


def listed(providers: Sequence[Any] | None, settings: Sequence[Any] | None) -> Listed:
    """Read ONNX Runtime's two arguments. Its Azure provider takes no node, and is left out."""
    items = [providers] if isinstance(providers, str) else list(providers or ())
    if settings is not None:
        if isinstance(settings, Mapping) or len(settings) != len(items):
            raise OptionError("provider_options: give a list with one dict for each provider.")
        items = list(zip(items, settings, strict=True))
    found: Listed = {}
    for item in items:
        match (os.fspath(item), {}) if isinstance(item, str | os.PathLike) else item:
            case [str(name), Mapping() as given]:
                if name in found:
                    warn(f"providers names {name} twice, and the first counts.")
                found.setdefault(name, {str(key): str(value) for key, value in given.items()})
            case _:
                raise OptionError(
                    f"providers: expected a name, or a name and a dict, not {item!r:.80}. "
                    "Give engine objects as engines=[...]."
                )
    return {name: given for name, given in found.items() if name != _AZURE or given}


def choose(wanted: Listed, known: Mapping[str, EngineSource]) -> Choice:
    """Find each provider's engine. As in ONNX Runtime, the CPU is always among them.

    One that is missing is passed over with a warning if the list has another, and never otherwise.

    Args:
        known: The engines of some names, such as those that a session has reported.
    """
    choice, missing, general = Choice({}, [], {}), [], ""
    for name, given in wanted.items():
        try:
            engine = known[name] if name in known and not given else _engine(name, given)
        except EngineUnavailable as error:
            missing.append(f"{name} cannot be used. {error}")
            continue
        if getattr(engine, "name", None) == "onnxruntime":
            if general:
                if (general, name, given) != (_TENSORRT, _CUDA, {}):  # which is behind it anyway
                    warn(f"{name} gets no node: passmgr uses one such provider, here {general}.")
                continue
            general = name
        elif isinstance(engine, str | os.PathLike):
            if idle := [key for key in given if (name, key) not in _OPTION_OF]:
                warn(f"{name} is the engine {engine!r} here, which has no {listing(idle)}.")
            choice.options.update({_OPTION_OF[name, k]: given[k] for k in given if k not in idle})
        choice.providers[name] = given
        choice.engines.append(engine)
    if missing and not choice.engines:
        raise EngineUnavailable("\n".join([*missing, f"To run on the CPU instead, list {CPU}."]))
    for message in missing:
        warn(f"{message} The session goes on with {listing(choice.providers)}.")
    if not any(name.partition("{")[0] in (CPU, "cpu") for name in choice.providers):
        choice.providers[CPU] = {}
        choice.engines.append("cpu")
    return choice


def reported(engines: Sequence[str], chosen: Listed) -> Listed:
    """Name each engine as the provider that chose it or stands for it, or else as itself."""
    pairs = zip_longest(engines, chosen, fillvalue="")
    return {
        name if name.endswith(SUFFIX) else _PROVIDER_OF.get(engine, engine): chosen.get(name, {})
        for engine, name in pairs
    }


def _engine(name: str, settings: dict[str, str]) -> EngineSource:
    from passmgr.engines.onnxruntime.plugin import plugin_engine
    from passmgr.engines.onnxruntime.provider import ProviderEngine

    if name == CPU:
        return "cpu"
    if not name.endswith(SUFFIX):
        return name
    if library := libraries.library_of(name):
        return plugin_engine(name, provider_library=library, provider_options=settings)
    if name in ort.available_providers():
        return ProviderEngine(provider=name, provider_options=settings)
    if name == _OPENVINO:
        from passmgr.engines.openvino.engine import import_openvino

        import_openvino()
        return "openvino"
    if name == _CANN:
        from passmgr.engines.ascend import toolkit

        toolkit.find_atc()
        return "ascend"
    if name == _QNN:
        raise EngineUnavailable("Install it: pip install 'passmgr[qnn]'.")
    hint = "" if name in ort.known_providers() else suggest(name, ort.known_providers())
    raise EngineUnavailable(f"This ONNX Runtime has {listing(ort.available_providers())}.{hint}")
