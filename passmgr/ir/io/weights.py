"""Checking a model's tensors as it is read, and setting the large ones aside."""

import math
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

import onnx
import onnx_ir as ir

from passmgr._core import OnnxFile, Slice, is_weight
from passmgr.errors import ModelError
from passmgr.ir.io import sparse, tensors
from passmgr.ir.io.mapped_files import Array, map_file, release
from passmgr.ir.io.source import is_lfs_pointer
from passmgr.ir.io.streaming import DiskTensor
from passmgr.ir.protos import tensors_of

_LARGEST_LFS_POINTER = 1024
_MOST_RESIDENT_BYTES = 2**25
_DATA_TYPES = {int(dtype) for dtype in ir.DataType} - {0}


class WeightShelf:
    """Holds a model's weights while the rest of it is checked as a small proto.

    Args:
        model_file: For the name of an external data file, the model file that it lies beside.
        lent: Tensors on disk that the proto refers to by these names, in place of a file.
        content: The model file, whose pages are handed back as they are copied if it is mapped.

    Attributes:
        held: The tensors, by the locations of the references that stand for them.
    """

    def __init__(
        self,
        model_file: Callable[[str], Path],
        lent: Mapping[str, ir.TensorProtocol] | None = None,
        content: bytes | Array = b"",
    ) -> None:
        self._model_file, self._lent = model_file, lent or {}
        self._content, self._unreleased = content, 0
        self.held: dict[str, ir.TensorProtocol] = {}
        self._maps: dict[str, tuple[Path, Array]] = {}
        self._prefix = f"#{secrets.token_hex(8)} "  # so that no file can name what is held

    @property
    def files(self) -> frozenset[Path]:
        """The external data files that were opened."""
        return frozenset(path for path, _ in self._maps.values())

    def check(self, file: OnnxFile) -> None:
        """Check the dense tensors, once for each kind, and open their data files."""
        for name, fields, length, _ in file.unlike_tensors():
            proto = onnx.TensorProto.FromString(fields)
            _check_header(name, proto)
            location = tensors.location_of(proto)
            if location is None:
                _check_content(name, proto, length)
            elif location not in self._lent and location not in self.held:
                self._external_data(name, proto)

    def skeleton(self, file: OnnxFile) -> onnx.ModelProto:
        """Return a file that was checked, with references in place of its weights."""
        hollow, weights = file.without_weights(prefix := f"{self._prefix}embedded ")
        self.take_external(hollow, {f"{prefix}{n}": weight for n, weight in enumerate(weights)})
        return onnx.ModelProto.FromString(hollow.encode())

    def unweighted(self, file: OnnxFile) -> onnx.ModelProto:
        """Do as `skeleton`, but read no embedded weight. It will do for inference."""
        hollow, _ = file.without_weights(self._prefix)
        self.take_external(hollow)
        return onnx.ModelProto.FromString(hollow.encode())

    def take_external(self, file: OnnxFile, embedded: Mapping[str, Slice] | None = None) -> None:
        """Hold the weights that the file refers to, and embed its small external tensors."""

        def taken(name: str, proto: onnx.TensorProto) -> bytes | None:
            location = tensors.location_of(proto) or ""
            if embedded and location in embedded:
                self._hold(proto, tensors.wrap(proto, self.copy(embedded[location])))
            elif location.startswith(self._prefix):
                return None
            elif location in self._lent:
                self._hold(proto, _twin(proto, self._lent[location]))
            elif is_weight(proto.data_type, proto.dims[:]):
                self._hold(proto, tensors.wrap(proto, self._external_data(name, proto)))
            else:
                _embed(proto, self._external_data(name, proto))
            return proto.SerializeToString()

        parse, references = onnx.TensorProto.FromString, file.external_tensors()
        if references:
            file.replace_external_tensors([taken(n, parse(proto)) for n, proto, *_ in references])

    def take_embedded(self, graph: onnx.GraphProto) -> None:
        """Hold one graph's embedded weights, for a proto that is too large to serialise."""
        for name, proto in tensors_of(graph):
            _check_header(name, proto)
            is_embedded = proto.HasField("raw_data") and tensors.location_of(proto) is None
            if is_embedded and is_weight(proto.data_type, proto.dims[:]):
                _check_content(name, proto, len(content := proto.raw_data))
                self._hold(proto, tensors.wrap(proto, content))

    def take_sparse(self, graph: onnx.GraphProto) -> None:
        """Check and hold one graph's sparse tensors, and leave references to dense ones."""
        for name, stored, dense in sparse.replace_with_dense(graph):
            for part in (stored.values, stored.indices):
                _check_header(name, part)
                if tensors.location_of(part) is not None:
                    _embed(part, self._external_data(name, part))
                _check_content(
                    name, part, len(part.raw_data) if part.HasField("raw_data") else None
                )
            self._hold(dense, sparse.lazy_tensor(name, stored))

    def give_to(self, graph: ir.Graph) -> None:
        """Put the tensors back, into the deserialised graph."""
        for holder, tensor in tensors.held_tensors(graph):
            if type(tensor) is ir.ExternalTensor:
                tensors.put(holder, self.held[os.fspath(tensor.location)])
            elif type(tensor) is ir.TensorProtoTensor and tensor.metadata_props:
                # onnx-ir would write these twice: from the proto, and from its own copy.
                del tensor.raw.metadata_props[:]

    def copy(self, part: Slice) -> Array:
        """Return a copy of some of the model file."""
        data = part.read()
        self._unreleased += data.size
        if self._unreleased > _MOST_RESIDENT_BYTES and not isinstance(self._content, bytes):
            release(self._content)
            self._unreleased = 0
        return data

    def _hold(self, proto: onnx.TensorProto, tensor: ir.TensorProtocol) -> None:
        self.held[key := f"{self._prefix}{len(self.held)}"] = tensor
        tensors.point_at(proto, key)

    def _external_data(self, name: str, proto: onnx.TensorProto) -> Array:
        fields = {entry.key: entry.value for entry in proto.external_data}
        location = fields.get("location", "")
        about = f"tensor {name!r} keeps its data in {location!r}"
        if proto.data_type == onnx.TensorProto.STRING:
            raise ModelError(f"{about}, which strings cannot. Export the model again.")
        if location not in self._maps:
            self._maps[location] = map_data_file(self._model_file(location), location, about)
        _, content = self._maps[location]
        size = tensors.byte_count(proto)
        try:
            offset, length = int(fields.get("offset") or 0), int(fields.get("length") or size)
        except ValueError:
            offset = length = -1
        if offset < 0 or length < size:
            raise ModelError(
                f"{about}, at an offset or length that cannot hold its {size:,} bytes. "
                "Export the model again."
            )
        if len(content) <= _LARGEST_LFS_POINTER and is_lfs_pointer(bytes(content[:64])):
            raise ModelError(f"{about}, which is a Git LFS pointer. Fetch it with `git lfs pull`.")
        if offset + size > len(content):
            raise ModelError(
                f"{about}, which is too short: {len(content):,} bytes, and the tensor ends at "
                f"{offset + size:,}. Copy or download the file again."
            )
        return content[offset : offset + size]


def map_data_file(model_file: Path, location: str, about: str) -> tuple[Path, Array]:
    """Return the real path and the bytes of an external data file. `about` starts an error."""
    relative = PurePosixPath(os.path.normpath(location.replace("\\", "/")))
    outside = f"{about}, outside the model's folder, which is never read. Move it into the folder."
    if "\0" in location or relative.is_absolute() or ".." in relative.parts:
        raise ModelError(outside)
    path = Path(os.path.realpath(model_file.parent / relative))
    # A model hub's cache links both the model and its data to files in one other folder.
    folders = (Path(os.path.realpath(model_file.parent)), Path(os.path.realpath(model_file)).parent)
    if not any(path.is_relative_to(folder) for folder in folders):
        raise ModelError(outside)
    try:
        if not path.is_file():
            raise ModelError(f"{about}, which is missing. Copy it beside the model.")
        return path, map_file(path)
    except OSError as error:
        raise ModelError(f"{about}, which cannot be read: {error.strerror}.") from error


def _twin(proto: onnx.TensorProto, lent: ir.TensorProtocol) -> ir.TensorProtocol:
    """Return another tensor over the same bytes, since writing renames tensors."""
    if isinstance(lent, ir.PackedTensor):
        return tensors.wrap(proto, lent.raw)
    casts = lent.casts if isinstance(lent, DiskTensor) else ()
    stored = lent.stored if isinstance(lent, DiskTensor) else lent.numpy()
    return tensors.described(DiskTensor(stored, casts), proto)


def _check_header(name: str, proto: onnx.TensorProto) -> None:
    if proto.data_type not in _DATA_TYPES:
        raise ModelError(f"tensor {name!r} has the unknown type {proto.data_type}. Upgrade onnx.")
    if any(dim < 0 for dim in proto.dims) or len(proto.dims) > 64:
        raise ModelError(f"tensor {name!r} has the impossible shape {list(proto.dims)[:65]}.")


def _check_content(name: str, proto: onnx.TensorProto, raw_length: int | None) -> None:
    if raw_length is not None:
        if proto.data_type == onnx.TensorProto.STRING or raw_length != tensors.byte_count(proto):
            raise _misfit(name, proto)
        return
    count = len(getattr(proto, onnx.helper.tensor_dtype_to_field(proto.data_type)))
    dtype, expected = ir.DataType(proto.data_type), math.prod(proto.dims)
    if dtype in (ir.DataType.COMPLEX64, ir.DataType.COMPLEX128):
        expected *= 2
    elif dtype != ir.DataType.STRING and dtype.bitwidth in (2, 4):
        expected = tensors.byte_count(proto)
    if count != expected:
        raise _misfit(name, proto)


def _misfit(name: str, proto: onnx.TensorProto) -> ModelError:
    return ModelError(
        f"the data of tensor {name!r} does not fit its shape {list(proto.dims)} and type "
        f"{ir.DataType(proto.data_type).name.lower()}. Export the model again."
    )


def _embed(proto: onnx.TensorProto, data: Array) -> None:
    tensors.embed(proto, data.tobytes())
    release(data)
