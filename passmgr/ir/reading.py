"""Reading a model: a private copy that is checked, inlined, sorted and typed."""

import os
from pathlib import Path

import onnx
import onnx_ir as ir

from passmgr.errors import ModelError
from passmgr.ir import control
from passmgr.ir.analysis.declared_types import checked_inference, copy_types, infer_types
from passmgr.ir.custom.operator import any_declared
from passmgr.ir.functions import inline_functions
from passmgr.ir.importers import ge, import_model
from passmgr.ir.io import maps, source
from passmgr.ir.io.operators import check_operators
from passmgr.ir.io.streaming import source_file
from passmgr.ir.io.tensors import Location, held_tensors, holds_weight
from passmgr.ir.io.weights import WeightShelf
from passmgr.ir.io.wiring import sort_and_check
from passmgr.ir.names import name_nodes
from passmgr.ir.outline import dissolve
from passmgr.ir.protos import graphs_of, plain_domain
from passmgr.ir.source_record import Source, set_source, source_of
from passmgr.ir.writing import collector_paused, to_proto
from passmgr.overwriting import reads_weights

ModelSource = str | os.PathLike[str] | onnx.ModelProto | ir.Model


def read_model(model: ModelSource) -> ir.Model:
    """Return a checked copy of the model, and leave the original as it is.

    The copy is sorted, its local functions are inlined, each node has a name of its own, and
    values have types wherever those can be inferred. External weights are mapped, not read.
    A file or an object that is not ONNX goes to the importers.

    Raises:
        ModelError: It is no valid ONNX model. The message names the file and the fault.
    """
    is_path = isinstance(model, str | os.PathLike)
    try:
        with collector_paused():
            read = _read(*_open(model))
    except ModelError as error:
        label = os.fspath(model) if is_path else "The model is not valid"  # type: ignore[arg-type]
        raise ModelError(f"{label}: {error}") from error.__cause__
    if isinstance(model, str | os.PathLike):
        reads_weights(model, source_of(read).data_files)
    return read


def _open(model: ModelSource, here: Path | None = None) -> tuple[onnx.ModelProto, WeightShelf]:
    """Return a proto that is ours to change, and the shelf that finds its external data."""
    here = here or Path.cwd() / "model.onnx"
    if isinstance(model, str | os.PathLike):
        path, content = Path(model).absolute(), b""
        try:
            content = source.read_bytes(path)
            return source.parse(content), WeightShelf(lambda location: path)
        except ModelError:
            if (imported := import_model(path, content)) is None:
                raise
        return _open(imported, path)
    if isinstance(model, onnx.ModelProto):
        if not model.HasField("graph"):
            raise ModelError("it is empty: it has no graph.")
        proto = onnx.ModelProto()
        proto.CopyFrom(model)
        return proto, WeightShelf(lambda location: here)
    if isinstance(model, ir.Model):
        files = {
            os.fspath(tensor.location): Path(tensor.base_dir, here.name).absolute()
            for _, tensor in held_tensors(model.graph)
            if isinstance(tensor, ir.ExternalTensor)
        }
        lent: dict[str, ir.TensorProtocol] = {}

        def lend(tensor: ir.TensorProtocol) -> Location | None:
            if source_file(tensor) is None or not holds_weight(tensor):
                return None
            lent[key := f"#lent {len(lent)}"] = tensor
            return Location(key)

        try:
            proto = to_proto(model, lend, as_is=True)
        except ir.serde.SerdeError as error:
            raise ModelError(f"it cannot be serialised: {_root_cause(error)}") from error
        return proto, WeightShelf(lambda location: files.get(location, here), lent)
    if (imported := import_model(model)) is not None:
        return _open(imported)
    raise ModelError(
        f"expected a path, an onnx.ModelProto or an onnx_ir.Model, not {type(model).__name__}."
    )


def _read(proto: onnx.ModelProto, shelf: WeightShelf) -> ir.Model:
    is_dump = _is_dump(proto)
    _check_header(proto)
    if not is_dump:
        _check_input_types(proto)
    was_partitioned = dissolve(proto)
    after = control.take_function(proto)
    calls = inline_functions(proto)
    graphs = list(graphs_of(proto.graph))
    made_up = _name_nodes(graphs)
    for graph in graphs:
        shelf.take_from(graph)
    check_operators(proto, graphs)
    sort_and_check(proto.graph)
    control.give_function(proto)  # which is how inference learns that After is an Identity
    # A proto keeps the memory of what was taken out of it, so go on with a fresh one.
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    typed = proto if is_dump else checked_inference(proto)
    if typed is proto:
        typed = onnx.ModelProto.FromString(proto.SerializeToString())
    del proto.functions[:]
    for graph in graphs_of(proto.graph) if len(graphs) > 1 else [proto.graph]:
        for type_proto in maps.composite_types(graph):
            maps.hide(type_proto)
    try:
        model = ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, ValueError) as error:
        raise ModelError(f"it holds something unreadable: {_root_cause(error)}") from error
    shelf.give_to(model.graph)
    record = Source(
        was_read=True,
        was_partitioned=was_partitioned,
        made_up_names=made_up,
        data_files=shelf.files,
        after_function=after,
        training_info=list(proto.training_info),
        calls=calls,
    )
    set_source(model, record)
    copy_types(model, typed)
    if any_declared(model.opset_imports):
        infer_types(model)
    return model


def _name_nodes(graphs: list[onnx.GraphProto]) -> set[str]:
    nodes = [node for graph in graphs for node in graph.node]
    return name_nodes(nodes, [node.name for node in nodes])


def _check_header(proto: onnx.ModelProto) -> None:
    if not 3 <= proto.ir_version <= onnx.IR_VERSION:
        raise ModelError(
            f"its IR version is {proto.ir_version}, and the installed onnx package reads 3 to "
            f"{onnx.IR_VERSION}. Upgrade onnx, or export the model again."
        )
    if not proto.opset_import:
        raise ModelError("it imports no opset, so it may be truncated. Export it again.")
    for entry in proto.opset_import:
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
