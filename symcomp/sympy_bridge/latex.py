"""Variables as LaTeX, for notebooks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter, greek_letters_set

from symcomp.graph.leaves import Input
from symcomp.graph.node import Node
from symcomp.graph.sizes import static_count
from symcomp.ops.notation import printable
from symcomp.sympy_bridge.exporting import Exporter
from symcomp.tensor.variable import Variable

# Written out, a formula repeats what the graph shares. Past this many terms it is unreadable.
LONGEST = 400
_BEYOND_REALS = ("isnan", "isinf", "isfinite")
_PLAIN_NAME = re.compile(r"([A-Za-z]+)[0-9]*(_[A-Za-z0-9]+)*")
_INDICES = "ijklmnpq"
_ESCAPES = {c: "\\" + c for c in "#$%&_{} "}
_ESCAPES |= {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": r"\lt ", ">": r"\gt "}


def as_latex(x: Variable) -> str | None:
    """None where there is no short formula, for which notebooks show the plain text."""
    exporter = Exporter([x], {})
    lengths: dict[Node, int] = {}
    for node in exporter.order:
        own = (static_count(node.shape) or 1) if node.op.label == "constant" else 1
        lengths[node] = own + sum(lengths.get(operand, 0) for operand in node.inputs)
        if lengths[node] > LONGEST or node.op.label in _BEYOND_REALS:
            return None
    try:
        [formula] = exporter.results()
    except (NotImplementedError, TypeError, ValueError):  # SymPy refuses to compare with NaN
        return None
    inputs = [node for node in exporter.order if isinstance(node.op, Input)]
    names = _distinct_names(formula, [exporter.forms[node] for node in inputs])
    if any(exporter.forms[node] not in names for node in inputs):
        return None  # SymPy has cancelled it, as in x / x
    if not exporter.as_matrices and x.ndim:
        arrays = {exporter.forms[node]: node.ndim for node in inputs if node.ndim}
        if max(arrays.values(), default=0) < x.ndim or x.ndim > len(_INDICES):
            return None  # one element would not tell the shape
        # Without indices, products and powers would read as those of matrices.
        if not formula.is_Symbol and (x.ndim > 1 or len(arrays) > 1):
            for symbol, rank in arrays.items():
                names[symbol] = f"{{{names[symbol]}}}_{{{_INDICES[x.ndim - rank : x.ndim]}}}"
    return f"$\\displaystyle {_Printer({'symbol_names': names}).doprint(formula)}$"


def _distinct_names(formula: Any, inputs: Sequence[Any]) -> dict[Any, str]:
    """Where two symbols would look alike, primes mark the later. Inputs come first."""
    symbols = formula.atoms(sympy.Symbol, sympy.MatrixSymbol)
    taken = {text for part, text in ((sympy.pi, r"\pi"), (sympy.exp, "e")) if formula.has(part)}
    taken |= {"e"} if formula.has(sympy.E) else set()
    names: dict[Any, str] = {}
    others = sorted(symbols - set(inputs), key=sympy.default_sort_key)
    for symbol in [*(x for x in inputs if x in symbols), *others]:
        text = _name(symbol.name)
        while text in taken:
            text = f"{{{text}'}}"
        taken.add(names.setdefault(symbol, text))
    return names


def _name(name: str) -> str:
    """SymPy would set "ab" like a product, and read "xnorm" as the norm of x."""
    plain = _PLAIN_NAME.fullmatch(name)
    if plain and (len(plain[1]) == 1 or plain[1].lower() in greek_letters_set):
        return sympy.latex(sympy.Symbol(name))
    return "\\mathrm{" + "".join(_ESCAPES.get(c, c) for c in printable(name)) + "}"


class _Printer(LatexPrinter):
    """Spells out what SymPy rounds, or prints like something else."""

    def _print_Float(self, expr: Any) -> str:
        digits, _, exponent = repr(float(expr)).partition("e")
        return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits

    def _print_OneMatrix(self, expr: Any) -> str:
        return rf"\mathbf{{1}}_{{{self._print(expr.rows)} \times {self._print(expr.cols)}}}"

    def _print_Determinant(self, expr: Any, exp: str | None = None) -> str:
        text = rf"\det\left({self._print(expr.arg)}\right)"
        return text if exp is None else f"{text}^{{{exp}}}"
