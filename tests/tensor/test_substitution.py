"""Replacing variables: `graph_replace`, `givens` and `eval`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st

V, W = np.array([0.5, -1.0, 2.0]), np.array([1.0, 3.0])


def test_replacements_are_simultaneous():
    x, y = st.vector("x"), st.vector("y")
    swapped = sc.graph_replace({"difference": x - y}, {x: y, y: 2 * x})
    assert_allclose(swapped["difference"].eval({x: V, y: 5 * V}), 3 * V)


def test_sizes_follow_a_replaced_intermediate_unless_they_are_needed():
    x, z = st.vector("x"), st.vector("z")
    h = st.exp(x)
    assert sc.graph_replace(h.mean(), {h: z}).eval({z: W}) == 2
    with pytest.raises(ValueError, match="has length 3 along axis 0, but its new value has 2"):
        sc.graph_replace(h + x, {h: z}).eval({x: V, z: W})


def test_a_replacement_reaches_gradients_and_loop_bodies():
    x, y, z, t = st.vector("x"), st.vector("y"), st.vector("z"), st.scalar("t")
    h = st.sin(x + y)
    total, _ = sc.loop(lambda c, row: (c + row * h.sum() * t, None), 0.0, W)
    f = sc.function([z, t], [total, sc.grad(total, t)], givens={h: z}, target="numpy")
    assert_allclose(f(V, 2.0), [12, 6])


def test_the_result_of_a_loop_can_be_replaced_in_a_gradient():
    x, y, t = st.vector("x"), st.vector("y"), st.scalar("t")
    total, _ = sc.loop(lambda c, _: (c + x @ y, None), 0.0, length=2)
    assert sc.grad(total * t, t).eval({total: 7.0, t: 1.0}) == 7


def test_givens_and_updates_work_together(target):
    data, total, k = sc.shared(np.arange(6.0)), sc.shared(0.0), st.lscalar("k")
    x = st.vector("x", shape=(2,))
    givens, updates = {x: data[2 * k : 2 * k + 2]}, {total: total + x.sum()}
    f = sc.function([k], total, givens=givens, updates=updates, target=target)
    assert [f(0), f(2)] == [0, 1]
    with pytest.raises(ValueError, match="x has length 2 along axis 0, but its new value has 0"):
        f(3)
    assert total.get_value() == 10


def test_refusals():
    x, y = st.fvector("x"), st.fvector("y")
    assert sc.clone_replace(x * 2, {y: x}).eval({"x": [1.0]}) == 2
    with pytest.raises(ValueError, match="do not depend on y"):
        sc.graph_replace(x * 2, {y: x})
    with pytest.raises(TypeError, match="is float64, but x is float32"):
        sc.graph_replace(x * 2, {x: V})
    with pytest.raises(TypeError, match="has 0 dimensions"):
        sc.graph_replace(x * 2, {x: y.sum()})
    with pytest.raises(TypeError, match="keys must be variables"):
        sc.graph_replace(x * 2, {"x": y})
    with pytest.raises(ValueError, match="depends on y"):
        (x + y).eval({x: [1.0]})
    with pytest.raises(TypeError, match="by variable or by name"):
        x.eval({0: [1.0]})


@pytest.mark.parametrize(
    "made", [lambda a, b: st.exp(a + b), lambda a, b: a[1:], lambda a, b: st.concatenate([a, b])]
)
def test_later_sizes_follow_the_new_value_of_an_inner_variable(made):
    a, b, v = st.vectors("a", "b", "v")
    inner = made(a, b)
    outputs = [v * inner, inner[1:].mean()]
    scaled, mean = sc.function([v, inner], outputs, target="numpy")([2.0], [1.0, 2.0, 4.0])
    assert (scaled.tolist(), mean) == ([2, 4, 8], 3)
    f = sc.function([a, b, inner], inner.sum() / a.size / b.size, target="numpy")
    with pytest.raises(ValueError, match="but its new value has 2"):
        f(np.ones(5), np.ones(5), np.ones(2))
