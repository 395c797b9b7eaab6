"""A compile job as plain bytes and paths, and what a worker does with one."""

import io
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from passmgr.cleanup import temporary_folder
from passmgr.compiler.build.archives import pack
from passmgr.compiler.build.cache_key import engine_key, has_own_key, own_version
from passmgr.compiler.build.jobs import Job, compile_one
from passmgr.errors import EngineError
from passmgr.ir.io import source
from passmgr.ir.io.weights import WeightShelf
from passmgr.ir.protos import graphs_of
from passmgr.ir.reading import deserialised
from passmgr.options import Options
from passmgr.protocols.errors import EngineUnavailable, message_of, portable
from passmgr.protocols.target import Target
from passmgr.runtime.artifact.weights import store_weights


class Request(NamedTuple):
    """A compile job as it is sent to a worker.

    Attributes:
        version: Of the passmgr that sent it.
        model: ONNX, whose weights are external.
        spool: The folder of those files, and for the result, if the worker can reach it.
        weights: The files themselves, for a worker that cannot.
    """

    version: str
    model: bytes
    spool: str
    weights: dict[str, bytes] | None


class Reply(NamedTuple):
    """A result in the spool's `folder` or in `archive`, an error, or a call for the weights."""

    folder: str | None = None
    archive: bytes | None = None
    seconds: float = 0.0
    key: str | None = None
    compiler_version: str | None = None
    error: EngineError | None = None
    needs_weights: bool = False


def request_of(model: ir.Model, spool: Path) -> Request:
    """Put the model's weights in the empty folder `spool`."""
    content = store_weights(model, spool).SerializeToString()
    return Request(
        own_version(), content, str(spool.absolute()), None if any(spool.iterdir()) else {}
    )


def with_weights(request: Request) -> Request:
    """Return the request for a worker that does not share this machine's files."""
    files = (path for path in Path(request.spool).iterdir() if path.is_file())
    return request._replace(weights={path.name: path.read_bytes() for path in files})


def describe_engine(target: Target, version: str) -> Reply:
    """On a worker: return the engine's key, which depends on the compiler there."""
    try:
        _check_version(version)
        return Reply(key=engine_key(target, Options()))
    except Exception as error:
        return Reply(error=portable(error))


def compile_request(target: Target, request: Request) -> Reply:
    """On a worker: compile. Each attempt has its own folder, so a killed one spoils nothing."""
    try:
        _check_version(request.version)
        spool = Path(request.spool)
        is_shared = os.access(spool, os.R_OK | os.W_OK | os.X_OK)
        if not is_shared and request.weights is None:
            return Reply(needs_weights=True)
        with ExitStack() as stack:
            if not is_shared:
                spool = stack.enter_context(temporary_folder())
                for name, content in (request.weights or {}).items():
                    (spool / name).write_bytes(content)
            job = Job(_model_in(request, spool), Path(tempfile.mkdtemp(dir=spool)))
            key = engine_key(target, Options()) if has_own_key(target) else None
            outcome = compile_one(target, job)
            if outcome.error is not None:
                return Reply(error=portable(outcome.error))
            if is_shared:
                return Reply(job.folder.name, None, outcome.seconds, key, outcome.version)
            archive = io.BytesIO()
            pack(job.folder, archive, {})
            return Reply(None, archive.getvalue(), outcome.seconds, key, outcome.version)
    except Exception as error:
        return Reply(error=EngineUnavailable(message_of(error)))


def _model_in(request: Request, spool: Path) -> ir.Model:
    """Unlike `read_model`, it infers and renames nothing: the engine must see the very model."""
    shelf = WeightShelf(lambda location: spool / "model.onnx")
    proto = shelf.skeleton(source.parse(request.model))
    for graph in graphs_of(proto.graph):
        shelf.take_sparse(graph)
    return deserialised(proto, shelf)


def _check_version(version: str) -> None:
    if version != own_version():
        raise EngineUnavailable(
            f"A worker has passmgr {own_version()}, and this is {version}. Install the same one."
        )
