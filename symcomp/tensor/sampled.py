"""Integrals, slopes, phases and windows for functions that are given by samples."""

from __future__ import annotations

import math
from typing import Any

from symcomp.graph.dtypes import inexact
from symcomp.tensor import arithmetic, creation, joining, promotion, shapes
from symcomp.tensor.axes import as_axes, as_axis
from symcomp.tensor.checking import check
from symcomp.tensor.rearranging import diff
from symcomp.tensor.variable import Variable, as_tensor


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Variable:
    """The integral along an axis by the trapezoidal rule, for samples at `x` or `dx` apart."""
    heights = as_tensor(y)
    before = [slice(None)] * as_axis(axis, heights._node)
    if x is not None and shapes.ndim(x) == 1:
        dx = shapes.shape_padright(diff(x), heights.ndim - len(before) - 1)
    elif x is not None:
        dx = diff(x, axis=axis)
    return (dx * (heights[(*before, slice(1, None))] + heights[(*before, slice(-1))]) / 2).sum(axis)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """The slopes of samples by differences: an array for one axis, and a tuple for several.

    `varargs` is one spacing for all axes, or a spacing or a vector of coordinates for each.
    For the derivative of an expression, see `symcomp.grad`.
    """
    x = as_tensor(f)
    x, axes = x.astype(inexact(x.dtype)), as_axes(axis, x._node)
    spacings = [as_tensor(h) for h in varargs or [1.0]]
    spacings *= len(axes) if len(spacings) == 1 and not spacings[0].ndim else 1
    if len(spacings) != len(axes):
        raise TypeError(f"gradient needs one spacing, or one for each of {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    lines = (_slopes(x.swapaxes(k, -1), h, edge_order) for k, h in zip(axes, spacings))
    found = tuple(slopes.swapaxes(k, -1) for k, slopes in zip(axes, lines))
    return found[0] if len(found) == 1 else found


def _slopes(y: Variable, spacing: Variable, edge_order: int) -> Variable:
    y = check(y, y.shape[-1] > edge_order, f"gradient needs {edge_order + 1} samples along an axis")
    rises, spans = diff(y), y[..., 2:] - y[..., :-2]
    if spacing.ndim:
        h = diff(shapes.specify_shape(spacing, y.shape[-1:]).astype(inexact(spacing.dtype)))
        chords = rises / h
        inner = (chords[..., :-1] * h[1:] + chords[..., 1:] * h[:-1]) / (h[:-1] + h[1:])
        # On an even grid a sample has no part in its own slope, even if it is NaN.
        spoiled = arithmetic.isnan(inner) & (h == h[:1]).all()
        inner = arithmetic.where(spoiled, spans / (2 * h[1:]), inner)
    else:
        chords, inner = rises / spacing, spans / (2.0 * spacing)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:  # a chord of a parabola has the mean of the slopes at its ends
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return joining.concatenate([first, inner, last], -1, dtype=y.dtype)


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = math.tau) -> Variable:
    """Angles, shifted by whole periods where they jump by more than `discont` and half a period."""
    x = creation.asarray(p).swapaxes(axis, -1)
    x = x.astype(promotion.result_type([x, as_tensor(period)]))
    jumps = diff(x)
    turns = arithmetic.sign(jumps) * arithmetic.ceil(abs(jumps) / period - 0.5)
    turns = turns if discont is None else arithmetic.where(abs(jumps) < discont, 0, turns)
    shifted = x[..., 1:] - turns.cumsum(-1).astype(x.dtype) * period
    return joining.concatenate([x[..., :1], shifted], -1).swapaxes(axis, -1)


def _across(M: Any) -> Variable:
    """`M` even steps from -1 to 1. One alone is in the middle."""
    count = as_tensor(M, dtype="float64")
    return creation.arange(1 - count, count, 2) / arithmetic.maximum(count - 1, 1)


def bartlett(M: Any) -> Variable:
    """The triangular window of `M` points."""
    return 1 - abs(_across(M))


def hanning(M: Any) -> Variable:
    """The Hann window of `M` points."""
    return 0.5 + 0.5 * arithmetic.cos(math.pi * _across(M))


def hamming(M: Any) -> Variable:
    """The Hamming window of `M` points."""
    return 0.54 + 0.46 * arithmetic.cos(math.pi * _across(M))


def blackman(M: Any) -> Variable:
    """The Blackman window of `M` points."""
    angle = math.pi * _across(M)
    return 0.42 + 0.5 * arithmetic.cos(angle) + 0.08 * arithmetic.cos(2 * angle)
