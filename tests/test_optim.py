"""Optimizers against their textbook steps in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp import optim

START, STEPS, RATE = np.array([1.0, -2.0, 0.5]), 6, 0.05


def descend(momentum=0, nesterov=False, weight_decay=0):
    w, velocity = START, 0
    for _ in range(STEPS):
        slope = np.sinh(w) + weight_decay * w
        velocity = momentum * velocity + slope
        w = w - RATE * (slope + momentum * velocity if nesterov else velocity)
    return w


def adam(weight_decay=0, decoupled=0):
    w, m, v = START, 0, 0
    for t in range(1, STEPS + 1):
        slope = np.sinh(w) + weight_decay * w
        m, v = 0.9 * m + 0.1 * slope, 0.999 * v + 0.001 * slope**2
        w = w - RATE * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + decoupled * w)
    return w


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
def test_steps(target, dtype, tolerance):
    cases = [
        (optim.sgd, {}, descend()),
        (optim.sgd, {"momentum": 0.8, "weight_decay": 0.1}, descend(0.8, weight_decay=0.1)),
        (optim.sgd, {"momentum": 0.8, "nesterov": True}, descend(0.8, nesterov=True)),
        (optim.adam, {}, adam()),
        (optim.adam, {"weight_decay": 0.1}, adam(0.1)),
        (optim.adamw, {}, adam(decoupled=0.01)),
    ]
    rate, updates = st.dscalar(), {}
    params = [sc.shared(START.astype(dtype)) for _ in cases]
    for w, (method, options, _) in zip(params, cases):
        updates |= method(st.cosh(w).sum(), [w], rate, **options)
    assert {new.dtype for new in updates.values()} == {dtype, "int64"}
    step = sc.function([rate], updates=updates, target=target)
    for _ in range(STEPS):
        step(RATE)
    assert_allclose([w.get_value() for w in params], [case[2] for case in cases], tolerance)


def test_gradients_may_stand_in_for_the_cost():
    w = sc.shared(START)
    clipped = st.clip(sc.grad((w * w).sum(), w), -1, 1)
    sc.function([], updates=optim.sgd([clipped], {"w": w}, 0.5), target="numpy")()
    assert_allclose(w.get_value(), [0.5, -1.5, 0])


def test_bad_arguments_are_refused():
    w, x = sc.shared(1.0), st.scalar("x")
    with pytest.raises(TypeError, match="x is not one"):
        optim.sgd(w * x, [w, x])
    with pytest.raises(ValueError, match="listed twice"):
        optim.adam(w * x, [w, w])
    with pytest.raises(ValueError, match="beta2 must be"):
        optim.adamw(w * x, w, betas=(0.9, 1))
    with pytest.raises(ValueError, match="2 gradients for 1"):
        optim.sgd([x, x], [w])


def test_clipping_by_the_global_norm(target):
    a, b, limit = st.fvector("a"), st.matrix("b"), st.scalar("limit")
    f = sc.function(
        [a, b, limit], optim.clip_by_global_norm({"a": a, "b": [b]}, limit), target=target
    )
    cases = [(1, 10, 1), (1, np.inf, 1), (1, 1, 0.2), (1e30, 5, 1e-30), (0, 0, 1), (1, 0, 0)]
    for size, most, factor in cases:
        found = f(np.float32([3 * size, 0]), [[4 * size]], most)
        assert found["a"].dtype == "float32"
        assert_allclose(
            [found["a"][0], found["b"][0].item()], np.array([3, 4]) * size * factor, 1e-6
        )
    assert_allclose(f(np.float32([]), [[1e200]], 2)["b"][0], 2)
    with pytest.raises(ValueError, match="max_norm must be"):
        optim.clip_by_global_norm([a], -1)
    with pytest.raises(ValueError, match="max_norm must be"):
        f(np.float32([1]), [[1]], -1)


def test_clipping_arrays_gives_arrays():
    assert_allclose(optim.clip_by_global_norm({"w": np.array([3.0, 4.0])}, 1)["w"], [0.6, 0.8])
