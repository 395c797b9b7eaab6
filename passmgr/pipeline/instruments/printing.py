"""The instruments that print: the pipeline, and the model around passes."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import onnx_ir as ir

from passmgr.errors import PassmgrWarning, suggest
from passmgr.files import replacing
from passmgr.pipeline.irs import adapter_of
from passmgr.pipeline.steps import passes_of
from passmgr.pipeline.text import format_steps
from passmgr.protocols.instruments import Instrument, PassRun, PipelineRun
from passmgr.wording import one_line

_CONTEXT = 2


def difference(before: Sequence[str], after: Sequence[str]) -> list[str]:
    """Return the hunks of a unified diff.

    Nearly every line of a listing is unique, so one sweep aligns them, where difflib would take
    quadratic time on a large model.
    """
    last_before = {line: number for number, line in enumerate(before)}
    last_after = {line: number for number, line in enumerate(after)}
    rows: list[tuple[str, int, int]] = []
    i = j = 0
    while i < len(before) or j < len(after):
        if i < len(before) and j < len(after) and before[i] == after[j]:
            rows.append((" " + before[i], i, j))
            i, j = i + 1, j + 1
            continue
        # How far ahead each line is on the other side; negative where it does not come again.
        old_ahead = last_after.get(before[i], -1) - j if i < len(before) else 0
        new_ahead = last_before.get(after[j], -1) - i if j < len(after) else 0
        if i < len(before) and (old_ahead < 0 or 0 <= new_ahead <= old_ahead):
            rows.append(("-" + before[i], i, j))
            i += 1
        else:
            rows.append(("+" + after[j], i, j))
            j += 1
    hunks: list[list[int]] = []
    for number in (number for number, row in enumerate(rows) if row[0][0] != " "):
        if not hunks or number - _CONTEXT > hunks[-1][1]:
            hunks.append([max(number - _CONTEXT, 0), 0])
        hunks[-1][1] = number + _CONTEXT + 1
    lines = []
    for start, end in hunks:
        texts = [row[0] for row in rows[start:end]]
        old, new = (sum(text[0] != other for text in texts) for other in "+-")
        lines += [f"@@ -{rows[start][1] + 1},{old} +{rows[start][2] + 1},{new} @@", *texts]
    return lines


ALL = "all"


class PrintPipeline(Instrument):
    """Hands the text of the pipeline to `write`, as it starts."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write

    def before_pipeline(self, pipeline: PipelineRun) -> None:
        self._write(format_steps(pipeline.steps))


class PrintIR(Instrument):
    """Prints the model, without its weights.

    Args:
        before: The passes before which to print it, or ``"all"``.
        after: Likewise, after them.
        changes: Print a diff after each pass that changes it.
        on_failure: Print it as a failing pass left it.
        folder: Write a numbered file there for each listing, and print nothing.
        write: Receives each listing. The default prints to stderr.
    """

    def __init__(
        self,
        *,
        before: Iterable[str] = (),
        after: Iterable[str] = (),
        changes: bool = False,
        on_failure: bool = False,
        folder: str | os.PathLike[str] | None = None,
        write: Callable[[str], object] | None = None,
    ) -> None:
        self._before, self._after = _names(before), _names(after)
        self._changes, self._on_failure = changes, on_failure
        self._folder = folder
        self._write = write or (lambda text: print(text, file=sys.stderr))
        self._last: list[str] | None = None

    def before_pipeline(self, pipeline: PipelineRun) -> None:
        present = {pass_.name for pass_ in passes_of(pipeline.steps)}
        for name in sorted((self._before | self._after) - present - {ALL}):
            message = f"Nothing is printed for {name!r}, which is not in the pipeline."
            warnings.warn(message + suggest(name, present), PassmgrWarning, stacklevel=1)
        self._last = None

    def before_pass(self, run: PassRun) -> None:
        if self._changes and self._last is None:
            self._last = _lines(run.unit)
        if self._before & {run.name, ALL}:
            self._show(run, "before", _lines(run.unit))

    def after_pass(self, run: PassRun) -> None:
        if self._after & {run.name, ALL}:
            self._show(run, "after", _lines(run.unit))
        if self._changes and run.changed:
            before, self._last = self._last, _lines(run.unit)
            hunks = difference(before or [], self._last) or ["(only weights or metadata changed)"]
            self._show(run, "changed by", hunks)

    def pass_failed(self, run: PassRun, error: Exception) -> None:
        if self._on_failure:
            self._show(run, "on failure of", _lines(run.unit))

    def rolled_back(self, model: ir.Model, first: int, error: Exception) -> None:
        self._last = None

    def _show(self, run: PassRun, when: str, lines: list[str]) -> None:
        text = "\n".join([f"// IR {when} {run.name} (pass {run.number})", *lines])
        if self._folder is None:
            self._write(text)
            return
        ending = {"changed by": "diff", "on failure of": "failed.txt"}.get(when, f"{when}.txt")
        stem = re.sub(r"[^\w.-]", "_", run.name)[:100]
        with replacing(Path(self._folder, f"{run.number:03}-{stem}.{ending}")) as aside:
            aside.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def _lines(unit: object) -> list[str]:
    return list(map(one_line, adapter_of(unit).lines(unit)))


def _names(names: Iterable[str]) -> set[str]:
    given = [names] if isinstance(names, str) else names
    return {name.strip() for text in given for name in text.split(",")} - {""}
