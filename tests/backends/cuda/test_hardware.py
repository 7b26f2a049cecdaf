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
