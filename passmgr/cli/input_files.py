"""Values in the files that people have them in: numpy's, ONNX's, JSON, and folders of them."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from passmgr.errors import InputError, listing, suggest
from passmgr.files import text_of
from passmgr.ir.io import maps
from passmgr.ir.io.source import is_lfs_pointer
from passmgr.ir.reference.feeds import dtype_name, model_inputs
from passmgr.ir.reference.npz import read_npz
from passmgr.ir.reference.sessions import needs_ml_dtypes
from passmgr.options.files import parse_json

MAX_JSON_BYTES = 2**28
_NUMBERED = re.compile(r"(input|output)_(\d{1,9})\.pb", re.IGNORECASE)
_FORMS = "Give an .npz, .npy, .pb or .json file, or a test_data_set folder."


@dataclass
class Given:
    """What was read.

    Attributes:
        expected: The outputs that a test data set holds, and `data_set` its folder.
        notes: A sentence on each type that was converted, and on files that were left out.
    """

    values: dict[str, Any] = field(default_factory=dict)
    expected: dict[str, Any] = field(default_factory=dict)
    data_set: Path | None = None
    notes: list[str] = field(default_factory=list)


def read_inputs(files: Iterable[tuple[str | None, Path]], model: ir.Model) -> Given:
    """Read files, each with the name that the user gave it, if any. Shapes are not checked."""
    given, inputs = Given(), {value.name or "": value for value in model_inputs(model)}
    origins: dict[str, Path] = {}
    for name, path in files:
        if name is not None and name not in inputs:
            hint = suggest(name, inputs) or f" Its inputs are {listing(inputs) or 'none'}."
            if "=" in name:
                hint = " Repeat --inputs for each file."
            raise InputError(f"--inputs {name}={path}: the model has no input {name!r}.{hint}")
        try:
            if path.is_dir() and name is None:
                found = _read_folder(path, model, given)
            else:
                found = _read_file(path, name, inputs)
        except OSError as error:
            raise InputError(f"{path}: cannot read the inputs: {error.strerror}.") from error
        for key, value in found.items():
            if key in origins:
                raise InputError(f"Both {origins[key]} and {path} give {key!r}. Keep one.")
            origins[key] = path
            try:
                type_ = inputs[key].type if key in inputs else None
                given.values[key], notes = _converted(value, type_)
            except ValueError as error:
                raise InputError(f"{path}: input {key!r} {error}") from None
            given.notes += [f"{path}: input {key!r} {note}" for note in notes]
    return given


def _read_file(path: Path, name: str | None, inputs: Mapping[str, ir.Value]) -> dict[str, Any]:
    with path.open("rb") as file:
        head = file.read(64)
    kind = _kind(path, head)
    if kind == ".pb":
        numbered = _NUMBERED.fullmatch(path.name)
        if name is None and numbered and numbered[1].lower() == "input":
            return dict([_read_numbered(path, int(numbered[2]), list(inputs.values()))])
        name = name or _own_name(path.read_bytes(), inputs) or _unnamed(path, inputs)
        return {name: _read_proto(path, inputs[name])}
    if kind == ".npy":
        try:
            content: Any = np.load(path, allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise InputError(
                f"{path} is damaged, or holds no plain array ({error}). Write it with numpy.save, "
                "with strings as dtype str."
            ) from None
    else:
        content = read_npz(path, inputs) if kind == ".npz" else _read_json(path)
    if kind == ".npz" and len(content) == 1 and (name or content.keys() == {"arr_0"} - {*inputs}):
        (content,) = content.values()
    if not isinstance(content, dict):
        return {name or _unnamed(path, inputs): content}
    if name is None or name in content:
        return content if name is None else {name: content[name]}
    if kind == ".json" and _map_keys(inputs[name].type):
        return {name: content}
    raise InputError(f"{path} has {listing(content) or 'nothing'}, and no {name!r}.")


def _kind(path: Path, head: bytes) -> str:
    """Go by a file's first bytes where they tell, and else by its name."""
    if head.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")):
        return ".npz" if head.startswith(b"PK") else ".npy"
    if is_lfs_pointer(head):
        raise InputError(f"{path} is a Git LFS pointer. Fetch the data with `git lfs pull`.")
    if not head:
        raise InputError(f"{path} is empty. {_FORMS}")
    if (suffix := path.suffix.lower()) in (".npz", ".npy", ".pb", ".json"):
        return suffix
    if text_of(head, errors="ignore").lstrip().startswith(("{", "[")):
        return ".json"
    raise InputError(f"{path} is not an .npz file, nor of another kind that is read. {_FORMS}")


def _unnamed(path: Path, inputs: Mapping[str, ir.Value]) -> str:
    needed = [name for name, value in inputs.items() if value.const_value is None] or list(inputs)
    if path.stem in inputs:
        return path.stem
    if len(needed) != 1:
        raise InputError(
            f"{path} does not name its array, and the model's inputs are "
            f"{listing(needed) or 'none'}. Say which it is, with --inputs NAME={path}."
        )
    return needed[0]


def _read_json(path: Path) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path} is over the limit of 256 MiB for JSON. Save it with numpy.savez.")
    try:
        return parse_json(text_of(path.read_bytes()))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from None
    except RecursionError:
        raise InputError(f"{path}: its lists are nested too deep for an array.") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _read_folder(folder: Path, model: ir.Model, given: Given) -> dict[str, Any]:
    """Read a test data set, a folder that has exactly one, or a folder of ``NAME.npy`` files."""
    files, inputs = sorted(folder.iterdir()), model_inputs(model)
    numbered = [(m, path) for path in files if (m := _NUMBERED.fullmatch(path.name))]
    if not numbered:
        if sets := [path for path in files if path.name.startswith("test_data_set")]:
            if len(sets) > 1:
                raise InputError(
                    f"{folder} has {len(sets)} data sets. Name one, such as {sets[0]}."
                )
            return _read_folder(sets[0], model, given)
        by_name = {value.name or "": value for value in inputs}
        every = [path for path in files if path.suffix.lower() == ".npy"]
        arrays = [path for path in every if path.stem in by_name]
        if others := listing(path.name for path in every if path not in arrays):
            given.notes.append(f"{folder}: {others} is not read, as no input has that name.")
        if not arrays:
            raise InputError(f"{folder} has no input_0.pb, and no NAME.npy of an input. {_FORMS}")
        return {path.stem: _read_file(path, path.stem, by_name)[path.stem] for path in arrays}
    values: dict[str, Any] = {}
    for match, path in numbered:
        is_input = match[1].lower() == "input"
        name, value = _read_numbered(
            path, int(match[2]), inputs if is_input else list(model.graph.outputs)
        )
        if is_input and name in values:
            raise InputError(f"{folder}: two of its files give the input {name!r}.")
        (values if is_input else given.expected)[name] = value
    given.data_set = folder
    return values


def _read_numbered(path: Path, number: int, values: list[ir.Value]) -> tuple[str, Any]:
    """Go by the name in the file or, as ONNX's own tests do, by the number in its name."""
    by_name = {value.name or "": value for value in values}
    name = _own_name(path.read_bytes(), by_name)
    if name is None:
        counted = [v for v in values if v.const_value is None or not v.is_graph_input()]
        if number >= len(counted):
            raise InputError(
                f"{path} has no place among {listing(v.name or '' for v in counted) or 'none'}. "
                "Is it of another model?"
            )
        name = counted[number].name or ""
    return name, _read_proto(path, by_name[name])


def _proto_class(type_: ir.TypeProtocol | None) -> Any:
    if isinstance(type_, ir.OptionalType | ir.SequenceType):
        return onnx.OptionalProto if isinstance(type_, ir.OptionalType) else onnx.SequenceProto
    return onnx.MapProto if _map_keys(type_) else onnx.TensorProto


def _own_name(content: bytes, values: Mapping[str, ir.Value]) -> str | None:
    """Return the name in a serialised value, if that is one of these."""
    for kind in dict.fromkeys(_proto_class(value.type) for value in values.values()):
        try:
            name: str = kind.FromString(content).name
        except DecodeError:
            continue
        if name in values and _proto_class(values[name].type) is kind:
            return name
    return None


def _read_proto(path: Path, value: ir.Value) -> Any:
    kind, helper = _proto_class(value.type), onnx.numpy_helper
    try:
        proto = kind.FromString(path.read_bytes())
        if kind is onnx.TensorProto:
            return helper.to_array(proto, str(path.parent))
        if not proto.ListFields() or (kind is onnx.SequenceProto and not proto.elem_type):
            raise DecodeError
        if kind is onnx.MapProto:
            return helper.to_dict(proto)
        return helper.to_list(proto) if kind is onnx.SequenceProto else helper.to_optional(proto)
    except (DecodeError, ValueError, TypeError, KeyError, IndexError, onnx.checker.ValidationError):
        raise InputError(
            f"{path} is damaged, or is not the onnx.{kind.__name__} that {value.name!r} needs."
        ) from None


def _map_keys(type_: ir.TypeProtocol | None) -> type | None:
    """Return the Python type of a map's keys, or None if this is no map."""
    if type_ is None or isinstance(type_, ir.TensorType | ir.SequenceType | ir.OptionalType):
        return None
    proto = ir.serde.serialize_type(type_)
    maps.reveal(proto)
    if not proto.HasField("map_type"):
        return None
    return str if proto.map_type.key_type == onnx.TensorProto.STRING else int


def _converted(value: Any, type_: ir.TypeProtocol | None) -> tuple[Any, set[str]]:
    """Return the value in the input's type if it fits that, with what to say of it.

    Raises:
        ValueError: A number would be lost. Other misfits are left to `fit_inputs`.
    """
    if isinstance(type_, ir.OptionalType) and value is not None:
        return _converted(value, type_.elem_type)
    if isinstance(type_, ir.SequenceType) and isinstance(value, list):
        items = [_converted(item, type_.elem_type) for item in value]
        return [item for item, _ in items], {note for _, notes in items for note in notes}
    if keys := _map_keys(type_):
        try:  # `write_npz` stores a map as JSON text
            table = json.loads(str(value)) if isinstance(value, np.ndarray) else value
            return {keys(key): item for key, item in table.items()}, set()
        except (ValueError, AttributeError):
            raise ValueError(f"must be a JSON object whose keys are {keys.__name__}.") from None
    if not isinstance(type_, ir.TensorType) or value is None:
        return value, set()
    has_type, wanted = isinstance(value, np.ndarray), type_.dtype
    array = value if has_type else _from_json(value, wanted)
    if array.dtype.kind not in "biuf" or wanted == ir.DataType.STRING:
        return array, set()
    if array.dtype.newbyteorder("=") == wanted.numpy():
        return array.astype(wanted.numpy(), copy=False), set()
    name, is_float = dtype_name(wanted), array.dtype.kind == "f"
    # A file of numpy's holds the narrow types as float32.
    is_stored_so = needs_ml_dtypes(wanted) and array.dtype == np.float32
    if is_float and has_type and not (wanted.is_floating_point() or is_stored_so):
        return array, set()
    with np.errstate(all="ignore"):
        converted = array.astype(wanted.numpy())
        lost = (converted.real.astype(array.dtype) != array) | ((array < 0) != (converted.real < 0))
    if wanted.is_floating_point() and (is_float or not has_type):
        lost = np.isfinite(array) & ~np.isfinite(converted.astype(np.float64))
    if lost.any():
        raise ValueError(f"must be {name}, which cannot hold its {array[lost].flat[0]}.")
    is_noted = has_type and not is_stored_so
    return converted, {f"was converted from {array.dtype.name} to {name}."} if is_noted else set()


def _from_json(value: Any, wanted: ir.DataType) -> np.ndarray[Any, Any]:
    items = np.array(value, dtype=object)
    kinds = (str,) if wanted == ir.DataType.STRING else (bool, int, float)
    for item in items.reshape(-1):
        if isinstance(item, list):
            raise ValueError("is no array: its rows differ in length or depth.")
        if type(item) not in kinds:
            raise ValueError(f"must be {dtype_name(wanted)}, but has {json.dumps(item):.40}.")
    if wanted == ir.DataType.STRING:
        return items
    try:  # numpy alone would round large integers that stand beside floats or negative ones
        is_whole = wanted.is_integer() and all(item == int(item) for item in items.reshape(-1))
        return items.astype(
            np.float64 if not is_whole else np.uint64 if wanted == ir.DataType.UINT64 else np.int64
        )
    except (OverflowError, ValueError):
        raise ValueError(f"has a number that {dtype_name(wanted)} cannot hold.") from None
