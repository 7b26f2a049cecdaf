"""`symcomp.rule`: rewrite rules that users write with the functions of `symcomp.tensor`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, get_args

from symcomp.graph.leaves import Constant, new_input
from symcomp.graph.node import Node
from symcomp.graph.traverse import toposort
from symcomp.ops.elementwise import Cast, Elementwise, Pointwise
from symcomp.ops.notation import describe
from symcomp.rewrite.engine import Kind
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.user_rules import UserRule, register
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
    if kind not in get_args(Kind):
        raise ValueError(f"the kind must be 'stabilizing', 'exact' or 'algebraic', not {kind!r}")
    if formulas is None:
        return functools.partial(rule, kind=kind)
    if not inspect.isfunction(formulas):
        raise TypeError(f"a rule is made from a function, not from {formulas!r:.60}")
    name = formulas.__name__
    holes = [new_input("float64", (), hole) for hole in inspect.signature(formulas).parameters]
    pair = formulas(*map(Variable, holes))
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"the rule {name} must return a pair: (pattern, replacement)")
    old, new = lift_checks([as_tensor(side)._node for side in pair]).values
    _check_pattern(name, old, holes)
    _check_steps(name, new, holes, Pointwise)
    reason = inspect.getdoc(formulas) or ""
    made = UserRule(name, kind, reason, holes, old, Cast("float64")(new))
    place = f"{formulas.__module__}.{formulas.__qualname__}"
    register(made._key if name == "<lambda>" else place, made)
    return made


def _check_pattern(name: str, pattern: Node, holes: list[Node]) -> None:
    if not pattern.inputs or pattern.dtype != "float64":
        raise TypeError(f"the pattern of the rule {name} must apply a function and give a float")
    _check_steps(name, pattern, holes, Elementwise)
    present = set(toposort([pattern]))
    if missing := [str(hole.name) for hole in holes if hole not in present]:
        raise ValueError(f"the pattern of the rule {name} does not use {', '.join(missing)}")


def _check_steps(name: str, formula: Node, holes: list[Node], allowed: type[Pointwise]) -> None:
    for node in toposort([formula], holes):
        if node.ndim or not isinstance(node.op, allowed | Constant):
            raise TypeError(
                f"the rule {name} may use only its parameters, numbers and elementwise functions, "
                f"not {describe(node)} ({node.op.label})"
            )
