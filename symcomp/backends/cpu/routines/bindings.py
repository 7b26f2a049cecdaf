"""The CPU's function for each external routine, and its arguments.

Each takes the call, its arrays, then sizes and flags, and returns a status. For memory of its own
it has the scratch slots below zero.
"""

from __future__ import annotations

from typing import Any

from symcomp.backends.cpu.routines.rules import CholeskyInverse, TransposedSolve
from symcomp.backends.cpu.schedule.transposes import Transposed
from symcomp.backends.cpu.sparse_checks import ProductByRows
from symcomp.backends.source.routines import Binding, Bindings
from symcomp.graph import sizes
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import Shape, Size
from symcomp.loops.elements import Buffer, index, indices, reindex, uses
from symcomp.loops.grouping import Group
from symcomp.ops.complex_factorizations import Eig
from symcomp.ops.convolution import Convolve, ConvolveToInput, ConvolveToKernels
from symcomp.ops.fourier import Fourier
from symcomp.ops.linalg import LU, Cholesky, TriangularSolve
from symcomp.ops.linalg_banded import BandedSolve
from symcomp.ops.linalg_equations import SquareRoot, Sylvester, noise_level
from symcomp.ops.linalg_orthogonal import SVD, Eigh
from symcomp.ops.linalg_qr import QR
from symcomp.ops.matmul import Matmul
from symcomp.ops.ordering import Argsort
from symcomp.ops.user_functions import UserCall


def _stack(array: Buffer, rank: int = 2) -> tuple[Size, ...]:
    """How many matrices or rows an array has, and then their shape."""
    return sizes.product(array.shape[:-rank]), *array.shape[-rank:]


def _part(array: Buffer, offset: Size) -> Any:
    if offset == 0:
        return array
    return lambda writer: writer.call("offset", writer.names.buffer(array), writer.text(offset))


def _product(call: Any, a: Any, b: Any, looped: int) -> tuple:
    base, [c], [inner, *rate] = call.operands[2:], call.targets, call.scalars
    first = c.address([*indices(looped), *[0] * (len(c.shape) - looped)])
    arrays = _part(a.buffer, a.offset), _part(b.buffer, b.offset), _part(c, first)
    layouts = a.transposed, a.stride, b.transposed, b.stride
    update = (*rate, 1.0, _part(base[0], first)) if base else (1.0, 0.0, arrays[2])
    return *arrays, *c.shape[-2:], inner, *layouts, *update


def _one_product(call: Any) -> tuple:
    return _product(call, call.operands[0], call.operands[1], len(call.targets[0].shape) - 2)


def _stack_steps(call: Any) -> list[Size]:
    """How far apart the matrices of each operand are, if evenly, along the last axis of a stack."""
    if (axis := len(call.targets[0].shape) - 3) < 0:
        return []
    offsets = sizes.size_nodes(x.offset for x in call.operands[:2])
    later = reindex(offsets, {axis: sizes.add(index(axis), 1)})
    steps = [sizes.subtract(*sizes.as_shape(pair)) for pair in zip(later, offsets)]
    return [] if any(uses(step, axis) for step in steps) else steps


def _products(call: Any) -> tuple:
    *stack, _, _ = call.targets[0].shape
    first = {len(stack) - 1: 0}
    a, b = (
        x._replace(offset=sizes.as_size(reindex([sizes.size_node(x.offset)], first)[0]))
        for x in call.operands[:2]
    )
    return *_product(call, a, b, len(stack) - 1), stack[-1], *_stack_steps(call)


def _is_real_stack(call: Any) -> bool:
    return is_float(call.targets[0].dtype) and _stack(call.targets[0])[0] != 1


def _convolution(call: Any) -> tuple:
    op, arrays = call.op, (*call.operands[:2], *call.targets)  # any other operands are sizes
    shapes = dict(zip(op.letters, (array.shape for array in arrays)))
    x, k, y = planes = shapes["nc"], shapes["oc"], shapes["no"]
    areas, widths = [sizes.product(a[2:]) for a in planes], [a[3] for a in planes]
    return *arrays, x[0], y[1], k[1], (*areas, *widths, *op.stride, *op.dilation)


def _rows(call: Any) -> tuple:
    return *call.operands, *call.targets, *_stack(call.operands[0], 1)


def _groups(call: Any) -> tuple:
    return *call.operands, *call.targets, *(array.count for array in call.targets)


def _squares(call: Any) -> tuple:
    return *call.operands, *call.targets, *_stack(call.operands[0])[:2]


def _solve(call: Any) -> tuple:
    [x], flip = call.targets, isinstance(call.op, TransposedSolve)
    return *call.operands, x, *_stack(x), flip, call.op.lower, call.op.unit


def _sylvester(call: Any) -> tuple:
    return *call.operands, *call.targets, *_stack(call.targets[0])


def _banded(call: Any) -> tuple:
    return *_sylvester(call), call.op.lower, call.op.upper


def _root(call: Any) -> tuple:
    return *_squares(call), noise_level(call.targets[0].dtype)


def _qr(call: Any) -> tuple:
    [a], [q, r] = call.operands, call.targets
    return a, q, r, *_stack(a), q.shape[-1]


def _eigh(call: Any) -> tuple:
    [a], [w, *v] = call.operands, call.targets
    stand_in = w if isinstance(call.op, Eig) else a  # for unwanted vectors, and of their dtype
    return a, w, *(v or [stand_in]), *_stack(a)[:2], call.op.vectors


def _fourier(call: Any) -> tuple:
    x, [y], axis = call.operands[0], call.targets, call.op.axis
    outer, inner = sizes.product(x.shape[:axis]), sizes.product(x.shape[axis + 1 :])
    return x, y, outer, x.shape[axis], y.shape[axis], inner, call.op.kind in ("fft", "rfft")


def _svd(call: Any) -> tuple:
    [a], [s, *bases] = call.operands, call.targets
    return a, s, *(bases or [s, s]), *_stack(a), call.op.vectors, call.op.complete


def _sparse_product(call: Any) -> tuple:
    [data, *pattern, x], [y, is_sound] = call.operands[:4], call.targets
    rows, width = (y.shape[0], x.shape[0])[:: -1 if call.op.transposed else 1]
    lengths = data.shape[0], rows, width, sizes.product(x.shape[1:])
    return data, *pattern, x, y, is_sound, *lengths, call.op.transposed


def _matrix_copy(call: Any) -> tuple:
    return *call.operands, *call.targets, *call.operands[0].shape


def _outer_axes(call: Any) -> Shape:
    """The leading axes to loop over, until each operand has all the cases left or only one."""
    function = call.op.function
    stack = function.results[0].split(call.targets[0].shape)[0]
    repeats = [
        [own != n for own, n in zip(core.split(x.shape)[0], stack)]
        for core, x in zip(function.operands, call.operands[1:])
    ]
    kinds = [(axis, kind) for axis, kind in enumerate(zip(*repeats)) if stack[axis] != 1]
    return stack[: max((axis + 1 for axis, kind in kinds if kind != kinds[-1][1]), default=0)]


def _user_call(call: Any) -> list:
    """The handle, and then each array with its number of cases and the shape of one."""
    function, outer, arguments = call.op.function, _outer_axes(call), [call.operands[0]]
    for core, x in zip(function.operands + function.results, (*call.operands[1:], *call.targets)):
        stack, shape = core.split(x.shape)
        place = [index(axis) if stack[axis] == n else 0 for axis, n in enumerate(outer)]
        first = x.address([*place, *[0] * (len(x.shape) - len(outer))])
        arguments += _part(x, first), (sizes.product(stack[len(outer) :]), *shape)
    return arguments


_PRODUCTS, _CONVOLUTIONS, _TRIANGULAR, _LAPACK, _SORTING = (
    f"{__package__}.{module}"
    for module in ("products", "convolutions", "triangular", "factorizations", "sorting")
)
_EQUATIONS = f"{__package__}.equations"
_SIDE_BY_SIDE = f"{__package__}.side_by_side"
_STACKED_PRODUCTS = Binding(
    _PRODUCTS,
    "matrix_products",
    _products,
    lambda call: call.targets[0].shape[:-3],
    suits=lambda call: bool(_stack_steps(call)),
)
_STACKED_LU = Binding(_SIDE_BY_SIDE, "lu_each", _squares, suits=_is_real_stack)
_SOLVE = Binding(
    _TRIANGULAR,
    "solve_triangular",
    _solve,
    stacked=Binding(_SIDE_BY_SIDE, "solve_each", _solve, suits=_is_real_stack),
)
BINDINGS: Bindings = {
    Matmul: Binding(
        _PRODUCTS,
        "matrix_product",
        _one_product,
        lambda call: call.targets[0].shape[:-2],
        stacked=_STACKED_PRODUCTS,
    ),
    Convolve: Binding(_CONVOLUTIONS, "convolve", _convolution),
    ConvolveToInput: Binding(_CONVOLUTIONS, "convolve_to_input", _convolution),
    ConvolveToKernels: Binding(_CONVOLUTIONS, "convolve_to_kernels", _convolution),
    Cholesky: Binding(_TRIANGULAR, "cholesky", _squares),
    CholeskyInverse: Binding(_TRIANGULAR, "cholesky_inverse", _squares),
    TriangularSolve: _SOLVE,
    TransposedSolve: _SOLVE,
    LU: Binding(_LAPACK, "lu", _squares, stacked=_STACKED_LU),
    QR: Binding(_LAPACK, "qr", _qr),
    Eigh: Binding(_LAPACK, "eigh", _eigh),
    Eig: Binding(_LAPACK, "eig", _eigh),
    SVD: Binding(_LAPACK, "svd", _svd),
    BandedSolve: Binding(_EQUATIONS, "solve_banded", _banded),
    Sylvester: Binding(_EQUATIONS, "solve_sylvester", _sylvester),
    SquareRoot: Binding(_EQUATIONS, "square_root", _root),
    Fourier: Binding(f"{__package__}.fourier", "fourier", _fourier),
    ProductByRows: Binding(f"{__package__}.sparse", "sparse_product", _sparse_product),
    Transposed: Binding(f"{__package__}.sparse", "transposed_copy", _matrix_copy),
    Group: Binding(_SORTING, "group_by_row", _groups),
    Argsort: Binding(_SORTING, "argsort", _rows),
    UserCall: Binding(f"{__package__}.shared", "call_external", _user_call, _outer_axes),
}
