"""From torch to ONNX, through torch's own exporter."""

import copy
import importlib
import logging
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument
from torch.utils._pytree import tree_map_only

from passmgr.errors import ModelError, PassmgrWarning, listing
from passmgr.ir.importers.torch import naming
from passmgr.ir.importers.torch.translations import TRANSLATIONS
from passmgr.ir.reference.bounds import ENDLESS, set_bounds
from passmgr.ir.structure import all_graphs
from passmgr.wording import one_line

_CHATTY = ("torch.onnx", "torch.export", "torch._subclasses.fake_tensor")
_BFLOAT16_OPSET = 22  # the first in which Conv and the pools take it
_FORMS = (
    "Give (module, inputs), where inputs is a tensor, a tuple of arguments or a dict of keyword "
    "arguments, or (module, args, kwargs), or what torch.export.export returns."
)


def to_onnx(source: Any) -> ir.Model:
    """Return a model that shares nothing with the file, program or module that it is made from."""
    if isinstance(source, Path):
        way_out = "Load it where it was saved, or save it again with the torch that is installed."
        with _step("torch cannot load it", way_out):
            source = _loaded(source)
    if isinstance(source, torch.onnx.ONNXProgram):
        model = source.model.clone()
        if source.exported_program is not None:
            _refuse_training(source.exported_program)
            _refuse_state(source.exported_program)
            _note_bounds(model, source.exported_program)
        naming.name_nodes(model)
        return _with_own_weights(model)
    return convert(source if isinstance(source, ExportedProgram) else _captured(source))


def convert(program: ExportedProgram) -> ir.Model:
    """Return the program as ONNX, with the names that its author knows."""
    _refuse_training(program)
    for result in program.graph_signature.output_specs:
        if isinstance(result.arg, ConstantArgument) and result.arg.value is not None:
            raise ModelError(
                f"forward returns {result.arg.value!r:.40}, which is no tensor. Make it one, or "
                "use torch.compile(module, backend='passmgr')."
            )
    way_out = "torch.compile(module, backend='passmgr') leaves such parts in torch."
    with _step("torch cannot convert it to ONNX", way_out):
        converted = torch.onnx.export(
            program,
            (),
            dynamo=True,
            custom_translation_table=TRANSLATIONS,
            opset_version=_BFLOAT16_OPSET if _has_bfloat16(program) else None,
            optimize=False,
            verbose=False,
        )
    _refuse_state(converted.exported_program)
    _note_bounds(converted.model, converted.exported_program)
    naming.name_nodes(converted.model)
    naming.name_interface(converted.model, program)
    naming.name_dimensions(converted.model, program)
    return _with_own_weights(converted.model)


def capture(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: Any = None, dynamic_shapes: Any = None
) -> ExportedProgram:
    """Trace the module on these inputs."""
    way_out = "Check the inputs, or use torch.compile(module, backend='passmgr')."
    with _step("torch.export cannot trace it", way_out):
        return torch.export.export(
            module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False
        )


def _captured(source: Any) -> ExportedProgram:
    if isinstance(source, torch.nn.Module):
        raise ModelError(f"a module needs example inputs. {_FORMS}")
    match source:
        case (torch.nn.Module() as module, torch.Tensor() as only):
            args, kwargs = [only], {}
        case (torch.nn.Module() as module, Mapping() as named):
            args, kwargs = [], dict(named)
        case (torch.nn.Module() as module, [*args]):
            kwargs = {}
        case (torch.nn.Module() as module, [*args], Mapping() as named):
            kwargs = dict(named)
        case _:
            kinds = ", ".join(type(item).__name__ for item in source)
            raise ModelError(f"it is given as ({kinds}). {_FORMS}")
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError("it is TorchScript. Give the module that it was made from.")
    # One tensor that is given twice would be traced as one input.
    args, kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    return capture(_twin(getattr(module, "_orig_mod", module), {}), tuple(args), kwargs)


def _twin(module: Any, made: dict[Any, Any]) -> Any:
    """Copy the modules and not their tensors: tracing leaves on them what `forward` assigns."""
    if module is not None and module not in made:
        made[module] = twin = object.__new__(type(module))
        for name, value in vars(module).items():
            vars(twin)[name] = copy.copy(value) if isinstance(value, dict | list | set) else value
        twin._modules.update({name: _twin(inner, made) for name, inner in module._modules.items()})
    return made.get(module)


def _loaded(path: Path) -> Any:
    """Load a trusted file, importing the modules of its result types, as Hugging Face's need."""
    logger, logged = logging.getLogger("torch.export"), list[logging.LogRecord]()
    # torch logs the cause and raises something else. A filter that returns None prints nothing.
    logger.setLevel(logging.WARNING)
    logger.addFilter(logged.append)  # type: ignore[arg-type]
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except RuntimeError as error:
        cause = next((record.exc_info[1] for record in logged if record.exc_info), None) or error
        unknown = re.match(r"Deserializing ([\w.]+)\.\w+ in pytree", str(cause))
        if not unknown or unknown[1] in sys.modules:
            raise cause from None
    finally:
        logger.removeFilter(logged.append)  # type: ignore[arg-type]
    importlib.import_module(unknown[1])
    return _loaded(path)


@contextmanager
def _step(failure: str, way_out: str) -> Iterator[None]:
    """Keep torch's chatter off the screen, and boil its pages of error down to the cause."""
    loggers = [logging.getLogger(name) for name in _CHATTY]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    except MemoryError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        text = str(cause).strip().partition("\n")[0]
        if missing := re.match(r"No ONNX function found for .*?op='(.*?)'", text):
            text = f"the operator {missing[1]} has no ONNX form"
        text = one_line(text[:300]).rstrip(".") or type(cause).__name__
        raise ModelError(f"{failure}: {text}. {way_out}") from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def arguments_of(node: torch.fx.Node) -> dict[str, Any]:
    """Return what a call of an operator is given, by the names in its schema."""
    schema = getattr(node.target, "_schema", None)
    names = [argument.name for argument in schema.arguments] if schema else []
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}


def _refuse_training(program: ExportedProgram) -> None:
    """torch converts a batch norm that trains as one that does not, and says nothing."""
    graphs = (m.graph for m in program.graph_module.modules() if hasattr(m, "graph"))
    for node in (node for graph in graphs for node in graph.nodes):
        given = arguments_of(node)
        trains = given.get("train") or given.get("training")
        matters = next((given[k] for k in ("p", "dropout", "running_mean") if k in given), True)
        if given.get("dropout_p") or (trains and matters):
            raise ModelError(
                f"{naming.layer_of(node) or node.name!r} is in training mode ({node.target}). "
                "Call module.eval() first; to train, use torch.compile(module, backend='passmgr')."
            )


def _refuse_state(program: ExportedProgram) -> None:
    signature = program.graph_signature
    state = {**signature.buffers_to_mutate, **getattr(signature, "parameters_to_mutate", {})}
    if state:
        raise ModelError(
            f"forward changes {listing(state.values())}, and ONNX keeps no state between runs. "
            "Pass that as an input and an output, or use torch.compile(module, backend='passmgr')."
        )
    if inputs := signature.user_inputs_to_mutate:
        message = (
            f"forward changes {listing(inputs.values())} in place. A run only returns results."
        )
        warnings.warn(message, PassmgrWarning, stacklevel=2)


def _has_bfloat16(program: ExportedProgram) -> bool:
    values = (node.meta.get("val") for node in program.graph.nodes)
    return any(getattr(value, "dtype", None) == torch.bfloat16 for value in values)


def _note_bounds(model: ir.Model, program: ExportedProgram) -> None:
    """Tracing drops the branches that only sizes outside a `Dim`'s bounds would take."""
    traced = {n.name: n.meta.get("val") for n in program.graph.find_nodes(op="placeholder")}
    for value in model.graph.inputs:
        name = value.metadata_props.get("pkg.torch.onnx.original_node_name", value.name)
        bounds = {}
        for axis, size in enumerate(getattr(traced.get(name), "shape", ())):
            formula = size.node.expr if isinstance(size, torch.SymInt) else None
            if formula is not None and (known := program.range_constraints.get(formula)):
                step = int(formula.as_coeff_Add()[1].as_coeff_Mul()[0])
                # torch starts at 2 wherever nobody says otherwise, and so lets 0 and 1 pass.
                start = int(known.lower) if known.lower > 2 else int(known.lower) % step
                stop = int(known.upper) + 1 if known.upper < 10**17 else ENDLESS
                bounds[axis] = range(start, stop, step)
        set_bounds(value, bounds)


def _with_own_weights(model: ir.Model) -> ir.Model:
    for graph in all_graphs(model.graph):
        for name, value in graph.initializers.items():
            tensor = value.const_value
            if not isinstance(raw := getattr(tensor, "raw", None), torch.Tensor):
                continue
            assert tensor is not None
            if raw.untyped_storage().device.type == "meta":
                raise ModelError(f"its weight {name!r} has no data. Load the weights first.")
            array = np.array(tensor.numpy(), order="C")
            array.flags.writeable = False
            value.const_value = ir.Tensor(array, tensor.dtype, name=name)
    return model
