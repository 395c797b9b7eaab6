"""Reading a model: a private copy that is checked, inlined, sorted and typed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from passmgr._core import OnnxFile
from passmgr.errors import ModelError
from passmgr.ir import control
from passmgr.ir.analysis.declared_types import checked_inference, copy_types, infer_types
from passmgr.ir.custom.operator import any_declared
from passmgr.ir.deserialising import deserialise_flat
from passmgr.ir.functions import inline_functions
from passmgr.ir.importers import ge, import_model
from passmgr.ir.io import maps, source
from passmgr.ir.io.mapped_files import Array
from passmgr.ir.io.operators import check_operators
from passmgr.ir.io.streaming import source_file
from passmgr.ir.io.tensors import Location, held_tensors, holds_weight
from passmgr.ir.io.weights import WeightShelf
from passmgr.ir.outline import dissolve, forget_domain
from passmgr.ir.protos import graphs_of, opsets, plain_domain
from passmgr.ir.source_record import Source, set_source
from passmgr.ir.writing import EMBED_AT_MOST, collector_paused, to_proto
from passmgr.overwriting import reads_weights

ModelSource = str | os.PathLike[str] | onnx.ModelProto | ir.Model


@dataclass(frozen=True)
class OpenModel:
    """A model that is checked, inlined, sorted and named, but has no types or IR yet.

    Attributes:
        label: How errors name it.
        header: All but its functions, nodes, initializers and inner types.
        is_whole: `file` can be written by copying: it holds all its tensors, as dense ones, and is
            not so near protobuf's limit that its weights must move out.
    """

    label: str
    file: OnnxFile
    header: onnx.ModelProto
    shelf: WeightShelf
    record: Source
    is_dump: bool
    is_whole: bool


def read_model(model: ModelSource) -> ir.Model:
    """Return a checked copy of the model, and leave the original as it is.

    The copy is sorted, its local functions are inlined, each node has a name of its own, and
    values have types wherever those can be inferred. External weights are mapped, not read.
    A file or an object that is not ONNX goes to the importers.

    Raises:
        ModelError: It is no valid ONNX model. The message names the file and the fault.
    """
    return to_ir(open_model(model))


def open_model(model: ModelSource) -> OpenModel:
    """Do the part of `read_model` that needs no Python object for each node."""
    is_onnx = isinstance(model, onnx.ModelProto | ir.Model)
    label = "The model is not valid" if is_onnx else "The model cannot be imported"
    label = os.fspath(model) if isinstance(model, str | os.PathLike) else label
    with _reading(label):
        opened = _checked(label, *_open(model))
    if isinstance(model, str | os.PathLike):
        reads_weights(model, opened.record.data_files)
    return opened


def to_ir(opened: OpenModel) -> ir.Model:
    """Do the rest of `read_model`: check and infer the types, and build the IR."""
    with _reading(opened.label):
        proto = opened.shelf.skeleton(opened.file)
        typed = proto if opened.is_dump else checked_inference(proto)
        if typed is proto:
            typed = onnx.ModelProto.FromString(proto.SerializeToString())
        del proto.functions[:]
        model = deserialised(proto, opened.shelf, is_flat=opened.file.is_flat)
        made_up, training = set(opened.file.made_up_names()), list(opened.header.training_info)
        set_source(model, replace(opened.record, made_up_names=made_up, training_info=training))
        copy_types(model, typed)
        if any_declared(model.opset_imports):
            infer_types(model)
    return model


def deserialised(proto: onnx.ModelProto, shelf: WeightShelf, *, is_flat: bool = False) -> ir.Model:
    """Return the IR of one of the shelf's skeletons, with its weights. The proto is changed."""
    for graph in [proto.graph] if is_flat else graphs_of(proto.graph):
        for type_proto in maps.composite_types(graph):
            maps.hide(type_proto)
    try:
        model = (deserialise_flat if is_flat else ir.serde.deserialize_model)(proto)
    except (ir.serde.SerdeError, ValueError) as error:
        raise ModelError(f"it holds something unreadable: {_root_cause(error)}") from error
    shelf.give_to(model.graph)
    return model


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        with collector_paused():
            yield
    except ModelError as error:
        raise ModelError(f"{label}: {error}") from error.__cause__


def _open(model: ModelSource, here: Path | None = None) -> tuple[OnnxFile, WeightShelf]:
    """Return a file that is ours to change, and the shelf that finds its external data."""
    here = here or Path.cwd() / "model.onnx"
    if isinstance(model, str | os.PathLike):
        path = Path(model).absolute()
        content: bytes | Array = b""
        try:
            content = source.read_bytes(path)
            return source.parse(content), WeightShelf(lambda location: path, content=content)
        except ModelError:
            if (
                imported := import_model(path, content if isinstance(content, bytes) else b"")
            ) is None:
                raise
        return _open(imported, path)
    if isinstance(model, onnx.ModelProto):
        return _from_proto(model, WeightShelf(lambda location: here))
    if isinstance(model, ir.Model):
        files = {
            os.fspath(tensor.location): Path(tensor.base_dir, here.name).absolute()
            for _, tensor in held_tensors(model.graph)
            if isinstance(tensor, ir.ExternalTensor)
        }
        lent: dict[str, ir.TensorProtocol] = {}

        def lend(tensor: ir.TensorProtocol) -> Location | None:
            raw = getattr(tensor, "raw", None)
            is_frozen = (
                isinstance(raw, np.ndarray) and raw.flags.owndata and not raw.flags.writeable
            )
            if not (is_frozen or source_file(tensor)) or not holds_weight(tensor):
                return None
            lent[key := f"#lent {len(lent)}"] = tensor
            return Location(key)

        try:
            proto = to_proto(model, lend, as_is=True)
        except ir.serde.SerdeError as error:
            raise ModelError(f"it cannot be serialised: {_root_cause(error)}") from error
        return _from_proto(proto, WeightShelf(lambda location: files.get(location, here), lent))
    if (imported := import_model(model)) is not None:
        return _open(imported)
    raise ModelError(
        f"expected a path, an onnx.ModelProto or an onnx_ir.Model, not {type(model).__name__}."
    )


def _from_proto(proto: onnx.ModelProto, shelf: WeightShelf) -> tuple[OnnxFile, WeightShelf]:
    if not proto.HasField("graph"):
        raise ModelError("it is empty: it has no graph.")
    if (file := source.file_of_proto(proto)) is None:
        own = onnx.ModelProto()
        own.CopyFrom(proto)
        for graph in graphs_of(own.graph):
            shelf.take_embedded(graph)
        file = source.file_of_proto(own)
    if file is None:
        raise ModelError("even without its weights, it is over protobuf's limit of 2 GB. Split it.")
    return file, shelf


def _checked(label: str, file: OnnxFile, shelf: WeightShelf) -> OpenModel:
    header = onnx.ModelProto.FromString(file.header())
    is_dump = _is_dump(header)
    _check_header(header)
    if not is_dump:
        _check_input_types(header)
    record = Source(was_read=True, was_partitioned=dissolve(file, header))
    file.set_header(header.SerializeToString())
    versions = opsets(header.opset_import)
    if file.has_functions or control.DOMAIN in versions or file.has_other_tensors():
        proto = onnx.ModelProto.FromString(file.encode())
        for function in proto.functions if record.was_partitioned else ():
            forget_domain(function)
        after = control.take_function(proto)
        record = replace(record, after_function=after, calls=inline_functions(proto))
        for graph in graphs_of(proto.graph):
            shelf.take_sparse(graph)
        versions = opsets(proto.opset_import)
        control.give_function(proto, after)  # so inference learns that After is an Identity
        file, _ = _from_proto(proto, shelf)
        header = onnx.ModelProto.FromString(file.header())
    file.name_nodes()
    shelf.check(file)
    check_operators(file, versions)
    file.sort()
    record = replace(record, data_files=shelf.files)
    is_whole = not shelf.held and not file.has_other_tensors() and file.size <= EMBED_AT_MOST
    return OpenModel(label, file, header, shelf, record, is_dump, is_whole)


def _check_header(proto: onnx.ModelProto) -> None:
    if not 3 <= proto.ir_version <= onnx.IR_VERSION:
        raise ModelError(
            f"its IR version is {proto.ir_version}, and the installed onnx package reads 3 to "
            f"{onnx.IR_VERSION}. Upgrade onnx, or export the model again."
        )
    if not proto.opset_import:
        raise ModelError("it imports no opset, so it may be truncated. Export it again.")
    for entry in proto.opset_import:
        if entry.domain:  # one that is left out stays so
            entry.domain = plain_domain(entry.domain)
    if not proto.graph.output:
        raise ModelError("its graph has no outputs, so it is empty of results. Declare some.")


def _is_dump(proto: onnx.ModelProto) -> bool:
    version = next((entry.value for entry in proto.metadata_props if entry.key == ge.DUMP), None)
    if version not in (None, str(ge.VERSION)):
        raise ModelError(
            f"it holds a GE dump in format {version[:20]}, and this passmgr reads {ge.VERSION}. "
            "Upgrade passmgr."
        )
    return version is not None


def _check_input_types(proto: onnx.ModelProto) -> None:
    defaults = {tensor.name for tensor in proto.graph.initializer}
    for info in proto.graph.input:
        kind = info.type.WhichOneof("value")
        untyped = kind is None or (kind == "tensor_type" and not info.type.tensor_type.elem_type)
        if untyped and info.name not in defaults:
            raise ModelError(f"input {info.name!r} has no type. Declare one.")


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error)[:300]
