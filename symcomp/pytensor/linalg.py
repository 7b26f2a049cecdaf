"""The rows of linear algebra and transforms. As in PyTensor, a failed factorization gives NaN."""

from __future__ import annotations

from typing import Any

import symcomp.tensor as st
from symcomp.pytensor.conversion import ROWS

la = st.linalg
NAN: dict[str, Any] = {"on_error": "nan"}


def _solve(op: Any, node: Any, a: Any, b: Any) -> Any:
    if op.assume_a == "tridiagonal":
        above, below = st.pad(st.diagonal(a, 1), (1, 0)), st.pad(st.diagonal(a, -1), (0, 1))
        bands = st.stack([above, st.diagonal(a), below])
        return la.solve_banded((1, 1), bands, b, b_ndim=op.b_ndim, **NAN)
    kind = {"her": "sym", "sym": "sym", "pos": "pos"}.get(op.assume_a, "gen")
    return la.solve(a, b, op.lower, assume_a=kind, b_ndim=op.b_ndim, **NAN)


def _eigh(op: Any, node: Any, a: Any, b: Any = None) -> Any:
    function = la.eigh if len(node.outputs) == 2 else la.eigvalsh
    return function(a, "L" if op.lower else "U", **NAN) if b is None else NotImplemented


def _qr(op: Any, node: Any, a: Any) -> Any:
    mode = {"full": "complete", "economic": "reduced"}.get(op.mode)
    return la.qr(a, mode, **NAN) if mode and not op.pivoting else NotImplemented


def _lu_factor(op: Any, node: Any, a: Any) -> Any:
    packed, swaps = la.lu_factor(a)
    return st.where(st.diagonal(packed).all(), packed, st.nan), swaps


def _rfft(op: Any, node: Any, x: Any, lengths: Any) -> Any:
    spectrum = st.fft.rfftn(x, [lengths[k] for k in range(x.ndim - 1)], range(1, x.ndim))
    return st.stack([spectrum.real, spectrum.imag], -1)


def _irfft(op: Any, node: Any, x: Any, lengths: Any) -> Any:
    spectrum, sizes = x[..., 0] + 1j * x[..., 1], [lengths[k] for k in range(x.ndim - 2)]
    return st.fft.irfftn(spectrum, sizes, range(1, x.ndim - 1), "forward")


ROWS.update(
    RFFTOp=_rfft,
    IRFFTOp=_irfft,
    Dot=lambda op, _, a, b: a @ b,
    BatchedDot=lambda op, _, a, b: a @ b,
    Cholesky=lambda op, _, a: la.cholesky(a, op.lower, **NAN),
    CholeskySolve=lambda op, _, c, b: la.cho_solve((c, op.lower), b, b_ndim=op.b_ndim, **NAN),
    SolveTriangular=lambda op, _, a, b: la.solve_triangular(
        a, b, 0, op.lower, op.unit_diagonal, b_ndim=op.b_ndim, **NAN
    ),
    Solve=_solve,
    SolveSylvester=lambda op, _, a, b, q: la.solve_sylvester(a, b, q, **NAN),
    SolveBilinearDiscreteLyapunov=lambda op, _, a, q: la.solve_discrete_lyapunov(a, q, **NAN),
    TensorSolve=lambda op, _, a, b: la.tensorsolve(a, b, op.axes, **NAN),
    TensorInv=lambda op, _, a: la.tensorinv(a, op.ind, **NAN),
    MatrixInverse=lambda op, _, a: la.inv(a, **NAN),
    MatrixPinv=lambda op, _, a: la.pinv(a, hermitian=op.hermitian, **NAN),
    Det=lambda op, _, a: la.det(a),
    SLogDet=lambda op, _, a: la.slogdet(a),
    Eigh=_eigh,
    Eigvalsh=_eigh,
    SVD=lambda op, _, a: la.svd(a, op.full_matrices, op.compute_uv, **NAN),
    QR=_qr,
    LUFactor=_lu_factor,
    Expm=lambda op, _, a: la.expm(a),
    Sqrtm=lambda op, _, a: la.sqrtm(a, **NAN),
    BlockDiagonal=lambda op, _, *blocks: la.block_diag(*blocks),
)
