"""Why an engine does not get a node."""

from typing import Literal, Self, TypeAlias

RefusalKind: TypeAlias = Literal[
    "operator", "type", "rank", "attribute", "shape", "opset", "forced", "failed", "other"
]
"""The kinds of reason for which a node is refused."""


class Refusal(str):
    """A reason for people to read, with a `kind` for code to test.

    The first six kinds say what about the node the engine lacks. ``forced`` is the user's choice,
    ``failed`` is a compile that failed, and ``other`` is anything else, or a reason with no kind.
    """

    kind: RefusalKind

    def __new__(cls, reason: str, kind: RefusalKind | None = None) -> Self:
        refusal = super().__new__(cls, reason)
        refusal.kind = kind or (reason.kind if isinstance(reason, Refusal) else "other")
        return refusal

    def within(self, before: str, after: str = "") -> "Refusal":
        """Return a refusal of the same kind, with more text around the reason."""
        return Refusal(f"{before}{self}{after}", self.kind)
