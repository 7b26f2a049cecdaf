"""Converts sums, products and integrals, each as a reduction over a new leading axis.

SymPy's closed forms are never asked for: finding one may not end, and it may cancel.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy

from symcomp import tensor as st
from symcomp.graph.checks import require
from symcomp.sympy_bridge.matrices import own_rank
from symcomp.tensor.axes import result
from symcomp.tensor.variable import Variable

if TYPE_CHECKING:
    from symcomp.sympy_bridge.importing import Importer, Plan

_FAR = 2**62  # beyond any limit of a sum
_MOST_TERMS = 2**32
_HIGHEST_DEGREE = 199


def unevaluated(what: str, expr: Any) -> NotImplementedError:
    return NotImplementedError(
        f"symcomp needs {what}, in {expr!s:.80}; its doit() may find a closed form"
    )


def _require_bounded(expr: Any) -> None:
    for limit in expr.limits:
        if len(limit) != 3 or limit.has(sympy.oo, -sympy.oo, sympy.zoo):
            raise unevaluated("finite limits", expr)


def _outermost(expr: Any) -> tuple[Any, Any]:
    """The last limits, and what they range over."""
    *inner, limit = expr.limits
    return limit, expr.func(expr.function, *inner) if inner else expr.function


def _series(importer: Importer, expr: Any) -> Plan:
    _require_bounded(expr)
    counts = [high - low + 1 for _, low, high in expr.limits if (high - low).is_Number]
    if any(count < 0 for count in counts):  # SymPy's doit negates it, and its lambdify skips it
        raise NotImplementedError(f"symcomp needs limits in increasing order, in {expr!s:.80}")
    if math.prod(counts) > _MOST_TERMS:
        raise unevaluated(f"at most {_MOST_TERMS} terms", expr)
    limit, body = _outermost(expr)
    reduce, neutral = (st.sum, 0) if isinstance(expr, sympy.Sum) else (st.prod, 1)

    def build() -> Variable:
        low, high = map(importer.index, limit[1:])
        start = st.min(low, initial=_FAR) if low.ndim else low
        stop = st.max(high, initial=-_FAR) if high.ndim else high
        message = f"a {type(expr).__name__} can have at most {_MOST_TERMS} terms"
        check = require((stop < start + _MOST_TERMS)._node, ValueError, message)
        steps = st.arange(start, result(stop._node, check) + 1)
        index = st.shape_padright(steps, importer.rank_of(expr))
        inside = None
        if low.ndim or high.ndim:  # the limits differ along other axes, as in a triangular sum
            inside = st.shape_padright((low <= index) & (index <= high), own_rank(body))
            index = st.minimum(st.maximum(index, low), high)
        terms = importer.within({limit[0]: index}).convert(body)
        terms = st.broadcast_arrays(terms, st.shape_padright(index, own_rank(body)))[0]
        return reduce(terms if inside is None else st.where(inside, terms, neutral), 0)

    if own_rank(body) and reduce is st.prod:
        raise NotImplementedError(f"symcomp has no Product of matrices, in {expr!s:.80}")
    return (), build


def _integral(importer: Importer, expr: Any) -> Plan:
    """Gauss's rule is exact for a polynomial, which it need not expand."""
    _require_bounded(expr)
    (variable, *ends), body = _outermost(expr)
    degree = _degree(body, variable)
    if degree > _HIGHEST_DEGREE or own_rank(body):
        raise unevaluated(f"an integrand that is a polynomial in {variable}", expr)
    rule = np.polynomial.legendre.leggauss(int(degree) // 2 + 1)

    def build(low: Any, high: Any) -> Variable:
        columns = (st.shape_padright(x, importer.rank_of(expr)) for x in rule)
        points, weights = (Variable(x._node, weak=True) for x in columns)
        half = (high - low) / 2
        values = importer.within({variable: (low + high) / 2 + half * points}).convert(body)
        return st.sum(half * weights * values, 0)

    return ends, build


def _degree(expr: Any, x: Any) -> float:
    """A bound on the degree in `x`; infinite for what is not plainly a polynomial."""
    if not expr.has_free(x) or expr == x:
        return expr == x
    if expr.is_Add or expr.is_Mul:
        return (max if expr.is_Add else sum)(_degree(part, x) for part in expr.args)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return _degree(expr.base, x) * int(expr.exp)
    if isinstance(expr, sympy.Integral):
        (inner, *ends), body = _outermost(expr)
        of_ends = max(_degree(end, x) for end in ends)
        return _degree(body, x) + (of_ends and of_ends * (_degree(body, inner) + 1))
    return math.inf


PLANS: dict[str, Callable[[Importer, Any], Plan]] = {
    "Sum": _series,
    "Product": _series,
    "Integral": _integral,
}
