"""``passmgr opt``: optimise a model and write it as ONNX."""

import time
from typing import Annotated

from passmgr.cli.common import JsonFlag, ModelArgument, OutputModelFlag, flag, say_result
from passmgr.cli.input_flags import InputFlags, parse_dims
from passmgr.cli.instrument_flags import InstrumentFlags
from passmgr.cli.option_flags import PipelineFlags
from passmgr.cli.progress import working
from passmgr.errors import OptionError
from passmgr.formats import Format
from passmgr.wording import one_line

FORMAT = Format(what="result of opt", name="passmgr-opt")


def opt(
    model: ModelArgument,
    *,
    output: OutputModelFlag,
    level: Annotated[
        int | None,
        flag("-O --opt-level 0..3", "From no passes to all the standard ones. Default: 3."),
    ] = None,
    flags: PipelineFlags,
    given: InputFlags,
    as_json: JsonFlag = False,
    watch: InstrumentFlags,
) -> None:
    """Optimise a model, and write it as ONNX."""
    from passmgr.compiler.session import Session
    from passmgr.ir.importers.ge import refuse_dump
    from passmgr.ir.reading import read_model
    from passmgr.ir.structure import count_nodes
    from passmgr.ir.writing import write_model
    from passmgr.pipeline import Progress

    started = time.perf_counter()
    if (given.inputs or given.dim) and not watch.check_each:
        raise OptionError("--inputs and --dim are for --check-each. Add it, or leave them out.")
    options = flags.options("optimise", opt_level=level)
    session, dims = Session.of(options, until="cleanup"), parse_dims(given.dim)
    with working() as status:
        status.show("read")
        read = read_model(model)
        refuse_dump(read, model)
        before, inputs = count_nodes(read), given.read(read)
        with watch.instruments(model, inputs=inputs, dims=dims, seed=given.seed) as instruments:
            instruments.append(Progress(status.show))
            result = session.run(read, instruments)
        status.show("write")
        write_model(read, output, external_weight=options.external_weight)
    after, seconds = count_nodes(read), time.perf_counter() - started
    report = {
        "output": str(output),
        "pipeline": str(session.pipeline),
        "changed": result.changed,
        "nodes_before": before,
        "nodes_after": after,
        "seconds": seconds,
        "passes": watch.timing.to_dict()["totals"],
    }
    text = f"Wrote {one_line(output)}: {before:,} nodes -> {after:,}, in {seconds:.1f} s."
    if watch.check_each:
        text += "\nThe outputs agree with the original's after every pass."
    say_result(FORMAT.wrap(report), text, as_json)
