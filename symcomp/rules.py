"""`symcomp.rule`: rewrite rules that users write with the functions of `symcomp.tensor`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from symcomp.graph.leaves import new_input
from symcomp.ops.elementwise import Cast
from symcomp.rewrite.engine import Kind
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.user_composites import expand_user_composites
from symcomp.rewrite.user_rules import UserRule, check_kind, register
from symcomp.tensor.variable import Variable, as_tensor


def rule(formulas: Callable[..., Any] | None = None, *, kind: Kind = "stabilizing") -> Any:
    """Adds a rewrite rule, for all that is compiled, evaluated or differentiated from now on.

    Parameters
    ----------
    formulas : function
        Takes variables and returns ``(pattern, replacement)``, two elementwise formulas. It is
        called once, and the rule applies to floats of either width and any shape.
    kind : {"stabilizing", "exact", "algebraic"}
        A stabilizing rule runs unless ``stabilize=False``, an exact one always, and an algebraic
        one in `simplify` and under ``fastmath=True``.

    Returns
    -------
    An object whose ``remove()`` withdraws the rule.

    Examples
    --------
    >>> @sc.rule
    ... def one_plus_tanh(x):
    ...     return 1 + st.tanh(x), 2 * st.sigmoid(2 * x)
    >>> one_plus_tanh.remove()
    """
    check_kind(kind)
    if formulas is None:
        return functools.partial(rule, kind=kind)
    if not inspect.isfunction(formulas):
        raise TypeError(f"a rule is made from a function, not from {formulas!r:.60}")
    name = formulas.__name__
    holes = [new_input("float64", (), hole) for hole in inspect.signature(formulas).parameters]
    pair = formulas(*map(Variable, holes))
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"the rule {name} must return a pair: (pattern, replacement)")
    sides = expand_user_composites([as_tensor(side)._node for side in pair])
    old, new = lift_checks(sides).values
    made = UserRule(name, kind, inspect.getdoc(formulas) or "", holes, old, Cast("float64")(new))
    register(made, formulas)
    return made
