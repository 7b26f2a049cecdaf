"""Carries masks beside each tangent or cotangent, outside which it is zero by structure.

The pass runs over the linear graph that either mode gives, and hands each product of the chain rule
the masks of its factors. A mask that no product reads is never computed.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from symcomp.graph.dtypes import is_differentiable
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import Node, Output, Shape, Type, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import substitute, toposort, with_inputs
from symcomp.ops import masks, views
from symcomp.ops.call import Body, Call
from symcomp.ops.chain import Chain, ChainMatmul, MaskedProduct
from symcomp.ops.control import Branch, Cond, Loop, LoopParts, branches, cond, new_carry
from symcomp.ops.convolution import Convolution
from symcomp.ops.elementwise import Pointwise, literal, zeros_like
from symcomp.ops.formula import Term, fn
from symcomp.ops.fourier import Fourier
from symcomp.ops.indexing import Scatter
from symcomp.ops.joining import Concatenate, Pad
from symcomp.ops.linalg import Solver, TriangularSolve
from symcomp.ops.linalg_equations import SylvesterSolver
from symcomp.ops.masks import Mask
from symcomp.ops.reduction import Cumulative, Shrink
from symcomp.ops.sparse import SparseProduct
from symcomp.ops.user_functions import UserCall
from symcomp.ops.windows import Fold
from symcomp.transforms import bodies
from symcomp.transforms.calls import call, raising
from symcomp.transforms.custom import CustomTangent
from symcomp.transforms.pinned import GROWING, INFINITY, STEEP, ZERO, Pins, is_finite, measured

_SUMS = {"add", "subtract", "negative", "cast", "real", "imag", "complex"}
_MOVES = {*_SUMS, "where", "sum", "gather", "scatter", "pad", "concatenate"}
_PRODUCTS = {"scale", "chain", "multiply", "divide"}


class Linear(NamedTuple):
    """What stands for a node that depends on the seeds. A bundle has a list of these as `value`.

    The `wide` mask knows of selections, whose other side may hold anything. The `tight` one knows
    of zero factors too. Those matter only against a pole, since they let NaN into the value itself.
    So once the tight mask has become `costly`, only a slope that can have a pole reads it.
    """

    value: Any
    wide: Mask = None
    tight: Mask = None
    costly: bool = False

    @property
    def masks(self) -> tuple[Mask, Mask]:
        return self.wide, self.tight


Known = MutableMapping[Node, Linear | None]
# For each term, its two masks and whether it is costly. A mask is None, () for nowhere, or the
# number of one of the term's arrays with the axes along which that repeats.
Forms = tuple[tuple[Any, ...], ...]


def with_masks(
    roots: Sequence[Node | None], seeds: Mapping[Node, Node], pins: Pins, *, reverse: bool
) -> list[Node | None]:
    """Roots that are linear in some placeholders, at the values that `seeds` gives for them."""
    known: Known = {}
    for seed, x in seeds.items():
        mask = measured(ZERO, x)
        known[seed] = Linear(x, mask, mask)
    present = [root for root in roots if root]
    _Masker(pins, tame=reverse and _is_tame(present, seeds, pins)).walk(present, known)
    return [root and _value(root, known) for root in roots]


def _is_tame(roots: Sequence[Node], seeds: Mapping[Node, Node], pins: Pins) -> bool:
    """Whether no slope of the whole graph can have a pole.

    An infinity then comes from the data or from overflow, and a result is finite only by levelling
    off. Reverse mode meets that zero first, and any zero of a cotangent may beat what follows.
    """
    linear = set(seeds)
    for node in toposort(roots):
        if linear.isdisjoint(node.inputs):
            continue
        linear.add(node)
        if node.op.label in ("scale", "matmul"):
            if any(x not in linear and pins.may_have_pole(x) for x in node.inputs):
                return False
        elif node.op.label not in _MOVES and not isinstance(node.op, views.Linear):
            return False
    return all(map(is_finite, seeds.values()))


def _costly(value: Node, found: Iterable[Mask]) -> Linear:
    wide, tight = found
    return Linear(value, wide, tight, costly=True)


def _value(node: Node, known: Known) -> Node:
    found = known.get(node)
    return node if found is None else found.value


def _term(node: Node, known: Known) -> Linear:
    """A term of a linear node. One that is not linear is usually a block of zeros."""
    if (found := known.get(node)) is not None:
        return found
    mask = masks.nowhere(node.shape) if literal(node) == 0 else None
    return Linear(node, mask, mask)


class _Masker:
    def __init__(self, pins: Pins, tame: bool) -> None:
        self.pins, self.tame = pins, tame

    def walk(self, roots: Sequence[Node], known: Known) -> None:
        for node in toposort(roots, known, bodies.outer_operands):
            known[node] = None
            if any(map(known.get, bodies.outer_operands(node))):
                with derived_from(node.origin, in_gradient=True):
                    known[node] = self.visit(node, known)

    def visit(self, node: Node, known: Known) -> Linear:
        op = node.op
        if isinstance(op, Output):
            results: Any = _value(node.inputs[0], known)
            return results[op.index] if isinstance(results, list) else Linear(op(results))
        if isinstance(op, Loop):
            return self.loop(node, known)
        if isinstance(op, Cond):
            return self.cond(node, known)
        if isinstance(op, Call):
            return self.call(node, op.body, known)
        if isinstance(op, CustomTangent):
            self.walk(results := op.expand(*node.inputs), known)
            return Linear([_term(x, known) for x in results])
        if isinstance(op, SparseProduct) and _term(node.inputs[3], known).tight:
            self.walk([terms := op.expand(*node.inputs)], known)  # each of which gets a mask
            return _term(terms, known)
        values = [_value(x, known) for x in node.inputs]
        sides = [k for k, x in enumerate(node.inputs) if known[x] and is_differentiable(x.dtype)]
        if sides and isinstance(op, UserCall):
            return _user_call(op, values, {k: _term(node.inputs[k], known) for k in sides})
        if not sides or not is_differentiable(node.dtype):  # only in a rule of the user's
            return Linear(with_inputs(node, values))
        first = _term(node.inputs[sides[0]], known)
        if op.label in _PRODUCTS and sides in ([0], [1] * (op.label != "divide")):
            return self.product(node, values, sides[0], first)
        if op.label in ("matmul", "chain_matmul") and len(sides) == 1:
            return self.matmul(node, values, sides[0], first)
        return _carried(node, with_inputs(node, values), known)

    def product(self, node: Node, values: list[Node], side: int, x: Linear) -> Linear:
        op, factor = node.op, values[1 - side]
        given = list(op.masks(values) if isinstance(op, Chain) else (None, None))
        wide = masks.both(x.wide, *given)
        if op.label == "scale" and not side:
            given[1] = self.pins.support(factor)
        tight = masks.both(x.tight, *given)
        if x.tight and (op.label == "divide" or not is_finite(factor)):
            wanted = not x.costly or op.label != "scale" or self.pins.may_have_pole(factor)
            given[side] = masks.both(given[side], x.tight if wanted else x.wide)
            if not wanted and factor in self.pins.may_overflow:
                # It stands for a finite number, so any zero beats it and no costly mask is needed.
                given[side] = masks.nonzero(x.value)
        if self.tame and wide is None:  # later derivatives need the mask of a selection
            value = op(*values) if given[side] else Chain.of(*values)
            return Linear(value, wide, tight, x.costly)
        if op.label in ("multiply", "divide") and not any(given):
            return Linear(with_inputs(node, values), wide, tight, x.costly)
        if op.label == "divide":
            values[1] = (1 / Term(factor)).node
        return Linear(Chain.of(*values[:2], *given), wide, tight, x.costly)

    def matmul(self, node: Node, values: list[Node], side: int, x: Linear) -> Linear:
        op, factor = node.op, values[1 - side]
        given = list(op.masks(values) if isinstance(op, MaskedProduct) else (None, None))
        wide, tight = list(given), list(given)
        wide[side], tight[side] = (masks.both(given[side], mask) for mask in x.masks)
        if not self.pins.varies(factor):
            tight[1 - side] = masks.both(given[1 - side], measured(ZERO, factor))
        # Only whole rows or columns can be left out of a library's product. That takes a copy of
        # the other factor, too dear for each step of a loop unless it is made there anyway.
        if x.wide and masks.repeats_along(x.wide, node.ndim - 2 + side):
            core = masks.split(x.wide)[0]
            if not core.free or (core.shape and core.free <= factor.free):
                given[side] = wide[side]
        value = ChainMatmul.of(*values[:2], *given) if any(given) else op(*values)
        return _costly(value, (masks.of_product(a, b, node.shape) for a, b in (wide, tight)))

    def call(self, node: Node, body: Body, known: Known) -> Linear:
        """The call with further operands and results, for the masks of its terms and factors."""
        held, pairs = set(body.residuals.values()), zip(body.inputs, node.inputs)
        terms = [known[x] or (Linear(x) if p in held else _factor(x, self.pins)) for p, x in pairs]
        linear = tuple(known[x] is not None for x in node.inputs)
        varying = tuple(not known[x] and self.pins.varies(x) for x in node.inputs)
        forms, cores = _packed(terms)
        masked, result_forms = body.once(_masked, linear, varying, forms)
        found = iter(call(masked, [*(x.value for x in terms), *cores], node.name))
        values = [next(found) for _ in body.results]
        return Linear(_unpacked(values, result_forms, lambda _: next(found)))

    def cond(self, node: Node, known: Known) -> Linear:
        """The branches with a further result for each mask that only they can compute."""
        condition, *old = branches(node)
        condition = _value(condition, known)
        sides = [Branch(*([_value(x, known) for x in group] for group in side)) for side in old]
        pairs = [
            list(zip(_term(a, known).masks, _term(b, known).masks))
            for a, b in zip(old[0].values, old[1].values)
        ]
        places: dict[tuple[int, tuple[Mask, Mask]], int] = {}
        for k, lanes in enumerate(pairs):
            for pair in dict.fromkeys(lanes):
                if any(mask and literal(mask) is None for mask in pair):
                    places[k, pair] = len(sides[0].values)
                    for side, mask in zip(sides, pair):
                        side.values.append(masks.written_out(mask, side.values[k].shape))
        results = outputs_of(cond(condition, *sides))

        def mask_of(k: int, pair: tuple[Mask, Mask]) -> Mask:
            if (k, pair) in places:
                return results[places[k, pair]]
            flags = (mask and masks.split(mask)[0] for mask in pair)
            return _widened(masks.select(condition, *flags), results[k])

        return Linear(
            [
                _costly(results[k], (mask_of(k, pair) for pair in lanes))
                for k, lanes in enumerate(pairs)
            ]
        )

    def loop(self, node: Node, known: Known) -> Linear:
        """The loop with a further carry for each mask: one flag, or else one for each element."""
        sources = {x: _value(x, known) for x in bodies.outer_operands(node) if known[x]}
        affected = bodies.reached(old := LoopParts.of(node), sources)
        lengths = (x.inputs[0] for x in (node, *affected) if isinstance(x.op, Loop))
        if not affected.isdisjoint([old.until, *lengths]):  # in a solver's rule, which adapts
            return Linear(substitute([node], sources)[0])
        active = [k for k, carry in enumerate(old.carries) if carry in affected]

        def masks_of(nodes: Sequence[Node], known: Known) -> dict[tuple[int, int], Mask]:
            return {(k, j): m for k in active for j, m in enumerate(_term(nodes[k], known).masks)}

        def carried(k: int, value: Node, flags: Mapping[tuple[int, int], Node]) -> Linear:
            return _costly(value, (_widened(flags.get((k, j)), value) for j in (0, 1)))

        firsts = masks_of(old.inits, known)
        ranks = {key: _rank(mask) for key, mask in firsts.items()}
        while True:
            flags = {
                (k, j): new_carry(old.scope, Type("bool", old.carries[k].shape[:rank]))
                for (k, j), rank in ranks.items()
                if rank >= 0
            }
            inner: Known = ChainMap(dict.fromkeys(old.carries), known)
            inner.update({old.carries[k]: carried(k, old.carries[k], flags) for k in active})
            self.walk(old.body, inner)
            nexts = masks_of(old.nexts, inner)
            if all(_rank(nexts[key]) <= rank for key, rank in ranks.items()):
                break
            ranks = {key: max(rank, _rank(nexts[key])) for key, rank in ranks.items()}

        groups = old.carries, old.inits, old.nexts, old.traced, old.checks
        new = LoopParts(old.scope, old.length, reverse=old.reverse)
        new.carries, new.inits, new.nexts, new.traced, new.checks = (
            [_value(x, inner) for x in group] for group in groups
        )
        new.until = old.until and _value(old.until, inner)
        for key, flag in flags.items():
            new.carries.append(flag)
            new.inits.append(_narrowed(firsts[key], flag))
            new.nexts.append(_narrowed(nexts[key], flag))
        rows = [_term(y, inner).masks for y in old.traced]
        cores = list(dict.fromkeys(masks.split(m)[0] for pair in rows for m in pair if m))
        new.traced += cores
        built = new.build()
        finals = dict(zip(flags, built.finals[len(old.carries) :]))
        traces = dict(zip(cores, built.traces[len(rows) :]))

        def stacked(mask: Node, like: Node) -> Mask:
            core, repeated = masks.split(mask)
            return masks.spread(traces[core], [axis + 1 for axis in repeated], like.shape)

        results = [carried(k, built.finals[k], finals) for k in range(len(old.carries))]
        for trace, pair in zip(built.traces, rows):
            results.append(_costly(trace, (m and stacked(m, trace) for m in pair)))
        return Linear([*results, Linear(built.count)])


def _factor(x: Node, pins: Pins) -> Linear:
    """An operand of a call that is not linear, with the masks of its pins for the body."""
    if not is_differentiable(x.dtype):
        return Linear(x)
    return Linear(x, pins.support(x, STEEP), pins.support(x) if pins.varies(x) else None)


def _masked(
    body: Body, linear: Sequence[bool], varying: Sequence[bool], forms: Forms
) -> tuple[Body, Forms]:
    """A linear body that takes its inputs' masks and gives its results', and the latter's forms."""
    inputs, pins = list(body.inputs), Pins(itertools.compress(body.inputs, varying))

    def new_core(shape: Shape) -> Node:
        inputs.append(placeholder(Type("bool", shape)))
        return inputs[-1]

    terms = _unpacked(body.inputs, forms, new_core)
    known: Known = {x.value: x for x in itertools.compress(terms, linear)}
    pins.found |= {(STEEP, x.value): x.wide for x in terms}
    for x in itertools.compress(terms, varying):
        pins.found |= {(ZERO, x.value): x.tight, (INFINITY, x.value): x.wide}
    # The caller may level off what overflows here.
    pins.may_overflow.update(x for x in toposort(body.results) if x.op.label in GROWING)
    _Masker(pins, tame=False).walk(body.results, known)
    results = [_term(y, known) for y in body.results]
    result_forms, cores = _packed(results)
    # Only now, since masks follow from the formulas that the residuals hide.
    masked = raising(inputs, substitute([*(y.value for y in results), *cores], body.residuals))
    masked.residuals = body.residuals
    return masked, result_forms


def _packed(terms: Sequence[Linear]) -> tuple[Forms, list[Node]]:
    """The forms of these terms' masks, and the arrays that a call must pass for them."""
    forms, cores = [], []
    for term in terms:
        parts = {mask: masks.split(mask) for mask in term.masks if mask and literal(mask) is None}
        cores += [core for core, _ in parts.values()]
        places = {mask: (k, axes) for k, (mask, (_, axes)) in enumerate(parts.items())}
        forms.append((*(mask and places.get(mask, ()) for mask in term.masks), term.costly))
    return tuple(forms), cores


def _unpacked(values: Sequence[Node], forms: Forms, take: Callable[[Shape], Node]) -> list[Linear]:
    """The terms again. `take` gives the next of the arrays, which has the shape that it is told."""
    terms = []
    for x, (*pair, costly) in zip(values, forms):
        found: dict[Any, Mask] = {None: None, (): masks.nowhere(x.shape)}
        for form in pair:
            if form not in found:
                found[form] = masks.spread(take(views.removed(x.shape, form[1])), form[1], x.shape)
        terms.append(Linear(x, found[pair[0]], found[pair[1]], costly))
    return terms


def _rank(mask: Mask) -> int:
    """The number of axes of the carry for a mask, or -1 if it needs none."""
    return -1 if mask is None else mask.ndim if masks.split(mask)[0].shape else 0


def _widened(flag: Mask, like: Node) -> Mask:
    return flag and masks.spread(flag, range(flag.ndim, like.ndim), like.shape)


def _narrowed(mask: Mask, flag: Node) -> Node:
    found = mask and masks.any_over(mask, range(flag.ndim, mask.ndim))
    return views.conform(masks.written_out(found, flag.shape), flag.shape)


def _user_call(op: UserCall, values: list[Node], terms: dict[int, Linear]) -> Linear:
    """In a rule of the user's, a function's results are zero in each case where nothing went in."""
    results = outputs_of(op(*values))
    rank = results[0].ndim - len(op.function.results[0].axes)
    cases = (x.wide and masks.any_over(x.wide, range(rank, x.value.ndim)) for x in terms.values())
    reached = masks.either(*cases)
    found = ((y, _widened(reached, y)) for y in results)
    return Linear([Linear(fn.where(m, y, zeros_like(y)).node if m else y, m, m) for y, m in found])


def _carried(old: Node, value: Node, known: Known) -> Linear:
    """`value`, the copy of a node that is no product, with its masks."""
    terms = [_term(x, known) for x in old.inputs if is_differentiable(x.dtype)]
    if old.op.label not in ("where", "pad") and not any(x.tight for x in terms):
        return Linear(value)
    if old.op.label == "checked":
        return terms[0]._replace(value=value)
    linear = [known[x] is not None for x in old.inputs if is_differentiable(x.dtype)]
    if any(
        known[x] for x in old.inputs if not is_differentiable(x.dtype)
    ):  # in a rule of the user's
        old = old.op(*(x if is_differentiable(x.dtype) else _value(x, known) for x in old.inputs))
    wides, tights = zip(*(x.masks for x in terms))
    wide = _mask_of(old, value, wides, linear)
    if isinstance(old.op, Convolution) and sum(linear) == 1:
        reads = [mask if is_linear else None for mask, is_linear in zip(tights, linear)]
        return Linear(value, wide, masks.through(old, reads) if any(reads) else None, True)
    tight = wide if wides == tights else _mask_of(old, value, tights, linear)
    is_solve = isinstance(old.op, Solver) and not linear[0]
    if is_solve and wides[1] and masks.repeats_along(wides[1], old.ndim - 2):
        # The system of an unselected column may hold NaN. Other zeros keep their derivatives.
        wide = views.conform(wides[1], value.shape)
        value = fn.where(Term(wide) | ~fn.isnan(value), value, 0).node
    elif wide and isinstance(old.op, SylvesterSolver) and not any(linear[:2]):
        value = fn.where(Term(wide) | ~fn.isnan(value), value, 0).node
    adds_up = not isinstance(old.op, Pointwise | views.View | Shrink | Pad | Concatenate)
    return Linear(value, wide, tight, adds_up or any(x.costly for x in terms))


def _mask_of(node: Node, value: Node, given: Sequence[Mask], linear: Sequence[bool]) -> Mask:
    """The mask of a node, from those of its float operands."""
    op, label = node.op, node.op.label
    if label == "where":
        return masks.select(node.inputs[0], *given)
    if label == "pad":
        return masks.rearranged(node, given[0])
    if not any(given):
        return None
    if label in _SUMS:
        return masks.either(*given)
    if label == "sum":
        return masks.any_over(given[0], op.parameters[1])
    if isinstance(op, Concatenate | Fold):
        return masks.through(node, given)
    if isinstance(op, Scatter):
        if op.mode == "add" and given[0] is None:
            return None
        return masks.through(node, given)
    if isinstance(op, views.Linear) or label == "gather":
        return masks.rearranged(node, given[0])
    own = [mask for mask, is_linear in zip(given, linear) if is_linear]
    if not all(own):
        return None
    if isinstance(op, Cumulative) and op.kind != "prod" and not any(linear[1:]):
        return masks.through(node, own, op.replace(kind="sum"))
    if isinstance(op, TriangularSolve) and not linear[0]:
        reach = Cumulative("sum", node.ndim - 2, reverse=not op.lower)(node.inputs[1])
        return masks.through(reach, own)
    if isinstance(op, Solver) and not linear[0]:
        return masks.of_product(None, own[0], node.shape)
    if isinstance(op, SylvesterSolver) and not any(linear[:2]):
        return _widened(masks.any_over(own[0], [node.ndim - 2, node.ndim - 1]), node)
    if isinstance(op, Fourier):
        return masks.spread(masks.any_over(own[0], [op.axis]), [op.axis], node.shape)
    # Of any other operation, a zero that comes out is structural where nothing went in.
    if not isinstance(op, Pointwise):
        own = [_widened(mask and masks.any_over(mask, range(mask.ndim)), node) for mask in own]
    reached = masks.either(*own)
    return reached if isinstance(op, Convolution) else masks.either(reached, masks.nonzero(value))
