"""A seeded sample of the conformance suite. `python -m tests.conformance.suite` runs all of it."""

import random

import numpy as np
import pytest

from tests.conformance.cases import collect, load
from tests.conformance.modes import DEFAULT_MODES, MODES, OnCpu, Skip, cause, needs_ort

CASES_A_MODE = 40

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def cases():
    with np.errstate(all="ignore"):
        return collect()


@pytest.mark.parametrize("mode", [*DEFAULT_MODES, "opsets", "edge", "openvino"])
def test_no_case_of_the_sample_is_wrong(cases, mode):
    tried, failures = 0, []
    for case in random.Random(mode).sample(cases, len(cases)):
        loaded = load(case)
        try:
            needs_ort(case, *loaded)
            MODES[mode](case, *loaded, {})
        except Skip:
            continue
        except OnCpu:
            pass
        except Exception as error:
            failures.append(f"{case.name}: {cause(error)}")
        tried += 1
        if tried == CASES_A_MODE:
            break
    assert (tried, failures) == (CASES_A_MODE, [])
