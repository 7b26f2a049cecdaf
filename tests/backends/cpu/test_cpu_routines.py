"""The CPU's routines for factorizations and sorting, called through their primitives."""

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.node import outputs_of
from symcomp.ops.linalg import LU, Cholesky, TriangularSolve
from symcomp.ops.linalg_orthogonal import SVD, Eigh
from symcomp.ops.linalg_positive import PositiveInverse
from symcomp.ops.linalg_qr import QR
from symcomp.ops.views import swap_last
from symcomp.tensor.variable import Variable


def compiled(dtype, operand_count, *ops):
    """A function of stacks of matrices that gives a list of results for each operation."""
    inputs = [st.tensor(dtype=dtype, shape=(None,) * 3) for _ in range(operand_count)]
    nodes = [op(*(x._node for x in inputs)) for op in ops]
    groups = [outputs_of(node) if hasattr(node, "results") else [node] for node in nodes]
    function = sc.function(inputs, [Variable(node) for group in groups for node in group])

    def run(*arrays):
        results = iter(function(*(a.astype(dtype) for a in arrays)))
        return [[next(results) for _ in group] for group in groups]

    return run


@pytest.fixture(scope="module", params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def close(dtype):
    tolerance = 2e-3 if dtype == "float32" else 1e-10
    return lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance, equal_nan=False)


@pytest.fixture(scope="module")
def square(dtype):
    return compiled(dtype, 1, Cholesky(), LU(), Eigh(False), Eigh(True))


@pytest.fixture(scope="module")
def oblong(dtype):
    return compiled(dtype, 1, QR(False), QR(True), SVD(False), SVD(True), SVD(True, True))


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def identities(like):
    return np.broadcast_to(np.eye(like.shape[-1]), (len(like), *like.shape[-1:] * 2))


@pytest.mark.parametrize(
    ("count", "n"),
    [(0, 3), (2, 0), (2, 1), (3, 5), (2, 37), (1, 203), (17, 1), (901, 11), (16, 32)],
)
def test_square_factorizations(square, close, count, n):
    a = normal(count, n, n)
    positive = a @ a.mT / (n or 1) + np.eye(n)
    [factor], _, [alone], [w, v] = square(np.where(np.tri(n), positive, np.nan))
    close(factor, np.linalg.cholesky(positive))
    close(alone, np.linalg.eigvalsh(positive))
    close(w, alone)
    close(v * w[:, None] @ v.mT, positive)
    packed, order = square(a)[1]
    lower = np.tril(packed, -1) + np.eye(n)
    assert (abs(lower) <= 1).all()
    close(lower @ np.triu(packed), np.take_along_axis(a, order[..., None], 1))


@pytest.mark.parametrize("n", [4, 70, 150])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_matrix_spoils_only_itself(square, oblong, close, bad, n):
    a = np.stack([np.eye(n) + 1] * 3)
    a[0], a[1, 2, 1] = bad, bad
    [factor], [_, order], [alone], [w, _] = square(a)
    assert not (factor[1].diagonal() > 0).all()
    close(factor[2], np.linalg.cholesky(a[2]))
    assert (np.sort(order) == np.arange(n)).all()
    [q, r], _, [s], [thin, *_], _ = oblong(a)
    close(q[2] @ r[2], a[2])
    for values in (alone, w, s, thin):
        assert np.isnan(values).any(1).tolist() == [True, True, False]


def test_a_stack_of_small_matrices_is_factored_as_each_alone(square, close):
    a = normal(37, 6, 6).round()  # with ties between pivots
    a[1], a[2, :, 0], a[3, 2, 2], a[4, :, 5] = 0, 0, np.nan, 0
    packed, order = square(a)[1]
    assert (np.sort(order) == np.arange(6)).all() and np.isnan(packed[3]).any()
    assert not packed[[1, 2, 4]].diagonal(0, 1, 2).all(1).any()
    a, packed, order = (np.delete(x, 3, 0) for x in (a, packed, order))
    close(
        (np.tril(packed, -1) + np.eye(6)) @ np.triu(packed),
        np.take_along_axis(a, order[..., None], 1),
    )


@pytest.mark.parametrize("n", [3, 150])
def test_singular_and_indefinite_matrices(square, n):
    a = np.stack([np.eye(n), np.eye(n)])
    a[0, 1, 1], a[1, -1, -1] = 0, -1
    [factor], [packed, _], *_ = square(a)
    assert not (factor.diagonal(0, 1, 2) > 0).all(1).any()
    assert packed[0, 1, 1] == 0


@pytest.mark.parametrize(
    "shape", [(0, 3, 2), (2, 0, 3), (2, 3, 0), (2, 1, 1), (2, 7, 3), (2, 3, 7), (1, 150, 41)]
)
def test_oblong_factorizations(oblong, close, shape):
    a, k = normal(*shape), min(shape[1:])
    *qrs, [alone], thin, whole = oblong(a)
    for q, r in qrs:
        close(q @ r, a)
        close(q.mT @ q, identities(q))
        assert not np.tril(r, -1).any()
    close(alone, np.linalg.svd(a, compute_uv=False))
    for s, u, vh in (thin, whole):
        close(u[..., :k] * s[:, None] @ vh[:, :k], a)
        close(u.mT @ u, identities(u))
        close(vh @ vh.mT, identities(vh.mT))


def test_triangular_solves(dtype, close):
    ops = [TriangularSolve(lower, unit) for lower in (False, True) for unit in (False, True)]
    solve = compiled(dtype, 2, *ops)
    shapes = [(0, 2, 2), (2, 0, 2), (2, 2, 0), (2, 1, 1), (2, 9, 1), (2, 9, 4), (1, 131, 77)]
    for count, n, width in [
        *shapes,
        (1, 300, 3),
        (1, 3, 3000),
        (2, 70, 70),
        (901, 11, 1),
        (17, 32, 1),
    ]:
        a, b = normal(count, n, n) / (n or 1) + 2 * np.eye(n), normal(count, n, width)
        for op, [x] in zip(ops, solve(a, b)):
            close(x, op.evaluate(a, b))


def test_solves_with_transposed_matrices(dtype, close):
    ops = [TriangularSolve(lower, unit) for lower in (False, True) for unit in (False, True)]
    solve = compiled(dtype, 2, *(lambda a, b, op=op: op(swap_last(a), b) for op in ops))
    for count, n, width in [(2, 0, 2), (2, 9, 1), (2, 21, 50), (1, 530, 101), (35, 9, 1)]:
        a, b = normal(count, n, n) / (n or 1) + 2 * np.eye(n), normal(count, n, width)
        for op, [x] in zip(ops, solve(a, b)):
            close(x, op.evaluate(a.mT, b))


def test_positive_inverses(dtype, close):
    invert = compiled(dtype, 1, PositiveInverse())
    for count, n in [(0, 2), (2, 0), (2, 1), (3, 25), (40, 49), (1, 777)]:
        a = normal(count, n, n)
        a = a @ a.mT / (n or 1) + np.eye(n)
        close(invert(np.tril(a))[0][0], np.linalg.inv(a))
    a[0, -1, -1] = -1
    assert np.isnan(invert(a)[0][0]).any()


@np.errstate(all="ignore")
def test_argsort():
    dtypes = ["bool", "int8", "uint64", "int64", "float32", "float64"]
    inputs = [st.matrix(dtype=dtype) for dtype in dtypes]
    function = sc.function(inputs, [st.argsort(x) for x in inputs])
    random = np.random.default_rng(0)
    for shape in [(0, 3), (3, 0), (2, 1), (50, 7), (1, 5001), (19, 1024)]:
        whole = random.integers(-20, 20, shape)
        reals = random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, *range(-9, 9)], shape)
        if shape[0] % 2:  # any bits, with few that differ here and there
            bits = random.integers(-(2**63), 2**63, shape)
            whole = bits >> random.choice([0, 1, 30, 55], shape)
            reals = np.where(whole % 5, whole.view("float64"), reals)
        arrays = [(reals if "float" in dtype else whole).astype(dtype) for dtype in dtypes]
        for array, order in zip(arrays, function(*arrays)):
            np.testing.assert_array_equal(order, np.argsort(array, kind="stable"), strict=True)
