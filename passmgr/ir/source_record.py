"""What reading learnt about a model and the IR has no place for, kept for writing it back."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx_ir as ir

_KEY = "passmgr.source"


class Call(NamedTuple):
    """An inlined call: its serialised node, and the names of its body's nodes and its calls."""

    node: bytes
    members: list[str]
    inner: list["Call"]


class Calls(NamedTuple):
    """A model's serialised local functions, and the calls that reading replaced by their bodies."""

    functions: Mapping[ir.OperatorIdentifier, bytes]
    outermost: list[Call]


@dataclass(frozen=True)
class Source:
    """A model's record, which its copies share. One that was built in memory has the defaults.

    Attributes:
        was_read: Whether the reader made the record.
        was_partitioned: Whether reading had to dissolve partitions.
        inferred: The values whose type was inferred, not declared.
        made_up_names: The names given to nodes that had none.
        data_files: The external data files that the weights were read from.
        after_function: The file's own definition of the control edge ``After``.
        training_info: The proto's field of that name, which onnx-ir drops.
        calls: What was inlined, for an engine that takes a function whole.
    """

    was_read: bool = False
    was_partitioned: bool = False
    inferred: Sequence[ir.Value] = ()
    made_up_names: Set[str] = frozenset()
    data_files: Set[Path] = frozenset()
    after_function: onnx.FunctionProto | None = None
    training_info: Sequence[onnx.TrainingInfoProto] = ()
    calls: Calls | None = None


def source_of(model: ir.Model) -> Source:
    """Return the model's record."""
    return model.meta.get(_KEY) or Source()


def set_source(model: ir.Model, source: Source) -> None:
    """Give the model this record."""
    model.meta[_KEY] = source


def set_inferred(model: ir.Model, values: Sequence[ir.Value]) -> None:
    """Record that these are the values whose type was inferred."""
    set_source(model, replace(source_of(model), inferred=values))
