"""SciPy's solvers of structured systems and matrix equations, and the functions built on them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from symcomp.graph.node import Node, Size, checked, outputs_of
from symcomp.ops import matrices, views
from symcomp.ops.formula import fn
from symcomp.ops.linalg import LU
from symcomp.ops.linalg_banded import BandedSolve
from symcomp.ops.linalg_composites import pivots
from symcomp.ops.linalg_equations import PolarFactor, SquareRoot, Sylvester
from symcomp.tensor import arithmetic, control, diagonals, shapes
from symcomp.tensor.broadcasting import broadcast_shape, expand, named, require_equal
from symcomp.tensor.creation import counting, ones
from symcomp.tensor.factorizations import cholesky, solve, solve_triangular
from symcomp.tensor.failures import Failure, OnError
from symcomp.tensor.indexing import take_along_axis, where
from symcomp.tensor.matrix_operands import as_floats, as_matrices, as_square, option, unless_regular
from symcomp.tensor.norms import matrix_norm
from symcomp.tensor.variable import Variable, as_tensor

# Gauss's rule of this degree gives log(I + x) and its derivatives to rounding, up to this norm.
_LOG_DEGREE, _LOG_RADIUS = 10, 0.25


def cho_factor(
    a: Any, lower: bool = False, *, check_finite: bool = True, on_error: OnError = "raise"
) -> tuple[Variable, bool]:
    """The pair that `cho_solve` takes. The factor is the upper one by default, as in SciPy."""
    return cholesky(a, lower, on_error=on_error), lower


def lu_factor(a: Any, *, check_finite: bool = True) -> tuple[Variable, Variable]:
    """Both factors of a square matrix in one, and the row that each row was exchanged with."""
    packed, order = map(Variable, outputs_of(LU()(as_square(as_floats(a)[0], "lu_factor"))))

    def find(rows: Variable, wanted: tuple[Variable, Variable]) -> tuple[Variable, Variable]:
        is_wanted = arithmetic.equal(rows, wanted[1][..., None])
        other = where(is_wanted, counting(order._node.shape[-1]), 0).sum(-1)
        return _exchanged(rows, wanted[0], other), other

    _, swaps = _over_rows(find, order)
    return packed, shapes.moveaxis(swaps, 0, -1).astype("int32")


def lu_solve(
    lu_and_piv: tuple[Any, Any],
    b: Any,
    trans: int = 0,
    *,
    check_finite: bool = True,
    b_ndim: int | None = None,
    on_error: OnError = "raise",
) -> Variable:
    """`solve`, given the pair from `lu_factor`. With `trans`, for the transposed matrix."""
    if not isinstance(lu_and_piv, tuple | list) or len(lu_and_piv) != 2:
        raise TypeError("lu_solve takes a pair: lu_solve((lu, piv), b)")
    packed, swaps, right = map(as_tensor, (*lu_and_piv, b))
    swaps = shapes.specify_shape(swaps, [*[None] * (swaps.ndim - 1), packed.shape[-1]])
    order, _ = _over_rows(lambda rows, pair: (_exchanged(rows, *pair), None), swaps)
    core = b_ndim or min(right.ndim, 2)

    def shuffled(x: Variable, order: Variable) -> Variable:
        x = shapes.specify_shape(
            x, [packed.shape[-1] if k == core else None for k in range(x.ndim, 0, -1)]
        )
        order = order[..., None] if core == 2 else order
        rank = max(x.ndim, order.ndim)
        return take_along_axis(as_tensor(x, ndim=rank), as_tensor(order, ndim=rank), -core)

    def half(x: Variable, lower: bool) -> Variable:
        return solve_triangular(packed, x, trans, lower, lower, b_ndim=core, on_error=on_error)

    if trans in (0, "N"):
        return half(half(shuffled(right, order), True), False)
    return shuffled(half(half(right, False), True), order.argsort(-1))


def _over_rows(step: Any, indices: Variable) -> tuple[Variable, Any]:
    """A loop that starts with the rows in order, and gets the number and the index of each."""
    numbers = counting(indices._node.shape[-1])
    start = shapes.broadcast_to(numbers, indices.shape)
    return control.loop(step, start, (numbers, shapes.moveaxis(indices, -1, 0)))


def _exchanged(rows: Variable, i: Variable, other: Variable) -> Variable:
    numbers, j = counting(rows._node.shape[-1]), other[..., None]
    sources = where(
        arithmetic.equal(numbers, i), j, where(arithmetic.equal(numbers, j), i, numbers)
    )
    return take_along_axis(rows, sources)


def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    *,
    check_finite: bool = True,
    b_ndim: int | None = None,
    on_error: OnError = "raise",
) -> Variable:
    """`solve` for the matrix with ``a[i, j] == ab[u + i - j, j]``, in time linear in its size.

    `l_and_u` holds the numbers of diagonals below and above the main one, as Python integers.
    """
    lower, upper = map(operator.index, l_and_u)
    if lower < 0 or upper < 0:
        raise ValueError(f"a band cannot have {l_and_u} diagonals")
    given, right = as_floats(ab, b)
    core = b_ndim or min(right.ndim, 2)
    if core not in (1, 2) or right.ndim < core:
        raise ValueError(f"cannot solve for {Variable(right)} with b_ndim={b_ndim}")
    columns = views.insert_axes(right, {right.ndim: 1}) if core == 1 else right
    n = as_matrices(given, "solve_banded").shape[-1]
    band, columns = _stacked(
        _sized(given, lower + upper + 1, n), _sized(columns, n, columns.shape[-1])
    )
    x = _unless_nan(
        BandedSolve(lower, upper)(band, columns),
        f"the band {named(given)} is singular, or the system holds NaN",
        on_error,
    )
    return x[..., 0] if core == 1 else x


def solve_sylvester(a: Any, b: Any, q: Any, *, on_error: OnError = "raise") -> Variable:
    """The `x` with ``a @ x + x @ b == q``. `a` and ``-b`` must have no eigenvalue in common."""
    left, right, given = as_floats(a, b, q)
    left, right = (as_square(x, "solve_sylvester") for x in (left, right))
    given = _sized(as_matrices(given, "solve_sylvester"), left.shape[-1], right.shape[-1])
    message = f"the matrix equation in {named(left)} has no single solution, or is not finite"
    return _unless_nan(Sylvester()(*_stacked(left, right, given)), message, on_error)


def solve_continuous_lyapunov(a: Any, q: Any, *, on_error: OnError = "raise") -> Variable:
    """The `x` with ``a @ x + x @ a.T == q``."""
    return solve_sylvester(a, shapes.matrix_transpose(a), q, on_error=on_error)


def solve_discrete_lyapunov(
    a: Any, q: Any, method: str | None = None, *, on_error: OnError = "raise"
) -> Variable:
    """The `x` with ``a @ x @ a.T - x + q == 0``. Each `method` means the bilinear transform."""
    option("method", method, dict.fromkeys([None, "direct", "bilinear"]))
    given, right = as_floats(a, q)
    matrix = Variable(as_square(given, "solve_discrete_lyapunov"))
    unit = diagonals.eye(matrix.shape[-1], dtype=matrix.dtype)

    def divided(x: Variable) -> Variable:
        return solve(matrix + unit, x, b_ndim=2, on_error=on_error)

    noise = divided(divided(Variable(right)).mT).mT
    return solve_continuous_lyapunov(divided(matrix - unit), -2 * noise, on_error=on_error)


def sqrtm(A: Any, *, on_error: OnError = "raise") -> Variable:
    """The principal square root. Raises `LinAlgError` if that is complex or does not exist."""
    given = as_square(as_floats(A)[0], "sqrtm")
    message = (
        f"the square root of {named(given)} is complex, as an eigenvalue is negative; "
        "or it is too singular for one, or not finite"
    )
    return _unless_nan(SquareRoot()(given), message, on_error)


def logm(A: Any, *, on_error: OnError = "raise") -> Variable:
    """The principal logarithm. Raises `LinAlgError` if that is complex, or `A` is singular."""
    matrix = as_square(as_floats(A)[0], "logm")
    given = Variable(unless_regular(pivots(matrix), matrix, "nan").spoil(matrix))
    unit = diagonals.eye(given.shape[-1], dtype=given.dtype)

    def is_far(excess: Variable) -> Variable:
        return matrix_norm(excess, keepdims=True, ord=1) > _LOG_RADIUS

    def take_root(carry: tuple[Variable, ...]) -> tuple[Variable, ...]:
        old, excess, power = carry
        root, far = sqrtm(old, on_error="nan"), is_far(excess)
        # This is `root - unit`, without the cancellation.
        smaller = solve(root + unit, excess, b_ndim=2, on_error="nan")
        return where(far, root, old), where(far, smaller, excess), where(far, 2 * power, power)

    start = given, given - unit, ones([*given.shape[:-2], 1, 1], given.dtype)
    most = np.finfo(given.dtype).maxexp - 1
    _, excess, power = control.while_loop(lambda x: is_far(x[1]).any(), take_root, start, most)
    points, weights = (x.astype(given.dtype) for x in np.polynomial.legendre.leggauss(_LOG_DEGREE))
    systems = unit + (1 + points[:, None, None]) / 2 * excess[..., None, :, :]
    terms = solve(systems, excess[..., None, :, :], on_error="nan")
    value = power * (weights[:, None, None] / 2 * terms).sum(-3)
    message = (
        f"the logarithm of {named(matrix)} is complex, as an eigenvalue is negative; "
        "or it is singular, or not finite"
    )
    return _unless_nan(
        matrices.spoiled(value._node, is_far(excess)[..., 0, 0]._node), message, on_error
    )


def polar(a: Any, side: str = "right", *, on_error: OnError = "raise") -> tuple[Variable, Variable]:
    """`u` with orthonormal columns or rows, and semidefinite `p`: ``u @ p`` or ``p @ u`` is `a`."""
    left = option("side", side, {"right": False, "left": True})
    given = as_matrices(as_floats(a)[0], "polar")
    matrix = Variable(given)
    u = Variable(PolarFactor()(given))
    if given.shape[-2] != given.shape[-1]:
        turned = Variable(PolarFactor()(matrix.mT._node)).mT
        u = control.ifelse(matrix.shape[-2] < matrix.shape[-1], turned, u)
    u = _unless_nan(u._node, f"the matrix {named(given)} is not finite", on_error)
    p = matrix @ u.mT.conj() if left else u.mT.conj() @ matrix
    return u, p / 2 + p.mT.conj() / 2


def _sized(x: Node, rows: Size, columns: Size) -> Node:
    checks = [
        require_equal(own, size, f"{named(x)} has {{0}} {what}, but the equation needs {{1}}")
        for own, size, what in zip(x.shape[-2:], (rows, columns), ("rows", "columns"))
    ]
    return checked(views.conform(x, (*x.shape[:-2], rows, columns)), *checks)


def _stacked(*operands: Node) -> list[Node]:
    """Matrices, with their leading axes broadcast together."""
    stack, checks = broadcast_shape(operands, "solve", "with", core=2)
    return [checked(expand(x, (*stack, *x.shape[-2:])), *checks) for x in operands]


def _unless_nan(x: Node, message: str, on_error: OnError) -> Variable:
    return Variable(
        Failure.unless(matrices.over_last("min", ~fn.isnan(x)), message, on_error).result(x)
    )
