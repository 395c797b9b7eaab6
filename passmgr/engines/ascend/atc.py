"""Running ATC, and finding the nodes at fault in what it printed when it fails."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import NamedTuple

from passmgr import EngineUnavailable, NodesRefused
from passmgr.engines.ascend import toolkit
from passmgr.engines.ascend.record import OM
from passmgr.errors import EngineError
from passmgr.options import Options
from passmgr.sdk.engines import temporary
from passmgr.sdk.settings import OPTIONS

SOURCE = "partition.onnx"

_STEM = "partition"
_EXTERNAL_WEIGHTS = "weight"
_PRECHECK = "check_result.json"
_OTHER_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
_MOST_OUTPUT_BYTES = 2**20
_POLL_SECONDS = 0.1


@contextmanager
def work_folder() -> Iterator[Path]:
    """Yield a temporary folder whose path ATC accepts. It litters the one that it runs in."""
    for root in map(os.path.realpath, (tempfile.gettempdir(), *_OTHER_TEMPORARY_FOLDERS)):
        is_plain = re.fullmatch("[A-Za-z0-9_./\u4e00-\u9fa5-]+", root) and ".om" not in root
        if is_plain and os.access(root, os.W_OK):
            with temporary(Path(tempfile.mkdtemp("", "passmgr-atc-", root))) as folder:
                yield folder
            return
    raise EngineUnavailable(
        "ATC takes only letters, digits and `_-./` in a path, and no `.om`. "
        "Set TMPDIR to such a folder."
    )


def run_atc(
    work: Path,
    flags: Mapping[str, str],
    node_names: Mapping[str, str],
    options: Options,
    abandoned: Event,
    out: Path,
) -> str | None:
    """Compile `SOURCE` in the folder `work` into `out`, and return the host that it is tied to."""
    arguments = [str(toolkit.find_atc()), "--framework=5", f"--model={work / SOURCE}"]
    # Without its flag, the report would follow ASCEND_WORK_PATH.
    arguments += [f"--output={work / _STEM}", f"--check_report={work / _PRECHECK}"]
    arguments += [f"{flag}={value}" for flag, value in flags.items()]
    status, output = _execute(arguments, work, options, abandoned)
    # A model with dynamic shapes gets the host's system and processor in its name.
    made = [*work.glob(f"{_STEM}.om"), *work.glob(f"{_STEM}_*.om")]
    if status or not made:
        raise diagnose(status, output, work, node_names)
    shutil.move(made[0], out / OM)
    if (work / _EXTERNAL_WEIGHTS).is_dir():
        shutil.move(work / _EXTERNAL_WEIGHTS, out / _EXTERNAL_WEIGHTS)
    return made[0].stem.partition("_")[2] or None


def _execute(
    arguments: list[str], work: Path, options: Options, abandoned: Event
) -> tuple[int, str]:
    timeout, environment = options.atc_timeout, toolkit.environment(options.atc_python)
    deadline = time.monotonic() + timeout
    with (work / "atc.log").open("w+b") as log:
        try:
            # In a group of its own, since it starts kernel compilers that must end with it.
            process = subprocess.Popen(
                arguments,
                cwd=work,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            raise EngineUnavailable(
                f"{arguments[0]} cannot be started: {error.strerror}. {toolkit.how_to_set_up()}"
            ) from error
        try:
            while process.poll() is None:
                if abandoned.is_set() or time.monotonic() > deadline:
                    raise EngineUnavailable(
                        f"ATC timed out after {timeout} s, and was stopped. Raise atc_timeout."
                    )
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        finally:
            if process.returncode is None:
                if sys.platform == "win32":
                    process.kill()
                else:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(max(0, log.seek(0, os.SEEK_END) - _MOST_OUTPUT_BYTES))
        return process.returncode, log.read().decode(errors="replace")


_CODE = re.compile(r"\b[EW][A-Z0-9][0-9]{4}\b")
_STAMP = re.compile(r"\[PID: *\d+\]|\d{4}-\d\d-\d\d[- ][\d:.]+|\[(?:FUNC|FILE|LINE):[^\]]*\]")
_OP_TYPE = re.compile(r"(?i)\b(?:op_?)?type *:? *\[([^\]]*)\]")
_BRACKETED = re.compile(r"""[\['"]([^\[\]'", ]+)[\]'",]""")
_ADVICE = ("Possible Cause", "Solution", "TraceBack")

_NO_PARSER = {"E10501", "E13010", "E16002", "E19010", "EZ0501", "EZ9010"}
_KERNEL_REJECTS, _NO_KERNEL = "EZ3002", "EZ3003"
_BAD_FLAG = {"E10001", "E10003", "E10004", "E10005", "E10006", "E10007", "E10010"}
_UNKNOWN_FLAG = re.compile(r"unknown command line flag '-*(\w+)")
_FLAGS_OF_9_2 = ("optimization_switch", "multi_stream_parallel_mode")
_BAD_PYTHON = {"EC0010", "E40002", "E40020"}
_NO_MODULE, _NO_LIBRARY = "No module named", "error while loading shared libraries"
_EXPANDED = re.compile(r"PartitionedCall_(.+)_\d+")
_BRANCHES = re.compile(r".*_[01]_(?:then|else)_branch/")
_KILLED = (-9, 128 + 9)
"""The statuses after SIGKILL, directly and through a shell. Windows has no name for it."""
_NOT_RUNNABLE = (126, 127)


class _Line(NamedTuple):
    code: str
    text: str

    def __str__(self) -> str:
        return f"{self.code}: {self.text}"


def diagnose(status: int, output: str, work: Path, node_names: Mapping[str, str]) -> EngineError:
    """Return the error to raise for a run that made no model.

    Args:
        node_names: The model's own name for each one that ATC saw.
    """
    lines = list(_error_lines(output))
    said = " ".join(map(str, lines[:4])) or " ".join(output.split())[-600:]
    ending = f"exited with status {status}" if status else "made no .om file"
    summary = f"ATC {ending}. {said}".strip()
    if status in _KILLED:
        return EngineUnavailable(f"{summary} It was killed, perhaps for memory: try jobs=1.")
    if _NO_MODULE in output or any(line.code in _BAD_PYTHON for line in lines):
        return EngineUnavailable(
            f"{summary} ATC runs the python3 on PATH, which needs CANN's Python packages and, up "
            "to CANN 8.2 at least, a numpy before 2. passmgr's own has numpy 2, so name another "
            "with --set atc_python=VENV/bin/python3."
        )
    if blamed := _precheck(work, node_names) | _blamed(lines, node_names):
        return NodesRefused({node_names[name]: reason for name, reason in blamed.items()})
    if status in _NOT_RUNNABLE or _NO_LIBRARY in output:
        return EngineUnavailable(
            f"{summary} CANN is not set up. {toolkit.how_to_set_up()} Without an NPU's driver, "
            "also add CANN's folder <arch>-linux/devlib to LD_LIBRARY_PATH."
        )
    if unknown := _UNKNOWN_FLAG.search(output):
        flag = unknown[1]
        option = next((name for name, row in OPTIONS.items() if row.atc == f"--{flag}"), flag)
        release = "CANN 9.2 or later" if flag in _FLAGS_OF_9_2 else "a newer CANN"
        return EngineUnavailable(
            f"This ATC has no flag --{flag}. Leave out the option {option}, or use {release}."
        )
    if any(line.code in _BAD_FLAG and "input_shape" not in line.text for line in lines):
        return EngineUnavailable(f"{summary} Correct the option behind that flag.")
    return EngineError(summary)


def _error_lines(output: str) -> Iterator[_Line]:
    """Yield each line of an error, but no warning's. An indented one has the code above it."""
    code = ""
    for raw in output.splitlines():
        text = _STAMP.sub("", raw).strip()
        # Under an error, what looks like a code in brackets is the name of a node.
        match = _CODE.search(text.partition("[")[0] if code and raw[:1].isspace() else text)
        if match and not text.startswith(_ADVICE):
            code, text = match[0], text[match.end() :].lstrip(")]: ")
        elif not raw[:1].isspace():
            code = ""
        if code.startswith("E") and text and not text.startswith(_ADVICE):
            yield _Line(code, text)


def _blamed(lines: list[_Line], node_names: Mapping[str, str]) -> dict[str, str]:
    rejections: dict[str, str] = {}
    certain: dict[str, str] = {}
    mentioned: dict[str, str] = {}
    for line in lines:
        op_type = match[1] if (match := _OP_TYPE.search(line.text)) else ""
        words = _BRACKETED.findall(_OP_TYPE.sub("", line.text))
        names = [name for word in words if (name := _node_named(word, node_names))]
        if not names and line.code == _KERNEL_REJECTS:
            rejections.setdefault(op_type, str(line))
        elif names and line.code in (*_NO_PARSER, _KERNEL_REJECTS, _NO_KERNEL):
            certain.setdefault(names[0], f"{line} {rejections.get(op_type, '')}".strip())
        else:
            mentioned = dict.fromkeys(names, str(line)) | mentioned
    # An internal error may list a node's neighbours as well, so it counts only if it names one.
    return certain or (mentioned if len(mentioned) == 1 else {})


def _node_named(word: str, node_names: Mapping[str, str]) -> str | None:
    """Return the node that ATC means.

    A node in a body has its branch's name in front, and each piece of an expanded one a suffix.
    """
    for name in (word, word := _BRANCHES.sub("", word)):
        if name in node_names:
            return name
    piece = match[1] if (match := _EXPANDED.fullmatch(word)) else ""
    return next((piece[:n] for n in range(len(piece), 0, -1) if piece[:n] in node_names), None)


def _precheck(work: Path, node_names: Mapping[str, str]) -> dict[str, str]:
    """Read the report that a failed parse leaves. Without one, the printed errors remain."""
    try:
        report = json.loads((work / _PRECHECK).read_bytes())
        return {
            op["name"]: "ATC's precheck: "
            + (" ".join(cause["message"] for cause in op.get("cause", ())) or "failed")
            for op in report["op"]
            if op["result"] == "failed" and op["name"] in node_names
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
