"""The flags that say what a model is run on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from passmgr import overwriting
from passmgr.cli.common import complain, flag
from passmgr.errors import InputError

if TYPE_CHECKING:
    import onnx_ir as ir

    from passmgr.cli.input_files import Given

_DimFlag = Annotated[
    list[str] | None,
    flag("--dim NAME=N", "The size of a named dimension in made-up inputs. Repeatable."),
]


def _inputs_flag(use: str) -> Any:
    forms = "An .npz, .npy, .pb or .json file, or a test_data_set folder. Repeatable."
    return flag("--inputs [NAME=]FILE", f"{use} {forms}")


@dataclass
class FileFlags:
    """The inputs that `compile` verifies the engines on."""

    inputs: Annotated[
        list[str] | None, _inputs_flag("For --verify-engines. Missing ones are made up.")
    ] = None

    def __post_init__(self) -> None:
        self._files = [_split(text) for text in self.inputs or ()]
        self._noted: set[str] = set()
        for _, path in self._files:  # now, before any flag writes anything
            inner = [*path.glob("*.pb"), *path.glob("*/*.pb"), *path.glob("*.npy")]
            for file in inner if path.is_dir() else [path]:
                overwriting.reads(file, "the file of --inputs")

    def load(self, model: "ir.Model") -> "Given":
        """Read the files, and say once what was converted."""
        from passmgr.cli.input_files import read_inputs

        given = read_inputs(self._files, model)
        for note in given.notes:
            if note not in self._noted:
                self._noted.add(note)
                complain("note", note)
        return given

    def read(self, model: "ir.Model") -> dict[str, Any] | None:
        """Return the values of ``--inputs``, if it is given."""
        return self.load(model).values if self.inputs else None


@dataclass
class InputFlags(FileFlags):
    """The inputs of a check that runs beside a command's work."""

    inputs: Annotated[
        list[str] | None, _inputs_flag("Inputs for the check. Missing ones are made up.")
    ] = None
    dim: _DimFlag = None
    seed: Annotated[int, flag("--seed N", "For made-up inputs and random operators.", min=0)] = 0


@dataclass
class RunFlags(FileFlags):
    """The inputs of `run` and `compare`, and the model that judges their outputs."""

    inputs: Annotated[
        list[str] | None, _inputs_flag("The inputs. Without any, they are made up.")
    ] = None
    reference: Annotated[
        Path | None, flag("--reference FILE", "Check against this ONNX file, and not MODEL.")
    ] = None
    dim: _DimFlag = None
    seed: Annotated[
        int | None, flag("--seed N", "For made-up inputs and random operators. Default: 0.", min=0)
    ] = None


def _split(text: str) -> tuple[str | None, Path]:
    """Split ``NAME=FILE`` where the rest is a file, since either part may hold an equals sign."""
    splits: list[tuple[str | None, str]] = [(None, text)]
    splits += [(text[:at].strip(), text[at + 1 :].strip()) for at, c in enumerate(text) if c == "="]
    paths = [(name, Path(os.path.expanduser(rest))) for name, rest in splits if rest]  # noqa: PTH111 (never raises)
    if not paths:
        raise InputError("--inputs is empty. Give it a file.")
    return next((pair for pair in paths if os.path.exists(pair[1])), paths[:2][-1])  # noqa: PTH110 (never raises)


def parse_dims(texts: Sequence[str] | None) -> dict[str, int]:
    """Read the values of ``--dim``."""
    dims: dict[str, int] = {}
    for text in texts or ():
        name, _, size = (part.strip() for part in text.rpartition("="))
        if not name or not size.isdecimal() or len(size) > 18:
            raise InputError(
                f"--dim takes NAME=N with a whole number, as in seq=128, not {text!r}."
            )
        if dims.setdefault(name, int(size)) != int(size):
            raise InputError(f"--dim gives {name!r} two sizes. Keep one.")
    return dims
