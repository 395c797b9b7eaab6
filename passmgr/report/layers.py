"""The repeated layers of a plan, and why it is cut between them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from passmgr.errors import listing
from passmgr.wording import one_line, plural

if TYPE_CHECKING:
    import onnx_ir as ir

    from passmgr.compiler.plan.bound_plan import BoundPlan

_FAMILIES_SHOWN = 8
_CAUSES = {
    "split_layers": "split_layers cuts between repeated layers, so that alike ones compile once:",
    "max_partition_nodes": "The size cap cuts between repeated layers, so less is compiled:",
    "pipeline_stages": "The stages end between repeated layers:",
}


def layers(plan: "BoundPlan") -> dict[str, Any] | None:
    """Return the option that cuts between layers and their families, or None if none does."""
    placement = plan.placement
    options, main = placement.candidates.options, placement.candidates.model.graph
    cut = list(dict.fromkeys(part.graph for part in plan.partitions if part.block))
    if options.split_layers or cut:
        cause = "split_layers" if options.split_layers else "max_partition_nodes"
    elif placement.stage_of and _has_whole_layers(plan, main):
        cause, cut = "pipeline_stages", [main]
    else:
        return None
    families: dict[tuple[ir.Graph, int], list[Sequence[ir.Node]]] = {}
    for graph in cut:
        found = placement.layers[graph]
        for block, family in zip(found.blocks, found.families, strict=True):
            if family >= 0:
                families.setdefault((graph, family), []).append(block)
    engines = {placement.engine_of[node] for blocks in families.values() for node in blocks[0]}
    return {
        "cause": cause,
        "families": [
            {
                "graph": graph.name,
                "layers": len(blocks),
                "nodes": len(blocks[0]),
                "ends": [block[-1].name for block in blocks],
            }
            for (graph, _), blocks in families.items()
        ],
        "embed_weights": sorted(e for e in engines if not placement.targets[e].weights_as_inputs),
    }


def layer_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yield the data of `layers` as text."""
    if (found := summary["layers"]) is None:
        return
    if not (families := found["families"]):
        yield "split_layers cuts nothing: the model has no layers that repeat."
        return
    yield _CAUSES[found["cause"]]
    for family in families[:_FAMILIES_SHOWN]:
        size, end = plural(family["nodes"], "node"), family["ends"][0]
        yield one_line(f"{family['layers']:>7,}  of {size} each; the first ends at {end!r}")
    if len(families) > _FAMILIES_SHOWN:
        yield "--json has the other families."
    if found["embed_weights"] and found["cause"] != "pipeline_stages":
        yield (
            f"On {listing(found['embed_weights'])} the weights are part of the compile, so layers "
            "with different weights are still compiled one by one."
        )


def _has_whole_layers(plan: "BoundPlan", graph: "ir.Graph") -> bool:
    found, stage_of = plan.placement.layers.get(graph), plan.placement.stage_of
    return found is not None and all(len({stage_of[n] for n in b}) == 1 for b in found.blocks)
