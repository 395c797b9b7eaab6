"""The same calls on both classes give the same answers."""

import json
import queue
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as state

import passmgr
from passmgr.errors import InputError
from tests.support import CASES, DATA, Case, assert_same, model, saved

STORED = DATA.parent / "released" / "stored"
NPU = ["ascend-sim", "cpu"]
TEXT = """g (float[n,2] x, float[2] w) => (float[n,2] y, float[n,2] z) <float[2] w = {1, 2}> {
    y = Mul(x, w)
    z = Neg(y) }"""
X = np.float32([[1, 2], [3, 4]])


def theirs(source):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return ort.InferenceSession(source, options)


def described(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    fields = {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")}
    return [[(a.name, a.type, a.shape) for a in each] for each in lists], fields


def by_name(session, feed):
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))


@pytest.fixture(scope="module")
def pair():
    content = model(TEXT).SerializeToString()
    return theirs(content), passmgr.InferenceSession(content, engines=NPU, host_ops=["Neg"])


@pytest.mark.filterwarnings("ignore::passmgr.PassmgrWarning")
@pytest.mark.parametrize(("number", "folder"), list(enumerate(CASES)), ids=[c.name for c in CASES])
def test_the_cases_from_paths_bytes_and_folders(number, folder, tmp_path):
    case = Case(folder)
    is_path = number % 2 or folder.name == "external_data"
    source = case.model if is_path else case.model.read_bytes()
    session = passmgr.InferenceSession(source, engines=NPU, host_ops=case.host_ops)
    session.compiled.save(tmp_path / "pm")
    for each in (session, passmgr.InferenceSession(tmp_path / "pm")):
        case.check(lambda feed, each=each: by_name(each, feed))
        if folder.name != "duplicate_node_names":  # which ONNX Runtime refuses
            assert described(each) == described(theirs(case.model))


@pytest.mark.parametrize("name", ["compiled.pm", "staged.pm", "geared.pm"])
def test_folders_of_the_first_release(name):
    session, original = passmgr.InferenceSession(STORED / name), theirs(STORED / "model.onnx")
    assert described(session) == described(original)
    for rows in (2, 3):
        feed = dict(np.load(STORED / f"rows{rows}.inputs.npz"))
        assert_same(by_name(session, feed), by_name(original, feed), 1e-4, 1e-5)


def test_gears_keep_the_metadata_and_refuse_other_shapes(tmp_path):
    proto = model(TEXT)
    proto.producer_name, proto.model_version, proto.doc_string = "mine", 7, "about"
    helper.set_model_props(proto, {"labels": "a,b"})
    gears = {"input_shape": "x:-1,2", "dynamic_dims": "1;2", "dynamic_node_type": 1}
    passmgr.compile(proto, options=gears).save(tmp_path / "pm")
    session = passmgr.InferenceSession(str(tmp_path / "pm"))
    assert described(session) == described(theirs(proto.SerializeToString()))
    assert session.run(["z"], {"x": X[:1]})[0].tolist() == [[-1, -4]]
    with pytest.raises(state.InvalidArgument, match="No gear has the shapes x:3,2"):
        session.run(None, {"x": np.ones((3, 2), np.float32)})


def test_sequences_maps_strings_and_optionals():
    info, tensor = helper.make_value_info, helper.make_tensor_type_proto
    floats = tensor(TensorProto.FLOAT, None)
    scores = helper.make_map_type_proto(TensorProto.STRING, tensor(TensorProto.FLOAT, []))
    proto = model(
        """g (seq(float[2]) s, float[1,2] p, string[2] t, optional(float[2]) o)
            => (seq(float[2]) more, bool has, string[2] u) {
            first = SequenceAt(s, zero)
            more = SequenceInsert(s, first)
            has = OptionalHasElement(o)
            u = Identity(t)
            zipped = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(p)
            dense = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m) }""",
        ai_onnx_ml=1,
    )
    proto.graph.initializer.append(helper.make_tensor("zero", TensorProto.INT64, [], [0]))
    proto.graph.input.append(info("m", scores))
    proto.graph.output.append(info("zipped", helper.make_sequence_type_proto(scores)))
    proto.graph.output.append(info("dense", floats))
    ours, real = passmgr.InferenceSession(proto), theirs(proto.SerializeToString())
    feed = {"s": [X[0], X[1]], "p": [[0.25, 0.75]], "t": ["é", ""], "m": {"b": 2.0}}
    assert described(ours) == described(real)
    for each in (feed, feed | {"o": X[0]}, feed | {"o": None}):
        assert_same(by_name(ours, each), by_name(real, each))
    values = {n: ort.OrtValue.ortvalue_from_numpy(X[:1]) for n in ["p"]}
    with pytest.raises(InputError, match="'zipped' is no tensor of numbers"):
        ours.run_with_ort_values(["zipped"], feed | values)


@pytest.mark.parametrize("names", [None, [], ["z"], ("z", "y"), ["y", "y"]])
@pytest.mark.parametrize(
    "feed",
    [{"x": X}, {"x": X.T}, {"x": X.tolist()}, {"x": X, "w": X[1]}, {"x": X[:0]}],
    ids=["plain", "strided", "lists", "override", "empty"],
)
def test_run(pair, names, feed):
    real, ours = (session.run(names, feed) for session in pair)
    assert type(ours) is list
    assert_same({"all": ours}, {"all": real})


@pytest.mark.parametrize(
    ("names", "feed", "words"),
    [
        (None, {}, "'x'.* missing"),
        (None, {"X": X}, "misspell it as 'X'"),
        (None, {"x": X, "q": X}, "no input 'q'"),
        (None, {"x": X.astype(np.float64)}, "float64"),
        (None, {"x": X[0]}, r"shape is \[2\]"),
        (None, {"x": X[:, :1]}, r"shape is \[2, 1\]"),
        (["Y"], {"x": X}, "no output 'Y'. Did you mean 'y'"),
    ],
)
def test_a_bad_feed_raises_the_same_class(pair, names, feed, words):
    with pytest.raises((ValueError, state.InvalidArgument)) as real:
        pair[0].run(names, feed)
    with pytest.raises(real.type, match=words) as ours:
        pair[1].run(names, feed)
    assert isinstance(ours.value, InputError)


def test_run_async(pair):
    (threads := ort.SessionOptions()).intra_op_num_threads = 2
    for session in (ort.InferenceSession(model(TEXT).SerializeToString(), threads), pair[1]):
        heard = queue.SimpleQueue()

        def callback(outputs, data, error, heard=heard):
            heard.put((outputs, data, error, threading.current_thread()))

        session.run_async(["z"], {"x": X}, callback, "mine")
        outputs, data, error, thread = heard.get(timeout=60)
        assert (outputs[0].tolist(), data, error) == ([[-1, -4], [-3, -8]], "mine", "")
        assert thread is not threading.current_thread()
        session.run_async(None, {"x": X[0]}, callback, None)
        outputs, _, error, _ = heard.get(timeout=60)
        assert outputs == [] and ("input: x" in error or "Input 'x'" in error)
        with pytest.raises(ValueError, match="missing"):
            session.run_async(None, {}, callback, None)


def test_ort_values(pair):
    value = ort.OrtValue.ortvalue_from_numpy(X)
    for session in pair:
        assert session.run(["y"], {"x": value})[0].tolist() == [[1, 4], [3, 8]]
        (z,) = session.run_with_ort_values(["z"], {"x": value})
        assert z.numpy().tolist() == [[-1, -4], [-3, -8]]
        feeds, fetches = state.OrtValueVector(), state.OrtValueVector()
        feeds.push_back(value._get_c_value())
        device = ort.OrtDevice.make("cpu", 0)._get_c_device()
        session.run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["y"], fetches, [device])
        assert fetches[0].numpy().tolist() == [[1, 4], [3, 8]]
        assert session.create_ortvalue_from_shape_and_type([2], np.int64, "cpu").shape() == [2]


def test_ort_values_of_types_that_numpy_lacks():
    proto = model("g (bfloat16[3] x) => (int4[3] y) { y = Cast<to = 22>(x) }", 21)
    x = np.array([1, -2, 7], ml_dtypes.bfloat16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(x, TensorProto.BFLOAT16)
    (y,) = passmgr.InferenceSession(proto).run_with_ort_values(None, {"x": value})
    back = model("g (int4[3] y) => (float[3] z) { z = Cast<to = 1>(y) }", 21)
    for session in (theirs(back.SerializeToString()), passmgr.InferenceSession(back)):
        assert session.run(None, {"y": y})[0].tolist() == [1, -2, 7]


@pytest.mark.parametrize("make", [lambda s: s.io_binding(), ort.IOBinding], ids=["method", "class"])
def test_io_binding(pair, make):
    for session in pair:
        binding, x, y = make(session), X.copy(), np.zeros_like(X)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        assert y.tolist() == [[1, 4], [3, 8]]
        x *= 2  # the memory is bound, and not its content
        binding.bind_ortvalue_input("w", ort.OrtValue.ortvalue_from_numpy(X[1]))
        session.run_with_iobinding(binding)
        assert y.tolist() == [[6, 16], [18, 32]]
        assert_same({"all": binding.copy_outputs_to_cpu()}, {"all": [-y, y]})
        binding.bind_cpu_input("x", X[:1])
        with pytest.raises((RuntimeError, InputError), match=r"shape|bound"):
            session.run_with_iobinding(binding)
        binding.clear_binding_outputs()
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        assert [v.numpy().tolist() for v in binding.get_outputs()] == [[[3, 8]]]
    with pytest.raises(ValueError, match="another session"):
        pair[1].run_with_iobinding(make(pair[0]))
    binding.bind_cpu_input("x", X[0])
    with pytest.raises(InputError, match="rank"):
        pair[1].run_with_iobinding(binding)
    assert len(binding.get_outputs()) == 1


def test_an_active_adapter_overrides_the_weights(pair, tmp_path):
    stored, adapter, options = ort.AdapterFormat(), ort.LoraAdapter(), ort.RunOptions()
    stored.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(X[1])})
    stored.export_adapter(str(tmp_path / "a"))
    adapter.Load(str(tmp_path / "a"))
    options.add_active_adapter(adapter)
    for session in pair:
        assert session.run(["y"], {"x": X}, options)[0].tolist() == [[3, 8], [9, 16]]
        assert session.run(["y"], {"x": X}, ort.RunOptions())[0].tolist() == [[1, 4], [3, 8]]


def test_terminate_ends_a_run_before_it_starts_and_midway():
    proto = model("""g (int64 trips, float x) => (float y) {
        y = Loop(trips, , x) <body = b (int64 i, bool c, float a) => (bool d, float e) {
            d = Identity(c)
            e = Neg(a) }> }""")
    feed = {"trips": np.array(2**60), "x": np.array(1, np.float32)}
    for session in (theirs(proto.SerializeToString()), passmgr.InferenceSession(proto)):
        options = ort.RunOptions()
        threading.Timer(0.05, setattr, (options, "terminate", True)).start()
        for _ in range(2):
            with pytest.raises(state.Fail, match="terminate"):
                session.run(None, feed, options)
        options.terminate = False
        assert session.run(None, feed | {"trips": np.array(3)}, options)[0] == -1


def test_overridden_dimensions_and_initializers():
    proto = model("""g (float[n,m,k] x) => (float[n,m,k] y) <float[1] w = {2}, float[1] b = {1}> {
        p = Mul(x, w)
        y = Add(p, b) }""")
    proto.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options, weight = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([5]))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_free_dimension_override_by_name("n", 1)
    options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 2)
    options.add_initializer("w", weight)
    for kind in (ort.InferenceSession, passmgr.InferenceSession):
        session = kind(proto.SerializeToString(), options)
        assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [1, 2, "k"]
        assert session.run(None, {"x": X[None]})[0].tolist() == [[[6, 11], [16, 21]]]


def test_bytes_find_their_external_data_in_the_named_folder():
    case, options = Case(DATA / "cases" / "external_data"), ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(case.folder))
    session = passmgr.InferenceSession(case.model.read_bytes(), options)
    case.check(lambda feed: by_name(session, feed))


def test_profiling_and_the_optimised_file(tmp_path):
    path, options = saved(model(TEXT), tmp_path), ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "mine")
    options.optimized_model_filepath = str(tmp_path / "small.onnx")
    session = passmgr.InferenceSession(path, options)
    for _ in range(3):
        session.run(None, {"x": X})
    trace = Path(session.end_profiling())
    session.run(None, {"x": X})
    assert str(trace).startswith(options.profile_file_prefix)
    assert json.loads(trace.read_text())["otherData"]["runs"] == 3
    assert session.get_profiling_start_time_ns() > 0
    assert session.end_profiling() == ""
    assert [n.op_type for n in onnx.load(tmp_path / "small.onnx").graph.node] == ["Mul", "Neg"]
    assert len(list(tmp_path.iterdir())) == 3
    assert options.enable_profiling and session.get_session_options() is options


def test_every_method_is_overridden_or_known_to_be_right(pair):
    real, ours = pair
    public = {name for name in dir(ort.InferenceSession) if not name.startswith("_")}
    tested_above = {"io_binding", "create_ortvalue_from_shape_and_type", "get_session_options"}
    tested_above |= {"get_inputs", "get_outputs", "get_overridable_initializers", "get_modelmeta"}
    for name in ("get_input_memory_infos", "get_output_memory_infos", "get_input_epdevices"):
        assert list(map(type, getattr(ours, name)())) == list(map(type, getattr(real, name)()))
        tested_above.add(name)
    assert ours.get_tuning_results() == real.get_tuning_results()
    assert ours.release_captured_graph() is None
    assert public - tested_above - vars(passmgr.InferenceSession).keys() == {
        *("get_providers", "get_provider_options", "get_tuning_results", "release_captured_graph")
    }


def test_it_can_take_the_place_of_the_class(monkeypatch):
    assert issubclass(passmgr.InferenceSession, ort.InferenceSession)
    monkeypatch.setattr(ort, "InferenceSession", passmgr.InferenceSession)
    session = ort.InferenceSession(model(TEXT).SerializeToString())
    assert session.run(["y"], {"x": X})[0].tolist() == [[1, 4], [3, 8]]
