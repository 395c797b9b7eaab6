"""`passmgr.compile` and `passmgr.optimize`."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

import onnx_ir as ir

from passmgr.compiler.build.trial_inputs import give_inputs
from passmgr.compiler.session import Session, guarded
from passmgr.engines.registry import EngineSource
from passmgr.ir.importers.ge import refuse_dump
from passmgr.ir.reading import ModelSource, read_model
from passmgr.options import Options, load_options
from passmgr.pipeline import Instrument, PassManager
from passmgr.runtime.compiled import CompiledModel


def compile(
    model: ModelSource,
    engines: Iterable[EngineSource] | None = None,
    host_ops: Iterable[str] | None = None,
    options: Options | Mapping[str, Any] | None = None,
    *,
    passes: Iterable[Any] = (),
    instruments: Iterable[Instrument] = (),
    watch: Iterable[str] | None = None,
    executor: Executor | None = None,
    verify_inputs: Mapping[str, Any] | None = None,
) -> CompiledModel:
    """Optimise a model, cut it among the engines, and compile each partition.

    Args:
        model: A path, an ``onnx.ModelProto`` or an ``onnx_ir.Model``. It is never modified.
        engines: Names with any ``{options}``, TOML files or objects, by priority. By default
            ``ascend-sim``, which is simulated, and then ``cpu``.
        host_ops: Operator types to keep on the CPU. A bare type matches in any domain.
        options: By name, GE key or ATC flag.
        passes: Added to the pipeline, each in its phase: passes, or text such as ``a{key=1},b``.
            One that the pipeline has already takes its place.
        instruments: Hooks that watch the pipeline.
        watch: Inner values that the compiled model's `watch` may then hand to a callback.
        executor: Runs the compile jobs, as a process pool does. It is left open.
        verify_inputs: Sets ``verify_engines``, and gives it inputs. Those left out are made up.

    Returns:
        A `CompiledModel` or, with `dynamic_dims` or ``lazy_recompile``, a `ShapedModel`.

    Raises:
        PassmgrError: The model, an engine or an option is at fault. The message says which.
    """
    options = options_of_call(options, host_ops)
    if watch is not None:
        options = options.replace(watch=[watch] if isinstance(watch, str) else [*watch])
    if verify_inputs is not None and not options.given("verify_engines"):
        options = options.replace(verify_engines=True)
    session = Session.of(options, engines, executor=executor, passes=passes)
    instruments = list(instruments)

    def afresh() -> CompiledModel:
        read = read_model(model)
        if verify_inputs is not None:
            give_inputs(read, verify_inputs)
        return session.compile(read, model, instruments)

    return session.cached(model, afresh, is_watched=bool(instruments))


def optimize(
    model: ModelSource,
    pipeline: str | PassManager | Iterable[Any] | None = None,
    *,
    passes: Iterable[Any] = (),
    engines: Iterable[EngineSource] | None = None,
    host_ops: Iterable[str] | None = None,
    options: Options | Mapping[str, Any] | None = None,
    instruments: Iterable[Instrument] = (),
) -> ir.Model:
    """Return an optimised copy of the model.

    Args:
        model: A path, a ModelProto or an ir.Model. It is never modified.
        pipeline: Runs in place of the standard passes: text, a manager, or a list of passes.
        passes: Added to the pipeline, as for `compile`.
        engines: What the model is meant for, by priority: names, TOML files or objects.
        host_ops: Operator types that stay on the CPU, and so are never fused away.
        options: Gives the optimisation level and the switches, among others.
        instruments: They watch the passes.

    Raises:
        ModelError: The model is not valid.
        PassError: A pass crashed or left a broken model. The error names a reproducer.
        PipelineError: The pipeline is wrong.
    """
    options = options_of_call(options, host_ops)
    if isinstance(engines, list | tuple) and engines and all(type(e) is str for e in engines):
        options = options.replace(engines=engines)  # so that a reproducer records them
    if isinstance(pipeline, str):
        pipeline = PassManager.parse(pipeline)
    elif pipeline is not None and not isinstance(pipeline, PassManager):
        pipeline = PassManager(pipeline if isinstance(pipeline, Iterable) else [pipeline])
    session = Session.of(options, engines, until="cleanup", custom=pipeline, passes=passes)
    copy = read_model(model)
    refuse_dump(copy)
    return session.run(copy, guarded(instruments, model)).model


def options_of_call(
    options: Options | Mapping[str, Any] | None, host_ops: Iterable[str] | None
) -> Options:
    """Layer the arguments that `optimize`, `compile` and `explain` share over the environment."""
    if not isinstance(options, Options):
        options = load_options(arguments=options)
    if host_ops is not None:
        options = options.replace(host_ops=host_ops if isinstance(host_ops, str) else [*host_ops])
    return options
