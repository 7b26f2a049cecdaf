"""The rules that users have added. Each is kept as two graphs, so a digest covers what it does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symcomp.graph.digest import digest
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import Node
from symcomp.graph.traverse import rebuild, toposort, with_inputs
from symcomp.ops.elementwise import Cast, full, literal
from symcomp.rewrite.barriers import Opaque
from symcomp.rewrite.engine import Kind, Rule, rewrite
from symcomp.rewrite.exact_rules import SCALAR_RULES
from symcomp.rewrite.matching import match
from symcomp.rewrite.stabilizing import STABILIZING_RULES

_registry: dict[str, UserRule] = {}


class UserRule:
    """A rule made by `symcomp.rule`. It applies until `remove` is called."""

    def __init__(
        self, name: str, kind: Kind, reason: str, holes: Sequence[Node], old: Node, new: Node
    ) -> None:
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
        """Stops applying the rule. Functions that are already compiled stay as they are."""
        for place, rule in list(_registry.items()):
            if rule is self:
                del _registry[place]

    def __repr__(self) -> str:
        return f"<{self._rule.kind} rule {self._rule.name}>"


def _spellings(pattern: Node, holes: Sequence[Node]) -> list[Node]:
    """The pattern, and what the built-in rules make of its operands before it is tried."""
    forms = [pattern]
    for rules in (STABILIZING_RULES, SCALAR_RULES):
        forms += [with_inputs(form, rewrite(form.inputs, rules, "pattern")) for form in forms]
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


def register(place: str, rule: UserRule) -> None:
    """Adds a rule. One that was defined at the same place, as in a notebook's cell, gives way."""
    _registry[place] = rule


def user_rules(*kinds: Kind) -> list[Rule]:
    return [rule._rule for rule in list(_registry.values()) if rule._rule.kind in kinds]


def rules_key() -> str:
    """Text that changes whenever the set or the behaviour of the users' rules does."""
    return ",".join(rule._key for rule in list(_registry.values()))
