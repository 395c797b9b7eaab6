"""The marks that keep two nodes of one engine apart."""

from typing import NamedTuple

import onnx_ir as ir

from passmgr.ir import keys


class Marks(NamedTuple):
    """A node's stream label, whether the user set it, and its pipeline stage."""

    label: str | None = None
    is_users: bool = False
    stage: int | None = None

    def joined(self, other: "Marks") -> "Marks | None":
        """Return the marks of both nodes together, or None where they contradict each other."""
        if self is other:
            return self
        labels, stages = ({a, b} - {None} for a, b in zip(self[::2], other[::2], strict=True))
        if len(labels) > 1 or len(stages) > 1:
            return None
        stage = other.stage if self.stage is None else self.stage
        return Marks(self.label or other.label, self.is_users or other.is_users, stage)


UNMARKED = Marks()
_NAMES = frozenset(k.name for k in (keys.USER_STREAM_LABEL, keys.STREAM_LABEL, keys.STAGE_LEVEL))


def marks_of(node: ir.Node) -> Marks:
    """Return the node's marks. The user's label beats the other."""
    if _NAMES.isdisjoint(node.metadata_props):
        return UNMARKED
    users = keys.USER_STREAM_LABEL.get(node)
    label = users or keys.STREAM_LABEL.get(node) or None
    return Marks(label, bool(users), keys.STAGE_LEVEL.get(node))
