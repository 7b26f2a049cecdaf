"""Convolutions, products and factorizations through NVIDIA's libraries, or their stand-ins."""

import functools
import importlib
import itertools
import sys
from types import SimpleNamespace

import mock_cupy
import mock_libraries
import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cuda import is_simulated
from symcomp.backends.cuda.libraries import cudnn
from symcomp.backends.cuda.libraries.interface import Layer, Squares
from symcomp.backends.cuda.routines import convolutions
from symcomp.backends.cuda.runtime.simulator import Simulator
from symcomp.graph.node import outputs_of
from symcomp.ops.linalg import LU, Cholesky, TriangularSolve
from symcomp.tensor.variable import Variable

rng = np.random.default_rng(0)
TOLERANCE = {"float32": 1e-5, "float64": 1e-12}


def assert_close(found, expected, tolerance):
    """Relative to the largest element, with NaN and infinities in the same places."""
    for got, wanted in zip(found, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, 0, tolerance * scale, strict=True)


class Checked:
    """A function on the device, whose calls are compared with the interpreter's."""

    def __init__(self, device, monkeypatch, inputs, outputs, **options):
        self.function = sc.function(inputs, outputs, target="cuda", **options)
        self.reference = sc.function(inputs, outputs, target="numpy")
        self.captures, capture = [], device.capture
        monkeypatch.setattr(device, "capture", lambda x: self.captures.append(x) or capture(x))

    def once(self, *arrays, tolerance=None):
        with np.errstate(all="ignore"):
            expected = self.reference(*arrays)
        assert_close(self.function(*arrays), expected, tolerance or TOLERANCE[arrays[0].dtype.name])

    def replayed(self, *arrays, tolerance=None):
        """With other values each time, until a graph has been captured and launched again."""
        self.captures.clear()
        for turn in range(40):
            was_captured = bool(self.captures)
            self.once(*(x / (1 + turn) for x in arrays), tolerance=tolerance)
            if was_captured:
                return
        pytest.fail("no graph was captured")


@pytest.fixture
def checked(device, monkeypatch):
    return lambda *given, **options: Checked(device, monkeypatch, *given, **options)


def layer(dtype, stride=1, dilation=1):
    """Images, kernels and a cotangent; and the convolution with both of its gradients."""
    x, k, g = (st.tensor(name, shape=(None,) * 4, dtype=dtype) for name in "xkg")
    y = sc.nn.conv2d(x, k, stride, 0, dilation)
    return [x, k, g], [y, *sc.grad((y * g).sum(), [x, k])]


def layer_arrays(dtype, x, k, stride=(1, 1), dilation=(1, 1)):
    counts = ((n - (w - 1) * d - 1) // s + 1 for n, w, s, d in zip(x[2:], k[2:], stride, dilation))
    return [rng.normal(size=shape).astype(dtype) for shape in (x, k, (x[0], k[0], *counts))]


@pytest.mark.parametrize(
    ("dtype", "stride", "dilation"),
    [
        ("float32", (1, 1), (1, 1)),
        ("float32", (2, 3), (2, 1)),
        ("float64", (1, 1), (1, 1)),
        ("float64", (3, 1), (1, 2)),
        ("float32", (2**40, 1), (1, 1)),
    ],
)
def test_convolutions(device, checked, dtype, stride, dilation):
    f = checked(*layer(dtype, stride, dilation))
    shapes = [((2, 3, 8, 7), (2, 3, 3, 2)), ((1, 1, 5, 3), (1, 1, 1, 1))]
    if not device.is_simulated:
        shapes += [((32, 16, 28, 28), (32, 16, 5, 5)), ((3, 5, 301, 203), (7, 5, 3, 3))]
    for x, k in shapes:
        f.replayed(*layer_arrays(dtype, x, k, stride, dilation))


def test_empty_convolutions(checked):
    f = checked(*layer("float32"))
    for images, given, made in (0, 2, 2), (2, 0, 2), (2, 2, 0):
        f.once(*layer_arrays("float32", (images, given, 4, 4), (made, given, 3, 3)))


def test_convolutions_spread_neither_nan_nor_large_numbers(device, checked):
    f, (images, channels) = checked(*layer("float32")), (2, 2) if device.is_simulated else (32, 32)
    x, k, g = layer_arrays("float32", (images, channels, 9, 9), (channels, channels, 3, 3))
    clean = f.function(x, k, g)
    x[0, 0, 0, 0], g[1, 1, 3, 3] = 1e30, np.nan
    f.once(x, k, g)
    np.testing.assert_array_equal(f.function(x, k, g)[0][..., 1:], clean[0][..., 1:])


def test_fastmath_convolutions(checked):
    f = checked(*layer("float32"), fastmath=True)
    f.replayed(*layer_arrays("float32", (2, 8, 4, 4), (8, 8, 3, 3)), tolerance=5e-3)


def test_long_sums_are_cut_into_groups_of_images_and_into_tiles(each_device, monkeypatch):
    for name, value in {"_SHORT_SUM": 9, "_BLOCK": 8, "_MOST_GROUPS": 4}.items():
        monkeypatch.setattr(convolutions, name, value)
    inputs, outputs = layer("float32", (2, 3), (2, 1))
    f = Checked(each_device, monkeypatch, inputs, outputs[2:])
    for x in (11, 2, 5, 5), (2, 2, 12, 14), (1, 1, 3, 40):
        f.once(*layer_arrays("float32", x, (2, x[1], 2, 2), (2, 3), (2, 1)))


@pytest.mark.parametrize("shape", [(10**6, 1, 2, 2), (1, 1, 1001, 1001), (256, 16, 28, 28)])
def test_the_gradient_of_kernels_keeps_its_digits(device, shape):
    if device.is_simulated:
        pytest.skip("too large to simulate")
    inputs, outputs = layer("float32")
    x, k, g = layer_arrays("float32", shape, (4, shape[1], 2, 2))
    found = sc.function(inputs, outputs[2], target="cuda")(0 * x + 0.1, k, 0 * g + 1)
    # One float32 total of 8,192 such terms is off by 6.5e-5, and one of 200,000 by 2e-3.
    np.testing.assert_allclose(found, 0.1 * g[:, 0].size, 1e-4)


def test_a_convolution_too_large_for_cudnn_is_refused(checked, monkeypatch):
    monkeypatch.setattr(convolutions, "_MOST_ELEMENTS", 31)
    f = checked(*layer("float64"))
    with pytest.raises(ValueError, match="array of 32 elements, and cuDNN takes at most 31"):
        f.once(*layer_arrays("float64", (2, 1, 4, 4), (1, 1, 3, 3)))


@pytest.mark.parametrize(
    ("result", "fast", "math"), [("x", False, 3), ("k", False, 3), ("y", True, 0)]
)
def test_cudnn_on_a_mock(monkeypatch, result, fast, math):
    monkeypatch.setattr(cudnn, "load", lambda *_: mock_libraries.cudnn(supported=[0]))
    shapes = (2, 3, 8, 7), (4, 3, 3, 2), (2, 4, 3, 5)
    described = Layer("float32", fast, result, (2, 1), (1, 2), 1, *shapes)
    values = [rng.normal(size=shape).astype("float32") for shape in shapes]
    arrays = [mock_cupy.empty(shape, "float32") for shape in shapes]
    for array, value in zip(arrays, values):
        array.set(value)
    library, stream = cudnn.Cudnn(), mock_cupy.Stream()
    workspace = mock_cupy.empty(library.choice(described)[1], "uint8")
    library.convolve(stream.ptr, described, *(x.data.ptr for x in (*arrays, workspace)))
    assert mock_cupy.log[-2:] == [("algorithm", 0, "math", math), ("convolve", stream)]
    Simulator().libraries.convolve(described, *(x.ravel() for x in values), None)
    assert_close([x.get() for x in arrays], values, 0)

    monkeypatch.setattr(cudnn, "load", lambda *_: mock_libraries.cudnn(supported=[2, 4, 5, 6, 7]))
    with pytest.raises(NotImplementedError, match="cuDNN has no direct algorithm"):
        cudnn.Cudnn().choice(described)


def stacks(device):
    """Depths and sizes that are batched, and then ones that are taken a matrix at a time."""
    if device.is_simulated:
        return [(3, 5), (1, 1)], [(1, 33)]
    return [(3, 5), (1, 1), (1, 32), (300, 2), (40, 33), (8, 200)], [(1, 33), (2, 300)]


def regular(dtype, depth, n):
    """Well conditioned, as are their triangles, and with no close contest for a pivot."""
    return (rng.uniform(-1, 1, (depth, n, n)) / n + 2 * np.eye(n)).astype(dtype)


def factors(dtype):
    a = st.tensor("a", shape=(None,) * 3, dtype=dtype)
    return [a], [*map(Variable, outputs_of(LU()(st.specify_shape(a, square(a))._node)))]


def square(a):
    return a.shape[0], a.shape[1], a.shape[1]


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_lu(each_device, monkeypatch, dtype):
    f = Checked(each_device, monkeypatch, *factors(dtype))
    for run, shapes in zip((f.replayed, f.once), stacks(each_device)):
        for depth, n in shapes:
            shuffled = rng.random((depth, n, 1)).argsort(1)
            run(np.take_along_axis(regular(dtype, depth, n), shuffled, 1))
    for shape in (0, 3, 3), (2, 0, 0):
        f.once(np.zeros(shape, dtype))


@pytest.mark.parametrize("n", [4, 20, 40, 200])
def test_lu_of_singular_matrices_and_of_nan(device, n):
    if device.is_simulated and n > 4:
        pytest.skip("the stand-in has one method for all sizes")
    a = regular("float64", 6, n)
    a[0], a[1, :, 1], a[2], a[3, 1, 1], a[4] = 0, 0, 1, np.nan, np.nan
    inputs, outputs = factors("float64")
    f, reference = (sc.function(inputs, outputs, target=name) for name in ("cuda", "numpy"))
    (packed, orders), numbers = f(a), [0, 1, 2, 5]
    assert_close([packed[numbers], orders[numbers]], reference(a[numbers]), 1e-12)
    assert np.isnan(packed[3:5].diagonal(0, 1, 2)).any(1).all()
    assert (np.sort(orders) == np.arange(n)).all()


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_triangular_solves(device, checked, dtype):
    a, b = (st.tensor(name, shape=(None,) * 3, dtype=dtype) for name in "ab")
    system = st.specify_shape(a, square(b))._node
    kinds = (True, False), (False, False), (True, True), (False, True)
    f = checked([a, b], [Variable(TriangularSolve(*kind)(system, b._node)) for kind in kinds])
    for depth, n in itertools.chain(*stacks(device)):
        for width in 1, 7:
            f.replayed(regular(dtype, depth, n), rng.normal(size=(depth, n, width)).astype(dtype))
    for depth, n, width in (0, 2, 2), (2, 0, 2), (2, 2, 0):
        f.once(np.zeros((depth, n, n), dtype), np.zeros((depth, n, width), dtype))


def test_a_deep_stack_of_solves_is_replayed(device, checked):
    a, b = st.dtensor3("a"), st.dtensor3("b")
    depth = 2 if device.is_simulated else 70000
    matrices, expected = regular("float64", depth, 3)[:, ::-1], rng.normal(size=(depth, 3, 2))
    f = checked([a, b], [st.linalg.solve(a, b)])
    f.reference = lambda a, b: [expected]
    f.replayed(matrices, matrices @ expected)
    matrices[-1, :, 1] = 0
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        f.function(matrices, expected)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_cholesky_fails_for_one_matrix_at_a_time(device, checked, dtype):
    a = st.tensor("a", shape=(None,) * 3, dtype=dtype)
    f = checked([a], [Variable(Cholesky()(st.specify_shape(a, square(a))._node))])
    for depth, n in itertools.chain(*stacks(device)):
        matrices = regular(dtype, depth, n)
        if depth > 1:
            matrices[-1, -1, -1] = -1
        f.once(np.where(np.tri(n, dtype=bool), matrices, np.nan))


@pytest.mark.skipif(not is_simulated(), reason="a real GPU has the real libraries")
@pytest.mark.parametrize(("depth", "n"), [(3, 4), (2, 65)])
def test_solvers_on_a_mock(monkeypatch, depth, n):
    monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace())
    nvidia = importlib.import_module("symcomp.backends.cuda.libraries.nvidia")
    monkeypatch.setattr(nvidia, "cupy", mock_libraries.cupy_on_the_host())
    monkeypatch.setattr(nvidia, "_cublas_library", functools.cache(mock_libraries.cublas))
    real, stack = nvidia.NvidiaLibraries(), Squares("float64", depth, n)
    a, room = regular("float64", depth, n), np.empty(2 * depth, "int64")
    for width, lower, unit in itertools.product((1, 3), (True, False), (True, False)):
        b, x = rng.normal(size=(2, depth, n, width))
        real.solve_triangular(stack, width, lower, unit, *(v.ctypes.data for v in (a, b, x, room)))
        assert_close([x], [TriangularSolve(lower, unit).evaluate(a, b)], 1e-12)

    found, expected = ([a[..., ::-1].copy(), np.empty((depth, n), "int32")] for _ in range(2))
    real.lu_factor(stack, *(x.ctypes.data for x in (*found, room)))
    Simulator().libraries.lu_factor(stack, *(x.ravel() for x in expected), None)
    assert_close(found, expected, 1e-12)

    a[1, 2, 2] = -1
    assert_close([real.cholesky(a.view(mock_libraries.HostArray))], [Cholesky().evaluate(a)], 1e-12)
