"""Placing and cutting a model that has no IR: only one node of each signature is placed.

The usual code places those, and every other node goes where its like went. Whatever would look at
a node's neighbours or name raises `NeedsIr`. So does any error, for the IR to report in full.
"""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passmgr import graphs
from passmgr.compiler.plan import cut
from passmgr.compiler.plan.candidates import Candidates
from passmgr.compiler.plan.colors import Color, colors_of
from passmgr.compiler.plan.constraints import warn_of_idle_host_ops
from passmgr.compiler.plan.export import call_attributes
from passmgr.compiler.plan.layers import fits
from passmgr.compiler.plan.passes import is_legalized
from passmgr.compiler.plan.placement import Placement, place_as_asked
from passmgr.compiler.plan.quantised import DEQUANTISE, numbered_groups
from passmgr.compiler.plan.strategies import fewest
from passmgr.errors import PassmgrError
from passmgr.ir.io.attribute_check import check_attributes
from passmgr.ir.outline import outline
from passmgr.ir.structure import is_constant_node
from passmgr.ir.table import NeedsIr, NodeTable, Numbers
from passmgr.ir.writing import write_file
from passmgr.options import Options
from passmgr.options.table.own import ABOUT_THE_BUILD
from passmgr.pipeline import PassManager
from passmgr.protocols.support import Support
from passmgr.protocols.target import Target

_PASSES = "set-attributes,place,partition"
_OPTIONS = {
    *("engines", "exclude_engines", "host_ops", "fallback", "soc_version", "soc_config"),
    *("partition_strategy", "partition_mode", "topo_sorting_mode", "keep_qdq_together"),
    *("max_partition_nodes", "opt_level", "legalize", *ABOUT_THE_BUILD),
}
"""Those that are known to look at no neighbour or name, or to do nothing here."""


@dataclass(frozen=True, eq=False)
class TablePlan:
    """The partitions of a `NodeTable`. Nodes of one *kind* are placed alike.

    Attributes:
        placement: That of the model of `samples`.
        samples: The first node of each kind.
        kinds: Each node's kind.
        dag: The nodes other than Constants, in the model's order.
        nodes: The numbers of the nodes, one partition after another, each in run order.
        ends: Where each partition ends in `nodes`.
        colors: Each partition's, as a number in `palette`.
    """

    table: NodeTable
    placement: Placement
    samples: Sequence[ir.Node]
    kinds: Numbers
    dag: graphs.Dag
    nodes: Numbers
    ends: Numbers
    colors: Numbers
    palette: Sequence[Color]
    lower_bound: int

    def sizes(self) -> list[tuple[str, int, int]]:
        """Return each colour's engine, with its nodes and partitions."""
        nodes = np.bincount(self.colors, np.diff(self.ends, prepend=0)).astype(int).tolist()
        partitions = np.bincount(self.colors).tolist()
        return list(zip((c.engine for c in self.palette), nodes, partitions, strict=True))

    def fallbacks(self) -> list[tuple[str, str, list[str]]]:
        """Return `Placement.fallbacks` for the whole model, by the nodes' names."""
        kind_of = {node: kind for kind, node in enumerate(self.samples)}
        by_kind = np.argsort(self.kinds, kind="stable").astype(np.uint32)
        members = np.split(by_kind, np.cumsum(np.bincount(self.kinds))[:-1])
        found = []
        for (engine, reason), samples in self.placement.refused_nodes.items():
            nodes = np.sort(np.concatenate([members[kind_of[node]] for node in samples]))
            found.append((engine, reason, self.table.opened.file.names(nodes)))
        return sorted(found, key=lambda group: -len(group[2]))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the model with one local function for each partition. That uses up the table."""
        opened, targets = self.table.opened, self.placement.targets
        calls = [call_attributes(color, targets[color.engine]) for color in self.palette]
        regions = self.nodes, self.ends, self.colors, calls
        write_file(opened.file, opened.shelf, path, lambda file: outline(file, *regions))


def check_job(options: Options, targets: Sequence[Target], pipeline: PassManager) -> None:
    """Raise `NeedsIr` if a pass, an option or an engine needs the IR, whatever the model."""
    if str(pipeline) != _PASSES:
        raise NeedsIr("a pass may rewrite it")
    known = _OPTIONS.union(*(target.option_names for target in targets))
    for name in (name for name in options.to_dict() if name not in known):
        raise NeedsIr(f"the option {name} is given")
    for target in targets:
        if not target.by_signature or target.veto or (target.min_partition_nodes or 1) > 1:
            raise NeedsIr(f"the engine {target.name} judges nodes together")


def plan_table(
    table: NodeTable,
    options: Options,
    targets: Sequence[Target],
    check: Callable[[ir.Model], None] = lambda model: None,
) -> TablePlan:
    """Make the plan that the passes would, for a job that `check_job` has let through.

    Args:
        check: Is shown a node of each signature, and may raise `NeedsIr`.
    """
    with warnings.catch_warnings(record=True) as held:  # or the IR would give them again
        try:
            plan = _plan(table, options, targets, check)
        except (PassmgrError, graphs.GraphError) as error:
            raise NeedsIr(f"planning failed: {error}") from None
    for warning in held:
        warnings.warn(warning.message, stacklevel=2)
    return plan


def _plan(
    table: NodeTable, options: Options, targets: Sequence[Target], check: Callable[[ir.Model], None]
) -> TablePlan:
    kinds = table.signatures
    model, samples = table.sample(kinds)
    check(model)
    warn_of_idle_host_ops(model, options.host_ops)
    check_attributes([model.graph])
    candidates = Candidates(model, targets, options, Support())
    if candidates.whole or is_legalized(candidates):
        raise NeedsIr("its graph is marked not to be cut, or was legalized")
    # The graph that is cut has no Constant nodes.
    is_placed = ~np.array([is_constant_node(node) for node in samples], bool)[kinds]
    placed, number = np.flatnonzero(is_placed), np.cumsum(is_placed) - 1
    kept = is_placed[table.sources]
    edges = number[table.sources[kept]], number[table.targets[kept]], table.values[kept]
    dag, groups = graphs.Dag(len(placed), *edges[:2]), []
    if options.keep_qdq_together and any(node.op_type == DEQUANTISE for node in samples):
        like = [samples[kind] for kind in kinds[placed].tolist()]
        groups = _quantised(candidates, dag, like, edges)
    forms: list[list[int]] = []
    if groups:
        kinds, forms = _by_group(kinds, [placed[group] for group in groups])
        model, samples = table.sample(kinds)
        candidates = Candidates(model, targets, options, Support())
    candidates.quantised = {model.graph: [[samples[kind] for kind in form] for form in forms]}
    placement = place_as_asked(candidates)
    if [group.nodes for group in placement.groups[model.graph]] != candidates.quantised[
        model.graph
    ]:
        raise NeedsIr("an engine takes a pattern, or none takes a quantised group")
    sizes = dict.fromkeys(candidates.targets, 0)
    for node, count in zip(samples, np.bincount(kinds).tolist(), strict=True):
        if node in placement.engine_of:
            sizes[placement.engine_of[node]] += count
    if not fits(candidates, sizes):
        raise NeedsIr("a cap on the size of partitions is to be met by finding layers")

    mode = "atomic" if options.partition_mode == "atomic" else "composite"
    colors, index = colors_of(placement, model.graph, mode), candidates.dags[model.graph].index
    like_of = np.array([index.get(node, 0) for node in samples], np.intp)[kinds[placed]]

    def spread(by_sample: Sequence[int]) -> tuple[int, ...]:
        return tuple(np.array(by_sample, object)[like_of].tolist())

    group_of = np.full(len(placed), -1)
    for group, members in enumerate(groups):
        group_of[members] = group
    small = cut.problem_of(placement, model.graph, colors)
    problem = replace(
        small,
        dag=dag,
        colors=spread(small.colors),
        weights=small.weights and spread(small.weights),
        groups=tuple(group_of.tolist()) if groups else None,
        sizes=lambda: spread(small.sizes()),
    )
    answer = cut.strategy_of(options)(problem)
    known = answer if isinstance(answer, graphs.Partitioning) else fewest(problem)
    order, ends = cut.in_run_order(problem, answer)
    palette = [color for _, color in sorted(dict(zip(small.colors, colors, strict=True)).items())]
    own = np.array(small.colors, np.uint32)[like_of[order[ends - 1]]]
    found = dag, placed[order].astype(np.uint32), ends.astype(np.uint32), own, palette
    return TablePlan(table, placement, samples, kinds, *found, max(known.lower_bound, len(palette)))


def _quantised(
    candidates: Candidates,
    dag: graphs.Dag,
    like: Sequence[ir.Node],
    edges: Sequence[NDArray[Any]],
) -> list[list[int]]:
    """Return the quantised groups, given a node of each one's signature."""
    sources, targets, values = edges
    by_value, bounds = np.argsort(values, kind="stable"), np.arange(len(like) + 1)
    # Values are numbered in the order of the nodes that make them.
    reads = np.searchsorted(targets, bounds).tolist()
    made = np.searchsorted(sources[by_value], bounds).tolist()
    makers, readers, results = (
        sources.tolist(),
        targets[by_value].tolist(),
        values[by_value].tolist(),
    )

    def readers_of(node: int) -> list[list[int]]:
        found: dict[int, dict[int, None]] = {}
        for edge in range(made[node], made[node + 1]):
            found.setdefault(results[edge], {})[readers[edge]] = None
        return list(map(list, found.values()))

    def sources_of(node: int) -> list[int]:
        return makers[reads[node] : reads[node + 1]]  # type: ignore[no-any-return]

    return numbered_groups(dag, like, sources_of, readers_of, *candidates.group_limits)


def _by_group(kinds: Numbers, groups: Sequence[NDArray[Any]]) -> tuple[Numbers, list[list[int]]]:
    """Give the members of alike groups kinds of their own. Return those of each form of group."""
    refined, count = kinds.copy(), int(kinds.max()) + 1
    forms: dict[bytes, range] = {}
    for group in groups:
        if (key := kinds[group].tobytes()) not in forms:
            forms[key] = range(count, count := count + len(group))
        refined[group] = forms[key]
    dense = (np.cumsum(np.bincount(refined) > 0) - 1).astype(np.uint32)
    return dense[refined], [dense[form].tolist() for form in forms.values()]
