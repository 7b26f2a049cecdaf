"""Float32 accumulations stay accurate however many terms they have."""

import numpy as np
import plain_python
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.loops import wide_sums

# A float32 total that starts at 1 ignores each of these.
TINY = np.float32(2**-25)


def one_and_tiny_terms(count):
    return np.float32([1, *[TINY] * count])


@pytest.mark.too_large_to_simulate
def test_the_gradient_of_an_embedding(target):
    table, i = st.fmatrix("table"), st.lvector("i")
    f = sc.function([table, i], sc.grad(table[i].mean(), table), target=target)
    found = f(np.zeros((2, 3), "float32"), np.zeros(10**6, "int64"))
    np.testing.assert_allclose(found, [[1 / 3] * 3, [0] * 3], 2e-7)


def test_increments_of_small_and_large_tables(target):
    table, v, i = st.fmatrix("table"), st.fvector("v"), st.lvector("i")

    def step(carry, _):
        return carry[i, 0].inc(v), None

    outputs = [
        table[i].inc(v[:, None]),
        table[:, 0][i].inc(v),
        table[i[None], i[None] % 2].inc(v[None]),
        sc.loop(step, table, length=2)[0],
    ]
    f = sc.function([table, v, i], outputs, target=target)
    terms, at = np.float32([*one_and_tiny_terms(32), 5]), np.array([1] * 33 + [-1])
    for rows in 3, 40:
        base = np.full((rows, 2), -0.0, "float32")
        base[-1] = 2
        wanted = base.copy()
        wanted[1], wanted[-1] = 1 + 32 * TINY, 7
        by_rows, flat, by_pairs, twice = f(base, terms, at)
        assert by_rows.tobytes() == wanted.tobytes()
        np.testing.assert_array_equal(flat, wanted[:, 0])
        np.testing.assert_array_equal(by_pairs.T, [base[:, 0], wanted[:, 1]])
        np.testing.assert_array_equal(twice[[1, -1], 0], [2 + 64 * TINY, 12])
        np.testing.assert_array_equal(f(base, terms[:0], at[:0])[0], base)


def test_a_few_increments_need_no_totals_for_a_large_table(monkeypatch):
    table, i = st.fmatrix("table"), st.lvector("i")
    f = sc.function([table, i], table[i].inc(1), target="numpy")
    counts, allocate = [], plain_python._allocate
    monkeypatch.setattr(
        plain_python, "_allocate", lambda t, *n: counts.append(np.prod(n)) or allocate(t, *n)
    )
    found, *_ = plain_python.PlainExecutor(f._specification)(np.zeros((50, 10), "float32"), [3, 3])
    assert found.sum() == 20 and sorted(counts)[-3:] == [20, 50, 500]


def test_long_windows_and_the_slopes_of_running_products(target):
    x, v = st.fvector("x"), st.fvector("v")
    outputs = [
        sc.grad((st.convolve(x, v, "valid")).sum(), x),
        sc.grad((st.cumprod(x[: v.shape[0]]) * v[::-1]).sum(), x)[0],
    ]
    f = sc.function([x, v], outputs, target=target)
    for count in 32, 8:
        windows, slope = f(np.ones(2 * count + 1, "float32"), one_and_tiny_terms(count))
        assert slope == 1 + count * TINY
        np.testing.assert_allclose(windows[count], 1 + count * TINY, 0 if count > 16 else 3e-7)


@pytest.mark.too_large_to_simulate
def test_long_products(target):
    a, b = st.fmatrices("a", "b")
    f = sc.function([a, b], [a.T @ b, 1 + 0.5 * (a.T @ b)], target=target)
    for rows in 1, 10:
        left = np.full((10**6, rows), 0.1, "float32")
        product, updated = f(left, np.ones((10**6, 2), "float32"))
        np.testing.assert_allclose([product, 2 * updated - 2], 1e5, 2e-5)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_blocks_of_products_in_each_layout(target, monkeypatch):
    monkeypatch.setattr(wide_sums, "_SHORT_PRODUCT", 4)
    monkeypatch.setattr(wide_sums, "_PRODUCT_BLOCK", 4)

    def products(a, b):
        return [a[0] @ b[0].T, a[0].T @ b[0], a[1, 1:] @ a[0].T @ b[1], a @ b.transpose(0, 2, 1)]

    a, b = st.ftensor3("a"), st.ftensor3("b")
    f = sc.function([a, b], products(a, b), target=target)
    for shape in (2, 3, 8), (2, 5, 11), (2, 2, 3):
        arrays = np.random.default_rng(0).integers(-3, 4, (2, *shape)).astype("float32")
        for found, wanted in zip(f(*arrays), products(*arrays)):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("shape", [(20, 4000, 20), (1, 4000, 20), (512, 1024, 512), (20, 64, 20)])
def test_an_update_by_a_product_rounds_as_written(shape):
    w, a, b = st.fmatrices("w", "a", "b")
    f = sc.function([w, a, b], w - np.float32(1e-10) * (a @ b))
    m, k, n = shape
    arrays = [np.ones(each, "float32") for each in ((m, n), (m, k), (k, n))]
    np.testing.assert_array_equal(f(*arrays), np.float32(1) - np.float32(1e-10) * k)


def test_the_gradient_of_a_kernel_over_many_images():
    x, k = st.ftensor4("x"), st.ftensor4("k")
    f = sc.function([x, k], sc.grad(sc.nn.conv2d(x, k).sum(), k))
    images = np.full((10**6, 1, 2, 2), 0.1, "float32")
    np.testing.assert_allclose(f(images, np.ones((1, 1, 2, 2), "float32")), 1e5, 1e-6)
