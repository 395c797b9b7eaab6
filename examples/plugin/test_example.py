from pathlib import Path

import numpy as np
import pytest
from example_operator import RULES

import passmgr
from passmgr.testing import (
    CheckFailed,
    check_engine,
    check_golden,
    check_pass,
    check_rule,
    models,
    parse_model,
)

PATTERN = "(float[] x) => (float[] y) { minus = Neg(x) y = %s(minus) }"
SOFTSIGN = "(float[N] x) => (float[N] y) { y = Softsign(x) }"


def test_golden():
    check_golden(Path(__file__).with_name("drop_sign.golden"))


@pytest.mark.parametrize("op", ["Abs", "Cos"])
def test_pass(op):
    check_pass("drop-sign", models(pattern=PATTERN % op), examples=30)


def test_an_odd_function_is_caught():
    with pytest.raises(CheckFailed, match="output 'y'"):
        check_pass("drop-sign{even=[Sin]}", PATTERN.replace("[]", "[N]") % "Sin")


def test_engine():
    assert check_engine("numpy").ops >= {"Abs", "Add", "Mul", "Neg", "Tanh"}


def test_rule():
    assert check_rule(RULES[0], SOFTSIGN)


@pytest.mark.parametrize("engine", ["numpy", "numpy{inner=float64}", "ascend-sim", "cpu"])
def test_operator(engine):
    text = SOFTSIGN.replace("Softsign", "example.Squash<knee = 3.0>")
    compiled = passmgr.compile(parse_model(text), [engine])
    assert compiled.run({"x": np.float32([-1, 3])})["y"].tolist() == [-0.25, 0.5]
