"""ATC's arguments, from the options."""

import shutil
from pathlib import Path

import onnx_ir as ir

from passmgr.engines.ascend.export import Exported
from passmgr.engines.ascend.gearing import gear_flags
from passmgr.engines.ascend.record import Gears
from passmgr.errors import OptionError
from passmgr.options import Options
from passmgr.sdk.engines import file_hash
from passmgr.sdk.settings import OPTIONS

FORWARDED = tuple(name for name, row in OPTIONS.items() if row.atc)
"""The options that ATC has a flag for."""

# These speak of the whole model's inputs. A partition gets flags for its own.
_NOT_FOR_A_PARTITION = ("--input_shape", "--dynamic_dims", "--input_format")
_FILES = (
    "modify_mixlist",
    "customize_dtypes",
    "op_precision_mode",
    "fusion_switch_file",
    "compress_weight_conf",
    "insert_op_file",
    "op_debug_config",
)
_FOLDERS = ("op_compiler_cache_dir", "debug_dir")
_UNCHANGED_TYPES = ("origin", "must_keep_origin_dtype")


def lowest_type(options: Options) -> ir.DataType | None:
    """Return the type that ATC may lower float32 to. Even `force_fp32` feeds the cube float16."""
    mode = options.precision_mode or options.precision_mode_v2 or "origin"
    if mode in _UNCHANGED_TYPES:
        return None
    return ir.DataType.BFLOAT16 if mode.endswith(("bf16", "bfloat16")) else ir.DataType.FLOAT16


def common_flags(options: Options, soc: str) -> dict[str, str]:
    """Return the flags that are the same for every partition."""
    flags = dict(argument.split("=", 1) for argument in options.to_atc())
    flags["--soc_version"] = soc
    for flag in (*_NOT_FOR_A_PARTITION, "--optimization_switch"):
        flags.pop(flag, None)
    if switches := options.ge_pass_switches:
        states = (f"{name}:{'on' if is_on else 'off'}" for name, is_on in switches.items())
        flags["--optimization_switch"] = ";".join(states)
    return flags


def deciding_flags(options: Options, soc: str) -> dict[str, str]:
    """Return those of the common flags that the compiled model can depend on."""
    flags = common_flags(options, soc).items()
    return {flag: value for flag, value in flags if not flag.startswith("--op_compiler_cache_")}


def file_hashes(options: Options) -> dict[str, str]:
    """Return a hash of each file that an option names."""
    hashes = {}
    for name in _FILES:
        if path := getattr(options, name):
            try:
                hashes[name] = file_hash(Path(path))
            except OSError as error:
                raise OptionError(f"{name}: cannot read {path}: {error.strerror}.") from error
    return hashes


def flags_for(
    exported: Exported, gears: Gears | None, options: Options, soc: str, work: Path
) -> dict[str, str]:
    """Return a partition's flags, and copy the files that they name to paths that ATC takes."""
    flags = common_flags(options, soc)
    for name in file_hashes(options):
        source = Path(getattr(options, name))
        suffix = source.suffix if source.suffix[1:].isalnum() and source.suffix.isascii() else ""
        flags[OPTIONS[name].atc or ""] = str(shutil.copyfile(source, work / f"{name}{suffix}"))
    for name in _FOLDERS:
        if folder := getattr(options, name):
            flags[OPTIONS[name].atc or ""] = str(Path(folder).absolute())
    are_images = all(len(port.dims or ()) == 4 for port in exported.inputs)
    flags["--input_format"] = "NCHW" if are_images else "ND"
    if shapes := exported.input_shape():
        flags["--input_shape"] = shapes
    if gears is not None:
        flags |= gear_flags(gears)
    if exported.keep_dtype and lowest_type(options):
        (work / "keep_dtype.cfg").write_text("".join(f"{name}\n" for name in exported.keep_dtype))
        flags["--keep_dtype"] = str(work / "keep_dtype.cfg")
    return flags
