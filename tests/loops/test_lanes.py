"""Lanes that take different numbers of steps run on threads, and give what they would in turn."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain_python import PlainExecutor
from threadpoolctl import threadpool_limits

import symcomp as sc
import symcomp.tensor as st
from symcomp.loops.printing import printed_passes


def halvings(start, rates):
    """How far a decay gets before it is below 1. A start of over 1000 is refused."""

    def step(y):
        return sc.check(y, y <= 1000, "too high") * st.exp(-rates * rates).mean()

    return sc.while_loop(lambda y: y > 1, step, start)


def batch_with_gradients():
    starts, rates, table = st.vectors("starts", "rates", "table")
    at = st.lvector("at")
    ends = sc.vectorize(lambda y, k: halvings(y * table[k], rates))(starts, at)
    inputs = [starts, rates, table, at]
    return inputs, [ends, *sc.grad((ends**2).sum(), inputs[:3])]


def arguments(count):
    rng = np.random.default_rng(count)
    return rng.uniform(0.5, 900, count), [0.5, 0.9, 0.7], [1, 0.5], rng.integers(2, size=count)


def expected(starts, rates, table, at):
    rates, scales = np.array(rates), np.array(table)[at]
    factor = np.exp(-rates * rates).mean()
    steps = np.maximum(np.ceil(np.log(starts * scales) / -np.log(factor)), 0)
    ends = starts * scales * factor**steps
    by_rate = -2 * rates * np.exp(-rates * rates) / len(rates) / factor
    twice = 2 * ends**2
    return ends, twice / starts, by_rate * (twice @ steps), np.bincount(at, twice / scales, 2)


def test_threads_change_no_bit_and_no_error():
    f = sc.function(*batch_with_gradients())
    assert "for group in range(start, stop)" in f.source
    for count in 0, 1, 5, 257, 1000:
        with threadpool_limits(1):
            alone = f(*arguments(count))
        with threadpool_limits(3):
            for found, same, right in zip(f(*arguments(count)), alone, expected(*arguments(count))):
                assert_array_equal(found, same)
                assert_allclose(found, right, 1e-11)
    starts, rates, table, at = arguments(1000)
    starts[900], at[[400, 700]] = 1e5, [7, 9]
    with threadpool_limits(3), pytest.raises(IndexError, match="7"):
        f(starts, rates, table, at)


def test_each_group_keeps_within_its_arrays():
    f = PlainExecutor(sc.function(*batch_with_gradients(), target="numpy")._specification)
    given = [*map(np.asarray, arguments(259))]
    for found, right in zip(f(*given), expected(*given)):
        assert_allclose(found, right, 1e-11)


def test_batches_of_batches_and_their_export(target, tmp_path):
    starts, rates = st.matrix("starts"), np.array([0.5, 0.9])
    ends = sc.vectorize(lambda y: halvings(y, st.as_tensor(rates)))(starts)
    f = sc.function([starts], ends, target=target, name="f")
    data = np.linspace(0.5, 50, 12).reshape(3, 4)
    right = expected(data.ravel(), rates, [1], np.zeros(12, int))[0].reshape(3, 4)
    assert_allclose(f(data), right, 1e-12)
    if target == "cpu":
        f.export(tmp_path / "model.py")
        assert_allclose(runpy.run_path(tmp_path / "model.py")["f"](data), right, 1e-12)


@pytest.mark.parametrize(
    ("step", "is_independent"),
    [
        (lambda c, y: c + y, True),
        (lambda c, y: sc.ifelse(y > 0.7, c[0].inc(y), c) - y, True),
        (lambda c, y: y - c, False),
        (lambda c, y: c + c + y, False),
        (lambda c, y: c[0].inc(c[1] * y), False),
        (lambda c, y: sc.ifelse(y > 0.7, c + y, 0 * c), False),
    ],
)
def test_only_steps_that_just_add_to_their_carries_are_lanes(step, is_independent):
    x, c = st.vectors("x", "c")
    last = sc.loop(lambda c, y: (step(c, halvings(y, x)), None), c, x)[0]
    reference, given = sc.function([x, c], last, target="numpy"), (np.arange(9) / 4, np.ones(2))
    with printed_passes() as forms:
        assert_allclose(PlainExecutor(reference._specification)(*given)[0], reference(*given))
    assert ("lanes " in forms["staging"]) == is_independent
