"""ONNX Runtime's SessionOptions and RunOptions: each is honoured, or warned of, or refused."""

import threading
from collections.abc import Iterable
from datetime import datetime
from json import dumps
from typing import Any

import onnx
import onnx_ir as ir
import onnxruntime

from passmgr.errors import OptionError, listing
from passmgr.inference.front import echo_model, from_ort_value
from passmgr.ir import ort
from passmgr.ir.reference.feeds import model_inputs
from passmgr.options.findings import warn

DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_LEVELS = {"ORT_DISABLE_ALL": 0, "ORT_ENABLE_BASIC": 1, "ORT_ENABLE_EXTENDED": 2}
_HONOURED = {
    *("graph_optimization_level", "intra_op_num_threads", "optimized_model_filepath"),
    *("enable_profiling", "profile_file_prefix", "terminate"),
}
_SO_ANYWAY: dict[str, tuple[object, ...]] = {
    "inter_op_num_threads": (1,),
    "log_severity_level": (2, 3, 4),
    "session.force_spinning_stop": ("1",),
    "session.inter_op.allow_spinning": ("0",),
    "session.load_model_format": ("ONNX",),
    "session.record_ep_graph_assignment_info": ("0", "1"),
    "session.x64quantprecision": ("1",),
}


def _keys(**groups: str) -> list[str]:
    return [f"{group}.{key}" for group, keys in groups.items() for key in keys.split()]


# Python can look a configuration entry up, but cannot list those that are set.
SESSION_KEYS = _keys(
    session="""
    allow_released_opsets_only collect_node_memory_stats_to_file compile_only
    debug_layout_transformation disable_aot_function_inlining disable_double_qdq_remover
    disable_model_compile disable_prepacking disable_qdq_constant_folding disable_quant_qdq
    dynamic_block_base enable_dq_matmulnbits_fusion enable_moe_expert_counting
    enable_moe_expert_statistics enable_quant_qdq_cleanup enable_saved_runtime_optimizations
    fail_on_suboptimal_compiled_model force_spinning_stop function_expansion_byte_limit
    function_expansion_node_limit gqa_value_layout graph_optimizations_loop_level
    inter_op.allow_spinning inter_op.spin_backoff_max inter_op.spin_duration_us
    intra_op.allow_spinning intra_op.spin_backoff_max intra_op.spin_duration_us
    intra_op_thread_affinities kernel_dispatch_policy layer_assignment_settings load_model_format
    max_shape_override moe.offload.mode name_based_layer_assignment node_partition_config_file
    optimized_model_external_initializers_file_name
    optimized_model_external_initializers_min_size_in_bytes prepack.enable_parallel
    qdq_matmulnbits_accuracy_level qdq_matmulnbits_block_size qdqisint8allowed
    record_ep_graph_assignment_info resource_cuda_partitioning_settings
    save_external_prepacked_constant_initializers save_model_format set_denormal_as_zero
    strict_shape_type_inference strict_workspace_verification use_device_allocator_for_initializers
    use_env_allocators use_external_initializer_file_buffers_directly use_ort_model_bytes_directly
    use_ort_model_bytes_for_initializers x64quantprecision""",
    optimization="""
    constant_folding_max_output_size_in_bytes disable_specified_optimizers
    enable_cast_chain_elimination enable_gelu_approximation minimal_build_optimizations""",
    ep="""
    context_embed_mode context_file_path context_model_external_initializers_file_name
    context_node_name_prefix context_source_model_path dynamic.workload_type enable_weightless
    enable_weightless_ep_context_nodes share_ep_contexts stop_share_ep_contexts""",
    mlas="""
    disable_kleidiai enable_gemm_fastmath_arm64_bfloat16 qnbit.force_fp32 use_lut_gemm""",
)
RUN_KEYS = [
    *("disable_synchronize_execution_providers", "gpu_graph_id"),
    *_keys(memory="enable_memory_arena_shrinkage"),
    *_keys(qnn="htp_perf_mode htp_perf_mode_post_run lora_config rpc_control_latency"),
]

_probing = threading.Lock()


def entry(given: Any, key: str) -> str | None:
    """Return a configuration entry of session options or run options, if it is set."""
    kind = "run" if isinstance(given, onnxruntime.RunOptions) else "session"
    try:
        return str(getattr(given, f"get_{kind}_config_entry")(key))
    except RuntimeError:
        return None


def warn_of_idle(given: Any, keys: Iterable[str]) -> None:
    """Warn of all that is set and is not honoured, a later release's fields included."""
    kind, usual = type(given), type(given)()
    fields = [name for name in dir(kind) if isinstance(getattr(kind, name), property)]
    changed = {n: getattr(given, n) for n in fields if getattr(given, n) != getattr(usual, n)}
    changed |= {key: text for key in keys if (text := entry(given, key)) is not None}
    idle = [n for n, v in changed.items() if n not in _HONOURED and v not in _SO_ANYWAY.get(n, ())]
    if idle:
        warn(f"{kind.__name__}: passmgr has nothing like {listing(idle, 30)}, and goes on without.")


def options_of(given: Any) -> dict[str, Any]:
    """Return the options that the fields of ``SessionOptions`` stand for."""
    if not isinstance(given, onnxruntime.SessionOptions):
        raise OptionError(
            f"sess_options: expected onnxruntime.SessionOptions, not {given!r:.80}. "
            "passmgr's own go in options={...}."
        )
    if given.has_providers():
        raise OptionError(
            "sess_options has providers or a policy for choosing them, which passmgr cannot read. "
            "Name them with providers=[...] instead."
        )
    if entry(given, "ep.context_enable") == "1":
        raise OptionError(
            "sess_options: ep.context_enable writes no file here. To keep what is compiled, use "
            "session.compiled.save(FOLDER), or `passmgr export` for an ONNX file."
        )
    warn_of_idle(given, SESSION_KEYS)
    options: dict[str, Any] = {
        "opt_level": _LEVELS.get(given.graph_optimization_level.name),
        "cpu_threads": given.intra_op_num_threads or None,
        "fallback": False if entry(given, _NO_FALLBACK) == "1" else None,
    }
    if given.enable_profiling:
        folder = f"{given.profile_file_prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S}"
        options |= {"profiling_mode": True, "profiling_options": dumps({"output": folder})}
    return {name: value for name, value in options.items() if value is not None}


def overrides(given: Any, model: ir.Model) -> tuple[dict[str, list[int]], dict[str, Any]]:
    """Return the input shapes and the initializers that ``SessionOptions`` overrides.

    Python cannot read those back, so they are applied to a model with the same inputs, and an
    empty tensor for each initializer.
    """
    tensors = [value for value in model_inputs(model) if isinstance(value.type, ir.TensorType)]
    inputs = [value for value in tensors if value.const_value is None]
    proto, names = echo_model(inputs, model), list(model.graph.initializers)
    for name in names:
        proto.graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=[0])
        proto.graph.output.add(name=name).type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    if not proto.graph.output:
        return {}, {}
    probe = _opened(proto, given)
    shapes = {}
    for value, described in zip(inputs, probe.get_inputs(), strict=True):
        sizes = [size if isinstance(size, int) else -1 for size in described.shape]
        if sizes != [max(dim, -1) if isinstance(dim, int) else -1 for dim in value.shape or sizes]:
            shapes[described.name] = sizes
    held = map(
        onnxruntime.OrtValue, probe._sess.run_with_ort_values({}, names, None) if names else ()
    )
    found = {n: v for n, v in zip(names, held, strict=True) if v.tensor_size_in_bytes()}
    return shapes, {name: from_ort_value(probe, name, v).copy() for name, v in found.items()}


def replace_initializers(model: ir.Model, arrays: dict[str, Any]) -> None:
    """Give initializers the values of ``add_initializer``."""
    for name, array in arrays.items():
        value, new = model.graph.initializers[name], ir.tensor(array, name=name)
        old = value.const_value
        if old is not None and (old.dtype, old.shape) != (new.dtype, new.shape):
            raise OptionError(
                f"sess_options: the initializer {name!r} is {old.dtype}{old.shape} in the model, "
                f"but add_initializer gives {new.dtype}{new.shape}."
            )
        value.const_value = new


def _opened(proto: onnx.ModelProto, given: Any) -> Any:
    """Open a session with the caller's options, but for those that write files and logs."""
    quiet = {"enable_profiling": False, "optimized_model_filepath": "", "log_severity_level": 4}
    quiet["use_per_session_threads"] = True
    with _probing:
        before = {name: getattr(given, name) for name in quiet}
        try:
            for name, value in quiet.items():
                setattr(given, name, value)
            return ort.InferenceSession(proto.SerializeToString(), given, enable_fallback=False)
        except Exception as error:  # its exceptions have no common base
            refusal = ort.RuntimeRefusal(error)
            hint = " add_external_initializers is not supported: use add_initializer."
            hint *= "ReplaceInitializedTensor" in str(error)
            raise OptionError(f"sess_options cannot be applied. {refusal}{hint}") from error
        finally:
            for name, value in before.items():
                setattr(given, name, value)
