"""The CPU's matrix products and convolutions. Small whole numbers make every sum exact."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cpu.routines.products import _DEPTH, _PACKED_HEIGHT
from symcomp.backends.cpu.routines.vectors import TILE_VECTORS, TILES_ARE_FAST
from symcomp.backends.cpu.status import THREAD_ROOM
from symcomp.graph.sizes import size_nodes
from symcomp.ops.convolution import Convolve, ConvolveToInput, ConvolveToKernels
from symcomp.tensor.variable import Variable

pytestmark = pytest.mark.usefixtures("three_threads")


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(sc.config, "threads", 3)


@pytest.fixture(scope="module", params=["float32", "float64"])
def dtype(request):
    return request.param


def whole_numbers(dtype, *shapes):
    random = np.random.default_rng(0)
    return [random.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def assert_all_equal(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.fixture(scope="module")
def products(dtype):
    a, b, c, at, bt = (st.matrix(dtype=dtype) for _ in range(5))
    rate = st.scalar(dtype=dtype)
    results = [a @ b, c - rate * (at.T @ b), a @ bt.T + c, c + (at.T @ bt.T) * 2]
    function = sc.function([a, b, c, at, bt, rate], results)
    return function, lambda a, b, c, rate: function(a, b, c, a.T.copy(), b.T.copy(), rate)


def test_products_at_the_edges_of_tiles(products, dtype):
    small = itertools.product(
        [0, 1, 2, 7, 8, 9, 33], [*range(10), 16, 17, 25, 32, 48, 49, 64, 65], [0, 1, 19]
    )
    large = [(530, 100, 200), (40, 1000, 400), (3, 3, 9000), (1, 700, 900), (700, 1, 900)]
    large += [(515, 520, 513), (520, 515, 513), (5, 1001, 301), (3, 3000, 90), (299, 131, 203)]
    large += [(40, 41, 2003), (2, 40, 9001), (128, 128, 1024)]  # whose sums are divided
    for m, n, k in [*small, *large]:
        a, b, c = whole_numbers(dtype, (m, k), (k, n), (m, n))
        p = a @ b
        assert_all_equal(products[1](a, b, c, 0.5), [p, c - p / 2, p + c, c + 2 * p])


def test_a_sum_with_a_product_needs_no_loop_of_its_own(products):
    assert "@kernel" not in products[0].source


@pytest.mark.parametrize("m", [1, 9])
def test_nan_stays_in_its_row_and_survives_a_zero_rate(products, dtype, m):
    a, b, c = whole_numbers(dtype, (m, 20), (20, 21), (m, 21))
    a[-1, 3] = np.nan
    for found in products[1](a, b, c, 0.0):
        assert np.isnan(found[-1]).all() and not np.isnan(found[:-1]).any()


def test_stacks_of_products(dtype):
    a, b, c = (st.tensor(dtype=dtype, shape=(None,) * 4) for _ in range(3))

    def products(a, b, c):
        return [c - 2 * (a @ b), a[:, ::-2] @ b[:, :1], c.mT @ a, a[0].swapaxes(0, 1) @ a[1, 0].T]

    function = sc.function([a, b, c], products(a, b, c))
    for count, m, n, k in [
        (1, 9, 9, 9),
        (50, 12, 17, 5),
        (13, 70, 33, 200),
        (13, 20, 20, 1100),
        (20, 1, 9, 30),
        (20, 3, 0, 2),
        (20, 3, 2, 0),
    ]:
        arrays = whole_numbers(dtype, (2, count, m, k), (2, count, k, n), (2, count, m, n))
        assert_all_equal(function(*arrays), products(*arrays))


def test_sums_that_a_product_must_not_absorb():
    a, b, c = (st.matrix() for _ in range(3))
    twice, stack = a @ b, st.tensor(shape=(None,) * 3)
    results = [
        c + twice,
        twice.sum(0),
        c - b * (b @ a),
        a @ c - b,
        c + (b @ c).T,
        c + a[0] * (c @ a),
    ]
    results += [stack - 2 * (stack @ stack), st.set_subtensor((a + a @ a)[0], 1)]
    results += sc.scan(
        lambda x, y: (x - y @ x, y + x @ x), outputs_info=[a, b], n_steps=2, return_updates=False
    )
    arrays = whole_numbers("float64", *[(11, 11)] * 3, (2, 11, 11))
    found, expected = (
        sc.function([a, b, c, stack], results, target=target)(*arrays)
        for target in ("cpu", "numpy")
    )
    assert_all_equal(found, expected)


def convolutions(dtype, stride, dilation):
    """The three operations, and a compiled function of `x`, `k` and `y` that gives all three."""
    ops = [kind(stride, dilation) for kind in (Convolve, ConvolveToInput, ConvolveToKernels)]
    inputs = [st.tensor(dtype=dtype, shape=(None,) * 4) for _ in range(3)]
    x, k, y = (each._node for each in inputs)
    nodes = (
        ops[0](x, k),
        ops[1](y, k, *size_nodes(x.shape[2:])),
        ops[2](x, y, *size_nodes(k.shape[2:])),
    )
    return ops, sc.function(inputs, [Variable(node) for node in nodes])


# Images, outputs, channels, then the planes of the images and of the kernels.
CONVOLUTIONS = [
    (1, 1, 1, 1, 1, 1, 1), (2, 3, 2, 9, 11, 2, 3), (0, 3, 2, 9, 9, 2, 2), (2, 0, 2, 9, 9, 2, 2),
    (2, 3, 0, 9, 9, 2, 2), (5, 19, 11, 30, 27, 5, 4), (1, 2, 1, 1, 3000, 1, 7),
    (40, 9, 3, 20, 20, 3, 3), (3, 70, 210, 5, 6, 1, 1), (2, 2, 2, 2, 2, 3, 3),
]  # fmt: skip


@pytest.mark.parametrize(
    ("stride", "dilation"), [((1, 1), (1, 1)), ((2, 1), (1, 3)), ((1, 3), (2, 1))]
)
def test_convolutions(dtype, stride, dilation):
    ops, function = convolutions(dtype, stride, dilation)
    for n, o, c, *planes in CONVOLUTIONS:
        image, window = planes[:2], planes[2:]
        counts = ops[0].counts(image, window)
        x, k, y = whole_numbers(dtype, (n, c, *image), (o, c, *window), (n, o, *counts))
        expected = (
            ops[0].evaluate(x, k),
            ops[1].evaluate(y, k, *image),
            ops[2].evaluate(x, y, *window),
        )
        assert_all_equal(function(x, k, y), expected)


def test_results_do_not_depend_on_the_threads(products, dtype):
    random = np.random.default_rng(0)
    convolve = convolutions(dtype, (1, 1), (1, 1))[1]
    shapes = [(9, 12, 20, 20), (10, 12, 5, 5), (9, 10, 16, 16), (70, 500), (500, 130), (70, 130)]
    shapes += [(9, 500), (500, 600), (9, 600), (30, 3001), (3001, 20), (30, 20)]
    arrays = [random.normal(size=shape).astype(dtype) for shape in shapes]

    def results():
        multiplied = (products[1](*arrays[k : k + 3], 0.25) for k in (3, 6, 9))
        return [*convolve(*arrays[:3]), *itertools.chain(*multiplied)]

    threaded = results()
    sc.config.threads = 1
    assert_all_equal(results(), threaded)


def test_rows_beyond_the_edges_of_blas_integers_in_float32(tmp_path):
    """The file has no blocks on disk but for those that are written."""
    x, b = st.fmatrices("x", "b")
    f = sc.function([x, b], x[:, : b.shape[0]] @ b)
    wide = np.asarray(np.memmap(tmp_path / "wide", "float32", "w+", shape=(2, 2**31)))
    wide[:, :20], right = whole_numbers("float32", (2, 20), (20, 20))
    if TILES_ARE_FAST:
        np.testing.assert_array_equal(f(wide, right), wide[:, :20].copy() @ right)
    else:
        with pytest.raises(OverflowError, match="too large for BLAS"):
            f(wide, right)


def test_a_panel_and_a_packed_block_fit_the_room_of_a_thread():
    assert THREAD_ROOM >= 64 * _DEPTH * (TILE_VECTORS + _PACKED_HEIGHT)


SMALL_STACK = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import symcomp as sc, symcomp.tensor as st

def results(a, squares, rows, library):
    weights = [library.exp(rows / k) for k in range(1, 19)]
    shares = sum(x / x.sum(1, keepdims=True) for x in weights)
    return [a.T @ a[::-1], library.linalg.solve(squares, squares[..., :1] + 1), shares]

inputs = st.matrix(), st.tensor3(), st.tensor(shape=(None, 1024))
f = sc.function(inputs, results(*inputs, st))
shapes = (192, 300), (40, 32, 32), (9, 1024)
cases = [[*map(np.random.default_rng(seed).random, shapes)] for seed in range(8)]
threading.stack_size(128 << 10)  # symcomp's own threads get the same
with ThreadPoolExecutor(4) as pool:
    for case, found in zip(cases, [*pool.map(lambda case: f(*case), cases)]):
        for pair in zip(found, results(*case, np)):
            np.testing.assert_allclose(*pair, rtol=1e-7)
"""


def test_threads_with_small_stacks_pack_products_and_keep_many_arrays():
    command = [sys.executable, "-c", SMALL_STACK]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


NARROWER = """
import sys, pytest
import llvmlite.binding as llvm

features = llvm.get_host_cpu_features
llvm.get_host_cpu_features = lambda: dict(features(), **dict.fromkeys(sys.argv[2:], False))
import symcomp.backends.cpu.routines.vectors
llvm.get_host_cpu_features = features
sys.exit(pytest.main([sys.argv[1], "-q", "-k", "float32 and (edges or stride0)"]))
"""


@pytest.mark.parametrize("lacking", [["avx512f"], ["avx512f", "avx2"]])
def test_processors_with_narrower_registers(lacking):
    command = [sys.executable, "-c", NARROWER, __file__, *lacking]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
