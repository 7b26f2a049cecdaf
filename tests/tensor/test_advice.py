"""Code that needs numbers says what to write instead, and that works."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats

import symcomp as sc
import symcomp.tensor as st

TABLE = np.arange(9.0).reshape(3, 3)
x, k = st.vector("x"), st.lscalar("k")


def assign():
    TABLE.copy()[0] = x


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda: scipy.sparse.csr_array(TABLE).multiply(x), "sc.sparse.csr_array"),
        (lambda: pytest.importorskip("pandas").DataFrame(TABLE) @ x, r"as_tensor\(frame\) @ x"),
        (lambda: np.ma.array(TABLE) * x, "fill the masked array"),
        (lambda: TABLE[k], r"as_tensor\(table\)\[index\]"),
        (lambda: TABLE[:, x > 0], r"as_tensor\(table\)\[index\]"),
        (lambda: TABLE[k:], r"as_tensor\(table\)\[index\]"),
        (lambda: [1, 2][k], r"as_tensor\(table\)\[index\]"),
        (assign, r"\.set\(value\)"),
        (lambda: scipy.stats.norm.logpdf(1.0, x), "scipy.stats .* sc.external"),
        (lambda: scipy.stats.zscore(x), "scipy.stats .* sc.external"),
        (lambda: scipy.stats.norm.rvs(x[0]), "RandomStream"),
        (lambda: scipy.special.logsumexp(x), "in st.special"),
        (lambda: scipy.special.struve(1, x), "struve does not work .* sc.external"),
        (lambda: scipy.linalg.solve(TABLE, x), "in st.linalg"),
        (lambda: scipy.linalg.solve_triangular(TABLE, x), "in st.linalg"),
        (lambda: np.c_[x, x], "np.column_stack"),
        (lambda: scipy.interpolate.CubicSpline([0, 1], [0, 1])(x), "scipy .* sc.external"),
    ],
)
def test_the_advice_fits_the_use(use, advice):
    with pytest.raises(TypeError, match=advice) as caught:
        use()
    assert "st.stack" not in str(caught.value)


def test_converted_frames_and_tables_take_variables():
    frame = pytest.importorskip("pandas").DataFrame(TABLE)
    assert (st.as_tensor(frame) @ x).eval({x: [1, 0, 1]}).tolist() == [2, 8, 14]
    assert st.as_tensor(TABLE)[k].eval({k: 1}).tolist() == [3, 4, 5]


def test_wrapped_calls_take_variables():
    density = sc.external(scipy.stats.norm.logpdf, "(n)->(n)")(x)
    product = sc.external(scipy.sparse.csr_array(TABLE).dot, "(3)->(3)")(x)
    found = sc.function([x], [density, product], target="numpy")(TABLE[0])
    np.testing.assert_allclose(found, [scipy.stats.norm.logpdf(TABLE[0]), TABLE @ TABLE[0]])


@pytest.mark.parametrize("use", [lambda a: scipy.stats.norm.logpdf(a, x), lambda a: a * x, st.exp])
def test_an_external_function_that_uses_variables_is_not_told_to_become_one(use):
    with pytest.raises(TypeError, match="an external function cannot use it"):
        sc.function([x], sc.external(use, "(n)->(n)")(x), target="numpy")([1])
