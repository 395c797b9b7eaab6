"""The sweep: a small model for each value of each attribute, and each form, of an operator.

Random draws seldom meet one attribute of one operator, and less often where it shows in a result.
"""

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import onnx

from passmgr.errors import EngineError
from passmgr.ir.custom.operator import registered
from passmgr.ir.protos import schema_of
from passmgr.ir.reference.difference import mismatch
from passmgr.ir.reference.strict import strict_session
from passmgr.protocols.isolation.calls import Crash
from passmgr.testing._builder import Builder, Rejected
from passmgr.testing._generating import (
    CONTROL_FLOW,
    GENOME_BYTES,
    Generator,
    finished,
    genes,
    operators_in_any,
)
from passmgr.testing._samples import Sample
from passmgr.testing._worker import in_child

Part = Literal["plain", "attributes", "forms"]
"""The plainest node; its attributes, optional operands and versions; its types and shapes."""
PATTERN = ""
"""In place of an operator, the generator's pattern."""
_TRIES = 6
_CLEAR_DIFFERENCE = 0.1
"""So large that an engine of 16 bits cannot pass it off as rounding."""


class _Trial(NamedTuple):
    """A model, the named choices that led to it, and whether the wished attribute shows in it."""

    sample: Sample | None
    decided: Mapping[str, tuple[int, Sequence[object]]]
    shows: bool = False


_Attempt = Callable[[int, Mapping[str, int], int, str], _Trial]


@dataclass(frozen=True)
class Sweep:
    """The sweep of a generator. Where it can, a case has the first of the `opsets`."""

    generator: Generator
    opsets: tuple[int, ...]

    @property
    def ops(self) -> list[str]:
        """The operators that it goes through."""
        generator = self.generator
        if generator.pattern is not None:
            return [PATTERN]
        if generator.ops is not None:
            return list(dict.fromkeys(generator.ops))
        ops = operators_in_any(self.opsets)
        return [op for op in ops if generator.control_flow or op not in CONTROL_FLOW]

    def cases(self, op: str, part: Part) -> list[Sample]:
        """Return shared samples, or none if ONNX Runtime cannot run the operator."""
        generator = Generator(None, self.generator.pattern, self.generator.style)
        declared = registered() if op == PATTERN or "::" in op else []
        return _kept_cases(generator, op, self.opsets, part, *declared)


@functools.lru_cache(maxsize=2048)
def _kept_cases(
    generator: Generator, op: str, opsets: tuple[int, ...], part: Part, *declared: object
) -> list[Sample]:
    try:
        return in_child(_cases, functools.partial(_trial, generator, op), op, opsets, part)
    except Crash:
        return _cases(functools.partial(_guarded_trial, generator, op), op, opsets, part)


def _guarded_trial(*arguments: Any) -> _Trial:
    with suppress(Crash):
        return in_child(_trial, *arguments)
    return _Trial(None, {})


def _cases(attempt: _Attempt, op: str, opsets: Sequence[int], part: Part) -> list[Sample]:
    found: list[Sample | None] = []
    covered: set[tuple[str, object]] = set()
    starts = ((opset, _best(attempt, opset, {})) for opset in _versions(op, opsets))
    for number, (opset, plain) in enumerate(each for each in starts if each[1].sample):
        if part == "plain":
            found.append(plain.sample)
            break
        if part == "attributes":
            found += [plain.sample] * bool(number)
            found += _each_option(attempt, opset, [({}, plain)], covered, settings=False)
        elif number:
            found.append(_best(attempt, opset, {}, first=1).sample)
        else:
            full = {name: 1 for name in plain.decided if name.startswith("input ")}
            both = [({}, plain), (full, _best(attempt, opset, full))]
            found += _each_option(attempt, opset, both, covered, settings=True)
    return list({_key(sample): sample for sample in found if sample}.values())


def _each_option(
    attempt: _Attempt,
    opset: int,
    starts: list[tuple[dict[str, int], _Trial]],
    covered: set[tuple[str, object]],
    *,
    settings: bool,
) -> Iterator[Sample | None]:
    """Try each other option of each choice, and of those that only such an option leads to."""
    for given, start in starts:
        yield start.sample if given else None
        for name, (taken, labels) in start.decided.items():
            if name.startswith(("type ", "form ")) != settings:
                continue
            for index, label in enumerate(labels):
                if (name, label) not in covered and index != taken:
                    # A new shape is more telling with attributes. A new type often does not run.
                    first, tries = (0, 1) if name.startswith("type ") else (int(settings), _TRIES)
                    wishes = {**given, name: index}
                    starts.append((wishes, _best(attempt, opset, wishes, name, first, tries)))
                covered.add((name, label))


def _best(
    attempt: _Attempt,
    opset: int,
    wishes: Mapping[str, int],
    watched: str = "",
    first: int = 0,
    tries: int = _TRIES,
) -> _Trial:
    """Return the first model in which the watched attribute shows, or else the first that runs."""
    best = _Trial(None, {})
    for number in itertools.islice(itertools.cycle(range(_TRIES)), first, first + tries):
        trial = attempt(opset, wishes, number, watched)
        if trial.shows:
            return trial
        best = best if best.sample else trial
    return best if best.sample else _Trial(None, {})


def _trial(
    generator: Generator, op: str, opset: int, wishes: Mapping[str, int], number: int, watched: str
) -> _Trial:
    """Build a node as wished. After the first try, its other attributes are drawn too."""
    has_sizes = op == PATTERN or "form batch" in wishes
    b = Builder(opset, generator.style if has_sizes else replace(generator.style, sets=3))
    b.wishes, b.is_varied = wishes, bool(number)
    b.genes = genes(random.Random(f"{op} {opset} {wishes} {number}").randbytes(GENOME_BYTES))
    try:
        generator.operator(b, op) if op != PATTERN else generator.plant(b)
    except Rejected:
        return _Trial(None, {})
    sample = finished(b)
    decided = {
        name: (taken, [each if isinstance(each, str) else k for k, each in enumerate(choices)])
        for name, (taken, choices) in b.decided.items()
    }
    return _Trial(sample, decided, sample is not None and _shows(sample, op, watched))


def _shows(sample: Sample, op: str, name: str) -> bool:
    """Tell whether the results are clearly others without the attribute, if there is such a one."""
    without = onnx.ModelProto.FromString(sample.model.SerializeToString())
    nodes = [node for node in without.graph.node if node.op_type == op]
    held = [(node, each) for node in nodes for each in node.attribute if each.name == name]
    for node, attribute in held[:1]:
        node.attribute.remove(attribute)
        with suppress(EngineError):
            actual, expected = (
                strict_session(m).run(sample.inputs[0]) for m in (without, sample.model)
            )
            return bool(mismatch(actual, expected, _CLEAR_DIFFERENCE))
    return True


def _versions(op: str, opsets: Sequence[int]) -> list[int]:
    """Return an opset for each definition of the operator that differs in more than its types."""
    if op == PATTERN:
        return list(dict.fromkeys(opsets))
    if "::" in op:
        return [opsets[0]]
    found: dict[object, int] = {}
    for opset in sorted(opsets, key=lambda opset: abs(opset - opsets[0])):
        if (schema := schema_of("", op, opset)) and not schema.deprecated:
            inputs = [formal.name for formal in schema.inputs]
            attributes = sorted(
                (name, each.description) for name, each in schema.attributes.items()
            )
            found.setdefault((schema.doc, *inputs, *attributes), opset)
    return list(found.values())


def _key(sample: Sample) -> bytes:
    return sample.model.SerializeToString()
