"""Child processes that start quickly, and never outlive this one.

This process has threads of ONNX Runtime and others, so it must not fork. It starts one fresh
interpreter, the *server*, which imports passmgr and forks the children. That is how
`multiprocessing`'s fork server works, but its children run the user's script again. Each child has
a *keeper*, which runs no engine's code, and so can always end it with all that it started.
"""

import atexit
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import NoReturn

_CAN_FORK = hasattr(os, "fork")
_SERVER = """\
import sys
sys.path[:] = sys.argv[1:]
from passmgr.ir.importing import import_onnx_ir
import_onnx_ir()
from passmgr.protocols.isolation import processes, worker
processes.fork_on_request(worker.serve)
"""

_lock = threading.Lock()
_server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
_children: set["Child"] = set()
_idle: list["Child"] = []


class Child:
    """A process that runs `worker.serve`.

    Attributes:
        is_used: It has done a job, which may have damaged it.
    """

    def __init__(self) -> None:
        self.is_used = False
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        with _lock:
            self.connection, theirs = multiprocessing.Pipe()
            _children.add(self)
            with theirs:
                self._start(theirs)

    def _start(self, theirs: Connection) -> None:
        self._keeper, keepers = socket.socketpair()
        with keepers:
            ends = [theirs.fileno(), keepers.fileno(), self._output.fileno()]
            socket.send_fds(_running_server(), [b"."], ends)

    def kill(self) -> None:
        """Have it ended. Any thread may call this."""
        with suppress(OSError):
            self._keeper.shutdown(socket.SHUT_WR)

    def wait(self) -> int | None:
        """Wait for its end, and return its exit status, or minus its signal."""
        with suppress(OSError, ValueError):
            return int(self._keeper.recv(16))
        return None

    def output(self) -> str:
        """Return what it has printed since the last call."""
        self._output.seek(0)
        text = self._output.read().decode(errors="replace")
        self._output.seek(0)  # which moves the child too
        self._output.truncate()
        return text

    def close(self) -> None:
        """End it, and free all that it has."""
        self.kill()
        self.wait()
        self._let_go()
        _children.discard(self)

    def _let_go(self) -> None:
        for end in (self.connection, self._keeper, self._output):
            end.close()


class _SpawnedChild(Child):
    """For Windows. It imports the user's script again, and prints to our own console."""

    def _start(self, theirs: Connection) -> None:
        from passmgr.protocols.isolation.worker import serve

        spawning = multiprocessing.get_context("spawn")
        self._process = spawning.Process(target=serve, args=[theirs], daemon=True)
        self._process.start()

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> int | None:
        self._process.join()
        return self._process.exitcode

    def _let_go(self) -> None:
        self.connection.close()
        self._output.close()


@contextmanager
def borrowed(*, fresh: bool = False) -> Iterator[Child]:
    """Yield an idle child or a new one. It is kept for the next job, unless the block raises."""
    with _lock:
        child = _idle.pop() if _idle and not fresh else None
    child = child or (Child if _CAN_FORK else _SpawnedChild)()
    try:
        yield child
    except BaseException:
        child.close()
        raise
    child.is_used = True
    _idle.append(child)


def start_server() -> None:
    """Have the server do its imports while this process has other work."""
    if _CAN_FORK:
        with _lock, suppress(OSError):  # which the first child will report
            _running_server()


def retire_idle() -> None:
    """End the children that have no job."""
    with _lock:
        while _idle:
            _idle.pop().close()


def _running_server() -> socket.socket:
    global _server
    if _server is not None and _server[0].poll() is not None:
        _stop_server()
    if _server is None:
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, Ctrl-C reaches only us, and does not look like a crash.
            command = [sys.executable, "-u", "-c", _SERVER, *map(str, sys.path)]
            _server = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True), ours
    return _server[1]


@atexit.register
def _stop_server() -> None:
    global _server
    if _server is not None:
        (process, requests), _server = _server, None
        requests.close()
        process.kill()
        process.wait()


def _leave_to_parent() -> None:
    """A fork of this process must neither use its children nor keep them alive."""
    global _lock, _server
    for child in _children:
        with suppress(AttributeError):  # another thread was starting it
            child._let_go()
    if _server is not None:
        _server[0].returncode = 0
        _server[1].close()
    _lock, _server = threading.Lock(), None
    _children.clear()
    _idle.clear()


atexit.register(retire_idle)
if _CAN_FORK:
    os.register_at_fork(after_in_child=_leave_to_parent)


def fork_on_request(serve: Callable[[Connection], None]) -> NoReturn:
    """In the server: fork a keeper for each request on standard input, until that closes."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while ends := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            with _exiting():
                _keep(serve, *ends)
        for end in ends:
            os.close(end)
    os._exit(0)


def _keep(serve: Callable[[Connection], None], connection: int, parent: int, output: int) -> None:
    """Fork the child, end it once the parent closes its end, and report how it ended."""
    import resource

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # one search may crash it dozens of times
    os.set_inheritable(connection, False)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ["TMPDIR"] = tempfile.tempdir = folder = tempfile.mkdtemp(prefix="passmgr-")
    if (child := os.fork()) == 0:
        os.close(parent)
        os.setpgid(0, 0)
        with _exiting():
            serve(Connection(connection))
    os.close(connection)
    with suppress(OSError):
        os.setpgid(child, child)

    def kill() -> None:
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)

    def watch() -> None:
        with suppress(OSError):
            os.read(parent, 1)
        kill()

    threading.Thread(target=watch, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    kill()
    shutil.rmtree(folder, ignore_errors=True)
    os.write(parent, b"%d" % status)


@contextmanager
def _exiting() -> Iterator[None]:
    """End a forked process after the block, so that it never returns into its parent's code."""
    try:
        yield
        os._exit(0)
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            os._exit(ending.code or 0)
        print(ending.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
