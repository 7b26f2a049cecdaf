"""Higher derivatives at zeros, identities, ties and singular matrices."""

import itertools
import math

import numpy as np
import pytest
from numpy.polynomial import Polynomial
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor import linalg as la

rng = np.random.default_rng(0)
E, W, SKEWED = rng.normal(size=(3, 4, 4))
Q = np.linalg.qr(SKEWED)[0]


def turned(*values):
    """A symmetric matrix whose equal eigenvalues rounding splits."""
    return Q * values @ Q.T


POINTS = {
    "zero": np.zeros((4, 4)),
    "identity": np.eye(4),
    "ones": np.ones((4, 4)),
    "shift": np.eye(4, k=1),
    "split tie": turned(1, 1, 2, 3),
    "split zeros": turned(0, 0, 2, 3),
    "split zero": turned(0, 1, 2, 3),
    "distinct": turned(0.5, 1, 2, 3),
}
DEFINITE = ["identity", "split tie", "distinct"]


def along_a_line(cost, order=4):
    """The derivatives of ``cost(point + t * E)`` at t = 0, as a function of the point."""
    a, t = st.matrix("a"), st.scalar("t")
    found = [cost(a + t * E)]
    for _ in range(order):
        found.append(sc.grad(found[-1], t))
    f = sc.function([a, t], st.stack(found[1:]), target="numpy")
    return lambda point: f(point, 0.0)


def exact(polynomial, point, order=4):
    """The same for a polynomial in the entries, by arithmetic on its coefficients."""
    line = np.frompyfunc(lambda a, e: Polynomial([a, e]), 2, 1)(point, E)
    result = polynomial(line)
    return np.array([result.deriv(k)(0) for k in range(1, order + 1)])


def leibniz(a):
    orders = itertools.permutations(range(len(a)))
    return sum(
        round(np.linalg.det(np.eye(len(a))[:, p])) * a[range(len(a)), p].prod() for p in orders
    )


def symmetric(a):
    return (a + a.T) / 2


def squares(a):
    return (a * a).sum()


def by_slogdet(a):
    sign, size = la.slogdet(a)
    return sign * st.exp(size)


def by_eigh(a):
    w, v = la.eigh(symmetric(a))
    return ((v * w**2) @ v.T * W).sum()


def by_svd(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return squares((u * s) @ vh + 1)


def by_qr(a):
    q, r = la.qr(a)
    return squares(q @ r + 1)


# Each is a polynomial in disguise: the disguise, the polynomial, and where it must be finite.
DISGUISES = {
    "slogdet": (by_slogdet, leibniz, DEFINITE),
    "eigh": (by_eigh, lambda a: (symmetric(a) @ symmetric(a) * W).sum(), ["distinct"]),
    "eigvalsh": (
        lambda a: squares(la.eigvalsh(symmetric(a))),
        lambda a: squares(symmetric(a)),
        ["distinct", "split zero"],
    ),
    "svd": (by_svd, lambda a: squares(a + 1), ["distinct"]),
    "tall svd": (lambda a: by_svd(a[:, :3]), lambda a: squares(a[:, :3] + 1), ["distinct"]),
    "qr": (by_qr, lambda a: squares(a + 1), [*DEFINITE, "split zero"]),
    "tall qr": (lambda a: by_qr(a[:, :3]), lambda a: squares(a[:, :3] + 1), DEFINITE),
    "wide qr": (lambda a: by_qr(a[:3]), lambda a: squares(a[:3] + 1), DEFINITE),
    "squared norm": (lambda a: la.norm(a) ** 2, squares, POINTS),
    "norm by norm": (lambda a: la.norm(a, axis=0) @ la.norm(a, axis=0), squares, DEFINITE),
    "doubled norm": (lambda a: (2 * la.norm(a)) ** 2, lambda a: 4 * squares(a), DEFINITE),
    "fourth norm": (lambda a: la.vector_norm(a, ord=4) ** 4, lambda a: squares(a * a), POINTS),
    "squared std": (
        lambda a: a.std() ** 2,
        lambda a: squares(a) / 16 - (a.sum() / 16) ** 2,
        POINTS,
    ),
}


@pytest.mark.parametrize("name", DISGUISES)
def test_derivatives_are_right_or_not_finite(name):
    cost, polynomial, regular = DISGUISES[name]
    derivatives = along_a_line(cost, order=3)
    for place, point in POINTS.items():
        found, expected = derivatives(point), exact(polynomial, point, order=3)
        known = np.isfinite(found) | (place in regular)
        assert_allclose(found[known], expected[known], 1e-7, 1e-7, err_msg=place)


def test_det_has_every_derivative_everywhere():
    derivatives = along_a_line(la.det, order=5)
    for place, point in POINTS.items():
        assert_allclose(derivatives(point), exact(leibniz, point, 5), 1e-9, 1e-9, err_msg=place)


def test_the_third_derivative_of_det_at_the_identity(target):
    t = st.scalar("t")
    y = la.det(st.eye(3) + t * np.array([[1.0, 2, 0], [0, 3, 1], [1, 0, 2]]))
    third = sc.grad(sc.grad(sc.grad(y, t), t), t)
    assert_allclose(sc.function([t], third, target=target)(0.0), 48)


def test_smooth_functions_of_matrices_at_zero_and_the_identity():
    power, orders = np.linalg.matrix_power, range(1, 4)
    found = along_a_line(lambda a: (la.expm(a) * W).sum(), order=3)(POINTS["zero"])
    assert_allclose(found, [(power(E, k) * W).sum() for k in orders])
    found = along_a_line(lambda a: (la.pinv(a) * W).sum(), order=3)(np.eye(4))
    assert_allclose(found, [math.factorial(k) * (power(-E, k) * W).sum() for k in orders])
    found = along_a_line(lambda a: squares(la.cholesky(a @ a.T)))(np.eye(4))
    assert_allclose(found, exact(squares, np.eye(4)), atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tie_spoils_only_its_own_vectors(dtype):
    a = st.matrix("a", dtype=dtype)
    (w, v), (u, s, _) = la.eigh(symmetric(a)), la.svd(a)
    costs = [squares(w), squares(s), v[0, -1] ** 2, u[0, 0] ** 2, v[0, 0] ** 2, u[0, -1] ** 2]
    point = POINTS["split tie"]
    found = sc.function([a], [sc.grad(y, a) for y in costs], target="numpy")(point.astype(dtype))
    top, rest = Q[:, 3], Q[:, :3]
    turn = 2 * top[0] * np.outer(rest @ (rest[0] / [2, 2, 1]), top)
    assert_allclose(found[:3], [2 * point, 2 * point, symmetric(turn)], atol=1e-5)
    assert_allclose(symmetric(found[3]), symmetric(turn), atol=1e-5)
    assert np.isnan(found[4]).any() and np.isnan(found[5]).any()


def test_pinv_follows_the_singular_values_that_it_drops(check_derivatives):
    check_derivatives(lambda a: la.pinv(a, 0.3), turned(0.2, 0.5, 2, 3)[:3] @ Q)
    found = along_a_line(lambda a: la.pinv(a, 0.3).sum(), order=2)(np.eye(4))
    assert_allclose(found, [-E.sum(), 2 * (E @ E).sum()])


def test_norm_and_std_at_zero(target):
    x = st.vector("x")
    costs = la.norm(x) ** 2, st.cos(la.norm(x))
    slopes = [sc.grad((x + 2).std(), x), *(sc.gradient.hessian(y, x) for y in costs)]
    flat, bowl, cap = sc.function([x], slopes, target=target)([0.0, 0.0])
    assert flat.tolist() == [0, 0] and bowl.tolist() == [[2, 0], [0, 2]]
    assert not np.isfinite(cap.diagonal()).any()


def test_an_even_function_of_abs_is_smooth_at_zero():
    t = st.scalar("t")
    d = abs(t)
    huber = st.where(d < 1, 0.5 * d**2, d - 0.5)
    rows = [[d * d, (3 * d / 2) ** 4, st.cos(d), st.cosh(-d), huber, d**3, d * t, st.i0(2 * d)]]
    for _ in range(4):
        rows.append([sc.grad(y, t, disconnected_inputs="ignore") for y in rows[-1]])
    f = sc.function([t], rows, target="numpy")
    assert_allclose(f(0)[2][:5], [2, 0, -1, 1, 1])
    assert_allclose(f(0)[4][:5], [0, 121.5, 1, 1, 0])
    assert_allclose(f(-2)[0], [4, 81, np.cos(2), np.cosh(2), 1.5, 8, -4, np.i0(4)])
    assert_allclose(f(0)[2][7], 2)


TALL = {"general": SKEWED[:, :2], "aligned": np.eye(4, 2), "partly aligned": np.triu(W)[:, ::2]}


@pytest.mark.parametrize("point", TALL.values(), ids=TALL)
def test_the_extra_columns_of_qr_have_the_derivatives_of_their_values(point):
    t, h = st.scalar("t"), 1e-4
    rest = la.qr(point + t * E[:, :2], "complete").Q[:, 2:]
    by_basis, by_span = (rest * W[:, 2:]).sum(), (rest @ rest.T * W).sum()
    slopes = [sc.grad(by_basis, t), sc.gradient.pushforward(by_basis, t, 1.0)]
    curvature = sc.grad(sc.grad(by_span, t), t)
    f = sc.function([t], [by_basis, by_span, *slopes, curvature], target="numpy")
    low, middle, high = map(f, (-h, 0, h))
    assert_allclose(middle[2:4], (high[0] - low[0]) / (2 * h), rtol=1e-5)
    assert_allclose(middle[4], (high[1] - 2 * middle[1] + low[1]) / h**2, rtol=1e-4)
