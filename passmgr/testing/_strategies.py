"""Hypothesis strategies for graphs and models."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import onnx
from numpy.typing import DTypeLike

from passmgr.errors import ModelError, OptionError, PassmgrError
from passmgr.graphs import Dag
from passmgr.ir.protos import nodes_of, schema_of
from passmgr.testing._builder import NUMPY_TYPES, Style
from passmgr.testing._generating import (
    GENOME_BYTES,
    Generator,
    every_opset,
    known_operators,
    unknown_operator,
)
from passmgr.testing._samples import DEFAULT_OPSET, Sample, parse_model
from passmgr.testing._sweep import PATTERN, Sweep

try:
    import hypothesis
    from hypothesis import strategies as st
except ImportError:
    raise PassmgrError(
        "Generating models needs Hypothesis. Install it with `pip install 'passmgr[testing]'`."
    ) from None

_USUAL_OPSETS = (DEFAULT_OPSET,) * 6 + (17, 13, 21) * 2
_SWEEP = "_passmgr_sweep"


class _ShownDag(Dag):
    def __repr__(self) -> str:
        sources, targets = self.edges()
        return f"Dag({self.num_nodes}, {sources.tolist()}, {targets.tolist()})"


def dags(
    min_nodes: int = 0, max_nodes: int = 12, *, shuffled: bool = True
) -> st.SearchStrategy[Dag]:
    """Generate a `passmgr.graphs.Dag`, in which edges may repeat. It prints as the call to make it.

    Args:
        shuffled: Number the nodes in any order, and not only so that each edge goes up.
    """
    if not 0 <= min_nodes <= max_nodes:
        raise OptionError(f"dags needs 0 <= min_nodes <= max_nodes, not {min_nodes}, {max_nodes}.")

    @st.composite
    def graphs(draw: st.DrawFn) -> Dag:
        # Each node lists how far back its sources are, so that deleting one keeps the rest alike.
        reach = st.integers(0, 2) | st.integers(0, max_nodes)
        nodes = draw(st.lists(st.lists(reach, max_size=4), min_size=min_nodes, max_size=max_nodes))
        order = list(range(len(nodes)))
        order = draw(st.permutations(order)) if shuffled else order
        edges = [(k - 1 - back % k, k) for k, backs in enumerate(nodes) if k for back in backs]
        return _ShownDag(len(nodes), [order[a] for a, _ in edges], [order[b] for _, b in edges])

    return graphs()


def models(
    *,
    ops: Iterable[str] | None = None,
    pattern: str | None = None,
    dtypes: Iterable[DTypeLike] | None = None,
    opsets: Iterable[int] | None = None,
    control_flow: bool = True,
    symbolic: bool = True,
    awkward: bool = True,
    min_steps: int = 1,
    max_steps: int = 12,
) -> st.SearchStrategy[Sample]:
    """Generate a `Sample`: a model that ONNX's checker accepts, with inputs that it runs on.

    Args:
        ops: The operators to draw from; by default all that ONNX Runtime runs, and the chains of
            them that optimisers look for. Others appear only to make operands, as Shape does.
        pattern: A graph in ONNX text, planted in every model. Other nodes may feed it, and read its
            inner results. Its inputs fit their declarations; ``float[]`` takes any shape.
            In some models its nodes have other attributes.
        dtypes: Of inputs, constants and casts: numpy's booleans, integers and floats. By default
            all of them, and between casts every other type that an operator takes.
        opsets: Each model imports one of them. By default any from 9, or the pattern's own.
        control_flow: Add If, Loop and Scan, nested and with captures.
        symbolic: Give inputs named dimensions, which take several sizes, 1 and 0 among them.
        awkward: Put signed zeros, NaN, infinities and extreme numbers in inputs and constants.
        min_steps: A step adds one operator or the pattern, or nothing if that would not run.
        max_steps: The most steps.

    Raises:
        PassmgrError: No model can be made that way.
    """
    known = every_opset()
    planted = None if pattern is None else parse_model(pattern)
    types = NUMPY_TYPES if dtypes is None else tuple(map(_dtype, _listed(dtypes)))
    if opsets is not None:
        versions = _listed(opsets)
    else:
        versions = [*_USUAL_OPSETS, *known] if planted is None else [_opset_of(planted)]
    if not (types and versions and all(version in known for version in versions)):
        raise OptionError(f"models needs a type, and opsets from {known[0]} to {known[-1]}.")
    if not 1 <= min_steps <= max_steps:
        raise OptionError(
            f"models needs 1 <= min_steps <= max_steps, not {min_steps}, {max_steps}."
        )
    chosen = None if ops is None else tuple(_listed(ops))
    if chosen == () and planted is None:
        raise OptionError("models needs an operator or a pattern.")
    style = Style(types, symbolic, awkward, every_type=dtypes is None)
    graph = None if planted is None else planted.graph.SerializeToString()
    generator = Generator(chosen, graph, style, control_flow)
    sweep = Sweep(generator, tuple(dict.fromkeys(versions)))
    for op in dict.fromkeys(chosen or ()):
        if op not in known_operators():
            raise unknown_operator(op)
        if not sweep.cases(op, "plain"):
            raise _cannot_make(op)
    if planted is not None:
        _check_pattern(sweep, planted.graph)
    elif chosen and opsets is None:
        versions = [v for v in versions if any("::" in op or schema_of("", op, v) for op in chosen)]
    genome = st.binary(min_size=GENOME_BYTES, max_size=GENOME_BYTES)
    before = (max_steps - 1) // 2
    least = (min_steps - 1) // 2
    built = st.builds(
        generator.draw,
        st.sampled_from(versions),
        st.lists(genome, min_size=least, max_size=before),
        genome,
        st.lists(genome, min_size=min_steps - 1 - least, max_size=max_steps - 1 - before),
    )
    samples = built.filter(lambda sample: sample is not None)
    setattr(samples, _SWEEP, sweep)
    return cast("st.SearchStrategy[Sample]", samples)


def sweep_of(samples: st.SearchStrategy[Sample]) -> Sweep | None:
    """Return the sweep of what `models` returned. A strategy made from that has none."""
    return vars(samples).get(_SWEEP)


def _opset_of(pattern: onnx.ModelProto) -> int:
    """Return the opset of its header or, if it has none that would do, the first that does."""
    stated = next((entry.version for entry in pattern.opset_import if not entry.domain), 0)
    ops = {node.op_type for node in nodes_of(pattern.graph) if not node.domain}
    later = range(stated, every_opset().stop)
    return next((v for v in later if all(schema_of("", op, v) for op in ops)), stated)


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | int | type) else list(items)


def _dtype(name: DTypeLike) -> np.dtype[Any]:
    try:
        dtype = np.dtype(name)
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind not in "biuf" or dtype.isbuiltin != 1 or dtype.itemsize > 8:
        raise OptionError(f"models cannot make {name!r}. Give a type such as 'float32' or 'int64'.")
    return dtype


def _cannot_make(op: str) -> OptionError:
    return OptionError(
        f"models cannot make a {op} that runs, with these types and opsets. "
        "Write one in ONNX text, and give that as `pattern`."
    )


def _check_pattern(sweep: Sweep, graph: onnx.GraphProto) -> None:
    known = {"", *(info.name for info in graph.input), *(w.name for w in graph.initializer)}
    for node in graph.node:
        for name in set(node.input) - known:
            raise ModelError(
                f"In the pattern, node {node.name!r} reads {name!r} before it is made."
            )
        known.update(node.output)
    is_whole = bool(graph.output) and graph.output[0].name in known
    if not (is_whole and sweep.cases(PATTERN, "plain")):
        raise ModelError(
            f"The pattern does not run in ONNX Runtime, at opset {sweep.opsets[0]} and on "
            "made-up inputs. It must work on small tensors of numbers or booleans."
        )


def drawn(samples: st.SearchStrategy[Sample], examples: int | None) -> list[Sample]:
    """Return models of the strategy, the same ones each time."""
    found: list[Sample] = []

    @hypothesis.settings(
        max_examples=examples or hypothesis.settings().max_examples,
        deadline=None,
        database=None,
        derandomize=True,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(samples)
    def keep(sample: Sample) -> None:
        found.append(sample)

    keep()
    return found
