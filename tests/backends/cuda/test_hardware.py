"""What only a GPU can show. These run under ``pytest --target cuda``."""

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cuda import is_simulated

pytestmark = pytest.mark.skipif(is_simulated(), reason="needs a GPU, and --target cuda")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def doubled_sum():
    x = st.fmatrix("x")
    return sc.function([x], (2 * x).sum(1), target="cuda")


def test_strided_arrays_on_a_busy_stream(cupy):
    f = doubled_sum()
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros((4096, 4096), "float32")
        for turn in range(1, 20):
            x += 1
            assert (f(x) == 8192 * turn).all() and (f(x.T[:, ::2]) == 4096 * turn).all()


def test_torch_tensors_on_a_busy_stream(cupy):
    torch, f = pytest.importorskip("torch"), doubled_sum()
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(4096, 4096, device="cuda")
        for turn in range(1, 20):
            found = f(x.add_(1))
            assert isinstance(found, cupy.ndarray) and (found == 8192 * turn).all()


def test_jax_arrays(cupy):
    found = doubled_sum()(pytest.importorskip("jax.numpy").ones((3, 5), "float32"))
    assert isinstance(found, cupy.ndarray) and found.tolist() == [10] * 3


def test_more_than_2_to_the_31_elements(cupy):
    if cupy.cuda.runtime.memGetInfo()[0] < 6 * 2**30:
        pytest.skip("needs 6 GiB on the GPU")
    data = cupy.zeros(2**31 + 9, "int8")
    data[-2] = 5
    x = st.vector("x", dtype="int8")
    moved, total, place = sc.function([x], [x + 1, (x + 1).sum(), x.argmax()], target="cuda")(data)
    assert moved[-3:].tolist() == [1, 6, 1]
    assert (int(total), int(place)) == (2**31 + 14, 2**31 + 7)


def test_a_long_float32_sum_is_accurate(cupy):
    x = st.fvector("x")
    total = sc.function([x], x.sum(), target="cuda")(cupy.full(2**26, 0.1, "float32"))
    np.testing.assert_allclose(total.get(), 0.1 * 2**26, 1e-5)


@pytest.mark.parametrize("library", ["cupy", "torch", "jax.numpy"])
def test_shared_values_take_device_arrays(cupy, library):
    xp, values = pytest.importorskip(library), np.arange(6, dtype="float32").reshape(2, 3)
    given = xp.asarray(values, **{"device": "cuda"} if library == "torch" else {})
    total = sc.shared(given.T, "total")
    assert isinstance(total._state.value, cupy.ndarray)
    given *= 2
    for target in "cuda", "numpy":
        sc.function([], updates={total: total + 1}, target=target)()
    np.testing.assert_array_equal(total.get_value(), values.T + 2, strict=True)
    total.set_value(given)
    np.testing.assert_array_equal(total.get_value(), 2 * values, strict=True)
    with pytest.raises(TypeError, match="total is float32"):
        total.set_value(cupy.full((1, 1), 0.1))


def test_memory_that_runs_out_is_given_back(cupy):
    n, elements = st.lscalar("n"), cupy.cuda.runtime.memGetInfo()[1] // 8
    f = sc.function([n], st.arange(n), target="cuda")
    with pytest.raises(MemoryError, match="ran out of memory"):
        f(2 * elements)
    assert f(3).tolist() == [0, 1, 2]
