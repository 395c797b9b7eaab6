"""Finding which inputs of an export are the cache, the mask, the positions and the tokens."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from passmgr.errors import ModelError, OptionError, listing, suggest
from passmgr.options import Options
from passmgr.sdk.evaluation import Array, describe
from passmgr.sdk.graph import attribute, op_name, opset_of
from passmgr.sdk.running import CacheTensor, Decoder, Role
from passmgr.sdk.shapes import Shapes

MOVES = frozenset(
    "Concat Expand Flatten Gather Reshape Slice Split Squeeze Tile Transpose Unsqueeze".split()  # noqa: SIM905
)
CONVERSIONS = frozenset({"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"})
GROUP_QUERY = "com.microsoft::GroupQueryAttention"
_CACHES = {
    "Attention": {4: 1, 5: 2},
    GROUP_QUERY: {3: 1, 4: 2},
    "com.microsoft::Attention": {4: 1},
    "com.microsoft::MultiHeadAttention": {6: 1, 7: 2},
    "com.microsoft::QAttention": {8: 1},
}
"""For each operator, the output that each of its cache inputs grows into."""
_USUAL: dict[Role, str] = {"mask": "mask", "positions": "position|^pos(_ids)?$"}

Declared: TypeAlias = Mapping[str, tuple[int | None, ...]]
"""The shape of each input without a default, with None for a size that varies."""


def refusal(reason: str) -> ModelError:
    """Return the error for a model that cannot be converted."""
    return ModelError(f"max_context cannot give this model a cache of fixed size: {reason}")


def declared_shapes(model: ir.Model) -> Declared:
    """Return the shapes that the model declares for its inputs, or that its attention implies."""
    shapes, known = {}, Shapes.of(model)
    for name, value in _inputs(model).items():
        if value.shape is None or not isinstance(value.type, ir.TensorType):
            raise refusal(f"its input {name!r} is {describe(value)}, and no tensor of known rank.")
        shapes[name] = tuple(d if isinstance(d, int) and d >= 0 else None for d in value.shape)
        for node, index in value.uses() if shapes[name][3:] == (None,) else ():
            if op_name(node) == GROUP_QUERY and index in _CACHES[GROUP_QUERY]:
                shapes[name] = (*shapes[name][:3], _head_size(node, known))
    return shapes


def _head_size(node: ir.Node, known: Shapes) -> int | None:
    """ONNX Runtime GenAI's exports leave it open in the cache of a GroupQueryAttention."""
    width = (known[node.inputs[0]].shape or (None,))[-1]
    is_packed = node.inputs[1] is None
    heads = attribute(node, "num_heads", 0) + 2 * attribute(node, "kv_num_heads", 0) * is_packed
    return int(width // heads) if isinstance(width, int) and heads else None


def find_roles(model: ir.Model, options: Options) -> Decoder:
    """Tell the inputs apart, by the options, the graph and the usual names."""
    if opset_of(model.graph) < 10:
        raise refusal("its opset is older than 10. Raise that with the pass convert-opset.")
    inputs, shapes = _inputs(model), declared_shapes(model)
    caches = _caches(inputs, shapes, options.cache_inputs)
    rest = {n: v for n, v in inputs.items() if all(n != cache.past for cache in caches)}
    dropped: dict[str, Role] = {}
    for name, value in rest.items():
        if places := {use.idx for use in value.uses() if op_name(use.node) == GROUP_QUERY} & {5, 6}:
            dropped[name] = "last" if 5 in places else "total"
    named: dict[Role, str | None] = {
        "mask": options.mask_input,
        "positions": options.positions_input,
    }
    for role, given in named.items():
        if given and given not in rest:
            hint = suggest(given, rest) or f" Besides the cache it has {listing(rest) or 'none'}."
            raise OptionError(f"{role}_input: the model has no input {given!r}.{hint}")
        free = [name for name in rest if name not in {*dropped, *named.values()}]
        usual = [n for n in free if re.search(_USUAL[role], n.lower()) and None in shapes[n][-1:]]
        dropped |= dict.fromkeys([given] if given else _own(usual), role)
    for name, role in dropped.items():
        if role == "mask" and len(shapes[name]) > 2:
            raise refusal(
                f"its mask {name!r} is {describe(rest[name])}, so the caller decides what each "
                "token sees. Export it with a mask of two axes, or none."
            )
    batch = (inputs[caches[0].past].shape or ())[: caches[0].axis]
    tokens = _token_inputs({n: v for n, v in rest.items() if n not in dropped}, shapes, batch)
    context = options.max_context or 0
    return Decoder(
        context=context, caches=caches, token_inputs=tokens, token_outputs={}, dropped=dropped
    )


def shapes_at(declared: Declared, decoder: Decoder, past: int, tokens: int) -> Declared:
    """Return the inputs' shapes for so many tokens after so many others, in a batch of one."""
    sizes = {cache.past: (cache.axis, past) for cache in decoder.caches}
    sizes |= {name: (axis, tokens) for name, axis in decoder.token_inputs.items()}
    for name, role in decoder.dropped.items():
        if role in ("mask", "positions"):
            sizes[name] = len(declared[name]) - 1, tokens + past * (role == "mask")
    found = {}
    for name, dims in declared.items():
        axis, size = sizes.get(name, (-1, 0))
        found[name] = tuple(
            size if k == axis else 1 if d is None else d for k, d in enumerate(dims)
        )
    return found


def declare(model: ir.Model, shapes: Declared) -> None:
    """Give the inputs these shapes."""
    for name, value in _inputs(model).items():
        if name in shapes:
            value.shape = ir.Shape(shapes[name])


def dropped_inputs(
    model: ir.Model, decoder: Decoder, past: int, shapes: Declared
) -> dict[str, Array]:
    """Return the mask and positions that the export takes beside inputs of these shapes."""
    name, axis = next(iter(decoder.token_inputs.items()))
    total = past + (shapes[name][axis] or 0)
    contents = {"mask": 1, "positions": np.arange(past, total), "last": total - 1, "total": total}
    return {
        name: np.full(np.array(shapes[name], int), contents[decoder.dropped[name]], dtype.numpy())
        for name, value in _inputs(model).items()
        if name in decoder.dropped and (dtype := value.dtype)
    }


def from_empty_cache(model: ir.Model, step: ir.Model, decoder: Decoder, tokens: int) -> None:
    """Make an export take and give what a new state of its `step` does, for so many tokens."""
    inputs, presents = _inputs(model), {cache.present for cache in decoder.caches}
    if missing := [
        name for name in (*decoder.token_inputs, *decoder.dropped) if name not in inputs
    ]:
        raise ModelError(f"The export has no input {missing[0]!r}. Name the one that was compiled.")
    shapes = shapes_at({**declared_shapes(model), **declared_shapes(step)}, decoder, 0, tokens)
    given = dropped_inputs(model, decoder, 0, shapes)
    for past, _, _ in decoder.caches:
        if (value := inputs.get(past)) and value.dtype:
            given[past] = np.zeros(np.array(shapes[past], int), value.dtype.numpy())
    for name, array in given.items():
        inputs[name].const_value = ir.Tensor(array)
        model.graph.register_initializer(inputs[name])
        model.graph.inputs.remove(inputs[name])
    model.graph.outputs[:] = [v for v in model.graph.outputs if v.name not in presents]
    model.ir_version = max(model.ir_version, 4)


def _inputs(model: ir.Model) -> dict[str, ir.Value]:
    return {value.name or "": value for value in model.graph.inputs if value.const_value is None}


def _own(names: Sequence[str]) -> list[str]:
    """Leave out the mask of an encoder's states."""
    return [name for name in names if not re.search("encoder|cross", name.lower())]


def _caches(
    inputs: Mapping[str, ir.Value], shapes: Declared, patterns: Sequence[str]
) -> list[CacheTensor]:
    presents = {name: _present(value) for name, value in inputs.items() if len(shapes[name]) > 1}
    named: list[str] = []
    for pattern in patterns:
        if not (found := [pattern] if pattern in inputs else fnmatch.filter(inputs, pattern)):
            hint = suggest(pattern, inputs) or f" Its inputs are {listing(inputs)}."
            raise OptionError(f"cache_inputs: no input of the model matches {pattern!r}.{hint}")
        named += found
    usual = _own([name for name in inputs if name.lower().startswith("past") and name in presents])
    for name in named or usual:
        if not presents.get(name) and (named or len(shapes[name]) > 2):
            reader = next((use.node for use in inputs[name].uses()), None)
            where = f" It goes to node {reader.name!r} ({op_name(reader)})." if reader else ""
            if any(node.op_type == "If" for node in inputs[name].graph or ()):
                where = " If the export is merged from two, export it again without merging."
            raise refusal(f"no output returns its input {name!r} with new rows at its end.{where}")
    caches = []
    for name in dict.fromkeys(named or filter(presents.get, presents)):
        axes = [axis for axis, size in enumerate(shapes[name]) if size is None]
        if not axes or len(axes) > 2:
            way_out = "Give all but the batch and the tokens a size with input_shape."
            if not axes:
                way_out = "It has a fixed size already: leave max_context out, and use bind()."
            raise refusal(f"its cache {name!r} is {describe(inputs[name])}. {way_out}")
        caches.append(CacheTensor(name, presents[name] or "", axes[-1]))
    if not caches:
        raise refusal(
            "it has no key-value cache, which is an input that comes back as an output with new "
            "rows added. Export it with one, as optimum's task text-generation-with-past does."
        )
    return caches


def _present(past: ir.Value) -> str | None:
    """Return the output that the input is moved into, with other rows."""
    pending, seen = [(past, False)], {past}
    while pending:
        value, has_grown = pending.pop()
        if value.is_graph_output() and has_grown:
            return value.name
        for node, index in (use for use in value.uses() if use.node.graph is past.graph):
            is_source = index == 0 or (has_grown and node.op_type == "Concat")
            made: Sequence[ir.Value] = ()
            if (place := _CACHES.get(op_name(node), {}).get(index)) is not None:
                made = node.outputs[place : place + 1]
            elif op_name(node) in MOVES | CONVERSIONS and is_source:
                made = node.outputs
            grows = has_grown or place is not None or node.op_type == "Concat"
            pending += [(result, grows) for result in made if result not in seen]
            seen.update(made)
    return None


def _token_inputs(
    inputs: Mapping[str, ir.Value], shapes: Declared, batch: Sequence[int | ir.SymbolicDim]
) -> dict[str, int]:
    """Return the inputs with an entry for each token, along an axis that is not the `batch`."""
    axis = int(any(shapes[name][1:2] == (None,) for name in inputs))
    taken = {dim for dim in batch if isinstance(dim, ir.SymbolicDim) and dim.value}
    tokens = [name for name in inputs if shapes[name][axis : axis + 1] == (None,)]
    tokens = [name for name in tokens if (inputs[name].shape or ())[axis] not in taken]
    if not tokens:
        raise refusal(
            "no input takes any number of tokens, along its first or second axis. Export it with "
            "that dimension variable, and leave it out of input_shape."
        )
    tokens.sort(key=lambda name: "input" not in name)
    own = (inputs[tokens[0]].shape or ())[axis]
    for name, value in inputs.items():
        dim = (value.shape or ())[axis] if name in tokens else own
        is_other = isinstance(dim, ir.SymbolicDim) and dim.value and dim != own
        if is_other or None in shapes[name][axis + 1 :]:
            raise refusal(
                f"its input {name!r} is {describe(value)}, which varies otherwise than "
                f"{tokens[0]!r} does. Name it as mask_input or positions_input if it is that, "
                "or give it a size with input_shape."
            )
    return dict.fromkeys(tokens, axis)
