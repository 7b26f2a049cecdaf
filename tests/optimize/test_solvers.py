"""Roots and minima: convergence from poor starts, implicit derivatives and failures."""

import pickle

import classic_problems as classic
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.special import erfcinv

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.traverse import toposort
from symcomp.ops.control import Loop
from symcomp.optimize import brentq, least_squares, minimize, root


def interpreted(inputs, outputs):
    return sc.function(inputs, outputs, target="numpy")


def minimize_squares(fun, x0, args):
    return minimize(lambda x: (fun(x, *args) ** 2).sum(), x0)


@pytest.mark.parametrize(
    ("solver", "residuals", "least"),
    [
        (root, classic.powell_singular, 0),
        (root, classic.brown_almost_linear, 0),
        (least_squares, classic.brown_badly_scaled, 0),
        (least_squares, classic.brown_dennis, 85822.2),
        (minimize_squares, classic.rosenbrock, 0),
    ],
)
def test_classic_problems_from_far_starts(solver, residuals, least):
    start = np.array(classic.STARTS[residuals], float)
    x0 = st.vector("x0", shape=start.shape)
    f = interpreted([x0], solver(residuals, x0, (st,)).x)
    found = [(residuals(f(k * start), np) ** 2).sum() for k in (1, 10)]
    assert_allclose(found, least, rtol=1e-5, atol=1e-18)


def test_a_start_at_a_maximum_or_a_flat_point_is_left():
    x = minimize(lambda x: (x**2 - 1) ** 2, 0.0).x
    y = root(lambda x: x**2 - 2, 0).x
    assert_allclose(np.abs(interpreted([], [x, y])()), [1, 2**0.5])


def test_a_level_minimum_is_no_plateau():
    unused = minimize(lambda x: 1 + (x[0] - 1) ** 2, [1.0, 2.0]).x
    hinge = minimize(lambda x: 1 + st.maximum(x + 0.5, 0) ** 3, -1.0).x
    larger = minimize(lambda x: st.sort(st.stack([x + 0.5, 0.0]))[1] ** 2, -1.0).x
    assert_allclose(np.hstack(interpreted([], [unused, hinge, larger])()), [1, 2, -1, -1], 1e-6)


def test_a_plateau_across_unknowns_is_told_from_a_level_valley():
    kind, x0 = st.lscalar("kind"), st.vector("x0", shape=(2,))
    rows = np.array([[1, 1], [-1, -1], [1, 1], [1, 2], [1, 3], [-1, 0], [-1, 1]])

    def cost(x):
        along, across = x[0] + 0.3 * x[1], (x[0] - 7 * x[1]) ** 2
        plateaus = [1 + st.exp(along) + across, st.exp(along) + across]
        plateaus.append(st.softplus(-rows @ x).sum())  # a logistic fit to data that a line parts
        valleys = [(along - 1) ** 2, 1 + (x[0] * x[1] - 2) ** 2]
        valleys.append(1 + (x[0] / st.hypot(*x) - 0.6) ** 2)  # it depends only on a ratio
        valleys += [1 + st.maximum(along + 1, 0) ** n + across for n in (2, 5)]
        return st.stack([*plateaus, *valleys])[kind]

    f = sc.function([kind, x0], minimize(cost, x0, on_error="nan").fun)
    for start in np.random.default_rng(0).normal(size=(10, 2)):
        found = [f(k, start) for k in range(8)]
        assert_allclose(found, [np.nan, np.nan, np.nan, 0, 1, 1, 1, 1], atol=1e-12)


def test_an_unknown_that_is_not_read_stays_at_its_start():
    x = minimize(lambda x: (x[0] * x[1] - 2) ** 2, [0.1, 0.2, 4.0]).x.eval()
    assert_allclose([x[0] * x[1], x[2]], [2, 4])


def test_residuals_of_zero_are_no_saddle():
    fit = least_squares(lambda x: x[0] * x[1], np.float32([1, 2]))
    assert_allclose(fit.fun.eval(), 0, atol=1e-12)


def test_a_tiny_unknown_is_found_from_zero():
    def miss(energy):
        return st.exp(energy / 1e-21) - 3

    def cost(energy):
        return miss(energy) - 3e21 * energy

    found = [root(miss, 0).x, least_squares(miss, 0).x, minimize(cost, 0).x]
    assert_allclose(interpreted([], found)(), 1e-21 * np.log(3))


def test_a_start_at_a_root_is_kept_however_large_its_rounding_errors():
    x = root(lambda x: 1e30 * (x * x - 2), 2**0.5).x
    assert_allclose(interpreted([], x)(), 2**0.5, rtol=1e-15)


TIMES = np.linspace(0, 2, 6)
SOLUTIONS = {
    "root": lambda a: root(lambda x: x**3 + x[::-1] * a[0] / 9 - a, st.ones_like(a)).x,
    "brentq": lambda a: brentq(lambda x: x * st.exp(x) - a, 0, 2, xtol=0),
    "minimize": lambda a: st.append(
        *minimize(lambda x: st.logsumexp(a * x) + x @ x, st.zeros_like(a))
    ),
    # Its residuals stay large, so the derivative of the linear model would be wrong.
    "least_squares": lambda a: (
        least_squares(lambda x: st.exp(x * TIMES) - st.cos(a[0] * TIMES) - a[1], 0.0, tol=1e-14).x
    ),
}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_derivatives_to_second_order(name, check_derivatives):
    check_derivatives(SOLUTIONS[name], np.array([0.7, 1.6]), step=1e-4)


def test_the_function_may_check_its_argument():
    a = st.vector("a")
    fun = lambda x: sc.check(x, x <= 3, "too large") ** 2 - a  # noqa: E731
    ones = st.ones_like(a)
    found = [brentq(fun, 1, 3), least_squares(fun, 2.1 * ones).x]
    f = pickle.loads(pickle.dumps(interpreted([a], found)))
    assert_allclose(f([4.0]), [[2], [2]])


def test_derivatives_add_no_loop_and_ignore_the_start():
    a, x0 = st.scalars("a", "x0")
    x = root(lambda x: x**2 - a, x0).x
    slopes = sc.grad(x, [a, x0], disconnected_inputs="ignore")
    alone, derived = interpreted([a, x0], x), interpreted([a, x0], [sc.grad(slopes[0], a), *slopes])
    assert_allclose(derived(4, 2), [-1 / 32, 1 / 4, 0])  # a start at the root takes no step
    loops = [
        [n.op.traces for n in toposort(f._executor.program.roots) if isinstance(n.op, Loop)]
        for f in (alone, derived)
    ]
    assert loops[0] == loops[1] and not any(loops[1])


def test_a_derivative_by_a_factor_does_not_search_again():
    a = st.vector("a", shape=(2,))
    x = root(lambda x: st.log(a * x + 1) - 1, [1.0, 1.0]).x
    programs = (interpreted([a], y)._executor.program for y in (x, [x, sc.grad(x[0], a)]))
    alone, derived = ([n for n in toposort(p.roots) if isinstance(n.op, Loop)] for p in programs)
    assert len(alone) == len(derived)


def test_a_derivative_at_a_singular_solution_is_not_finite():
    a = st.scalar("a")
    x = root(lambda x: st.stack([x.sum() - a, 2 * x.sum() - 2 * a]), [0.0, 0.0]).x
    total, slope = interpreted([a], [x.sum(), sc.grad(x[0], a)])(3)
    assert total == pytest.approx(3) and not np.isfinite(slope)


def test_values_slopes_and_failures_on_each_target(target):
    a = st.scalar("a")
    x = root(lambda x: x**2 - a, 1.0).x
    y = brentq(lambda y: y**3 - a, 0, 5)
    z = minimize(lambda z: st.exp(z) - a * z, 0.0).x
    w = least_squares(lambda w: st.stack([w - a, w - 3 * a]), 0.0).x
    f = sc.function([a], [x, y, z, w, sc.grad(x + y + z + w, a)], target=target)
    assert_allclose(f(8), [8**0.5, 2, np.log(8), 16, 32**-0.5 + 1 / 12 + 1 / 8 + 2])
    with pytest.raises(RuntimeError, match=r"(?s)different signs.*test_solvers.py"):
        f(200)


def test_batches_loops_and_copies():
    a, many = st.scalar("a"), st.vector("many")
    x = root(lambda x: x**2 - a, 1.0, max_steps=20, on_error="nan").x
    lanes = sc.vectorize(x, {a: many})
    last, _ = sc.loop(lambda c, _: (brentq(lambda x: x**2 - c, 0, 9), None), a, length=2)
    lanes, last, a, many = pickle.loads(pickle.dumps([lanes, last, a, many]))
    f = interpreted([many, a], [lanes, sc.grad(lanes.sum(), many), last, sc.grad(last, a)])
    found = pickle.loads(pickle.dumps(f))([4, -1, 100], 16)
    assert_allclose(np.hstack(found), [2, np.nan, 10, 1 / 4, np.nan, 1 / 20, 2, 1 / 32])


def test_nested_solvers():
    a = st.scalar("a")
    best = minimize(lambda p: (brentq(lambda x: x**3 - p, 0, 9) - a) ** 2, 5.0).x
    assert_allclose(interpreted([a], [best, sc.grad(best, a)])(2), [8, 12])


def test_shapes_dtypes_and_args():
    a = st.fmatrix("a")
    x, fun = root(lambda x, a, k: x * x - k * a, st.ones_like(a), (a, 4))
    found = interpreted([a], [x, fun])([[1, 4], [9, 16]])
    assert [y.dtype for y in found] == ["float32"] * 2
    assert_allclose(found, [[[2, 4], [6, 8]], np.zeros((2, 2))], atol=1e-5)
    assert interpreted([a], x)(np.zeros((0, 2), "float32")).shape == (0, 2)
    with pytest.raises(TypeError, match="must give a scalar"):
        minimize(lambda x: x, [1.0, 2.0])
    with pytest.raises((TypeError, ValueError), match="the function of root"):
        root(lambda x: x[:1], [1.0, 2.0])


FAILURES = {
    "no root": lambda a: root(lambda x: x**2 + a, 1.0),
    "short of zero": lambda a: root(lambda x: st.tan(x) - a * x, 1.5 * np.pi, max_steps=9),
    "cannot start": lambda a: root(lambda x: st.log(x - a), 0.0),
    "within max_steps": lambda a: root(lambda x: st.exp(x) * a, 0.0, max_steps=9),
    "ended on a slope": lambda a: minimize(lambda x: abs(x - a) + x / 2, 0.3),
    "on a plateau": lambda a: minimize(lambda x: st.tanh(a * x), -17.0),
    "least_squares .* plateau": lambda a: least_squares(lambda x: st.exp(-a * x * x) - 2, 50.0),
    "minimize did not converge": lambda a: minimize(lambda x: a * x, 0.0, max_steps=9),
    "least_squares cannot start": lambda a: least_squares(lambda x: x + a * np.nan, 0.0),
}


@pytest.mark.parametrize("reason", FAILURES)
def test_failures_raise(reason):
    a = st.scalar("a")
    with pytest.raises(RuntimeError, match=reason):
        interpreted([a], FAILURES[reason](a).x)(1.0)


def test_brentq_agrees_with_scipy_for_each_element():
    def kepler(angle, eccentricity, mean, xp):
        return angle - eccentricity * xp.sin(angle) - mean

    eccentricities, means = [0, 0.5, 0.999], [0, 1e-3, 1, 3]
    e = st.vector("e")
    angles = brentq(kepler, np.pi, 0, (e[:, None], np.array(means), st))
    expected = [
        [scipy.optimize.brentq(kepler, 0, np.pi, (x, mean, np)) for mean in means]
        for x in eccentricities
    ]
    assert_allclose(interpreted([e], angles)(eccentricities), expected, rtol=0, atol=4e-12)


@pytest.mark.parametrize(
    ("fun", "end", "error", "reason"),
    [
        (lambda x: 1 / (x - 0.3), 1, RuntimeError, "a jump or a pole"),
        (lambda x: st.where(x < 0.3, -1.0, 1.0), 1, RuntimeError, "a jump or a pole"),
        (lambda x: x - 0.3 + st.where(x < 0.3, -1e-9, 1e-9), 1, RuntimeError, "a jump"),
        (lambda x: st.cbrt(x - 0.3) + st.where(x < 0.3, -1, 1), 1, RuntimeError, "a jump"),
        (lambda x: 1 / (x - 50.3) + (x - 50.3) ** 21, 100, RuntimeError, "a jump or a pole"),
        (lambda x: st.where(abs(x - 0.3) < 0.1, np.nan, x - 0.3), 1, RuntimeError, "NaN"),
        (lambda x: x - 1, np.inf, RuntimeError, "finite ends"),
        (lambda x: x + x[::-1] / 9 - 0.5, [1, 2], ValueError, "elementwise"),
    ],
)
def test_brentq_refuses_what_is_no_root(fun, end, error, reason):
    b = st.tensor("b", shape=np.shape(end))
    with pytest.raises(error, match=reason):
        interpreted([b], brentq(fun, 0, b))(end)


@pytest.mark.parametrize(
    ("fun", "exact", "error"),
    [
        (lambda x, c: st.cbrt(x * x - c), np.sqrt, 1e-12),
        (lambda x, c: (x + 1e7) - 1e7 - c, lambda c: c, 2e-9),
        (lambda x, c: ((x - 3 * c) * x + 3 * c * c) * x - c**3, lambda c: c, 2e-5),
        (lambda x, c: 1 - st.erf(9 * x) - 1e-11 * c, lambda c: erfcinv(1e-11 * c) / 9, 2e-6),
    ],
)
def test_brentq_takes_no_steep_root_and_no_rounding_for_a_jump(fun, exact, error):
    c, given = st.vector("c"), np.linspace(0.1, 0.9, 200)
    f = sc.function([c], brentq(fun, 0, 1, (c,)), target="numpy", stabilize=False)
    assert_allclose(f(given), exact(given), rtol=0, atol=error)


def test_brentq_takes_rounding_for_no_jump_in_a_narrow_bracket():
    gains = np.geomspace(1e-14, 1e-10, 20)
    rates = brentq(lambda x: (1 + x) ** 12 - 1 - gains, 0, gains).eval()
    assert_allclose(rates, gains / 12, rtol=0, atol=2e-12)


def test_brentq_needs_no_derivative():
    cosine = sc.external(lambda x: np.cos(float(x)), "()->()")
    assert_allclose(interpreted([], brentq(cosine, 0, 2))(), np.pi / 2)


def test_an_external_function_with_a_derivative():
    a = st.scalar("a")
    sinh = sc.external(np.sinh, "()->()", pullback=lambda x, _, g: [st.cosh(x[0]) * g[0]])
    x = root(lambda x: sinh(x) - a, 0.0).x
    assert_allclose(interpreted([a], [x, sc.grad(x, a)])(0.75), [np.log(2), 0.8])
