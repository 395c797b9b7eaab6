"""What the pass ``fix-cache`` notes of a language model, for the state that will run it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

import onnx_ir as ir

from passmgr.errors import InputError, listing
from passmgr.ir.copying import copy_model
from passmgr.runtime.artifact.notes import Note

TOKENS = "tokens"
"""The name of the dimension that counts a run's tokens."""
Role: TypeAlias = Literal["mask", "positions", "last", "total"]
"""``last`` and ``total`` are GroupQueryAttention's last position and its count of all tokens."""


class CacheTensor(NamedTuple):
    """An input that holds a row for each earlier token along `axis`, and the output that adds."""

    past: str
    present: str
    axis: int


class Decoder(Note):
    """The parts that a language model's inputs and outputs play.

    Attributes:
        context: The rows of each cache tensor.
        token_inputs: The axis along which each has one entry for each token; `token_outputs` too.
        dropped: The inputs of the export that follow from the count of tokens, and are gone.
        length: The input that replaces them: how many rows of the cache are filled.
    """

    context: int
    caches: list[CacheTensor]
    token_inputs: dict[str, int]
    token_outputs: dict[str, int]
    dropped: dict[str, Role]
    length: str = ""

    def check_not_given(self, names: Iterable[str]) -> None:
        """Raise `InputError` for an input that is the state's to make."""
        own = {*self.dropped, *(cache.past for cache in self.caches), self.length}
        if given := [name for name in names if name in own]:
            raise InputError(
                "With max_context, the state keeps the cache and makes the mask and positions. "
                f"Leave out {listing(given, 3)}."
            )


def interface_by_tokens(step: ir.Model, decoder: Decoder) -> ir.Model:
    """Return the interface that callers see: a step's, for any count and without the cache."""
    model = copy_model(step)
    graph, axes = model.graph, decoder.token_inputs | decoder.token_outputs
    own = {
        decoder.length,
        *(name for past, present, _ in decoder.caches for name in (past, present)),
    }
    for node in graph:
        for index, value in enumerate(node.inputs):
            if value is not None and value.name in own:
                node.replace_input_with(index, None)
    for values in (graph.inputs, graph.outputs):
        values[:] = [value for value in values if value.name not in own]
        for value in values:
            if value.name in axes and value.shape is not None:
                axis = axes[value.name]
                value.shape = ir.Shape([*value.shape[:axis], TOKENS, *value.shape[axis + 1 :]])
    for key in [key for key in model.metadata_props if key.startswith("passmgr.")]:
        del model.metadata_props[key]
    return model
