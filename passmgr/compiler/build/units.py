"""Compiling each kind of partition once, and giving every partition its share of the result."""

import itertools
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from passmgr.cleanup import delete, temporary_folder
from passmgr.compiler.build.cache import Cache, Entry, is_cached
from passmgr.compiler.build.cache_key import keeping_key
from passmgr.compiler.build.jobs import Job, empty
from passmgr.compiler.build.structural_hash import (
    Names,
    hash_in_place,
    lift_weights,
    structural_hash,
)
from passmgr.compiler.build.workers import Workers
from passmgr.compiler.plan.bound_plan import BoundPartition, standalone
from passmgr.ir.analysis.signatures import digest
from passmgr.ir.io.tensors import location_of
from passmgr.ir.structure import constant
from passmgr.protocols.errors import NodesRefused, blamed_on
from passmgr.protocols.passes import Context
from passmgr.protocols.target import Target
from passmgr.runtime.artifact.binding import Binding, Weight, write_binding
from passmgr.runtime.artifact.folder import partition_folder
from passmgr.runtime.artifact.weights import (
    PARTITIONS,
    WEIGHTS,
    holding,
    store_weights,
    weights_folder,
)
from passmgr.runtime.execution.binding import renamed

_WORK = "unfinished"


@dataclass(eq=False)
class Unit:
    """One compile. It has no `structural_hash` if nothing could be like it.

    Attributes:
        names: Those that it was compiled under.
        waiting: The partitions that need it, until it has ended.
        rank: The partition whose folder it has become.
        version: That of the compiler that made it, wherever and whenever that ran.
        is_direct: It is compiled straight into the compiled model, which is then its `folder`.
    """

    structural_hash: str | None
    folder: Path
    names: Names
    waiting: list[tuple[BoundPartition, "Share"]] | None = field(default_factory=list)
    error: Exception | None = None
    rank: int | None = None
    version: str | None = None
    is_placed: bool = False
    is_direct: bool = False


@dataclass(frozen=True)
class Share:
    """What a partition has of its own, beside the unit that it uses."""

    unit: Unit
    names: Names
    inputs: Sequence[str]
    outputs: Sequence[str]
    weights: Mapping[str, ir.TensorProtocol]

    def renaming(self, kind: str) -> dict[str, str]:
        """Return its own name for each of the unit's ``nodes`` or ``values`` that has another."""
        pairs = zip(getattr(self.unit.names, kind), getattr(self.names, kind), strict=True)
        return {theirs: own for theirs, own in pairs if theirs != own and theirs}


_Seen = dict[str, tuple[Names, Share]]
"""By `hash_in_place`: the first such partition's names as that gives them, and its share."""
Ended = Callable[[BoundPartition, Share | Exception], None]


class Units:
    """The compiles of one build, kept inside the compiled model's `folder` until `close`."""

    def __init__(self, model: ir.Model, folder: Path, workers: Workers, ctx: Context) -> None:
        self._model, self._folder, self._options = model, folder, ctx.options
        self._workers, self._count = workers, ctx.count
        self._cache = Cache(ctx.options)
        self._by_hash: dict[tuple[str, str], Unit] = {}
        self._serial = itertools.count()
        (folder / _WORK).mkdir()

    def build(self, target: Target, parts: Sequence[BoundPartition], ended: Ended) -> None:
        """Call `ended` for each partition, with its share or with what the engine raised."""
        caches = is_cached(target, self._options)
        outlines = list(map(_outline, parts))
        kinds = Counter(outlines)
        is_copied = caches or self._options.verify_engines or self._workers.are_remote
        running: dict[Job, Unit] = {}
        seen: _Seen = {}
        shown = target.title
        with blamed_on(f"The engine {shown} cannot compile"):
            key = self._workers.key(target) if caches else ""

        def jobs() -> Iterator[Job]:
            for part, outline in zip(parts, outlines, strict=True):
                is_alone = kinds[outline] == 1
                if is_alone and not (is_copied or target.needs_link):
                    unit = Unit(None, self._folder, Names(), is_direct=True)
                    unit.waiting = [(part, Share(unit, unit.names, (), (), {}))]
                    job = Job(standalone(self._model, part), self._folder, part.rank)
                    running[job] = unit
                    yield job
                    continue
                if is_alone or self._model.functions:
                    share, new = self._share(target, part, hashes=caches or not is_alone)
                else:
                    share, new = self._share_among(seen, target, part)
                unit = share.unit
                if unit.waiting is None:
                    self._give(part, share, "shared", ended)
                    continue
                unit.waiting.append((part, share))
                if new is not None and caches and self._fetch(unit, key):
                    self._end(unit, "cached", ended)
                elif new is not None:
                    running[job := Job(new, unit.folder)] = unit
                    yield job

        with (
            keeping_key(target.engine),
            closing(self._workers.compile_all(target, jobs())) as outcomes,
        ):
            for outcome in outcomes:
                unit = running.pop(outcome.job)
                unit.error, unit.version = outcome.error, outcome.version
                if unit.error is None and caches:
                    name = self._entry(unit, outcome.key or self._workers.key(target))
                    entry = Entry(unit.names, unit.version)
                    self._cache.store(name, unit.folder, entry, shown, outcome.seconds)
                self._end(unit, "compiled", ended)

    def place(self, target: Target, share: Share, rank: int) -> None:
        """Fill the folder of the partition `rank`."""
        self._count("written")
        if share.unit.is_direct:
            return
        unit, out = share.unit, partition_folder(self._folder, rank)
        compiled = partition_folder(unit.folder, 0)
        if not unit.is_placed and (unit.folder / WEIGHTS).is_dir():
            for file in list((unit.folder / WEIGHTS).iterdir()):
                file.replace(self._folder / WEIGHTS / file.name)
        unit.is_placed = True
        if target.link is None and unit.rank is None:
            unit.rank = rank
            compiled.rename(out)
        is_own = unit.rank == rank and not share.weights
        if not is_own or share.renaming("nodes") or share.renaming("values"):
            _bind(target, share, compiled, out, unit.rank or 0)

    def drop_direct(self) -> None:
        """Remove all that direct units wrote, since a new cut has other ranks and weights."""
        for name in (PARTITIONS, WEIGHTS):
            for path in list((self._folder / name).iterdir()):
                delete(path)

    def close(self) -> None:
        """Remove what no partition took."""
        shutil.rmtree(self._folder / _WORK, ignore_errors=True)
        self._cache.close()

    def _share_among(
        self, seen: _Seen, target: Target, part: BoundPartition
    ) -> tuple[Share, ir.Model | None]:
        """Do as `_share`, but extract no partition that is like one in `seen`."""
        hash_, names = hash_in_place(self._model, part, target)
        if hash_ not in seen:
            share, new = self._share(target, part, hashes=True)
            seen[hash_] = names, share
            return share, new
        theirs, first = seen[hash_]
        own = dict(zip(theirs.values, names.values, strict=True)).__getitem__
        held = {v.name: t for v in part.needs if (t := constant(v, self._model)) is not None}
        values, inputs, outputs, lifted = (
            list(map(own, each))
            for each in (first.names.values, first.inputs, first.outputs, first.weights)
        )
        weights = {name: held[name] for name in lifted}
        return Share(first.unit, Names(names.nodes, values), inputs, outputs, weights), None

    def _share(
        self, target: Target, part: BoundPartition, *, hashes: bool
    ) -> tuple[Share, ir.Model | None]:
        """Return the partition's share, and the model to compile if its unit is new."""
        alone = standalone(self._model, part)
        inputs, outputs = _ends(alone)
        weights = lift_weights(alone, target)
        hash_, names = None, Names()
        if hashes:
            hash_, names = structural_hash(alone, by_name=target.reads_names)
        unit = self._by_hash.get((target.name, hash_ or ""))
        if is_new := unit is None:
            unit = Unit(hash_, self._folder / _WORK / str(next(self._serial)), names)
            if hash_ is not None:
                self._by_hash[target.name, hash_] = unit
        assert unit is not None
        return Share(unit, names, inputs, outputs, weights), alone if is_new else None

    def _entry(self, unit: Unit, engine_key: str) -> str:
        options = self._options
        precision = options.precision_mode, options.precision_mode_v2
        return digest((unit.structural_hash, engine_key, options.soc, precision))

    def _fetch(self, unit: Unit, engine_key: str) -> bool:
        empty(unit.folder)
        if found := self._cache.fetch(self._entry(unit, engine_key), unit.folder):
            unit.names, unit.version = found
        return found is not None

    def _end(self, unit: Unit, how: str, ended: Ended) -> None:
        waiting, unit.waiting = unit.waiting or [], None
        if unit.error is not None:
            self._count("failed")
            if not unit.is_direct:
                shutil.rmtree(unit.folder, ignore_errors=True)
        for position, (part, share) in enumerate(waiting):
            self._give(part, share, "shared" if position else how, ended)

    def _give(self, part: BoundPartition, share: Share, how: str, ended: Ended) -> None:
        error = share.unit.error
        if error is None:
            self._count(how)
        elif isinstance(error, NodesRefused) and (own := share.renaming("nodes")):
            reasons = error.reasons.items()
            error = NodesRefused({own.get(n, n): renamed(why, own) for n, why in reasons})
        ended(part, share if error is None else error)


@contextmanager
def compiled_alone(model: ir.Model, target: Target, workers: Workers) -> Iterator[Share]:
    """Compile a standalone model, which may be edited, for the length of a ``with`` block."""
    inputs, outputs = _ends(model)
    weights = lift_weights(model, target)
    with temporary_folder() as folder:
        unit = Unit(None, folder / "job", Names())
        [outcome] = workers.compile_all(target, [Job(model, unit.folder)])
        unit.error = outcome.error
        yield Share(unit, Names(), inputs, outputs, weights)


@contextmanager
def loadable(target: Target, share: Share) -> Iterator[Path]:
    """Yield a folder for a partition that is not placed yet, and then leave its unit as it was."""
    folder = share.unit.folder
    out, kept = partition_folder(folder, 1), set((folder / WEIGHTS).glob("*"))
    try:
        _bind(target, share, partition_folder(folder, 0), out, 0)
        yield out
    finally:
        for path in {out, *(folder / WEIGHTS).glob("*")} - kept:
            delete(path)


def _bind(target: Target, share: Share, compiled: Path, out: Path, code: int) -> None:
    """Give the unit's code, which is in the partition `code`, the share's names and weights."""
    out.mkdir(exist_ok=True)
    nodes, values = share.renaming("nodes"), share.renaming("values")
    if target.link is not None:
        target.link(compiled, out, nodes, values, share.weights)
        return
    theirs = {own: name for name, own in values.items()}
    weights = _stored(share.weights, weights_folder(out))
    binding = Binding(
        code=code,
        inputs={name: theirs.get(name, name) for name in share.inputs},
        outputs={name: theirs.get(name, name) for name in share.outputs},
        nodes=nodes,
        weights={theirs.get(name, name): weight for name, weight in weights.items()},
    )
    write_binding(binding, out)


def _outline(part: BoundPartition) -> object:
    """Only partitions with the same one are worth hashing to see whether they are alike."""
    operators = ("" if node.domain else node.op_type for node in part.nodes)  # calls are inlined
    sizes = (dim for value in part.outputs for dim in value.shape or () if isinstance(dim, int))
    return *operators, *sizes


def _ends(model: ir.Model) -> tuple[list[str], list[str]]:
    graph = model.graph
    return [v.name or "" for v in graph.inputs], [v.name or "" for v in graph.outputs]


def _stored(weights: Mapping[str, ir.TensorProtocol], folder: Path) -> dict[str, Weight]:
    found = {}
    for proto in store_weights(holding(weights), folder).graph.initializer if weights else ():
        offset = next((int(e.value) for e in proto.external_data if e.key == "offset"), 0)
        file, shape = location_of(proto) or "", list(proto.dims)
        found[proto.name] = Weight(file=file, offset=offset, dtype=proto.data_type, shape=shape)
    return found
