"""The discrete Fourier transforms, as ``numpy.fft``. Lengths may be symbolic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import COMPLEX, complex_type, inexact, real_type
from symcomp.graph.node import Node, Size, complex_refusal
from symcomp.ops import views
from symcomp.ops.complex_parts import Parts
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import Term, fn
from symcomp.ops.fourier import Fourier, half_length
from symcomp.ops.joining import Pad
from symcomp.tensor.arithmetic import where
from symcomp.tensor.axes import as_axes, as_axis, as_length, as_sequence, result
from symcomp.tensor.broadcasting import as_size, term
from symcomp.tensor.complex_numbers import conj
from symcomp.tensor.creation import counting
from symcomp.tensor.matrix_operands import option
from symcomp.tensor.rearranging import roll
from symcomp.tensor.variable import Variable, as_tensor, node_of

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

# The power of the length that a forward transform is divided by. An inverse has the rest of 1.
_SHARES = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _transform(kind: str, a: Any, n: Any, axis: int, norm: str | None, inverse: bool) -> Variable:
    x = node_of(a)
    if kind == "rfft" and x.dtype in COMPLEX:
        raise complex_refusal(kind)
    x = Cast(inexact(x.dtype) if kind == "rfft" else complex_type(x.dtype))(x)
    axis, share = as_axis(axis, x), option("norm", norm, _SHARES)
    usual = sizes.add(x.shape[axis], x.shape[axis], -2) if kind == "irfft" else x.shape[axis]
    points, witness = (usual, None) if n is None else as_size(n, "the number of points")
    message = "a Fourier transform needs at least one point, not {0}"
    check = require((term(points) > 0).node, ValueError, message, points)
    points = points if sizes.is_nonnegative(points) else sizes.maximum(points, 0)
    x = _resized(x, axis, half_length(points) if kind == "irfft" else points)
    y = Fourier(kind, axis)(result(x, check, witness)._node, sizes.size_node(points))
    if share := 1 - share if inverse else share:
        count = term(points).astype(real_type(y.dtype))
        factor = Term(views.spread((1 / (count if share == 1 else fn.sqrt(count))).node, y.shape))
        y = (Parts.of(y) * factor if y.dtype in COMPLEX else factor * y).node
    return Variable(y)


def _resized(x: Node, axis: int, length: Size) -> Node:
    """Cut short, or filled up with zeros."""
    kept = views.cut(x, axis, 0, sizes.minimum(x.shape[axis], length))
    return Pad(axis)(kept, *sizes.size_nodes([0, length]))


def fft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
    """The transform along an axis, which is first cut or filled with zeros to `n` points."""
    return _transform("fft", a, n, axis, norm, inverse=False)


def ifft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
    """The inverse of `fft`."""
    return _transform("ifft", a, n, axis, norm, inverse=True)


def rfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
    """The first ``n // 2 + 1`` frequencies of the `fft` of real numbers."""
    return _transform("rfft", a, n, axis, norm, inverse=False)


def irfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
    """The inverse of `rfft`: `n` real points, or by default an even number."""
    return _transform("irfft", a, n, axis, norm, inverse=True)


def hfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
    """The real `fft` of `n` points with Hermitian symmetry, given their first half."""
    return _transform("irfft", conj(a), n, axis, norm, inverse=False)


def ihfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
    """The inverse of `hfft`."""
    return conj(_transform("rfft", a, n, axis, norm, inverse=True))


def _over_axes(
    name: str, last: Callable[..., Variable], others: Callable[..., Variable], usual: Any
) -> Callable[..., Variable]:
    def function(a: Any, s: Any = None, axes: Any = usual, norm: str | None = None) -> Variable:
        x, lengths = as_tensor(a), None if s is None else as_sequence(s)
        if axes is None:
            axes = range(-(x.ndim if lengths is None else len(lengths)), 0)
        axes = as_sequence(axes)
        if lengths is not None and len(lengths) != len(axes):
            raise ValueError(f"{name} has {len(lengths)} lengths for {len(axes)} axes")
        if not axes and last is not others:
            raise ValueError(f"{name} needs at least one axis")
        # An axis that is listed twice keeps its first length, as in NumPy.
        lengths = lengths or [-1] * (len(axes) - 1) + [None]
        axes = [as_axis(axis, x._node) for axis in axes]
        steps = [
            (last if k == len(axes) else others, x.shape[axis] if _is_whole(n) else n, axis)
            for k, (n, axis) in enumerate(zip(lengths, axes), 1)
        ]
        for transform, n, axis in steps if last is irfft else reversed(steps):
            x = transform(x, n, axis, norm)
        return x

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{last.__name__}` over several `axes`, with the numbers of points `s`."
    return function


def _is_whole(n: Any) -> bool:
    return not isinstance(n, Variable) and n == -1


fft2, fftn = _over_axes("fft2", fft, fft, (-2, -1)), _over_axes("fftn", fft, fft, None)
ifft2, ifftn = _over_axes("ifft2", ifft, ifft, (-2, -1)), _over_axes("ifftn", ifft, ifft, None)
rfft2, rfftn = _over_axes("rfft2", rfft, fft, (-2, -1)), _over_axes("rfftn", rfft, fft, None)
irfft2 = _over_axes("irfft2", irfft, ifft, (-2, -1))
irfftn = _over_axes("irfftn", irfft, ifft, None)


def fftshift(x: Any, axes: Any = None) -> Variable:
    """Moves the zero frequency to the middle of these axes, or of all."""
    return _rolled_by_half(as_tensor(x), axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Variable:
    """The inverse of `fftshift`."""
    return _rolled_by_half(as_tensor(x), axes, -1)


def _rolled_by_half(x: Variable, axes: Any, sign: int) -> Variable:
    for axis in as_axes(axes, x._node):
        x = roll(x, sign * (x.shape[axis] // 2), axis)
    return x


def fftfreq(n: Any, d: Any = 1.0) -> Variable:
    """The frequencies of the `fft` of `n` points that are `d` apart."""
    count, checks = as_length(n, "the number of points")
    k = counting(count)
    return result((where(2 * k < n, k, k - n) * (1.0 / (as_tensor(n) * d)))._node, *checks)


def rfftfreq(n: Any, d: Any = 1.0) -> Variable:
    """The frequencies of the `rfft` of `n` points that are `d` apart."""
    count, checks = as_length(n, "the number of points")
    return result((counting(half_length(count)) * (1.0 / (as_tensor(n) * d)))._node, *checks)
