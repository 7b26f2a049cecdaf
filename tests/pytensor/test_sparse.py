"""Sparse matrices as arguments, constants and results, in operations with and without a row."""

import numpy as np
import pytest
import scipy.sparse

import symcomp as sc
import symcomp.tensor as st

pytest.importorskip("pymc", reason="needs the pymc extra, and so Python 3.12")

import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt

from symcomp.pytensor import from_pytensor

DENSE = np.array([[1.0, 0, 2], [0, 0, 3], [4, 5, 0]])


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_values_and_gradients(layout):
    a, b, v = ps.matrix(layout, dtype="float64"), pt.dmatrix(), pt.dvector()
    matrix = getattr(scipy.sparse, f"{layout}_matrix")(DENSE)
    built = ps.CSM(layout)(pt.exp(v), matrix.indices, matrix.indptr, matrix.shape)
    outputs = [ps.dot(a, b), ps.dot(b[0], matrix), ps.structured_dot(built, b), ps.sp_sum(a, 0)]
    outputs += [a * b, built + a.T, ps.diag(a)]
    outputs += [ps.vstack([built, a], layout), ps.csr_from_dense(b), ps.dot(a, a)]  # performed
    dense = [ps.dense_from_sparse(y) if hasattr(y, "format") else y for y in outputs]
    slopes = pt.grad(sum(pt.sin(y).sum() for y in dense), [b, v])
    outputs.append(a + b)
    values = matrix, DENSE.T + 0.5, np.linspace(0, 1, 5)
    found, expected = (
        pytensor.function([a, b, v], [*outputs, *slopes], mode=mode)(*values)
        for mode in ("SYMCOMP", "FAST_COMPILE")
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert type(ours) is type(theirs) and abs(ours - theirs).max() < 1e-12

    inputs = [sc.sparse.csr_matrix("a"), st.matrix("b"), st.vector("v")]
    cost = sum(st.sin(y).sum() for y in from_pytensor(dense, dict(zip([a, b, v], inputs))))
    f = sc.function(inputs, sc.grad(cost, inputs[1:]), target="numpy")
    for ours, theirs in zip(f(*values), expected[-2:], strict=True):
        np.testing.assert_allclose(ours, theirs)
