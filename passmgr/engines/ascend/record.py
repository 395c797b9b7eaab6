"""The record that is stored beside a partition's .om file."""

from collections.abc import Callable
from typing import ClassVar, Literal

from pydantic import BaseModel

from passmgr.sdk.engines import Content, Record

OM = "model.om"
GEAR_INPUT = "ascend_mbatch_shape_data"
"""The input that ATC adds to a model with gears."""

GearKind = Literal["batch", "image", "dims"]


class OmPort(BaseModel):
    """An input or an output: its name in the model, and the plain one that ATC was given."""

    name: str
    alias: str
    dims: list[int] | None
    """-1 is any size."""


class GearShapes(BaseModel):
    """The shape of each port in one gear."""

    inputs: list[tuple[int, ...]]
    outputs: list[tuple[int, ...]]


class Gears(BaseModel):
    """ATC's gears, and which of its three flags listed them."""

    kind: GearKind
    shapes: list[GearShapes]


class Compiled(Record):
    """The chip, inputs, outputs and gears that the .om file was compiled for."""

    FILE: ClassVar[str] = "ascend.json"
    VERSION: ClassVar[int] = 2
    MIGRATIONS: ClassVar[dict[int, Callable[[Content], Content]]] = {
        1: lambda content: {**content, "host": None}
    }
    soc: str
    cann: str | None
    host: str | None
    """The only system and processor that load it, such as ``linux_x86_64``, if ATC named any."""
    inputs: list[OmPort]
    outputs: list[OmPort]
    gears: Gears | None = None
    has_host_twin: bool
    """The folder also holds the partition for the CPU, which computes it on empty tensors."""
