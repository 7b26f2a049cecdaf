"""A derivative of `solve_ivp` or `quad` across a switch is right, or else it fails."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import pushforward, stop_gradient
from symcomp.integrate import quad, solve_ivp
from symcomp.optimize import brentq

KNOTS, HEIGHTS = np.array([0, 0.5, 0.9, 2]), np.array([1.0, 3, 3, 14])
MOVES = "the derivative of .* moves a jump.*split the interval"


def floor_in_a_call(x):
    z = st.scalar("z")
    return sc.OpFromGraph([z], [st.floor(z)])(x)


JUMPS = {
    "small": lambda t, p: st.cos(t) + 1e-3 * (t < p),
    "heaviside": lambda t, p: st.heaviside(t - p, 0.5),
    "equality": lambda t, p: st.where(st.equal(st.maximum(t - p, 0), 0), 1, 2),
    "remainder": lambda t, p: t % p,
    "lookup": lambda t, p: st.as_tensor(HEIGHTS)[st.searchsorted(KNOTS, t + p)],
    "branch": lambda t, p: sc.ifelse(t < 0.1, t, floor_in_a_call(t + p)),
    "loop": lambda t, p: sc.loop(lambda c, k: (c + (t > k * p), None), st.zeros(()), KNOTS[1:])[0],
    "branch cut": lambda t, p: st.log(-1 + 1j * (t - p)).imag,
    "solver": lambda t, p: brentq(lambda x: st.where(t < p, x - 1, x - 2), 0, 3),
    "switch in a solver": lambda t, p: brentq(lambda x: x - t - 1e-2 * (0 * x + t > p), -1, 3),
    "other root": lambda t, p: brentq(lambda x: x**3 - x - (t - p), -2, 2.1),
    "external count": lambda t, p: sc.external(np.signbit, "()->()", dtypes="bool")(t - p),
}


def slope(fun, p, rtol=1e-2):
    y = solve_ivp(lambda t, y: fun(t, p), (0, 1), [0], rtol=rtol, atol=rtol / 100).y
    return sc.grad(y.sum(), p)


@pytest.mark.parametrize("name", JUMPS)
def test_each_kind_of_moving_jump_raises(name):
    p = st.scalar("p")
    with pytest.raises(RuntimeError, match=MOVES):
        sc.function([p], slope(JUMPS[name], p), target="numpy")(0.4)


def test_a_root_that_leaps_at_a_fixed_time_has_its_derivative():
    p = st.scalar("p")
    found = slope(lambda t, p: brentq(lambda x: x - t * p - (0 * x + t > 0.6), -1, 3), p, 0.1)
    assert_allclose(sc.function([p], found, target="numpy")(0.4), 0.5, 1e-2)


def test_kinks_and_jumps_that_stay_have_their_derivative():
    def fun(t, p):
        kinks = st.where(t < p, 0, st.sin(t) - st.sin(p)) + st.interp(t + p, KNOTS, HEIGHTS)
        fixed = p * (t < 0.41) + st.where(st.floor(4 * t) < p, p, 1) + (t < stop_gradient(2 * p))
        return kinks + st.clip(t, p, 2 * p) + fixed + (t < p + 5)

    p = st.scalar("p")
    exact = -0.6 * np.cos(0.4) + (8 - 2.6) + 0.8 + 0.41 + 0.25
    assert_allclose(sc.function([p], slope(fun, p, 1e-6), target="numpy")(0.4), exact, 1e-3)


@pytest.mark.parametrize("shape", [(1,), (None,)], ids=["by columns", "by reverse mode"])
def test_a_level_of_the_state_fails_only_if_its_crossing_moves(shape):
    def fun(t, y):
        return [rate[0] * st.where(y[0] < 1, 1, 2) + (y[1] > 0.5), 1]

    rate = st.vector("rate", shape=shape)
    y = solve_ivp(fun, (0, 1), [0, 0]).y[0, 0]
    f = sc.function([rate], sc.grad(y, rate), target="numpy")
    assert_allclose(f([0.1]), [1])  # the second state is a clock
    with pytest.raises(RuntimeError, match=MOVES):
        f([2])


def test_a_second_derivative_fails_at_a_moving_kink():
    p = st.scalar("p")
    solved = solve_ivp(
        lambda t, y: st.maximum(t, p) ** 2, (0, 1), [0], rtol=1e-5, on_error="nan"
    ).y[0, 0]
    area = quad(lambda t: st.maximum(t, p) ** 2, 0, 1, epsabs=1e-3, on_error="nan")[0]
    for y in solved, area:
        f = sc.function([p], [first := sc.grad(y, p), pushforward(first, p, 1.0)], target="numpy")
        assert_allclose([f(0.5), f(2)], [[0.5, np.nan], [4, 2]], 1e-2)


def test_quad_finds_a_jump_wherever_its_value_does():
    p, width, end = st.scalar("p"), st.scalar("width"), st.scalar("end")
    area = quad(lambda x: st.where(abs(x - p) < width, 1, 0) * st.exp(-x), 0, end)[0]
    f = sc.function([p, width, end], sc.grad(area, [p, end]))
    for arguments in (0.4, 0.02, 1), (-1, 1 + 1e-9, 1), (0, 20, np.inf), (0, 1, 1):
        with pytest.raises(RuntimeError, match=f"(?s){MOVES}.*test_jumps"):
            f(*arguments)
    assert_allclose(f(0.4, 3, 1), [0, np.exp(-1)])


def test_each_target_spoils_only_the_lanes_that_jump(target):
    p, ps = st.scalar("p"), st.vector("ps")
    y = solve_ivp(lambda t, y: st.where(t < p, p, 0), (0, 1), [0], atol=1e-2, on_error="nan").y
    ps, slopes = pickle.loads(pickle.dumps((ps, sc.vectorize(sc.grad(y.sum(), p), {p: ps}))))
    assert_allclose(sc.function([ps], slopes, target=target)([0.5, 2]), [np.nan, 1])
