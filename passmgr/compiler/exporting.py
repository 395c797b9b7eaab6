"""Joining the partitions of a model that was compiled for a plugin provider into one ONNX file.

The provider's partitions are EPContext nodes, and the host's are their own nodes again.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passmgr.engines.onnxruntime.engine import read_partition, rename
from passmgr.engines.onnxruntime.plugin import PluginRecord
from passmgr.errors import ArtifactError, EngineError, OutputError, listing
from passmgr.files import replacing
from passmgr.ir import ort
from passmgr.ir.custom.running import numpy_operators
from passmgr.ir.io.source import MAX_FILE_BYTES
from passmgr.ir.io.tensors import location_of
from passmgr.ir.names import Namer
from passmgr.ir.protos import graphs_of, nodes_of, opsets, plain_domain, tensors_of
from passmgr.ir.structure import inner_nodes
from passmgr.options.fields import without_options
from passmgr.protocols.engines import Verdict
from passmgr.protocols.target import Target
from passmgr.runtime.artifact.folder import INTERFACE, partition_folder
from passmgr.runtime.artifact.manifest import COPY_AGAIN, Manifest
from passmgr.runtime.artifact.records import CompiledPartition, read_record
from passmgr.runtime.artifact.weights import PARTITIONS, WEIGHTS
from passmgr.runtime.compiled import CompiledModel

CONTEXT = "EPContext"
PROVIDERS = "passmgr.providers"
"""In the file's metadata: the options of each provider that it needs, as JSON."""
_LARGEST_HALF = 65504.0
_CLIP_TAKES_INPUTS = 11
_FUNCTIONS_IR_VERSION = 8


def export(build: CompiledModel, path: str | os.PathLike[str]) -> dict[str, dict[str, str]]:
    """Write one build as a file that plain ONNX Runtime runs. Return each provider's options.

    Raises:
        EngineError: No partition is a plugin provider's, or one is neither that nor the host's.
        OutputError: The file would be over protobuf's limit.
    """
    with build._first().unchanged() as folder:
        providers = _providers(folder, build.manifest)
        joined = _Joined(folder, build.manifest)
        for part in build.partitions:
            joined.add(part)
    model = joined.model
    metadata = {k: text for k, text in joined.metadata.items() if not k.startswith("passmgr.")}
    onnx.helper.set_model_props(model, metadata | {PROVIDERS: json.dumps(providers)})
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*pair) for pair in joined.opsets.items())
    ort.lower_opset(model)
    with replacing(path, large=True) as aside:
        aside.write_bytes(model.SerializeToString())
    return providers


def outside_bodies(target: Target) -> Target:
    """Return the target as leaving control flow whole to the host, as `export` needs."""

    def support(model: ir.Model) -> Mapping[ir.Node, Verdict]:
        no = Verdict.no("an exported file keeps the bodies of control flow on the host")
        return {**target.support(model), **dict.fromkeys(inner_nodes(*model.graph), no)}

    return target if target.is_host else replace(target, support=support)


def _providers(folder: Path, manifest: Manifest) -> dict[str, dict[str, str]]:
    plain = {
        e.name for e in manifest.engines if without_options(e.loader) == "cpu" and not e.simulated
    }
    providers: dict[str, dict[str, str]] = {}
    for part in manifest.partitions:
        out = partition_folder(folder, part.rank)
        if part.opened:
            raise EngineError(
                f"The bodies of {part.nodes[0]!r} are cut into partitions, which an ONNX file "
                "cannot hold. Export from the ONNX file, which keeps control flow on the host."
            )
        if _is_provided(folder, part):
            record = read_record(PluginRecord, out)
            if providers.setdefault(record.provider, record.options) != record.options:
                raise EngineError(
                    f"Two engines give {record.provider} different options, and a session takes "
                    "only one set. Compile for one of them."
                )
        elif part.engine not in plain:
            raise EngineError(
                f"Plain ONNX Runtime cannot run the partitions of {part.engine!r}. Compile for a "
                "plugin provider and the host, as with `--engine qnn --engine cpu`."
            )
    if not providers:
        reasons = listing(dict.fromkeys(fallback.reason for fallback in manifest.fallbacks), 3)
        raise EngineError(
            "No partition is a plugin provider's, so the file would run on the CPU alone. "
            + (f"The reasons are {reasons}." if manifest.fallbacks else "Add `--engine qnn`.")
        )
    return providers


def _is_provided(folder: Path, part: CompiledPartition) -> bool:
    return (partition_folder(folder, part.rank) / PluginRecord.FILE).exists()


class _Joined:
    """A model that starts as a build's interface, and grows by a partition at a time."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._files, self._bytes = folder, manifest.files, 0
        self.model = onnx.ModelProto.FromString((folder / INTERFACE).read_bytes())
        graph = self.model.graph
        self.model.producer_name, graph.name = "passmgr", "main"
        self.opsets = {"": opsets(self.model.opset_import)[""]}
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        del graph.node[:], graph.value_info[:]
        self._embed(self.model, "")
        ends = (name for part in manifest.partitions for name in (*part.inputs, *part.outputs))
        own = [info.name for info in (*graph.input, *graph.output)]
        own += [tensor.name for tensor in graph.initializer]
        self._values, self._nodes = Namer([*ends, *own]), Namer()
        self._typed = {info.name for info in (*graph.input, *graph.output)}
        self._weights: dict[tuple[object, ...], str] = {}
        hosts = (part for part in manifest.partitions if not _is_provided(folder, part))
        self._read_by_host = {name for part in hosts for name in part.inputs}
        self._cleared: dict[str, str] = {}

    def add(self, part: CompiledPartition) -> None:
        """Append the partition's nodes, under names that no others have."""
        out = partition_folder(self._folder, part.rank)
        proto, whole = read_partition(out), self.model.graph
        graph, is_provided = proto.graph, _is_provided(self._folder, part)
        values = self._share_weights(graph)
        for name in sorted(_inner_values(graph) - {"", *part.inputs, *part.outputs, *values}):
            values[name] = self._values.fresh(name)
        if not is_provided:
            values |= {name: self._cleared[name] for name in part.inputs if name in self._cleared}
        nodes = {node.name: self._nodes.fresh(node.name) for node in nodes_of(graph) if node.name}
        rename(proto, nodes, values)
        self._embed(proto, f"{PARTITIONS}/{part.rank}/" if is_provided else f"{WEIGHTS}/")
        self._import(proto)
        self._define(proto)
        whole.node.extend(graph.node)
        whole.initializer.extend(graph.initializer)
        whole.sparse_initializer.extend(graph.sparse_initializer)
        whole.value_info.extend(graph.value_info)
        if is_provided:  # nothing infers what an EPContext node takes and makes
            ends = [info for info in (*graph.input, *graph.output) if info.name not in self._typed]
            whole.value_info.extend(ends)
            self._typed.update(info.name for info in ends)
            self.metadata |= {e.key: e.value for e in proto.metadata_props if e.value}
            for name in read_record(PluginRecord, out).halves:
                if name in self._read_by_host:
                    self._cleared[name] = self._through_float16(name)

    def _through_float16(self, name: str) -> str:
        """Append nodes that drop a value's stray last bit, and return their result."""
        graph = self.model.graph
        limits = {"min": -_LARGEST_HALF, "max": _LARGEST_HALF}  # or a mask would become infinite
        bounds = []
        if self.opsets[""] >= _CLIP_TAKES_INPUTS:
            bounds = [self._values.fresh(f"{name} ({key})") for key in limits]
            for bound, limit in zip(bounds, limits.values(), strict=True):
                graph.initializer.append(onnx.numpy_helper.from_array(np.array(limit, "f"), bound))
        steps: list[tuple[str, list[str], Mapping[str, Any]]] = [
            ("Clip", bounds, {} if bounds else limits),
            ("Cast", [], {"to": onnx.TensorProto.FLOAT16}),
            ("Cast", [], {"to": onnx.TensorProto.FLOAT}),
        ]
        last = name
        for op_type, others, attributes in steps:
            made, label = self._values.fresh(f"{name} (exact)"), self._nodes.fresh(op_type)
            graph.node.append(
                onnx.helper.make_node(op_type, [last, *others], [made], label, **attributes)
            )
            last = made
        return last

    def _share_weights(self, graph: onnx.GraphProto) -> dict[str, str]:
        """Name each weight, and drop those that an earlier partition brought."""
        names, outputs = {}, {info.name for info in graph.output}
        for position, tensor in reversed(list(enumerate(graph.initializer))):
            if (file := location_of(tensor)) and tensor.name not in outputs:
                name = tensor.name
                if (key := (file, tensor.data_type, *tensor.dims)) in self._weights:
                    del graph.initializer[position]
                else:
                    self._weights[key] = self._values.fresh(name)
                names[name] = self._weights[key]
        return names

    def _import(self, proto: onnx.ModelProto) -> None:
        versions = opsets(proto.opset_import)
        for domain in {plain_domain(node.domain) for node in nodes_of(proto.graph)}:
            if self.opsets.setdefault(domain, versions[domain]) != versions[domain]:
                raise EngineError(
                    f"The partitions have different opsets of {domain or 'ai.onnx'!r}, and a file "
                    "has only one. Compile without the engine passes that convert it."
                )

    def _define(self, proto: onnx.ModelProto) -> None:
        """Bring in the functions of the custom operators that the host computes."""
        own, whole = self.opsets[""], self.model
        others = (f for f in proto.functions if opsets(f.opset_import).get("", own) != own)
        if lacking := [*numpy_operators(proto), *(f"{f.domain}::{f.name}" for f in others)]:
            raise EngineError(
                f"Plain ONNX Runtime cannot compute {listing(lacking)}. Give an ONNX function of "
                f"opset {own} as the reference, or deploy the compiled folder."
            )
        for function in (f for f in proto.functions if f not in whole.functions):
            whole.functions.append(function)
            whole.ir_version = max(whole.ir_version, _FUNCTIONS_IR_VERSION)

    def _embed(self, proto: onnx.ModelProto, prefix: str) -> None:
        """Bring in the weights and the compiled code that lie in files of their own."""
        self._count(proto.ByteSize())
        for graph in graphs_of(proto.graph):
            for _, tensor in tensors_of(graph):
                if (file := location_of(tensor)) is not None:
                    tensor.raw_data = self._read(prefix + file)
                    tensor.ClearField("data_location")
                    del tensor.external_data[:]
        for node in (node for node in proto.graph.node if node.op_type == CONTEXT):
            given = {attribute.name: attribute for attribute in node.attribute}
            code, mode = given.get("ep_cache_context"), given.get("embed_mode")
            if code and code.s and mode and not mode.i:
                code.s, mode.i = self._read(prefix + code.s.decode()), 1

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_FILE_BYTES:
            raise OutputError(
                "The compiled model is over 2 GB, which is the limit of one ONNX file. "
                "Quantise it, or deploy the compiled folder."
            )

    def _read(self, name: str) -> bytes:
        if name not in self._files:
            raise ArtifactError(f"The compiled model has no file {name!r}. {COPY_AGAIN}")
        self._count((self._folder / name).stat().st_size)
        return (self._folder / name).read_bytes()


def _inner_values(graph: onnx.GraphProto) -> set[str]:
    """Return the names that the graph and its bodies define."""
    names: set[str] = set()
    for each in graphs_of(graph):
        names.update(info.name for info in each.input)
        names.update(tensor.name for tensor in each.initializer)
        names.update(tensor.values.name for tensor in each.sparse_initializer)
        names.update(name for node in each.node for name in node.output)
    return names
