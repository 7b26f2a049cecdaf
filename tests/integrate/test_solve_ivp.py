"""`solve_ivp` against SciPy and closed forms: values, derivatives and failures."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import pushforward
from symcomp.integrate import solve_ivp

METHODS = ["RK45", "Radau"]


def robertson(t, y):
    slow, back, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [back - slow, slow - back - fast, fast]


def hires(t, y):
    bound = 280 * y[5] * y[7] - 1.81 * y[6]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] - 1.12 * y[6] - bound,
        bound,
        -bound,
    ]


def van_der_pol(t, y):
    return [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]]


def arenstorf(t, state, moon=0.012277471):
    x, y, u, v = (state[k] for k in range(4))
    first = (1 - moon) / ((x + moon) ** 2 + y**2) ** 1.5
    second = moon / ((x - 1 + moon) ** 2 + y**2) ** 1.5
    pull = first * (x + moon) + second * (x - 1 + moon)
    return [u, v, x + 2 * v - pull, y - 2 * u - (first + second) * y]


@pytest.mark.parametrize(
    ("fun", "y0", "times", "method", "growth"),
    [
        (robertson, [1, 0, 0], np.logspace(-4, 9, 14), "Radau", 1),
        (hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], np.linspace(0, 321.8122, 5), "Radau", 1),
        (van_der_pol, [2, 0], np.linspace(0, 2000, 9), "Radau", 10),
        (arenstorf, [0.994, 0, 0, -2.00158510637908], np.linspace(0, 17, 60), "RK45", 1000),
    ],
    ids=["robertson", "hires", "van_der_pol", "arenstorf"],
)
def test_the_error_of_classic_problems_falls_with_the_tolerance(fun, y0, times, method, growth):
    span, rtol = (0, times[-1]), st.scalar("rtol")
    peer = {"RK45": "DOP853", "Radau": "LSODA"}[method]
    exact = integrate.solve_ivp(fun, span, y0, peer, times, rtol=1e-13, atol=1e-18).y
    f = sc.function([rtol], solve_ivp(fun, span, y0, method, times, rtol=rtol, atol=rtol / 1e5).y)
    tolerances = np.array([1e-4, 1e-6, 1e-8])
    errors = np.array([np.max(abs(f(x) - exact).T / abs(exact).max(1)) for x in tolerances])
    assert np.all(errors < growth * tolerances) and np.all(np.diff(errors) < 0), errors


def relaxation(x, **options):
    """The state at two times, where `x` has the rate, level, first state, start and one time."""
    rate, level, first, start, time = (x[k] for k in range(5))
    times = st.stack([time, 3.0])
    solved = solve_ivp(
        lambda t, y: 2 * t * rate * (level - y), (start, 3), [first], **options, t_eval=times
    )
    return solved.y[0], level + (first - level) * st.exp(rate * (start**2 - times**2))


@pytest.mark.parametrize("method", METHODS)
def test_derivatives_by_parameters_state_and_times_meet_the_tolerance(method):
    x = st.vector("x", shape=(5,))
    costs = [(y**2).sum() for y in relaxation(x, method=method, rtol=1e-9, atol=1e-9)]
    f = sc.function([x], [[y, sc.grad(y, x), sc.hessian(y, x)] for y in costs])
    for first in 0.5, 2.0:  # the second is an equilibrium, where the state needs only one step
        for found, exact in zip(*f([0.7, 2.0, first, 0.2, 1.1])):
            assert_allclose(found, exact, 1e-7, 1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_derivatives_by_many_numbers_meet_the_tolerance_at_an_equilibrium(method):
    a, y0 = st.matrix("a"), st.vector("y0", shape=(2,))
    matrix, move = np.array([[-1, 2], [-3, 0.5]]), np.array([[1, -2], [0.5, 3]])
    y = solve_ivp(lambda t, y: a @ y, (0, 1), y0, method, rtol=1e-5, atol=1e-5).y
    by_a, by_y0 = sc.grad(y.sum(), [a, y0])
    found = [by_y0, sc.grad((by_a * move).sum(), y0)] if method == "RK45" else [by_y0]
    found = sc.function([a, y0], found, target="numpy")(matrix, [0, 0])
    for slope, exact in zip(found, linalg.expm_frechet(matrix, move)):
        assert_allclose(slope, exact.sum(0), 1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_each_target_solves_a_batch_with_its_gradient(target, method):
    rate, rates = st.scalar("rate"), st.vector("rates")
    y = solve_ivp(lambda t, y, k: -k * y, (0, 1), [1], method, [0.5, 1], args=[rate]).y[0]
    ys = sc.vectorize(y, {rate: rates})
    found, slopes = sc.function([rates], [ys, sc.grad(ys.sum(), rates)], target=target)([0.1, 2])
    exact = np.exp(-np.outer([0.1, 2], [0.5, 1]))
    assert_allclose(found, exact, 3e-3)
    assert_allclose(slopes, -exact @ [0.5, 1], 3e-3)


@pytest.mark.parametrize("method", METHODS)
def test_failures_raise_with_their_reason(method):
    first, end, most = st.scalar("first"), st.scalar("end"), st.lscalar("most")
    options = {"method": method, "max_steps": most, "rtol": 1e-6}
    raising, quiet = (
        solve_ivp(lambda t, y: y**2 + 0 * st.sqrt(5 - t), (0, end), [first], **options, on_error=x)
        for x in ("raise", "nan")
    )
    f = sc.function([first, end, most], raising.y)
    g = sc.function([first, end, most], [quiet.y[0, 0], sc.grad(quiet.y.sum(), first)])
    for arguments, reason in [
        ((1, 2, 10**5), "blows up"),
        ((-1, 4, 3), "max_steps"),
        ((-1, 6, 10**5), "NaN"),
        ((np.nan, 1, 10**5), "NaN"),
        ((np.inf, 1, 10**5), "NaN"),
        ((-1, np.nan, 10**5), "NaN"),
    ]:
        with pytest.raises(RuntimeError, match=f"(?s)solve_ivp failed.*{reason}.*test_solve_ivp"):
            f(*arguments)
        assert np.isnan(g(*arguments)).all()
    assert_allclose(g(1, -3, 100), [1 / 4, 1 / 16], 1e-5)
    assert g(2, 0, 100) == [2, 1]


def test_radau_is_not_misled_by_its_jacobian():
    def fun(t, y):
        return [st.where(t < 1, -1e12 * y[0], 1), 0 * st.sqrt(y[1])]

    y = solve_ivp(fun, (0, 3), [0, 0], "Radau").y
    assert_allclose(y.eval(), [[2], [0]], 1e-3)


def test_a_solve_is_stored_and_nests_in_a_loop(tmp_path):
    rate, weight = st.scalar("rate"), sc.shared(1.0)

    def dose(y, _):
        return solve_ivp(lambda t, y: -rate * weight * y, (0, 1), y + 1, rtol=1e-6).y[:, 0], None

    y = sc.loop(dose, st.zeros(1), length=2)[0][0]
    rate, y = pickle.loads(pickle.dumps((rate, y)))
    slope = pushforward(y, rate, 1.0)
    sc.function([rate], [y, slope, sc.grad(y, rate)]).save(tmp_path / "f")
    exact = np.exp([-0.5, -1]) @ [[1, -1, -1], [1, -2, -2]]
    assert_allclose(sc.load(tmp_path / "f", target="numpy")(0.5), exact, 1e-5)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"method": "BDF"}, "Radau"),
        ({"y0": [[1.0]]}, "y0 must be a vector"),
        ({"fun": lambda t, y: [1, 2, 3]}, "result of fun"),
        ({"t_eval": [0.5, 0.2]}, "in order"),
        ({"t_eval": [2]}, "within t_span"),
        ({"t_span": (0, 1, 2)}, "t_span"),
        ({"rtol": -1}, "negative"),
        ({"atol": [1, 1, 1]}, "atol"),
        ({"max_step": 0}, "max_step"),
        ({"on_error": "ignore"}, "on_error"),
    ],
)
def test_bad_arguments_are_named(changes, words):
    arguments = {"fun": lambda t, y: -y, "t_span": (0, 1), "y0": [1, 2]} | changes
    with pytest.raises((ValueError, TypeError), match=words):
        sc.function([], solve_ivp(**arguments).y, target="numpy")()


@pytest.mark.parametrize("method", METHODS)
def test_short_pulses_in_time_are_not_passed_over(method):
    dose, span, knots = st.scalar("dose"), st.vector("span"), np.array([0, 60, 60.01, 60.02, 100])

    def pulses(t, y):
        def given(total, start):
            return total + 100 * ((t > start) & (t < start + 0.01)), None

        late = 100 * st.maximum(t - 70, 0)
        rates = [
            st.where(abs(t - 37) < 5e-4, 1e3, 0),
            2e6 / np.pi**0.5 * (t - 45) ** 2 * st.exp(-((100 * (t - 45)) ** 2)),
            100 * late * st.exp(-late),
            st.where(t >= 20, st.exp(-(st.log(50 * (t - 20)) ** 2)) / (t - 20), 0) / np.pi**0.5,
            st.where((t - 1) % 24 < 0.01, 20, 0),
            (st.sin(np.pi * t / 25) > 0.999) * np.pi / np.arccos(0.999) / 100,
            st.interp(t, knots, [0, 0, 100, 0, 0]),
            sc.loop(given, 0.0, np.array([11.0, 83.0]))[0] / 2,
            (t > 0) / 100,
        ]
        return dose * st.stack(rates)

    y = solve_ivp(pulses, span, np.zeros(9), method, rtol=1e-8, atol=1e-10).y[:, 0]
    f = sc.function([span, dose], y)
    for ends, total in [([0, 100], 2), ([100, 0], -2), ([100, -1], -2)]:
        assert_allclose(f(ends, 2), total, 1e-6)


def test_the_slope_by_the_time_of_a_kink_meets_the_tolerance():
    peak = st.scalar("peak")
    y = solve_ivp(lambda t, y: st.maximum(0, 10 - 100 * abs(t - peak)) - y / 10, (0, 20), [0.0]).y
    assert_allclose(sc.function([peak], sc.grad(y.sum(), peak))(10), np.exp(-1) / 10, 2e-3)


def test_the_knots_of_a_long_table_do_not_use_up_the_steps():
    knots = np.linspace(0, 1, 500)
    y = solve_ivp(lambda t, y: st.interp(t, knots, knots), (0, 1), [0.0], max_steps=50).y
    assert_allclose(sc.function([], y)(), [[0.5]])
