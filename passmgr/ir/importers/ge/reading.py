"""Recognising a dump by its content, and turning it into an ONNX proto."""

import re
from pathlib import Path

import onnx

from passmgr.errors import ModelError
from passmgr.files import text_of
from passmgr.ir.importers.ge import onnx_form, proto_form
from passmgr.ir.importers.ge.building import build
from passmgr.ir.importers.ge.text import DumpError, parse

MAX_DUMP_BYTES = 2**30

_HEAD_BYTES = 4096
_START = re.compile(r"(?a)(?:\s++|#[^\n]*+)*+(?:\w++\s*+[:{]|\w*+\s*+\Z)")
_GRAPH = re.compile(r"(?a)\bgraph\s*+:?\s*+\{")
_NODE = re.compile(r"""(?a)\bop(?:\s*+:?\s*+\{|_type\s*+:\s*+"ge:)""")
_SPARE_PORTS = 10_000
_RAW = "surrogateescape"  # protobuf's strings are bytes, so those that are not UTF-8 pass through


class GeDumps:
    """GE's graph dumps, ge_onnx_*.pbtxt and ge_proto_*.txt, which can be analysed and not run."""

    def takes(self, source: object) -> bool:
        if not (isinstance(source, Path) and source.is_file()):
            return False
        with source.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            return _is_text(head) and looks_like_dump(head + file.read(MAX_DUMP_BYTES))

    def read(self, source: Path) -> onnx.ModelProto:
        with source.open("rb") as file:
            return parse_dump(file.read(MAX_DUMP_BYTES + 1))


def _is_text(head: bytes) -> bool:
    return bool(_START.match(text_of(head, errors="replace", newline="")))


def looks_like_dump(content: bytes) -> bool:
    """Tell whether this is protobuf text with a graph of GE's operators. O(1) for binary ONNX."""
    if not _is_text(content[:_HEAD_BYTES]):
        return False
    text = text_of(content, errors="replace")
    return bool(_GRAPH.search(text) and _NODE.search(text))


def parse_dump(content: bytes) -> onnx.ModelProto:
    """Return either kind of dump as an ONNX model, which is not yet sorted. O(length)."""
    if len(content) > MAX_DUMP_BYTES:
        raise ModelError(
            "this GE dump is over the limit of 1 GiB. Dump the graph without its weights "
            "(DUMP_GE_GRAPH=2)."
        )
    try:
        content = text_of(content, errors=_RAW, newline="").encode(errors=_RAW)
        model = parse(content)
        graphs = model.messages("graph")
        if not graphs:
            raise DumpError(0, "there is no graph at the top level")
        form = onnx_form if "node" in graphs[0].fields else proto_form
        # A port number costs a few bytes to write, and must not buy a billion outputs.
        return build(form.graphs(model), most_ports=_SPARE_PORTS + len(content) // 8)
    except UnicodeDecodeError as error:
        fault = f"byte {error.start}: it is not {error.encoding.upper()} text"
    except DumpError as error:
        fault = f"{error.position(content)}: {error}"
    raise ModelError(f"this GE dump is damaged at {fault}. Copy it again, or dump the graph again.")
