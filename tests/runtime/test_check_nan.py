"""check_nan=True blames the first operation whose NaN reaches a result."""

import sys

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st


def blame(inputs, outputs, *arguments, target="numpy", **options):
    f = sc.function(inputs, outputs, check_nan=True, target=target, **options)
    with pytest.raises(FloatingPointError) as caught:
        f(*arguments)
    return str(caught.value)


def test_the_operation_its_operands_and_its_line(target):
    x = st.vector("x")
    line = sys._getframe().f_lineno + 1
    chosen = st.where(x > 0, st.log(x), st.sqrt(-x - 2))
    f = sc.function([x], chosen.sum(), check_nan=True, target=target)
    assert f([1.0, -6.0]) == 2.0  # each side has a NaN that is not selected
    with pytest.raises(FloatingPointError) as caught:
        f([1.0, -3.0, -1.5])
    assert str(caught.value).splitlines() == [
        "sqrt made a NaN at [2], which reaches the output",
        "  sqrt(-x - 2)",
        "  where -x - 2 is -0.5",
        f"  test_check_nan.py:{line}: chosen = st.where(x > 0, st.log(x), st.sqrt(-x - 2))",
    ]


def test_no_state_changes(target):
    x, w, count = st.scalar("x"), sc.shared(np.ones(2), "w"), sc.shared(0, "count")
    updates = {count: count + 1, w: w * st.sqrt(x)}
    f = sc.function([x], x, updates=updates, check_nan=True, target=target)
    f(4.0)
    with pytest.raises(FloatingPointError, match="sqrt made a NaN, which reaches the update of w"):
        f(x=-1.0)
    assert count.get_value() == 1 and w.get_value().tolist() == [2, 2]


def test_a_gradient():
    x = st.vector("x")
    length = st.sqrt((x * x).sum())
    message = blame([x], [length, sc.grad(length, x)], [0.0, 0.0])
    assert "in a gradient" in message and "output 1" in message and "length = st.sqrt" in message
    assert "gradient" not in blame([x], sc.grad(st.exp(st.sqrt(x)).sum(), x), [-1.0]).split("\n")[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_that_comes_in(dtype):
    x, w = st.vector("x", dtype=dtype), sc.shared(np.array([1, np.nan]), "w")
    given = np.array([np.nan, 1, np.nan], dtype)
    assert blame([x], x[1:].sum(), given).startswith("the input x has a NaN at [2]")
    assert blame([x], x[1] * w, given).startswith("the shared variable w has a NaN at [1]")
    assert "constant" in blame([x], x[1] * np.array([1, np.nan]), given)
    assert blame([x], st.where(x > 0, np.nan, 0.0), given).startswith("where made a NaN at [1]")


ROUTES = {
    "slice": lambda y: y[2:].sum(),
    "gather": lambda y: y[np.array([3, 2])].max(),
    "overwrite": lambda y: y[:2].set(0.0).sum(),
    "reverse cumsum": lambda y: y[::-1].cumsum()[1],
    "row of a product": lambda y: (y.reshape((2, 2)) @ st.ones((2, 3)))[1],
    "one of several sums": lambda y: y.reshape((2, 2)).sum(1)[1],
    "cast": lambda y: y.astype("float32")[3].astype("float64"),
    "increment": lambda y: st.zeros(2)[np.array([0, 0, 1, 1])].inc(y)[1],
    "branch": lambda y: sc.ifelse(y[2] > 9, y[0], y[3]),
    "stacked result": lambda y: sc.loop(lambda h, v: (v, h), 0.0 * y[2], st.tile(y, 2))[1][4],
    "one matrix of a stack": lambda y: st.linalg.inv(y.reshape((2, 2))[:, :, None] + st.eye(2))[1],
}


@pytest.mark.parametrize("route", ROUTES)
def test_only_the_element_that_is_read_is_blamed(route):
    a, b = st.vector("a"), st.vector("b")
    y = st.log(a) + st.sqrt(b)
    message = blame([a, b], ROUTES[route](y), [-1, 1, 1, 1], [1, -2, 1, -4])
    assert message.startswith("sqrt made a NaN at [3]") and "where b is -4.0" in message


def test_the_step_of_a_loop():
    xs = st.vector("xs")
    last, _ = sc.loop(lambda h, x: (st.sqrt(h + x), None), 0.0, xs)
    assert "sqrt made a NaN in step 2 of a loop" in blame([xs], last, [1.0, 3.0, -5.0, 1.0])


def test_the_earlier_of_two():
    x = st.scalar("x")
    assert blame([x], st.log(st.sqrt(x) + st.arccos(x)), -2.0).startswith("sqrt")


def test_a_sum_of_infinities():
    x = st.vector("x")
    assert "where x is [ inf, -inf]" in blame([x], x.sum(), [np.inf, -np.inf])


def test_what_stabilizing_removes_is_not_blamed():
    x = st.vector("x")
    y = st.exp(x) / st.exp(x).sum() + st.log(x)
    assert blame([x], y, [800.0, -1.0]).startswith("log made a NaN at [1]")
    assert blame([x], y, [800.0, 1.0], stabilize=False).startswith("divide")
