"""Loops that stop when they are done, and whose traces take memory for only the steps that ran."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.loops.printing import printed_passes
from symcomp.ops import views
from symcomp.ops.control import Filled
from symcomp.rewrite.lifting import lift_checks
from symcomp.tensor.variable import Variable


def power_above(limit, rate, **options):
    return sc.while_loop(lambda p: p < limit, lambda p: p * rate, 1.0, **options)


def staged(function):
    with printed_passes() as forms:
        assert function.source
    return forms["staging"]


def with_derivatives(y, x):
    slope = sc.grad(y, x)
    return [y, slope, sc.Rop(y, x, st.ones_like(x)), sc.grad(slope, x)]


def test_the_condition_comes_before_each_step(target):
    limit, rate = st.scalar("limit"), st.scalar("rate")
    f = sc.function([limit, rate], with_derivatives(power_above(limit, rate), rate), target=target)
    for bound, n in [(0.5, 0), (np.nan, 0), (2.0, 1), (1000.0, 10)]:
        expected = [2**n, n * 2 ** (n - 1), n * 2 ** (n - 1), n * (n - 1) * 2 ** (n - 2)]
        assert_allclose([float(x) for x in f(bound, 2.0)], expected)


def test_carries_are_containers():
    a = st.fvector("a")

    def newton(c):
        return {"steps": c["steps"] + 1, "x": [(c["x"][0] + a / c["x"][0]) / 2, None]}

    def is_far(c):
        return abs(c["x"][0] ** 2 - a).max() > 1e-5

    last = sc.while_loop(is_far, newton, {"x": [a, None], "steps": 0})
    assert list(last) == ["x", "steps"] and last["x"][0].dtype == "float32"
    root, steps = sc.function([a], [last["x"][0], last["steps"]], target="numpy")([4, 9])
    assert_allclose(root, [2, 3], 1e-6)
    assert steps == 5


def test_max_steps_ends_a_loop_before_its_condition_is_tested(target):
    x, most = st.vector("x"), st.lscalar("most")
    first = sc.while_loop(lambda i: x[i] < x.mean(), lambda i: i + 1, 0, most)
    search = sc.while_loop(lambda i: x[i] < 5, lambda i: i + 1, 0, x.shape[0])
    f = sc.function([x, most], [first, search], target=target)
    assert [[int(i) for i in f([1, 2, 6], n)] for n in (0, 1, 2**63 - 1)] == [
        [0, 2],
        [1, 2],
        [2, 2],
    ]
    assert [int(i) for i in f([1, 2], 5)] == [1, 2] and [int(i) for i in f(np.zeros(0), 0)] == [
        0,
        0,
    ]
    with pytest.raises(ValueError, match="cannot have -1 steps"):
        f([9.0], -1)


def test_invariant_work_of_a_bounded_condition_is_done_once():
    a = st.matrix("a")
    f = sc.function([a], sc.while_loop(lambda p: p < st.linalg.det(a), lambda p: 2 * p, 1.0, 9))
    before, inside = staged(f).split("loop step")
    assert "lu(" in before and "lu(" not in inside


def nested(x, w):
    def inner(v):
        return sc.while_loop(lambda u: u.sum() > 0.3, lambda u: st.sin(u * w), v)

    def step(c):
        return c[0] + 1, inner(c[1]) + x

    return sc.while_loop(lambda c: c[0] < 3, step, (0, x), max_steps=10)[1]


def stacked(x, w):
    """Each row of a trace, where the limit has room for no trace at all."""

    def step(v, _):
        return v * w, st.sin(v), sc.until(v.sum() < 0.3)

    last, rows = sc.loop(step, x, length=10**12)
    return (rows[1:] * rows[:-1] * x).sum(0) + rows[-1] + last


def in_lanes(x, w):
    return sc.vectorize(power_above)(9 * x, 1 + w)


def in_step(x, w):
    """Lanes that stop together, and so run side by side."""

    def case(rate):
        def step(p, n):
            return p * rate, n + 1, sc.until(n > 3)

        return sc.scan(step, None, [x[0], 0], n_steps=10**12)[0][0].sum()

    return sc.vectorize(case)(w)


def in_a_subgraph(x, w):
    a, b = st.vector(), st.vector()
    op = sc.OpFromGraph([a, b], [stacked(a, b)], inline=False)
    return sc.ifelse(x[0] > 0, op(x, w), x)


POINT = np.array([0.4, 0.9]), np.array([0.7, 0.6])
MODELS = [nested, stacked, in_lanes, in_step, in_a_subgraph]


@pytest.mark.parametrize("model", MODELS)
def test_derivatives_to_second_order(model, check_derivatives):
    check_derivatives(model, *POINT)


def test_compiled_and_copied_gradients(target):
    x, w = st.vector("x"), st.vector("w")
    costs = [model(x, w).sum() for model in (nested, in_lanes)]
    outputs = [*costs, *(sc.grad(cost, w) for cost in costs)]
    f = pickle.loads(pickle.dumps(sc.function([x, w], outputs, target=target)))
    for found, expected in zip(f(*POINT), sc.function([x, w], outputs, target="numpy")(*POINT)):
        assert_allclose(found.get() if hasattr(found, "get") else found, expected, 1e-12)


def test_a_trace_outgrows_its_first_room(target, monkeypatch):
    monkeypatch.setattr(Filled, "SMALL", 4)
    rate, most = st.scalar("rate"), st.lscalar("most")
    rows, _ = sc.scan(lambda p: (p + rate, sc.until(p + rate >= 50)), None, 0.0, n_steps=most)
    f = sc.function([rate, most], [rows, sc.grad(rows.sum(), rate)], target=target)
    for limit in 0, 3, 4, 5, 49, 50, 51, 10**12:
        found, slope = f(1.0, limit)
        expected = np.arange(1.0, min(limit, 50) + 1)
        assert np.asarray(found).tolist() == expected.tolist() and float(slope) == expected.sum()


def test_a_trace_that_a_stored_graph_slices_itself(monkeypatch):
    monkeypatch.setattr(Filled, "SMALL", 0)
    rows, _ = sc.scan(lambda p: (4 * p, sc.until(p > 9)), None, 1.0, n_steps=99)
    trace, count = lift_checks([rows._node]).values[0].inputs
    w = st.scalar("w")
    cost = st.sqrt(Variable(views.cut(trace, 0, 0, count)) * w).sum()
    assert sc.function([w], sc.grad(cost, w), target="numpy")(1.0) == 7


def test_memory_follows_the_steps_taken():
    x = st.vector("x")
    last = sc.while_loop(lambda v: v.sum() > 1, lambda v: v * v, x)
    f = sc.function([x], sc.grad(last.sum(), x), target="numpy")
    start = np.full(10_000, 0.99)
    tracemalloc.start()
    slope, (_, peak) = f(start), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(slope, 1024 * 0.99**1023)
    assert peak < 50 * start.nbytes


def test_a_loop_runs_once_unless_its_trace_may_be_large():
    x = st.scalar("x")

    def loops(y):
        return staged(sc.function([x], y)).count("loop step")

    def rows(n):
        return sc.scan(lambda p: (2 * p, sc.until(p > 9)), None, x, n_steps=n)[0]

    assert [loops(y) for y in (power_above(9, x), rows(10**12)[-1], rows(99))] == [1, 1, 1]
    assert loops(rows(10**12)) == 2


def test_a_second_run_that_outgrows_its_room_raises(monkeypatch):
    monkeypatch.setattr(Filled, "SMALL", 0)
    calls = itertools.count()
    only_at_first = sc.external(lambda p: np.float64(next(calls) == 0), "()->()")
    x = st.scalar("x")
    rows, _ = sc.scan(lambda p: (p + 1, sc.until(only_at_first(p))), None, x, n_steps=99)
    with pytest.raises(ValueError, match="ran far longer the second time"):
        sc.function([x], rows)(0.0)


def test_a_failed_check_ends_a_loop_that_would_not(target):
    n = st.lscalar("n")
    inner = sc.while_loop(lambda k: k != n, lambda k: sc.check(k + 1, k < 9, "too long"), 0)
    outer = sc.while_loop(lambda k: k != 0, lambda k: k - 1, sc.check(n, n >= 0, "negative"))
    for y, message in (inner, "too long"), (outer, "negative"):
        with pytest.raises(ValueError, match=message):
            sc.function([n], y, target=target)(-1)


def test_draws_are_new_at_each_step():
    stream = st.random.RandomStream(0)
    _, tries = sc.while_loop(lambda c: c[0] < 0.9, lambda c: (stream.uniform(), c[1] + 1), (0.0, 0))
    f = sc.function([], tries, target="numpy")
    assert 7 < np.mean([f() for _ in range(60)]) < 14


@pytest.mark.parametrize(
    "error, message, condition, step",
    [
        (TypeError, "condition of while_loop must be a scalar", lambda v: v > 0, lambda v: v),
        (TypeError, "differ in structure", lambda v: v[0] > 0, lambda v: (v, v)),
        (ValueError, "starts with 1 dimensions", lambda v: v[0] > 0, lambda v: v.sum()),
        (TypeError, "starts as float64", lambda v: v[0] > 0, lambda v: v > 0),
    ],
)
def test_mistakes_are_named(error, message, condition, step):
    with pytest.raises(error, match=message):
        sc.while_loop(condition, step, st.vector("v"))
