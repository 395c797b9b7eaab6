"""Recording types and shapes on values."""

import onnx_ir as ir

from passmgr import Context, Pass
from passmgr.ir import keys
from passmgr.sdk.graph import all_nodes, results
from passmgr.sdk.rewriting import collector_paused, set_inferred, source_of
from passmgr.sdk.shapes import Dims, Shapes, infer_types, shapes


class InferShapes(Pass):
    """Give each inner value its type and shape, and correct a declared shape that is wrong."""

    name = "infer-shapes"
    phase = "cleanup"
    level = 1

    @collector_paused()
    def run(self, model: ir.Model, ctx: Context) -> bool:
        facts = ctx.get(shapes)
        fragile = facts.fragile_nodes()
        unwritten = set(source_of(model).inferred)
        untyped: list[ir.Value] = []
        changed = False
        known: dict[int, tuple[ir.Shape | None, ir.Shape]] = {}  # equal facts are one object
        for node in all_nodes(model.graph):
            for value in () if node in fragile else results(node):
                if value.is_graph_output() and node.graph is model.graph:
                    continue
                dtype, dims, _ = fact = facts[value]
                if dtype is None:
                    untyped += [value] if value.type is None else []
                    continue
                forced = bool(node.metadata_props and keys.FORCE_UNKNOWN_SHAPE.get(node))
                shape = declared = None if forced else value.shape
                if dims is not None:
                    if (key := id(fact)) not in known or known[key][0] != declared:
                        known[key] = declared, _refined(declared, dims, facts)
                    shape = known[key][1]
                elif value in unwritten:  # nothing of ours to add
                    continue
                if value.type is not None and value not in unwritten and _same(shape, value.shape):
                    continue
                if ctx.step(f"shaped values: {value.name!r}"):
                    ctx.count("shaped values")
                    value.type = value.type or ir.TensorType(dtype)
                    value.shape = None if shape is None else _denoted_like(declared, shape)
                    unwritten.discard(value)
                    changed = True
        if changed:
            set_inferred(model, [v for v in source_of(model).inferred if v in unwritten])
        if untyped and ctx.step("types of other operators"):
            infer_types(model)
            changed |= any(value.type is not None for value in untyped)
        return changed


def _refined(declared: ir.Shape | None, dims: Dims, facts: Shapes) -> ir.Shape:
    if declared is None or len(declared) != len(dims):
        return ir.Shape([d if isinstance(d, int) else facts.input_names.get(d) for d in dims])
    refined: list[int | str | ir.SymbolicDim | None] = []
    for said, dim in zip(declared, dims, strict=True):
        if isinstance(dim, int):
            refined.append(dim)
        elif dim in facts.input_names:
            refined.append(facts.input_names[dim] or (None if isinstance(said, int) else said))
        else:
            refined.append(None if isinstance(said, int) and said < 0 else said)
    return ir.Shape(refined)


def _denoted_like(declared: ir.Shape | None, shape: ir.Shape) -> ir.Shape:
    if declared is None or len(declared) != len(shape):
        return ir.Shape(shape.dims)
    return ir.Shape(shape.dims, map(declared.get_denotation, range(len(shape))))


def _same(first: ir.Shape | None, second: ir.Shape | None) -> bool:
    if first is None or second is None:
        return first is second
    return first == second or list(map(str, first)) == list(map(str, second))
