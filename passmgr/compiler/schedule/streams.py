"""Ordering a block's work, and giving it streams and events."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from passmgr import graphs
from passmgr.runtime.program.happens_before import dag_of
from passmgr.runtime.program.tasks import (
    HOST_DEVICE,
    HOST_STREAM,
    Copy,
    RecordEvent,
    Task,
    Wait,
    WorkTask,
    reads,
    writes,
)

_Node = WorkTask | None
"""None is a point where the host only waits."""
_Edges = list[tuple[int, int]]


def issue(
    block: Sequence[WorkTask], caps: Sequence[int], label_of: Callable[[WorkTask], int]
) -> list[Task]:
    """Return the block's tasks in the order of issue. After the last, every stream is idle.

    Args:
        caps: The most streams of each device.
        label_of: A task's stream label as a number, or -1.
    """
    if all(work.device == HOST_DEVICE for work in block):
        return list(block)
    nodes, edges = _in_issue_order(*_dependencies(block))
    streams = _streams(nodes, edges, caps, label_of)
    return _with_events(nodes, streams, _events(nodes, edges, streams))


def _device(node: _Node) -> int:
    return HOST_DEVICE if node is None else node.device


def _dependencies(block: Sequence[WorkTask]) -> tuple[list[_Node], _Edges]:
    nodes: list[_Node] = []
    edges: _Edges = []
    writer: dict[int, int] = {}
    for work in block:
        parents = [writer[slot] for slot in reads(work) if slot in writer]
        source = _device(nodes[parents[0]]) if isinstance(work, Copy) and parents else HOST_DEVICE
        if source not in (HOST_DEVICE, work.device):  # devices share no events
            edges.append((parents[0], len(nodes)))
            parents = [len(nodes)]
            nodes.append(None)
        edges += [(parent, len(nodes)) for parent in parents]
        writer.update(dict.fromkeys(writes(work), len(nodes)))
        nodes.append(work)
    edges += [(number, len(nodes)) for number in range(len(nodes))]
    return [*nodes, None], edges


def _in_issue_order(nodes: list[_Node], edges: _Edges) -> tuple[list[_Node], _Edges]:
    """Issue a device's work as soon as possible, and first do the host's that waits least."""
    waits = [0] * len(nodes)
    for parent, child in edges:  # they are sorted by child
        crosses = _device(nodes[parent]) != HOST_DEVICE and _device(nodes[child]) == HOST_DEVICE
        waits[child] = max(waits[child], waits[parent] + crosses)
    urgent = sorted(range(len(nodes)), key=lambda n: (_device(nodes[n]) == HOST_DEVICE, waits[n]))
    urgency = np.argsort(urgent).tolist()
    by_urgency = dag_of(len(nodes), [(urgency[a], urgency[b]) for a, b in edges])
    order = [urgent[number] for number in by_urgency.topological_order("stable").tolist()]
    position = np.argsort(order).tolist()
    return [nodes[n] for n in order], [(position[a], position[b]) for a, b in edges]


def _streams(
    nodes: list[_Node], edges: _Edges, caps: Sequence[int], label_of: Callable[[WorkTask], int]
) -> list[tuple[int, int]]:
    """Return each node's device and stream."""
    # The host's nodes take part as a device's, so that a chain through the host keeps its stream.
    pools = [_device(node) for node in nodes]
    for parent, child in sorted(edges):
        if pools[child] == HOST_DEVICE:
            pools[child] = pools[parent]
    for parent, child in sorted(edges, reverse=True):
        if pools[parent] == HOST_DEVICE:
            pools[parent] = pools[child]
    labels = [
        -1 if node is None or node.device == HOST_DEVICE else label_of(node) for node in nodes
    ]
    schedule = graphs.assign_streams(dag_of(len(nodes), edges), list(caps), labels, pools=pools)
    numbers: list[dict[int, int]] = [{} for _ in caps]
    return [
        (HOST_DEVICE, HOST_STREAM)
        if device == HOST_DEVICE
        else (device, numbers[device].setdefault(s, len(numbers[device])))
        for device, s in zip(map(_device, nodes), schedule.streams.tolist(), strict=True)
    ]


def _events(nodes: list[_Node], edges: _Edges, streams: list[tuple[int, int]]) -> _Edges:
    """Return who waits for whom. Nothing waits for the host, which issues only what may start."""
    issued_after, latest = [], None
    for number, node in enumerate(nodes):
        if _device(node) == HOST_DEVICE:
            latest = number
        elif latest is not None:
            issued_after.append((latest, number))
    numbers = {stream: number for number, stream in enumerate(dict.fromkeys(streams))}
    labels = [numbers[stream] for stream in streams]
    schedule = graphs.assign_streams(dag_of(len(nodes), edges + issued_after), labels=labels)
    return [(a, b) for a, b in schedule.events.tolist() if _device(nodes[a]) != HOST_DEVICE]


def _with_events(nodes: list[_Node], streams: list[tuple[int, int]], events: _Edges) -> list[Task]:
    """Return the tasks with records and waits. An event is reused once its waits are issued."""
    awaited: dict[int, list[int]] = {}
    for source, waiter in events:
        awaited.setdefault(waiter, []).append(source)
    waits_left = Counter(source for source, _ in events)
    event_of: dict[int, int] = {}
    free: dict[int, list[int]] = {device: [] for device, _ in streams}
    made: Counter[int] = Counter()
    tasks: list[Task] = []
    for number, (node, (device, stream)) in enumerate(zip(nodes, streams, strict=True)):
        for source in awaited.get(number, ()):
            owner = streams[source][0]
            tasks.append(Wait(event_of[source], owner, stream))
            waits_left[source] -= 1
            if not waits_left[source]:
                heapq.heappush(free[owner], event_of[source])
        if node is not None:
            tasks.append(node if node.stream == stream else replace(node, stream=stream))
        if waits_left[number]:
            if not free[device]:
                free[device].append(made[device])
                made[device] += 1
            event_of[number] = heapq.heappop(free[device])
            tasks.append(RecordEvent(event_of[number], device, stream))
    return tasks
