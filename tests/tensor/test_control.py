"""Loops and branches: their values, their nesting, and whose checks run when."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import Rop, verify_grad
from symcomp.ops.control import Loop
from symcomp.ops.interpreter import Interpreter
from symcomp.rewrite.lifting import lift_checks


def repeat(step, init, length):
    return sc.loop(lambda carry, _: (step(carry), None), init, length=length)[0]


def test_carries_and_rows_keep_their_structure():
    x = st.vector("x")

    def step(carry, row):
        total = carry["total"] + row[0] * row[1]
        return {"count": carry["count"] + 1, "total": total}, (total, None)

    last, (totals, nothing) = sc.loop(step, {"total": 0, "count": 0}, (x, x))
    f = sc.function([x], [last["total"], last["count"], totals], target="numpy")
    assert nothing is None and last["count"].dtype == "int64"
    assert [value.tolist() for value in f([1.0, 2.0])] == [5, 2, [1, 5]]
    assert [value.tolist() for value in f([])] == [0, 0, []]


def nested(x, w):
    """Loops of unknown length within a loop, with a branch and a carry that changes in size."""

    def outer(h, row):
        k, value = row
        grown = repeat(lambda c: st.sin(c * w[0] + h), x[: k + 1], k)
        turned = sc.ifelse(value > 0, st.tanh(grown.sum() * w[1]), h * value + w[0] ** 2)
        return turned, turned * value

    last, trace = sc.loop(outer, w.prod(), (st.arange(x.shape[0]), x))
    return last + (trace**2).sum()


POINT = [np.array([0.4, -0.8, 1.1]), np.array([0.7, -0.6])]


def test_nested_loops_and_branches_to_second_order():
    x, w = POINT
    h, trace = w.prod(), []
    for k, value in enumerate(x):
        grown = x[: k + 1]
        for _ in range(k):
            grown = np.sin(grown * w[0] + h)
        h = np.tanh(grown.sum() * w[1]) if value > 0 else h * value + w[0] ** 2
        trace.append(h * value)
    assert_allclose(nested(*map(st.constant, POINT)).eval(), h + np.square(trace).sum())

    verify_grad(nested, POINT, n_tests=1)
    verify_grad(lambda x, w: st.concatenate(sc.grad(nested(x, w), [x, w])), POINT, n_tests=1)
    verify_grad(lambda x, w: Rop(nested(x, w), [x, w], [x * x, w]), POINT, n_tests=1)


def test_nested_loops_on_every_target(target):
    x, w = st.vector("x"), st.vector("w")
    cost = nested(x, w)
    outputs = [cost, sc.grad(cost, w)]
    for found, y in zip(sc.function([x, w], outputs, target=target)(*POINT), outputs):
        assert_allclose(found, y.eval({x: POINT[0], w: POINT[1]}), rtol=1e-10)


def test_the_branch_not_taken_neither_raises_nor_spoils_the_gradient(target):
    x, y, t, k = st.vector("x"), st.vector("y"), st.scalar("t"), st.lscalar("k")
    chosen = sc.ifelse(t > 1, 2 * t * x, st.exp(t) * (x + y)[:1] + x[k])
    f = sc.function([x, y, t, k], [chosen, sc.grad(chosen.sum(), t)], target=target)
    value, slope = f([1.0, 2], [1.0, 2, 3], 800.0, 9)
    assert (value.tolist(), slope) == ([1600, 3200], 6)
    assert f([1.0, 2], [3.0, 4], 0.0, 1)[0].tolist() == [6]
    with pytest.raises(ValueError, match="cannot add"):
        f([1.0, 2], [1.0, 2, 3], 0.0, 0)
    with pytest.raises(IndexError):
        f([1.0, 2], [3.0, 4], 0.0, 9)


def test_the_gradient_of_a_chain_of_branches(target):
    x = y = st.vector("x")
    for k in range(3):
        y = sc.ifelse(x[k] > 0, st.sin(y * 2), y * 2)
    slope = sc.function([x], sc.grad(y.sum(), x), target=target)(v := POINT[0])
    assert_allclose(slope, 8 * np.cos(2 * v) * np.cos(4 * np.sin(2 * v)))


def test_a_result_of_a_loop_that_only_a_branch_reads_gets_its_gradient():
    def model(x, t):
        first, second = repeat(lambda c: (c[0] * c[1], st.sin(c[0])), (x, x * t), 2)
        return sc.ifelse(first.sum() > 0, first * second, first * t)

    for sign in (1, -1):
        verify_grad(model, [[0.5, 0.8], sign * 0.9], n_tests=1)


def test_a_trace_that_only_a_branch_reads_is_made_once():
    x, a = st.vector("x"), st.scalar("a")
    last, _ = sc.loop(lambda h, v: (sc.ifelse(v > 0, st.sin(h * a), h), None), 1.0, x)
    roots, loops = lift_checks([sc.grad(last, a)._node]).roots, []

    def observe(node, values):
        loops.extend([node] if isinstance(node.op, Loop) else [])

    given = {x._node: np.ones(9), a._node: np.float64(0.5)}
    Interpreter(roots, given, observe)(given)
    assert len(loops) == 2


def test_work_outside_the_step_waits_for_its_checks_and_for_a_step(target):
    a, v, n = st.matrix("a"), st.vector("v"), st.lscalar("n")
    inner = repeat(lambda c: c + (a @ v).sum() + v[-1], 0.0, n)
    outer = repeat(lambda c: c + repeat(lambda d: d + v[0], 0.0, 2), 0.0, n)
    f = sc.function([a, v, n], [inner, outer], target=target)
    assert f(np.ones((2, 2)), [1.0, 2], 2) == [16, 4]
    assert f(np.ones((2, 3)), [], 0) == [0, 0]
    with pytest.raises(ValueError, match=r"(?s)of length 3.*of length 2.*test_control"):
        f(np.ones((2, 3)), [1.0, 2], 1)
    with pytest.raises(IndexError):
        f(np.ones((2, 0)), [], 1)


def test_a_gradient_checks_the_sizes_in_a_loop_of_no_steps():
    a, v, n, t = st.matrix("a"), st.vector("v"), st.lscalar("n"), st.scalar("t")
    cost = sc.ifelse(t > 0, repeat(lambda c: c * (a @ v).sum(), t, n), t)
    given = {a: np.ones((2, 3)), v: [1.0, 2], n: 0}
    assert sc.grad(cost, v).eval(given | {t: -1.0}).tolist() == [0, 0]
    with pytest.raises(ValueError, match="of length 3"):
        sc.grad(cost, v).eval(given | {t: 1.0})


def test_a_check_in_a_step_raises_even_if_its_value_is_dropped(target):
    x, picks = st.vector("x"), st.lvector("picks")
    _, picked = sc.loop(lambda c, k: (c, sc.ifelse(k < 9, x[k], 0.0)), None, picks)
    f = sc.function([x, picks], [picked.shape[0], sc.grad(picked.sum(), x)], target=target)
    assert f([1.0, 2], [1, 1, 99])[1].tolist() == [0, 2]
    with pytest.raises(IndexError, match="5"):
        f([1.0, 2], [0, 5])


def test_lengths_are_checked_before_any_row_is_read(target):
    x, picks, y = st.vector("x"), st.lvector("picks"), st.vector("y")
    total, _ = sc.loop(lambda c, row: (c + x[row[0]] * row[1], None), 0.0, (picks, y))
    with pytest.raises(ValueError, match="3 steps, but y has 1 rows"):
        sc.function([x, picks, y], total, target=target)([1.0], [0, 0, 0], [1.0])


def test_a_carry_that_changes_size_is_named():
    h, x = st.vector("h"), st.vector("x")
    with pytest.raises(ValueError, match=r"carry h starts with length 1 .* gives 3"):
        repeat(lambda c: c + x, h, 2).eval({h: [0.0], x: [1.0, 2, 3]})


def test_a_variable_cannot_leave_its_loop():
    leaked = []
    repeat(lambda c: leaked.append(c) or c, 1.0, 2)
    with pytest.raises(ValueError, match="outside of that loop"):
        leaked[0].eval()


@pytest.mark.parametrize(
    ("error", "words", "build"),
    [
        (TypeError, "a pair", lambda x: sc.loop(lambda c, r: c, 0.0, x)),
        (TypeError, "differ in structure", lambda x: sc.loop(lambda c, r: ((c, c), r), 0.0, x)),
        (ValueError, "sequences or a length", lambda x: sc.loop(lambda c, r: (c, r), 0.0)),
        (TypeError, "must be a scalar", lambda x: sc.ifelse(x > 0, x, x)),
        (TypeError, "1 and 0 dimensions", lambda x: sc.ifelse(True, x, 0.0)),
    ],
)
def test_refusals(error, words, build):
    with pytest.raises(error, match=words):
        build(st.vector("x"))


def test_a_step_may_give_an_input_as_it_is():
    v = st.vector("v")
    rows = sc.loop(lambda carry, _: (carry, v), 0.0, length=2)[1]
    assert rows.eval({v: [1, 2]}).tolist() == [[1, 2], [1, 2]]


def test_a_gradient_shares_its_costs_branches_even_if_they_hold_checks():
    v, s, i = st.vector("v"), st.scalar("s"), st.lscalar("i")
    h = s
    for k in range(3):
        h = sc.ifelse(h > 0.25, st.sin(h) - v[i + k], st.cos(h))
    assert sc.function([s, i, v], [h, sc.grad(h, s)]).source.count("0.25 < ") == 3
