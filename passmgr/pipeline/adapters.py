"""onnx-ir passes and onnxscript rewrite rules, as passes of ours."""

import importlib
import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

import onnx_ir as ir

from passmgr.errors import ModelError, PipelineError
from passmgr.ir.copying import replace_contents
from passmgr.ir.fingerprint import fingerprint
from passmgr.ir.structure import sort_if_needed
from passmgr.options.fields import fields_of
from passmgr.protocols.passes import Context, Pass

STOCK_PASSES = "onnx-ir"
STOCK_RULES = "onnxscript"
_DECLARATIONS = ("phase", "stage", "before", "after", "level")


class _Adapter(Pass):
    """A `Pass` that wraps a foreign object. It may declare its phase and order as a `Pass` does."""

    wrapped: Any

    def __init__(self, wrapped: Any, name: str) -> None:
        declared = {key: getattr(wrapped, key) for key in _DECLARATIONS if hasattr(wrapped, key)}
        vars(self).update(declared, wrapped=wrapped, name=name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Adapter):
            return False
        return (self.name, self.wrapped) == (other.name, other.wrapped)

    def __hash__(self) -> int:
        return hash(self.name)


class OnnxIrPass(_Adapter):
    """An onnx-ir pass. Whether it changed the model is measured, since its own flag can err."""

    arguments: Mapping[str, Any]

    def __init__(self, wrapped: ir.passes.PassBase, name: str, arguments: Mapping[str, Any]):
        super().__init__(wrapped, name)
        vars(self).update(arguments=arguments)

    def run(self, model: ir.Model, ctx: Context) -> bool:
        before = fingerprint(model)
        result = self.wrapped(model).model
        changed = fingerprint(result) != before
        if result is not model and (changed or self.wrapped.changes_input):
            replace_contents(model, result)
            changed = True
        if changed:
            _sort(model)
        return changed


class RewriteRules(_Adapter):
    """onnxscript rewrite rules. Each rewrite is one step for bisecting, and one statistic."""

    def run(self, model: ir.Model, ctx: Context) -> bool:
        from passmgr.pipeline.rules import apply_rules

        changed = apply_rules(self.wrapped, model, ctx)
        if changed:
            _sort(model)
        return changed


def _sort(model: ir.Model) -> None:
    """Sort the nodes, which foreign passes do not promise to do."""
    try:
        sort_if_needed(model)
    except ModelError:
        raise ValueError("it left a cycle in the model") from None


def as_pass(source: Any, name: str | None = None) -> Pass:
    """Adapt a pass, an onnx-ir pass, or onnxscript rules: one, a list, a set or a rule class."""
    if isinstance(source, type) and issubclass(source, Pass | ir.passes.PassBase):
        try:
            source = source()
        except TypeError as error:
            raise PipelineError(f"Make the pass {source.__name__} yourself: {error}.") from error
    if isinstance(source, Pass):
        if callable(source.preserves):
            raise PipelineError(f"`preserves` of {type(source).__name__} must be a tuple: (f,).")
        if not isinstance(getattr(source, "name", None), str):
            raise PipelineError(f'The pass {type(source).__name__} needs a `name = "..."`.')
        return source
    if isinstance(source, ir.passes.PassBase):
        if name is not None:
            return OnnxIrPass(source, name, {})
        kind = type(source)
        if stock(STOCK_PASSES).get(f"{STOCK_PASSES}.{kind.__name__}") is not kind:
            return OnnxIrPass(source, kind.__name__, {})
        return OnnxIrPass(source, f"{STOCK_PASSES}.{kind.__name__}", _arguments(source))
    if not isinstance(source, str):
        from passmgr.pipeline.rules import rules_of

        if rules := rules_of(source):
            known = (key for key, rule in stock(STOCK_RULES).items() if rule is source)
            alone = rules[0].name if len(rules) == 1 else None
            return RewriteRules(source, name or next(known, None) or alone or "rewrite-rules")
    hint = " For a name, call PassManager.parse." if isinstance(source, str) else ""
    raise PipelineError(
        f"{source!r} is not a passmgr.Pass, an onnx-ir pass or an onnxscript rewrite rule.{hint}"
    )


def _arguments(source: ir.passes.PassBase) -> dict[str, Any]:
    """Recover what a stock pass was made with, so that it prints."""
    return {
        field.name: value
        for field in fields_of(type(source)).values()
        if (value := getattr(source, field.name, field.default)) != field.default
    }


@cache
def stock(library: str) -> dict[str, Any]:
    """Return the passes that ship with onnx-ir, or the rules with onnxscript, by pipeline name."""
    passes = library == STOCK_PASSES
    module = importlib.import_module(
        "onnx_ir.passes.common" if passes else "onnxscript.rewriter.rules.common"
    )
    found = {f"{library}.{name}": getattr(module, name) for name in module.__all__}
    return {name: item() if inspect.isfunction(item) else item for name, item in found.items()}
