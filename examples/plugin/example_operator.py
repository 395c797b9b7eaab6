import passmgr
from passmgr.rules import ROUNDING, Rules

SQUASH = passmgr.Operator(
    "example::Squash",
    """<knee: float = 1.0> (x) => (y) {
        number = Constant<value_float: float = @knee>()
        knee = CastLike(number, x)
        size = Abs(x)
        below = Add(size, knee)
        y = Div(x, below)
    }""",
)

RULES = Rules()


@RULES.of("Softsign", ROUNDING)
def softsign_by_squash(op, x):
    return op.node("example::Squash", x, knee=1.0)
