"""Converts SymPy expressions to variables, visiting each shared subexpression once."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import sympy
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

from symcomp import tensor as st
from symcomp.graph.checks import literal_text, require
from symcomp.graph.containers import mapped
from symcomp.graph.dtypes import is_inexact
from symcomp.graph.node import checked
from symcomp.sympy_bridge import matrices, series
from symcomp.sympy_bridge.closed_forms import UNDONE, attempt, can_cancel
from symcomp.sympy_bridge.complex_values import from_above, function_for
from symcomp.sympy_bridge.compound import choice
from symcomp.sympy_bridge.functions import FROM_SYMPY
from symcomp.sympy_bridge.labels import by_label
from symcomp.sympy_bridge.matrices import own_rank
from symcomp.tensor.external import external
from symcomp.tensor.variable import Variable

# The subexpressions to convert first, and what to do with their values.
Plan: TypeAlias = tuple[Sequence[Any], Callable[..., Any]]

# The functions that are complex for some real operands.
_BRANCHED = {"log", "log1p", "log2", "log10", "loggamma", "Sqrt", "erfinv", "erfcinv"}
_BRANCHED |= {"asin", "acos", "asec", "acsc", "acosh", "atanh", "acoth", "asech"}
_BRANCHED |= {"besselj", "bessely", "besseli", "besselk", "jn", "yn", "Ci", "Chi", "li", "expint"}
_BRANCHED |= {"LambertW", "lowergamma", "uppergamma", "betainc", "betainc_regularized", "hyper"}
_BRANCHED |= {"elliptic_k", "elliptic_e", "assoc_legendre", "zeta", "powm1"}


def import_formulas(exprs: Any, variables: Mapping[Any, Any]) -> Any:
    values: dict[Any, Variable] = {}
    for key, value in variables.items():
        if isinstance(key, tuple | sympy.Tuple | sympy.MatrixBase):
            x = st.as_tensor(by_label(list(key), value))
            values |= dict(zip(key, st.specify_shape(x, [len(key), *[None] * (x.ndim - 1)])))
        elif isinstance(key, sympy.Basic):
            values[key] = st.as_tensor(value)
        else:
            raise TypeError(f"the keys of variables must be SymPy symbols, not {key!r:.60}")
    importer = Importer.of_arguments(values)
    return mapped(lambda expr: st.as_tensor(importer.convert(expr)), as_formulas(exprs))


def as_formulas(exprs: Any) -> Any:
    def formula(expr: Any) -> Any:
        if isinstance(expr, tuple | sympy.Tuple):
            return mapped(formula, tuple(expr))
        if isinstance(expr, sympy.Poly):
            return expr.as_expr()
        if getattr(expr, "dtype", None) == "O":
            return sympy.ImmutableDenseNDimArray(expr.tolist())
        try:
            return sympy.sympify(expr, strict=True)
        except sympy.SympifyError:
            raise TypeError(f"{expr!r:.60} is not a SymPy expression") from None

    return mapped(formula, exprs)


def subexpressions(exprs: Sequence[Any]) -> Iterator[Any]:
    """Each part once, where SymPy's own walks repeat what is shared."""
    seen, pending = {}, list(exprs)
    while pending:
        if id(expr := pending.pop()) not in seen and isinstance(expr, sympy.Basic):
            seen[id(expr)] = expr
            pending += () if isinstance(expr, sympy.IndexedBase) else expr.args
            yield expr


class Importer:
    """Converts with these values for symbols. Outside an index, integers count as floats.

    In a piece of a `Piecewise`, the `guard` holds where that piece is chosen. Within `re`,
    `im` or `arg`, it `promotes`: the root of a negative number and its like are complex, not NaN.
    """

    def __init__(
        self,
        values: Mapping[Any, Variable],
        keep_integers: bool = False,
        guard: Any = None,
        promotes: bool = False,
    ) -> None:
        self.values, self.keep_integers, self.guard = values, keep_integers, guard
        self.promotes = promotes
        # By identity, since SymPy compares two equal expressions as trees.
        self.done: dict[int, tuple[Any, Any]] = {}

    @classmethod
    def of_arguments(cls, values: Mapping[Any, Variable]) -> Importer:
        known = dict(values)
        for symbol, x in values.items():
            if st.iscomplexobj(x) and getattr(symbol, "is_extended_real", False):
                raise TypeError(f"{symbol} is declared real, but its value is {x.dtype}")
            if isinstance(symbol, sympy.MatrixSymbol | sympy.IndexedBase) and symbol.shape:
                known[symbol] = x = matrices.with_declared_shape(symbol, x)
                for size, actual in zip(symbol.shape, x.shape[-len(symbol.shape) :]):
                    if size.is_Symbol:
                        known.setdefault(size, actual)
        return cls(known)

    def within(self, values: Mapping[Any, Any]) -> Importer:
        return Importer({**self.values, **values}, guard=self.guard, promotes=self.promotes)

    def guarded(self, condition: Any) -> Importer:
        guard = st.logical_and(condition, True if self.guard is None else self.guard)
        return Importer(self.values, self.keep_integers, guard, self.promotes)

    @functools.cached_property
    def promoting(self) -> Importer:
        return Importer(self.values, self.keep_integers, self.guard, promotes=True)

    def with_real_symbols(self, expr: Any, step: Callable[[Any], Any]) -> Any:
        """The result of a step that needs to know which symbols are real, as Abs(x).diff(x)."""
        unsure = (x for x in expr.free_symbols if x.is_Symbol and x.is_real is None)
        given = (x for x in unsure if st.isrealobj(self.values.get(x, 0)))
        reals = {x: sympy.Dummy(real=True) for x in given}
        return step(expr.xreplace(reals)).xreplace({real: x for x, real in reals.items()})

    def scalars_of(self, expr: Any) -> dict[Any, Variable]:
        """The values that an expression broadcasts."""
        used = (x for x in subexpressions([expr]) if x in self.values)
        return {x: self.values[x] for x in used if not isinstance(x, sympy.IndexedBase)}

    def rank_of(self, expr: Any) -> int:
        """How many axes broadcast in an expression. A running index takes the axis before them."""
        ranks = (y.ndim - own_rank(x) for x, y in self.scalars_of(expr).items())
        return max([0 if self.guard is None else self.guard.ndim, *ranks])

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

    def position(self, expr: Any) -> Variable:
        """An index into an array. It is 0 where a `Piecewise` does not use it."""
        return self.index(expr, self.guard)

    def index(self, expr: Any, is_used: Any = None) -> Variable:
        """An index, a size or a limit, as int64."""
        x = st.as_tensor(Importer(self.values, True, self.guard).convert(expr))
        x = x if is_used is None else st.where(is_used, x, 0)
        if not is_inexact(x.dtype):
            return x.astype("int64")
        whole = st.all(st.equal(x, st.floor(x)) & (abs(x) < 2.0**62))._node
        message = f"{literal_text(str(expr))} must be a whole number, below 2**62"
        check = require(whole, ValueError, message)
        return Variable(checked(x.astype("int64")._node, check))

    def plan(self, expr: Any) -> Plan:
        if expr in self.values:
            return (), lambda: self.given(self.values[expr])
        if isinstance(expr, sympy.logic.boolalg.BooleanAtom):
            return (), lambda: bool(expr)
        if expr.is_Atom and expr.is_number:
            is_kept = self.keep_integers and expr.is_Integer
            return (), lambda: int(expr) if is_kept else _number(expr)
        if isinstance(expr, AppliedUndef) and hasattr(expr, "_imp_"):
            return _implemented(expr)
        if isinstance(expr, sympy.Symbol | sympy.MatrixSymbol | sympy.Idx | AppliedUndef):
            if isinstance(expr, sympy.Idx) and expr.label in self.values:
                return [expr.label], lambda x: x
            raise _missing(expr)
        for kind in type(expr).__mro__:
            if planner := _PLANS.get(kind.__name__):
                return _folding(expr, planner(self, expr))
            if kind.__name__ in FROM_SYMPY:
                if any(map(own_rank, expr.args)) and kind not in (sympy.Abs, sympy.conjugate):
                    raise NotImplementedError(
                        f"symcomp has no {kind.__name__} of a matrix, in {expr!s:.80}; "
                        "use applyfunc for that of its entries"
                    )
                may_leave = self.promotes and kind.__name__ in _BRANCHED
                promotes = may_leave and not expr.is_extended_real
                return _folding(expr, (expr.args, function_for(expr, kind.__name__, promotes)))
        return _constant(expr) if expr.is_number else _expanded(self, expr)

    def given(self, x: Variable) -> Variable:
        if is_inexact(x.dtype) or x.dtype == "bool" or self.keep_integers:
            return x
        return Variable(x.astype("float64")._node, weak=True)


def _constant(expr: Any) -> Plan:
    value = attempt(expr.doit) if expr.has(*UNDONE) else expr
    if value is None:
        raise series.unevaluated("the value", expr)
    return (), lambda: _number(value)


def _expanded(importer: Importer, expr: Any) -> Plan:
    """A function that has no counterpart here, by SymPy's expansion if that cannot cancel."""
    name = type(expr).__name__
    refusal = NotImplementedError(f"symcomp has no function for SymPy's {name}, in {expr!s:.80}")
    if not isinstance(expr, sympy.Function) or any(map(own_rank, expr.args)):
        raise refusal
    dummies = {x: sympy.Dummy(real=True) for x in expr.args if isinstance(x, sympy.Expr)}
    dummies = {x: dummy for x, dummy in dummies.items() if not x.is_number}
    template = expr.func(*(dummies.get(x, x) for x in expr.args))
    form = attempt(lambda: sympy.hyperexpand(sympy.expand_func(template)))
    if form is None or form.has(expr.func) or can_cancel(form):
        raise refusal

    def build(*values: Any) -> Any:
        if any(map(st.iscomplexobj, values)):
            raise refusal
        try:
            return importer.within(dict(zip(dummies.values(), values))).convert(form)
        except NotImplementedError:
            raise refusal from None

    return list(dummies), build


def _implemented(expr: Any) -> Plan:
    """An `implemented_function` joins the graph if it takes variables, and is called if not."""
    function = expr._imp_
    if isinstance(function, sympy.Lambda):
        return [function(*expr.args)], lambda x: x

    def build(*values: Any) -> Any:
        try:
            return st.as_tensor(function(*values))
        except Exception:  # one that numbers cause too comes again at the call
            return external(function, ",".join(["()"] * len(values)) + "->()")(*values)

    return expr.args, build


def _hypergeometric(importer: Importer, expr: Any) -> Plan:
    function = getattr(st.special, f"hyp{len(expr.ap)}f{len(expr.bq)}", None)
    if function is None or (importer.promotes and not expr.is_extended_real):
        return _constant(expr) if expr.is_number else _expanded(importer, expr)
    return [*expr.ap, *expr.bq, expr.argument], function


def _missing(expr: Any) -> ValueError:
    return ValueError(f"the expression depends on {expr}, which is not among the symbols given")


def _number(number: Any) -> float | complex:
    value = number.evalf(20)
    if value.is_Number:
        return float(value)
    if value is sympy.zoo or not all(part.is_Number for part in value.as_real_imag()):
        raise NotImplementedError(f"symcomp has no number for {number}")
    return complex(value)


def _folding(expr: Any, plan: Plan) -> Plan:
    """Leaves constants to SymPy, for which 10**400 is no trouble."""
    parts, build = plan
    if not isinstance(expr, sympy.Function | sympy.Pow | sympy.Mul | sympy.Add) or own_rank(expr):
        return plan

    def folded(*values: Any) -> Any:
        constant = all(type(x) in (float, complex) for x in values) and expr.is_number
        return _number(expr) if constant else build(*values)

    return parts, folded


def _sum(importer: Importer, expr: Any) -> Plan:
    # The number comes last, as in exp(x) - 1, which is how the stabilizing rules know it.
    number, rest = expr.as_coeff_add() if expr.args[0].is_Number else (sympy.S.Zero, expr.args)

    def build(*values: Any) -> Any:
        total = functools.reduce(operator.add, values)
        size = importer.convert(abs(number)) if number else 0
        return total if not number else total - size if number.is_negative else total + size

    return rest, build


def _factors_in_range(importer: Importer, expr: Any) -> Sequence[Any]:
    """A product's factors. Numbers that float64 cannot hold, as 1/200!, go into the others."""
    numbers, others = sympy.sift(expr.args, _is_plain_number, binary=True)
    if not others or all(map(_is_in_range, numbers)):
        return expr.args
    number = sympy.Mul(*numbers).evalf(30)
    if _is_in_range(number):
        return [number, *others]
    sign, size = sympy.sign(number), abs(number)
    powers = [(x, sympy.S.One) if x in importer.values else x.as_base_exp() for x in others]
    for k, (base, exponent) in enumerate(powers):
        if base is sympy.E:
            return [
                sign,
                *others[:k],
                sympy.exp(exponent + sympy.log(size), evaluate=False),
                *others[k + 1 :],
            ]
    powers = [(b, e) if e.is_Rational else (x, sympy.S.One) for x, (b, e) in zip(others, powers)]
    root = size ** (1 / sum(abs(exponent) for _, exponent in powers))
    if root > sys.float_info.max:
        raise OverflowError(f"the coefficient {number:.3e} is out of the range of float64")
    for step in [root] if _is_in_range(root) else [sympy.sqrt(root)] * 2:
        if not _is_in_range(step):  # no value of the other factors makes up for it
            return expr.args
        powers = [(sympy.Mul(step ** sympy.sign(e), b, evaluate=False), e) for b, e in powers]
    return [sign, *(sympy.Pow(*power, evaluate=False) for power in powers)]


def _is_plain_number(expr: Any) -> bool:
    parts = expr.args if expr.is_Pow or isinstance(expr, sympy.exp) else [expr]
    return all(x.is_Atom and x.is_number and x.is_real for x in parts)


def _is_in_range(number: Any) -> bool:
    return not number or sys.float_info.min <= abs(_number(number)) < math.inf


def _product(importer: Importer, expr: Any) -> Plan:
    # The slope of Abs(u) comes as sign(u) * (re(u) * re(u)' + ...) / u. For real u, that cancels.
    parts = subexpressions([expr]) if any(isinstance(x, sympy.sign) for x in expr.args) else ()
    if any(x.is_Derivative and isinstance(x.expr, sympy.re) for x in parts):
        real = importer.with_real_symbols(expr, lambda x: x.replace(sympy.Derivative, sympy.diff))
        if real != expr:
            return [real], lambda x: x
    above, below, sign = [], [], 1
    for factor in _factors_in_range(importer, expr):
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
    promotes = importer.promotes and not (exponent.is_integer or base.is_nonnegative)

    def as_base(x: Any) -> Any:
        return x + 0j if promotes else from_above(x)

    if not (exponent.is_Rational and exponent.q <= 2 and abs(exponent.p) <= 16):
        keeps = importer.keep_integers
        return expr.args, lambda x, y: st.power(as_base(1.0 * x if keeps else x), y)
    whole, half = divmod(abs(exponent.p), exponent.q)

    def build(x: Any) -> Any:
        factors = [x if whole == 1 else x**whole] * (whole > 0 or not half)
        factors += [st.sqrt(as_base(x))] * half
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

    def build_guarded() -> Any:
        values, remaining = [], importer
        for piece, condition in expr.args:
            holds = remaining.convert(condition)
            values += [remaining.guarded(holds).convert(piece), holds]
            remaining = remaining.guarded(st.logical_not(holds))
        return build(*values)

    can_fail = sympy.Indexed, MatrixElement, sympy.Integral
    if any(isinstance(x, can_fail) for x in subexpressions([expr])):
        return (), build_guarded
    return [part for pair in expr.args for part in pair], build


def _indexed(importer: Importer, expr: Any) -> Plan:
    def build() -> Variable:
        array = importer.values.get(expr.base, importer.values.get(expr.base.label))
        if array is None:
            raise _missing(expr.base)
        if array.ndim != len(expr.indices):
            raise TypeError(f"{expr} needs {len(expr.indices)} dimensions, not {array.ndim}")
        return importer.given(array[tuple(map(importer.position, expr.indices))])

    return (), build


def _pending(importer: Importer, expr: Any) -> Plan:
    """A derivative or a substitution. SymPy differentiates Abs(x) only if x is known to be real."""
    done = importer.with_real_symbols(expr, lambda x: x.doit(deep=False))
    if type(done) is type(expr):
        raise _missing(expr)
    return [done], lambda x: x


def _in_plain_logic(importer: Importer, expr: Any) -> Plan:
    return [expr.to_nnf(simplify=False)], lambda x: x


def _part(importer: Importer, expr: Any) -> Plan:
    """re, im or arg, which have real values even where their operand has none."""
    if expr.is_number:
        return _constant(expr)
    if isinstance(expr, sympy.re) and isinstance(expr.args[0], sympy.loggamma):
        return expr.args[0].args, st.gammaln
    if not importer.promotes:
        return (), lambda: importer.promoting.convert(expr)
    return expr.args, function_for(expr, type(expr).__name__, promotes=False)


_PLANS: dict[str, Callable[[Importer, Any], Plan]] = {
    **matrices.PLANS,
    **series.PLANS,
    **dict.fromkeys(["Derivative", "Subs"], _pending),
    **dict.fromkeys(["re", "im", "arg"], _part),
    **dict.fromkeys(["Equivalent", "Exclusive"], _in_plain_logic),
    "Add": _sum,
    "Mul": _product,
    "Pow": _power,
    "Piecewise": _piecewise,
    "Indexed": _indexed,
    "hyper": _hypergeometric,
}
