"""Streams, events, aliases and planned memory, and that the simulator punishes a fault in them."""

import json
import threading
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st

import passmgr
from passmgr import graphs
from passmgr.engines.cpu import Cpu
from passmgr.errors import ArtifactError, EngineError, PassmgrWarning
from passmgr.runtime.execution.control import viewed_shape
from passmgr.runtime.program.happens_before import Ordering
from passmgr.runtime.program.tasks import View, read_program
from tests.executor.support import Host, Npu, X, altered, compiled, kinds, program_of
from tests.support import assert_same, engine_file, model, onnx_runtime

CHAIN = model("""g (float[2,3] x) => (float[2,3] y) { a = Neg(x) h = Sin(a) y = Add(h, a) }""")
SYMBOLIC = model("""g (float[n,3] x) => (float[n,3] y) { a = Neg(x) h = Sin(a) y = Add(h, a) }""")


def fan(width=3):
    """Independent branches, each with a stream label, and their sum."""
    nodes = " ".join(f"a{i} = Mul(x, k{i}) b{i} = Tanh(a{i})" for i in range(width))
    constants = ", ".join(f"float k{i} = {{{i + 2}}}" for i in range(width))
    total = ", ".join(f"b{i}" for i in range(width))
    proto = model(
        f"g (float[2,3] x) => (float[2,3] y) <{constants}> {{ {nodes} y = Sum({total}) }}"
    )
    for number, node in enumerate(proto.graph.node[:-1]):
        node.metadata_props.add(key="_user_stream_label", value=f"branch {number // 2}")
    return proto


def is_right(built, proto):
    return np.allclose(built.run({"x": X})["y"], onnx_runtime(proto, {"x": X})["y"])


def test_the_tasks_of_a_chain():
    assert compiled(CHAIN, ["Sin"]).describe_tasks().splitlines() == [
        "ascend-sim:0 (simulated): 1 stream, 1 event, weights of 0 bytes, arena of 1,088 bytes",
        " 0  ascend-sim:0 stream 0  copy    x to ascend-sim:0",
        " 1  ascend-sim:0 stream 0  launch  partition 0 (ascend-sim): x -> a",
        " 2  ascend-sim:0 stream 0  copy    a to host",
        " 3  ascend-sim:0 stream 0  record  event 0",
        " 4  host                   wait    event 0",
        " 5  host                   launch  partition 1 (cpu): a -> h",
        " 6  ascend-sim:0 stream 0  copy    h to ascend-sim:0",
        " 7  ascend-sim:0 stream 0  launch  partition 2 (ascend-sim): h, a -> y",
        " 8  ascend-sim:0 stream 0  copy    y to host",
        " 9  ascend-sim:0 stream 0  record  event 0",
        "10  host                   wait    event 0",
    ]


def test_compiling_and_describing_open_no_device():
    engine = Npu()
    built = compiled(SYMBOLIC, ["Sin"], [engine, "cpu"], session_device_id=3)
    data = json.loads(json.dumps(built.schedule({"x": (1000, 3)})))
    assert not engine.calls
    assert {buffer["size"] for buffer in data["buffers"]} == {12000}
    assert 3 * 12000 <= data["devices"][0]["arena"] < 4 * 12000
    assert [data["tasks"][wait]["kind"] for _, wait in data["events"]] == ["wait", "wait"]
    built.run({"x": X})
    assert engine.calls["open 3"] == 1


@pytest.mark.parametrize(
    ("options", "limits", "streams"),
    [
        ({}, {}, range(5, 9)),
        ({"max_streams": 2}, {}, [2]),
        ({"stream_max_parallel_num": "ascend-sim:3"}, {}, [3]),
        ({"stream_max_parallel_num": "AIcoreEngine:1,DNN_VM_AICPU:1"}, {}, [2]),
        ({"auto_multistream_parallel_mode": "LoadBalance:1"}, {}, [1]),
        ({}, {"max_streams": 4}, [4]),
        ({}, {"max_events": 1}, [1, 2]),
    ],
)
def test_streams_keep_to_their_limits(options, limits, streams):
    built = compiled(fan(5), engines=[Npu(limits=limits)], **options)
    (device,) = program_of(built).devices
    assert device.streams in streams
    assert device.events <= device.spec.max_events
    assert is_right(built, fan(5))


def test_a_stream_count_for_no_engine_warns():
    with pytest.warns(PassmgrWarning, match="'gpu' has no streams"):
        compiled(CHAIN, stream_max_parallel_num="gpu:2")


def test_every_wait_is_needed_and_the_checker_knows():
    proto = fan()
    built = compiled(proto)
    tasks = program_of(built).tasks
    waits = [number for number, task in enumerate(tasks) if task.kind == "wait"]
    assert len(waits) >= 5
    assert is_right(altered(built), proto)
    for number in waits:
        without = [*tasks[:number], *tasks[number + 1 :]]
        with pytest.raises(graphs.InvalidScheduleError):
            Ordering(without).check()


def test_a_dropped_wait_gives_a_wrong_answer(monkeypatch):
    monkeypatch.setattr(
        "passmgr.engines.ascend.simulator.streams.StreamRunner.start_long_work", lambda *_, **__: 0
    )
    proto = fan()
    built = compiled(proto)
    tasks = program_of(built).tasks
    joins = [n for n, t in enumerate(tasks) if t.kind == "wait" and t.stream == tasks[-2].stream]
    assert joins
    assert not is_right(altered(built, tasks=[*tasks[: joins[-1]], *tasks[joins[-1] + 1 :]]), proto)


def test_the_host_without_its_wait_reads_too_early():
    built = compiled(CHAIN, ["Sin"])
    tasks = list(program_of(built).tasks)
    tasks.pop(kinds(built).index("wait"))
    x = np.random.default_rng(5).random((2, 3), np.float32)
    assert not np.allclose(altered(built, tasks=tasks).run({"x": x})["y"], -np.sin(x) - x)


def test_overlapping_buffers_give_a_wrong_answer():
    built = compiled(CHAIN, ["Sin"])
    program = program_of(built)
    slot = {program.slots[n].name: n for n in program.layout.buffers}
    buffers = dict(program.layout.buffers)
    assert is_right(altered(built, layout=replace(program.layout, buffers=dict(buffers))), CHAIN)
    buffers[slot["h"]] = buffers[slot["a"]]
    assert not is_right(altered(built, layout=replace(program.layout, buffers=buffers)), CHAIN)
    buffers[slot["h"]] = replace(buffers[slot["a"]], offset=2**40)
    with pytest.raises(EngineError, match="outside the device's allocations"):
        altered(built, layout=replace(program.layout, buffers=buffers)).run({"x": X})


def test_host_and_device_work_overlap():
    proto = model("""g (float[2,3] x) => (float[2,3] a, float[2,3] h) { a = Neg(x) h = Sin(x) }""")
    meeting = threading.Barrier(2, timeout=20)
    engines = [Npu(hook=lambda _: meeting.wait()), Host(hook=lambda _: meeting.wait())]
    assert_same(compiled(proto, ["Sin"], engines).run({"x": X}), {"a": -X, "h": np.sin(X)})


def test_independent_streams_overlap():
    meeting = threading.Barrier(2, timeout=20)
    engine = Npu(hook=lambda outputs: outputs == ["y"] or meeting.wait())
    assert is_right(compiled(fan(2), engines=[engine]), fan(2))


def test_a_value_goes_from_one_device_to_another(tmp_path):
    first = engine_file(tmp_path, 'ops = ["Sin"]\nrunner = "ascend-sim"')
    second = Npu(limits={"needs_pinned": True})
    built = compiled(CHAIN, engines=[first, second])
    assert len(program_of(built).devices) == 2
    assert is_right(built, CHAIN)


def test_a_reshape_between_partitions_moves_nothing():
    proto = model(
        """g (float[n,3] x, int64[1] to) => (float[?] y) <int64[1] axes = {0}> {
            a = Neg(x) u = Unsqueeze(a, axes) [flat] r = Reshape(u, to) y = Abs(r) }"""
    )
    engine = Npu()
    built = compiled(proto, ["Reshape", "Unsqueeze"], [engine, "cpu"])
    assert [kind for kind in kinds(built) if kind in ("launch", "alias")][1] == "alias"
    assert_same(built.run({"x": X, "to": [-1]}), {"y": abs(X).ravel()})
    assert (engine.calls["upload"], engine.calls["download"]) == (1, 1)
    with pytest.raises(EngineError, match=r"'flat'.*\[1, 2, 3\] cannot be reshaped to \[4\]"):
        built.run({"x": X, "to": [4]})


@settings(max_examples=150)
@given(
    st.sampled_from(["Reshape", "Squeeze", "Unsqueeze", "Flatten"]),
    st.lists(st.integers(0, 3), max_size=3),
    st.lists(st.integers(-2, 3), min_size=1, max_size=3),
)
def test_views_shape_as_onnx_runtime_does(op_type, shape, operand):
    operand = operand[:1] if op_type == "Flatten" else operand
    call = f"Flatten<axis={operand[0]}>(x)" if op_type == "Flatten" else f"{op_type}(x, k)"
    proto = model(f"g (float[] x, int64[] k) => (float[] y) {{ y = {call} }}")
    try:
        feeds = {"x": np.zeros(shape, np.float32), "k": np.array(operand)}
        expected = onnx_runtime(proto, feeds)["y"].shape
    except Exception:
        return
    assert viewed_shape(View(op_type, 0, 1), tuple(shape), operand) == expected


def test_a_value_whose_shape_alone_is_read_stays_on_the_device():
    proto = model("g (float[n,3] x) => (int64[2] y) { a = Neg(x) y = Shape(a) }")
    engine, seen = Npu(), {}
    built = compiled(proto, ["Shape"], [engine, "cpu"])
    assert built.run({"x": X})["y"].tolist() == [2, 3]
    assert engine.calls["download"] == 0
    built.run({"x": X}, observer=lambda _, inputs, __: seen.update(inputs))
    assert_same(seen, {"x": X, "a": -X})


@pytest.mark.parametrize("pinned", [False, True])
def test_what_an_engine_or_an_observer_keeps_is_not_overwritten(pinned):
    kept, seen = [], []

    class Keeping:
        def run(self, inputs):
            kept.append(inputs["a"])
            return {"h": np.sin(inputs["a"])}

    @dataclass(frozen=True)
    class Keeper(Cpu):
        def load(self, out):
            return Keeping()

    for host in (Keeper(), "cpu"):
        with compiled(CHAIN, ["Sin"], [Npu(limits={"needs_pinned": pinned}), host]) as built:
            for x in (X, 2 * X):
                built.run({"x": x}, observer=lambda rank, _, out: rank == 1 and seen.append(out))
    assert_same(dict(enumerate(kept)), {0: -X, 1: -2 * X})
    for outputs, x in zip(seen, [X, 2 * X] * 2, strict=True):
        assert_same(outputs, {"h": -np.sin(x)})


def test_weights_with_defaults_are_uploaded_once():
    proto = model(
        "g (float[2,3] x, float[3] w) => (float[2,3] y) <float[3] w = {1,2,3}> { y = Mul(x, w) }"
    )
    engine = Npu()
    built = compiled(proto, engines=[engine])
    for _ in range(5):
        assert_same(built.run({"x": X}), {"y": X * np.float32([1, 2, 3])})
    assert (engine.calls["upload"], engine.calls["load"]) == (6, 1)
    assert_same(built.run({"x": X, "w": [2, 2, 2]}), {"y": X * 2})


def test_each_input_shape_is_planned_in_a_bounded_cache():
    engine = Npu()
    built = compiled(SYMBOLIC, ["Sin"], [engine, "cpu"], plan_cache_size=3)
    for rows in [400, 0, 7, 7, 400, 9, 9, 11, 11]:
        x = np.resize(X, (rows, 3))
        assert_same(built.run({"x": x}), {"y": -np.sin(x) - x})
    assert sum(map(bool, built._first().executor.layouts._cache.values())) == 3
    assert engine.calls["allocate"] == 1  # the arena of the largest, and nothing from the pool


def test_ever_new_shapes_and_sizes_from_the_data_keep_the_pool_small():
    proto = model(
        """g (float[n] x) => (int64[1,?] y) { a = Relu(x) i = NonZero(a) h = Neg(i) y = Abs(h) }"""
    )
    built = compiled(proto, ["Neg"])
    for length in range(1, 40_000, 200):
        assert built.run({"x": np.ones(length, np.float32)})["y"][0, -1] == length - 1
    assert built._first().executor.loaded.devices[0].pool.held < 8 * 40_000 * 8


def test_an_engine_that_disagrees_with_the_planned_shape_is_believed():
    class Longer:
        def run(self, inputs):
            return {"y": np.tile(inputs["x"], 2)}

    @dataclass(frozen=True)
    class Odd(Npu):
        def load(self, out):
            return Longer()

    built = compiled(model("g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }"), engines=[Odd()])
    assert built.run({"x": X})["y"].shape == (2, 6)


def test_a_model_that_does_not_fit(tmp_path, cli):
    words = r"ascend-sim.*peak at 1,0\d\d bytes.*room for 600.*largest live buffers are '\w' \(64 b"
    with pytest.raises(passmgr.PassmgrError, match=words):
        compiled(CHAIN, ["Sin"], device_memory=600)
    with pytest.raises(passmgr.PassmgrError, match="weights take 12 bytes of 8"):
        compiled(fan(), device_memory=8)
    with pytest.raises(passmgr.PassmgrError, match=r"graph_memory_max_size is '1GB'"):
        compiled(CHAIN, graph_memory_max_size="1GB")
    built = compiled(SYMBOLIC, ["Sin"], graph_memory_max_size=10_000)
    with pytest.raises(EngineError, match=r"peak at 36,.*raise .*graph_memory_max_size"):
        built.run({"x": np.ones((1000, 3), np.float32)})
    assert is_right(built, SYMBOLIC)
    compiled(CHAIN, ["Sin"]).save(tmp_path / "out")
    cli("run", tmp_path / "out", "--set", "device_memory=600").refused("does not fit", "peak")


def test_streams_are_given_up_where_memory_is_short():
    proto = fan(5)
    del proto.graph.node[-1]
    proto.graph.node.append(onnx.helper.make_node("Neg", ["b0"], ["y"]))
    proto.graph.output.extend(
        onnx.helper.make_tensor_value_info(f"b{i}", 1, [2, 3]) for i in range(5)
    )
    (wide,), (narrow,) = (compiled(proto, max_streams=n).schedule()["devices"] for n in (8, 1))
    assert wide["arena"] > narrow["arena"]
    built = compiled(proto, graph_memory_max_size=narrow["arena"])
    assert built.schedule()["devices"][0]["streams"] == 1
    assert is_right(built, proto)


def test_the_pool_keeps_to_the_limit_too():
    proto = model("g (int64[1] n) => (float[?] y) { [fill] y = ConstantOfShape(n) }")
    built = compiled(proto, device_memory=10_000)
    with pytest.raises(EngineError, match=r"'fill'.*no room for 40,\d+ more bytes"):
        built.run({"n": [10_000]})
    assert built.run({"n": [100]})["y"].shape == (100,)


def test_a_newer_program_is_refused(tmp_path):
    (tmp_path / "tasks.json").write_text('{"version": 2}')
    with pytest.raises(ArtifactError, match=r"tasks\.json has format version 2"):
        read_program(tmp_path)
