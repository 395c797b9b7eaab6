"""A loaded .om file that has ATC's gears."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from passmgr.engines.ascend import calls
from passmgr.engines.ascend.context import AclContext
from passmgr.engines.ascend.gearing import gear_sizes
from passmgr.engines.ascend.kernel import OmKernel, checked
from passmgr.engines.ascend.record import GEAR_INPUT, Compiled, Gears
from passmgr.engines.ascend.slots import Dataset, OmSlot, Span
from passmgr.engines.ascend.streams import AclStream
from passmgr.protocols.devices import Allocator, DeviceFailure, DeviceTensor
from passmgr.protocols.gears import Row
from passmgr.sdk.running import shapes_text


class GearedKernel(OmKernel):
    """A kernel that selects the gear on every launch, or ACL would silently run the largest."""

    def __init__(
        self,
        context: AclContext,
        out: Path,
        record: Compiled,
        gears: Gears,
        inputs: Sequence[str],
        outputs: Sequence[str],
    ) -> None:
        self._blocks: dict[object, int] = {}
        super().__init__(context, out, record, inputs, outputs)
        self._kind, self._sizes = gears.kind, gear_sizes(gears)
        names = [port.name for port in (*record.inputs, *record.outputs)]
        self._shapes = [
            dict(zip(names, (*gear.inputs, *gear.outputs), strict=True)) for gear in gears.shapes
        ]
        self._numbers = {
            tuple(shapes[slot.name] for slot in self._inputs): number
            for number, shapes in enumerate(self._shapes)
        }
        self._confirmed: set[int] = set()
        self._in_flight = 0
        self._last: tuple[int, AclStream] | None = None
        try:
            with context.current() as acl:
                index = acl.call("mdl.get_input_index_by_name", self._desc, GEAR_INPUT)
                self._selector = index, acl.bare("mdl.get_input_size_by_index", self._desc, index)
        except BaseException:
            self.close()
            raise

    def launch(
        self, inputs: Sequence[Any], outputs: Sequence[DeviceTensor], stream: AclStream
    ) -> None:
        gear = self._gear_of(inputs)
        for slot in self._outputs:
            self._expected(outputs[slot.position], self._shapes[gear][slot.name], slot.dtype)
        given = [(slot, inputs[slot.position]) for slot in self._inputs]
        wanted = [(slot, outputs[slot.position]) for slot in self._outputs]
        with self._context.current() as acl:
            self._finish_other_gear(gear)
            sources = [self._full_size(*each) for each in given]
            targets = [self._full_size(*each) for each in wanted]
            index, size = self._selector
            selector = self._block(GEAR_INPUT, size), size
            pair = self._pointing_at([*sources[:index], selector, *sources[index:]], targets)
            try:
                self._select(gear, pair[0])
                for (address, _), (_, tensor) in zip(sources, given, strict=True):
                    self._copy(address, tensor.address, tensor.nbytes, stream)
                acl.call("mdl.execute_async", self._id, *(d.handle for d in pair), stream.handle)
            except BaseException:
                self._idle.append(pair)
                raise
            self._in_flight, self._last = self._in_flight + 1, (gear, stream)
            stream.launched(functools.partial(self._gear_finished, pair, gear))
            for (address, _), (_, tensor) in zip(targets, wanted, strict=True):
                self._copy(tensor.address, address, tensor.nbytes, stream)

    def run(
        self, inputs: Sequence[Any], allocate: Allocator, stream: AclStream, timeout: float | None
    ) -> list[Any]:
        shapes = self._shapes[self._gear_of(inputs)]
        return self._run_known(inputs, shapes, allocate, stream, timeout)

    def close(self) -> None:
        with self._context.releasing():
            self._close_datasets()
            while self._blocks:
                self._context.release("rt.free", self._blocks.popitem()[1])
        super().close()

    def _gear_of(self, inputs: Sequence[Any]) -> int:
        shapes = tuple(checked(slot, inputs[slot.position]).shape for slot in self._inputs)
        if shapes not in self._numbers:
            names = [slot.name for slot in self._inputs]
            given, *known = (
                shapes_text(dict(zip(names, each, strict=True)))
                for each in (shapes, *self._numbers)
            )
            raise DeviceFailure(f"No gear has the shapes {given}. It has {' | '.join(known)}.")
        return self._numbers[shapes]

    def _finish_other_gear(self, gear: int) -> None:
        """Wait for launches in another gear, since selecting a gear acts at once."""
        if self._in_flight and self._last is not None and self._last[0] != gear:
            self._last[1].finish(self._context.acl, None)

    def _full_size(self, slot: OmSlot, tensor: DeviceTensor) -> Span:
        """Return a buffer of the largest gear's size, as ACL demands: the tensor's, or a spare."""
        span = self._span(slot, tensor)
        return span if span[1] >= slot.size else (self._block(slot, slot.size), slot.size)

    def _block(self, key: object, size: int) -> int:
        if key not in self._blocks:
            self._blocks[key] = self._context.allocate(size)
        return self._blocks[key]

    def _copy(self, target: int, source: int, size: int, stream: AclStream) -> None:
        if target != source:
            arguments = int(target), int(size), int(source), int(size), calls.DEVICE_TO_DEVICE
            self._context.acl.call("rt.memcpy_async", *arguments, stream.handle)

    def _select(self, gear: int, inputs: Dataset) -> None:
        acl, where = self._context.acl, (self._id, inputs.handle, self._selector[0])
        if self._kind == "batch":
            acl.call("mdl.set_dynamic_batch_size", *where, *self._sizes[gear])
        elif self._kind == "image":
            acl.call("mdl.set_dynamic_hw_size", *where, *self._sizes[gear])
        else:
            dims = [dim for slot in self._inputs for dim in self._shapes[gear][slot.name]]
            listed = {"name": "", "dimCount": len(dims), "dims": dims}
            acl.call("mdl.set_input_dynamic_dims", *where, listed)

    def _gear_finished(self, pair: tuple[Dataset, Dataset], gear: int, succeeded: bool) -> None:
        """After a gear's first run, see that ACL gave the outputs the shapes that we inferred."""
        self._idle.append(pair)
        self._in_flight -= 1
        if not succeeded or gear in self._confirmed:
            return
        for index, slot in enumerate(self._outputs):
            found = self._context.acl.call("mdl.get_cur_output_dims", self._desc, index)
            dims: Row = tuple(found["dims"])
            expected = self._shapes[gear][slot.name]
            # Some releases know no scalars, and ACL reads a gear's empty list of sizes as one 0.
            if dims not in ([expected] if expected else [(), (1,), (0,)]):
                message = f"ACL made {slot.name!r} {list(dims)}, and its gear has {list(expected)}."
                raise DeviceFailure(message, self)
        self._confirmed.add(gear)
