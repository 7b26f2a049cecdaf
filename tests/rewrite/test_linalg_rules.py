"""The rules for inverses, determinants and small factorizations."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.traverse import toposort
from symcomp.rewrite.engine import rewrite
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.linalg_rules import inline_small_factorizations
from symcomp.rewrite.phases import phases, run_phases
from symcomp.tensor import linalg as la
from symcomp.tensor.variable import Variable

rng = np.random.default_rng(0)


def rewritten(*outputs):
    program = lift_checks([x._node for x in outputs])
    return run_phases(program, phases(stabilize=True, fastmath=False))


def census(roots):
    return Counter(node.op.label for node in toposort(roots))


@pytest.mark.parametrize("shape", [(3,), (3, 3)])
@pytest.mark.parametrize(
    "build", [lambda i, b: i @ b, lambda i, b: i.T @ b, lambda i, b: b @ i, lambda i, b: b @ i.T]
)
def test_a_product_with_an_inverse_is_a_solve(build, shape):
    a, b = st.matrix(), st.tensor(shape=[None] * len(shape))
    result, matrix, right = build(la.inv(a), b), rng.normal(size=(3, 3)), rng.normal(size=shape)
    assert census(rewritten(result).roots)["matmul"] == 0
    assert_allclose(result.eval({a: matrix, b: right}), build(np.linalg.inv(matrix), right))


def test_the_logarithm_of_a_determinant_does_not_overflow():
    a, big = st.matrix(), 1e200 * np.eye(3)
    total = st.log(la.det(a))
    f = sc.function([a], [total, st.log(abs(la.det(a)))], target="numpy")
    size = 3 * np.log(1e200)
    assert_allclose([f(big), f(-big), f(0 * big)], [[size, size], [np.nan, size], [-np.inf] * 2])
    assert_allclose(sc.grad(total, a).eval({a: big}), np.eye(3) / 1e200)


def test_values_gradients_and_checks_share_one_factorization():
    x, b = st.matrix(), st.vector()
    a = st.exp(x)
    cost = st.log(la.det(a)) + b @ la.inv(a) @ b + la.solve(a, b).sum()
    assert census(rewritten(cost, *sc.grad(cost, [x, b])).roots)["lu"] == 1


@pytest.mark.parametrize(("n", "calls"), [(4, 0), (7, 2)])
def test_small_factorizations_are_inlined(n, calls):
    a, matrix = st.matrix(shape=(n, n)), rng.normal(size=(n, n))
    [root] = rewritten(la.solve(a, la.cholesky(a @ a.T))).values
    [root] = rewrite([root], [inline_small_factorizations])
    found = census([root])
    assert (found["lu"] + found["cholesky"], found["triangular_solve"]) == (calls, calls)
    expected = np.linalg.solve(matrix, np.linalg.cholesky(matrix @ matrix.T))
    assert_allclose(Variable(root).eval({a: matrix}), expected)
