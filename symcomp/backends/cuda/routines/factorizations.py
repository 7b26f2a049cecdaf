"""The routines that work on a device's arrays. On a GPU they reach cuSOLVER and cuFFT."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from symcomp.backends.cuda.runtime.call import Call
from symcomp.backends.cuda.runtime.device import INSTALL, Device, Unavailable
from symcomp.ops.fourier import transformed

Arrays = Sequence[Any]


def _on_arrays(routine: Callable[..., None]) -> Callable[..., None]:
    """Gives a routine the device for the call, and an array for each pointer with its shape."""

    @functools.wraps(routine)
    def run(call: Call, *arrays: tuple, **options: Any) -> None:
        call.steps = None  # what CuPy does cannot be replayed
        try:
            routine(call.device, *(call.view(*each) for each in arrays), **options)
        except ImportError as error:  # CuPy loads its libraries when they are first used
            message = f"{routine.__name__} needs cuBLAS, cuSOLVER or cuFFT. Run: {INSTALL}"
            raise Unavailable(message) from error

    return run


def _factor(device: Device, compute: Callable[[Any], Arrays], a: Any, targets: Arrays) -> None:
    """Factors a whole stack. If that fails, only the matrices that fail alone are left as NaN."""

    def attempt(matrices: Any, where: Any) -> bool:
        with suppress(np.linalg.LinAlgError), device.libraries.strict_linalg():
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
    xp = device.libraries.xp
    finite = xp.isfinite(a).all(axis=(-2, -1))[..., None]
    _factor(device, compute, xp.where(finite[..., None], a, a.dtype.type(0)), targets)
    targets[0][...] = xp.where(finite, targets[0], targets[0].dtype.type(np.nan))


def _identities(device: Device, targets: Arrays) -> None:
    for basis in targets:
        basis[...] = device.libraries.xp.eye(*basis.shape[-2:], dtype=basis.dtype)


@_on_arrays
def cholesky(device: Device, a: Any, factor: Any) -> None:
    if a.size:
        factor[...] = device.libraries.cholesky(a)


@_on_arrays
def eigh(device: Device, a: Any, *targets: Any, vectors: bool) -> None:
    linalg = device.libraries.xp.linalg
    compute = linalg.eigh if vectors else lambda a: [linalg.eigvalsh(a)]
    if a.size:
        _factor_finite(device, compute, device.libraries.xp.tril(a), targets)


@_on_arrays
def eig(device: Device, a: Any, *targets: Any, vectors: bool) -> None:
    linalg = device.libraries.xp.linalg
    if a.size:
        _factor_finite(device, linalg.eig if vectors else lambda a: [linalg.eigvals(a)], a, targets)


@_on_arrays
def fourier(device: Device, x: Any, y: Any, kind: str, axis: int) -> None:
    if y.size:
        points = (x if kind == "rfft" else y).shape[axis]
        if kind == "irfft":  # NumPy ignores these imaginary parts, and cuFFT needs them to be zero
            x = x.copy()
            x.swapaxes(0, axis).imag[:: points if points % 2 else points // 2] = 0
        y[...] = transformed(device.libraries.xp, kind, x, points, axis)


@_on_arrays
def qr(device: Device, a: Any, q: Any, r: Any, complete: bool) -> None:
    mode = "complete" if complete else "reduced"
    if a.size:
        _factor(device, lambda a: device.libraries.xp.linalg.qr(a, mode), a, [q, r])
    else:
        _identities(device, [q])


@_on_arrays
def svd(device: Device, a: Any, *targets: Any, vectors: bool, complete: bool) -> None:
    def compute(a: Any) -> Arrays:
        found = device.libraries.xp.linalg.svd(a, complete, vectors)
        return [found[1], found[0], found[2]] if vectors else [found]

    if a.size:
        _factor_finite(device, compute, a, targets)
    else:
        _identities(device, targets[1:])
