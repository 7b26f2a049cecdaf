"""Variables as LaTeX, for notebooks."""

from __future__ import annotations

import re

import sympy

from symcomp.graph.node import Node
from symcomp.graph.sizes import static_count
from symcomp.ops.notation import printable
from symcomp.sympy_bridge.exporting import Exporter
from symcomp.tensor.variable import Variable

# Written out, a formula repeats what the graph shares. Past this many terms it is unreadable.
LONGEST = 400
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")
_ESCAPES = {c: "\\" + c for c in "#$%&_{} "}
_ESCAPES |= {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": r"\lt ", ">": r"\gt "}


def as_latex(x: Variable) -> str | None:
    """None where there is no short formula, for which notebooks show the plain text."""
    exporter = Exporter([x], {})
    lengths: dict[Node, int] = {}
    for node in exporter.order:
        own = (static_count(node.shape) or 1) if node.op.label == "constant" else 1
        lengths[node] = own + sum(lengths.get(operand, 0) for operand in node.inputs)
        if lengths[node] > LONGEST:
            return None
    try:
        [formula] = exporter.results()
    except (NotImplementedError, TypeError, ValueError):  # SymPy refuses to compare with NaN
        return None
    symbols = formula.atoms(sympy.Symbol, sympy.MatrixSymbol)
    names = {s: _as_text(s.name) for s in symbols if not _PLAIN_NAME.fullmatch(s.name)}
    return f"$\\displaystyle {sympy.latex(formula, symbol_names=names)}$"


def _as_text(name: str) -> str:
    return "\\mathrm{" + "".join(_ESCAPES.get(c, c) for c in printable(name)) + "}"
