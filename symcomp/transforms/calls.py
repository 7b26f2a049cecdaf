"""Makes calls, puts bodies in their place where that is better, and readies the rest to run."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from symcomp.graph.checks import Require, require
from symcomp.graph.dtypes import is_differentiable, is_float
from symcomp.graph.leaves import Extent, constant
from symcomp.graph.marks import unwrapped
from symcomp.graph.node import Identity, Node, Op, Output, checked, unchecked
from symcomp.graph.traverse import (
    Where,
    operands,
    operands_and_sizes,
    pass_name,
    rebuild,
    toposort,
    with_held,
)
from symcomp.ops.call import Body, Call, applied, remade
from symcomp.ops.chain import Chain
from symcomp.ops.composite import Composite
from symcomp.ops.control import Cond, producer
from symcomp.ops.elementwise import Cast, Elementwise, Pointwise
from symcomp.ops.indexing import Gather
from symcomp.ops.linalg_composites import OfMatrices, Solve
from symcomp.ops.linalg_positive import PositiveSolve
from symcomp.ops.reduction import Cumulative, Reduce
from symcomp.ops.routine import Routine
from symcomp.ops.scalar_table import DIVISION
from symcomp.ops.sparse import ON_HOST
from symcomp.ops.user_functions import UserCall
from symcomp.ops.views import View
from symcomp.rewrite.hoisted_checks import checking_early
from symcomp.rewrite.lifting import Program, lift_checks
from symcomp.transforms.bodies import substitute_apart
from symcomp.transforms.custom import Custom
from symcomp.transforms.loop_pruning import redirect

# Copies of a body are fused and stabilized with their caller, so they may add this much work.
_MOST_COPIED = 300
# And so many times more in a loop, since a call keeps that from running within one GPU kernel.
_IN_A_LOOP = 20
# Stabilizing rules undo one of the first with one of the second, a few operations later.
_STEEP = {"exp", "exp2", "expm1", "sigmoid", "softmax", "softplus", "erfc", "ndtr", "gamma", "det"}
_UNDOING = {"log", "log2", "log10", "log1p", "divide"}
_NEAR, _CHEAP = 4, Pointwise | Reduce | Gather


def raising(inputs: Sequence[Node], values: Sequence[Node]) -> Body:
    """A body of these values, and after them for each a result that only makes its checks.

    So a caller can raise the errors of a value, as a gradient does, and not compute it.
    """
    return Body(inputs, [*values, *(checked(constant(True), y) for y in values)])


def call(body: Body, operands: Sequence[Node], name: str | None) -> list[Node]:
    """The values of a body that `raising` made, with their checks attached."""
    found, count = applied(body, operands, name), len(body.results) // 2
    if not any(y.guarded for y in body.results):
        return found[:count]
    # These never fail themselves: the body raises first, with the words and the line of its check.
    checks = (require(passed, ValueError, "a call failed") for passed in found[count:])
    return list(map(checked, found, checks))


def inlined(roots: Sequence[Node], every: bool = False, to_run: bool = False) -> list[Node]:
    """The roots with the bodies that are used little, or `every` one, in the place of their calls.

    What is `to_run` needs no derivative, and so does not read the captures of one.
    """
    order = toposort(roots)
    while any(isinstance(node.op, Call | Custom) for node in order):
        whole = _with_residuals([node.op for node in order if isinstance(node.op, Call)])
        uses = Counter(op.body for op in set(whole.values()))
        chosen = _divided(roots, order).union(_repeating(order, whole), *map(_unstable, order))
        for node in order:
            if (op := whole.get(node.op)) is not None:
                most = _MOST_COPIED * (_IN_A_LOOP if node.free else 1)
                is_cheap = (uses[op.body] - 1) * op.body.work <= most
                if every or is_cheap or op.body.once(_calls_user_function):
                    chosen.add(op.scope)
        roots = _with_copies(roots, whole, chosen, to_run)
        order = toposort(roots) if chosen else []
    return list(roots)


def _calls_user_function(body: Body) -> bool:
    """Its derivative is made late, and brings handles and constants that a body cannot capture."""
    nodes = toposort(body.results, edges=with_held)
    return any(isinstance(node.op, UserCall | ON_HOST) for node in nodes)


def _with_residuals(ops: Sequence[Call]) -> dict[Op, Call]:
    """For each call, its twin that also gives the values that a derivative reads, or itself."""
    early = {op.body: op.body.once(checking_early) for op in ops}
    ranked = sorted(ops, key=lambda op: (len(op.body.results), early[op.body] is op.body))
    longest = {op.scope: op for op in ranked}

    def begins(body: Body, other: Body) -> bool:
        first = other.results[: len(body.results)]
        return body.inputs == other.inputs and first in (body.results, early[body].results)

    return {op: longest[op.scope] if begins(op.body, longest[op.scope].body) else op for op in ops}


def _divided(roots: Sequence[Node], order: Sequence[Node]) -> set[Identity]:
    """The calls with several values, of which one must not run or raise unless a branch does."""
    eager = {*toposort(roots, edges=lambda n: n.inputs[:1] if type(n.op) is Cond else operands(n))}
    passed: dict[Node, set[Node]] = defaultdict(set)
    for y in (unchecked(node.inputs[0]) for node in order if isinstance(node.op, Require)):
        if (bundle := producer(y, Call)) is not None:
            passed[bundle].add(y)
    return {node.op.parameters[1] for node, ys in passed.items() if len(ys) > 1 and not ys <= eager}


def _repeating(order: Sequence[Node], whole: Mapping[Op, Call]) -> set[Identity]:
    """The calls that would each do costly work that copies share, or move out of their loop."""
    found: set[Identity] = set()
    first: dict[tuple, Identity] = {}
    for node in order:
        if (op := whole.get(node.op)) is not None:
            for places in op.body.once(_costly_sources):
                given = [unwrapped(node.inputs[k]) for k in sorted(places)]
                other = first.setdefault((op.body, places, *given), op.scope)
                if other is not op.scope or node.free.difference(*(x.free for x in given)):
                    found |= {op.scope, other}
    return found


def _costly_sources(body: Body) -> set[frozenset[int]]:
    """For each piece of costly work on arrays, the positions of the inputs that it follows from.

    A factorization within a composite is listed with none, since a derivative shares it too.
    """
    empty: frozenset[int] = frozenset()
    sources = {x: empty | {k} for k, x in enumerate(body.inputs) if not isinstance(x.op, Extent)}
    found = set()
    for x in toposort(lift_checks(body.results).values, set(body.inputs)):
        read = [sources.get(y, empty) for y in x.inputs]
        sources[x] = empty.union(*read)
        if isinstance(x.op, Call):
            inner = x.op.body.once(_costly_sources)
            found |= {empty.union(*(read[k] for k in places)) for places in inner}
        elif isinstance(x.op, Solve | PositiveSolve | OfMatrices):
            found.add(empty)
        elif is_costly(x) and not x.free:
            stored = (y for y in x.inputs if isinstance(x.op, Routine) and isinstance(y.op, _CHEAP))
            parts = (sources[y] for y in (x, *stored))
            found |= {places for places in parts if any(body.inputs[k].shape for k in places)}
    return found


def is_costly(x: Node) -> bool:
    if isinstance(x.op, Elementwise):
        return x.op.row.cost > DIVISION
    if isinstance(x.op, Cast):
        return is_float(x.dtype) and isinstance(x.inputs[0].op, Cast)  # as are the bits of a draw
    is_large = isinstance(x.op, Routine | Reduce | Cumulative | Composite | Output)
    return is_large and is_differentiable(x.dtype) and not isinstance(x.op, Chain)


def _unstable(node: Node) -> set[Identity]:
    """The calls whose edges part a formula such as log(sigmoid(x)), where `node` has the log."""
    near, steep = _near(_undone(node)), set()
    for y in near:
        if isinstance(y.op, Output) and isinstance(op := y.inputs[0].op, Call):
            steep |= {op.scope} if y.op.index in op.body.once(_steep_values) else set()
    is_parted = isinstance(node.op, Call) and (steep or _is_steep(near))
    return steep | {node.op.parameters[1]} if is_parted else steep


def _undone(node: Node) -> Sequence[Node]:
    """The operands that a node takes the logarithm of or divides, itself or early in its body."""
    if isinstance(node.op, Call):
        return list(itertools.compress(node.inputs, node.op.body.once(_undone_inputs)))
    return [node] if node.op.label in _UNDOING else []


def _undone_inputs(body: Body) -> list[bool]:
    undone = _near(x for node in toposort(body.results) for x in _undone(node))
    return [x in undone for x in body.inputs]


def _steep_values(body: Body) -> set[int]:
    """Residuals, which follow the results that only make checks, are of a stabilized graph."""
    values = itertools.takewhile(lambda y: unchecked(y) is not constant(True), body.results)
    return {k for k, y in enumerate(values) if _is_steep(_near([y]))}


def _is_steep(nodes: Iterable[Node]) -> bool:
    return any(node.op.label in _STEEP for node in nodes)


def _near(nodes: Iterable[Node]) -> set[Node]:
    """These values, and those that they follow from by a few cheap steps."""

    def seen(node: Node) -> Node:
        while isinstance((node := unwrapped(node)).op, View):
            node = node.inputs[0]
        return node

    found = set(map(seen, nodes))
    for _ in range(_NEAR):
        found |= {seen(x) for y in found if isinstance(y.op, _CHEAP) for x in y.inputs}
    return found


def _with_copies(
    roots: Sequence[Node], whole: Mapping[Op, Call], chosen: set[Identity], to_run: bool
) -> list[Node]:
    copies: dict[Node, list[Node]] = {}

    def visit(old: Node, node: Node) -> Node:
        op = node.op
        if isinstance(op, Call) and op.scope in chosen:
            # A gradient copies this call too, and the loops of the two copies must be twins.
            scopes = op.body.once(checking_early).once(_new_scopes, op.scope)
            given = zip(op.body.inputs, node.inputs)
            copies[node] = substitute_apart(op.body.results, dict(given), renamed=scopes)
        elif isinstance(op, Call):
            return remade(node, whole[op].body, node.inputs)
        elif isinstance(op, Output) and node.inputs[0] in copies:
            return copies[node.inputs[0]][op.index]
        return op.without_captures(*node.inputs) if to_run and isinstance(op, Custom) else node

    new = rebuild(roots, visit=visit, stop=Where(lambda node: node.op.dormant))
    return [new[root] for root in roots]


def _new_scopes(body: Body, use: Identity) -> Mapping[Identity, Identity]:
    return defaultdict(Identity)


def runnable(roots: Sequence[Node]) -> Program:
    """The lifted program, in which a call computes only what is read, and takes no more.

    Twin calls keep the same results, so that they are one node once their operands are.
    """
    program = lift_checks(roots, limit_sizes=True)
    order = toposort(program.roots)
    read: dict[Op, set[int]] = {node.op: set() for node in order if isinstance(node.op, Call)}
    live, calls, count = set(program.roots), {}, 0
    while read and count < (count := len(live)):
        for node in filter(live.__contains__, reversed(order)):
            if isinstance(op := node.op, Call):
                body, used = op.body.once(_ready, *sorted(read[op]))
                calls[node] = remade(node, body, [node.inputs[k] for k in used])
            elif isinstance(op, Output) and node.inputs[0].op in read:
                read[node.inputs[0].op].add(op.index)
            live.update(calls.get(node, node).inputs)
    moves = {
        Output(index)(old): Output(k)(new)
        for old, new in calls.items()
        for k, index in enumerate(sorted(read[old.op]))
    }
    for pair in moves.items():
        pass_name(*pair)
    return redirect(program, moves) if moves else program


def _ready(body: Body, *wanted: int) -> tuple[Body, list[int]]:
    """The body of some results with its checks lifted, and the positions of the inputs it reads."""
    program = runnable(inlined([body.results[k] for k in wanted], to_run=True))
    needed = set(toposort(program.roots, edges=operands_and_sizes))
    used = [k for k, x in enumerate(body.inputs) if x in needed]
    return Body((body.inputs[k] for k in used), *program), used
