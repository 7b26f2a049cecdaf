"""Ordinary models have right derivatives where a part is zero or infinite all around the point."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import hessian_vector_product, pushforward
from symcomp.tensor import exp, log, logsumexp, sqrt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RNG = np.random.default_rng(0)
MOVES = np.array([[0.6, 0.4, 0, 0], [0, 0.7, 0.3, 0], [0, 0, 0.5, 0.5], [0, 0, 0, 1]])
FIRST = np.array([1.0, 0, 0, 0])
x = st.matrix("x", shape=(4, 4))


def assert_smooth(cost, at, target="numpy"):
    """Both modes and the second derivative agree with central differences."""
    p, h = np.random.default_rng(1).normal(size=at.shape), 1e-6
    along = st.as_tensor(p)
    outputs = [
        sc.grad(cost, x),
        pushforward(cost, x, along),
        hessian_vector_product(cost, x, along),
    ]
    f = sc.function([x], [cost, *outputs], target=target)
    (_, slope, change, bend), above, below = f(at), f(at + h * p), f(at - h * p)
    expected = (above[0] - below[0]) / (2 * h)
    assert_allclose([(slope * p).sum(), change], expected, rtol=1e-6, equal_nan=False)
    assert_allclose(bend, (above[1] - below[1]) / (2 * h), atol=1e-6, equal_nan=False)


def earlier(alpha):
    return st.concatenate([[-np.inf], alpha[:-1]])


STEPS = {
    "product": lambda a: log(exp(a) @ MOVES),
    "shifted": lambda a: log(exp(a - a.max()) @ MOVES) + a.max(),
    "sum": lambda a: log((exp(a)[:, None] * MOVES).sum(0)),
    "learned": lambda a: log(exp(a) @ st.softmax(x + np.log(MOVES), axis=1)),
    "logsumexp": lambda a: logsumexp(a[:, None] + np.log(MOVES), axis=0),
    "weighted": lambda a: logsumexp(a[:, None] + log(exp(x) * MOVES), axis=0),
    "stay or move": lambda a: log(0.6 * exp(a) + st.sigmoid(x[0]) * exp(earlier(a))),
}


def likelihood(step, first):
    alphas = sc.scan(
        lambda seen, alpha: step(alpha) + seen,
        sequences=[x[1:]],
        outputs_info=[log(first) + x[0]],
        return_updates=False,
    )
    return logsumexp(alphas[-1])


@pytest.mark.parametrize("name", STEPS)
def test_hidden_markov_model_with_unreachable_states(name):
    assert_smooth(likelihood(STEPS[name], FIRST), RNG.normal(size=(4, 4)))


@pytest.mark.parametrize("name", ["product", "sum"])
def test_slope_by_an_initial_probability_of_zero_is_right_or_nan(name):
    first, at = st.vector("first", shape=(4,)), RNG.normal(size=(4, 4))
    found = sc.grad(likelihood(STEPS[name], first), first).eval({x: at, first: FIRST})
    ahead = np.ones(4)
    for seen in at[:0:-1]:
        ahead = MOVES @ (np.exp(seen) * ahead)
    expected = np.exp(at[0]) * ahead / (np.exp(at[0, 0]) * ahead[0])
    assert np.isfinite(found[0]) and (np.isclose(found, expected) | np.isnan(found)).all()


def test_curves_that_level_off_have_no_slope_after_overflow():
    z, times = st.vector("z"), np.array([[1.0], [2.0]])
    curves = [
        *(exp(-exp(z)), 1 - exp(-exp(z)), log(1 - exp(-exp(z))), exp(z - exp(z))),
        *(exp(-0.3 * (exp(2 * z) - 1)), exp(-exp(z) * times), exp(-(3**z)), st.tanh(exp(z))),
        *(exp(-((times / exp(-z)) ** 2.5)), log(0.2 + 0.8 * exp(-exp(z)))),
        *(z**3 / (exp(z) - 1), z / st.sinh(z), 1 / st.cosh(z) ** 2),
    ]
    slopes = [sc.grad(y.sum(), z) for y in curves]
    slopes += [pushforward(y, z, 2 + st.zeros_like(z)).sum() for y in curves]
    slopes.append(sc.grad(slopes[0].sum(), z))
    assert np.hstack(sc.function([z], slopes, target="numpy")([800.0])).tolist() == [0] * 27


def test_overflow_does_not_hide_a_pole():
    w = st.scalar("w")
    for y in (st.sigmoid(-log(exp(-log(w)) + 0 * w)), 1 / (1 + exp(-log(w) * (1 + w * w)))):
        for slope in (sc.grad(y, w), pushforward(y, w, st.ones_like(w))):
            found = slope.eval({w: 0.0})
            assert np.isnan(found) or found == 1


def test_interval_censoring_with_an_open_end():
    low, high = np.array([0, 0, 1, 2.0]), np.array([1, np.inf, np.inf, 3])
    assert_smooth(log(exp(-low * exp(x)) - exp(-high * exp(x))).sum(), RNG.normal(size=(4, 4)))


@pytest.mark.parametrize("points", [x, x[1:] / exp(x[0])], ids=["plain", "scaled"])
def test_pairwise_distances_with_their_diagonal(points):
    gaps = points[:, None] - points[None]
    r, flat = sqrt((gaps**2).sum(-1)), (gaps[..., 0] ** 2 + gaps[..., 1] * gaps[..., 1]) ** 0.5
    assert_smooth(((1 + r) * exp(-r) + flat).sum(), RNG.normal(size=(4, 4)))


def test_curves_of_a_log_weight_of_zero():
    w, a = st.scalar("w"), st.scalar("a")
    slopes = [sc.grad(f(log(w) + a), w) for f in (exp, st.sigmoid, st.softplus)]
    f = sc.function([w, a], [*slopes, *(sc.grad(y, w) for y in slopes)], target="numpy")
    for weight in (0, 0.01, 2):
        e, d = np.e, 1 + weight * np.e
        expected = [e, e / d**2, e / d, 0, -2 * e**2 / d**3, -(e**2) / d**2]
        assert_allclose(f(weight, 1), expected, atol=1e-10)


def test_a_model_without_poles_or_selections_needs_no_masks():
    w, data = st.scalar("w"), st.vector("data")
    slope = sc.grad(-log(1 / (1 + exp(-w * data))).sum(), w)
    assert "select" not in sc.function([w, data], slope).source
    f = sc.function([w, data], [slope, sc.grad(slope, w)], target="numpy")
    assert_allclose(f(np.log(3), [0, 1, np.inf]), [-1 / 4, 3 / 16])
