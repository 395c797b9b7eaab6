"""passmgr's own options: for the compiler, placing, the executor and the backends."""

from passmgr.options import spec
from passmgr.options.ascend.chips import SOC_NAMES
from passmgr.options.attribute_rules import AttributeRules
from passmgr.options.kinds import Bool, Choice, Int, JsonText, NameList, PluginName, Text
from passmgr.plugins import PLACEMENTS, STRATEGIES

ABOUT_THE_BUILD = frozenset(
    {
        *("jobs", "ray_address", "ray_resources", "compile_fallback", "remember_compile_failures"),
        *("op_compiler_cache_mode", "op_compiler_cache_dir", "graph_compiler_cache_dir"),
        *("compile_cache_megabytes", "verify_engines"),
    }
)
"""They say where and whether a partition is compiled, and change no result."""


class CompilerOptions:
    engines = spec.own(
        NameList("engine names or files", ranked=True),
        "engines to place nodes on, by priority",
        default=("ascend-sim", "cpu"),
        names_input=True,
    )
    host_ops = spec.own(
        NameList("operator types"), "operator types forced onto the CPU", default=()
    )
    partition_strategy = spec.own(
        PluginName(STRATEGIES, "fewest", "merge", "stable"),
        "how the graph is cut: into the fewest partitions, as GE merges, or keeping the node order",
        default="fewest",
    )
    soc_version = spec.own(
        Choice(*SOC_NAMES), "chip to compile for", default="Ascend910B4", by_engine=True
    )
    pipeline = spec.own(Text("a pipeline's text"), "passes that replace the optimisation phases")
    enable_passes = spec.own(NameList("pass names"), "passes to switch on", default=())
    disable_passes = spec.own(NameList("pass names"), "passes to switch off", default=())
    opt_level = spec.own(
        Int(0, 3), "optimisation level, from 0 (least) to 3 (everything)", default=3
    )
    freeze_weights = spec.own(
        Bool(), "make constants of the inputs that have a default, such as weights", default=False
    )
    seed = spec.own(Int(), "seed for the random operators that have none", by_engine=True)
    attributes = spec.own(
        AttributeRules(),
        "attributes to set on nodes and graphs without editing the model",
        default=(),
    )


class PlacingOptions:
    placement = spec.own(
        PluginName(PLACEMENTS, "priority", "cost"),
        "give each node to the first engine that takes it, or minimise the estimated time",
        default="priority",
    )
    cost_profiles = spec.own(
        NameList("files"),
        "measured profiles that replace the engines' costs",
        default=(),
        names_input=True,
    )
    exclude_engines = spec.own(
        NameList("engine names"), "engines and sub-engines that get no node", default=()
    )
    fallback = spec.own(
        Bool(),
        "let the CPU have what the devices refuse; false means all on the device, or fail",
        default=True,
    )
    legalize = spec.own(
        Bool(), "rewrite what an engine refuses into forms that it takes", default=True
    )
    keep_qdq_together = spec.own(
        Bool(), "keep an operator with its DequantizeLinear and QuantizeLinear nodes", default=True
    )
    min_partition_nodes = spec.own(
        Int(1), "a smaller partition on a device goes to the next engine", on_devices=True
    )
    max_partition_nodes = spec.own(Int(1), "a larger partition on a device is cut", on_devices=True)
    split_layers = spec.own(
        Bool(), "cut between repeated layers, so that alike ones compile once", default=False
    )
    partition_mode = spec.own(
        Choice("composite", "atomic", "second"),
        "cut by engine, by sub-engine, or by engine and then again by stream",
        default="composite",
    )
    pipeline_stages = spec.own(
        Int(1, 1024), "how many devices the model is dealt out to, in order", default=1
    )
    engine_passes = spec.own(
        Text("a pipeline's text"), "passes to run on each partition of a device", on_devices=True
    )


class LanguageModelOptions:
    max_context = spec.own(
        Int(2, 2**20), "give a language model a key-value cache of fixed size, for so many tokens"
    )
    prefill_chunk = spec.own(
        Int(1, 2**20),
        "tokens of a prompt that one step takes; by default 64, or max_context if less",
    )
    cache_inputs = spec.own(
        NameList("input names, in which * stands for any text"),
        "the inputs that are the key-value cache; by default, those that the graph shows to be",
        default=(),
    )
    mask_input = spec.own(Text("an input's name"), "the attention mask, if its name is not usual")
    positions_input = spec.own(Text("an input's name"), "the positions, if their name is not usual")


class ExecutorOptions:
    max_streams = spec.own(
        Int(1), "the most streams that a model uses on each device", default=8, on_devices=True
    )
    device_memory = spec.own(
        Int(1, 2**53),
        "bytes that a model may take on each device, weights included; by default all of them",
        on_devices=True,
    )
    memory_search_time = spec.own(
        Int(0),
        "seconds to search for a memory plan that fits, where the quick one does not",
        default=10,
        on_devices=True,
    )
    plan_cache_size = spec.own(Int(1), "how many input shapes keep their memory plan", default=32)
    cpu_threads = spec.own(
        Int(1, 1024),
        "the most threads that a partition computes with on the CPU; by default, one a core",
        by_engine=True,
    )


class BackendsOptions:
    compile_fallback = spec.own(
        Bool(),
        "move the nodes that an engine fails to compile to the next engine; false fails instead",
        default=True,
    )
    remember_compile_failures = spec.own(
        Bool(),
        "keep on disk which nodes an engine failed to compile, and move them at once next time",
        default=True,
    )
    verify_engines = spec.own(
        Bool(),
        "run each distinct partition against ONNX Runtime while compiling, and avoid wrong nodes",
        default=False,
        on_devices=True,
    )
    jobs = spec.own(
        Int(1, 1024),
        "partitions compiled at once; by default, one a core, up to 4, or 64 on an executor or Ray",
    )
    engine_timeout = spec.own(
        Int(1),
        "seconds that an isolated engine may take over one compile, or to say what it supports",
        default=1800,
    )
    ray_address = spec.own(Text("HOST:PORT, or auto"), "Ray cluster that compiles the partitions")
    ray_resources = spec.own(
        NameList("resources, each NAME or NAME=AMOUNT"),
        "what each compile job needs of a Ray node",
        default=(),
    )
    compile_cache_megabytes = spec.own(
        Int(1), "size of the compile cache, in units of 2^20 bytes", default=20480
    )
    atc_timeout = spec.own(
        Int(1), "seconds that one run of ATC may take", default=3600, by_engine=True
    )
    atc_python = spec.own(
        Text("the path of a python3"),
        "Python that ATC compiles kernels with; by default, the python3 on PATH",
        by_engine=True,
    )
    host_env_os = spec.own(
        Text("a system's name, such as linux"),
        "system of the machine that will run what ATC compiles; by default, this one's",
        "--host_env_os",
        by_engine=True,
    )
    host_env_cpu = spec.own(
        Text("a processor's name, such as aarch64 or x86_64"),
        "processor of the machine that will run what ATC compiles; by default, this one's",
        "--host_env_cpu",
        by_engine=True,
    )
    ascend_weights_as_inputs = spec.own(
        Bool(),
        "give ATC the weights as inputs: alike layers compile once, but it cannot pack the weights",
        default=False,
        by_engine=True,
    )
    openvino_device = spec.own(
        Text("a device's name, such as CPU, GPU.1 or NPU"),
        "OpenVINO device to compile for",
        default="CPU",
        by_engine=True,
    )
    qnn_soc = spec.own(
        Text("a chip's name, such as SM8650, or QNN's number for it, such as 57", numeric=True),
        "Snapdragon chip that the qnn engine compiles for",
        default="SM8650",
        by_engine=True,
    )
    qnn_exact_integers = spec.own(
        Bool(),
        "keep off the NPU the floats that a model rounds to sizes or indices",
        default=True,
        by_engine=True,
    )
    provider = spec.own(
        Text("a provider's name, such as CUDA or CoreMLExecutionProvider"),
        "execution provider of the onnxruntime engine",
        default="CPU",
        by_engine=True,
    )
    provider_library = spec.own(
        Text("a library's path, or a Python package"),
        "plugin that has the execution provider; loading it runs its code",
        by_engine=True,
    )
    provider_options = spec.own(
        JsonText("a JSON object"), "the execution provider's own settings", by_engine=True
    )
