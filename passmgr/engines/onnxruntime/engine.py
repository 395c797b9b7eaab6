"""Compiling and running a partition with ONNX Runtime, for the engines that compute with it."""

import functools
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import onnx
import onnx_ir as ir

from passmgr import Executable
from passmgr.engines.onnxruntime.optimisers import with_sound_optimisers
from passmgr.engines.onnxruntime.pooled import open_partition
from passmgr.engines.onnxruntime.quantised import use_integer_kernels
from passmgr.engines.onnxruntime.sequences import open_around_sequences
from passmgr.errors import EngineError
from passmgr.options import Options
from passmgr.sdk.engines import holding, store_weights, weights_folder
from passmgr.sdk.evaluation import Kernels, define_operators, ort, widen
from passmgr.sdk.graph import all_nodes
from passmgr.sdk.protos import graphs_of, nodes_of
from passmgr.sdk.rewriting import Namer, copy_model, inlined

_FILE = "model.onnx"
_OPTIMISE = "passmgr.optimise"
"""A key among a partition's metadata. The work depends on the processor, so loading does it."""


@dataclass(frozen=True, kw_only=True)
class OnnxRuntimeEngine:
    """A base class with `compile` and `load`. Add a `name` and `support` to make an engine."""

    option_names: ClassVar[tuple[str, ...]] = ("seed", "cpu_threads")
    weights_as_inputs: ClassVar[bool] = True
    needs_types: ClassVar[bool] = True
    needs_link: ClassVar[bool] = False
    version: ClassVar[object] = f"ONNX Runtime {ort.VERSION}"
    seed: int | None = None
    threads: int | None = None
    optimise: bool | None = None

    def configured(self, options: Options) -> Self:
        """Take the seed for random operators and the number of threads from the options."""
        given: dict[str, Any] = {"seed": options.seed, "threads": options.cpu_threads}
        changes = {name: value for name, value in given.items() if value is not None}
        return replace(self, **changes) if changes else self

    def compile(self, part: ir.Model, out: Path) -> None:
        """Write the partition as ONNX, with its weights among the model's shared ones."""
        part = inlined(part) if part.functions else part
        kernels = Kernels(part)
        for node in all_nodes(part.graph):
            if refusal := kernels.refusal(node):
                raise EngineError(
                    f"{refusal}, which node {node.name!r} needs. Leave it to another engine."
                )
        if kernels.need_widening():
            part = copy_model(part)
            widen(Kernels(part).need_widening())
        proto = define_operators(store_weights(part, weights_folder(out)))
        _drop_shapes(proto)
        _declare(proto, kernels.needed_shapes())
        if self.optimise:
            proto.metadata_props.add(key=_OPTIMISE, value="1")
        (out / _FILE).write_bytes(proto.SerializeToString())

    def link(
        self,
        compiled: Path,
        out: Path,
        nodes: Mapping[str, str],
        values: Mapping[str, str],
        weights: Mapping[str, ir.TensorProtocol],
    ) -> None:
        """Make the weights constants again, which ONNX Runtime packs once and not on each run."""
        if os.listdir(compiled) != [_FILE]:  # noqa: PTH208 (a subclass may add files)
            shutil.copytree(compiled, out, dirs_exist_ok=True, copy_function=shutil.copy)
        proto = read_partition(compiled)
        rename(proto, nodes, values)
        bind(proto, weights, weights_folder(out))
        (out / _FILE).write_bytes(proto.SerializeToString())

    def load(self, out: Path) -> Executable:
        """Open a session on the partition."""
        proto, folder = read_partition(out), weights_folder(out)
        settings = ort.SessionSettings(folder=folder, threads=self.threads or 0)
        if any(entry.key == _OPTIMISE for entry in proto.metadata_props):
            use_integer_kernels(proto, folder)
            settings = with_sound_optimisers(proto, settings)
        opener = functools.partial(open_partition, settings=settings, seed=self.seed)
        return open_around_sequences(proto, opener)


def read_partition(out: Path) -> onnx.ModelProto:
    """Return the model that `OnnxRuntimeEngine.compile` wrote into the folder."""
    return onnx.ModelProto.FromString((out / _FILE).read_bytes())


def _drop_shapes(proto: onnx.ModelProto) -> None:
    """Remove declared shapes: ONNX Runtime enforces a stale one on a partition's boundary."""
    for graph in graphs_of(proto.graph):
        del graph.value_info[:]
    ranked = proto.graph.input[:] if _needs_ranks(proto) else []
    for info in ranked:
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    for info in (*proto.graph.input[len(ranked) :], *proto.graph.output):
        type_ = info.type
        while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
            type_ = getattr(type_, kind).elem_type
        if kind == "tensor_type":
            type_.tensor_type.ClearField("shape")


def _declare(proto: onnx.ModelProto, shapes: Mapping[ir.Value, ir.Shape]) -> None:
    """Declare these shapes, in the graphs that take or compute their values."""
    infos = {
        value.name: ir.serde.serialize_value(
            ir.Value(name=value.name, type=value.type, shape=shape)
        )
        for value, shape in shapes.items()
        if isinstance(value.type, ir.TensorType)
    }
    for graph in graphs_of(proto.graph) if infos else ():
        for info in (*graph.input, *graph.output):
            if info.name in infos:
                info.CopyFrom(infos[info.name])
        made = {name for node in graph.node for name in node.output}
        made -= {info.name for info in graph.output}
        graph.value_info.extend(info for name, info in infos.items() if name in made)


def _needs_ranks(proto: onnx.ModelProto) -> bool:
    """Tell whether a Scan must infer the rank of a body's result from those of the inputs."""
    return any(
        not info.type.tensor_type.HasField("shape")
        for node in nodes_of(proto.graph)
        if node.op_type == "Scan"
        for attribute in node.attribute
        for info in attribute.g.output
    )


def rename(proto: onnx.ModelProto, nodes: Mapping[str, str], values: Mapping[str, str]) -> None:
    """Swap the names in place. One that compiling made up gives way to a new one that equals it."""
    if not nodes and not values:
        return
    graphs = list(graphs_of(proto.graph))
    every = [node for graph in graphs for node in graph.node]
    named = [
        item
        for graph in graphs
        for items in (graph.input, graph.output, graph.value_info, graph.initializer)
        for item in items
    ]
    named += [tensor.values for graph in graphs for tensor in graph.sparse_initializer]
    nodes = _without_clashes(nodes, [node.name for node in every])
    made = [name for node in every for name in node.output]
    values = _without_clashes(values, [*made, *(item.name for item in named)])
    for item in named:
        item.name = values.get(item.name, item.name)
    for node in every:
        node.name = nodes.get(node.name, node.name)
        node.input[:] = [values.get(name, name) for name in node.input]
        node.output[:] = [values.get(name, name) for name in node.output]
    for graph in graphs:
        del graph.quantization_annotation[:]


def bind(proto: onnx.ModelProto, weights: Mapping[str, ir.TensorProtocol], folder: Path) -> None:
    """Turn inputs back into initializers, whose data is in `folder`."""
    if weights:
        kept = [info for info in proto.graph.input if info.name not in weights]
        del proto.graph.input[:]
        proto.graph.input.extend(kept)
        proto.graph.initializer.extend(store_weights(holding(weights), folder).graph.initializer)


def _without_clashes(renaming: Mapping[str, str], present: list[str]) -> Mapping[str, str]:
    new = set(renaming.values())
    clashing = [name for name in present if name and name in new and name not in renaming]
    if not clashing:
        return renaming
    namer = Namer([*new, *present])
    return {**renaming, **{name: namer.fresh(name) for name in dict.fromkeys(clashing)}}
