"""The parts of complex numbers. Each function takes real numbers too."""

from __future__ import annotations

from typing import Any

from symcomp.graph.dtypes import COMPLEX
from symcomp.graph.node import Node, checked
from symcomp.ops.complex_parts import IMAG, REAL, Parts
from symcomp.ops.elementwise import zeros_like
from symcomp.ops.joining import stack
from symcomp.tensor import arithmetic
from symcomp.tensor.variable import Variable, as_tensor


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return as_tensor(x).dtype in COMPLEX


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def real(val: Any) -> Variable:
    """The real part."""
    z = as_tensor(val)
    return Variable(REAL(z._node) if iscomplexobj(z) else z._node, z._weak)


def imag(val: Any) -> Variable:
    """The imaginary part."""
    z = as_tensor(val)
    part = IMAG(z._node) if iscomplexobj(z) else checked(zeros_like(z._node), z._node)
    return Variable(part, z._weak)


def conjugate(x: Any, /) -> Variable:
    """The complex conjugate. As in NumPy, booleans become int8."""
    z = as_tensor(x)
    return z.astype("int8") if z.dtype == "bool" else conjugated(z)


def conjugated(x: Any) -> Variable:
    z = as_tensor(x)
    return Variable(Parts.of(z._node).conj().node if iscomplexobj(z) else z._node, z._weak)


def angle(z: Any, deg: bool = False) -> Variable:
    """The angle from the positive real axis, from -pi to pi, or in degrees."""
    found = arithmetic.arctan2(imag(z) if iscomplexobj(z) else 0, real(z))
    return arithmetic.rad2deg(found) if deg else found


def iscomplex(x: Any) -> Variable:
    """Where the imaginary part is not zero."""
    return arithmetic.not_equal(imag(x), 0)


def isreal(x: Any) -> Variable:
    """Where the imaginary part is zero."""
    return arithmetic.equal(imag(x), 0)


def squared_size(z: Variable) -> Variable:
    return z.real * z.real + z.imag * z.imag if iscomplexobj(z) else z * z


def with_axis_of_parts(x: Node, axes: tuple[int, ...]) -> tuple[Node, tuple[int, ...]]:
    """A real array and its axes, over which the squares sum to the squared sizes over `axes`."""
    if x.dtype not in COMPLEX:
        return x, axes
    return stack([REAL(x), IMAG(x)]), (0, *(axis + 1 for axis in axes))


conj = conjugate
