import copy
import operator

import pytest
from hypothesis import given, strategies as st

from passmgr.tile import TileError, scalar, scalar_from_json

n, i = scalar("n"), scalar("i")


@pytest.mark.parametrize(
    ("a", "b", "quotient", "remainder"),
    [(7, 2, 3, 1), (-7, 2, -3, -1), (7, -2, -3, 1), (-7, -2, 3, -1)],
)
def test_division_rounds_toward_zero(a, b, quotient, remainder):
    assert scalar(a) // b == scalar(a) / b == (n // i).evaluate({"n": a, "i": b}) == quotient
    assert scalar(a) % b == (n % b).evaluate({"n": a}) == remainder


@pytest.mark.parametrize(
    ("made", "text"),
    [
        (n + 1, "(n+1)"),
        (1 + n + 2 - 5, "(n-2)"),
        (2 * n * 3, "(n*6)"),
        ((n + 0) * 1 // 1, "n"),
        (n - n, "0"),
        (n * 0, "0"),
        (operator.neg(-n), "n"),
        (3 - n, "(3-n)"),
        (-i % 7, "((-i)%7)"),
        ((n < 3) & ~i.eq(2), "((n<3)&&(!(i==2)))"),
        (n.min(16).max(0), "max(min(n,16),0)"),
        (scalar("f")(n, 2), "f(n,2)"),
    ],
)
def test_folding_and_printing(made, text):
    assert str(made) == text


OPERATORS = [operator.add, operator.sub, operator.mul, operator.lt, operator.ge]
trees = st.recursive(
    st.integers(-3, 3) | st.sampled_from("ni"),
    lambda inner: st.tuples(st.sampled_from(OPERATORS), inner, inner),
    max_leaves=8,
)


def built(tree, leaf):
    return tree[0](*(built(x, leaf) for x in tree[1:])) if isinstance(tree, tuple) else leaf(tree)


@given(trees, st.integers(-9, 9), st.integers(-9, 9))
def test_folding_keeps_the_value_that_python_gives(tree, first, second):
    values = {"n": first, "i": second}
    made, expected = built(tree, scalar), built(tree, lambda x: values.get(x, x))
    assert made.evaluate(values) == expected
    assert made.substitute({"n": first}).substitute({"i": second}) == int(expected)


def test_substitution_is_simultaneous_and_spares_function_names():
    assert (n - i).substitute({"n": i, "i": n}) == i - n
    call = n(n + i)
    assert str(call.substitute({"n": 2})) == "n((i+2))"
    assert scalar("f")(n).symbols == {"n"}


def test_runtime_functions():
    rows = scalar("RUNTIME_GetInputShapeDim")("ARG_a", 0)
    valid = scalar("RUNTIME_GetViewValidShapeDim")(rows, i * 32, 32)
    functions = {"RUNTIME_GetInputShapeDim": lambda tensor, axis: [(70, 8)][tensor][axis]}
    found = [valid.evaluate({"ARG_a": 0, "i": k}, functions) for k in range(4)]
    assert found == [32, 32, 6, 0]
    with pytest.raises(TileError, match=r"RUNTIME_GetInputShapeDim.*does not give"):
        valid.evaluate({"ARG_a": 0, "i": 0})


def test_reading_does_not_fold():
    read = scalar_from_json([2, 3, 0, 1, 0, 2])
    assert (str(read), read.fold()) == ("(1+2)", 3)


def test_scalars_are_values():
    assert {n + 1: "a", scalar(3): "b"} == {scalar("n") + 1: "a", 3: "b"}
    assert copy.deepcopy(n + 1) == n + 1
    with pytest.raises(AttributeError):
        n.name = "m"


def nested(times):
    made = n
    for _ in range(times):
        made = made % i
    return made


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: (n // i).evaluate({"n": 1, "i": 0}), "by zero"),
        (lambda: (n + 1).evaluate({"m": 1}), "value for 'n'"),
        (lambda: bool(n < 3), "only at run time"),
        (lambda: scalar(1 << 62) * 2, "64 bits"),
        (lambda: n + 1.5, "integer or a name"),
        (lambda: scalar(3)(1), "name of its function"),
        (lambda: nested(200), "deep"),
    ],
)
def test_misuse(action, words):
    with pytest.raises(TileError, match=words):
        action()


def test_the_deepest_scalar_stays_within_pythons_stack():
    deepest = nested(199)
    assert scalar_from_json(deepest.to_json()) == deepest
    assert (str(deepest).count("%"), deepest.symbols) == (199, {"n", "i"})
    assert deepest.evaluate({"n": 9, "i": 7}) == 2
