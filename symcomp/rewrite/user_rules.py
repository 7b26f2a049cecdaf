"""The rules that users have added. Each is kept as two graphs, so a digest covers what it does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType
from typing import get_args

from symcomp.graph.digest import digest
from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import Constant
from symcomp.graph.node import Node
from symcomp.graph.traverse import rebuild, toposort, with_inputs
from symcomp.ops.elementwise import Cast, Elementwise, Pointwise, full, literal
from symcomp.ops.notation import describe
from symcomp.rewrite.barriers import Opaque
from symcomp.rewrite.engine import Kind, Rule, rewrite
from symcomp.rewrite.matching import match

_registry: dict[UserRule, FunctionType] = {}  # the rules in force, and what defined each


class UserRule:
    """A rule made by `symcomp.rule`. It applies until `remove` is called."""

    def __init__(
        self, name: str, kind: Kind, reason: str, holes: Sequence[Node], old: Node, new: Node
    ) -> None:
        check_kind(kind)
        _check_pattern(name, old, holes)
        _check_steps(name, new, holes, Pointwise)
        self._definition = name, kind, reason, holes, old, new
        self._target = digest([old], holes, kind)
        self._patterns = _spellings(old, holes)
        self._steps = toposort([_shielded(new, self._patterns, holes)])
        self._key = digest([old, new], holes, (name, kind))
        self._rule = Rule(name, kind, (old.op.label,), self._apply, reason)

    def _apply(self, node: Node) -> Node | None:
        if is_float(node.dtype):
            for pattern in self._patterns:
                for bound in match(pattern, node, {}):
                    if not all(isinstance(x.op, Opaque) for x in bound.values()):
                        return _instance(self._steps, bound, node)
        return None

    def remove(self) -> None:
        """Stops applying the rule. The functions that were made with it keep it."""
        _registry.pop(self, None)

    def __reduce__(self) -> tuple[object, ...]:
        return UserRule, self._definition

    def __repr__(self) -> str:
        return f"<{self._rule.kind} rule {self._rule.name}>"


def check_kind(kind: Kind) -> None:
    if kind not in get_args(Kind):
        raise ValueError(f"the kind must be 'stabilizing', 'exact' or 'algebraic', not {kind!r}")


def _check_pattern(name: str, pattern: Node, holes: Sequence[Node]) -> None:
    if not pattern.inputs or pattern.dtype != "float64":
        raise TypeError(f"the pattern of the rule {name} must apply a function and give a float")
    _check_steps(name, pattern, holes, Elementwise)
    present = set(toposort([pattern]))
    if missing := [str(hole.name) for hole in holes if hole not in present]:
        raise ValueError(f"the pattern of the rule {name} does not use {', '.join(missing)}")


def _check_steps(name: str, formula: Node, holes: Sequence[Node], allowed: type[Pointwise]) -> None:
    for node in toposort([formula], holes):
        if node.ndim or not isinstance(node.op, allowed | Constant):
            raise TypeError(
                f"the rule {name} may use only its parameters, numbers and elementwise functions, "
                f"not {describe(node)} ({node.op.label})"
            )


def _spellings(pattern: Node, holes: Sequence[Node]) -> list[Node]:
    """The pattern, and what the built-in rules make of its operands before it is tried."""
    from symcomp.rewrite.exact_rules import SCALAR_RULES
    from symcomp.rewrite.stabilizing import STABILIZING_RULES

    forms = [pattern]
    for rules in (STABILIZING_RULES, SCALAR_RULES):
        forms += [with_inputs(form, rewrite(form.inputs, rules)) for form in forms]
    return [form for form in dict.fromkeys(forms) if set(holes) <= set(toposort([form]))]


def _shielded(new: Node, patterns: Sequence[Node], holes: Sequence[Node]) -> Node:
    """The replacement, with the variables hidden wherever it contains the pattern itself."""
    inner = [node for node in toposort([new]) if node in patterns]
    hidden = rebuild(inner, {hole: Opaque()(hole) for hole in holes})
    return rebuild([new], {node: hidden[node] for node in inner})[new]


def _instance(steps: Sequence[Node], bound: Mapping[Node, Node], like: Node) -> Node:
    """The last of some steps on float64 scalars, in the dtype and shape of `like`."""
    built = dict(bound)
    for step in steps:
        dtype = like.dtype if step.dtype == "float64" else step.dtype
        if (value := literal(step)) is not None:
            built[step] = full(value, like.type._replace(dtype=dtype))
        elif step not in built:
            op = Cast(dtype) if isinstance(step.op, Cast) else step.op
            built[step] = op(*(built[operand] for operand in step.inputs))
    return built[steps[-1]]


def register(rule: UserRule, formulas: FunctionType) -> None:
    """Puts a rule in force, in the place of those that it defines anew."""
    for other, earlier in _registry.copy().items():
        if (earlier.__module__, earlier.__qualname__) != (
            formulas.__module__,
            formulas.__qualname__,
        ):
            continue
        # Running a cell again compiles new code. A factory or a loop runs the same code again.
        is_rerun = earlier.__code__ is not formulas.__code__ and formulas.__name__ != "<lambda>"
        if is_rerun or other._target == rule._target:
            other.remove()
    _registry[rule] = formulas


def rules_in_force() -> tuple[UserRule, ...]:
    return tuple(_registry)


def of_kinds(rules: Iterable[UserRule] | None, *kinds: Kind) -> list[Rule]:
    """Some of these rules, or by default of those in force, as the engine takes them."""
    chosen = rules_in_force() if rules is None else rules
    return [rule._rule for rule in chosen if rule._rule.kind in kinds]


def rules_key(rules: Iterable[UserRule]) -> str:
    """Text that differs whenever the set or the behaviour of the rules does."""
    return ",".join(rule._key for rule in rules)
