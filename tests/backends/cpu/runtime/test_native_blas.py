"""Matrix products and LAPACK from compiled code."""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

PRODUCT = """
@driver
def run(call, a, b, c, flip_a, flip_b, k, beta, a_rows, lda, b_rows, ldb, m, n):
    unlock(call, 1 << 20)
    out = result(call, 0, DTYPE, (m, n))
    copy(out, c, m * n)
    gemm(flip_a[0], flip_b[0], m, n, k[0], 2.0, a, lda, b, ldb, beta[0], out, n)
    return 0
"""

CHOLESKY = """
@driver
def run(call, a, n, m):
    out, info = result(call, 0, DTYPE, (n, n)), stack(int64, 1)
    info[0] = 0
    copy(out, a, n * n)
    fortran(threads_for(n), "NAME", "U", n, out, n, info)
    if info[0] != 0:
        return fail(call, 0, info[0])
    fortran(0, "?scal", n * n, 3.0, out, 1)
    return 0
"""


@pytest.fixture(scope="module", params=["float32", "float64"])
def product(request, modules):
    dtype = request.param
    inputs = [(dtype, (None, None))] * 3 + [("bool", ())] * 2 + [("int64", ()), (dtype, ())]
    return dtype, modules.function(PRODUCT.replace("DTYPE", dtype), inputs)


def check_product(product, m, n, k):
    dtype, function = product
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-3, 4, s).astype(dtype) for s in [(m, k), (k, n), (m, n)])
    for flip_a, flip_b, padding in itertools.product([False, True], [False, True], [0, 3]):
        stored = [
            np.ascontiguousarray(np.pad(x.T if flip else x, [(0, 0), (0, padding)]))
            for x, flip in [(a, flip_a), (b, flip_b)]
        ]
        out = function(*stored, c, flip_a, flip_b, k, 0.5)
        np.testing.assert_array_equal(out, 2 * a @ b + c / 2, strict=True)
        out = function(*stored, c * np.nan, flip_a, flip_b, k, 0.0)
        np.testing.assert_array_equal(out, 2 * a @ b)


SIZES = [(3, 4, 5), (0, 4, 5), (3, 0, 5), (3, 4, 0), (1, 1, 0), (5, 1, 0), (1, 1, 7), (9, 1, 4)]
SIZES += [(1, 9, 4), (131, 70, 90), (70, 131, 90), (1, 900, 700), (900, 1, 700), (3, 2, 90_000)]


@pytest.mark.parametrize("sizes", SIZES)
def test_products(product, sizes):
    check_product(product, *sizes)


def test_the_users_blas_keeps_its_threads(product):
    before = threadpool_info()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: check_product(product, 100, 100, 100), range(6)))
    assert threadpool_info() == before


def test_a_hold_reaches_scipys_openblas_and_no_other(product):
    def held():
        libraries = [x for x in threadpool_info() if x["internal_api"] == "openblas"]
        return [x["filepath"] for x in libraries if x["num_threads"] == 1]

    if not any("scipy.libs" in x["filepath"] for x in threadpool_info()):
        pytest.skip("this SciPy brings no OpenBLAS of its own")
    hold = ctypes.CFUNCTYPE(None, ctypes.c_int64)(llvm.address_of_symbol("symcomp_hold_blas"))
    release = ctypes.CFUNCTYPE(None)(llvm.address_of_symbol("symcomp_release_blas"))
    with threadpool_limits(2, "blas"):
        hold(1)
        during = held()
        release()
        assert ["scipy.libs" in path for path in during] == [True] and not held()


def test_a_size_beyond_fortran_integers(product):
    dtype, function = product
    one = np.ones((1, 1), dtype)
    with pytest.raises(OverflowError, match="too large for BLAS"):
        function(one, one, one, False, False, 2**32 + 1, 0.0)


@pytest.mark.parametrize(("dtype", "name"), [("float32", "?potrf"), ("float64", "dpotrf")])
def test_lapack(modules, dtype, name):
    source = CHOLESKY.replace("DTYPE", dtype).replace("NAME", name)
    cholesky = modules.function(source, [(dtype, (None, None))])
    for n in (5, 520):
        a = (np.eye(n) * n + 1).astype(dtype)
        np.testing.assert_allclose(np.tril(cholesky(a)), 3 * np.linalg.cholesky(a), rtol=1e-4)
    assert cholesky(np.diag([1, -1]).astype(dtype))[:3] == ("failed", 0, (2, 0, 0, 0))


def test_an_unknown_routine(modules):
    source = CHOLESKY.replace("DTYPE", "float64").replace("NAME", "dnothing")
    with pytest.raises(LookupError, match="dnothing"):
        modules.function(source, [("float64", (None, None))])
