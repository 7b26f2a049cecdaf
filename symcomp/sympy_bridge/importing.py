"""Converts SymPy expressions to variables, visiting each shared subexpression once."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import sympy
from sympy.core.function import AppliedUndef

from symcomp import tensor as st
from symcomp.graph.checks import literal_text, require
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import checked
from symcomp.sympy_bridge import matrices
from symcomp.sympy_bridge.functions import FROM_SYMPY, choice
from symcomp.tensor.variable import Variable

# The subexpressions to convert first, and what to do with their values.
Plan: TypeAlias = tuple[Sequence[Any], Callable[..., Any]]

_FAR = 2**40  # beyond any limit of a sum
_UNEVALUATED = (sympy.Derivative, sympy.Integral, sympy.Subs, sympy.Limit)
_REWRITE_TARGETS = (sympy.gamma, sympy.Piecewise, sympy.erf, sympy.log, sympy.exp, sympy.polygamma)


def import_formulas(exprs: Any, variables: Mapping[Any, Any]) -> Any:
    values: dict[Any, Variable] = {}
    for key, value in variables.items():
        if isinstance(key, tuple | sympy.Tuple | sympy.MatrixBase):
            x = st.as_tensor(value)
            values |= dict(zip(key, st.specify_shape(x, [len(key), *[None] * (x.ndim - 1)])))
        elif isinstance(key, sympy.Basic):
            values[key] = st.as_tensor(value)
        else:
            raise TypeError(f"the keys of variables must be SymPy symbols, not {key!r:.60}")
    importer = Importer.of_arguments(values)
    return mapped(lambda expr: st.as_tensor(importer.convert(expr)), as_formulas(exprs))


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Nested lists, tuples and dicts, with a function applied to all else in them."""
    if isinstance(tree, dict):
        return {key: mapped(function, item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [mapped(function, item) for item in tree]
    if isinstance(tree, tuple | sympy.Tuple):
        return tuple(mapped(function, item) for item in tree)
    return function(tree)


def as_formulas(exprs: Any) -> Any:
    def formula(expr: Any) -> Any:
        if isinstance(expr, sympy.Poly):
            return expr.as_expr()
        if getattr(expr, "dtype", None) == "O":
            return sympy.ImmutableDenseNDimArray(expr.tolist())
        try:
            return sympy.sympify(expr, strict=True)
        except sympy.SympifyError:
            raise TypeError(f"{expr!r:.60} is not a SymPy expression") from None

    return mapped(formula, exprs)


def own_rank(expr: Any) -> int:
    """How many of a value's last axes belong to the expression, and so do not broadcast."""
    if isinstance(expr, sympy.NDimArray):
        return expr.rank()
    return 2 if isinstance(expr, sympy.MatrixExpr) else 0


def subexpressions(exprs: Sequence[Any]) -> Iterator[Any]:
    """Each part once, where SymPy's own walks repeat what is shared."""
    seen, pending = {}, list(exprs)
    while pending:
        if id(expr := pending.pop()) not in seen and isinstance(expr, sympy.Basic):
            seen[id(expr)] = expr
            pending += () if isinstance(expr, sympy.IndexedBase) else expr.args
            yield expr


class Importer:
    """Converts with these values for symbols. Outside an index, integers count as floats."""

    def __init__(self, values: Mapping[Any, Variable], keep_integers: bool = False) -> None:
        self.values, self.keep_integers = values, keep_integers
        # By identity, since SymPy compares two equal expressions as trees.
        self.done: dict[int, tuple[Any, Any]] = {}

    @classmethod
    def of_arguments(cls, values: Mapping[Any, Variable]) -> Importer:
        known = dict(values)
        for symbol, x in values.items():
            if isinstance(symbol, sympy.MatrixSymbol | sympy.IndexedBase) and symbol.shape:
                known[symbol] = x = matrices.with_declared_shape(symbol, x)
                for size, actual in zip(symbol.shape, x.shape[-len(symbol.shape) :]):
                    if size.is_Symbol:
                        known.setdefault(size, actual)
        return cls(known)

    def within(self, values: Mapping[Any, Any]) -> Importer:
        return Importer({**self.values, **values})

    def rank_of(self, expr: Any) -> int:
        """How many axes broadcast in an expression. A running index takes the axis before them."""
        used = (x for x in subexpressions([expr]) if x in self.values)
        scalars = (x for x in used if not isinstance(x, sympy.IndexedBase))
        return max((self.values[x].ndim - own_rank(x) for x in scalars), default=0)

    def convert(self, root: Any) -> Any:
        """A variable, or a Python number for an expression without symbols."""
        stack: list[tuple[Any, Plan | None]] = [(root, None)]
        while stack:
            expr, plan = stack.pop()
            if plan is not None:
                self.done[id(expr)] = expr, plan[1](*(self.done[id(x)][1] for x in plan[0]))
            elif id(expr) not in self.done:
                plan = self.plan(expr)
                stack += [(expr, plan), *((part, None) for part in plan[0])]
        return self.done[id(root)][1]

    def index(self, expr: Any) -> Variable:
        """An index, a size or a limit, as int64."""
        x = st.as_tensor(Importer(self.values, keep_integers=True).convert(expr))
        if not is_float(x.dtype):
            return x.astype("int64")
        whole = st.all(st.equal(x, st.floor(x)) & st.isfinite(x))._node
        check = require(whole, ValueError, f"{literal_text(str(expr))} must be a whole number")
        return Variable(checked(x.astype("int64")._node, check))

    def plan(self, expr: Any) -> Plan:
        if expr in self.values:
            return (), lambda: self.given(self.values[expr])
        if isinstance(expr, sympy.logic.boolalg.BooleanAtom):
            return (), lambda: bool(expr)
        if expr.is_Atom and expr.is_number:
            return (), lambda: int(expr) if self.keep_integers and expr.is_Integer else _real(expr)
        if isinstance(expr, AppliedUndef) and hasattr(expr, "_imp_"):
            return expr.args, expr._imp_
        if isinstance(expr, sympy.Symbol | sympy.MatrixSymbol | sympy.Idx | AppliedUndef):
            if isinstance(expr, sympy.Idx) and expr.label in self.values:
                return [expr.label], lambda x: x
            raise _missing(expr)
        for kind in type(expr).__mro__:
            if planner := matrices.PLANS.get(kind.__name__) or _PLANS.get(kind.__name__):
                return _folding(expr, planner(self, expr))
            if function := FROM_SYMPY.get(kind.__name__):
                return _folding(expr, (expr.args, function))
        return self.rewritten(expr)

    def given(self, x: Variable) -> Variable:
        if is_float(x.dtype) or x.dtype == "bool" or self.keep_integers:
            return x
        return Variable(x.astype("float64")._node, weak=True)

    def rewritten(self, expr: Any) -> Plan:
        """A plan for what has no counterpart here, by way of SymPy's own rewriting."""
        name = type(expr).__name__
        if isinstance(expr, _UNEVALUATED) and type(done := _done_for_reals(expr)) is not type(expr):
            return [done], lambda x: x
        if isinstance(expr, sympy.Derivative):
            raise _missing(expr)
        if expr.is_number:
            return (), lambda: _real(expr)
        if isinstance(expr, sympy.Function | sympy.logic.boolalg.BooleanFunction):
            return self._through_template(expr)
        raise NotImplementedError(f"symcomp cannot compute SymPy's {name}, in {expr!s:.80}")

    def _through_template(self, expr: Any) -> Plan:
        varying = [x for x in expr.args if not x.is_number and not isinstance(x, sympy.Tuple)]
        dummies = {x: sympy.Dummy(real=isinstance(expr, sympy.Function) or None) for x in varying}
        template = expr.func(*(dummies.get(x, x) for x in expr.args))

        def build(*values: Any) -> Any:
            inner = self.within({d: st.as_tensor(x) for d, x in zip(dummies.values(), values)})
            for form in _other_forms(template):
                if all(map(_is_known, form.atoms(sympy.Function))) and not form.has(expr.func):
                    try:
                        return inner.convert(form)
                    except NotImplementedError:
                        continue  # such as a form with complex numbers
            raise NotImplementedError(
                f"symcomp has no function for SymPy's {type(expr).__name__}, in {expr!s:.80}"
            )

        return list(dummies), build


def _done_for_reals(expr: Any) -> Any:
    """SymPy leaves the derivative of Abs(x) undone unless it knows that x is real."""
    unsure = (x for x in expr.free_symbols if x.is_Symbol and x.is_real is None)
    reals = {x: sympy.Dummy(real=True) for x in unsure}
    return expr.xreplace(reals).doit().xreplace({real: x for x, real in reals.items()})


def _other_forms(expr: Any) -> Iterator[Any]:
    if isinstance(expr, sympy.logic.boolalg.BooleanFunction):
        yield expr.to_nnf()
        return
    yield sympy.hyperexpand(sympy.expand_func(expr.doit()))
    yield from (expr.rewrite(target) for target in _REWRITE_TARGETS)


def _is_known(call: Any) -> bool:
    return type(call).__name__ in FROM_SYMPY or type(call).__name__ in _PLANS


def _missing(expr: Any) -> ValueError:
    return ValueError(f"the expression depends on {expr}, which is not among the symbols given")


def _real(number: Any) -> float:
    value = number.evalf(20)
    if not value.is_Number:
        raise NotImplementedError(f"symcomp computes with real numbers, and {number} is not one")
    return float(value)


def _folding(expr: Any, plan: Plan) -> Plan:
    """Leaves constants to SymPy, for which 10**400 is no trouble."""
    parts, build = plan
    if not isinstance(expr, sympy.Function | sympy.Pow | sympy.Mul | sympy.Add) or own_rank(expr):
        return plan

    def folded(*values: Any) -> Any:
        constant = all(type(x) is float for x in values) and expr.is_number
        return _real(expr) if constant else build(*values)

    return parts, folded


def _sum(importer: Importer, expr: Any) -> Plan:
    # The number comes last, as in exp(x) - 1, which is how the stabilizing rules know it.
    number, rest = expr.as_coeff_add() if expr.args[0].is_Number else (sympy.S.Zero, expr.args)

    def build(*values: Any) -> Any:
        total = functools.reduce(operator.add, values)
        size = importer.convert(abs(number)) if number else 0
        return total if not number else total - size if number.is_negative else total + size

    return rest, build


def _product(importer: Importer, expr: Any) -> Plan:
    above, below, sign = [], [], 1
    for factor in expr.args:
        if factor.is_Rational and max(abs(factor.p), factor.q) < 2**53:
            sign *= -1 if factor.p < 0 else 1
            above += [sympy.Integer(abs(factor.p))] * (abs(factor.p) != 1)
            below += [sympy.Integer(factor.q)] * (factor.q != 1)
        elif factor.is_Pow and factor.exp.is_Rational and factor.exp.p < 0:
            if factor in importer.values:
                above.append(factor)
            else:
                below.append(sympy.Pow(factor.base, -factor.exp, evaluate=False))
        else:
            above.append(factor)

    def build(*values: Any) -> Any:
        top, bottom = values[: len(above)], values[len(above) :]
        result = functools.reduce(operator.mul, top) if top else 1.0
        result = result / functools.reduce(operator.mul, bottom) if bottom else result
        return result if sign > 0 else -result

    return above + below, build


def _power(importer: Importer, expr: Any) -> Plan:
    base, exponent = expr.args
    if base is sympy.E:
        return [exponent], st.exp
    if not (exponent.is_Rational and exponent.q <= 2 and abs(exponent.p) <= 16):
        return expr.args, lambda x, y: st.power(1.0 * x if importer.keep_integers else x, y)
    whole, half = divmod(abs(exponent.p), exponent.q)

    def build(x: Any) -> Any:
        factors = [x if whole == 1 else x**whole] * (whole > 0 or not half) + [st.sqrt(x)] * half
        result = functools.reduce(operator.mul, factors)
        return result if exponent.p >= 0 else 1 / result

    return [base], build


def _piecewise(importer: Importer, expr: Any) -> Plan:
    def build(*values: Any) -> Any:
        result: Any = math.nan
        for value, condition in reversed(list(zip(values[::2], values[1::2]))):
            if condition is not True and own_rank(expr.args[0][0]):
                condition = condition[..., None, None]
            result = value if condition is True else choice(condition, value, result)
        return result

    return [part for pair in expr.args for part in pair], build


def _indexed(importer: Importer, expr: Any) -> Plan:
    def build() -> Variable:
        array = importer.values.get(expr.base, importer.values.get(expr.base.label))
        if array is None:
            raise _missing(expr.base)
        if array.ndim != len(expr.indices):
            raise TypeError(f"{expr} needs {len(expr.indices)} dimensions, not {array.ndim}")
        return importer.given(array[tuple(map(importer.index, expr.indices))])

    return (), build


def _series(importer: Importer, expr: Any) -> Plan:
    """A Sum or a Product, over a new leading axis."""
    *inner_limits, limit = expr.limits
    if len(limit) != 3 or limit[1].is_infinite or limit[2].is_infinite:
        if type(closed := expr.doit()) is type(expr):
            raise NotImplementedError(f"symcomp needs finite limits, in {expr!s:.80}")
        return [closed], lambda x: x
    body = expr.func(expr.function, *inner_limits) if inner_limits else expr.function
    reduce, neutral = (st.sum, 0) if isinstance(expr, sympy.Sum) else (st.prod, 1)

    def build() -> Variable:
        low, high = map(importer.index, limit[1:])
        start = st.min(low, initial=_FAR) if low.ndim else low
        stop = st.max(high, initial=-_FAR) if high.ndim else high
        index = st.shape_padright(st.arange(start, stop + 1), importer.rank_of(expr))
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


_PLANS: dict[str, Callable[[Importer, Any], Plan]] = {
    "Add": _sum,
    "Mul": _product,
    "Pow": _power,
    "Piecewise": _piecewise,
    "Indexed": _indexed,
    "Sum": _series,
    "Product": _series,
}
