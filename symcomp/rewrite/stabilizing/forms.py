"""The normal forms that rules see, so that they hold for every spelling of a formula.

A form only reads the graph. Rules change its leaves in place, so the rest rounds as it was written.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping
from typing import ClassVar, NamedTuple

from symcomp.graph.node import Node
from symcomp.ops.elementwise import literal
from symcomp.ops.formula import Term, apply
from symcomp.rewrite.matching import core_of, label_of, operands_of

# These bound the work for one form, however large the graph beneath it is.
DEEPEST, MOST_VISITS = 6, 24
FACTORS = ("multiply", "divide", "power", "negative")

# Operands, each with the weight that it enters by. A weight of None marks a number that is spent.
Weighted = list[tuple[Term, float | None]]


def labels_beneath(x: Term, steps: Container[str]) -> list[str]:
    """The operations met from `x` down through those steps, and through added constants.

    It builds no node, so rules use it to decline quickly.
    """
    nodes, labels = [x.node], []
    for node in nodes:
        core = core_of(node)
        labels.append(label := core.op.label)
        if len(nodes) < MOST_VISITS and (label in steps or _adds_constant(core, label)):
            nodes += core.inputs
    return labels


def _adds_constant(node: Node, label: str) -> bool:
    return label in ("add", "subtract") and any(literal(x) is not None for x in node.inputs)


def number(x: Term) -> float | None:
    """The value of a literal that is finite and not zero."""
    value = x.literal
    return value if value and math.isfinite(value) else None


class _Form:
    """The distinct `leaves` of a formula, each with its total weight."""

    STEPS: ClassVar[tuple[str, ...]]

    def __init__(self, x: Term) -> None:
        self.root = x
        self.leaves: dict[Node, float] = {}
        self._steps: dict[Node, Weighted] = {}
        pending = [(x, 1.0, 0)]
        for term, weight, depth in pending:
            within = depth < DEEPEST and len(pending) < MOST_VISITS and term.node not in self.leaves
            operands = operands_of(term, *self.STEPS) if within or term.node in self._steps else []
            if operands and (parts := self.step(label_of(term), weight, *operands)):
                self._steps[term.node] = parts
                pending += [(part, weight * w, depth + 1) for part, w in parts if w is not None]
            elif term.literal is None or not self.absorb(term.literal, weight):
                self.leaves[term.node] = self.leaves.get(term.node, 0) + weight

    def step(self, name: str, weight: float, *operands: Term) -> Weighted | None:
        raise NotImplementedError

    def absorb(self, value: float, weight: float) -> bool:
        """Takes a literal into the form's constant, if that loses nothing."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[tuple[Term, float]]:
        return ((Term(node), weight) for node, weight in self.leaves.items())

    def mapped(self, change: Callable[[Term], Term]) -> Term:
        """The formula as it was written, on changed leaves and constants."""

        def visit(x: Term) -> Term:
            if (parts := self._steps.get(x.node)) is None:
                return change(x)
            new = [part if weight is None else visit(part) for part, weight in parts]
            if all(a.node is b.node for a, (b, _) in zip(new, parts)):
                return x
            return (
                new[0]
                if label_of(x) == "power" and new[0].literal == 1
                else apply(label_of(x), *new)
            )

        return visit(self.root)

    def replaced(self, changes: Mapping[Node, Term]) -> Term:
        return self.mapped(lambda leaf: changes.get(leaf.node, leaf))


class Sum(_Form):
    """``constant + sum(weight * leaf)``, through signs and constant factors."""

    STEPS = ("add", "subtract", "negative", "multiply", "divide")
    constant = 0.0

    def step(self, name: str, weight: float, *operands: Term) -> Weighted | None:
        a, b = operands[0], operands[-1]
        if name == "negative":
            return [(a, -1)]
        if name in ("add", "subtract"):
            return [(a, 1), (b, 1 if name == "add" else -1)]
        if (factor := number(b)) and _is_moderate(weight * factor, weight / factor):
            return [(a, factor if name == "multiply" else 1 / factor), (b, None)]
        if name == "multiply" and (factor := number(a)) and _is_moderate(weight * factor):
            return [(a, None), (b, factor)]
        return None

    def absorb(self, value: float, weight: float) -> bool:
        total = self.constant + weight * value
        if total - self.constant != weight * value or total - weight * value != self.constant:
            return False
        self.constant = total
        return True


class Product(_Form):
    """``constant * prod(leaf ** weight)``, through quotients, signs and whole powers."""

    STEPS = (*FACTORS, "add", "subtract")
    constant = 1.0

    def step(self, name: str, weight: float, *operands: Term) -> Weighted | None:
        a, b = operands[0], operands[-1]
        if name in ("multiply", "divide"):
            return [(a, 1), (b, 1 if name == "multiply" else -1)]
        if name == "power":
            power = number(b)
            return [(a, power), (b, None)] if power and power.is_integer() else None
        if name != "negative" and b.literal == 0:
            return [(a, 1), (b, None)]
        if name == "negative" or a.literal == 0:
            self.constant *= 1 if name == "add" else math.pow(-1, weight)
            return [(a, 1)] if name == "negative" else [(a, None), (b, 1)]
        return None

    def absorb(self, value: float, weight: float) -> bool:
        if not _is_moderate(value) or abs(weight) > 8:
            return False
        if moderate := _is_moderate(total := self.constant * value**weight):
            self.constant = total
        return moderate


def _is_moderate(*values: float) -> bool:
    """Whether these are ordinary numbers in both widths."""
    return all(1e-30 < abs(value) < 1e30 for value in values)


class Curve(NamedTuple):
    """``scale * (shift + base ** power)``."""

    scale: float
    shift: float
    base: Term
    power: float

    @property
    def key(self) -> tuple[str, float, float]:
        """What tables of formulas know it by."""
        return label_of(self.base), self.power, self.shift

    @property
    def argument(self) -> Term:
        return operands_of(self.base, label_of(self.base))[0]


def curve_of(x: Term | Sum) -> Curve | None:
    """`x` as a curve, if it varies with only one thing."""
    total = x if isinstance(x, Sum) else Sum(x)
    if len(total.leaves) != 1:
        return None
    [(base, scale)], power = total, 1.0
    if (
        label_of(base) in ("multiply", "divide", "power")
        and len((form := Product(base)).leaves) == 1
    ):
        [(base, power)], scale = form, scale * form.constant
    return Curve(scale, total.constant / scale, base, power) if scale and power else None


def scaled(factor: float, x: Term) -> Term:
    return x if factor == 1 else -x if factor == -1 else factor * x


def unsigned_zero(x: Term) -> Term:
    """`x`, with 0 for -0: a difference of equal numbers, or the logarithm of 1, is never -0."""
    return x + 0.0


def are_opposite(a: Term, b: Term) -> bool:
    first, second = Sum(a), Sum(b)
    negated = {node: -weight for node, weight in second.leaves.items()}
    return first.constant == -second.constant and first.leaves == negated


def exponent_of(x: Term) -> Term | None:
    """y, if `x` is exp(y) or a power of a positive number."""
    if operands := operands_of(x, "exp", "exp2"):
        return operands[0] if label_of(x) == "exp" else math.log(2) * operands[0]
    if (operands := operands_of(x, "power")) and (base := number(operands[0])):
        return scaled(math.log(base), operands[1]) if base > 0 and base != 1 else None
    return None
