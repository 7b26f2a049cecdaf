"""Linear algebra against NumPy and SciPy: values, stacks, two derivatives and errors."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor import linalg as la
from symcomp.tensor.variable import Variable
from symcomp.transforms import batching

rng = np.random.default_rng(0)


def general(*shape):
    """Matrices get distinct singular values near 1, so that differences are accurate."""
    values = rng.normal(size=shape)
    if len(shape) < 2:
        return values
    u, s, vh = np.linalg.svd(values, full_matrices=False)
    return u * np.linspace(0.7, 1.5, s.shape[-1]) @ vh


def positive(n):
    """Positive definite by either triangle, though the two differ."""
    a = general(n, n)
    return a @ a.T + n * np.eye(n) + 0.1 * general(n, n)


def declare(*arrays):
    return [st.tensor(dtype=a.dtype, shape=(None,) * a.ndim) for a in arrays]


def run(build, *arrays):
    inputs = declare(*arrays)
    return sc.function(inputs, build(*inputs), target="numpy")(*arrays)


def both(name, library=np.linalg, pick=lambda x: x, **options):
    return [lambda *x, m=m: pick(getattr(m, name)(*x, **options)) for m in (la, library)]


def complement(basis):
    return basis[:, 3:] @ basis[:, 3:].T


CASES = {
    "cholesky": (*both("cholesky"), positive(4)),
    "cholesky upper": (*both("cholesky", upper=True), positive(4)),
    "solve": (*both("solve"), general(4, 4), general(4, 2)),
    "solve vector": (*both("solve"), general(4, 4), general(4)),
    "solve transposed": (*both("solve", scipy.linalg, transposed=True), general(4, 4), general(4)),
    "inv": (*both("inv"), general(4, 4)),
    "det": (*both("det"), general(4, 4)),
    "slogdet": (*both("slogdet", pick=lambda r: r.sign * r.logabsdet), general(4, 4)),
    "eigh": (*both("eigh", pick=lambda r: r[1] ** 2 * r[0]), general(4, 4)),
    "eigvalsh": (*both("eigvalsh", UPLO="U"), general(4, 4)),
    "power": (*both("matrix_power", n=5), general(3, 3)),
    "negative power": (*both("matrix_power", n=-2), positive(3)),
    "qr complete": (*both("qr", pick=lambda r: complement(r.Q), mode="complete"), general(5, 3)),
    "qr complete r": (*both("qr", pick=lambda r: r.R, mode="complete"), general(5, 3)),
    "svd full u": (*both("svd", pick=lambda r: complement(r.U)), general(5, 3)),
    "svd full v": (*both("svd", pick=lambda r: complement(r.Vh.T)), general(3, 5)),
}
for shape in [(5, 3), (3, 5), (3, 3)]:
    for k in (0, 1):
        CASES[f"qr {shape} {k}"] = (*both("qr", pick=lambda r, k=k: r[k]), general(*shape))
    for k in (0, 2):
        pair = both("svd", pick=lambda r, k=k: r[k] ** 2, full_matrices=False)
        CASES[f"svd {shape} {k}"] = (*pair, general(*shape))
    CASES[f"svdvals {shape}"] = (*both("svdvals"), general(*shape))
    CASES[f"pinv {shape}"] = (*both("pinv"), general(*shape))
for lower in (False, True):
    for kind in ("pos", "sym"):
        pair = both("solve", scipy.linalg, assume_a=kind, lower=lower)
        CASES[f"solve {kind} {lower}"] = (*pair, positive(4), general(4, 2))
    for trans, unit in [(0, False), ("T", False), (0, True)]:
        pair = both("solve_triangular", scipy.linalg, lower=lower, trans=trans, unit_diagonal=unit)
        CASES[f"triangular {lower} {trans} {unit}"] = (*pair, positive(4), general(4))
    pair = [lambda c, b, m=m, lower=lower: m.cho_solve((c, lower), b) for m in (la, scipy.linalg)]
    CASES[f"cho_solve {lower}"] = (*pair, positive(4), general(4, 2))
for order in [None, 1, 2, 3, -2, 0.5, np.inf, -np.inf]:
    CASES[f"vector norm {order}"] = (*both("norm", ord=order, axis=1), general(3, 4))
for order in [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]:
    pair = both("norm", ord=order, axis=(2, 0), keepdims=True)
    CASES[f"matrix norm {order}"] = (*pair, general(3, 2, 4))


@pytest.mark.parametrize("name", CASES)
def test_values_in_both_precisions_and_batched(name):
    ours, reference, *arrays = CASES[name]
    assert_allclose(run(ours, *arrays), reference(*arrays), rtol=1e-9, atol=1e-12)
    single = run(ours, *(a.astype("float32") for a in arrays))
    assert single.dtype == "float32"
    assert_allclose(single, reference(*arrays), rtol=2e-3, atol=1e-4)
    inputs = declare(*arrays)
    for k, array in enumerate(arrays):
        lanes = np.stack([array, array + 0.01 * general(*array.shape)])
        stack = st.tensor(shape=lanes.shape)
        lifted = {inputs[k]._node: batching.Lifted(stack._node, True)}
        [result] = batching.Batcher(2).stacked([ours(*inputs)._node], lifted)
        found = Variable(result).eval(dict(zip([*inputs, stack], [*arrays, lanes])))
        expected = [reference(*arrays[:k], lane, *arrays[k + 1 :]) for lane in lanes]
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_in_both_modes(name, check_derivatives):
    ours, _, *arrays = CASES[name]
    check_derivatives(ours, *arrays)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 3), (2, 4, 3, 2)),
        ((2, 3, 3), (3,)),
        ((2, 1, 3, 3), (4, 3, 2)),
        ((4, 3, 3), (2, 1, 3, 1)),
    ],
)
def test_stacks_broadcast(left, right, check_derivatives):
    a, b = general(*left) + 4 * np.eye(3), general(*right)
    assert_allclose(run(la.solve, a, b), np.linalg.solve(a, b))
    check_derivatives(la.solve, a, b)


def test_a_stack_of_vectors():
    a, b = general(3, 3), general(5, 3)
    assert_allclose(run(lambda a, b: la.solve(a, b, b_ndim=1), a, b), np.linalg.solve(a, b.T).T)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0)])
@pytest.mark.parametrize("name", ["cholesky", "inv", "det", "eigvalsh", "svdvals", "pinv"])
def test_empty_matrices(name, shape):
    ours, reference = both(name)
    np.testing.assert_array_equal(
        run(ours, np.zeros(shape)), reference(np.zeros(shape)), strict=True
    )


def test_integers_are_computed_in_float64():
    a = np.array([[2, 1], [1, 3]], "int8")
    for name in ("inv", "det", "norm", "cholesky"):
        ours, reference = both(name)
        assert_allclose(run(ours, a), reference(a), strict=True)


@pytest.mark.parametrize(
    "matrix",
    [np.arange(9.0).reshape(3, 3), np.ones((3, 3)), np.zeros((3, 3)), np.eye(3, k=1), np.eye(3)],
)
def test_det_has_two_derivatives_at_singular_matrices(matrix):
    direction = general(3, 3)

    def slopes(determinant):
        a = st.matrix("a")
        slope = sc.grad(determinant(a), a)
        return sc.function([a], [slope, sc.grad((slope * direction).sum(), a)], target="numpy")

    def polynomial(a):
        return sum(
            a[0, j] * (a[1, j - 2] * a[2, j - 1] - a[1, j - 1] * a[2, j - 2]) for j in range(3)
        )

    assert_allclose(slopes(la.det)(matrix), slopes(polynomial)(matrix), atol=1e-12)


def test_repeated_values_do_not_spoil_the_slopes_that_exist():
    for total in (lambda a: la.eigh(a)[0].sum(), lambda a: la.svd(a).S.sum()):
        assert_allclose(run(lambda a, f=total: sc.grad(f(a), a), np.eye(3)), np.eye(3))
    assert_allclose(run(lambda a: sc.grad(la.pinv(a).sum(), a), np.eye(3)), -np.ones((3, 3)))


@pytest.mark.parametrize("order", [None, 1, 3, 0.5, np.inf])
def test_norms_have_slope_zero_at_zero(order):
    assert run(lambda x: sc.grad(la.norm(x, order), x), np.zeros(3)).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("build", "value", "words"),
    [
        (la.cholesky, [[1, 2], [2, 1]], "K is not positive definite"),
        (lambda a: la.solve(a, a, assume_a="pos"), [[1, 2], [2, 1]], "not positive definite"),
        (lambda a: sc.grad(la.cholesky(a).sum(), a), [[0]], "not positive definite"),
        (la.inv, [[1, 2], [2, 4]], "K is singular"),
        (lambda a: la.inv(a) @ a, [[1, 2], [2, 4]], "K is singular"),
        (lambda a: la.solve_triangular(a, a), [[1, 2], [2, 0]], "K is singular"),
        (la.det, [[1, 2, 3]], "K has 1 rows and 3 columns"),
        (la.svdvals, [[np.nan]], "did not converge"),
        (la.eigvalsh, [[np.inf]], "did not converge"),
    ],
)
def test_failures_name_the_matrix_and_the_line(build, value, words):
    a = st.matrix("K")
    with pytest.raises(np.linalg.LinAlgError, match=rf"(?s){words}.*test_linalg.py:\d+"):
        build(a).eval({a: value})


def test_wrong_arguments_are_refused():
    a, b = st.matrix("a"), st.vector("b")
    with pytest.raises(ValueError, match="cannot solve a, of 2 rows, for b, of 3"):
        la.solve(a, b).eval({a: np.eye(2), b: np.ones(3)})
    with pytest.raises(np.linalg.LinAlgError, match="b is 1-dimensional"):
        la.inv(b)
    with pytest.raises(ValueError, match="assume_a must be one of"):
        la.solve(a, b, assume_a="nice")
    with pytest.raises(ValueError, match="no matrix norm of order 3"):
        la.norm(a, 3)


@pytest.mark.parametrize("size", [None, 3])
def test_every_target_agrees_with_numpy(target, size):
    def results(m, a, b):
        return [
            *(m.cholesky(a), m.solve(b, a), m.inv(b), m.det(b), m.eigh(a)[0]),
            *(abs(m.qr(b)[1]), m.svd(b)[1], m.pinv(b)),
        ]

    a, b = (st.tensor(name, shape=(None, size, size)) for name in "ab")
    f = sc.function([a, b], results(la, a, b), target=target)
    values = np.stack([positive(3), positive(3)]), general(2, 3, 3)
    for found, expected in zip(f(*values), results(np.linalg, *values), strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        f(values[0] * [[[1]], [[-1]]], values[1])


def test_theanos_names():
    assert st.nlinalg.matrix_inverse is st.linalg.inv and st.slinalg.kron is st.kron
    assert st.nlinalg.diag is st.diag and st.logit is st.special.logit
    assert not hasattr(st.linalg, "schur")


def test_numpys_forms_mean_what_they_do_there():
    stack, square = np.arange(24.0).reshape(2, 3, 4), general(3, 3)
    for call, value in [
        (lambda m, a: m.trace(a), stack),
        (lambda m, a: m.trace(a, offset=1, dtype="float32"), stack),
        (lambda m, a: m.diagonal(a, offset=-1), stack),
        (lambda m, a: m.pinv(a, 1e-9, True), square),
        (lambda m, a: m.pinv(a, rtol=None), np.diag([1, 1e-7]).astype("float32")),
        (lambda m, a: m.pinv(a), np.ones((3, 3), "float32")),
    ]:
        for module in (la, np.linalg):
            found = run(lambda a, call=call, module=module: call(module, a), value)
            assert_allclose(found, call(np.linalg, value), rtol=1e-6, strict=True)


def test_forms_of_other_libraries_are_refused():
    a = st.matrix("a")
    with pytest.raises(TypeError, match="write hermitian=True"):
        la.pinv(a, True)
    with pytest.raises(TypeError, match="no generalized problem"):
        la.eigh(a, a)
