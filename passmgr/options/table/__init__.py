"""Every option, declared once, in one class for each topic.

Checking, help, the reference page, the JSON schema and the exports all come from these rows.
To add an option, add its row. Once passmgr reads one of the adapter's, give its row `acts=True`.
"""

from typing import Any

from passmgr.options.spec import Option
from passmgr.options.table import (
    debugging,
    deployment,
    device,
    memory,
    optimisation,
    own,
    precision,
    shapes,
)


class OptionTable(
    own.CompilerOptions,
    own.PlacingOptions,
    own.LanguageModelOptions,
    own.ExecutorOptions,
    own.BackendsOptions,
    device.DeviceOptions,
    precision.PrecisionOptions,
    shapes.ShapesOptions,
    optimisation.OptimisationOptions,
    memory.MemoryOptions,
    device.StreamsOptions,
    debugging.DebuggingOptions,
    optimisation.TuningOptions,
    deployment.DeploymentOptions,
):
    """All the options, as typed attributes."""


OPTIONS: dict[str, Option[Any]] = {
    name: row
    for topic in OptionTable.__bases__
    for name, row in vars(topic).items()
    if isinstance(row, Option)
}
"""Every option, by name."""
