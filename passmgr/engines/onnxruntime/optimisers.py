"""Which of ONNX Runtime's graph optimisers a partition gets.

Many of them change results, and the standard passes do the work of most. ONNX Runtime only takes
a list of those to leave out, so it is asked which it has: one that a later release adds stays off.
"""

import functools
import re
from dataclasses import replace

import onnx
from onnx import helper

from passmgr.engines.onnxruntime.c_api import api
from passmgr.sdk.evaluation import SessionSettings
from passmgr.sdk.protos import nodes_of

SOUND = frozenset({"ConvActivationFusion", "NchwcTransformer"})
"""They put an activation into its convolution, and lay channels out in blocks for the processor."""


def with_sound_optimisers(model: onnx.ModelProto, settings: SessionSettings) -> SessionSettings:
    """Turn on those in `SOUND`, if the model has work for them."""
    if not any(node.op_type == "Conv" for node in nodes_of(model.graph)) or not SOUND & installed():
        return settings
    others = {"optimization.disable_specified_optimizers": ";".join(sorted(installed() - SOUND))}
    return replace(settings, optimise=True, config={**settings.config, **others})


@functools.cache
def installed() -> frozenset[str]:
    """Return the names of the optimisers, or none if this build does not tell them."""
    if (library := api()) is None:
        return frozenset()
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", "x", "y")], "probe", [x], [y])
    probe = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)

    def applied(optimise: bool) -> frozenset[str]:
        log = library.loading_log(probe.SerializeToString(), SessionSettings(optimise=optimise))
        return frozenset(re.findall(r"GraphTransformer (\S+) modified", log))

    return applied(True) - applied(False)
