"""Each fault that the verifier promises to find, planted in a good program."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st

from passmgr import tile
from passmgr.tile import Memory, Phase, TileError
from passmgr.tile.interpreter import Machine
from passmgr.tile.program import Window
from passmgr.tile.verifier import _miscovered
from tests import support
from tests.tile.support import DENSE, feeds, until

PROTO = support.model(DENSE)


def made(last="tile-verify", soc="910B", **arguments):
    shapes = {"cube": (16, 16, 24), "vector": (16, 24), "bounds": {"n_rows": 40}, **arguments}
    return tile.lower(PROTO, soc, pipeline=until(last), **shapes).program


def with_step(program, number, **fields):
    steps = list(program.steps)
    steps[number] = steps[number]._replace(**fields)
    return replace(program, steps=tuple(steps))


def with_function(program, number, **fields):
    return with_step(program, number, function=replace(program.steps[number].function, **fields))


def with_op(program, number, place, **fields):
    ops = list(program.steps[number].function.ops)
    ops[place] = ops[place]._replace(**fields)
    return with_function(program, number, ops=tuple(ops))


def with_offset(program, number, window, offset):
    windows = list(program.steps[number].windows)
    windows[window] = Window(windows[window].tensor, offset)
    return with_step(program, number, windows=tuple(windows))


def refused(program, words):
    with pytest.raises(TileError, match=words):
        tile.verify(program)


def test_coverage():
    program = made("tile-expand")
    steps = program.steps
    refused(replace(program, steps=steps[:-1]), r"element \[32, 0\] of 'y' is not covered")
    refused(replace(program, steps=(*steps, steps[-1])), r"'q' is written twice at \[32, 0\]")
    refused(replace(program, steps=steps[::-1]), "'p' is needed before")
    refused(replace(program, steps=(steps[0], *steps[2:])), r"\[16, 0\] of 'p' is not covered")


def test_bounds_and_valid_shapes():
    program = made("tile-expand")
    refused(with_offset(program, 0, 0, (40, 0)), "out of the bounds of 'x'")
    refused(with_offset(program, 0, 0, (0, -16)), "out of the bounds of 'x'")
    refused(with_offset(program, 0, 0, (0, 32)), "valid shapes")
    refused(with_offset(program, -1, -1, (30, 0)), "valid shape is not that of its window")


def test_moves_and_layouts():
    refused(replace(made(soc="310P"), soc="Ascend910B4"), "from L0C to UB, which this chip cannot")
    refused(replace(made(), soc="Ascend310P3"), "from L0C to DEVICE_DDR")
    program = made()
    view = program.steps[0].function.ops[0].tile
    refused(with_op(program, 0, 4, inputs=(0, 3)), "must read L0A, L0B")
    refused(with_op(program, 0, 0, tile=view._replace(layout="ND")), "layout FRACTAL_NZ")
    refused(with_op(program, 0, 0, tile=view._replace(memory=Memory.L2)), "no memory of the core")


def test_capacity():
    proto = support.model("g (float[250, 128] x) => (float[250, 128] y) { y = Exp(x) }")
    program = tile.lower(proto, "310P", pipeline=until("tile-memories")).program
    refused(replace(program, soc="Ascend910B4"), "256,000 bytes are live in UB.*196,608")


def test_addresses():
    program = made()
    addresses = program.steps[-1].function.addresses
    for moved, words in [(8, "aligned"), (192 * 1024 - 32, "capacity")]:
        refused(with_function(program, -1, addresses=(moved, *addresses[1:])), words)
    refused(with_function(program, -1, addresses=()), "not every operation has an address")


def test_overlapping_buffers_are_refused_and_would_spoil_the_result():
    program, inputs = made(), feeds(PROTO, n_rows=40)
    spoilt = with_function(program, -1, addresses=(0,) * len(program.steps[-1].function.ops))
    refused(spoilt, "%1 overwrites")
    right, wrong = (Machine(p).run(inputs).outputs["y"] for p in (program, spoilt))
    assert not np.allclose(right, wrong, atol=1e-2)


def test_ssa():
    program = made("tile-expand")
    assert program.phase is program.stage is Phase.EXPANDED
    refused(with_op(program, 0, 2, inputs=(0, 5)), "no earlier result")
    refused(with_op(program, 0, 8, inputs=(6, 7, 2)), "read again later")
    refused(with_op(program, 0, 2, inputs=(1, 0)), "do not fit each other")


corners = st.tuples(st.integers(0, 3), st.integers(0, 2))


@given(st.sets(st.tuples(corners, st.tuples(st.integers(1, 5), st.integers(1, 4))), min_size=1))
def test_the_first_miscovered_element_is_that_of_brute_force(boxes):
    counts = np.zeros((4, 3), int)
    for (top, left), (rows, columns) in boxes:
        counts[top : top + rows, left : left + columns] += 1
    wrong = [(at, counts[at]) for at in np.ndindex(4, 3) if counts[at] != 1]
    assert _miscovered(boxes, (4, 3)) == (wrong[0] if wrong else None)


def test_an_exact_cover_need_not_be_a_grid():
    assert _miscovered({((0, 0), (2, 3)), ((2, 0), (2, 1)), ((2, 1), (9, 9))}, (4, 3)) is None
