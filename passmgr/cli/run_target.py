"""What `run` and `compare` work on: a model that is compiled or loaded, and its inputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from passmgr import overwriting
from passmgr.cli.input_files import Given
from passmgr.cli.input_flags import RunFlags, parse_dims
from passmgr.cli.instrument_flags import InstrumentFlags
from passmgr.cli.steps import Steps
from passmgr.compiler.build.trial_inputs import give_inputs
from passmgr.compiler.gears import gear_shapes
from passmgr.compiler.session import Session
from passmgr.debug.audit import uncut_model
from passmgr.errors import EngineError, InputError, OptionError, listening
from passmgr.ir.copying import copy_model
from passmgr.ir.importers.ge import refuse_dump
from passmgr.ir.reference.feeds import fit_inputs, made_up_hint, make_inputs
from passmgr.options import Options
from passmgr.passes.fix_cache.roles import from_empty_cache
from passmgr.passes.fix_shapes import fix_shapes
from passmgr.runtime.artifact.decoder import TOKENS
from passmgr.runtime.compiled import CompiledModel
from passmgr.runtime.execution.profiler import profile_paths
from passmgr.runtime.loading import load

_NO_DUMPS = dict.fromkeys(
    ("enable_dump", "enable_dump_debug", "dump_path", "dump_step", "dump_mode", "dump_debug_mode")
)


@dataclass(frozen=True)
class RunTarget:
    """A model that is ready to run.

    Attributes:
        build: `compiled` itself, or its build for the shapes of `feeds`.
        original: What results are judged by, if that was asked for.
        cut: The model just before it was cut, where it is at hand.
        read: What the files of ``--inputs`` hold.
    """

    compiled: CompiledModel
    build: CompiledModel
    feeds: Mapping[str, Any]
    seed: int
    original: ir.Model | None
    cut: ir.Model | None
    read: Given


@contextmanager
def opened(
    path: Path,
    options: Options,
    given: RunFlags,
    steps: Steps,
    watch: InstrumentFlags | None = None,
    *,
    needs_original: bool = True,
    expose: bool = False,
    or_data_set: bool = False,
) -> Iterator[RunTarget]:
    """Compile or load the model.

    Args:
        expose: Have every inner value leave its partition.
        or_data_set: A data set's outputs will do where a folder does not keep the original.
    """
    watch = watch or InstrumentFlags()
    seed = (options.seed or 0) if given.seed is None else given.seed
    for file in profile_paths(options) if options.profiling_mode else ():
        overwriting.writes(file, f"profiling ({file.name})")
    original = None if given.reference is None else steps.read(given.reference)
    cut: ir.Model | None = None
    feeds: dict[str, Any] | None = None
    read = Given()
    with ExitStack() as stack, ExitStack() as compiling:
        if path.is_dir():
            if watch != InstrumentFlags():
                raise OptionError(f"{path} is compiled already, so there are no passes to watch.")
            with steps.step("load"):
                compiled = load(path, options=options.replace(seed=seed))
        else:
            quiet = options.replace(**_NO_DUMPS) if expose else options
            session = Session.of(quiet, seed=seed, expose=expose)

            def afresh() -> CompiledModel:
                nonlocal original, cut, feeds, read
                model = steps.read(path)
                refuse_dump(model, str(path))
                if needs_original:
                    original = original or copy_model(model)
                shaped = copy_model(model) if options.input_shape else model
                fix_shapes(shaped, options.input_shapes, options.dimension_sizes)
                gears = gear_shapes(shaped, options)
                if not options.max_context:
                    with listening():  # warnings about these inputs are not to be cached
                        feeds, read = _feeds(shaped, given, seed, gears)
                if options.verify_engines and feeds:
                    give_inputs(model, feeds)
                elif options.verify_engines and given.inputs:  # a language model's prompt
                    give_inputs(model, given.load(model).values)
                flags = watch.instruments(path, inputs=feeds or {}, seed=seed)
                compiled = session.compile(model, path, [steps, *compiling.enter_context(flags)])
                cut = None if compiled.is_shaped else model
                return compiled

            compiled = steps.compiled(session, path, afresh, watch != InstrumentFlags())
        stack.callback(compiled.close)
        if needs_original and original is None and not path.is_dir():  # it came from the cache
            original = steps.read(path)
        if compiled.max_context:
            build, (feeds, read) = compiled, _prompt(compiled, given, seed, original)
            if needs_original and original is None and not (or_data_set and read.expected):
                raise OptionError(
                    f"{path} keeps only single steps of the language model. "
                    "Name the ONNX file with --reference."
                )
        else:
            if feeds is None:
                feeds, read = _feeds(compiled.interface, given, seed, compiled.gears)
            build = stack.enter_context(compiled.build_for(feeds))
        compiling.close()
        if needs_original and not compiled.max_context:
            cut = cut or uncut_model(build)
            if (original := original or cut) is None and not (or_data_set and read.expected):
                raise OptionError(
                    f"{path} does not keep the uncut model, which would have been a second copy "
                    "of its weights. Name the ONNX file with --reference."
                )
        try:
            yield RunTarget(compiled, build, feeds, seed, original, cut, read)
        except (EngineError, InputError) as error:
            if not given.inputs and feeds:
                error.args = (f"{error}\n{made_up_hint(compiled.interface, feeds)}",)
            raise


def _prompt(
    compiled: CompiledModel, given: RunFlags, seed: int, original: ir.Model | None
) -> tuple[dict[str, Any], Given]:
    """Return a language model's tokens, and make the original take those alone.

    Made-up ones fill two chunks and leave a single token, so that both gears run.
    """
    decoder = compiled._decoder
    assert decoder is not None
    name, axis = next(iter(decoder.token_inputs.items()))
    if given.inputs:
        decoder.check_not_given(given.load(compiled.interface).values)
    elif TOKENS not in parse_dims(given.dim):
        chunk = compiled.gears[0][name][axis]
        count = min(chunk * (1 + (2 * chunk < decoder.context)) + 1, decoder.context)
        given = replace(given, dim=[*(given.dim or ()), f"{TOKENS}={count}"])
    feeds, read = _feeds(compiled.interface, given, seed, ())
    if original is not None:
        from_empty_cache(original, compiled._first().interface, decoder, feeds[name].shape[axis])
    return feeds, read


def _feeds(
    model: ir.Model, given: RunFlags, seed: int, gears: Sequence[Mapping[str, Sequence[int]]]
) -> tuple[dict[str, Any], Given]:
    if not given.inputs:
        shapes = gears[0] if gears else None
        return make_inputs(model, parse_dims(given.dim), abs(seed), shapes=shapes), Given()
    if given.dim:
        raise OptionError("--dim sizes made-up inputs, and --inputs gives real ones. Drop one.")
    read = given.load(model)
    try:
        return fit_inputs(model, read.values), read
    except InputError as error:
        raise InputError(f"{', '.join(given.inputs)}: {error}") from None
