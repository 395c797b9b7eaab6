"""At the extremes, a form follows ONNX's definition even where ONNX Runtime does not."""

import numpy as np
import onnx_ir as ir
import pytest

from passmgr.ir.reference.strict import strict_session
from passmgr.ir.writing import to_proto
from passmgr.rules.rule import installed_rules
from passmgr.testing import check_rule, parse_model
from passmgr.testing._rules import _apply

INF, NAN = np.inf, np.nan


def by_rule(name, text, opset=18, **inputs):
    model = ir.from_proto(parse_model(text, opset))
    assert _apply(next(rule for rule in installed_rules() if rule.name == name), model)
    feeds = {name: np.array(array, "float32") for name, array in inputs.items()}
    return strict_session(to_proto(model)).run(feeds)["y"].ravel()


@pytest.mark.parametrize(
    "hiding", ["is_causal=1", "right_window_size=0", "is_causal=1, left_window_size=1"]
)
def test_a_hidden_key_stays_hidden_beside_a_score_of_minus_infinity(hiding):
    text = f"""(float[1,1,2,1] q, float[1,1,2,1] k, float[1,1,2,1] v) => (float[1,1,2,1] y)
        {{ y = Attention<{hiding}>(q, k, v) }}"""
    q, k, v = np.reshape([1, 1, -INF, 1, 5, 7], (3, 1, 1, 2, 1))
    np.testing.assert_equal(by_rule("attention-by-softmax", text, 25, q=q, k=k, v=v), [NAN, 7])


def test_an_infinity_stays_in_its_window_of_channels():
    text = "(float[1,4,1,1] x) => (float[1,4,1,1] y) { y = LRN<size=3, alpha=3.0, beta=1.0>(x) }"
    got = by_rule("lrn-by-slices", text, x=np.reshape([INF, 1, 1, 1], (1, 4, 1, 1)))
    np.testing.assert_allclose(got, [NAN, 0, 1 / 4, 1 / 3], 1e-6)


def test_a_sum_of_powers_keeps_a_nan_beside_an_infinity():
    text = """(float[2,2] x) => (float[2,1] y)
        { axes = Constant<value_ints=[1]>() y = ReduceLogSumExp(x, axes) }"""
    got = by_rule("log-sum-exp-by-sum", text, x=[[NAN, INF], [1, INF]])
    np.testing.assert_equal(got, [NAN, INF])


def test_a_rule_is_checked_on_an_inner_value_of_bfloat16():
    text = "(float[3] x) => (float[3] y) { a = Cast<to=16>(x) b = Identity(a) y = Cast<to=1>(b) }"
    assert check_rule(next(r for r in installed_rules() if r.name == "identity-by-mul"), text)
