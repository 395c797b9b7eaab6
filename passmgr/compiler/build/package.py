"""The last pass: completing a compiled model's folder, and opening it."""

from contextlib import ExitStack
from pathlib import Path

import onnx
import onnx_ir as ir

from passmgr import cleanup
from passmgr.compiler.plan.passes import RequiredPass
from passmgr.compiler.schedule.scheduler import Scheduled
from passmgr.files import writing_to
from passmgr.protocols.passes import Context
from passmgr.runtime.artifact import notes
from passmgr.runtime.artifact.folder import INTERFACE, UNCUT, new_folder
from passmgr.runtime.artifact.interface import interface_of
from passmgr.runtime.artifact.manifest import Compiler, Manifest, seal
from passmgr.runtime.artifact.snapshot import snapshot_of
from passmgr.runtime.artifact.weights import WEIGHTS, holding, is_stored, store_weights
from passmgr.runtime.compiled import CompiledModel
from passmgr.runtime.program.sizes import skeleton_bytes
from passmgr.runtime.program.tasks import CONSTANTS, SKELETON, write_program


class Unfinished:
    """A compiled model's folder while it is being filled, beside where it will be.

    Args:
        destination: Where it goes once it is whole. If that is empty, a temporary folder.

    Attributes:
        compilers: For the manifest, once the partitions are compiled.
    """

    def __init__(self, destination: str) -> None:
        self.is_temporary = not destination
        self.destination = Path(destination or cleanup.make_folder())
        self.compilers: dict[str, Compiler] = {}
        self._writing, self._is_done = ExitStack(), False
        self.folder = self._writing.enter_context(new_folder(self.destination))

    def finish(self) -> None:
        """Put the folder in its place."""
        self._writing.close()
        self._is_done = True

    def discard(self, error: BaseException | None) -> None:
        """Remove the folder unless it was finished. `error` is what ended the pipeline."""
        if not self._is_done:
            error = error or GeneratorExit()
            try:
                self._writing.__exit__(type(error), error, error.__traceback__)
            finally:
                if self.is_temporary:
                    cleanup.remove(self.destination)


class Package(RequiredPass):
    """Write the task program and the manifest beside the partitions, and open the result."""

    name = "package"
    phase = "compile"

    def run(self, model: ir.Model, ctx: Context) -> bool:
        unfinished, scheduled = ctx.product(Unfinished), ctx.product(Scheduled)
        with writing_to(unfinished.destination):
            manifest = _fill(unfinished, model, scheduled)
        unfinished.finish()
        place = unfinished.destination
        snapshot = None if unfinished.is_temporary else snapshot_of(place, manifest)
        ctx.publish(
            CompiledModel(
                snapshot.folder if snapshot else place,
                manifest,
                scheduled.plan.placement.targets,
                temporary=snapshot is None or snapshot.is_temporary,
                options=ctx.options,
                program=scheduled.program,
                snapshot=snapshot,
            )
        )
        return False


def _fill(unfinished: Unfinished, model: ir.Model, scheduled: Scheduled) -> Manifest:
    plan, manifest, program, constants = scheduled
    folder, weights = unfinished.folder, unfinished.folder / WEIGHTS

    def keep(name: str, kept: ir.Model) -> onnx.ModelProto:
        proto = store_weights(kept, weights, f"{WEIGHTS}/")
        (folder / name).write_bytes(proto.SerializeToString())
        return proto

    write_program(folder, program)
    if constants:
        kept = holding(constants)
        kept.graph.outputs.extend(kept.graph.initializers.values())
        kept.graph.name, kept.opset_imports[""] = "kept", model.opset_imports[""]
        kept.ir_version = max(model.ir_version, 4)
        keep(CONSTANTS, kept)
    interface = interface_of(model)
    notes.leave(model, notes.Workload(flops=plan.flops))
    interface.metadata_props.update(notes.carried(model))
    keep(INTERFACE, interface)
    # For --check, but never at the price of a second copy.
    uncut = keep(UNCUT, model) if is_stored(model, weights) else None
    if program.symbolic:
        (folder / SKELETON).write_bytes(skeleton_bytes(model, uncut))
    return seal(folder, manifest.model_copy(update={"compilers": unfinished.compilers}), weights)
