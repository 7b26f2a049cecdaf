"""Sparse variables against SciPy's matrices."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
import sympy
from numpy.testing import assert_allclose, assert_array_equal

import symcomp as sc
import symcomp.tensor as st
from symcomp import sparse
from symcomp.gradient import verify_grad

rng = np.random.default_rng(0)


def untidy(kind=sp.csr_array):
    """Four by five, with a repeat, unsorted indices, a stored zero and two empty rows."""
    return kind(([1.0, 2, 3, 0, 5, -1], [4, 0, 4, 2, 1, 0], [0, 3, 3, 6, 6]), (4, 5))


def dense(x):
    return x.toarray() if sp.issparse(x) else x


OTHER = sp.csr_array(np.eye(4, 5, 1) * 7 + np.eye(4, 5, 4))
V, W, M, N = (rng.normal(size=shape) for shape in (5, 4, (5, 3), (2, 4)))


def products(A, v, w, m, n):
    return [A @ v, w @ A, A @ m, n @ A, A.T @ w, m.T @ A.T]


def others(A, v, w, m, n):
    return [
        *(A.sum(), A.sum(0), A.sum(axis=-1), A.diagonal(), A.T.diagonal(), A.toarray(), A.dot(v)),
        *(A + OTHER, OTHER - A, A - 2 * A, A + OTHER.tocsc(), sum([A, A]), A + v, w[:, None] - A),
        *(-A.T, A * v[0], v[0] * A, A / v[1], A * v, w[:, None] * A, A * A, OTHER * A, A / v),
        *(A.tocsc(), A.T.tocsr(), A.astype("float32"), W @ A, A @ V),
    ]


def compare(build, how, target):
    arrays = V, W, M, N
    inputs = [st.tensor(shape=[None] * x.ndim) for x in arrays]
    given = untidy().tocsc() if how == "csc" else untidy()
    if how in ("csr", "csc"):
        A = getattr(sparse, f"{how}_matrix")("A")
        got = sc.function([A, *inputs], build(A, *inputs), target=target)(given, *arrays)
    elif how == "jit":
        got = sc.jit(build, target=target)(given, *arrays)
    else:
        A = {"shared": sc.shared, "constant": sparse.csr_array, "scipy": lambda x: x}[how](given)
        got = sc.function(inputs, build(A, *inputs), target=target)(*arrays)
    for k, (a, b) in enumerate(zip(got, build(given.copy(), *arrays), strict=True)):
        assert sp.issparse(a) == sp.issparse(b) and a.dtype == b.dtype, k
        assert_allclose(dense(a), dense(b), atol=1e-14, err_msg=str(k))


@pytest.mark.parametrize("how", ["csr", "csc", "jit", "shared", "constant"])
def test_operations_give_scipys_results(how):
    compare(lambda *xs: products(*xs) + others(*xs), how, "numpy")


def test_products_on_each_target(target):
    compare(products, "csr", target)


def test_other_operations_compile():
    compare(lambda A, v, *_: [A * v, A.T.tocsr()], "jit", "cpu")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "lil", "dok", "bsr"])
def test_scipys_own_matrices_meet_variables(layout):
    x, A = st.vector("x"), sparse.csr_matrix("A")
    S, old = untidy().asformat(layout), sp.csr_matrix(untidy()).asformat(layout)
    found = [S @ x, x @ S.T, st.dot(S, x), old * x, S * x, x * S, S + x, S * x[0], S / x[0], A @ x]
    wanted = [*[S @ V] * 4, S * V, S * V, S + V, S * V[0], S / V[0], S @ V]
    for got, want in zip(sc.function([x, A], found, target="numpy")(V, A=S), wanted):
        assert_allclose(dense(got), dense(want))


def test_the_older_classes_keep_their_meaning_under_jit():
    f = sc.jit(lambda A, x: (A * x, 2 * A, A.sum(1)), target="numpy")
    product, twice, sums = f(untidy(sp.csr_matrix), V)
    assert_allclose(product, untidy() @ V)
    assert type(twice) is sp.csr_matrix and sums.shape == (4, 1)
    assert_allclose(f(untidy(), V)[0].toarray(), untidy().toarray() * V)


def test_jit_sees_a_change_in_a_matrix_that_it_reads():
    A = untidy()
    f = sc.jit(lambda x: A @ x, target="numpy")
    before = f(V)
    A.data *= 2
    assert_allclose(f(V), 2 * before)


def test_large_products_in_single_precision_and_of_any_size():
    A, x = sparse.csr_matrix("A", "float32"), st.fmatrix("x")
    f = sc.function([A, x], [y := A @ x, A.T @ y])
    for m, n, k in [
        (3000, 2000, 1),
        (300, 200, 9),
        (99, 99, 7),
        (2, 1, 1),
        (0, 3, 2),
        (3, 0, 1),
        (3, 3, 0),
    ]:
        S = sp.csr_array((rng.random((m, n)) < 0.02).astype("float32"))
        S.indices, S.indptr = S.indices.astype("int64"), S.indptr.astype("int64")
        values = rng.random((n, k), "float32")
        for got, want in zip(f(S, values), [S @ values, S.T @ (S @ values)]):
            assert got.dtype == "float32"
            assert_allclose(got, want, rtol=1e-5)


def test_products_of_each_width_on_either_side_and_any_number_of_threads(monkeypatch):
    A, x = sparse.csr_matrix("A"), st.matrix("x")
    f = sc.function([A, x], [x @ A, A @ x.T])
    assert f.source.count("transposed_copy(") == 2
    S = sp.random_array((700, 700), density=0.03, format="lil", random_state=0)
    S[::7] = 0
    for k in [*range(11), 16, 17, 29, 43, 701]:
        values, found = rng.random((k, 700)), []
        for threads in 1, 3:
            monkeypatch.setattr(sc.config, "threads", threads)
            found.append(f(S := S.tocsr(), values))
        for alone, shared, want in zip(*found, [values @ S, S @ values.T]):
            assert_allclose(alone, want, rtol=1e-13)
            assert_array_equal(alone, shared)


DAMAGE = [("indices", 1, 5), ("indices", 1, -1), ("indices", 0, 2**31 - 1), ("indptr", 0, 1)]
DAMAGE += [("indptr", 2, 1), ("indptr", 4, 7), ("indptr", 1, -9), ("indptr", 4, 5)]


def damaged():
    for name, place, value in DAMAGE:
        getattr(matrix := untidy(), name)[place] = value
        yield matrix
    for name in ("data", "indices", "indptr"):
        setattr(matrix := untidy(), name, getattr(matrix, name)[:-1])
        yield matrix


def test_damaged_index_arrays_are_an_error(target):
    A, x = sparse.csr_matrix("A"), st.vector("x")
    f = sc.function([A, x], (A @ x) @ A, target=target)
    for matrix in damaged():
        with pytest.raises(ValueError, match="damaged index arrays"):
            f(matrix, V)


def test_a_product_on_threads_finds_damage_in_any_part():
    A, x = sparse.csr_matrix("A"), st.matrix("x")
    functions = [sc.function([A, x], y) for y in (A @ x, A.T @ x)]
    assert all("product_by_rows[0]:" in f.source for f in functions)  # so no pass of its own
    size = 8000
    places = tuple(rng.integers(0, size, (2, 20 * size), "int32"))
    S = sp.csr_array((rng.random(20 * size), places), (size, size))
    faults = [("indices", k, bad) for k in (0, 1, S.nnz // 2, -1) for bad in (-1, size, 2**31 - 1)]
    faults += [("indptr", k, bad) for k in (0, 7, 128, size // 2, -1) for bad in (-9, 1, 2**31 - 1)]
    for f, matrix in zip(functions, [S, S.T]):
        for values in (rng.random((size, k)) for k in (1, 19, 3)):
            assert_allclose(f(S, values), matrix @ values)
            for name, place, value in faults:
                getattr(copy := S.copy(), name)[place] = value
                with pytest.raises(ValueError, match="damaged index arrays"):
                    f(copy, values)
    values[0] = np.nan  # which must not reach the row before one that reads it
    assert_array_equal(np.isnan(functions[0](S, values[:, :1])), np.isnan(S @ values[:, :1]))
    assert_array_equal(np.isnan(functions[1](S, values[:, :1])), np.isnan(S.T @ values[:, :1]))


def test_damage_is_found_on_every_way_in():
    A, B = sparse.csr_matrix("A"), sparse.csc_matrix("B")
    ways = [sc.shared, sparse.csr_array, sc.function([B], B.sum(), target="numpy")]
    ways += [sc.function([A], y, target="numpy") for y in (A, A.T, 2 * A, A.toarray(), A + OTHER)]
    ways += [sc.jit(lambda A: (A.T, "title"), target="numpy"), lambda S: A.T.eval({A: S})]
    store = sc.function([A], updates={(kept := sc.shared(OTHER)): A}, target="numpy")
    ways.append(lambda S: (store(S), kept.get_value()))
    for matrix in damaged():
        for way in ways:
            with pytest.raises(ValueError, match="damaged index arrays"):
                way(matrix)


def test_what_does_not_fit_is_named():
    A, x = sparse.csr_matrix("A"), st.vector("x")
    for y, message in [
        (A @ x, "cannot multiply A, of 5 columns, and x, of length 4"),
        ((A * x).sum(), "cannot broadcast"),
        ((A + A.T).sum(), "one sparse matrix has length 4 along axis 0, but the other has 5"),
        (sparse.spsolve(A.T, x), "square"),
        (sparse.csr_array((x, ([0, 1, 2, x.size], [0] * 4)), (4, 4)).sum(), "must lie inside"),
    ]:
        with pytest.raises(ValueError, match=message):
            y.eval({A: untidy(), x: W})
    with pytest.raises(TypeError, match="sparse matrix of SciPy's"):
        A.sum().eval({A: np.eye(2)})
    with pytest.raises(TypeError, match="stack of sparse matrices"):
        sc.vectorize(A * x[0], {x: N}).eval({A: untidy()})


def test_gradients_by_the_stored_values():
    pattern = sparse.csr_array(untidy())

    def cost(data, v, w, m, n):
        A = pattern.with_data(data)
        parts = [y.toarray() if hasattr(y, "nnz") else y for y in (A + OTHER, A * A, A * v)]
        return sum(st.sin(y).sum() for y in [*products(A, v, w, m, n), *parts])

    point = [untidy().data, V, W, M, N]
    verify_grad(cost, point, n_tests=1)
    verify_grad(lambda *xs: st.concatenate(sc.grad(cost(*xs), xs[:2])), point, n_tests=1)
    slope = sc.grad(lambda A, x: W @ (A @ x), target="numpy")(untidy(), V)
    assert_array_equal(slope.indices, untidy().indices)
    assert_allclose(slope.data, W[[0, 0, 0, 2, 2, 2]] * V[untidy().indices])


def test_an_unselected_row_adds_nothing_to_a_gradient():
    A, x = sparse.csr_matrix("A"), st.vector("x")
    slope = sc.grad(st.where([True, False], A @ st.sqrt(x), 0).sum(), x)
    assert_array_equal(slope.eval({A: sp.csr_array([[2, 0], [np.nan, 1]]), x: [1, 0]}), [1, 0])


def test_a_shared_matrix_is_trained_and_replaced():
    A, x = sc.shared(untidy(), "A"), st.vector("x")
    step = sc.function([x], A @ x, updates={A: A - 0.5 * sc.grad((A @ x).sum(), A)}, target="numpy")
    step(V)
    assert_allclose(A.get_value().data, untidy().data - 0.5 * V[untidy().indices])
    A.set_value(sp.eye_array(2))
    assert_allclose(step([3, 4]), [3, 4])


def test_batches_and_loops():
    A, x, scale = sparse.csr_matrix("A"), st.vector("x"), st.scalar("scale")
    y = (scale * A) @ x
    (_, last), _ = sc.loop(
        lambda c, _: ((c[0] / 2, c[0].T @ (c[0] @ c[1])), None), (A, x), length=2
    )
    batches = [sc.vectorize(y, {x: M.T}), sc.vectorize(y, {scale: W})]
    got = sc.function([A, x, scale], [*batches, last], target="numpy")(S := untidy(), V, 1)
    for a, b in zip(got, [(S @ M).T, np.outer(W, S @ V), S.T @ S @ S.T @ S @ V / 4]):
        assert_allclose(a, b)


SYSTEM = sp.csr_array(([1.0, 2, 3, 1, 5, -1, 4], [2, 0, 0, 1, 0, 1, 2], [0, 3, 5, 7]), (3, 3))


def test_spsolve_and_its_gradient(target):
    A, b = sparse.csr_matrix("A"), st.vector("b")
    x = sparse.spsolve(A, b)
    f = sc.function([A, b], [x, *sc.grad(x[0], [A, b])], target=target)
    for S in (SYSTEM, SYSTEM, 2 * SYSTEM):
        solution, by_matrix, by_vector = f(S, V[:3])
        assert_allclose(solution, np.linalg.solve(S.toarray(), V[:3]))
        assert_allclose(by_vector, np.linalg.inv(S.toarray())[0])
        assert_allclose(by_matrix.data, -by_vector[[0, 0, 0, 1, 1, 2, 2]] * solution[S.indices])
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        f(sp.csr_array(np.ones((3, 3))), V[:3])


def test_spsolve_to_second_order_and_in_batches():
    def cost(data, b):
        return (sparse.spsolve(sparse.csr_array(SYSTEM).with_data(data).T, b) ** 2).sum()

    verify_grad(lambda *xs: sc.grad(cost(*xs), xs[0]), [SYSTEM.data, M[:3]], n_tests=1)
    b = st.vector("b")
    got = sc.vectorize(sparse.spsolve(SYSTEM, b), {b: M}).eval()
    assert_allclose(got, np.linalg.solve(SYSTEM.toarray(), M.T).T)
    assert np.isnan(sparse.spsolve(0 * SYSTEM, [1, 2, 3], on_error="nan").eval()).all()


def test_a_matrix_is_factored_once_for_all_steps_and_the_gradient(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda a: calls.append(a) or splu(a))
    A, b = sparse.csr_matrix("A"), st.vector("b")
    last, _ = sc.loop(lambda u, _: (sparse.spsolve(A, u), None), b, length=5)
    sc.function([A, b], sc.grad((last**2).sum(), b), target="numpy")(SYSTEM, V[:3])
    assert len(calls) == 1


def test_lambdify_computes_only_the_entries_of_a_sparse_matrix():
    a, b = sympy.symbols("a b")
    entries = {(2, 1): a * b, (0, 3): 2, (0, 1): sympy.sin(a)}
    huge, small = (sympy.SparseMatrix(n, n + 1, entries) for n in (10**5, 3))
    found, empty = sc.lambdify([a, b], [huge, sympy.SparseMatrix(2, 2, {})], target="numpy")(1, 3)
    wanted = [[0, np.sin(1), 0, 2], [0] * 4, [0, 3, 0, 0]]
    assert (found.shape, found.nnz, empty.shape, empty.nnz) == (huge.shape, 3, (2, 2), 0)
    assert_allclose(found[:3, :4].toarray(), wanted)
    assert_allclose(sc.lambdify([a, b], small, target="numpy")([1, 1], 3), [wanted] * 2)


def test_complex_values():
    S, z, a = SYSTEM * (1 + 2j) + sp.eye_array(3), V[:3] + 1j * W[:3], sympy.Symbol("a")
    f = sc.jit(lambda A, b: (A @ b, b @ A, SYSTEM @ b), target="numpy")
    for got, want in zip(f(S, z), [S @ z, z @ S, SYSTEM @ z]):
        assert_allclose(got, want)
    verify_grad(lambda data, b: sparse.csr_array(S).with_data(data) @ b, [S.data, z], n_tests=1)
    row = sc.lambdify(a, sympy.SparseMatrix([[a * sympy.I, 0, 2]]), target="numpy")(3)
    assert_array_equal(row.data, [3j, 2])
    x = st.vector("x")
    with pytest.raises(TypeError, match="needs real variables"):
        sc.jacobian(1j * x, x, sparse=True)
    with pytest.raises(TypeError, match="does not take complex"):
        sparse.spsolve(S, x)


def test_an_optimizer_trains_the_stored_values():
    A = sc.shared(untidy())
    sc.function([], updates=sc.optim.sgd((A @ V).sum(), [A], 0.5), target="numpy")()
    assert_allclose(A.get_value().data, untidy().data - 0.5 * V[untidy().indices])


def test_saving_and_pickling(tmp_path):
    A, b, B = sparse.csc_matrix("A"), st.vector("b"), sc.shared(SYSTEM)
    f = sc.function([A, b], {"x": sparse.spsolve(A, B @ b), "S": (A + B).T}, target="numpy")
    f.save(tmp_path / "f.symcomp")
    for copy in (sc.load(tmp_path / "f.symcomp"), pickle.loads(pickle.dumps(f))):
        got = copy(SYSTEM, V[:3])
        assert_allclose(got["x"], V[:3])
        assert_allclose(got["S"].toarray(), 2 * SYSTEM.toarray().T)
    A, y = pickle.loads(pickle.dumps((A, A.sum())))
    assert y.eval({A: SYSTEM}) == SYSTEM.sum()
