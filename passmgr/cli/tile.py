"""``passmgr tile``: lower a model to tiles, and show what that asks of the chip."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passmgr.cli.common import JsonFlag, ModelArgument, flag, say, say_json
from passmgr.cli.file_flags import Writes
from passmgr.cli.input_flags import InputFlags, parse_dims
from passmgr.cli.instrument_flags import InstrumentFlags
from passmgr.cli.option_flags import OptionFlags
from passmgr.cli.progress import working
from passmgr.cli.summary import describe_check
from passmgr.errors import OptionError, listing
from passmgr.formats import Format
from passmgr.wording import one_line, table

if TYPE_CHECKING:
    import onnx_ir as ir

    from passmgr.tile.lowering import Lowered
    from passmgr.tile.program import Program
    from passmgr.tile.usage import Traffic


FORMAT = Format(what="tile report", name="passmgr-tile-report")
_flag = functools.partial(flag, rich_help_panel="Tiles")


def tile(
    model: ModelArgument,
    *,
    soc: Annotated[str | None, flag("--soc NAME", "The chip. Default: Ascend910B4.")] = None,
    check: Annotated[
        bool, flag("--check", "Interpret the program, and compare with ONNX Runtime.")
    ] = False,
    summary: Annotated[bool, flag("--summary", "Do not list the program.")] = False,
    output: Annotated[
        Path | None, flag("--output -o OUT.json", "Save the program."), Writes.FILE
    ] = None,
    max_dim: Annotated[
        list[str] | None,
        _flag("--max-dim NAME=N", "A symbolic dimension's bound. Default: 128; 1 for a batch."),
    ] = None,
    cube: Annotated[str | None, _flag("--cube-tile MxKxN", "The tile of every matmul.")] = None,
    vector: Annotated[
        str | None, _flag("--vector-tile RxC", "The last sizes of every other tile.")
    ] = None,
    tiles: Annotated[
        list[str] | None, _flag("--tile NODE=SIZES", "The tile of one node. Repeatable.")
    ] = None,
    max_ops: Annotated[
        int | None, _flag("--max-ops N", "The cap on a kernel's operations. Default: 1024.")
    ] = None,
    pipeline: Annotated[
        str | None, flag("--pipeline -p PASSES", "Lower with these tile passes.")
    ] = None,
    level: Annotated[
        int | None, flag("-O --opt-level 0..3", "How far to optimise first. Default: 3.")
    ] = None,
    flags: OptionFlags,
    given: InputFlags,
    as_json: JsonFlag = False,
    watch: InstrumentFlags,
) -> None:
    """Lower a model to tiles that fit a chip's buffers. No device code is generated."""
    from passmgr.compiler.api import optimize
    from passmgr.ir.reading import read_model
    from passmgr.ir.reference.check import Reference, check_stored
    from passmgr.ir.reference.feeds import make_inputs
    from passmgr.pipeline import Progress, Verify
    from passmgr.tile import CheckTiles, interpret, lower, save_program
    from passmgr.tile.passes import parse_bounds, parse_named, parse_sizes, parse_soc

    soc = None if soc is None else parse_soc(soc)
    options = flags.options("optimise", soc_version=soc, opt_level=level)
    runs, dims, seed = check or watch.check_each, parse_dims(given.dim), given.seed
    if given.inputs and not runs:
        raise OptionError("--inputs is for --check. Add it, or leave --inputs out.")
    if watch.reproducer:
        raise OptionError("The tile passes write no reproducer. Leave --reproducer out.")
    limits = parse_bounds(max_dim or (), "--max-dim")
    for name in (name for name, size in dims.items() if size > limits.get(name, size)):
        raise OptionError(f"--dim {name}={dims[name]} is over its --max-dim of {limits[name]}.")
    shapes: dict[str, Any] = {
        "cube": () if cube is None else parse_sizes(cube, "--cube-tile"),
        "vector": () if vector is None else parse_sizes(vector, "--vector-tile"),
        "tiles": parse_named(tiles or (), "--tile"),
    }
    with working() as status:
        status.show("read")
        original = read_model(model)
        feeds, read = {}, given.load(original)
        if runs:
            sizes = {**_at_most(original, limits), **dims}
            feeds = make_inputs(original, sizes, seed, read.values)
        bounds = {**_raised_bounds(original, dims, feeds), **limits}
        optimised = optimize(original, options=options, instruments=[Progress(status.show)])
        with watch.watching() as instruments:
            instruments.append(Progress(status.show))
            if watch.verify_each or watch.check_each:
                instruments += [CheckTiles(feeds, seed=seed)] * watch.check_each + [Verify()]
            lowered = lower(
                optimised,
                bounds=bounds,
                max_ops=max_ops,
                pipeline=pipeline,
                options=options,
                instruments=instruments,
                **shapes,
            )
        report = FORMAT.wrap(_report(lowered))
        if check:
            status.show("check")
            run = interpret(lowered.program, feeds, seed=seed)
            verdict = Reference(original, feeds, seed).judge(run.outputs)
            if verdict.passed and read.expected:
                verdict = check_stored(run.outputs, read.expected, str(read.data_set), original)
            report["check"] = {
                **describe_check(verdict),
                "sizes": _of_inputs(run.sizes, lowered.program),
                "bytes_moved": _moves(run.moved),
            }
        if output is not None:
            save_program(lowered.program, output)
    if as_json:
        say_json(report)
    else:
        for line in () if summary else (*lowered.program.lines(), ""):
            say(one_line(line))
        say("\n".join(_summary(report)))
    if check and not report["check"]["passed"]:
        raise typer.Exit(1)


def _at_most(model: "ir.Model", limits: Mapping[str, int]) -> dict[str, int]:
    """Return sizes for the made-up inputs, where their usual ones would be over a bound."""
    from passmgr.ir.reference.feeds import DEFAULT_SIZE

    named = {str(dim) for value in model.graph.inputs for dim in value.shape or ()}
    return {name: size for name, size in limits.items() if size < DEFAULT_SIZE and name in named}


def _raised_bounds(
    model: "ir.Model", dims: Mapping[str, int], feeds: Mapping[str, Any]
) -> dict[str, int]:
    """Return the bounds that must be above their defaults, for the sizes that the user gave."""
    from passmgr.tile.tensors import default_bounds, input_dims

    sizes, defaults = dict(dims), default_bounds(model)
    for value in model.graph.inputs:
        shape = getattr(feeds.get(value.name or ""), "shape", ())
        for dim, size in zip(input_dims(value), shape, strict=False):
            if isinstance(dim, str):
                sizes[dim] = max(size, sizes.get(dim, 0))
    return {name: size for name, size in sizes.items() if size > defaults.get(name, -1)}


def _of_inputs(sizes: Mapping[str, int], program: "Program") -> dict[str, int]:
    """Leave out the symbols that the lowering made up."""
    dims = (dim for number in program.inputs for dim in program.tensors[number].dims or ())
    return {dim: sizes[dim] for dim in dims if isinstance(dim, str)}


def _moves(traffic: "Traffic") -> list[dict[str, Any]]:
    names = {memory: memory.name.replace("DEVICE_DDR", "GM") for move in traffic for memory in move}
    moves = sorted(traffic.items(), key=lambda item: (-item[0][0], item[0][1]))
    return [{"from": names[a], "to": names[b], "bytes": count} for (a, b), count in moves]


def _report(lowered: "Lowered") -> dict[str, Any]:
    from passmgr.tile import Phase, bytes_moved, peak_use

    program = lowered.program
    peaks = peak_use(program) if program.phase >= Phase.PLACED else {}
    units = [kernel.function.unit for kernel in program.kernels]
    return {
        "simulated": True,
        "soc": program.soc,
        "bounds": _of_inputs(program.bounds, program),
        "operations": program.num_ops,
        "kernels": {unit: units.count(unit) for unit in ("cube", "vector")},
        "functions": len(program.functions),
        "whole": len(program.steps) - len(units),
        "memories": {
            memory.name: {"peak": peak, "capacity": program.core.capacity[memory]}
            for memory, peak in peaks.items()
        },
        "bytes_moved": _moves(bytes_moved(program)),
        "remarks": [{"node": r.node, "message": r.message} for r in lowered.remarks],
    }


def _sizes(sizes: Mapping[str, int]) -> str:
    return (
        " at " + ", ".join(f"{one_line(name)}={size}" for name, size in sizes.items())
        if sizes
        else ""
    )


def _device_bytes(moves: list[dict[str, Any]]) -> int:
    return sum(move["bytes"] for move in moves if "GM" in (move["from"], move["to"]))


def _summary(report: dict[str, Any]) -> Iterator[str]:
    kernels, moves = report["kernels"], report["bytes_moved"]
    yield (
        f"{report['soc']} (simulated): {report['operations']:,} tile operations in "
        f"{kernels['cube']:,} cube and {kernels['vector']:,} vector kernels, which share "
        f"{report['functions']:,} functions. Whole operators: {report['whole']:,}."
    )
    if report["memories"]:
        rows = [
            (name, use["peak"], use["capacity"], f"{use['peak'] / use['capacity']:4.0%}")
            for name, use in report["memories"].items()
        ]
        yield "\n" + table(("Memory", "Peak bytes", "Capacity", "Used"), rows)
    if moves:
        yield "\n" + table(
            ("Move", "Bytes"), [(f"{m['from']} -> {m['to']}", m["bytes"]) for m in moves]
        )
    yield (
        f"\nBytes moved to and from device memory (GM){_sizes(report['bounds'])}: "
        f"{_device_bytes(moves):,}{', without the whole operators' if report['whole'] else ''}."
    )
    remarks: dict[str, list[str]] = {}
    for remark in report["remarks"]:
        remarks.setdefault(remark["message"], []).append(remark["node"])
    for number, (message, nodes) in enumerate(remarks.items()):
        yield ("" if number else "\n") + f"remark: {one_line(message)} ({listing(nodes, 2)})"
    if check := report.get("check"):
        yield (
            f"\nCheck {'passed' if check['passed'] else 'FAILED'}{_sizes(check['sizes'])}: "
            f"{check['message']}. That run moved {_device_bytes(check['bytes_moved']):,} bytes."
        )
