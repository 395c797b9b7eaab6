"""Turning a model back into a proto or a file, with all that reading set aside."""

import gc
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from passmgr import overwriting
from passmgr._core import OnnxFile, Slice
from passmgr.errors import OutputError, PassmgrWarning
from passmgr.files import replacing
from passmgr.ir import control
from passmgr.ir.io import maps, sparse, tensors
from passmgr.ir.io.data_file import DataWriter, data_path
from passmgr.ir.io.mapped_files import Array
from passmgr.ir.io.source import MAX_FILE_BYTES, file_of_proto
from passmgr.ir.io.streaming import source_file, write_raw
from passmgr.ir.io.tensors import Location, held_tensors, holds_weight, location_of, referenced
from passmgr.ir.io.weights import WeightShelf
from passmgr.ir.names import repair_value_names
from passmgr.ir.protos import graphs_of
from passmgr.ir.serialising import serialise
from passmgr.ir.source_record import source_of

EMBED_AT_MOST = 1_500_000_000
_EMBED_BESIDE_EXTERNAL = 2**24
"""Embedding takes several copies, which a model that keeps its weights on disk should not pay."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the cycle collector, which otherwise doubles the cost of building a large IR."""
    enabled = gc.isenabled()
    if enabled:  # or, among threads, the last to arrive could leave it off for good
        gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def to_proto(
    model: ir.Model,
    locate: Callable[[ir.TensorProtocol], Location | None] = lambda tensor: None,
    *,
    keep_sparse: bool = True,
    as_is: bool = False,
) -> onnx.ModelProto:
    """Serialise the model.

    Args:
        locate: Where a tensor's bytes are to be found, or None to embed them.
        keep_sparse: Write the tensors that were read as sparse ones that way again.
        as_is: Repair no clashing value names, and keep references to external data.
    """
    stored: dict[str | None, onnx.SparseTensorProto] = {}

    def place(tensor: ir.TensorProtocol) -> Location | None:
        form = sparse.stored_form(tensor) if keep_sparse else None
        if as_is and isinstance(tensor, ir.ExternalTensor):
            return Location(os.fspath(tensor.location), tensor.offset or 0)
        if form is None:
            return locate(tensor)
        key = f"#sparse {len(stored)}"
        stored[key] = form
        return Location(key)

    if not as_is:
        repair_value_names(model.graph)
    with collector_paused(), referenced(model.graph, place):
        proto = serialise(model)
    proto.training_info.extend(source_of(model).training_info)
    for graph in graphs_of(proto.graph):
        for type_proto in maps.composite_types(graph):
            maps.reveal(type_proto)
        _drop_repeats(graph)
        if stored:
            sparse.restore(graph, stored)
    if not as_is:
        control.give_function(proto, source_of(model).after_function)
    return proto


def skeleton(model: ir.Model) -> onnx.ModelProto:
    """Serialise the model without its weights: enough for inference, and quick."""
    return to_proto(model, lambda t: Location("#") if holds_weight(t) else None, keep_sparse=False)


def _drop_repeats(graph: onnx.GraphProto) -> None:
    """Undo what onnx-ir adds: second annotations, and types that only repeat an initializer's."""
    annotations = {note.tensor_name: note for note in graph.quantization_annotation}
    if len(annotations) < len(graph.quantization_annotation):
        del graph.quantization_annotation[:]
        graph.quantization_annotation.extend(annotations.values())
    # onnx-ir lists the initializers' types first.
    initializers = {tensor.name for tensor in graph.initializer}
    leading = [i for i in graph.value_info[: len(initializers)] if i.name in initializers]
    del graph.value_info[: len(leading)]
    graph.value_info.extend(info for info in leading if info.doc_string or info.metadata_props)


@contextmanager
def _as_declared(model: ir.Model) -> Iterator[None]:
    inferred = [(value, value.type, value.shape) for value in source_of(model).inferred]
    try:
        for value, _, _ in inferred:
            value.type = value.shape = None
        yield
    finally:
        for value, type_, shape in inferred:
            value.type, value.shape = type_, shape


def write_model(
    model: ir.Model,
    path: str | os.PathLike[str],
    *,
    as_read: bool = False,
    edit: Callable[[OnnxFile], None] | None = None,
    external_weight: bool | None = None,
) -> None:
    """Write an ONNX file, aside and then renamed.

    Weights go to ``PATH.data`` if they were external when read, or are too large to embed.

    Args:
        as_read: Leave out what reading added: inferred types, and names for unnamed nodes.
        edit: Moves nodes into functions.
        external_weight: Whether weights go to the data file, wherever they came from.
    """
    held = [each for each in held_tensors(model.graph) if holds_weight(each[1])]
    weights = [tensor for _, tensor in held if sparse.stored_form(tensor) is None]
    sources = {*source_of(model).data_files, *filter(None, map(source_file, weights))}
    external = {f"#{id(t)}": t for t in _external(weights, external_weight, bool(sources))}
    # The main graph's other weights go into the file as it is written, and never into a proto.
    inner = {id(t) for at, t in held if isinstance(at, tuple) or at.graph is not model.graph}
    raw = (t for t in weights if id(t) not in inner and not isinstance(t, ir.TensorProtoTensor))
    spliced = {key: tensor for tensor in raw if (key := f"#{id(tensor)}") not in external}
    keys = external.keys() | spliced.keys()
    with collector_paused(), _as_declared(model) if as_read else nullcontext():
        proto = to_proto(model, lambda t: Location(k) if (k := f"#{id(t)}") in keys else None)
    if (file := file_of_proto(proto)) is None:
        raise _too_large(path)
    del proto
    file.forget_names(list(source_of(model).made_up_names) if as_read else [])
    _save(file, path, external, sources, edit, spliced, Slice.read)


def write_file(
    file: OnnxFile,
    shelf: WeightShelf,
    path: str | os.PathLike[str],
    edit: Callable[[OnnxFile], None] | None = None,
) -> None:
    """Do as `write_model` for a file that was opened, by copying its bytes. It is used up."""
    file.forget_names([])
    shelf.held.clear()
    shelf.take_external(file)
    _save(file, path, shelf.held, shelf.files, edit, {}, shelf.copy)


def _save(
    file: OnnxFile,
    path: str | os.PathLike[str],
    external: Mapping[str, ir.TensorProtocol],
    sources: Set[Path],
    edit: Callable[[OnnxFile], None] | None,
    spliced: Mapping[str, ir.TensorProtocol],
    copy: Callable[[Slice], Array],
) -> None:
    if Path(os.path.realpath(path)) in sources:
        raise OutputError(
            f"Cannot write {os.fspath(path)}: it holds the model's weights. Name another file."
        )
    with ExitStack() as stack:
        # Data is looked for beside the name that a model is opened by, so a link must give way.
        aside = stack.enter_context(replacing(path, follow_link=not external, large=True))
        if external:
            beside = data_path(Path(path), sources)
            overwriting.writes(beside, f"saving the weights of {os.fspath(path)}")
            old = [f for f in (beside, Path(path), *sources) if f.exists() and Path(path).exists()]
            most_private = min(old, key=lambda file: file.stat().st_mode & 0o077, default=None)
            data_file = stack.enter_context(replacing(beside, large=True, like=most_private))
            with data_file.open("wb") as data:
                _write_data(file, external, data, beside.name, is_outlined=edit is not None)
        if edit is not None:
            edit(file)
        size, pieces = file.pieces({key: tensor.nbytes for key, tensor in spliced.items()})
        if size > MAX_FILE_BYTES:
            raise _too_large(path)
        with aside.open("wb") as out:
            for piece in pieces:
                if isinstance(piece, str):
                    write_raw(spliced[piece], out)
                else:
                    out.write(copy(piece).data)


def _too_large(path: str | os.PathLike[str]) -> OutputError:
    return OutputError(
        f"Cannot write {os.fspath(path)}: even without its weights, the model is over "
        "protobuf's limit of 2 GB. Split it."
    )


def _external(
    weights: list[ir.TensorProtocol], asked: bool | None, had_data: bool
) -> list[ir.TensorProtocol]:
    """Return the weights that go to the data file."""
    total = _size(weights)
    if total > EMBED_AT_MOST:
        if asked is False:
            message = (
                f"external_weight is off, but {total:,} bytes of weights are too many to embed "
                f"(at most {EMBED_AT_MOST:,}). They go to a data file."
            )
            warnings.warn(message, PassmgrWarning, stacklevel=3)
        return weights
    if asked is not None:
        return weights if asked else []
    on_disk = [tensor for tensor in weights if source_file(tensor)]
    if had_data and total - _size(on_disk) > _EMBED_BESIDE_EXTERNAL:
        return weights
    return on_disk


def _size(tensors: Iterable[ir.TensorProtocol]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _write_data(
    file: OnnxFile,
    external: Mapping[str, ir.TensorProtocol],
    data: BinaryIO,
    file_name: str,
    *,
    is_outlined: bool,
) -> None:
    references = []
    for _, fields, _, is_inner in file.external_tensors():
        proto = onnx.TensorProto.FromString(fields)
        references.append((proto, external.get(location_of(proto) or ""), is_outlined and is_inner))
    # onnx-ir cannot read external data from inside a function, so what is small there is embedded.
    inside = (tensor for _, tensor, is_inside in references if is_inside and tensor is not None)
    embeds, writer = _size(inside) <= _EMBED_BESIDE_EXTERNAL, DataWriter(data, external.values())
    for proto, tensor, is_inside in references:
        if tensor is not None and is_inside and embeds:
            tensors.embed(proto, tensor.tobytes())
        elif tensor is not None:
            tensors.point_at(proto, file_name, offset=writer.add(tensor), length=tensor.nbytes)
    file.replace_external_tensors([proto.SerializeToString() for proto, *_ in references])
