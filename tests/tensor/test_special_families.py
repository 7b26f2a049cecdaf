"""Incomplete functions, gamma ratios and SciPy's long tail, against mpmath to second order."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor import special


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def student(df, t):
    if abs(t) > 1:
        return lower_beta(df / 2, 0.5, df / (df + t * t)) / 2 if t < 0 else 1 - student(df, -t)
    return 0.5 + t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / df**0.5 / mp.beta(df / 2, 0.5)


GAMMA = [(1e-6, 0.3), (0.5, 1e-30), (1, 2), (2.5, 0.7), (2.5, 30), (40.5, 41.5), (300.5, 298)]
BETA = [(0.5, 0.5, 0.5), (1, 1, 0.3), (1e-4, 3, 0.2), (2.5, 7.2, 0.9), (90, 80.5, 0.53)]
BETA += [(1.5, 40.5, 2e-5), (0.5, 2.5, 0.9995)]  # where a power series gives the slopes
# The exact function, and the points. Each has derivatives by every operand.
BY_ALL = {
    "log_gammainc": (lambda *x: mp.log(lower_gamma(*x)), [*GAMMA, (900.5, 2), (1.5, 9e-4)]),
    "log_gammaincc": (lambda *x: mp.log(upper_gamma(*x)), [(2.5, 3e3), (0.25, 1e6)]),
    "log_betainc": (lambda *x: mp.log(lower_beta(*x)), [*BETA, (2e4, 3.5, 0.1)]),
    "stdtr": (student, [(3, 0), (0.5, -0.4), (4.5, -1e5), (30.5, 2), (4e6, 0.5), (1e9, -0.75)]),
    "beta": (mp.beta, [(2.5, 3), (-0.5, 0.5), (-2.5, 7.25), (-1.25, -0.5), (1e5, 0.5)]),
    "poch": (mp.rf, [(200, 2), (0, 2), (-2.5, 0.4), (-1, 3), (3.5, 0), (1e6, 0.5), (-1, -2.5)]),
    "binom": (mp.binomial, [(5, 2), (0, 2), (1, 2), (4, -1), (-2.5, 3), (1e5, 3), (6, 6)]),
    "rgamma": (mp.rgamma, [(0,), (-3,), (0.5,), (20,)]),
    "zeta": (mp.zeta, [(-2,), (-7.5,), (0,), (0.5,), (3,)]),
    "erfcinv": (lambda y: mp.erfinv(1 - y), [(1e-9,), (1,), (1.9,)]),
    "boxcox": (lambda x, p: mp.log(x) * mp.hyp1f1(1, 2, p * mp.log(x)), [(2, 0), (1, 2), (9, -1)]),
    "rel_entr": (lambda x, y: x * mp.log(x / y), [(2, 2), (0.1, 30)]),
}
# The exact function, the points of the last operand, and the operands before it.
BY_LAST = [
    ("jv", mp.besselj, [0, 2.404825557695773, -3, 500], 0),
    ("j1", lambda x: mp.besselj(1, x), [0, 0.4, 30]),
    ("yv", mp.bessely, [0.01, 3, 500], 1.5),
    ("iv", mp.besseli, [0, -2, 50], 2),
    ("kv", mp.besselk, [0.01, 50], 1.5),
    ("ive", lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)), [0.1, -4, 90, 3e3, -1e6], 3),
    ("ive", lambda v, x: mp.besseli(v, x) * mp.exp(-x), [30, 3e3, 1e5, 1e8], 49.5),
    ("kve", lambda v, x: mp.besselk(v, x) * mp.exp(x), [0.1, 90, 3e3, 1e8], 2.5),
    ("ellipk", mp.ellipk, [0, -30, 0.49, 0.999]),
    ("ellipe", mp.ellipe, [0, -30, 0.51, 0.999]),
    ("hyp0f1", mp.hyp0f1, [0, -20, 9], 1.5),
    ("hyp1f1", mp.hyp1f1, [0, -20, 9], -2, 1.5),
    ("hyp2f1", mp.hyp2f1, [0, -20, 0.9], 0.5, 1.25, 3.5),
    ("expi", mp.ei, [-30, 0.3725, 40]),
    ("expn", mp.expint, [0.01, 30], 1),
    ("dawsn", lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), [0, 3, -7.9, 8.1, -1e4]),
    ("lambertw", mp.lambertw, [0, -0.3, 1e-20, 1e12]),
    ("eval_chebyu", mp.chebyu, [-1, 0, 0.3, 1], 4),
    ("eval_legendre", mp.legendre, [-1, 0, 1, 3], 4),
    ("lpmv", lambda _, n, x: mp.legendre(n, x), [-1, 0.3, 1, 3], 0, 3),
    ("lpmv", lambda m, n, x: 1.5 * (1 - 5 * x * x) * mp.sqrt(1 - x * x), [-0.9, 0.3], 1, 3),
    ("lpmv", lambda _, n, x: mp.legendre(n, x), [0.5, 9], 0, 0.4),
    ("zeta", mp.zeta, [0.3, 40, -0.25, -7.625], 3),
    ("eval_hermite", mp.hermite, [0.1, 3], 1),
    ("eval_jacobi", mp.jacobi, [-1, 0.3, 1], 3, 0.5, 1.5),
    ("eval_jacobi", mp.jacobi, [-2.5], 6, -2.5, -2.5),
    ("eval_genlaguerre", mp.laguerre, [0, 9], 3, 0.5),
]


def slopes(y, xs):
    return sc.grad(y.sum(), xs, disconnected_inputs="ignore")


def to_second_order(y, xs):
    first = slopes(y, xs)
    return [y, *first, *(z for k, slope in enumerate(first) for z in slopes(slope, xs[k:]))]


def exact_to_second_order(function, point):
    """By central differences at 60 digits, in the order of `to_second_order`."""
    with mp.workdps(60):
        steps = [mp.mpf(1e-15) * (min(abs(float(x)), 1) or 1) for x in point]
        known = {}

        def derivative(by, moves):
            if not by:
                if moves not in known:
                    known[moves] = function(
                        *(float(x) + m * h for x, m, h in zip(point, moves, steps))
                    )
                return known[moves]
            k, *rest = by
            above, below = ((*moves[:k], moves[k] + m, *moves[k + 1 :]) for m in (1, -1))
            return (derivative(rest, above) - derivative(rest, below)) / (2 * steps[k])

        chosen = itertools.combinations_with_replacement
        orders = (by for order in range(3) for by in chosen(range(len(point)), order))
        return [float(mp.re(derivative(by, (0,) * len(point)))) for by in orders]


@pytest.mark.parametrize("name", BY_ALL)
def test_derivatives_by_every_operand(name):
    exact, points = BY_ALL[name]
    xs = [st.vector() for _ in points[0]]
    f = sc.function(xs, to_second_order(getattr(special, name)(*xs), xs), target="numpy")
    for point, found in zip(points, np.transpose(f(*np.transpose(points)))):
        expected = exact_to_second_order(exact, point)
        assert_allclose(found[0], expected[0], rtol=1e-12)
        assert_allclose(
            found, expected, 1e-8, 1e-13 * min(np.abs(expected).max(), 1), err_msg=str(point)
        )


@pytest.mark.parametrize("case", BY_LAST, ids=lambda case: case[0])
def test_derivatives_by_the_last_operand(case):
    name, exact, points, *first = case
    points = np.array(points, "float32")
    expected = [exact_to_second_order(lambda t: exact(*first, t), [p]) for p in points]
    for dtype, tolerance in [("float64", 1e-8), ("float32", 1e-5)]:
        x = st.vector(dtype=dtype)
        results = to_second_order(getattr(special, name)(*first, x), [x])
        found = np.transpose(sc.function([x], results, target="numpy")(points))
        assert found.dtype == dtype
        assert_allclose(found, expected, tolerance, 1e-30)


@pytest.mark.parametrize("size", [1e18, 1e40, 1e300])
def test_huge_parameters_reach_the_normal_limit(size):
    t = np.array([-30, -1, 0, 1e-20, 2.5, np.inf])
    assert_allclose(special.stdtr(size, t).eval(), scipy.special.ndtr(t), rtol=1e-12)
    assert_allclose(special.betainc(size, size, 0.5).eval(), 0.5, rtol=1e-13)
    assert_allclose(special.gammaincc(size, size).eval(), 0.5 - (18 * np.pi * size) ** -0.5, 1e-13)
    above = size * (1 + np.array([1e-15, 1e-9]))
    z = (above - size) / size**0.5
    assert_allclose(special.log_gammaincc(size, above).eval(), scipy.special.log_ndtr(-z), 1e-8)
    assert special.comb(size, size).eval() == 1
    assert_allclose(special.beta(-0.5, size).eval(), -2 * (np.pi * size) ** 0.5, rtol=1e-12)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "betainc", "betaincc", "stdtr"])
def test_edges_are_scipys(name):
    theirs, edges = getattr(scipy.special, name), [-1, 0, 1e-300, 0.5, 1, 3, 1e5, np.inf, np.nan]
    grid = np.transpose(list(itertools.product(edges, repeat=theirs.nin)))
    assert_allclose(getattr(special, name)(*grid).eval(), theirs(*grid), rtol=1e-11)


def test_slopes_at_an_edge_are_right_or_nan():
    x, scale = st.scalars("xs")
    edges = [special.gammainc(2, x), special.betainc(2, 3, x), special.betaincc(2, 3, 1 - x)]
    found = sc.function([x], [sc.grad(y, x) for y in edges], target="numpy")(0)
    assert all(slope == 0 or np.isnan(slope) for slope in found)
    # An observed time of 0 adds nothing to the gradient by the parameters.
    times = st.vector()
    total = special.gammainc(x, times / scale).sum()
    f = sc.function([x, scale, times], sc.grad(total, [x, scale]), target="numpy")
    assert_allclose(f(2.5, 2, [0, 3]), f(2.5, 2, [3]))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_second_derivatives_near_zero(dtype):
    x, t = st.vector(dtype=dtype), np.array([0, 1e-30, 1e-20, 1e-9, 9e-4, 2e-3], dtype)
    cases = [
        (special.gammainc(1, x), -np.exp(-t)),
        (1 - special.betainc(1, 3, x), 6 * (1 - t)),
        (special.log_gammaincc(2, x), -1 / (1 + t) ** 2),
    ]
    bends = [to_second_order(y, [x])[2] for y, _ in cases]
    found = sc.function([x], bends, target="numpy")(t)
    assert_allclose(found, [exact for _, exact in cases], 1e-11 if dtype == "float64" else 1e-3)


def test_a_logarithm_reaches_past_underflow():
    x = st.scalar()
    y = st.log(1 - special.gammainc(1, x))
    assert_allclose(sc.function([x], [y, sc.grad(y, x)], target="numpy")(3e3), [-3e3, -1])


def test_hurwitzs_zeta_of_a_high_order_on_the_left():
    assert_allclose(special.zeta([200, 201], -2.5).eval(), [2.0**201, 3.5**-201], rtol=1e-12)


def test_a_derivative_without_a_formula_is_refused_by_name():
    v, x = st.scalars("vx")
    with pytest.raises(NotImplementedError, match="jv by its order"):
        sc.grad(special.jv(v, x), v)


def test_on_each_target_batched_and_stored(target, tmp_path):
    def tails(a, x):
        return special.log_gammaincc(a, x) + special.betainc(a, 2, x) + special.lambertw(x)

    a, x, point = *st.vectors("ax"), ([0.5, 3, 40], [0.2, 0.9, 0.5])
    y = sc.vectorize(tails, signature="(),()->()")(a, x)
    sc.function([a, x], y, target="numpy").save(tmp_path / "f")
    expected = [
        float(mp.log(upper_gamma(a, x)) + lower_beta(a, 2, x) + mp.lambertw(x))
        for a, x in zip(*point)
    ]
    assert_allclose(sc.load(tmp_path / "f", target=target)(*point), expected, rtol=1e-12)


def test_scipys_routines_on_each_target(target):
    x, points = st.vector(), np.array([0.1, 0.3, 0.8])
    results = [getattr(special, name)(*first, x) for name, _, _, *first in BY_LAST]
    if target == "cuda":
        with pytest.raises(NotImplementedError, match="ellipk"):
            sc.function([x], special.ellipk(x), target=target)
    else:
        expected = [[float(f(*first, p)) for p in points] for _, f, _, *first in BY_LAST]
        assert_allclose(sc.function([x], results, target=target)(points), expected, rtol=1e-12)
