"""Factorizations, and the solves, inverses and determinants that rest on them."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import COMPLEX, accumulator
from symcomp.graph.node import Node, checked, outputs_of
from symcomp.ops import linalg_composites as composites
from symcomp.ops import matrices, views
from symcomp.ops.complex_factorizations import Eig
from symcomp.ops.complex_matrices import embedded, hermitian
from symcomp.ops.complex_parts import REAL, Parts
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import Cholesky, Solver, TriangularSolve
from symcomp.ops.linalg_determinants import Det, DetSign, LogAbsDet, with_sign_of_order
from symcomp.ops.linalg_orthogonal import SVD, Eigh
from symcomp.ops.linalg_positive import PositiveSolve
from symcomp.ops.linalg_qr import QR
from symcomp.ops.matmul import matmul
from symcomp.ops.reduction import ArgReduce
from symcomp.tensor import arithmetic
from symcomp.tensor.broadcasting import broadcast_shape, broadcast_to, expand, named, require_equal
from symcomp.tensor.complex_numbers import squared_size
from symcomp.tensor.creation import ones
from symcomp.tensor.failures import Failure, OnError
from symcomp.tensor.joining import concatenate
from symcomp.tensor.matrix_operands import as_floats, as_matrices, as_square, option, unless_regular
from symcomp.tensor.shapes import specify_shape
from symcomp.tensor.variable import Variable, as_tensor

_STRUCTURES = {"gen": "gen", "general": "gen", "pos": "pos", "positive definite": "pos"}
_STRUCTURES |= {"sym": "sym", "symmetric": "sym", "her": "her", "hermitian": "her"}
_STRUCTURES |= {"lower triangular": "lower", "upper triangular": "upper"}
_TRANSPOSES = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}


class SlogdetResult(NamedTuple):
    sign: Variable
    logabsdet: Variable


class EigResult(NamedTuple):
    eigenvalues: Variable
    eigenvectors: Variable


class EighResult(NamedTuple):
    eigenvalues: Variable
    eigenvectors: Variable


class QRResult(NamedTuple):
    Q: Variable
    R: Variable


class SVDResult(NamedTuple):
    U: Variable
    S: Variable
    Vh: Variable


def cholesky(
    a: Any,
    lower: bool = True,
    *,
    upper: bool = False,
    check_finite: bool = True,
    on_error: OnError = "raise",
) -> Variable:
    """The lower factor `L` with ``L @ L.T == a``, or the upper one, ``L.T``.

    Only that triangle of `a` is read, and only it gets a gradient. Raises `LinAlgError` unless
    `a` is positive definite; with ``on_error="nan"``, such a matrix of a stack gives NaN instead.
    `check_finite` is accepted for SciPy's sake, and changes nothing.
    """
    lower = lower and not upper
    given = as_square(as_floats(a)[0], "cholesky")
    matrix = _flipped(given, not lower)
    failure = _unless_positive(matrix, given, on_error)
    # NaN goes in and not on the result, so that rules still see a factor.
    factor = _flipped(Cholesky()(failure.spoil(matrix)), not lower)
    return Variable(checked(factor, failure.check))


def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    *,
    assume_a: str | None = "gen",
    transposed: bool = False,
    check_finite: bool = True,
    b_ndim: int | None = None,
    on_error: OnError = "raise",
) -> Variable:
    """The `x` with ``a @ x == b``. Raises `LinAlgError` if `a` is singular.

    Parameters
    ----------
    lower : bool
        For a symmetric `a`, read its lower triangle and not its upper one.
    assume_a : {"gen", "sym", "her", "pos", "lower triangular", "upper triangular"}
        What is known of `a`. "pos" takes half the time, and raises unless it holds.
    transposed : bool
        Solve ``a.T @ x == b``.
    b_ndim : {1, 2}, optional
        Whether `b` is a stack of vectors or of matrices. By default only a 1-d `b` is a vector.
    on_error : {"raise", "nan"}
        With "nan", each system that fails has a solution of NaN, and nothing is raised.
    """
    structure = option("assume_a", assume_a or "gen", _STRUCTURES)
    if structure in ("lower", "upper"):
        lower = structure == "lower"
        return solve_triangular(a, b, int(transposed), lower, b_ndim=b_ndim, on_error=on_error)
    given, right = as_floats(a, b)
    matrix = given = as_square(given, "solve")
    if structure == "pos":
        matrix = _conjugated(_flipped(given, not lower), bool(lower) == bool(transposed))
        failure = _unless_positive(matrix, given, on_error)
        return _solved(PositiveSolve(), matrix, right, b_ndim, failure)
    if structure == "sym":
        matrix = matrices.mirrored(_flipped(given, not lower))
    elif structure == "her":
        matrix = _hermitian(_conjugated(_flipped(given, not lower), not lower))
    failure = unless_regular(_pivots(matrix), given, on_error)
    return _solved(composites.Solve(bool(transposed)), matrix, right, b_ndim, failure)


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
    b_ndim: int | None = None,
    on_error: OnError = "raise",
) -> Variable:
    """`solve` for a triangular `a`, as ``scipy.linalg.solve_triangular``."""
    transposed = option("trans", trans, _TRANSPOSES)
    given, right = as_floats(a, b)
    given = as_square(given, "solve_triangular")
    failure = unless_regular(matrices.diagonal(given), given, on_error)
    op = TriangularSolve(bool(lower) != transposed, bool(unit_diagonal))
    matrix = _conjugated(_flipped(given, transposed), trans in (2, "C"))
    return _solved(op, matrix, right, b_ndim, Failure() if op.unit else failure)


def cho_solve(
    c_and_lower: tuple[Any, bool],
    b: Any,
    *,
    check_finite: bool = True,
    b_ndim: int | None = None,
    on_error: OnError = "raise",
) -> Variable:
    """`solve`, given the pair of a Cholesky factor and whether it is the lower one."""
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise TypeError("cho_solve takes a pair: cho_solve((factor, lower), b)")
    factor, lower = c_and_lower
    b_ndim = b_ndim or min(as_tensor(b).ndim, 2)
    half = solve_triangular(
        factor, b, "N" if lower else "C", lower, b_ndim=b_ndim, on_error=on_error
    )
    return solve_triangular(
        factor, half, "C" if lower else "N", lower, b_ndim=b_ndim, on_error=on_error
    )


def inv(a: Any, *, on_error: OnError = "raise") -> Variable:
    """The inverse. Raises `LinAlgError` if `a` is singular. ``inv(a) @ b`` becomes a solve."""
    matrix = as_square(as_floats(a)[0], "inv")
    failure = unless_regular(_pivots(matrix), matrix, on_error)
    return Variable(checked(composites.Inverse()(failure.spoil(matrix)), failure.check))


def det(a: Any) -> Variable:
    """The determinant. Its derivatives are right for all real matrices, even singular ones."""
    matrix = as_square(as_floats(a)[0], "det")
    if matrix.dtype in COMPLEX:
        return _signed_product(Variable(composites.pivots(matrix)), matrix)
    return Variable(Det()(matrix))


def _signed_product(factors: Variable, matrix: Node) -> Variable:
    return Variable(with_sign_of_order(Term(factors.prod(-1)._node), matrix).node)


def slogdet(a: Any) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its absolute value."""
    matrix = as_square(as_floats(a)[0], "slogdet")
    if matrix.dtype in COMPLEX:
        pivots = Variable(composites.pivots(matrix))
        phase = _signed_product(arithmetic.sign(pivots), matrix)
        return SlogdetResult(phase, arithmetic.log(abs(pivots)).sum(-1))
    sign, logarithm = DetSign()(matrix), LogAbsDet()(matrix)
    return SlogdetResult(Variable(sign), Variable(logarithm))


def eig(a: Any, *, on_error: OnError = "raise") -> EigResult:
    """The eigenvalues, in no set order, and unit eigenvectors as columns. Both are complex.

    The largest element of each vector is real and positive.
    """
    matrix = as_square(as_floats(a)[0], "eig")
    values, vectors = _converged(Eig(vectors=True)(matrix), "eigenvalues", matrix, on_error)
    lengths = arithmetic.sqrt(squared_size(vectors).sum(-2))
    return EigResult(values, vectors * (_unturning(vectors) / lengths)[..., None, :])


def eigvals(a: Any, *, on_error: OnError = "raise") -> Variable:
    """The eigenvalues of `eig` alone."""
    matrix = as_square(as_floats(a)[0], "eigvals")
    return _converged(Eig(vectors=False)(matrix), "eigenvalues", matrix, on_error)[0]


def eigh(a: Any, UPLO: str = "L", *, on_error: OnError = "raise") -> EighResult:
    """Increasing eigenvalues, and eigenvectors as columns, from one triangle of a Hermitian `a`."""
    values, vectors = _eigen(a, UPLO, on_error, vectors=True)
    if vectors.dtype in COMPLEX:
        vectors = vectors * _unturning(vectors)[..., None, :]
    return EighResult(values, vectors)


def eigvalsh(a: Any, UPLO: str = "L", *, on_error: OnError = "raise") -> Variable:
    """The eigenvalues of `eigh` alone."""
    return _eigen(a, UPLO, on_error, vectors=False)[0]


def qr(a: Any, mode: str = "reduced", *, on_error: OnError = "raise") -> Any:
    """Orthogonal `Q` and upper triangular `R`. `mode` is "reduced", "complete", or "r" for `R`.

    It never raises. With ``on_error="nan"``, a matrix that is not finite gives nothing but NaN.
    """
    complete = option("mode", mode, {"reduced": False, "complete": True, "r": False})
    matrix = as_matrices(as_floats(a)[0], "qr")
    failure = Failure.unless(matrices.over_last("min", fn.isfinite(matrix)), "", on_error)
    factors = QRResult(*(Variable(failure.spoil(x)) for x in outputs_of(QR(complete)(matrix))))
    return factors.R if mode == "r" else factors


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    on_error: OnError = "raise",
) -> Any:
    """`U`, decreasing singular values `S`, and `Vh`; only `S` unless `compute_uv`.

    If `hermitian`, only the lower triangle is read.
    """
    matrix = as_matrices(as_floats(a)[0], "svd")
    matrix = _hermitian(as_square(matrix, "svd")) if hermitian else matrix
    op = SVD(bool(compute_uv), bool(compute_uv and full_matrices))
    s, *vectors = _converged(op(matrix), "singular values", matrix, on_error)
    if vectors and matrix.dtype in COMPLEX:
        u, vh = vectors
        turns = _unturning(u)
        rest = ones([*vh.shape[:-2], vh.shape[-2] - s.shape[-1]], vh.dtype)
        back = concatenate([turns[..., : s.shape[-1]].conj(), rest], -1)
        vectors = [u * turns[..., None, :], specify_shape(back, vh.shape[:-1])[..., None] * vh]
    return SVDResult(vectors[0], s, vectors[1]) if compute_uv else s


def svdvals(x: Any, /, *, on_error: OnError = "raise") -> Variable:
    """The singular values of `svd` alone."""
    return svd(x, compute_uv=False, on_error=on_error)


def pinv(
    a: Any,
    rcond: Any = None,
    hermitian: bool = False,
    *,
    rtol: Any = 1e-15,
    on_error: OnError = "raise",
) -> Variable:
    """The pseudo-inverse. Singular values up to `rcond` or `rtol` times the largest count as 0.

    An `rtol` of None means the longer side times the machine epsilon. If `hermitian`, only the
    lower triangle is read.
    """
    if isinstance(rcond, bool | np.bool_):
        raise TypeError(f"the second argument of pinv is rcond; write hermitian={rcond}")
    given = as_matrices(as_floats(a)[0], "pinv")
    if rcond is None and rtol is None:
        rtol = Variable(sizes.size_node(sizes.maximum(*given.shape[-2:])))
        rtol = rtol * float(np.finfo(given.dtype).eps)
    # As in NumPy, this works in float64: float32's rounding errors would pass for singular values.
    matrix = _hermitian(as_square(given, "pinv")) if hermitian else given
    matrix = Cast(accumulator(given.dtype))(matrix)
    cutoff = Cast("float64")(as_tensor(rtol if rcond is None else rcond)._node)
    inverse = composites.PseudoInverse()(
        matrix, broadcast_to(cutoff, given.shape[:-2], "the stack")
    )
    factors = SVD(vectors=True)(_as_real(matrix))
    failure = _unless_converged(factors, "singular values", given, on_error)
    return Variable(failure.result(Cast(given.dtype)(inverse)))


def matrix_power(a: Any, n: int, *, on_error: OnError = "raise") -> Variable:
    """A square matrix to a fixed integer power, by repeated squaring."""
    left = operator.index(n)
    square = as_square(
        (inv(a, on_error=on_error) if left < 0 else as_tensor(a))._node, "matrix_power"
    )
    result, left = None, abs(left)
    while left:
        if left & 1:
            result = square if result is None else matmul(result, square)
        square, left = matmul(square, square), left >> 1
    return Variable(result or checked(matrices.identity(square.type), square))


def _flipped(a: Node, flip: bool) -> Node:
    return views.swap_last(a) if flip else a


def _conjugated(a: Node, conjugate: bool) -> Node:
    return Parts.of(a).conj().node if conjugate and a.dtype in COMPLEX else a


def _hermitian(a: Node) -> Node:
    return hermitian(Parts.of(a)).node if a.dtype in COMPLEX else matrices.mirrored(a)


def _as_real(a: Node) -> Node:
    """The matrix that a solve or an inverse of `a` factors."""
    return embedded(Parts.of(a)) if a.dtype in COMPLEX else a


def _pivots(a: Node) -> Node:
    return composites.pivots(_as_real(a))


def _unturning(vectors: Variable) -> Variable:
    """For each column, the factor of size 1 that makes its largest element positive."""
    node, rows = vectors._node, vectors.ndim - 2
    largest = ArgReduce("max", rows)(abs(vectors)._node)
    is_largest = fn.equal(
        matrices.coordinates(node.shape)[0], matrices.per_column(largest, node.shape)
    )
    return arithmetic.sign(Variable(fn.where(is_largest, node, 0).node).sum(-2)).conj()


def _unless_positive(matrix: Node, given: Node, on_error: OnError) -> Failure:
    message = f"the matrix {named(given)} is not positive definite"
    pivots = matrices.diagonal(Cholesky()(matrix))
    return Failure.unless(
        Term(REAL(pivots) if pivots.dtype in COMPLEX else pivots) > 0, message, on_error
    )


def _unless_converged(bundle: Node, what: str, given: Node, on_error: OnError) -> Failure:
    message = f"the {what} of {named(given)} did not converge; does it hold NaN or infinity?"
    return Failure.unless(~fn.isnan(outputs_of(bundle)[0]), message, on_error)


def _converged(bundle: Node, what: str, given: Node, on_error: OnError) -> list[Variable]:
    failure = _unless_converged(bundle, what, given, on_error)
    return [Variable(failure.result(x)) for x in outputs_of(bundle)]


def _eigen(a: Any, triangle: str, on_error: OnError, vectors: bool) -> list[Variable]:
    if not isinstance(triangle, str):
        raise TypeError('the second argument is UPLO, "L" or "U"; there is no generalized problem')
    upper = option("UPLO", triangle.upper(), {"L": False, "U": True})
    given = as_square(as_floats(a)[0], "eigh")
    matrix = _conjugated(_flipped(given, upper), upper)
    return _converged(Eigh(vectors)(matrix), "eigenvalues", given, on_error)


def _solved(op: Solver, a: Node, b: Node, b_ndim: int | None, failure: Failure) -> Variable:
    """A solver applied with broadcasting. Matrices that `b` alone stacks up are factored once."""
    core = min(b.ndim, 2) if b_ndim is None else b_ndim
    if core not in (1, 2) or b.ndim < core:
        raise ValueError(
            f"cannot solve for {Variable(b)}, of {b.ndim} dimensions, with b_ndim={b_ndim}"
        )
    n, rows = a.shape[-1], b.shape[-core]
    message = f"cannot solve {named(a)}, of {{0}} rows, for {named(b)}, of {{1}}"
    fits = require_equal(n, rows, message)
    columns = views.insert_axes(b, {b.ndim: 1}) if core == 1 else b
    stack, checks = broadcast_shape([a, columns], "solve", "for", core=2)
    columns = views.conform(columns, views.replaced(columns.shape, columns.ndim - 2, n))
    columns = expand(columns, (*stack, *columns.shape[-2:]))
    # NaN in `a` spoils the derivative by it, but a library need not spread that to all of `x`.
    a = expand(failure.spoil(a), (*stack[len(stack) - (a.ndim - 2) :], n, n))
    if failure.failed is not None:
        columns = matrices.spoiled(columns, expand(failure.failed, stack))
    x = op.for_many(a, columns)
    return Variable(
        checked(views.reshape(x, x.shape[:-1]) if core == 1 else x, fits, *checks, failure.check)
    )
