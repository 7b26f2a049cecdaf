"""Linear algebra on complex matrices, and general eigenvalues, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from tests.tensor.against_numpy import ARRAYS, check_values, lines, table_tests

GRAM = "zA @ zA.conj().T"
SMOOTH = lines(f"""
    xp.linalg.solve(zS, zB); xp.linalg.solve(S, zv); xp.linalg.inv(zS); xp.linalg.det(zS)
    xp.linalg.slogdet(zS); xp.linalg.cholesky({GRAM}); xp.linalg.cholesky({GRAM}, upper=True)
    xp.linalg.eigvalsh(zS); xp.linalg.eigvalsh(zS, "U"); abs(xp.linalg.eigh(zS)[1])
    xp.linalg.svdvals(zA); [abs(x) for x in xp.linalg.svd(zA, False)]; xp.linalg.pinv(zA)
    xp.linalg.qr(zA); xp.linalg.qr(zA.T); xp.linalg.matrix_power(zS / 2, -2); xp.linalg.cond(zS)
    xp.linalg.norm(zA, "nuc"); xp.linalg.lstsq(zA.T, zv)[:2]; xp.sort(xp.linalg.eigvals(zS))
    xp.linalg.lstsq(zA, zv[:3])[0]; xp.linalg.lstsq(zA, v[:3])[0]; xp.linalg.lstsq(A, zv[:3])[0]
    xp.sort(abs(xp.linalg.eigvals(S) - 1j)); xp.sort(abs(xp.linalg.eig(zS)[1]))
""")
OTHERS = lines("""
    xp.linalg.matrix_rank(zA); xp.linalg.svdvals(C64); xp.linalg.qr(C64); xp.linalg.det(C64[:, 1:])
    xp.linalg.eigvalsh(C64[:, 1:]); xp.linalg.eig(zS[:0, :0]); xp.linalg.qr(zA.T, "complete")
""")
ERRORS = lines("""
    xp.linalg.eig(A); xp.linalg.eigvals(S * np.nan); xp.linalg.inv(0 * zS)
    xp.linalg.cholesky(-zS @ zS.conj().T)
""")
TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=7, batched=SMOOTH[3:18:4])

Z, B = ARRAYS["zS"], ARRAYS["zB"]
POSITIVE = Z @ Z.conj().T


def test_all_of_numpys_functions_are_there():
    assert set(np.linalg.__all__) <= set(st.linalg.__all__)


@pytest.mark.parametrize(
    "line",
    lines("""
        L.solve(Z, B, assume_a="sym"); L.expm(Z); L.sqrtm(Z)
        L.solve(P, B, assume_a="her"); L.solve(P, B, assume_a="her", lower=True); L.logm(Z)
        L.solve(P, B, assume_a="pos"); L.solve(P, B, assume_a="pos", lower=True); L.polar(Z)
        L.solve_triangular(Z, B); L.solve_triangular(Z, B, "C", True); L.toeplitz(Z[0])
        L.solve_triangular(Z, B, "T", unit_diagonal=True); L.cho_solve(L.cho_factor(P), B)
        L.lu_factor(Z)[0]; L.lu_solve(L.lu_factor(Z), B); L.lu_solve(L.lu_factor(Z), B, 1)
        L.lu_solve(L.lu_factor(Z), B, 2); L.cho_solve(L.cho_factor(P, True), B)
    """),
)
def test_scipys_functions(line, check_derivatives):
    def flat(xp, library, z):
        found = eval(line, {"L": library, "Z": z, "B": B, "P": z @ z.conj().T})
        return xp.concatenate([xp.ravel(x) for x in found])

    def build(x, y):
        found = flat(st, st.linalg, st.specify_shape(x + 1j * y, (4, 4)))
        return st.stack([found.real, found.imag])

    found = flat(st, st.linalg, st.as_tensor(Z)).eval()
    assert_allclose(found, flat(np, scipy.linalg, Z), 0, 1e-12)
    if line in ("L.lu_factor(Z)[0]", "L.solve_triangular(Z, B)"):
        check_derivatives(build, Z.real, Z.imag)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_eigenvectors_of_a_stack(dtype, target):
    stack = np.stack([Z, POSITIVE, np.triu(Z)])
    stack = (stack if dtype == "complex128" else stack.real).astype(dtype)
    a = st.tensor3(dtype=dtype)
    w, v = sc.function([a], list(st.linalg.eig(a)), target=target)(given := stack.copy())
    assert (given == stack).all()
    tolerance = 200 * np.finfo(dtype).eps
    assert w.dtype == v.dtype == np.result_type(dtype, 1j)
    assert_allclose(stack @ v, v * w[:, None], 0, tolerance)
    assert_allclose(np.linalg.norm(v, axis=1), 1, tolerance)
    assert_allclose(v.real.max(1), abs(v).max(1), tolerance)


def test_the_vectors_of_other_factorizations_rebuild_the_matrix(target):
    check_values(
        "[(u[:, :3] * s) @ vh for u, s, vh in [xp.linalg.svd(zA.T)]]",
        "[(u * s) @ vh[:3] for u, s, vh in [xp.linalg.svd(zA)]]",
        '[(v * w) @ v.conj().T + 1j for w, v in [xp.linalg.eigh(zS, "U")]]',
        target=target,
    )


@pytest.mark.parametrize("name", ["eig", "eigh", "svd"])
def test_the_phases_of_vectors_have_derivatives(name, check_derivatives):
    def build(x, y):
        found = getattr(st.linalg, name)(x + 1j * y)
        return sum((part * (1 + 2j)).real.sum() for part in found)

    check_derivatives(build, Z.real, Z.imag)


def test_pseudo_inverses_are_stored(tmp_path):
    z = st.matrix(dtype="complex128")
    sc.function([z], st.linalg.pinv(z), target="numpy").save(tmp_path / "f")
    assert_allclose(sc.load(tmp_path / "f", target="numpy")(Z[:3]), np.linalg.pinv(Z[:3]))


def test_repeated_eigenvalues():
    a = st.matrix()
    w, v = st.linalg.eig(a)
    of_values = sc.function([a], sc.grad((w**2).sum().real, a), target="numpy")
    assert_allclose(of_values(np.diag([2.0, 2.0, 3.0])), np.diag([4, 4, 6]))
    assert np.isnan(of_values([[2.0, 1.0], [0.0, 2.0]])).all()  # a defective matrix
    assert np.isnan(sc.grad(v[1, 0].real, a).eval({a: np.eye(2)})).any()


def test_a_root_near_the_negative_axis_is_right_or_refused():
    z = st.matrix(dtype="complex128")
    root = sc.function([z], st.linalg.sqrtm(z, on_error="nan"), target="numpy")
    near, nearer = (Z @ np.diag([-4 + gap, 1, 2j, 3]) @ np.linalg.inv(Z) for gap in (1e-7j, 1e-13j))
    assert_allclose(root(near), scipy.linalg.sqrtm(near), 0, 1e-12)
    assert np.isnan(root(nearer)).all()


def test_the_determinant_of_a_singular_matrix_has_its_slope():
    z = st.matrix(dtype="complex128")
    slope = sc.grad(st.linalg.det(z).real, z).eval({z: [[1, 1j], [2, 2j]]})
    assert_allclose(slope, np.conj([[2j, -2], [-1j, 1]]), 0, 1e-12)
