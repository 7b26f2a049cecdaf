"""Sparse Jacobians and Hessians: their values, their patterns and how long those are kept."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import symcomp as sc
import symcomp.tensor as st
from symcomp import sparse
from symcomp.tensor import host_work
from symcomp.transforms.colouring import coloured

rng = np.random.default_rng(0)
X = rng.uniform(0.5, 1.5, 12)
BAND = np.eye(12) + 2 * np.eye(12, k=2)


def swing(x):
    angle, speed, force = x[0::3], x[1::3], x[2::3]
    rate = force * st.cos(angle)
    return st.concatenate([st.diff(angle) - speed[1:], st.diff(speed) - rate[1:] - 2 * rate[:-1]])


def steps(x):
    last, rows = sc.loop(lambda h, row: (st.sin(h) * row, h), x[:3], x[3:].reshape(3, 3))
    return st.concatenate([last, rows.ravel()])


def halved(x):
    return sc.while_loop(lambda v: v.sum() > 1, lambda v: st.sin(v) / 2, x)


def in_a_call(x):
    v = st.vector()
    return sc.OpFromGraph([v], [v[1:] * v[:-1]])(x)


def each_solved(x):
    blocks = x.reshape(2, 6)
    return st.linalg.solve(blocks[:, :4].reshape(2, 2, 2) + 3 * np.eye(2), blocks[:, 4:, None])


EXACT = {
    "collocation": swing,
    "dense row and column": lambda x: st.concatenate([x[1:] ** 2 * x[0], st.exp(x).sum()[None]]),
    "views": lambda x: x.reshape(3, 4).T[::-1] ** 2 * x[:3],
    "sums": lambda x: st.cumsum(x.reshape(3, 4).prod(0)) + x.reshape(4, 3).sum(1),
    "gather": lambda x: x[[3, 3, -1]] * x[[0, 1, 2]],
    "scatter": lambda x: x[[1, 1, 4]].inc(x[:3] ** 2)[[5, 6]].set(x[0] * x[7:9])[8:10].set(0),
    "constant factors": lambda x: st.concatenate([BAND @ x**2, x**2 @ BAND, x * BAND[0]]),
    "a product of constants": lambda x: (st.constant(BAND) @ BAND) @ x**2,
    "sorted indices": lambda x: x[st.argsort(st.arange(x.size) % 3)] ** 2,
    "zeros in a factor": lambda x: (BAND * x) @ x + st.diag(x) @ x,
    "stacked products": lambda x: x.reshape(3, 2, 2) @ x.reshape(3, 2, 2),
    "windows": lambda x: st.convolve(x**2, [1, 0, 2]),
    "convolution": lambda x: sc.nn.conv2d(x.reshape(1, 1, 3, 4) ** 2, np.eye(2)[None, None]),
    "known selection": lambda x: st.where(st.arange(x.size) % 2, x**2, x[::-1]),
    "softmax": lambda x: st.special.softmax(x.reshape(4, 3), axis=1),
    "solves": each_solved,
    "loop": steps,
    "while loop": halved,
    "call": in_a_call,
    "sparse product": lambda x: (sp.csr_array(BAND) * x) @ st.sin(x),
    "nothing": lambda x: sc.stop_gradient(x) ** 2,
    "empty": lambda x: x[:0] ** 2,
}


def both(y, x, derivative):
    found = [derivative(y, x, sparse=True), derivative(y, x)]
    got, wanted = sc.function([x], found, target="numpy")(X)
    assert got.has_canonical_format
    assert_allclose(got.toarray(), wanted.reshape(got.shape), atol=1e-12)
    return got, wanted.reshape(got.shape)


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_of_a_jacobian_is_that_of_its_nonzeros(name):
    x = st.vector("x")
    got, wanted = both(EXACT[name](x), x, sc.jacobian)
    assert got.nnz == np.count_nonzero(wanted)


@pytest.mark.parametrize("name", [*list(EXACT)[:5], "sparse product", "loop", "solves"])
def test_hessians(name):
    x = st.vector("x")
    got, wanted = both((EXACT[name](x) ** 2).sum(), x, sc.hessian)
    assert got.nnz == np.count_nonzero(wanted)


def test_the_hessian_of_a_loop_of_unknown_length():
    x = st.vector("x")
    both((halved(x) ** 2).sum(), x, sc.hessian)


def test_the_pattern_holds_for_all_floats():
    x, p = st.vector("x"), st.vector("p")
    pairs = x.reshape(-1, 2)
    parts = [st.where(x > 1, x, x[::-1]), p * x, pairs.max(1), st.sort(pairs, 1).ravel()]
    parts += [sc.ifelse(x[0] > 1, x[:2], x[2:4]), st.zeros(2)[x.argmax() % 2].inc(x[5])]
    y = st.concatenate(parts)
    f = sc.function([x, p], [sc.jacobian(y, x, sparse=True), sc.jacobian(y, x)], target="numpy")
    for point in (X, 2 - X, X[::-1], 0 * X):
        got, wanted = f(point, point)
        assert got.nnz == 24 + 12 + 12 + 24 + 4 + 2
        assert_allclose(got.toarray(), wanted)


@pytest.fixture
def searches(monkeypatch):
    found = []

    def recorded(*arguments):
        found.append(coloured(*arguments))
        return found[-1]

    monkeypatch.setattr(host_work, "coloured", recorded)
    return found


def test_the_pattern_is_kept_while_sizes_and_indices_stay(target, searches):
    x, index, counts = st.vector("x"), st.lvector("index"), st.lvector("counts")
    J = sc.jacobian(counts * x[index] ** 2, x, sparse=True)
    f, places = sc.function([x, index, counts], J, target=target), np.array([0, 2])

    def call(point, counts=(1, 1)):
        wanted = np.eye(len(point))[places] * 2 * point * np.c_[list(counts)]
        got = f(point, places, counts)
        assert_allclose(got.toarray(), wanted)
        got.indices[:] = 0  # which is the caller's to change
        return len(searches)

    assert [call(X[:3]), call(X[3:6], (0, 5)), call(X[:4]), call(X[4:8])] == [1, 1, 2, 2]
    places[0] = 1
    assert call(X[:4]) == 3 and not f.get_shared()
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        f(X[:3], [0, 9], [1, 1])


def test_few_products_serve_whatever_the_size(searches):
    x = st.vector("x")
    y = st.concatenate([swing(x) * x[0], (x**2).sum()[None]])
    cost = (swing(x) ** 2).sum() + (x[0] * x**2).sum()
    f = sc.function([x], [sc.jacobian(y, x, sparse=True), sc.hessian(cost, x, sparse=True)])
    dense = sc.function([x], [sc.jacobian(y, x), sc.hessian(cost, x)], target="numpy")
    for got, wanted in zip(f(X), dense(X)):
        assert_allclose(got.toarray(), wanted, atol=1e-12)
    f(rng.random(3000))
    assert max(len(c.palette) + len(c.row_palette) for c in searches) <= 12


def test_an_infinite_slope_stays_in_its_place():
    x = st.vector("x")
    J = sc.jacobian(st.sqrt(x[1:]) + x[:-1], x, sparse=True).eval({x: [1, 0, 4]})
    assert_array_equal(J.data, [1, np.inf, 1, 0.25])


def test_it_is_a_variable_like_any_other(tmp_path):
    x, z = st.vector("x"), st.vector("z")
    y = x**3 + st.roll(x, 1) - 2

    def uses(J, solve):
        def newton(u, _):
            return u - sc.graph_replace(solve(J, y), {x: u}), None

        product = J @ x
        moved = [
            sc.graph_replace(product, {x: z[::2]}),
            sc.vectorize(product, {x: z.reshape(2, -1)}),
        ]
        return [sc.grad(st.sin(product).sum(), x), sc.loop(newton, x, length=3)[0], *moved]

    found = uses(sc.jacobian(y, x, sparse=True), sparse.spsolve)
    f = sc.function([x, z], found, target="numpy")
    f.save(tmp_path / "f.symcomp")
    wanted = sc.function([x, z], uses(sc.jacobian(y, x), st.linalg.solve), target="numpy")(X[:5], X)
    for copy in (f, sc.load(tmp_path / "f.symcomp"), pickle.loads(pickle.dumps(f))):
        for a, b in zip(copy(X[:5], X), wanted):
            assert_allclose(a, b)
    with pytest.raises(TypeError, match="cannot export"):
        sc.function([x], found[0], target="numpy").export(tmp_path / "f.py")


def test_in_a_call_in_a_batch_of_indices_and_twice():
    x, v, index, indices = st.vector("x"), st.vector("v"), st.lvector(), st.lmatrix()

    def uses(**how):
        call = sc.OpFromGraph([v], [sc.jacobian(st.sin(v[1:] * v[:-1]), v, **how) @ v])
        total, picked = call(x) + call(x**2), sc.jacobian(x[index] ** 2, x, **how) @ x
        again = sc.jacobian(sc.jacobian(x[1:] ** 3 * x[:-1], x, **how) @ x, x, **how) @ x
        found = [sc.grad(total.sum(), x), picked, sc.vectorize(picked, {index: indices}), again]
        assert_allclose(again.eval({x: X}), 16 * X[1:] ** 3 * X[:-1])
        return sc.function([x, index, indices], found, target="numpy")(X, [0, 1], [[2, 3], [4, 5]])

    for got, wanted in zip(uses(sparse=True), uses()):
        assert_allclose(got, wanted)


def test_of_functions_and_of_sparse_arguments():
    J = sc.jacobian(lambda x, A: A @ x**2, sparse=True, target="numpy")
    for A in (sp.csr_array(BAND), sp.csr_array(BAND.T)):
        assert_allclose(J(X, A).toarray(), A.toarray() * 2 * X)
        assert J(X, A).nnz == A.nnz
    H = sc.hessian(lambda x: (x**3).sum(), sparse=True, target="numpy")(X)
    assert_allclose(H.data, 6 * X)


@pytest.mark.parametrize("mode", ["pullback", "pushforward"])
def test_a_rule_of_the_users_with_only_one_mode(mode):
    times = sc.external(lambda a, t: np.cos(a) * t, "(),()->()")
    rule = (
        (lambda x, y, g: times(x[0], g[0])) if mode == "pullback" else (lambda x, t: times(*x, *t))
    )
    x = st.vector("x")
    J = sc.jacobian(sc.external(np.sin, "()->()", **{mode: rule})(x)[1:], x, sparse=True).eval(
        {x: X}
    )
    assert J.nnz == 11
    assert_allclose(J.toarray(), np.diag(np.cos(X))[1:])


def test_errors():
    x, w = st.vector("x"), st.vector("w")
    with pytest.raises(ValueError, match=r"of length 12.* of length 5"):
        sc.jacobian(x * w, x, sparse=True).eval({x: X, w: X[:5]})
    with pytest.raises(ValueError, match="cannot depend on floats"):
        sc.jacobian(x[x > 1], x, sparse=True).eval({x: X})
    for y in (x / x.sum(), st.cumsum(x)):
        with pytest.raises(MemoryError, match="is not sparse"):
            sc.jacobian(y, x, sparse=True).eval({x: np.ones(100_000)})
    unused = sc.ifelse(w.size > 5, sc.jacobian(x * w, x, sparse=True).sum(), x[0])
    assert unused.eval({x: X, w: X[:5]}) == X[0]
