"""Providers, and the options of sessions and runs: nothing is ignored."""

import numpy as np
import onnxruntime as ort
import pytest

from passmgr import InferenceSession, PassmgrWarning, compile
from passmgr.errors import EngineError, ModelError, OptionError
from passmgr.inference import settings
from passmgr.protocols.errors import EngineUnavailable
from tests.support import engine_file, model

pytestmark = pytest.mark.filterwarnings("error::passmgr.PassmgrWarning")
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MODEL = model("""g (float[n] x) => (float[n] y) <float[1] w = {3}> {
    a = Neg(w)
    b = Mul(x, a)
    y = Relu(b) }""").SerializeToString()
FEED = {"x": np.float32([-1, 1])}


def placed(session):
    assert session.run(None, FEED)[0].tolist() == [3, 0]
    parts = session.get_provider_graph_assignment_info()
    return [(part.ep_name, [node.op_type for node in part.get_nodes()]) for part in parts]


def options_with(entries=(), **fields):
    options = ort.SessionOptions()
    for name, value in fields.items():
        setattr(options, name, value)
    for key, text in dict(entries).items():
        options.add_session_config_entry(key, text)
    return options


@pytest.mark.parametrize(
    "arguments", [(), ([CPU],), ([(CPU, {})],), ([CPU], [{}]), (ort.get_available_providers(),)]
)
def test_the_cpu_is_the_cpu_and_no_simulator(arguments):
    session = InferenceSession(MODEL, None, *arguments)
    assert placed(session) == [(CPU, ["Mul", "Relu"])]
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})


def test_engines_come_before_the_cpu_provider_however_they_are_named(tmp_path, monkeypatch):
    toy = str(engine_file(tmp_path, 'ops = ["Mul"]'))
    options = {"legalize": False}
    sessions = [
        InferenceSession(MODEL, providers=[CPU], engines=[toy, "cpu"], options=options),
        InferenceSession(MODEL, providers=[toy], options=options),
    ]
    monkeypatch.setenv("PASSMGR_ENGINES", f"{toy},cpu")
    for session in (*sessions, InferenceSession(MODEL, providers=[CPU], options=options)):
        assert session.get_providers() == ["toy", CPU]
        session.set_providers([CPU])
        assert placed(session) == [(CPU, ["Mul", "Relu"])]
        session.set_providers(["toy", CPU])
        assert placed(session) == [("toy", ["Mul"]), (CPU, ["Relu"])]


def test_the_cpu_with_options_is_not_added_again(tmp_path):
    toy = engine_file(tmp_path, 'ops = ["Mul", "Relu"]')
    for argument in ("providers", "engines"):
        session = InferenceSession(MODEL, **{argument: [toy, "cpu{threads=1}"]})
        session.set_providers(session.get_providers())
        assert session.get_providers() == ["toy", CPU]


def test_a_misspelt_argument_gets_a_hint():
    with pytest.warns(PassmgrWarning, match="Did you mean 'engines'"):
        InferenceSession(MODEL, engine=["ascend-sim"])


def test_options_that_override_nothing_cost_no_second_reading(monkeypatch):
    monkeypatch.delattr("passmgr.inference.session.read_model")
    assert placed(InferenceSession(MODEL, ort.SessionOptions())) == [(CPU, ["Mul", "Relu"])]


def test_a_missing_provider_is_passed_over_aloud_and_only_for_one_that_is_listed():
    with pytest.warns(PassmgrWarning, match=f"{CUDA} cannot be used.*goes on with '{CPU}'"):
        session = InferenceSession(MODEL, providers=[(CUDA, {"device_id": 1}), CPU])
    with pytest.raises(EngineUnavailable, match=f"list {CPU}"):
        session.set_providers([CUDA])
    assert placed(session) == [(CPU, ["Mul", "Relu"])]
    with pytest.raises(EngineUnavailable, match=f"Did you mean '{CUDA}'"):
        InferenceSession(MODEL, providers=["CudaExecutionProvider"])


def test_a_provider_that_we_have_an_engine_for():
    pytest.importorskip("openvino")
    name = "OpenVINOExecutionProvider"
    with pytest.warns(PassmgrWarning, match="has no 'num_streams'"):
        session = InferenceSession(MODEL, providers=[(name, {"num_streams": 2})])
    assert placed(session) == [(name, ["Mul", "Relu"])]
    with pytest.raises(EngineError, match=r"no device 'GPU\.9'"):
        session.set_providers([name], [{"device_type": "GPU.9"}])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"providers": [CUDA], "engines": ["cpu"]}, "Keep one list"),
        ({"providers": [CPU], "provider_options": [{}, {}]}, "one dict for each"),
        ({"providers": [3]}, "expected a name"),
        ({"sess_options": {"opt_level": 1}}, "go in options="),
        ({"sess_options": options_with({"ep.context_enable": "1"})}, "passmgr export"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(OptionError, match=words):
        InferenceSession(MODEL, **arguments)


def test_bad_bytes():
    with pytest.raises(ModelError, match="not a binary ONNX model"):
        InferenceSession(MODEL[:20])


def test_what_cannot_be_read_from_the_options_is_refused():
    policy, external = ort.SessionOptions(), ort.SessionOptions()
    policy.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_NPU)
    with pytest.raises(OptionError, match="providers=\\["):
        InferenceSession(MODEL, policy)
    value = ort.OrtValue.ortvalue_from_numpy(np.float32([1, 2]))
    external.add_external_initializers(["w"], [value])
    with pytest.raises(OptionError, match="use add_initializer"):
        InferenceSession(MODEL, external)
    (misfit := ort.SessionOptions()).add_initializer("w", value)
    with pytest.raises(OptionError, match=r"'w' is FLOAT\[1\]"):
        InferenceSession(MODEL, misfit)


def test_the_fields_that_are_honoured(tmp_path):
    usual = options_with(
        graph_optimization_level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
        intra_op_num_threads=1,
        inter_op_num_threads=1,
        log_severity_level=3,
    )
    session = InferenceSession(MODEL, usual)
    assert placed(session) == [(CPU, ["Neg", "Mul", "Relu"])]
    assert session.compiled.engines["cpu"].threads == 1
    with pytest.warns(PassmgrWarning, match="opt_level is 3, so 0 is not used"):
        InferenceSession(MODEL, usual, options={"opt_level": 3})
    strict = options_with({"session.disable_cpu_ep_fallback": "1"})
    with pytest.raises(Exception, match="fallback") as refusal:
        InferenceSession(MODEL, strict, [str(engine_file(tmp_path, 'ops = ["Mul"]'))])
    assert "Relu" in str(refusal.value)


IDLE = {
    "enable_cpu_mem_arena": False,
    "enable_mem_pattern": False,
    "enable_mem_reuse": False,
    "execution_mode": ort.ExecutionMode.ORT_PARALLEL,
    "execution_order": ort.ExecutionOrder.PRIORITY_BASED,
    "inter_op_num_threads": 2,
    "log_severity_level": 0,
    "log_verbosity_level": 1,
    "logid": "mine",
    "use_deterministic_compute": True,
    "use_per_session_threads": False,
}


def test_every_other_field_is_warned_of():
    fields = {n for n, member in vars(ort.SessionOptions).items() if isinstance(member, property)}
    assert fields - settings._HONOURED == IDLE.keys()
    with pytest.warns(PassmgrWarning) as heard:
        session = InferenceSession(MODEL, options_with({"session.disable_prepacking": "1"}, **IDLE))
    (warning,) = heard
    assert warning.filename == __file__
    assert all(repr(name) in str(warning.message) for name in (*IDLE, "session.disable_prepacking"))
    run = ort.RunOptions()
    run.only_execute_path_to_fetches, run.logid = True, "mine"
    run.add_run_config_entry("qnn.htp_perf_mode", "burst")
    with pytest.warns(PassmgrWarning, match="'logid', 'only_execute.*', 'qnn.htp_perf_mode'"):
        session.run(None, FEED, run)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: s.enable_fallback(), "never repeats"),
        (lambda s: s.set_ep_dynamic_options({"a": "1"}), "'a' can change nothing"),
        (lambda s: s.set_tuning_results([{}]), "tuning"),
        (lambda s: InferenceSession(MODEL, disabled_optimizers={"A"}), "'disabled_optimizers'"),
    ],
)
def test_calls_that_mean_nothing_here_warn(call, words):
    session = InferenceSession(MODEL, enable_fallback=False)
    with pytest.warns(PassmgrWarning, match=words):
        call(session)


def test_a_folder_keeps_its_engines_and_its_weights(tmp_path):
    proto = model("g (float[n] x) => (float[n] y) <float[1] w = {3}> { y = Mul(x, w) }")
    compile(proto).save(folder := tmp_path / "pm")
    threads = options_with(intra_op_num_threads=1)
    assert InferenceSession(folder, threads).get_providers() == ["ascend-sim", CPU]
    with pytest.warns(PassmgrWarning, match="compiled for 'ascend-sim'"):
        InferenceSession(folder, providers=[CPU])
    with pytest.warns(PassmgrWarning, match="'engines' can change nothing"):
        InferenceSession(folder, engines=["cpu"])
    threads.add_free_dimension_override_by_name("n", 2)
    with pytest.warns(PassmgrWarning, match="'add_free_dimension_override' can change nothing"):
        InferenceSession(folder, threads)
    threads.add_initializer("w", weight := ort.OrtValue.ortvalue_from_numpy(np.float32([1])))
    with pytest.raises(OptionError, match="takes no add_initializer"):
        InferenceSession(folder, threads)
    assert weight.numpy() == 1
