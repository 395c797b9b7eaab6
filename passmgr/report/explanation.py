"""`passmgr.explain`, and the `Explanation` of a plan that it returns."""

import functools
import html
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from passmgr.compiler.api import options_of_call
from passmgr.engines.registry import EngineSource
from passmgr.ir.reading import ModelSource
from passmgr.ir.writing import collector_paused
from passmgr.options import Options
from passmgr.protocols.plan import Plan
from passmgr.report import exports, record, splits, text
from passmgr.report.dry_run import DryRun, dry_run
from passmgr.report.nodes import Nodes
from passmgr.report.page.content import content
from passmgr.report.page.document import document, framed
from passmgr.report.page.running import running
from passmgr.report.remedies import remedies
from passmgr.report.summary import summary
from passmgr.report.what_if import what_if

if TYPE_CHECKING:
    import networkx as nx

MOST_NODES_IN_A_NOTEBOOK = 20_000
"""A larger drawing would bloat the notebook's file."""


class Explanation:
    """A model's plan, and the reasons for it. Answers are JSON data; `str` gives the summary."""

    def __init__(self, run: DryRun, title: str | None = None) -> None:
        self._run = run
        self._title = title or run.model.graph.name or "model"
        self._nodes = Nodes(run)

    @property
    def plan(self) -> Plan:
        """The partitions and refusals as plain data."""
        return self._run.plan.plan

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """Work by engine, the lower bound and its proof, fallbacks and the costliest boundaries."""
        return summary(self._run.plan)

    def node(self, name: str) -> dict[str, Any]:
        """Return each engine's verdict on a node, the passes that touched it, and its origins.

        The name may be that of an original node, whatever became of it.
        """
        return self._nodes.story(name)

    def why_split(self, first: str, second: str) -> dict[str, Any]:
        """Return what keeps two nodes apart, such as their engines, a limit or a second path."""
        return splits.why_split(self._run.plan, self._nodes, first, second)

    def what_if(self, sets: Iterable[Iterable[str]] | None = None) -> list[dict[str, Any]]:
        """Return what the first device would save by taking more operators, the best first.

        Args:
            sets: The sets of operators to try. By default the most promising are searched for.
        """
        given = sets and [[ops] if isinstance(ops, str) else ops for ops in sets]
        return what_if(self._run, given)

    def remedies(self) -> list[dict[str, Any]]:
        """Return what fixed shapes, a lower precision or fewer host operators would gain."""
        return remedies(self._run)

    def diff(self, other: "Explanation") -> dict[str, Any]:
        """Return what differs in another plan: the counts, and the nodes that moved."""
        return record.difference(*(record.parts_of(e._run.plan) for e in (self, other)))

    def to_json(self) -> dict[str, Any]:
        """Return the summary and the plan, in the versioned form that `passmgr diff` reads."""
        plan = [part.model_dump() for part in record.parts_of(self._run.plan)]
        return record.FORMAT.wrap({**self.summary, "plan": plan})

    def to_networkx(self, *, nodes: bool = False) -> "nx.DiGraph[Any]":
        """Return the graph of partitions by rank or, with `nodes`, of nodes by name."""
        return exports.to_networkx(self._run.plan, nodes=nodes)

    def to_dot(self, *, nodes: bool = False) -> str:
        """Return the partitions in Graphviz's language; with `nodes`, with their nodes inside."""
        return exports.to_dot(self._run.plan, nodes=nodes)

    def to_html(
        self,
        *,
        dims: Mapping[str, int] | None = None,
        what_if: bool = True,
        node: str | None = None,
        why_split: tuple[str, str] | None = None,
    ) -> str:
        """Return the page that `passmgr report` writes.

        Args:
            dims: Sizes of the inputs' named dimensions, for the time line and the memory plan.
            what_if: Whether to include that table, which plans again for each row.
            node: The node to open on.
            why_split: The two nodes whose split to open on.
        """
        if node is not None:
            self._nodes.find(node)
        split = why_split and [end["name"] for end in self.why_split(*why_split)["nodes"]]
        with collector_paused():
            run = running(self._run, dims or {})
        tried = (
            {"what_if": self.what_if(), "remedies": self.remedies()}
            if what_if
            else {"what_if": None}
        )
        return self._page(asked={"node": node, "split": split}, running=run, **tried)

    def _repr_html_(self) -> str:
        if self.summary["nodes"] > MOST_NODES_IN_A_NOTEBOOK:
            return f"<pre>{html.escape(str(self))}\n\nto_html() draws a model of this size.</pre>"
        return framed(self._page(asked={"node": None}), self._title)

    def _page(self, **more: Any) -> str:
        with collector_paused():
            data = content(self._run, self._nodes, self.summary)
            return document(self._title, str(self), {**data, **more})

    def __str__(self) -> str:
        return text.summary_text(self.summary)

    def __repr__(self) -> str:
        return "<Explanation: {partitions} partitions, lower bound {lower_bound}>".format_map(
            self.summary
        )


def explain(
    model: ModelSource,
    engines: Iterable[EngineSource] | None = None,
    host_ops: Iterable[str] | None = None,
    options: Options | Mapping[str, Any] | None = None,
    *,
    passes: Iterable[Any] = (),
) -> Explanation:
    """Optimise, place and cut a model or a GE dump as `compile` would, and compile nothing.

    The arguments are those of `compile`.
    """
    run = dry_run(model, options_of_call(options, host_ops), engines, passes=passes)
    return Explanation(run, Path(model).name if isinstance(model, str | os.PathLike) else None)
