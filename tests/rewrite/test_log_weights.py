"""A mixture's value and derivatives are right at a weight of zero, in every spelling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import hessian
from symcomp.tensor import exp, log, logsumexp

w, lp = st.vector("w", shape=(3,)), st.vector("lp", shape=(3,))
joint = log(w) + lp
P = np.array([0.5, 0.2, 0.1])

MIXTURES = {
    "weighted": logsumexp(lp, b=w),
    "logsumexp": logsumexp(joint),
    "more terms": logsumexp(lp - 1 + log(2 * w) - np.log(2) + 1),
    "product": logsumexp(log(w * exp(lp))),
    "two weights": logsumexp(log(w * (lp * lp + 1)) + lp - log(lp * lp + 1)),
    "quotient": logsumexp(log(w / (lp * lp + 1)) + lp + log(lp * lp + 1)),
    "sum": log((w * exp(lp)).sum()),
    "sum of exp": log(exp(joint).sum()),
    "shifted": joint.max() + log(exp(joint - joint.max()).sum()),
    "dot": log(exp(lp) @ w),
    "matrix": log(exp(lp) @ st.stack([w, w], 1))[1],
    "rows": logsumexp(log(w) + st.stack([lp, lp]), 1).mean(),
    "stack": logsumexp(st.stack([log(w[k]) + lp[k] for k in range(3)])),
    "terms": log(sum(w[k] * exp(lp[k]) for k in range(3))),
    "logaddexp": st.logaddexp(st.logaddexp(log(w[0]) + lp[0], log(w[1]) + lp[1]), joint[2]),
    "log_softmax": joint[2] - st.log_softmax(joint)[2],
    "softmax": joint[2] - log(st.softmax(joint)[2]),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_mixture_to_second_order(name):
    cost = MIXTURES[name]
    by_w, by_lp = sc.grad(cost, [w, lp])
    outputs = [cost, by_w, by_lp, hessian(cost, w), sc.grad(by_lp[0], w)]
    f = sc.function([w, lp], outputs, target="numpy")
    for first, shift in [(0, 0), (0, -1000), (1e-30, 400)]:
        weights = np.array([first, 0.4, 0.6])
        total = P @ weights
        q = P / total
        mixed = q[0] * (np.eye(3)[0] - first * q)
        expected = [np.log(total) + shift, q, weights * q, -np.outer(q, q), mixed]
        for found, right in zip(f(weights, np.log(P) + shift), expected):
            assert_allclose(found, right, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("name", ["weighted", "logsumexp", "sum", "dot", "matrix", "terms"])
def test_a_weight_of_zero_hides_the_largest_exponent(name):
    cost = MIXTURES[name]
    f = sc.function([w, lp], [cost, sc.grad(cost, lp)], target="numpy")
    value, slope = f([0, 0.5, 0.5], [2000, -2000, -2000])
    assert_allclose([value, *slope], [-2000, 0, 0.5, 0.5])


def test_shares_at_a_weight_of_zero():
    weighted = w * exp(lp)
    spellings = [st.softmax(joint), exp(joint - logsumexp(joint)), weighted / weighted.sum()]
    spellings += [exp(joint) * (1 / exp(joint).sum())]
    f = sc.function([w, lp], [sc.grad(p[0], w) for p in spellings], target="numpy")
    assert_allclose(f([0, 0.4, 0.6], np.log(P) - 1000), [[0.5 / 0.14, 0, 0]] * 4, atol=1e-14)


def test_two_components_at_both_ends(target):
    p = st.vector("p")
    costs = [st.logaddexp(log(p) - 1, st.log1p(-p) - 2), st.logaddexp(log(1 - p) - 2, log(p) - 1)]
    costs += [logsumexp([-1, -2], 1, st.stack([p, 1 - p], 1))]
    costs += [log(exp(np.array([-1.0, -2])) @ st.stack([p, 1 - p]))]
    slopes = [sc.grad(cost.sum(), p) for cost in costs]
    ends = np.array([0, 0.3, 1])
    total = ends * np.exp(-1) + (1 - ends) * np.exp(-2)
    found = sc.function([p], [*costs, *slopes], target=target)(ends)
    assert_allclose(found, [np.log(total)] * 4 + [(np.exp(-1) - np.exp(-2)) / total] * 4)


def test_log_weights_keep_their_domain_and_their_range():
    f = sc.function([w, lp], logsumexp(joint + log(w[::-1])), target="numpy")
    assert np.isnan(f([-1, 1, -1], [0, 0, 0])) and np.isnan(f([0, 1, 1], [np.inf, 0, 0]))
    assert f([0, 0, 0], [0, 0, 0]) == -np.inf
    assert_allclose(f([1e-300] * 3, [0, 0, 0]), np.log(3) - 600 * np.log(10))


def test_unreachable_states_of_a_chain():
    moves, start = st.matrix("moves"), np.array([0, -np.inf, -np.inf])
    banded = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    belief, plain = start, np.exp(start)
    for _ in range(3):
        belief = logsumexp(belief[:, None] + log(moves), 0) + lp
        plain = (plain @ moves) * exp(lp)
    outputs = [sc.grad(cost, lp) for cost in (logsumexp(belief), log(plain.sum()))]
    assert_allclose(*sc.function([moves, lp], outputs, target="numpy")(banded, np.log(P)))


def test_weighted_logsumexp_takes_the_arguments_of_scipy():
    a = st.fmatrix("a")
    values = np.float32([[0, 1, np.inf], [-200, -201, np.nan]])
    weights = np.float32([2, -0.25, 0])
    for options in [{}, {"axis": 1, "keepdims": True}]:
        found = logsumexp(a, b=weights, **options).eval({a: values})
        assert found.dtype == "float32"
        assert_allclose(found, special.logsumexp(values, b=weights, **options), rtol=1e-6)
    assert logsumexp(a, 1, True).ndim == 2
    with pytest.raises(TypeError, match="ambiguous"):
        logsumexp(a, 1, 1)
