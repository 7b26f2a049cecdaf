"""Converts SymPy's matrices and arrays. Their own axes come last, after those that broadcast."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy

from symcomp import tensor as st
from symcomp.tensor.control import loop
from symcomp.tensor.promotion import result_type
from symcomp.tensor.variable import Variable

if TYPE_CHECKING:
    from symcomp.sympy_bridge.importing import Importer, Plan

_MOST_SEPARATE_NUMBERS = 64  # among the entries of a matrix, where each takes a line of code


def own_rank(expr: Any) -> int:
    """How many of a value's last axes belong to the expression, and so do not broadcast."""
    if isinstance(expr, sympy.NDimArray):
        return expr.rank()
    return 2 if isinstance(expr, sympy.MatrixExpr) else 0


def with_declared_shape(symbol: Any, x: Variable) -> Variable:
    declared = [int(n) if n.is_Integer else None for n in symbol.shape]
    if x.ndim < len(declared):
        raise TypeError(f"{symbol} needs {len(declared)} dimensions, not {x.ndim}")
    return st.specify_shape(x, [None] * (x.ndim - len(declared)) + declared)


def _as_matrix(x: Any) -> Any:
    return st.shape_padright(x, 2) if isinstance(x, Variable) and x.ndim else x


def _explicit(importer: Importer, expr: Any) -> Plan:
    shape = tuple(map(int, expr.shape))

    def build(*entries: Any) -> Variable:
        places = [k for k, x in enumerate(entries) if isinstance(x, Variable)]
        if not places:
            return st.as_tensor(entries).reshape(shape)
        if len(entries) - len(places) <= _MOST_SEPARATE_NUMBERS:
            flat = _stacked(entries)
        else:
            kinds = {type(x): x for x in entries if not isinstance(x, Variable)}
            formulas = _stacked([entries[k] for k in places], *kinds.values())
            numbers = np.array(
                [0 if isinstance(x, Variable) else x for x in entries], formulas.dtype
            )
            flat = st.broadcast_to(
                numbers if numbers.any() else numbers[0], (*formulas.shape[:-1], len(entries))
            )
            flat = flat[..., places].set(formulas)
        return flat.reshape((*flat.shape[:-1], *shape))

    return list(expr if expr.is_Matrix else expr.reshape(len(expr))), build


def _stacked(entries: Sequence[Any], *numbers: Any) -> Variable:
    """The entries along a last axis, in a dtype that also holds the numbers."""
    variables = [st.as_tensor(x) for x in entries]
    dtype = result_type([*variables, *map(st.as_tensor, numbers)])
    return st.stack(st.broadcast_arrays(*(x.astype(dtype) for x in variables)), axis=-1)


def _matrix_product(importer: Importer, expr: Any) -> Plan:
    def build(*values: Any) -> Variable:
        pairs = list(zip(expr.args, values))
        chain = [x for factor, x in pairs if factor.is_Matrix]
        # With a column at the end, each product from the right is one with a vector.
        if expr.cols == 1:
            result = functools.reduce(lambda right, left: left @ right, chain[::-1])
        else:
            result = functools.reduce(operator.matmul, chain)
        numbers = (_as_matrix(x) for factor, x in pairs if not factor.is_Matrix)
        return functools.reduce(operator.mul, numbers, result)

    return expr.args, build


def _matrix_power(importer: Importer, expr: Any) -> Plan:
    if expr.exp.is_Integer:
        return [expr.base], lambda a: st.linalg.matrix_power(a, int(expr.exp))
    if not expr.exp.is_integer:
        raise NotImplementedError(f"symcomp has only whole powers of matrices, not {expr!s:.80}")
    return [expr.base], lambda a: _by_squaring(a, importer.index(expr.exp)[..., None, None])


def _by_squaring(a: Variable, exponent: Variable) -> Variable:
    def step(carry: Any, _: Any) -> Any:
        power, square, left = carry
        return (st.where(left % 2, power @ square, power), square @ square, left // 2), None

    one = st.eye(a.shape[-1], dtype=a.dtype)
    base = st.where(exponent < 0, st.linalg.inv(st.where(exponent < 0, a, one)), a)
    bits = st.ceil(st.log2(st.max(abs(exponent), initial=0) + 1.5)).astype("int64")
    return loop(step, (one + st.zeros_like(base), base, abs(exponent)), length=bits)[0][0]


def _filled(fill: Callable[..., Variable]) -> Callable[[Importer, Any], Plan]:
    return lambda importer, expr: ((), lambda: fill(*map(importer.index, expr.shape)))


def _element(importer: Importer, expr: Any) -> Plan:
    def build(a: Variable) -> Variable:
        i, j = importer.position(expr.i), importer.position(expr.j)
        if not i.ndim and not j.ndim:
            return a[..., i, j]
        outer = a.shape[:-2]
        lanes = (st.shape_padright(st.arange(n), len(outer) - k - 1) for k, n in enumerate(outer))
        return a[(*lanes, i, j)]

    return [expr.parent], build


def _slice(importer: Importer, expr: Any) -> Plan:
    def build(a: Variable) -> Variable:
        rows, columns = (
            slice(importer.index(start), importer.index(stop), int(step))
            for start, stop, step in (expr.rowslice, expr.colslice)
        )
        return a[..., rows, columns]

    return [expr.parent], build


def _entrywise(importer: Importer, function: Any, *arguments: Variable) -> Variable:
    """A Lambda on values whose first two axes are a matrix's."""
    value = importer.within(dict(zip(function.variables, arguments))).convert(function.expr)
    return st.moveaxis(st.broadcast_arrays(value, *arguments)[0], (0, 1), (-2, -1))


def _applied(importer: Importer, expr: Any) -> Plan:
    def build(a: Variable) -> Variable:
        lined_up = a[(None,) * (importer.rank_of(expr) + 2 - a.ndim)]
        return _entrywise(importer, expr.function, st.moveaxis(lined_up, (-2, -1), (0, 1)))

    return [expr.expr], build


def _from_function(importer: Importer, expr: Any) -> Plan:
    def build() -> Variable:
        i, j = (st.arange(importer.index(n)) for n in expr.shape)
        rank = importer.rank_of(expr)
        grid = st.shape_padright(i, rank + 1), st.shape_padright(j, rank)
        return _entrywise(importer, expr.lamda, *grid)

    return (), build


def _blocks(importer: Importer, expr: Any) -> Plan:
    width = expr.blockshape[1]

    def build(*blocks: Variable) -> Variable:
        outer = st.broadcast_arrays(*(st.zeros(x.shape[:-2]) for x in blocks))[0].shape
        whole = [st.broadcast_to(x, (*outer, *x.shape[-2:])) for x in blocks]
        rows = (whole[k : k + width] for k in range(0, len(whole), width))
        return st.concatenate([st.concatenate(row, -1) for row in rows], -2)

    return list(expr.blocks), build


def _kronecker(a: Variable, b: Variable) -> Variable:
    pairs = a[..., :, None, :, None] * b[..., None, :, None, :]
    return pairs.reshape((*pairs.shape[:-4], a.shape[-2] * b.shape[-2], a.shape[-1] * b.shape[-1]))


def _as_vector(a: Variable) -> Variable:
    """The entries of a row or a column."""
    return a.reshape((*a.shape[:-2], a.shape[-2] * a.shape[-1]))


def _on_diagonal(a: Variable) -> Variable:
    return st.where(st.eye(a.shape[-2], a.shape[-1], dtype="bool"), a, 0)


def _from_diagonal(a: Variable) -> Variable:
    entries = _as_vector(a)
    return st.where(st.eye(entries.shape[-1], dtype="bool"), entries[..., None], 0)


def _on_arguments(function: Callable[..., Any]) -> Callable[[Importer, Any], Plan]:
    return lambda importer, expr: (expr.args, function)


def _chained(function: Callable[..., Any]) -> Callable[[Importer, Any], Plan]:
    return _on_arguments(lambda *values: functools.reduce(function, values))


PLANS: dict[str, Callable[[Importer, Any], Plan]] = {
    "MatrixBase": _explicit,
    "NDimArray": _explicit,
    "MatMul": _matrix_product,
    "MatAdd": _chained(operator.add),
    "HadamardProduct": _chained(operator.mul),
    "KroneckerProduct": _chained(_kronecker),
    "HadamardPower": lambda importer, expr: (
        expr.args,
        lambda a, n: st.power(a, n if expr.exp.is_Matrix else _as_matrix(n)),
    ),
    "Inverse": lambda importer, expr: ([expr.arg], st.linalg.inv),
    "MatPow": _matrix_power,
    "Transpose": _on_arguments(st.matrix_transpose),
    "Adjoint": _on_arguments(lambda a: a.mT.conj()),
    "Determinant": _on_arguments(st.linalg.det),
    "Trace": _on_arguments(lambda a: st.trace(a, axis1=-2, axis2=-1)),
    "MatrixSolve": _on_arguments(st.linalg.solve),
    "DotProduct": _on_arguments(lambda a, b: st.vecdot(_as_vector(a).conj(), _as_vector(b))),
    "DiagMatrix": _on_arguments(_from_diagonal),
    "DiagonalMatrix": _on_arguments(_on_diagonal),
    "DiagonalOf": _on_arguments(lambda a: st.diagonal(a, 0, -2, -1)[..., None]),
    "Identity": _filled(lambda n, _: st.eye(n, dtype="float64")),
    "ZeroMatrix": _filled(lambda *shape: st.zeros(shape, "float64")),
    "OneMatrix": _filled(lambda *shape: st.ones(shape, "float64")),
    "MatrixElement": _element,
    "MatrixSlice": _slice,
    "ElementwiseApplyFunction": _applied,
    "FunctionMatrix": _from_function,
    "BlockMatrix": _blocks,
}
