import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from passmgr import PassmgrError
from passmgr.tile import (
    Assemble,
    Call,
    Convert,
    Copy,
    Immediate,
    Memory,
    Scalar,
    TileError,
    TileFormatError,
    View,
    attribute_from_json,
    scalar,
)
from passmgr.tile.scalars import Opcode

LINES = (Path(__file__).parent / "tile-attributes.jsonl").read_text().splitlines()
REAL = [(entry["kind"], entry["attr"]) for entry in map(json.loads, LINES)]


def test_what_pypto_wrote_comes_back_cell_for_cell():
    assert len(REAL) == 110
    for kind, cells in REAL:
        assert json.dumps(attribute_from_json(kind, cells).to_json()) == json.dumps(cells)


def test_every_cut_and_every_extra_cell_is_refused_at_its_position():
    for kind, cells in REAL[::4]:
        for length in range(min(len(cells), 25)):
            with pytest.raises(TileFormatError, match="cut short"):
                attribute_from_json(kind, cells[:length])
        with pytest.raises(TileFormatError, match="should end") as caught:
            attribute_from_json(kind, [*cells, 0])
        assert caught.value.position == (len(cells),)


@pytest.mark.parametrize(
    ("kind", "cells", "text"),
    [
        (
            "view",
            '[0,2,0,16,2,[1,"i"],[0,16],2,[1,"n"],[0,32]]',
            "from offset:[  0, 16] dynoffset:[  i, 16] to MEM_UB dynvalidshape:[  n, 32]",
        ),
        (
            "assemble",
            '[0,2,32,0,2,[1,"i"],[0,0],0]',
            "from MEM_UB to offset:[ 32,  0] to dynoffset:[  i,  0]",
        ),
        ("assemble", "[19,0,0,0]", "from MEM_WORKSPACE to offset:[]"),
        ("call", '[42,2,2,[0,1],[1,"n"],1,[0,3],0]', "[42] attr:[0[  1,  n],1[  3]]"),
        ("convert", "[1,2]", "MEM_L1::MEM_L0A"),
        (
            "copy",
            "[0,0,2,1,[0,0],2,7,1,[0,16],1,[0,32],1,[0,64],1,[0,128],0]",
            "shape[ 16, 32],rawshape[ 64,128], from offset:[  0,7(index)] to MEM_UB",
        ),
        (
            "copy",
            '[1,0,1,1,[1,"i"],1,[0,16],1,[0,64],1,1,[1,"n"]]',
            "shape[ 16],rawshape[ 64], from MEM_UB dynvalidshape:[  n] to offset:[  i]",
        ),
    ],
)
def test_text(kind, cells, text):
    assert str(attribute_from_json(kind, json.loads(cells))) == text


def expressions(inner):
    def of(opcode):
        operands = st.lists(inner, min_size=opcode.arity or 1, max_size=opcode.arity or 3)
        head = (scalar("f"),) * (opcode is Opcode.CALL)
        return operands.map(lambda xs: Scalar(opcode=opcode, operands=(*head, *xs)))

    return st.sampled_from(Opcode).flatmap(of)


def few(items, size=None):
    return st.lists(items, min_size=size or 0, max_size=3 if size is None else size)


integers = st.integers(-(2**63), 2**63 - 1)
scalars = st.recursive((integers | st.text(min_size=1)).map(scalar), expressions, max_leaves=4)
memories = st.sampled_from(Memory)
immediates = st.just(Immediate()) | scalars.map(Immediate) | integers.map(Immediate.parameter)
attributes = st.one_of(
    *(st.builds(k, memories, few(integers), few(scalars), few(scalars)) for k in (View, Assemble)),
    st.builds(Convert, memories, memories),
    st.integers(0, 2).flatmap(
        lambda rank: st.builds(
            Copy,
            st.sampled_from(["in", "out"]),
            memories,
            *[few(immediates, rank)] * 3,
            few(immediates),
        )
    ),
    st.builds(
        Call,
        st.integers(0, 2**64 - 1),
        few(few(scalars)),
        few(scalars),
        st.text(),
        st.dictionaries(integers, scalars, max_size=2),
        st.sampled_from([None, "null", '{"a": [1, 2]}']),
    ),
)


@given(attributes)
def test_round_trip(attribute):
    cells = json.loads(json.dumps(attribute.to_json()))
    again = attribute_from_json(type(attribute).__name__, cells)
    assert (again, hash(again), str(again)) == (attribute, hash(attribute), str(attribute))
    assert again.to_json() == cells


def test_a_negative_is_read_in_either_spelling_and_new_ones_are_signed():
    theirs = attribute_from_json("view", [0, 0, 1, [0, 2**64 - 3], 0])
    ours = View(Memory.UB, [], [-3])
    assert theirs == ours
    assert ours.to_json() == [0, 0, 1, [0, -3], 0]
    assert (theirs.dynamic_offset[0] + 1).to_json() == [0, -2]


def test_the_dynamic_offset_wins_and_stays_apart():
    assemble = attribute_from_json("assemble", [0, 1, 32, 1, [1, "i"], 0])
    assert (assemble.offset, assemble.effective_offset) == ((32,), (scalar("i"),))
    assert View(Memory.UB, [4]).effective_offset == (4,)
    assert View(Memory.UB, [4]) != Assemble(Memory.UB, [4])


def test_call():
    call = Call(42, [[1, 2], ["n"]], name="f", outputs={0: "n"})
    before = call.to_json()
    assert call.linear_arguments == (0, 1, 2, scalar("n"))
    assert call.to_json() == before
    assert (call.integers(1, 3), call.integers(4, 99)) == ((1, 2), ())
    assert call.integers(0, 99, strict=False) is None
    for begin in (-1, 0):
        with pytest.raises(TileError):
            call.integers(begin, 99)
    assert Call(42, [[1]], [5, 1]).with_arguments([[7]]).linear_arguments == (0, 7)
    assert str(call) == "f[42] attr:[0[  1,  2],1[  n]] outputs:[0:n]"
    assert call.format_arguments(1) == "attr[1][  n]"
    assert attribute_from_json("call", {"attr": [42, 0, 0]}).to_json() == [42, 0, 0]


def test_copy():
    parameter = Immediate.parameter(7)
    copy = Copy("out", Memory.UB, [parameter, 0, 0], [16, "n", parameter], [64, 64, 64])
    assert copy.integer_shape(default=9) == (16, -1, 9)
    assert not copy.has_dynamic_offset
    assert copy.ends == (Memory.UB, copy.offset)
    loose = attribute_from_json("copy", [False, 1, 1, 1, [1, "i"], 1, 16, 0, 0])
    assert loose == Copy("in", Memory.L1, ["i"], [16], [Immediate()])
    assert loose.has_dynamic_offset
    assert loose.ends == (loose.offset, Memory.L1)
    with pytest.raises(TileError, match="equally long"):
        Copy("in", Memory.UB, [0], [1, 2], [3])


def deep_list():
    value = []
    for _ in range(5000):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("kind", "cells", "position", "words"),
    [
        ("convert", [1, 24], (1,), "memory type from 0 to 23"),
        ("convert", [True, 1], (0,), "memory type"),
        ("convert", [1.0, 1], (0,), "memory type"),
        ("convert", [10**5000, 1], (0,), "huge"),
        ("convert", [[10**5000], 1], (0,), "memory type"),
        ("convert", "[1, 2]", (), "expected an array"),
        ("view", [0, -1, 0, 0], (1,), "number of offsets"),
        ("view", [0, 2**40, 0, 0], (1,), "cut short"),
        ("view", [0, 0, 1, [], 0], (3, 0), "cut short"),
        ("view", [0, 0, 1, [0, 1, 0], 0], (3, 2), "should end"),
        ("view", [0, 0, 1, [2, 21, 0, 1, 0, 1], 0], (3, 1), "opcode"),
        ("view", [0, 0, 1, [2, 17, 0], 0], (3, 1), "0 operands"),
        ("view", [0, 0, 1, [2, 16, 1, 0, 5], 0], (3, 1), "name of its function"),
        ("view", [0, 0, 1, [1, ""], 0], (3, 1), "empty"),
        ("view", [0, 0, 1, [0, 2**64], 0], (3, 1), "64-bit"),
        ("view", [0, 0, 1, [2, 1] * 10**5 + [0, 1], 0], (3, 400), "too deeply"),
        ("view", [0, 0, 1, deep_list(), 0], (3, 0), "kind of a scalar"),
        ("copy", [0, 0, 1, 3, 0, 0, 0], (3,), "kind of an immediate"),
        ("copy", [2, 0, 0, 0], (0,), "direction"),
        ("call", [-1, 0, 0], (0,), "hash"),
        ("call", {"attr": [1, 0]}, ("attr", 2), "cut short"),
        ("call", {"attr": [1, 0, 0], "invoke": 1}, (), "'invoke'"),
        ("call", {"attr": [1, 0, 0], "invoke_info": deep_list()}, ("invoke_info",), "too deeply"),
        ("veiw", [], (), "Did you mean 'view'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_cells(kind, cells, position, words):
    with pytest.raises(PassmgrError, match=words) as caught:
        attribute_from_json(kind, cells)
    assert caught.value.position == position
    assert "".join(f"[{step!r}]" for step in position) in str(caught.value)


def test_the_attributes_import_neither_numpy_nor_onnx():
    code = "import sys, passmgr.tile; sys.exit(bool({'numpy', 'onnx'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
