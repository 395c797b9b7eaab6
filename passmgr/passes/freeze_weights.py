"""Making constants of the weights that an exporter listed as inputs."""

import onnx_ir as ir

from passmgr import Context, Pass


class FreezeWeights(Pass):
    """Take each input that has a default off the inputs, so that it is a constant."""

    name = "freeze-weights"
    phase = "prepare"
    level = 0

    def run(self, model: ir.Model, ctx: Context) -> bool:
        return ctx.step("freeze the weights") and freeze_weights(model)


def freeze_weights(model: ir.Model) -> bool:
    """Freeze the defaults, and return whether there were any."""
    inputs = model.graph.inputs
    if model.ir_version < 4:  # they are constants already, and must stay listed
        return False
    frozen = {value: value.const_value for value in inputs if value.const_value is not None}
    inputs[:] = [value for value in inputs if value not in frozen]
    for value, tensor in frozen.items():
        value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    return bool(frozen)
