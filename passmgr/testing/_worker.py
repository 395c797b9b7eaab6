"""The child process in which the kit runs models, since ONNX Runtime aborts on some."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import onnx

from passmgr.errors import EngineError
from passmgr.ir.custom.operator import Operator, registered
from passmgr.ir.reference.strict import Feeds, strict_runs
from passmgr.protocols.isolation.calls import Calls, Crash, Hang

T = TypeVar("T")
Runs = list[tuple[Feeds, dict[str, Any]]]

_SECONDS = 600


def in_child(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function of ours in a process that is kept for the next call.

    Raises:
        EngineError: The function raised. It is a `Crash` if the process died.
    """
    result: T = _calls(tuple(registered())).apply(functools.partial(_call, function, arguments))
    return result


@functools.lru_cache(maxsize=1)
def _calls(operators: tuple[Operator, ...]) -> Calls:
    return Calls(operators, _SECONDS)


def _call(function: Callable[..., T], arguments: Sequence[Any], operators: Sequence[Operator]) -> T:
    with ExitStack() as declared:
        for operator in operators:
            declared.enter_context(operator)
        return function(*arguments)


def reference_runs(model: onnx.ModelProto, inputs: Sequence[Feeds], *, made_up: bool) -> Runs:
    """Return each set of inputs with its outputs, leaving out `made_up` ones that do not run.

    Raises:
        EngineError: The model does not load, or runs on none, or fails on a set that was given.
    """
    try:
        runs = in_child(_runs, model, inputs, made_up)
    except Crash as crash:
        safe = []
        for feeds in inputs if made_up and not isinstance(crash, Hang) else ():
            with suppress(EngineError):
                safe += [feeds] * len(in_child(_runs, model, [feeds], False))
        if not safe:
            raise EngineError(f"ONNX Runtime crashed. {crash}") from None
        return reference_runs(model, safe, made_up=False)
    return [(inputs[number], outputs) for number, outputs in runs]


def _runs(
    model: onnx.ModelProto, inputs: Sequence[Feeds], made_up: bool
) -> list[tuple[int, dict[str, Any]]]:
    numbers = {id(feeds): number for number, feeds in enumerate(inputs)}
    runs = strict_runs(model, inputs, made_up=made_up)
    return [(numbers[id(feeds)], outputs) for feeds, outputs in runs]


def complaint(model: onnx.ModelProto, *, full: bool = True) -> str:
    """Return what ONNX's checker has against the model. Its inference can crash on a wrong one."""
    try:
        return in_child(_complaint, model, full)
    except Crash as crash:
        return f"ONNX's checker crashed. {crash}"


def _complaint(model: onnx.ModelProto, full: bool) -> str:
    try:
        onnx.checker.check_model(model, full_check=full)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())
    return ""
