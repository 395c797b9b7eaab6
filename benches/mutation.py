"""How many planted faults the test kit catches with its default settings.

A mutant is a pass, or an engine, that drops or changes one attribute of one operator. The mutants
come from ONNX's schemas. All count, but for those that `EQUIVALENT` gives a reason for.
"""

import argparse
import random
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from common import Report, duration

import passmgr
from passmgr.ir.ort import newest_opset
from passmgr.ir.protos import nodes_of
from passmgr.ir.structure import all_nodes
from passmgr.testing import CheckFailed, check_engine, check_pass, models, parse_model
from passmgr.testing._worker import reference_runs

EQUIVALENT = {
    "ONNX Runtime cannot run it": r"(ImageDecoder|SwiGLU)\..*|(RNN|GRU|LSTM)\.layout .*",
    "ONNX Runtime ignores it": r"CastLike\.round_mode .*",
    "the weight's shape says the same": r"\w*Conv\w*\.kernel_shape drop .*",
    "it only sets the precision of inner steps, or how work is cut up": (
        r"\w+\.(stash_type|softmax_precision|chunk_size) .*"
    ),
    "it has no effect in inference": r"Dropout\.ratio .*",
    "sorted results are right either way": r"TopK\.sorted drop .*",
    "an engine is given a constant as a weight": r"Constant\..* engine",
    "a body has no other value to be given": r"\w+\.(body|then_branch|else_branch) change .*",
}
"""Patterns of mutants that cannot change a result, by reason."""
WORDS = (
    "SAME_UPPER SAME_LOWER VALID",
    "nearest linear cubic",
    "bilinear bicubic",
    "reflect edge wrap",
    "zeros border reflection",
    "add mul max min",
    "floor ceil round_prefer_ceil round_prefer_floor",
    "align_corners asymmetric pytorch_half_pixel tf_crop_and_resize half_pixel_symmetric",
    "output_half_pixel half_pixel",
    "forward reverse bidirectional",
    "not_larger not_smaller",
    "sum mean none",
    "LEFT RIGHT",
    "LOWER UPPER",
    "CRD DCR",
    "TF IDF TFIDF",
    "up down",
    "gated delta gated_delta",
)
"""A changed word becomes the next of its line, and any other word its attribute's default."""


@dataclass(frozen=True)
class Fault:
    """One attribute of one operator, and what happens to it."""

    op: str
    attribute: str
    kind: str
    default: bytes = b""

    def plant(self, model: ir.Model) -> bool:
        """Spoil each node that has the attribute, and tell whether there was one."""
        found = [n for n in all_nodes(model.graph) if n.op_type == self.op]
        found = [node for node in found if self.attribute in node.attributes]
        for node in found:
            old = node.attributes.pop(self.attribute)
            if self.kind == "change":
                node.attributes.add(ir.Attr(old.name, old.type, self._changed(old.value)))
        return bool(found)

    def _changed(self, value: Any) -> Any:
        """Return a near value, which is valid if that is easily had."""
        if isinstance(value, str):
            words = next((line.split() for line in WORDS if value in line.split()), None)
            fallback = self.default.decode() if self.default.decode() != value else ""
            return words[words.index(value) - 1] if words else fallback or value[::-1] + "x"
        if isinstance(value, int):
            return value - 1 if value > 0 else value + 1
        if isinstance(value, float):
            return value * 0.5 if value else 0.5
        if isinstance(value, ir.TensorProtocol):
            return ir.tensor((value.numpy() + 1).astype(value.numpy().dtype))
        items = list(value)
        return items[::-1] if items != items[::-1] else [self._changed(items[0]), *items[1:]]


@dataclass(frozen=True)
class MutantPass(passmgr.Pass):
    """Plants a fault."""

    name = "mutant"
    op: str
    attribute: str
    kind: str
    default: str

    def run(self, model: ir.Model, ctx: Any) -> bool:
        return Fault(self.op, self.attribute, self.kind, self.default.encode()).plant(model)


@dataclass(frozen=True)
class MutantEngine:
    """ONNX Runtime for one operator, behind a parser with a fault."""

    name = "mutant"
    fault: Fault

    def support(self, model: ir.Model) -> dict[ir.Node, passmgr.Verdict]:
        """Take the operator, and what its bodies hold."""
        lacks = passmgr.Verdict.no("it has no such kernel", "operator")
        return {
            node: passmgr.Verdict.yes()
            if node.op_type == self.fault.op or node.graph is not model.graph
            else lacks
            for node in all_nodes(model.graph)
        }

    def compile(self, part: ir.Model, out: Path) -> None:
        self.fault.plant(part)
        for value in part.graph.outputs:
            value.shape = None
        ir.save(part, out / "model.onnx")

    def load(self, out: Path) -> "Loaded":
        return Loaded(onnx.load(out / "model.onnx"))


class Loaded:
    """Runs in the kit's child process, since a wrong attribute can make ONNX Runtime abort."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.inputs = model, list[Mapping[str, Any]]()

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Repeat the earlier runs too, as they moved a random operator on."""
        self.inputs.append(inputs)
        return reference_runs(self.model, self.inputs, made_up=False)[-1][1]


def faults() -> Iterator[Fault]:
    """Yield both faults for each attribute that any operator has in opsets from 9."""
    found: dict[tuple[str, str], bytes] = {}
    for op in sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain}):
        for opset in (v for v in range(9, newest_opset() + 1) if onnx.defs.has(op, v)):
            if not (schema := onnx.defs.get_schema(op, opset)).deprecated:
                found |= {(op, n): a.default_value.s for n, a in sorted(schema.attributes.items())}
    for (op, name), default in found.items():
        yield from (Fault(op, name, kind, default) for kind in ("drop", "change"))


def outcome(fault: Fault, where: str) -> tuple[int, bool] | None:
    """Return the nodes of the model that the kit shows and whether it ran, or None if it passes."""
    try:
        if where == "pass":
            check_pass(
                MutantPass(fault.op, fault.attribute, fault.kind, fault.default.decode()), models()
            )
        else:
            check_engine(MutantEngine(fault))
    except CheckFailed as failure:
        shown = re.search(r"(?:Before|The model):\n(.*?\n})(\n|$)", str(failure), re.DOTALL)
        if shown and fault.attribute in shown[1]:
            is_silent = "output '" in str(failure).partition("\n\n")[0]
            return len(nodes_of(parse_model(shown[1]).graph)), is_silent
    return None


def main() -> None:
    """Run the mutants, and list those that survive."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="run so many mutants, drawn with the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", default="", help="run only the mutants that match")
    report = Report(parser)
    arguments = report.arguments
    mutants = {
        f"{fault.op}.{fault.attribute} {fault.kind} {where}": (fault, where)
        for where in ("pass", "engine")
        for fault in faults()
    }
    left_out = {
        reason: [name for name in mutants if re.fullmatch(pattern, name)]
        for reason, pattern in EQUIVALENT.items()
    }
    excused = {name for names in left_out.values() for name in names}
    names = [name for name in mutants if name not in excused and re.search(arguments.match, name)]
    if arguments.sample:
        names = random.Random(arguments.seed).sample(names, min(arguments.sample, len(names)))
    start = time.perf_counter()
    outcomes = {name: outcome(*mutants[name]) for name in names}
    seconds = time.perf_counter() - start

    def row(title: str, *words: str) -> list[object]:
        tried = [found for name, found in outcomes.items() if set(words) <= set(name.split())]
        caught = [found for found in tried if found]
        sizes = [nodes for nodes, _ in caught]
        share = f"{len(caught) / max(len(tried), 1):.1%}"
        silent = sum(is_silent for _, is_silent in caught)
        return [title, len(tried), len(caught), share, silent, max(sizes, default=0)]

    kinds = [(where, kind) for where in ("pass", "engine") for kind in ("drop", "change")]
    rows = [row(f"{where.capitalize()} that {kind}s", where, kind) for where, kind in kinds]
    header = ["Mutant", "Tried", "Caught", "Share", "By a wrong result", "Most nodes shown"]
    report.table("mutation", header, [*rows, row("All")])
    missed = ", ".join(f"`{name}`" for name, found in outcomes.items() if not found) or "none"
    large = [f"`{name}`" for name, found in outcomes.items() if found and found[0] > 3]
    each = duration(seconds / max(len(names), 1))
    lines = [
        f"Each took {each}. Missed: {missed}. Over three nodes: {', '.join(large) or 'none'}.",
        "",
    ]
    lines += [f"Left out, of {len(mutants):,}:", ""]
    for reason, group in left_out.items():
        attributes = ", ".join(dict.fromkeys(f"`{name.split()[0]}`" for name in group))
        lines.append(f"- {len(group)}, since {reason}: {attributes}.")
    report.note("mutation-rest", "\n".join(lines))


if __name__ == "__main__":
    main()
