"""SymPy's formulas as symcomp's and back. SymPy is imported only when one of these is called."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def lambdify(
    args: Any,
    exprs: Any,
    modules: Any = None,
    printer: None = None,
    use_imps: bool = True,
    dummify: bool = False,
    cse: Any = True,
    docstring_limit: int | None = 1000,
    **options: Any,
) -> Any:
    """Compiles SymPy expressions into a function of numbers and arrays, in float64.

    Parameters
    ----------
    args : symbol, or a list of symbols and of further lists
        The function's parameters. `dynamicsymbols`, derivatives, `MatrixSymbol` and `IndexedBase`
        count as symbols.
    exprs : expression or matrix, or a list, tuple or dict of them
        What a call returns, in the same arrangement. Each result has the shape that the arguments
        broadcast to, followed by a matrix's own axes.
    printer, use_imps
        There can be no printer, and with ``use_imps=False`` no `implemented_function`.
    modules, dummify, cse, docstring_limit
        Accepted for the sake of calls written for `sympy.lambdify`, and without effect. `modules`
        may name NumPy, SciPy and math. Shared subexpressions are always computed once.
    **options
        Those of `symcomp.function`, such as ``target`` and ``fastmath``.

    Examples
    --------
    >>> from sympy.abc import t
    >>> sc.lambdify(t, (t**3).diff(t))([1, 2])
    array([ 3., 12.])
    """
    from symcomp.sympy_bridge.lambdified import Lambdified, check_keywords

    check_keywords(exprs, modules, printer, use_imps)
    return Lambdified(args, exprs, options)


def from_sympy(expr: Any, variables: Mapping[Any, Any] | None = None) -> Any:
    """A SymPy expression as a symbolic variable, to use and differentiate like any other.

    Parameters
    ----------
    expr : expression or matrix, or a list, tuple or dict of them
    variables : dict
        The variable, array or number that stands for each symbol. A key may also be a tuple of
        symbols, which takes the elements of a vector.
    """
    from symcomp.sympy_bridge.importing import import_formulas

    return import_formulas(expr, variables or {})


def to_sympy(expr: Any, symbols: Mapping[Any, Any] | None = None) -> Any:
    """A symbolic variable as a SymPy expression.

    A formula that is elementwise throughout is given for one element. In any other, matrices
    become `MatrixSymbol` and vectors become columns.

    Parameters
    ----------
    expr : variable, or a list or tuple of them
    symbols : dict
        SymPy expressions to stand for some variables. Other inputs get a symbol of their name.
    """
    from symcomp.sympy_bridge.exporting import export_formulas

    return export_formulas(expr, symbols or {})
