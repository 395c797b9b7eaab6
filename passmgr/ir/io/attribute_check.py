"""Check the attributes that a model brings in its ``metadata_props``."""

import difflib
import reprlib
import warnings
from collections.abc import Container, Iterable, Iterator
from typing import Any

import onnx_ir as ir

from passmgr.errors import ModelError, OptionError, PassmgrWarning
from passmgr.ir import catalogue, keys, slots

_MOST_FAULTS_SHOWN = 20
_MOST_NAMES_COMPARED = 1000


def check_attributes(
    graphs: Iterable[ir.Graph], skip: Container[tuple[keys.Holder, str]] = ()
) -> set[str]:
    """Refuse ill-typed attributes, and warn once of each that is misspelt or misplaced.

    Of GE's names, only those that start with an underscore are checked: in metadata, a plain
    word such as ``axis`` may be anybody's.

    Args:
        graphs: The graphs to check, with their own nodes and values. Bodies are not entered.
        skip: Attributes that are about to be overwritten, by holder and name.

    Returns:
        The names of the declared keys that occur.

    Raises:
        ModelError: naming each bad attribute and its holder.
    """
    declared = keys.declared()
    seen: set[tuple[str, str]] = set()
    faults: list[str] = []
    for kind, holder in _holders(graphs):
        for name in holder.metadata_props:
            key = declared.get(name)
            if (key is None and not name.startswith("_")) or (holder, name) in skip:
                continue
            if (kind, name) not in seen and (key or len(seen) < _MOST_NAMES_COMPARED):
                seen.add((kind, name))
                if doubt := _doubt(name, key, kind):
                    message = f"The attribute {name!r} of {kind} {holder.name!r} {doubt}"
                    warnings.warn(message, PassmgrWarning, stacklevel=2)
            if fault := _fault(name, key, kind, holder):
                faults.append(fault)
    if faults:
        rest = len(faults) - _MOST_FAULTS_SHOWN
        more = [f"{rest:,} more are wrong."] if rest > 0 else []
        way_out = "Correct the model's metadata, or override it with a rule in `attributes`."
        raise ModelError("\n".join([*faults[:_MOST_FAULTS_SHOWN], *more, way_out]))
    return {name for _, name in seen if name in declared}


def _holders(graphs: Iterable[ir.Graph]) -> Iterator[tuple[str, keys.Holder]]:
    for graph in graphs:
        yield "graph", graph
        given = dict.fromkeys((*graph.inputs, *graph.initializers.values()))
        yield from (("value", value) for value in filter(slots.marks, given))
        for node in slots.nodes(graph):
            if slots.marks(node):
                yield "node", node
            for value in filter(slots.marks, slots.outputs(node)):
                yield "value", value


def _doubt(name: str, key: keys.Key[Any] | None, kind: str) -> str | None:
    if key is not None:
        return None if key.on == kind else f"does nothing there: it belongs on a {key.on}."
    if name in catalogue.entries():
        return None
    near = difflib.get_close_matches(name[:80], keys.declared(), n=1, cutoff=0.85)
    return f"is unknown. Did you mean {near[0]!r}?" if near else None


def _fault(name: str, key: keys.Key[Any] | None, kind: str, holder: keys.Holder) -> str | None:
    if key is not None and key.on == kind:
        try:
            key.get(holder)
        except OptionError as error:
            return str(error)
        return None
    entry = catalogue.entries().get(name)
    if entry is None or not entry.types or not entry.storable:
        return None
    text = holder.metadata_props[name]
    if any(catalogue.decode(text, type_name) is not None for type_name in entry.types):
        return None
    return (
        f"The attribute {name!r} of {kind} {holder.name!r} must be {entry.type},"
        f" not {reprlib.repr(text)}."
    )
