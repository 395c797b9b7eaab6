"""What Dynamo calls for each graph that it captures.

AOTAutograd makes the graph functional, and looks after in-place changes, aliases and the backward
pass. Only its forward graph is cut.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule, Node

from passmgr.errors import OptionError
from passmgr.torch._building import Settings
from passmgr.torch._cutting import WEIGHT, Cut
from passmgr.torch._fused_layers import DECOMPOSITIONS
from passmgr.torch._piece import Piece
from passmgr.torch._record import ran, warn

_GRADIENTS = "needs gradients"


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Run a graph on passmgr's engines, and in torch what they cannot have.

    Args:
        options: passmgr's options, and ``passes``, ``tolerance`` and ``compare_weights``.
        mode: Inductor's, and refused.
        name: torch's label for the region, which changes nothing.
    """
    if mode is not None:
        raise OptionError(f"mode={mode!r} is for Inductor. Give passmgr options={{...}} instead.")
    settings, cuts = Settings.of(options or {}), []

    def compiler(trains: bool) -> Callable[..., Any]:
        def cut(graph: GraphModule, _: Sequence[Any]) -> Any:
            learning = _mark_inputs(graph)
            refused = _descendants(graph, learning) if trains else {}
            cuts.append(Cut(graph, refused, lambda part: Piece(part, settings)))
            return make_boxed_func(cuts[-1])

        return cut

    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=compiler(trains=False),
        fw_compiler=compiler(trains=True),
        bw_compiler=lambda graph, _: make_boxed_func(graph.forward),
        decompositions=DECOMPOSITIONS,
    )(module, example_inputs)
    steps = [step for cut in cuts for step in cut.in_torch]
    # Whoever has frozen some layers means to train the others.
    has_frozen = any(type(x) is torch.nn.Parameter and not x.requires_grad for x in example_inputs)
    if not has_frozen and any(step.note == _GRADIENTS for step in steps):
        warn(
            "This call needs gradients, so its layers run in torch and not on passmgr's engines. "
            "To infer, call it inside `with torch.no_grad():`."
        )
    if len(cuts) != 1 or cuts[0].pieces:
        return compiled

    def eager(*args: Any) -> Any:  # which, unlike AOTAutograd, gives gradients of gradients
        ran(steps)
        return module.forward(*args)

    return eager


def _mark_inputs(graph: GraphModule) -> list[Node]:
    """Mark the weights, and return the inputs that need gradients. Results depend on neither."""
    inputs: list[Node] = graph.graph.find_nodes(op="placeholder")
    known = torch._guards.TracingContext.get().fw_metadata
    for node in graph.graph.nodes:
        node.meta[WEIGHT] = node.op == "get_attr"
    if len(known.input_info) != len(inputs):  # tensor subclasses or effects have added some
        return inputs
    for number in known.static_input_indices:
        inputs[number].meta[WEIGHT] = not known.input_info[number].mutates_data
    return [node for node, info in zip(inputs, known.input_info, strict=True) if info.requires_grad]


def _descendants(graph: GraphModule, roots: list[Node]) -> dict[Node, str]:
    found = dict.fromkeys(roots, _GRADIENTS)
    for node in graph.graph.nodes:
        if any(source in found for source in node.all_input_nodes):
            found[node] = _GRADIENTS
    return found
