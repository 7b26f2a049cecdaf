"""Finds the elements of a partial derivative that stay zero all around the point.

Something that does not depend on the variables pins them: a factor of zero, the constant side of a
selection, or an infinite term under a function that levels off. An exponential that has left the
range of floats stays there all around the point too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph.dtypes import is_differentiable, is_float
from symcomp.graph.leaves import placeholder, value_of
from symcomp.graph.node import BUNDLE, Node, Type
from symcomp.graph.traverse import Where, substitute, toposort
from symcomp.ops import masks, views
from symcomp.ops.call import Body, Call, applied
from symcomp.ops.control import Carry, Loop, LoopParts, producer
from symcomp.ops.elementwise import StopGradient, full, literal, zeros_like
from symcomp.ops.formula import Term
from symcomp.ops.masks import Mask
from symcomp.rewrite.barriers import Opaque, frozen, opaque
from symcomp.rewrite.lifting import lift_checks
from symcomp.transforms import bodies
from symcomp.transforms.custom import Custom
from symcomp.transforms.implicit import Implicit

# Each question is answered by a mask of the elements that are free of one kind of pin.
ZERO, INFINITY = "zero", "infinity"
STEEP = "steep"  # an infinity whose tangent is not finite either, so that the pin matters
UNDERFLOW = "underflow"

_LEVEL = {"stop_gradient", "floor", "ceil", "trunc", "rint", "floor_divide"}
_SAME = {"negative", "absolute", "cast", "opaque", "refined", "checked"}
_KEEP_ZERO = {"sqrt", "cbrt", "sin", "tan", "sinh", "tanh", "arcsin", "arctan", "expm1", "log1p"}
_LEVEL_OFF = {"exp", "exp2", "sigmoid", "softplus", "erfc", "ndtr", "softmax"}
GROWING = {"exp", "exp2", "expm1", "sinh", "cosh"}
_NO_POLE = {
    *("tap", "output", "add", "subtract", "sum", "matmul", "sign", "sin", "cos", "sinh", "cosh"),
    *("input", "placeholder", "filled", "real", "imag", "tanh", *_LEVEL_OFF),
}

Question = tuple[str, Node]


class Answer(NamedTuple):
    """The questions that an answer needs, and the function of their masks that gives it."""

    needs: Sequence[Question] = ()
    combine: Callable[..., Mask] = masks.both


class Pins:
    def __init__(self, variables: Iterable[Node]) -> None:
        self.varying = dict.fromkeys(variables, True)
        self.poles: dict[Node, bool] = {}
        self.may_overflow: set[Node] = set()
        self.found: dict[Question, Mask] = {}

    def support(self, x: Node, kind: str = ZERO) -> Mask:
        """The mask outside which `x` is zero, or has another kind of pin, all around the point."""
        answers: dict[Question, Answer] = {}

        def needs(question: Question) -> Sequence[Question]:
            answers[question] = self.answer(*question)
            return answers[question].needs

        for question in toposort([(kind, x)], self.found, needs):
            asked, combine = answers[question]
            self.found[question] = combine(*(self.found[other] for other in asked))
        return self.found[kind, x]

    def varies(self, x: Node) -> bool:
        if x not in self.varying:
            for node in toposort([x], self.varying, _smooth_operands):
                own = isinstance(node.op, Carry) and is_differentiable(node.dtype)
                self.varying[node] = own or any(self.varying[n] for n in _smooth_operands(node))
        return self.varying[x]

    def may_have_pole(self, x: Node) -> bool:
        """Whether a slope can be infinite where the function that it belongs to is not."""

        def factors(node: Node) -> Sequence[Node]:
            if node.op.label in ("multiply", "where"):
                return node.inputs[-2:]
            return node.inputs[:1] if node.op.label in _SAME or _rearranges(node) else ()

        for node in toposort([x], self.poles, factors):
            parts = [self.poles[part] for part in factors(node)]
            own = not parts and node.op.label not in _NO_POLE and self.varies(node)
            self.poles[node] = own or any(parts)
        return self.poles[x]

    def answer(self, kind: str, x: Node) -> Answer:
        label = x.op.label
        if _rearranges(x):
            return Answer([(kind, x.inputs[0])], lambda mask: masks.rearranged(x, mask))
        if not self.varies(x):
            # A search of the data would slow every model, but a written mask is at hand.
            if kind == STEEP and (_is_constant(x) or label == "where"):
                kind = INFINITY
            return Answer((), lambda: measured(kind, x) if kind in (ZERO, INFINITY) else None)
        if label in _SAME:
            return Answer([(kind, x.inputs[0])])
        if label == "where":
            return Answer(_each(kind, x.inputs[1:]), lambda a, b: masks.select(x.inputs[0], a, b))
        if label == "concatenate":
            return Answer(_each(kind, x.inputs), lambda *m: masks.through(x, m) if any(m) else None)
        if (call := producer(x, Call)) is not None:
            return self.of_call(kind, call, *x.op.parameters)
        if kind == UNDERFLOW:
            return self.of_underflow(x)
        return self.of_zero(x) if kind == ZERO else self.of_infinity(kind, x)

    def of_call(self, kind: str, call: Node, index: int) -> Answer:
        varying = tuple(map(self.varies, call.inputs))

        def found(*given: Mask) -> Mask:
            body = call.op.parameters[0].once(_mask_body, kind, index, varying, *map(bool, given))
            return body and applied(body, [*call.inputs, *filter(None, given)], None)[0]

        return Answer(_handed(call.inputs, varying), found)

    def of_zero(self, x: Node) -> Answer:
        label, first = x.op.label, _each(ZERO, x.inputs[:1])
        if (operand := _levels_off(x)) is not None or label == "power":
            asked = first if operand is None else [(STEEP, operand)]
            return Answer(asked, lambda mask: mask and masks.either(mask, masks.nonzero(x)))
        if label == "multiply":
            return Answer(_each(ZERO, x.inputs))
        if label in ("add", "subtract", "hypot"):
            return Answer(_each(ZERO, x.inputs), masks.either)
        if label in _KEEP_ZERO or label == "divide":
            return Answer(first)
        if label in ("maximum", "minimum") and 0 in map(literal, x.inputs):
            other = x.inputs[literal(x.inputs[0]) == 0]
            beaten = Term(other) < 0 if label == "maximum" else Term(other) > 0
            return Answer((), lambda: masks.pointwise("invert", beaten.node))
        if label == "sum":
            return Answer(first, lambda mask: masks.any_over(mask, x.op.parameters[1]))
        if label == "matmul":
            # Looking through a matrix that is given in the call would cost as much as the product.
            a, b = (measured(ZERO, a) if _is_constant(a) else None for a in x.inputs)
            return Answer((), lambda: masks.of_product(a, b, x.shape))
        return Answer()

    def of_underflow(self, x: Node) -> Answer:
        if x.op.label == "exp":
            return self.out_of_range(x, masks.nonzero(x))
        if x.op.label in ("multiply", "power", "sqrt"):
            return Answer(_each(UNDERFLOW, x.inputs[: 1 + (x.op.label == "multiply")]))
        return Answer()

    def out_of_range(self, x: Node, in_range: Mask) -> Answer:
        """`x` is pinned where it is out of range, unless a pole of its operand took it there."""
        self.may_overflow.add(x)
        at_pole = masks.pointwise("isinf", x.inputs[0])
        asked = _each(INFINITY, x.inputs)
        return Answer(asked, lambda mask: masks.either(in_range, masks.both(at_pole, mask)))

    def of_infinite_power(self, x: Node) -> Answer:
        base, exponent = x.inputs
        finite = masks.pointwise("isfinite", x)
        if literal(exponent) is not None:
            return Answer([(INFINITY, base)], lambda mask: mask and masks.either(mask, finite))

        def free(*given: Mask) -> Mask:
            poles = (masks.both(masks.pointwise("isinf", y), m) for y, m in zip(x.inputs, given))
            return masks.either(finite, masks.pointwise("equal", base, zeros_like(base)), *poles)

        return Answer(_each(INFINITY, x.inputs), free)

    def of_infinity(self, kind: str, x: Node) -> Answer:
        label = x.op.label
        if label in ("add", "subtract", "log_softmax"):
            return Answer(_each(kind, x.inputs))
        if label in GROWING:
            return self.out_of_range(x, masks.pointwise("isfinite", x))
        if label == "power":
            return self.of_infinite_power(x)
        if label in ("multiply", "divide"):
            base, other = x.inputs[:: -1 if label == "multiply" and literal(x.inputs[0]) else 1]
            if literal(other):
                return Answer([(kind, base)])
            return Answer(
                [(INFINITY, base), (INFINITY if label == "multiply" else UNDERFLOW, other)]
            )
        if label in ("log", "log2", "log10"):
            return Answer(_each(ZERO, x.inputs))
        if kind == INFINITY and (label == "input" or (label == "tap" and not x.inputs[0].inputs)):
            return Answer((), lambda: measured(kind, x))  # an infinite variable stays so
        return Answer()


def _handed(operands: Sequence[Node], varying: Sequence[bool]) -> list[Question]:
    """The questions whose answers a call hands to a body."""
    return [(kind, x) for x in itertools.compress(operands, varying) for kind in (ZERO, STEEP)]


def _mask_body(
    body: Body, kind: str, index: int, varying: Sequence[bool], *has: bool
) -> Body | None:
    """The body that answers a question about one result of another, if that has any pins."""
    [result] = lift_checks([body.results[index]]).values
    asked = itertools.compress(_handed(body.inputs, varying), has)
    given = {(k, x): placeholder(Type("bool", x.shape)) for k, x in asked}
    pins = Pins(itertools.compress(body.inputs, varying))
    pins.found |= given | {(INFINITY, x): mask for (k, x), mask in given.items() if k == STEEP}
    if (mask := pins.support(result, kind)) is None:
        return None
    return Body([*body.inputs, *given.values()], [views.conform(mask, result.shape)])


def _each(kind: str, nodes: Sequence[Node]) -> list[Question]:
    return [(kind, node) for node in nodes]


def _smooth_operands(node: Node) -> Sequence[Node]:
    smooth = node.op.label not in _LEVEL and (is_differentiable(node.dtype) or node.dtype == BUNDLE)
    return bodies.outer_operands(node) if smooth else ()


def _levels_off(x: Node) -> Node | None:
    """The operand at whose infinity `x` may be zero, as in exp(u), 1 / (1 + u) and tanh's slope."""
    label, last = x.op.label, x.inputs[-1] if x.inputs else x
    if label in _LEVEL_OFF:
        return last
    if label == "multiply" and [part.op.label for part in x.inputs] == ["subtract", "add"]:
        one, z = last.inputs
        is_slope = z.op.label == "tanh" and x.inputs[0].inputs == last.inputs and literal(one)
        return z.inputs[0] if is_slope else None
    if label != "divide" or not literal(x.inputs[0]):
        return None
    is_shifted = last.op.label == "add" and any(literal(y) is not None for y in last.inputs)
    base = last.inputs[0] if last.op.label == "power" else last
    return last if is_shifted or base.op.label in GROWING else None


def _rearranges(x: Node) -> bool:
    if not (isinstance(x.op, views.View) or x.op.label == "gather"):
        return False
    # Stored graphs may slice a trace themselves, whose rows beyond the last step need not exist.
    loop = producer(x.inputs[0], Loop)
    return loop is None or LoopParts.of(loop).until is None


def is_finite(x: Node) -> bool:
    """Whether a value is known to be finite, whatever the arguments."""
    x = masks.split(x)[0]
    known = value_of(x)
    return _never_is(INFINITY, x) if known is None else bool(np.isfinite(known).all())


def _is_constant(x: Node) -> bool:
    while isinstance(x.op, views.View):
        x = x.inputs[0]
    return value_of(x) is not None


def measured(kind: str, x: Node) -> Mask:
    """Where a value that is held fixed is not zero, or is finite."""
    seen = []
    while isinstance(x.op, views.View) and _rearranges(x):
        seen.append(x)
        x = x.inputs[0]
    if _never_is(kind, x):
        return None
    mask = masks.nonzero(_held(x)) if kind == ZERO else masks.pointwise("isfinite", x)
    for view in reversed(seen):
        mask = masks.rearranged(view, mask)
    return mask


def _held(x: Node) -> Node:
    """`x` in a form by which the next derivative knows that this one held it fixed."""
    return x if value_of(x) is not None else frozen(opaque(Term(x))).node


def released(roots: Sequence[Node], variables: Iterable[Node]) -> list[Node]:
    """The roots without the pins that a zero gave to an earlier derivative, if it varies now.

    Such a pin may have put 0 in the place of ``0 * inf``, which mattered only once it could move.
    """
    pins, loose = Pins(variables), {}
    # What is held still keeps its pins. A loop that changed would run twice, once for its checks.
    for node in toposort(roots, Where(lambda x: isinstance(x.op, StopGradient))):
        if node.op.label == "not_equal" and isinstance((held := node.inputs[0]).op, StopGradient):
            [x] = held.inputs
            if isinstance(x.op, Opaque) and pins.varies(x):
                loose[node] = full(True, node.type)
    entered = set(toposort(roots if loose else [], edges=_unshielded))
    return substitute(roots, loose, Where(lambda node: node not in entered))


def _unshielded(node: Node) -> Sequence[Node]:
    """No derivative enters a solver's own work, and a changed copy of that would run as well."""
    count = len(node.op.derivative.outputs) if isinstance(node.op, Custom) else 0
    return node.inputs[count + isinstance(node.op, Implicit) :]


def _never_is(kind: str, x: Node) -> bool:
    """Whether this is plain from its last step, as for the reciprocal of a count."""
    operands: Any = x.inputs
    if (value := literal(x)) is not None:
        return bool(value if kind == ZERO else np.isfinite(value))
    if x.op.label == "where":
        sides = list(map(literal, operands[1:]))
        return None not in sides and all(sides if kind == ZERO else np.isfinite(sides))
    if kind == ZERO and x.op.label == "divide" and literal(operands[0]):
        return _never_is(INFINITY, masks.split(operands[1])[0])
    if kind == INFINITY and x.op.label == "sum":
        return _never_is(kind, operands[0])
    return kind == INFINITY and x.op.label == "cast" and not is_float(operands[0].dtype)
