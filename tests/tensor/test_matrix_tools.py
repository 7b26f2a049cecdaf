"""The short formulas of `linalg` against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


DEFICIENT = normal(5, 2) @ normal(2, 3)
STACK = np.array([normal(2, 2), np.zeros((2, 2)), [[1, 0], [0, 0]]])
CASES = [
    ("lstsq", [normal(5, 3), normal(5)], {}),
    ("lstsq", [normal(5, 3).astype("float32"), normal(5, 2).astype("float32")], {}),
    ("lstsq", [normal(2, 3), normal(2, 2)], {"rcond": -1}),
    ("lstsq", [DEFICIENT, normal(5)], {}),
    ("lstsq", [normal(4, 4), normal(4)], {"rcond": 0.5}),
    ("lstsq", [normal(0, 2), normal(0)], {}),
    ("matrix_rank", [DEFICIENT], {}),
    ("matrix_rank", [DEFICIENT.astype("float32")], {}),
    ("matrix_rank", [STACK], {"tol": [0.5, 0, 2]}),
    ("matrix_rank", [-DEFICIENT @ DEFICIENT.T], {"hermitian": True, "rtol": 1e-9}),
    *(("cond", [STACK], {"p": p}) for p in (None, -2, 1, -np.inf, "fro")),
    ("tensorinv", [normal(6, 2, 3)], {"ind": 1}),
    ("tensorsolve", [normal(2, 6, 3), normal(6)], {"axes": (0, 2)}),
    ("toeplitz", [normal(3)], {}),
    ("toeplitz", [np.arange(3), normal(2, 4)], {}),
    ("toeplitz", [normal(0), normal(2)], {}),
    ("outer", [normal(2), normal(3)], {}),
    ("cross", [normal(3, 2), normal(3, 1)], {"axis": 0}),
]


@pytest.mark.parametrize(("name", "arrays", "options"), CASES)
def test_values(name, arrays, options):
    inputs = [st.tensor(dtype=a.dtype, shape=(None,) * a.ndim) for a in arrays]
    f = sc.function(inputs, getattr(st.linalg, name)(*inputs, **options), target="numpy")
    found = f(*arrays)
    expected = (getattr(np.linalg, name, None) or getattr(scipy.linalg, name))(*arrays, **options)
    for ours, theirs in zip(found, expected) if name == "lstsq" else [(found, expected)]:
        assert_allclose(
            ours, theirs, 1e4 * np.finfo(np.result_type(ours, 1.0)).eps, 1e-14, strict=True
        )


def test_multi_dot_takes_the_cheap_order():
    a, b, v = st.matrix("a"), st.matrix("b"), st.vector("v")
    assert sc.pprint(st.linalg.multi_dot([a, b, v])) == sc.pprint(a @ (b @ v))
    assert sc.pprint(st.linalg.multi_dot([v, a, b])) == sc.pprint((v @ a) @ b)
    arrays = [normal(2), normal(2, 7), normal(7, 1), normal(1, 5), normal(5)]
    assert_allclose(st.linalg.multi_dot(arrays).eval(), np.linalg.multi_dot(arrays))


def test_derivatives_of_least_squares_at_equal_singular_values(check_derivatives):
    def build(a, b):
        x, residuals, _, _ = st.linalg.lstsq(a, b)
        return st.concatenate([x, residuals])

    check_derivatives(build, np.eye(4, 2), normal(4))


def test_lstsq_leaves_only_rounding_in_an_ill_conditioned_fit():
    design, t = np.vander(np.linspace(0, 1, 100), 16), st.scalar("t")
    y = design.sum(1)
    fitted = design @ st.linalg.lstsq(t * design, y)[0]
    value, slope = sc.function([t], [fitted, sc.jacobian(fitted, t)], target="numpy")(1)
    assert_allclose(value, y, 1e-13)
    assert_allclose(slope, -y, 1e-7)
