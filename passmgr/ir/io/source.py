"""Opening a model file, and saying what it is when it is no model."""

import functools
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, EncodeError, Message

from passmgr._core import MAX_NESTING, OnnxFile, check_encoding
from passmgr.errors import ModelError, PassmgrWarning
from passmgr.ir.io.mapped_files import Array, map_file

MAX_FILE_BYTES = 2**31 - 1
_MAPPED_FROM = 2**22

_LFS = b"version https://git-lfs"
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Unpack it, or export it to ONNX",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\x80\x02": "a Python pickle. Export the model to ONNX",
    b"\x80\x04": "a Python pickle. Export the model to ONNX",
    b"GGUF": "a GGUF file. Export the model to ONNX",
    b"\x89HDF": "an HDF5 file. Export the model to ONNX",
    b"<!doctype": "a web page. Download the file itself, not the page that shows it",
    b"<html": "a web page. Download the file itself, not the page that shows it",
}


def read_bytes(path: Path) -> bytes | Array:
    """Return the content of a model file, refusing what cannot be one. A large one is mapped."""
    try:
        if path.is_dir():
            raise ModelError("this is a folder. Name the .onnx file.")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise ModelError(
                "the file is over protobuf's limit of 2 GB. Export it with external data."
            )
        if size >= _MAPPED_FROM and sys.platform != "win32":  # which cannot replace a mapped file
            with suppress(OSError):
                return map_file(path)
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES) if not path.is_file() else file.read()
    except FileNotFoundError:
        raise ModelError("there is no such file. Check the path.") from None
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}.") from error
    if not content:
        raise ModelError("the file is empty. Export or download the model again.")
    return content


def is_lfs_pointer(content: bytes) -> bool:
    """Tell whether this is the stub that Git leaves for a large file that it did not fetch."""
    return content[:64].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(_LFS)


def parse(content: bytes | Array) -> OnnxFile:
    """Parse a binary ONNX model."""
    if is_lfs_pointer(head := bytes(content[:64])):
        raise ModelError("this is a Git LFS pointer, not the model. Fetch it with `git lfs pull`.")
    encoding = check_encoding(content, _schema())
    with suppress(DecodeError):
        usual = _written_again(bytes(content)) if encoding == "odd" else content
        if encoding != "corrupt" and (file := OnnxFile.open(usual)):
            return file
    head = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for signature, what in _SIGNATURES.items():
        if head.startswith(signature.lower()):
            raise ModelError(f"this is not an ONNX model, but {what}.")
    raise ModelError(
        "this is not a binary ONNX model: it is of another format, truncated or corrupt, or its "
        f"graphs are nested more than {MAX_NESTING} deep. Export or download it again."
    )


def file_of_proto(proto: onnx.ModelProto) -> OnnxFile | None:
    """Return a copy of a model that has a graph, or None if it is over protobuf's limit."""
    try:
        content = proto.SerializeToString()
    except (EncodeError, ValueError):
        return None
    return OnnxFile.open(content)


def _written_again(content: bytes) -> bytes:
    """Have protobuf write a model anew, with each byte of its text that is not UTF-8 as an escape.

    ONNX Runtime takes such text, and protobuf hands it to Python as bytes.
    """
    proto = onnx.ModelProto.FromString(content)
    if (escaped := _escape(proto)) and proto.HasField("graph"):
        warnings.warn(
            f"The model has text that is not UTF-8, such as '{escaped[0][:80]}'. "
            "Those bytes are written as escapes, in names too.",
            PassmgrWarning,
            stacklevel=2,
        )
    return proto.SerializeToString()


@functools.cache
def _schema() -> list[list[tuple[int, str, int, bool]]]:
    """Describe the messages of the installed onnx package, as `check_encoding` takes them."""
    messages = [onnx.ModelProto.DESCRIPTOR]

    def kind(field: Any) -> tuple[str, int]:
        if inner := field.message_type:
            messages.extend({inner}.difference(messages))
            return "message", messages.index(inner)
        if field.type == field.TYPE_STRING:
            return "text", 0
        if field.type == field.TYPE_BYTES or field.has_presence:
            return "opaque", 0
        width = {field.TYPE_FLOAT: 4, field.TYPE_DOUBLE: 8}.get(field.type)
        return ("fixed", width) if width else ("varints", 0)

    return [[(f.number, *kind(f), not f.has_presence) for f in each.fields] for each in messages]


def _escape(proto: Message) -> list[str]:
    escaped: list[str] = []

    def text(item: str | bytes) -> str:
        if isinstance(item, str):
            return item
        escaped.append(item.decode(errors="backslashreplace"))
        return escaped[-1]

    pending = [proto]
    for message in pending:
        for field, value in message.ListFields():
            if field.type == field.TYPE_MESSAGE:
                pending += [value] if isinstance(value, Message) else value
            elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
                setattr(message, field.name, text(value))
            elif field.type == field.TYPE_STRING:
                value[:] = [text(item) for item in value]
    return escaped
