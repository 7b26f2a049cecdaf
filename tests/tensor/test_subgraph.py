"""`OpFromGraph`, whose own derivative must hold wherever it is called."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import Rop, hessian, jacobian

V = np.array([0.5, -1.0, 2.0])


def pull(inputs, outputs, cotangents):
    return [3 * outputs[0] * cotangents[0]]


def push(inputs, tangents):
    return [3 * st.exp(inputs[0]) * tangents[0]]


def odd_exp(**rules):
    """exp, with three times its true derivative, so that the rule shows in each result."""
    x = st.vector("x")
    return sc.OpFromGraph([x], [st.exp(x)], **rules)


def test_a_call_is_the_graph_on_other_variables():
    x, y, scale = st.vector("x"), st.vector("y"), sc.shared(2.0)
    op = sc.OpFromGraph([x, y], [scale * x, x.sum()])
    doubled, total = op(y * y, x + y)
    assert_allclose(doubled.eval({x: V, y: V}), 2 * V * V)
    assert_allclose(sc.grad(total + doubled.sum(), y).eval({x: V, y: V}), 6 * V)
    with pytest.raises(ValueError, match="cannot add"):
        total.eval({x: V, y: V[:2]})


@pytest.mark.parametrize("rules", [{"pullback": pull}, {"rop_overrides": push}])
def test_one_rule_serves_both_modes_batches_and_loops(rules):
    op, v, m = odd_exp(**rules), st.vector("v"), st.matrix("m")
    given = {v: V, m: [V, -V]}
    assert_allclose(sc.grad(op(v).sum(), v).eval(given), 3 * np.exp(V))
    assert_allclose(Rop(op(v), v, v).eval(given), 3 * np.exp(V) * V)
    assert_allclose(jacobian(op(v), v).eval(given), np.diag(3 * np.exp(V)))
    batched = sc.vectorize(op, signature="(n)->(n)")
    for many in (batched(m), batched(m[None])[0], sc.map(op, m)[0]):
        assert_allclose(many.eval(given), np.exp([V, -V]))
        assert_allclose(sc.grad(many.sum(), m).eval(given), 3 * np.exp([V, -V]))
        assert_allclose(Rop(many, m, m).eval(given), 3 * np.exp([V, -V]) * [V, -V])


def test_the_second_derivative_is_that_of_the_rule(target):
    v = st.vector("v")
    costs = [odd_exp(lop_overrides=pull)(v).sum(), odd_exp(pushforward=push)(v).sum()]
    through_output, through_input = sc.function([v], [hessian(c, v) for c in costs], target=target)(
        V
    )
    assert_allclose(through_output, np.diag(9 * np.exp(V)))
    assert_allclose(through_input, np.diag(3 * np.exp(V)))


def test_a_pullback_need_not_be_linear_and_survives_pickling():
    x, k = st.vector("x"), st.lscalar("k")
    rules = [lambda i, o, g: st.clip(g[0], -1, 1), lambda i, o, g: None]
    clipped = sc.OpFromGraph([x, k], [x], pullback=rules)
    x, y = pickle.loads(pickle.dumps([x, clipped(x, 0)]))
    assert sc.grad(y @ V, x).eval({x: V}).tolist() == [0.5, -1, 1]


def test_a_rule_may_be_another_graph():
    x, y, g = st.vectors("x", "y", "g")
    op = odd_exp(pullback=sc.OpFromGraph([x, y, g], [g * x * y]))
    assert_allclose(sc.grad(op(x).sum(), x).eval({x: V}), V * np.exp(V))


def test_a_call_with_a_loop_can_feed_another():
    x, a = st.scalar("x"), st.scalar("a")
    step = lambda c, _: (sc.ifelse(c > 0, c * a, c), None)  # noqa: E731
    op = sc.OpFromGraph([x, a], [sc.loop(step, x, length=2)[0]])
    twice = op(x, op(x, a))
    assert twice.eval({x: 2.0, a: 3.0}) == 2**3 * 3**4
    assert sc.grad(twice, a).eval({x: 2.0, a: 3.0}) == 2**3 * 4 * 3**3


def test_the_checks_of_a_rule_follow_those_of_the_cost():
    v, w = st.vector("v"), st.vector("w")
    slope = sc.grad(odd_exp(pullback=lambda i, o, g: [g[0][g[0] > 0]])(v) @ w, v)
    assert slope.eval({v: V, w: [1.0, 2, 3]}).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="value 0 of the pullback has length 2"):
        slope.eval({v: V, w: V})
    with pytest.raises(ValueError, match="w, of length 2"):
        slope.eval({v: V, w: V[:2]})


def test_refusals():
    x, y, scale = st.vector("x"), st.vector("y"), sc.shared(2.0)
    with pytest.raises(ValueError, match="depends on y"):
        sc.function([x], sc.OpFromGraph([x], [x + y])(x))
    with pytest.raises(TypeError, match="distinct"):
        sc.OpFromGraph([x, x], [x])
    with pytest.raises(TypeError, match="takes 1 arguments, not 2"):
        odd_exp()(x, y)
    with pytest.raises(ValueError, match="must give 1 values, but gives 2"):
        odd_exp(pullback=lambda i, o, g: g + g)
    with pytest.raises(TypeError, match="make that variable one of its inputs"):
        sc.grad(sc.OpFromGraph([x], [scale * x], pullback=pull)(x).sum(), scale)


@pytest.mark.parametrize("in_rule", [False, True])
def test_a_derivative_of_its_own_captures_any_variable_and_refuses_it_by_name(in_rule):
    x, a, b, v = st.vectors("x", "a", "b", "v")
    rate = st.exp(a[1:] + b.sum())
    rate.name = "rate"
    rule = lambda i, o, g: [g[0] * rate if in_rule else g[0]]  # noqa: E731
    y = sc.OpFromGraph([x], [x if in_rule else x * rate], pullback=rule)(v)
    for captured in (rate, a):
        with pytest.raises(TypeError, match="by rate, which it captures"):
            sc.grad(y.sum(), captured)
    both = st.stack([y, sc.grad(y.sum(), v)])
    expected = [V, 2 * V] if in_rule else [2 * V * V, np.ones(3)]
    assert_allclose(sc.graph_replace(both, {rate: 2 * v}).eval({v: V}), expected)
    with pytest.raises(ValueError, match="cannot multiply"):
        sc.grad(y.sum(), v).eval({v: V, a: V, b: V})


def test_a_derivative_of_its_own_captures_the_rows_and_carries_of_a_loop():
    x, v, m = st.vector("x"), st.vector("v"), st.matrix("m")

    def step(carry, row):
        op = sc.OpFromGraph([x], [x], pullback=lambda i, o, g: [g[0] * row * carry])
        return carry + 1, op(v)

    slope = sc.grad(sc.loop(step, 1.0, m)[1].sum(), v)
    assert_allclose(slope.eval({v: V, m: [V, 3 * V]}), 7 * V)
    slopes = sc.vectorize(slope, {m: st.stack([m, -m])})
    assert_allclose(slopes.eval({v: V, m: [V, 3 * V]}), [7 * V, -7 * V])
