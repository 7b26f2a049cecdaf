"""The matrix exponential and block matrices against SciPy."""

import numpy as np
import pytest
import scipy.linalg

import symcomp as sc
import symcomp.tensor as st


@pytest.mark.too_large_to_simulate
def test_expm_of_a_stack_of_very_different_sizes(target):
    stack = np.random.default_rng(0).normal(size=(5, 4, 4))
    stack *= np.array([0, 1e-9, 0.3, 3, 30])[:, None, None]
    a = st.tensor3("a")
    found = sc.function([a], st.linalg.expm(a), target=target)(stack)
    for ours, theirs in zip(found, scipy.linalg.expm(stack)):
        np.testing.assert_allclose(ours, theirs, 0, 1e-12 * abs(theirs).max())


def test_expm_keeps_float32_and_refuses_other_shapes():
    assert st.linalg.expm(st.fmatrix()).dtype == "float32"
    np.testing.assert_allclose(st.linalg.expm([[0, 2], [0, 0]]).eval(), [[1, 2], [0, 1]])
    assert np.isnan(st.linalg.expm([[np.nan, 0], [0, 1]]).eval()[0, 0])
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        st.linalg.expm(np.ones((2, 3))).eval()


def test_derivatives(check_derivatives):
    a = np.random.default_rng(0).normal(size=(3, 3))
    check_derivatives(lambda a: st.linalg.block_diag(st.linalg.expm(a), a[0]), a)


def test_block_diag():
    blocks = [np.ones((2, 3), "int32"), 2.5, np.arange(2), np.zeros((0, 2)), np.eye(2)]
    inputs = [st.tensor(dtype=np.asarray(b).dtype, shape=(None,) * np.ndim(b)) for b in blocks]
    found = st.linalg.block_diag(*inputs).eval(dict(zip(inputs, blocks)))
    np.testing.assert_array_equal(found, scipy.linalg.block_diag(*blocks), strict=True)


@pytest.mark.parametrize("shape", [(0, 2, 2), (2, 0, 0)])
def test_expm_of_no_elements(shape):
    a = st.tensor3("a")
    assert st.linalg.expm(a).eval({a: np.zeros(shape)}).shape == shape
