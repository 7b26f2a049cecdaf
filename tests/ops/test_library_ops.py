"""The other forms of the factorizations and convolutions agree with their NumPy forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.node import outputs_of
from symcomp.graph.sizes import size_nodes
from symcomp.ops import matrices
from symcomp.ops.convolution import Convolve, ConvolveToInput, ConvolveToKernels
from symcomp.ops.linalg import LU, Cholesky, TriangularSolve
from symcomp.tensor.variable import Variable
from symcomp.transforms.batching import vectorize

rng = np.random.default_rng(0)


def node(array):
    return st.constant(array)._node


def value(node):
    return Variable(node).eval()


@pytest.mark.parametrize("stack", [(), (7,)])
@pytest.mark.parametrize("n", [1, 2, 5])
def test_unrolled_factorizations(n, stack):
    a, b = rng.normal(size=(*stack, n, n)), rng.normal(size=(*stack, n, 3))
    calls = [(Cholesky(), node(a @ a.mT + np.triu(a, 1)))]
    calls += [(TriangularSolve(*flags), node(a), node(b)) for flags in np.ndindex(2, 2)]
    for op, *inputs in calls:
        assert_allclose(value(op.unrolled(*inputs)), value(op(*inputs)), rtol=1e-9)
    for matrix in map(node, [a, a * (np.arange(n) != 1), 0 * a]):
        for ours, library in zip(LU().unrolled(matrix), outputs_of(LU()(matrix))):
            assert_allclose(value(ours), value(library), rtol=1e-9, strict=True)


def test_a_failure_shows_on_the_diagonal_of_its_own_matrix():
    a = node([np.eye(2), [[1, 2], [2, 1]], [[1, 1], [1, 1]]])
    for factor in (Cholesky()(a), Cholesky().unrolled(a)):
        assert (value(matrices.diagonal(factor)) > 0).all(1).tolist() == [True, False, False]


def test_lu_has_derivatives(check_derivatives):
    def packed(a):
        return Variable(outputs_of(LU()(st.specify_shape(a, (2, 3, 3))._node))[0])

    check_derivatives(packed, rng.normal(size=(2, 3, 3)) + 4 * np.eye(3)[::-1])


@pytest.mark.parametrize("kind", [Convolve, ConvolveToInput, ConvolveToKernels])
def test_convolutions_batch(kind):
    op, x, k, y = kind((2, 1), (1, 2)), (2, 3, 8, 7), (4, 3, 3, 2), (2, 4, 3, 5)
    *shapes, result = {Convolve: (x, k, y), ConvolveToInput: (y, k, x)}.get(kind, (x, y, k))
    plane = [] if kind is Convolve else size_nodes(result[2:])
    inputs = [st.tensor(shape=shape) for shape in shapes]
    nodes = [x._node for x in inputs]
    lanes = [rng.normal(size=(3, *shape)) for shape in shapes]
    convolved = op(*nodes, *plane)
    f = sc.function(inputs, Variable(convolved), target="numpy")
    for varying in ([0], [1], [0, 1]):
        expected = [f(*(lanes[j][i * (j in varying)] for j in (0, 1))) for i in range(3)]
        [found] = vectorize([convolved], {nodes[j]: node(lanes[j]) for j in varying}, 3)
        given = {x: lane[0] for x, lane in zip(inputs, lanes)}
        assert_allclose(Variable(found).eval(given), expected, atol=1e-12)
