"""What a call accepts, returns and refuses, on every target."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import symcomp as sc
import symcomp.tensor as st


@pytest.fixture
def counting(target):
    """A function of two vectors that counts its successful calls."""
    prices, weights, calls = st.vector("prices"), st.fvector("weights"), sc.shared(0, "calls")
    cost = st.exp(prices) * weights
    return sc.function([prices, weights], cost, updates={calls: calls + 1}, target=target), calls


ONES = np.ones(3, "float32")
BAD_CALLS = [
    ((ONES,), {}, TypeError, "missing a value for weights"),
    ((ONES,) * 3, {}, TypeError, "takes 2 arguments, but 3 were given"),
    ((ONES,), {"prices": ONES}, TypeError, "two values for 'prices'"),
    ((ONES,), {"mass": ONES}, TypeError, "no inputs named 'mass'"),
    ((ONES[None], ONES), {}, TypeError, "prices has 1 dimensions, but the value given has 2"),
    ((ONES, np.ones(3)), {}, TypeError, "weights is float32, and casting the float64"),
    ((ONES * 1j, ONES), {}, TypeError, "prices must hold real numbers"),
    ((None, ONES), {}, TypeError, "prices must hold real numbers"),
    (([[1], [2, 3]], ONES), {}, ValueError, "prices cannot be read as an array"),
    (
        (ONES[:2], ONES),
        {},
        ValueError,
        "multiply exp(prices), of length 2, by weights, of length 3",
    ),
]


def test_bad_calls_say_why_and_change_nothing(counting):
    f, calls = counting
    for args, kwargs, error, words in BAD_CALLS:
        with pytest.raises(error, match=re.escape(words)):
            f(*args, **kwargs)
    with pytest.raises(
        ValueError, match=r"test_calling.py:\d+: cost = st.exp\(prices\) \* weights"
    ):
        f(ONES[:2], ONES)
    assert calls.get_value() == 0


def test_any_array_like_is_an_argument(counting):
    f, calls = counting
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + frozen.tobytes(), offset=1)
    strided = np.array([2.0, 9, 1, 9, 0])[::-2]
    forms = [
        [0, 1, 2],
        range(3),
        frozen,
        unaligned,
        strided,
        frozen.astype(">f8"),
        pd.Series(frozen),
    ]
    for prices in forms:
        np.testing.assert_allclose(f(prices, [1.0]), np.exp(frozen), 1e-15)
    np.testing.assert_allclose(f(weights=ONES, prices=frozen), np.exp(frozen), 1e-15)
    assert calls.get_value() == len(forms) + 1


def test_results_share_memory_with_nothing(target):
    x, state, data = st.vector("x"), sc.shared(np.ones(100)), np.ones(100)
    new = x * 2
    outputs = {"same": x, "a": new, "b": new, "state": state, "table": st.constant(np.ones(100))}
    f = sc.function([x], outputs, updates={state: new}, target=target)
    for _ in range(2):
        results = f(data)
        assert list(results) == list(outputs)
        assert [results[key][0] for key in ("same", "a", "b", "table")] == [1, 2, 2, 1]
        for k, result in enumerate(results.values()):
            result[:] = -k
        assert [result[0] for result in results.values()] == [0, -1, -2, -3, -4]
        assert (data[0], state.get_value()[0]) == (1, 2)


def test_updates_are_simultaneous_and_may_change_sizes(target):
    a, b = sc.shared(np.ones(2)), sc.shared(np.zeros(3))
    sc.function([], updates=[(a, b), (b, a)], target=target)()
    assert (a.get_value().tolist(), b.get_value().tolist()) == ([0, 0, 0], [1, 1])


def test_a_branch_or_a_loop_that_does_not_run_raises_nothing(target):
    a, b, n = st.matrix("a"), st.matrix("b"), st.lscalar("n")
    total, _ = sc.loop(lambda c, _: (c + (a @ b).sum(), None), np.float64(0), length=n)
    f = sc.function([a, b, n], [total, sc.ifelse(n > 5, a[7, 0], -1.0)], target=target)
    assert f(np.ones((2, 3)), np.ones((40, 2)), 0) == [0, -1]
    assert f(np.ones((2, 3)), np.ones((3, 2)), 2) == [24, -1]
    with pytest.raises(ValueError, match="of length 3"):
        f(np.ones((2, 3)), np.ones((40, 2)), 1)
    with pytest.raises(IndexError, match="7"):
        f(np.ones((2, 3)), np.ones((3, 2)), 6)


def test_a_missing_input_is_named():
    x, y = st.vector("x"), st.vector("y")
    with pytest.raises(ValueError, match="depends on y"):
        sc.function([x], x + y)


def test_data_and_names_are_not_part_of_cached_code():
    for name, value in (("first", 1.0), ("second", 2.0)):
        x = st.vector(name)
        f = sc.function([x], x @ np.full(100, value))
        assert f(np.ones(100)) == 100 * value
        assert name in f.source
        with pytest.raises(ValueError, match=name):
            f(np.ones(99))


def test_scipy_takes_compiled_functions_as_they_are():
    t, x = st.scalar("t"), st.vector("x")
    cost = ((x - 3) ** 2).sum()
    fit = minimize(sc.function([x], [cost, sc.grad(cost, x)]), [0.0, 1.0], jac=True)
    np.testing.assert_allclose(fit.x, 3)
    decay = solve_ivp(sc.function([t, x], -x), (0, 1), [1.0], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(decay.y[0, -1], np.exp(-1))


def test_a_function_kept_on_a_class_is_not_a_method():
    x = st.scalar("x")

    class Model:
        double = sc.function([x], 2 * x, target="numpy")

    assert Model().double(3.0) == Model.double(3.0) == 6
