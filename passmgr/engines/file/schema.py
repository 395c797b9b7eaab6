"""The keys of an engine file."""

from typing import Annotated

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from passmgr.engines.file.limits import Limits, OperatorLimits, Precision, SubEngine, Table, as_list
from passmgr.errors import EngineError
from passmgr.sdk.engines import Format

FORMAT = Format(what="engine file", error=EngineError, way_out="Correct it.")

_Name = Annotated[
    str, pydantic.StringConstraints(strip_whitespace=True, min_length=1, max_length=200)
]
_Names = Annotated[list[_Name], pydantic.BeforeValidator(as_list)]


class CostTable(Table):
    """The fields of `Costs`."""

    matrix_flops_per_second: PositiveFloat | None = None
    flops_per_second: PositiveFloat | None = None
    bytes_per_second: PositiveFloat | None = None
    node_seconds: NonNegativeFloat | None = None
    launch_seconds: NonNegativeFloat | None = None
    transfer_seconds: NonNegativeFloat | None = None
    transfer_bytes_per_second: PositiveFloat | None = None
    op_seconds: dict[str, NonNegativeFloat] = Field(default_factory=dict)


class EngineFile(Limits):
    """The keys of an engine file."""

    version: int = FORMAT.version
    name: _Name
    ops: _Names
    exclude: _Names = Field(default_factory=list)
    op: dict[str, OperatorLimits] = Field(default_factory=dict)
    sub_engine: SubEngine | None = None
    min_partition_nodes: PositiveInt | None = None
    max_partition_nodes: PositiveInt | None = None
    separates_shapes: bool = False
    attaches_to: _Name | None = None
    passes: str | None = None
    early_passes: str | None = None
    costs: CostTable | None = None
    computes_in: Precision | None = None
    runner: _Name = "cpu"
    provider: _Name | None = None
    provider_library: str | None = Field(default=None, min_length=1)
    provider_options: dict[str, str | int | float | bool] = Field(default_factory=dict)
