"""Asks SymPy for closed forms, with a bound on its effort, and tells which of them can cancel."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import sympy

UNDONE = (sympy.Sum, sympy.Product, sympy.Integral, sympy.Limit)
_MOST_CALLS = 2_000_000  # a few seconds; counted, so that the machine's speed does not decide


class _GivenUp(BaseException):
    """Not an Exception, which SymPy would catch."""


def _lets_errors_out(frame: FrameType) -> bool:
    """A closing generator or the collector's callback would swallow the error and end the count."""
    is_sympys = frame.f_globals.get("__name__", "").startswith("sympy.")
    return is_sympys and not frame.f_code.co_flags & inspect.CO_GENERATOR


def attempt(search: Callable[[], Any]) -> Any:
    """What a search of SymPy's finds, or None if it fails, goes on too long or leaves work."""
    calls, previous = itertools.count(), sys.gettrace()

    def count(frame: FrameType, *_: Any) -> None:
        if next(calls) > _MOST_CALLS and _lets_errors_out(frame):
            raise _GivenUp

    sys.settrace(count)
    try:
        found = search()
    except (_GivenUp, NotImplementedError, ValueError, TypeError, sympy.PolynomialError):
        return None
    finally:
        sys.settrace(previous)
    return None if found.has(*UNDONE, sympy.AccumBounds, sympy.nan) else found


def solved_pieces(form: Any) -> Any:
    """A form without the last pieces, in which SymPy repeats a series where it may diverge."""

    def shortened(*pieces: Any) -> Any:
        solved = list(itertools.takewhile(lambda piece: not piece.has(*UNDONE), pieces))
        return sympy.Piecewise(*(solved or pieces))

    return form.replace(sympy.Piecewise, shortened)


def can_cancel(form: Any) -> bool:
    """Whether a sum in it may subtract values that have been rounded."""

    def is_safe(terms: tuple[Any, ...]) -> bool:
        exact = all(x.is_Integer or x.is_Symbol or (-x).is_Symbol for x in terms)
        return (exact and len(terms) == 2) or all(x.is_nonnegative for x in terms)

    return not all(x.is_number or is_safe(x.args) for x in form.atoms(sympy.Add))


def magnitude(form: Any) -> Any:
    """The value if no terms cancelled, to which the rounding error is proportional."""
    if form.is_Add or form.is_Mul:
        return form.func(*map(magnitude, form.args), evaluate=False)
    if isinstance(form, sympy.Piecewise):
        return sympy.Piecewise(*((magnitude(x), c) for x, c in form.args), evaluate=False)
    if isinstance(form, sympy.log):  # near 1, it magnifies the rounding of its operand
        return sympy.Abs(form, evaluate=False) + 1
    return sympy.Abs(form, evaluate=False)
