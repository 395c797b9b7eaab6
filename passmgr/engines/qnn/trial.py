"""What `passmgr doctor` says of QNN."""

import numpy as np
import onnx
import onnx_ir as ir

from passmgr import Target
from passmgr.engines.qnn.engine import Qnn
from passmgr.errors import EngineError
from passmgr.options import Options
from passmgr.sdk.engines import temporary_folder

_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'


def describe(options: Options, tries: bool) -> str:
    """Return QNN's version, and if it `tries`, that a tiny model compiles and runs."""
    engine = Qnn().configured(options)
    if not tries:
        return engine.compiler_version
    target, model = Target.of(engine), ir.from_proto(onnx.parser.parse_model(_MODEL))
    target.support(model)  # which checks the chip
    with temporary_folder() as folder:
        target.compile(model, folder)
        y = target.load(folder).run({"x": np.array([-1, 2], np.float32)})["y"]
    if y.tolist() != [0, 2]:
        raise EngineError("A tiny model ran, and gave wrong values. Check the NPU's driver.")
    tried = f"A tiny model compiles for {engine.soc}, and runs on {target.title}"
    return f"{engine.compiler_version}. {tried}"
