"""`vectorize` must give what a Python loop over the lanes gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st

ROWS = np.random.default_rng(0).normal(size=(4, 3))
PICKS = np.array([2, 0, 1, 2])


def repeat(step, init, length):
    return sc.loop(lambda c, _: (step(c), None), init, length=length)[0]


def growth(v, k):
    return sc.scan(lambda p: (p * 2, sc.until(p > 1)), None, abs(v[0]), n_steps=20)[0][-1]


MODELS = {
    "arithmetic": lambda v, k: st.outer(v, v) @ v + v.shape[0],
    "indexing": lambda v, k: v[k].set(v[k - 1] * 2),
    "bounds that differ": lambda v, k: v[k:].sum(),
    "a branch for each lane": lambda v, k: sc.ifelse(v[0] > 0, v * 2, v - 1),
    "a branch that could raise": lambda v, k: sc.ifelse(k < 2, v[k + 1], v[0]),
    "branches of two sizes": lambda v, k: sc.ifelse(k < 2, v, v[1:]).sum(),
    "a loop": lambda v, k: sc.scan(lambda x, h: st.tanh(h + x * v[k]), v, 0.5)[0],
    "lengths that differ": lambda v, k: repeat(st.sin, v, k),
    "stops that differ": growth,
    "a gradient through a loop": lambda v, k: sc.grad(repeat(lambda c: c * v[k], v, 2).sum(), v),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_lane_has_its_own_value_and_gradient(name):
    v, k, rows, picks = st.vector("v"), st.lscalar("k"), st.matrix("rows"), st.lvector("picks")
    y = MODELS[name](v, k)
    many = sc.vectorize(y, {v: rows, k: picks})
    one = sc.function([v, k], [y, sc.grad((y**2).sum(), v)], target="numpy")
    f = sc.function([rows, picks], [many, sc.grad((many**2).sum(), rows)], target="numpy")
    for found, expected in zip(f(ROWS, PICKS), zip(*map(one, ROWS, PICKS))):
        assert_allclose(found, expected, atol=1e-12)
    assert len(f(ROWS[:0], PICKS[:0])[0]) == 0


def test_batch_axes_broadcast_and_other_results_stay_as_they_are(target):
    v, t, w = st.vector("v"), st.scalar("t"), st.vector("w")
    rows, grid = st.matrix("rows"), st.matrix("grid")
    outputs = sc.vectorize([(v * t) @ w, w * 2], {v: rows, t: grid, w: w + 1})
    f = sc.function([rows, grid, w], outputs, target=target)
    products, doubled = f(ROWS, [[1.0], [2.0]], np.zeros(3))
    assert_allclose(products, [ROWS.sum(1), 2 * ROWS.sum(1)])
    assert doubled.tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="cannot vectorize over rows, of length 4"):
        f(ROWS, [[1.0, 2.0]], np.zeros(3))


def test_a_failing_lane_is_reported():
    v, k, picks = st.vector("v"), st.lscalar("k"), st.lvector("picks")
    with pytest.raises(IndexError, match="7"):
        sc.vectorize(v[k], {k: picks}).eval({v: ROWS[0], picks: [0, 7, 9]})


def test_lanes_must_agree_in_shape():
    v, rows = st.vector("v"), st.matrix("rows")
    positive = sc.vectorize(v[v > 0], {v: rows})
    assert positive.eval({rows: [[1.0, -1], [-2, 2]]}).tolist() == [[1], [2]]
    with pytest.raises(ValueError, match="length 1 in one lane and 2 in another"):
        positive.eval({rows: [[1.0, -1], [2, 2]]})


def test_a_function_with_a_signature():
    a, b = st.matrix("a"), st.vector("b")
    distance = sc.vectorize(lambda p, q: ((p - q) ** 2).sum(), signature="(n), (n) -> ()")
    assert_allclose(distance(a, b).eval({a: ROWS, b: ROWS[0]}), ((ROWS - ROWS[0]) ** 2).sum(1))
    with pytest.raises(ValueError, match="the size n is 3, but b has 1"):
        distance(a, b).eval({a: ROWS, b: [1.0]})
    ramp = sc.vectorize(lambda x, floor: sc.ifelse(x > floor, x, floor))
    assert_allclose(ramp(a, 0).eval({a: ROWS}), np.maximum(ROWS, 0))


@pytest.mark.parametrize(
    ("error", "words", "build"),
    [
        (TypeError, "dict of batches", lambda v: sc.vectorize(v)),
        (TypeError, "one case has 1", lambda v: sc.vectorize(v, {v: 1.0})),
        (ValueError, "reads like", lambda v: sc.vectorize(st.sum, signature="n->")),
        (ValueError, "do not fit", lambda v: sc.vectorize(st.sum, signature="(n)->(n)")(v)),
    ],
)
def test_refusals(error, words, build):
    with pytest.raises(error, match=words):
        build(st.vector("v"))
