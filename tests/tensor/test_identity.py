"""Each variable is its own: no other that is equal to it is differentiated, replaced or named."""

import copy
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import hessian, jacobian, pushforward
from symcomp.ops.formula import fn
from symcomp.tensor.variable import Variable

X = np.array([1.0, 2.0, 4.0])


def run(inputs, outputs, *arrays, **options):
    return sc.function(inputs, outputs, target="numpy", **options)(*arrays)


SAME_VALUE = {
    "copy": lambda x: x.copy(),
    "cast": lambda x: x.astype("float64"),
    "slice": lambda x: x[:],
    "reshape": lambda x: x.reshape(x.shape),
    "transpose": lambda x: x.T,
    "plus": operator.pos,
    "clip": st.clip,
    "diff": lambda x: st.diff(x, 0),
}


@pytest.mark.parametrize("same", SAME_VALUE.values(), ids=SAME_VALUE)
def test_an_operation_that_changes_nothing_still_makes_a_variable(same):
    x = st.vector("x")
    y = same(x)
    y.name = "y"
    assert_allclose(run([x], sc.grad((x * x * y).sum(), [x, y]), X), [3 * X**2, X**2])
    assert_allclose(run([x], x * y, X, givens={y: x + 1}), X * (X + 1))
    assert x.name == "x"


def test_a_gradient_covers_one_of_several_equal_expressions():
    x, first, second, two = st.vector("x"), st.zeros(3), st.zeros(3), st.constant(2.0)
    total, a, b = x.sum(), st.exp(x), st.exp(x)
    slopes = [
        sc.grad(total + x.mean(), total),
        sc.grad((first * x + 5 * second).sum(), first),
        sc.grad((two * x + x**2.0).sum(), two),
        sc.grad((x**two).sum(), two),
        sc.grad((a + 3 * b).sum(), b),
        sc.grad((a + 3 * b).sum(), x, consider_constant=[a]),
        pushforward(a + 3 * b, a, x),
    ]
    wanted = [1, X, 7, X**2 @ np.log(X), 3, 3 * np.exp(X), X]
    for got, want in zip(run([x], slopes, X), wanted, strict=True):
        assert_allclose(got, want)
    with pytest.raises(sc.gradient.DisconnectedInputError):
        sc.grad(a.sum(), b)


def test_a_replacement_covers_one_of_several_equal_expressions(target):
    x, m, n = st.vector("x"), st.scalar("m"), st.lscalar("n")
    mean, one = x.mean(), st.constant(1)
    outputs = [mean + x.var(), x[1:].sum() + one, x[one:].sum(), x[one], st.ones(one).sum()]
    f = sc.function([x, m, n], outputs, givens={mean: m, one: n}, target=target)
    assert_allclose(f(X, 0, 2), [X.var(), 8, 4, 4, 2])


def test_an_index_that_is_replaced_is_checked_and_wrapped():
    x, i = st.vector("x"), st.lvector("i")
    for index in (st.arange(x.shape[0]), st.constant([0, 1, 2]), st.stack([x, x]).argmax(0)):
        f = sc.function([x, i], x[index], givens={index: i}, target="numpy")
        assert f(X, [-1, 0, -2]).tolist() == [4, 1, 2]
        with pytest.raises(IndexError, match="index 3"):
            f(X, [0, 1, 3])


def test_a_size_cannot_be_replaced_but_its_copy_can():
    x, n = st.vector("x"), st.lscalar("n")
    with pytest.raises(TypeError, match=r"built into all that uses it.*\.copy\(\)"):
        sc.graph_replace(x.mean() * x.shape[0], {x.shape[0]: n})
    count = x.shape[0].copy()
    assert run([x, n], x.mean() * count, X, 6, givens={count: n}) == pytest.approx(14)


def test_a_constant_decides_a_shape_and_its_replacement_is_checked():
    x, one, rest = st.vector("x"), st.constant(1), st.constant(-1)
    outputs = [x.reshape((rest, 1)), st.ones((one, 3)).squeeze(), st.ones((4, 3))[:one].squeeze()]
    assert [y.shape for y in run([x], outputs, X)] == [(3, 1), (3,), (3,)]
    with pytest.raises(ValueError, match="cannot be replaced by 2"):
        run([x], outputs, X, givens={rest: 2})
    with pytest.raises(ValueError, match="cannot squeeze"):
        run([x], outputs, X, givens={one: 2})


def test_a_constant_that_was_read_as_an_integer_cannot_be_replaced():
    a, k = st.matrix("a"), st.constant(2)
    with pytest.raises(TypeError, match="read as a Python integer"):
        sc.graph_replace(st.linalg.matrix_power(a, k) * k, {k: 3})
    assert len(st.zeros(k + 1)) == len(range(k * k - 1)) == 3


def test_a_derivative_still_depends_on_the_variables_that_rules_saw_through():
    z, q = st.vector("z"), st.vector("q")
    p = st.sigmoid(z)
    slope = sc.grad(st.log(p).sum(), z)
    P = 1 / (1 + np.exp(-X))
    assert "sigmoid(-z)" in sc.pprint(slope)
    assert_allclose(run([z], sc.grad(slope.sum(), p), X), -(1 - P) / P)
    assert_allclose(run([z, q], slope, X, [2, 2, 2], givens={p: q}), P * (1 - P) / 2)
    assert_allclose(run([z], sc.grad(sc.simplify(st.log(p) + z - z).sum(), p), X), 1 / P)


def test_a_derivative_of_zero_follows_a_replacement():
    x, zero, one = st.vector("x"), st.constant(0.0), st.constant(1)
    slopes = [
        sc.grad((x**zero).sum(), x),
        pushforward(x**zero, x, st.ones_like(x)),
        sc.grad(sc.simplify(zero * x**3 / 3).sum(), x),
        hessian((x**one).sum(), x).sum(0) * x / 2,
        sc.grad(sc.grad((x**one).sum(), x).sum(), x) * x / 2,
    ]
    assert_allclose(run([x], slopes, X), 0)
    assert_allclose(run([x], sc.graph_replace(slopes, {zero: 3.0, one: 3}), X), [3 * X**2] * 5)


def test_a_derivative_makes_the_checks_of_its_cost_before_it_counts_a_selection(target):
    x, w = st.vector("x"), st.vector("w")
    slope = sc.function([x, w], sc.grad(x[x * w > 0].sum(), x), target=target)
    with pytest.raises(ValueError, match="cannot multiply x, of length 3, by w"):
        slope(X, [1, 2])


def test_higher_derivatives_by_intermediate_variables():
    x, t = st.vector("x"), st.scalar("t")
    w, twin = st.exp(t), st.exp(t)
    cost = (w**2 * twin * x**3).sum()
    assert_allclose(run([x, t], hessian(cost, w), X, 0), 2 * (X**3).sum())
    trace = st.trace(hessian(cost, x))
    assert_allclose(run([x, t], sc.grad(trace, [w, twin]), X, 0), [12 * X.sum(), 6 * X.sum()])
    # One variable is a derivative by the other.
    slope = sc.grad(cost, w)
    first = sc.grad(slope**2, [slope, twin])[0]
    assert_allclose(run([x, t], sc.grad(first, [slope, twin]), X, 0), [2, 4 * (X**3).sum()])


def test_variables_that_loops_batches_and_subgraphs_close_over():
    x, s = st.vector("x"), sc.shared(0.0)
    w, twin = st.exp(s), st.exp(s)
    looped = sc.loop(lambda c, v: (c + sc.grad(w * twin**2 * v**2, v), None), 0.0, x)[0]
    batched = sc.vectorize(lambda v: sc.grad(w * twin**2 * v**2, v))(x).sum()
    v = st.vector("v")
    called = sc.OpFromGraph([v], [jacobian(w * twin**2 * v**2, v).sum()])(x)
    for y in (looped, batched, called):
        assert_allclose(run([x], sc.grad(y, [w, twin]), X), [14, 28])
        assert_allclose(run([x], y, X, givens={twin: 3.0}), 126)


def test_a_size_that_is_replaced_reaches_derivatives_and_lanes():
    t, n, k = st.scalar("t"), st.lscalar("n"), st.constant(2)
    rows = st.ones((4, k)) * t
    slopes = sc.vectorize(lambda v: sc.grad((v**2).sum(), v), signature="(n)->(n)")(rows)
    outputs = [slopes, sc.grad(rows.sum(), t), sc.grad(rows.sum(), rows)]
    for got, want in zip(run([t, n], outputs, 1, 3, givens={k: n}), [2, 12, 1]):
        assert_allclose(got, want)
        assert got.shape in ((4, 3), ())


def test_a_step_reads_the_current_shared_value_beside_a_stale_one():
    s = sc.shared(np.array([1.0, 2.0]))

    def step(first):
        return [first + s.mean(), sc.grad(first * first, first) + s.sum()], {s: s + 1}

    ys, updates = sc.scan(step, non_sequences=[s.sum()], n_steps=3)
    assert_allclose(run([], ys, updates=updates), [[4.5, 5.5, 6.5], [9, 11, 13]])


@pytest.mark.parametrize("again", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_their_variables_apart(again):
    x = st.vector("x")
    a, b = st.exp(x), st.exp(x)
    x, a, slope = again([x, a, sc.grad((a * a * b).sum(), x)])
    assert_allclose(run([x], sc.grad(slope.sum(), a), X), 4 * np.exp(2 * X))


def test_a_name_belongs_to_one_variable():
    x = st.vector("x")
    a, b = st.exp(x), st.exp(x)
    a.name, x.shape[0].name = "first", "n"
    f = sc.function([x], a * a.sum())
    assert "first" in f.source
    assert (b.name, repr(b), x.shape[0].name) == (None, "exp(x)", None)
    b.name = "second"
    source = sc.function([x], b * b.max()).source
    assert "second" in source
    assert "first" not in source
    assert "second" not in f.source
    assert (x.copy("y").name, x.name, st.constant(1.0, "c").name) == ("y", "x", "c")


def test_a_variable_stored_without_a_mark_keeps_its_name():
    x = st.vector("x")
    h = Variable._of(fn.exp(x._node).node)
    h.name = "h"
    assert_allclose(run([x], sc.grad((h * h).sum(), h), X), 2 * np.exp(X))
    assert h.name == "h"


def test_an_error_quotes_the_line_of_its_own_expression(target):
    x, y = st.vector("x"), st.vector("y")
    first = sc.function([x, y], x * y, target=target)
    second = sc.function([x, y], x * y, target=target)
    for name, f in [("first", first), ("second", second)]:
        with pytest.raises(ValueError, match=f": {name} = "):
            f(X, [1, 2])


@pytest.mark.parametrize(
    "test",
    [
        lambda a, b: 1 if a == b else 0,
        lambda a, b: 1 if a != b else 0,
        lambda a, b: 1 if a == a else 0,
        lambda a, b: bool(a == b),
        lambda a, b: not operator.eq(a, b),
        lambda a, b: any(a == other for other in [b]),
        lambda a, b: a.shape == b.shape,
        lambda a, b: a.shape[0] == b.shape[0] and 1,
    ],
)
def test_equality_has_no_truth_value(test):
    with pytest.raises(TypeError, match="neither true nor false"):
        test(st.vector("a"), st.vector("b"))


def test_containers_find_variables_and_known_sizes_compare():
    a, b, w = st.tensor("a", shape=(2,)), st.tensor("b", shape=(3,)), sc.shared(1.0)
    params = [a, b, w]
    assert (b in params, a + 0 in params, params.index(w), params.count(b)) == (True, False, 2, 1)
    assert sc.function([], w, target="numpy").get_shared() == [w]
    assert a.shape == (a + 1).shape != b.shape
    params.remove(b)
    assert params == [a, w]
