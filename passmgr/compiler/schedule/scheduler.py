"""Turning a plan into a task program, and the pass that does it. It needs no device."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from passmgr.compiler.plan.bound_plan import BoundPartition, BoundPlan, data_read, refuse_untyped
from passmgr.compiler.plan.device_stages import device_owner
from passmgr.compiler.plan.export import manifest_of
from passmgr.compiler.plan.passes import RequiredPass, current_plan
from passmgr.compiler.schedule.control_flow import Lowering
from passmgr.compiler.schedule.draft import ProgramDraft
from passmgr.compiler.schedule.streams import issue
from passmgr.errors import EngineError, PassmgrWarning, listing
from passmgr.ir.names import make_value_names_unique
from passmgr.ir.structure import constant, is_static
from passmgr.options import Options
from passmgr.options.ascend import grammars
from passmgr.protocols.devices import OutOfDeviceMemory
from passmgr.protocols.passes import Context
from passmgr.protocols.target import Target
from passmgr.runtime.artifact.manifest import Manifest
from passmgr.runtime.artifact.records import CompiledPartition
from passmgr.runtime.program.happens_before import Ordering, stream_of
from passmgr.runtime.program.layout import lay_out
from passmgr.runtime.program.sizes import known_buffers
from passmgr.runtime.program.tasks import (
    HOST_DEVICE,
    Copy,
    DeviceUse,
    Launch,
    Layout,
    RecordEvent,
    Task,
    TaskProgram,
    WorkTask,
    reads,
)

_GE_ENGINES = ("AIcoreEngine", "VectorEngine", "DSAEngine", "DNN_", "ffts_plus")


def build_program(
    model: ir.Model,
    plan: BoundPlan,
    records: Sequence[CompiledPartition],
    options: Options,
) -> tuple[TaskProgram, dict[str, ir.TensorProtocol]]:
    """Return the checked program, and the constants that it reads, by name."""
    parts = plan.partitions
    devices, places = _devices(model, parts, plan.placement.targets)
    lowering = Lowering(model, plan, records, places)
    draft = lowering.draft
    names = [value.name or "" for value in model.graph.inputs if constant(value, model) is None]
    inputs = {name: draft.define(name, draft.new_slot(name)) for name in names}
    lowering.graph(model.graph)
    maker = {name: rank for rank, record in enumerate(records) for name in record.outputs}
    computed = [value.name or "" for value in model.graph.outputs if value.name in maker]
    outputs = {name: draft.fetch(name, HOST_DEVICE, maker[name]) for name in computed}
    is_symbolic = not all(is_static(v) for v in model.graph.inputs if v.name in inputs)

    def planned(caps: list[int]) -> TaskProgram:
        tasks, used = _scheduled(draft, parts, devices, caps)
        program = TaskProgram(
            used,
            draft.slots,
            _sparing_copies(tasks, plan, records, outputs.values()),
            inputs,
            outputs,
            list(draft.constant_slots.values()),
            Layout({}, (), ()),
            symbolic=bool(devices) and is_symbolic,
        )
        ordering = Ordering(tasks)
        ordering.check()
        known = known_buffers(model, draft.slots, tasks, as_typed=is_symbolic)
        return replace(program, layout=lay_out(program, ordering, known, options))

    caps = _stream_caps(devices, options)
    try:
        return planned(caps), draft.constants
    except OutOfDeviceMemory:
        if max(caps) == 1:
            raise
    # What may run at the same time cannot share memory.
    return planned([1] * len(devices)), draft.constants


def _devices(
    model: ir.Model, parts: Sequence[BoundPartition], targets: Mapping[str, Target]
) -> tuple[list[DeviceUse], list[int]]:
    """Return the devices, and the one that each partition runs on."""
    specs = {name: target.device_spec for name, target in targets.items()}
    numbers: dict[tuple[str, int], int] = {}
    weights: list[dict[ir.Value, int]] = []
    places = []
    for part in parts:
        if part.opened or not (owner := device_owner(targets, part.engine)):
            places.append(HOST_DEVICE)
            continue
        places.append(numbers.setdefault((owner, part.stage), len(numbers)))
        weights += [{}] * (len(numbers) - len(weights))
        for value in part.needs:
            if (tensor := constant(value, model)) is not None:
                is_text = tensor.dtype == ir.DataType.STRING
                weights[places[-1]][value] = 0 if is_text else tensor.nbytes
    devices = [
        DeviceUse(engine, stage, spec, sum(sizes.values()))
        for (engine, stage), sizes in zip(numbers, weights, strict=True)
        if (spec := specs[engine])
    ]
    return devices, places


def _scheduled(
    draft: ProgramDraft, parts: Sequence[BoundPartition], devices: list[DeviceUse], caps: list[int]
) -> tuple[list[Task], list[DeviceUse]]:
    """Return the tasks, and the devices with their counts of streams and events."""
    labels: dict[tuple[str | None, bool], int] = {}

    def label_of(work: WorkTask) -> int:
        part = parts[work.rank]
        if not isinstance(work, Launch) or (part.label is None and not part.beside):
            return -1
        return labels.setdefault((part.label, part.label is None), len(labels))

    while True:
        tasks = [
            task
            for item in draft.items
            for task in (issue(item, caps, label_of) if isinstance(item, list) else [item])
        ]
        streams, events = [1] * len(devices), [0] * len(devices)
        for task in tasks:
            device, stream = stream_of(task)
            if device != HOST_DEVICE:
                streams[device] = max(streams[device], stream + 1)
            if isinstance(task, RecordEvent):
                events[device] = max(events[device], task.event + 1)
        over = [n for n, device in enumerate(devices) if events[n] > device.spec.max_events]
        if not over:
            counts = zip(devices, streams, events, strict=True)
            return tasks, [replace(device, streams=s, events=e) for device, s, e in counts]
        for number in over:
            if streams[number] == 1:
                raise EngineError(
                    f"The schedule needs {events[number]:,} events on one stream of "
                    f"{devices[number].engine}, which has {devices[number].spec.max_events:,}. "
                    "Cut the model into fewer partitions."
                )
            caps[number] = streams[number] // 2


def _sparing_copies(
    tasks: list[Task],
    plan: BoundPlan,
    records: Sequence[CompiledPartition],
    outputs: Iterable[int],
) -> list[Task]:
    """Mark the copies whose values only the host's ``Shape`` and ``Size`` read."""
    measured, needed = set[int](), set(outputs)
    parts, targets = plan.partitions, plan.placement.targets
    for task in tasks:
        if (
            isinstance(task, Launch)
            and task.device == HOST_DEVICE
            and targets[parts[task.rank].engine].is_host
        ):
            read = {value.name for value in data_read(parts[task.rank].nodes)}
            for name, slot in zip(records[task.rank].inputs, task.inputs, strict=True):
                (needed if name in read else measured).add(slot)
        else:
            needed.update(reads(task))
    spared = measured - needed
    return [
        replace(task, shape_only=True) if isinstance(task, Copy) and task.target in spared else task
        for task in tasks
    ]


def _stream_caps(devices: Sequence[DeviceUse], options: Options) -> list[int]:
    counts = grammars.stream_counts(options.stream_max_parallel_num or "")
    ge_names = [name for name in counts if name.startswith(_GE_ENGINES)]
    if idle := sorted(counts.keys() - {*ge_names, *(device.engine for device in devices)}):
        message = f"stream_max_parallel_num: {listing(idle)} has no streams in this model."
        warnings.warn(message, PassmgrWarning, stacklevel=2)
    mode = (options.auto_multistream_parallel_mode or "").partition(":")[2]
    caps = []
    for device in devices:
        asked = [
            counts.get(device.engine) or sum(counts[name] for name in ge_names),
            int(mode) if mode.isdecimal() else 0,
            options.max_streams if options.given("max_streams") else 0,
        ]
        cap = min(filter(None, asked), default=options.max_streams)
        caps.append(min(cap, device.spec.max_streams))
    return caps


class Scheduled(NamedTuple):
    """A plan with its description by names, its task program, and the constants that this reads."""

    plan: BoundPlan
    manifest: Manifest
    program: TaskProgram
    constants: dict[str, ir.TensorProtocol]


def schedule(model: ir.Model, plan: BoundPlan, options: Options) -> Scheduled:
    """Schedule a plan for a model whose value names are unique."""
    manifest = manifest_of(plan, model)
    return Scheduled(plan, manifest, *build_program(model, plan, manifest.partitions, options))


class Schedule(RequiredPass):
    """Order the partitions as tasks, with their copies, streams, events and memory."""

    # It comes before compiling, since it tells a model that it is too large for its device.
    name = "schedule"
    phase = "compile"
    annotates = True

    def run(self, model: ir.Model, ctx: Context) -> bool:
        changed = make_value_names_unique(model.graph)
        refuse_untyped(plan := current_plan(ctx))
        scheduled = schedule(model, plan, ctx.options)
        ctx.count("tasks", len(scheduled.program.tasks))
        ctx.publish(scheduled)
        return changed
