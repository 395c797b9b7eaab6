"""Asking an execution provider which nodes it takes, as seldom as possible.

A provider answers only by opening a session, and judges a node by its neighbours. So a question
is a connected piece of a graph, without its names and its weights. The new pieces of a model share
one session, and every answer is kept on disk.
"""

import functools
import inspect
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import pydantic

from passmgr import Verdict
from passmgr.errors import ArtifactError, OutputError
from passmgr.sdk.engines import (
    Format,
    RefusalKind,
    cache_home,
    file_hash,
    replacing,
    temporary_folder,
)
from passmgr.sdk.evaluation import ort
from passmgr.sdk.graph import (
    Signatures,
    constant,
    digest,
    is_after,
    is_constant_node,
    op_name,
    reads,
    results,
)
from passmgr.sdk.protos import to_proto
from passmgr.sdk.rewriting import extract
from passmgr.sdk.weights import Location, holds_weight

FORMAT = Format(what="provider's answer", name="passmgr-provider-answer")
MOST_ANSWERS = 4096
"""For each compiler and its settings. Past it, the oldest go."""
_LARGEST_SHOWN = 2**16
"""A weight of more elements is shown to the provider as zeros."""
_ZEROS = "zeros"
_NODE = re.compile(r"n(\d+)_(?:_token_\d+)*")
"""What a node is called in a question. A change of layout adds to the name."""


@dataclass(frozen=True)
class Reply:
    """What a session showed, by the names of nodes.

    Attributes:
        fused: Sets of nodes that became one operator.
    """

    taken: Collection[str]
    left: Collection[str]
    reasons: Mapping[str, str] = field(default_factory=dict)
    fused: Sequence[Collection[str]] = ()


class Answer(NamedTuple):
    """Why a node is refused, if it is, or else the place in its piece of one fused with it."""

    reason: str = ""
    kind: RefusalKind = "other"
    leader: int | None = None


_Piece = Sequence[ir.Node]
_STORED = pydantic.TypeAdapter(dict[str, list[Answer]])


def answers_folder() -> Path:
    """Return the folder of remembered answers. Deleting it forgets them."""
    return cache_home() / "answers"


class Asker:
    """Asks one provider about the nodes of one model.

    Args:
        key: Stands for the provider's version and settings.
        ask: Opens a session on a model, given a scratch folder that holds its external data.
        explain: Words the refusal of a node, given the provider's own reason or "".
    """

    def __init__(
        self,
        model: ir.Model,
        key: str,
        ask: Callable[[onnx.ModelProto, Path], Reply],
        explain: Callable[[ir.Node, str], Answer],
    ) -> None:
        self._model, self._ask, self._explain = model, ask, explain
        code = _hash_of(__file__), _hash_of(inspect.getfile(explain))
        self._folder = answers_folder() / digest((key, ort.VERSION, code))
        self._signatures = Signatures(model)

    def verdicts(self, nodes: Sequence[ir.Node]) -> dict[ir.Node, Verdict]:
        """Judge the nodes, which are in running order, as if the model had no others."""
        pieces = _connected(nodes)
        verdicts: dict[ir.Node, Verdict] = {}
        fused: dict[ir.Node, tuple[int, int]] = {}
        for number, (piece, answers) in enumerate(zip(pieces, self._answers(pieces), strict=True)):
            for node, (reason, kind, leader) in zip(piece, answers, strict=True):
                verdicts[node] = Verdict.no(reason, kind) if reason else Verdict.yes()
                if leader is not None and not reason:
                    fused[node] = number, leader
        # A fusion must stay whole only if some node of it is refused alone.
        alone = zip(fused.values(), self._answers([[node] for node in fused]), strict=True)
        needed = {match for match, (answer,) in alone if answer.reason}
        return verdicts | {n: Verdict.yes(together=m) for n, m in fused.items() if m in needed}

    def _answers(self, pieces: Sequence[_Piece]) -> list[list[Answer]]:
        keys = [self._key(piece) for piece in pieces]
        distinct = dict(zip(keys, pieces, strict=True))
        known = {key: self._recall(key, len(piece)) for key, piece in distinct.items()}
        if new := [key for key, answers in known.items() if not answers]:
            found = dict(zip(new, self._find([distinct[key] for key in new]), strict=True))
            self._remember(found)
            known |= found
        return [known[key] for key in keys]

    def _key(self, piece: _Piece) -> str:
        numbers: dict[ir.Value | None, int] = {}
        operands = (value for node in piece for value in (*node.inputs, *node.outputs))
        wiring = [numbers.setdefault(value, len(numbers)) for value in operands]
        # Zero points and tables of indices can decide an answer, as weights cannot.
        tensors = (constant(value, self._model) for value in numbers if value)
        tables = [
            t.tobytes()
            for t in tensors
            if t is not None and t.dtype.is_integer() and t.size <= _LARGEST_SHOWN
        ]
        leaving = [numbers[value] for value in _leaving(piece)]
        return digest((self._signatures.of_all(piece), wiring, leaving, tables))

    def _find(self, pieces: Sequence[_Piece]) -> list[list[Answer]]:
        """Ask about all the pieces at once and, where that fails, about halves."""
        nodes = [node for piece in pieces for node in piece]
        try:
            with temporary_folder() as folder:
                reply = self._ask(self._question(pieces, folder), folder)
        except ort.RuntimeRefusal as error:
            if len(nodes) == 1:
                return [[self._explain(nodes[0], _nameless(str(error)))]]
            if (half := len(pieces) // 2) > 0:
                return self._find(pieces[:half]) + self._find(pieces[half:])
            half = len(nodes) // 2
            first, second = self._answers([nodes[:half], nodes[half:]])
            return [first + [a._replace(leader=a.leader and a.leader + half) for a in second]]
        taken, left = _numbers(reply.taken), _numbers(reply.left)
        reasons = {k: _nameless(why) for n, why in reply.reasons.items() for k in _numbers([n])}
        # The runtime inlines functions and moves transposes, so some nodes lose their names.
        if any(not _NODE.fullmatch(name) for name in reply.left):
            left |= {0} if len(nodes) == 1 else set()
            lost = [k for k in range(len(nodes)) if k not in taken and k not in left]
        else:
            lost = []
        alone = dict(zip(lost, self._alone([nodes[k] for k in lost]), strict=True))
        leaders = _leaders(map(_numbers, reply.fused))

        def answer(number: int, start: int) -> Answer:
            if number in left:
                return self._explain(nodes[number], reasons.get(number, ""))
            leader = leaders[number] - start if number in leaders else None
            return alone.get(number, Answer(leader=leader))

        starts = itertools.accumulate(map(len, pieces), initial=0)
        return [[answer(k, a) for k in range(a, b)] for a, b in itertools.pairwise(starts)]

    def _alone(self, nodes: Sequence[ir.Node]) -> list[Answer]:
        keys = [self._key([node]) for node in nodes]
        found = {k: self._find([[node]]) for k, node in dict(zip(keys, nodes, strict=True)).items()}
        return [found[key][0][0] for key in keys]

    def _question(self, pieces: Sequence[_Piece], folder: Path) -> onnx.ModelProto:
        """Return the pieces side by side. Large weights of one shape become one, of zeros."""
        graph = ir.Graph([], [], nodes=[], opset_imports={}, name="question")
        large: dict[object, ir.Value] = {}
        serial = (f"v{number}" for number in itertools.count())
        for piece in pieces:
            inside = set(piece)
            needs = dict.fromkeys(v for n in piece for v in reads(n) if v.producer() not in inside)
            part = extract(self._model, piece, needs, _leaving(piece), "piece").graph
            graph.opset_imports.update(part.opset_imports)
            nodes, inputs, outputs = list(part), list(part.inputs), list(part.outputs)
            weights = list(part.initializers.values())
            for held in (part.inputs, part.outputs, part.initializers):
                held.clear()
            part.remove(nodes)
            for value in (*inputs, *(value for node in nodes for value in results(node))):
                value.name = next(serial)
            for value in weights:
                tensor = value.const_value
                assert tensor is not None
                if tensor.size > _LARGEST_SHOWN:
                    first = large.setdefault((tensor.dtype, tensor.shape.numpy()), value)
                    if first is not value:
                        value.replace_all_uses_with(first)
                        continue
                # Naming a value names its tensor, which the model shares.
                value.const_value, value.name = None, next(serial)
                value.const_value = _stand_in(tensor)
                graph.register_initializer(value)
            graph.inputs.extend(inputs)
            graph.extend(nodes)
            graph.outputs.extend(outputs)
        for number, node in enumerate(graph):
            node.name = f"n{number}_"
        with (folder / _ZEROS).open("wb") as file:
            file.truncate(max((v.const_value.nbytes for v in large.values()), default=0))  # type: ignore[union-attr]
        question = ir.Model(graph, ir_version=max(self._model.ir_version, 4))
        proto = to_proto(question, lambda t: Location(_ZEROS) if t.size > _LARGEST_SHOWN else None)
        ort.lower_opset(proto)
        return proto

    def _recall(self, key: str, count: int) -> list[Answer]:
        with suppress(ArtifactError):
            answers = FORMAT.read(self._folder / f"{key}.json", _STORED.validate_python)
            if len(answers.get("answers", ())) == count:
                return answers["answers"]
        return []

    def _remember(self, found: Mapping[str, list[Answer]]) -> None:
        with suppress(OutputError, OSError):  # the compile cache warns of such a folder
            for key, answers in found.items():
                with replacing(self._folder / f"{key}.json") as path:
                    path.write_text(json.dumps(FORMAT.wrap({"answers": answers})))
            files = list(self._folder.glob("*.json"))
            if len(files) > MOST_ANSWERS:
                for path in sorted(files, key=lambda f: f.stat().st_mtime_ns)[: len(files) // 4]:
                    path.unlink()


def is_asked(node: ir.Node) -> bool:
    """Tell whether the node is one that a partition could hold."""
    return not is_constant_node(node) and not is_after(node)


def refused_by(provider: str, node: ir.Node, reason: str = "") -> Answer:
    """Word a refusal of which nothing more is known."""
    return Answer(f"{provider} does not take this {op_name(node)}{reason and ': '}{reason}")


@functools.cache
def _hash_of(source: str) -> str:
    """An answer holds our own words too. Code that was typed in has no file."""
    return file_hash(Path(source)) if Path(source).is_file() else source


def _stand_in(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """Return a tensor of its own, which for floats that are weights holds only ones."""
    shape = ir.Shape(tensor.shape.numpy())
    if tensor.size > _LARGEST_SHOWN or not (
        tensor.dtype.is_floating_point() and holds_weight(tensor)
    ):
        return ir.LazyTensor(lambda: tensor, tensor.dtype, shape)
    return ir.Tensor(np.ones(shape.numpy(), tensor.dtype.numpy()), tensor.dtype)


def _leaving(piece: _Piece) -> list[ir.Value]:
    inside = set(piece)
    return [
        value
        for node in piece
        for value in results(node)
        if value.is_graph_output() or not (value.uses() and inside.issuperset(value.consumers()))
    ]


def _connected(nodes: Sequence[ir.Node]) -> list[list[ir.Node]]:
    places = {node: place for place, node in enumerate(nodes)}
    makers = ((value.producer() for value in node.inputs if value) for node in nodes)
    leaders = _leaders(
        {k, *(places[m] for m in own if m in places)} for k, own in enumerate(makers)
    )
    pieces: dict[int, list[ir.Node]] = {}
    for place, node in enumerate(nodes):
        pieces.setdefault(leaders[place], []).append(node)
    return list(pieces.values())


def _leaders(sets: Iterable[Collection[int]]) -> dict[int, int]:
    """Join the sets that overlap, and return the least member of each number's set."""
    parents: dict[int, int] = {}

    def root(number: int) -> int:
        while (parent := parents.setdefault(number, number)) != number:
            parents[number] = number = parents[parent]
        return number

    for members in sets:
        roots = set(map(root, members))
        parents |= dict.fromkeys(roots, min(roots, default=0))
    return {number: root(number) for number in list(parents)}


def _numbers(names: Iterable[str]) -> set[int]:
    return {int(match[1]) for name in names if (match := _NODE.fullmatch(name))}


def _nameless(reason: str) -> str:
    """Leave out the names that a question gave, so that alike refusals group."""
    return " ".join(re.sub(r"[`'\"(]?\b(n\d+_|v\d+)\w*[`'\")]?", "", reason).split())[:300]
