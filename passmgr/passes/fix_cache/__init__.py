"""Giving a language model a key-value cache of fixed size.

The export's mask and positions follow from nothing but the count of tokens, however it computes
them. So they are worked out now, at a few lengths (`probes`), and stored as tables that a step
looks up (`tables`). The cache is followed through each attention (`attention`) to prove that
nothing else depends on its length, and each token through the model (`tokens`) to prove that a
prompt may be cut anywhere. What fails a test is refused.
"""

import onnx_ir as ir

from passmgr import Context, Pass
from passmgr.errors import OptionError
from passmgr.options import Options
from passmgr.passes.fix_cache.attention import Attention
from passmgr.passes.fix_cache.fused import lower_fused
from passmgr.passes.fix_cache.probes import Probes
from passmgr.passes.fix_cache.products import multiply_in_place
from passmgr.passes.fix_cache.roles import declare, find_roles, refusal, shapes_at
from passmgr.passes.fix_cache.tables import Tables
from passmgr.passes.fix_cache.tokens import Tokens
from passmgr.passes.fix_shapes import propagate
from passmgr.sdk.rewriting import Rewriter, collector_paused
from passmgr.sdk.running import notes

_USUAL_CHUNK = 64


def chunk_of(options: Options) -> int:
    """Return how many tokens of a prompt one step takes."""
    return options.prefill_chunk or min(_USUAL_CHUNK, options.max_context or 1)


class FixCache(Pass):
    """Make a language model one step of `prefill_chunk` tokens on a cache of `max_context` rows."""

    name = "fix-cache"
    phase = "prepare"
    level = 0
    required = True

    @collector_paused()
    def run(self, model: ir.Model, ctx: Context) -> bool:
        if not ctx.options.max_context:
            raise OptionError("The pass 'fix-cache' needs the option max_context. Give it.")
        decoder = find_roles(model, ctx.options)
        lower_fused(Rewriter(model, ctx), decoder)
        for node in model.graph:
            for value in node.outputs:
                value.shape = None  # it was declared for the cache that grows
        probes = Probes(model, decoder, chunk_of(ctx.options))
        attention = Attention(model, decoder, probes)
        outputs = _token_outputs(model, probes, Tokens(probes, attention))
        decoder = decoder.model_copy(update={"token_outputs": outputs})

        editor = Rewriter(model, ctx)
        tables = Tables(editor, probes)
        for cache in decoder.caches:
            _return_new_rows(editor, cache.present, attention)
        for node in list(model.graph):
            if node in probes.side_nodes:
                editor.drop(node)
            elif node in attention.idle:
                editor.substitute(node, "Identity", node.inputs[:1])
            elif not probes.data.isdisjoint(node.outputs) or node in attention.copies:
                _rewrite(node, tables, attention)
        for node, index in attention.biases:
            if _adds_nothing(node, index, probes):
                editor.substitute(node, "Identity", [node.inputs[1 - index]])
        for product in attention.products:
            if multiply_in_place(editor, product, probes):
                ctx.count("products that copy no cache")
        editor.finish()

        for value in [value for value in model.graph.inputs if value.name in decoder.dropped]:
            model.graph.inputs.remove(value)
        declare(model, shapes_at(probes.declared, decoder, decoder.context, probes.step.tokens))
        propagate(model)
        notes.leave(model, decoder.model_copy(update={"length": tables.length.name}))
        ctx.count("cache tensors", len(decoder.caches))
        return True


def _rewrite(node: ir.Node, tables: Tables, attention: Attention) -> None:
    """Give the node tables in place of the mask and positions, and hide the empty rows from it."""
    editor, probes = tables.editor, tables.probes
    for index, value in enumerate(node.inputs):
        if bias := attention.biases.get((node, index)):
            editor.set_input(node, index, tables.by_distance(bias))
        elif value in probes.frontier and index and node in attention.reshapes:
            editor.set_input(node, index, tables.full_shape(node, value))
        elif value in probes.frontier and node in attention.copies:
            editor.set_input(node, index, tables.constant(node, probes.step.contents[value]))
        elif value in probes.frontier:
            editor.set_input(node, index, tables.by_position(node, value))
    if node in attention.softmaxes:
        editor.set_input(node, 0, tables.hidden(node))


def _adds_nothing(node: ir.Node, index: int, probes: Probes) -> bool:
    """Tell whether the node added a plain causal mask, which `Tables.hidden` stands in for."""
    if node.op_type != "Add":
        return False
    bias, scores, facts = node.inputs[index], node.inputs[1 - index], probes.early.facts
    is_zero = bias and bias.const_value is not None and not bias.const_value.numpy().any()
    return bool(is_zero) and scores in facts and facts[scores].shape == facts[node.outputs[0]].shape


def _return_new_rows(editor: Rewriter, name: str, attention: Attention) -> None:
    """Make an output what it is with an empty cache: the rows of this step's tokens."""
    outputs = editor.model.graph.outputs
    place = next(place for place, value in enumerate(outputs) if value.name == name)
    old = outputs[place]

    def without_past(value: ir.Value | None) -> ir.Value | None:
        if value not in attention.rows or not (node := value and value.producer()):
            return value
        if node is attention.rows[value].join or node in attention.idle:
            return without_past(node.inputs[node not in attention.idle])
        inputs = [*map(without_past, node.inputs)]
        copy = editor.add(node, node.op_type, inputs, node.attributes).producer()
        assert copy is not None
        editor.set_outputs(copy, [True] * len(node.outputs))
        attention.copies.add(copy)
        return copy.outputs[node.outputs.index(value)]

    maker = old.producer()
    assert maker is not None
    outputs[place] = new = editor.add(maker, "Identity", [without_past(old)])
    new.name, new.type, old.name = name, old.type, new.name
    editor.release(old)


def _token_outputs(model: ir.Model, probes: Probes, tokens: Tokens) -> dict[str, int]:
    """Return the token axis of each output, besides the cache, that has one."""
    decoder, axes = probes.decoder, {}
    presents = {cache.present for cache in decoder.caches}
    fed = {*decoder.token_inputs, *decoder.dropped, *(cache.past for cache in decoder.caches)}
    others = {probes.first.shape(v): v.name for v in model.graph.inputs if _is_fed(v, fed)}
    for value in model.graph.outputs:
        name, shape = value.name or "", probes.first.shape(value)
        if name in presents:
            continue
        if shape == probes.early.shape(value) and shape in others:
            raise refusal(
                f"its output {name!r} may be the next value of its input {others[shape]!r}, and "
                "only a cache with a row for each token can be carried from step to step."
            )
        if (axis := tokens.axis_of(value)) is not None:
            axes[name] = axis
    return axes


def _is_fed(value: ir.Value, known: set[str]) -> bool:
    return value.name not in known and value.const_value is None
