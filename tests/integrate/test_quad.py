"""`quad` against closed forms: hard integrands, derivatives and failures."""

import pickle
from math import inf, pi

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import pushforward
from symcomp.integrate import quad


@pytest.fixture(scope="module")
def integral():
    """One compiled function for all kinds of integrand."""
    kind, p, a, b = st.lscalar("kind"), st.scalar("p"), st.scalar("a"), st.scalar("b")

    def fun(x):
        kinds = [abs(x) ** p, st.exp(-((x - p) ** 2)), st.sin(p * x) / x, st.log(abs(x - p))]
        return st.stack([*kinds, x < p, 1 / (x - p), 1 / (p**2 + x**2)], -1)[kind]

    names = ["power", "bell", "sinc", "log", "step", "pole", "peak"]
    f = sc.function([kind, p, a, b], quad(fun, a, b))
    return lambda name, *numbers: f(names.index(name), *numbers)


def test_hard_integrals_are_within_their_estimate(integral):
    jumps = np.random.default_rng(0).uniform(0, 1, 200)
    for *arguments, exact in [
        ("power", -0.5, 0, 1, 2),
        ("power", -0.9, -1, 0, 10),
        ("power", -1.1, 1, inf, 10),
        ("power", -2, -1e-3, -inf, -1e3),
        ("power", 1, -1, 2, 2.5),
        ("power", -1, 0, 0, 0),
        ("bell", 0, -inf, inf, pi**0.5),
        ("bell", 30, -inf, inf, pi**0.5),
        ("bell", 3, 1000, -inf, -(pi**0.5)),
        ("bell", 0, -1e4, 3e4, pi**0.5),
        ("sinc", 500, -1, 1, 2 * special.sici(500)[0]),
        ("bell", 0, 0, 1e12, pi**0.5 / 2),
        ("bell", 0, -1e9, 0, pi**0.5 / 2),
        ("power", 1, inf, inf, 0),
        ("log", 1, 0, 1, -1),
        ("log", 0.3, 0, 1, 0.3 * np.log(0.3) + 0.7 * np.log(0.7) - 1),
        ("peak", 1e-6, -1, inf, pi * 1e6 - 1),
        *(("step", p, 0, 1, p) for p in jumps),
    ]:
        value, error = integral(*arguments)
        assert abs(value - exact) <= error + 1e-14 * abs(exact), arguments
        assert error <= 1.49e-8 * max(abs(value), 1), arguments


def test_narrow_peaks_on_a_background_are_found():
    kind, c, w, end = st.lscalar("kind"), *st.scalars("c", "w", "end")

    def fun(x):
        bell, lognormal = st.exp(-(((x - c) / w) ** 2)), st.exp(-((st.log(x / c) / w) ** 2)) / x
        box = (x > 2 * c - w) & (x < 2 * c + w)
        return st.exp(-x) + st.stack([bell / pi**0.5, lognormal / pi**0.5, box / 2], -1)[kind]

    f, rng = sc.function([kind, c, w, end], quad(fun, 0, end)[0]), np.random.default_rng(0)
    for k, (place, width) in enumerate(10 ** rng.uniform([-1, -7], [0.5, -2], (300, 2))):
        limit = [9, inf][k % 2]
        assert abs(f(k % 3, place, width, limit) - (1 - np.exp(-limit) + width)) < 3e-8


def test_features_that_no_plain_difference_marks_are_found():
    centers, knots = np.linspace(0.01, 0.99, 40), np.array([0, 0.5, 0.50001, 0.50002, 1])

    def bell(exponent):
        return 1e4 / pi**0.5 * st.exp(1e8 * exponent)

    def summed(x):
        return sc.loop(lambda s, c: (s + bell(-((x - c) ** 2)), None), 0.0, centers[::8])[0]

    cases = [
        (lambda x: 1 + bell(0.74 * x - x * x - 0.37**2), 0, 1, 2),
        (lambda x: 1 + bell(2 * st.cos(x) - 2), 1, 9, 9),
        (lambda x: 1 + bell(-(st.log(x) ** 2)) / x, 0.1, 9, 9.9),
        (lambda x: st.exp(1e6 * st.log(x) - x - special.gammaln(1e6 + 1)), 0, inf, 1),
        (lambda x: 1 + bell(-((x - centers) ** 2)).sum(), 0, 1, 41),
        (lambda x: 1 + summed(x), 0, 1, 6),
        (lambda x: sc.ifelse(x > 0.2, 1 + bell(-((x - 0.37) ** 2)), 1.0), 0, 1, 2),
        (lambda x: sc.ifelse(abs(x - 0.37) < 1e-5, 5e4, 0.0), 0, 1, 1),
        (lambda x: st.interp(x, knots, [0, 0, 1e5, 0, 0]), 0, 1, 1),
        (lambda x: st.exp(-x) + st.where(x > 1e7, st.exp(1e5 - x / 100) / 100, 0), 0, inf, 2),
        (lambda x: 1 / pi / (1 + (x - 1e6) ** 2), -inf, inf, 1),
        (lambda x: st.exp(-x) + 1e-12 * st.exp(-x / 1e12), 0, inf, 2),
        (lambda x: st.exp(-x), 0, 1e60, 1),
        (lambda x: 1 + 1e12 * st.exp(-1e12 * x), 0, 1, 2),
        (lambda x: 2 * (x - 6563) ** 2 * st.exp(-((x - 6563) ** 2)), 0, inf, pi**0.5),
        (lambda x: st.where(x > 0, 1e6 * st.exp(-1e6 * x), 0), -inf, inf, 1),
        (
            lambda x: st.interp(x, centers, centers**2),
            0.01,
            0.99,
            np.trapezoid(centers**2, centers),
        ),
    ]
    for fun, a, b, exact in cases:
        area = sc.function([], quad(fun, a, b)[0], target="numpy")()
        assert_allclose(area, exact, 3e-8)


def test_a_look_between_the_points_is_not_misled_and_does_not_raise():
    rates, table = np.arange(1, 11), st.constant([1.0, 2.0])
    cases = [
        (lambda x: 1 - (0.1 * (1 - st.exp(-rates * x))).sum(), 0, inf, 0.1 * (1 / rates).sum()),
        (lambda x: 1 / x**2 - 1 / st.sin(x) ** 2, 0, 1, 1 / np.tan(1) - 1),
        (lambda x: sc.ifelse(x < 2, abs(table[x.astype(int)] - 5), 0.0), 0, 4, 7),
        (lambda x: sc.check(st.exp(-x), x < 1e6, "too far"), 0, inf, 1),
        (lambda x: (st.exp(x) - np.e * x) / (x - 1) ** 2, 0, 3, 5.2138375),
        (lambda x: (st.exp(x) - 1 - x) / x**2, -1, 1, 1.028340481121),
        (lambda x: 1 - x * st.arctan(1 / x), 0, inf, pi / 4),
        (lambda x: st.exp(-x) + st.exp(-((x - np.zeros(0)) ** 2)).sum(), 0, inf, 1),
        (lambda x: st.linalg.solve(1 + x * np.eye(2), np.ones(2))[0], 0, 1, np.log(1.5)),
        (lambda x: st.linalg.expm(-x * np.ones((1, 1)))[0, 0], 0, 3, 1 - np.exp(-3)),
    ]
    for fun, a, b, exact in cases:
        assert_allclose(sc.function([], quad(fun, a, b)[0], target="numpy")(), exact, 3e-8)


def test_a_peak_is_found_at_any_scale_and_by_a_curved_difference():
    c, end = st.scalars("c", "end")
    area = quad(lambda x: st.exp(-1e6 * ((x / c) ** 6 - 1) ** 2) * (x / c) ** 5 / c, 0, end)[0]
    f = sc.function([c, end], area, target="numpy")
    found = [f(0.05, 100), f(1e-19, 1), f(1e7, inf), f(-5e14, -inf)]
    assert_allclose(found, pi**0.5 / 6e3, 1e-4)


def test_a_difference_that_rounds_to_zero_far_out_marks_no_peak():
    assert_allclose(quad(lambda x: (x / (1 + x) - 1) ** 2, 0, inf)[0].eval(), 1)


def test_a_derivative_sees_a_peak_at_whose_top_it_is_zero():
    c = st.scalar("c")
    area = quad(lambda x: 1 + x * st.exp(-(((x - c) / 1e-3) ** 2)), 1, 0)[0]
    assert_allclose(sc.function([c], sc.grad(area, c), target="numpy")(0.3), -(pi**0.5) / 1e3, 1e-6)


def test_a_tolerance_of_nan_is_refused():
    tolerance = st.scalar("tolerance")
    with pytest.raises(ValueError, match="must not be NaN"):
        quad(st.sin, 0, 1, epsabs=tolerance)[0].eval({tolerance: np.nan})


def test_an_integral_that_has_no_value_raises(integral):
    for arguments in [
        *(("power", -1, 0, 1), ("power", -1, 1, inf), ("power", -2, -1, 2), ("power", 0, 0, inf)),
        *(("pole", 0.3, 0, 1), ("pole", 0, -1, 1), ("pole", 1, 0, 1), ("sinc", 1e6, 1, 2)),
        *(("bell", np.nan, 0, 1), ("bell", 0, np.nan, 1), ("bell", 0, inf, np.nan)),
    ]:
        with pytest.raises(RuntimeError, match=r"(?s)quad failed.*test_quad"):
            integral(*arguments)


def test_a_peak_that_recurs_is_found_each_time():
    n = st.scalar("n")
    area = quad(lambda x: 1 + 1e3 * st.exp(1e6 * (st.cos(x) - 1)), 1, 1 + 2 * pi * n)[0]
    f = sc.function([n], area)
    for periods in (1, 7, 16, 32):
        assert_allclose(f(periods), 2 * pi * periods * (1 + 1e3 * special.i0e(1e6)), 3e-8)
    with pytest.raises(RuntimeError, match="limit pieces"):
        f(300)
    comb = quad(lambda x: st.where(x % 1 < 1e-4, 1e4, 0), 0.3, 5.3)[0]
    assert_allclose(sc.function([], comb)(), 5, 3e-8)


def test_a_spike_in_a_long_table_is_found_or_refused():
    knots, limit = np.linspace(0, 1, 1001), st.lscalar("limit")
    area = quad(lambda x: st.interp(x, knots, 1 + 1e3 * (knots == knots[377])), 0, 1, limit=limit)
    f = sc.function([limit], area[0], target="numpy")
    with pytest.raises(RuntimeError, match="over limit / 2 knots"):
        f(20)
    assert_allclose(sc.function([limit], area[0])(2002), 2)


def test_a_peak_that_floats_cannot_resolve_raises(integral):
    with pytest.raises(RuntimeError, match="quad failed"):
        integral("peak", 1e-24, -inf, inf)


def test_derivatives_meet_the_tolerance_where_the_value_is_easy():
    x = st.vector("x")
    area = quad(lambda t: (x[2:] ** 2).sum() * st.cos(40 * t) + x[2] * st.sqrt(t), x[0], x[1])[0]
    exact = (x[2:] ** 2).sum() * st.diff(st.sin(40 * x[:2]))[0] / 40
    exact += x[2] * st.diff(x[:2] ** 1.5)[0] / 1.5
    move = np.array([1e-9, -2e-9, 3e-9, 1e-9])

    def derivatives(y):
        slope = sc.grad(y, x)
        along = pushforward(y, x, move) * 1e9
        return [slope, along, pushforward(slope, x, move) * 1e9, sc.grad(slope @ move, x) * 1e9]

    f = sc.function([x], [derivatives(area), derivatives(exact)], target="numpy")
    for found, wanted in zip(*f([0.01, 3, 0, 0])):
        assert_allclose(found, wanted, 1e-8, 1e-8)


def test_each_target_takes_a_stored_batch_with_failed_lanes(target):
    p, ps, end = st.scalar("p"), st.vector("ps"), st.scalar("end")
    options = {"on_error": "nan", "limit": 16, "epsrel": 1e-5}
    area, _ = quad(lambda x, p: x**p * st.exp(-x), 0, end, p, **options)
    ps, end, areas = pickle.loads(pickle.dumps((ps, end, sc.vectorize(area, {p: ps}))))
    powers = np.array([1.5, 2, 3, -2])
    slopes = sc.grad(st.where(ps > 0, areas, 0).sum(), [ps, end])
    found, by_p, by_end = sc.function([ps, end], [areas, *slopes], target=target)(powers, inf)
    wanted = special.gamma(powers[:-1] + 1)
    assert_allclose(found, [*wanted, np.nan], 1e-5)
    assert_allclose([*by_p, by_end], [*(wanted * special.digamma(powers[:-1] + 1)), 0, 0], 1e-5)


def test_arrays_are_refused():
    with pytest.raises(ValueError, match="the result of fun must be a scalar"):
        quad(lambda x: x * st.ones(2), 0, 1)
    with pytest.raises(ValueError, match="b must be a scalar"):
        quad(st.sin, 0, [1, 2])
