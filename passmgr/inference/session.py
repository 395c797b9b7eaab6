"""The stand-in for ONNX Runtime's class: opening a model, and each way to run it."""

import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir
import onnxruntime

from passmgr.compiler import api
from passmgr.debug.audit import uncut_model
from passmgr.engines.registry import EngineSource, resolve_targets
from passmgr.errors import InputError, ModelError, OptionError, listing, suggest
from passmgr.inference import front, settings
from passmgr.inference.front import InvalidArgument, InvalidValue, Terminated
from passmgr.inference.providers import CPU, Listed, choose, listed, reported
from passmgr.ir import ort
from passmgr.ir.io import maps
from passmgr.ir.io.source import parse
from passmgr.ir.reading import ModelSource, open_model, read_model
from passmgr.ir.structure import all_nodes
from passmgr.ir.writing import write_model
from passmgr.options import Options
from passmgr.options.findings import warn
from passmgr.passes.fix_shapes import fix_shapes
from passmgr.protocols.engines import Engine
from passmgr.runtime.compiled import CompiledModel
from passmgr.runtime.loading import load
from passmgr.threads import Worker

_POLL_SECONDS = 0.01


class AssignedNode(NamedTuple):
    """A node as compiled. Its operator is empty if a folder does not keep the uncut model."""

    name: str
    op_type: str
    domain: str


class AssignedSubgraph(NamedTuple):
    """A partition, as ONNX Runtime describes one of its own."""

    ep_name: str
    nodes: list[AssignedNode]

    def get_nodes(self) -> list[AssignedNode]:
        return self.nodes


class InferenceSession(ort.InferenceSession):  # type: ignore[misc]
    """Stands in for ``onnxruntime.InferenceSession``. What it cannot honour warns or raises.

    Args:
        path_or_bytes: An ONNX file or its content, a compiled folder, or what `compile` takes.
        sess_options: An ``onnxruntime.SessionOptions``.
        providers: As for ONNX Runtime, with engines' names and files allowed. By default, the CPU.
        engines: As for `compile`. They come in place of providers, if those are only the CPU.
        options: As for `compile`. They beat `sess_options`.
        more: The other keywords of `compile`, such as `passes`.

    Attributes:
        compiled: The model that runs, with its `partitions`, `save` and `close`.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        engines: Iterable[EngineSource] | None = None,
        host_ops: Iterable[str] | None = None,
        options: Options | Mapping[str, Any] | None = None,
        *,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **more: Any,
    ) -> None:
        given: Any = engines
        if isinstance(given, list | tuple) and given and all(type(e) is dict for e in given):
            engines, provider_options = None, given  # ONNX Runtime's fourth argument
        taken = inspect.signature(api.compile).parameters
        self._more = {name: value for name, value in more.items() if name in taken}
        if int(more.pop("enable_fallback", 0)):
            self.enable_fallback()
        if idle := [name for name, value in more.items() if value and name not in taken]:
            hint = suggest(idle[0], [*taken, "providers", "provider_options", "sess_options"])
            warn(f"passmgr has no argument {listing(idle)}, and goes on without.{hint}")
        self._source, self._given = path_or_bytes, sess_options
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # optimum reads it
        self._sess_options = sess_options or onnxruntime.SessionOptions()
        self._options = api.options_of_call(options, host_ops)
        self._known: dict[str, EngineSource] = {}
        self._pool = ThreadPoolExecutor(thread_name_prefix="passmgr-run")
        if engines is None and self._options.given("engines"):
            engines = self._options.engines
        if isinstance(engines, str | os.PathLike | Engine):
            engines = [engines]
        self._open(listed(providers, provider_options), None if engines is None else [*engines])

    def _open(self, wanted: Listed, engines: Sequence[EngineSource] | None) -> None:
        """Compile or load the model. If that fails, the session stays as it was."""
        if engines is not None and wanted.keys() - {CPU}:
            raise OptionError(
                f"Both engines and the providers {listing(wanted)} are given. Keep one list."
            )
        if engines is not None and wanted.get(CPU):
            warn(f"{CPU} is the engine 'cpu' here, which has no {listing(wanted[CPU])}.")
        options = self._options.replace(engines=None)
        options = _under(options, settings.options_of(self._sess_options))
        if (folder := self._model_path) is not None and Path(folder).is_dir():
            compiled = self._load(folder, engines, options)
            names = [engine.name for engine in compiled.manifest.engines]
            providers = reported(names, {})
            if engines is None and wanted and wanted | {CPU: {}} != providers | {CPU: {}}:
                warn(f"{folder} is compiled for {listing(providers)}, and runs on those.")
        else:
            chosen: Listed = {}
            if engines is None:
                chosen, engines, asked = choose(wanted, self._known)
                options = _under(options, asked)
            names = [target.name for target in resolve_targets(options, engines)]
            providers = reported(names, chosen)
            compiled = self._compile(engines, options)
            self._known |= zip(providers, engines, strict=True)
        compiled.prepare()
        self._describe(compiled)
        self.compiled, self._provider_of = compiled, dict(zip(names, providers, strict=True))
        self._providers, self._provider_options = list(providers), providers
        self._started = time.time_ns() if options.profiling_mode else 0

    def _load(
        self, folder: str, engines: Sequence[EngineSource] | None, options: Options
    ) -> CompiledModel:
        targets = resolve_targets(options, engines or ())
        compiled = load(folder, [target.engine for target in targets], options)
        own = [engine.name for engine in compiled.manifest.engines]
        # Objects may be only those that are not installed. Names ask for another compile.
        named = [target.name for target in targets]
        by_name = any(isinstance(engine, str | os.PathLike) for engine in engines or ())
        late = [*self._more, *["engines"] * (named != own if by_name else not {*named} <= {*own})]
        late += ["optimized_model_filepath"] * bool(self._sess_options.optimized_model_filepath)
        if self._given is not None:
            shapes, weights = settings.overrides(self._given, compiled.interface)
            if weights or settings.overrides(self._given, _whole(compiled))[1]:
                raise OptionError(f"{folder} is compiled already, so it takes no add_initializer.")
            late += ["add_free_dimension_override"] * bool(shapes)
        if late:
            warn(f"{folder} is compiled already, so {listing(late)} can change nothing.")
        return compiled

    def _compile(self, engines: Sequence[EngineSource], options: Options) -> CompiledModel:
        source = self._source
        if isinstance(source, bytes | bytearray | memoryview):
            source = _parsed(
                bytes(source), settings.entry(self._sess_options, settings.DATA_FOLDER)
            )
        if self._given is not None:
            if not isinstance(source, str | os.PathLike | onnx.ModelProto | ir.Model):
                source = read_model(source)  # importing takes too long to do twice
            shapes, weights = settings.overrides(self._given, _ends(source))
            if shapes or weights:
                fix_shapes(source := read_model(source), shapes)
                settings.replace_initializers(source, weights)
        if path := self._sess_options.optimized_model_filepath:
            if self._model_path and Path(path).exists() and Path(path).samefile(self._model_path):
                raise OptionError(f"optimized_model_filepath: {path} is the model. Name another.")
            passes = self._more.get("passes", ())
            write_model(api.optimize(source, passes=passes, engines=engines, options=options), path)
        return api.compile(source, engines, options=options, **self._more)

    def _describe(self, compiled: CompiledModel) -> None:
        """Set what the base class answers from, with a session that has the model's interface."""
        graph = compiled.interface.graph
        is_bare = graph.name == "interface" and not compiled.interface.producer_name  # as in 0.1.0
        header = _whole(compiled) if is_bare else compiled.interface
        echo = front.echo_model([*graph.inputs, *graph.outputs], header)
        self._front = ort.open_session(echo.SerializeToString(), ort.ONE_THREAD)
        self._sess, self._model_meta = self._front._sess, self._front.get_modelmeta()
        described = {each.name: each for each in self._front.get_inputs()}
        self._inputs_meta = [described[v.name] for v in graph.inputs if v.const_value is None]
        self._overridable_initializers = [
            described[value.name] for value in graph.inputs if value.const_value is not None
        ]
        self._outputs_meta = [described[value.name] for value in graph.outputs]
        self._required = [a.name for a in self._inputs_meta if not a.type.startswith("optional")]
        memory = self._front.get_input_memory_infos()[:1]
        self._input_meminfos = memory * len(self._inputs_meta)
        self._output_meminfos = memory * len(self._outputs_meta)
        host = [device for device in onnxruntime.get_ep_devices() if device.ep_name == CPU]
        self._input_epdevices = host[:1] * len(self._inputs_meta)
        self._captured_graph_bindings: dict[int, Any] = {}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Return the named outputs, or all of them. Safe to call from several threads."""
        names = self._checked(output_names, input_feed)
        feed = {n: front.from_ort_value(self._front, n, v) for n, v in input_feed.items()}
        try:
            if run_options is None:
                outputs = self.compiled.run(feed)
            else:
                settings.warn_of_idle(run_options, settings.RUN_KEYS)
                feed |= self._adapted(run_options)
                outputs = _until_terminated(functools.partial(self.compiled.run, feed), run_options)
        except InputError as error:
            raise InvalidArgument(str(error)) from None
        return [outputs[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Run on another thread, and there call ``callback(outputs, user_data, error)``."""
        names, feed = self._checked(output_names, input_feed), dict(input_feed)

        def job() -> None:
            try:
                outputs, failure = self.run(names, feed, run_options), ""
            except Exception as error:  # nobody else would hear of it
                outputs, failure = [], str(error) or type(error).__name__
            callback(outputs, user_data, failure)

        self._pool.submit(job).add_done_callback(lambda done: done.result())  # logs what it raised

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """As `run`, with each output an ``OrtValue``."""
        names = self._checked(output_names, input_dict_ort_values)
        outputs = self.run(names, input_dict_ort_values, run_options)
        return list(map(front.to_ort_value, names, outputs))

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        """Run on the bound inputs, and fill the bound outputs. All lie in the host's memory."""
        if iobinding._session is not self._sess:
            raise InvalidValue("The IOBinding is of another session, or older than set_providers.")
        if not (targets := front.bound_outputs(iobinding)):
            raise InvalidArgument("No output is bound. Call bind_output first.")
        outputs = self.run(list(targets), front.bound_inputs(self._front, iobinding), run_options)
        for (name, target), value in zip(targets.items(), outputs, strict=True):
            iobinding.bind_ortvalue_output(name, front.to_ort_value(name, value, target))

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Sequence[str],
        feeds: Any,
        fetch_names: Sequence[str],
        fetches: Any,
        fetch_devices: Sequence[Any],
    ) -> None:
        """As `run`, with the outputs added to `fetches`, or copied into the values that it has."""
        if any(device.device_type() != device.cpu() for device in fetch_devices):
            raise InvalidArgument("passmgr returns values in the host's memory. Fetch to the CPU.")
        feed = dict(zip(feed_names, map(onnxruntime.OrtValue, feeds), strict=True))
        targets = list(map(onnxruntime.OrtValue, fetches))
        for at, value in enumerate(self.run(fetch_names, feed, run_options)):
            if targets:
                front.to_ort_value(fetch_names[at], value, targets[at])
            else:
                fetches.push_back(front.to_ort_value(fetch_names[at], value)._get_c_value())

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """Compile the model again, for these."""
        self._open(listed(providers, provider_options), None)

    def get_provider_graph_assignment_info(self) -> list[AssignedSubgraph]:
        """Return the partitions, in order."""
        nodes = {node.name: node for node in all_nodes(_whole(self.compiled).graph)}

        def assigned(name: str) -> AssignedNode:
            node = nodes.get(name)
            return AssignedNode(name, node.op_type if node else "", node.domain if node else "")

        return [
            AssignedSubgraph(self._provider_of[part.engine], list(map(assigned, part.nodes)))
            for part in self.compiled.partitions
        ]

    def end_profiling(self) -> str:
        """Stop profiling, and return the path of the Chrome trace, or '' without one."""
        traces: list[Path] = []
        for build in self.compiled._builds():
            profile, build.executor.profile = build.executor.profile, None
            if profile is not None:
                profile.write()
                traces += profile.files[:1]
        return str(traces[0]) if traces else ""

    def get_profiling_start_time_ns(self) -> int:
        """Return when profiling began, or 0 without it."""
        return self._started

    def disable_fallback(self) -> None:
        """Do nothing: a run that fails is never repeated on the CPU."""

    def enable_fallback(self) -> None:
        """Warn that a run that fails is never repeated on the CPU."""
        warn("enable_fallback does nothing: passmgr never repeats a failed run on the CPU.")

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Warn that engines take no options once they have compiled."""
        warn(f"{listing(options)} can change nothing in a compiled model. Use set_providers.")

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        """Warn, or raise, that ONNX Runtime's tuning has no meaning here."""
        message = "passmgr cannot use ONNX Runtime's tuning results."
        if results and error_on_invalid:
            raise OptionError(message)
        if results:
            warn(message)

    def __repr__(self) -> str:
        return f"<passmgr.InferenceSession of {self.compiled!r}>"

    def _checked(self, output_names: Sequence[str] | None, feed: Mapping[str, Any]) -> list[str]:
        """Return the names to fetch, after the checks that need no look at the values."""
        if isinstance(output_names, str | Mapping) or not isinstance(feed, Mapping):
            raise InvalidArgument(
                "Call run(names, feed) with a list of names, or None, and a dict."
            )
        if missing := [name for name in self._required if name not in feed]:
            hint = suggest(missing[0], map(str, feed.keys() - self._required))
            raise InvalidValue(
                f"Required inputs ({listing(missing)}) are missing from the feed."
                + hint.replace("Did you mean", "Did you misspell it as")
            )
        known = [output.name for output in self._outputs_meta]
        for name in output_names or ():
            if name not in known:
                hint = suggest(str(name), known) or f" Its outputs are {listing(known)}."
                raise InvalidArgument(f"The model has no output {name!r}.{hint}")
        return list(output_names or known)

    def _adapted(self, run_options: Any) -> dict[str, Any]:
        """Return the weights of the active LoRA adapters, which ONNX Runtime adds to any feed."""
        if run_options.terminate:
            return {}
        names = [each.name for each in self._overridable_initializers or self._outputs_meta[:1]]
        held = map(onnxruntime.OrtValue, self._sess.run_with_ort_values({}, names, run_options))
        values = {
            n: front.from_ort_value(self._front, n, v) for n, v in zip(names, held, strict=True)
        }
        return {name: value for name, value in values.items() if value is not None}


def _under(options: Options, weaker: Mapping[str, Any]) -> Options:
    """Add what ONNX Runtime's arguments ask for, where the options do not say otherwise."""
    merged = options.replace(**{k: v for k, v in weaker.items() if not options.given(k)})
    for name, value in weaker.items():
        if str(getattr(merged, name)) != str(value):
            warn(f"The option {name} is {getattr(merged, name)!r}, so {value!r} is not used.")
    return merged


def _parsed(content: bytes, data_folder: str | None) -> onnx.ModelProto | ir.Model:
    try:
        parse(content)  # which says what else the bytes may be
    except ModelError as error:
        raise ModelError(f"The bytes cannot be read: {error}") from None
    proto = onnx.ModelProto.FromString(content)
    if data_folder is None:
        return proto
    model = ir.serde.deserialize_model(proto)
    ir.external_data.set_base_dir(model.graph, data_folder)
    return model


def _ends(source: ModelSource) -> ir.Model:
    """Return a model's inputs and the names of its initializers, with no weight or node read."""
    if isinstance(source, ir.Model):
        return source
    opened = open_model(source)
    proto = opened.shelf.unweighted(opened.file)
    for field in ("node", "output", "value_info"):
        proto.graph.ClearField(field)
    del proto.functions[:]
    for type_proto in maps.composite_types(proto.graph):
        maps.hide(type_proto)
    return ir.serde.deserialize_model(proto)


def _whole(compiled: CompiledModel) -> ir.Model:
    return uncut_model(compiled) or compiled.interface


def _until_terminated(run: Callable[[], dict[str, Any]], run_options: Any) -> dict[str, Any]:
    """Run on a worker, so that another thread can end the run by setting ``terminate``."""
    worker, done = Worker("passmgr-run"), threading.Event()
    try:
        if not run_options.terminate:
            worker.begin(run)
            worker.submit(done.set)
        while not run_options.terminate:
            if done.wait(_POLL_SECONDS):
                return dict(worker.result())
    finally:
        worker.abandon()
    raise Terminated("The run was ended, as the terminate flag of its RunOptions is set.")
