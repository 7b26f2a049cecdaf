"""Structured solves, matrix equations, roots and logarithms against SciPy."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor import linalg


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def compiled(build, *arrays, target="numpy"):
    inputs = [st.tensor(dtype=a.dtype, shape=(None,) * a.ndim) for a in arrays]
    return sc.function(inputs, build(*inputs), target=target)


def run(build, *arrays, target="numpy"):
    return compiled(build, *arrays, target=target)(*arrays)


TURN = np.array([[np.cos(3), -np.sin(3), 1], [np.sin(3), np.cos(3), 2], [0, 0, 5]])
JORDAN = 2 * np.eye(3) + np.eye(3, k=1)
WITH_ROOTS = np.array(
    [TURN, TURN.T, JORDAN, np.eye(3), 1e-30 * JORDAN, normal(3, 3) + 3 * np.eye(3)]
)


@pytest.mark.parametrize("target", ["numpy", "cpu"])
def test_the_routines_with_failures_and_empty_matrices(target):
    def build(a, b, c, band, square):
        return [
            linalg.solve_sylvester(a, b, c, on_error="nan"),
            linalg.solve_banded((2, 1), band, c, on_error="nan"),
            linalg.sqrtm(square, on_error="nan"),
        ]

    a, b, c, band = normal(3, 5, 5), normal(4, 4), normal(5, 4), normal(2, 4, 5)
    a[1], a[2], b[0], band[1, :, 2] = 0, np.inf, 0, 0
    flat = np.outer([1, 2, 3], [1, 2, 3])
    squares = np.array([*WITH_ROOTS, flat, 0 * flat, -JORDAN, np.eye(3, k=1), flat * np.nan])
    f = compiled(build, a, b, c, band, squares, target=target)
    x, y, roots = f(a, b, c, band, squares)
    assert_allclose(x[0], scipy.linalg.solve_sylvester(a[0], b, c), 1e-10)
    assert_allclose(y[0], scipy.linalg.solve_banded((2, 1), band[0], c), 1e-10)
    for root, square in zip(roots, WITH_ROOTS):
        assert_allclose(root, scipy.linalg.sqrtm(square), 0, 1e-13 * abs(root).max())
    assert_allclose(roots[-5:-3], [flat / 14**0.5, 0 * flat], atol=1e-7)
    assert all(np.isnan(failed).all() for failed in (x[1:], y[1], roots[-3:]))
    empty = f(a[:, :0, :0], b, c[:0], band[..., :0], squares[:, :0, :0])
    assert [x.shape for x in empty] == [(3, 0, 4), (2, 0, 4), (len(squares), 0, 0)]


def test_cuda_refuses_by_name():
    with pytest.raises(NotImplementedError, match="sylvester"):
        run(linalg.solve_continuous_lyapunov, JORDAN, JORDAN, target="cuda")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logm(dtype):
    stack = np.array([*WITH_ROOTS, [[2, 1e10, 0], [0, 3, 0], [0, 0, 1]]], dtype)
    found = run(linalg.logm, stack)
    assert found.dtype == dtype
    for ours, a in zip(found, stack.astype("float64")):
        expected = scipy.linalg.logm(a / a[2, 2]) + np.log(a[2, 2]) * np.eye(3)
        assert_allclose(ours, expected, 0, 200 * np.finfo(dtype).eps * abs(expected).max())


@pytest.mark.parametrize("name", ["solve_continuous_lyapunov", "solve_discrete_lyapunov"])
def test_lyapunov(name):
    a, q = normal(4, 4), normal(2, 4, 4)
    assert_allclose(run(getattr(linalg, name), a, q), getattr(scipy.linalg, name)(a, q), 1e-9)


@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 4)])
@pytest.mark.parametrize("side", ["left", "right"])
def test_polar(shape, side):
    a = normal(*shape)
    for ours, theirs in zip(run(lambda a: linalg.polar(a, side), a), scipy.linalg.polar(a, side)):
        assert_allclose(ours, theirs, atol=1e-13)


def test_factors_are_scipys_and_solve():
    def build(a, b):
        pair = linalg.lu_factor(a)
        solved = [linalg.lu_solve(pair, x, trans) for x in (b, b[:, 0]) for trans in (0, 1)]
        return pair, solved, linalg.cho_solve(linalg.cho_factor(a @ a.mT), b)

    a, b = normal(2, 5, 5), normal(5, 3)
    (packed, swaps), solved, positive = run(build, a, b)
    assert_allclose(packed, scipy.linalg.lu_factor(a)[0])
    assert_array_equal(swaps, scipy.linalg.lu_factor(a)[1], strict=True)
    for ours, theirs in zip(
        solved, [np.linalg.solve(m, x) for x in (b, b[:, 0]) for m in (a, a.mT)]
    ):
        assert_allclose(ours, theirs)
    assert_allclose(positive, np.linalg.solve(a @ a.mT, b))


@pytest.mark.parametrize(
    ("build", "a"),
    [
        (linalg.sqrtm, np.eye(3)),
        (linalg.logm, JORDAN / 1.5),
        (linalg.logm, np.eye(2)),
        (lambda a: linalg.polar(a)[0], np.eye(2, 3)),
        (lambda a: linalg.polar(a)[1], np.eye(3)),
        (lambda a: linalg.solve_discrete_lyapunov(a, a), np.eye(2) / 2),
        (lambda a: linalg.lu_solve(linalg.lu_factor(a), a[0], 1), normal(3, 3)),
    ],
)
def test_derivatives_at_repeated_eigenvalues(build, a, check_derivatives):
    check_derivatives(build, a)


def test_a_long_band_and_its_gradient_need_no_square():
    def build(band, b):
        x = linalg.solve_banded((1, 1), band, b)
        return x, sc.grad(x @ b, band)

    band, b = np.repeat([[1.0], [4], [1]], 200_000, 1), normal(200_000)
    band[0, 0] = band[2, -1] = np.nan  # outside the matrix
    x, slope = run(build, band, b)
    assert_allclose(np.convolve(x, [1, 4, 1], "same"), b, atol=1e-13)
    pairs = -x[1:] * x[:-1]
    assert_allclose(slope, [np.r_[0, pairs], -x * x, np.r_[pairs, 0]], atol=1e-13)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda a: linalg.sqrtm(-a), LinAlgError, "complex"),
        (lambda a: linalg.logm(-a), LinAlgError, "complex"),
        (lambda a: linalg.logm(a * [1, 0]), LinAlgError, "singular"),
        (lambda a: linalg.solve_sylvester(a, -a, a), LinAlgError, "no single solution"),
        (lambda a: linalg.solve_sylvester(a, a, a[:1]), ValueError, "1 rows"),
        (lambda a: linalg.solve_banded((1, 0), 0 * a, a), LinAlgError, "singular"),
        (lambda a: linalg.solve_banded((1, 1), a, a), ValueError, "needs 3"),
        (lambda a: linalg.polar(a * np.nan)[0], LinAlgError, "not finite"),
        (lambda a: linalg.lu_solve((a, [0, 2]), a), IndexError, "2"),
    ],
)
def test_errors(build, error, words):
    with pytest.raises(error, match=words):
        run(build, np.eye(2))


@pytest.mark.parametrize(
    "solve",
    [
        linalg.sqrtm,
        linalg.logm,
        lambda a, **options: linalg.solve_continuous_lyapunov(a, np.eye(2), **options),
        lambda a, **options: linalg.solve_banded((1, 0), a, np.eye(2), **options),
    ],
)
def test_a_failed_matrix_has_a_gradient_of_nan_unless_it_is_left_out(solve):
    def slopes(a):
        x = solve(a, on_error="nan")
        totals = (x * x).sum((1, 2))
        return sc.grad(totals.sum(), a), sc.grad(st.where(st.isnan(totals), 0, totals).sum(), a)

    read, left_out = run(slopes, np.array([[[2, 1], [0.5, 2]], [[-1, 0], [0, 0]]]))
    assert np.isfinite(read[0]).all() and np.isnan(read[1, 0]).all()
    assert_allclose(left_out, [read[0], np.zeros((2, 2))])
