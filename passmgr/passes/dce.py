"""Dead code elimination."""

from passmgr.sdk.graph import all_graphs, bodies
from passmgr.sdk.rewriting import RewritePass, Rewriter
from passmgr.sdk.shapes import shapes


class Dce(RewritePass):
    """Remove the nodes and weights that no output needs. Unknown operators stay."""

    name = "dce"
    phase = "cleanup"
    level = 1
    preserves = (shapes,)

    def rewrite(self, editor: Rewriter) -> None:
        model, ctx = editor.model, editor.ctx
        # Backwards, and a body before the nodes ahead of it, so one sweep finds everything.
        pending = list(model.graph) if editor.has_unread_results() else []
        while pending:
            node = pending.pop()
            if editor.is_dead(node) and editor.attempt("dead nodes", node):
                editor.drop(node)
            elif len(editor.graphs) > 1:
                for body in bodies(node):
                    pending.extend(body)
        editor.take_released()  # each removal is a step of its own
        is_changed = editor.finish()
        for graph in all_graphs(model.graph) if is_changed and editor.graphs[1:] else editor.graphs:
            for value in list(graph.initializers.values()):
                if editor.is_dead_weight(value) and ctx.step(f"dead weights: {value.name!r}"):
                    ctx.count("dead weights")
                    editor.discard(value)
