"""The formulas that people type stay finite and right, with their gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.traverse import toposort
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import phases, run_phase, run_phases, stabilize_phase
from symcomp.tensor import exp, log

X, w, y, k = st.matrix("X"), st.vector("w"), st.vector("y"), st.lvector("k")
LOGITS = np.array([[1000.0, -1000, 999], [-2000, -2001, -1200], [0.5, 0.25, -1]])
LABELS = np.array([1, 0, 2])


def labels_in(*outputs):
    program = lift_checks([output._node for output in outputs])
    final = run_phases(program, phases(stabilize=True, fastmath=False))
    return [node.op.label for node in toposort(final.values)]


def test_logistic_regression(target):
    p = 1 / (1 + exp(-X @ w))
    loss = -(y * log(p) + (1 - y) * log(1 - p)).mean()
    f = sc.function([w, X, y], [loss, sc.grad(loss, w)], target=target)
    weights, labels = np.array([1.0, 2, 3]), np.array([0.0, 1, 1])
    z = LOGITS @ weights
    value, slope = f(weights, LOGITS, labels)
    assert_allclose(value, np.mean(np.logaddexp(0, z) - labels * z))
    assert_allclose(slope, (special.expit(z) - labels) @ LOGITS / 3)


SIGMOIDS = [
    lambda z: 1 / (1 + exp(-z)),
    lambda z: 1.0 / (exp(-1 * z) + 1.0),
    lambda z: exp(z) / (exp(z) + 1),
    lambda z: (1 + exp(-z)) ** -1,
    lambda z: st.reciprocal(1 + exp(-z)),
    lambda z: 1 - 1 / (1 + exp(z)),
    lambda z: -st.sigmoid(-z) + 1,
    lambda z: exp(z) / (exp(z) + exp(0 * z)),
    lambda z: st.ones_like(z) / (1 + exp(-z)),
    lambda z: st.sigmoid(z).T.T[::-1][::-1],
    lambda z: st.sigmoid(z.astype("float32")).astype("float64"),
    lambda z: 1 / (1 + exp(-z).ravel().reshape(z.shape)),
]


@pytest.mark.parametrize("sigmoid", SIGMOIDS)
def test_bernoulli_likelihoods(sigmoid):
    p, labels = sigmoid(X), np.array([0.0, 1, 1])
    spellings = [y * log(p) + (1 - y) * log(1 - p), log(p**y * (1 - p) ** (1 - y))]
    spellings += [y * log(p) + (1 - y) * st.log1p(-p), log(y * p + (1 - y) * (1 - p))]
    spellings += [log(st.where(y > 0, p, 1 - p))]
    for likelihood in spellings:
        outputs = [likelihood, sc.grad(likelihood.sum(), X)]
        value, slope = sc.function([X, y], outputs, target="numpy")(LOGITS, labels)
        assert_allclose(value, labels * LOGITS - np.logaddexp(0, LOGITS), atol=1e-12)
        assert_allclose(slope, labels - special.expit(LOGITS), atol=1e-12)


def shifted(z):
    return z - z.max(1, keepdims=True)


SOFTMAXES = [
    lambda e: e / e.sum(1, keepdims=True),
    lambda e: e / e.sum(axis=-1)[:, None],
    lambda e: e / e.sum(1).reshape(-1, 1),
    lambda e: e / e.sum(1).dimshuffle(0, "x"),
    lambda e: (e.T / e.sum(1)).T,
    lambda e: (e.T / e.T.sum(0)).T,
]


@pytest.mark.parametrize("shift", [shifted, lambda z: z])
@pytest.mark.parametrize("normalized", SOFTMAXES)
def test_cross_entropies(normalized, shift):
    p, onehot = normalized(exp(shift(X))), np.eye(3)[LABELS]
    rows = st.arange(X.shape[0])
    spellings = [log(p[rows, k]), log(p)[rows, k], (onehot * log(p)).sum(1)]
    spellings += [log((onehot * p).sum(1)), log(st.take_along_axis(p, k[:, None], 1))[:, 0]]
    for likelihood in spellings:
        outputs = [p, likelihood, sc.grad(likelihood.sum(), X)]
        found, value, slope = sc.function([X, k], outputs, target="numpy")(LOGITS, LABELS)
        assert_allclose(found, special.softmax(LOGITS, 1))
        assert_allclose(value, special.log_softmax(LOGITS, 1)[range(3), LABELS])
        assert_allclose(slope, onehot - found, atol=1e-12)


def test_logsumexps(target):
    spellings = [
        log(exp(X).sum(1)),
        log(exp(X).sum(1, keepdims=True))[:, 0],
        log(exp(X).mean(1)) + np.log(3),
        X.max(1) + log(exp(shifted(X)).sum(1)),
        log(sum(exp(X[:, j]) for j in range(3))),
        log((w * exp(X)).sum(1)),
        log(exp(X) @ w),
        X[:, 0] - log(exp(X[:, 0]) / exp(X).sum(1)),
    ]
    slopes = [sc.grad(value.sum(), X) for value in spellings]
    f = sc.function([X, w], [st.stack(spellings), st.stack(slopes)], target=target)
    for value, slope in zip(*f(LOGITS, np.ones(3))):
        assert_allclose(value, special.logsumexp(LOGITS, 1))
        assert_allclose(slope, special.softmax(LOGITS, 1), atol=1e-12)


def test_a_shift_by_the_maximum_is_done_once():
    assert labels_in(X.max(1) + log(exp(shifted(X)).sum(1))).count("max") == 1
    assert labels_in(shifted(X) - log(exp(shifted(X)).sum(1, keepdims=True))).count("max") == 1


def test_a_sum_over_the_wrong_axis_is_no_softmax():
    small = LOGITS / 1000
    assert_allclose((exp(X) / exp(X).sum(1)).eval({X: small}), np.exp(small) / np.exp(small).sum(1))


def test_mixture_of_normals_far_from_its_means():
    density = exp(-0.5 * (y[:, None] - np.array([0.0, 1])) ** 2) / st.sqrt(2 * st.pi)
    found = log((w * density).sum(1).prod()).eval({y: [100, -100], w: [0.25, 0.75]})
    assert_allclose(found, -0.5 * (99**2 + 100**2) + np.log(0.75 * 0.25 / (2 * np.pi)))


def test_reported_faults(target):
    n, halves = st.lvector("n"), st.fvector("halves")
    outputs = [log(st.sqrt(n)), log(w / 3), log(st.square(st.prod(halves))), log(exp(800))]
    outputs += [(y / y) * (y / y), w * log(2), ((1e16 + w / 3) - 1e16) - w / 3]
    f = sc.function([n, w, halves, y], outputs, target=target)
    found = f([5, 9], [3.0], np.full(200, 0.5, "float32"), [1e200])
    expected = [np.log([5, 9]) / 2, 0, 400 * np.log(0.5), 800, 1, 3 * np.log(2), -1]
    for value, right in zip(found, expected, strict=True):
        assert_allclose(value, right, rtol=3e-7 if value.dtype == "float32" else 1e-15)


def test_a_small_guard_beside_one_is_kept():
    assert_allclose(log(1 - w + 1e-30).eval({w: [1, 1e-20]}), [np.log(1e-30), -1e-20])


def test_stabilize_can_be_turned_off():
    assert sc.function([w], log(exp(w)), target="numpy", stabilize=False)([800]) == np.inf


def test_rules_stop_at_the_variable_of_a_derivative():
    p = st.sigmoid(w)
    assert_allclose(sc.grad(log(p).sum(), p).eval({w: [0]}), 2)


def test_a_second_pass_changes_nothing():
    p = 1 / (1 + exp(-X @ w))
    loss = (log(1 - p + y) + log(p * y) + log(w / y) + (st.sqrt(w + y) - st.sqrt(w))).sum()
    loss += log(1 - exp(w)).sum() + log((y * exp(w)).sum()) + log(w.prod())
    slope = sc.grad(loss, w)
    roots = lift_checks([loss._node, slope._node, sc.grad(slope.sum(), w)._node]).values
    once = run_phase(stabilize_phase(), roots)
    assert run_phase(stabilize_phase(), once) == once


def test_rules_add_no_slow_functions_for_nothing():
    assert "softplus" not in labels_in(log(st.sigmoid(w) + 1e-7))
    assert "erfc" not in labels_in(w * (1 + st.erf(w)))
    assert labels_in(log(w * y), log(w / y), log(1 + w + y)).count("log") == 3
    assert "sigmoid" not in labels_in(sc.grad(st.tanh(w).sum(), w))
    # A table's complement is taken once for each entry, not once for each read.
    [read] = run_phase(stabilize_phase(), lift_checks([(1 - st.sigmoid(w)[k])._node]).values)
    assert read.op.label == "gather"


def test_values_near_one_keep_their_digits():
    assert_allclose(log(1 + st.erf(w)).eval({w: [1e-20]}), 2e-20 / np.sqrt(np.pi))
    assert_allclose(log((w + 1) / w).eval({w: [1e17]}), 1e-17)
    assert_allclose(log((1 + w) / (1 - w)).eval({w: [1e-18]}), 2e-18)


@pytest.mark.parametrize("cdf", [st.sigmoid, st.special.ndtr])
def test_ordinal_model_with_infinite_cut_points(cdf):
    found = []
    for far in (np.inf, 60.0):
        cuts = st.concatenate([[-far], w, [far]])
        cost = log(cdf(cuts[k + 1] - y) - cdf(cuts[k] - y)).sum()
        outputs = [sc.grad(cost, y), sc.Rop(cost, y, y), sc.gradient.hessian(cost, y)]
        found.append(sc.function([w, y, k], outputs, target="numpy")([0, 1], [1, 2, -1], LABELS))
    for value, expected in zip(*found):
        assert_allclose(value, expected, equal_nan=False)
