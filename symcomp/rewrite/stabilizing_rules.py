"""Rules that keep the real function, with less overflow or cancellation."""

from __future__ import annotations

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.patterns import stabilizing


@stabilizing
def log_of_one_plus(x: Term) -> tuple[Term, Term]:
    """log(1 + x) loses x when it is tiny."""
    return fn.log(1 + x), fn.log1p(x)


STABILIZING_RULES = [log_of_one_plus]
