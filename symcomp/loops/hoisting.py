"""Moves costly work that is no part of a loop's recurrence out of it, to run for all steps at once.

Work on the rows of sequences goes before the loop, and costly terms of running sums go after it.
Both keep one array per step, so only loops that already read or write such arrays are changed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from symcomp.graph.dtypes import accumulator
from symcomp.graph.node import Node, Size, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import dependents, toposort
from symcomp.loops.elements import is_small
from symcomp.loops.recomputation import depends_on_order
from symcomp.ops import views
from symcomp.ops.control import Cond, Loop, LoopParts, producer, unfilled
from symcomp.ops.elementwise import Cast, Elementwise, add_all
from symcomp.ops.formula import Term
from symcomp.ops.indexing import Gather, row
from symcomp.ops.joining import Iota
from symcomp.ops.matmul import Matmul
from symcomp.ops.reduction import Reduce
from symcomp.ops.scalar_table import ELEMENTARY
from symcomp.ops.schedule import schedule
from symcomp.rewrite.lifting import Program
from symcomp.transforms import bodies
from symcomp.transforms.batching import Batcher, Lifted
from symcomp.transforms.loop_pruning import redirect

_MOVABLE = (Elementwise, Cast, views.View, Gather, Reduce, Matmul)
# A sum's term moves out only if it needs no more than this many traces.
_MOST_TRACES = 3


def hoist(program: Program) -> Program:
    """Changes the innermost loops; what leaves them is still inside any loop around them."""
    moves: dict[Node, Node] = {}
    for node in toposort(program.roots):
        if isinstance(node.op, Loop):
            with derived_from(node.origin):
                moves |= _Hoister(node).moves()
    return redirect(program, moves) if moves else program


def _is_costly(node: Node) -> bool:
    if isinstance(node.op, Matmul):
        a, b = node.inputs
        return not is_small([*a.shape, b.shape[-1]], 512)
    costly = isinstance(node.op, Elementwise) and node.op.row.cost >= ELEMENTARY
    return costly and is_small(node.shape)  # on a longer array it is vectorized where it stands


def _is_sum(node: Node) -> bool:
    return depends_on_order(node) or isinstance(node.op, Matmul)


class _Hoister:
    def __init__(self, loop: Node) -> None:
        self.loop, self.parts = loop, LoopParts.of(loop)
        parts = self.parts
        self.order = schedule(parts.body, bodies.outside(parts.scope))
        rows = [node for node in self.order if bodies.sequence_of(node, parts) is not None]
        self.from_rows = dependents(self.order, rows)
        # A gradient reads traces. Only a product is worth keeping more arrays of their size.
        traces = [node for node in rows if producer(unfilled(node.inputs[0]), Loop)]
        self.from_traces = dependents(self.order, traces)
        self.free: set[Node] = {parts.step}  # movable, and independent of the carries
        for node in self.order:
            inside = (x for x in node.inputs if parts.scope in x.free)
            if self.is_movable(node) and self.free.issuperset(inside):
                self.free.add(node)

    def is_steady(self, bounds: Iterable[Size]) -> bool:
        return not any(isinstance(n, Node) and self.parts.scope in n.free for n in bounds)

    def is_movable(self, node: Node) -> bool:
        bounds = (*node.shape, *(node.inputs[1:] if isinstance(node.op, views.View) else ()))
        summed = node.inputs[0].shape if isinstance(node.op, Reduce | Matmul) else ()
        return isinstance(node.op, _MOVABLE) and self.is_steady((*bounds, *summed))

    def for_all_steps(self, roots: Sequence[Node], traces: dict[Node, Node]) -> list[Node]:
        known = {x: Lifted(trace, True) for x, trace in traces.items()}
        known[self.parts.step] = Lifted(Iota()(self.loop.inputs[0]), True)
        inside = toposort(
            roots, bodies.outside(self.parts.scope), lambda n: () if n in known else n.inputs
        )
        known |= {x: Lifted(x) for n in inside for x in n.inputs if self.parts.scope not in x.free}
        return Batcher(self.parts.length).stacked(roots, known)

    def moves(self) -> dict[Node, Node]:
        parts = self.parts
        nested = any(isinstance(node.op, Loop | Cond) for node in self.order)
        if nested or parts.until is not None or not (self.from_rows or parts.traced):
            return {}
        finals, traces = len(parts.carries), len(parts.traced)
        terms, frontier = self.take_out_terms()
        parts.traced += frontier
        early = [n for n in self.order if n in self.free and n in self.from_rows and _is_costly(n)]
        early = [n for n in early if n not in self.from_traces or isinstance(n.op, Matmul)]
        if not terms and not early:
            return {}
        early += self.sums_behind(
            [*early, *(x for moved in terms.values() for x in moved)], frontier
        )
        rows = {x: row(xs, parts.step) for x, xs in zip(early, self.for_all_steps(early, {}))}
        for group in (parts.nexts, parts.traced, parts.checks):
            group[:] = bodies.substitute_in_body(group, parts.scope, rows)
        built = parts.build()
        kept = dict(zip(frontier, built.traces[traces:]))
        for k, moved in terms.items():
            # A product is summed in its own dtype, in which the sum is one longer product.
            stacks = self.for_all_steps(list(map(_unwidened, moved)), kept)
            sums = (Cast(built.finals[k].dtype)(Reduce("sum", (0,))(x)) for x in stacks)
            built.finals[k] = add_all([built.finals[k], *sums])  # type: ignore[assignment]
        results = [*built.finals[:finals], *built.traces[:traces], built.count]
        return {self.loop: built.node} | dict(zip(outputs_of(self.loop), results))

    def sums_behind(self, moved: Sequence[Node], traced: Sequence[Node]) -> list[Node]:
        """The sums that move out with some values. A copy left inside would round differently."""
        outside = bodies.outside(self.parts.scope)
        behind = toposort(moved, outside, lambda n: () if n in traced else n.inputs)
        return [n for n in behind if n in self.free and _is_sum(n)]

    def take_out_terms(self) -> tuple[dict[int, list[Node]], list[Node]]:
        """Removes costly terms from running sums. Gives them by carry, and the values they read."""
        parts = self.parts
        sums = dict(self.running_sums())
        others = [value for k, value in enumerate(parts.nexts) if k not in sums]
        outside = bodies.outside(parts.scope)
        needed = set(toposort([*others, *parts.traced, *parts.checks], outside))
        users = Counter(n for terms in sums.values() for x in terms for n in toposort([x], outside))
        # One term may move and another stay, so a sum in both is traced.
        needed.update(toposort((n for n in users if users[n] > 1 and _is_sum(n)), outside))
        taken: dict[int, list[Node]] = {}
        frontier: dict[Node, None] = {}
        for k, terms in sums.items():
            for term in terms:
                region = toposort(
                    [term], outside, lambda n: () if self.stays(n, needed) else n.inputs
                )
                reads = [n for n in region if self.stays(n, needed)]
                moved = [n for n in region if n not in reads and n not in self.free]
                modest = all(is_small(n.shape) for n in moved) or _is_plain_product(term, moved)
                traceable = len(reads) <= _MOST_TRACES and all(
                    self.is_steady(n.shape) for n in reads
                )
                if any(map(_is_costly, moved)) and modest and traceable:
                    taken.setdefault(k, []).append(term)
                    frontier |= dict.fromkeys(reads)
            if k in taken:
                left = (term for term in terms if term not in taken[k])
                parts.nexts[k] = add_all([parts.carries[k], *left])  # type: ignore[assignment]
        return taken, list(frontier)

    def stays(self, node: Node, needed: set[Node]) -> bool:
        """Whether a term that moves out reads this value from a trace."""
        if node in self.free:
            return False
        view = isinstance(node.op, views.View)
        return not self.is_movable(node) or (node in needed and not view)

    def running_sums(self) -> Iterator[tuple[int, list[Node]]]:
        """The carries that only have terms added to them, and those terms."""
        parts = self.parts
        counts: dict[Node, int] = {}
        for node in (*parts.body, *(x for n in self.order for x in n.inputs)):
            counts[node] = counts.get(node, 0) + 1
        for k, (carry, value) in enumerate(zip(parts.carries, parts.nexts)):
            own = dependents(self.order, [carry]) if counts.get(carry) == 1 else set()
            terms = []
            while value in own and value.op.label in ("add", "subtract") and counts[value] == 1:
                a, b = value.inputs
                if value.op.label == "add":
                    value, term = (a, b) if a in own else (b, a)
                elif a in own:
                    value, term = a, (-Term(b)).node
                else:
                    break
                terms.append(term)
            if value is carry and terms:
                yield k, terms[::-1]


def _unwidened(term: Node) -> Node:
    [x, *_] = term.inputs or [term]
    widens = isinstance(term.op, Cast) and term.dtype == accumulator(x.dtype)
    return x if widens and isinstance(x.op, Matmul) else term


def _is_plain_product(term: Node, moved: Sequence[Node]) -> bool:
    """Whether the sum of this term over all steps is one matrix product, with no larger array."""
    term = _unwidened(term)
    others = (node for node in moved if node is not term)
    return isinstance(term.op, Matmul) and not any(
        isinstance(n.op, Matmul | views.Broadcast) and n.ndim > 2 for n in others
    )
