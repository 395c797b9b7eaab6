"""The flags that set options. Each group adds to the last, and names its fields as the options."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from passmgr.cli.common import flag
from passmgr.cli.file_flags import declare_options

if TYPE_CHECKING:
    from passmgr.options import Options
    from passmgr.options.usage import Step


@dataclass
class OptionFlags:
    """The flags that can set any option."""

    config: Annotated[Path | None, flag("--config FILE", "A TOML or JSON file of options.")] = None
    sets: Annotated[
        list[str] | None,
        flag("--set OPTION=VALUE", "Set one of `passmgr list options`. Repeatable."),
    ] = None

    def options(self, last: "Step" = "run", /, **more: object) -> "Options":
        """Layer the flags, and `more`, over the configuration file and the environment.

        Args:
            last: The step at which the command stops. Options of later ones are warned of.
        """
        from passmgr.options import load_options
        from passmgr.options.usage import warn_unreached

        named = vars(self) | more
        del named["config"], named["sets"]
        given = {name: value for name, value in named.items() if value not in (None, [])}
        options = load_options(self.config, self.sets or (), given)
        declare_options(options)
        warn_unreached(options, last)
        return options

    @property
    def any_given(self) -> bool:
        """Whether the user set one of the flags."""
        return any(vars(self).values())


@dataclass
class EngineFlags(OptionFlags):
    """Adds the choice of engines."""

    engines: Annotated[
        list[str] | None,
        flag(
            "--engine NAME|FILE",
            "One of `passmgr list engines`, as in qnn or openvino{device=GPU}, or a TOML file that "
            "describes one. Repeat by priority. Default: ascend-sim, a simulated NPU, then cpu.",
        ),
    ] = None
    host_ops: Annotated[
        list[str] | None,
        flag("--host-op TYPE", "Keep an operator, such as Softmax, on the CPU. Repeatable."),
    ] = None


@dataclass
class PipelineFlags(EngineFlags):
    """Adds the choice of passes."""

    pipeline: Annotated[
        str | None,
        flag(
            "--pipeline -p PASSES",
            "Optimise with these in place of the standard passes, as in cse,dce.",
        ),
    ] = None
    enable_passes: Annotated[
        list[str] | None,
        flag("--enable PASS", "Add a pass, or give one options: gelu{mode=fuse}. Repeatable."),
    ] = None
    disable_passes: Annotated[
        list[str] | None, flag("--disable PASS", "Leave a pass out. Repeatable.")
    ] = None


@dataclass
class CompileFlags(PipelineFlags):
    """Adds where compile jobs run, and whether their results are verified."""

    verify_engines: Annotated[
        bool | None,
        flag("--verify-engines", "Run each partition against ONNX Runtime, and avoid wrong nodes."),
    ] = None
    jobs: Annotated[
        int | None,
        flag("--jobs -j N", "Partitions compiled at once: on Ray, or by a parallel engine."),
    ] = None
    ray_address: Annotated[
        str | None, flag("--ray ADDRESS", "Compile on this Ray cluster: HOST:PORT or auto.")
    ] = None
    ray_resources: Annotated[
        list[str] | None,
        flag(
            "--ray-resource NAME[=AMOUNT]",
            "What a job needs of a Ray node, such as a compiler. Repeatable.",
        ),
    ] = None
