"""The factorizations and solves of `ops`, on a device's arrays. On a GPU they reach cuSOLVER.

Each takes the device, the operands, the arrays to fill, and then the operation's parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from symcomp.backends.cuda.runtime.device import Device

Arrays = Sequence[Any]


def _factor(device: Device, compute: Callable[[Any], Arrays], a: Any, targets: Arrays) -> None:
    """Factors a whole stack. If that fails, only the matrices that fail alone are left as NaN."""

    def attempt(matrices: Any, where: Any) -> bool:
        with suppress(np.linalg.LinAlgError), device.strict_linalg():
            for target, value in zip(targets, compute(matrices)):
                target[where] = value
            return True
        return False

    if a.size and not attempt(a, ...):
        for target in targets:
            target.fill(np.nan)
        for position in np.ndindex(a.shape[:-2]) if a.ndim > 2 else ():
            attempt(a[position], position)


def _factor_finite(
    device: Device, compute: Callable[[Any], Arrays], a: Any, targets: Arrays
) -> None:
    """Keeps NaN and infinities from an iterative method, and marks their first results NaN."""
    xp = device.xp
    finite = xp.isfinite(a).all(axis=(-2, -1))[..., None]
    _factor(device, compute, xp.where(finite[..., None], a, a.dtype.type(0)), targets)
    targets[0][...] = xp.where(finite, targets[0], a.dtype.type(np.nan))


def _identities(device: Device, targets: Arrays) -> None:
    for basis in targets:
        basis[...] = device.xp.eye(*basis.shape[-2:], dtype=basis.dtype)


def cholesky(device: Device, operands: Arrays, targets: Arrays) -> None:
    _factor(device, lambda a: [device.xp.linalg.cholesky(a)], operands[0], targets)


def triangular_solve(
    device: Device, operands: Arrays, targets: Arrays, lower: bool, unit: bool
) -> None:
    if targets[0].size:
        targets[0][...] = device.solve_triangular(operands[0], operands[1], lower, unit)


def lu(device: Device, operands: Arrays, targets: Arrays) -> None:
    """The second target gets the row swaps, which a kernel then turns into an order."""
    [a], [packed, swaps] = operands, targets
    for position in np.ndindex(a.shape[:-2]) if a.size else ():
        packed[position], swaps[position] = device.lu_factor(a[position])


def eigh(device: Device, operands: Arrays, targets: Arrays, vectors: bool) -> None:
    linalg = device.xp.linalg
    compute = linalg.eigh if vectors else lambda a: [linalg.eigvalsh(a)]
    if operands[0].size:
        _factor_finite(device, compute, device.xp.tril(operands[0]), targets)


def qr(device: Device, operands: Arrays, targets: Arrays, complete: bool) -> None:
    mode = "complete" if complete else "reduced"
    if operands[0].size:
        _factor(device, lambda a: device.xp.linalg.qr(a, mode), operands[0], targets)
    else:
        _identities(device, targets[:1])


def svd(device: Device, operands: Arrays, targets: Arrays, vectors: bool, complete: bool) -> None:
    def compute(a: Any) -> Arrays:
        found = device.xp.linalg.svd(a, complete, vectors)
        return [found[1], found[0], found[2]] if vectors else [found]

    if operands[0].size:
        _factor_finite(device, compute, operands[0], targets)
    else:
        _identities(device, targets[1:])


ROUTINES: dict[str, Callable[..., None]] = {
    routine.__name__: routine for routine in (cholesky, triangular_solve, lu, eigh, qr, svd)
}
