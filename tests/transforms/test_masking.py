"""A zero beats NaN in a derivative where it is zero by structure, and nowhere else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp import nn
from symcomp.gradient import hessian, jacobian, pullback, pushforward
from symcomp.graph.traverse import toposort
from symcomp.ops.formula import fn
from symcomp.tensor.variable import Variable

MODES = {
    "reverse": lambda y, x: sc.grad(y.sum(), x),
    "forward": lambda y, x: pushforward(y.sum(), x, st.ones_like(x)),
}


def numpy_function(inputs, outputs):
    return sc.function(inputs, outputs, target="numpy", on_unused_input="ignore")


def last_of_loop(roots):
    return sc.loop(lambda c, r: (r, None), 0.0, roots)[0]


def swapped_twice(roots):
    return sc.loop(lambda c, _: (c[::-1] * 1, None), roots, length=2)[0][1]


def looked_up(roots):
    return sc.loop(lambda c, i: (c + roots[i] / 2, None), 0.0, st.constant([1, 1]))[0]


def picked_in_branch(roots):
    return sc.ifelse(roots[1] > 0, roots[1:].sum(), roots.sum())


def convolved(roots):
    image = st.stack([roots[::-1]])[None, None]
    return nn.conv2d(image, st.ones((1, 1, 1, 1)) * st.cos(0 * roots[1]))[0, 0, 0, 0]


own = st.vector("own")
own_root = sc.OpFromGraph([own], [st.sqrt(own)], pullback=lambda i, o, g: [g[0] / (2 * o[0])])

# Each is the root of x[1], and leaves out that of x[0], where no derivative is finite.
SECOND_ROOT = {
    "where": lambda x: st.where(x > 0, st.sqrt(x), 0),
    "maximum": lambda x: st.maximum(st.sqrt(x), 1) - 1,
    "clip": lambda x: st.clip(st.sqrt(x), 1, 9),
    "max": lambda x: st.sqrt(x).max(),
    "index": lambda x: st.sqrt(x)[1],
    "slice": lambda x: st.sqrt(x)[1:],
    "gather": lambda x: st.sqrt(x)[[1] * 40] / 40,
    "selected gather": lambda x: st.where(np.arange(40) % 2, st.sqrt(x)[[0, 1] * 20], 0) / 20,
    "lookups": lambda x: looked_up(st.sqrt(x)),
    "mask": lambda x: st.sqrt(x)[x > 0],
    "set": lambda x: st.sqrt(x)[0].set(1),
    "scatter": lambda x: st.sqrt(x)[[0]].set(1),
    "pad": lambda x: st.pad(st.sqrt(x), 1)[2:],
    "join": lambda x: st.concatenate([x, st.sqrt(x)])[3],
    "views": lambda x: st.broadcast_to(st.sqrt(x), (3, 2)).T.reshape(-1)[4],
    "sort": lambda x: st.sort(st.sqrt(x))[-1],
    "cumsum": lambda x: st.sqrt(x)[::-1].cumsum()[0],
    "cumprod": lambda x: st.sqrt(x)[::-1].cumprod()[0],
    "factor": lambda x: st.sqrt(x) * np.array([0.0, 1.0]),
    "truth": lambda x: st.sqrt(x) * (x > 0),
    "deep factor": lambda x: st.log(st.exp(st.sqrt(x)) + 0 * x) * (x > 0),
    "dot": lambda x: np.array([0.0, 1.0]) @ st.sqrt(x),
    "product": lambda x: np.array([[0.0, 0.25], [0.0, 0.75]]) @ st.sqrt(x),
    "substitution": lambda x: st.linalg.solve_triangular(np.ones((2, 2)), st.sqrt(x))[1],
    "rows": lambda x: (st.sqrt(x)[:, None] @ st.ones((1, 2)))[1] / 2,
    "selected factor": lambda x: st.where(x > 0, 1 / x, 0) * st.sqrt(x) * x,
    "loop": lambda x: last_of_loop(st.sqrt(x)),
    "carry": lambda x: swapped_twice(st.sqrt(x)),
    "trace": lambda x: sc.loop(lambda c, v: (c, st.sqrt(v)), 0.0, x)[1][1:],
    "branch": lambda x: picked_in_branch(st.sqrt(x)),
    "lanes": lambda x: sc.vectorize(lambda v: sc.ifelse(v > 0, st.sqrt(v), 0.0), "()->()")(x),
    "convolution": lambda x: convolved(st.sqrt(x)),
    "custom": lambda x: own_root(x)[1],
}
THROUGH_LIBRARIES = ("dot", "product", "convolution")
ROOT_AT_4 = [1 / 4, -1 / 32, 3 / 256]


@pytest.mark.parametrize("name", SECOND_ROOT)
def test_what_is_left_out_adds_nothing_to_any_order(name):
    x = st.vector("x")
    level, outputs, expected = [SECOND_ROOT[name](x)], [], []
    for slope in ROOT_AT_4[: 1 if name in (*THROUGH_LIBRARIES, "cumprod") else 3]:
        level = [mode(y, x) for y in level[:2] for mode in MODES.values()]
        outputs += [y.sum() for y in level]
        expected += [slope] * len(level)
    if name in THROUGH_LIBRARIES:  # in forward mode, their zeros meet an infinite tangent
        outputs, expected = outputs[:1], expected[:1]
    assert_allclose(numpy_function([x], outputs)([0.0, 4.0]), expected)


def test_masks_in_compiled_code(target):
    x = st.vector("x")
    slopes = [sc.grad(build(x).sum(), x) for build in SECOND_ROOT.values()]
    assert_allclose(sc.function([x], slopes, target=target)([0.0, 4.0]), [[0, 0.25]] * len(slopes))


def test_masks_follow_a_broadcast_that_only_the_call_reveals(target):
    x, keep = st.vectors("x", "keep")
    f = sc.function([x, keep], sc.grad(st.where(keep > 0, st.sqrt(x), 0).sum(), x), target=target)
    assert_allclose(f([0.0], [0.0, 0.0]), [0])
    assert_allclose(f([4.0], [1.0, 0.0, 1.0]), [0.5])


def test_a_zero_of_the_seed_is_structural():
    x, seed = st.vectors("x", "seed")
    fixed = st.vector("fixed", shape=(2,))
    outputs = [pullback(st.sqrt(x), x, seed), pushforward(st.sqrt(x), x, seed)]
    assert_allclose(numpy_function([x, seed], outputs)([0, 4], [0, 1]), [[0, 0.25]] * 2)
    for v in (x, fixed):
        rows = numpy_function([v], jacobian(st.exp(st.sqrt(v))[[0, 1]], v))([-1.0, 4.0])
        assert_allclose(rows, [[np.nan, 0], [0, np.exp(2) / 4]])


@pytest.mark.parametrize("columns", [(), (2,)])
def test_unselected_rows_of_data_may_hold_nan(columns, target):
    data, keep = st.matrix("data"), st.vector("keep", dtype="bool")
    w = st.tensor(shape=(None,) * (1 + len(columns)))
    cost = st.where(keep[:, None] if columns else keep, st.tanh(data @ w), 0).sum()
    slope = sc.grad(cost, w)
    f = sc.function([data, keep, w], [slope, sc.grad(slope.sum(), w)], target=target)
    first, second = f([[1, 2], [np.nan, 3]], [True, False], np.zeros((2, *columns)))
    assert_allclose(first.T, np.broadcast_to([1, 2], first.shape))
    assert_allclose(second, 0)


def test_lanes_share_the_matrix_of_a_masked_product():
    a, v = st.matrix("a"), st.vector("v")
    lanes = jacobian(st.maximum(a @ v, 0), v)
    assert not any(n.op.label == "chain_matmul" and n.op.masked for n in toposort([lanes._node]))
    assert_allclose(lanes.eval({a: [[1, 2], [-3, -4]], v: [1, 1]}), [[1, 2], [0, 0]])


def test_no_mask_is_made_where_nothing_is_selected():
    w, data = st.matrix("w"), st.matrix("data")
    slope = sc.grad(st.sin(st.tanh(data @ w) @ w).mean(), w)
    assert not any(n.dtype == "bool" and n.ndim for n in toposort([slope._node]))


def test_third_derivative_at_a_zero_cotangent():
    r = st.scalar("r")
    y = (1 - st.exp(-2 * (r - 1.5))) ** 2
    for _ in range(3):
        y = sc.grad(y, r)
    assert_allclose(y.eval({r: 1.5}), -48)


def test_a_factor_that_one_derivative_holds_fixed_is_the_variable_of_the_next(target):
    v, w, x = st.vectors("v", "w", "x")
    u = st.tanh(x[:, None] * w) @ v
    u_xx = sc.grad(sc.grad(u.sum(), x).sum(), x)
    f = sc.function([v, w, x], sc.grad(((u_xx - 1) ** 2).sum(), v), target=target)
    weights, points = np.array([0.7, 1.3]), np.array([0.2, 0.5, 0.9])
    t = np.tanh(points[:, None] * weights)
    assert_allclose(f([0.0, 0.0], weights, points), (4 * t * (1 - t * t) * weights**2).sum(0))


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_zero_that_is_only_a_value_hides_no_pole(mode, monkeypatch):
    x, y = st.scalars("x", "y")
    roots = st.stack([st.cbrt(x), x])
    slopes = [
        mode(st.cbrt(x) ** 3, x),
        mode(st.cbrt(x * x * x), x),
        mode(st.where(x < 1, st.cbrt(x) ** 3, 0), x),
        mode((roots * roots * roots)[0], x),
        mode(mode(y * st.cbrt(x) ** 3, x), y),
        *(other(mode(y * st.cbrt(x) * st.cbrt(x) ** 2, y), x) for other in MODES.values()),
    ]
    monkeypatch.setattr(sc.config, "stabilize", False)
    slopes += [mode(st.exp(st.log(x)), x), mode(mode(st.hypot(x, y) ** 2 / 2, x), x)]
    found = np.array(numpy_function([x, y], slopes)(0.0, 0.0))
    assert (np.isclose(found, 1) | ~np.isfinite(found)).all(), found


GAPS = np.arange(3.0)[:, None] - np.arange(3.0)
DISTANCES = [
    lambda d, width: st.sqrt(d**2 / width**2),
    lambda d, width: st.sqrt((d / width) ** 2),
    lambda d, width: st.sqrt(d * d * width**-2.0),
    lambda d, width: (d**2 / width * (1 / width)) ** 0.5,
    lambda d, width: st.sqrt((st.stack([d, 0 * d]) ** 2 / width**2).sum(0)),
]


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_distance_of_zero_stays_zero(distance, mode):
    width, given = st.scalar("width"), st.matrix("given")
    firsts = [mode(st.exp(-distance(d, width)), width) for d in (st.constant(GAPS), given)]
    seconds = [other(first, width) for first in firsts for other in MODES.values()]
    r = abs(GAPS) / 2
    first, second = (np.exp(-r) * r / 2).sum(), (np.exp(-r) * r * (r - 2) / 4).sum()
    found = numpy_function([width, given], firsts + seconds)(2.0, GAPS)
    assert_allclose(found, [first] * 2 + [second] * 4)


def ordinal(link):
    def cost(p, huge):
        cut = np.array([-huge, 0.0, huge])
        return st.log(link((cut[1:] - p[0]) / p[1]) - link((cut[:-1] - p[0]) / p[1])).sum()

    return cost


def left_to_right(p, huge):
    moves = np.triu(np.tril(np.ones((4, 4)), 1))
    moves = np.where(moves, 0, -huge) + p[0] * moves + p[1] * np.eye(4)

    def step(alpha, _):
        return st.logsumexp(alpha[:, None] + moves, axis=0), None

    return st.logsumexp(sc.loop(step, st.constant([0, -huge, -huge, -huge]), length=2)[0])


WITH_INFINITY = [
    lambda p, huge: st.logsumexp(st.log(np.array([1, 1 / huge]) * p)),
    lambda p, huge: st.logsumexp(st.log(np.array([[1, 2], [1 / huge / 9] * 2]) @ p)),
    lambda p, huge: st.softmax((np.array([0, 1, -huge]) + p[0]) / p[1])[0],
    lambda p, huge: st.exp(-(((np.array([1, huge]) - p[0]) / p[1]) ** 2)).sum(),
    lambda p, huge: st.log(st.sigmoid(np.array([0, huge]) - p) - st.sigmoid([-huge, 0] - p)).sum(),
    lambda p, huge: st.exp(-((np.array([0, 1, huge]) / p[0]) ** p[1])).sum(),
    *map(ordinal, (st.sigmoid, st.special.ndtr, st.erf, st.tanh, st.arctan)),
    left_to_right,
]


@pytest.mark.parametrize("cost", WITH_INFINITY)
def test_an_infinite_constant_acts_like_a_huge_one(cost):
    p = st.vector("p")
    slopes = [sc.grad(cost(p, huge), p) for huge in (np.inf, 1e9)]
    assert_allclose(*numpy_function([p], slopes)([0.5, 1.5]), atol=1e-7, equal_nan=False)


def test_a_stored_product_of_the_first_release_keeps_its_value_and_gains_its_derivatives():
    t, p = st.vectors("t", "p")
    old = Variable(fn.scale(t._node, p[: t.shape[0]]._node).node)
    mixed = sc.grad(sc.grad(old.sum(), p).sum(), t)
    value, slope = numpy_function([t, p], [old, mixed])([0.0, 0.0], [np.nan, 2.0])
    assert value.tolist() == [0, 0] and slope.tolist() == [1, 1]


def test_hessian_keeps_the_masks_of_the_gradient():
    x, w = st.vectors("x", "w")
    blocks = hessian((w * st.exp(st.sqrt(x))).sum(), x)
    assert_allclose(blocks.eval({x: [0, 4], w: [0, 1]}), [[0, 0], [0, np.exp(2) / 32]])


def test_a_custom_derivative_shields_its_body():
    a, b, c = st.scalars("a", "b", "c")
    drawn = st.random.RandomStream(0).gamma(a) + c
    draw = sc.OpFromGraph([a, c], [drawn], pullback=lambda i, o, g: [g[0], g[0]])
    looped = sc.loop(lambda total, _: (draw(b, total), None), 0.0, length=3)[0]
    slopes = [mode(y, b) for y in (3 * draw(b, 0.0), looped) for mode in MODES.values()]
    assert numpy_function([b], slopes)(2.0) == [3] * 4


def test_float32_gradients_of_a_loops_parameters_do_not_drift():
    x, k, v, table = st.fvector("x"), st.fscalar("k"), st.fvector("v"), st.fvector("table")
    w, at = st.fmatrix("w"), st.lscalar("at")

    def step(c, value):
        return c, value * (k + v.sum() * c + v[0] + table[at]) + (w @ (value * v)).sum()

    slopes = sc.grad(sc.loop(step, k * 1, x)[1].sum(), [k, v, table, w])
    ones = np.ones(2, "float32")
    found = sc.function([x, k, v, table, w, at], slopes)(
        np.full(10**6, 0.1, "float32"), 1, ones, ones, np.eye(2, dtype="float32"), 1
    )
    for slope, count in zip(found, [3, [3, 2], [0, 1], np.ones((2, 2))]):
        assert slope.dtype == "float32"
        assert_allclose(slope, np.multiply(count, 1e5), rtol=1e-5)


def test_a_zero_that_one_derivative_holds_fixed_pins_nothing_for_the_next():
    a, b = st.scalars("a", "b")
    for y, want in [(st.cbrt(a * b) ** 3, 1), (st.cos(st.sqrt(a * b)), -0.5)]:
        first = sc.grad(y, a)
        assert first.eval({a: 0, b: 0}) == 0
        for mixed in (sc.grad(first, b), sc.Rop(first, b, 1.0)):
            got = mixed.eval({a: 0, b: 0})
            assert got == want or not np.isfinite(got)
