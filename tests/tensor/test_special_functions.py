"""Special functions and their first two derivatives, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor import special

POSITIVE = [1e-3, 0.3, 1.25, 2.5, 7.0, 25.0]
REAL = [-5.0, -0.75, -1e-3, 0.02, 0.4, 0.6, 3.0]
TAIL = [3.9, 4.1, 7.9, 8.1, 9.9, 10.1, 29.0, 31.0, 1e3, 1e7]
UNIT = [1e-6, 0.1, 0.26, 0.5 + 2**-20, 0.9, 0.999]


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


# The exact function, the points, and the arguments that come first.
CASES = [
    ("gamma", mp.gamma, [*POSITIVE, -0.4, -2.3]),
    ("gammaln", lambda x: mp.log(abs(mp.gamma(x))), [*POSITIVE, 1e6, -2.3]),
    ("digamma", mp.digamma, [*POSITIVE, 1e6, -2.3]),
    ("polygamma", lambda n, x: mp.polygamma(n, x), POSITIVE, 2),
    ("betaln", log_beta, POSITIVE + TAIL, 0.5),
    ("betaln", log_beta, POSITIVE + TAIL, 40.0),
    ("erf", mp.erf, REAL),
    ("erfc", mp.erfc, REAL),
    ("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), REAL + TAIL),
    ("erfinv", mp.erfinv, [*UNIT, -0.5]),
    ("ndtr", mp.ncdf, REAL),
    ("ndtri", lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), UNIT),
    ("log_ndtr", lambda x: mp.log(mp.ncdf(x)), [*REAL, 8.0, *(-x for x in TAIL)]),
    ("logit", lambda p: mp.log(p / (1 - p)), [p for p in UNIT if abs(p - 0.5) > 0.1]),
    ("expit", lambda x: 1 / (1 + mp.exp(-x)), [*REAL, 30.0, -30.0]),
    ("log_expit", lambda x: -mp.log1p(mp.exp(-x)), [*REAL, 30.0, -30.0]),
    ("i0", lambda x: mp.besseli(0, x), REAL),
    ("i1", lambda x: mp.besseli(1, x), REAL),
    ("i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [*REAL, *TAIL, -50.0]),
    ("i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [*REAL, *TAIL, -50.0]),
    ("xlogy", lambda a, x: a * mp.log(x), POSITIVE, 1.5),
    ("xlog1py", lambda a, x: a * mp.log1p(x), POSITIVE, 1.5),
]


def with_two_slopes(case, x):
    name, _, _, *first = case
    y = getattr(special, name)(*first, x)
    slope = sc.grad(y.sum(), x)
    return [y, slope, sc.grad(slope.sum(), x)]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-3)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_values_and_two_derivatives(case, dtype, tolerance):
    _, exact, points, *first = case
    x, points = st.vector(dtype=dtype), np.array(points, dtype)
    value, *slopes = sc.function([x], with_two_slopes(case, x), target="numpy")(points)
    assert {value.dtype.name, *(slope.dtype.name for slope in slopes)} == {dtype}
    with mp.workdps(40):
        values = [float(exact(*first, mp.mpf(float(p)))) for p in points]
        assert_allclose(value, values, rtol=tolerance / 100)
        for order, slope in enumerate(slopes, 1):
            expected = [mp.diff(lambda t: exact(*first, t), float(p), order) for p in points]
            assert_allclose(slope, np.array(expected, float), rtol=tolerance)


def test_every_target_agrees_with_the_interpreter(target):
    x, points = st.vector(), np.array([0.1, 0.3, 0.8])
    results = [y for case in CASES for y in with_two_slopes(case, x)[:2]]
    found, expected = (sc.function([x], results, target=t)(points) for t in (target, "numpy"))
    assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
def test_products_with_logarithms_at_special_points(name):
    grid = np.array([-2, -1, 0, 2, np.inf, np.nan])
    x, y = st.matrix(), st.vector()
    found = getattr(special, name)(x, y).eval({x: grid[:, None], y: grid})
    assert_allclose(found, getattr(scipy.special, name)(grid[:, None], grid))


def test_xlogy_keeps_its_slopes_where_x_is_zero():
    x, y = st.vectors("xy")
    f = sc.function([x, y], sc.grad(special.xlogy(x, y).sum(), [x, y]), target="numpy")
    by_x, by_y = f([0, 0], [2, 0])
    assert by_x[0] == np.log(2) and by_y.tolist() == [0, 0]


def test_logit_at_the_ends_and_near_one_half():
    points = np.array([-1, 0, 5e-324, 0.5 - 1e-12, 0.5, 1, 2])
    assert_allclose(special.logit(points).eval(), scipy.special.logit(points), rtol=1e-14)
