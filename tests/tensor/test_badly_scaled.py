"""Norms, determinants, expm and factorizations on tiny, huge and graded matrices."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor import linalg as la

# For each dtype, a number whose square is out of range, and the accuracy to expect.
WIDTHS = {"float32": (2.0**80, 2e-5), "float64": (2.0**600, 1e-11)}
each_width = pytest.mark.parametrize("dtype", WIDTHS)
A, W = np.random.default_rng(0).normal(size=(2, 3, 3))


def test_norms_and_their_slopes(target):
    x = {dtype: st.matrix(dtype=dtype) for dtype in WIDTHS}
    sizes = [(y, v) for v in x.values() for y in (la.norm(v, axis=1), v.std(1))]
    outputs = [z for y, v in sizes for z in (y, sc.grad(y.sum(), v))]
    units = [
        np.array([[1], [big], [1 / big], [np.finfo(d).tiny / 8]]) for d, (big, _) in WIDTHS.items()
    ]
    rows = [(unit * [3, -4]).astype(dtype) for unit, dtype in zip(units, WIDTHS)]
    found = iter(sc.function(list(x.values()), outputs, target=target)(*rows))
    for unit in units:
        for value, slope in [(5, [0.6, -0.8]), (3.5, [0.5, -0.5])]:
            assert_allclose(next(found), value * unit[:, 0], rtol=1e-6)
            assert_allclose(next(found), [slope] * 4, rtol=1e-6)


HOMOGENEOUS = {  # functions with f(c * a) == c**degree * f(a), and that degree
    **{
        f"vector norm {order}": (lambda a, order=order: la.vector_norm(a, ord=order), 1)
        for order in (3, 4, 2.5, 100, 0.5, -1, -2)
    },
    **{
        f"matrix norm {order}": (lambda a, order=order: la.norm(a, order), 1)
        for order in ("fro", "nuc", 2, -2, 1)
    },
    "polar": (lambda a: (la.svd(a).U @ la.svd(a).Vh)[0, 1], 0),
    "tall svd": (lambda a: la.svd(a[:, :2]).U[0, 1] ** 2, 0),
    "eigh": (lambda a: la.eigh(a).eigenvectors[0, 1] ** 2, 0),
    "qr": (lambda a: la.qr(a[:, :2]).Q[0, 1] ** 2, 0),
    "solve": (lambda a: (la.inv(a) @ a.T)[0, 1], 0),
}


@each_width
@pytest.mark.parametrize("name", HOMOGENEOUS)
def test_a_change_of_unit_changes_nothing_else(name, dtype):
    (build, degree), (big, tolerance), a = HOMOGENEOUS[name], WIDTHS[dtype], st.matrix(dtype=dtype)
    f = sc.function([a], [build(a), sc.grad(build(a), a)], target="numpy")
    value, slope = f(A.astype(dtype))
    for unit in (big, 1 / big):
        found = f((unit * A).astype(dtype))
        assert_allclose(found[0] / unit**degree, value, tolerance)
        assert_allclose(found[1] / unit ** (degree - 1), slope, tolerance, tolerance)


@each_width
def test_the_small_values_of_a_graded_matrix_are_not_ties(dtype):
    (big, tolerance), a = WIDTHS[dtype], st.matrix(dtype=dtype)
    turns = la.eigh(a).eigenvectors[:, :2], la.svd(a).U[:, :0:-1], la.qr(a).Q[:, 1:]
    slopes = [sc.grad(v[2, 0] * v[1, 0], a)[2, 1] for v in turns]
    found = sc.function([a], slopes, target="numpy")(np.diag([big**0.5, 1, 2]).astype(dtype))
    assert_allclose(found, [-1, -1 / 3, 1], tolerance)


@each_width
@pytest.mark.parametrize("size", [None, 4])
def test_determinants_and_their_slopes(dtype, size):
    (big, tolerance), a = WIDTHS[dtype], st.matrix(dtype=dtype, shape=(size, size))
    f = sc.function([a], [la.det(a), sc.grad(la.det(a), a)], target="numpy")
    small = big**-0.5
    for values, determinant, slopes in [
        ([big, big, 1 / big, -1 / big], -1, [-1 / big, -1 / big, -big, big]),
        ([1 / big, 1 / big, big, big], 1, [big, big, 1 / big, 1 / big]),
        ([small] * 4, 0, [small**3] * 4),
        ([1e8, 1e-8, 0, 1], 0, [0, 0, 1, 0]),
        ([0, 0, 0, 0], 0, [0, 0, 0, 0]),
    ]:
        found = f(np.diag(values).astype(dtype))
        assert_allclose(found[0], determinant, tolerance, small**3)
        assert_allclose(
            found[1], np.diag(slopes), tolerance, tolerance * (0 in values and any(values))
        )


@each_width
def test_expm_and_its_slope_do_not_depend_on_the_units_of_the_state(dtype):
    (big, tolerance), a = WIDTHS[dtype], st.tensor3(dtype=dtype)
    units = np.array([[1, 1, 1], [1, 2.0**27, 2.0**13], [1, big, 1]])
    ratios = units[:, :, None] / units[:, None, :]
    plain = la.expm(a) / ratios.astype(dtype)
    f = sc.function([a], [plain, sc.grad((plain * W).sum(), a)], target="numpy")
    for matrix in (np.triu(A), A - 9 * np.eye(3)):
        value, slope = scipy.linalg.expm_frechet(matrix.T, W)
        found = f((matrix * ratios).astype(dtype))
        assert_allclose(found[0], [value.T] * 3, 0, tolerance * abs(value).max())
        assert_allclose(found[1] * ratios, [slope] * 3, 0, tolerance * abs(slope).max())


def test_expm_of_stiff_matrices(target):
    a, slow, fast = st.ftensor3("a"), np.exp(-1), np.exp(-2)
    stack = np.float32([[[-1, 1e8], [0, -2]], [[-1e9, 0], [1e9, -1]], [[-60, 0], [0, 1]]])
    expected = [
        [[slow, 1e8 * (slow - fast)], [0, fast]],
        [[0, 0], [slow, slow]],
        np.diag(np.exp([-60, 1])),
    ]
    assert_allclose(sc.function([a], la.expm(a), target=target)(stack), expected, rtol=2e-5)


@pytest.mark.parametrize("size", [2, 3])
def test_small_determinants_of_declared_size(size):
    a = st.matrix(shape=(size, size))
    f = sc.function([a], [la.det(a), sc.grad(la.det(a), a)], target="numpy")
    plain = A[:size, :size]
    assert_allclose(f(plain)[1], np.linalg.det(plain) * np.linalg.inv(plain).T)
    assert_allclose(
        f(np.diag([1e300, 1e-200, 1e-200][:size][::-1]))[0], 1e100 / 1e200 ** (size - 2)
    )


def test_logarithms_and_signs_of_determinants_out_of_range():
    a, size = st.matrix("a"), 3 * np.log(1e200)
    d = la.det(a)
    results = [st.log(st.sqrt(4 * d)), st.log2(d / la.det(2 * a)), st.log(d**-0.5)]
    f = sc.function([a], [*results, st.sign(la.det(-1 / a.max() * st.eye(3)))], target="numpy")
    assert_allclose(f(1e200 * np.eye(3)), [np.log(2) + size / 2, -3, -size / 2, -1])


@each_width
def test_the_hessian_of_a_graded_determinant(dtype):
    a, e = st.matrix(dtype=dtype), st.matrix(dtype=dtype)
    curvature = sc.grad((sc.grad(la.det(a), a) * e).sum(), a)
    f = sc.function([a, e], curvature, target="numpy")

    def exact(m, d):
        pairs = [(1, 2), (2, 0), (0, 1)]
        return np.array([np.cross(m[i], d[j]) + np.cross(d[i], m[j]) for i, j in pairs])

    grades, one = np.outer([2.0**-30, 2.0**30, 1], [1, 2.0**-20, 2.0**20]), np.diag([1.0, 0, 0])
    for direction in (W, one):
        found = f((A * grades).astype(dtype), (direction * grades).astype(dtype))
        assert_allclose(found * grades, exact(A, direction), WIDTHS[dtype][1])
    expected = exact(A * grades, W)
    found = f((A * grades).astype(dtype), W.astype(dtype))
    assert_allclose(found, expected, 0, WIDTHS[dtype][1] * abs(expected).max())
