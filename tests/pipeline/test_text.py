import enum
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, strategies as st

from passmgr.errors import PipelineError
from passmgr.pipeline import PassManager, Repeat, Try
from tests.pipeline.support import TOYS, Idle, Swap


class Mode(enum.Enum):
    FAST = 1
    SAFE = 2


@dataclass(frozen=True)
class Tuned(Idle):
    name = "tuned"
    max_size: int = 8
    ratio: "float" = 0.5
    strict: bool = False
    label: str | None = "a"
    limit: int | str | None = None
    kind: Literal["fuse", "split"] = "fuse"
    mode: Mode = Mode.FAST
    ops: tuple[str, ...] = ()
    pair: tuple[int, bool] = (0, False)
    file: Path | None = None

    def __post_init__(self):
        if self.max_size == -7:
            raise ValueError("too small")


@dataclass(frozen=True)
class Needy(Idle):
    name = "needy"
    size: int


def parse(text):
    return PassManager.parse(text, passes=[*TOYS, Tuned, Needy])


def test_options_take_the_types_of_the_fields():
    text = "tuned{max-size=4096,ratio=1e-3,strict,label=none,mode=safe,ops=[A,x::B],file=a/b}"
    expected = Tuned(4096, 0.001, True, None, mode=Mode.SAFE, ops=("A", "x::B"), file=Path("a/b"))
    assert parse(text).steps == (expected,)


def test_printing_leaves_defaults_out():
    text = "idle,swap{new=Neg},repeat(idle,try(swap)),repeat{max=3}(idle),needy{size=1}"
    assert str(parse(text.replace("new=", "old=Relu,new="))) == text


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffidle,tuned{max-size=2,strict=true}",
        " idle , tuned { max_size = 2 , strict = True , } , ",
        "idle, # first\r\n\r\ntuned{max-size='2' strict=on}\r\n",
    ],
)
def test_text_as_people_type_it(text):
    assert parse(text).steps == (Idle(), Tuned(max_size=2, strict=True))


TUNED = st.builds(
    Tuned,
    max_size=st.integers(min_value=0),
    ratio=st.floats(allow_nan=False),
    strict=st.booleans(),
    label=st.none() | st.text() | st.sampled_from(["none", "True", "a,b", "#"]),
    limit=st.none() | st.integers() | st.sampled_from(["12", "all", "None"]),
    kind=st.sampled_from(["fuse", "split"]),
    mode=st.sampled_from(Mode),
    ops=st.lists(st.text(), max_size=3).map(tuple),
    pair=st.tuples(st.integers(), st.booleans()),
)
STEPS = st.recursive(
    TUNED | st.just(Swap()),
    lambda steps: (
        st.builds(Repeat, st.lists(steps, min_size=1, max_size=3), st.integers(1, 30))
        | st.builds(Try, st.lists(steps, min_size=1, max_size=3))
    ),
    max_leaves=4,
)


@given(st.lists(STEPS, max_size=3))
def test_what_is_printed_parses_back(steps):
    assert parse(str(PassManager(steps))).steps == tuple(steps)


@given(st.lists(st.sampled_from([*"(){}[],='\"#\n\\ 1", "tuned", "try", "repeat", "ops", "max"])))
def test_any_text_is_read_or_refused_with_a_column(pieces):
    try:
        pipeline = parse("".join(pieces))
    except PipelineError as error:
        assert "column" in str(error)
    else:
        assert parse(str(pipeline)).steps == pipeline.steps


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("idle,swpa", 6, "Did you mean 'swap'?"),
        ("idle,Swap", 6, "Did you mean 'swap'?"),
        ("repaet(idle)", 1, "Did you mean 'repeat'?"),
        ("onnx-ir.RemoveUnusedNodes", 1, "Did you mean 'onnx-ir.RemoveUnusedNodesPass'?"),
        ("tuned{max-sise=1}", 7, "Did you mean 'max-size'?"),
        ("idle{a=1}", 6, "It has none."),
        ("tuned{max-size=big}", 16, "a whole number, not 'big'"),
        ("tuned{max-size=[1]}", 16, "one value"),
        ("tuned{strict=maybe}", 14, "true or false"),
        ("tuned{kind=fuze}", 12, "Did you mean 'fuse'?"),
        ("tuned{pair=[1]}", 12, "2 values"),
        ("tuned{ratio=1,ratio=2}", 15, "twice"),
        ("tuned{ratio=1", 6, "never closed"),
        ("tuned{label='a}", 13, "never closed"),
        ("tuned{max-size=-7}", 1, "too small"),
        ("tuned(ratio=1)", 6, "braces"),
        ("needy", 1, "needs the option 'size'"),
        ("idle,,idle", 6, "the name of a pass"),
        ("idle idle", 6, "a ','"),
        ("repeat(idle", 7, "never closed"),
        ("idle)", 5, "closes nothing"),
        ("try()", 1, "empty"),
        ("repeat{max=0}(idle)", 1, "at least 1"),
    ],
)
def test_an_error_points_at_its_column(text, column, words):
    with pytest.raises(PipelineError) as caught:
        parse(text)
    message, shown, caret = str(caught.value).splitlines()
    assert f"column {column}:" in message and words in message
    assert (shown, caret) == (f"  {text}", " " * (column + 1) + "^")


def test_an_error_in_a_long_text_gives_its_line():
    with pytest.raises(PipelineError, match=r"line 2, column 501") as caught:
        parse("idle,\r\n" + "idle," * 100 + "nope")
    _, shown, caret = str(caught.value).splitlines()
    assert shown[len(caret) - 1 :] == "nope"


def test_limits():
    with pytest.raises(PipelineError, match="nest 32 deep"):
        parse("try(" * 5000 + "idle" + ")" * 5000)
    with pytest.raises(PipelineError, match="1,000,000 characters"):
        parse("idle," * 300_000)
