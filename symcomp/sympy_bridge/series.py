"""Converts sums, products and integrals, as reductions over a new leading axis or by `quad`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy

from symcomp import tensor as st
from symcomp.graph.checks import require
from symcomp.integrate import quad
from symcomp.sympy_bridge.closed_forms import attempt, can_cancel, magnitude, solved_pieces
from symcomp.sympy_bridge.matrices import own_rank
from symcomp.tensor.axes import result
from symcomp.tensor.control import ifelse
from symcomp.tensor.variable import Variable
from symcomp.tensor.vectorizing import vectorize

if TYPE_CHECKING:
    from symcomp.sympy_bridge.importing import Importer, Plan

_FAR = 2**62  # beyond any limit of a sum
_MOST_TERMS = 2**32
_HIGHEST_DEGREE = 199
_POINTS = (48, 33)  # of two of Gauss's rules, for other integrands
_SLACK = 2**10  # the factor by which rounding errors may grow
_TOLERANCE: dict[str, Any] = {"epsabs": 0, "epsrel": 1e-9}


def unevaluated(what: str, expr: Any) -> NotImplementedError:
    return NotImplementedError(
        f"symcomp needs {what}, in {expr!s:.80}; its doit() may find a closed form"
    )


def in_closed_form(importer: Importer, what: str, expr: Any) -> Plan:
    """SymPy's closed form, if it soon finds one that cannot cancel. Else symcomp needs `what`."""
    form = attempt(lambda: importer.with_real_symbols(expr, lambda x: solved_pieces(x.doit())))
    if form is None or can_cancel(form):
        raise unevaluated(what, expr)
    return [form], lambda x: x


def _is_bounded(expr: Any) -> bool:
    return all(len(x) == 3 and not x.has(sympy.oo, -sympy.oo, sympy.zoo) for x in expr.limits)


def _outermost(expr: Any) -> tuple[Any, Any]:
    """The last limits, and what they range over."""
    *inner, limit = expr.limits
    return limit, expr.func(expr.function, *inner) if inner else expr.function


def _series(importer: Importer, expr: Any) -> Plan:
    if not _is_bounded(expr):
        return in_closed_form(importer, "finite limits", expr)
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
    if any(len(limit) < 3 for limit in expr.limits):
        return in_closed_form(importer, "both limits", expr)
    (variable, *ends), body = _outermost(expr)
    if own_rank(body):
        raise unevaluated("an integrand that is a scalar", expr)
    degree = _degree(body, variable) if _is_bounded(expr) else math.inf
    if degree <= _HIGHEST_DEGREE:  # Gauss's rule is exact, and need not expand the polynomial
        count = int(degree) // 2 + 1
        return ends, lambda *limits: _gauss_terms(importer, expr, count, *limits).sum(0)
    form = attempt(lambda: importer.with_real_symbols(expr, lambda x: solved_pieces(x.doit())))
    steps = body.atoms(sympy.SingularityFunction)
    if body.has(sympy.DiracDelta) or any(x.args[2].is_negative for x in steps):
        if form is None:  # no rule would meet the impulse
            raise unevaluated("an integrand without impulses", expr)
        return [form], lambda x: x

    def closed_or_adaptive(*limits: Any) -> Any:
        if expr.is_number or not _is_bounded(expr):
            if can_cancel(form):
                return _adaptive(importer, expr)
            value = importer.convert(form)
            if not form.has(sympy.Piecewise):
                return value
            is_sound = ~st.isnan(value)
        else:
            terms, fewer = (_gauss_terms(importer, expr, n, *limits) for n in _POINTS)
            closed, size = map(importer.convert, (form, magnitude(form)))
            value, is_sound = _more_accurate(closed, size, terms, fewer.sum(0))
        mended = st.where(is_sound, value, _adaptive(importer.guarded(~is_sound), expr))
        return ifelse(is_sound.all(), value, mended)

    def build(*limits: Any) -> Any:
        with contextlib.suppress(NotImplementedError):  # the form may need what we lack
            if form is not None:
                return closed_or_adaptive(*limits)
        return _adaptive(importer, expr)

    return ends, build


def _adaptive(importer: Importer, expr: Any) -> Variable:
    """A `quad` for each element, over an empty range where the importer's guard is false."""
    (variable, *ends), body = _outermost(expr)
    given = {x: st.as_tensor(y) for x, y in importer.scalars_of(expr).items()}
    lanes = {x: st.tensor(dtype=y.dtype, shape=[None] * own_rank(x)) for x, y in given.items()}
    is_used = st.scalar(dtype="bool")
    each = type(importer)({**importer.values, **lanes}, guard=is_used, promotes=importer.promotes)
    low, high = (st.where(is_used, each.convert(x), 0) for x in ends)
    area = _area(lambda x: each.within({variable: x}).convert(body), low, high)
    batches = {lanes[x]: y for x, y in given.items()}
    area = vectorize(area, {**batches, is_used: True if importer.guard is None else importer.guard})
    is_single = {y.real.dtype for y in given.values()} == {"float32"}
    return area.astype("complex64" if st.iscomplexobj(area) else "float32") if is_single else area


def _area(integrand: Callable[[Variable], Any], low: Variable, high: Variable) -> Variable:
    if st.isrealobj(integrand(st.dscalar())):
        return quad(integrand, low, high, **_TOLERANCE)[0]
    real = _area(lambda x: st.real(integrand(x)), low, high)
    return real + 1j * _area(lambda x: st.imag(integrand(x)), low, high)


def _more_accurate(
    closed: Any, size: Any, terms: Variable, rougher: Variable
) -> tuple[Variable, Variable]:
    """A closed form or the sum of Gauss's terms, and whether that can be trusted.

    A closed form cancels where the integrand varies little, and there Gauss's rule converges.
    """
    total, scale = terms.sum(0), abs(terms).sum(0)
    eps, least = float(np.finfo(total.dtype).eps), st.fmax(abs(closed), scale)
    converged = st.isfinite(total) & (abs(total - rougher) <= _SLACK * eps * scale)
    missed = abs(total - closed) > _SLACK * eps * size  # such as a peak between the points
    by_rule = converged & ~missed & ~(size <= _SLACK * least)
    cancels = size * math.sqrt(eps) > least
    # Across a pole, a closed form can have a sign that the integrand never has.
    has_other_sign = ((closed * total.conj()).real < 0) & (abs(total) > (1 - _SLACK * eps) * scale)
    return st.where(by_rule, total, closed), by_rule | ~(cancels | has_other_sign)


def _gauss_terms(importer: Importer, expr: Any, count: int, low: Any, high: Any) -> Variable:
    (variable, *_), body = _outermost(expr)
    rule = np.polynomial.legendre.leggauss(count)
    columns = (st.shape_padright(x, importer.rank_of(expr)) for x in rule)
    points, weights = (Variable(x._node, weak=True) for x in columns)
    half = (high - low) / 2
    values = importer.within({variable: (low + high) / 2 + half * points}).convert(body)
    return half * weights * values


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
    "Limit": lambda importer, expr: in_closed_form(importer, "the value", expr),
}
